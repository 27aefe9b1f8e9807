// Consecutive indices.
#pragma once

#include <algorithm>
#include <cstdint>

namespace llmc {

struct Range {
    int64_t first = 0;
    int64_t count = 0;

    int64_t end() const { return first + count; }
    Range overlap(const Range& other) const {
        const int64_t start = std::max(first, other.first);
        return {start, std::max<int64_t>(std::min(end(), other.end()) - start, 0)};
    }
};

}  // namespace llmc
