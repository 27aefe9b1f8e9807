// Work on a matrix in patches, and the activations as such work sees them.
//
// A thread owns a patch of 8 rows and 8 columns, which it can transpose in its registers. A warp owns a tile
// of 4 x 8 patches, so its runs of bytes fill whole sectors of memory in either direction.
#pragma once

#include "llmc/cuda/math.cuh"
#include "llmc/cuda/reduce.cuh"
#include "llmc/ops/ops.h"

namespace llmc::cuda {

constexpr int kPatchRows = 8;
constexpr int kPatchesAcross = 8;
constexpr int kBandRows = 32 / kPatchesAcross * kPatchRows;  // a band is a row of tiles
constexpr int kTileCols = kPatchesAcross * kWide;

struct Extent {
    int64_t rows;
    int64_t cols;

    __host__ __device__ int64_t bands() const { return (rows + kBandRows - 1) / kBandRows; }
    __host__ __device__ int64_t tiles_across() const { return (cols + kTileCols - 1) / kTileCols; }
    __device__ bool holds(const Coord& patch) const { return patch.row < rows && patch.col < cols; }
};

// The corner of this thread's patch.
__device__ inline Coord patch_in_tile(int64_t band, int64_t tile) {
    return {band * kBandRows + lane_id() / kPatchesAcross * kPatchRows,
            tile * kTileCols + lane_id() % kPatchesAcross * kWide};
}

inline Grid warp_per_tile(const Extent& extent) {
    return flat_grid(extent.bands() * extent.tiles_across() * 32);
}

// Under `warp_per_tile`.
__device__ inline Coord own_patch(const Extent& extent) {
    const int64_t warp = flat_thread() / 32;
    return patch_in_tile(warp / extent.tiles_across(), warp % extent.tiles_across());
}

// For all lanes of a warp. Adds up the column sums of its patches, into partials (bands, cols).
__device__ inline void write_band_sums(float* partials, const Extent& extent, const Coord& patch,
                                       Floats<kWide> sums) {
    for (int distance = kPatchesAcross; distance < 32; distance *= 2) {
#pragma unroll
        for (int i = 0; i < kWide; ++i) sums[i] += __shfl_xor_sync(kAllLanes, sums[i], distance);
    }
    if (lane_id() < kPatchesAcross && extent.holds(patch))
        store(partials + patch.row / kBandRows * extent.cols + patch.col, sums);
}

// Calls `body.operator()<kActivation>()`.
template <class Body>
void with_activation(Activation activation, const Body& body) {
    if (activation == Activation::gelu) body.template operator()<Activation::gelu>();
    if (activation == Activation::swiglu) body.template operator()<Activation::swiglu>();
    if (activation == Activation::geglu) body.template operator()<Activation::geglu>();
}

template <Activation kActivation>
constexpr int kParts = is_gated(kActivation) ? 2 : 1;

// What an activation takes in for eight neighbouring results. A gated one's second part is up, or in the
// backward pass the result.
template <Activation kActivation>
struct ActivationInput {
    Pack<bf16, kWide> parts[kParts<kActivation>];

    __device__ static ActivationInput at(const Tensor& first, const Tensor& second, int64_t row,
                                         int64_t col) {
        ActivationInput input;
#pragma unroll
        for (int part = 0; part < kParts<kActivation>; ++part)
            input.parts[part] = load_pack<kWide>(static_cast<bf16*>((part == 0 ? first : second).data) +
                                                 row * first.cols + col);
        return input;
    }

    __device__ Floats<kWide> result() const {
        if constexpr (kActivation == Activation::gelu) return gelu<bf16>(parts[0].floats());
        if constexpr (is_gated(kActivation))
            return gated<bf16, kActivation>(parts[0].floats(), parts[1].floats());
        return parts[0].floats();
    }
};

// A patch of the gradient of an activation's input, on its way to a writer. `width` is that of one part.
template <Activation kActivation, class Writer>
class GradientPatch {
public:
    __device__ GradientPatch(Writer& writer, const Coord& corner, bool is_inside, int64_t width)
        : writer_(writer),
          parts_{writer.begin(corner, is_inside), writer.begin({corner.row, width + corner.col}, is_inside)} {
    }

    // `d_result` is already multiplied by the writer's factor.
    __device__ void put(int r, const Floats<kWide>& d_result, const ActivationInput<kActivation>& x) {
        if constexpr (kActivation == Activation::gelu) {
            const Floats<kWide> d_x = gelu_backward<bf16>(d_result, x.parts[0].floats());
            writer_.put(parts_[0], r, d_x);
            sums_ += d_x;
        } else {
            const auto [d_gate, d_up] =
                gated_backward<bf16, kActivation>(d_result, x.parts[0].floats(), x.parts[1].floats());
            writer_.put(parts_[0], r, d_gate);
            writer_.put(parts_[1], r, d_up);
        }
    }

    // Returns the column sums, if the activation is a GELU.
    __device__ Floats<kWide> end() {
#pragma unroll
        for (int part = 0; part < kParts<kActivation>; ++part) writer_.end(parts_[part]);
        return sums_ * writer_.inverse();
    }

private:
    Writer& writer_;
    typename Writer::Patch parts_[2];
    Floats<kWide> sums_{};
};

}  // namespace llmc::cuda
