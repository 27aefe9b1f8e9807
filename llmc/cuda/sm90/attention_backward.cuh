// The gradient of causal attention on Hopper, after FlashAttention-3 (Shah et al., 2024), in one pass and
// with the same bits in every run.
//
// A block keeps a tile of 128 keys and values, and streams the queries that see them, from the diagonal on.
// It owns dK and dV, and adds to dQ as dq_accumulator.cuh describes.
//
// With grouped-query attention, a KV head gets a term from each of its query heads. One block could sum them
// all, but its work would then be too coarse to fill the card, and the sums of dQ would outgrow the L2 cache.
//
// The kernel is persistent and warp-specialized:
// - The producer, one thread, takes tiles from the scheduler. It loads keys and values by TMA into one
// pipeline, and queries into another.
// - Two consumer warpgroups take 64 keys each. Scores are transposed, (keys, queries), so that they feed the
// GEMMs for dK and dV from registers. For dQ both write their dS to shared memory, and each makes half of the
// partial sum, one step late so that neither waits for the other. Where there is room for two tiles of keys,
// that also holds from one tile to the next.
// - Two dQ reduction warps, one thread each, move partial sums between shared and global memory. One takes
// the even steps and one the odd, because a reduction, with its waits on global memory, lasts about as long
// as a step.
#pragma once

#include "llmc/cuda/column_sums.cuh"
#include "llmc/cuda/dq_accumulator.cuh"
#include "llmc/cuda/sm90/attention_common.cuh"

namespace llmc::cuda::sm90 {

// A tile of dQ: 16 x 64 values for each consumer warp, in the order in which its lanes hold them.
struct alignas(128) DqTile {
    Floats<4> values[8][8][32];
};

struct BackwardArguments {
    Tensor d_qkv;
    Fp8Matrix d_qkv_fp8;
    float* bias_partials;  // optional (3, sequences * ceil(seq_len / 16), C)
    AttentionShape shape;
    QueryStats stats;
    DqAccumulator d_q;
    Schedule schedule;
};

// A semaphore orders ordinary accesses. This extends that to TMA's.
__device__ inline void fence_global_for_async() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

template <int kHeadSize, Form kForm>
struct Backward {
    static constexpr bool kMasked = kForm == Form::masked;
    static constexpr DType kType = kForm == Form::fp8 ? DType::e5m2 : DType::bf16;  // of the result
    static constexpr int kKeys = 128;
    static constexpr int kQueries = 128 * 64 / kHeadSize;  // so that a step always makes one DqTile
    static constexpr int kKvStages = 128 / kHeadSize;
    static constexpr int kThreads = 3 * kWarpgroupThreads;

    // A tile of keys, and the queries that see it.
    struct KeyTile : Work {
        int first_key;
        int masked_end;
        int oldest_from;

        __device__ int end_query(const AttentionShape& shape) const {
            return kMasked ? masked_end : shape.seq_len;
        }
    };

    // For the steps from one query on, a tile holds the oldest keys that they see, and so completes their dQ.
    __device__ static bool completes(int query, int first_key, int oldest_from) {
        return kMasked ? query >= oldest_from : first_key == 0;
    }

    // A step whose dS is in shared memory, and whose term of dQ is still to be made.
    struct PendingStep {
        typename Pipeline<kKvStages>::State keys;
        Pipeline<2>::State queries;
        int query = -1;  // before the block's first step
        bool completes;
        bool has_sum;  // of other tiles' terms
    };

    // The statistics of a fragment's columns. A load from shared memory waits behind the GEMMs that were
    // issued before it, so as many as there are registers for are loaded ahead of those.
    class ColumnStats {
    public:
        __device__ explicit ColumnStats(const float* stats) : own_(stats + QueryStats::index_of_col(0)) {
#pragma unroll
            for (int i = 0; i < kAhead; ++i) ahead_[i] = cuda::load<4>(own_ + 16 * i);
        }

