// GPT-2's forward and backward passes, written once for every backend and every mesh. A rank runs the layers
// of its stage on the heads and hidden units of its slice; alone, it has them all.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "llmc/model/sliced_classifier.h"
#include "llmc/model/workspace.h"
#include "llmc/ops/transfer.h"

namespace llmc {

// Where the loaded rows go on from, when they continue a sequence. KvCache keeps these.
struct SequenceSoFar {
    Tensor keys_and_values;      // a row for each layer
    Tensor length;               // one id
    Tensor position_embeddings;  // from `length` on
};

// Where a backward pass leaves its result.
struct GradientTarget {
    const Parameters& gradients;
    float loss_scale;  // the weight of each token's loss: 1 / tokens in the step
    bool accumulate;   // false for a step's first micro-batch, which saves clearing the gradients
};

class Transformer : public Workspace {
public:
    using Workspace::Workspace;

    // Training is `load`, `forward` and `backward`. The last two can be recorded. None waits for the device.
    void forward() {
        if (mesh_.is_first_stage()) embed();
        for (int layer = first_layer_; layer < end_layer_; ++layer) {
            await_weights(Param::qkv_weight, layer);
            attention_forward(layer);
            mlp_expand(layer);
            mlp_project(layer);
        }
        if (!mesh_.is_last_stage()) return;
        await_weights(Param::final_norm_weight);
        await_weights(Param::head);
        backend_.run(Norm{.out = act(Act::final_norm),
                          .stats = act(Act::final_norm_stats),
                          .x = act(Act::residual, end_layer_),
                          .weight = weights_(Param::final_norm_weight),
                          .bias = weights_(Param::final_norm_bias)});
    }

    void backward(const GradientTarget& target) {
        if (mesh_.is_last_stage()) head_backward(target);
        const GradientTarget layer_target{target.gradients, target.loss_scale,
                                          target.accumulate && target.gradients.keeps_layers()};
        for (int layer = end_layer_ - 1; layer >= first_layer_; --layer) {
            // What layers share still holds the last layer's values, unless another micro-batch came between.
            if (layer != end_layer_ - 1 || plan_.in_flight() > 1) recompute(layer);
            mlp_backward(layer, layer_target);
            attention_backward(layer, layer_target);
            gradients_ready(Param::qkv_weight, layer);
        }
        if (mesh_.is_first_stage()) embed_backward(target);
    }

    // After `backward`, in the last stage.
    Tensor losses() const { return act(Act::losses); }

    // The loss of each target, 0 where there is none. This and `logits` take all ranks of a replica, and give
    // each the whole result.
    std::vector<float> token_losses(const TokenBatch& tokens) {
        infer(tokens);
        std::vector<float> result(tokens.rows());
        if (mesh_.is_last_stage()) {
            classify(nullptr);
            result = download_floats(backend_, losses());
        }
        sum_on_host(Group::pipeline, result);
        return result;
    }

    // The logits (row_count, vocab) of some of the batch's rows.
    std::vector<float> logits(const TokenBatch& tokens, int64_t first_row, int64_t row_count) {
        infer(tokens);
        std::vector<float> result(row_count * config_.vocab);
        for (int64_t done = 0; mesh_.is_last_stage() && done < row_count; done += plan_.classifier_rows()) {
            const int64_t rows = std::min(plan_.classifier_rows(), row_count - done);
            const Tensor chunk = logits_chunk(rows);
            backend_.run(Linear{.out = chunk,
                                .x = act(Act::final_norm).row_range(first_row + done, rows),
                                .weight = weights_(Param::head)});
            const std::vector<float> padded = download_floats(backend_, chunk);
            const int64_t real = std::min<int64_t>(chunk.cols, config_.vocab - first_token_);
            for (int64_t row = 0; row < rows && real > 0; ++row) {
                std::copy_n(&padded[row * chunk.cols], real,
                            &result[(done + row) * config_.vocab + first_token_]);
            }
        }
        sum_on_host(Group::tensor, result);
        sum_on_host(Group::pipeline, result);
        return result;
    }

