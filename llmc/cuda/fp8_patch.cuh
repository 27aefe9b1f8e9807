// Rounding a matrix to FP8 and writing both its layouts, without shared memory.
//
// A thread owns a patch of 16 rows and 8 columns, and transposes it in its registers. A warp owns a tile of
// 4 x 8 patches, so it reads runs of 128 bytes and writes runs of 64 in either layout.
#pragma once

#include "llmc/cuda/queue.cuh"
#include "llmc/cuda/reduce.cuh"
#include "llmc/ops/fp8_ops.h"

namespace llmc::cuda {

constexpr int kPatchRows = kFp8Granule;
constexpr int kPatchesAcross = 8;
constexpr int kTileSide = kPatchesAcross * kWide;

struct Extent {
    int64_t rows;
    int64_t cols;

    __host__ __device__ int64_t bands() const { return (rows + kTileSide - 1) / kTileSide; }
    __host__ __device__ int64_t tiles_across() const { return (cols + kTileSide - 1) / kTileSide; }
    __device__ bool holds(const Place& patch) const { return patch.row < rows && patch.col < cols; }
};

// The corner of this thread's patch.
__device__ inline Place patch_in_tile(int64_t band, int64_t tile) {
    return {band * kTileSide + lane_id() / kPatchesAcross * kPatchRows,
            tile * kTileSide + lane_id() % kPatchesAcross * kWide};
}

inline Grid warp_per_tile(const Extent& extent) {
    return flat_grid(extent.bands() * extent.tiles_across() * 32);
}

// Under `warp_per_tile`.
__device__ inline Place own_patch(const Extent& extent) {
    const int64_t warp = flat_thread() / 32;
    return patch_in_tile(warp / extent.tiles_across(), warp % extent.tiles_across());
}

// Two values rounded to nearest, `low` at the lower address. What is too large becomes the largest value.
template <DType kType>
__device__ uint32_t fp8_pair(float low, float high) {
    uint16_t pair = 0;
#if __CUDA_ARCH__ >= 890
    if constexpr (kType == DType::e4m3) {
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    } else {
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    }
#else
    __trap();  // choose_precision refuses FP8 here
#endif
    return pair;
}

// Byte `which` of each of four words.
__device__ inline uint32_t gather_bytes(const uint32_t* words, int which) {
    // A selector's digits name bytes: 0 to 3 of the first word, 4 to 7 of the second. Two neighbouring
    // columns share the first two permutations.
    const uint32_t interleave = which < 2 ? 0x5140 : 0x7362, join = which % 2 == 0 ? 0x5410 : 0x7632;
    return __byte_perm(__byte_perm(words[0], words[1], interleave),
                       __byte_perm(words[2], words[3], interleave), join);
}

// Rounds and writes the patch whose row r is `values_in(r)`. Returns its largest magnitude.
template <DType kType, class Values>
__device__ float round_patch(const Fp8Matrix& out, const Place& patch, const Values& values_in) {
    const float factor = static_cast<const Fp8Scale*>(out.scale.data)->factor;
    float peak = 0;
    uint32_t codes[2][kPatchRows];  // the left and the right four columns
    // Nothing is stored in this loop, so all its loads can be in flight together.
#pragma unroll
    for (int r = 0; r < kPatchRows; ++r) {
        const Floats<kWide> values = values_in(patch.row + r), scaled = values * factor;
#pragma unroll
        for (int i = 0; i < kWide; ++i) peak = fmaxf(peak, fabsf(values[i]));
#pragma unroll
        for (int i = 0; i < kWide; i += 4) {
            codes[i / 4][r] = fp8_pair<kType>(scaled[i], scaled[i + 1]) |
                              fp8_pair<kType>(scaled[i + 2], scaled[i + 3]) << 16;
        }
    }
    if (out.values.data) {
#pragma unroll
        for (int r = 0; r < kPatchRows; ++r) {
            *reinterpret_cast<uint2*>(elements<uint8_t>(out.values, patch.row + r, patch.col)) = {
                codes[0][r], codes[1][r]};
        }
    }
    if (out.transposed.data) {
#pragma unroll
        for (int c = 0; c < kWide; ++c) {
            const uint32_t* half = codes[c / 4];
            *reinterpret_cast<uint4*>(elements<uint8_t>(out.transposed, patch.col + c, patch.row)) = {
                gather_bytes(half, c % 4), gather_bytes(half + 4, c % 4), gather_bytes(half + 8, c % 4),
                gather_bytes(half + 12, c % 4)};
        }
    }
    return peak;
}

// For all lanes of a warp. A maximum does not depend on order, so the atomic costs no determinism.
__device__ inline void raise_peak(const Fp8Matrix& out, float peak) {
    peak = warp_max(peak);
    float* recorded = &static_cast<Fp8Scale*>(out.scale.data)->peak;
    // Floats that are not negative order like their bits. Looking first spares most warps the atomic.
    if (lane_id() == 0 && peak > __ldcg(recorded))
        atomicMax(reinterpret_cast<unsigned*>(recorded), __float_as_uint(peak));
}

}  // namespace llmc::cuda
