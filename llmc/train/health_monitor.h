// Applies the rules of health.h to a run, and tells the user what they find.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "llmc/checkpoint/rotation.h"
#include "llmc/comm/job.h"
#include "llmc/core/crc32.h"
#include "llmc/core/token_batch.h"
#include "llmc/model/transformer.h"
#include "llmc/train/progress.h"

namespace llmc {

// A sentence on what is left of a diverged run; none if it has no folder.
inline std::string describe_last_good(const fs::path& folder, std::optional<int64_t> step,
                                      const ModelSpec& spec) {
    if (folder.empty()) return "";
    if (!step) {
        const auto parent = recorded_parent(folder);
        if (!parent) return " It has no good checkpoint.";
        return fmt::format(" It has no good checkpoint of its own, and began from --branch {} --step {}.",
                           folder_argument(parent->first), parent->second);
    }
    return fmt::format(
        " The last good checkpoint is that of step {0}, {1}: --branch {2} --step {0} -o NEW_FOLDER goes on "
        "from it{3}.",
        *step, (folder / model_name(*step, model_ending(spec))).string(), folder_argument(folder),
        recorded_number(folder, *step, "--steps") == step ? ", with a larger -x" : "");
}

constexpr const char* kDivergenceAdvice = "Lower -l, add warm-up with -u, or skip spikes with -sl and -sg.";

// `health` has diverged at the run's last step.
[[noreturn]] inline void fail_as_ruined(const Health& health, const fs::path& folder,
                                        std::optional<int64_t> last_good, const ModelSpec& spec) {
    if (health.probe && is_blind(health.probe->loss, spec.vocab)) {
        fail("the run has diverged: it ends with every token equally likely, as in blind guessing.{} {}",
             describe_last_good(folder, last_good, spec), kDivergenceAdvice);
    }
    fail("the run has diverged: it ends with a loss {}above both its start and blind guessing ({:.4g}).{} {}",
         health.probe ? fmt::format("of {:.4g}, ", health.probe->loss) : "", blind_loss(spec.vocab),
         describe_last_good(folder, last_good, spec), kDivergenceAdvice);
}

struct HealthSetup {
    std::vector<TokenBatch> probe;
    uint32_t validation_data = 0;  // a checksum of what validation scores
    bool uses_validation = true;   // see LastGoodCheckpoint
    bool rotates = false;          // -nk deletes old checkpoints
    fs::path folder;               // empty if nothing is saved
    bool has_checkpoint = false;   // of the step at which the run starts
    int64_t save_every = 0;
    bool overfits = false;  // on purpose, with -a 1
    bool has_pairs = false;
    bool has_dropout = false;  // which raises a step's loss, but not the probe's

    uint32_t probe_checksum() const {
        std::string ids;
        for (const TokenBatch& batch : probe) {
            for (int64_t row = 0; row < batch.rows(); ++row) {
                if (batch.targets[row] != kNoTarget) ids += fmt::format("{} ", batch.targets[row]);
            }
        }
        return crc32_of(ids);
    }
};

// Every rank makes the same calls. Rank 0 prints, and only it knows of the checkpoints of earlier starts.
class HealthMonitor {
public:
    // Keeps the health of `progress` up to date.
    HealthMonitor(Job& job, Transformer& model, Progress& progress, HealthSetup setup)
        : job_(job),
          model_(model),
          progress_(progress),
          health_(progress.health),
          setup_(std::move(setup)),
          probe_data_(setup_.probe_checksum()),
          last_good_(setup_.uses_validation) {}

    // Before the first step of this start.
    void begin() {
        if (!health_.probe || health_.probe->data != probe_data_) {
            // A new run, or other data: the loss counts from here.
            measure_probe();
            if (!health_.has_diverged && is_finite()) health_.start_loss = health_.probe->loss;
            // No checkpoint records this one, and later starts have to compare with it too.
            if (setup_.has_checkpoint) keep_lower(health_.lowest_probe, health_.probe);
        }
        if (!job_.is_leader()) return;
        if (setup_.has_checkpoint) {
            offer_saved_checkpoints(last_good_, setup_.folder, progress_.step, vocab());
            last_good_.offer(progress_.step, health_);
        }
        if (health_.has_diverged)
            warn("the run had diverged by step {}, from which it goes on.{}", progress_.step, what_is_left());
    }

