// How gemm.cuh's epilogue warps finish a tile patch by patch (see patch.cuh). That lets them write FP8 in
// both layouts, and hold a gated activation's gate and up values together. kType is the type of `a`, and kOut
// that of the result.
#pragma once

#include "llmc/cuda/fp8_patch.cuh"
#include "llmc/cuda/sm90/gemm.cuh"

namespace llmc::cuda::sm90 {

// Stands in for an Fp8Writer.
struct Bf16Writer {
    struct Patch {
        bf16* corner;
        bool is_inside;
    };

    const Tensor& out;

    __device__ static float factor() { return 1; }
    __device__ static float inverse() { return 1; }
    __device__ Patch begin(const Coord& corner, bool is_inside) const {
        return {elements<bf16>(out, corner.row, corner.col), is_inside};
    }
    __device__ void put(const Patch& patch, int r, const Bf16x8& values) const {
        stream_pack_if(patch.is_inside, patch.corner + r * out.cols, values);
    }
    __device__ void put(const Patch& patch, int r, const Floats<kWide>& values) const {
        put(patch, r, Bf16x8::rounding(values));
    }
    __device__ void end(const Patch& /*patch*/) const {}
    __device__ void finish() const {}
};

template <DType kType>
using WriterOf = std::conditional_t<kType == DType::bf16, Bf16Writer, Fp8Writer<kType>>;
template <DType kType>
using MatrixOf = std::conditional_t<kType == DType::bf16, Tensor, Fp8Matrix>;

constexpr int kHalfPatch = kPatchRows / 2;

template <DType kType, DType kOut>
struct PatchEpilogue : EpilogueTraits {
    static constexpr DType kTypeOfA = kType;
    MatrixOf<kOut> out;
    Tensor x;  // the activation's input, or its gate
    OperandScales scales;
    Tensor result;  // of a gated activation, in BF16
};

// The patches that one lane finishes. A block's tile is 8 or 16 warp-sized ones, which go to the warps
// round-robin. The order runs on from one tile into the next, so that all warps have as much to do.
template <class E>
class PatchIterator {
public:
    static constexpr int kHalves = E::kPairsHalves ? 2 : 1;

    struct Patch {
        Coord corner;
        bool is_inside;
        Coord next;  // for loading ahead, as is the one after it. Both are kept inside the matrix
        Coord after_next;
        Bf16x8 y[kHalves][kPatchRows];
    };

    __device__ PatchIterator(TileSchedule& schedule, GemmShape shape, int warp)
        : shape_(shape), warp_(warp), first_index_(schedule.index(shape, 0)) {}

    __device__ Extent extent() const { return {shape_.rows, shape_.cols / kHalves}; }
    __device__ Coord first() const { return kept_inside(locate(first_tile(), warp_)); }

    // `factors` multiplies y if the operands are FP8.
    template <class Shared, class Work>
    __device__ void for_each(Shared& shared, uint32_t factors, const Work& work) const {
        TileCoord following = first_tile();
        bool has_more = first_index_ < shape_.pairs();
        for (int turn = 1, warp_tile = warp_; has_more; ++turn, warp_tile -= kWarpTiles) {
            const TileCoord tile = following;
            const int index = shared.schedule.index(shape_, turn);
            has_more = index < shape_.pairs();
            if (has_more) following = shape_.corner(index);
            const auto ahead = [&](int later) {
                return kept_inside(locate(later < kWarpTiles ? tile : following, later % kWarpTiles));
            };
            const Pipeline<1>::State state{0, static_cast<uint32_t>(turn - 1) % 2};
            shared.y_pipeline.await_full(state);
#pragma unroll 1
            for (; warp_tile < kWarpTiles; warp_tile += kEpilogueWarps) {
                Patch item{.corner = locate(tile, warp_tile),
                           .next = ahead(warp_tile + kEpilogueWarps),
                           .after_next = ahead(warp_tile + 2 * kEpilogueWarps)};
                item.is_inside = extent().holds(item.corner);
                const Coord within = locate({0, 0}, warp_tile);
#pragma unroll
                for (int i = 0; i < kHalves * kPatchRows; ++i) {
                    const int half = i / kPatchRows, r = i % kPatchRows,
                              chunk = (half * kGemmCols / 2 + within.col) / kWide;
                    item.y[half][r] = load_shared_pack(shared_address(shared.y[within.row]) +
                                                       swizzled(r, chunk, sizeof shared.y[0]));
                    if constexpr (E::kTypeOfA != DType::bf16) item.y[half][r] = item.y[half][r] * factors;
                }
                if (warp_tile + kEpilogueWarps >= kWarpTiles) shared.y_pipeline.release(state);
                work(item);
            }
        }
    }

private:
    static constexpr int kAcross = kGemmCols / kHalves / kTileCols;
    static constexpr int kWarpTiles = kGemmRows / kBandRows * kAcross;

