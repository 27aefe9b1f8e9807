// From a run's data to its batches: those that it trains on, validates on, and checks its health with.
#pragma once

#include <cstdint>

#include "llmc/setup/plan.h"
#include "llmc/setup/train_inputs.h"

namespace llmc {

inline void check_keep_best(const TrainOptions& options, bool validates) {
    if (!options.loop.keep_best) return;
    if (options.output.empty()) refuse("--keep-best needs a run folder. Name one with -o.");
    if (validates) return;
    refuse("--keep-best needs validation data to score, but {}.",
           options.val_tokens.value_or(options.val_batches) == 0 ? "-m or --val-tokens is 0. Raise that"
           : options.holdout == 0 ? "--holdout is 0. Raise that, or name other data with -j"
                                  : "there is too little data to hold any out. Name other data with -j");
}

inline Validation open_validation(const TrainOptions& options, const TrainInputs& inputs) {
    const Corpus& data = inputs.data.validation;
    const int64_t limit = validation_limit(options);
    Validation validation(
        data, {options.micro_batch.value(), options.seq_len.value(), inputs.model.spec.vocab, limit});
    for (const Corpus& source : data.sources()) {
        if (source.size() != 1 || limit == 0) continue;
        refuse(
            "{} has one token for validation, too few to predict one. Give more with -j or --holdout, or "
            "skip validation with -m 0.",
            source.name());
    }
    check_keep_best(options, !validation.is_empty());
    return validation;
}

inline TrainLoaderOptions loader_options(const TrainOptions& options, const ModelSpec& spec,
                                         const Progress& progress) {
    const Mesh mesh = options.parallel.mesh();
    const int seq_len = options.seq_len.value();
    return {.sequences = options.micro_batch.value(),
            .seq_len = seq_len,
            .vocab_size = spec.vocab,
            .seed = options.adam.seed,
            .first_sequence = progress.tokens / seq_len,
            .rank = mesh.replica(),
            .ranks = mesh.replicas,
            .dropout = options.dropout,
            .objective = options.objective,
            .ramp = {options.batch_ramp, options.steps},
            .length_ramp = {options.length_ramp, options.steps},
            .first_step = progress.step};
}

// `has_checkpoint`: the run resumes in its own folder.
inline HealthSetup health_setup(const TrainOptions& options, const Corpus& data,
                                const TrainLoaderOptions& loading, uint32_t validation_data,
                                bool has_checkpoint) {
    return {.probe = probe_batches(data, loading, options.step_tokens, options.overfit),
            .validation_data = validation_data,
            .uses_validation = options.spares_by_validation(),
            .rotates = options.loop.saving.keep_last > 0,
            .folder = options.output,
            .has_checkpoint = has_checkpoint,
            .save_every = options.loop.saving.save_every,
            .overfits = options.overfit,
            .has_pairs = data.has_pairs(),
            .has_dropout = options.dropout > 0 || options.lora.dropout.value_or(0) > 0};
}

}  // namespace llmc
