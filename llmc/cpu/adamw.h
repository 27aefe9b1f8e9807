// The AdamW update. The weights are FP32, so there is no master copy and nothing to round.
#pragma once

#include <cmath>
#include <cstdint>

#include "llmc/cpu/matrix.h"
#include "llmc/cpu/parallel.h"
#include "llmc/ops/ops.h"

namespace llmc::cpu {

inline void adamw(const AdamW& op) {
    for (const AdamRange& range : op.ranges) {
        const float* gradients = floats(range.gradients);
        float *w = floats(range.weights), *m = floats(range.m), *v = floats(range.v);
        parallel_pieces(range.weights.size(), 16 * kElementsPerTask, [&](int64_t first, int64_t end) {
#pragma omp simd
            for (int64_t i = first; i < end; ++i) {
                const float g = gradients[i] * op.gradient_scale;
                m[i] += (1 - op.beta1) * (g - m[i]);
                v[i] += (1 - op.beta2) * (g * g - v[i]);
                const float direction =
                    (m[i] / op.m_correction) / (std::sqrt(v[i] / op.v_correction) + op.epsilon);
                w[i] -= op.learning_rate * (direction + range.weight_decay * w[i]);
            }
        });
    }
}

}  // namespace llmc::cpu
