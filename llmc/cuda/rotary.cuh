// QK-norm and rotary positions, in one pass each way. blockIdx.y picks the queries, the keys or the values.
// A team of four lanes takes one head of one row: each lane some packs of its first half, and their partners
// in the second. A normed head is read twice, and the L1 cache serves the second time.
#pragma once

#include <algorithm>

#include "llmc/cuda/column_sums.cuh"
#include "llmc/cuda/reduce.cuh"
#include "llmc/ops/rotary_part.h"

namespace llmc::cuda {

constexpr int kRotaryLanes = 4;

// kWidth points of a head's planes.
template <int kWidth>
struct Points {
    Floats<kWidth> x;
    Floats<kWidth> y;

    template <class T>
    __device__ static Points at(const T* first, int pairs) {
        return {load<kWidth>(first), load<kWidth>(first + pairs)};
    }
    template <class T>
    __device__ void store_at(T* first, int pairs) const {
        store(first, x);
        store(first + pairs, y);
    }

    __device__ Points& operator+=(const Points& other) {
        x += other.x;
        y += other.y;
        return *this;
    }
    __device__ Points operator*(float factor) const { return {x * factor, y * factor}; }
    __device__ Points operator*(Points other) const {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
            other.x[i] *= x[i];
            other.y[i] *= y[i];
        }
        return other;
    }
    __device__ float sum() const { return sum_of(x) + sum_of(y); }

    // `angles` holds cosines and sines. `direction` is 1, or -1 to turn back.
    __device__ Points turned(const Points& angles, float direction) const {
        Points result;
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
            result.x[i] = x[i] * angles.x[i] - y[i] * direction * angles.y[i];
            result.y[i] = y[i] * angles.x[i] + x[i] * direction * angles.y[i];
        }
        return result;
    }
};