        // Calls body(i, first, second) for each pair of the fragment's elements.
        template <class Body>
        __device__ void for_pairs(const Body& body) const {
#pragma unroll
            for (int group = 0; group < kQueries / 16; ++group) {
                const Floats<4> of_col = group < kAhead ? ahead_[group] : cuda::load<4>(own_ + 16 * group);
#pragma unroll
                for (int i = 0; i < 8; i += 2) body(8 * group + i, of_col[i / 4 * 2], of_col[i / 4 * 2 + 1]);
            }
        }

    private:
        static constexpr int kAhead = 4;  // groups of 16 columns
        const float* own_;
        Floats<4> ahead_[kAhead];
    };

    Tile<kKeys, kHeadSize> keys[kKvStages], values[kKvStages];
    Tile<kQueries, kHeadSize> queries[2], d_out[2];
    Tile<kKeys, kQueries> d_scores[2];  // for even and odd steps
    DqTile partial;
    float log_sum[2][kQueries], delta[2][kQueries];
    KeyTile work[kKvStages];  // in the keys' pipeline
    Pipeline<kKvStages> kv_pipeline;
    Pipeline<2> q_pipeline;
    // Steps are even or odd, as their stage in q_pipeline is.
    Barrier d_scores_full[2];  // all consumers have written their d_scores
    Barrier partial_done[2];   // all consumers have written `partial`, or read the sum from it
    Barrier partial_free;
    Barrier sum_landed;

    __device__ void load(const CUtensorMap& qkv, const CUtensorMap& d_out_map,
                         const BackwardArguments& arguments) {
        const AttentionShape& shape = arguments.shape;
        typename Pipeline<kKvStages>::State next_key;
        Pipeline<2>::State next_query;
        while (true) {
            KeyTile tile{arguments.schedule.next(shape, gridDim.x)};
            const int first_key = tile.first_key = (arguments.schedule.tiles - 1 - tile.order) * kKeys;
            if constexpr (kMasked) {
                tile.masked_end = arguments.stats.query_end(shape, tile.sequence, first_key + kKeys - 1);
                tile.oldest_from = arguments.stats.oldest_from(shape, tile.sequence, first_key);
            }
            // With one stage the consumers wait for these loads, so they should at least find L2 ready.
            if (kKvStages == 1 && !tile.is_end()) {
                keys[0].prefetch(qkv, {first_key, tile.kv_head, tile.sequence});
                values[0].prefetch(qkv, {first_key, tile.kv_head + shape.kv_heads, tile.sequence});
                queries[0].prefetch(qkv, {first_key, tile.head, tile.sequence});
                d_out[0].prefetch(d_out_map, {first_key, tile.head, tile.sequence});
            }
            const auto kv_state = next_key.advance();
            Barrier& keys_landed = kv_pipeline.await_empty(kv_state);
            work[kv_state.stage] = tile;
            if (tile.is_end()) return keys_landed.arrive();
            keys_landed.arrive_expecting(2 * sizeof keys[0]);
            keys[kv_state.stage].load(qkv, HeadCoord{first_key, tile.kv_head, tile.sequence}, keys_landed);
            values[kv_state.stage].load(
                qkv, HeadCoord{first_key, tile.kv_head + shape.kv_heads, tile.sequence}, keys_landed);
#pragma unroll 1
            for (int query = first_key; query < tile.end_query(shape); query += kQueries) {
                const auto state = next_query.advance();
                Barrier& landed = q_pipeline.await_empty(state);
                landed.arrive_expecting(2 * sizeof queries[0] + 2 * sizeof delta[0]);
                queries[state.stage].load(qkv, HeadCoord{query, tile.head, tile.sequence}, landed);
                d_out[state.stage].load(d_out_map, HeadCoord{query, tile.head, tile.sequence}, landed);
                const int64_t stat = QueryStats::index(shape, tile.batch_head, query);
                load_bytes(log_sum[state.stage], arguments.stats.log_sum + stat, sizeof log_sum[0], landed);
                load_bytes(delta[state.stage], arguments.stats.delta + stat, sizeof delta[0], landed);
            }
        }
    }

