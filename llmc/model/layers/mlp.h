// The MLP: a linear layer up to the hidden width, the activation, and a linear layer back down.
// Its activations are a block's widest, so on long sequences it may take a chunk of the rows at a time.
#pragma once

#include "llmc/model/layers/residual_projection.h"

namespace llmc {

class MlpLayer {
public:
    MlpLayer(const ModelPass& pass, int layer, const ResidualJoin& join)
        : pass_(pass),
          layer_(layer),
          activation_(pass.spec.layers[layer].mlp.activation),
          pre_activation_(pass.act(Act::pre_activation, layer)),
          up_(pass, BlockMatrix::mlp_in, layer),
          down_(pass, BlockMatrix::mlp_out, DropoutSite::mlp_output, layer, join) {}

    OperandBuffer input() const { return up_.input(); }
    const ResidualProjection& projection() const { return down_; }

    void forward() const {
        if (!is_chunked()) return forward_rows();
        pass_.act.for_each_mlp_chunk([&](const Range& rows) { chunk(rows).forward_rows(); });
    }

    // For generated tokens. The first linear layer runs `norm` first.
    void forward(const Norm& norm) const { forward_rows(norm); }

    // Makes again what backward needs and forward did not keep. Chunks do so in `backward`.
    void recompute(Recompute level) const {
        if (is_chunked()) return;
        if (level == Recompute::blocks) return recompute_rows();
        if (level >= Recompute::gelu || pass_.lora) recompute_activation();
    }

    // From d_residual to d_normed.
    void backward(const GradientTarget& target) const {
        if (!is_chunked()) return backward_rows(target);
        pass_.act.for_each_mlp_chunk([&](const Range& rows) {
            const MlpLayer part = chunk(rows);
            part.recompute_rows();
            part.backward_rows({target.gradients, {}, target.accumulate || rows.first > 0});
        });
    }

private:
    bool is_chunked() const { return pass_.act.plan().is_chunked(Act::hidden); }
    MlpLayer chunk(const Range& rows) const { return {pass_, layer_, down_.join().of_rows(rows)}; }

    void forward_rows(const Norm& norm = {}) const {
        forward_to_hidden(norm);
        down_.forward();
    }

    // Only a norm after the last linear layer needs that layer's output.
    void recompute_rows() const { down_.join().post_norm ? forward_rows() : forward_to_hidden(); }

    void forward_to_hidden(const Norm& norm = {}) const {
        const OperandBuffer hidden = down_.input();
        up_.forward({.out = hidden.values,
                     .bias = up_.bias(),
                     .epilogue = Epilogue::activation,
                     .activation = activation_,
                     .pre_activation = pre_activation_,
                     .out_fp8 = hidden.fp8},
                    norm);
    }

    // A gated activation's result is always kept, in place of up. Only its FP8 copy may be missing.
    void recompute_activation() const {
        OperandBuffer hidden = down_.input();
        hidden.fp8.values = {};  // backward reads only the transpose
        if (!is_gated(activation_))
            return pass_.backend.run(Activate{hidden.values, pre_activation_, activation_, hidden.fp8});
        if (hidden.fp8) pass_.backend.run(Quantize{hidden.fp8, hidden.values});
    }

    void backward_rows(const GradientTarget& target) const {
        const OperandBuffer d_pre_activation = up_.output_gradient(pass_.act(Act::d_pre_activation));
        const Tensor hidden = down_.input().values;
        down_.backward({.d_x = is_gated(activation_) ? pass_.act(Act::d_hidden) : hidden,
                        .activation = activation_,
                        .pre_activation = pre_activation_,
                        .x = is_gated(activation_) ? hidden : Tensor{},
                        .d_pre_activation = d_pre_activation.values,
                        .d_pre_activation_bias = up_.bias_gradient(target),
                        .d_pre_activation_fp8 = d_pre_activation.fp8},
                       target);
        up_.backward(d_pre_activation, {.d_x = pass_.act(Act::d_normed)}, target);
    }

    const ModelPass& pass_;
    int layer_;
    Activation activation_;
    Tensor pre_activation_;
    LinearLayer up_;
    ResidualProjection down_;
};

}  // namespace llmc
