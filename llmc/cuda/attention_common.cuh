// What all attention kernels share: finding a head in the packed layout, and the row statistics of backward.
#pragma once

#include "llmc/cuda/math.cuh"
#include "llmc/cuda/reduce.cuh"
#include "llmc/ops/qkv_layout.h"

namespace llmc::cuda {

// A batch-head is one head of one sequence. Each is an independent problem.
struct AttentionShape {
    int sequences;
    int seq_len;
    int heads;
    int head_size;
    int kv_heads;
    float scale;
    const int* first_keys;  // (sequences, seq_len); null if the mask is only causal

    template <class Op>
    explicit AttentionShape(const Op& op)
        : sequences(static_cast<int>(op.out.rows / op.seq_len)),
          seq_len(op.seq_len),
          heads(op.heads),
          head_size(static_cast<int>(op.out.cols / op.heads)),
          kv_heads(QkvLayout::of_width(op.qkv.cols, heads, head_size).kv_heads),
          scale(score_scale(op)),
          first_keys(op.first_keys.template as<int>()) {}

    __host__ __device__ int batch_heads() const { return sequences * heads; }
    __host__ __device__ int channels() const { return heads * head_size; }
    __device__ QkvLayout layout() const { return {heads, kv_heads, head_size}; }
    // The statistics are padded to whole tiles, so that kernels load them without a test.
    __host__ __device__ int padded_len() const { return round_up(seq_len, 128); }

    // A position outside the sequence counts as the nearest inside.
    __device__ int64_t row_of(int sequence, int position) const {
        return int64_t{sequence} * seq_len + max(0, min(position, seq_len - 1));
    }
    __device__ int first_key(int sequence, int query) const {
        return first_keys ? first_keys[row_of(sequence, query)] : 0;
    }
};

__device__ inline DropoutStream dropout_of(const DropoutMask& mask, const AttentionShape& shape,
                                           int batch_head) {
    return {mask, batch_head / shape.heads, static_cast<uint32_t>(batch_head % shape.heads)};
}

// The rows of one batch-head in an (N, C) tensor, or in one part of qkv or of its gradient.
template <class T>
struct HeadRows {
    T* first;
    int stride;

    __device__ HeadRows(const Tensor& tensor, const AttentionShape& shape, int batch_head, Part part = kQuery)
        : first(elements<T>(tensor, int64_t{batch_head / shape.heads} * shape.seq_len,
                            (tensor.cols == 3 * shape.channels() ? shape.layout().unshared() : shape.layout())
                                .col_serving(part, batch_head % shape.heads))),
          stride(static_cast<int>(tensor.cols)) {}

    __device__ T* operator[](int position) const { return first + int64_t{position} * stride; }
};

// For each query, both (batch-heads, padded_len). With p = exp2(score * scale * log2(e) - log_sum) and
// d_p = d_out . v, the gradient of a score is p (d_p * scale - delta). Padding has p = 0.
struct QueryStats {
    float* log_sum;   // log-sum-exp, to base 2
    float* delta;     // d_out . out * scale
    int* query_ends;  // with first_keys, the same mask from the keys' side: the first query that no longer
                      // sees each

    __device__ int query_end(const AttentionShape& shape, int sequence, int key) const {
        return query_ends ? query_ends[shape.row_of(sequence, key)] : shape.seq_len;
    }
    // The first query that sees no key before this one. Without first_keys there is none, unless this is the
    // first.
    __device__ int oldest_from(const AttentionShape& shape, int sequence, int key) const {
        return key == 0 ? 0 : query_end(shape, sequence, key - 1);
    }