// Calls `work(row, head, is_real)` for this team's heads. A team past the end repeats the last one, since
// its lanes have to join the warp's shuffles.
template <class Work>
__device__ void for_each_head(const Rotary& op, const RotaryPart& part, const Work& work) {
    const int64_t count = op.qkv.rows * part.count, teams = blockDim.x / kRotaryLanes;
    for (int64_t first = blockIdx.x * teams; first < count; first += gridDim.x * teams) {
        const int64_t wanted = first + threadIdx.x / kRotaryLanes, item = min(wanted, count - 1);
        const auto row = static_cast<int>(item / part.count);
        work(row, static_cast<int>(item - int64_t{row} * part.count), wanted == item);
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
__global__ void rotary_kernel(Rotary op) {
    using P = Points<kWidth>;
    await_previous_kernel();
    const RotaryPart part(op, static_cast<Part>(blockIdx.y));
    const int pairs = part.size / 2;
    const T* weight = elements<T>(part.norm_weight);
    for_each_head(op, part, [&](int row, int head, bool is_real) {
        const T* x = elements<T>(op.projected, row, part.projected_col(head));
        float scale = 1;
        if (weight) {
            float squares = 0;
            for_each_pack<kWidth>(pairs, [&](int col) {
                const P points = P::at(x + col, pairs);
                squares += (points * points).sum();
            });
            scale = rsqrtf(warp_sum<kRotaryLanes>(squares) / part.size + op.epsilon);
        }
        if (!is_real) return;
        const float* angles = elements<float>(op.turns, row % op.seq_len);
        T* out = elements<T>(op.qkv, row, part.qkv_col(head));
        for_each_pack<kWidth>(pairs, [&](int col) {
            P points = P::at(x + col, pairs);
            if (weight) points = points * scale * P::at(weight + col, pairs);
            if (blockIdx.y != kValue) points = points.turned(P::at(angles + col, pairs), 1);
            for (int copy = 0; copy < part.copies; ++copy)
                points.store_at(out + copy * part.size + col, pairs);
        });
    });
}

// With n = x scale, and d the gradient of n weight:  d_x = scale (d weight - n mean(d weight n))
// Each team sums d n in a row of shared memory that is its own until the barrier; then the block adds those
// rows up. partials (2, gridDim.x, head size): for the queries' weight and the keys'.
template <class T, int kWidth>
__global__ void rotary_backward_kernel(RotaryBackward op, float* partials) {
    using P = Points<kWidth>;
    await_previous_kernel();
    const Rotary& forward = op.forward;
    const RotaryPart part(forward, static_cast<Part>(blockIdx.y));
    const int pairs = part.size / 2;
    const T* weight = elements<T>(part.norm_weight);
    float* team_sums = &shared_memory<float>();
    float* own_sums = team_sums + threadIdx.x / kRotaryLanes * part.size;
    if (weight) for_each_pack<kWidth>(pairs, [&](int col) { P{}.store_at(own_sums + col, pairs); });

    for_each_head(forward, part, [&](int row, int head, bool is_real) {
        const T* x = elements<T>(forward.projected, row, part.projected_col(head));
        const T* d_out = elements<T>(op.d_qkv, row, part.qkv_col(head));
        const float* angles = elements<float>(forward.turns, row % forward.seq_len);
        const auto turned_back = [&](int col) {
            P d = P::at(d_out + col, pairs);
            for (int copy = 1; copy < part.copies; ++copy) d += P::at(d_out + copy * part.size + col, pairs);
            return blockIdx.y != kValue ? d.turned(P::at(angles + col, pairs), -1) : d;
        };
        float scale = 1, stretch = 0;
        if (weight) {
            float squares = 0;
            for_each_pack<kWidth>(pairs, [&](int col) {
                const P points = P::at(x + col, pairs);
                squares += (points * points).sum();
                stretch += (turned_back(col) * P::at(weight + col, pairs) * points).sum();
            });
            scale = rsqrtf(warp_sum<kRotaryLanes>(squares) / part.size + forward.epsilon);
            stretch = warp_sum<kRotaryLanes>(stretch) * scale / part.size;
        }
        if (!is_real) return;
        for_each_pack<kWidth>(pairs, [&](int col) {
            P d = turned_back(col);
            if (weight) {
                const P n = P::at(x + col, pairs) * scale;
                (P::at(own_sums + col, pairs) += d * n).store_at(own_sums + col, pairs);
                d = ((d * P::at(weight + col, pairs)) += n * -stretch) * scale;
            }
            d.store_at(elements<T>(op.d_projected, row, part.projected_col(head) + col), pairs);
        });
    });

    if (!weight) return;
    __syncthreads();
    for (int col = threadIdx.x; col < part.size; col += blockDim.x) {
        float sum = 0;
        for (int team = 0; team < blockDim.x / kRotaryLanes; ++team) sum += team_sums[team * part.size + col];
        partials[(blockIdx.y * gridDim.x + blockIdx.x) * part.size + col] = sum;
    }
}

// Whole warps of teams, as many as have room for their sums in 32 KiB.
inline Grid rotary_grid(const Queue& queue, const Rotary& op) {
    constexpr int64_t kWarpTeams = 32 / kRotaryLanes;
    const int64_t teams = std::clamp<int64_t>(8192 / op.turns.cols / kWarpTeams, 1, 8) * kWarpTeams;
    const int64_t blocks =
        std::min<int64_t>(ceil_div(op.qkv.rows * op.heads, teams), 4 * queue.multiprocessors);
    return {dim3(blocks, 3), dim3(teams * kRotaryLanes)};
}

inline void rotary(const Queue& queue, const Rotary& op) {
    with_packs(op.qkv.dtype, op.turns.cols / 2, [&]<class T, int kWidth>() {
        launch(queue, rotary_kernel<T, kWidth>, rotary_grid(queue, op), op);
    });
}

inline void rotary_backward(Queue queue, const RotaryBackward& op) {
    const int64_t size = op.forward.turns.cols;
    Grid grid = rotary_grid(queue, op.forward);
    if (op.d_query_weight) grid.shared_bytes = grid.threads.x / kRotaryLanes * size * sizeof(float);
    float* partials = queue.take<float>(2 * grid.blocks.x * size);
    with_packs(op.d_qkv.dtype, size / 2, [&]<class T, int kWidth>() {
        launch(queue, rotary_backward_kernel<T, kWidth>, grid, op, partials);
    });
    if (!op.d_query_weight) return;
    add_bands(queue, {op.d_query_weight.as<float>(), op.d_key_weight.as<float>()}, partials, grid.blocks.x,
              size, op.accumulate);
}

}  // namespace llmc::cuda
