// The shape of a model.
#pragma once

#include <cstdint>

#include "llmc/core/numbers.h"

namespace llmc {

enum class Biases { all, norms, none };

// A multiple of 128 keeps the head's products on the fast path. The extra rows are never predicted.
constexpr int pad_vocab(int vocab) { return round_up(vocab, 128); }

struct ModelConfig {
    int context = 0;  // the longest sequence
    int vocab = 0;
    int padded_vocab = 0;
    int layers = 0;
    int heads = 0;
    int channels = 0;
    Biases biases = Biases::all;
    bool tied = true;  // the head is the token embedding

    int64_t hidden() const { return int64_t{4} * channels; }
    bool operator==(const ModelConfig&) const = default;
};

}  // namespace llmc
