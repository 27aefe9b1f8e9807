// Sampled softmax (Jean et al., 2015): the tokens among which a step's head chooses.
//
// They are the step's targets and some others at random. The others get no correction for being sampled,
// which learned faster, so the loss lies below that over the whole vocabulary.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "llmc/core/numbers.h"
#include "llmc/core/random.h"
#include "llmc/core/token_batch.h"

namespace llmc {

// In ascending order, with one flag in `is_target` for each token. Empty if there would be too many.
inline std::vector<int32_t> candidate_tokens(std::vector<bool> is_target, uint64_t key) {
    const auto vocab = std::ssize(is_target);
    // Each count needs a CUDA graph of its own, so it is rounded up to one of a few.
    const auto unit = static_cast<int64_t>(std::max(std::bit_floor(is_target.size() / 12), size_t{16}));
    const int64_t targets = std::count(is_target.begin(), is_target.end(), true),
                  count = round_up(targets + unit, unit);
    if (count > most_candidates(vocab)) return {};
    for (int64_t missing = count - targets, draw = 0; missing > 0; ++draw) {
        const uint64_t token = random_bits(key, draw) % vocab;
        missing -= is_target[token] ? 0 : 1;
        is_target[token] = true;
    }
    std::vector<int32_t> tokens;
    for (int32_t token = 0; token < vocab; ++token) {
        if (is_target[token]) tokens.push_back(token);
    }
    return tokens;
}

}  // namespace llmc
