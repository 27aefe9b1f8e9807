// The epilogue of the QKV projection: a bias or QK-norm, and RoPE.
//
// A warp takes four rows of the tile at a time. Eight lanes span 128 columns, which are one head or two; each
// has a pack of a head's first half and its partner in the second. The tile's other 128 columns have the same
// angles, which are loaded one iteration early.
#pragma once

#include "llmc/cuda/rope_pairs.cuh"
#include "llmc/cuda/sm90/gemm.cuh"
#include "llmc/ops/qkv_layout.h"

namespace llmc::cuda::sm90 {

template <DType kType, bool kBias>
struct RopeEpilogue : EpilogueTraits {
    static constexpr DType kTypeOfA = kType;
    Tensor qkv;
    Rope rope;
    OperandScales scales;
    const bf16* bias;
};

template <class Shared, DType kType, bool kBias>
__device__ void finish_tiles(Shared& shared, GemmShape shape, const RopeEpilogue<kType, kBias>& e, int warp) {
    using P = RopePairs<kWide>;
    constexpr int kSides = 2, kSideCols = kGemmCols / kSides, kStride = 4 * kEpilogueWarps;
    const QkvLayout layout = QkvLayout::of(e.rope);
    const int pairs = layout.size / 2, first_row = 4 * warp + lane_id() / 8;
    const int in_head = lane_id() % 8 * kWide % pairs, in_side = 2 * (lane_id() % 8 * kWide) - in_head;
    [[maybe_unused]] const bool is_normed = e.rope.query_weight.data != nullptr;
    const uint32_t inverses = is_fp8(kType) ? e.scales.inverses() : 0;
    Pipeline<1>::State next;
    // What a tile needs is a template's argument, so that no branch keeps its two sides from overlapping.
    const auto finish_tile = [&]<bool kRotates, bool kNorms>(TileCoord corner) {
        Bf16x8 weights[kSides][2] = {};
#pragma unroll
        for (int side = 0; side < kSides && kNorms; ++side) {
            const bool is_query = corner.col + side * kSideCols + in_side < layout.col(kKey);
            const bf16* weight =
                static_cast<bf16*>(is_query ? e.rope.query_weight.data : e.rope.key_weight.data);
            weights[side][0] = load_pack<kWide>(weight + in_head);
            weights[side][1] = load_pack<kWide>(weight + in_head + pairs);
        }
        P next_angles{};
        const auto fetch_angles = [&](int row) {
            if (!kRotates) return;
            const unsigned position =
                position_of<Rope, unsigned>(e.rope, min(corner.row + row, shape.rows - 1));
            next_angles = P::at(elements<float>(e.rope.table, position, in_head), pairs);
        };
        fetch_angles(first_row);

        const auto state = next.advance();
        shared.y_pipeline.await_full(state);
#pragma unroll 1
        for (int row = first_row; row < kGemmRows; row += kStride) {
            const P angles = next_angles;
            fetch_angles(row + kStride);
            Bf16x8 y[kSides][2];
#pragma unroll
            for (int i = 0; i < 2 * kSides; ++i) {
                const int chunk = (i / 2 * kSideCols + in_side + i % 2 * pairs) / kWide;
                Bf16x8& pack = y[i / 2][i % 2];
                pack = load_shared_pack(shared_address(shared.y) + swizzled(row, chunk, sizeof shared.y[0]));
                if constexpr (is_fp8(kType)) pack = pack * inverses;
            }
            if constexpr (kBias) {
#pragma unroll
                for (int i = 0; i < 2 * kSides; ++i) {
                    const int col =
                        min(corner.col + i / 2 * kSideCols + in_side + i % 2 * pairs, shape.cols - kWide);
                    y[i / 2][i % 2] = y[i / 2][i % 2] + load_pack<kWide>(e.bias + col);
                }
            }
            if (row + kStride >= kGemmRows) shared.y_pipeline.release(state);
            keep_order();
#pragma unroll
            for (int side = 0; side < kSides; ++side) {
                const int col = corner.col + side * kSideCols + in_side;
                const bool is_inside = corner.row + row < shape.rows && col < shape.cols;
                const bool rotates = kRotates && col < layout.col(kValue);
                const auto put = [&](bool is_inside, const Tensor& matrix, const Bf16x8& first,
                                     const Bf16x8& second) {
                    store_pack_if(is_inside, elements<bf16>(matrix, corner.row + row, col), first);
                    store_pack_if(is_inside, elements<bf16>(matrix, corner.row + row, col + pairs), second);
                };
                put(is_inside && !rotates, e.qkv, y[side][0], y[side][1]);
                if constexpr (!kRotates) continue;
                P points{y[side][0].floats(), y[side][1].floats()};
                if constexpr (kNorms) {
                    put(is_inside && rotates, e.rope.unnormed, y[side][0], y[side][1]);
                    const float of_four = warp_sum<4>(dot(points.x, points.x) + dot(points.y, points.y));
                    const float of_others = __shfl_xor_sync(kAllLanes, of_four, 4);
                    const float mean = pairs == 64 ? (of_four + of_others) / 128 : of_four / 64;
                    points = points * rsqrtf(mean + e.rope.epsilon) *
                             P{weights[side][0].floats(), weights[side][1].floats()};
                }
                points = points.rotated(angles, 1);
                put(is_inside && rotates, e.qkv, Bf16x8::rounding(points.x), Bf16x8::rounding(points.y));
            }
        }
    };
    shared.schedule.for_each_tile(shape, [&](TileCoord corner) {
        if (corner.col >= layout.col(kValue)) return finish_tile.template operator()<false, false>(corner);
        if constexpr (!kBias) {
            if (is_normed) return finish_tile.template operator()<true, true>(corner);
        }
        finish_tile.template operator()<true, false>(corner);
    });
}

}  // namespace llmc::cuda::sm90