    // The forward pass of generation, after `load`. It can be recorded too, and ends in `last_logits`.
    void continue_sequence(const SequenceSoFar& so_far) {
        so_far_ = so_far;
        forward();
        so_far_ = {};
        const Tensor x = act(Act::final_norm);
        backend_.run(
            Linear{.out = last_logits(), .x = x.row_range(x.rows - 1, 1), .weight = weights_(Param::head)});
    }
    Tensor last_logits() const { return logits_chunk(1); }

private:
    void infer(const TokenBatch& tokens) {
        load(tokens);
        if (mesh_.stages > 1) ranks_->exchange({}, input());
        forward();
        if (mesh_.stages > 1) ranks_->exchange(output(), {});
    }

    void embed() {
        await_weights(Param::token_embedding);
        await_weights(Param::position_embedding);
        backend_.run(Embed{.out = act(Act::residual, 0),
                           .tokens = batch().inputs(),
                           .token_table = weights_(Param::token_embedding),
                           .position_table = once(position_table()),
                           .seq_len = batch().seq_len(),
                           .first_token = first_token_});
        sum_slices(act(Act::residual, 0));
        drop({.out = act(Act::residual, 0), .x = act(Act::residual, 0), .mask = mask(Site::embedding)});
    }

    void embed_backward(const GradientTarget& target) {
        const Parameters& d = target.gradients;
        if (!target.accumulate) {
            backend_.zero(d(Param::position_embedding));
            if (!config_.tied || !mesh_.is_last_stage()) backend_.zero(d(Param::token_embedding));
        }
        drop({.out = act(Act::d_residual), .x = act(Act::d_residual), .mask = mask(Site::embedding)});
        backend_.run(EmbedBackward{.d_token_table = d(Param::token_embedding),
                                   .d_position_table = d(Param::position_embedding),
                                   .d_out = act(Act::d_residual),
                                   .tokens = batch().inputs(),
                                   .rows_by_token = batch().rows_by_token(),
                                   .seq_len = batch().seq_len(),
                                   .first_token = first_token_});
        gradients_ready(Param::position_embedding);
        gradients_ready(Param::token_embedding);
    }

    // The logits of a whole batch would be the largest tensor by far, so the head runs forward and backward
    // on one chunk of rows after another. With a target, it leaves final_norm's gradient in d_narrow.
    void classify(const GradientTarget* target) {
        for (int64_t first = 0; first < batch().rows(); first += plan_.classifier_rows()) {
            const int64_t rows = std::min(plan_.classifier_rows(), batch().rows() - first);
            Classifier op{.losses = losses().row_range(first, rows),
                          .logits = logits_chunk(rows),
                          .x = act(Act::final_norm).row_range(first, rows),
                          .weight = weights_(Param::head),
                          .targets = batch().targets().elements(first, rows),
                          .vocab = config_.vocab};
            if (target != nullptr) {
                op.d_x = act(Act::d_narrow).row_range(first, rows);
                op.d_weight = target->gradients(Param::head);
                op.loss_scale = target->loss_scale;
                op.accumulate = target->accumulate || first > 0;
            }
            if (mesh_.slices == 1) {
                backend_.run(op);
            } else {
                classify_slice(backend_, *ranks_, op, first_token_,
                               act(Act::slice_summaries).view(0, mesh_.slices * rows, 2));
            }
        }
    }

    void head_backward(const GradientTarget& target) {
        const Parameters& d = target.gradients;
        classify(&target);
        sum_slices(act(Act::d_narrow));
        backend_.run(NormBackward{.d_x = act(Act::d_residual),
                                  .d_weight = d(Param::final_norm_weight),
                                  .d_bias = d(Param::final_norm_bias),
                                  .d_out = act(Act::d_narrow),
                                  .x = act(Act::residual, end_layer_),
                                  .weight = weights_(Param::final_norm_weight),
                                  .stats = act(Act::final_norm_stats),
                                  .accumulate = target.accumulate});
        gradients_ready(Param::final_norm_weight);
        if (config_.tied && !mesh_.is_first_stage()) gradients_ready(Param::token_embedding);
    }

    void recompute(int layer) {
        if (plan_.recompute() == Recompute::blocks) {
            attention_forward(layer);
            mlp_expand(layer);
            return;
        }
        if (plan_.recompute() >= Recompute::norms) {
            backend_.run(norm1(layer));
            backend_.run(norm2(layer));
        }
        if (plan_.recompute() >= Recompute::gelu) {
            backend_.run(Gelu{.out = act(Act::hidden, layer), .x = act(Act::pre_gelu, layer)});
        }
    }

    // These two are all that differs when the rows continue a sequence.

