// A model with more tokens. Each new one starts as the mean of the others, so its logit is the mean of theirs
// and the model's predictions hardly change (Hewitt, 2021).
#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <span>
#include <vector>

#include "llmc/formats/model_source.h"

namespace llmc {

inline ModelSpec with_vocabulary(ModelSpec spec, int vocab) {
    spec.vocab = vocab;
    if (vocab > spec.padded_vocab) spec.padded_vocab = pad_vocab(vocab);
    return spec;
}

// Of the rows of `values`, those from `known` up to `vocab`.
inline void fill_with_mean_row(std::span<float> values, int64_t cols, int64_t known, int64_t vocab) {
    std::vector<double> sums(cols);
    for (int64_t row = 0; row < known; ++row) {
#pragma omp simd
        for (int64_t col = 0; col < cols; ++col) sums[col] += values[row * cols + col];
    }
    for (int64_t row = known; row < vocab; ++row) {
        for (int64_t col = 0; col < cols; ++col)
            values[row * cols + col] = static_cast<float>(sums[col] / static_cast<double>(known));
    }
}

// `resized` is the model's spec but for its vocabulary and that one's padding. New rows get the others' mean.
inline WeightSource resized_weights(const ModelSource& model, const ModelSpec& resized) {
    assert(!model.spec.lora);
    if (resized == model.spec) return model.weights;
    return [model, table = ParameterTable(model.spec), vocab = resized.vocab](const ParameterRow& row,
                                                                              std::span<float> values) {
        const ParameterRow& own = *table.find(row.param, row.layer);
        if (own.size() <= row.size()) {
            model.weights(own, values.first(own.size()));
        } else {
            std::vector<float> padded(own.size());
            model.weights(own, padded);
            std::copy_n(padded.begin(), values.size(), values.begin());
        }
        if (!row.has_vocab_rows()) return;
        if (vocab > model.spec.vocab) fill_with_mean_row(values, row.cols, model.spec.vocab, vocab);
        std::ranges::fill(values.subspan(vocab * row.cols), 0.0F);
    };
}

}  // namespace llmc
