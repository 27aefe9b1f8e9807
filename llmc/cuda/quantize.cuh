// Quantizes a BF16 matrix to FP8, after a GELU if there is one. A thread owns a patch (see patch.cuh),
// and shares nothing.
#pragma once

#include "llmc/cuda/fp8_patch.cuh"

namespace llmc::cuda {

template <DType kType, Activation kActivation>
__global__ void quantize_kernel(Quantize op, Extent extent) {
    await_previous_kernel();
    const Coord corner = own_patch(extent);
    Fp8Writer<kType> writer(op.out);
    if (extent.holds(corner)) {
        auto patch = writer.begin(corner, true);
#pragma unroll
        for (int r = 0; r < kPatchRows; ++r)
            writer.put(patch, r,
                       ActivationInput<kActivation>::at(op.x, {}, corner.row + r, corner.col).result() *
                           writer.factor());
        writer.end(patch);
    }
    writer.finish();
}

template <DType kType, Activation kActivation = Activation::none>
void launch_quantize(const Queue& queue, const Quantize& op) {
    const Extent extent{op.out.rows(), op.out.cols()};
    launch(queue, quantize_kernel<kType, kActivation>, warp_per_tile(extent), op, extent);
}

// Blocks take interleaved packs. A maximum does not depend on order, so the atomic costs no determinism.
static __global__ void amax_kernel(Fp8Scale* scale, Tensor x) {
    await_previous_kernel();
    float amax = 0;
#pragma unroll 4
    for (int64_t at = flat_thread() * kWide; at < x.rows * x.cols;
         at += int64_t{gridDim.x} * blockDim.x * kWide) {
        const Floats<kWide> values = load<kWide>(elements<bf16>(x) + at);
#pragma unroll
        for (int i = 0; i < kWide; ++i) amax = fmaxf(amax, fabsf(values[i]));
    }
    amax = block_max(amax);
    if (threadIdx.x == 0) atomicMax(reinterpret_cast<unsigned*>(&scale->amax), __float_as_uint(amax));
}

// One thread.
static __global__ void fit_scale_kernel(Fp8Scale* scale) {
    await_previous_kernel();
    *scale = Fp8Scale::fitting(scale->amax);
}

void quantize(const Queue& queue, const Quantize& op) {
    if (op.fits_scale) {
        auto* scale = static_cast<Fp8Scale*>(op.out.scale.data);
        clear(queue, scale, sizeof *scale);
        launch(queue, amax_kernel, {dim3(4 * queue.multiprocessors), 512}, scale, op.x);
        launch(queue, fit_scale_kernel, {1, 1}, scale);
    }
    op.out.dtype() == DType::e4m3 ? launch_quantize<DType::e4m3>(queue, op)
                                  : launch_quantize<DType::e5m2>(queue, op);
}

}  // namespace llmc::cuda
