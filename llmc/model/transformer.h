// The whole model: an embedding, blocks and a head, for every backend and mesh. A rank runs the layers of its
// pipeline stage; alone, it has them all.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "llmc/model/layers/block.h"
#include "llmc/model/layers/embedding.h"
#include "llmc/model/layers/head.h"
#include "llmc/ops/transfer.h"

namespace llmc {

// All that the model knows of data parallelism and of where weights and gradients are stored. Buckets are
// those of the parameter table.
class BucketHooks {
public:
    virtual ~BucketHooks() = default;
    virtual void begin_pass(bool is_training) = 0;
    virtual void prefetch_weights(int bucket) = 0;
    virtual void await_weights(int bucket) = 0;
    virtual void serve_other_replicas() = 0;
    virtual void prepare_gradients(int bucket) = 0;  // of a layer
    virtual void gradients_ready(int bucket) = 0;
};

class Transformer {
public:
    // A rank that is alone needs neither `ranks` nor `hooks`.
    Transformer(Backend& backend, const Parameters& weights, const ActivationPlan& plan,
                Communicator* ranks = nullptr, BucketHooks* hooks = nullptr)
        : backend_(backend),
          weights_(weights),
          ranks_(ranks),
          hooks_(hooks),
          mesh_(weights.table().mesh()),
          first_layer_(static_cast<int>(layers_of(spec(), mesh_).first)),
          end_layer_(static_cast<int>(layers_of(spec(), mesh_).end())),
          first_token_(static_cast<int>(tokens_of(spec(), mesh_).first)),
          act_(backend, plan, spec()),
          frozen_(spec().lora ? std::make_unique<FrozenWeights>(backend, spec(), plan.fp8()) : nullptr),
          positions_(backend, spec(), plan.longest()) {
        assert(!frozen_ || !mesh_.splits_model());
        if (plan.fp8()) fp8_scales_.emplace(backend, spec().depth());
        if (plan.fp8() && !frozen_) fp8_.emplace(backend, weights, *fp8_scales_);
    }

    // Null without an adapter. With one, the constructor's `weights` are the adapter's.
    FrozenWeights* base() { return frozen_.get(); }
    const Parameters& weights() const { return frozen_ ? frozen_->unquantized() : weights_; }
    const Mesh& mesh() const { return mesh_; }
    const ModelSpec& spec() const { return weights_.table().spec(); }
    // The most tokens that a batch may hold, and one of its sequences.
    int64_t capacity() const { return act_.plan().rows(); }
    int64_t longest() const { return act_.plan().longest(); }
    // The most rows that `decode` takes.
    int64_t most_logit_rows() const { return act_.plan().classifier_rows(); }
    // Null unless training is in FP8, and the first also with an adapter.
    Fp8Weights* fp8_weights() { return fp8_ ? &*fp8_ : nullptr; }
    Fp8Scales* fp8_scales() { return fp8_scales_ ? &*fp8_scales_ : nullptr; }

    // Training is `load`, `forward` and `backward`. The last two can be recorded. None waits for the device.
    void load(const TokenBatch& tokens) { act_.load(tokens); }
    const DeviceBatch& batch() const { return act_.batch(); }

    void forward() { forward(training_pass(), true); }

    void backward(const GradientTarget& target) {
        const ModelPass pass = training_pass();
        if (mesh_.is_last_stage()) {
            HeadLayer(pass, first_token_).backward(target, d_output_fp8(pass, end_layer_ - 1));
            gradients_ready(Param::final_norm_weight);
            if (!spec().tied) gradients_ready(Param::trained_head_rows);
            if (spec().tied && !mesh_.is_first_stage()) gradients_ready(Param::token_embedding);
        }
        const GradientTarget block_target{
            target.gradients, {}, target.accumulate && !target.overwrites_layers};
        // Another micro-batch's pass may have come between.
        if (hooks_ != nullptr && act_.plan().in_flight() > 1) hooks_->begin_pass(true);
        for (int layer = end_layer_ - 1; layer >= first_layer_; --layer) {
            await_layer(layer, layer - 1);
            if (hooks_ != nullptr) hooks_->prepare_gradients(weights_.table().bucket_of_layer(layer));
            const CopyTicket next_input = begin_fetch(layer - 1);
            const Block block = block_at(pass, layer);
            block.recompute();
            block.backward(block_target, d_output_fp8(pass, layer - 1));
            if (hooks_ != nullptr) hooks_->gradients_ready(weights_.table().bucket_of_layer(layer));
            backend_.await_copy(next_input);
        }
        if (mesh_.is_first_stage()) {
            EmbeddingLayer(pass, first_token_).backward(target, spec().tied && mesh_.is_last_stage());
            gradients_ready(Param::position_embedding);
            gradients_ready(frozen_ ? Param::trained_embedding_rows : Param::token_embedding);
        }
    }

