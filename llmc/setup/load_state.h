// Gives a learner the state with which its run starts.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "llmc/formats/merge_rounding.h"
#include "llmc/setup/agreement.h"
#include "llmc/setup/resume.h"

namespace llmc {

// A value that is not finite would make the run seem to diverge, unless it is in a row of an embedding that
// the data never looks up. No checkpoint holds even that. `source` must outlive the result.
inline WeightSource fit_to_train(const WeightSource& source, const std::string& name, bool is_saved) {
    return [&source, name, is_saved](const ParameterRow& row, std::span<float> values) {
        source(row, values);
        if (all_finite(values)) return;
        const std::string fault =
            fmt::format("the tensor {} of {} has values that are not finite", row.name, name);
        if (row.role != Role::embedding || row.param == Param::head)
            refuse("{}. Start from another model.", fault);
        if (is_saved) refuse("{}, so the run could never be saved. Start from another model.", fault);
        warn_once(fault + ". Steps that use them are skipped.");
    };
}

// It then lets go of the files, or deleting an old checkpoint would free no space.
inline void load_state(Learner& learner, TrainInputs& inputs, std::optional<ResumedRun>& resumed,
                       const TrainOptions& options, Job& job) {
    job.take_time();
    OpenedModel& model = inputs.model;
    const DType precision = learner.weights().all().dtype;
    Digest digest;
    if (model.spec.lora) {
        const WeightSource base = base_to_freeze(model, precision);
        learner.load_base(digesting(fit_to_train(base, "the adapter's base", false), digest));
    }
    if (resumed) {
        restore(learner, resumed->checkpoint);
        resumed->checkpoint.model.weights = nullptr;
        resumed->checkpoint.optimizer = {};
    } else if (descriptor_shape(inputs.model_name)) {
        // New weights follow from flags, which the ranks have compared.
        learner.load_weights(model.weights);
    } else {
        const WeightSource weights = rounded_for(model, precision).weights;
        learner.load_weights(
            digesting(fit_to_train(weights, inputs.model_name, !options.output.empty()), digest));
    }
    WeightSource reference;
    if (const std::optional<RecordedWeights>& first = inputs.reference) {
        const ModelSource source{
            .spec = model.spec, .weights = first->weights, .is_merged = first->is_merged};
        reference = digesting(rounded_for(source, precision).weights, digest);
    }
    if (options.dpo_beta) learner.set_preference_objective(*options.dpo_beta, reference);
    model.weights = model.base_weights = nullptr;
    if (inputs.reference) inputs.reference->weights = nullptr;
    require_same(job, "their models", "weights with " + digest.text());
}

}  // namespace llmc
