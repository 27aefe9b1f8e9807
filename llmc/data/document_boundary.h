// For --mask-documents: where documents begin in a stream of tokens.
#pragma once

#include <cstdint>

#include "llmc/core/token_batch.h"
#include "llmc/data/text_encoder.h"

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

// `appends_eod` is what the shards record.
inline DocumentBoundary document_boundary(const Tokenizer& tokenizer, TextOptions options,
                                          bool appends_eod = false) {
    options.append_eod |= appends_eod;
    if (!tokenizer.has_end_token()) {
        refuse(
            "--mask-documents finds documents by their end token, and the {} tokenizer has none. Leave the "
            "flag out, or choose another --tokenizer.",
            tokenizer.id().name);
    }
    return {tokenizer.end_token(), !document_delimiters(tokenizer, options).after.empty()};
}

}  // namespace llmc
