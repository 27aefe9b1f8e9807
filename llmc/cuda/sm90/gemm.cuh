// A persistent, warp-specialized GEMM whose epilogue runs beside the main loop of the next tile.
//
// y (rows, cols) = a (rows, depth) b, where b is stored K-major, (cols, depth), or with kMnMajorB as (depth,
// cols). Each block makes tiles of 128 x 256. The two blocks of a cluster take tiles one above the other, so
// each loads half of their common b and multicasts it to both. A block has three roles:
// - The producer, one thread, fills a pipeline of stages by TMA, each 64 deep in BF16 and 128 in FP8.
// - Two consumer warpgroups take 64 rows each. They leave the finished tile in shared memory, in BF16, and go
// on.
// - Three epilogue warps read that tile, apply an Epilogue, and write global memory.
// So the tensor cores need not wait for GELU, exponentials or column sums.
//
// A LowRankTerm passes through the same stages, before a and b. It is BF16 even if they are FP8.
#pragma once

#include <algorithm>

#include "llmc/core/format.h"
#include "llmc/cuda/sm90/gemm_schedule.cuh"
#include "llmc/cuda/sm90/wgmma.cuh"
#include "llmc/ops/ops.h"

namespace llmc::cuda::sm90 {

constexpr int kGemmStages = 3;
constexpr int kGemmConsumerWarps = 8;
constexpr int kEpilogueWarps = 3;
// A fourth warpgroup would leave each thread 128 registers at launch, and a GEMM 256 wide needs more.
constexpr int kGemmThreads = 3 * kWarpgroupThreads;

// Eight neighbouring values of a row. An epilogue's instructions compete with the tensor cores for the
// register file, so it adds them in pairs. Each addition rounds, as it would in a kernel of its own.
using Bf16x8 = Pack<bf16, kWide>;

__device__ inline Bf16x8 operator+(Bf16x8 a, const Bf16x8& b) {
#pragma unroll
    for (int i = 0; i < 4; ++i) a.words[i] = add_pairs(a.words[i], b.words[i]);
    return a;
}

// `pair` is a factor, twice.
__device__ inline Bf16x8 operator*(Bf16x8 a, uint32_t pair) {
#pragma unroll
    for (uint32_t& word : a.words) word = multiply_pairs(word, pair);
    return a;
}

// A loop that never repeats. The assembler moves no load or store across it, and would otherwise put them all
// off until a patch's arithmetic is done.
__device__ inline void keep_order() {
    asm volatile(
        "{ .reg .pred none;\n.reg .b32 lanes;\n"
        "again: activemask.b32 lanes;\nsetp.eq.b32 none, lanes, 0;\n@none bra again; }" ::
            : "memory");
}

// Of FP8 operands. They are powers of two, so they may as well be undone after y is rounded.
struct OperandScales {
    const Fp8Scale* a;
    const Fp8Scale* b;

