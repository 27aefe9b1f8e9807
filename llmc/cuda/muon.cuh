// Muon's three ops. Newton-Schulz is batched GEMMs in cuBLASLt, with its sums in their epilogues. The
// other two are rules for update.cuh.
#pragma once

#include <algorithm>
#include <utility>

#include "llmc/cuda/blas.cuh"
#include "llmc/cuda/reduce.cuh"
#include "llmc/cuda/update.cuh"

namespace llmc::cuda {

struct NesterovRule {
    static constexpr bool kWritesWeights = false;
    float beta;

    template <class Parameters>
    __device__ void apply(const Parameters& parameters, UpdateStep step) const {
        auto g = parameters.gradient() * step.gradient_scale, m = parameters.m();
#pragma unroll
        for (int i = 0; i < m.kSize; ++i) {
            m[i] += (1 - beta) * (g[i] - m[i]);
            g[i] += beta * (m[i] - g[i]);
        }
        parameters.set_m(m);
        parameters.set_direction(g);
    }
};

struct DescentRule {
    static constexpr bool kWritesWeights = true;
    float rate_factor;

    template <class Parameters>
    __device__ auto apply(const Parameters& parameters, UpdateStep step) const {
        const auto direction = parameters.direction();
        auto w = parameters.weights();
        const float rate = step.learning_rate * rate_factor;
        const float length = rate * parameters.range.shape_factor,
                    decay = rate * parameters.range.weight_decay;
#pragma unroll
        for (int i = 0; i < w.kSize; ++i) w[i] -= length * direction[i] + decay * w[i];
        return parameters.set_weights(w);
    }
};

// In the next two, x is (matrices, elements) and blockIdx.y the matrix, and its 32 blocks take interleaved
// parts. squares (matrices, 32) holds their sums, one for each lane of the second kernel.
constexpr int kNormParts = 32;

template <class T, int kWidth>
__global__ void matrix_squares_kernel(float* squares, Tensor x) {
    await_previous_kernel();
    float sum = 0;
#pragma unroll 4
    for (int64_t at = flat_thread() * kWidth; at < x.cols; at += kNormParts * blockDim.x * kWidth) {
        const Floats<kWidth> values = load<kWidth>(elements<T>(x, blockIdx.y, at));
        sum += dot(values, values);
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) squares[blockIdx.y * kNormParts + blockIdx.x] = sum;
}

template <class T, int kWidth>
__global__ void normalise_matrix_kernel(Tensor out, Tensor x, const float* squares) {
    await_previous_kernel();
    const float norm = sqrtf(warp_sum(squares[blockIdx.y * kNormParts + lane_id()]));
    const float shrink = 1 / fmaxf(norm, Orthogonalize::kLeastNorm);
#pragma unroll 4
    for (int64_t at = flat_thread() * kWidth; at < x.cols; at += kNormParts * blockDim.x * kWidth) {
        store(elements<T>(out, blockIdx.y, at), load<kWidth>(elements<T>(x, blockIdx.y, at)) * shrink);
    }
}

inline void nesterov(const Queue& queue, const Nesterov& op) {
    update_ranges(queue, NesterovRule{op.beta}, op.ranges, op.step);
}

inline void descend(const Queue& queue, const Descend& op) {
    update_ranges(queue, DescentRule{op.rate_factor}, op.ranges, op.step);
}

inline void orthogonalize(Queue queue, Blas& blas, const Orthogonalize& op) {
    const int64_t rows = op.matrices.rows / op.count, cols = op.matrices.cols, side = std::min(rows, cols);
    const int64_t all = op.matrices.size();
    float* squares = queue.take<float>(op.count * kNormParts);
    with_packs(op.matrices.dtype, rows * cols, [&]<class T, int kWidth>() {
        const Grid grid{dim3(kNormParts, op.count), 512};
        const Tensor flat = op.matrices.view(0, op.count, rows * cols);
        launch(queue, matrix_squares_kernel<T, kWidth>, grid, squares, flat);
        launch(queue, normalise_matrix_kernel<T, kWidth>, grid, op.work.view(0, op.count, rows * cols), flat,
               squares);
    });

    // Each is the first of a batch. The rounds go to and fro, and an odd number of them ends in op.matrices.
    static_assert(Orthogonalize::kRounds % 2 == 1);
    Tensor x = op.work.view(0, rows, cols), next = op.matrices.row_range(0, rows);
    const Tensor gram = op.work.view(all, side, side),
                 factor = op.work.view(all + op.count * side * side, side, side);
    const bool is_tall = rows > cols;
    for (int round = 0; round < Orthogonalize::kRounds; ++round, std::swap(x, next)) {
        blas.multiply(queue.stream, {.out = gram,
                                     .a = x,
                                     .b = x,
                                     .transpose_a = is_tall,
                                     .transpose_b = !is_tall,
                                     .count = op.count});
        blas.multiply(queue.stream, {.out = factor,
                                     .a = gram,
                                     .b = gram,
                                     .addend = gram,
                                     .scale = Orthogonalize::kQuintic,
                                     .addend_scale = Orthogonalize::kCubic,
                                     .count = op.count});
        blas.multiply(queue.stream, {.out = next,
                                     .a = is_tall ? x : factor,
                                     .b = is_tall ? factor : x,
                                     .addend = x,
                                     .addend_scale = Orthogonalize::kLinear,
                                     .count = op.count});
    }
}

}  // namespace llmc::cuda
