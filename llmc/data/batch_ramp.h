// The size of each step, where the early ones are smaller. A new model learns about as much from a small
// batch as from a large one, so the same tokens then make more steps. A function of the step alone.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "llmc/core/numbers.h"

namespace llmc {

// In the first `fraction` of the steps, a step has a quarter of the `full` sequences, and then half of them.
struct BatchRamp {
    float fraction = 0;
    int64_t steps = 0;

    int64_t sequences(int64_t step, int64_t full) const {
        return ceil_div(full, step < end() / 2 ? 4 : step < end() ? 2 : 1);
    }

    int64_t sequences_before(int64_t step, int64_t full) const {
        const int64_t quarters = std::min(step, end() / 2), halves = std::min(step, end()) - quarters;
        return quarters * ceil_div(full, 4) + halves * ceil_div(full, 2) + (step - quarters - halves) * full;
    }

    // The fewest steps that have `wanted` sequences in all.
    static int64_t steps_for(int64_t wanted, int64_t full, float fraction) {
        int64_t too_few = ceil_div(wanted, full) - 1, enough = 4 * (too_few + 1);
        while (enough - too_few > 1) {
            const int64_t middle = too_few + (enough - too_few) / 2;
            (BatchRamp{fraction, middle}.sequences_before(middle, full) < wanted ? too_few : enough) = middle;
        }
        return enough;
    }

private:
    int64_t end() const { return std::llround(double{fraction} * static_cast<double>(steps)); }
};

}  // namespace llmc