    // For multiplying an Bf16x8.
    __device__ uint32_t inverses(float times = 1) const {
        const float factor = a->inverse * b->inverse * times;
        return pack_pair(factor, factor);
    }
};
inline OperandScales scales_of(const GemmInput& a, const GemmInput& b) {
    return {static_cast<const Fp8Scale*>(a.scale.data), static_cast<const Fp8Scale*>(b.scale.data)};
}

// What an epilogue may ask of the main loop. It derives from this, and has a `finish_tiles` that suits it.
struct EpilogueTraits {
    // The type of a. If that is FP8, b is E4M3, and a stage is twice as many values deep.
    static constexpr DType kTypeOfA = DType::bf16;
    // With this, a tile is 128 columns of y's left half, and then the same columns of its right half.
    static constexpr bool kPairsHalves = false;
    // With this, row_offsets[row] is taken from y before it is rounded.
    static constexpr bool kOffsetsRows = false;
};

template <bool kMnMajor>
using GemmTileB = std::conditional_t<kMnMajor, Tile<kBox, kGemmCols>, Tile<kGemmCols, kBox>>;

template <bool kMnMajorB>
struct GemmShared {
    Tile<kGemmRows, kBox> a[kGemmStages];
    GemmTileB<kMnMajorB> b[kGemmStages];
    bf16 y[kGemmRows][kGemmCols];  // swizzled
    Floats<kWide> column_sums[2][kEpilogueWarps][32];
    Pipeline<kGemmStages> stages;
    Pipeline<1> y_pipeline;  // of y
    TileSchedule schedule;
};

struct GemmMaps {
    CUtensorMap a, b, left, right;
};

// A gradient's term is MN-major, as its BF16 weight would be.
template <class E, bool kMnMajorB>
constexpr bool kMnMajorTerm = kMnMajorB || E::kTypeOfA == DType::e5m2;

template <class E, bool kMnMajorB>
__device__ void load_stages(GemmShared<kMnMajorB>& shared, const GemmMaps& maps, GemmShape shape) {
    Pipeline<kGemmStages>::State next;
    const auto load = [&](TileCoord corner, const CUtensorMap& a, const CUtensorMap& b, int end,
                          bool mn_major) {
#pragma unroll 1
        for (int depth = 0; depth < end; depth += kBox) {
            const auto state = next.advance();
            Barrier& landed = shared.stages.await_empty(state);
            landed.arrive_expecting(sizeof shared.a[0] + sizeof shared.b[0]);
#pragma unroll
            for (int row = 0; row < kGemmRows; row += kBox)
                load_box(shared.a[state.stage].address(row, 0), a, TileCoord{corner.row + row, depth},
                         landed);
#pragma unroll
            for (int box = 0; box < 2; ++box) {
                const int col = (blockIdx.x % 2 * 2 + box) * kBox;
                const int from = E::kPairsHalves ? (corner.col + blockIdx.x % 2 * shape.cols) / 2 + box * kBox
                                                 : corner.col + col;
                load_box_for_pair(shared.b[state.stage].address(0, 0) + col * 128, b,
                                  mn_major ? TileCoord{depth, from} : TileCoord{from, depth}, landed);
            }
        }
    };
    shared.schedule.claim_each_tile(shape, [&](TileCoord corner) {
        load(corner, maps.left, maps.right, shape.low_rank, kMnMajorTerm<E, kMnMajorB>);
        load(corner, maps.a, maps.b, shape.depth, kMnMajorB);
    });
}

// Starts y with one stage of the LowRankTerm, or adds it. A rank of 16 takes only one of the stage's steps.
template <bool kMnMajor, class Shared>
__device__ void multiply_low_rank(float (&y)[kGemmCols / 2], Shared& shared, int stage, int depth, int end,
                                  int warp) {
    const auto& right = reinterpret_cast<GemmTileB<kMnMajor>&>(shared.b[stage]);
#pragma unroll 1
    for (int step = 0; step < kBox / 16 && depth + 16 * step < end; ++step) {
        wgmma_batch<1>([&](int) {
            const auto left = shared.a[stage].k_major(step, warp / 4 * 64);
            if constexpr (kMnMajor) {
                wgmma(y, left, right.mn_major(step), depth + step > 0);
            } else {
                wgmma(y, left, right.k_major(step), depth + step > 0);
            }
        });
        wgmma_wait<0>(y);
    }
}

template <bool kMnMajorB, class E>
__device__ void multiply_tiles(GemmShared<kMnMajorB>& shared, GemmShape shape, const E& epilogue, int warp) {
    Pipeline<kGemmStages>::State next;
    Pipeline<1>::State handed;
    // Both producers write into a stage, so both must wait until it is free.
    const auto release = [&](uint32_t stage) {
        if (lane_id() < 2) shared.stages.empty[stage].arrive_in_block(lane_id());
    };
    shared.schedule.for_each_tile(shape, [&](TileCoord corner) {
        Floats<2> offsets{};
        if constexpr (E::kOffsetsRows) {
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const int row = corner.row + 16 * warp + fragment_row(2 * half);
                offsets[half] = epilogue.row_offsets[min(row, shape.rows - 1)];
            }
        }
        float y[kGemmCols / 2];
        for (int depth = 0; depth < shape.low_rank; depth += kBox) {
            const auto state = next.advance();
            shared.stages.await_full(state);
            multiply_low_rank<kMnMajorTerm<E, kMnMajorB>>(y, shared, state.stage, depth, shape.low_rank,
                                                          warp);
            release(state.stage);
            if constexpr (is_fp8(E::kTypeOfA)) {
                // The rest of the sum is in the operands' scaled units.
                const float factor =
                    depth + kBox < shape.low_rank ? 1 : epilogue.scales.a->factor * epilogue.scales.b->factor;
#pragma unroll
                for (float& value : y) value *= factor;
            }
        }
        for (int depth = 0; depth < shape.depth; depth += kBox) {
            const auto state = next.advance();
            shared.stages.await_full(state);
            wgmma_batch<kBox / 16>([&](int step) {
                const auto a = shared.a[state.stage].k_major(step, warp / 4 * 64);
                const bool adds = step > 0 || shape.low_rank + depth > 0;
                if constexpr (E::kTypeOfA != DType::bf16) {
                    wgmma_fp8<E::kTypeOfA>(y, a, shared.b[state.stage].k_major(step), adds);
                } else if constexpr (kMnMajorB) {
                    wgmma(y, a, shared.b[state.stage].mn_major(step), adds);
                } else {
                    wgmma(y, a, shared.b[state.stage].k_major(step), adds);
                }
            });
            // The other warpgroup keeps the tensor cores busy meanwhile, and the stage is free that much
            // sooner.
            wgmma_wait<0>(y);
            release(state.stage);
        }
        Barrier& handed_over = shared.y_pipeline.await_empty(handed.advance());
        uint32_t packed[kGemmCols / 4];
        if constexpr (E::kOffsetsRows) {
#pragma unroll
            for (int i = 0; i < kGemmCols / 2; ++i) y[i] -= offsets[fragment_half(i)];
        }
        pack_fragment(packed, y);
        store_matrices<kGemmCols / 4>(shared_address(shared.y[16 * warp]), sizeof shared.y[0], packed);
        handed_over.arrive();
    });
}

