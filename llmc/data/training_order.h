// Which tokens make the k-th training sequence. It is a pure function, so there is no state to save or share.
#pragma once

#include <bit>
#include <cassert>
#include <cstdint>
#include <utility>

#include "llmc/core/random.h"

namespace llmc {

// Where `index` goes in a random permutation of [0, count). A Feistel network permutes the next even power
// of two; applying it again until the result is in range gives a permutation of the range.
constexpr uint64_t permute(uint64_t index, uint64_t count, uint64_t key) {
    constexpr uint64_t kRounds = 8;
    const int half_bits = static_cast<int>(std::bit_width(count)) / 2 + 1;
    const uint64_t mask = (uint64_t{1} << half_bits) - 1;
    do {
        uint64_t left = index >> half_bits;
        uint64_t right = index & mask;
        for (uint64_t round = 0; round < kRounds; ++round) {
            left = std::exchange(right, left ^ (random_bits(random_bits(key, round), right) & mask));
        }
        index = left << half_bits | right;
    } while (index >= count);
    return index;
}

// The tokens form a ring, which each epoch cuts into sequences and visits in an order of its own. The first
// epoch starts cutting at token 0 and later ones anywhere, so the cuts and the leftover tokens change.
class TrainingOrder {
public:
    TrainingOrder(int64_t tokens, int seq_len, uint64_t seed)
        : tokens_(tokens), seq_len_(seq_len), seed_(seed) {
        assert(seq_len > 0 && tokens >= seq_len);
    }

    int64_t sequences_per_epoch() const { return tokens_ / seq_len_; }

    // The position of the sequence's first input.
    int64_t start_of(int64_t sequence) const {
        const int64_t epoch = sequence / sequences_per_epoch();
        const uint64_t key = random_key(seed_, RandomSite::data_order, epoch);
        const uint64_t shift = epoch == 0 ? 0 : random_bits(key, 0) % tokens_;
        const uint64_t slot =
            permute(sequence % sequences_per_epoch(), sequences_per_epoch(), random_bits(key, 1));
        return static_cast<int64_t>((shift + slot * seq_len_) % tokens_);
    }

private:
    int64_t tokens_;
    int seq_len_;
    uint64_t seed_;
};

}  // namespace llmc