    Tensor position_table() const {
        return so_far_.length ? so_far_.position_embeddings : weights_(Param::position_embedding);
    }

    void self_attention(int layer, const Attention& op) {
        if (!so_far_.length) return backend_.run(op);
        const Tensor cache = so_far_.keys_and_values.row_range(layer, 1);
        backend_.run(CachedAttention{.out = op.out,
                                     .cache = cache.view(0, cache.cols / (2 * op.out.cols), 2 * op.out.cols),
                                     .qkv = op.qkv,
                                     .position = so_far_.length,
                                     .heads = op.heads});
    }

    enum class Site : uint32_t { embedding, attention_weights, attention_branch, mlp_branch };

    // The low 16 bits of a site count the heads of the whole model.
    DropoutMask mask(Site site, int layer = 0) const {
        const int first_head = site == Site::attention_weights ? mesh_.slice() * heads() : 0;
        return batch().dropout(((4 * layer + static_cast<uint32_t>(site)) << 16) + first_head);
    }

    void drop(Dropout op) {
        op.seq_len = batch().seq_len();
        if (batch().has_dropout()) backend_.run(op);
    }

    // A branch ends in a product that adds it to the residual stream, unless dropout has to come between.
    void end_branch(Linear op, const DropoutMask& mask) {
        const Tensor residual = op.residual;
        op.bias = once(op.bias);
        op.residual = batch().has_dropout() ? Tensor{} : once(residual);
        backend_.run(op);
        sum_slices(op.out);
        drop({.out = op.out, .x = op.out, .residual = residual, .mask = mask});
    }

    // The gradient of that product: d_residual, or a dropped copy of it. The copy overwrites `out`, the
    // branch's own result, which backward has finished with.
    Tensor branch_gradient(const Tensor& out, const DropoutMask& mask, const Tensor& d_bias,
                           bool accumulate) {
        drop({.out = out,
              .column_sums = d_bias,
              .x = act(Act::d_residual),
              .mask = mask,
              .accumulate = accumulate});
        return batch().has_dropout() ? out : act(Act::d_residual);
    }

    // middle = residual + attention_out(attention(qkv(norm1(residual))))

    Norm norm1(int layer) const {
        return {.out = act(Act::norm1, layer),
                .stats = act(Act::norm1_stats, layer),
                .x = act(Act::residual, layer),
                .weight = weights_(Param::norm1_weight, layer),
                .bias = weights_(Param::norm1_bias, layer)};
    }

    void attention_forward(int layer) {
        backend_.run(norm1(layer));
        backend_.run(Linear{.out = act(Act::qkv, layer),
                            .x = act(Act::norm1, layer),
                            .weight = weights_(Param::qkv_weight, layer),
                            .bias = weights_(Param::qkv_bias, layer)});
        self_attention(layer, {.out = act(Act::attended, layer),
                               .log_sum_exp = act(Act::log_sum_exp, layer),
                               .qkv = act(Act::qkv, layer),
                               .seq_len = batch().seq_len(),
                               .heads = heads(),
                               .dropout = mask(Site::attention_weights, layer)});
        end_branch({.out = act(Act::middle, layer),
                    .x = act(Act::attended, layer),
                    .weight = weights_(Param::attention_out_weight, layer),
                    .bias = weights_(Param::attention_out_bias, layer),
                    .residual = act(Act::residual, layer)},
                   mask(Site::attention_branch, layer));
    }

    // Turns d_residual from the gradient of `middle` into that of the block's input.
    void attention_backward(int layer, const GradientTarget& target) {
        const Parameters& d = target.gradients;
        const Tensor d_qkv = act(Act::d_wide).view(0, batch().rows(), act(Act::qkv, layer).cols);
        const Tensor d_attended = act(Act::d_narrow).view(0, batch().rows(), d_qkv.cols / 3);
        const Tensor d_branch = branch_gradient(act(Act::middle, layer), mask(Site::attention_branch, layer),
                                                d(Param::attention_out_bias, layer), target.accumulate);
        backend_.run(LinearBackward{.d_x = d_attended,
                                    .d_weight = d(Param::attention_out_weight, layer),
                                    .d_out = d_branch,
                                    .x = act(Act::attended, layer),
                                    .weight = weights_(Param::attention_out_weight, layer),
                                    .accumulate = target.accumulate});
        backend_.run(AttentionBackward{.d_qkv = d_qkv,
                                       .d_qkv_bias = d(Param::qkv_bias, layer),
                                       .d_out = d_attended,
                                       .out = act(Act::attended, layer),
                                       .log_sum_exp = act(Act::log_sum_exp, layer),
                                       .qkv = act(Act::qkv, layer),
                                       .seq_len = batch().seq_len(),
                                       .heads = heads(),
                                       .accumulate = target.accumulate,
                                       .dropout = mask(Site::attention_weights, layer)});
        backend_.run(LinearBackward{.d_x = act(Act::d_narrow),
                                    .d_weight = d(Param::qkv_weight, layer),
                                    .d_out = d_qkv,
                                    .x = act(Act::norm1, layer),
                                    .weight = weights_(Param::qkv_weight, layer),
                                    .accumulate = target.accumulate});
        join_branch(norm1(layer), d(Param::norm1_weight, layer), d(Param::norm1_bias, layer),
                    d(Param::attention_out_bias, layer), target.accumulate);
    }

