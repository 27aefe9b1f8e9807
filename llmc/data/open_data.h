// Opens whatever a user gives as training or validation data.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <iterator>
#include <optional>
#include <string>
#include <vector>

#include "llmc/data/holdout.h"
#include "llmc/data/shard_set.h"
#include "llmc/data/stale_shards.h"
#include "llmc/data/token_cache.h"
#include "llmc/data/token_data.h"
#include "llmc/text/file_list.h"
#include "llmc/text/input_notes.h"
#include "llmc/text/text_options.h"

namespace llmc {

enum class DataRole : uint8_t { training, validation };

struct DataOptions {
    std::function<Tokenizer()> tokenizer;  // called only if the data is text
    DataRole role = DataRole::training;    // picks among the shards of a folder that has both kinds
    TextOptions text;
    bool masks_documents = false;  // then --append-eod says where those of shards end
    Notice notice = ignore_notice;
};

// Whether a name such as "web_val_000.bin" has the word "val", "valid" or "validation" in it.
inline bool named_for_validation(const fs::path& path) {
    const std::string words = words_of_name(path.filename());
    return std::ranges::any_of(std::array{" val ", " valid ", " validation "},
                               [&](const char* word) { return words.find(word) != std::string::npos; });
}

struct ShardListing {
    std::vector<fs::path> shards;      // empty if the pattern names text
    std::vector<fs::path> other_role;  // the shards of a folder that are for the other role
    std::vector<fs::path> others;      // files that have nothing to do with shards
};

// Megatron-LM's users name a dataset without the ending.
inline bool is_megatron_prefix(const std::string& name) {
    const std::string pattern = with_home_folder(name);
    std::error_code ignored;
    return !fs::exists(pattern, ignored) && has_megatron_index(pattern + ".bin");
}

inline ShardListing list_shards(const std::string& name, DataRole role) {
    const std::string pattern = with_home_folder(name);
    std::error_code ignored;
    if (is_megatron_prefix(pattern)) return {{pattern + ".bin"}};
    const std::vector<ListedFile> files = list_files(pattern);
    const auto is_shard = [&](const fs::path& path) {
        return has_megatron_index(path) ||
               (fs::is_regular_file(path, ignored) && has_tokens_magic(MappedFile(path).bytes()));
    };
    if (files[0].named && is_shard(files[0].path)) return {{files[0].path}};
    ShardListing listing;
    std::vector<fs::path>& shards = listing.shards;
    for (const ListedFile& file : files) {
        const auto is_model = [&] { return magic_of(MappedFile(file.path).bytes()) == kLlmcModelMagic; };
        if (lower_extension(file.path) == ".bin" && (file.named || !is_recognized(is_model))) {
            shards.push_back(file.path);
        } else if (is_megatron_index(file.path) || (file.named && file.path.extension() == ".idx")) {
            shards.push_back(fs::path(file.path).replace_extension(".bin"));
        } else if (!is_named_like_tokenize_output(file.path)) {
            listing.others.push_back(file.path);
        }
    }
    shards.erase(std::unique(shards.begin(), shards.end()), shards.end());
    if (!listing.others.empty() && std::ranges::none_of(shards, is_shard))
        return {};  // text, with a stray binary file
    const auto has_other_role = [&](const fs::path& path) {
        return named_for_validation(path) != (role == DataRole::validation);
    };
    if (fs::is_directory(pattern, ignored) && !std::ranges::all_of(shards, has_other_role)) {
        std::ranges::copy_if(shards, std::back_inserter(listing.other_role), has_other_role);
        std::erase_if(shards, has_other_role);
    }
    return listing;
}

// The token shards that `pattern` names; none if it names text.
inline std::vector<fs::path> find_shards(const std::string& pattern, DataRole role = DataRole::training) {
    return list_shards(pattern, role).shards;
}

// For a mistyped path, before a model is downloaded.
inline void refuse_missing_data(const std::string& pattern) {
    std::error_code ignored;
    if (!fs::exists(pattern, ignored)) find_shards(pattern);  // refuses what matches nothing
}

// Says what is taken and what is left, unless the pattern names nothing but the shards.
inline void report_shards(const std::string& pattern, const ShardListing& listing,
                          const DataOptions& options) {
    if (!listing.others.empty() || !listing.other_role.empty()) {
        options.notice(fmt::format("note: taking {} token shard(s) of {}: {}{}", listing.shards.size(),
                                   fs::path(pattern), listing.shards.front(),
                                   listing.shards.size() > 1 ? ", ..." : ""));
    }
    SkippedFiles skipped;
    for (const fs::path& path : listing.others) skipped.add("file(s) that are not shards", path);
    for (const fs::path& path : listing.other_role)
        skipped.add(options.role == DataRole::training ? "validation shard(s)" : "training shard(s)", path);
    skipped.report(options.notice);
    if (!is_megatron_prefix(pattern)) list_files(pattern, options.notice);
    TextOptions unused = options.text;
    unused.append_eod &= !options.masks_documents;
    if (const auto flags = changed_text_flags(unused); !flags.empty())
        options.notice(fmt::format("note: {} holds tokens, on which these flags have no effect: {}.",
                                   fs::path(pattern), fmt::join(flags, ", ")));
}

inline void note_faults_of_set(const std::string& pattern, const std::vector<fs::path>& shards,
                               const Notice& notice) {
    note_mixed_splits(pattern, shards, notice);
    if (const std::optional<fs::path> missing = missing_shard(pattern, shards))
        notice(fmt::format("note: the shard {} is missing, so its tokens are left out.", *missing));
    if (const auto both = shards_in_both_formats(shards)) {
        notice(
            fmt::format("note: {} and {} are one -o of `tokenize` in two formats, and both are read. If they "
                        "hold the same text, name one format with a glob.",
                        both->first, both->second));
    }
}

// `pattern` is a file, a folder or a glob, of token shards or of text.
inline TokenData open_token_data(const std::string& pattern, const DataOptions& options = {}) {
    if (const ShardListing listing = list_shards(pattern, options.role); !listing.shards.empty()) {
        std::vector<fs::path> all = listing.shards;
        all.insert(all.end(), listing.other_role.begin(), listing.other_role.end());
        if (!listing.others.empty()) refuse_stale_shards(pattern, all, listing.others, options.notice);
        report_shards(pattern, listing, options);
        note_faults_of_set(pattern, listing.shards, options.notice);
        return {pattern, listing.shards};
    }
    const DatasetOptions whole{
        .text = options.text, .holdout = Holdout::from_number(0), .notice = options.notice};
    return open_cached_dataset(pattern, options.tokenizer(), whole).train;
}

}  // namespace llmc