    // After `backward`, in the last stage: one for each of the batch's TargetRows.
    Tensor losses() const { return act_(Act::losses).row_range(0, batch().head().count()); }

    // The losses alone, which DPO needs before any gradient. `backward` may follow if it is training.
    Tensor forward_losses(bool is_training) {
        return losses_of(is_training ? training_pass() : inference_pass(), is_training);
    }
    // The same with other values of the constructor's `weights`. Null leaves out the adapter.
    Tensor reference_losses(const Parameters* reference, bool is_training) {
        ModelPass pass = pass_with(reference != nullptr ? *reference : weights_);
        if (reference == nullptr) pass.lora.value().scale = 0;
        if (pass.lora && is_training) pass.lora->fp8 = fp8_scales();
        return losses_of(pass, is_training);
    }

    // For a pipeline: which micro-batch the calls that follow are about, and what passes to and from the
    // neighbouring stages.
    void select(int64_t micro_batch) { act_.select(micro_batch); }
    PeerTensor input() const { return with_stage(act_(Act::residual, first_layer_), mesh_.stage() - 1); }
    PeerTensor output() const { return with_stage(act_(Act::residual, end_layer_), mesh_.stage() + 1); }
    PeerTensor output_gradient() const { return with_stage(act_(Act::d_residual), mesh_.stage() + 1); }
    PeerTensor input_gradient() const { return with_stage(act_(Act::d_residual), mesh_.stage() - 1); }

    // The loss of each target, 0 where there is none. This and `logits` take all ranks of a replica, and give
    // each the whole result.
    std::vector<float> token_losses(const TokenBatch& tokens) {
        const ModelPass pass = infer(tokens);
        std::vector<float> result(tokens.rows());
        if (mesh_.is_last_stage()) {
            HeadLayer(pass, first_token_).compute_losses();
            result = batch().head().spread(download_floats(backend_, losses()));
        }
        sum_on_host(Group::pipeline, result);
        return result;
    }

    // The logits (row_count, vocab) of some of the batch's rows.
    std::vector<float> logits(const TokenBatch& tokens, int64_t first_row, int64_t row_count) {
        const ModelPass pass = infer(tokens);
        const int64_t vocab = spec().vocab, chunk_rows = act_.plan().classifier_rows();
        std::vector<float> result(row_count * vocab);
        for (int64_t done = 0; mesh_.is_last_stage() && done < row_count; done += chunk_rows) {
            const Tensor chunk = HeadLayer(pass, first_token_)
                                     .logits(first_row + done, std::min(chunk_rows, row_count - done));
            const std::vector<float> padded = download_floats(backend_, chunk);
            const int64_t real = std::min<int64_t>(chunk.cols, vocab - first_token_);
            for (int64_t row = 0; row < chunk.rows && real > 0; ++row)
                std::copy_n(&padded[row * chunk.cols], real, &result[(done + row) * vocab + first_token_]);
        }
        sum_on_host(Group::tensor, result);
        sum_on_host(Group::pipeline, result);
        return result;
    }

    // Replicas that score different numbers of batches call it before they meet again.
    void finish_scoring() {
        if (hooks_ != nullptr) hooks_->serve_other_replicas();
    }

    // The two passes of generation, which add the batch to its cache. They replace the loaded batch, and need
    // weights that stay in place.
    bool can_decode() const { return weights_.keeps_layers(); }
    void prefill(const CachedBatch& batch) { forward(cached_pass(batch)); }

    // It can be recorded, and gives each row's logits, with their padding.
    Tensor decode(const CachedBatch& batch) {
        const ModelPass pass = cached_pass(batch);
        const HeadLayer head(pass, first_token_);
        // An adapter's GEMMs need the norms' results too.
        if (pass.lora) {
            forward(pass);
            return head.logits(0, batch.inputs.size());
        }
        EmbeddingLayer(pass, first_token_).forward();
        for (int layer = first_layer_; layer < end_layer_; ++layer) block_at(pass, layer).decode();
        return head.decode();
    }

private:
    void forward(const ModelPass& pass, bool is_training = false) {
        if (hooks_ != nullptr) hooks_->begin_pass(is_training);
        if (mesh_.is_first_stage()) {
            await_weights(frozen_ ? Param::trained_embedding_rows : Param::token_embedding);
            await_weights(Param::position_embedding);
            EmbeddingLayer(pass, first_token_).forward();
        }
        for (int layer = first_layer_; layer < end_layer_; ++layer) {
            await_layer(layer, layer + 1);
            const CopyTicket input = is_training ? begin_offload(layer) : CopyTicket{};
            if (pass.fp8 != nullptr) fp8_->refresh(layer);
            block_at(pass, layer).forward();
            backend_.await_copy(input);
        }
        if (mesh_.is_last_stage()) {
            await_weights(Param::final_norm_weight);
            await_weights(frozen_ ? Param::trained_head_rows : Param::head);
            HeadLayer(pass, first_token_).forward();
        }
    }