// Older cards have no clusters, and refuse the attribute even on an empty kernel.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
#define LLMC_PAIRED_BLOCKS
#else
#define LLMC_PAIRED_BLOCKS __cluster_dims__(2, 1, 1)
#endif

template <bool kMnMajorB, class E>
__global__ void LLMC_PAIRED_BLOCKS __launch_bounds__(kGemmThreads, 1)
    gemm_kernel(const __grid_constant__ GemmMaps maps, GemmShape shape, E epilogue) {
    if constexpr (kCompiled) {
        auto& shared = shared_memory<GemmShared<kMnMajorB>>();
        if (threadIdx.x == 0) {
            shared.stages.init(1, 2 * kGemmConsumerWarps);  // released by the consumer warps of both blocks
            shared.y_pipeline.init(32 * kGemmConsumerWarps, 32 * kEpilogueWarps);
            if (shape.counter != nullptr) shared.schedule.init();
        }
        publish_barriers();
        sync_cluster();
        await_previous_kernel();
        const int warp = uniform_warp();
        if (warp < kGemmConsumerWarps) {
            multiply_tiles(shared, shape, epilogue, warp);
        } else if (warp < kGemmConsumerWarps + kEpilogueWarps) {
            finish_tiles(shared, shape, epilogue, warp - kGemmConsumerWarps);
        } else if (elect_one()) {
            load_stages<E>(shared, maps, shape);
        }
        sync_cluster();  // no block may end while the other can still arrive at its barriers
    }
}

template <bool kMnMajorB, class E>
void gemm(const Queue& queue, Tensor a, Tensor b, const E& epilogue, const LowRankTerm& term = {}) {
    // TMA only moves bytes, so two FP8 values count as one BF16.
    for (Tensor* x : {&a, &b}) *x = {x->data, DType::bf16, x->rows, x->cols * size_of(x->dtype) / 2};
    GemmShape shape{static_cast<int>(a.rows), static_cast<int>(kMnMajorB ? b.cols : b.rows),
                    static_cast<int>(a.cols), static_cast<int>(term.left.cols),
                    queue.beside_collectives ? queue.work_counter : nullptr};
    shape.choose_bands();
    GemmMaps maps{matrix_map(a), matrix_map(b)};
    if (term) {
        maps.left = matrix_map(term.left);
        maps.right = matrix_map(term.right);
    }
    launch(queue, gemm_kernel<kMnMajorB, E>,
           {dim3(2 * shape.clusters(queue.multiprocessors)), kGemmThreads, sizeof(GemmShared<kMnMajorB>)},
           maps, shape, epilogue);
}

}  // namespace llmc::cuda::sm90
