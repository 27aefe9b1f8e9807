// Where each activation lives. The plan is arithmetic alone, so memory is known before any is allocated.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include "llmc/core/numbers.h"
#include "llmc/core/tensor.h"
#include "llmc/core/token_batch.h"
#include "llmc/model/activation_policy.h"
#include "llmc/model/lora.h"
#include "llmc/model/model_part.h"
#include "llmc/ops/finetune_ops.h"
#include "llmc/ops/scratch.h"

namespace llmc {

enum class Act {
    residual,  // a block's input; the copy after the last is the final norm's input
    norm1,
    norm1_stats,
    unnormed,  // q and k before a QK-norm
    qkv,
    attended,
    log_sum_exp,
    attention_output,  // these four only with sandwich norms
    attention_output_stats,
    mlp_output,
    mlp_output_stats,
    middle,  // the residual stream between attention and MLP
    norm2,
    norm2_stats,
    pre_activation,
    hidden,
    fp8_norm1,  // in FP8, the linear layers' inputs are kept transposed, in place of the wide ones
    fp8_attended,
    fp8_norm2,
    fp8_hidden,
    fp8_values,  // whichever operands are next
    fp8_narrow,
    fp8_transposed,
    fp8_residual,  // d_residual, which outlasts recomputing
    lora_qkv,      // x A^T, for each BlockMatrix in turn
    lora_attention_out,
    lora_mlp_in,
    lora_mlp_out,
    d_lora,        // the gradient of whichever of those is next
    lora_dropped,  // its x, after dropout
    lora_b,        // its block-diagonal B, which has no row for each token
    final_norm,
    final_norm_stats,
    losses,
    shard_summaries,
    d_normed,  // the gradient of whichever norm's output is next
    d_attended,
    d_residual,
    d_pre_activation,
    d_hidden,  // with a gated activation, where no epilogue takes it at once
    d_qkv,
    d_projected,  // d_qkv, summed over the heads that share a key and value
    fp8_logits,   // these three for the head's gradients in FP8: both layouts of the logits' gradient,
    fp8_head,     // the head's transpose, which has no row for each token,
    fp8_head_scale,
    candidate_head,  // these two for sampled softmax: the candidates' rows of the head, and their gradient
    d_candidate_head,
    logits,
};

constexpr Act lora_act(BlockMatrix matrix) {
    return static_cast<Act>(static_cast<int>(Act::lora_qkv) + static_cast<int>(matrix));
}

class ActivationPlan {
public:
    // Any batch of at most `rows` tokens can then run, in sequences of up to `longest` and the context.
    // A pipeline's stage has up to `in_flight` micro-batches between their forward and their backward pass.
    ActivationPlan(const ModelSpec& spec, DType precision, int64_t rows, const ActivationPolicy& policy,
                   const Mesh& mesh = {}, int in_flight = 1, int64_t longest = INT64_MAX, bool fp8 = false)
        : spec_(spec),
          rows_(rows),
          longest_(std::min({rows, longest, int64_t{spec.context}})),
          policy_(policy),
          layers_(layers_of(spec, mesh)),
          in_flight_(in_flight),
          fp8_(fp8) {
        const int64_t c = spec.channels, queries = spec.attention().query_width() / mesh.tp_size;
        const int64_t keys = spec.attention().key_width() / mesh.tp_size;
        const int64_t hidden = spec.mlp().hidden / mesh.tp_size,
                      pre_activation = spec.mlp().pre_activation_width() / mesh.tp_size;
        const int layers = static_cast<int>(layers_.count);
        // What is recomputed needs one copy, which all layers and micro-batches share.
        const auto copies_below = [&](Recompute level) { return recompute() < level ? layers : kShared; };
        const int per_norm = copies_below(Recompute::norms), per_activation = copies_below(Recompute::gelu);
        const int per_block = layers - recomputed_layers();
        const int per_attention = policy.keeps_attention ? layers : per_block;
        const bool gated = is_gated(spec.mlp().activation);
        // With an adapter, A's gradient needs the inputs unquantized.
        const bool keeps_fp8 = fp8 && !spec.lora;
        assert(!policy.offloads || mesh.stages == 1);
        assert(policy.mlp_chunk == 0 || (per_block == kShared && !keeps_fp8));
        place(Act::residual, precision, c, policy.offloads ? kResidualBuffers : layers + 1);
        place(Act::norm1, precision, c, keeps_fp8 ? kShared : per_norm);
        place(Act::norm1_stats, DType::f32, 2, per_block);
        if (spec.attention().qk_norm) place(Act::unnormed, precision, queries + keys, per_block);
        place(Act::qkv, precision, queries + 2 * keys, per_block);
        place(Act::attended, precision, queries, per_attention);
        place(Act::log_sum_exp, DType::f32, spec.attention().heads / mesh.tp_size, per_attention);
        place(Act::middle, precision, c, per_attention);
        place(Act::norm2, precision, c, keeps_fp8 ? kShared : per_norm);
        place(Act::norm2_stats, DType::f32, 2, per_block);
        place(Act::pre_activation, precision, hidden, per_block);
        place(Act::hidden, precision, hidden,
              gated              ? per_block
              : fp8 || spec.lora ? kShared
                                 : per_activation);
        if (spec.wiring() == Wiring::sandwich) {
            place(Act::attention_output, precision, c, per_attention);
            place(Act::attention_output_stats, DType::f32, 2, per_attention);
            place(Act::mlp_output, precision, c, per_block);
            place(Act::mlp_output_stats, DType::f32, 2, per_block);
        }
        if (spec.lora) place_adapter(precision);
        if (keeps_fp8) {
            place(Act::fp8_norm1, DType::e4m3, c, per_norm);
            place(Act::fp8_attended, DType::e4m3, queries, per_attention);
            place(Act::fp8_norm2, DType::e4m3, c, per_norm);
            place(Act::fp8_hidden, DType::e4m3, hidden, per_activation);
            const int64_t widest = std::max({c, 3 * queries, pre_activation});
            place(Act::fp8_values, DType::e4m3, widest);
            place(Act::fp8_narrow, DType::e4m3, c);
            place(Act::fp8_transposed, DType::e4m3, widest);
            place(Act::fp8_residual, DType::e5m2, c);
        }
        if (mesh.is_last_stage()) {
            place(Act::final_norm, precision, c);
            place(Act::final_norm_stats, DType::f32, 2);
            place(Act::losses, DType::f32, 1);
            if (mesh.tp_size > 1) place(Act::shard_summaries, DType::f32, 2 * mesh.tp_size);
        }
        place_overlapping({{Act::d_normed, c}, {Act::d_attended, queries}}, precision);
        // In a parallel block, the MLP's term of d_normed waits for attention's.
        if (spec.wiring() == Wiring::parallel) place(Act::d_attended, precision, queries);
        // The logits are dead before backward writes the rest, so they take the same memory.
        const Slot logits{precision, mesh.is_last_stage() ? tokens_of(spec, mesh).count : 0, kShared, bytes_,
                          0};
        place(Act::d_residual, precision, c);
        place_overlapping({{Act::d_pre_activation, pre_activation}, {Act::d_qkv, 3 * queries}}, precision);
        place_overlapping({{Act::d_hidden, gated ? hidden : 0},
                           {Act::d_projected, keys < queries ? queries + 2 * keys : 0}},
                          precision);
        slots_[static_cast<size_t>(Act::logits)] = logits;
        int64_t head_end = logits.offset + aligned_bytes(precision, classifier_rows() * logits.cols);
        const auto place_for_head = [&](Act act, DType dtype, int64_t elements) {
            slots_[static_cast<size_t>(act)] = {dtype, 0, kShared, head_end, 0};
            head_end += aligned_bytes(dtype, elements);
        };
        has_fp8_head_ = keeps_fp8 && c >= kLeastFp8HeadChannels && mesh.tp_size == 1 && !spec.head_bias &&
                        logits.cols % kFp8Granule == 0;
        if (has_fp8_head_) {
            place_for_head(Act::fp8_logits, DType::e5m2, 2 * classifier_rows() * logits.cols);
            place_for_head(Act::fp8_head, DType::e4m3, c * logits.cols);
            place_for_head(Act::fp8_head_scale, DType::f32, kFp8ScaleFloats);
        }
        if (policy.samples_softmax) {
            place_for_head(Act::candidate_head, precision, most_candidates(logits.cols) * c);
            place_for_head(Act::d_candidate_head, DType::f32, most_candidates(logits.cols) * c);
        }
        bytes_ = std::max(bytes_, head_end);
    }

