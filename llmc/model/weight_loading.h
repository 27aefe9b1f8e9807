// Takes a model's weights from their source one tensor at a time, so that the host holds no more than that.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "llmc/core/byte_progress.h"
#include "llmc/model/parameters.h"

namespace llmc {

// Hands `use` each whole tensor of `spec`. On a terminal, the progress bar counts bytes of `precision`.
inline void stream_weights(const ModelSpec& spec, const WeightSource& source, DType precision,
                           bool shows_progress,
                           const std::function<void(const ParameterRow&, std::span<float>)>& use) {
    const ParameterTable table(spec);
    const int64_t largest = std::ranges::max(table.rows(), {}, &ParameterRow::size).size();
    const auto buffer = std::make_unique_for_overwrite<float[]>(largest);
    ByteProgress progress("preparing weights", table.count() * size_of(precision));
    int64_t done = 0;
    for (const ParameterRow& row : table.rows()) {
        const std::span<float> values(buffer.get(), row.size());
        source(row, values);
        use(row, values);
        done += row.size() * size_of(precision);
        if (shows_progress) progress.show(done);
    }
}

}  // namespace llmc
