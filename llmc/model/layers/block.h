// A transformer block. In the usual wiring (see spec.h):
//   middle = x + attention(norm1(x))
//   output = middle + mlp(norm2(middle))
#pragma once

#include <cassert>
#include <optional>

#include "llmc/model/layers/attention.h"
#include "llmc/model/layers/mlp.h"
#include "llmc/model/layers/norm.h"

namespace llmc {

class Block {
public:
    // `ends_stage`: its output goes to another rank of a pipeline.
    Block(const ModelPass& pass, int layer, bool ends_stage)
        : pass_(pass),
          layer_(layer),
          spec_(pass.spec.layers[layer]),
          norm1_(pass, spec_.norm, layer,
                 {act(Act::residual), act(Act::norm1_stats), Param::norm1_weight, Param::norm1_bias}),
          attention_(pass, layer,
                     {act(Act::residual), act(Act::middle),
                      post_norm(Act::attention_output, Act::attention_output_stats,
                                Param::attention_post_norm_weight),
                      !is_parallel()}),
          norm2_(is_parallel() ? norm1_
                               : NormLayer(pass, spec_.norm, layer,
                                           {act(Act::middle), act(Act::norm2_stats), Param::norm2_weight,
                                            Param::norm2_bias})),
          mlp_(pass, layer,
               {act(Act::middle), pass.act(Act::residual, layer + 1),
                post_norm(Act::mlp_output, Act::mlp_output_stats, Param::mlp_post_norm_weight),
                !ends_stage}) {}

    void forward() const {
        norm1_.forward(attention_.input());
        attention_.forward();
        norm2_.forward(mlp_.input());
        mlp_.forward();
    }

    // The same for a generated token, where a norm is too small for a kernel of its own.
    void decode() const {
        attention_.forward(norm1_.forward_op(attention_.input()));
        mlp_.forward(norm2_.forward_op(mlp_.input()));
    }

    // Turns d_residual from the gradient of the block's output into that of its input. `d_x_fp8` is the
    // `d_output_fp8` of the block before, if this rank has one.
    void backward(const GradientTarget& target, const Fp8Matrix& d_x_fp8) const {
        if (is_parallel()) return parallel_backward(target, d_x_fp8);
        mlp_.backward(target);
        norm2_.backward(target, mlp_.projection().bias_gradient(target),
                        attention_.projection().d_residual_fp8());
        attention_.backward(target);
        if (pass_.trains_below(layer_))
            norm1_.backward(target, attention_.projection().bias_gradient(target), d_x_fp8);
    }

    // Where the op that makes the gradient of the block's output should also quantize it. It may be empty.
    Fp8Matrix d_output_fp8() const { return mlp_.projection().d_residual_fp8(); }

    // Makes again what backward needs and forward did not keep.
    void recompute() const {
        const ActivationPlan& plan = pass_.act.plan();
        const Recompute level = plan.recompute_of(layer_);
        if (level >= Recompute::norms) norm1_.forward(attention_.input());
        if (level == Recompute::blocks)
            plan.policy().keeps_attention ? attention_.forward_to_qkv() : attention_.forward();
        if (level >= Recompute::norms) norm2_.forward(mlp_.input());
        mlp_.recompute(level);
    }

private:
    // Both branches have the same gradient of their output, and so of their last bias.
    void parallel_backward(const GradientTarget& target, const Fp8Matrix& d_x_fp8) const {
        mlp_.backward(target);
        attention_.backward(target, true);
        if (!pass_.trains_below(layer_)) return;
        const Tensor d_bias = mlp_.projection().bias_gradient(target);
        norm1_.backward(target, d_bias, d_x_fp8);
        assert(spec_.attention.out_bias == spec_.mlp.bias);
        if (d_bias) pass_.backend.run(Copy{attention_.projection().bias_gradient(target), d_bias});
    }

    bool is_parallel() const { return spec_.wiring == Wiring::parallel; }
    Tensor act(Act which) const { return pass_.act(which, layer_); }
    std::optional<NormLayer::Tensors> post_norm(Act x, Act stats, Param weight) const {
        if (spec_.wiring != Wiring::sandwich) return std::nullopt;
        return NormLayer::Tensors{act(x), act(stats), weight};
    }

    const ModelPass& pass_;
    int layer_;
    const LayerSpec& spec_;
    NormLayer norm1_;
    AttentionLayer attention_;
    NormLayer norm2_;
    MlpLayer mlp_;
};

}  // namespace llmc
