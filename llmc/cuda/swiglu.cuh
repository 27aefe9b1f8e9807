// SwiGLU, forward and backward. x is (N, 2 width): the gates, then what they gate. A thread owns one pack of
// each half, and shares nothing.
#pragma once

#include "llmc/cuda/math.cuh"
#include "llmc/cuda/queue.cuh"
#include "llmc/ops/ops.h"

namespace llmc::cuda {

// The first form takes one special function instead of two.
template <class T>
__device__ float sigmoid(float x) {
    return kIsBf16<T> ? fmaf(0.5F, tanh_for<T>(0.5F * x), 0.5F) : __fdividef(1, 1 + expf(-x));
}

template <class T, int kWidth>
__device__ Floats<kWidth> gated(const Floats<kWidth>& gate, Floats<kWidth> up) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) up[i] *= gate[i] * sigmoid<T>(gate[i]);
    return up;
}

template <int kWidth>
struct GatedGradients {
    Floats<kWidth> d_gate;
    Floats<kWidth> d_up;
};

template <class T, int kWidth>
__device__ GatedGradients<kWidth> gated_backward(const Floats<kWidth>& d_out, const Floats<kWidth>& gate,
                                                 const Floats<kWidth>& up) {
    GatedGradients<kWidth> result;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
        const float open = sigmoid<T>(gate[i]);
        result.d_gate[i] = d_out[i] * up[i] * open * (1 + gate[i] * (1 - open));
        result.d_up[i] = d_out[i] * gate[i] * open;
    }
    return result;
}

template <class T, int kWidth>
__global__ void swiglu_kernel(SwiGlu op) {
    await_previous_kernel();
    const auto [row, col] = flat_place<kWidth>(op.out.cols);
    if (row >= op.out.rows) return;
    const Floats<kWidth> gate = load<kWidth>(elements<T>(op.x, row, col));
    const Floats<kWidth> up = load<kWidth>(elements<T>(op.x, row, op.out.cols + col));
    store(elements<T>(op.out, row, col), gated<T>(gate, up));
}

template <class T, int kWidth>
__global__ void swiglu_backward_kernel(Tensor d_x, Tensor d_out, Tensor x) {
    await_previous_kernel();
    const auto [row, col] = flat_place<kWidth>(d_out.cols);
    if (row >= d_out.rows) return;
    const Floats<kWidth> d = load<kWidth>(elements<T>(d_out, row, col));
    const Floats<kWidth> gate = load<kWidth>(elements<T>(x, row, col));
    const Floats<kWidth> up = load<kWidth>(elements<T>(x, row, d_out.cols + col));
    const auto [d_gate, d_up] = gated_backward<T>(d, gate, up);
    store(elements<T>(d_x, row, col), d_gate);
    store(elements<T>(d_x, row, d_out.cols + col), d_up);
}

inline void swiglu(const Queue& queue, const SwiGlu& op) {
    with_packs(op.x.dtype, op.out.cols, [&]<class T, int kWidth>() {
        launch(queue, swiglu_kernel<T, kWidth>, flat_grid(op.out.size() / kWidth), op);
    });
}

inline void swiglu_backward(const Queue& queue, const Tensor& d_x, const Tensor& d_out, const Tensor& x) {
    with_packs(x.dtype, d_out.cols, [&]<class T, int kWidth>() {
        launch(queue, swiglu_backward_kernel<T, kWidth>, flat_grid(d_out.size() / kWidth), d_x, d_out, x);
    });
}

}  // namespace llmc::cuda
