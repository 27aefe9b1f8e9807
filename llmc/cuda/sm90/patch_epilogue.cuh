// How gemm.cuh's epilogue warps finish a tile patch by patch (see patch.cuh). That lets them write FP8 in
// both layouts, and meet a SwiGLU's gates together with what they gate. The result has the type of `a`.
#pragma once

#include "llmc/cuda/fp8_patch.cuh"
#include "llmc/cuda/sm90/gemm.cuh"

namespace llmc::cuda::sm90 {

// Stands in for an Fp8Writer.
struct Bf16Writer {
    struct Patch {
        bf16* corner;
        bool is_wanted;
    };

    const Tensor& out;

    __device__ static float factor() { return 1; }
    __device__ static float inverse() { return 1; }
    __device__ Patch begin(const Place& corner, bool is_wanted) const {
        return {elements<bf16>(out, corner.row, corner.col), is_wanted};
    }
    __device__ void put(const Patch& patch, int r, const Eight& values) const {
        stream_pack_if(patch.is_wanted, patch.corner + r * out.cols, values);
    }
    __device__ void put(const Patch& patch, int r, const Floats<kWide>& values) const {
        put(patch, r, Eight::rounding(values));
    }
    __device__ void end(const Patch& /*patch*/) const {}
    __device__ void finish() const {}
};

template <DType kType>
using WriterOf = std::conditional_t<kType == DType::bf16, Bf16Writer, Fp8Writer<kType>>;
template <DType kType>
using MatrixOf = std::conditional_t<kType == DType::bf16, Tensor, Fp8Matrix>;

constexpr int kHalfPatch = kPatchRows / 2;

template <DType kType>
struct PatchEpilogue : Epilogue {
    static constexpr DType kTypeOfA = kType;
    MatrixOf<kType> out;
    Tensor x;  // the activation's input
    OperandScales scales;
};

// The patches that one lane finishes. A block's tile is 8 or 16 warp-sized ones, which the warps take in
// turn. The turns run on from one tile into the next, so that all warps have as much to do.
template <class E>
class PatchWalk {
public:
    static constexpr int kHalves = E::kPairsHalves ? 2 : 1;

    struct Stop {
        Place corner;
        bool is_inside;
        Place next;  // for loading ahead, as is the one after it. Both are kept inside the matrix
        Place after_next;
        Eight y[kHalves][kPatchRows];
    };

    __device__ PatchWalk(GemmShape shape, int warp) : shape_(shape), warp_(warp) {}

    __device__ Extent extent() const { return {shape_.rows, shape_.cols / kHalves}; }
    __device__ Place first() const { return kept_inside(locate(shape_.corner(blockIdx.x / 2), warp_)); }

    // `factors` multiplies y if the operands are FP8.
    template <class Shared, class Work>
    __device__ void for_each(Shared& shared, uint32_t factors, const Work& work) const {
        Ring<1>::Place next;
        Corner following = shape_.corner(blockIdx.x / 2);
        for (int index = blockIdx.x / 2, turn = warp_; index < shape_.pairs(); turn -= kTurns) {
            const Corner tile = following;
            if ((index += gridDim.x / 2) < shape_.pairs()) following = shape_.corner(index);
            const auto ahead = [&](int later) {
                return kept_inside(locate(later < kTurns ? tile : following, later % kTurns));
            };
            const auto place = next.advance();
            shared.handover.await_full(place);
#pragma unroll 1
            for (; turn < kTurns; turn += kEpilogueWarps) {
                Stop stop{.corner = locate(tile, turn),
                          .next = ahead(turn + kEpilogueWarps),
                          .after_next = ahead(turn + 2 * kEpilogueWarps)};
                stop.is_inside = extent().holds(stop.corner);
                const Place within = locate({0, 0}, turn);
#pragma unroll
                for (int i = 0; i < kHalves * kPatchRows; ++i) {
                    const int half = i / kPatchRows, r = i % kPatchRows,
                              chunk = (half * kGemmCols / 2 + within.col) / kWide;
                    stop.y[half][r] = load_shared_pack(shared_address(shared.y[within.row]) +
                                                       swizzled(r, chunk, sizeof shared.y[0]));
                    if constexpr (E::kTypeOfA != DType::bf16) stop.y[half][r] = stop.y[half][r] * factors;
                }
                if (turn + kEpilogueWarps >= kTurns) shared.handover.release(place);
                work(stop);
            }
        }
    }

private:
    static constexpr int kAcross = kGemmCols / kHalves / kTileCols;
    static constexpr int kTurns = kGemmRows / kBandRows * kAcross;

