// A model together with what it needs to learn: gradients and an optimizer.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "llmc/model/preference_objective.h"
#include "llmc/model/transformer.h"
#include "llmc/model/weight_loading.h"
#include "llmc/optim/optimizer.h"
#include "llmc/parallel/pipeline.h"

namespace llmc {

struct StepResult {
    float loss;  // the mean over the step's targets, or its pairs
    float gradient_norm;
    int repeats = 0;          // how often it was computed again, since FP8's scales did not fit
    float reward_margin = 0;  // these two with DPO: means over the pairs
    float reward_accuracy = 0;
};

class Learner {
public:
    // `ranks` is null for a rank that is alone.
    Learner(Backend& backend, const ModelSpec& spec, const ActivationPlan& plan,
            const OptimizerSettings& adam, Communicator* ranks = nullptr, const Sharding& sharding = {},
            const Storage& storage = {})
        : backend_(backend),
          ranks_(ranks),
          table_(spec, ranks != nullptr ? ranks->mesh() : Mesh{}),
          shards_(table_, sharding, storage),
          has_copy_streams_(shards_.streams_update() || plan.policy().offloads),
          replica_(backend, shards_, ranks),
          model_(backend, replica_.weights.in_use(), plan, ranks, &replica_),
          optimizer_(backend, shards_, replica_, ranks, adam, model_.fp8_weights()),
          sums_(backend.allocate(DType::f32, 1, 2)),
          tokens_(backend.allocate(DType::f32, 1, 2)),
          report_(std::reinterpret_pointer_cast<StepTotals[]>(backend.allocate_host(sizeof(StepTotals)))) {}

    // With an adapter, for the frozen weights. `load_weights` is then for the adapter's.
    void load_base(const WeightSource& source) { model_.base()->load(source, table_.mesh().rank == 0); }

    // Makes the steps DPO's. See PreferenceObjective for `reference`.
    void set_preference_objective(float beta, const WeightSource& reference) {
        preference_.emplace(backend_, model_, table_, beta, reference);
    }

    // For validation, on this rank alone.
    PreferenceTotals preference_totals(const TokenBatch& batch) {
        model_.load(batch);
        preference_.value().forward(tokens_.elements(1, 1), false, false);
        return preference_.value().read_totals();
    }

    void load_weights(const WeightSource& source) {
        set_fp8_weights_stale(true);
        const auto load = [&](const ParameterRow& tensor, std::span<float> values) {
            const ParameterRow* row = table_.find(tensor.param, tensor.layer);
            if (row == nullptr) return;
            // The device does the rounding. The idle gradients hold the FP32 values.
            const Tensor exact = gradients()[*row];
            backend_.upload(exact, keep_slice(*row, values).data());
            replica_.weights.load(*row, exact);
            const Segment own = shards_.updated(*row);
            const Tensor master = optimizer_.state().of(StateKind::master, *row, own.real_count()).values;
            if (master.size() > 0)
                backend_.run(Copy{master, exact.elements(own.first_in_row(), master.size())});
        };
        stream_weights(table_.spec(), source, backend_.device().precision, table_.mesh().rank == 0, load);
    }

    // `source` is asked only for the tensors of which this rank has such state.
    void load_state(StateKind kind, const WeightSource& source) {
        const ParameterTable whole(table_.spec());
        std::vector<float> values;
        for (const Segment& own : shards_.updated()) {
            const StateView state = optimizer_.state().of(kind, *own.row, own.real_count());
            if (state.values.size() == 0) continue;
            const ParameterRow& tensor = *whole.find(own.row->param, own.row->layer);
            const bool is_low_rank = optimizer_.state().is_low_rank(kind, *own.row);
            values.resize(is_low_rank ? state.values.size() : tensor.size());
            source(tensor, values);
            optimizer_.state().load(
                state, is_low_rank
                           ? std::span(values)
                           : keep_slice(*own.row, values).subspan(own.first_in_row(), own.real_count()));
        }
    }

