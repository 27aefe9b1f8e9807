// The gradient of attention on sm_80 and later, after FlashAttention-2 (Dao, 2023), for head sizes up to 128.
// It takes one pass of five GEMMs, and gives the same bits in every run.
//
// A block keeps a tile of keys and values, and owns their dK and dV. It streams the queries that see them
// through two buffers, 32 at a time. Scores are transposed, (keys, queries), so that they feed the GEMMs for
// dK and dV from registers. For dQ all warps write their dS to shared memory, and in the next step each makes
// a quarter of the columns and adds them to the running sum (see dq_accumulator.cuh).
//
// There is one barrier for each step. It protects both buffers and dS, and stands between a semaphore and the
// additions that it orders. A semaphore costs a round trip to the L2 cache, so each serves a group of as many
// queries as a tile has keys.
#pragma once

#include <climits>

#include "llmc/cuda/dq_accumulator.cuh"
#include "llmc/cuda/sm80/attention_backward_wide.cuh"

namespace llmc::cuda::sm80 {

template <int kCols>
struct Backward {
    static constexpr int kBands = 128 / kCols;
    static constexpr int kKeys = 64 * kBands;
    static constexpr int kStep = 32;
    static constexpr int kDqValues = kCols / 4;  // for each thread

    Tile<kKeys, kCols> k, v;
    Tile<kStep, kCols> q[2], d_out[2];
    Tile<kKeys, kStep> d_scores[2];  // a row holds one lane's queries after another's, for wide stores
    float stats[2][2][kStep];        // log_sum and delta, for each buffer
    Work work;

    // `packed` is the band of dS from `row` on.
    __device__ void store_d_scores(int buffer, int row, const uint32_t (&packed)[kStep / 4]) {
        const uint32_t own = d_scores[buffer].address(lane_id() / 4, lane_id() % 4);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(own + (row + 8 * half) * 2 * kStep),
                         "r"(packed[half]), "r"(packed[half + 2]), "r"(packed[half + 4]),
                         "r"(packed[half + 6])
                         : "memory");
        }
    }

    // The query, within the step, of the i-th element in a band of dQ.
    __device__ static int query_of(int band, int i) {
        return lane_id() / 8 * 8 + 4 * band + 2 * fragment_half(i) + lane_id() / 4 % 2;
    }

    // The warp's quarter of the columns, for two bands of queries.
    __device__ void multiply_d_q(float (&d_q)[2][kDqValues / 2], int buffer) const {
#pragma unroll
        for (int key = 0; key < kKeys; key += 16) {
            uint32_t left[2][4], right[4];
#pragma unroll
            for (int band = 0; band < 2; ++band)
                d_scores[buffer].load_left_transposed(left[band], key, 16 * band);
#pragma unroll
            for (int n = 0; n < kCols / 4; n += 16) {
                k.load_right(right, key, threadIdx.x / 32 * (kCols / 4) + n);
#pragma unroll
                for (int band = 0; band < 2; ++band) multiply_square(d_q[band] + n / 2, left[band], right);
            }
        }
    }
};

__device__ inline void add_in_memory(float4& sum, const float* four) {
#if __CUDA_ARCH__ >= 900
    atomicAdd(&sum, float4{four[0], four[1], four[2], four[3]});
#else
#pragma unroll
    for (int i = 0; i < 4; ++i) atomicAdd(&sum.x + i, four[i]);
#endif
}