    int64_t rows() const { return rows_; }
    int64_t longest() const { return longest_; }
    const ActivationPolicy& policy() const { return policy_; }
    Recompute recompute() const { return policy_.recompute; }
    int in_flight() const { return in_flight_; }
    bool fp8() const { return fp8_; }
    bool has_fp8_head() const { return has_fp8_head_; }
    int64_t bytes() const { return bytes_; }
    // Of the offloaded inputs of all blocks but the last, which backward takes first.
    int64_t host_bytes() const { return policy_.offloads ? (layers_.count - 1) * residual().stride : 0; }

    // How many of the rank's layers, from its first on, share all of a block's activations.
    int recomputed_layers() const {
        if (recompute() != Recompute::blocks) return 0;
        return static_cast<int>(std::min<int64_t>(policy_.recomputed_layers, layers_.count));
    }

    // What layers share still holds the values of the last of them, unless another micro-batch came between.
    Recompute recompute_of(int layer) const {
        const int64_t index = layer - layers_.first, undisturbed = in_flight_ == 1 ? 1 : 0;
        if (index >= layers_.count - undisturbed) return Recompute::nothing;
        return index < recomputed_layers() - undisturbed ? Recompute::blocks
                                                         : std::min(recompute(), Recompute::norms);
    }

    // Whether it has room only for a chunk of the rows.
    bool is_chunked(Act act) const {
        return policy_.mlp_chunk > 0 && (act == Act::pre_activation || act == Act::hidden ||
                                         act == Act::d_pre_activation || act == Act::d_hidden);
    }

