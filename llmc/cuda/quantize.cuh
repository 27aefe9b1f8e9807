// The kernels that make FP8 matrices from BF16 ones, each together with the arithmetic that comes before the
// rounding. patch.cuh says which thread owns what. Only the norm's warps wait for each other.
#pragma once

#include "llmc/cuda/fp8_patch.cuh"
#include "llmc/cuda/norm.cuh"

namespace llmc::cuda {

template <DType kType, Activation kActivation>
__global__ void quantize_kernel(Quantize op, Extent extent) {
    await_previous_kernel();
    const Place corner = own_patch(extent);
    Fp8Writer<kType> writer(op.out);
    if (extent.holds(corner)) {
        auto patch = writer.begin(corner, true);
#pragma unroll
        for (int r = 0; r < kPatchRows; ++r)
            writer.put(patch, r,
                       ActivationInput<kActivation>::at(op.x, corner.row + r, corner.col).result() *
                           writer.factor());
        writer.end(patch);
    }
    writer.finish();
}

constexpr int kBandNormWarps = 16;

// A block for each band, from the last to the first as in norm.cuh. Its warps take a row at a time.
template <bool kRms>
__global__ void __launch_bounds__(32 * kBandNormWarps) quantize_norm_kernel(Fp8Matrix out, Norm op) {
    await_previous_kernel();
    const Extent extent{op.x.rows, op.x.cols};
    const int band = gridDim.x - 1 - blockIdx.x, warp = threadIdx.x / 32;
    const int end = min(extent.rows, int64_t{band + 1} * kBandRows);
    Fp8Writer<DType::e4m3> writer(out);
    for (int row = band * kBandRows + warp; row < end; row += kBandNormWarps) {
        if (row + kBandNormWarps < end) {
            for (int col = lane_id() * 64; col < extent.cols; col += 32 * 64)
                prefetch_to_l2(elements<bf16>(op.x, row + kBandNormWarps, col));
        }
        normalize_row<bf16, kWide, kRms>(op, row, [&](int col, const Floats<kWide>& values) {
            writer.write_pack(row, col, values * writer.factor());
        });
    }
    writer.finish();
    transpose_band(out, band, 0, extent.cols);
}

void quantize(const Queue& queue, const Quantize& op) {
    const auto kernel = op.activation == Activation::gelu ? quantize_kernel<DType::e4m3, Activation::gelu>
                        : op.activation == Activation::swiglu
                            ? quantize_kernel<DType::e4m3, Activation::swiglu>
                        : op.out.dtype() == DType::e4m3 ? quantize_kernel<DType::e4m3, Activation::none>
                                                        : quantize_kernel<DType::e5m2, Activation::none>;
    const Extent extent{op.out.rows(), op.out.cols()};
    launch(queue, kernel, warp_per_tile(extent), op, extent);
}

void quantize_norm(const Queue& queue, const QuantizeNorm& op) {
    const Extent extent{op.out.rows(), op.out.cols()};
    launch(queue, op.norm.is_rms ? quantize_norm_kernel<true> : quantize_norm_kernel<false>,
           {dim3(extent.bands()), 32 * kBandNormWarps}, op.out, op.norm);
}

}  // namespace llmc::cuda