    __device__ void reduce_d_q(const BackwardArguments& arguments, int parity) {
        const DqAccumulator& global = arguments.d_q;
        typename Pipeline<kKvStages>::State next_key;
        Pipeline<2>::State next_query, state;
        while (true) {
            const auto kv_state = next_key.advance();
            kv_pipeline.await_full(kv_state);
            const KeyTile tile = work[kv_state.stage];
            kv_pipeline.release(kv_state);
            if (tile.is_end()) return;
            const int first_sum = global.first_sum(tile);
            const unsigned start = global.first_value(tile, arguments.schedule);
#pragma unroll 1
            for (int query = tile.first_key; query < tile.end_query(arguments.shape); query += kQueries) {
                const auto before = state;
                state = next_query.advance();
                if (state.stage != parity) continue;
                const int index = first_sum + query / kQueries, added = (query - tile.first_key) / kKeys;
                const bool is_last = completes(query, tile.first_key, tile.oldest_from);
                // A sum of one term needs no order. But with first_keys, the slot's next sequence may have
                // more.
                const bool is_ordered = kMasked || query >= kKeys;
                if (is_ordered) {
                    await_semaphore(global.semaphores + index, start + added);
                    fence_global_for_async();
                }
                if (is_last && added > 0) {
                    // Without first_keys, the step before was no reduction, so only the consumers can be
                    // using `partial`.
                    kMasked ? partial_free.wait(before.stage) : partial_done[before.stage].wait(before.phase);
                    sum_landed.arrive_expecting(sizeof partial);
                    load_bytes(&partial, reinterpret_cast<DqTile*>(global.sums) + index, sizeof partial,
                               sum_landed);
                }
                partial_done[state.stage].wait(state.phase);
                if (!is_last)
                    write_floats(reinterpret_cast<DqTile*>(global.sums) + index, &partial, sizeof partial,
                                 added > 0);
                partial_free.arrive();
                await_writes();
                if (!is_ordered) continue;
                fence_global_for_async();
                set_semaphore(global.semaphores + index,
                              start + (is_last ? arguments.schedule.tiles : added + 1));
            }
        }
    }

    // Writes 64 columns of one part of d_qkv, for the warp's 16 rows from `position` on. A bias on the keys
    // shifts all scores of a query alike, which softmax ignores; so its gradient is zero, and needs no sums.
    // That is false under RoPE, where RopeBackward sums the bias's gradient instead.
    __device__ static void write_gradient(const BackwardArguments& arguments,
                                          StagedQuantizer<kType>& quantizer, int warp, const Work& tile,
                                          Part part, int position, int first_col, const uint32_t* packed,
                                          uint32_t staging) {
        const AttentionShape& shape = arguments.shape;
        const int rows = shape.seq_len - position;
        if (kType == DType::bf16 && rows <= 0) return;
        const int channels = shape.channels(), head_size = kMasked ? shape.head_size : kHeadSize,
                  col = tile.head * head_size + first_col;
        const Coord corner{tile.sequence * shape.seq_len + position, part * channels + col};
        stage_fragment(packed, staging);
        if constexpr (kType == DType::bf16)
            write_staged(staging, elements<bf16>(arguments.d_qkv, corner.row, corner.col), 3 * channels, rows,
                         head_size - first_col);
        quantizer.write(warp, staging, corner, rows);
        if (kMasked || part == kKey || arguments.bias_partials == nullptr || rows <= 0) return;
        const int band =
            (part * shape.sequences + tile.sequence) * ceil_div(shape.seq_len, 16) + position / 16;
        write_column_sums(staging, arguments.bias_partials + int64_t{band} * channels + col);
    }