    // Logits exist for this many rows at a time. Long chunks make faster GEMMs; short ones save memory.
    int64_t classifier_rows() const {
        // Only a CPU holds its base so, and its GEMMs gain nothing from more.
        if (spec_.lora && spec_.lora->in_bf16.matrices) return std::min<int64_t>(rows_, 256);
        if (recompute() == Recompute::blocks) return std::min<int64_t>(rows_, 1024);
        return std::min(rows_, std::clamp<int64_t>(round_up(rows_ / 4, 128), 8192, 16384));
    }

    int64_t scratch_bytes() const {
        const int64_t widest = std::max(
            {int64_t{spec_.channels}, spec_.attention().qkv_width(), spec_.mlp().pre_activation_width()});
        const int64_t for_any = llmc::scratch_bytes(
            {.rows = rows_,
             .seq_len = longest_,
             .channels = std::max<int64_t>(spec_.channels, spec_.attention().query_width()),
             .heads = spec_.attention().heads,
             .head_size = spec_.attention().head_size,
             .classifier_rows = classifier_rows(),
             .padded_vocab = spec_.padded_vocab,
             .widest_bias = std::max<int64_t>(spec_.head_bias ? spec_.padded_vocab : 0,
                                              spec_.mlp().bias && is_gated(spec_.mlp().activation)
                                                  ? spec_.mlp().pre_activation_width()
                                                  : 0),
             .trained_tokens = spec_.lora ? std::ssize(spec_.lora->trained_tokens) : 0});
        return spec_.lora ? std::max(for_any, lora_scratch_bytes(rows_, widest, spec_.lora->rank)) : for_any;
    }

    // The first `rows` rows of an activation, inside an allocation of `bytes()` at `memory`.
    Tensor locate(void* memory, Act act, int layer, int64_t rows, int flight = 0) const {
        const Slot& slot = slots_[static_cast<size_t>(act)];
        const int64_t offset = slot.offset + copy_of(act, layer - layers_.first, flight) * slot.stride;
        return {static_cast<std::byte*>(memory) + offset, slot.dtype, rows, slot.cols};
    }

