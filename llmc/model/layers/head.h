// The final norm, the head and the cross-entropy loss.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>

#include "llmc/model/layers/norm.h"

namespace llmc {

class HeadLayer {
public:
    // This rank's shard of the vocabulary starts at `first_token`.
    HeadLayer(const ModelPass& pass, int first_token)
        : pass_(pass),
          norm_(pass, pass.spec.final_norm, kNoLayer,
                {pass.act(Act::residual, pass.spec.depth()), pass.act(Act::final_norm_stats),
                 Param::final_norm_weight, Param::final_norm_bias}),
          first_token_(first_token) {}

    // Only the norm: the logits wait until it is known whether their gradient is wanted too.
    void forward() const {
        norm_.forward({pass_.act(Act::final_norm)});
        if (pass_.lora && !pass_.spec.tied)
            pass_.lora->base.set_rows(Param::head, pass_.lora->trained_rows(Param::head));
    }

    // Of this rank's shard, for at most a chunk of rows.
    Tensor logits(int64_t first_row, int64_t rows) const {
        const Linear op = logits_op(first_row, rows);
        pass_.backend.run(op);
        return op.out;
    }

    // The norm and the logits of all rows in one op, for generated tokens.
    Tensor decode() const {
        NormedLinear op{norm_.forward_op({pass_.act(Act::final_norm)}), logits_op(0, pass_.batch().rows())};
        op.linear.weight_is_constant = true;
        pass_.backend.run(op);
        return op.linear.out;
    }

    // One for each of the batch's TargetRows.
    void compute_losses() const { classify(nullptr); }

    // Computes the losses too, and leaves the gradient of the last block's output in d_residual.
    void backward(const GradientTarget& target, const Fp8Matrix& d_residual_fp8) const {
        classify(&target);
        norm_.backward(target, {}, d_residual_fp8);
    }

private:
    Linear logits_op(int64_t first_row, int64_t rows) const {
        return {.out = pass_.act.logits(rows),
                .x = pass_.act(Act::final_norm).row_range(first_row, rows),
                .weight = pass_.weights(Param::head),
                .bias = pass_.weights(Param::head_bias)};
    }

    // Where only some rows are taken, x and its gradient swap buffers for the time.
    void classify(const GradientTarget* target) const {
        const DeviceBatch& batch = pass_.batch();
        const Tensor x = pass_.act(Act::final_norm), d_x = pass_.act(Act::d_normed);
        if (!batch.batch_rows()) return classify(x, d_x, target);
        const Tensor taken = d_x.row_range(0, batch.head().count()), d_taken = x.row_range(0, taken.rows);
        pass_.backend.run(Gather{taken, x, batch.batch_rows()});
        classify(taken, d_taken, target);
        if (target != nullptr) pass_.backend.run(Gather{d_x, d_taken, batch.head_rows()});
    }

    // The logits of a whole batch would be the largest tensor by far, so the head runs forward and backward
    // on one chunk of rows after another.
    void classify(const Tensor& x, const Tensor& d_x, const GradientTarget* target) const {
        const DeviceBatch& batch = pass_.batch();
        const int64_t chunk = pass_.act.plan().classifier_rows();
        const bool samples = target != nullptr && batch.candidates();
        const Tensor weight = samples ? gather_candidates() : pass_.weights(Param::head);
        const Tensor d_candidates = pass_.act.shaped(Act::d_candidate_head, weight.rows, weight.cols);
        const Fp8Matrix weight_fp8 =
            target != nullptr && x.rows % kFp8Granule == 0 ? quantize_weight(weight) : Fp8Matrix{};
        for (int64_t first = 0; first < x.rows; first += chunk) {
            const int64_t rows = std::min(chunk, x.rows - first);
            Classifier op{.losses = pass_.act(Act::losses).row_range(first, rows),
                          .logits = pass_.act.logits(rows).view(0, rows, weight.rows),
                          .x = x.row_range(first, rows),
                          .weight = weight,
                          .targets = batch.targets().elements(first, rows),
                          .vocab = samples ? static_cast<int>(weight.rows) : pass_.spec.vocab,
                          .bias = pass_.weights(Param::head_bias)};
            if (target != nullptr) {
                const Tensor& scale = target->loss_scale;
                op.d_x = d_x.row_range(first, rows);
                op.d_weight = samples
                                  ? d_candidates
                                  : target->gradients(pass_.lora ? Param::trained_head_rows : Param::head);
                op.d_bias = target->gradients(Param::head_bias);
                if (pass_.lora) op.trained_tokens = pass_.lora->base.trained_tokens();
                op.loss_scale = scale.size() > 1 ? scale.elements(first, rows) : scale;
                op.accumulate = (target->accumulate && !samples) || first > 0;
                op.second_targets = batch.second_targets().elements(first, rows);
                op.second_share = batch.second_share();
                op.weight_fp8 = weight_fp8;
                if (weight_fp8) op.fp8_work = pass_.act.shaped(Act::fp8_logits, 2 * rows, op.logits.cols);
            }
            pass_.tensor_parallel.size == 1 ? pass_.backend.run(op) : classify_shard(op);
        }
        if (!samples) return;
        pass_.backend.run(Gather{target->gradients(Param::head), d_candidates, batch.candidate_places(),
                                 target->accumulate});
    }

    Tensor gather_candidates() const {
        assert(pass_.act.plan().policy().samples_softmax);
        const Tensor tokens = pass_.batch().candidates();
        const Tensor rows = pass_.act.shaped(Act::candidate_head, tokens.size(), pass_.spec.channels);
        pass_.backend.run(Gather{rows, pass_.weights(Param::head), tokens});
        return rows;
    }

    // Empty unless the gradients' GEMMs take FP8. Doing it for each micro-batch costs little beside them.
    Fp8Matrix quantize_weight(const Tensor& weight) const {
        if (!pass_.act.plan().has_fp8_head()) return {};
        const Fp8Matrix out{{},
                            pass_.act.shaped(Act::fp8_head, weight.cols, weight.rows),
                            pass_.act.shaped(Act::fp8_head_scale, 1, kFp8ScaleFloats)};
        pass_.backend.run(Quantize{.out = out, .x = weight, .fits_scale = true});
        return out;
    }

    // The vocabulary-parallel form. Logits are never sent: two numbers for each row are enough for every rank
    // to finish the softmax. It leaves in d_x one term of a sum over the ranks.
    void classify_shard(const Classifier& op) const {
        Backend& backend = pass_.backend;
        const auto& [ranks, shards, own] = pass_.tensor_parallel;
        const Tensor summaries = pass_.act(Act::shard_summaries).view(0, shards * op.x.rows, 2);
        backend.run(Linear{.out = op.logits, .x = op.x, .weight = op.weight, .bias = op.bias});
        backend.run(ShardSummary{summaries.row_range(own * op.x.rows, op.x.rows), op.logits, op.targets,
                                 first_token_, op.vocab});
        ranks->run(Collective::all_gather, Group::tensor, summaries);
        backend.run(
            ShardLoss{op.losses, op.logits, summaries, op.targets, first_token_, op.vocab, op.loss_scale});
        if (!op.d_x) return;
        backend.run(LinearWeightGrad{op.d_weight, op.logits, op.x, op.accumulate, op.d_bias});
        backend.run(LinearInputGrad{op.d_x, op.logits, op.weight});
    }

    const ModelPass& pass_;
    NormLayer norm_;
    int first_token_;
};

}  // namespace llmc