    __device__ void compute(const BackwardArguments& arguments, int warp) {
        StagedQuantizer<kType> quantizer(arguments.d_qkv_fp8);
        const AttentionShape& shape = arguments.shape;
        const int warpgroup = warp / 4;
        const int dq_row = kHeadSize == 64 ? 64 * warpgroup : 0,
                  dq_col = kHeadSize == 64 ? 0 : 64 * warpgroup;
        const float scale_log2 = shape.scale * kLog2E;
        typename Pipeline<kKvStages>::State next_key;
        Pipeline<2>::State next_query;
        Pipeline<1>::State next_sum;
        PendingStep pending;

        const auto start_d_q = [&](float(&d_q)[32]) {
            wgmma_batch<kKeys / 16>([&](int step) {
                wgmma(d_q, d_scores[pending.queries.stage].mn_major(step, dq_row),
                      keys[pending.keys.stage].mn_major(step, dq_col), step > 0);
            });
        };
        const auto store_d_q = [&](const float(&d_q)[32]) {
            auto& own = partial.values[warp];
            partial_free.wait(pending.queries.stage ^ 1);
            if (!pending.completes) {
#pragma unroll
                for (int i = 0; i < 32; i += 4)
                    store(own[i / 4][lane_id()].values,
                          Floats<4>{d_q[i], d_q[i + 1], d_q[i + 2], d_q[i + 3]});
                return;
            }
            if (pending.has_sum) sum_landed.wait(next_sum.advance().phase);
            uint32_t total[16];
#pragma unroll
            for (int i = 0; i < 32; i += 4) {
                const Floats<4> sum =
                    pending.has_sum ? cuda::load<4>(own[i / 4][lane_id()].values) : Floats<4>{};
                total[i / 2] = pack_pair(d_q[i] + sum[0], d_q[i + 1] + sum[1]);
                total[i / 2 + 1] = pack_pair(d_q[i + 2] + sum[2], d_q[i + 3] + sum[3]);
            }
            // It leaves through the half of `own` that borders on the neighbouring warp's.
            write_gradient(arguments, quantizer, warp, work[pending.keys.stage], kQuery,
                           pending.query + dq_row + warp % 4 * 16, dq_col, total,
                           shared_address(own[warp % 2 == 0 ? 4 : 0]));
        };
        // Where no next step takes the pending one along. `meanwhile` runs beside its GEMM.
        const auto flush = [&](const auto& meanwhile) {
            float d_q[32];
            d_scores_full[pending.queries.stage].wait(pending.queries.phase);
            start_d_q(d_q);
            meanwhile();
            wgmma_wait<0>(d_q);
            store_d_q(d_q);
            fence_shared_for_async();
            kv_pipeline.release(pending.keys);
            partial_done[pending.queries.stage].arrive();
        };

        while (true) {
            const auto kv_state = next_key.advance();
            kv_pipeline.await_full(kv_state);
            const KeyTile& tile = work[kv_state.stage];
            const bool has_pending = kKvStages > 1 && pending.query >= 0;
            if (tile.is_end()) {
                if (has_pending) flush([] {});
                return quantizer.finish();
            }
            const int first_key = __shfl_sync(kAllLanes, tile.first_key, 0);
            const int end_query = kMasked ? __shfl_sync(kAllLanes, tile.masked_end, 0) : shape.seq_len;
            const int oldest_from = kMasked ? __shfl_sync(kAllLanes, tile.oldest_from, 0) : 0;
            const auto &k = keys[kv_state.stage], &v = values[kv_state.stage];
            float d_k[kHeadSize / 2] = {}, d_v[kHeadSize / 2] = {};

            const auto run_step = [&]<bool kHasPending>(int query) {
                const auto state = next_query.advance();
                const auto &q = queries[state.stage], &d_o = d_out[state.stage];
                float scores[kQueries / 2], d_p[kQueries / 2], d_q[32];
                q_pipeline.await_full(state);
                const ColumnStats log_sums(log_sum[state.stage]);
                wgmma_batch<kHeadSize / 16>([&](int step) {
                    wgmma(scores, k.k_major(step, 64 * warpgroup), q.k_major(step), step > 0);
                });
                wgmma_batch<kHeadSize / 16>([&](int step) {
                    wgmma(d_p, v.k_major(step, 64 * warpgroup), d_o.k_major(step), step > 0);
                });

                wgmma_wait<1>(scores);
                uint32_t p[kQueries / 4];
                log_sums.for_pairs([&](int i, float first, float second) {
                    p[i / 2] = pack_pair(fast_exp2(fmaf(scores[i], scale_log2, -first)),
                                         fast_exp2(fmaf(scores[i + 1], scale_log2, -second)));
                });
                if (query < first_key + kKeys) zero_future(p, query - first_key - 16 * warp);
                // The tile's keys are hidden only from queries to which it is the oldest.
                if (kMasked && query + kQueries > oldest_from)
                    zero_past(p, arguments, tile.sequence, first_key + 16 * warp, query);
                fence_registers(p);
                fence_registers(d_v);
                const ColumnStats deltas(delta[state.stage]);
                const uint32_t lane = fresh_lane_id();  // reading it would wait in the same way
                if constexpr (kHasPending) d_scores_full[pending.queries.stage].wait(pending.queries.phase);
                wgmma_batch<kQueries / 16>(
                    [&](int step) { wgmma(d_v, p + 4 * step, d_o.mn_major(step), true); });
                if constexpr (kHasPending) start_d_q(d_q);

                wgmma_wait<kHasPending ? 2 : 1>(d_p);
                uint32_t d_s[kQueries / 4];
                deltas.for_pairs([&](int i, float first, float second) {
                    d_s[i / 2] = multiply_pairs(p[i / 2], pack_pair(fmaf(d_p[i], shape.scale, -first),
                                                                    fmaf(d_p[i + 1], shape.scale, -second)));
                });
                // Both warpgroups finished reading this buffer before they filled the other.
#pragma unroll
                for (int col = 0; col < kQueries; col += 64)
                    store_matrices<16>(d_scores[state.stage].address(16 * warp, col), 128, d_s + col / 4,
                                       lane);
                fence_registers(d_s);
                fence_registers(d_k);
                wgmma_batch<kQueries / 16>(
                    [&](int step) { wgmma(d_k, d_s + 4 * step, q.mn_major(step), true); });
                if constexpr (kHasPending) {
                    wgmma_wait<1>(d_q, d_v, p);
                    store_d_q(d_q);
                }
                fence_shared_for_async();
                d_scores_full[state.stage].arrive();
                if constexpr (kHasPending) partial_done[pending.queries.stage].arrive();
                if (kHasPending && kKvStages > 1 && query == first_key) kv_pipeline.release(pending.keys);
                wgmma_wait<0>(d_k, d_v, d_s);
                if constexpr (!kHasPending) fence_registers(p);
                q_pipeline.release(state);
                pending = {kv_state, state, query, completes(query, first_key, oldest_from),
                           query >= first_key + kKeys};
            };

            int query = first_key;
            if (!has_pending) {
                run_step.template operator()<false>(query);
                query += kQueries;
            }
#pragma unroll 1
            for (; query < end_query; query += kQueries) run_step.template operator()<true>(query);

            // These leave through the warp's own rows of the values, which it has done with.
            const auto write_all = [&](Part part, const float(&gradient)[kHeadSize / 2]) {
                uint32_t packed[kHeadSize / 4];
                pack_fragment(packed, gradient);
#pragma unroll
                for (int col = 0; col < kHeadSize; col += 64) {
                    write_gradient(arguments, quantizer, warp, tile, part, first_key + 16 * warp, col,
                                   packed + col / 4, v.address(16 * warp, 0));
                }
            };
            write_all(kValue, d_v);
            kKvStages > 1 ? write_all(kKey, d_k) : flush([&] { write_all(kKey, d_k); });
        }
    }

