// Text that is trained on directly is tokenized once, into the cache.
#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "llmc/core/environment.h"
#include "llmc/core/platform.h"
#include "llmc/data/dataset_writer.h"
#include "llmc/text/input_notes.h"

namespace llmc {

// SOURCE/VERSION. The first names the input and how it is tokenized, the second the state of its files.
inline fs::path cached_dataset_folder(const std::string& pattern, const std::vector<ListedFile>& files,
                                      const Tokenizer& tokenizer, const DatasetOptions& options) {
    constexpr int kReaderVersion = 1;  // raise it when the same text would give other tokens
    const TextOptions& text = options.text;
    std::string source = fmt::format("{}{}{}{}{}{:d}{:d}{:d}{:g} {} {}", kReaderVersion,
                                     fs::absolute(pattern).lexically_normal(), tokenizer.id().fingerprint,
                                     static_cast<int>(text.input_format), static_cast<int>(text.split),
                                     text.append_eod, text.keep_cr, text.skip_invalid,
                                     options.holdout.fraction, options.holdout.limit, text.field);
    // Later options are named only when they are set, so that earlier caches keep their names.
    if (!text.encoding.empty()) source += "\nencoding " + text.encoding;
    if (!text.tables && text.input_format == InputFormat::csv) source += "\ntables 0";  // for its notice
    if (text.parse_special) source += "\nparse special";
    if (std::ranges::any_of(files, [&](const ListedFile& file) {
            return reads_as_csv(file.path, text) || reads_as_parquet(file.path, text);
        }))
        source += "\ntables";
    std::string version;
    for (const ListedFile& file : files) {
        struct stat status {};
        if (::stat(file.path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) {
            refuse("{} is not a regular file. {}", file.path, kPipeRemedy);
        }
        // Tools can set the time of modification back, but not the time of change.
        const timespec modified = platform::modification_time(status),
                       changed = platform::change_time(status);
        version += fmt::format("{}{} {} {} {} {}", file.path.filename(), status.st_size, modified.tv_sec,
                               modified.tv_nsec, changed.tv_sec, changed.tv_nsec);
        if (name_suggests_json_lines(file.path)) version += " by content";
    }
    return cache_folder() / "tokens" / sha256_hex(source).substr(0, 16) / sha256_hex(version).substr(0, 16);
}

// Nothing if it is absent or damaged: either way it is made again.
inline std::optional<DataSplit> find_cached_dataset(const std::string& name, const fs::path& folder) {
    try {
        std::vector<fs::path> train;
        std::vector<fs::path> validation;
        for (const ListedFile& file : list_files(folder)) {
            if (file.path.extension() != ".bin") continue;
            (file.path.filename().string().starts_with("text_val") ? validation : train).push_back(file.path);
        }
        DataSplit data{{name, train}, {name, validation}};
        if (read_file(folder / "tokens") == std::to_string(data.train.size() + data.validation.size()))
            return data;
        return std::nullopt;
    } catch (const Error&) {
        return std::nullopt;
    }
}

// Of several processes, one tokenizes and the others wait. The validation part is empty without a hold-out.
inline DataSplit open_cached_dataset(const std::string& pattern, const Tokenizer& tokenizer,
                                     const DatasetOptions& options) {
    const std::vector<ListedFile> files = list_text_files(pattern, options.notice);
    note_overlap(files, options.notice);
    const fs::path folder = cached_dataset_folder(pattern, files, tokenizer, options);
    // What was said about the text when it was tokenized holds for each later use too.
    const auto reuse = [&](const DataSplit& data) {
        std::ifstream notices(folder / "notices");
        for (std::string line; std::getline(notices, line);) options.notice(line);
        return data;
    };
    if (std::optional<DataSplit> data = find_cached_dataset(pattern, folder)) return reuse(*data);
    const WorkLock lock(folder.parent_path(), options.notice);
    if (std::optional<DataSplit> data = find_cached_dataset(pattern, folder)) return reuse(*data);
    options.notice(is_brief() ? fmt::format("turning {} into tokens, which later runs reuse", pattern)
                              : fmt::format("tokenizing {} with the {} tokenizer into {}", pattern,
                                            tokenizer.id().name, folder.string()));
    fs::remove_all(folder.parent_path());  // older versions of the same input
    std::string notices;
    DatasetOptions recording = options;
    recording.notice = [&](const std::string& line) {
        options.notice(line);
        notices += line + "\n";
    };
    const TextTotals totals = write_dataset(files, tokenizer, folder / "text", recording).totals;
    totals.skipped_lines.report(recording.notice);
    if (!notices.empty()) write_file(folder / "notices", notices);
    write_file(folder / "tokens", std::to_string(totals.tokens));  // last, to say that the shards are whole
    return find_cached_dataset(pattern, folder).value();
}

}  // namespace llmc
