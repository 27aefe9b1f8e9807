// QK-norm and rotary positions as a pass of their own: forward where no product's epilogue does it, and
// backward. blockIdx.y picks the queries, the keys or the values, and a block takes a band of rows at a time.
// A team of four lanes takes one head of one row: each lane some packs of its first half, and their partners
// in the second. A normed head is read twice, and the L1 cache serves the second time.
#pragma once

#include <algorithm>

#include "llmc/cuda/column_sums.cuh"
#include "llmc/cuda/fp8_patch.cuh"
#include "llmc/cuda/points.cuh"
#include "llmc/cuda/reduce.cuh"
#include "llmc/cuda/units.cuh"
#include "llmc/ops/qkv_layout.h"

namespace llmc::cuda {

constexpr int kRotaryLanes = 4;

// Calls `work(row, head, is_real)` for this team's heads. A team past the end repeats the last one, since
// its lanes have to join the warp's shuffles.
template <class Work>
__device__ void for_each_head(int band, int64_t rows, int heads, const Work& work) {
    const int first_row = band * kBandRows,
              count = min(kBandRows, static_cast<int>(rows) - first_row) * heads;
    for (int first = 0; first < count; first += blockDim.x / kRotaryLanes) {
        const int wanted = first + threadIdx.x / kRotaryLanes, item = min(wanted, count - 1);
        work(first_row + item / heads, item % heads, wanted == item);
    }
}

// Calls `work(col)` for this lane's packs. A head of 128 gives it two, whose loads should be in flight
// together.
template <int kWidth, class Work>
__device__ void for_each_pack(int pairs, const Work& work) {
    constexpr int kStride = kRotaryLanes * kWidth;
    const int first = threadIdx.x % kRotaryLanes * kWidth;
    if (pairs == 2 * kStride) {
        work(first);
        work(first + kStride);
        return;
    }
#pragma unroll 1
    for (int col = first; col < pairs; col += kStride) work(col);
}

template <class T, int kWidth>
__global__ void rotary_kernel(Rotary op, Tensor qkv) {
    using P = Points<kWidth>;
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
            scale = rsqrtf(warp_sum<kRotaryLanes>(squares) / layout.size + op.epsilon);
        }
        if (!is_real) return;
        const float* angles = elements<float>(op.turns, row % op.seq_len);
        for_each_pack<kWidth>(pairs, [&](int col) {
            P points = P::at(x + col, pairs);
            if (weight) {
                points.store_at(elements<T>(op.unnormed, row, layout.col(part, head) + col), pairs);
                points = points * scale * P::at(weight + col, pairs);
            }
            points.turned(P::at(angles + col, pairs), 1).store_at(x + col, pairs);
        });
    });
}