    // It returns while the device is still busy with the update, so the host logs and fetches the next batch
    // meanwhile. `loss_terms` counts the targets of all replicas, or with DPO their pairs.
    StepResult step(const MicroBatches& micro_batches, const UpdateRule& rule, int64_t loss_terms) {
        replica_.gradients.begin_step(
            random_key(optimizer_.settings().seed, RandomSite::gradient_rounding, rule.step));
        if (ranks_ == nullptr && model_.fp8_scales() == nullptr && !optimizer_.is_refresh_due(rule.step)) {
            optimizer_.prepare(rule);
            const StepResult result = run_passes(micro_batches, loss_terms, Ending::update);
            replica_.weights.share();
            return result;
        }
        // The host has to see whether FP8's scales fitted, which collective a stalled rank is missing
        // from, and whether a step that would refresh GaLore's bases is skipped.
        const StepResult result = compute_gradients(micro_batches, loss_terms);
        UpdateRule checked = rule;
        if (std::isinf(result.gradient_norm)) checked.thresholds.gradient_norm = -1;
        update(checked);
        return result;
    }

    // The two halves of a step.
    StepResult compute_gradients(const MicroBatches& micro_batches, int64_t loss_terms) {
        Fp8Scales* const scales = model_.fp8_scales();
        for (int repeats = 0;; ++repeats) {
            StepResult result = run_passes(micro_batches, loss_terms, Ending::totals);
            if (scales == nullptr) return result;
            result.repeats = repeats;
            const Fp8Scales::Verdict verdict = scales->review(ranks_);
            set_fp8_weights_stale(true);
            if (verdict == Fp8Scales::Verdict::again && repeats < kMostRepeats) continue;
            // Quantizing hides an overflow, even an infinity, and such a step must not pass for sound.
            if (verdict != Fp8Scales::Verdict::fitted) result.gradient_norm = INFINITY;
            return result;
        }
    }

    void update(const UpdateRule& rule) {
        optimizer_.prepare(rule);
        if (optimizer_.is_refresh_due(rule.step)) {
            clip_or_skip();
            optimizer_.refresh(rule.step);
        }
        const auto work = [&] {
            clip_or_skip();
            optimizer_.update();
        };
        ranks_ == nullptr && !has_copy_streams_ ? backend_.repeat(update_, work) : work();
        set_fp8_weights_stale(!optimizer_.quantizes_weights());
        replica_.weights.share();
    }

    // For batches that all exist. `loss_terms` may be left out if every row has a target.
    StepResult step(std::span<const TokenBatch> batches, const UpdateRule& rule, int64_t loss_terms = 0) {
        return step(MicroBatches::of(batches), rule, loss_terms > 0 ? loss_terms : rows_in_step(batches));
    }
    StepResult compute_gradients(std::span<const TokenBatch> batches, int64_t loss_terms = 0) {
        return compute_gradients(MicroBatches::of(batches),
                                 loss_terms > 0 ? loss_terms : rows_in_step(batches));
    }

    // After a step, an offloaded update has yet to run, and the other replicas' weights may be on their way.
    // The next step sees to both by itself. Before anything else, all ranks call this.
    void await_weights() { replica_.weights.await_all(); }

    Transformer& model() { return model_; }
    const ParameterTable& table() const { return table_; }
    const ShardPlan& shards() const { return shards_; }
    const Parameters& weights() const { return replica_.weights.in_use(); }
    const WeightStore& weight_store() const { return replica_.weights; }
    const Parameters& gradients() const { return replica_.gradients.in_use(); }
    const Optimizer& optimizer() const { return optimizer_; }

private:
    // Each repeat corrects the scale of the next matrix of a chain, and residual paths keep the chains short.
    static constexpr int kMostRepeats = 8;

    // What follows a micro-batch's backward pass, and is recorded with it. Each includes those before.
    enum class Ending { nothing, totals, update };

    int64_t rows_in_step(std::span<const TokenBatch> batches) const {
        return std::ssize(batches) * batches.front().rows() * table_.mesh().replicas;
    }