    void after_step(float loss, float gradient_norm) {
        watch_gradient(loss, gradient_norm);
        watch_for_explosion(gradient_norm);
        losses_.add(loss);
        if (progress_.step == 1 && std::isfinite(loss) && !setup_.has_dropout)
            health_.start_loss = std::max<double>(health_.start_loss, loss);
        if (!detector_.add(loss, divergence_limit(health_.start_loss, vocab())) ||
            std::exchange(has_warned_, true))
            return;
        if (!job_.is_leader()) return;
        warn(
            "the run is diverging: its loss is {:.4g} at step {}, and has been above both its start and "
            "blind guessing ({:.4g}) for {} steps.{}",
            loss, progress_.step, blind_loss(vocab()), detector_.steps_above(), what_is_left());
    }

    void after_validation(double loss) {
        health_.validation = {progress_.step, finite_for_json(loss), setup_.validation_data};
        keep_lower(health_.lowest_validation, health_.validation);
        if (!health_.first_validation || health_.first_validation->data != setup_.validation_data)
            health_.first_validation = health_.validation;
        if (setup_.has_pairs) assess();
    }

    // Scores the present weights. Returns whether their loss is finite.
    bool assess() {
        if (health_.probe->step != progress_.step) measure_probe();
        health_.has_diverged = !job_.all(
            "the check of the loss", !has_collapsed() && !is_diverged(health_, vocab(), setup_.has_pairs));
        // DPO's own loss can be 0 for a ruined model, so its steps show nothing.
        if (setup_.has_pairs && health_.has_diverged && !std::exchange(has_warned_, true) &&
            job_.is_leader()) {
            warn("the run is diverging: its loss on the chosen answers is {:.4g} at step {}.{}",
                 health_.probe->loss, progress_.step, what_is_left());
        }
        return job_.all("the check of the loss", is_finite());
    }

    void follow_folder(const fs::path& folder, bool has_lost_checkpoints) {
        setup_.folder = folder;
        if (has_lost_checkpoints) last_good_ = LastGoodCheckpoint(setup_.uses_validation);
    }

    // Follows `assess`. Returns the last good step, which is this one if it is good.
    std::optional<int64_t> begin_save(bool is_last) {
        before_save_ = last_good_;
        if (is_multiple(progress_.step, setup_.save_every)) keep_lower(health_.lowest_probe, health_.probe);
        const bool is_good = last_good_.offer(progress_.step, health_);
        const std::optional<int64_t> kept = last_good_.step();
        const bool by_validation = last_good_.validation_has_risen(health_);
        if (is_good || !kept || !setup_.rotates || !(by_validation || is_last) ||
            std::exchange(noted_, kept) == kept)
            return kept;
        say("note: the {} loss has risen to {:.4g}, so the checkpoint of step {} stays beside those of -nk.",
            by_validation ? "validation" : "training",
            (by_validation ? health_.validation : health_.probe)->loss, *kept);
        return kept;
    }
    void undo_failed_save() { last_good_ = before_save_; }

    // Follows `assess` at the last step.
    void finish() const {
        if (health_.has_diverged) fail_as_ruined(health_, setup_.folder, last_good_.step(), model_.spec());
        if (!job_.is_leader()) return;
        const std::optional<Measurement>& lowest = health_.lowest_validation;
        if (progress_.best && lowest &&
            lowest->step == health_.first_validation.value_or(Measurement()).step &&
            lowest->loss < progress_.best->loss)
            warn(
                "no step reached the validation loss of step {}, {:.4f}, which --keep-best has no checkpoint "
                "of.",
                lowest->step, lowest->loss);
        const double loss = health_.probe->loss;
        if (last_good_.step() != progress_.step && last_good_.probe_has_risen(health_)) {
            warn("the run ends with a training loss of {:.4g}, well above that of earlier checkpoints.{}",
                 loss, what_is_left());
        } else if (loss > DivergenceDetector::kFar * blind_loss(vocab())) {
            warn(
                "the run ends with a training loss of {:.4g}, far above that of blind guessing ({:.4g}), as "
                "it began. Start from another model.",
                loss, blind_loss(vocab()));
        } else if (has_risen_by(setup_.has_pairs ? kChosenRise : kProbeRise, health_.start_loss, loss)) {
            warn("the run ends with a {} of {:.4g}, well above the {:.4g} of its start. {}",
                 setup_.has_pairs ? "loss on the chosen answers" : "training loss", loss, health_.start_loss,
                 kDivergenceAdvice);
        } else if (has_lost_its_lead(health_.start_loss, loss, vocab())) {
            warn(
                "the run ends with a training loss of {:.4g}, about that of blind guessing ({:.4g}), though "
                "it began at {:.4g}. {}",
                loss, blind_loss(vocab()), health_.start_loss, kDivergenceAdvice);
        } else if (!setup_.has_pairs && losses_.has_relapsed(health_, vocab())) {
            warn("the run ends with a training loss of {:.4g}, though it had reached {:.4g}. {}", loss,
                 losses_.lowest(), kDivergenceAdvice);
        } else if (validates_worse_than_at_first()) {
            warn(
                "the run ends with a validation loss of {:.4g}, well above the {:.4g} of step {}. If it has "
                "learned its data by heart, train for fewer steps, or on more data.",
                health_.validation->loss, health_.first_validation->loss, health_.first_validation->step);
        }
    }