    // Each 16 positions are shuffled so that the four columns which a lane has
    // of a fragment lie side by side.
    __device__ static int64_t index(const AttentionShape& shape, int batch_head, int position) {
        return int64_t{batch_head} * shape.padded_len() + (position & ~14) + (position & 6) * 2 +
               (position & 8) / 4;
    }
    // The same for the column of this lane's `i`-th element, counted from the fragment's first.
    __device__ static int index_of_col(int i) {
        return i / 8 * 16 + lane_id() % 4 * 4 + i / 4 % 2 * 2 + i % 2;
    }
};

// Eight lanes for each query, and 128 queries of one batch-head for each block, so that a thread has the
// loads of four in flight. Heads vary fastest, to read whole rows.
template <class T, int kWidth>
__global__ void query_stats_kernel(AttentionBackward op, AttentionShape shape, QueryStats stats) {
    constexpr int kQueries = 4;
    await_previous_kernel();
    const int bands = shape.padded_len() / 128, block = gridDim.x - 1 - blockIdx.x;
    const int batch_head = block / (shape.heads * bands) * shape.heads + block % shape.heads;
    const int first = block / shape.heads % bands * 128 + threadIdx.x / 8, lane = threadIdx.x % 8;
    const HeadRows<T> out(op.out, shape, batch_head), d_out(op.d_out, shape, batch_head);
    // In the end, a query's statistics are written by the lane with its number.
    const int own = first + 32 * lane;
    const bool is_real = lane < kQueries && own < shape.seq_len;
    const float log_sum =
        is_real ? elements<float>(op.log_sum_exp)[int64_t{batch_head} * shape.seq_len + own] * kLog2E
                : INFINITY;
    float sums[kQueries] = {}, delta = 0;
#pragma unroll 1
    for (int col = lane * kWidth; col < shape.head_size; col += 8 * kWidth) {
        Pack<T, kWidth> outs[kQueries], d_outs[kQueries];
#pragma unroll
        for (int i = 0; i < kQueries; ++i) {
            const int position = min(first + 32 * i, shape.seq_len - 1);
            outs[i] = load_pack<kWidth>(out[position] + col);
            d_outs[i] = load_pack<kWidth>(d_out[position] + col);
        }
#pragma unroll
        for (int i = 0; i < kQueries; ++i) sums[i] += dot(outs[i].floats(), d_outs[i].floats());
    }
#pragma unroll
    for (int i = 0; i < kQueries; ++i) {
        const float sum = warp_sum<8>(sums[i]);
        if (is_real && i == lane) delta = sum;
    }
    if (lane >= kQueries) return;
    stats.log_sum[stats.index(shape, batch_head, own)] = log_sum;
    stats.delta[stats.index(shape, batch_head, own)] = delta * shape.scale;
}

// A thread for each key. first_keys never falls, so it searches by bisection.
static __global__ void query_ends_kernel(AttentionShape shape, int* query_ends) {
    await_previous_kernel();
    const auto [sequence, key] = flat_coord<1>(shape.seq_len);
    if (sequence >= shape.sequences) return;
    int sees = key, end = shape.seq_len;
    while (end - sees > 1) {
        const int middle = (sees + end) / 2;
        (shape.first_key(sequence, middle) <= key ? sees : end) = middle;
    }
    query_ends[flat_thread()] = end;
}

inline QueryStats query_stats(Queue& queue, const AttentionBackward& op, const AttentionShape& shape) {
    const int64_t count = int64_t{shape.batch_heads()} * shape.padded_len();
    const QueryStats stats{queue.take<float>(count), queue.take<float>(count),
                           op.first_keys ? queue.take<int>(op.out.rows) : nullptr};
    if (op.first_keys) launch(queue, query_ends_kernel, flat_grid(op.out.rows), shape, stats.query_ends);
    with_packs(op.out.dtype, shape.head_size, [&]<class T, int kWidth>() {
        launch(queue, query_stats_kernel<T, kWidth>, {dim3(count / 128), 256}, op, shape, stats);
    });
    return stats;
}

constexpr int kAttentionTile = 64;

// Where a block works: on some "resident" rows of one batch-head, past which it streams tiles of the other
// side. A backward pass of this form runs with queries resident for dQ and with keys for dK and dV, so that
// every sum has one owner.
struct ResidentTile {
    int batch_head;
    int sequence;
    int first_row;
    int first_streamed;  // a multiple of `step`. Tiles that the mask hides altogether are left out
    int end_streamed;

    // The keys are resident if `stats` is given. The tiles with the most to do start first.
    __device__ ResidentTile(const AttentionShape& shape, int rows, int step,
                            const QueryStats* stats = nullptr) {
        const int tiles = ceil_div(shape.seq_len, rows), order = blockIdx.x % tiles;
        batch_head = blockIdx.x / tiles;
        sequence = batch_head / shape.heads;
        first_row = (stats ? order : tiles - 1 - order) * rows;
        first_streamed = stats ? first_row : shape.first_key(sequence, first_row) / step * step;
        end_streamed = stats ? stats->query_end(shape, sequence, first_row + rows - 1)
                             : min(first_row + rows, shape.seq_len);
    }

    static unsigned blocks(const AttentionShape& shape, int rows) {
        return shape.batch_heads() * ceil_div(shape.seq_len, rows);
    }
};

// The operands of one backward pass. Scores are resident . streamed; d_p is the same of their partners.
template <class T, bool kKeysResident>
struct BackwardRows {
    HeadRows<T> resident, resident_partner, streamed, streamed_partner;

    __device__ static BackwardRows of(const AttentionBackward& op, const AttentionShape& shape,
                                      int batch_head) {
        const HeadRows<T> q(op.qkv, shape, batch_head, kQuery), k(op.qkv, shape, batch_head, kKey);
        const HeadRows<T> v(op.qkv, shape, batch_head, kValue), d_out(op.d_out, shape, batch_head);
        return kKeysResident ? BackwardRows{k, v, q, d_out} : BackwardRows{q, d_out, k, v};
    }
};

}  // namespace llmc::cuda
