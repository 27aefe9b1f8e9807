// Faults of a set of `tokenize`'s shards that none of its files shows alone.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "llmc/data/dataset_files.h"

namespace llmc {

// One that is gone from a numbered series: between two of `shards`, or next to one with its record left
// behind. A `pattern` that names one file asks for no others.
inline std::optional<fs::path> missing_shard(const std::string& pattern,
                                             const std::vector<fs::path>& shards) {
    constexpr size_t kDigits = 6;
    std::error_code ignored;
    if (fs::is_regular_file(pattern, ignored)) return std::nullopt;
    std::map<std::string, std::vector<int>> series;  // the numbers, by the path before them
    for (const fs::path& shard : shards) {
        const std::string name = fs::path(shard).replace_extension().string();
        const size_t digits = name.find_last_not_of("0123456789") + 1;
        if (name.size() - digits == kDigits && is_our_record(shard))
            series[name.substr(0, digits)].push_back(std::stoi(name.substr(digits)));
    }
    for (const auto& [start, numbers] : series) {
        const auto [first, last] = std::ranges::minmax(numbers);
        for (int number = first - 1; number <= last + 1; ++number) {
            const fs::path shard = fmt::format("{}{:0{}}.bin", start, number, kDigits);
            if (!fs::exists(shard, ignored) && ((number > first && number < last) || is_our_record(shard)))
                return shard;
        }
    }
    return std::nullopt;
}

// Two shards that `tokenize` wrote with one -o, and each --format. They most likely hold the same text.
inline std::optional<std::pair<fs::path, fs::path>> shards_in_both_formats(
    const std::vector<fs::path>& shards) {
    std::map<fs::path, fs::path> firsts;  // by the tokenizer's file, which all shards of one prefix share
    for (const fs::path& shard : shards) {
        const std::optional<ShardRecord> record = read_shard_record(shard);
        if (!record) continue;
        const fs::path& first = firsts.emplace(record->tokenizer_file, shard).first->second;
        if (has_megatron_index(first) != has_megatron_index(shard)) return std::pair(first, shard);
    }
    return std::nullopt;
}

}  // namespace llmc
