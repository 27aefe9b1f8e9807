// What a run trains: its model, its tokenizer and its data, from the flags or by default.
#pragma once

#include <algorithm>
#include <exception>
#include <iterator>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "llmc/data/open_data.h"
#include "llmc/setup/chat_inputs.h"
#include "llmc/setup/lora_choice.h"
#include "llmc/setup/model_choice.h"
#include "llmc/setup/plan.h"
#include "llmc/setup/tokenizer_choice.h"
#include "llmc/setup/train_options.h"

namespace llmc {

// The characters of the run's text. Token shards have to bring theirs along.
inline Tokenizer characters_of_data(const TrainOptions& options) {
    std::vector<std::string> sources = options.train_sources();
    if (sources.empty()) sources.push_back(tiny_shakespeare_text(hub_options(options.offline)));
    const std::string train = sources.front();
    if (const std::vector<fs::path> shards = find_shards(train); !shards.empty()) {
        const std::optional<Tokenizer> recorded = tokenizer_of(TokenData(train, shards));
        if (recorded && recorded->vocabulary().by_character) return *recorded;
        refuse(
            "the char tokenizer is made from text, but {} holds tokens of another. Give -i the text, or name "
            "that --tokenizer.",
            train);
    }
    if (!options.val_data.empty()) sources.push_back(options.val_data);
    std::vector<ListedFile> files;
    for (const std::string& pattern : sources) {
        if (find_shards(pattern).empty())
            std::ranges::copy(list_text_files(pattern), std::back_inserter(files));
    }
    return char_tokenizer(files, options.text);
}

inline std::optional<Tokenizer> tokenizer_flag(const TrainOptions& options) {
    if (options.tokenizer.empty()) return std::nullopt;
    warn_of_shadowed_tokenizer(options.tokenizer);
    if (options.tokenizer == "char") return characters_of_data(options);
    return named_tokenizer(options.tokenizer, hub_options(options.offline));
}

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
    if (options.seq_len) require_within_context(*options.seq_len, model.spec);
    chosen_lora(options, model.spec);
    check_tokenizer_flag(model, options.tokenizer, hub_options(options.offline));
    for (const std::string& pattern : options.all_data()) {
        if (find_shards(pattern).empty()) require_readable_tokenizer(model, options.tokenizer);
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

// An adapter's base may be on the Hub, and its small files are enough.
inline ModelSource planned_local_model(const std::string& name, const TrainOptions& options) {
    struct Enough : std::exception {};
    ModelSpec spec;
    try {
        OpenedModel model = open_chosen_model(name, options.step, hub_options(options.offline), options.base,
                                              [&](const OpenedModel& early) {
                                                  spec = early.spec;
                                                  throw Enough();
                                              });
        refuse_reshaping(name, model.spec.base(), options.shape);
        return model;
    } catch (const Enough&) {
        refuse_reshaping(name, spec.base(), options.shape);
        return {spec};
    }
}

// For --dry-run on plain text, which tokenizes no data and downloads no weights. The result may have none.
inline ModelSource planned_model(const TrainOptions& options, const Program& program) {
    std::optional<Tokenizer> tokenizer;
    if (options.tokenizer != "gpt2") tokenizer = tokenizer_flag(options);
    for (const std::string& pattern : options.all_data()) {
        const std::vector<fs::path> shards = find_shards(pattern);
        if (shards.empty()) list_text_files(pattern);  // refuses what is missing
        note_gaps_of_glob(pattern, print_notice);
        if (!shards.empty() && !tokenizer) tokenizer = tokenizer_of(TokenData(pattern, shards));
    }
    const std::string name = model_to_open(options, program);
    names_run_folder(name, options.step);
    const std::optional<ModelShape> base = descriptor_shape(name == "gpt2" ? "d12" : name);
    if (base) return {new_shape(*base, options.shape, tokenizer)};
    const std::optional<std::string> repository = hub_repository(name);
    if (!repository) return planned_local_model(name, options);
    ModelSpec spec = hub_model_spec(*repository, hub_options(options.offline), options.base);
    refuse_reshaping(name, spec.base(), options.shape);
    return {.spec = spec, .exact_in_bf16 = declared_bf16(*repository, hub_options(options.offline))};
}

inline TokenizerChoice tokenizer_choice(const TrainOptions& options,
                                        const std::optional<OpenedModel>& model) {
    TokenizerChoice choice(model, hub_options(options.offline));
    if (const std::optional<Tokenizer> named = tokenizer_flag(options))
        choice.take_flag(options.tokenizer, *named);
    return choice;
}

inline Holdout holdout_of(const TrainOptions& options) {
    return options.holdout ? Holdout::from_number(*options.holdout) : Holdout{};
}

inline CorpusSplit open_data_split(const TrainOptions& options, TokenizerChoice& tokenizer) {
    const auto open = [&](const std::string& pattern, DataRole role) {
        TokenData data = open_token_data(pattern, {.tokenizer = [&] { return tokenizer.required(); },
                                                   .role = role,
                                                   .text = options.text,
                                                   .masks_documents = options.mask_documents.value_or(false),
                                                   .notice = print_notice});
        tokenizer.agree_with(data);
        return data;
    };
    std::optional<TokenData> validation;
    if (!options.val_data.empty()) validation = open(options.val_data, DataRole::validation);
    if (validation && options.overfit) return {*validation, *validation};
    std::vector<Corpus> train, held_out;
    for (const std::string& source : options.train_sources()) {
        const TokenData data = open(source, DataRole::training);
        const DataSplit split =
            validation ? DataSplit{data, *validation} : split_holdout(data, holdout_of(options));
        train.emplace_back(split.train);
        held_out.emplace_back(split.validation);
    }
    if (!train.empty()) return mixed_split(train, held_out, options);
    tokenizer.refuse_unreadable();
    DataSplit standard = default_data(tokenizer.known(), hub_options(options.offline));
    if (options.holdout) standard = split_holdout(standard.train, holdout_of(options));
    return {standard.train, validation.value_or(standard.validation)};
}

// The validation loss would then say nothing of unseen data.
inline void note_shared_files(const TrainOptions& options) {
    if ((options.val_data.empty() && options.mix.size() < 2) || options.overfit) return;
    const auto files_of = [](const std::string& pattern, DataRole role) {
        std::vector<fs::path> paths = find_shards(pattern, role);
        if (paths.empty()) {
            for (const ListedFile& file : list_text_files(pattern)) paths.push_back(file.path);
        }
        return paths;
    };
    std::error_code ignored;
    std::set<fs::path> trained;
    for (const std::string& source : options.train_sources()) {
        const auto is_idle = [&](const MixedSource& mixed) {
            return mixed.path == source && mixed.weight == 0;
        };
        if (!options.val_data.empty() && std::ranges::any_of(options.mix, is_idle)) continue;
        std::set<fs::path> own;
        for (const fs::path& path : files_of(source, DataRole::training)) {
            const fs::path& file = *own.insert(fs::weakly_canonical(path, ignored)).first;
            if (options.val_data.empty() && trained.contains(file))
                return say(
                    "note: {} is in two sources of --mix, so one may train on what the other holds out.",
                    path);
        }
        trained.merge(own);
    }
    if (options.val_data.empty()) return;
    for (const fs::path& path : files_of(options.val_data, DataRole::validation)) {
        if (!trained.contains(fs::weakly_canonical(path, ignored))) continue;
        return say("note: {} is in both {} and -j, so the run trains on what it validates on.", path,
                   options.mix.empty() ? "-i" : "--mix");
    }
}

// --mask-documents
inline void mask_documents(const TrainOptions& options, TrainInputs& inputs) {
    if (!options.mask_documents.value_or(false) || inputs.has_conversations()) return;
    const std::optional<Tokenizer>& known = inputs.model.tokenizer;
    const auto appends_eod = [](const Corpus& source) { return source.text()->appends_eod(); };
    const std::span<const Corpus> sources = inputs.data.train.sources();
    const bool any_appends = std::ranges::any_of(sources, appends_eod);
    if (any_appends && !options.text.append_eod && !std::ranges::all_of(sources, appends_eod))
        warn(
            "only some sources of --mix were tokenized with --append-eod, so --mask-documents cuts the "
            "others' documents one token late.");
    const DocumentBoundary boundary = document_boundary(
        known ? *known : tokenizer_choice(options, inputs.model).required(), options.text, any_appends);
    inputs.data = {inputs.data.train.with_boundary(boundary), inputs.data.validation.with_boundary(boundary)};
}

// `model` is that of the checkpoint, if the run resumes.
inline TrainInputs open_named_inputs(TrainOptions& options, const Program& program,
                                     std::optional<OpenedModel> model) {
    const std::string name = model_to_open(options, program);
    const std::optional<ModelShape> base = model ? std::nullopt : descriptor_shape(name);
    if (base) {
        // These refuse before any text is tokenized.
        new_shape(*base, options.shape, std::nullopt);
        names_run_folder(name, options.step);
        if (!options.base.empty())
            refuse("--base is for an adapter, and -e {} is a new model. Leave it out.", name);
    }
    if (!model && !base) {
        if (hub_repository(name)) std::ranges::for_each(options.all_data(), refuse_missing_data);
        model = open_saved_model(name, options);
        // That run may go on, so the settings say which of its steps this one began from.
        if (!options.step && names_run_folder(name, std::nullopt))
            options.step = checkpoint_step(fs::path(model->origin.name).filename());
    }
    if (model) take_lora_defaults(options.lora, model->spec);
    if (model) chosen_lora(options, model->spec);  // likewise
    TokenizerChoice choice = tokenizer_choice(options, model);
    if (trains_on_conversations(options)) {
        const Tokenizer own = choice.required();
        const ChatFormat format = chat_format_for(options, own);
        if (base) model = new_model(*base, options, format.tokenizer());
        if (model.value().spec.lora && format.tokenizer().vocab_size() > model->spec.vocab)
            say("note: the adapter is merged into its base, since the template needs more tokens.");
        adopt_tokenizer(*model, format.tokenizer());
        TrainInputs inputs = open_chat_inputs(options, program, *model, own, format);
        inputs.model_name = name;
        return inputs;
    }
    const CorpusSplit data = open_data_split(options, choice);
    const std::optional<Tokenizer> tokenizer =
        options.loop.sample_every > 0 ? choice.for_samples() : choice.known();
    for (const Corpus& source : data.train.sources()) choice.agree_with(*source.text());
    if (base) model = new_model(*base, options, tokenizer);
    model.value().tokenizer = tokenizer;
    return {.model = *model, .model_name = name, .data = data};
}

}  // namespace llmc
