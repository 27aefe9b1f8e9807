// Validation batches: the data in order, with each prediction counted once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "llmc/core/numbers.h"
#include "llmc/core/token_batch.h"
#include "llmc/data/token_data.h"

namespace llmc {

struct ValidationOptions {
    int sequences = 1;  // in a batch
    int seq_len = 1;
    int32_t vocab_size = INT32_MAX;
    int64_t max_predictions = -1;  // -1: all
};

// Rows are cut at multiples of `seq_len`, so the loss does not depend on the batch size.
class ValidationLoader {
public:
    ValidationLoader(TokenData data, const ValidationOptions& options)
        : data_(std::move(data)),
          vocab_size_(options.vocab_size),
          predictions_(std::max<int64_t>(data_.size() - 1, 0)),
          batch_(options.sequences, options.seq_len) {
        if (options.max_predictions >= 0) predictions_ = std::min(predictions_, options.max_predictions);
        data_.check_first_ids(vocab_size_);
    }

    int64_t predictions() const { return predictions_; }
    int64_t batch_count() const { return ceil_div(predictions_, batch_.rows()); }

    // The targets of a batch that are not padding.
    int64_t predictions_in(int64_t index) const {
        return std::clamp<int64_t>(predictions_ - index * batch_.rows(), 0, batch_.rows());
    }

    // Valid until the next call. Batches past the last are all padding, so ranks can take equal turns.
    const TokenBatch& batch(int64_t index) {
        const int64_t count = predictions_in(index);
        if (count > 0) {
            data_.read(index * batch_.rows(), std::span(batch_.inputs).first(count), vocab_size_);
            data_.read(index * batch_.rows() + 1, std::span(batch_.targets).first(count), vocab_size_);
        }
        std::fill(batch_.inputs.begin() + count, batch_.inputs.end(), 0);
        std::fill(batch_.targets.begin() + count, batch_.targets.end(), kNoTarget);
        return batch_;
    }

private:
    TokenData data_;
    int32_t vocab_size_;
    int64_t predictions_;
    TokenBatch batch_;
};

}  // namespace llmc
