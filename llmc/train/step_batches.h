// A replica's micro-batches of each step.
// Where a step does not divide among the replicas, the last ones end in padding.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "llmc/data/train_loader.h"
#include "llmc/data/validation_loader.h"

namespace llmc {

// It holds a window of them: the whole step, unless that would take much memory.
class StepBatches {
public:
    // With `overfit`, every step is the start of the data, in order.
    StepBatches(Corpus data, const TrainLoaderOptions& shape, int64_t step_tokens, bool overfit)
        : data_(std::move(data)), shape_(shape) {
        shape_.step_sequences = step_tokens / shape.seq_len;
        if (!overfit) {
            loader_.emplace(data_, shape_);
            return;
        }
        start_.emplace(data_,
                       ValidationOptions{shape.sequences, shape.seq_len, shape.vocab_size, step_tokens});
        if (data_.text() == nullptr ? start_->loss_terms() > 0 : data_.size() > step_tokens) return;
        refuse(
            "-a 1 needs a step's {} tokens and one more, but {} has {} for validation. {} more with -j or "
            "--holdout.",
            step_tokens, data_.name(), data_.size(),
            data_.size() > 1 ? "Lower -b, -t or -d, or give" : "Give");
    }

    // Of all replicas together.
    int64_t step_tokens() const { return this_step().sequences * shape_.seq_len; }
    // What the loss is the mean over, on all replicas: targets, or pairs. It follows the step's first `read`.
    int64_t loss_terms() const { return loader_ ? loader_->step_loss_terms() : start_->loss_terms(); }

    const ObjectiveSchedule& objective() const { return shape_.objective; }
    int64_t count() const { return this_step().rounds; }
    bool holds(int64_t index) const { return index >= first_ && index < end_; }
    const TokenBatch& operator[](int64_t index) const { return window_[index - first_]; }

    // Moves the window to `index`: the micro-batch that follows it, or the step's first.
    void read(int64_t index) {
        assert(index == end_ || index == 0);
        if (index < end_ && loader_) loader_.emplace(data_, shape_);
        const int64_t rows = int64_t{shape_.sequences} * shape_.seq_len;
        window_.resize(
            std::min(count() - index, std::clamp<int64_t>(kWindowTokens / rows, 1, kWindowBatches)));
        first_ = end_ = index;
        for (TokenBatch& batch : window_) {
            batch = loader_ ? loader_->next() : start_->batch(end_ * shape_.ranks + shape_.rank);
            ++end_;
        }
    }

    void finish_step() {
        shape_.first_sequence += this_step().sequences;
        ++shape_.first_step;
        first_ = end_ = 0;
    }

private:
    static constexpr int64_t kWindowTokens = 4 << 20;
    static constexpr int64_t kWindowBatches = 4096;

    StepShape this_step() const { return {shape_, shape_.first_step}; }

    Corpus data_;
    TrainLoaderOptions shape_;  // its first step and sequence are the present ones
    std::optional<TrainLoader> loader_;
    std::optional<ValidationLoader> start_;  // in its place, to overfit
    std::vector<TokenBatch> window_;         // micro-batches [first_, end_) of the step
    int64_t first_ = 0;
    int64_t end_ = 0;
};

// The first sequences of the run's first step, whole and without dropout, on every rank: see Health.
// Of a pair only the chosen answer counts, since DPO means the other's loss to rise.
inline std::vector<TokenBatch> probe_batches(const Corpus& data, const TrainLoaderOptions& shape,
                                             int64_t step_tokens, bool overfit) {
    constexpr int64_t kProbeTokens = 256;
    const int64_t tokens = std::min(round_up(kProbeTokens, shape.seq_len), step_tokens);
    StepBatches first(
        data,
        {.sequences = static_cast<int>(std::min<int64_t>(shape.sequences, tokens / shape.seq_len)),
         .seq_len = shape.seq_len,
         .vocab_size = shape.vocab_size,
         .seed = shape.seed},
        tokens, overfit);
    first.read(0);
    std::vector<TokenBatch> batches;
    for (int64_t index = 0; index < first.count(); ++index) {
        TokenBatch& batch = batches.emplace_back(first[index]);
        for (const PreferencePair& pair : std::exchange(batch.pairs, {}))
            std::fill(batch.targets.begin() + pair.middle, batch.targets.begin() + pair.end, kNoTarget);
    }
    return batches;
}

}  // namespace llmc
