// The files that a user means by a path, a folder or a glob.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/core/ascii.h"
#include "llmc/core/environment.h"
#include "llmc/core/files.h"
#include "llmc/core/links.h"
#include "llmc/core/notice.h"
#include "llmc/core/run_files.h"
#include "llmc/text/byte_stream.h"
#include "llmc/text/glob.h"
#include "llmc/text/own_log.h"
#include "llmc/text/own_products.h"

namespace llmc {

struct ListedFile {
    fs::path path;
    bool named;          // by itself, rather than found in a folder or by a glob
    size_t input = 0;    // which of a command's inputs it belongs to
    PipeContents piped;  // if set, it is read in place of the file
};

// Files that an input names but that are not read, with one line for each kind of them.
class SkippedFiles {
public:
    // `kind` is a noun phrase that suits any count, such as "empty file(s)".
    void add(const std::string& kind, const fs::path& path) {
        Kind& entry = kinds_[kind];
        if (entry.count++ == 0 || path < entry.first) entry.first = path;
    }

    void report(const Notice& notice) const {
        for (const auto& [kind, entry] : kinds_)
            notice(fmt::format("note: leaving out {} {}: {}{}", entry.count, kind, entry.first,
                               entry.count > 1 ? ", ..." : ""));
    }

private:
    struct Kind {
        int64_t count = 0;
        fs::path first;
    };
    std::map<std::string, Kind> kinds_;
};

inline std::string lower_extension(const fs::path& path) { return lower_case(path.extension().string()); }

constexpr const char* kDanglingLinks = "dangling link(s)";

// LLMC_CACHE may lie among the data.
inline bool is_part_of_cache(const fs::path& folder) {
    const fs::path chosen = environment("LLMC_CACHE"), name = folder.filename();
    std::error_code ignored;
    return !chosen.empty() && (name == "tokens" || name == "hub" || name == "runs" || name == "demo") &&
           fs::equivalent(folder, chosen / name, ignored);
}

// Why an entry of a folder is not read; null if it is.
inline const char* reason_to_skip(const fs::directory_entry& entry) {
    std::error_code ignored;
    if (entry.path().filename().string().starts_with('.')) return "hidden file(s) or folder(s)";
    if (entry.is_regular_file(ignored)) return nullptr;
    if (!entry.is_directory(ignored))
        return link_fault(entry.path()).empty() ? "pipe(s) or device(s)" : kDanglingLinks;
    if (entry.is_symlink()) return "linked folder(s)";
    if (is_part_of_cache(entry.path())) return "folder(s) of this program's cache";
    return is_run_folder(entry.path()) ? "run folder(s)" : nullptr;
}

inline void list_folder(const fs::path& folder, std::vector<ListedFile>& files, SkippedFiles& skipped) {
    try {
        for (auto entry = fs::recursive_directory_iterator(folder); entry != fs::end(entry); ++entry) {
            if (const char* reason = reason_to_skip(*entry)) {
                skipped.add(reason, entry->path());
                entry.disable_recursion_pending();
            } else if (entry->is_regular_file()) {
                files.push_back({entry->path(), false});
            }
        }
    } catch (const fs::filesystem_error& error) {
        refuse("cannot list all of {}: {}. Check its permissions.", folder, error.code().message());
    }
}

// The same files, from any working folder.
inline std::string absolute_pattern(const std::string& pattern) {
    std::error_code ignored;
    const bool in_home =
        pattern.starts_with('~') && !fs::exists(pattern.substr(0, pattern.find('/')), ignored);
    return in_home ? pattern : fs::absolute(pattern).string();
}

// A run that saves beside its data must find the same data when it resumes. A pattern that matches only a
// run's files is meant to.
inline void skip_run_files(std::vector<ListedFile>& files, SkippedFiles& skipped) {
    if (std::ranges::all_of(files, is_written_by_run, &ListedFile::path)) return;
    std::erase_if(files, [&](const ListedFile& file) {
        if (!is_written_by_run(file.path)) return false;
        skipped.add("file(s) of a training run", file.path);
        return true;
    });
}

// A pattern that matches only logs is meant to, unless this command prints to them.
inline void skip_own_output(std::vector<ListedFile>& files, SkippedFiles& skipped) {
    std::erase_if(files, [&](const ListedFile& file) {
        if (!is_redirected_to(STDOUT_FILENO, file.path) && !is_redirected_to(STDERR_FILENO, file.path))
            return false;
        if (file.named)
            refuse("{} is both an input and where this command prints. Redirect that elsewhere.", file.path);
        skipped.add("file(s) that this command prints to", file.path);
        return true;
    });
    if (std::ranges::all_of(files, is_own_log, &ListedFile::path)) return;
    std::erase_if(files, [&](const ListedFile& file) {
        if (!is_own_log(file.path) || is_written_by_run(file.path)) return false;
        skipped.add("log(s) of this program", file.path);
        return true;
    });
}

// Spark and Dask write these beside the parts. They are footers alone, whose rows lie in other files.
inline void skip_parquet_summaries(std::vector<ListedFile>& files, SkippedFiles& skipped) {
    std::erase_if(files, [&](const ListedFile& file) {
        const fs::path name = file.path.filename();
        if (file.named || (name != "_metadata" && name != "_common_metadata") ||
            !MappedFile(file.path).bytes().starts_with("PAR1"))
            return false;
        skipped.add("Parquet summary file(s)", file.path);
        return true;
    });
}

constexpr const char* kPipeRemedy =
    "To read a pipe, pass it through `tokenize -` first; save conversations to a file.";

class NoFileMatches : public Error {
public:
    explicit NoFileMatches(const std::string& message) : Error(kExitBadInput, message) {}
};

// In byte order of their paths, whatever the locale or the file system. Never empty.
inline std::vector<ListedFile> list_files(const std::string& pattern, const Notice& notice = ignore_notice) {
    std::error_code ignored;
    const bool exists = fs::exists(pattern, ignored);
    if (!exists && pattern == "-") refuse("this data cannot come from standard input. {}", kPipeRemedy);
    if (const std::string fault = link_fault(pattern); !fault.empty()) refuse("{}", fault);
    std::vector<ListedFile> files;
    SkippedFiles skipped;
    for (const fs::path& path : exists ? std::vector<fs::path>{pattern} : expand_glob(pattern)) {
        if (fs::is_directory(path, ignored)) {
            list_folder(path, files, skipped);
        } else if (!link_fault(path).empty() && path.extension() != ".bin") {
            skipped.add(kDanglingLinks, path);  // A missing shard is refused when it is opened.
        } else {
            files.push_back({path, exists});
        }
    }
    skip_own_output(files, skipped);
    skip_run_files(files, skipped);
    skip_parquet_summaries(files, skipped);
    skipped.report(notice);
    note_gaps_of_glob(pattern, notice);
    if (files.empty()) {
        throw NoFileMatches(
            fmt::format("{} {}. {}", exists ? "there is no file in the folder" : "no file matches",
                        fs::path(pattern), seems_recursive(pattern) ? kOneLevel : "Check the path."));
    }
    std::ranges::sort(files, {},
                      [](const ListedFile& file) -> const std::string& { return file.path.native(); });
    return files;
}

inline bool is_named_like_tokenize_output(const fs::path& path) {
    const std::string name = path.filename().string();
    return name.ends_with(".bin") || name.ends_with(".idx") || name.ends_with(".bin.meta") ||
           name.ends_with("_tokenizer.json");
}

// Marks a file as one that `train-tokenizer` wrote.
constexpr const char* kTrainedOnKey = "trained_on_bytes";

// It parses nothing, since a folder may hold gigabytes of records in such files.
inline bool looks_like_trained_tokenizer(const fs::path& path) {
    std::error_code ignored;
    if (lower_extension(path) != ".json" || !fs::is_regular_file(path, ignored)) return false;
    std::string start(kOurTokenizerStart.size(), '\0');
    std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
    return start == kOurTokenizerStart &&
           MappedFile(path).bytes().find(fmt::format("\"{}\":", kTrainedOnKey)) != std::string_view::npos;
}

inline bool describes_data_set(const fs::path& path) {
    constexpr std::array kRecordEndings{".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet"};
    if (std::ranges::count(kRecordEndings, lower_extension(path)) > 0) return false;
    const std::string stem = lower_case(path.stem().string());
    return stem == "readme" || stem == "license";
}

// Hugging Face's datasets writes these beside the records.
inline bool is_data_set_metadata(const fs::path& path) {
    const fs::path name = path.filename();
    std::error_code ignored;
    return name == "dataset_info.json" || name == "dataset_infos.json" || name == "dataset_dict.json" ||
           (name == "state.json" && fs::exists(path.parent_path() / "dataset_info.json", ignored));
}

// What a file is that a program wrote beside the text, for a message. Null for any other.
inline const char* kind_of_product(const fs::path& path) {
    if (is_named_like_tokenize_output(path)) return "file(s) named like the output of tokenize";
    if (is_exported_file(path)) return "file(s) of a model";
    if (is_data_set_metadata(path)) return "file(s) that describe a data set";
    if (looks_like_trained_tokenizer(path)) return "tokenizer(s) from train-tokenizer";
    return is_report_page(path) ? "report page(s)" : nullptr;
}

// Leaves out what our commands wrote among the text, so that running one again gives the same result.
inline std::vector<ListedFile> list_text_files(const std::string& pattern,
                                               const Notice& notice = ignore_notice) {
    std::vector<ListedFile> files = list_files(pattern, notice);
    if (is_run_folder(pattern) && std::ranges::all_of(files, is_written_by_run, &ListedFile::path))
        refuse("{} is a run folder, and holds no text. Name its model with -e, or resume it with -y 1 -o.",
               fs::path(pattern));
    SkippedFiles skipped;
    // A pattern that matches only reports is meant to.
    const bool wants_reports = std::ranges::all_of(files, is_report_page, &ListedFile::path);
    std::erase_if(files, [&](const ListedFile& file) {
        const char* kind = file.named || wants_reports ? nullptr : kind_of_product(file.path);
        if (kind) skipped.add(kind, file.path);
        return kind != nullptr;
    });
    skipped.report(notice);
    if (files.empty()) refuse("{} holds no text files. Check the path.", fs::path(pattern));
    return files;
}

}  // namespace llmc
