// The files that an earlier `tokenize` with the same prefix may have left, and which of them it did write.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/core/ascii.h"
#include "llmc/core/overwrite.h"
#include "llmc/data/sealed_tokenizer.h"
#include "llmc/data/shard_record.h"
#include "llmc/data/token_shard.h"
#include "llmc/text/file_list.h"
#include "llmc/tokenizer/tokenizer_files.h"

namespace llmc {

inline bool is_our_shard(const fs::path& shard) {
    return is_recognized([&] { return read_shard_record(shard, TokenShard(shard).size()).has_value(); });
}

inline bool is_our_record(const fs::path& shard) {
    return is_recognized([&] { return read_shard_record(shard).has_value(); });
}

// Whether `tokenize` wrote it as it is. Without a seal, it must be just what we write for its tokenizer, and
// that must be the tokenizer of the shards among `earlier`.
inline bool is_our_tokenizer_file(const fs::path& path, const std::vector<fs::path>& earlier) {
    return is_recognized([&] {
        const MappedFile file(path);
        if (!file.bytes().starts_with(kOurTokenizerStart)) return false;
        const std::string text = without_seal(file.bytes());
        if (text != file.bytes()) return with_seal(text) == file.bytes();
        const Tokenizer tokenizer = load_tokenizer(path);
        if (to_tokenizer_json(tokenizer.vocabulary()) != text) return false;
        const auto shard = std::ranges::find_if(
            earlier, [](const fs::path& one) { return one.extension() == ".bin" && is_our_record(one); });
        return shard == earlier.end() || read_shard_record(*shard)->tokenizer == tokenizer.id();
    });
}

// Whether `shard` was written under this name, with -o `prefix`. Whoever renamed one means to keep it.
inline bool has_prefix(const fs::path& shard, const std::string& prefix) {
    return is_recognized([&] {
        const std::optional<ShardRecord> record = read_shard_record(shard);
        return record && record->tokenizer_file.filename() == prefix + "_tokenizer.json" &&
               (record->written_as.empty() || record->written_as == shard.filename());
    });
}

// The existing files of the shards STEM.bin and STEM_NNNNNN.bin, each checked against `rule`. New shards
// replace them all, since a glob would mix in any that stayed.
inline std::vector<fs::path> files_to_replace(const fs::path& stem, const std::string& prefix,
                                              bool with_index, const OverwriteRule& rule) {
    const std::string start = stem.filename().string();
    std::vector<fs::path> files;
    for (const fs::directory_entry& entry :
         fs::directory_iterator(stem.has_parent_path() ? stem.parent_path() : ".")) {
        const std::string name = entry.path().filename().string();
        if (!name.starts_with(start)) continue;
        std::string_view ending = without_prefix(name, start);
        const size_t number_end = ending.find_first_not_of("0123456789", 1);
        if (ending.starts_with('_') && number_end >= 7 && number_end < ending.size())
            ending.remove_prefix(number_end);
        if (ending != ".bin" && ending != ".bin.meta" && (ending != ".idx" || !with_index)) continue;
        const fs::path path = stem.parent_path() / name;
        const fs::path shard = stem.parent_path() / (name.substr(0, name.size() - ending.size()) + ".bin");
        const bool by_record = ending == ".bin.meta" || !fs::exists(shard);
        rule.check(path, has_prefix(shard, prefix) && (by_record || is_our_shard(shard)));
        files.push_back(path);
    }
    return files;
}

// Shards that stay, such as those of the other --format, must not lose their tokenizer's file to another.
inline void require_unused(const fs::path& tokenizer_file, const TokenizerId& next,
                           const std::vector<fs::path>& replaced) {
    const fs::path folder = tokenizer_file.parent_path();
    const std::set<fs::path> gone(replaced.begin(), replaced.end());
    for (const fs::directory_entry& entry : fs::directory_iterator(folder.empty() ? "." : folder)) {
        const fs::path shard = folder / entry.path().filename();
        if (shard.extension() != ".bin" || gone.contains(shard)) continue;
        const bool needs_it = is_recognized([&] {
            const std::optional<ShardRecord> record = read_shard_record(shard);
            return record && record->tokenizer_file == tokenizer_file && record->tokenizer != next;
        });
        if (needs_it) {
            refuse("{} is the tokenizer of {}, and would be lost. Choose another -o, or add --replace.",
                   tokenizer_file, shard);
        }
    }
}

}  // namespace llmc
