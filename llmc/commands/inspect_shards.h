// Which token shards share a line of `inspect`.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "llmc/data/dataset_files.h"
#include "llmc/data/open_data.h"

namespace llmc {

struct ShardGroup {
    std::vector<fs::path> shards;
    std::vector<fs::path> validation;  // empty unless there are others too
};

inline ShardGroup split_by_role(const std::vector<fs::path>& shards) {
    ShardGroup group;
    for (const fs::path& shard : shards)
        (named_for_validation(shard) ? group.validation : group.shards).push_back(shard);
    if (group.shards.empty()) group.shards.swap(group.validation);
    return group;
}

// Whether they can be read as one stream. A damaged one is left for its line to report.
inline bool have_one_tokenizer(const std::vector<fs::path>& shards) {
    std::optional<TokenizerId> first;
    return std::ranges::none_of(shards, [&](const fs::path& shard) {
        return is_recognized([&] {
            const std::optional<ShardRecord> record = find_shard_record(shard, TokenShard(shard).size());
            if (record && !first) first = record->tokenizer;
            return record && record->tokenizer != *first;
        });
    });
}

// As in "data/web_*.bin" for "data/web_train_000001.bin". A shard with any other name is a set of its own.
inline std::string data_set_of(const fs::path& shard) {
    const std::string stem = shard.stem().string();
    std::string prefix = stem;
    const size_t last = prefix.find_last_not_of("0123456789");
    if (last != std::string::npos && prefix[last] == '_' && prefix.size() - last > 6) prefix.resize(last);
    if (prefix.ends_with("_train") || prefix.ends_with("_val")) prefix.resize(prefix.rfind('_'));
    return prefix == stem ? shard : shard.parent_path() / (prefix + "_*.bin");
}

inline std::map<std::string, ShardGroup> by_data_set(const std::vector<fs::path>& shards) {
    std::map<std::string, std::vector<fs::path>> sets;
    for (const fs::path& shard : shards) sets[data_set_of(shard)].push_back(shard);
    std::map<std::string, ShardGroup> groups;
    for (const auto& [name, members] : sets) groups[name] = split_by_role(members);
    return groups;
}

}  // namespace llmc