    [[noreturn]] void fail_as_not_finite() const {
        fail("the run has diverged: its loss or gradient is not finite at step {}.{} {}", progress_.step,
             what_is_left(), kDivergenceAdvice);
    }

private:
    // Stands for a loss that is not finite.
    static constexpr double kInfinite = 1e300;
    static double finite_for_json(double loss) { return std::isfinite(loss) ? loss : kInfinite; }

    int vocab() const { return model_.spec().vocab; }
    bool is_finite() const { return health_.probe->loss < kInfinite; }
    bool validates_worse_than_at_first() const {
        return !setup_.overfits && health_.is_validated_at(progress_.step) && health_.first_validation &&
               has_risen_by(kProbeRise, health_.first_validation->loss, health_.validation->loss);
    }
    // Activations that overflow leave a norm as zeros, and the loss then stays below the limit. A head of
    // zeros starts in this way.
    bool has_collapsed() const {
        return is_blind_everywhere_.value_or(health_.has_diverged &&
                                             is_blind(health_.probe->loss, vocab())) &&
               !is_blind(health_.start_loss, vocab());
    }
    std::string what_is_left() const {
        const std::optional<BestCheckpoint>& best = progress_.best;
        // With --keep-best, validation has no say in which is the last good one.
        return describe_last_good(setup_.folder, last_good_.step(), model_.spec()) +
               (best && best->step != last_good_.step()
                    ? fmt::format(" The lowest validation loss is that of step {}, which --step best takes.",
                                  best->step)
                    : "");
    }

    // A model that has learned its data by heart may have no gradient either, but its loss is low.
    void watch_gradient(float loss, float norm) {
        constexpr int kPatience = 5;
        stuck_steps_ = norm == 0 && loss > blind_loss(vocab()) / 2 ? stuck_steps_ + 1 : 0;
        if (stuck_steps_ != kPatience || !job_.is_leader() || std::exchange(has_warned_of_gradient_, true))
            return;
        warn(
            "the run has stopped learning: its loss is {:.4g} at step {}, and its gradient has been 0 for {} "
            "steps. {}",
            loss, progress_.step, kPatience, kDivergenceAdvice);
    }

    // Clipping can hold the loss just below the limit while the weights grow without bound.
    void watch_for_explosion(float norm) {
        constexpr float kGrowth = 1e4;
        if (!std::isfinite(norm)) return;
        if (!first_norm_) first_norm_ = norm;
        exploding_steps_ = norm > kGrowth * std::max(*first_norm_, 1.0F) ? exploding_steps_ + 1 : 0;
        if (exploding_steps_ != DivergenceDetector::kPatience || has_warned_ || !job_.is_leader() ||
            std::exchange(has_warned_of_gradient_, true))
            return;
        warn("the run's gradient has exploded: its norm is {:.3g} at step {}, and began at {:.3g}. {}", norm,
             progress_.step, *first_norm_, kDivergenceAdvice);
    }

    void measure_probe() {
        double sum = 0;
        int64_t count = 0, blind = 0;
        for (const TokenBatch& batch : setup_.probe) {
            const std::vector<float> losses = model_.token_losses(batch);
            sum = std::accumulate(losses.begin(), losses.end(), sum);
            count += batch.target_count();
            blind += std::ranges::count_if(losses, [&](float loss) { return is_blind(loss, vocab()); });
        }
        is_blind_everywhere_ = blind == count;
        health_.probe = {progress_.step, finite_for_json(sum / static_cast<double>(count)), probe_data_};
    }

    Job& job_;
    Transformer& model_;
    const Progress& progress_;
    Health& health_;
    HealthSetup setup_;
    uint32_t probe_data_;
    std::optional<bool> is_blind_everywhere_;  // on the probe; unset while that is the checkpoint's
    DivergenceDetector detector_;
    LossHistory losses_;
    bool has_warned_ = false;
    int64_t stuck_steps_ = 0;
    std::optional<float> first_norm_;  // of this start
    int64_t exploding_steps_ = 0;
    bool has_warned_of_gradient_ = false;
    LastGoodCheckpoint last_good_;
    LastGoodCheckpoint before_save_;
    std::optional<int64_t> noted_;  // the step that the user was last told stays
};

}  // namespace llmc