// With n = x scale, and d the gradient of n weight:  d_x = scale (d weight - n mean(d weight n))
// Each team sums d n in a row of shared memory that is its own until the barrier; then the block adds those
// rows up. partials (2, gridDim.x, head size): for the queries' weight and the keys'.
// Bands go from the last, which attention left in the L2 cache. With kRounds, the result goes to `rounded`.
template <class T, int kWidth, bool kRounds>
__global__ void rotary_backward_kernel(RotaryBackward op, const __grid_constant__ Fp8Matrix rounded,
                                       float* partials) {
    using P = Points<kWidth>;
    await_previous_kernel();
    const Rotary& forward = op.forward;
    const auto part = static_cast<Part>(blockIdx.y);
    const QkvLayout layout = QkvLayout::of(forward);
    const int size = layout.size, pairs = size / 2, served = layout.queries_served(part);
    const T* weight = elements<T>(norm_weight(forward, part));
    float* team_sums = &shared_memory<float>();
    float* own_sums = team_sums + threadIdx.x / kRotaryLanes * size;
    if (weight) for_each_pack<kWidth>(pairs, [&](int col) { P{}.store_at(own_sums + col, pairs); });
    GradientWriter<kRounds> writer(rounded);

    const auto take_head = [&](int row, int head, bool is_real) {
        const int head_col = layout.col(part, head);
        const T* x = elements<T>(forward.unnormed, row, head_col);
        const T* terms = elements<T>(op.d_qkv, row, layout.unshared().col(part, head * served));
        const float* angles = elements<float>(forward.turns, row % forward.seq_len);
        const auto turned_back = [&](int col) {
            P d = P::at(terms + col, pairs);
            for (int term = 1; term < served; ++term) d += P::at(terms + term * size + col, pairs);
            return part != kValue ? d.turned(P::at(angles + col, pairs), -1) : d;
        };
        float scale = 1, stretch = 0;
        if (weight) {
            float squares = 0;
            for_each_pack<kWidth>(pairs, [&](int col) {
                const P points = P::at(x + col, pairs);
                squares += (points * points).sum();
                stretch += (turned_back(col) * P::at(weight + col, pairs) * points).sum();
            });
            scale = rsqrtf(warp_sum<kRotaryLanes>(squares) / size + forward.epsilon);
            stretch = warp_sum<kRotaryLanes>(stretch) * scale / size;
        }
        if (!is_real) return;
        for_each_pack<kWidth>(pairs, [&](int col) {
            P d = turned_back(col);
            if (weight) {
                const P n = P::at(x + col, pairs) * scale;
                (P::at(own_sums + col, pairs) += d * n).store_at(own_sums + col, pairs);
                d = ((d * P::at(weight + col, pairs)) += n * -stretch) * scale;
            }
            if constexpr (kRounds) {
                writer.write_pack(row, head_col + col, d.x * writer.factor());
                writer.write_pack(row, head_col + col + pairs, d.y * writer.factor());
            } else {
                d.store_at(elements<T>(op.d_projected, row, head_col + col), pairs);
            }
        });
    };
    for (int band = Extent{op.d_qkv.rows}.bands() - 1 - blockIdx.x; band >= 0; band -= gridDim.x) {
        for_each_head(band, op.d_qkv.rows, layout.count(part), take_head);
        if constexpr (kRounds) transpose_band(rounded, band, layout.col(part), layout.count(part) * size);
    }
    writer.finish();

    if (!weight) return;
    __syncthreads();
    for (int col = threadIdx.x; col < size; col += blockDim.x) {
        float sum = 0;
        for (int team = 0; team < blockDim.x / kRotaryLanes; ++team) sum += team_sums[team * size + col];
        partials[(blockIdx.y * gridDim.x + blockIdx.x) * size + col] = sum;
    }
}

// Whole warps of teams, as many as have room for their sums in 32 KiB.
inline unsigned rotary_threads(const Rotary& op) {
    return std::clamp<int64_t>(8192 / op.turns.cols / (32 / kRotaryLanes), 1, 8) * 32;
}

void rotary(const Queue& queue, const Rotary& op, const Tensor& qkv) {
    with_packs(qkv.dtype, op.turns.cols / 2, [&]<class T, int kWidth>() {
        launch(queue, rotary_kernel<T, kWidth>, {dim3(Extent{qkv.rows}.bands(), 2), rotary_threads(op)}, op,
               qkv);
    });
}

// Here `both.d_projected` is optional.
void quantize_rotary_backward(Queue queue, const QuantizeRotaryBackward& both) {
    const RotaryBackward& op = both.backward;
    const int64_t size = op.forward.turns.cols;
    const bool rounds = both.d_projected.values && size / 2 % kWide == 0;
    const bool leaves_values = !rounds && op.d_projected.data == op.d_qkv.data;
    const int64_t blocks = std::min<int64_t>(Extent{op.d_qkv.rows}.bands(), 8 * queue.multiprocessors);
    Grid grid{dim3(blocks, leaves_values ? 2 : 3), rotary_threads(op.forward)};
    if (op.d_query_weight) grid.shared_bytes = grid.threads.x / kRotaryLanes * size * sizeof(float);
    float* partials = queue.take<float>(2 * blocks * size);
    with_packs(op.d_qkv.dtype, size / 2, [&]<class T, int kWidth>() {
        launch(queue,
               rounds ? rotary_backward_kernel<bf16, kWide, true> : rotary_backward_kernel<T, kWidth, false>,
               grid, op, both.d_projected, partials);
    });
    if (op.d_query_weight) {
        add_bands(queue, {op.d_query_weight.as<float>(), op.d_key_weight.as<float>()}, partials, blocks, size,
                  op.accumulate);
    }
    if (both.d_projected.values && !rounds) quantize(queue, {both.d_projected, op.d_projected});
}

void rotary_backward(const Queue& queue, const RotaryBackward& op) {
    quantize_rotary_backward(queue, {.backward = op});
}

}  // namespace llmc::cuda
