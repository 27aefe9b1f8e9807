// Which ranges of the parameters are updated in which way: all by AdamW, or the blocks' matrices by Muon or
// GaLore.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "llmc/core/random.h"
#include "llmc/optim/galore.h"
#include "llmc/optim/muon.h"
#include "llmc/optim/optimizer_state.h"
#include "llmc/parallel/replica.h"

namespace llmc {

struct OptimizerSettings {
    float beta1 = 0.9F;
    float beta2 = 0.95F;
    float epsilon = 1e-8F;
    float weight_decay = 0;
    bool decay_vectors = false;  // also decay biases and norms, as PyTorch does by default
    bool master_weights = true;  // keep an FP32 copy of BF16 weights
    uint64_t seed = 42;
    float embedding_rate_factor = 1;  // the learning rate of token and position embeddings, over the run's
    float final_norm_rate_factor = 1;
    std::optional<MuonSettings> muon;  // at most one of these two
    std::optional<GaloreSettings> galore;

    int galore_rank() const { return galore ? galore->rank : 0; }
};

// What the loop asks of one update.
struct UpdateRule {
    int64_t step;  // counts from 0
    float learning_rate;
    float clip = 0;  // 0: none
    SkipThresholds thresholds;
};

class Optimizer {
public:
    // `ranks` is null for a rank that is alone, and `fp8` unless training is in FP8.
    Optimizer(Backend& backend, const ShardPlan& plan, Replica& replica, Communicator* ranks,
              const OptimizerSettings& settings, const Fp8Weights* fp8)
        : backend_(backend),
          replica_(replica),
          is_streamed_(plan.streams_update()),
          settings_(settings),
          fp8_(plan.shards_state() || is_streamed_ || plan.storage().is_low_precision() ? nullptr : fp8),
          step_(backend.allocate(DType::f32, 1, kUpdateStepFloats)),
          state_(backend, plan, settings.muon.has_value(),
                 settings.master_weights && backend.device().precision != DType::f32,
                 settings.galore_rank()) {
        if (settings.muon) muon_.emplace(backend, plan, ranks, *settings.muon);
        if (settings.galore) galore_.emplace(backend, plan, *settings.galore);
        std::vector<Segment> by_adam;
        for (Segment segment : plan.updated()) {
            if (segment.row->role != Role::matrix || !(muon_ || galore_ || quantizes_weights())) {
                by_adam.push_back(segment);
            } else if (segment.real_count() > 0) {
                segment.range.count = segment.real_count();
                UpdateRange range = range_of(segment);
                if (quantizes_weights()) range.quantized = fp8_->of(*segment.row);
                if (galore_) {
                    galore_->add(*segment.row, range, state_.of(StateKind::basis, *segment.row, 0).values);
                } else {
                    muon_ ? add_to_muon(segment, range) : add_to_adam(*segment.row, range);
                }
            }
        }
        const auto are_alike = [&](const ParameterRow& a, const ParameterRow& b) {
            return !is_int8(plan.storage().moments) && decay_of(a) == decay_of(b) &&
                   rate_factor(a) == rate_factor(b) && shift(a) == shift(b) &&
                   (!is_streamed_ || a.bucket == b.bucket);
        };
        for (const Segment& segment : joined(by_adam, are_alike))
            add_to_adam(*segment.row, range_of(segment));
    }

    // Whether an update leaves the weights' FP8 copies fresh. Under ZeRO or offload, no op updates a whole
    // matrix.
    bool quantizes_weights() const { return fp8_ != nullptr; }

    // An update is `prepare`, a ClipOrSkip op on `step`, and `update`. The last two can be recorded.
    void prepare(const UpdateRule& rule) {
        const auto correction = [&](double beta) {
            return static_cast<float>(1 - std::pow(beta, rule.step + 1));
        };
        const UpdateStep step{
            .learning_rate = rule.learning_rate,
            .m_correction = correction(settings_.beta1),
            .v_correction = correction(settings_.beta2),
            .clip = rule.clip,
            .thresholds = rule.thresholds,
            .rounding_key = random_key(settings_.seed, RandomSite::weight_rounding, rule.step)};
        backend_.upload(step_, &step);
    }
    const Tensor& step() const { return step_; }