    // The same for a block's offloaded input, inside `host_bytes()`.
    Tensor locate_offloaded(void* memory, int layer, int64_t rows) const {
        const Slot& slot = residual();
        return {static_cast<std::byte*>(memory) + (layer - layers_.first) * slot.stride, slot.dtype, rows,
                slot.cols};
    }

private:
    static constexpr int kShared = 0;
    // A narrower head's GEMMs save less than the pass costs that quantizes the logits' gradient.
    static constexpr int kLeastFp8HeadChannels = 768;
    static constexpr int kResidualBuffers =
        3;  // with offload: a block's input, its output, and one on its way

    struct Slot {
        DType dtype;
        int64_t cols;
        int copies;      // for each micro-batch in flight: the last so many layers have one of their own
        int64_t offset;  // bytes
        int64_t stride;  // bytes between copies
    };

    static int64_t aligned_bytes(DType dtype, int64_t elements) {
        return round_up(elements * size_of(dtype), 256);
    }

    const Slot& residual() const { return slots_[static_cast<size_t>(Act::residual)]; }

    // Layers without a copy of their own share one, which comes first.
    int64_t sharing_layers(Act act, int copies) const {
        return act == Act::residual ? 0 : layers_.count - copies;
    }

    int64_t copy_of(Act act, int64_t index, int flight) const {
        if (act == Act::residual && policy_.offloads) return index % kResidualBuffers;
        const int copies = slots_[static_cast<size_t>(act)].copies;
        const int64_t sharing = sharing_layers(act, copies);
        if (copies == kShared || index < sharing) return 0;
        return (sharing > 0 ? 1 : 0) + int64_t{flight} * copies + index - sharing;
    }

    void place(Act act, DType dtype, int64_t cols, int copies = kShared) {
        const int64_t stride = aligned_bytes(
            dtype, (is_chunked(act) ? std::min<int64_t>(rows_, policy_.mlp_chunk) : rows_) * cols);
        slots_[static_cast<size_t>(act)] = {dtype, cols, copies, bytes_, stride};
        bytes_ += ((sharing_layers(act, copies) > 0 ? 1 : 0) + int64_t{copies} * in_flight_) * stride;
    }

    void place_adapter(DType precision) {
        int64_t width = 0, inputs = 0, outputs = 0, b_size = 0;  // the largest of each
        for (const BlockMatrix matrix : kBlockMatrices) {
            place(lora_act(matrix), precision, lora_width(spec_, matrix), static_cast<int>(layers_.count));
            width = std::max(width, lora_width(spec_, matrix));
            inputs = std::max(inputs, inputs_of(spec_, matrix));
            outputs = std::max(outputs, outputs_of(spec_, matrix));
            b_size = std::max(b_size, outputs_of(spec_, matrix) * lora_width(spec_, matrix));
        }
        place(Act::d_lora, precision, width);
        if (spec_.lora->dropout > 0) place(Act::lora_dropped, precision, inputs);
        place(Act::lora_b, precision, ceil_div(b_size, rows_));
        if (fp8_) place(Act::fp8_values, DType::e4m3, std::max(inputs, outputs));
    }

    // These are never needed at the same time.
    void place_overlapping(std::initializer_list<std::pair<Act, int64_t>> acts, DType dtype) {
        const int64_t start = bytes_;
        int64_t end = start;
        for (const auto& [act, cols] : acts) {
            place(act, dtype, cols);
            end = std::max(end, std::exchange(bytes_, start));
        }
        bytes_ = end;
    }

    ModelSpec spec_;
    int64_t rows_;
    int64_t longest_;
    ActivationPolicy policy_;
    Range layers_;
    int in_flight_;
    bool fp8_;
    bool has_fp8_head_ = false;
    std::array<Slot, static_cast<size_t>(Act::logits) + 1> slots_{};
    int64_t bytes_ = 0;
};

}  // namespace llmc
