// The training loop: steps, and between them the pauses to validate, save and sample.
#pragma once

#include <chrono>
#include <cmath>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <vector>

#include "llmc/infer/evaluation.h"
#include "llmc/ops/profile_table.h"
#include "llmc/optim/schedule.h"
#include "llmc/train/checkpointer.h"
#include "llmc/train/gpu_monitor.h"
#include "llmc/train/health_monitor.h"
#include "llmc/train/run_log.h"
#include "llmc/train/samples.h"
#include "llmc/train/shared_work.h"
#include "llmc/train/step_batches.h"
#include "llmc/train/validation.h"

namespace llmc {

// A period of 0 means never.
struct LoopSettings {
    Schedule schedule;
    float clip = 1;
    SpikeLimits spikes;
    int64_t validate_every = 20;
    int64_t sample_every = 20;
    int sample_tokens = 64;
    Retention saving;
    bool keep_best = false;
    int64_t log_gpu_every = -1;
    bool profile = false;
};

// What the loop works with. It owns none of it.
struct LoopParts {
    Backend& backend;
    Job& job;
    Learner& learner;
    RunLog& log;
    RunDisplay& display;
    Checkpointer* checkpointer;  // null: nothing is saved
    const GpuMonitor* monitor;   // null: no lines about the GPU
    StepBatches& batches;
    Validation& validation;
    std::span<const ChoiceExample> choices;
    std::span<const Benchmark> benchmarks;
    const std::optional<Tokenizer>& tokenizer;  // without one, samples are ids
    std::span<const SamplePrompt> prompts;
    int64_t steps;
    uint64_t seed;
    // Where the run that it extends ended, which may have cut its validation short.
    int64_t earlier_steps = 0;
    bool lacks_sample = false;  // the sample of the step at which it resumes was interrupted
};

class TrainingLoop {
public:
    TrainingLoop(const LoopParts& parts, const LoopSettings& settings, Progress progress, HealthSetup health)
        : parts_(parts),
          shared_(parts.job, parts.learner.table().mesh()),
          settings_(settings),
          progress_(std::move(progress)),
          health_(parts.job, parts.learner.model(), progress_, std::move(health)),
          pad_to_(padding_multiple(parts_.backend)) {
        if (Fp8Scales* scales = parts_.learner.model().fp8_scales())
            scales->restore(progress_.fp8_amax_history);
    }

    // Returns the signal that stopped the run early, or 0. The caller holds a SignalRequests.
    int run() {
        health_.begin();
        try {
            pause(what_is_due());
            while (!is_last() && shared_.stop_signal() == 0) step_and_pause();
        } catch (const Interrupted&) {
            say("note: step {} was under way, and is left for the next start.", progress_.step + 1);
        } catch (const BadData& bad) {
            // It can lie anywhere in a shard. What was learned before it is whole, and must not be lost.
            if (progress_.step > 0) save_and_wait();
            if (bad.error) std::rethrow_exception(bad.error);
            parts_.job.await_failure();
        }
        if (const int signal = shared_.stop_signal()) {
            save_and_wait();
            return signal;
        }
        if (!was_finite() || !health_.assess()) fail_as_not_finite();
        health_.finish();
        return 0;
    }

    const Progress& progress() const { return progress_; }

private:
    struct Due {
        bool evaluate = false;
        bool save = false;
        bool sample = false;
        bool stop = false;

        bool any() const { return evaluate || save || sample || stop; }
    };

    // A scheduler that has sent its signal will not wait long, so the save interrupts a pause or a long step.
    struct Interrupted {};

    void step_and_pause() {
        StepReport report =
            settings_.profile && progress_.step + 1 == parts_.steps ? profiled_step() : step();
        // Unless a pause follows, the update is still running, and its time falls into the next step.
        const Due due = what_is_due();
        if (due.any()) {
            parts_.learner.await_weights();
            parts_.backend.synchronize();
        }
        report.seconds = lap();
        parts_.log.training(report);
        if (parts_.monitor != nullptr && is_multiple(progress_.step, settings_.log_gpu_every)) {
            say("{}", parts_.monitor->line());
        }
        check_health(report.result.loss, report.result.gradient_norm);
        if (due.any()) pause(due);
    }

    void read_batches(int64_t index) {
        shared_.read_together("the start of a step", [&] { parts_.batches.read(index); });
    }

