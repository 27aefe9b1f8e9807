// How gemm.cuh's epilogue warps finish a tile row by row, which suits results of the tile's own shape.
#pragma once

#include <concepts>

#include "llmc/cuda/sm90/gemm.cuh"

namespace llmc::cuda::sm90 {

enum class Sums { none, columns, rows };

// An epilogue derives from this, and has
//   apply(Bf16x8 y, per_column, Bf16x8 side, Output output)
// which stores its results through `output`, and returns any Floats<8> that are to be summed.
struct RowEpilogue : EpilogueTraits {
    // Sums go to `partials`: (row tiles, cols) for columns, (column tiles, rows) for rows.
    static constexpr Sums kSums = Sums::none;
    // With this, `side` is a matrix of y's shape, of which `apply` gets the matching values.
    static constexpr bool kReadsSide = false;

    // Whatever `apply` needs to know of its columns, worked out once for each tile.
    __device__ Bf16x8 per_column(int /*col*/, bool /*inside*/) const { return {}; }
};

// Stores at one position of any matrix that has y's shape, unless that is beyond the edge.
struct Output {
    int64_t at;
    bool inside;
    __device__ void operator()(bf16* matrix, const Bf16x8& values) const {
        store_pack_if(inside, matrix + at, values);
    }
    // For a result so large that it would only push the operands out of the L2 cache.
    __device__ void stream(bf16* matrix, const Bf16x8& values) const {
        stream_pack_if(inside, matrix + at, values);
    }
};

// A warp takes a row at a time, a pack in each lane, and the warps take batches of rows in turn. The side
// matrix is prefetched into the L2 cache while the tile is still being made, and loaded one batch early.
template <bool kMnMajorB, std::derived_from<RowEpilogue> E>
__device__ void finish_tiles(GemmShared<kMnMajorB>& shared, GemmShape shape, const E& epilogue, int warp) {
    constexpr int kBatch = E::kReadsSide ? 4 : 8, kStride = kBatch * kEpilogueWarps;
    Pipeline<1>::State next;
    const int lane = lane_id();
    shared.schedule.for_each_tile(shape, [&](TileCoord corner) {
        const int tile_rows = min(kGemmRows, shape.rows - corner.row), col = corner.col + lane * kWide;
        const int lane_rows = col < shape.cols ? tile_rows : 0;
        const int64_t first = int64_t{corner.row} * shape.cols + col;
        const auto per_column = epilogue.per_column(col, col < shape.cols);
        Bf16x8 next_side[kBatch] = {};
        const auto fetch_side = [&](int base) {
            if constexpr (E::kReadsSide) {
#pragma unroll
                for (int i = 0; i < kBatch; ++i) {
                    if (base + i < lane_rows)
                        next_side[i] = load_pack<kWide>(epilogue.side + first + (base + i) * shape.cols);
                }
            }
        };
        fetch_side(warp * kBatch);
        if constexpr (E::kReadsSide) {
#pragma unroll 1
            for (int row = kStride + 8 * warp + lane % 8; row < lane_rows; row += 8 * kEpilogueWarps) {
                prefetch_to_l2(epilogue.side + first + row * shape.cols);
            }
        }

        const auto state = next.advance();
        shared.y_pipeline.await_full(state);
        [[maybe_unused]] Floats<kWide> column_sums{};
#pragma unroll 1
        for (int base = warp * kBatch; base < tile_rows; base += kStride) {
            Bf16x8 y[kBatch], side[kBatch];
#pragma unroll
            for (int i = 0; i < kBatch; ++i) {
                y[i] =
                    load_shared_pack(shared_address(shared.y) + swizzled(base + i, lane, sizeof shared.y[0]));
                side[i] = next_side[i];
            }
            fetch_side(base + kStride);
            [[maybe_unused]] Floats<kBatch> row_sums;
#pragma unroll
            for (int i = 0; i < kBatch; ++i) {
                const auto apply = [&] {
                    return epilogue.apply(y[i], per_column, side[i],
                                          Output{first + (base + i) * shape.cols, base + i < lane_rows});
                };
                if constexpr (E::kSums == Sums::none) apply();
                if constexpr (E::kSums == Sums::columns) column_sums += apply();
                if constexpr (E::kSums == Sums::rows) row_sums[i] = sum_of(apply());
            }
            if constexpr (E::kSums == Sums::rows) {
                const float sum = warp_sum_of_eight(row_sums);
                if (const int row = base + lane / 4; lane % 4 == 0 && row < tile_rows) {
                    epilogue.partials[corner.col / kGemmCols * shape.rows + corner.row + row] = sum;
                }
            }
        }
        shared.y_pipeline.release(state);

        if constexpr (E::kSums == Sums::columns) {
            auto& sums = shared.column_sums[state.phase];
            sums[warp][lane] = column_sums;
            named_barrier_sync(1, 32 * kEpilogueWarps);
            if (warp == kEpilogueWarps - 1 && lane_rows > 0) {
                for (int other = 0; other < warp; ++other) column_sums += sums[other][lane];
                store(epilogue.partials + corner.row / kGemmRows * shape.cols + col, column_sums);
            }
        }
    });
}

}  // namespace llmc::cuda::sm90
