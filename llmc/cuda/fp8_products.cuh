// FP8 products: cuBLASLt's, or on Hopper our own where that is faster.
#pragma once

#include "llmc/cuda/linear.cuh"
#include "llmc/cuda/quantize.cuh"

namespace llmc::cuda {

inline void fp8_product(const Queue& queue, Blas& blas, const Fp8Product& op) {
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

inline void quantize_activation(const Queue& queue, Blas& blas, const QuantizeActivation& op) {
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

inline void quantize_gradient(Queue queue, Blas& blas, const QuantizeGradient& op) {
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
