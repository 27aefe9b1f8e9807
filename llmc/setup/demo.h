// The demo: GPT-2 on Tiny Shakespeare, with a stand-in for either that cannot be had.
// It never needs a network.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "llmc/setup/inputs.h"

namespace llmc {

constexpr const char* kDemoFolder = "runs/demo";
constexpr ModelShape kSmallModel = {.context = 128, .layers = 3, .heads = 4, .channels = 128};

inline bool demo_wants_gpt2(const TrainOptions& options) {
    return !options.shape.any() && (options.tokenizer.empty() || options.tokenizer == "gpt2");
}

inline void set_demo_defaults(TrainOptions& o, const Program& program, bool is_small_model) {
    LoopSettings& loop = o.loop;
    const bool has_length = o.total_tokens || o.epochs;
    if (is_small_model) {
        // A given -d was chosen to suit the usual -b.
        if (!o.is_chosen("--step-tokens")) o.set_default("--batch", o.micro_batch, 16);
        if (!has_length) o.set_default("--steps", o.steps, 600);
        o.set_default("--learning-rate", loop.schedule.peak, 3e-3);
        o.set_default("--warmup", loop.schedule.warmup_steps, 20);
        o.set_default("--final-fraction", loop.schedule.final_fraction, 0.1);
        o.set_default("--val-every", loop.validate_every, 100);
        o.set_default("--val-batches", o.val_batches, 10);
        o.set_default("--sample-every", loop.sample_every, 200);
        o.set_default("--sample-tokens", loop.sample_tokens, 200);
    } else if (!program.uses_gpu) {  // as llm.c's CPU trainer
        if (!has_length) o.set_default("--steps", o.steps, 40);
        o.set_default("--val-batches", o.val_batches, 5);
        o.set_default("--val-every", loop.validate_every, 10);
        o.set_default("--learning-rate", loop.schedule.peak, 1e-4);
        o.set_default("--beta2", o.adam.beta2, 0.999F);
        o.set_default("--clip", loop.clip, 0.0F);
    }
}

// Nothing if it cannot be had. A file that is in place but damaged is still an error.
inline std::optional<OpenedModel> demo_gpt2(const std::string& name, const TrainOptions& options) {
    try {
        OpenedModel model = open_saved_model(name, options);
        TokenizerChoice choice = tokenizer_choice(options, model);
        // Without llm.c's token files, the model is of no use unless text can be turned into its tokens.
        model.tokenizer = has_default_shards() ? choice.for_samples() : choice.required();
        return model;
    } catch (const Unavailable& error) {
        say("note: the demo trains a small new byte-level model in place of GPT-2, because {}", error.what());
        return std::nullopt;
    }
}

inline std::string own_text_file(const Program& program) {
    const fs::path path = cache_folder() / "demo" / "llmcpp_sources.txt";
    fs::create_directories(path.parent_path());
    if (!fs::exists(path) || MappedFile(path).bytes() != program.embedded_text) {
        write_file(path, program.embedded_text);
    }
    return path.string();
}

inline Tokenizer small_model_tokenizer(const TrainOptions& options, const Program& program) {
    try {
        return tokenizer_flag(options).value_or(byte_tokenizer());
    } catch (const Unavailable&) {
        if (options.tokenizer != "char") throw;
        return char_tokenizer(list_files(own_text_file(program)));
    }
}

inline DataSplit demo_data(const TrainOptions& options, const Program& program,
                           const std::optional<Tokenizer>& tokenizer) {
    try {
        const DataSplit data = default_data(tokenizer, hub_options(options.offline));
        return options.holdout ? split_holdout(data.train, holdout_of(options)) : data;
    } catch (const Unavailable& error) {
        if (!tokenizer) throw;
        say("note: the demo trains on this project's own sources and docs in place of Tiny Shakespeare, "
            "because {}",
            error.what());
        const TokenData tokens =
            open_token_data(own_text_file(program), {.tokenizer = [&] { return *tokenizer; }});
        return split_holdout(tokens, holdout_of(options));
    }
}

// `model` is that of the checkpoint, if the demo resumes. Flags that shape a model apply to the small one.
inline TrainInputs open_demo_inputs(TrainOptions& options, const Program& program,
                                    std::optional<OpenedModel> model) {
    std::string name = default_model(program.uses_gpu);
    if (model) {
        model->tokenizer = tokenizer_choice(options, model).known();
    } else if (demo_wants_gpt2(options)) {
        model = demo_gpt2(name, options);
    }
    const bool is_small_model = !model;
    if (is_small_model) {
        const Tokenizer tokenizer = small_model_tokenizer(options, program);
        ModelShape small = kSmallModel;
        small.context = std::max(small.context, options.seq_len.value_or(0));
        model = new_model(small, options, tokenizer);
        model->tokenizer = tokenizer;
        name = "a small new model";
    }
    set_demo_defaults(options, program, is_small_model);
    const DataSplit data = demo_data(options, program, model->tokenizer);
    return {.model = *model, .model_name = name, .data = {data.train, data.validation}};
}

}  // namespace llmc