    // A cluster that starts late may get none.
    __device__ TileCoord first_tile() const { return shape_.corner(min(first_index_, shape_.pairs() - 1)); }
    __device__ static Coord locate(TileCoord tile, unsigned warp_tile) {
        const Coord within = patch_in_tile(warp_tile / kAcross, warp_tile % kAcross);
        return {tile.row + static_cast<int>(within.row), tile.col / kHalves + static_cast<int>(within.col)};
    }
    __device__ Coord kept_inside(const Coord& patch) const {
        return {min(static_cast<int>(patch.row), shape_.rows - kPatchRows),
                min(static_cast<int>(patch.col), shape_.cols / kHalves - kWide)};
    }

    GemmShape shape_;
    int warp_;
    int first_index_;
};

// x = y + bias, and out = activation(x). That is taken of the rounded x, which is all that backward will
// have.
template <DType kType, Activation kActivation, DType kOut = kType>
struct ActivationEpilogue : PatchEpilogue<kType, kOut> {
    static constexpr bool kPairsHalves = is_gated(kActivation);
    const bf16* bias;  // optional, and only for a GELU
};

template <class Shared, DType kType, Activation kActivation, DType kOut>
__device__ void finish_tiles(Shared& shared, GemmShape shape,
                             const ActivationEpilogue<kType, kActivation, kOut>& e, int warp) {
    const PatchIterator<ActivationEpilogue<kType, kActivation, kOut>> patches(shared.schedule, shape, warp);
    WriterOf<kOut> writer{e.out};
    const Bf16Writer x_writer{e.x}, result_writer{e.result};
    const auto bias_at = [&](const Coord& patch) {
        return kActivation == Activation::gelu && e.bias ? load_pack<kWide>(e.bias + patch.col) : Bf16x8{};
    };
    Bf16x8 next_bias = bias_at(patches.first());
    patches.for_each(shared, is_fp8(kType) ? e.scales.inverses() : 0, [&](const auto& item) {
        const Bf16x8 bias = next_bias;
        next_bias = bias_at(item.next);
        auto patch = writer.begin(item.corner, item.is_inside);
#pragma unroll
        for (int r = 0; r < kPatchRows; ++r) {
            ActivationInput<kActivation> x;
#pragma unroll
            for (int part = 0; part < kParts<kActivation>; ++part)
                x.parts[part] = kActivation == Activation::gelu ? item.y[part][r] + bias : item.y[part][r];
            x_writer.put(x_writer.begin(item.corner, item.is_inside), r, x.parts[0]);
            Floats<kWide> result = x.result();
            if constexpr (is_gated(kActivation) && is_fp8(kOut)) {
                const Bf16x8 kept = Bf16x8::rounding(result);
                result_writer.put(result_writer.begin(item.corner, item.is_inside), r, kept);
                result = kept.floats();
            }
            writer.put(patch, r, result * writer.factor());
            if (r + 1 == kHalfPatch) keep_order();
        }
        writer.end(patch);
    });
    writer.finish();
}

// y is the gradient of activation(x), and `out` that of x. A GELU's is summed too, band by band.
template <DType kType, Activation kActivation, DType kOut = kType>
struct GradientEpilogue : PatchEpilogue<kType, kOut> {
    float* partials;
};

// A patch of x is prefetched into the L2 cache two iterations early; any sooner, and the stores would evict
// it. Each half of it is loaded as soon as the patch before has freed its registers.
template <class Shared, DType kType, Activation kActivation, DType kOut>
__device__ void finish_tiles(Shared& shared, GemmShape shape,
                             const GradientEpilogue<kType, kActivation, kOut>& e, int warp) {
    using Writer = WriterOf<kOut>;
    const PatchIterator<GradientEpilogue<kType, kActivation, kOut>> patches(shared.schedule, shape, warp);
    Writer writer{e.out};
    ActivationInput<kActivation> x[kPatchRows];
    const auto fetch = [&](const Coord& patch, int first_row) {
#pragma unroll
        for (int r = first_row; r < first_row + kHalfPatch; ++r)
            x[r] = ActivationInput<kActivation>::at(e.x, e.result, patch.row + r, patch.col);
    };
    fetch(patches.first(), 0);
    fetch(patches.first(), kHalfPatch);
    patches.for_each(shared, is_fp8(kType) ? e.scales.inverses(writer.factor()) : 0, [&](const auto& item) {
#pragma unroll
        for (int part = 0; part < kParts<kActivation>; ++part) {
            prefetch_to_l2(static_cast<bf16*>((part == 0 ? e.x : e.result).data) +
                           (item.after_next.row + lane_id() % kPatchRows) * e.x.cols + item.after_next.col);
        }
        GradientPatch<kActivation, Writer> patch(writer, item.corner, item.is_inside, shape.cols);
#pragma unroll
        for (int r = 0; r < kPatchRows; ++r) {
            patch.put(r, item.y[0][r].floats(), x[r]);
            if ((r + 1) % kHalfPatch != 0) continue;
            fetch(item.next, r + 1 - kHalfPatch);
            keep_order();
        }
        const Floats<kWide> sums = patch.end();
        if constexpr (kActivation == Activation::gelu)
            write_band_sums(e.partials, patches.extent(), item.corner, sums);
    });
    writer.finish();
}

}  // namespace llmc::cuda::sm90
