// Sequences of token ids on the host: what loaders make and the model takes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace llmc {

// A target that counts for neither loss nor gradient: padding, or the context of a question.
constexpr int32_t kNoTarget = -1;

// Two neighbouring documents of one sequence, as rows of a batch: the chosen one is [first, middle), and the
// rejected one [middle, end).
struct PreferencePair {
    int32_t first;
    int32_t middle;
    int32_t end;
};

// Sampled softmax over more of the vocabulary would save too little.
constexpr int64_t most_candidates(int64_t vocab) { return vocab / 2; }

struct TokenBatch {
    int sequences = 0;
    int seq_len = 0;
    std::vector<int32_t> inputs;        // (sequences, seq_len)
    std::vector<int32_t> targets;       // (sequences, seq_len): the token after each input, or kNoTarget
    float dropout = 0;                  // only training batches have any
    std::vector<int32_t> dropout_keys;  // in a training batch, one for each sequence
    // In a packed batch, (sequences, seq_len): each token's position in its document, outside which it sees
    // nothing. Padding has position 0. Empty: each sequence is one document.
    std::vector<int32_t> positions;
    std::vector<PreferencePair> pairs;  // for DPO, in the order of their rows
    float second_share = 0;  // multi-token prediction: the share of each target that is the token after it
    std::vector<int32_t> candidates;  // sampled softmax: all that the head chooses among, in ascending order

    TokenBatch() = default;
    TokenBatch(int sequence_count, int length)
        : sequences(sequence_count), seq_len(length), inputs(rows(), 0), targets(rows(), kNoTarget) {}

    int64_t rows() const { return int64_t{sequences} * seq_len; }
    int64_t target_count() const { return rows() - std::ranges::count(targets, kNoTarget); }
};

// A step's micro-batches, all of one shape. They are asked for in order, so they need not all exist at once.
struct MicroBatches {
    int64_t count = 0;
    std::function<const TokenBatch&(int64_t)> at;  // its result is valid until the next call

    static MicroBatches of(std::span<const TokenBatch> batches) {
        return {std::ssize(batches),
                [batches](int64_t index) -> const TokenBatch& { return batches[index]; }};
    }
};

}  // namespace llmc
