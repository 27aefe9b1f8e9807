// The shapes and types that each op requires. A mismatch is a bug in the caller, so these are asserts.
#pragma once

#include <algorithm>
#include <cassert>
#include <span>

#include "llmc/ops/moment_codes.h"
#include "llmc/ops/ops.h"
#include "llmc/ops/qkv_layout.h"
#include "llmc/ops/update_ops.h"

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

inline bool is_fp8_matrix(const Fp8Matrix& m, int64_t rows, int64_t cols) {
    return is_fp8(m.dtype()) && rows % kFp8Granule == 0 && cols % kFp8Granule == 0 &&
           is_vector(m.scale, DType::f32, kFp8ScaleFloats) &&
           (!m.values || is_matrix(m.values, m.dtype(), rows, cols)) &&
           (!m.transposed || is_matrix(m.transposed, m.dtype(), cols, rows));
}
// With both layouts.
inline bool is_whole(const Fp8Matrix& m, const Tensor& like, DType dtype) {
    return m.values && m.transposed && m.dtype() == dtype && is_fp8_matrix(m, like.rows, like.cols);
}

// Whether each of `rows` rows finds its position in `table`.
inline bool has_positions(const Tensor& table, const Tensor& positions, int64_t rows, int seq_len) {
    return positions ? is_vector(positions, DType::i32, rows) : seq_len <= table.rows;
}

inline void check(const Embed& op) {
    assert(is_vector(op.tokens, DType::i32, op.out.rows) && op.out.rows % op.seq_len == 0);
    assert(op.token_table.cols == op.out.cols);
    assert(!op.position_table || (op.position_table.cols == op.out.cols &&
                                  has_positions(op.position_table, op.positions, op.out.rows, op.seq_len)));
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
    assert(!op.out_fp8 || is_whole(op.out_fp8, op.x, DType::e4m3));
    assert(!op.residual || is_like(op.residual, op.x));
}

inline void check(const NormBackward& op) {
    assert(is_like(op.d_x, op.x) && is_like(op.d_out, op.x) && (!op.d_skip || is_like(op.d_skip, op.x)));
    assert(is_matrix(op.stats, DType::f32, op.x.rows, 2) && is_vector(op.weight, op.x.dtype, op.x.cols));
    assert(op.d_weight ? is_gradient_of(op.d_weight, op.weight) : !op.d_bias && !op.d_branch_bias);
    assert(!op.d_bias || is_gradient_of(op.d_bias, op.weight));
    assert(!op.d_branch_bias || (op.d_skip && is_gradient_of(op.d_branch_bias, op.weight)));
    assert(!op.d_x_fp8 || is_whole(op.d_x_fp8, op.x, DType::e5m2));
}

inline void check(const Rope& rope, const Tensor& qkv) {
    const QkvLayout layout = QkvLayout::of(rope);
    assert(rope.table.dtype == DType::f32 && layout.size % 2 == 0);
    assert(has_positions(rope.table, rope.positions, qkv.rows, rope.seq_len));
    assert(qkv.rows % rope.seq_len == 0 && qkv.cols == layout.width() && layout.heads % layout.kv_heads == 0);
    assert(rope.query_weight ? is_vector(rope.query_weight, qkv.dtype, layout.size) &&
                                   is_like(rope.key_weight, rope.query_weight) &&
                                   is_matrix(rope.unnormed, qkv.dtype, qkv.rows, layout.col(kValue))
                             : !rope.key_weight);
}

inline void check(const Activate& op) {
    assert(op.activation != Activation::none);
    assert(is_like(op.x, op.out));
    assert(!op.out_fp8 ||
           (is_fp8_matrix(op.out_fp8, op.out.rows, op.out.cols) && op.out_fp8.dtype() == DType::e4m3));
}

inline void check(const Quantize& op) { assert(is_fp8_matrix(op.out, op.x.rows, op.x.cols)); }

// The CPU also multiplies FP32 activations by frozen weights in BF16.
inline bool is_weight_for(const Tensor& weight, const Tensor& x) {
    return weight.dtype == x.dtype || (weight.dtype == DType::bf16 && x.dtype == DType::f32);
}

