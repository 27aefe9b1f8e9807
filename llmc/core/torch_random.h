// Normal deviates in the order that PyTorch's CPU `normal_` draws them, so that a new model equals PyTorch's.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>

namespace llmc {

class TorchNormal {
public:
    explicit TorchNormal(uint32_t seed) {
        state_[0] = seed;
        for (uint32_t i = 1; i < kWords; ++i) {
            state_[i] = 1812433253U * (state_[i - 1] ^ (state_[i - 1] >> 30)) + i;
        }
    }

    // PyTorch fills the tensor with uniforms and transforms them in groups of 16. For a ragged end it draws
    // the last 16 anew. (Below 16 values it takes another route, which no real model's matrix meets.)
    void fill(std::span<float> out, float deviation) {
        fill_uniform(out);
        const auto groups = static_cast<int64_t>(out.size() / kGroup);
#pragma omp parallel for
        for (int64_t group = 0; group < groups; ++group) box_muller(&out[group * kGroup], deviation);
        if (out.size() % kGroup == 0) return;
        std::array<float, kGroup> last{};
        fill_uniform(last);
        box_muller(last.data(), deviation);
        const size_t count = std::min(out.size(), kGroup);
        std::copy_n(last.begin(), count, out.last(count).begin());
    }

private:
    static constexpr size_t kWords = 624;
    static constexpr size_t kGroup = 16;

    static void box_muller(float* group, float deviation) {
        for (size_t i = 0; i < kGroup / 2; ++i) {
            const float radius = std::sqrt(-2 * std::log(1 - group[i]));
            const auto angle = static_cast<float>(2 * std::numbers::pi * group[i + kGroup / 2]);
            group[i] = radius * std::cos(angle) * deviation;
            group[i + kGroup / 2] = radius * std::sin(angle) * deviation;
        }
    }

    // MT19937 a block at a time. Unlike std::mt19937 this vectorises, and a large model draws billions.
    void fill_uniform(std::span<float> out) {
        while (!out.empty()) {
            if (used_ == kWords) twist();
            const size_t count = std::min(out.size(), kWords - used_);
            const uint32_t* words = &state_[used_];
#pragma omp simd
            for (size_t i = 0; i < count; ++i) {
                uint32_t word = words[i];
                word ^= word >> 11;
                word ^= (word << 7) & 0x9d2c5680U;
                word ^= (word << 15) & 0xefc60000U;
                word ^= word >> 18;
                out[i] = static_cast<float>(static_cast<int32_t>(word & 0xffffff)) * 0x1p-24F;
            }
            used_ += count;
            out = out.subspan(count);
        }
    }

    void twist() {
        constexpr size_t kShift = 397;
        const auto mix = [](uint32_t word, uint32_t next, uint32_t far) {
            const uint32_t joined = (word & 0x80000000U) | (next & 0x7fffffffU);
            return far ^ (joined >> 1) ^ ((0U - (joined & 1)) & 0x9908b0dfU);
        };
        uint32_t* s = state_.data();
#pragma omp simd safelen(16)
        for (size_t i = 0; i < kWords - kShift; ++i) s[i] = mix(s[i], s[i + 1], s[i + kShift]);
#pragma omp simd safelen(16)
        for (size_t i = kWords - kShift; i < kWords - 1; ++i)
            s[i] = mix(s[i], s[i + 1], s[i + kShift - kWords]);
        s[kWords - 1] = mix(s[kWords - 1], s[0], s[kShift - 1]);
        used_ = 0;
    }

    std::array<uint32_t, kWords> state_{};
    size_t used_ = kWords;
};

}  // namespace llmc
