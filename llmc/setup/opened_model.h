// A model with all that came with it.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "llmc/checkpoint/checkpoint.h"
#include "llmc/formats/hf_source_files.h"
#include "llmc/tokenizer/tokenizer_files.h"

namespace llmc {

struct OpenedModel : ModelSource {
    std::optional<Tokenizer> tokenizer;  // the one that came with the model
    std::string tokenizer_fault;         // why that one cannot be read, if it cannot
    Metadata source_files;               // by name: those of its Hugging Face folder that an export passes on
    bool is_from_run = false;
    bool has_adapters_tokenizer = false;  // in place of the one that its settings were written for
    ModelRecord origin;                   // without checksums
    WeightSource base_weights;            // with an adapter: those of `spec.base()`
    FindModelFile unread_files;  // a Hugging Face model's, if it was opened as a base, without its tokenizer
};

// A generator gives tensors only in the table's order, so for any other it starts again.
inline WeightSource in_any_order(const ModelSpec& spec, const WeightSource& start) {
    return [start, source = start, table = ParameterTable(spec), next = size_t{0}](
               const ParameterRow& row, std::span<float> values) mutable {
        const auto wanted = static_cast<size_t>(table.find(row.param, row.layer) - table.rows().data());
        if (wanted < next) {
            source = start;
            next = 0;
        }
        for (; next < wanted; ++next) {
            std::vector<float> skipped(table.rows()[next].size());
            source(table.rows()[next], skipped);
        }
        source(table.rows()[next++], values);
    };
}

inline OpenedModel new_model(const ModelSpec& spec, uint32_t seed, InitScheme scheme = InitScheme::normal) {
    OpenedModel model{{spec, in_any_order(spec, initial_weights(spec, seed, scheme))}};
    model.origin.seed = {seed, scheme, spec.vocab};
    return model;
}

// An adapter's is still without its base.
inline OpenedModel contents_of(const Checkpoint& checkpoint) {
    OpenedModel model{checkpoint.model};
    model.source_files = checkpoint.source_files;
    model.is_from_run = true;
    model.origin.name = checkpoint.model_path;
    if (!checkpoint.tokenizer.empty()) {
        model.tokenizer =
            Tokenizer(JsonVocabularyReader::parse(checkpoint.tokenizer, "the checkpoint's tokenizer"));
    } else if (has_tokenizer_files(model.source_files)) {
        model.tokenizer_fault =
            "the run began with a model whose tokenizer could not be read. Use token shards, or name a "
            "--tokenizer.";
    }
    return model;
}

}  // namespace llmc
