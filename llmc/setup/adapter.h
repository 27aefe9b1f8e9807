// What can be done to an opened model: give it an adapter or more tokens, or merge its adapter into it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "llmc/formats/grown_vocabulary.h"
#include "llmc/formats/merge_rounding.h"
#include "llmc/model/frozen_weights.h"
#include "llmc/setup/opened_model.h"

namespace llmc {

// Reading `weights` takes each tensor's checksum for `record`, or compares it with the one that is there.
struct RecordedWeights {
    WeightSource weights;
    std::shared_ptr<ModelRecord> record;
    bool is_merged = false;  // as in ModelSource
};

// `on_change` gets the name of a tensor that differs. If it returns, the record takes the new checksum.
inline RecordedWeights with_record(const ModelSource& model, ModelRecord known,
                                   std::function<void(const std::string&)> on_change) {
    const auto record = std::make_shared<ModelRecord>(std::move(known));
    return {[=](const ParameterRow& row, std::span<float> values) {
                model.weights(row, values);
                // Formats differ in the vocabulary's padding.
                const uint64_t sum = checksum_of_values(
                    row.has_vocab_rows() ? values.first(model.spec.vocab * row.cols) : values);
                uint64_t& expected = record->checksums.try_emplace(row.name, sum).first->second;
                if (expected == sum) return;
                on_change(row.name);
                expected = sum;
            },
            record, model.is_merged};
}

// The weights of the model's own table, and how to find them again.
inline RecordedWeights recorded(const OpenedModel& model) {
    return with_record(model, model.origin, [name = model.origin.describe()](const std::string& tensor) {
        refuse("the tensor {} of {} changed while it was read. Try again.", tensor, name);
    });
}

// Of a model with an adapter.
inline ModelSource base_of(const OpenedModel& model) {
    return {.spec = model.spec.base(),
            .weights = model.base_weights,
            .is_merged = model.is_merged,
            .exact_in_bf16 = model.exact_in_bf16};
}

// The weights of that base, for a device that computes in `precision`.
inline WeightSource base_to_freeze(const OpenedModel& model, DType precision) {
    const bool rounds = model.spec.lora.value().base_precision == BasePrecision::bf16;
    return rounded_for(base_of(model), rounds ? DType::bf16 : precision).weights;
}

// One model that computes what the adapter did on its base, as training held that.
inline OpenedModel merged(OpenedModel model) {
    if (!model.spec.lora) return model;
    model.weights = [merge = LoraMerge(model),
                     base = as_frozen(model.spec, base_to_freeze(model, DType::f32))](
                        const ParameterRow& row, std::span<float> values) {
        base(row, values);
        merge.apply(row, values);
    };
    model.exact_in_bf16 = {.vocab_tables =
                               model.exact_in_bf16.vocab_tables && model.spec.lora->trained_tokens.empty()};
    model.spec = model.spec.base();
    model.base_weights = nullptr;
    model.base_record = nullptr;
    model.is_merged = true;
    return model;
}

// Freezes the model as it is, and puts a new adapter on it.
inline void begin_adapter(OpenedModel& model, const LoraSpec& lora, uint32_t seed) {
    model = merged(std::move(model));
    const RecordedWeights base = recorded(model);
    model.spec.lora = lora;
    model.weights = initial_adapter(model.spec, seed, base.weights);
    model.base_weights = base.weights;
    model.base_record = base.record;
}

// An adapter is merged first if the vocabulary has to grow.
inline void grow_vocabulary(OpenedModel& model, int vocab) {
    if (vocab <= model.spec.vocab) return;
    model = merged(std::move(model));
    const ModelSpec grown = with_vocabulary(model.spec, vocab);
    model.weights = resized_weights(model, grown);
    model.spec = grown;
    model.exact_in_bf16.vocab_tables = false;
}

// `tokenizer` is the model's own, with any tokens that have been added to it.
inline void adopt_tokenizer(OpenedModel& model, Tokenizer tokenizer) {
    grow_vocabulary(model, tokenizer.vocab_size());
    model.tokenizer = std::move(tokenizer);
}

}  // namespace llmc
