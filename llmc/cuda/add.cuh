// Adding one tensor to another: a thread for each element.
#pragma once

#include "llmc/cuda/packs.cuh"
#include "llmc/cuda/queue.cuh"
#include "llmc/ops/ops.h"

namespace llmc::cuda {

template <class T>
__global__ void add_kernel(Add op) {
    await_previous_kernel();
    const int64_t at = flat_thread();
    if (at < op.x.rows * op.x.cols) elements<float>(op.total)[at] += load<1>(elements<T>(op.x) + at)[0];
}

inline void add_tensor(const Queue& queue, const Add& op) {
    with_type(op.x.dtype, [&]<class T>() { launch(queue, add_kernel<T>, flat_grid(op.x.size()), op); });
}

}  // namespace llmc::cuda
