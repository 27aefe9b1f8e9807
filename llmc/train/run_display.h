// What a run shows on standard output while it trains.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>

#include "llmc/data/batch_ramp.h"
#include "llmc/train/learner.h"
#include "llmc/train/progress.h"
#include "llmc/train/shared_work.h"

namespace llmc {

struct StepReport {
    int64_t step;  // counted from 0
    StepResult result;
    Verdict verdict;
    float learning_rate;
    int64_t tokens;
    double seconds;

    double speed() const { return static_cast<double>(tokens) / seconds; }
};

// What turns a step's time into its utilisation, and into the time left.
struct StepWork {
    int64_t steps = 0;
    float batch_ramp = 0;
    double peak_speed = INFINITY;  // in tokens/s, if the device's peak is known
    bool has_pairs = false;
    bool has_conversations = false;  // or pairs

    double utilisation(const StepReport& report) const { return report.speed() / peak_speed; }

    // Counted in steps of this one's size.
    double steps_left(int64_t step) const {
        const BatchRamp ramp{batch_ramp, steps};
        return static_cast<double>(ramp.sequences_before(steps, 4) - ramp.sequences_before(step, 4)) /
               static_cast<double>(ramp.sequences(step, 4));
    }
};

// llm.c's averages. The first step warms the device up, and counts only until there is a second.
class StepTimes {
public:
    void add(const StepReport& report) {
        if (++count_ <= 2) seconds_ = tokens_ = speed_ = 0;
        seconds_ += report.seconds;
        tokens_ += static_cast<double>(report.tokens);
        speed_ = kKeep * speed_ + (1 - kKeep) * report.speed();
    }

    int64_t count() const { return count_; }
    double mean_seconds() const { return seconds_ / counted_steps(); }
    double mean_speed() const { return tokens_ / seconds_; }
    double recent_speed() const { return speed_ / (1 - std::pow(kKeep, counted_steps())); }

private:
    static constexpr double kKeep = 0.95;

    double counted_steps() const { return count_ > 1 ? static_cast<double>(count_ - 1) : 1; }

    int64_t count_ = 0;
    double seconds_ = 0;
    double tokens_ = 0;
    double speed_ = 0;
};

// StepLines prints llm.c's lines, and LiveDisplay a bar on a terminal. `step` counts the steps done.
class RunDisplay {
public:
    RunDisplay() = default;
    RunDisplay(const RunDisplay&) = delete;
    RunDisplay& operator=(const RunDisplay&) = delete;
    virtual ~RunDisplay() = default;

    virtual void begin_step(int64_t step) = 0;
    virtual void end_step(const StepReport& report) = 0;

    virtual void begin_validation(int64_t step) = 0;
    // Only DPO has a margin and an accuracy.
    virtual void validation(int64_t step, const PreferenceScore& score) = 0;
    virtual void source_validation(int64_t step, const std::string& label, double loss) = 0;
    virtual void hellaswag(int64_t step, int correct, int total) = 0;
    virtual void benchmark(int64_t step, const Benchmark& benchmark, const BenchmarkCounts& counts) = 0;

    virtual void begin_save(int64_t step) = 0;

    virtual void begin_sample(int64_t step) = 0;
    virtual void sample_text(const std::string& piece) = 0;
    virtual void end_sample() = 0;
};

}  // namespace llmc
