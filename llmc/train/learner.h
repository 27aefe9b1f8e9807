// A model together with what it needs to learn: gradients and an optimizer.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "llmc/model/transformer.h"
#include "llmc/optim/optimizer.h"
#include "llmc/parallel/pipeline.h"

namespace llmc {

struct StepResult {
    float loss;  // the mean over the step's tokens
    float gradient_norm;
    int repeats = 0;  // how often it was computed again, since FP8's scales did not fit
};

// A step is `compute_gradients`, which holds all its waits for the device, and then `update`, which only
// queues. So the host logs and fetches the next batch while the device is still busy with the update.
class Learner {
public:
    // `ranks` is null for a rank that is alone.
    Learner(Backend& backend, const ModelConfig& config, const ActivationPlan& plan,
            const OptimizerSettings& adam, Communicator* ranks = nullptr, const Sharding& sharding = {})
        : backend_(backend),
          ranks_(ranks),
          table_(config, ranks != nullptr ? ranks->mesh() : Mesh{}),
          shards_(table_, sharding),
          replica_(backend, shards_, ranks),
          optimizer_(backend, shards_, replica_, ranks, adam),
          model_(backend, replica_.weights(), plan, ranks, &replica_),
          norm_segments_(joined(shards_.answered_for())),
          totals_(backend.allocate(DType::f32, 1, 2)) {}

    void load_weights(const WeightSource& source) {
        const ParameterTable whole(table_.config());
        std::vector<float> values;
        for (const ParameterRow& tensor : whole.rows()) {
            if (std::ssize(values) < tensor.size()) values.resize(tensor.size());
            source(tensor, std::span(values).first(tensor.size()));
            const ParameterRow* row = table_.find(tensor.param, tensor.layer);
            if (row == nullptr) continue;
            // The device does the rounding. The idle gradients hold the FP32 values.
            const Tensor exact = gradients()[*row];
            backend_.upload(exact, keep_slice(*row, std::span(values).first(tensor.size())).data());
            backend_.run(Copy{.out = weights()[*row], .x = exact});
            const Segment own = shards_.updated(*row);
            if (!optimizer_.master() || own.real_count() == 0) continue;
            backend_.run(Copy{.out = optimizer_.master().elements(own.state_offset, own.real_count()),
                              .x = exact.elements(own.first_in_row(), own.real_count())});
        }
    }

    // Fills one of the optimizer's tensors. `source` is asked only for what this rank updates.
    void load_state(const Tensor& state, const WeightSource& source) {
        const ParameterTable whole(table_.config());
        std::vector<float> values;
        for (const Segment& own : shards_.updated()) {
            if (own.real_count() == 0) continue;
            const ParameterRow& tensor = *whole.find(own.row->param, own.row->layer);
            values.resize(tensor.size());
            source(tensor, values);
            backend_.upload(state.elements(own.state_offset, own.real_count()),
                            &keep_slice(*own.row, values)[own.first_in_row()]);
        }
    }

    // Every step must have the same number of micro-batches, all of one shape. `step_tokens` counts those of
    // all replicas; it may be left out if no row is padding.
    StepResult compute_gradients(std::span<const TokenBatch> micro_batches, int64_t step_tokens = 0) {
        Fp8Scales* const scales = model_.fp8_scales();
        for (int repeats = 0;; ++repeats) {
            StepResult result = run_passes(micro_batches, step_tokens);
            if (scales == nullptr) return result;
            result.repeats = repeats;
            const Fp8Scales::Verdict verdict = scales->review(ranks_);
            if (verdict == Fp8Scales::Verdict::again && repeats < kMostRepeats) continue;
            // Rounding hides an overflow, even an infinity, and such a step must not pass for sound.
            if (verdict != Fp8Scales::Verdict::fitted) result.gradient_norm = INFINITY;
            return result;
        }
    }

    void update(int64_t step, float learning_rate, float gradient_scale) {
        optimizer_.update(step, learning_rate, gradient_scale);
        replica_.share_weights();
    }

    // After an update, the other replicas' weights may be on their way. The model waits for them by itself.
    void await_weights() { replica_.await_all_weights(); }

    Transformer& model() { return model_; }
    const ParameterTable& table() const { return table_; }
    const ShardPlan& shards() const { return shards_; }
    const Parameters& weights() const { return replica_.weights(); }
    const Parameters& gradients() const { return replica_.gradients(); }
    const Optimizer& optimizer() const { return optimizer_; }

private:
    // Each repeat mends the next matrix of a chain, and residual paths keep the chains short.
    static constexpr int kMostRepeats = 8;

    StepResult run_passes(std::span<const TokenBatch> micro_batches, int64_t step_tokens) {
        const Mesh& mesh = table_.mesh();
        const int64_t count = std::ssize(micro_batches);
        const auto tokens = static_cast<float>(
            step_tokens > 0 ? step_tokens : count * micro_batches.front().rows() * mesh.replicas);
        if (ranks_ != nullptr) backend_.zero(totals_);
        if (mesh.stages > 1) {
            run_pipeline(model_, *ranks_, micro_batches,
                         [&](int64_t index) { backward(replica_.target_for(index, count, 1 / tokens)); });
        } else {
            for (int64_t index = 0; index < count; ++index) {
                run_pass(micro_batches[index], replica_.target_for(index, count, 1 / tokens));
            }
        }
        replica_.finish_gradients();
        for (const Segment& segment : norm_segments_) {
            backend_.run(Sum{.total = totals_.elements(1, 1),
                             .x = replica_.gradient_of(segment),
                             .squares = true,
                             .accumulate = &segment != &norm_segments_.front()});
        }
        if (ranks_ != nullptr) ranks_->run(Collective::all_reduce, Group::all, totals_);
        std::array<float, 2> totals{};
        backend_.download(totals.data(), totals_);
        return {.loss = totals[0] / tokens, .gradient_norm = std::sqrt(totals[1])};
    }

    void run_pass(const TokenBatch& batch, const GradientTarget& target) {
        const auto pass = [&] {
            model_.forward();
            backward(target);
        };
        if (ranks_ != nullptr) ranks_->report("a micro-batch");
        model_.load(batch);
        if (table_.mesh().slices > 1 || replica_.communicates()) return pass();
        backend_.repeat(target.accumulate ? later_pass_ : first_pass_, pass);
    }

    void backward(const GradientTarget& target) {
        model_.backward(target);
        replica_.finish_pass();
        if (!table_.mesh().is_last_stage() || table_.mesh().slice() > 0) return;
        backend_.run(
            Sum{.total = totals_.elements(0, 1), .x = model_.losses(), .accumulate = target.accumulate});
    }

    Backend& backend_;
    Communicator* ranks_;
    ParameterTable table_;
    ShardPlan shards_;
    Replica replica_;
    Optimizer optimizer_;
    Transformer model_;
    std::vector<Segment> norm_segments_;
    OwnedTensor totals_;  // the sum of the losses, and the gradient's squared norm
    std::unique_ptr<Backend::Recording> first_pass_;
    std::unique_ptr<Backend::Recording> later_pass_;
};

}  // namespace llmc