    // If so, `refresh` comes between ClipOrSkip and `update`. It waits for the device, and cannot be
    // recorded.
    bool is_refresh_due(int64_t step) { return galore_ && galore_->is_refresh_due(step); }
    void refresh(int64_t step) {
        UpdateStep decided{};
        backend_.download(&decided, step_);
        if (!decided.is_skipped)
            galore_.value().refresh(random_key(settings_.seed, RandomSite::subspace, step));
    }

    // Under offload, the part that goes element by element is left to StreamedUpdate.
    void update() {
        for (const auto& [factor, ranges] : adam_ranges_) backend_.run(adam(ranges, factor, step_));
        if (muon_) muon_->find_directions(step_);
        if (muon_ && !is_streamed_) muon_->descend(muon_->pieces(), step_);
        if (galore_) galore_->update(adam({}, 1, step_));
        if (is_streamed_) replica_.update.schedule(step_);
    }

    const OptimizerSettings& settings() const { return settings_; }
    const OptimizerState& state() const { return state_; }

private:
    void add_to_adam(const ParameterRow& row, const UpdateRange& range) {
        const float factor = rate_factor(row);
        if (!is_streamed_) return adam_ranges_[factor].push_back(range);
        replica_.update.add(row.bucket, range, [this, factor](const UpdateRange& piece, const Tensor& step) {
            backend_.run(adam({piece}, factor, step));
        });
    }

    void add_to_muon(const Segment& segment, const UpdateRange& range) {
        UpdateRange added = muon_.value().add(segment, range);
        if (!is_streamed_) return;
        added.gradients = added.m = added.m_scales = {};  // the last step has no use for them
        replica_.update.add(segment.row->bucket, added, [this](const UpdateRange& piece, const Tensor& step) {
            muon_.value().descend({piece}, step);
        });
    }

    AdamW adam(const std::vector<UpdateRange>& ranges, float factor, const Tensor& step) const {
        return {.ranges = ranges,
                .step = step,
                .rate_factor = factor,
                .beta1 = settings_.beta1,
                .beta2 = settings_.beta2,
                .epsilon = settings_.epsilon};
    }

    float decay_of(const ParameterRow& row) const {
        return row.decays() || settings_.decay_vectors ? settings_.weight_decay : 0;
    }
    float rate_factor(const ParameterRow& row) const {
        if (row.param == Param::final_norm_weight) return settings_.final_norm_rate_factor;
        return row.role == Role::embedding && row.param != Param::head ? settings_.embedding_rate_factor : 1;
    }
    // Weights are rounded by their place in the whole model, so that copies of a tensor stay equal.
    static int64_t shift(const ParameterRow& row) {
        return row.whole_offset + row.placement.first - row.offset;
    }

    UpdateRange range_of(const Segment& segment) const {
        const auto part = [&](StateKind kind) { return state_.of(kind, *segment.row, segment.range.count); };
        const StateView m = part(StateKind::m), v = part(StateKind::v);
        return {.weights = replica_.weights.of(segment),
                .master = part(StateKind::master).values,
                .gradients = replica_.gradients.of(segment),
                .m = m.values,
                .v = v.values,
                .first_index = segment.range.first + shift(*segment.row),
                .weight_decay = decay_of(*segment.row),
                .m_scales = m.scales,
                .v_scales = v.scales};
    }

    Backend& backend_;
    Replica& replica_;
    bool is_streamed_;
    OptimizerSettings settings_;
    const Fp8Weights* fp8_;
    OwnedTensor step_;
    OptimizerState state_;
    std::map<float, std::vector<UpdateRange>> adam_ranges_;  // by their factor on the learning rate
    std::optional<Muon> muon_;
    std::optional<Galore> galore_;
};

}  // namespace llmc
