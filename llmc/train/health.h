// The rules that tell whether a run has diverged, and which of its checkpoints is the last good one.
// They need no device. docs/checkpoints.md states them for users.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>

namespace llmc {

struct Measurement {
    int64_t step = 0;
    double loss = 0;
    uint32_t data = 0;  // a checksum of what was scored. Only losses on the same data compare
};

// Saved with each checkpoint. Nothing in it depends on which other steps were saved.
struct Health {
    double start_loss = 0;  // on training data
    // The probe is a few sequences of the first step, scored again for each checkpoint. Unlike a step's loss,
    // it has no noise from the choice of batch, and includes the latest update.
    std::optional<Measurement> probe;
    std::optional<Measurement> validation;  // the latest
    bool has_diverged = false;
    std::optional<Measurement> lowest_validation;  // on the latest one's data, at any step
    std::optional<Measurement> first_validation;   // likewise
    std::optional<Measurement> lowest_probe;       // of the steps that -n saves

    bool is_validated_at(int64_t step) const { return validation && validation->step == step; }

    bool has_diverged_at(int64_t step) const { return has_diverged && probe && probe->step == step; }

    // For a branch, which is compared with the checkpoint of `step` as a new run is with its model.
    void count_from(int64_t step) {
        if (probe && !has_diverged) start_loss = probe->loss;
        first_validation = lowest_validation = is_validated_at(step) ? validation : std::nullopt;
    }
};

// The loss of a uniform distribution.
inline double blind_loss(int vocab) { return std::log(vocab); }

// A loss above this is worse than both the start and blind guessing, by more than noise.
inline double divergence_limit(double start_loss, int vocab) {
    return 1.05 * std::max(start_loss, blind_loss(vocab));
}

inline bool is_blind(double loss, int vocab) { return std::abs(loss - blind_loss(vocab)) < 1e-4; }

// Whether a model that began clearly better than blind guessing has lost nearly all of that lead.
inline bool has_lost_its_lead(double start_loss, double loss, int vocab) {
    const double blind = blind_loss(vocab), lead = blind - start_loss;
    return lead > 0.03 * blind && blind - loss < 0.1 * lead;
}

// Overfitting raises only the validation loss, so that alone is no divergence. `health` has a probe.
// DPO's validation loss is no loss of tokens, and can be low for a ruined model.
inline bool is_diverged(const Health& health, int vocab, bool has_pairs = false) {
    const Measurement& probe = health.probe.value();
    if (probe.loss <= divergence_limit(health.start_loss, vocab)) return false;
    return has_pairs || !health.is_validated_at(probe.step) || health.validation->loss > blind_loss(vocab);
}

// Tells divergence from a loss spike, by how long the steps' losses stay above the limit.
class DivergenceDetector {
public:
    static constexpr int kPatience = 20;
    // Far above the limit, fewer steps suffice.
    static constexpr int kFarPatience = 3;
    static constexpr double kFar = 3;

    // Returns whether the run has diverged. A step that is not finite counts for nothing: it is skipped.
    bool add(double loss, double limit) {
        if (!std::isfinite(loss)) return false;
        steps_above_ = loss > limit ? steps_above_ + 1 : 0;
        steps_far_above_ = loss > kFar * limit ? steps_far_above_ + 1 : 0;
        return steps_above_ >= kPatience || steps_far_above_ >= kFarPatience;
    }
    int64_t steps_above() const { return steps_above_; }

private:
    int64_t steps_above_ = 0;
    int64_t steps_far_above_ = 0;
};

// The probe is small, and drifts as the model learns and forgets it.
constexpr double kProbeRise = 0.2, kValidationRise = 0.05;
// Over a whole run. Healthy DPO also makes the chosen answers somewhat less likely.
constexpr double kChosenRise = 0.5;

// The rise is relative, but counts from a loss of 1 at least.
inline bool has_risen_by(double share, double before, double now) {
    return now > before + share * std::max(before, 1.0);
}

// Finds a run that learned and then forgot, which may have no checkpoint to compare with.
class LossHistory {
public:
    void add(double loss) {
        if (!std::isfinite(loss)) return;
        latest_ = loss;
        sum_ += loss;
        if (++count_ % kSteps == 0) lowest_ = std::min(lowest_, std::exchange(sum_, 0) / kSteps);
    }

