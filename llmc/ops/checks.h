// The shapes and types that each op requires. A mismatch is a bug in the caller, so these are asserts.
#pragma once

#include <algorithm>
#include <cassert>

#include "llmc/ops/fp8_ops.h"
#include "llmc/ops/ops.h"

namespace llmc {

inline bool is_matrix(const Tensor& t, DType dtype, int64_t rows, int64_t cols) {
    return t && t.dtype == dtype && t.rows == rows && t.cols == cols;
}
inline bool is_vector(const Tensor& t, DType dtype, int64_t size) {
    return t && t.dtype == dtype && t.size() == size;
}
inline bool is_like(const Tensor& t, const Tensor& other) {
    return is_matrix(t, other.dtype, other.rows, other.cols);
}
inline bool is_gradient_of(const Tensor& t, const Tensor& weight) {
    return is_matrix(t, DType::f32, weight.rows, weight.cols);
}

inline void check(const Embed& op) {
    assert(is_vector(op.tokens, DType::i32, op.out.rows) && op.out.rows % op.seq_len == 0);
    assert(op.token_table.cols == op.out.cols);
    assert(!op.position_table ||
           (op.position_table.cols == op.out.cols && op.seq_len <= op.position_table.rows));
}

inline void check(const EmbedBackward& op) {
    assert(is_vector(op.tokens, DType::i32, op.d_out.rows) && op.d_out.rows % op.seq_len == 0);
    assert(is_vector(op.rows_by_token, DType::i32, op.d_out.rows));
    assert(op.d_token_table.cols == op.d_out.cols);
    assert(!op.d_position_table ||
           (op.d_position_table.cols == op.d_out.cols && op.seq_len <= op.d_position_table.rows));
}

inline void check(const Norm& op) {
    assert(is_like(op.out, op.x) && is_matrix(op.stats, DType::f32, op.x.rows, 2));
    assert(is_vector(op.weight, op.x.dtype, op.x.cols) && (!op.bias || is_like(op.bias, op.weight)));
}

inline void check(const NormBackward& op) {
    assert(is_like(op.d_x, op.x) && is_like(op.d_out, op.x) && (!op.d_skip || is_like(op.d_skip, op.x)));
    assert(is_matrix(op.stats, DType::f32, op.x.rows, 2) && is_vector(op.weight, op.x.dtype, op.x.cols));
    assert(is_gradient_of(op.d_weight, op.weight) && (!op.d_bias || is_gradient_of(op.d_bias, op.weight)));
    assert(!op.d_branch_bias || (op.d_skip && is_gradient_of(op.d_branch_bias, op.weight)));
}

inline void check(const SwiGlu& op) { assert(is_matrix(op.x, op.out.dtype, op.out.rows, 2 * op.out.cols)); }

inline void check(const Linear& op) {
    assert(op.weight.dtype == op.x.dtype && op.weight.cols == op.x.cols);
    assert(is_matrix(op.pre_swiglu ? op.pre_swiglu : op.out, op.x.dtype, op.x.rows, op.weight.rows));
    assert(!op.pre_swiglu || !(op.pre_gelu || op.bias || op.residual));
    if (op.pre_swiglu) check(SwiGlu{op.out, op.pre_swiglu});
    assert(!op.bias || is_vector(op.bias, op.x.dtype, op.out.cols));
    assert(!op.pre_gelu || (is_like(op.pre_gelu, op.out) && !op.residual));
    assert(!op.residual || (is_like(op.residual, op.out) && op.residual.data != op.out.data));
}

inline void check(const LinearBackward& op) {
    assert(op.weight.dtype == op.x.dtype && op.weight.cols == op.x.cols);
    assert(is_matrix(op.d_out, op.x.dtype, op.x.rows, op.weight.rows));
    assert(is_like(op.d_x, op.pre_swiglu ? op.pre_swiglu : op.x) && op.d_x.data != op.x.data);
    assert(is_gradient_of(op.d_weight, op.weight) && !(op.pre_swiglu && op.pre_gelu));
    if (op.pre_swiglu) check(SwiGlu{op.x, op.pre_swiglu});
    assert(!op.pre_gelu || is_like(op.pre_gelu, op.x));
    assert(!op.d_pre_gelu_bias || (op.pre_gelu && is_vector(op.d_pre_gelu_bias, DType::f32, op.x.cols)));
}

inline void check(const Gelu& op) { assert(is_like(op.out, op.x)); }

inline bool is_fp8_matrix(const Fp8Matrix& m, int64_t rows, int64_t cols) {
    return is_fp8(m.dtype()) && rows % kFp8Granule == 0 && cols % kFp8Granule == 0 &&
           is_vector(m.scale, DType::f32, kFp8ScaleFloats) &&
           (!m.values || is_matrix(m.values, m.dtype(), rows, cols)) &&
           (!m.transposed || is_matrix(m.transposed, m.dtype(), cols, rows));
}

inline int64_t activated_width(const Tensor& x, Activation activation) {
    return activation == Activation::swiglu ? x.cols / 2 : x.cols;
}

inline void check(const Quantize& op) {
    assert(is_fp8_matrix(op.out, op.x.rows, activated_width(op.x, op.activation)));
    assert(op.activation == Activation::none || op.out.dtype() == DType::e4m3);
}

inline void check(const QuantizeNorm& op) {
    check(op.norm);
    assert(is_fp8_matrix(op.out, op.norm.x.rows, op.norm.x.cols) && op.out.dtype() == DType::e4m3);
    assert(op.out.values && op.out.transposed);
}

inline void check(const Fp8Product& op) {
    assert(op.a.values && is_fp8_matrix(op.a, op.out.rows, op.a.cols()));
    assert(op.b.values && is_fp8_matrix(op.b, op.out.cols, op.a.cols()) && op.b.dtype() == DType::e4m3);
    assert((!op.bias || is_vector(op.bias, op.out.dtype, op.out.cols)) &&
           (!op.addend || is_like(op.addend, op.out)));
    assert(!op.addend || op.a.dtype() == DType::e4m3 || op.out.dtype == DType::f32);
}

inline void check(const QuantizeActivation& op) {
    check(op.product);
    check(Quantize{op.out, op.product.out, op.activation});
    assert(op.activation != Activation::none && op.product.a.dtype() == DType::e4m3 && !op.product.addend);
    assert(op.activation == Activation::gelu || !op.product.bias);
}

inline void check(const QuantizeGradient& op) {
    check(op.d_out);
    assert(op.d_out.a.dtype() == DType::e5m2 && !op.d_out.bias && !op.d_out.addend);
    assert(is_fp8_matrix(op.d_x, op.x.rows, op.x.cols) && op.d_x.dtype() == DType::e5m2);
    assert(is_matrix(op.d_out.out, op.x.dtype, op.x.rows, activated_width(op.x, op.activation)));
    assert(op.activation != Activation::none);
    assert(!op.d_bias || (op.activation == Activation::gelu && is_vector(op.d_bias, DType::f32, op.x.cols)));
}

inline bool covers(const DropoutMask& mask, int64_t sequences) {
    return mask.rate == 0 || (mask.rate < 1 && is_vector(mask.sequence_keys, DType::i32, sequences));
}

inline void check(const Dropout& op) {
    assert(is_like(op.out, op.x) && (!op.residual || is_like(op.residual, op.x)));
    assert(!op.column_sums || is_vector(op.column_sums, DType::f32, op.x.cols));
    assert(covers(op.mask, op.x.rows / op.seq_len));
}

inline void check(const Rotary& op) {
    const int64_t size = op.turns.cols;
    assert(op.turns.dtype == DType::f32 && op.seq_len <= op.turns.rows && size % 2 == 0);
    assert(op.qkv.rows % op.seq_len == 0 && op.qkv.cols == 3 * size * op.heads &&
           op.heads % op.kv_heads == 0);
    assert(is_matrix(op.projected, op.qkv.dtype, op.qkv.rows, size * (op.heads + 2 * op.kv_heads)));
    assert(op.query_weight
               ? is_vector(op.query_weight, op.qkv.dtype, size) && is_like(op.key_weight, op.query_weight)
               : !op.key_weight);
}

inline void check(const RotaryBackward& op) {
    check(op.forward);
    assert(is_like(op.d_qkv, op.forward.qkv) && is_like(op.d_projected, op.forward.projected));
    assert(op.forward.query_weight ? is_gradient_of(op.d_query_weight, op.forward.query_weight) &&
                                         is_like(op.d_key_weight, op.d_query_weight)
                                   : !op.d_query_weight);
}

inline void check(const Attention& op) {
    assert(covers(op.dropout, op.out.rows / op.seq_len));
    assert(is_matrix(op.qkv, op.out.dtype, op.out.rows, 3 * op.out.cols));
    assert(op.out.rows % op.seq_len == 0 && op.out.cols % op.heads == 0);
    assert(is_vector(op.log_sum_exp, DType::f32, op.out.rows * op.heads));
}

inline void check(const CachedAttention& op) {
    assert(is_matrix(op.qkv, op.out.dtype, op.out.rows, 3 * op.out.cols) && op.out.cols % op.heads == 0);
    assert(is_matrix(op.cache, op.out.dtype, op.cache.rows, 2 * op.out.cols) && op.out.rows <= op.cache.rows);
    assert(is_vector(op.position, DType::i32, 1));
}

inline void check(const AttentionBackward& op) {
    check(Attention{op.out, op.log_sum_exp, op.qkv, op.seq_len, op.heads, op.dropout});
    assert(is_like(op.d_qkv, op.qkv) && is_like(op.d_out, op.out));
    assert(!op.d_qkv_bias || is_vector(op.d_qkv_bias, DType::f32, op.qkv.cols));
}

inline void check(const QuantizeAttention& op) {
    check(op.attention);
    check(Quantize{op.out, op.attention.out});
    assert(op.out.values && op.out.transposed && op.out.dtype() == DType::e4m3);
    assert(op.attention.seq_len % kFp8Granule == 0);
}

inline void check(const QuantizeAttentionBackward& op) {
    check(op.backward);
    check(Quantize{op.d_qkv, op.backward.d_qkv});
    assert(op.d_qkv.values && op.d_qkv.transposed && op.d_qkv.dtype() == DType::e5m2);
    assert(op.backward.seq_len % kFp8Granule == 0);
}

inline void check(const Classifier& op) {
    assert(op.weight.dtype == op.x.dtype && op.weight.cols == op.x.cols && op.vocab <= op.weight.rows);
    assert(is_matrix(op.logits, op.x.dtype, op.x.rows, op.weight.rows) && op.weight.rows % 8 == 0);
    assert(is_vector(op.losses, DType::f32, op.x.rows) && is_vector(op.targets, DType::i32, op.x.rows));
    assert(!op.d_x || (is_like(op.d_x, op.x) && is_gradient_of(op.d_weight, op.weight)));
}

inline void check(const SliceSummary& op) {
    assert(is_matrix(op.summary, DType::f32, op.logits.rows, 2) && op.logits.cols % 8 == 0);
    assert(is_vector(op.targets, DType::i32, op.logits.rows));
}

inline void check(const SliceLoss& op) {
    check(SliceSummary{op.summaries.row_range(0, op.logits.rows), op.logits, op.targets, op.first_token,
                       op.vocab});
    assert(is_vector(op.losses, DType::f32, op.logits.rows) && op.summaries.rows % op.logits.rows == 0);
}

inline void check(const Add& op) {
    assert(is_vector(op.total, DType::f32, op.x.size()) && op.x.dtype != DType::i32);
}

inline void check(const Sum& op) { assert(is_vector(op.total, DType::f32, 1) && op.x.dtype == DType::f32); }

inline void check(const AdamW& op) {
    for (const AdamRange& range : op.ranges) {
        assert(is_gradient_of(range.gradients, range.weights));
        assert(is_like(range.m, range.gradients) && is_like(range.v, range.gradients));
        assert(!range.master ||
               (is_like(range.master, range.gradients) && range.weights.dtype != DType::f32));
    }
}

inline void check(const Nesterov& op) {
    assert(is_gradient_of(op.gradients, op.direction) && is_like(op.momentum, op.gradients));
}

inline void check(const Orthogonalize& op) {
    const int64_t side = std::min(op.matrices.rows / op.count, op.matrices.cols);
    assert(op.matrices.rows % op.count == 0 && op.work.dtype == op.matrices.dtype);
    assert(op.work.size() >= op.matrices.size() + 2 * op.count * side * side);
}

inline void check(const Descend& op) {
    assert(is_like(op.direction, op.weights) && (!op.master || is_gradient_of(op.master, op.weights)));
}

inline void check(const Copy& op) {
    assert(op.out.size() == op.x.size() && (op.out.dtype == DType::i32) == (op.x.dtype == DType::i32));
}

}  // namespace llmc
