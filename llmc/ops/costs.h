// The least that each op must do: its arithmetic, and one pass over each of its tensors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "llmc/ops/ops.h"
#include "llmc/ops/update_ops.h"

namespace llmc {

struct OpCost {
    const char* name;  // its row in --profile's table, which scripts may read
    int64_t flops;     // of GEMMs only
    int64_t bytes;
    int64_t inputs = 0;  // with `outputs`, tells the linear layers apart
    int64_t outputs = 0;
    int speedup = 1;     // of its arithmetic over that in the backend's precision
    double seconds = 0;  // as measured
};

inline int64_t bytes_of(std::initializer_list<Tensor> tensors) {
    int64_t bytes = 0;
    for (const Tensor& tensor : tensors) bytes += tensor.bytes();
    return bytes;
}

// Of a result that may be quantized instead.
inline int64_t written(const Tensor& out, const Fp8Matrix& fp8) { return fp8 ? fp8.bytes() : out.bytes(); }

inline int64_t gemm_flops(const Tensor& x, const Tensor& weight) { return 2 * x.rows * weight.size(); }

// One GEMM over the half of the scores that the causal mask leaves. What first_keys hides is known only on
// the device.
inline int64_t causal_flops(const Tensor& out, int seq_len) { return out.size() * (seq_len + 1); }

inline OpCost cost_of(const Embed& op) { return {"embed", 0, 2 * op.out.bytes()}; }
inline OpCost cost_of(const EmbedBackward& op) { return {"embed backward", 0, op.d_out.bytes()}; }
inline OpCost cost_of(const Norm& op) {
    return {op.out_fp8 ? "norm to fp8" : "norm", 0, op.x.bytes() + written(op.out, op.out_fp8)};
}
inline OpCost cost_of(const NormBackward& op) {
    return {"norm backward", 0, bytes_of({op.x, op.d_out, op.d_skip, op.d_x}) + op.d_x_fp8.bytes()};
}
inline OpCost cost_of(const Linear& op) {
    const bool fp8 = is_fp8(op.x.dtype);
    return {fp8 ? "fp8 linear" : "linear",
            gemm_flops(op.x, op.weight),
            bytes_of({op.x, op.weight, op.residual, op.pre_activation, op.rope.unnormed}) +
                (is_gated(op.activation) ? op.out.bytes() + op.out_fp8.bytes() : written(op.out, op.out_fp8)),
            op.weight.cols,
            op.weight.rows,
            fp8 ? 2 : 1};
}
inline OpCost cost_of(const LinearInputGrad& op) {
    const int64_t flops = gemm_flops(op.d_out, op.weight);
    const int64_t bytes = bytes_of({op.d_out, op.weight, op.pre_activation, op.x}) +
                          written(op.pre_activation ? op.d_pre_activation : op.d_x, op.d_pre_activation_fp8);
    if (is_fp8(op.d_out.dtype)) return {"fp8 d_x", flops, bytes, op.weight.rows, op.weight.cols, 2};
    return {"linear backward", flops, bytes, op.weight.cols, op.weight.rows};
}
inline OpCost cost_of(const LinearWeightGrad& op) {
    const int64_t flops = gemm_flops(op.x, op.d_weight), bytes = bytes_of({op.d_out, op.x, op.d_weight});
    if (is_fp8(op.x.dtype)) return {"fp8 d_weight", flops, bytes, op.d_weight.rows, op.d_weight.cols, 2};
    return {"linear backward", flops, bytes, op.d_weight.cols, op.d_weight.rows};
}
inline OpCost cost_of(const Activate& op) {
    if (is_gated(op.activation)) return {"gated activation", 0, 3 * op.x.bytes() + op.out_fp8.bytes()};
    return {op.out_fp8 ? "gelu to fp8" : "gelu", 0, op.x.bytes() + written(op.out, op.out_fp8)};
}
inline OpCost cost_of(const Quantize& op) { return {"quantize", 0, op.x.bytes() + op.out.bytes()}; }
inline OpCost cost_of(const RopeBackward& op) {
    const bool leaves_values = !op.d_projected_fp8 && op.d_projected.data == op.d_qkv.data;
    const int64_t bytes = op.d_qkv.bytes() + written(op.d_projected, op.d_projected_fp8);
    return {"rotary backward", 0, op.forward.unnormed.bytes() + bytes * (leaves_values ? 2 : 3) / 3};
}
inline OpCost cost_of(const Dropout& op) { return {"dropout", 0, bytes_of({op.x, op.residual, op.out})}; }
inline OpCost cost_of(const Attention& op) {
    return {"attention", 2 * causal_flops(op.out, op.seq_len),
            bytes_of({op.qkv, op.out}) + op.out_fp8.bytes()};
}
// Four GEMMs for the gradients, and one that makes the scores again.
inline OpCost cost_of(const AttentionBackward& op) {
    return {"attention backward", 5 * causal_flops(op.out, op.seq_len),
            bytes_of({op.qkv, op.out, op.d_out, op.d_qkv})};
}
inline OpCost cost_of(const Classifier& op) {
    const int gemms = !op.d_x ? 1 : op.d_weight && !op.trained_tokens ? 3 : 2;
    return {"classifier", gemms * gemm_flops(op.x, op.weight),
            bytes_of({op.x, op.weight, op.d_x, op.d_weight})};
}
inline OpCost cost_of(const ShardSummary& op) { return {"slice summary", 0, op.logits.bytes()}; }
inline OpCost cost_of(const ShardLoss& op) {
    return {"slice loss", 0, op.loss_scale ? 2 * op.logits.bytes() : 0};
}
inline OpCost cost_of(const Add& op) { return {"add", 0, bytes_of({op.x, op.total, op.total})}; }
inline OpCost cost_of(const RoundGradient& op) { return {"round gradient", 0, bytes_of({op.x, op.total})}; }
inline OpCost cost_of(const Sum& op) { return {"sum", 0, op.x.bytes()}; }
inline OpCost cost_of(const ClipOrSkip& op) { return {"judge", 0, op.step.bytes()}; }
// Of reading the weights and writing them in each of their forms.
inline int64_t weight_bytes(const UpdateRange& range) {
    return bytes_of({range.master ? range.master : range.weights, range.master, range.weights}) +
           (range.quantized.matrix.values ? 2 * range.weights.size() : 0);
}
inline OpCost cost_of(const AdamW& op) {
    int64_t bytes = 0;
    for (const UpdateRange& range : op.ranges)
        bytes += weight_bytes(range) + bytes_of({range.gradients, range.m, range.v, range.m, range.v});
    return {"adamw", 0, bytes};
}
inline OpCost cost_of(const Nesterov& op) {
    int64_t bytes = 0;
    for (const UpdateRange& range : op.ranges)
        bytes += bytes_of({range.gradients, range.m, range.m, range.direction});
    return {"nesterov", 0, bytes};
}
inline OpCost cost_of(const Orthogonalize& op) {
    const int64_t side = std::min(op.matrices.rows / op.count, op.matrices.cols);
    return {"orthogonalize",
            Orthogonalize::kRounds * 2 * side * (2 * op.matrices.size() + op.count * side * side),
            2 * op.matrices.bytes()};
}
inline OpCost cost_of(const Descend& op) {
    int64_t bytes = 0;
    for (const UpdateRange& range : op.ranges) bytes += weight_bytes(range) + range.direction.bytes();
    return {"descend", 0, bytes};
}
inline OpCost cost_of(const Copy& op) { return {"copy", 0, bytes_of({op.x, op.out})}; }

}  // namespace llmc