    __device__ static Place locate(Corner tile, unsigned turn) {
        const Place within = patch_in_tile(turn / kAcross, turn % kAcross);
        return {tile.row + static_cast<int>(within.row), tile.col / kHalves + static_cast<int>(within.col)};
    }
    __device__ Place kept_inside(const Place& patch) const {
        return {min(static_cast<int>(patch.row), shape_.rows - kPatchRows),
                min(static_cast<int>(patch.col), shape_.cols / kHalves - kWide)};
    }

    GemmShape shape_;
    int warp_;
};

// x = y + bias, and out = activation(x). That is taken of the rounded x, which is all that backward will
// have.
template <DType kType, Activation kActivation>
struct ActivationEpilogue : PatchEpilogue<kType> {
    static constexpr bool kPairsHalves = kActivation == Activation::swiglu;
    const bf16* bias;  // optional, and only for a GELU
};

template <class Shared, DType kType, Activation kActivation>
__device__ void finish_tiles(Shared& shared, GemmShape shape, const ActivationEpilogue<kType, kActivation>& e,
                             int warp) {
    const PatchWalk<ActivationEpilogue<kType, kActivation>> walk(shape, warp);
    WriterOf<kType> writer{e.out};
    const Bf16Writer keeper{e.x};
    const auto bias_at = [&](const Place& patch) {
        return kActivation == Activation::gelu && e.bias ? load_pack<kWide>(e.bias + patch.col) : Eight{};
    };
    Eight next_bias = bias_at(walk.first());
    walk.for_each(shared, is_fp8(kType) ? e.scales.inverses() : 0, [&](const auto& stop) {
        const Eight bias = next_bias;
        next_bias = bias_at(stop.next);
        auto patch = writer.begin(stop.corner, stop.is_inside);
#pragma unroll
        for (int r = 0; r < kPatchRows; ++r) {
            ActivationInput<kActivation> x;
#pragma unroll
            for (int part = 0; part < kParts<kActivation>; ++part) {
                const Place corner{stop.corner.row, part * walk.extent().cols + stop.corner.col};
                x.parts[part] = kActivation == Activation::gelu ? stop.y[part][r] + bias : stop.y[part][r];
                keeper.put(keeper.begin(corner, stop.is_inside), r, x.parts[part]);
            }
            writer.put(patch, r, x.result() * writer.factor());
            if (r + 1 == kHalfPatch) keep_order();
        }
        writer.end(patch);
    });
    writer.finish();
}

// y is the gradient of activation(x), and `out` that of x. A GELU's is summed too, band by band.
template <DType kType, Activation kActivation>
struct GradientEpilogue : PatchEpilogue<kType> {
    float* partials;
};

// A patch of x is called into the L2 cache two turns early; any sooner, and the stores would evict it. Each
// half of it is loaded as soon as the patch before has freed its registers.
template <class Shared, DType kType, Activation kActivation>
__device__ void finish_tiles(Shared& shared, GemmShape shape, const GradientEpilogue<kType, kActivation>& e,
                             int warp) {
    const PatchWalk<GradientEpilogue<kType, kActivation>> walk(shape, warp);
    WriterOf<kType> writer{e.out};
    ActivationInput<kActivation> x[kPatchRows];
    const auto fetch = [&](const Place& patch, int first_row) {
#pragma unroll
        for (int r = first_row; r < first_row + kHalfPatch; ++r)
            x[r] = ActivationInput<kActivation>::at(e.x, patch.row + r, patch.col);
    };
    fetch(walk.first(), 0);
    fetch(walk.first(), kHalfPatch);
    walk.for_each(shared, is_fp8(kType) ? e.scales.inverses(writer.factor()) : 0, [&](const auto& stop) {
#pragma unroll
        for (int part = 0; part < kParts<kActivation>; ++part) {
            prefetch_to_l2(elements<bf16>(e.x, stop.after_next.row + lane_id() % kPatchRows,
                                          part * shape.cols + stop.after_next.col));
        }
        GradientPatch<kActivation, WriterOf<kType>> patch(writer, stop.corner, stop.is_inside, shape.cols);
#pragma unroll
        for (int r = 0; r < kPatchRows; ++r) {
            patch.put(r, stop.y[0][r].floats(), x[r]);
            if ((r + 1) % kHalfPatch != 0) continue;
            fetch(stop.next, r + 1 - kHalfPatch);
            keep_order();
        }
        const Floats<kWide> sums = patch.end();
        if constexpr (kActivation == Activation::gelu)
            write_band_sums(e.partials, walk.extent(), stop.corner, sums);
    });
    writer.finish();
}

}  // namespace llmc::cuda::sm90