    // The causal mask, on a packed fragment whose rows are keys.
    // `lead` is its first query's position less its first key's.
    __device__ static void zero_future(uint32_t (&p)[kQueries / 4], int lead) {
        const int lane = fresh_lane_id(), lane_lead = lead + 2 * (lane % 4) - lane / 4;
#pragma unroll
        for (int i = 0; i < kQueries / 4; ++i) {
            const int ahead =
                lane_lead + 8 * (i / 2) - 8 * (i % 2);  // of the pair's first query, over its key
            p[i] &= ahead >= 0 ? 0xffffffffU : ahead == -1 ? 0xffff0000U : 0;
        }
    }

    // The same for first_keys, with the positions of the fragment's first key and query.
    __device__ static void zero_past(uint32_t (&p)[kQueries / 4], const BackwardArguments& arguments,
                                     int sequence, int key, int query) {
        const int lane = fresh_lane_id();
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int seen_by =
                arguments.stats.query_end(arguments.shape, sequence, key + lane / 4 + 8 * half) - query -
                2 * (lane % 4);
#pragma unroll
            for (int i = half; i < kQueries / 4; i += 2) {
                const int left = seen_by - 8 * (i / 2);  // queries that see the key, from the pair's first on
                p[i] &= left >= 2 ? 0xffffffffU : left == 1 ? 0x0000ffffU : 0;
            }
        }
    }
};

