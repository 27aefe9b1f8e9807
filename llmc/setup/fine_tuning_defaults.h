// The defaults of a run on conversations, or with LoRA. Any flag that is given still counts, and so does a
// resumed run's.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "llmc/setup/plan.h"

namespace llmc {

// An adapter starts at zero and needs ten times the rate of all weights. DPO moves a model much further in a
// step than imitation does.
inline double fine_tuning_rate(bool has_adapter, bool has_pairs) {
    if (has_pairs) return has_adapter ? 1e-5 : 1e-6;
    return has_adapter ? 2e-4 : 2e-5;
}

// Steps grow only once an epoch has a few hundred of them.
inline int64_t fine_tuning_step_sequences(const Corpus& data, int seq_len) {
    constexpr int64_t kStepsInEpoch = 128, kMostTokens = 65536;
    const int64_t sequences =
        std::min(data.sequences_per_epoch(seq_len) / kStepsInEpoch, kMostTokens / seq_len);
    return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(sequences, 1)));
}

// `conversations` is null for plain text, whose size a dry run does not know.
inline void set_fine_tuning_batches(TrainOptions& o, const Program& program, const ModelSpec& spec,
                                    const Corpus* conversations) {
    constexpr int64_t kTextSequences = 4;
    if (!o.seq_len) o.seq_len = std::min(spec.context, program.uses_gpu ? 2048 : 256);
    if (o.is_chosen("--batch") && o.micro_batch) return;  // a step is then one micro-batch, as in any run
    o.micro_batch = std::nullopt;
    const int64_t sequences =
        conversations != nullptr ? fine_tuning_step_sequences(*conversations, *o.seq_len) : kTextSequences;
    o.set_default("--step-tokens", o.step_tokens,
                  round_up(sequences, o.parallel.mesh().replicas) * *o.seq_len);
}

constexpr int64_t kFewFineTuningSteps = 50;

// One epoch, or up to three where that would be only a few steps.
inline void set_fine_tuning_length(TrainOptions& o, const Corpus& data) {
    if (o.steps >= 0 || o.total_tokens || o.epochs) return;
    const int64_t tokens = std::max<int64_t>(data.sequences_per_epoch(o.seq_len.value()), 1) * *o.seq_len;
    const int64_t wanted =
        o.given.contains("--steps") ? 1 : ceil_div(kFewFineTuningSteps * o.step_tokens, tokens);
    o.epochs = static_cast<double>(std::min<int64_t>(wanted, 3));
}

// Once the steps are known.
inline void set_fine_tuning_schedule(TrainOptions& o, bool has_conversations, bool is_new_model) {
    constexpr int64_t kTextValidationSequences = 32;
    LoopSettings& loop = o.loop;
    Schedule& schedule = loop.schedule;
    if (!is_new_model)
        o.set_default("--learning-rate", schedule.peak,
                      fine_tuning_rate(o.lora.is_on(), o.dpo_beta.has_value()));
    o.set_default("--warmup", schedule.warmup_steps, std::min<int64_t>(o.steps / 20, 100));
    o.set_default("--schedule", schedule.kind, ScheduleKind::linear);
    o.set_default("--final-fraction", schedule.final_fraction, 0);
    o.set_default("--val-every", loop.validate_every, std::max<int64_t>(ceil_div(o.steps, 5), 10));
    o.set_default("--sample-every", loop.sample_every, std::max<int64_t>(ceil_div(o.steps, 3), 20));
    o.set_default("--sample-tokens", loop.sample_tokens, 128);
    // Neither depends on -b, which follows from the memory.
    if (o.is_chosen("--val-batches") || o.val_tokens) return;
    o.val_tokens = has_conversations ? -1 : kTextValidationSequences * o.seq_len.value();
}

}  // namespace llmc