    StepResult run_passes(const MicroBatches& micro_batches, int64_t loss_terms, Ending ending) {
        const Mesh& mesh = table_.mesh();
        const int64_t count = micro_batches.count;
        const auto tokens = static_cast<float>(loss_terms);
        backend_.upload(tokens_, std::array{tokens, 1 / tokens}.data());
        const Tensor loss_scale = tokens_.elements(1, 1);
        if (ranks_ != nullptr) backend_.zero(sums_);
        if (mesh.stages > 1) {
            run_pipeline(model_, *ranks_, micro_batches, [&](int64_t index) {
                backward(replica_.gradients.target_for(index, count, loss_scale));
            });
            finish(ending);
        } else {
            for (int64_t index = 0; index < count; ++index) {
                run_pass(micro_batches.at(index), replica_.gradients.target_for(index, count, loss_scale),
                         index == count - 1 ? ending : Ending::nothing);
            }
        }
        backend_.await_event();
        const PreferenceTotals totals = preference_ ? preference_->read_totals() : PreferenceTotals{};
        return {report_[0].loss, report_[0].gradient_norm, 0, totals.margin / tokens, totals.right / tokens};
    }

    void run_pass(const TokenBatch& batch, const GradientTarget& target, Ending ending) {
        const auto pass = [&] {
            GradientTarget weighted = target;
            if (preference_) {
                weighted.loss_scale = preference_->forward(target.loss_scale, target.accumulate, true);
            } else {
                model_.forward();
            }
            backward(weighted);
            finish(ending);
        };
        if (ranks_ != nullptr) ranks_->report("a micro-batch");
        model_.load(batch);
        const bool gathers = shards_.shards_weights() || (shards_.shards_state() && !target.accumulate);
        const bool communicates =
            ranks_ != nullptr && (ending != Ending::nothing || table_.mesh().tp_size > 1 || gathers ||
                                  replica_.gradients.communicates());
        const bool quantizes_weights = model_.fp8_weights() != nullptr && model_.fp8_weights()->are_stale();
        communicates || has_copy_streams_ || quantizes_weights
            ? pass()
            : backend_.repeat(passes_[{target.accumulate, ending, model_.batch().layout()}], pass);
    }

    void finish(Ending ending) {
        if (ending == Ending::nothing) return;
        replica_.gradients.finish_step();
        replica_.gradients.sum_squares(sums_.elements(1, 1));
        if (ranks_ != nullptr) ranks_->run(Collective::all_reduce, Group::all, sums_);
        if (ranks_ != nullptr && preference_)
            ranks_->run(Collective::all_reduce, Group::all, preference_->totals());
        clip_or_skip();
        backend_.record_event();
        if (ending == Ending::update) optimizer_.update();
    }

    void clip_or_skip() {
        backend_.run(ClipOrSkip{optimizer_.step(), sums_, tokens_.elements(0, 1), report_.get()});
    }

    void set_fp8_weights_stale(bool is_so) {
        if (Fp8Weights* fp8 = model_.fp8_weights()) fp8->set_stale(is_so);
    }

    void backward(const GradientTarget& target) {
        model_.backward(target);
        replica_.gradients.finish_pass();
        if (!table_.mesh().is_last_stage() || table_.mesh().tp_rank() > 0) return;
        if (preference_)
            return backend_.run(Copy{sums_.elements(0, 1), preference_->totals().elements(0, 1)});
        backend_.run(
            Sum{.total = sums_.elements(0, 1), .x = model_.losses(), .accumulate = target.accumulate});
    }

    Backend& backend_;
    Communicator* ranks_;
    ParameterTable table_;
    ShardPlan shards_;
    bool has_copy_streams_;
    Replica replica_;
    Transformer model_;
    Optimizer optimizer_;
    OwnedTensor sums_;    // of the losses, and of the gradient's squares
    OwnedTensor tokens_;  // how many the step has, and its reciprocal
    std::shared_ptr<StepTotals[]> report_;
    std::optional<PreferenceObjective> preference_;
    // By whether they accumulate, what ends them, and the batch's layout.
    std::map<std::tuple<bool, Ending, DeviceBatch::Layout>, std::unique_ptr<Backend::Recording>> passes_;
    std::unique_ptr<Backend::Recording> update_;
};

}  // namespace llmc