template <int kHeadSize, Form kForm>
__global__ void __launch_bounds__(Backward<kHeadSize, kForm>::kThreads, 1)
    backward_kernel(const __grid_constant__ CUtensorMap qkv, const __grid_constant__ CUtensorMap d_out,
                    const __grid_constant__ BackwardArguments arguments) {
    if constexpr (kCompiled) {
        static_assert(sizeof(Backward<kHeadSize, kForm>) <= 227 * 1024);
        auto& block = shared_memory<Backward<kHeadSize, kForm>>();
        if (threadIdx.x == 0) {
            block.kv_pipeline.init(1, 2 * kWarpgroupThreads + 2);  // the reduction warps read `work` too
            block.q_pipeline.init(1, 2 * kWarpgroupThreads);
            for (int i = 0; i < 2; ++i) {
                block.d_scores_full[i].init(2 * kWarpgroupThreads);
                block.partial_done[i].init(2 * kWarpgroupThreads);
            }
            block.partial_free.init(1);
            block.sum_landed.init(1);
        }
        publish_barriers();
        await_previous_kernel();
        const int warp = uniform_warp();
        if (warp < 8) {
            increase_registers<240>();
            block.compute(arguments, warp);
        } else {
            decrease_registers<24>();
            if (warp == 8) {
                if (elect_one()) block.load(qkv, d_out, arguments);
            } else if (warp >= 10) {
                if (elect_one()) block.reduce_d_q(arguments, warp - 10);
            }
        }
    }
}

// Form::masked leaves the bias's gradient and quantizing to the caller.
inline void attention_backward(Queue queue, const AttentionBackward& op, const AttentionShape& shape,
                               Form form) {
    with_kernel(shape, form, [&]<int kHeadSize, Form kForm>() {
        using Block = Backward<kHeadSize, kForm>;
        const Schedule schedule = backward_schedule(queue, shape, Block::kKeys, kHeadSize);
        const DqAccumulator d_q =
            take_dq_accumulator(queue, shape, schedule, queue.multiprocessors, Block::kQueries, kHeadSize);
        const int64_t bands = int64_t{shape.sequences} * ceil_div(shape.seq_len, 16);
        const bool sums_bias = op.d_qkv_bias && kForm != Form::masked;
        if (sums_bias && !op.accumulate) clear(queue, op.d_qkv_bias.data, op.d_qkv_bias.bytes());
        const BackwardArguments arguments{op.d_qkv,
                                          op.d_qkv_fp8,
                                          sums_bias ? queue.take<float>(bands * op.d_qkv.cols) : nullptr,
                                          shape,
                                          query_stats(queue, op, shape),
                                          d_q,
                                          schedule};
        launch(queue, backward_kernel<kHeadSize, kForm>,
               {arguments.schedule.blocks(queue, shape), Block::kThreads, sizeof(Block)},
               heads_map(op.qkv, shape.seq_len, shape.head_size),
               heads_map(op.d_out, shape.seq_len, shape.head_size), arguments);
        if (!sums_bias) return;
        float* d_bias = op.d_qkv_bias.as<float>();
        add_bands(queue, {d_bias, nullptr, d_bias + kValue * shape.channels()}, arguments.bias_partials,
                  bands, shape.channels(), op.accumulate);
    });
}

}  // namespace llmc::cuda::sm90
