// The kernels that make FP8 matrices from BF16 ones, each together with the arithmetic that comes before the
// rounding. fp8_patch.cuh says which thread owns what. Only the norm's warps wait for each other.
#pragma once

#include "llmc/cuda/blas.cuh"
#include "llmc/cuda/column_sums.cuh"
#include "llmc/cuda/fp8_patch.cuh"
#include "llmc/cuda/norm.cuh"
#include "llmc/cuda/swiglu.cuh"

namespace llmc::cuda {

__device__ inline Floats<kWide> pack_at(const Tensor& x, int64_t row, int64_t col) {
    return load<kWide>(elements<bf16>(x, row, col));
}

template <DType kType, Activation kActivation>
__global__ void quantize_kernel(Quantize op, Extent extent) {
    await_previous_kernel();
    const Place patch = own_patch(extent);
    const auto activated = [&](int64_t row) {
        const Floats<kWide> x = pack_at(op.x, row, patch.col);
        if constexpr (kActivation == Activation::gelu) {
            return gelu<bf16>(x);
        } else if constexpr (kActivation == Activation::swiglu) {
            return gated<bf16>(x, pack_at(op.x, row, extent.cols + patch.col));
        } else {
            return x;
        }
    };
    raise_peak(op.out, extent.holds(patch) ? round_patch<kType>(op.out, patch, activated) : 0);
}

constexpr int kMostBandWarps = 16;

// A block for each band of 64 rows, from the last to the first as in norm.cuh. Its warps take a row each for
// the statistics, meet at one barrier, and take a tile each, which the caches still hold.
template <bool kRms>
__global__ void __launch_bounds__(32 * kMostBandWarps) quantize_norm_kernel(Fp8Matrix out, Norm op) {
    __shared__ Floats<2> stats[kTileSide];
    await_previous_kernel();
    const Extent extent{op.x.rows, op.x.cols};
    const int64_t band = gridDim.x - 1 - blockIdx.x, top = band * kTileSide;
    const int warp = threadIdx.x / 32, warps = blockDim.x / 32;
    for (int r = warp; r < kTileSide && top + r < extent.rows; r += warps) {
        const Floats<2> of_row = row_stats<bf16, kWide, kRms>(op, top + r);
        if (lane_id() == 0) stats[r] = of_row;
    }
    __syncthreads();

    float peak = 0;
    for (int tile = warp; tile < extent.tiles_across(); tile += warps) {
        const Place patch = patch_in_tile(band, tile);
        if (!extent.holds(patch)) continue;
        const Floats<kWide> weight = pack_at(op.weight, 0, patch.col);
        const Floats<kWide> bias = op.bias.data ? pack_at(op.bias, 0, patch.col) : Floats<kWide>{};
        const auto normed = [&](int64_t row) {
            return normalized(pack_at(op.x, row, patch.col), stats[row - top], weight, bias);
        };
        peak = fmaxf(peak, round_patch<DType::e4m3>(out, patch, normed));
    }
    raise_peak(out, peak);
}

// partials (bands, cols): the column sums of each band of d_x.
static __global__ void quantize_gelu_gradient_kernel(QuantizeGradient op, float* partials) {
    await_previous_kernel();
    const Extent extent{op.x.rows, op.x.cols};
    const Place patch = own_patch(extent);
    Floats<kWide> sums{};
    const auto d_x = [&](int64_t row) {
        const Floats<kWide> values =
            gelu_backward<bf16>(pack_at(op.d_out, row, patch.col), pack_at(op.x, row, patch.col));
        sums += values;
        return values;
    };
    raise_peak(op.d_x, extent.holds(patch) ? round_patch<DType::e5m2>(op.d_x, patch, d_x) : 0);
    for (int distance = kPatchesAcross; distance < 32; distance *= 2) {
#pragma unroll
        for (int i = 0; i < kWide; ++i) sums[i] += __shfl_xor_sync(kAllLanes, sums[i], distance);
    }
    if (lane_id() < kPatchesAcross && extent.holds(patch))
        store(partials + patch.row / kTileSide * extent.cols + patch.col, sums);
}

// A patch lies among the gates or among what they gate.
static __global__ void quantize_swiglu_gradient_kernel(QuantizeGradient op) {
    await_previous_kernel();
    const Extent extent{op.x.rows, op.x.cols};
    const Place patch = own_patch(extent);
    const int64_t width = op.d_out.cols, col = patch.col < width ? patch.col : patch.col - width;
    const auto gradients = [&](int64_t row) {
        return gated_backward<bf16>(pack_at(op.d_out, row, col), pack_at(op.x, row, col),
                                    pack_at(op.x, row, width + col));
    };
    const auto d_gate = [&](int64_t row) { return gradients(row).d_gate; };
    const auto d_up = [&](int64_t row) { return gradients(row).d_up; };
    raise_peak(op.d_x, !extent.holds(patch) ? 0
                       : patch.col < width  ? round_patch<DType::e5m2>(op.d_x, patch, d_gate)
                                            : round_patch<DType::e5m2>(op.d_x, patch, d_up));
}

inline void quantize(const Queue& queue, const Quantize& op) {
    const auto kernel = op.activation == Activation::gelu ? quantize_kernel<DType::e4m3, Activation::gelu>
                        : op.activation == Activation::swiglu
                            ? quantize_kernel<DType::e4m3, Activation::swiglu>
                        : op.out.dtype() == DType::e4m3 ? quantize_kernel<DType::e4m3, Activation::none>
                                                        : quantize_kernel<DType::e5m2, Activation::none>;
    const Extent extent{op.out.rows(), op.out.cols()};
    launch(queue, kernel, warp_per_tile(extent), op, extent);
}

inline void quantize_norm(const Queue& queue, const QuantizeNorm& op) {
    const Extent extent{op.out.rows(), op.out.cols()};
    const int64_t tiles_each = ceil_div(extent.tiles_across(), kMostBandWarps);
    launch(queue, op.norm.is_rms ? quantize_norm_kernel<true> : quantize_norm_kernel<false>,
           {dim3(extent.bands()), dim3(32 * ceil_div(extent.tiles_across(), tiles_each))}, op.out, op.norm);
}

inline void quantize_gradient(Queue queue, const QuantizeGradient& op) {
    const Extent extent{op.x.rows, op.x.cols};
    if (op.activation == Activation::swiglu)
        return launch(queue, quantize_swiglu_gradient_kernel, warp_per_tile(extent), op);
    float* partials = queue.take<float>(extent.bands() * extent.cols);
    launch(queue, quantize_gelu_gradient_kernel, warp_per_tile(extent), op, partials);
    if (op.d_bias)
        add_bands(queue, {op.d_bias.as<float>()}, partials, extent.bands(), extent.cols, op.accumulate);
}

inline void fp8_product(const Queue& queue, Blas& blas, const Fp8Product& op) {
    static_assert(offsetof(Fp8Scale, inverse) == 0);
    blas.multiply(queue.stream, {.out = op.out,
                                 .a = op.a.values,
                                 .b = op.b.values,
                                 .transpose_b = true,
                                 .bias = op.bias,
                                 .addend = op.addend,
                                 .a_scale = op.a.scale.as<float>(),
                                 .b_scale = op.b.scale.as<float>()});
}

}  // namespace llmc::cuda
