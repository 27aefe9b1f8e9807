// One of a block's four linear layers, in the backend's precision or in FP8.
#pragma once

#include <array>

#include "llmc/model/layers/lora_linear.h"

namespace llmc {

class LinearLayer {
public:
    LinearLayer(const ModelPass& pass, BlockMatrix matrix, int layer)
        : pass_(pass), matrix_(matrix), layer_(layer) {}

    // Where the op before it writes x. In FP8 only x's transpose is kept for backward.
    OperandBuffer input() const {
        const Tensor x = pass_.act(tensors().input, layer_);
        if (pass_.fp8 == nullptr) return {x};
        return {x,
                {fp8_buffer(tensors().fp8_input, Fp8Role::input, x.rows, x.cols),
                 pass_.act(tensors().fp8_input_transposed, layer_).view(0, x.cols, x.rows),
                 scale(Fp8Role::input)}};
    }

    // Where the gradient of its output is written, given the place for it in the backend's precision.
    OperandBuffer output_gradient(const Tensor& d_out) const {
        if (pass_.fp8 == nullptr) return {d_out};
        return {d_out,
                {fp8_buffer(tensors().fp8_gradient, Fp8Role::gradient, d_out.rows, d_out.cols),
                 fp8_buffer(Act::fp8_transposed, Fp8Role::gradient, d_out.cols, d_out.rows),
                 scale(Fp8Role::gradient)}};
    }

    Tensor bias() const { return pass_.weights(tensors().bias, layer_); }
    Tensor bias_gradient(const GradientTarget& target) const {
        return target.gradients(tensors().bias, layer_);
    }

    // `op` has the output, the bias and the epilogue. `norm` is optional, and makes the input.
    void forward(Linear op, const Norm& norm = {}) const {
        if (pass_.lora) return frozen().forward(op);
        op.x = input().input();
        op.weight = weight();
        op.weight_is_constant = pass_.cache != nullptr;
        norm.x ? pass_.backend.run(NormedLinear{norm, op}) : pass_.backend.run(op);
    }

    // `op` says where the input's gradient goes. The bias's gradient is left to the op that wrote `d_out`.
    void backward(const OperandBuffer& d_out, LinearInputGrad op, const GradientTarget& target) const {
        if (pass_.lora) return frozen().backward(d_out.values, op, target);
        const LinearWeightGrad of_weight{.d_weight = target.gradients(weight_of(matrix_), layer_),
                                         .d_out = d_out.input(),
                                         .x = input().input(),
                                         .accumulate = target.accumulate};
        op.d_out = d_out.input();
        op.weight = weight();
        op.accumulate = target.accumulate;
        pass_.backend.run(of_weight);  // first, since with a GELU `op` overwrites x
        pass_.backend.run(op);
    }

private:
    struct Tensors {
        Param bias;
        Act input;
        Act fp8_input_transposed;
        // These two are used at once, so all layers share a few buffers. A GEMM with an activation writes a
        // wide FP8 matrix while it reads a narrow one, and those lie apart.
        Act fp8_input;
        Act fp8_gradient;
    };

    const Tensors& tensors() const {
        // clang-format off
        static constexpr std::array<Tensors, 4> kOfMatrix = {{
            {Param::qkv_bias,           Act::norm1,    Act::fp8_norm1,    Act::fp8_values, Act::fp8_values},
            {Param::attention_out_bias, Act::attended, Act::fp8_attended, Act::fp8_values, Act::fp8_residual},
            {Param::mlp_in_bias,        Act::norm2,    Act::fp8_norm2,    Act::fp8_narrow, Act::fp8_values},
            {Param::mlp_out_bias,       Act::hidden,   Act::fp8_hidden,   Act::fp8_values, Act::fp8_residual}}};
        // clang-format on
        return kOfMatrix[static_cast<size_t>(matrix_)];
    }

    LoraLinear frozen() const { return {pass_, matrix_, layer_, input().values}; }

    GemmInput weight() const {
        if (pass_.fp8 != nullptr) return pass_.fp8->of(layer_, matrix_);
        return pass_.weights(weight_of(matrix_), layer_);
    }

    Tensor scale(Fp8Role role) const { return pass_.fp8->scales().of(layer_, matrix_, role); }
    Tensor fp8_buffer(Act act, Fp8Role role, int64_t rows, int64_t cols) const {
        return {pass_.act(act).data, fp8_rule(role).dtype, rows, cols};
    }

    const ModelPass& pass_;
    BlockMatrix matrix_;
    int layer_;
};

}  // namespace llmc
