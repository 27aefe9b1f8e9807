// Makes a run's model ready for its objective: LoRA's adapter, and DPO's reference.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "llmc/setup/default_files.h"
#include "llmc/setup/lora_choice.h"
#include "llmc/setup/resume.h"

namespace llmc {

// Resolves --dpo-beta, and the dropout.
inline void resolve_preference_options(TrainOptions& options, bool has_pairs) {
    constexpr float kDefaultBeta = 0.1F;
    if (!has_pairs) return options.dpo_beta.reset();
    if (!options.dpo_beta) options.dpo_beta = kDefaultBeta;
    if (options.parallel.tp_size > 1 || options.parallel.stages > 1)
        refuse("DPO does not go with --tp or --pp. For a model that does not fit, use --lora or -z 2.");
    if (options.backend.wants_fp8() && !options.lora.is_on())
        refuse("DPO in FP8 needs frozen weights. Add --lora 16, or leave out --precision fp8.");
    if (options.dropout == 0 && options.lora.dropout.value_or(0) == 0) return;
    say("note: dropout is off, because DPO would take its noise for a preference.");
    options.dropout = 0;
    if (options.lora.dropout) options.lora.dropout = 0;
}

// A new run moves the one in its folder aside.
inline void refuse_moving_needed_models(const TrainOptions& options, const TrainInputs& inputs) {
    const auto check = [&](const std::shared_ptr<ModelRecord>& record, const char* role) {
        if (!record || options.output.empty() || !record->needs_run_in(options.output)) return;
        refuse("-o {} holds this run's {}, which has to stay where it is. Name another folder.",
               options.output, role);
    };
    check(inputs.model.base_record, "base model");
    if (inputs.reference) check(inputs.reference->record, "reference model");
}

inline void begin_fine_tuning(TrainOptions& options, TrainInputs& inputs) {
    const bool has_pairs = inputs.data.train.has_pairs();
    resolve_preference_options(options, has_pairs);
    const bool adapter_is_new = choose_adapter(options, inputs);
    if (has_pairs && !adapter_is_new) inputs.reference = recorded(inputs.model);
}

// The first command line may have had --base for an adapter that -e named, and that was merged since. When
// that line is given again, --base does not mean the merged model.
inline std::string base_in_place_of(const ModelRecord& record, const TrainOptions& options) {
    return !record.base.empty() && options.given.contains("--model") ? "" : options.base;
}

// --base names the adapter's base if there is one, and else DPO's reference.
inline OpenedModel resumed_model(const ResumedRun& run, const TrainOptions& options) {
    const Checkpoint& checkpoint = run.checkpoint;
    const std::shared_ptr<ModelRecord>& base = checkpoint.model.base_record;
    if (!options.base.empty() && !base && !checkpoint.run.contains(kReferenceKey))
        say("note: --base has no effect, because the run has neither an adapter nor a DPO reference.");
    return model_of(checkpoint, hub_options(options.offline), base ? base_in_place_of(*base, options) : "");
}

inline void require_same_objective(const ResumedRun& run, bool has_pairs, const std::string& data) {
    if (has_pairs != run.settings.contains("--dpo-beta")) {
        refuse(
            "the run in {0} {1} on preference pairs, and {2} holds {3}. Start a new run from its weights: -e "
            "{4} -o ANOTHER_FOLDER.",
            run.folder.string(), has_pairs ? "does not train" : "trains", data, has_pairs ? "those" : "none",
            run.weights);
    }
}

inline void resume_fine_tuning(TrainOptions& options, TrainInputs& inputs, const ResumedRun& run) {
    const bool has_pairs = inputs.data.train.has_pairs();
    const std::string folder = run.folder;
    ModelSpec& spec = inputs.model.spec;
    require_same_objective(run, has_pairs, inputs.data.train.name());
    if (spec.vocab != run.checkpoint.model.spec.vocab) {
        refuse(
            "the chat template needs tokens that the run in {0} lacks. Start a new run from its weights: -e "
            "{1} -o ANOTHER_FOLDER.",
            folder, run.weights);
    }
    resolve_preference_options(options, has_pairs);
    resume_adapter(options, spec, run.folder, run.weights);
    if (const std::optional<LoraSpec>& saved = run.checkpoint.model.spec.lora)
        warn_of_newly_rounded_base(options, inputs.model, saved->base_precision);
    if (!run.checkpoint.run.contains(kReferenceKey)) return;
    const JsonView record(run.checkpoint.run, fmt::format("the checkpoint of step {}", run.checkpoint.step));
    const ModelRecord reference = record_from_json(record[kReferenceKey], run.folder);
    inputs.reference = open_reference(reference, spec, hub_options(options.offline),
                                      spec.lora ? options.base : base_in_place_of(reference, options));
}

}  // namespace llmc
