// The softmax of one row.
#pragma once

#include <cmath>
#include <cstdint>

#include "llmc/core/exponential.h"
#include "llmc/cpu/sum.h"

namespace llmc::cpu {

// Replaces x by softmax(scale * x), for a positive scale. Returns log(sum(e^(scale * x))).
inline double softmax(float* x, int64_t count, float scale) {
    const auto larger = [](float a, float b) { return a > b ? a : b; };
    const float largest = reduce(count, x[0], larger, [&](int64_t i) { return x[i]; });
    for (int64_t i = 0; i < count; ++i) x[i] = exponential((x[i] - largest) * scale);
    const double sum = sum_of(count, [&](int64_t i) { return x[i]; });
    const auto inverse = static_cast<float>(1 / sum);
    for (int64_t i = 0; i < count; ++i) x[i] *= inverse;
    return double{largest} * scale + std::log(sum);
}

}  // namespace llmc::cpu
