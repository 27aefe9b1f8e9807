// The weights of a new model. With seed 42 they are those of llm.c and of its PyTorch reference.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "llmc/core/random.h"
#include "llmc/core/torch_random.h"
#include "llmc/model/parameters.h"

namespace llmc {

// With `zero`, each block starts by adding nothing and the head by favouring no token, so a run needs no
// warm-up. A tied head cannot be 0, so there the final norm's weight starts small.
//
// `offset` is `zero` with one constant added to all embeddings. A matrix can read it as a bias, which a Llama
// lacks, and attention heads that go by position alone need one. So they, and copying from the context, are
// learned sooner.
enum class InitScheme { normal, zero, offset };

inline float initial_deviation(const ModelSpec& spec, const ParameterRow& row, InitScheme scheme) {
    const bool ends_branch = row.init == Init::residual_normal;
    if (scheme == InitScheme::normal) {
        // Every block adds two branches to the residual stream; this keeps their sum's variance in bounds.
        return 0.02F * (ends_branch ? 1 / std::sqrt(2.0F * static_cast<float>(spec.depth())) : 1.0F);
    }
    if (ends_branch || row.param == Param::head) return 0;
    if (row.role == Role::embedding) return spec.tied ? 0.3F : 1;
    // Under QK-norm the size of these changes no result, and smaller ones turn sooner.
    const bool is_normed =
        spec.attention().qk_norm && (row.param == Param::qkv_weight || row.param == Param::key_weight);
    return (scheme == InitScheme::offset && is_normed ? 0.3F : 1.0F) /
           std::sqrt((spec.tied ? 10.0F : 3.0F) * static_cast<float>(row.cols));
}

inline float initial_mean(const ModelSpec& spec, const ParameterRow& row, InitScheme scheme) {
    if (scheme != InitScheme::offset) return 0;
    if (row.param == Param::token_embedding) return 1.5F * initial_deviation(spec, row, scheme);
    // With the embeddings' offset, this is a bias of about -1, so a gate starts mostly closed.
    const bool is_gate = row.param == Param::mlp_in_weight && is_gated(spec.mlp().activation);
    return is_gate ? -1 / static_cast<float>(row.cols) : 0;
}

// Of a tensor that is not drawn.
inline float initial_constant(const ModelSpec& spec, const ParameterRow& row, InitScheme scheme) {
    if (scheme != InitScheme::normal && spec.tied && row.param == Param::final_norm_weight)
        return 0.4F / std::sqrt(static_cast<float>(spec.channels));
    return row.init == Init::ones ? 1 : 0;
}

inline WeightSource initial_weights(const ModelSpec& spec, uint32_t seed,
                                    InitScheme scheme = InitScheme::normal) {
    return
        [spec, scheme, normal = TorchNormal(seed)](const ParameterRow& row, std::span<float> values) mutable {
            const float deviation = initial_deviation(spec, row, scheme);
            if (row.init == Init::ones || row.init == Init::zeros || deviation == 0) {
                std::ranges::fill(values, initial_constant(spec, row, scheme));
                return;
            }
            const int64_t drawn = row.has_vocab_rows() ? spec.vocab * row.cols : row.size();
            normal.fill(values.first(drawn), deviation);
            if (const float mean = initial_mean(spec, row, scheme); mean != 0)
                for (float& value : values.first(drawn)) value += mean;
            std::ranges::fill(values.subspan(drawn), 0.0F);
        };
}

// A new LoRA adapter, as PEFT makes one: each A is uniform within 1 / sqrt(inputs), and each B zeros. `base`
// is asked only for the tables in which some tokens' rows train.
inline WeightSource initial_adapter(const ModelSpec& spec, uint64_t seed, const WeightSource& base) {
    return [=](const ParameterRow& row, std::span<float> values) {
        if (row.role == Role::embedding) {
            const ParameterTable table(spec.base());
            const ParameterRow& whole =
                *table.find(row.param == Param::trained_head_rows ? Param::head : Param::token_embedding);
            std::vector<float> all(whole.size());
            base(whole, all);
            for (int64_t i = 0; i < row.rows; ++i)
                std::copy_n(&all[spec.lora->trained_tokens[i] * row.cols], row.cols, &values[i * row.cols]);
            return;
        }
        const float bound = row.init == Init::zeros ? 0 : 1 / std::sqrt(static_cast<float>(row.cols));
        const uint64_t key = random_key(seed, RandomSite::adapter_weights, row.whole_offset);
        for (size_t i = 0; i < values.size(); ++i)
            values[i] = bound > 0 ? bound * (2 * random_unit(key, i) - 1) : 0;
    };
}

}  // namespace llmc
