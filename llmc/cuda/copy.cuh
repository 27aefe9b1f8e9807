// Copying, gathering rows, and conversion between FP32 and BF16. A thread owns one element or pack.
#pragma once

#include "llmc/cuda/math.cuh"
#include "llmc/cuda/queue.cuh"
#include "llmc/ops/finetune_ops.h"

namespace llmc::cuda {

template <class Out, class In>
__global__ void convert_kernel(Copy op) {
    await_previous_kernel();
    const int64_t at = flat_thread();
    if (at < op.x.rows * op.x.cols) store(elements<Out>(op.out) + at, load<1>(elements<In>(op.x) + at));
}

template <class T, int kWidth>
__global__ void gather_kernel(Gather op) {
    await_previous_kernel();
    const auto [row, col] = flat_coord<kWidth>(op.out.cols);
    if (row >= op.out.rows) return;
    const int from = elements<int>(op.rows)[row];
    T* out = elements<T>(op.out, row, col);
    if (!op.accumulate) {
        store_pack(out, from < 0 ? Pack<T, kWidth>{} : load_pack<kWidth>(elements<T>(op.x, from, col)));
    } else if (from >= 0) {
        store(out, load<kWidth>(out) += load<kWidth>(elements<T>(op.x, from, col)));
    }
}

inline void gather(const Queue& queue, const Gather& op) {
    with_packs(op.out.dtype, op.out.cols, [&]<class T, int kWidth>() {
        launch(queue, gather_kernel<T, kWidth>, flat_grid(op.out.size() / kWidth), op);
    });
}

inline void copy(const Queue& queue, const Copy& op) {
    if (op.x.size() == 0) return;
    if (op.out.dtype == op.x.dtype) {
        check_cuda(cudaMemcpyAsync(op.out.data, op.x.data, op.x.bytes(), cudaMemcpyDefault, queue.stream),
                   "copy");
        return;
    }
    launch(queue, op.out.dtype == DType::bf16 ? convert_kernel<bf16, float> : convert_kernel<float, bf16>,
           flat_grid(op.x.size()), op);
}

}  // namespace llmc::cuda
