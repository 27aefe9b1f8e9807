// The epilogues that make gemm.cuh a linear layer.
#pragma once

#include "llmc/cuda/column_sums.cuh"
#include "llmc/cuda/sm90/patch_epilogue.cuh"
#include "llmc/cuda/sm90/rope_epilogue.cuh"
#include "llmc/cuda/sm90/row_epilogue.cuh"
#include "llmc/ops/ops.h"

namespace llmc::cuda::sm90 {

struct BiasEpilogue : RowEpilogue {
    bf16* out;
    const bf16* bias;  // may be null

    __device__ Bf16x8 per_column(int col, bool inside) const {
        return bias && inside ? load_pack<kWide>(bias + col) : Bf16x8{};
    }
    __device__ void apply(Bf16x8 y, Bf16x8 biases, Bf16x8 /*side*/, Output output) const {
        output(out, y + biases);
    }
};

struct ResidualEpilogue : BiasEpilogue {
    static constexpr bool kReadsSide = true;
    const bf16* side;

    __device__ void apply(Bf16x8 y, Bf16x8 biases, Bf16x8 residual, Output output) const {
        output(out, y + biases + residual);
    }
};

struct GeluEpilogue : BiasEpilogue {
    bf16* pre_gelu;

    // GELU is taken of the rounded value, which is all that backward and recomputation will have.
    __device__ void apply(Bf16x8 y, Bf16x8 biases, Bf16x8 /*side*/, Output output) const {
        y = y + biases;
        output.stream(pre_gelu, y);
        output(out, Bf16x8::rounding(gelu<bf16>(y.floats())));
    }
};

struct GeluBackwardEpilogue : RowEpilogue {
    static constexpr bool kReadsSide = true;
    static constexpr Sums kSums = Sums::columns;
    bf16* d_pre_gelu;
    const bf16* side;
    float* partials;

    __device__ Floats<kWide> apply(Bf16x8 y, Bf16x8 /*per_column*/, Bf16x8 pre_gelu, Output output) const {
        const Floats<kWide> gradient = gelu_backward<bf16>(y.floats(), pre_gelu.floats());
        output(d_pre_gelu, Bf16x8::rounding(gradient));
        return gradient;
    }
};

// The same epilogue for FP8 operands.
template <DType kType, class Base>
struct Unscaling : Base {
    static constexpr DType kTypeOfA = kType;
    OperandScales scales;

    struct PerColumn {
        Bf16x8 of_base;
        uint32_t inverses;
    };
    __device__ PerColumn per_column(int col, bool inside) const {
        return {Base::per_column(col, inside), scales.inverses()};
    }
    __device__ void apply(Bf16x8 y, const PerColumn& columns, Bf16x8 side, Output output) const {
        Base::apply(y * columns.inverses, columns.of_base, side, output);
    }
};

// The row epilogue for operands of kType.
template <DType kType, class Base>
auto for_operands(const Base& epilogue, const OperandScales& scales) {
    if constexpr (is_fp8(kType)) {
        return Unscaling<kType, Base>{epilogue, scales};
    } else {
        return epilogue;
    }
}

// kType is that of x.
template <DType kType>
void linear_of(const Queue& queue, const Linear& op) {
    const auto run = [&](const auto& epilogue) {
        gemm<false>(queue, op.x, op.weight, epilogue, op.low_rank);
    };
    const OperandScales scales = scales_of(op.x, op.weight);
    const BiasEpilogue plain{{}, op.out.as<bf16>(), op.bias.as<bf16>()};
    switch (op.epilogue) {
        case Epilogue::none:
            return run(for_operands<kType>(plain, scales));
        case Epilogue::residual:
            return run(for_operands<kType>(ResidualEpilogue{plain, op.residual.as<bf16>()}, scales));
        case Epilogue::rope:
            if (op.bias) return run(RopeEpilogue<kType, true>{{}, op.out, op.rope, scales, plain.bias});
            return run(RopeEpilogue<kType, false>{{}, op.out, op.rope, scales});
        case Epilogue::activation:
            return with_activation(op.activation, [&]<Activation kActivation>() {
                if constexpr (is_gated(kActivation)) {
                    using E = ActivationEpilogue<kType, kActivation, DType::bf16>;
                    if (!op.out_fp8) return run(E{{{}, op.out, op.pre_activation, scales}});
                }
                if constexpr (is_fp8(kType)) {
                    run(ActivationEpilogue<kType, kActivation>{
                        {{}, op.out_fp8, op.pre_activation, scales, op.out}, plain.bias});
                } else if constexpr (!is_gated(kActivation)) {
                    run(GeluEpilogue{plain, op.pre_activation.as<bf16>()});
                }
            });
    }
}

inline void linear(const Queue& queue, const Linear& op) {
    is_fp8(op.x.dtype) ? linear_of<DType::e4m3>(queue, op) : linear_of<DType::bf16>(queue, op);
}

// kType is that of d_out. A BF16 weight is read as it is stored, MN-major. An FP8 one has to be K-major, so
// its transpose is read.
template <DType kType>
void linear_input_grad_of(Queue queue, const LinearInputGrad& op) {
    constexpr bool kFp8 = is_fp8(kType);
    const auto run = [&](const auto& epilogue) {
        gemm<!kFp8>(queue, op.d_out, kFp8 ? op.weight.transposed : op.weight, epilogue, op.low_rank);
    };
    const OperandScales scales = scales_of(op.d_out, op.weight);
    if (op.activation == Activation::none)
        return run(for_operands<kType>(BiasEpilogue{{}, op.d_x.as<bf16>(), nullptr}, scales));
    const int64_t bands = ceil_div(op.d_x.rows, kFp8 ? kBandRows : kGemmRows);
    float* partials = is_gated(op.activation) ? nullptr : queue.take<float>(bands * op.d_x.cols);
    with_activation(op.activation, [&]<Activation kActivation>() {
        if constexpr (is_gated(kActivation)) {
            using E = GradientEpilogue<kType, kActivation, DType::bf16>;
            if (!op.d_pre_activation_fp8)
                return run(E{{{}, op.d_pre_activation, op.pre_activation, scales, op.x}});
        }
        if constexpr (is_fp8(kType)) {
            run(GradientEpilogue<kType, kActivation>{
                {{}, op.d_pre_activation_fp8, op.pre_activation, scales, op.x}, partials});
        } else if constexpr (!is_gated(kActivation)) {
            run(GeluBackwardEpilogue{
                {}, op.d_pre_activation.as<bf16>(), op.pre_activation.as<bf16>(), partials});
        }
    });
    if (op.d_pre_activation_bias)
        add_bands(queue, {op.d_pre_activation_bias.as<float>()}, partials, bands, op.d_x.cols, op.accumulate);
}

inline void linear_input_grad(const Queue& queue, const LinearInputGrad& op) {
    is_fp8(op.d_out.dtype) ? linear_input_grad_of<DType::e5m2>(queue, op)
                           : linear_input_grad_of<DType::bf16>(queue, op);
}

}  // namespace llmc::cuda::sm90