    ModelPass cached_pass(const CachedBatch& batch) {
        act_.refer_to(batch.inputs, batch.table_rows);
        ModelPass pass = inference_pass();
        pass.cache = &batch;
        pass.positions = batch.tables;
        return pass;
    }

    Tensor losses_of(const ModelPass& pass, bool is_training) {
        forward(pass, is_training);
        HeadLayer(pass, first_token_).compute_losses();
        return losses();
    }

    ModelPass pass_with(const Parameters& weights) const {
        ModelPass pass{backend_,
                       spec(),
                       frozen_ ? frozen_->unquantized() : weights,
                       act_,
                       {ranks_, mesh_.tp_size, mesh_.tp_rank()},
                       &positions_};
        if (frozen_) pass.lora.emplace(LoraPass{*frozen_, weights, static_cast<float>(spec().lora->scale())});
        return pass;
    }
    // Inference sees the model as it is saved, without FP8.
    ModelPass inference_pass() const { return pass_with(weights_); }
    ModelPass training_pass() {
        ModelPass pass = inference_pass();
        pass.fp8 = fp8_weights();
        if (pass.lora) {
            pass.lora->fp8 = fp8_scales();
            pass.lora->dropout = batch().dropout_keys() ? spec().lora->dropout : 0;
        }
        return pass;
    }

    ModelPass infer(const TokenBatch& tokens) {
        load(tokens);
        const ModelPass pass = inference_pass();
        if (mesh_.stages > 1) ranks_->exchange({}, input());
        forward(pass);
        if (mesh_.stages > 1) ranks_->exchange(output(), {});
        return pass;
    }

    Block block_at(const ModelPass& pass, int layer) const {
        return {pass, layer, layer == end_layer_ - 1 && !mesh_.is_last_stage()};
    }
    Fp8Matrix d_output_fp8(const ModelPass& pass, int layer) const {
        return layer < first_layer_ ? Fp8Matrix{} : block_at(pass, layer).d_output_fp8();
    }

    // A block's input goes to the host during its forward pass, and returns during the backward pass of the
    // block above.
    bool is_offloaded(int layer) const {
        return act_.plan().policy().offloads && layer >= first_layer_ && layer < end_layer_ - 1;
    }
    CopyTicket begin_offload(int layer) {
        if (!is_offloaded(layer)) return {};
        return backend_.begin_copy(CopyStream::activations,
                                   {act_.offloaded_input(layer), act_(Act::residual, layer)});
    }
    CopyTicket begin_fetch(int layer) {
        if (!is_offloaded(layer)) return {};
        return backend_.begin_copy(CopyStream::activations,
                                   {act_(Act::residual, layer), act_.offloaded_input(layer)});
    }

    void await_layer(int layer, int next) {
        if (hooks_ == nullptr) return;
        hooks_->await_weights(weights_.table().bucket_of_layer(layer));
        if (next >= first_layer_ && next < end_layer_)
            hooks_->prefetch_weights(weights_.table().bucket_of_layer(next));
    }

    // These two do nothing for a tensor that the model lacks.
    void await_weights(Param param) {
        const ParameterRow* row = weights_.table().find(param);
        if (hooks_ != nullptr && row != nullptr) hooks_->await_weights(row->bucket);
    }
    void gradients_ready(Param param) {
        const ParameterRow* row = weights_.table().find(param);
        if (hooks_ != nullptr && row != nullptr) hooks_->gradients_ready(row->bucket);
    }

    PeerTensor with_stage(const Tensor& tensor, int stage) const {
        return stage >= 0 && stage < mesh_.stages ? PeerTensor{tensor, mesh_.rank_in_stage(stage)}
                                                  : PeerTensor{};
    }

    void sum_on_host(Group group, std::vector<float>& values) {
        if (mesh_.members(group).size() == 1) return;
        if (staging_.size() < std::ssize(values))
            staging_ = backend_.allocate(DType::f32, 1, std::ssize(values));
        const Tensor sum = staging_.elements(0, std::ssize(values));
        backend_.upload(sum, values.data());
        ranks_->run(Collective::all_reduce, group, sum);
        backend_.download(values.data(), sum);
    }

    Backend& backend_;
    const Parameters& weights_;
    Communicator* ranks_;
    BucketHooks* hooks_;
    Mesh mesh_;
    int first_layer_;
    int end_layer_;
    int first_token_;  // of this rank's shard of the vocabulary
    Activations act_;
    std::unique_ptr<FrozenWeights> frozen_;
    Positions positions_;
    OwnedTensor staging_;
    std::optional<Fp8Scales> fp8_scales_;
    std::optional<Fp8Weights> fp8_;
};

}  // namespace llmc
