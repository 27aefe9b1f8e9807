// For --mask-documents: where documents begin in a stream of tokens.
#pragma once

#include <cstdint>
#include <vector>

#include "llmc/core/console.h"
#include "llmc/core/token_batch.h"
#include "llmc/data/text_encoder.h"
#include "llmc/data/token_data.h"

namespace llmc {

struct DocumentBoundary {
    int32_t token;
    bool ends_document;  // or else it begins one

    // Positions restart with each sequence and each document.
    void set_positions(TokenBatch& batch) const {
        batch.positions.resize(batch.rows());
        for (int64_t row = 0; row < batch.rows(); ++row) {
            const bool begins =
                row % batch.seq_len == 0 || batch.inputs[ends_document ? row - 1 : row] == token;
            batch.positions[row] = begins ? 0 : batch.positions[row - 1] + 1;
        }
    }
};

// The shards of `data` record whether they were made with --append-eod.
inline DocumentBoundary document_boundary(const Tokenizer& tokenizer, TextOptions options,
                                          const std::vector<TokenData>& data = {}) {
    size_t shards = 0, appending = 0;
    for (const TokenData& part : data) {
        // The flag speaks for another tool's shards.
        shards += options.append_eod ? part.shards_with_records() : part.shards().size();
        appending += part.shards_that_append_eod();
    }
    options.append_eod |= appending > 0;
    if (options.append_eod && appending < shards)
        warn_once(
            "not all shards record that they were made with --append-eod. In any that were not, "
            "--mask-documents cuts the documents one token late.");
    if (!tokenizer.has_end_token()) {
        refuse(
            "--mask-documents finds documents by their end token, and the {} tokenizer has none. Leave the "
            "flag out, or choose another --tokenizer.",
            tokenizer.id().name);
    }
    return {tokenizer.end_token(), !document_delimiters(tokenizer, options).after.empty()};
}

}  // namespace llmc
