// Gated activations (Shazeer, 2020): see ops/activation.h.
// SwiGLU is gate * sigmoid(gate) * up, and GeGLU is gelu(gate) * up.
#pragma once

#include <cstdint>

#include "llmc/core/exponential.h"
#include "llmc/cpu/gelu.h"
#include "llmc/cpu/matrix.h"
#include "llmc/cpu/parallel.h"
#include "llmc/ops/ops.h"

namespace llmc::cpu {

inline float sigmoid(float x) { return 1 / (1 + exponential(-x)); }

// `result` starts as up.
inline void gated(const Tensor& result, const Tensor& gates, Activation activation) {
    const int64_t width = result.cols;
    parallel_rows(result.rows, width, [&](int64_t n) {
        const float* gate = row_of(gates, n);
        float* out = row_of(result, n);
        if (activation == Activation::swiglu) {
            for (int64_t i = 0; i < width; ++i) out[i] *= (gate[i] + kGateOffset) * sigmoid(gate[i]);
        } else {
            for (int64_t i = 0; i < width; ++i) out[i] *= (gate[i] + kGateOffset) * gelu_gate(gate[i]);
        }
    });
}

// The epilogue of `op`, once its GEMM has written d_x.
inline void gated_backward(const LinearInputGrad& op) {
    const int64_t width = op.d_x.cols;
    parallel_rows(op.d_x.rows, width, [&](int64_t n) {
        const float *gate = row_of(op.pre_activation, n), *result = row_of(op.x, n), *d = row_of(op.d_x, n);
        float *d_gate = row_of(op.d_pre_activation, n), *d_up = d_gate + width;
        // s(g) = sigmoid(z), and `slope` is that of z.
        const auto put = [&](int64_t i, float open, float slope) {
            d_gate[i] = d[i] * (result[i] * (1 / (gate[i] + kGateOffset) + (1 - open) * slope));
            d_up[i] = d[i] * gate[i] * open;
        };
        if (op.activation == Activation::swiglu) {
#pragma omp simd
            for (int64_t i = 0; i < width; ++i) put(i, sigmoid(gate[i]), 1);
            return;
        }
#pragma omp simd
        for (int64_t i = 0; i < width; ++i)
            put(i, gelu_gate(gate[i]), 2 * kGeluScale * (1 + 3 * kGeluCubic * gate[i] * gate[i]));
    });
}

}  // namespace llmc::cpu
