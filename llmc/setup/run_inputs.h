// Opens a run's inputs, new or resumed, and resolves the settings that depend on them.
#pragma once

#include <iterator>
#include <optional>
#include <string>

#include "llmc/infer/load_benchmarks.h"
#include "llmc/setup/demo.h"
#include "llmc/setup/fine_tuning.h"
#include "llmc/setup/fine_tuning_defaults.h"
#include "llmc/setup/objective_choice.h"

namespace llmc {

// The checkpoint's own copy of the tokenizer outlives the file that it came from, and has the tokens that a
// chat template has added since.
inline bool takes_saved_tokenizer(const TrainOptions& options, const ResumedRun& run, const Settings& now) {
    if (run.checkpoint.tokenizer.empty()) return false;
    if (!options.given.contains("--tokenizer")) return true;
    const auto before = run.settings.find("--tokenizer");
    return run.settings.contains("--chat-template") && before != run.settings.end() &&
           before->second == now.at("--tokenizer");
}

inline std::vector<Benchmark> open_benchmarks(const TrainOptions& options, const OpenedModel& model) {
    if (options.benchmarks.empty()) return {};
    const BenchmarkModel answerer{
        model.spec.vocab, model.spec.context,
        [&] { return TokenizerChoice(model, hub_options(options.offline)).required(); },
        [&](const fs::path& path) { check_choices_suit(path, model.tokenizer, model.spec.vocab); }};
    // The other flags for text describe the training data.
    BenchmarkLoader loader({.shots = options.shots.value_or(0)}, {.skip_invalid = options.text.skip_invalid},
                           answerer, print_notice);
    try {
        return loader.load(options.benchmarks);
    } catch (const Error& error) {
        if (!options.inherited.contains("--choices")) throw;
        warn("the run goes on without its --choices: {}", error.what());
        return {};
    }
}

// They were meant for the run's earlier data, and the user may not think of them.
inline std::string inherited_reading_flags(const TrainOptions& options, const ResumedRun& run) {
    const auto is_given = [&](const char* flag) { return options.given.contains(flag); };
    if (std::ranges::none_of(std::array{"--train-data", "--val-data", "--mix"}, is_given)) return "";
    std::vector<std::string> changed = changed_text_flags(options.text);
    std::ranges::copy(changed_chat_flags(options.chat), std::back_inserter(changed));
    std::string flags;
    for (const char* flag :
         {"--input-format", "--encoding", "--field", "--prompt-field", "--completion-field", "--loss-on"}) {
        if (options.inherited.contains(flag) && run.settings.contains(flag) &&
            std::ranges::count(changed, flag) > 0)
            flags += fmt::format(" {} {}", flag, run.settings.at(flag));
    }
    return flags;
}

inline TrainInputs open_model_and_data(TrainOptions& options, const Program& program,
                                       const std::optional<OpenedModel>& saved,
                                       const std::optional<ResumedRun>& resumed) {
    try {
        return options.is_demo() ? open_demo_inputs(options, program, saved)
                                 : open_named_inputs(options, program, saved);
    } catch (const NoFileMatches& error) {
        const auto is_inherited = [&](const char* flag) { return options.inherited.contains(flag); };
        if (std::ranges::none_of(std::array{"--train-data", "--val-data", "--mix"}, is_inherited)) throw;
        refuse("{} If the run's data has moved, name its new place with {}{}.", error.what(),
               options.mix.empty() ? "-i" : "--mix", options.val_data.empty() ? "" : " and -j");
    } catch (const Error& error) {
        const std::string flags = resumed ? inherited_reading_flags(options, *resumed) : "";
        if (flags.empty() || error.exit_status() != kExitBadInput) throw;
        refuse(
            "{} The run reads its data with{}. For data of another form, start a new run from its weights: "
            "-e {} -o ANOTHER_FOLDER.",
            error.what(), flags, resumed->weights);
    }
}

inline TrainInputs open_run_inputs(TrainOptions& options, const Program& program, const SettingsCodec& codec,
                                   const std::optional<ResumedRun>& resumed) {
    std::optional<OpenedModel> saved;
    if (resumed) saved = resumed_model(*resumed, options);
    const std::string tokenizer = options.tokenizer;
    if (resumed && takes_saved_tokenizer(options, *resumed, run_settings(options, codec)))
        options.tokenizer.clear();
    TrainInputs inputs = open_model_and_data(options, program, saved, resumed);
    note_shared_files(options);
    mask_documents(options, inputs);
    options.tokenizer = tokenizer;
    resumed ? resume_fine_tuning(options, inputs, *resumed) : begin_fine_tuning(options, inputs);
    if (!resumed || resumed->is_branch) refuse_moving_needed_models(options, inputs);
    if (resumed) inputs.model_name = kResumedModelName;
    if (options.overfit) inputs.data.train = inputs.data.validation;
    if (options.hellaswag) inputs.choices = read_hellaswag(inputs.model, hub_options(options.offline));
    inputs.benchmarks = open_benchmarks(options, inputs.model);
    return inputs;
}

// The demo and a recipe have defaults of their own.
inline bool takes_fine_tuning_defaults(const TrainOptions& options, bool has_conversations) {
    return (options.lora.is_on() || has_conversations) && !options.is_demo() && !options.recipe;
}

// `conversations` is null for plain text.
inline void resolve_batches(TrainOptions& options, const Program& program, const ModelSpec& spec,
                            const Corpus* conversations) {
    if (takes_fine_tuning_defaults(options, conversations != nullptr))
        set_fine_tuning_batches(options, program, spec, conversations);
    check_split(spec, options.parallel.mesh());
    resolve_seq_len(options, spec, program);
    resolve_step_tokens(options);
    resolve_ramps(options, conversations != nullptr);
}

inline void resolve_sizes(TrainOptions& options, const Program& program, const TrainInputs& inputs) {
    const Corpus& data = inputs.data.train;
    resolve_batches(options, program, inputs.model.spec, inputs.has_conversations() ? &data : nullptr);
    const bool fine_tunes = takes_fine_tuning_defaults(options, inputs.has_conversations());
    if (fine_tunes) set_fine_tuning_length(options, data);
    resolve_steps(options, data);
    resolve_objective(options, inputs.model.spec, inputs.has_conversations());
    if (fine_tunes)
        set_fine_tuning_schedule(options, inputs.has_conversations(),
                                 descriptor_shape(inputs.model_name).has_value());
}

inline InputNeeds needs_of(const TrainInputs& inputs) {
    return {.choice_rows = std::max<int64_t>(longest_choice(inputs.choices, inputs.model.spec.context),
                                             longest_question(inputs.benchmarks)),
            .prompt_rows = longest_prompt(inputs.prompts),
            .has_conversations = inputs.has_conversations(),
            .copies_reference = inputs.reference.has_value()};
}

}  // namespace llmc
