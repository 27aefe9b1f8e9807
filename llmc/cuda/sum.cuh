// The sum of a tensor, or of its squares: blocks sum interleaved parts, and one block adds their results.
#pragma once

#include <algorithm>

#include "llmc/cuda/packs.cuh"
#include "llmc/cuda/reduce.cuh"
#include "llmc/ops/ops.h"

namespace llmc::cuda {

constexpr int kSumThreads = 512;

// totals[blockIdx.x] receives this block's share of x[0..count).
template <class T, int kWidth>
__global__ void sum_kernel(float* totals, const T* x, int64_t count, bool squares, bool accumulate) {
    await_previous_kernel();
    float sum = 0;
#pragma unroll 4
    for (int64_t at = flat_thread() * kWidth; at < count; at += int64_t{gridDim.x} * kSumThreads * kWidth) {
        const Floats<kWidth> values = load<kWidth>(x + at);
        sum += squares ? dot(values, values) : sum_of(values);
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) totals[blockIdx.x] = accumulate ? totals[blockIdx.x] + sum : sum;
}

inline void sum(Queue queue, const Sum& op) {
    const int64_t count = op.x.size();
    const int64_t blocks = std::clamp<int64_t>(count / (16 * kSumThreads), 1, 4 * queue.multiprocessors);
    float* partials = queue.take<float>(blocks);
    with_type(op.x.dtype, [&]<class T>() {
        constexpr int kWidth = 16 / sizeof(T);
        const bool wide = count % kWidth == 0 && reinterpret_cast<uintptr_t>(op.x.data) % 16 == 0;
        launch(queue, wide ? sum_kernel<T, kWidth> : sum_kernel<T, 1>, {dim3(blocks), kSumThreads}, partials,
               op.x.as<T>(), count, op.squares, false);
    });
    launch(queue, sum_kernel<float, 1>, {1, kSumThreads}, op.total.as<float>(), partials, blocks, false,
           op.accumulate);
}

}  // namespace llmc::cuda
