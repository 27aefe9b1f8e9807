// SwiGLU, forward and backward. x is (N, 2 width): the gates, then what they gate. A thread owns one pack of
// each half, and shares nothing.
#pragma once

#include "llmc/cuda/math.cuh"
#include "llmc/cuda/queue.cuh"
#include "llmc/ops/ops.h"

namespace llmc::cuda {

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

void swiglu(const Queue& queue, const SwiGlu& op) {
    with_packs(op.x.dtype, op.out.cols, [&]<class T, int kWidth>() {
        launch(queue, swiglu_kernel<T, kWidth>, flat_grid(op.out.size() / kWidth), op);
    });
}

void swiglu_backward(const Queue& queue, const Tensor& d_x, const Tensor& d_out, const Tensor& x) {
    with_packs(x.dtype, d_out.cols, [&]<class T, int kWidth>() {
        launch(queue, swiglu_backward_kernel<T, kWidth>, flat_grid(d_out.size() / kWidth), d_x, d_out, x);
    });
}

}  // namespace llmc::cuda
