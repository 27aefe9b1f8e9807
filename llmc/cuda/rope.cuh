// QK-norm and RoPE as a pass of their own: forward where no GEMM's epilogue does it, and
// backward. blockIdx.y picks the queries, the keys or the values, and a block takes a band of rows at a time.
// A group of four lanes takes one head of one row: each lane some packs of its first half, and their partners
// in the second. A normed head is read twice, and the L1 cache serves the second time.
#pragma once

#include <algorithm>

#include "llmc/cuda/column_sums.cuh"
#include "llmc/cuda/fp8_patch.cuh"
#include "llmc/cuda/reduce.cuh"
#include "llmc/cuda/rope_pairs.cuh"
#include "llmc/cuda/units.cuh"
#include "llmc/ops/qkv_layout.h"

namespace llmc::cuda {

constexpr int kRopeLanes = 4;

// Calls `work(row, head, is_real)` for this group's heads. A group past the end repeats the last one, since
// its lanes have to join the warp's shuffles.
template <class Work>
__device__ void for_each_head(int band, int64_t rows, int heads, const Work& work) {
    const int first_row = band * kBandRows,
              count = min(kBandRows, static_cast<int>(rows) - first_row) * heads;
    for (int first = 0; first < count; first += blockDim.x / kRopeLanes) {
        const int wanted = first + threadIdx.x / kRopeLanes, item = min(wanted, count - 1);
        work(first_row + item / heads, item % heads, wanted == item);
    }
}

// Calls `work(col)` for this lane's packs. A head of 128 gives it two, whose loads should be in flight
// together.
template <int kWidth, class Work>
__device__ void for_each_pack(int pairs, const Work& work) {
    constexpr int kStride = kRopeLanes * kWidth;
    const int first = threadIdx.x % kRopeLanes * kWidth;
    if (pairs == 2 * kStride) {
        work(first);
        work(first + kStride);
        return;
    }
#pragma unroll 1
    for (int col = first; col < pairs; col += kStride) work(col);
}

template <class T, int kWidth>
__global__ void rope_kernel(Rope op, Tensor qkv) {
    using P = RopePairs<kWidth>;
    await_previous_kernel();
    const auto part = static_cast<Part>(blockIdx.y);
    const QkvLayout layout = QkvLayout::of(op);
    const int pairs = layout.size / 2;
    const T* weight = elements<T>(norm_weight(op, part));
    for_each_head(blockIdx.x, qkv.rows, layout.count(part), [&](int row, int head, bool is_real) {
        T* x = elements<T>(qkv, row, layout.col(part, head));
        float scale = 1;
        if (weight) {
            float squares = 0;
            for_each_pack<kWidth>(pairs, [&](int col) {
                const P points = P::at(x + col, pairs);
                squares += (points * points).sum();
            });
            scale = rsqrtf(warp_sum<kRopeLanes>(squares) / layout.size + op.epsilon);
        }
        if (!is_real) return;
        const float* angles = elements<float>(op.table, position_of(op, row));
        for_each_pack<kWidth>(pairs, [&](int col) {
            P points = P::at(x + col, pairs);
            if (weight) {
                points.store_at(elements<T>(op.unnormed, row, layout.col(part, head) + col), pairs);
                points = points * scale * (P::at(weight + col, pairs) + op.weight_offset);
            }
            points.rotated(P::at(angles + col, pairs), 1).store_at(x + col, pairs);
        });
    });
}

// With n = x scale, and d the gradient of n weight:  d_x = scale (d weight - n mean(d weight n))
// Each group sums d n in a row of shared memory that is its own until the barrier; then the block adds those
// rows up. partials (2, gridDim.x, head size): for the queries' weight and the keys'.
// Bands go from the last, which attention left in the L2 cache. With kQuantizes, the result goes to
// `quantized`.
template <class T, int kWidth, bool kQuantizes>
__global__ void rope_backward_kernel(RopeBackward op, const __grid_constant__ Fp8Matrix quantized,
                                     float* partials) {
    using P = RopePairs<kWidth>;
    await_previous_kernel();
    const Rope& forward = op.forward;
    const auto part = static_cast<Part>(blockIdx.y);
    const QkvLayout layout = QkvLayout::of(forward);
    const int size = layout.size, pairs = size / 2, served = layout.queries_served(part);
    const T* weight = elements<T>(norm_weight(forward, part));
    float* group_sums = &shared_memory<float>();
    float* own_sums = group_sums + threadIdx.x / kRopeLanes * size;
    if (weight) for_each_pack<kWidth>(pairs, [&](int col) { P{}.store_at(own_sums + col, pairs); });
    GradientWriter<kQuantizes> writer(quantized);

    const auto weight_at = [&](int col) { return P::at(weight + col, pairs) + forward.weight_offset; };
    const auto take_head = [&](int row, int head, bool is_real) {
        const int head_col = layout.col(part, head);
        const T* x = elements<T>(forward.unnormed, row, head_col);
        const T* terms = elements<T>(op.d_qkv, row, layout.unshared().col(part, head * served));
        const float* angles = elements<float>(forward.table, position_of(forward, row));
        const auto rotated_back = [&](int col) {
            P d = P::at(terms + col, pairs);
            for (int term = 1; term < served; ++term) d += P::at(terms + term * size + col, pairs);
            return part != kValue ? d.rotated(P::at(angles + col, pairs), -1) : d;
        };
        float scale = 1, stretch = 0;
        if (weight) {
            float squares = 0;
            for_each_pack<kWidth>(pairs, [&](int col) {
                const P points = P::at(x + col, pairs);
                squares += (points * points).sum();
                stretch += (rotated_back(col) * weight_at(col) * points).sum();
            });
            scale = rsqrtf(warp_sum<kRopeLanes>(squares) / size + forward.epsilon);
            stretch = warp_sum<kRopeLanes>(stretch) * scale / size;
        }
        if (!is_real) return;
        for_each_pack<kWidth>(pairs, [&](int col) {
            P d = rotated_back(col);
            if (weight) {
                const P n = P::at(x + col, pairs) * scale;
                (P::at(own_sums + col, pairs) += d * n).store_at(own_sums + col, pairs);
                d = ((d * weight_at(col)) += n * -stretch) * scale;
            }
            if constexpr (kQuantizes) {
                writer.write_pack(row, head_col + col, d.x * writer.factor());
                writer.write_pack(row, head_col + col + pairs, d.y * writer.factor());
            } else {
                d.store_at(elements<T>(op.d_projected, row, head_col + col), pairs);
            }
        });
    };
    for (int band = Extent{op.d_qkv.rows}.bands() - 1 - blockIdx.x; band >= 0; band -= gridDim.x) {
        for_each_head(band, op.d_qkv.rows, layout.count(part), take_head);
        if constexpr (kQuantizes)
            transpose_band(quantized, band, layout.col(part), layout.count(part) * size);
    }
    writer.finish();

    if (!weight) return;
    __syncthreads();
    for (int col = threadIdx.x; col < size; col += blockDim.x) {
        float sum = 0;
        for (int group = 0; group < blockDim.x / kRopeLanes; ++group) sum += group_sums[group * size + col];
        partials[(blockIdx.y * gridDim.x + blockIdx.x) * size + col] = sum;
    }
}

// Without QK-norm or FP8 nothing is shared, and a thread takes one pack of a head's first half and its
// partner.
template <class T, int kWidth>
__global__ void plain_rope_backward_kernel(RopeBackward op, int heads) {
    using P = RopePairs<kWidth>;
    await_previous_kernel();
    const QkvLayout layout = QkvLayout::of(op.forward);
    const int pairs = layout.size / 2, row = gridDim.x - 1 - blockIdx.x;
    const int at = (blockIdx.y * blockDim.x + threadIdx.x) * kWidth, col = at % pairs;
    if (at >= heads * pairs) return;
    const int first_col = at / pairs * layout.size;
    const Part part = first_col < layout.col(kKey) ? kQuery : first_col < layout.col(kValue) ? kKey : kValue;
    const int served = layout.queries_served(part);
    const T* terms = elements<T>(op.d_qkv, row,
                                 layout.unshared().col(part) + (first_col - layout.col(part)) * served + col);
    P d = P::at(terms, pairs);
#pragma unroll 3
    for (int term = 1; term < served; ++term) d += P::at(terms + term * layout.size, pairs);
    if (part != kValue)
        d = d.rotated(P::at(elements<float>(op.forward.table, position_of(op.forward, row), col), pairs), -1);
    d.store_at(elements<T>(op.d_projected, row, first_col + col), pairs);
}

// Whole warps of groups, as many as have room for their sums in 32 KiB.
inline unsigned rope_threads(const Rope& op) {
    return std::clamp<int64_t>(8192 / op.table.cols / (32 / kRopeLanes), 1, 8) * 32;
}

void rope(const Queue& queue, const Rope& op, const Tensor& qkv) {
    with_packs(qkv.dtype, op.table.cols / 2, [&]<class T, int kWidth>() {
        launch(queue, rope_kernel<T, kWidth>, {dim3(Extent{qkv.rows}.bands(), 2), rope_threads(op)}, op, qkv);
    });
}

void rope_backward(Queue queue, const RopeBackward& op) {
    const int64_t size = op.forward.table.cols;
    const bool quantizes = op.d_projected_fp8 && size / 2 % kWide == 0 && !op.d_bias;
    const bool leaves_values = !quantizes && op.d_projected.data == op.d_qkv.data;
    const int64_t blocks = std::min<int64_t>(Extent{op.d_qkv.rows}.bands(), 8 * queue.multiprocessors);
    Grid grid{dim3(blocks, leaves_values ? 2 : 3), rope_threads(op.forward)};
    if (op.forward.query_weight) grid.shared_bytes = grid.threads.x / kRopeLanes * size * sizeof(float);
    const Queue after_kernel = queue;  // all scratch memory is free again by then
    float* partials = queue.take<float>(2 * blocks * size);
    with_packs(op.d_qkv.dtype, size / 2, [&]<class T, int kWidth>() {
        if (!quantizes && !op.forward.query_weight) {
            const int heads = op.forward.heads + (leaves_values ? 1 : 2) * op.forward.kv_heads;
            const dim3 plain_blocks(op.d_qkv.rows, ceil_div(heads * size / 2 / kWidth, 128));
            return launch(queue, plain_rope_backward_kernel<T, kWidth>, {plain_blocks, 128}, op, heads);
        }
        launch(queue,
               quantizes ? rope_backward_kernel<bf16, kWide, true> : rope_backward_kernel<T, kWidth, false>,
               grid, op, op.d_projected_fp8, partials);
    });
    if (op.d_query_weight) {
        add_bands(queue, {op.d_query_weight.as<float>(), op.d_key_weight.as<float>()}, partials, blocks, size,
                  op.accumulate);
    }
    sum_columns(after_kernel, op.d_bias, op.d_projected, op.accumulate);
    if (op.d_projected_fp8 && !quantizes) quantize(queue, {op.d_projected_fp8, op.d_projected});
}

}  // namespace llmc::cuda
