// Sequences of token ids on the host: what loaders make and the model takes.
#pragma once

#include <cstdint>
#include <vector>

namespace llmc {

// A target that counts for neither loss nor gradient: padding, or the context of a question.
constexpr int32_t kNoTarget = -1;

struct TokenBatch {
    int sequences = 0;
    int seq_len = 0;
    std::vector<int32_t> inputs;        // (sequences, seq_len)
    std::vector<int32_t> targets;       // (sequences, seq_len): the token after each input, or kNoTarget
    float dropout = 0;                  // only training batches have any
    std::vector<int32_t> dropout_keys;  // with dropout, one for each sequence

    TokenBatch() = default;
    TokenBatch(int sequence_count, int length)
        : sequences(sequence_count), seq_len(length), inputs(rows(), 0), targets(rows(), kNoTarget) {}

    int64_t rows() const { return int64_t{sequences} * seq_len; }
};

}  // namespace llmc
