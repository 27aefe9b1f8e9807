// The special functions. BF16 results take the hardware's approximations, whose error their rounding hides.
#pragma once

#include "llmc/cuda/packs.cuh"
#include "llmc/ops/activation.h"

namespace llmc::cuda {

constexpr float kLog2E = 1.4426950408889634F;
// Where an online softmax's maximum starts. It is finite, so that a tile that is all hidden makes no NaN.
constexpr float kLowestScore = -1e30F;
constexpr float kLn2 = 0.6931471805599453F;

__device__ inline float fast_exp2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

template <class T>
__device__ float exp_for(float x) {
    return kIsBf16<T> ? fast_exp2(x * kLog2E) : expf(x);
}

template <class T>
__device__ float tanh_for(float x) {
#if __CUDA_ARCH__ >= 750
    if constexpr (kIsBf16<T>) {
        asm("tanh.approx.f32 %0, %0;" : "+f"(x));
        return x;
    }
#endif
    return tanhf(x);
}

// gelu(x) = x/2 (1 + tanh(kGeluLinear x + kGeluCubic x^3))
constexpr float kGeluLinear = 0.7978845608028654F;  // sqrt(2 / pi)
constexpr float kGeluCubic = 0.044715F * kGeluLinear;

// The fused multiply-adds are spelled out, so that every kernel that inlines this rounds alike. A `factor` on
// the result costs nothing.
template <class T, int kWidth>
__device__ Floats<kWidth> gelu(const Floats<kWidth>& x, float factor = 1) {
    Floats<kWidth> y;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
        const float half = 0.5F * factor * x[i];
        y[i] = fmaf(half, tanh_for<T>(x[i] * fmaf(x[i] * x[i], kGeluCubic, kGeluLinear)), half);
    }
    return y;
}

template <class T, int kWidth>
__device__ Floats<kWidth> gelu_backward(const Floats<kWidth>& d_y, const Floats<kWidth>& x) {
    Floats<kWidth> d_x;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
        const float square = x[i] * x[i];
        const float t = tanh_for<T>(x[i] * fmaf(square, kGeluCubic, kGeluLinear));
        const float half_inner_slope = fmaf(square, 1.5F * kGeluCubic, 0.5F * kGeluLinear);
        // The slope (1 + t) / 2 + x half_inner_slope (1 - t^2), with 1 + t factored out.
        d_x[i] = fmaf(d_y[i], t, d_y[i]) * fmaf(fmaf(-x[i], t, x[i]), half_inner_slope, 0.5F);
    }
    return d_x;
}

// One instruction. Division would spend more on denormals, and no offset gate is one.
__device__ inline float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// What a gated activation needs of its gates, in the terms of ops/activation.h.
template <int kWidth>
struct GateFactors {
    Floats<kWidth> activated;  // g s(g)
    Floats<kWidth> log_slope;  // 1 / g + s'(g) / s(g)
};

template <class T, Activation kActivation, int kWidth>
__device__ GateFactors<kWidth> gate_factors(const Floats<kWidth>& gates) {
    constexpr bool kIsSwiglu = kActivation == Activation::swiglu;
    GateFactors<kWidth> factors;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
        const float gate = gates[i];
        if constexpr (kIsSwiglu && !kIsBf16<T>) {
            const float s = __fdividef(1, 1 + expf(-gate));
            factors.activated[i] = (gate + kGateOffset) * s;
            factors.log_slope[i] = 1 - s + fast_reciprocal(gate + kGateOffset);
        } else {
            // s(g) = (1 + tanh(z)) / 2 takes one special function instead of two. `slope` is that of z.
            const float half = fmaf(gate, 0.5F, 0.5F * kGateOffset);
            const float t = tanh_for<T>(kIsSwiglu ? half : gate * fmaf(gate * gate, kGeluCubic, kGeluLinear));
            const float slope = kIsSwiglu ? 0.5F : fmaf(gate * gate, 3 * kGeluCubic, kGeluLinear);
            factors.activated[i] = fmaf(half, t, half);
            factors.log_slope[i] = fmaf(fast_reciprocal(half), 0.5F, fmaf(-t, slope, slope));
        }
    }
    return factors;
}

template <class T, Activation kActivation, int kWidth>
__device__ Floats<kWidth> gated(const Floats<kWidth>& gate, const Floats<kWidth>& up) {
    return up * gate_factors<T, kActivation>(gate).activated;
}

}  // namespace llmc::cuda
