// A line for each step, in llm.c's form. Scripts read these lines, so they must not change.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>

#include "llmc/core/console.h"
#include "llmc/core/progress_bar.h"
#include "llmc/train/run_display.h"

namespace llmc {

class StepLines final : public RunDisplay {
public:
    // `hides_unknown` leaves out the z-scores and the MFU where llm.c prints nan and 0.
    StepLines(const StepWork& work, bool hides_unknown)
        : work_(work), hides_unknown_(hides_unknown), bar_("steps", work.steps) {}

    void begin_step(int64_t step) override {
        if (shows_bar_) bar_.show(step);
    }

    void end_step(const StepReport& report) override {
        bar_.clear();
        const StepResult& result = report.result;
        const Verdict& verdict = report.verdict;
        if (verdict.skip == Skip::not_finite) say("skipping update due to a non-finite loss or gradient");
        if (verdict.skip == Skip::loss_spike)
            say("skipping update due to loss z-score of {:f}", verdict.loss_z);
        if (verdict.skip == Skip::norm_spike)
            say("skipping update due to grad z-score of {:f}", verdict.norm_z);
        times_.add(report);
        say("step {:4}/{} | loss {:7.6f} {}| norm {:6.4f} {}| lr {:.2e} | {:.2f} ms | {}{:.0f} tok/s{}",
            report.step + 1, work_.steps, result.loss, z_score(verdict.loss_z), result.gradient_norm,
            z_score(verdict.norm_z), report.learning_rate, 1000 * report.seconds, mfu(report),
            times_.recent_speed(),
            work_.has_pairs ? " | " + rewards(result.reward_margin, result.reward_accuracy) : "");
    }

    void begin_validation(int64_t /*step*/) override {}

    void validation(int64_t /*step*/, const PreferenceScore& score) override {
        say("val loss {:f}", score.loss);
        if (work_.has_pairs) say("val {}", rewards(score.margin, score.accuracy));
    }

    void source_validation(int64_t /*step*/, const std::string& label, double loss) override {
        say("val of {} {:f}", label, loss);
    }

    void hellaswag(int64_t /*step*/, int correct, int total) override {
        say("HellaSwag: {}/{} = {:f}", correct, total, static_cast<double>(correct) / total);
    }

    void benchmark(int64_t /*step*/, const Benchmark& benchmark, const BenchmarkCounts& counts) override {
        const OrderedJson results = benchmark_results(benchmark, counts);
        std::string line = fmt::format("{}: {}/{}", benchmark.name, counts.correct, counts.total);
        for (const char* name : {"accuracy", "acc_norm"}) {
            if (results.contains(name)) line += fmt::format(" | {} {:f}", name, results[name].get<double>());
        }
        say("{}", line);
    }

    void begin_save(int64_t step) override { say("Writing checkpoint at step {}", step); }

    void begin_sample(int64_t /*step*/) override { say("generating:\n---"); }
    void sample_text(const std::string& piece) override { print_to(stdout, piece); }
    void end_sample() override { say("\n---"); }

    void finish() {
        bar_.clear();
        say("total average iteration time: {:f} ms", 1000 * times_.mean_seconds());
    }

private:
    static std::string rewards(double margin, double accuracy) {
        return fmt::format("margin {:.4f} | accuracy {:.4f}", margin, accuracy);
    }

    std::string z_score(double z) const {
        return hides_unknown_ && std::isnan(z) ? "" : fmt::format("({:+.2f}z)", z);
    }

    std::string mfu(const StepReport& report) const {
        const double percent = 100 * work_.utilisation(report);
        return hides_unknown_ && percent < 0.05 ? "" : fmt::format("{:.1f}% bf16 MFU | ", percent);
    }

    StepWork work_;
    bool hides_unknown_;
    ProgressBar bar_;
    // What reads a pipe, such as `tee`, may write to the terminal in the middle of the bar.
    bool shows_bar_ = !is_pipe(stdout);
    StepTimes times_;
};

}  // namespace llmc
