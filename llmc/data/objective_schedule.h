// What the early steps of a run train on in place of plain cross-entropy. A function of the step alone.
#pragma once

#include <algorithm>
#include <cstdint>

namespace llmc {

struct ObjectiveSchedule {
    float multi_token = 0;      // the share of the token after next in the first step's target
    float sampled_softmax = 0;  // the fraction of the steps that take it
    int64_t steps = 0;

    // It falls to 0 at half the run.
    float second_share(int64_t step) const { return multi_token * std::max(0.0F, 1 - 2 * progress(step)); }
    bool samples(int64_t step) const { return progress(step) < sampled_softmax; }

private:
    float progress(int64_t step) const {
        return static_cast<float>(step) / static_cast<float>(std::max<int64_t>(steps, 1));
    }
};

}  // namespace llmc
