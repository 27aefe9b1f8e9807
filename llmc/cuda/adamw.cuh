// The decision to clip or skip, and AdamW with the clipping and all rounding in the same pass (see
// update.cuh).
#pragma once

#include "llmc/cuda/update.cuh"

namespace llmc::cuda {

// One thread.
static __global__ void clip_or_skip_kernel(ClipOrSkip op) {
    await_previous_kernel();
    const StepTotals totals{elements<float>(op.sums)[0] / *elements<float>(op.tokens),
                            sqrtf(elements<float>(op.sums)[1])};
    static_cast<UpdateStep*>(op.step.data)->clip_or_skip(totals);
    *op.report = totals;
}

struct AdamRule {
    static constexpr bool kWritesWeights = true;
    float rate_factor, beta1, beta2, epsilon;

    template <class Parameters>
    __device__ auto apply(const Parameters& parameters, UpdateStep step) const {
        const auto gradient = parameters.gradient() * step.gradient_scale;
        auto m = parameters.m(), v = parameters.v(), w = parameters.weights();
        const float rate = step.learning_rate * rate_factor;
        const float m_scale = 1 / step.m_correction, v_scale = 1 / step.v_correction;
#pragma unroll
        for (int i = 0; i < w.kSize; ++i) {
            m[i] += (1 - beta1) * (gradient[i] - m[i]);
            v[i] += (1 - beta2) * (gradient[i] * gradient[i] - v[i]);
            const float direction = __fdividef(m[i] * m_scale, sqrtf(v[i] * v_scale) + epsilon);
            w[i] -= rate * (direction + parameters.range.weight_decay * w[i]);
        }
        parameters.set_m(m);
        parameters.set_v(v);
        return parameters.set_weights(w);
    }
};

inline void clip_or_skip(const Queue& queue, const ClipOrSkip& op) {
    launch(queue, clip_or_skip_kernel, {1, 1}, op);
}

inline void adamw(const Queue& queue, const AdamW& op) {
    update_ranges(queue, AdamRule{op.rate_factor, op.beta1, op.beta2, op.epsilon}, op.ranges, op.step);
}

}  // namespace llmc::cuda
