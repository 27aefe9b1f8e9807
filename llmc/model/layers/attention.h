// Causal self-attention: the QKV projection with QK-norm and RoPE, attention itself, and the output
// projection.
#pragma once

#include "llmc/model/layers/cached_attention.h"
#include "llmc/model/layers/residual_projection.h"

namespace llmc {

class AttentionLayer {
public:
    AttentionLayer(const ModelPass& pass, int layer, const ResidualJoin& join)
        : pass_(pass),
          spec_(pass.spec.layers[layer].attention),
          layer_(layer),
          heads_(spec_.heads / pass.tensor_parallel.size),
          qkv_(pass, BlockMatrix::qkv, layer),
          out_(pass, BlockMatrix::attention_out, DropoutSite::attention_output, layer, join) {}

    OperandBuffer input() const { return qkv_.input(); }
    const ResidualProjection& projection() const { return out_; }

    // If `norm` is given, the QKV projection runs it first.
    void forward(const Norm& norm = {}) const {
        forward_to_qkv(norm);
        pass_.cache != nullptr ? attend_with_cache(pass_, layer_, attention())
                               : pass_.backend.run(attention());
        out_.forward();
    }

    void forward_to_qkv(const Norm& norm = {}) const {
        qkv_.forward({.out = act(Act::qkv),
                      .bias = qkv_.bias(),
                      .epilogue = spec_.rope ? Epilogue::rope : Epilogue::none,
                      .rope = rope()},
                     norm);
    }

    // From d_residual to d_normed, which it overwrites or adds to.
    void backward(const GradientTarget& target, bool adds = false) const {
        out_.backward({.d_x = act(Act::d_attended)}, target);
        // The last op before the QKV projection's backward pass quantizes its gradient, and sums it for the
        // bias.
        const OperandBuffer d_projected =
            qkv_.output_gradient(act(spec_.kv_heads < spec_.heads ? Act::d_projected : Act::d_qkv));
        pass_.backend.run(AttentionBackward{.d_qkv = act(Act::d_qkv),
                                            .d_qkv_bias = spec_.rope ? Tensor{} : qkv_.bias_gradient(target),
                                            .d_out = act(Act::d_attended),
                                            .out = act(Act::attended),
                                            .log_sum_exp = act(Act::log_sum_exp),
                                            .qkv = act(Act::qkv),
                                            .seq_len = pass_.batch().seq_len(),
                                            .heads = heads_,
                                            .accumulate = target.accumulate,
                                            .dropout = dropout_mask(),
                                            .d_qkv_fp8 = spec_.rope ? Fp8Matrix{} : d_projected.fp8,
                                            .first_keys = pass_.batch().first_keys(spec_.window),
                                            .scale = static_cast<float>(spec_.scale)});
        if (spec_.rope) {
            pass_.backend.run(
                RopeBackward{.d_projected = d_projected.values,
                             .d_query_weight = target.gradients(Param::query_norm_weight, layer_),
                             .d_key_weight = target.gradients(Param::key_norm_weight, layer_),
                             .d_qkv = act(Act::d_qkv),
                             .forward = rope(),
                             .accumulate = target.accumulate,
                             .d_projected_fp8 = d_projected.fp8,
                             .d_bias = qkv_.bias_gradient(target)});
        }
        const Tensor d_normed = pass_.trains_below(layer_) ? act(Act::d_normed) : Tensor{};
        qkv_.backward(d_projected, {.d_x = d_normed, .adds_to_d_x = adds}, target);
    }

private:
    Tensor act(Act which) const { return pass_.act(which, layer_); }

    Attention attention() const {
        return {.out = act(Act::attended),
                .log_sum_exp = act(Act::log_sum_exp),
                .qkv = act(Act::qkv),
                .seq_len = pass_.batch().seq_len(),
                .heads = heads_,
                .dropout = dropout_mask(),
                .out_fp8 = out_.input().fp8,
                .first_keys = pass_.batch().first_keys(spec_.window),
                .scale = static_cast<float>(spec_.scale)};
    }

    Rope rope() const {
        if (!spec_.rope) return {};
        const NormSpec& norm = pass_.spec.layers[layer_].norm;
        return {.table = pass_.positions->rope_table(layer_, pass_.batch().seq_len(),
                                                     bool(pass_.batch().positions())),
                .query_weight = pass_.weights(Param::query_norm_weight, layer_),
                .key_weight = pass_.weights(Param::key_norm_weight, layer_),
                .unnormed = spec_.qk_norm ? act(Act::unnormed) : Tensor{},
                .seq_len = pass_.batch().seq_len(),
                .heads = heads_,
                .kv_heads = spec_.kv_heads / pass_.tensor_parallel.size,
                .epsilon = static_cast<float>(norm.epsilon),
                .weight_offset = norm.weight_offset(),
                .positions = pass_.batch().positions()};
    }

    DropoutMask dropout_mask() const {
        return DropoutLayer(pass_, DropoutSite::attention_weights, layer_)
            .mask(pass_.tensor_parallel.index * heads_);
    }

    const ModelPass& pass_;
    const AttentionSpec& spec_;
    int layer_;
    int heads_;  // this rank's
    LinearLayer qkv_;
    ResidualProjection out_;
};

}  // namespace llmc
