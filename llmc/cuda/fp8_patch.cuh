// Quantizing patches of a matrix to FP8 and writing both their layouts, without shared memory.
#pragma once

#include "llmc/cuda/patch.cuh"

namespace llmc::cuda {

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

// A patch's bytes. They are stored to be evicted first, which leaves the L2 cache to a GEMM's operands.
template <int kRows = kPatchRows>
struct PatchCodes {
    static_assert(kRows == 4 || kRows == 8);
    uint32_t halves[2][kRows];  // the left and the right four columns

    __device__ static PatchCodes at(const Tensor& values, const Coord& patch) {
        PatchCodes codes;
#pragma unroll
        for (int r = 0; r < kRows; ++r)
            codes.set_row(
                r, *reinterpret_cast<const uint2*>(elements<uint8_t>(values, patch.row + r, patch.col)));
        return codes;
    }

    __device__ void set_row(int r, uint2 row) {
        halves[0][r] = row.x;
        halves[1][r] = row.y;
    }

    __device__ void write(const Tensor& values, const Coord& patch) const {
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
            __stcs(reinterpret_cast<uint2*>(elements<uint8_t>(values, patch.row + r, patch.col)),
                   uint2{halves[0][r], halves[1][r]});
        }
    }

    __device__ void write_transposed(const Tensor& transposed, const Coord& patch) const {
#pragma unroll
        for (int c = 0; c < kWide; ++c) {
            void* column = elements<uint8_t>(transposed, patch.col + c, patch.row);
            const uint32_t top = gather_bytes(halves[c / 4], c % 4);
            if constexpr (kRows == 4) {
                __stcs(static_cast<uint32_t*>(column), top);
            } else {
                __stcs(static_cast<uint2*>(column), uint2{top, gather_bytes(halves[c / 4] + 4, c % 4)});
            }
        }
    }
};

// For a warp, once some columns of a band's values have been written by rows. It reads one tile of those back
// from the cache, and transposes it.
__device__ inline void transpose_tile(const Fp8Matrix& out, int band, int tile, int first_col, int cols) {
    Coord patch = patch_in_tile(band, tile);
    if (!Extent{out.values.rows, cols}.holds(patch)) return;
    patch.col += first_col;
    PatchCodes<>::at(out.values, patch).write_transposed(out.transposed, patch);
}

// For the whole block that wrote them. Its warps meet at a barrier, and then take the tiles in turn.
__device__ inline void transpose_band(const Fp8Matrix& out, int band, int first_col, int cols) {
    __syncthreads();
    for (int tile = threadIdx.x / 32; tile * kTileCols < cols; tile += blockDim.x / 32)
        transpose_tile(out, band, tile, first_col, cols);
}

// One thread's part in making an FP8 matrix. A patch is `begin`, `put` for each row, and `end`, which alone
// stores: so a caller's loads can all be in flight together. All lanes of a warp call `finish` together.
template <DType kType, int kRows = kPatchRows>
class Fp8Writer {
public:
    struct Patch {
        Coord corner;
        bool is_inside;
        float amax;
        PatchCodes<kRows> codes;
    };

    __device__ explicit Fp8Writer(const Fp8Matrix& out)
        : out_(out), factor_(scale().factor), inverse_(scale().inverse) {}

    // Values come already multiplied by this, since a caller may get that for nothing.
    __device__ float factor() const { return factor_; }
    __device__ float inverse() const { return inverse_; }

    __device__ Patch begin(const Coord& corner, bool is_inside) const { return {corner, is_inside}; }
    __device__ void put(Patch& patch, int r, const Floats<kWide>& values) const {
        patch.codes.set_row(r, quantized(values, patch.amax));
    }
    __device__ void end(const Patch& patch) {
        if (!patch.is_inside) return;
        amax_ = fmaxf(amax_, patch.amax);
        if (out_.values.data) patch.codes.write(out_.values, patch.corner);
        if (out_.transposed.data) patch.codes.write_transposed(out_.transposed, patch.corner);
    }

    // For a caller that goes by rows, and transposes later.
    __device__ void write_pack(int64_t row, int64_t col, const Floats<kWide>& values) {
        *reinterpret_cast<uint2*>(elements<uint8_t>(out_.values, row, col)) = quantized(values, amax_);
    }

    // A maximum does not depend on order, so the atomic costs no determinism.
    __device__ void finish() const {
        const float amax = warp_max(amax_) * inverse_;
        // Floats that are not negative order like their bits. Looking first spares most warps the atomic.
        if (lane_id() == 0 && amax > __ldcg(&scale().amax))
            atomicMax(reinterpret_cast<unsigned*>(&scale().amax), __float_as_uint(amax));
    }

private:
    __device__ Fp8Scale& scale() const { return *static_cast<Fp8Scale*>(out_.scale.data); }

    __device__ static uint2 quantized(const Floats<kWide>& x, float& amax) {
#pragma unroll
        for (int i = 0; i < kWide; ++i) amax = fmaxf(amax, fabsf(x[i]));
        return {fp8_pair<kType>(x[0], x[1]) | fp8_pair<kType>(x[2], x[3]) << 16,
                fp8_pair<kType>(x[4], x[5]) | fp8_pair<kType>(x[6], x[7]) << 16};
    }

    const Fp8Matrix& out_;
    float factor_;
    float inverse_;
    float amax_ = 0;
};

// Takes a writer's place in a kernel that quantizes nothing.
struct NoWriter {
    __device__ explicit NoWriter(const Fp8Matrix& /*out*/) {}
    __device__ void finish() const {}
};

template <bool kQuantizes>
using GradientWriter = std::conditional_t<kQuantizes, Fp8Writer<DType::e5m2>, NoWriter>;

}  // namespace llmc::cuda
