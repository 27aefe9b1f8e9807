// A linear layer: one matrix product forward, and two backward.
#pragma once

#include <cstdint>

#include "llmc/cpu/gelu.h"
#include "llmc/cpu/matmul.h"
#include "llmc/cpu/rotary.h"
#include "llmc/cpu/sum.h"
#include "llmc/cpu/swiglu.h"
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

inline void linear(const Linear& op) {
    const Tensor& y = op.pre_gelu ? op.pre_gelu : op.pre_swiglu ? op.pre_swiglu : op.out;
    // A generated token uses each weight once, so packing it would cost more than it saves.
    if (y.rows == 1) {
        parallel_rows(y.cols, op.x.cols,
                      [&](int64_t i) { floats(y)[i] = dot(floats(op.x), row_of(op.weight, i), op.x.cols); });
    } else {
        parallel_multiply(matrix(y), matrix(op.x), matrix(op.weight).transposed(), false);
    }
    add_to_rows(y, op.bias, op.residual);
    if (op.pre_gelu) gelu({.out = op.out, .x = op.pre_gelu});
    if (op.pre_swiglu) swiglu({.out = op.out, .x = op.pre_swiglu});
    if (op.rotary) rotary(op.rotary, op.out);
}

inline void linear_backward(const LinearBackward& op) {
    parallel_multiply(matrix(op.d_weight), matrix(op.d_out).transposed(), matrix(op.x), op.accumulate);
    // A SwiGLU's input is wider than x, so x itself, which is done with, holds the gradient on its way there.
    parallel_multiply(matrix(op.pre_swiglu ? op.x : op.d_x), matrix(op.d_out), matrix(op.weight), false);
    if (op.pre_swiglu) swiglu_backward(op.d_x, op.x, op.pre_swiglu);
    if (op.pre_gelu) gelu_backward(op.d_x, op.pre_gelu);
    sum_columns_of(op.d_pre_gelu_bias, op.d_x, op.accumulate);
}

}  // namespace llmc::cpu
