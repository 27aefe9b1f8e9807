// FP8 products: cuBLASLt's, or on Hopper our own where that is faster.
#pragma once

#include "llmc/cuda/linear.cuh"
#include "llmc/cuda/units.cuh"

namespace llmc::cuda {

// `extent` is that of the activation's result. partials (bands, cols): the column sums of a GELU's d_x.
template <Activation kActivation>
__global__ void quantize_gradient_kernel(QuantizeGradient op, Extent extent, float* partials) {
    await_previous_kernel();
    const Place corner = own_patch(extent);
    Fp8Writer<DType::e5m2> writer(op.d_x);
    Floats<kWide> sums{};
    if (extent.holds(corner)) {
        GradientPatch<kActivation, Fp8Writer<DType::e5m2>> patch(writer, corner, true, extent.cols);
#pragma unroll
        for (int r = 0; r < kPatchRows; ++r) {
            patch.put(r,
                      load<kWide>(elements<bf16>(op.d_out.out, corner.row + r, corner.col)) * writer.factor(),
                      ActivationInput<kActivation>::at(op.x, corner.row + r, corner.col));
        }
        sums = patch.end();
    }
    writer.finish();
    if constexpr (kActivation == Activation::gelu) write_band_sums(partials, extent, corner, sums);
}

void fp8_product(const Queue& queue, Blas& blas, const Fp8Product& op) {
    if (op.rotary) {
        if (sm90::gemm_turns(queue, op.out, op.a.cols(), op.rotary)) return sm90::fp8_product(queue, op);
        fp8_product(queue, blas, {.out = op.out, .a = op.a, .b = op.b});
        return rotary(queue, op.rotary, op.out);
    }
    // Our epilogue needs a long main loop to hide its wait for an addend.
    const bool would_stall = op.addend && op.a.cols() <= 1024;
    if (!would_stall && own_product_wins(queue, op.out, op.a.cols(), {})) return sm90::fp8_product(queue, op);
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

// Calls `body.operator()<kActivation>()`.
template <class Body>
void with_activation(Activation activation, const Body& body) {
    activation == Activation::gelu ? body.template operator()<Activation::gelu>()
                                   : body.template operator()<Activation::swiglu>();
}

void quantize_activation(const Queue& queue, Blas& blas, const QuantizeActivation& op) {
    const Fp8Product& product = op.product;
    if (!queue.hopper) {
        fp8_product(queue, blas, product);
        return quantize(queue, {op.out, product.out, op.activation});
    }
    with_activation(op.activation, [&]<Activation kActivation>() {
        sm90::gemm<false>(queue, product.a.values, product.b.values,
                          sm90::ActivationEpilogue<DType::e4m3, kActivation>{
                              {{}, op.out, product.out, sm90::scales_of(product)}, product.bias.as<bf16>()});
    });
}

void quantize_gradient(Queue queue, Blas& blas, const QuantizeGradient& op) {
    const Fp8Product& product = op.d_out;
    const Extent extent{product.out.rows, product.out.cols};
    float* partials =
        op.activation == Activation::gelu ? queue.take<float>(extent.bands() * extent.cols) : nullptr;
    with_activation(op.activation, [&]<Activation kActivation>() {
        if (queue.hopper) {
            return sm90::gemm<false>(queue, product.a.values, product.b.values,
                                     sm90::GradientEpilogue<DType::e5m2, kActivation>{
                                         {{}, op.d_x, op.x, sm90::scales_of(product)}, partials});
        }
        fp8_product(queue, blas, product);
        launch(queue, quantize_gradient_kernel<kActivation>, warp_per_tile(extent), op, extent, partials);
    });
    if (op.d_bias)
        add_bands(queue, {op.d_bias.as<float>()}, partials, extent.bands(), extent.cols, op.accumulate);
}

}  // namespace llmc::cuda
