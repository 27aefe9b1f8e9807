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

// The fused multiply-adds are spelled out, so that every kernel that inlines this rounds alike.
template <class T, int kWidth>
__device__ Floats<kWidth> gelu(const Floats<kWidth>& x) {
    Floats<kWidth> y;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
        const float half = 0.5F * x[i];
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
        d_x[i] = d_y[i] * fmaf(x[i] * half_inner_slope, fmaf(-t, t, 1), fmaf(0.5F, t, 0.5F));
    }
    return d_x;
}

// The first form takes one special function instead of two.
template <class T>
__device__ float sigmoid(float x) {
    return kIsBf16<T> ? fmaf(0.5F, tanh_for<T>(0.5F * x), 0.5F) : __fdividef(1, 1 + expf(-x));
}

// s(g) of ops/activation.h.
template <class T, Activation kActivation>
__device__ float gate_opening(float gate) {
    if constexpr (kActivation == Activation::swiglu) return sigmoid<T>(gate);
    return fmaf(0.5F, tanh_for<T>(gate * fmaf(gate * gate, kGeluCubic, kGeluLinear)), 0.5F);
}

template <class T, Activation kActivation, int kWidth>
__device__ Floats<kWidth> gated(const Floats<kWidth>& gate, Floats<kWidth> up) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) up[i] *= (gate[i] + kGateOffset) * gate_opening<T, kActivation>(gate[i]);
    return up;
}

template <int kWidth>
struct GatedGradients {
    Floats<kWidth> d_gate;
    Floats<kWidth> d_up;
};

// One instruction. Division would spend more on denormals, and no offset gate is one.
__device__ inline float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

template <class T, Activation kActivation, int kWidth>
__device__ GatedGradients<kWidth> gated_backward(const Floats<kWidth>& d_out, const Floats<kWidth>& gate,
                                                 const Floats<kWidth>& out) {
    GatedGradients<kWidth> result;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
        // s(g) = sigmoid(z), and `slope` is that of z.
        const float open = gate_opening<T, kActivation>(gate[i]);
        const float slope =
            kActivation == Activation::swiglu ? 1 : fmaf(gate[i] * gate[i], 6 * kGeluCubic, 2 * kGeluLinear);
        result.d_gate[i] =
            d_out[i] * (out[i] * fmaf(1 - open, slope, fast_reciprocal(gate[i] + kGateOffset)));
        result.d_up[i] = d_out[i] * gate[i] * open;
    }
    return result;
}

}  // namespace llmc::cuda