// `a` has the type `fp8_type` if it is FP8, and `b` is then E4M3.
inline bool are_gemm_inputs(const GemmInput& a, const GemmInput& b, DType fp8_type) {
    if (!is_fp8(a.dtype)) return a && b && is_weight_for(b, a);
    return a.dtype == fp8_type && b.dtype == DType::e4m3 && is_fp8_matrix(a.fp8(), a.rows, a.cols) &&
           is_fp8_matrix(b.fp8(), b.rows, b.cols);
}

inline void check(const Linear& op) {
    const bool activates = op.epilogue == Epilogue::activation;
    const Tensor y{op.out.data, op.out.dtype, op.out.rows, (is_gated(op.activation) ? 2 : 1) * op.out.cols};
    assert(are_gemm_inputs(op.x, op.weight, DType::e4m3) && op.weight.cols == op.x.cols);
    assert(is_matrix(y, is_fp8(op.x.dtype) ? op.out.dtype : op.x.dtype, op.x.rows, op.weight.rows));
    assert(!op.bias || is_vector(op.bias, y.dtype, y.cols));
    assert(op.epilogue == Epilogue::residual ? is_like(op.residual, y) && op.residual.data != y.data
                                             : !op.residual);
    assert(activates == (op.activation != Activation::none));
    assert(!op.out_fp8 || (activates && is_fp8(op.x.dtype) && is_whole(op.out_fp8, op.out, DType::e4m3)));
    const auto& [left, right] = op.low_rank;
    assert(!left ||
           (is_matrix(left, y.dtype, y.rows, right.cols) && is_matrix(right, y.dtype, y.cols, left.cols)));
    if (op.epilogue == Epilogue::rope) check(op.rope, op.out);
    if (activates) check(Activate{op.out, op.pre_activation, op.activation});
}

inline void check(const LinearInputGrad& op) {
    const bool fp8 = is_fp8(op.d_out.dtype);
    assert(are_gemm_inputs(op.d_out, op.weight, DType::e5m2) && op.d_out.cols == op.weight.rows);
    assert(is_matrix(op.d_x, fp8 ? op.d_x.dtype : op.d_out.dtype, op.d_out.rows, op.weight.cols) &&
           (!fp8 || op.weight.transposed));
    const auto& [left, right] = op.low_rank;
    assert(!left || (is_matrix(left, op.d_x.dtype, op.d_x.rows, right.rows) &&
                     is_matrix(right, op.d_x.dtype, left.cols, op.d_x.cols)));
    if (op.activation == Activation::none) return;
    check(Activate{op.d_x, op.pre_activation, op.activation});
    const int64_t width = (is_gated(op.activation) ? 2 : 1) * op.d_x.cols;
    assert(is_matrix(op.d_pre_activation, op.d_x.dtype, op.d_x.rows, width));
    assert(op.d_pre_activation.data != op.d_x.data);
    assert(is_gated(op.activation) ? is_like(op.x, op.d_x) && op.x.data != op.d_x.data : !op.x);
    assert(!op.d_pre_activation_fp8 ||
           (fp8 && is_whole(op.d_pre_activation_fp8, op.d_pre_activation, DType::e5m2)));
    assert(!op.d_pre_activation_bias || is_vector(op.d_pre_activation_bias, DType::f32, width));
}

inline void check(const LinearWeightGrad& op) {
    assert(are_gemm_inputs(op.d_out, op.x, DType::e5m2) && op.d_out.rows == op.x.rows);
    assert(is_matrix(op.d_weight, DType::f32, op.d_out.cols, op.x.cols));
    assert(!is_fp8(op.x.dtype) || (op.d_out.transposed && op.x.transposed && !op.d_bias));
    assert(!op.d_bias || is_vector(op.d_bias, DType::f32, op.d_out.cols));
}

inline bool covers(const DropoutMask& mask, int64_t sequences) {
    return mask.rate == 0 || (mask.rate < 1 && is_vector(mask.sequence_keys, DType::i32, sequences));
}

