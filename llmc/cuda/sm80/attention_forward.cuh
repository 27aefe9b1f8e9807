// FlashAttention-2 (Dao, 2023) in BF16 on the tensor cores of sm_80 and later, for head sizes up to 256 that
// 8 divides.
//
// A block keeps a tile of queries of one batch-head, and streams keys and values through two buffers: while
// it computes on one, the next is fetched into the other. One barrier for each step protects both. kCols is
// the padded head size.
#pragma once

#include "llmc/cuda/sm80/masks.cuh"
#include "llmc/cuda/sm80/tiles.cuh"

namespace llmc::cuda::sm80 {

// Every kernel's tiles fit the 99 KiB of shared memory that consumer cards have.
template <int kCols>
struct Forward {
    static constexpr int kBands = kCols > 128 ? 1 : 2;
    static constexpr int kQueries = 64 * kBands;
    static constexpr int kStep = kCols > 128 ? 32 : 64;
    Tile<kQueries, kCols> q;
    Tile<kStep, kCols> k[2], v[2];
};

template <int kCols, bool kDropout>
__global__ void __launch_bounds__(kThreads)
    forward_kernel(const __grid_constant__ Attention op, const __grid_constant__ AttentionShape shape) {
    if constexpr (kCompiled) {
        constexpr int kBands = Forward<kCols>::kBands, kStep = Forward<kCols>::kStep;
        auto& shared = shared_memory<Forward<kCols>>();
        await_previous_kernel();
        const ResidentTile tile(shape, Forward<kCols>::kQueries, kStep);
        const HeadRows<bf16> keys(op.qkv, shape, tile.batch_head, kKey),
            values(op.qkv, shape, tile.batch_head, kValue);
        const auto fetch = [&](int first_key, int buffer) {
            shared.k[buffer].fetch(keys, first_key, shape);
            shared.v[buffer].fetch(values, first_key, shape);
        };
        shared.q.fetch({op.qkv, shape, tile.batch_head, kQuery}, tile.first_row, shape);
        fetch(tile.first_streamed, 0);
        const int first_query = tile.first_row + warp_first_row<kBands>();
        const int masked_before = shape.first_key(tile.sequence, first_query + 16 * kBands - 1);
        OnlineSoftmax softmax[2] = {OnlineSoftmax(shape.scale), OnlineSoftmax(shape.scale)};
        float out[kBands][kCols / 2] = {};
        for (int first = tile.first_streamed, buffer = 0; first < tile.end_streamed;
             first += kStep, buffer ^= 1) {
            await_fetches();
            if (first + kStep < tile.end_streamed) fetch(first + kStep, buffer ^ 1);
            if (first >= first_query + 16 * kBands) continue;  // only later warps see these keys
            float scores[kBands][kStep / 2] = {};
            uint32_t weights[kBands][kStep / 4];
            add_dots<kBands>(scores, shared.q, shared.k[buffer]);
            const auto band_at = [&](int i) {
                return Band<false>{shape, tile.batch_head, first_query + 16 * i};
            };
            if (first + kStep > first_query || first < masked_before) {
#pragma unroll
                for (int i = 0; i < kBands; ++i) band_at(i).mask(scores[i], first);
            }
#pragma unroll
            for (int i = 0; i < kBands; ++i) scale_rows(out[i], softmax[i].absorb(scores[i]));
#pragma unroll
            for (int i = 0; i < kBands; ++i) {
                if constexpr (kDropout) band_at(i).drop(scores[i], op.dropout, first);
                pack_fragment(weights[i], scores[i]);
            }
            add_weighted<kBands>(out, weights, shared.v[buffer]);
        }
#pragma unroll
        for (int i = 0; i < kBands; ++i) {
            const int query = first_query + 16 * i;
            softmax[i].finish(
                out[i], elements<float>(op.log_sum_exp) + int64_t{tile.batch_head} * shape.seq_len + query,
                shape.seq_len - query);
            store_fragment({op.out, shape, tile.batch_head}, {query, 0}, out[i], shape);
        }
    }
}

inline void attention(const Queue& queue, const Attention& op, const AttentionShape& shape) {
    const auto run = [&]<int kCols>() {
        launch(queue, op.dropout.rate > 0 ? forward_kernel<kCols, true> : forward_kernel<kCols, false>,
               {ResidentTile::blocks(shape, Forward<kCols>::kQueries), kThreads, sizeof(Forward<kCols>)}, op,
               shape);
    };
    if (shape.head_size <= 64) return run.operator()<64>();
    shape.head_size <= 128 ? run.operator()<128>() : run.operator()<256>();
}

}  // namespace llmc::cuda::sm80
