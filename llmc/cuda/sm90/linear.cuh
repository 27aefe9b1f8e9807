// The epilogues that make gemm.cuh a linear layer.
#pragma once

#include "llmc/cuda/column_sums.cuh"
#include "llmc/cuda/sm90/patch_epilogue.cuh"
#include "llmc/cuda/sm90/rotary_epilogue.cuh"
#include "llmc/cuda/sm90/row_epilogue.cuh"
#include "llmc/ops/ops.h"

namespace llmc::cuda::sm90 {

struct BiasEpilogue : RowEpilogue {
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
        stream_pack_if(output.inside, pre_gelu + output.at, y);
        output(out, Eight::rounding(gelu<bf16>(y.floats())));
    }
};

struct GeluBackwardEpilogue : RowEpilogue {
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

// The same epilogue for FP8 operands.
template <DType kType, class Base>
struct Unscaling : Base {
    static constexpr DType kTypeOfA = kType;
    OperandScales scales;

    struct PerColumn {
        Eight of_base;
        uint32_t inverses;
    };
    __device__ PerColumn per_column(int col, bool inside) const {
        return {Base::per_column(col, inside), scales.inverses()};
    }
    __device__ void apply(Eight y, const PerColumn& columns, Eight side, Output output) const {
        Base::apply(y * columns.inverses, columns.of_base, side, output);
    }
};

// A gradient's product has no addend here.
inline void fp8_product(const Queue& queue, const Fp8Product& op) {
    if (op.rotary) {
        return gemm<false>(queue, op.a.values, op.b.values,
                           RotaryEpilogue<DType::e4m3>{{}, op.out, op.rotary, scales_of(op)});
    }
    const BiasEpilogue plain{{}, op.out.as<bf16>(), op.bias.as<bf16>()};
    const auto run = [&]<DType kType, class Base>(const Base& base) {
        gemm<false>(queue, op.a.values, op.b.values, Unscaling<kType, Base>{base, scales_of(op)});
    };
    if (op.a.dtype() == DType::e5m2) return run.operator()<DType::e5m2>(plain);
    if (!op.addend) return run.operator()<DType::e4m3>(plain);
    run.operator()<DType::e4m3>(ResidualEpilogue{plain, op.addend.as<bf16>()});
}

inline void linear(const Queue& queue, const Linear& op) {
    if (op.rotary)
        return gemm<false>(queue, op.x, op.weight, RotaryEpilogue<DType::bf16>{{}, op.out, op.rotary});
    if (op.pre_swiglu) {
        return gemm<false>(queue, op.x, op.weight,
                           ActivationEpilogue<DType::bf16, Activation::swiglu>{{{}, op.out, op.pre_swiglu}});
    }
    const BiasEpilogue plain{{}, op.out.as<bf16>(), op.bias.as<bf16>()};
    if (op.pre_gelu) return gemm<false>(queue, op.x, op.weight, GeluEpilogue{plain, op.pre_gelu.as<bf16>()});
    if (op.residual)
        return gemm<false>(queue, op.x, op.weight, ResidualEpilogue{plain, op.residual.as<bf16>()});
    gemm<false>(queue, op.x, op.weight, plain);
}

inline void input_gradient(Queue queue, const LinearBackward& op) {
    if (op.pre_swiglu) {
        return gemm<true>(queue, op.d_out, op.weight,
                          GradientEpilogue<DType::bf16, Activation::swiglu>{{{}, op.d_x, op.pre_swiglu}});
    }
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
