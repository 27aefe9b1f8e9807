// The weights of a new model. With seed 42 they are those of llm.c and of its PyTorch reference.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include "llmc/core/torch_random.h"
#include "llmc/model/parameters.h"

namespace llmc {

inline WeightSource initial_weights(const ModelConfig& config, uint32_t seed) {
    return [config, normal = TorchNormal(seed)](const ParameterRow& row, std::span<float> values) mutable {
        if (row.init == Init::ones || row.init == Init::zeros) {
            std::ranges::fill(values, row.init == Init::ones ? 1.0F : 0.0F);
            return;
        }
        // Every block adds two branches to the residual stream; this keeps their sum's variance in bounds.
        const float residual_scale = 1 / std::sqrt(2.0F * static_cast<float>(config.layers));
        const float deviation = 0.02F * (row.init == Init::residual_normal ? residual_scale : 1.0F);
        const int64_t drawn = row.has_vocab_rows() ? config.vocab * row.cols : row.size();
        normal.fill(values.first(drawn), deviation);
        std::ranges::fill(values.subspan(drawn), 0.0F);
    };
}

}  // namespace llmc
