// What a user should know about how an input's files are read, before they are.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "llmc/text/csv_header.h"
#include "llmc/text/text_stream.h"

namespace llmc {

// It has no columns if the file is not text.
inline CsvHeader csv_header_of(const fs::path& path, const TextOptions& options,
                               const std::vector<std::string>& names) {
    int64_t bytes_read = 0;
    const TextStream text = open_text_stream(path, bytes_read, options.encoding);
    return text.binary.name.empty() ? find_csv_header(*text.bytes, names) : CsvHeader();
}

// Which CSV files of an input of text are tables, and which are plain text.
inline void note_csv_files(const std::vector<ListedFile>& files, const TextOptions& options,
                           const Notice& notice) {
    if (options.input_format != InputFormat::automatic) return;
    std::vector<fs::path> tables, plain;
    std::string columns;  // of the first that is plain text

    for (const ListedFile& file : files) {
        if (!reads_as_csv(file.path, options)) continue;
        const CsvHeader header = csv_header_of(file.path, options, {options.field});
        if (header.columns.empty()) continue;
        if (plain.empty()) columns = column_names(header.columns);
        (header.has(options.field) ? tables : plain).push_back(file.path);
    }
    const auto named = [](const std::vector<fs::path>& paths) {
        return paths.size() == 1 ? fmt::format("{}", paths[0])
                                 : fmt::format("{}, like {} more,", paths[0], paths.size() - 1);
    };
    if (!tables.empty()) {
        notice(fmt::format(
            "note: {} is read as a table, with a document in each row's \"{}\". With --tables 0 it is plain "
            "text.",
            named(tables), options.field));
    }
    if (plain.empty()) return;
    if (plain.size() == files.size() && options.field != TextOptions().field) {
        refuse(
            "{} has no column \"{}\" (it has {}). Name one with --field, or give --tables 0 for plain text.",
            plain[0], options.field, columns);
    }
    notice(fmt::format(
        "note: {} is read as plain text, because it has no column \"{}\" (it has {}). --field names another; "
        "conversations go to -i by themselves, with --prompt-field and --completion-field if need be.",
        named(plain), options.field, columns));
}

// Editors and compressors leave these beside the file.
inline void note_backup_copies(const std::vector<ListedFile>& all, const Notice& notice) {
    std::set<std::string_view> paths;
    for (const ListedFile& file : all) paths.insert(file.path.native());
    for (const std::string_view path : paths) {
        for (const std::string_view ending : {"~", ".bak", ".orig", ".gz", ".zst"}) {
            if (!path.ends_with(ending)) continue;
            const std::string_view original = path.substr(0, path.size() - ending.size());
            if (!paths.contains(original)) continue;
            return notice(
                fmt::format("note: {} may be a copy of {}, and both are read. A glob can leave one out.",
                            fs::path(path), fs::path(original)));
        }
    }
}

// `all` are the files of all inputs.
inline void note_overlap(const std::vector<ListedFile>& all, const Notice& notice) {
    std::set<fs::path> seen;
    std::error_code ignored;
    const auto twice = std::ranges::find_if(all, [&](const ListedFile& file) {
        const fs::path target = fs::weakly_canonical(file.path, ignored);  // empty for a shell's pipe
        return !seen.insert(target.empty() ? file.path : target).second;
    });
    if (twice != all.end())
        notice(fmt::format("note: the inputs overlap, so {} is read more than once.", twice->path));
    note_backup_copies(all, notice);
}

// In lower case, with a space before and after each word.
inline std::string words_of_name(const std::string& name) {
    std::string words = " " + lower_case(name) + " ";
    std::ranges::replace_if(
        words, [](char letter) { return letter < 'a' || letter > 'z'; }, ' ');
    return words;
}

// A file for training and one that is held out, by their names. `paths` are sorted, and not empty.
// tokenize ends every shard's name in "_train" or "_val", which `skips_suffix` leaves out.
inline std::optional<std::pair<fs::path, fs::path>> two_splits(const std::vector<fs::path>& paths,
                                                               bool skips_suffix) {
    const std::string &first = paths.front().native(), &last = paths.back().native();
    const size_t shared_folders =
        first.rfind('/', std::ranges::mismatch(first, last).in1 - first.begin() - 1) + 1;
    fs::path training, held_out;
    for (const fs::path& path : paths) {
        std::string words = words_of_name(path.string().substr(shared_folders));
        if (skips_suffix && path.extension() == ".bin") {
            if (const size_t end = std::max(words.rfind(" train ") + 1, words.rfind(" val ") + 1); end > 0)
                words.resize(end);
        }
        // The last such word decides, as in cross_validation_train.bin. 0 if there is none.
        const auto last_of = [&](std::initializer_list<const char*> names) {
            size_t place = 0;
            for (const char* name : names) place = std::max(place, words.rfind(name) + 1);
            return place;
        };
        const size_t held = last_of({" test ", " val ", " valid ", " validation ", " dev ", " eval "}),
                     trained = last_of({" train ", " training "});
        if (held == trained) continue;
        if (fs::path& kind = held > trained ? held_out : training; kind.empty()) kind = path;
    }
    if (training.empty() || held_out.empty()) return std::nullopt;
    return std::pair(training, held_out);
}

// A data set's folder has a file for each split, and its user rarely means them all.
inline void note_mixed_splits(const std::string& pattern, const std::vector<fs::path>& paths,
                              const Notice& notice) {
    if (paths.empty()) return;
    auto splits = two_splits(paths, false);
    if (!splits) splits = two_splits(paths, true);
    if (!splits) return;
    notice(
        fmt::format("note: {} holds both {} and {}, and all its files are read as one set. To keep the "
                    "splits apart, name each by its file or a glob.",
                    fs::path(pattern), splits->first, splits->second));
}

// Of text, only files that are named as data count: source code has its train.py and test.py.
inline void note_mixed_splits(const std::string& pattern, const std::vector<ListedFile>& files,
                              const Notice& notice) {
    constexpr std::array kEndings{".jsonl", ".ndjson", ".json", ".parquet", ".csv",
                                  ".tsv",   ".txt",    ".raw",  ".tokens",  ""};
    std::vector<fs::path> paths;
    for (const ListedFile& file : files) {
        if (std::ranges::count(kEndings, text_extension(file.path)) > 0 ||
            name_suggests_json_lines(file.path) || has_csv_extension(file.path))
            paths.push_back(file.path);
    }
    note_mixed_splits(pattern, paths, notice);
}

}  // namespace llmc
