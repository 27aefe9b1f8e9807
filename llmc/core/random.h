// A counter-based generator: a value depends only on its key and index, never on who asks or in what order.
#pragma once

#include <cstdint>

#include "llmc/core/numbers.h"

namespace llmc {

// The `index`-th value of the SplitMix64 stream that starts at `key`. The result can key a further stream.
LLMC_HOST_DEVICE constexpr uint64_t random_bits(uint64_t key, uint64_t index) {
    uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
    return bits ^ (bits >> 31);
}

// Uniform in [0, 1).
LLMC_HOST_DEVICE constexpr float random_unit(uint64_t key, uint64_t index) {
    return static_cast<float>(random_bits(key, index) >> 40) * 0x1p-24F;
}

// Each use of randomness has a stream of its own. The values are part of what a seed means: only append.
enum class RandomSite : uint64_t {
    data_order,
    weight_rounding,
    sampling,
    dropout,
    adapter_weights,
    gradient_rounding,
    subspace,
    candidates
};

constexpr uint64_t random_key(uint64_t seed, RandomSite site, uint64_t step) {
    return random_bits(random_bits(seed, static_cast<uint64_t>(site)), step);
}

}  // namespace llmc
