// AdamW's state, and which ranges of the parameters it updates in which way.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "llmc/core/random.h"
#include "llmc/ops/backend.h"
#include "llmc/parallel/replica.h"

namespace llmc {

struct AdamSettings {
    float beta1 = 0.9F;
    float beta2 = 0.95F;
    float epsilon = 1e-8F;
    float weight_decay = 0;
    bool decay_vectors = false;  // also decay biases and norms, as PyTorch does by default
    bool master_weights = true;  // keep an FP32 copy of BF16 weights
    uint64_t seed = 42;
};

class AdamOptimizer {
public:
    AdamOptimizer(Backend& backend, const ShardPlan& plan, const Replica& replica,
                  const AdamSettings& settings)
        : backend_(backend),
          settings_(settings),
          m_(backend.allocate(DType::f32, 1, plan.state_size())),
          v_(backend.allocate(DType::f32, 1, plan.state_size())) {
        const Tensor& weights = replica.weights().all();
        if (settings.master_weights && weights.dtype != DType::f32) {
            master_ = backend.allocate(DType::f32, 1, plan.state_size());
        }
        // Weights are rounded by their place in the whole model, so that copies of a tensor stay equal.
        const auto shift = [](const ParameterRow& row) {
            return row.whole_offset + row.placement.first - row.offset;
        };
        const auto are_alike = [&](const ParameterRow& a, const ParameterRow& b) {
            return decay_of(a) == decay_of(b) && shift(a) == shift(b);
        };
        for (const Segment& segment : joined(plan.updated(), are_alike)) {
            const auto part = [&](const Tensor& state) {
                return state.elements(segment.state_offset, segment.range.count);
            };
            ranges_.push_back({.weights = weights.elements(segment.range.first, segment.range.count),
                               .master = part(master_),
                               .gradients = replica.gradient_of(segment),
                               .m = part(m_),
                               .v = part(v_),
                               .first_index = segment.range.first + shift(*segment.row),
                               .weight_decay = decay_of(*segment.row)});
        }
    }

    // `step` counts from 0.
    void update(int64_t step, float learning_rate, float gradient_scale) {
        const auto correction = [&](double beta) { return static_cast<float>(1 - std::pow(beta, step + 1)); };
        backend_.run(AdamW{.ranges = ranges_,
                           .learning_rate = learning_rate,
                           .beta1 = settings_.beta1,
                           .beta2 = settings_.beta2,
                           .m_correction = correction(settings_.beta1),
                           .v_correction = correction(settings_.beta2),
                           .epsilon = settings_.epsilon,
                           .gradient_scale = gradient_scale,
                           .rounding_key = random_key(settings_.seed, RandomSite::weight_rounding, step)});
    }

    // Laid out as the shard plan says. `master` may be empty.
    const Tensor& m() const { return m_; }
    const Tensor& v() const { return v_; }
    const Tensor& master() const { return master_; }

private:
    float decay_of(const ParameterRow& row) const {
        return row.decays() || settings_.decay_vectors ? settings_.weight_decay : 0;
    }

    Backend& backend_;
    AdamSettings settings_;
    OwnedTensor m_;
    OwnedTensor v_;
    OwnedTensor master_;
    std::vector<AdamRange> ranges_;
};

// The factor that brings a gradient's norm down to `limit`. A limit of 0 means no clipping.
inline float clip_scale(float norm, float limit) { return limit > 0 && norm > limit ? limit / norm : 1.0F; }

}  // namespace llmc