    // The mean of so many steps that no easy batch decides it.
    double lowest() const { return lowest_; }

    // Whether the probe has lost all of that lead over blind guessing, or half of it. A probe may be a hard
    // batch, so for half, validation or else the latest step has to agree.
    bool has_relapsed(const Health& health, int vocab) const {
        const Measurement& probe = health.probe.value();
        const double blind = blind_loss(vocab), halfway = (lowest_ + blind) / 2;
        const double other = health.is_validated_at(probe.step) ? health.validation->loss : latest_;
        return has_risen_by(kProbeRise, lowest_, probe.loss) &&
               (probe.loss > blind || std::min(probe.loss, other) > halfway);
    }

private:
    static constexpr int kSteps = 10;
    double latest_ = 0;
    double sum_ = 0;
    int64_t count_ = 0;
    double lowest_ = INFINITY;
};

inline void keep_lower(std::optional<Measurement>& lowest, const std::optional<Measurement>& now) {
    if (now && (!lowest || now->data != lowest->data || now->loss < lowest->loss)) lowest = now;
}

// Is offered a run's checkpoints in order. One is good unless the run has diverged there, or its loss has
// risen above the lowest of the good ones: the validation loss, or where that step has none that
// compares, also the probe's.
class LastGoodCheckpoint {
public:
    // `uses_validation` is false where a rising validation loss is intended, or --keep-best sees to it.
    explicit LastGoodCheckpoint(bool uses_validation = true) : uses_validation_(uses_validation) {}

    bool validation_has_risen(const Health& health) const {
        return uses_validation_ &&
               (has_risen(health.validation, lowest_validation_, kValidationRise) ||
                creeps(health.validation, health_.validation, health.lowest_validation, kValidationRise));
    }
    bool probe_has_risen(const Health& health) const {
        return has_risen(health.probe, lowest_probe_, kProbeRise) ||
               creeps(health.probe, health_.probe, health.lowest_probe, kProbeRise);
    }

    // Returns whether it is good.
    bool offer(int64_t step, const Health& health) {
        // A new probe first scored the checkpoint that the run resumed from, which does not record that.
        if (lowest_probe_ && health.probe && health.probe->data != lowest_probe_->data)
            lowest_probe_ = {lowest_probe_->step, health.start_loss - probe_excess_, health.probe->data};
        probe_excess_ =
            probe_has_risen(health) && lowest_probe_ ? health.probe->loss - lowest_probe_->loss : 0;
        const bool is_validated =
            uses_validation_ && health.is_validated_at(step) &&
            (!lowest_validation_ || lowest_validation_->data == health.validation->data);
        if (health.has_diverged || validation_has_risen(health) || (!is_validated && probe_has_risen(health)))
            return false;
        step_ = step;
        health_ = health;
        probe_excess_ = 0;
        keep_lower(lowest_probe_, health.probe);
        keep_lower(lowest_validation_, health.validation);
        return true;
    }

    std::optional<int64_t> step() const { return step_; }
    const Health& health() const { return health_; }

private:
    using Loss = std::optional<Measurement>;

    static bool has_risen(const Loss& now, const Loss& lowest, double share) {
        return now && lowest && now->data == lowest->data && has_risen_by(share, lowest->loss, now->loss);
    }

    // After a resume the lowest checkpoint may be deleted, so the run's own record counts too.
    static bool creeps(const Loss& now, const Loss& last_good, const Loss& recorded_lowest, double share) {
        return has_risen(now, last_good, 0) && has_risen(now, recorded_lowest, share);
    }

    bool uses_validation_;
    std::optional<int64_t> step_;
    Health health_;
    Loss lowest_probe_;
    Loss lowest_validation_;
    double probe_excess_ = 0;  // over the lowest, of the latest checkpoint if that has risen
};

}  // namespace llmc
