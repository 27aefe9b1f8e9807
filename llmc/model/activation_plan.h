// Where each activation lives. The plan is arithmetic alone, so memory is known before any is allocated.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "llmc/core/numbers.h"
#include "llmc/core/tensor.h"
#include "llmc/model/model_part.h"
#include "llmc/ops/scratch.h"

namespace llmc {

// What backward computes again instead of keeping. Each level includes those before it.
enum class Recompute { nothing, gelu, norms, blocks };

enum class Act {
    residual,  // a block's input; the copy after the last is the final norm's input
    norm1,
    norm1_stats,
    qkv,
    attended,
    log_sum_exp,
    middle,  // the residual stream between attention and MLP
    norm2,
    norm2_stats,
    pre_gelu,
    hidden,
    final_norm,
    final_norm_stats,
    losses,
    slice_summaries,
    d_narrow,  // whichever (rows, channels) gradient is on its way through a branch
    d_residual,
    d_wide,  // the gradient of pre_gelu, then of qkv
    logits,
};

class ActivationPlan {
public:
    // Any batch of at most `rows` tokens can then run, whatever its sequence length.
    // A pipeline's stage has up to `in_flight` micro-batches between their forward and their backward pass.
    ActivationPlan(const ModelConfig& config, DType precision, int64_t rows, Recompute recompute,
                   const Mesh& mesh = {}, int in_flight = 1)
        : config_(config),
          rows_(rows),
          recompute_(recompute),
          layers_(layers_of(config, mesh)),
          in_flight_(in_flight) {
        const int64_t c = config.channels, own_channels = c / mesh.slices,
                      own_hidden = config.hidden() / mesh.slices;
        const int layers = static_cast<int>(layers_.count);
        // What is recomputed needs one copy, which all layers and micro-batches share.
        const auto copies_below = [&](Recompute level) { return recompute < level ? layers : kShared; };
        const int per_block = copies_below(Recompute::blocks);
        place(Act::residual, precision, c, layers + 1);
        place(Act::norm1, precision, c, copies_below(Recompute::norms));
        place(Act::norm1_stats, DType::f32, 2, per_block);
        place(Act::qkv, precision, 3 * own_channels, per_block);
        place(Act::attended, precision, own_channels, per_block);
        place(Act::log_sum_exp, DType::f32, config.heads / mesh.slices, per_block);
        place(Act::middle, precision, c, per_block);
        place(Act::norm2, precision, c, copies_below(Recompute::norms));
        place(Act::norm2_stats, DType::f32, 2, per_block);
        place(Act::pre_gelu, precision, own_hidden, per_block);
        place(Act::hidden, precision, own_hidden, copies_below(Recompute::gelu));
        if (mesh.is_last_stage()) {
            place(Act::final_norm, precision, c);
            place(Act::final_norm_stats, DType::f32, 2);
            place(Act::losses, DType::f32, 1);
            if (mesh.slices > 1) place(Act::slice_summaries, DType::f32, 2 * mesh.slices);
        }
        place(Act::d_narrow, precision, c);
        // The logits are dead before backward writes these two, so they take the same memory.
        const Slot logits{precision, mesh.is_last_stage() ? tokens_of(config, mesh).count : 0, kShared,
                          bytes_, 0};
        place(Act::d_residual, precision, c);
        place(Act::d_wide, precision, own_hidden);
        slots_[static_cast<size_t>(Act::logits)] = logits;
        bytes_ = std::max(bytes_, logits.offset + aligned_bytes(precision, classifier_rows() * logits.cols));
    }

    int64_t rows() const { return rows_; }
    Recompute recompute() const { return recompute_; }
    int in_flight() const { return in_flight_; }
    int64_t bytes() const { return bytes_; }

    // Logits exist for this many rows at a time. Long chunks make faster products; short ones save memory.
    int64_t classifier_rows() const {
        if (recompute_ == Recompute::blocks) return std::min<int64_t>(rows_, 1024);
        return std::min(rows_, std::clamp<int64_t>(round_up(rows_ / 4, 128), 8192, 16384));
    }

    int64_t scratch_bytes() const {
        return llmc::scratch_bytes({.rows = rows_,
                                    .seq_len = std::min<int64_t>(rows_, config_.context),
                                    .channels = config_.channels,
                                    .heads = config_.heads,
                                    .classifier_rows = classifier_rows(),
                                    .padded_vocab = config_.padded_vocab});
    }

    // The first `rows` rows of an activation, inside an allocation of `bytes()` at `memory`.
    Tensor locate(void* memory, Act act, int layer, int64_t rows, int flight = 0) const {
        const Slot& slot = slots_[static_cast<size_t>(act)];
        const int64_t copy = slot.copies == kShared ? 0 : flight * slot.copies + layer - layers_.first;
        const int64_t offset = slot.offset + copy * slot.stride;
        return {static_cast<std::byte*>(memory) + offset, slot.dtype, rows, slot.cols};
    }

private:
    static constexpr int kShared = 0;

    struct Slot {
        DType dtype;
        int64_t cols;
        int copies;      // for each micro-batch in flight
        int64_t offset;  // bytes
        int64_t stride;  // bytes between copies
    };

    static int64_t aligned_bytes(DType dtype, int64_t elements) {
        return round_up(elements * size_of(dtype), 256);
    }

    void place(Act act, DType dtype, int64_t cols, int copies = kShared) {
        const int64_t stride = aligned_bytes(dtype, rows_ * cols);
        slots_[static_cast<size_t>(act)] = {dtype, cols, copies, bytes_, stride};
        bytes_ += (copies == kShared ? 1 : int64_t{copies} * in_flight_) * stride;
    }

    ModelConfig config_;
    int64_t rows_;
    Recompute recompute_;
    Range layers_;
    int in_flight_;
    std::array<Slot, static_cast<size_t>(Act::logits) + 1> slots_{};
    int64_t bytes_ = 0;
};

}  // namespace llmc
