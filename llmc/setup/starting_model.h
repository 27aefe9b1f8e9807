// The model that a run begins from: a new one or a saved one, or as much of it as --dry-run needs.
#pragma once

#include <algorithm>
#include <exception>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "llmc/setup/lora_choice.h"
#include "llmc/setup/model_choice.h"
#include "llmc/setup/text_inputs.h"

namespace llmc {

inline std::string model_to_open(const TrainOptions& options, const Program& program) {
    if (!options.model.empty()) return options.model;
    return options.shape.any() ? "d12" : default_model(program.uses_gpu);
}

// A new model has the vocabulary of its tokenizer, or else GPT-2's.
inline ModelSpec new_shape(const ModelShape& base, const ShapeOptions& flags,
                           const std::optional<Tokenizer>& tokenizer) {
    ModelShape shape = flags.applied_to(base);
    shape.vocab = tokenizer ? tokenizer->vocab_size() : kGpt2Vocab;
    return spec_of(padded_and_checked(shape, kShapeFlags));
}

inline OpenedModel new_model(const ModelShape& base, const TrainOptions& options,
                             const std::optional<Tokenizer>& tokenizer) {
    return new_model(new_shape(base, options.shape, tokenizer), options.adam.seed,
                     options.shape.init.value_or(InitScheme::normal));
}

inline void refuse_reshaping(const std::string& name, const ModelSpec& saved, const ShapeOptions& flags) {
    if (flags.applied_to(shape_of(saved)) == shape_of(saved) && !flags.init) return;
    refuse(
        "-e {} is a saved model of {}. --layers, --channels, --init and the like shape only a new one, such "
        "as -e d12.",
        name, describe_shape(saved));
}

// Before any weights are downloaded, only config.json tells their type.
inline Bf16Tensors declared_bf16(const std::string& repository, const HubOptions& hub) {
    const std::optional<fs::path> path = hub_file_if_any(repository, kHfConfigName, hub);
    const Json config = path ? read_json_file(*path) : Json::object();
    const bool is_bf16 = config.value("dtype", config.value("torch_dtype", Json())) == "bfloat16";
    return {is_bf16, is_bf16};
}

// A model on the Hub as --dry-run needs it: with its tokenizer, but zeros in place of the large downloads.
inline OpenedModel open_without_weights(const std::string& repository, const TrainOptions& options) {
    const HubOptions hub = hub_options(options.offline);
    const ModelSpec spec = hub_model_spec(repository, hub, options.base);
    if (spec.lora) return open_chosen_model("hf:" + repository, options.step, hub, options.base);
    OpenedModel model{
        {spec, [](const ParameterRow&, std::span<float> values) { std::ranges::fill(values, 0); }}};
    HubModel(repository, hub).note_unfetched_settings();
    model.exact_in_bf16 = declared_bf16(repository, hub);
    read_companion_files(
        model, [&](const std::string& name) { return hub_file_if_any(repository, name, hub); }, repository);
    return model;
}

// What the flags and a model's small files already show.
inline void check_flags_for(const OpenedModel& model, const std::string& name, const TrainOptions& options) {
    refuse_reshaping(name, model.spec.base(), options.shape);
    require_within_context(options.seq_len, model.spec);
    chosen_lora(options, model.spec);
    check_tokenizer_flag(model, options.tokenizer, hub_options(options.offline));
    for (const std::string& pattern : options.all_data()) {
        if (find_shards(pattern).empty()) require_readable_tokenizer(model, options.tokenizer);
    }
    if (model.tokenizer && !options.overfit) {
        for (const std::string& pattern : options.train_sources()) {
            if (const std::vector<fs::path> shards = find_shards(pattern, DataRole::training);
                !shards.empty())
                TokenizerChoice(model, hub_options(options.offline)).agree_with(TokenData(pattern, shards));
        }
    }
    // A pipe can be read only once.
    if (std::error_code ignored; fs::is_other(options.chat.chat_template, ignored)) return;
    if (model.tokenizer && trains_on_conversations(options)) chat_format_for(options, *model.tokenizer);
}

inline OpenedModel open_saved_model(const std::string& name, const TrainOptions& options) {
    const std::optional<std::string> repository = hub_repository(name);
    OpenedModel model =
        options.dry_run && repository && !options.step && !options.is_demo()
            ? open_without_weights(*repository, options)
            : open_chosen_model(name, options.step, hub_options(options.offline), options.base,
                                [&](const OpenedModel& early) { check_flags_for(early, name, options); });
    refuse_reshaping(name, model.spec.base(), options.shape);
    return model;
}

// GPT-2's would have to be downloaded.
inline TokenizerChoice planned_tokenizer(const TrainOptions& options,
                                         const std::optional<OpenedModel>& model) {
    return options.tokenizer == "gpt2" ? TokenizerChoice(model, hub_options(options.offline))
                                       : tokenizer_choice(options, model);
}

// An adapter's base may be on the Hub, and its small files are enough.
inline ModelSource planned_local_model(const std::string& name, const TrainOptions& options,
                                       const std::vector<TokenData>& shards) {
    struct Enough : std::exception {};
    ModelSpec spec;
    try {
        OpenedModel model = open_chosen_model(name, options.step, hub_options(options.offline), options.base,
                                              [&](const OpenedModel& early) {
                                                  spec = early.spec;
                                                  throw Enough();
                                              });
        refuse_reshaping(name, model.spec.base(), options.shape);
        TokenizerChoice tokenizer = planned_tokenizer(options, model);
        for (const TokenData& data : shards) tokenizer.agree_with(data);
        return model;
    } catch (const Enough&) {
        refuse_reshaping(name, spec.base(), options.shape);
        return {spec};
    }
}

// For --dry-run on plain text, which tokenizes no data and downloads no weights. The result may have none.
inline ModelSource planned_model(const TrainOptions& options, const Program& program) {
    std::vector<TokenData> shards;
    for (const std::string& pattern : options.all_data()) {
        const std::vector<fs::path> paths = find_shards(pattern);
        if (paths.empty()) list_text_files(pattern);  // refuses what is missing
        note_gaps_of_glob(pattern, print_notice);
        if (!paths.empty()) shards.emplace_back(pattern, paths);
    }
    const std::string name = model_to_open(options, program);
    names_run_folder(name, options.step);
    const std::optional<ModelShape> base = descriptor_shape(name == "gpt2" ? "d12" : name);
    const std::optional<std::string> repository = hub_repository(name);
    if (!base && !repository) return planned_local_model(name, options, shards);
    TokenizerChoice choice = planned_tokenizer(options, std::nullopt);
    if (base) {
        for (const TokenData& data : shards) choice.agree_with(data);
        return {new_shape(*base, options.shape, choice.known())};
    }
    ModelSpec spec = hub_model_spec(*repository, hub_options(options.offline), options.base);
    refuse_reshaping(name, spec.base(), options.shape);
    return {.spec = spec, .exact_in_bf16 = declared_bf16(*repository, hub_options(options.offline))};
}

}  // namespace llmc
