// The learning rate at each step.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace llmc {

enum class ScheduleKind { cosine, linear, constant, wsd, trapezoid };

struct Schedule {
    ScheduleKind kind = ScheduleKind::cosine;
    double peak = 3e-4;
    int64_t warmup_steps = 0;
    double final_fraction = 1;

    // `step` counts from 0 and is below `steps`.
    float rate(int64_t step, int64_t steps) const { return static_cast<float>(peak * fraction(step, steps)); }

private:
    double fraction(int64_t step, int64_t steps) const {
        // How far `step` has come on the way from `first` to `end`.
        const auto progress = [step](int64_t first, int64_t end) {
            return static_cast<double>(step - first) / static_cast<double>(end - first);
        };
        if (kind == ScheduleKind::constant) return 1;
        if (step < warmup_steps) return progress(-1, warmup_steps - 1);
        double height = 1;  // falls from 1 at the peak to 0 at the end
        if (kind == ScheduleKind::cosine) {
            height = (1 + std::cos(std::numbers::pi * progress(warmup_steps, steps))) / 2;
        } else if (kind == ScheduleKind::linear) {
            height = 1 - progress(warmup_steps, steps);
        } else if (kind == ScheduleKind::trapezoid) {
            height = std::min(1.0, 1 - progress(steps / 2, steps));
        } else if (const int64_t decay_start = steps * 4 / 5; step >= decay_start) {
            height = 1 - std::sqrt(progress(decay_start, steps));
        }
        return final_fraction + height * (1 - final_fraction);
    }
};

}  // namespace llmc