template <int kCols, bool kDropout>
__global__ void __launch_bounds__(kThreads)
    backward_kernel(const __grid_constant__ AttentionBackward op,
                    const __grid_constant__ AttentionShape shape, QueryStats stats, DqAccumulator accumulator,
                    Schedule schedule) {
    if constexpr (kCompiled) {
        using Block = Backward<kCols>;
        constexpr int kBands = Block::kBands, kKeys = Block::kKeys, kStep = Block::kStep;
        auto& shared = shared_memory<Block>();
        await_previous_kernel();
        // Tiles are taken in the order in which blocks start, so a block waits only for those that are
        // running.
        if (threadIdx.x == 0) shared.work = schedule.next(shape, 0);
        __syncthreads();
        const Work tile = shared.work;
        const int first_key = (schedule.tiles - 1 - tile.order) * kKeys;
        const int end_query = stats.query_end(shape, tile.sequence, first_key + kKeys - 1);
        const int oldest_from = stats.oldest_from(shape, tile.sequence, first_key);
        const HeadRows<bf16> queries(op.qkv, shape, tile.batch_head, kQuery),
            d_out(op.d_out, shape, tile.batch_head);
        const auto fetch = [&](int query, int buffer) {
            shared.q[buffer].fetch(queries, query, shape);
            shared.d_out[buffer].fetch(d_out, query, shape);
            if (threadIdx.x >= kStep / 2) return;
            const int which = threadIdx.x / (kStep / 4), col = threadIdx.x % (kStep / 4) * 4;
            copy_async(shared_address(&shared.stats[buffer][which][col]),
                       (which == 0 ? stats.log_sum : stats.delta) +
                           stats.index(shape, tile.batch_head, query) + col);
        };
        shared.k.fetch({op.qkv, shape, tile.batch_head, kKey}, first_key, shape);
        shared.v.fetch({op.qkv, shape, tile.batch_head, kValue}, first_key, shape);
        fetch(first_key, 0);

        const int first_sum = accumulator.first_sum(tile);
        const unsigned start = accumulator.first_value(tile, schedule);
        const auto semaphore = [&](unsigned query) {
            return accumulator.semaphores + first_sum + query / kKeys;
        };
        const auto terms_before = [&](unsigned query) { return (query - first_key) / kKeys; };
        // An older tile goes on with a group unless this one completes all of it.
        const auto release = [&](int query) {
            const bool completes = query / kKeys * kKeys >= oldest_from;
            set_semaphore(semaphore(query), start + (completes ? schedule.tiles : terms_before(query) + 1));
        };
        float* const sums = accumulator.sums + int64_t{first_sum} * kKeys * kCols + 4 * threadIdx.x;
        const auto add_d_q = [&](int query, int buffer) {
            constexpr int kPerBand = Block::kDqValues / 2;
            float d_q[2][kPerBand] = {};
            const auto for_each_four = [&](const auto& body) {
#pragma unroll
                for (int i = 0; i < 2 * kPerBand; i += 4)
                    body(*reinterpret_cast<float4*>(sums + query * kCols + i * kThreads),
                         d_q[i / kPerBand] + i % kPerBand);
            };
            const bool is_first = query < first_key + kKeys, is_last = query >= oldest_from;
            if (is_last && !is_first) {
                for_each_four([](float4& sum, float* own) {
                    const float4 others = __ldcg(&sum);
                    own[0] = others.x, own[1] = others.y, own[2] = others.z, own[3] = others.w;
                });
            }
            shared.multiply_d_q(d_q, buffer);
            if (is_last) {
                const HeadRows<bf16> out(op.d_qkv, shape, tile.batch_head, kQuery);
#pragma unroll
                for (int n = 0; n < 2 * kPerBand; n += 2) {
                    const int band = n / kPerBand, i = n % kPerBand, row = query + Block::query_of(band, i),
                              col = threadIdx.x / 32 * (kCols / 4) + fragment_col(i);
                    if (row < shape.seq_len && col < shape.head_size)
                        store(out[row] + col, Floats<2>{d_q[band][i], d_q[band][i + 1]});
                }
            } else if (is_first) {
                for_each_four([](float4& sum, float* own) { sum = {own[0], own[1], own[2], own[3]}; });
            } else {
                for_each_four(add_in_memory);
            }
        };

        const int warp_key = first_key + warp_first_row<kBands>();
        const int masked_from = shape.first_keys ? oldest_from : INT_MAX;
        const auto band_at = [&](int i) { return Band<true>{shape, tile.batch_head, warp_key + 16 * i}; };
        float d_k[kBands][kCols / 2] = {}, d_v[kBands][kCols / 2] = {};
        // The barrier before the step at `query`, and the dQ of the step before that. Two warps share the
        // waits on global memory.
        const auto begin_step = [&](int query, int buffer) {
            const bool begins_group = static_cast<unsigned>(query) % kKeys == kStep;
            if (begins_group && threadIdx.x == 0)
                await_semaphore(semaphore(query), start + terms_before(query));
            await_fetches();
            if (query + kStep < end_query) fetch(query + kStep, buffer ^ 1);
            if (begins_group && threadIdx.x == 32 && query > first_key + kKeys) release(query - kKeys);
            if (query > first_key) add_d_q(query - kStep, buffer ^ 1);
        };
        int query = first_key, buffer = 0;
        do {
            begin_step(query, buffer);
            float scores[kBands][kStep / 2] = {}, d_p[kBands][kStep / 2] = {};
            add_dots<kBands>(scores, shared.k, shared.q[buffer]);
            if (query < warp_key + 16 * kBands || query + kStep > masked_from) {
#pragma unroll
                for (int i = 0; i < kBands; ++i) band_at(i).mask(scores[i], query, stats);
            }
            // Calls body(band, i, first, second) for each pair of elements, with their columns' statistics.
            const auto for_pairs = [&](const float* of_queries, const auto& body) {
#pragma unroll
                for (int first = 0; first < kStep / 2; first += 8) {
                    const Floats<4> of_col = load<4>(of_queries + stats.index_of_col(first));
#pragma unroll
                    for (int n = 0; n < 8 * kBands; n += 2)
                        body(n / 8, first + n % 8, of_col[n / 4 % 2 * 2], of_col[n / 4 % 2 * 2 + 1]);
                }
            };
            uint32_t p[kBands][kStep / 4], d_s[kBands][kStep / 4];
            for_pairs(shared.stats[buffer][0], [&](int band, int i, float first, float second) {
                float* pair = scores[band] + i;
                pair[0] = fast_exp2(fmaf(pair[0], shape.scale * kLog2E, -first));
                pair[1] = fast_exp2(fmaf(pair[1], shape.scale * kLog2E, -second));
                p[band][i / 2] = pack_pair(pair[0], pair[1]);
            });
            add_dots<kBands>(d_p, shared.v, shared.d_out[buffer]);
#pragma unroll
            for (int i = 0; kDropout && i < kBands; ++i) band_at(i).drop(d_p[i], op.dropout, query);
            for_pairs(shared.stats[buffer][1], [&](int band, int i, float first, float second) {
                d_s[band][i / 2] =
                    multiply_pairs(p[band][i / 2], pack_pair(fmaf(d_p[band][i], shape.scale, -first),
                                                             fmaf(d_p[band][i + 1], shape.scale, -second)));
            });
#pragma unroll
            for (int i = 0; kDropout && i < kBands; ++i) {
                band_at(i).drop(scores[i], op.dropout, query);
                pack_fragment(p[i], scores[i]);
            }
            add_weighted<kBands>(d_v, p, shared.d_out[buffer]);
#pragma unroll
            for (int i = 0; i < kBands; ++i)
                shared.store_d_scores(buffer, warp_first_row<kBands>() + 16 * i, d_s[i]);
            add_weighted<kBands>(d_k, d_s, shared.q[buffer]);
            buffer ^= 1;
        } while ((query += kStep) < end_query);
        begin_step(query, buffer);
        __syncthreads();
        if (threadIdx.x == 32) release(query - kStep);
#pragma unroll
        for (int i = 0; i < kBands; ++i) {
            store_fragment({op.d_qkv, shape, tile.batch_head, kKey}, {warp_key + 16 * i, 0}, d_k[i], shape);
            store_fragment({op.d_qkv, shape, tile.batch_head, kValue}, {warp_key + 16 * i, 0}, d_v[i], shape);
        }
    }
}

inline void attention_backward(Queue queue, const AttentionBackward& op, const AttentionShape& shape) {
    if (shape.head_size > 128) return wide_attention_backward(queue, op, shape);
    const auto run = [&]<int kCols>() {
        using Block = Backward<kCols>;
        const Schedule schedule = backward_schedule(queue, shape, Block::kKeys, kCols);
        const DqAccumulator accumulator =
            take_dq_accumulator(queue, shape, schedule, 2 * queue.multiprocessors, Block::kKeys, kCols);
        const QueryStats stats = query_stats(queue, op, shape);
        launch(queue, op.dropout.rate > 0 ? backward_kernel<kCols, true> : backward_kernel<kCols, false>,
               {dim3(shape.batch_heads() * schedule.tiles), kThreads, sizeof(Block)}, op, shape, stats,
               accumulator, schedule);
    };
    shape.head_size <= 64 ? run.operator()<64>() : run.operator()<128>();
}

}  // namespace llmc::cuda::sm80
