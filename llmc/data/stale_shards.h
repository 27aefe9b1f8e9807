// Finds shards that are older than the text beside them, and so would hide it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "llmc/data/shard_record.h"
#include "llmc/text/file_list.h"
#include "llmc/text/text_stream.h"

namespace llmc {

// Whether shards in the same folder may be meant to hold this file.
inline bool is_source_text(const fs::path& path) {
    std::error_code ignored;
    if (!fs::is_regular_file(path, ignored) || describes_data_set(path) || kind_of_product(path) != nullptr)
        return false;
    if (reads_as_parquet(path, {})) return true;
    try {
        int64_t bytes_read = 0;
        return open_text_stream(path, bytes_read).binary.name.empty();
    } catch (const Error&) {
        return false;
    }
}

// A text file, or the shards of one -o of `tokenize` with the sum of their texts' checksums.
struct DatedText {
    fs::path path;
    fs::file_time_type written = fs::file_time_type::min();
    uint32_t checksum = 0;
};

// Only the shards of `tokenize` are judged: another tool's may have nothing to do with the text. Nor have
// those of text from another folder, if there are others.
inline std::vector<DatedText> shard_sets_of(const std::vector<fs::path>& shards) {
    std::map<fs::path, DatedText> by_tokenizer;  // all shards of one prefix share that file
    for (const fs::path& shard : shards) {
        std::error_code ignored;
        if (const std::optional<ShardRecord> record = read_shard_record(shard)) {
            DatedText& set = by_tokenizer[record->tokenizer_file];
            set = {shard, std::max(set.written, fs::last_write_time(shard, ignored)), record->text_checksum};
        }
    }
    const bool has_local =
        std::ranges::any_of(by_tokenizer, [](const auto& set) { return set.second.checksum != 0; });
    std::vector<DatedText> sets;
    for (const auto& [file, set] : by_tokenizer) {
        if (set.checksum != 0 || !has_local) sets.push_back(set);
    }
    std::ranges::sort(sets, {}, &DatedText::written);
    return sets;
}

// Whether the text that `set` was made from is still there: one of `texts`, or all those before it.
inline bool has_its_text(const DatedText& set, const std::vector<DatedText>& texts) {
    uint32_t of_older = 0;
    for (const DatedText& text : texts) of_older += text.written <= set.written ? text.checksum : 0;
    return set.checksum == 0 || set.checksum == of_older ||
           std::ranges::count(texts, set.checksum, &DatedText::checksum) > 0;
}

// `shards` and `others` are the files that `pattern` names.
inline void refuse_stale_shards(const std::string& pattern, const std::vector<fs::path>& shards,
                                const std::vector<fs::path>& others, const Notice& notice) {
    const std::vector<DatedText> sets = shard_sets_of(shards);
    const auto written = [](const fs::path& path) {
        std::error_code ignored;
        return fs::last_write_time(path, ignored);
    };
    const auto text_after = [&](const DatedText& set) {
        return std::ranges::find_if(others, [&](const fs::path& path) {
            return written(path) > set.written && is_source_text(path);
        });
    };
    if (sets.empty() || text_after(sets.front()) == others.end()) return;
    std::vector<DatedText> texts;
    uint32_t difference = 0;
    uint32_t of_parquet = 0;  // which the shards of the first release do not count
    for (const DatedText& set : sets) difference += set.checksum;
    for (const fs::path& path : others) {
        if (!is_source_text(path)) continue;
        const DatedText& text = texts.emplace_back(DatedText{path, written(path), text_checksum_of(path)});
        difference -= text.checksum;
        of_parquet += reads_as_parquet(path, {}) ? text.checksum : 0;
    }
    const bool is_unchanged = difference == 0 || difference + of_parquet == 0;
    for (const DatedText& set : sets) {
        if (is_unchanged) break;
        const auto newer = text_after(set);
        // A newer text may be in a later set.
        if (newer == others.end() || (&set != &sets.back() && has_its_text(set, texts))) continue;
        refuse(
            "{} holds token shards that are older than its text {}. One is {}. Run `tokenize` again, or name "
            "only the shards or only the text, with a glob.",
            fs::path(pattern), *newer, set.path);
    }
    const auto unchecked = std::ranges::find_if(texts, [&](const DatedText& text) {
        return text.written > sets.back().written && fs::file_size(text.path) > kCheckedTextBytes;
    });
    if (unchecked == texts.end()) return;
    notice(
        fmt::format("note: {} is newer than the shards, and only its size and first {} are known to be "
                    "unchanged. If it was edited, run `tokenize` again.",
                    unchecked->path, format_mib(kCheckedTextBytes)));
}

}  // namespace llmc
