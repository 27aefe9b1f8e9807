// The head's two gradient GEMMs in FP8 (see Classifier::weight_fp8), after classifier_rows.cuh has left e in
// the logits' place.
#pragma once

#include "llmc/cuda/blas.cuh"
#include "llmc/cuda/classifier_rows.cuh"
#include "llmc/cuda/fp8_patch.cuh"
#include "llmc/cuda/units.cuh"

namespace llmc::cuda {

// out = e (N, padded vocabulary) times a factor for each row, in both layouts. A thread owns a patch (see
// patch.cuh). A block takes 128 x 128 values, so that it writes whole cache lines of either layout.
static __global__ void __launch_bounds__(256)
    quantize_logit_gradient_kernel(const __grid_constant__ Fp8Matrix out, Tensor e,
                                   const float* row_factors) {
    await_previous_kernel();
    const int warp = threadIdx.x / 32;
    const Coord corner =
        patch_in_tile(4 * (gridDim.y - 1 - blockIdx.y) + warp / 2, 2 * blockIdx.x + warp % 2);
    if (!Extent{e.rows, e.cols}.holds(corner)) return;
    const Floats<kPatchRows> factors = load<kPatchRows>(row_factors + corner.row);
    Fp8Writer<DType::e5m2> writer(out);
    auto patch = writer.begin(corner, true);
#pragma unroll
    for (int r = 0; r < kPatchRows; ++r)
        writer.put(patch, r, load<kWide>(elements<bf16>(e, corner.row + r, corner.col)) * factors[r]);
    writer.end(patch);
}

// It leaves d_x to be multiplied by `scaled.factors`.
inline void fp8_head_gradients(Queue queue, Blas& blas, const Classifier& op, const RowScales& scaled) {
    const Fp8Matrix d_logits = op.d_logits_fp8({scaled.fp8_scale, DType::f32, 1, kFp8ScaleFloats});
    const Fp8Matrix x{{},
                      {queue.take<uint8_t>(op.x.size()), DType::e4m3, op.x.cols, op.x.rows},
                      {queue.take<Fp8Scale>(1), DType::f32, 1, kFp8ScaleFloats}};
    quantize(queue, {.out = x, .x = scaled.x, .fits_scale = true});
    launch(queue, quantize_logit_gradient_kernel,
           {dim3(ceil_div(op.logits.cols, 2 * kTileCols), ceil_div(op.logits.rows, 4 * kBandRows)), 256},
           d_logits, op.logits, scaled.fp8_factors);
    Gemm of_weight = fp8_gemm(op.d_weight, d_logits.flipped(), x.flipped());
    if (op.accumulate) of_weight.addend = op.d_weight;
    blas.multiply(queue.stream, of_weight);
    blas.multiply(queue.stream, fp8_gemm(op.d_x, d_logits, op.weight_fp8.flipped()));
}

}  // namespace llmc::cuda
