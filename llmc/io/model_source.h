// A model from anywhere: its shape, and its weights on demand.
#pragma once

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/core/dtype.h"
#include "llmc/core/error.h"
#include "llmc/model/parameters.h"

namespace llmc {

struct ModelSource {
    ModelConfig config;
    WeightSource weights;
};

// Far above any real model, and low enough that no count of parameters or bytes overflows.
constexpr int kMaxLayers = 1024;
constexpr int kMaxChannels = 1 << 16;
constexpr int kMaxContext = 1 << 20;
constexpr int kMaxVocab = 1 << 24;

// `origin` is the file or the flags that claim this shape.
inline void check_shape(const ModelConfig& config, const std::string& origin) {
    const auto check_range = [&](const char* what, int value, int limit) {
        if (value >= 1 && value <= limit) return;
        refuse(origin, ": the model has ", value, " as its ", what, ", which must be from 1 to ", limit, ".");
    };
    check_range("layers", config.layers, kMaxLayers);
    check_range("channels", config.channels, kMaxChannels);
    check_range("heads", config.heads, config.channels);
    check_range("context", config.context, kMaxContext);
    check_range("vocabulary", config.vocab, kMaxVocab);
    check_range("padded vocabulary", config.padded_vocab, kMaxVocab);
    if (config.padded_vocab < config.vocab || config.padded_vocab != pad_vocab(config.padded_vocab)) {
        refuse(origin, ": a vocabulary of ", config.vocab, " is padded to ", config.padded_vocab,
               ". It should be ", pad_vocab(config.vocab), ".");
    }
    if (config.channels % config.heads != 0) {
        std::string divisors;
        for (int heads = 1; heads <= 128; ++heads) {
            if (config.channels % heads == 0) divisors += concat(" ", heads);
        }
        refuse(origin, ": ", config.heads, " heads do not divide ", config.channels,
               " channels. These counts do:", divisors, ".");
    }
}

inline std::string describe_shape(const ModelConfig& config) {
    return concat(config.layers, " layers, ", config.channels, " channels, ", config.heads,
                  " heads, context ", config.context, ", vocabulary ", config.vocab,
                  config.biases == Biases::all     ? ""
                  : config.biases == Biases::norms ? ", biases in norms only"
                                                   : ", no biases",
                  config.tied ? "" : ", untied");
}

// Stored values to FP32. They need not be aligned.
inline void widen(std::string_view bytes, DType dtype, std::span<float> values) {
    assert(std::ssize(bytes) == std::ssize(values) * size_of(dtype));
    if (dtype == DType::f32) {
        std::memcpy(values.data(), bytes.data(), bytes.size());
        return;
    }
    for (size_t i = 0; i < values.size(); ++i) {
        uint16_t bits = 0;
        std::memcpy(&bits, &bytes[2 * i], 2);
        values[i] = bf16_to_float(bits);
    }
}

// FP32 values as the bytes of `dtype`. The conversion happens in place, so it destroys `values`.
inline std::string_view narrow(std::span<float> values, DType dtype) {
    auto* bytes = reinterpret_cast<char*>(values.data());
    for (size_t i = 0; dtype == DType::bf16 && i < values.size(); ++i) {
        const uint16_t bits = float_to_bf16(values[i]);
        std::memcpy(bytes + 2 * i, &bits, 2);
    }
    return {bytes, values.size() * size_of(dtype)};
}

inline bool all_finite(std::span<const float> values) {
    return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

// Resizes `values` to the row, and fills it.
inline void read_finite(const ModelSource& model, const ParameterRow& row, std::vector<float>& values) {
    values.resize(row.size());
    model.weights(row, values);
    if (all_finite(values)) return;
    refuse("the tensor ", row.name, " has values that are not finite. Use an earlier checkpoint.");
}

// The same function as a plain GPT-2, for formats that know no other: a bias that is missing becomes zeros.
inline ModelSource with_all_biases(const ModelSource& model) {
    ModelConfig config = model.config;
    config.biases = Biases::all;
    return {config,
            [model, table = ParameterTable(model.config)](const ParameterRow& row, std::span<float> values) {
                std::ranges::fill(values, 0.0F);
                if (const ParameterRow* own = table.find(row.param, row.layer)) model.weights(*own, values);
            }};
}

}  // namespace llmc
