// Training on a terminal: a bar that is drawn over, with validation and samples above it.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "llmc/core/amounts.h"
#include "llmc/core/progress_bar.h"
#include "llmc/report/run_history.h"
#include "llmc/train/run_display.h"

namespace llmc {

inline std::string loss_text(double loss) {
    if (!std::isfinite(loss)) return "not finite";
    return loss >= 0.01 && loss < 1e4 ? fmt::format("{:.3f}", loss) : fmt::format("{:.2g}", loss);
}

// At most half of them, since the first ones would hide what a short run has learned.
inline ptrdiff_t recent_steps(const Curve& losses) {
    return std::min<ptrdiff_t>((std::ssize(losses) + 1) / 2, 10);
}

// The mean of the last few steps, since one step's loss depends much on its batch. `losses` is not empty.
inline double recent_loss(const Curve& losses) {
    const auto count = recent_steps(losses);
    double sum = 0;
    for (auto point = std::prev(losses.end(), count); point != losses.end(); ++point) sum += point->second;
    return sum / static_cast<double>(count);
}

struct BarState {
    int64_t step = 0;
    int64_t steps = 0;
    std::optional<double> loss, tokens_per_s, seconds_left;
    std::string_view activity;  // what goes on between two steps
};

// "[#####     ]  25%  step 10/40  mean loss 4.123  177 tokens/s  1:30 left". Where that does not fit, the bar
// goes first, then the speed, then the step.
inline std::string training_bar_text(const BarState& state, int columns) {
    constexpr int kFewestCells = 5, kMostCells = 30;
    const int64_t total = std::max<int64_t>(state.steps, 1);
    const std::string percent = fmt::format("{:3}%", 100 * state.step / total);
    const std::string step = fmt::format("  step {}/{}", state.step, state.steps);
    const std::string loss = state.loss ? "  mean loss " + loss_text(*state.loss) : "";
    const std::string speed =
        state.tokens_per_s ? fmt::format("  {} tokens/s", rounded_count(*state.tokens_per_s)) : "";
    const std::string end = !state.activity.empty() ? fmt::format("  {}", state.activity)
                            : state.seconds_left ? fmt::format("  {} left", clock_text(*state.seconds_left))
                                                 : "";
    const std::string all = percent + step + loss + speed + end;
    // The bar's length follows the longest text, so that it does not change from step to step.
    const auto longest = static_cast<int>(
        fmt::format("[] 100%  step {0}/{0}  mean loss 0.00012  12.3k tokens/s  validating", state.steps)
            .size());
    if (const int cells = std::min(columns - longest, kMostCells); cells >= kFewestCells)
        return fmt::format("[{:<{}}] {}", std::string(cells * state.step / total, '#'), cells, all);
    for (const std::string& text : {all, percent + step + loss + end}) {
        if (std::ssize(text) <= columns) return text;
    }
    return percent + (state.loss ? "  loss " + loss_text(*state.loss) : "") + end;
}

class LiveDisplay final : public RunDisplay {
public:
    // `earlier` is what the run logged before this start.
    LiveDisplay(const StepWork& work, RunHistory earlier)
        : work_(work),
          losses_(std::move(earlier.curves["loss"])),
          validations_(std::move(earlier.curves["val_loss"])),
          line_(stdout) {}

    void begin_step(int64_t step) override {
        pace_.add(step);
        if (can_redraw(stdout)) {
            // A GPU may take hundreds of steps in a second.
            if (is_stale_ || Clock::now() - drawn_ >= std::chrono::milliseconds(100)) draw(step);
        } else if (times_.count() > 0 && (is_multiple(step, ceil_div(work_.steps, 10)) ||
                                          Clock::now() - drawn_ >= std::chrono::seconds(30))) {
            say("{}", bar(step, ""));
            drawn_ = Clock::now();
        }
    }

    void end_step(const StepReport& report) override {
        const int64_t step = report.step + 1;
        times_.add(report);
        losses_[step] = report.result.loss;
        is_stale_ = times_.count() <= 2;
        const Skip skip = report.verdict.skip;
        if (skip == Skip::no) return;
        print_event(step, skip == Skip::not_finite ? "update skipped: the loss or gradient is not finite"
                          : skip == Skip::loss_spike
                              ? "update skipped: the loss is unusually high (-sl)"
                              : "update skipped: the gradient is unusually large (-sg)");
    }