inline void check(const Dropout& op) {
    assert(is_like(op.out, op.x) && (!op.residual || is_like(op.residual, op.x)));
    assert(!op.column_sums || is_vector(op.column_sums, DType::f32, op.x.cols));
    assert(covers(op.mask, op.x.rows / op.seq_len));
}

inline void check(const RopeBackward& op) {
    check(op.forward, op.d_projected);
    assert(!op.d_bias || is_vector(op.d_bias, DType::f32, op.d_projected.cols));
    assert(is_matrix(op.d_qkv, op.d_projected.dtype, op.d_projected.rows,
                     QkvLayout::of(op.forward).unshared().width()));
    assert(op.d_projected.data != op.d_qkv.data || op.forward.heads == op.forward.kv_heads);
    assert(!op.d_query_weight || (is_gradient_of(op.d_query_weight, op.forward.query_weight) &&
                                  is_like(op.d_key_weight, op.d_query_weight)));
    assert(!op.d_projected_fp8 || is_whole(op.d_projected_fp8, op.d_projected, DType::e5m2));
}

inline bool is_qkv_of(const Tensor& qkv, const Tensor& out, int heads) {
    const auto layout = QkvLayout::of_width(qkv.cols, heads, static_cast<int>(out.cols / heads));
    return out.cols % heads == 0 && layout.kv_heads > 0 && heads % layout.kv_heads == 0 &&
           is_matrix(qkv, out.dtype, out.rows, layout.width());
}

inline void check(const Attention& op) {
    assert(covers(op.dropout, op.out.rows / op.seq_len));
    assert(is_qkv_of(op.qkv, op.out, op.heads) && op.out.rows % op.seq_len == 0);
    assert(is_vector(op.log_sum_exp, DType::f32, op.out.rows * op.heads));
    assert(!op.first_keys || is_vector(op.first_keys, DType::i32, op.out.rows));
    assert(!op.out_fp8 || (is_whole(op.out_fp8, op.out, DType::e4m3) && op.seq_len % kFp8Granule == 0));
}

inline void check(const AttentionBackward& op) {
    check(Attention{op.out, op.log_sum_exp, op.qkv, op.seq_len, op.heads, op.dropout, {}, op.first_keys});
    assert(is_matrix(op.d_qkv, op.out.dtype, op.out.rows, 3 * op.out.cols) && is_like(op.d_out, op.out));
    assert(!op.d_qkv_bias || is_vector(op.d_qkv_bias, DType::f32, op.d_qkv.cols));
    assert(!op.d_qkv_fp8 || (is_whole(op.d_qkv_fp8, op.d_qkv, DType::e5m2) && op.seq_len % kFp8Granule == 0));
}

inline void check(const Classifier& op) {
    assert(!op.bias || is_vector(op.bias, op.x.dtype, op.weight.rows));
    assert(!op.d_bias || (op.d_weight && !op.trained_tokens && is_gradient_of(op.d_bias, op.bias)));
    assert(is_weight_for(op.weight, op.x) && op.weight.cols == op.x.cols && op.vocab <= op.weight.rows);
    assert(is_matrix(op.logits, op.x.dtype, op.x.rows, op.weight.rows) && op.weight.rows % 8 == 0);
    assert(is_vector(op.losses, DType::f32, op.x.rows) && is_vector(op.targets, DType::i32, op.x.rows));
    assert(!op.d_x || (is_like(op.d_x, op.x) && (is_vector(op.loss_scale, DType::f32, 1) ||
                                                 is_vector(op.loss_scale, DType::f32, op.x.rows))));
    assert(!op.second_targets ||
           (is_like(op.second_targets, op.targets) && is_vector(op.second_share, DType::f32, 1)));
    const int64_t trained = op.trained_tokens ? op.trained_tokens.size() : op.weight.rows;
    assert(!op.d_weight || (op.d_x && is_matrix(op.d_weight, DType::f32, trained, op.x.cols)));
    assert(!op.weight_fp8 ||
           (op.d_weight && !op.bias && !op.trained_tokens && op.x.rows % kFp8Granule == 0 &&
            is_fp8_matrix(op.weight_fp8, op.weight.rows, op.x.cols) && op.fp8_work.dtype == DType::e5m2 &&
            op.fp8_work.size() == 2 * op.logits.size()));
}

