// The size of each step and the length of its sequences, where the early ones are smaller. A new model learns
// about as much from a small batch as from a large one, so the same tokens then make more steps. It has no
// use yet for a long context either, whose attention takes longer. Both are functions of the step alone.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "llmc/core/dtype.h"
#include "llmc/core/numbers.h"

namespace llmc {

// In the first `fraction` of the steps, something has a quarter of its full size, and then half of it.
struct Ramp {
    float fraction = 0;
    int64_t steps = 0;

    int64_t end() const { return std::llround(double{fraction} * static_cast<double>(steps)); }
    int divisor(int64_t step) const { return step < end() / 2 ? 4 : step < end() ? 2 : 1; }
};

struct LengthRamp : Ramp {
    // Into how many equal pieces a step's sequences are cut. Their length suits FP8 in any precision, since a
    // run may resume in another.
    int pieces(int64_t step, int seq_len) const {
        return seq_len % kFp8Granule == 0 ? std::gcd(divisor(step), seq_len / kFp8Granule) : 1;
    }
};

struct BatchRamp : Ramp {
    int64_t sequences(int64_t step, int64_t full) const { return ceil_div(full, divisor(step)); }

    int64_t sequences_before(int64_t step, int64_t full) const {
        const int64_t quarters = std::min(step, end() / 2), halves = std::min(step, end()) - quarters;
        return quarters * ceil_div(full, 4) + halves * ceil_div(full, 2) + (step - quarters - halves) * full;
    }

    int64_t sequences_from(int64_t first, int64_t full) const {
        return sequences_before(steps, full) - sequences_before(first, full);
    }

    // The fewest steps that have `wanted` sequences from step `first` on.
    static int64_t steps_for(int64_t wanted, int64_t full, float fraction, int64_t first = 0) {
        int64_t too_few = first + ceil_div(wanted, full) - 1, enough = first + 4 * ceil_div(wanted, full);
        while (enough - too_few > 1) {
            const int64_t middle = too_few + (enough - too_few) / 2;
            (BatchRamp{fraction, middle}.sequences_from(first, full) < wanted ? too_few : enough) = middle;
        }
        return enough;
    }
};

}  // namespace llmc
