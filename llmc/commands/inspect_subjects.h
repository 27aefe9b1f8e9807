// What gets a line of its own from `inspect`, found in one walk through a folder or a glob's matches.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "llmc/checkpoint/run_folder.h"
#include "llmc/core/hf_names.h"
#include "llmc/data/dataset_files.h"
#include "llmc/data/open_data.h"

namespace llmc {

struct Subject {
    enum class Kind : uint8_t {
        by_content,
        shards,     // all that a folder or a glob has, at any depth
        unrelated,  // a subfolder with nothing to check
    };
    std::string path;
    Kind kind = Kind::by_content;
};

// What a folder holds, at any depth.
class FolderContents {
public:
    // No link is followed below another, since that could be a loop.
    static FolderContents of_folder(const fs::path& folder, bool follows_links = true) {
        FolderContents contents;
        for (const std::string& name : names_in(folder)) {
            if (name.starts_with('.')) continue;
            const fs::path member = folder / name;
            if (std::error_code ignored; !fs::is_directory(member, ignored)) {
                contents.add_file(member, false);
            } else if (!name.starts_with(kEarlierRunPrefix) || !fs::exists(folder / kSettingsName, ignored)) {
                contents.add_folder(member, false, follows_links);
            }
        }
        return contents;
    }

    static FolderContents of_glob(const std::string& pattern) {
        std::vector<fs::path> matches = expand_glob(pattern);
        std::ranges::sort(matches);
        FolderContents contents;
        for (const fs::path& match : matches) {
            std::error_code ignored;
            fs::is_directory(match, ignored) ? contents.add_folder(match, true, true)
                                             : contents.add_file(match, true);
        }
        return contents;
    }

    // For a run or a model, whose own line stands for its files.
    std::vector<Subject> as_model(const std::string& path) const { return after({path}, apart_); }

    // Token shards share a line, unless another file that ends in .bin would be a damaged one among them.
    std::vector<Subject> as_collection(const std::string& path) const {
        if (has_shards_ && !has_other_bin_) return after({path, Subject::Kind::shards}, apart_);
        const auto is_unrelated = [](const Subject& one) { return one.kind == Subject::Kind::unrelated; };
        if (std::ranges::all_of(each_, is_unrelated)) return {{path, Subject::Kind::unrelated}};
        return each_;
    }

private:
    static void append(std::vector<Subject>& subjects, const std::vector<Subject>& more) {
        subjects.insert(subjects.end(), more.begin(), more.end());
    }
    static std::vector<Subject> after(const Subject& first, const std::vector<Subject>& others) {
        std::vector<Subject> subjects{first};
        append(subjects, others);
        return subjects;
    }

    // Other programs have a config.json or a settings.json too.
    static bool looks_like_run_or_model(const fs::path& folder) {
        std::error_code ignored;
        const auto has = [&](const char* name) { return fs::exists(folder / name, ignored); };
        if (has(kHfAdapterName) || (has(kSettingsName) && (has(kMainLogName) || has(kMetricsName))))
            return true;
        return has(kHfConfigName) &&
               (std::ranges::any_of(kHfWeightsNames, has) || is_recognized([&] {
                    return MappedFile(folder / kHfConfigName).bytes().find(R"("model_type")") !=
                           std::string::npos;
                }));
    }

    void add_file(const fs::path& path, bool is_matched) {
        if (lower_extension(path) == ".bin" || path.extension() == ".idx") {
            const bool is_shard = path.extension() == ".idx" || has_megatron_index(path) ||
                                  is_recognized([&] { return has_tokens_magic(MappedFile(path).bytes()); });
            (is_shard ? has_shards_ : has_other_bin_) = true;
        }
        if (is_matched || path.extension() == ".bin" || path.extension() == ".safetensors")
            each_.push_back({path});
        if (is_matched && !is_named_like_tokenize_output(path)) apart_.push_back({path});
    }

    void add_folder(const fs::path& folder, bool is_matched, bool follows_links) {
        std::error_code ignored;
        const bool is_link = fs::is_symlink(folder, ignored), is_run = is_run_folder(folder);
        const bool is_ours = is_run || !checkpoint_files(folder).empty() || holds_exported_model(folder);
        const bool is_walked = !is_link || follows_links;
        if (!is_walked && !is_ours) return;
        const FolderContents below =
            is_walked ? of_folder(folder, follows_links && !is_link) : FolderContents();
        // The line of a folder that cannot be read says so.
        const bool is_one =
            is_ours || looks_like_run_or_model(folder) || ::access(folder.c_str(), R_OK | X_OK) != 0;
        const std::vector<Subject> own = is_one ? below.as_model(folder) : below.as_collection(folder);
        append(each_, own);
        // As in `list_shards`.
        const bool shares_shards = is_matched || !(is_link || is_run);
        has_shards_ |= shares_shards && below.has_shards_;
        has_other_bin_ |= shares_shards && below.has_other_bin_;
        append(apart_, is_ours ? own : below.apart_);
    }

    std::vector<Subject> each_;   // if the folder has no line of its own
    std::vector<Subject> apart_;  // what such a line does not cover
    bool has_shards_ = false;
    bool has_other_bin_ = false;
};

inline std::vector<Subject> subjects_in(const std::string& path) {
    std::error_code ignored;
    const bool is_folder = fs::is_directory(path, ignored);
    if (!is_folder && (fs::exists(path, ignored) || has_megatron_index(path + ".bin"))) return {{path}};
    const FolderContents contents =
        is_folder ? FolderContents::of_folder(path) : FolderContents::of_glob(path);
    const auto has = [&](const char* name) { return fs::exists(fs::path(path) / name, ignored); };
    if (!checkpoint_files(path).empty() || has(kHfConfigName) || has(kHfAdapterName) || has(kSettingsName))
        return contents.as_model(path);
    std::vector<Subject> subjects = contents.as_collection(path);
    // Whoever names a path expects something there, and is told if there is nothing.
    if (subjects[0].path == path) subjects[0].kind = Subject::Kind::by_content;
    return subjects;
}

}  // namespace llmc