    void begin_validation(int64_t step) override { draw(step, "validating"); }

    void validation(int64_t step, const PreferenceScore& score) override {
        validations_[step] = score.loss;
        std::string text = fmt::format("{}validation loss {}", final_if_last(step), loss_text(score.loss));
        if (!losses_.empty())
            text += fmt::format(", training loss {} (mean of last {})", loss_text(recent_loss(losses_)),
                                counted(recent_steps(losses_), "step"));
        print_event(step, text);
        // Before the first step the model is its own reference, so all pairs tie.
        if (!work_.has_pairs || step == 0) return;
        print_event(step,
                    fmt::format("{:.0f}% of validation pairs moved toward the chosen answer (margin {:.3f})",
                                100 * score.accuracy, score.margin));
    }

    void source_validation(int64_t step, const std::string& label, double loss) override {
        print_event(step, fmt::format("validation loss {} on source {}", loss_text(loss), label));
    }

    void hellaswag(int64_t step, int correct, int total) override {
        print_score(step, "HellaSwag", correct, total);
    }

    void benchmark(int64_t step, const Benchmark& benchmark, const BenchmarkCounts& counts) override {
        print_score(step, benchmark.name, counts.correct, counts.total);
    }

    void begin_save(int64_t step) override {
        // The closing note names the last one.
        if (step < work_.steps) print_event(step, "saving a checkpoint");
        draw(step, "saving");
    }

    void begin_sample(int64_t step) override {
        line_.clear();
        is_stale_ = true;
        print_event(step, work_.has_conversations
                              ? fmt::format("{}samples of the model's answers:", final_if_last(step))
                              : fmt::format("a {}sample: the model starts a new text, with no prompt",
                                            final_if_last(step)));
        starts_line_ = true;
    }

    void sample_text(const std::string& piece) override {
        std::string text;
        for (const char letter : piece) {
            if (std::exchange(starts_line_, letter == '\n')) text += "  | ";
            text += letter;
        }
        print_to(stdout, text);
    }

    void end_sample() override {
        if (!starts_line_) say("");
    }

    void finish() { line_.clear(); }

    const Curve& losses() const { return losses_; }
    const Curve& validations() const { return validations_; }
    // These two are of this start alone.
    const StepTimes& times() const { return times_; }
    double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

private:
    using Clock = std::chrono::steady_clock;

    // The last step may closely follow a regular validation, and would look like its repeat.
    const char* final_if_last(int64_t step) const { return step > 0 && step == work_.steps ? "final " : ""; }

    std::string bar(int64_t step, std::string_view activity) const {
        BarState state{.step = step, .steps = work_.steps, .activity = activity};
        if (!losses_.empty()) state.loss = recent_loss(losses_);
        if (times_.count() > 0) {
            state.tokens_per_s = times_.recent_speed();
            const double rate = pace_.rate() > 0 ? pace_.rate() : 1 / times_.mean_seconds();
            state.seconds_left = work_.steps_left(step) / rate;
        }
        return training_bar_text(state, line_.columns());
    }

    void draw(int64_t step, std::string_view activity = "") {
        if (!can_redraw(stdout)) return;
        line_.draw(bar(step, activity));
        drawn_ = Clock::now();
        is_stale_ = !activity.empty();
    }

    void print_event(int64_t step, const std::string& text) const {
        const std::string lead = fmt::format("step {:>{}}  ", step, std::to_string(work_.steps).size());
        print_to(stdout, paragraph(text, text_columns(stdout), lead));
    }

    void print_score(int64_t step, const std::string& name, int64_t correct, int64_t total) const {
        print_event(step, fmt::format("{}: {} of {} right, {:.1f}%", name, correct, total,
                                      100 * static_cast<double>(correct) / static_cast<double>(total)));
    }

    StepWork work_;
    Curve losses_, validations_;
    StepTimes times_;
    Pace pace_;
    StatusLine line_;
    Clock::time_point start_ = Clock::now();
    Clock::time_point drawn_ = start_;
    bool is_stale_ = true;     // the bar lacks something, so the next step draws it however soon that is
    bool starts_line_ = true;  // of a sample
};

}  // namespace llmc