    // The stages of a pipeline reach a micro-batch at different times, so they cannot meet there.
    const TokenBatch& micro_batch(int64_t index) {
        constexpr int64_t kBatchesBetweenChecks = 64;
        StepBatches& batches = parts_.batches;
        const bool can_meet = parts_.learner.table().mesh().stages == 1;
        if (can_meet && index > 0 && index % kBatchesBetweenChecks == 0) throw_if_signalled();
        if (!batches.holds(index)) can_meet ? read_batches(index) : batches.read(index);
        return batches[index];
    }

    StepReport step() {
        if (parts_.job.is_leader() && !settings_.profile) parts_.display.begin_step(progress_.step);
        read_batches(0);
        const MicroBatches micro_batches{parts_.batches.count(), [this](int64_t index) -> const TokenBatch& {
                                             return micro_batch(index);
                                         }};
        const float rate = settings_.schedule.rate(progress_.step, parts_.steps);
        // The loss and the norm rise to new levels when a sampled softmax ends, and those are no spikes.
        const ObjectiveSchedule& objective = parts_.batches.objective();
        if (progress_.step > 0 && objective.samples(progress_.step - 1) && !objective.samples(progress_.step))
            progress_.guard.losses = progress_.guard.norms = {};
        const UpdateRule rule{progress_.step, rate, settings_.clip,
                              progress_.guard.thresholds(settings_.spikes)};
        const StepResult result = parts_.learner.step(micro_batches, rule, parts_.batches.loss_terms());
        const int64_t tokens = parts_.batches.step_tokens();
        parts_.batches.finish_step();
        const Verdict verdict = progress_.guard.check(result.loss, result.gradient_norm, settings_.spikes);
        progress_.tokens += tokens;
        progress_.evaluated = false;
        const Fp8Scales* scales = parts_.learner.model().fp8_scales();
        progress_.fp8_amax_history = scales != nullptr ? scales->amax_history() : std::vector<float>();
        return {.step = progress_.step++,
                .result = result,
                .verdict = verdict,
                .learning_rate = rate,
                .tokens = tokens};
    }

    StepReport profiled_step() {
        StepReport report{};
        // An offloaded update would otherwise fall into the step after its own.
        parts_.learner.await_weights();
        const std::vector<OpCost> costs = parts_.backend.profile([&] {
            report = step();
            parts_.learner.await_weights();
        });
        print_to(stdout, profile_table(costs, parts_.backend.device()));
        if (report.result.repeats > 0)
            say("note: the table has {} tries at this step, since FP8's scales did not fit. Profile a later "
                "one.",
                report.result.repeats + 1);
        return report;
    }

    bool was_finite() const { return progress_.guard.not_finite_in_a_row == 0; }
    bool is_last() const { return progress_.step >= parts_.steps; }
    bool is_time(int64_t period) const {
        return is_last() || (progress_.step > 0 && is_multiple(progress_.step, period));
    }

    Due what_is_due() const {
        if (shared_.stop_signal() != 0) return {.stop = true};
        const bool sample = settings_.sample_every > 0 && is_time(settings_.sample_every);
        if (progress_.evaluated) return {.sample = sample && parts_.lacks_sample};
        return {.evaluate = progress_.step == 0 || progress_.step == parts_.earlier_steps ||
                            is_time(settings_.validate_every),
                .save = shared_.take_save_request() || (is_time(settings_.saving.save_every) && was_finite()),
                .sample = sample};
    }

    void throw_if_signalled() const {
        if (shared_.stop_signal() != 0) throw Interrupted{};
    }

    void pause(const Due& due) {
        try {
            if (due.stop) return;
            const bool is_best = due.evaluate && evaluate();
            progress_.evaluated = true;
            if (is_last()) {
                save_and_wait();
            } else if (due.save || is_best) {
                save(!due.save);
            }
            if (due.sample) print_sample();
        } catch (const Interrupted&) {
            if (progress_.evaluated) parts_.display.end_sample();
        }
        parts_.backend.synchronize();
        lap();
    }

    // The seconds since the last call.
    double lap() {
        const auto now = std::chrono::steady_clock::now();
        return std::chrono::duration<double>(now - std::exchange(lap_start_, now)).count();
    }

