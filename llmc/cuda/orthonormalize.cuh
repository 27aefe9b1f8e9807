// Modified Gram-Schmidt on the rows of an FP32 matrix (rank, length), with one launch for each row.
//
// A block owns a row, and a thread every blockDim.x-th element of it, which no other thread of the launch
// touches. Threads meet only in the block's sums, whose results they all get, so they all branch alike.
#pragma once

#include "llmc/cuda/reduce.cuh"
#include "llmc/ops/orthonormalize.h"

namespace llmc::cuda {

__device__ inline float block_dot(const float* a, const float* b, int64_t size) {
    float sum = 0;
    for (int64_t i = threadIdx.x; i < size; i += blockDim.x) sum += a[i] * b[i];
    return block_sum(sum);
}

// Zeros stay zeros. It divides by the largest element first, so that no square leaves FP32's range.
__device__ inline void block_normalize(float* row, int64_t size) {
    float largest = 0;
    for (int64_t i = threadIdx.x; i < size; i += blockDim.x) largest = fmaxf(largest, fabsf(row[i]));
    largest = block_max(largest);
    if (largest == 0) return;
    for (int64_t i = threadIdx.x; i < size; i += blockDim.x) row[i] /= largest;
    const float length = sqrtf(block_dot(row, row, size));
    for (int64_t i = threadIdx.x; i < size; i += blockDim.x) row[i] /= length;
}

// Finishes row `next`. Block b takes row next + b, and removes from it the row that the launch before this
// one finished, which is only read here.
static __global__ void gram_schmidt_kernel(Orthonormalize op, int pass, int64_t next) {
    await_previous_kernel();
    const int64_t size = op.basis.cols;
    float* row = elements<float>(op.basis, next + blockIdx.x);
    if (next == 0) {
        block_normalize(row, size);
    } else {
        const float* pivot = elements<float>(op.basis, next - 1);
        const float overlap = block_dot(row, pivot, size);
        for (int64_t i = threadIdx.x; i < size; i += blockDim.x) row[i] -= overlap * pivot[i];
    }
    if (blockIdx.x > 0) return;
    if (sqrtf(block_dot(row, row, size)) < Orthonormalize::kLeastShare) {
        for (int64_t i = threadIdx.x; i < size; i += blockDim.x) row[i] = op.replacement(pass, next, i);
    }
    block_normalize(row, size);
}

inline void orthonormalize(const Queue& queue, const Orthonormalize& op) {
    constexpr unsigned kThreads = 512;
    for (int pass = 0; pass < Orthonormalize::kPasses; ++pass) {
        for (int64_t next = 0; next < op.basis.rows; ++next) {
            launch(queue, gram_schmidt_kernel, {static_cast<unsigned>(op.basis.rows - next), kThreads}, op,
                   pass, next);
        }
    }
}

}  // namespace llmc::cuda