inline void check(const ShardSummary& op) {
    assert(is_matrix(op.summary, DType::f32, op.logits.rows, 2) && op.logits.cols % 8 == 0);
    assert(is_vector(op.targets, DType::i32, op.logits.rows));
}

inline void check(const ShardLoss& op) {
    check(ShardSummary{op.summaries.row_range(0, op.logits.rows), op.logits, op.targets, op.first_token,
                       op.vocab});
    assert(is_vector(op.losses, DType::f32, op.logits.rows) && op.summaries.rows % op.logits.rows == 0);
}

inline void check(const Add& op) {
    assert(is_vector(op.total, DType::f32, op.x.size()) && op.x.dtype != DType::i32);
}

inline void check(const Sum& op) {
    assert(is_vector(op.total, DType::f32, 1));
    assert(op.x.dtype == DType::f32 || (op.x.dtype == DType::bf16 && op.squares));
}

inline void check(const RoundGradient& op) {
    assert(is_vector(op.total, DType::bf16, op.x.size()) && is_vector(op.key, DType::i32, 2));
}

inline void check(const ClipOrSkip& op) {
    assert(is_vector(op.step, DType::f32, kUpdateStepFloats) && is_vector(op.sums, DType::f32, 2) &&
           is_vector(op.tokens, DType::f32, 1) && op.report);
}

inline void check(std::span<const UpdateRange> ranges, const Tensor& step, bool is_muon,
                  bool reads_gradients = true) {
    assert(is_vector(step, DType::f32, kUpdateStepFloats));
    for (const UpdateRange& range : ranges) {
        const int64_t size = range.weights.size();
        const int64_t blocks = is_int8(range.m.dtype) ? ceil_div(size, kMomentBlock) : 0;
        const auto is_stored_as = [&](const Tensor& t, DType dtype) {
            return is_matrix(t, dtype, range.weights.rows, range.weights.cols);
        };
        const auto is_float = [&](const Tensor& t) {
            return is_stored_as(t, DType::f32) || is_stored_as(t, DType::bf16);
        };
        assert(!reads_gradients || is_float(range.gradients));
        assert(!reads_gradients || is_float(range.m) || is_stored_as(range.m, DType::i8));
        assert(range.m_scales.size() == blocks);
        assert(is_muon ? is_like(range.direction, range.weights)
                       : is_stored_as(range.v, is_int8(range.m.dtype) ? DType::u8 : range.m.dtype) &&
                             range.v_scales.size() == blocks);
        assert(!range.master ||
               (is_gradient_of(range.master, range.weights) && range.weights.dtype != DType::f32));
        const auto& [matrix, first_row] = range.quantized;
        if (!matrix.values) continue;
        assert(matrix.transposed && matrix.dtype() == DType::e4m3);
        assert(first_row % (kFp8Granule / 2) == 0 &&
               range.weights.size() % (kFp8Granule / 2 * matrix.cols()) == 0);
        assert(first_row + range.weights.size() / matrix.cols() <= matrix.rows());
    }
}

inline void check(const AdamW& op) { check(op.ranges, op.step, false); }
inline void check(const Nesterov& op) { check(op.ranges, op.step, true); }
inline void check(const Descend& op) { check(op.ranges, op.step, true, false); }

inline void check(const Orthogonalize& op) {
    const int64_t side = std::min(op.matrices.rows / op.count, op.matrices.cols);
    assert(op.matrices.rows % op.count == 0 && op.work.dtype == op.matrices.dtype);
    assert(op.work.size() >= op.matrices.size() + 2 * op.count * side * side);
}

inline void check(const Copy& op) {
    assert(op.out.size() == op.x.size() && (op.out.dtype == DType::i32) == (op.x.dtype == DType::i32));
}

}  // namespace llmc
