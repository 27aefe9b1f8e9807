// A linear layer: one GEMM forward, and two backward.
#pragma once

#include <cstdint>

#include "llmc/cpu/copy.h"
#include "llmc/cpu/fp8.h"
#include "llmc/cpu/gated.h"
#include "llmc/cpu/gelu.h"
#include "llmc/cpu/gemm.h"
#include "llmc/cpu/matvec.h"
#include "llmc/cpu/rope.h"
#include "llmc/cpu/sum.h"
#include "llmc/ops/ops.h"

namespace llmc::cpu {

// Both terms are optional.
inline void add_to_rows(const Tensor& y, const Tensor& bias, const Tensor& residual) {
    parallel_rows(y.rows, y.cols, [&](int64_t n) {
        const auto add = [out = row_of(y, n), cols = y.cols](const float* term) {
            for (int64_t c = 0; c < cols; ++c) out[c] += term[c];
        };
        if (bias) add(floats(bias));
        if (residual) add(row_of(residual, n));
    });
}

inline void activate(const Activate& op) {
    op.activation == Activation::gelu ? gelu(op.out, op.x) : gated(op.out, op.x, op.activation);
    quantize(op.out_fp8, op.out);
}

// Calls `use` with a weight as a matrix of the type in which it is held.
template <class Use>
void with_weight(const GemmInput& weight, bool reads_transpose, const Use& use) {
    weight.dtype == DType::bf16 ? use(bf16_matrix(weight)) : use(Dequantized(weight, reads_transpose).matrix);
}

inline void linear(const Linear& op, Operands operands) {
    if (is_gated(op.activation)) {
        for (const bool is_up : {false, true}) linear(op.half(is_up), operands);
        return activate({op.out, op.pre_activation, op.activation, op.out_fp8});
    }
    const Tensor& y = op.epilogue == Epilogue::activation ? op.pre_activation : op.out;
    const Factors low_rank{matrix(op.low_rank.left), matrix(op.low_rank.right).transposed()};
    with_weight(op.weight, false, [&](const auto& weight) {
        if (y.rows > 1)
            return gemm(operands, matrix(y), Dequantized(op.x).matrix, weight.transposed(), false, low_rank);
        parallel_multiply_row(floats(y), floats(op.x), weight);
        if (low_rank) parallel_multiply(matrix(y), low_rank.left, low_rank.right, true);
    });
    add_to_rows(y, op.bias, op.residual);
    if (op.epilogue == Epilogue::rope) rope(op.rope, op.out);
    if (op.epilogue == Epilogue::activation) activate({op.out, y, op.activation, op.out_fp8});
}

inline void linear_input_grad(const LinearInputGrad& op, Operands operands) {
    const Tensor& d_x = op.activation == Activation::gelu ? op.d_pre_activation : op.d_x;
    if (op.adds_to_d_x && d_x != op.d_x) copy({d_x, op.d_x});
    with_weight(op.weight, true, [&](const auto& weight) {
        gemm(operands, matrix(d_x), Dequantized(op.d_out).matrix, weight, op.adds_to_d_x,
             {matrix(op.low_rank.left), matrix(op.low_rank.right)});
    });
    if (op.activation == Activation::gelu) gelu_backward(d_x, op.pre_activation);
    if (is_gated(op.activation)) gated_backward(op);
    sum_columns_of(op.d_pre_activation_bias, op.d_pre_activation, op.accumulate);
    quantize(op.d_pre_activation_fp8, op.d_pre_activation);
}

inline void linear_weight_grad(const LinearWeightGrad& op, Operands operands) {
    gemm(operands, matrix(op.d_weight), Dequantized(op.d_out, true).matrix.transposed(),
         Dequantized(op.x, true).matrix, op.accumulate);
    if (op.d_bias) sum_columns_of(op.d_bias, op.d_out, op.accumulate);
}

}  // namespace llmc::cpu
