// The epilogues that make gemm.cuh a linear layer.
#pragma once

#include "llmc/cuda/column_sums.cuh"
#include "llmc/cuda/sm90/gemm.cuh"
#include "llmc/ops/ops.h"

namespace llmc::cuda::sm90 {

struct BiasEpilogue : Epilogue {
    bf16* out;
    const bf16* bias;  // may be null

    __device__ Eight per_column(int col, bool inside) const {
        return bias && inside ? load_pack<kWide>(bias + col) : Eight{};
    }
    __device__ void apply(Eight y, Eight biases, Eight /*side*/, Output output) const {
        output(out, y + biases);
    }
};

struct ResidualEpilogue : BiasEpilogue {
    static constexpr bool kReadsSide = true;
    const bf16* side;

    __device__ void apply(Eight y, Eight biases, Eight residual, Output output) const {
        output(out, y + biases + residual);
    }
};

struct GeluEpilogue : BiasEpilogue {
    bf16* pre_gelu;

    // GELU is taken of the rounded value, which is all that backward and recomputation will have.
    __device__ void apply(Eight y, Eight biases, Eight /*side*/, Output output) const {
        y = y + biases;
        output(pre_gelu, y);
        output(out, Eight::rounding(gelu<bf16>(y.floats())));
    }
};

struct GeluBackwardEpilogue : Epilogue {
    static constexpr bool kReadsSide = true;
    static constexpr Sums kSums = Sums::columns;
    bf16* d_pre_gelu;
    const bf16* side;
    float* partials;

    __device__ Floats<kWide> apply(Eight y, Eight /*per_column*/, Eight pre_gelu, Output output) const {
        const Floats<kWide> gradient = gelu_backward<bf16>(y.floats(), pre_gelu.floats());
        output(d_pre_gelu, Eight::rounding(gradient));
        return gradient;
    }
};

inline void linear(const Queue& queue, const Linear& op) {
    const BiasEpilogue plain{{}, op.out.as<bf16>(), op.bias.as<bf16>()};
    if (op.pre_gelu) return gemm<false>(queue, op.x, op.weight, GeluEpilogue{plain, op.pre_gelu.as<bf16>()});
    if (op.residual)
        return gemm<false>(queue, op.x, op.weight, ResidualEpilogue{plain, op.residual.as<bf16>()});
    gemm<false>(queue, op.x, op.weight, plain);
}

inline void input_gradient(Queue queue, const LinearBackward& op) {
    if (!op.pre_gelu)
        return gemm<true>(queue, op.d_out, op.weight, BiasEpilogue{{}, op.d_x.as<bf16>(), nullptr});
    const int64_t bands = ceil_div(op.d_x.rows, kGemmRows);
    float* partials = queue.take<float>(bands * op.d_x.cols);
    gemm<true>(queue, op.d_out, op.weight,
               GeluBackwardEpilogue{{}, op.d_x.as<bf16>(), op.pre_gelu.as<bf16>(), partials});
    if (op.d_pre_gelu_bias) {
        add_bands(queue, {op.d_pre_gelu_bias.as<float>()}, partials, bands, op.d_x.cols, op.accumulate);
    }
}

}  // namespace llmc::cuda::sm90