    // Returns whether this is the best step so far, and should be kept.
    bool evaluate() {
        Transformer& model = parts_.learner.model();
        const BetweenBatches between = [this] { throw_if_signalled(); };
        parts_.display.begin_validation(progress_.step);
        bool is_best = false;
        if (!parts_.validation.is_empty()) {
            const double loss =
                parts_.validation.score(shared_, parts_.learner, parts_.log, progress_.step, between);
            health_.after_validation(loss);
            // DPO's validation loss can be lowest for a ruined model.
            is_best = settings_.keep_best && progress_.step > 0 &&
                      !progress_.health.has_diverged_at(progress_.step) &&
                      loss < (progress_.best ? progress_.best->loss : INFINITY);
            if (is_best) finish_save();
            if (is_best) progress_.best = {progress_.step, loss};
        }
        if (progress_.step == 0 && !is_last()) return is_best;
        if (!parts_.choices.empty()) {
            parts_.log.hellaswag(progress_.step,
                                 shared_.right_choices(model, parts_.choices, pad_to_, between),
                                 static_cast<int>(parts_.choices.size()));
        }
        for (const Benchmark& benchmark : parts_.benchmarks)
            parts_.log.benchmark(progress_.step, benchmark,
                                 shared_.benchmark_counts(model, benchmark, pad_to_, between));
        return is_best;
    }

    void print_sample() {
        std::string text;
        const auto show = [&](const std::string& piece) {
            parts_.display.sample_text(piece);
            text += piece;
            throw_if_signalled();
        };
        parts_.display.begin_sample(progress_.step);
        try {
            draw_samples(parts_.backend, parts_.learner.model(), parts_.tokenizer, parts_.prompts,
                         settings_.sample_tokens, parts_.seed, show);
        } catch (const Error& error) {
            warn("sampling failed: {}", error.what());
        }
        parts_.display.end_sample();
        parts_.log.sample(progress_.step, text);
    }

    void check_health(float loss, float gradient_norm) {
        if (parts_.checkpointer != nullptr && parts_.checkpointer->has_finished()) finish_save();
        health_.after_step(loss, gradient_norm);
        if (progress_.guard.has_diverged()) fail_as_not_finite();
    }

    [[noreturn]] void fail_as_not_finite() {
        finish_save();
        health_.fail_as_not_finite();
    }

    // A save that fails on the way is no reason to stop, since the next may succeed.
    void save(bool only_as_best = false) {
        if (parts_.checkpointer == nullptr || parts_.checkpointer->has(progress_.step)) return;
        finish_save();
        if (!health_.assess()) {
            if (parts_.job.is_leader()) warn("step {} is not saved: its loss is not finite.", progress_.step);
            return;
        }
        const bool is_lost = parts_.checkpointer->follow_folder();
        forget_best_if_gone();
        parts_.log.follow_folder(parts_.checkpointer->path());
        health_.follow_folder(parts_.checkpointer->path(), is_lost);
        parts_.display.begin_save(progress_.step);
        parts_.checkpointer->begin_save(progress_, only_as_best, health_.begin_save(is_last()));
    }

    void forget_best_if_gone() {
        if (!progress_.best || progress_.best->step == progress_.step) return;
        const fs::path mark = parts_.checkpointer->path() / mark_name(progress_.best->step);
        const bool is_leader = parts_.job.is_leader();
        if (parts_.job.all("the start of a save", !is_leader || fs::exists(mark))) return;
        if (is_leader)
            warn("the best checkpoint, that of step {}, is gone, so the best counts from here.",
                 progress_.best->step);
        progress_.best.reset();
    }

    void finish_save() {
        if (parts_.checkpointer == nullptr || parts_.checkpointer->wait()) return;
        const std::optional<Progress>& saved = parts_.checkpointer->saved();
        progress_.best = saved ? saved->best : std::nullopt;
        health_.undo_failed_save();
    }

    void save_and_wait() {
        if (parts_.checkpointer == nullptr) return;
        save();
        finish_save();
        if (parts_.checkpointer->has(progress_.step)) return;
        if (!health_.assess()) fail_as_not_finite();
        const std::optional<Progress>& saved = parts_.checkpointer->saved();
        fail("the run ends at step {}, which could not be saved. {}", progress_.step,
             saved ? fmt::format("The checkpoint of step {} is whole, and -y 1 goes on from it.", saved->step)
                   : "It has no earlier checkpoint.");
    }

    LoopParts parts_;
    SharedWork shared_;
    LoopSettings settings_;
    Progress progress_;
    HealthMonitor health_;
    int pad_to_;
    std::chrono::steady_clock::time_point lap_start_;
};

}  // namespace llmc