    // the next residual = middle + mlp_out(gelu(mlp_in(norm2(middle))))

    Norm norm2(int layer) const {
        return {.out = act(Act::norm2, layer),
                .stats = act(Act::norm2_stats, layer),
                .x = act(Act::middle, layer),
                .weight = weights_(Param::norm2_weight, layer),
                .bias = weights_(Param::norm2_bias, layer)};
    }

    void mlp_expand(int layer) {
        backend_.run(norm2(layer));
        backend_.run(Linear{.out = act(Act::hidden, layer),
                            .pre_gelu = act(Act::pre_gelu, layer),
                            .x = act(Act::norm2, layer),
                            .weight = weights_(Param::mlp_in_weight, layer),
                            .bias = weights_(Param::mlp_in_bias, layer)});
    }

    void mlp_project(int layer) {
        end_branch({.out = act(Act::residual, layer + 1),
                    .x = act(Act::hidden, layer),
                    .weight = weights_(Param::mlp_out_weight, layer),
                    .bias = weights_(Param::mlp_out_bias, layer),
                    .residual = act(Act::middle, layer)},
                   mask(Site::mlp_branch, layer));
    }

    // Turns d_residual from the gradient of the block's output into that of `middle`.
    void mlp_backward(int layer, const GradientTarget& target) {
        const Parameters& d = target.gradients;
        const Tensor d_branch = branch_gradient(act(Act::residual, layer + 1), mask(Site::mlp_branch, layer),
                                                d(Param::mlp_out_bias, layer), target.accumulate);
        backend_.run(LinearBackward{.d_x = act(Act::d_wide),
                                    .d_weight = d(Param::mlp_out_weight, layer),
                                    .d_pre_gelu_bias = d(Param::mlp_in_bias, layer),
                                    .d_out = d_branch,
                                    .x = act(Act::hidden, layer),
                                    .weight = weights_(Param::mlp_out_weight, layer),
                                    .pre_gelu = act(Act::pre_gelu, layer),
                                    .accumulate = target.accumulate});
        backend_.run(LinearBackward{.d_x = act(Act::d_narrow),
                                    .d_weight = d(Param::mlp_in_weight, layer),
                                    .d_out = act(Act::d_wide),
                                    .x = act(Act::norm2, layer),
                                    .weight = weights_(Param::mlp_in_weight, layer),
                                    .accumulate = target.accumulate});
        join_branch(norm2(layer), d(Param::norm2_weight, layer), d(Param::norm2_bias, layer),
                    d(Param::mlp_out_bias, layer), target.accumulate);
    }

    // Takes a branch's gradient (d_narrow) back through the norm that began it, and adds it to d_residual.
    void join_branch(const Norm& norm, const Tensor& d_weight, const Tensor& d_bias,
                     const Tensor& d_branch_bias, bool accumulate) {
        sum_slices(act(Act::d_narrow));
        backend_.run(NormBackward{.d_x = act(Act::d_residual),
                                  .d_weight = d_weight,
                                  .d_bias = d_bias,
                                  .d_branch_bias = batch().has_dropout() ? Tensor{} : d_branch_bias,
                                  .d_out = act(Act::d_narrow),
                                  .d_skip = act(Act::d_residual),
                                  .x = norm.x,
                                  .weight = norm.weight,
                                  .stats = norm.stats,
                                  .accumulate = accumulate});
    }

    SequenceSoFar so_far_;  // empty but during `continue_sequence`
};

}  // namespace llmc
