// Whether a file is plain text, JSON Lines or a table.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "llmc/core/ascii.h"
#include "llmc/text/byte_stream.h"
#include "llmc/text/file_list.h"
#include "llmc/text/text_options.h"

namespace llmc {

// In lower case, and without that of a compressed file.
inline std::string text_extension(const fs::path& path) {
    const std::string last = lower_extension(path);
    return last == ".gz" || last == ".zst" ? lower_extension(path.stem()) : last;
}

inline bool has_json_lines_extension(const fs::path& path) {
    const std::string ending = text_extension(path);
    return ending == ".jsonl" || ending == ".ndjson" || ending == ".json";
}

// Such as "a.jsonlines", "a.jsonl.1", or "a.jl", which may also be Julia's source code.
inline bool name_suggests_json_lines(const fs::path& path) {
    const std::string name = lower_case(path.filename().string()) + ".";
    if (has_json_lines_extension(path)) return false;
    for (const char* part : {".json", ".ndjson", ".ldjson", ".jl."}) {
        if (name.find(part) != std::string::npos) return true;
    }
    return false;
}

// Or as a JSON array of objects, which is read alike.
inline bool starts_as_json_lines(std::string_view start) {
    start = trimmed(start);
    if (start.starts_with('[')) {
        start = trimmed(start.substr(1));
        return start.starts_with('{') && trimmed(start.substr(1)).starts_with('"');
    }
    return start.starts_with("{\"") || start.starts_with("{ \"");
}

// As jq prints records without -c.
inline bool starts_as_indented_json(std::string_view start) {
    start = trimmed(start);
    return start.starts_with('{') && trimmed(start.substr(1)).starts_with('"') &&
           !starts_as_json_lines(start);
}

// By the name, or by the file's `start` where the name leaves it open, as a pipe's does.
inline bool holds_json_lines(const fs::path& path, std::string_view start) {
    if (has_json_lines_extension(path)) return true;
    return (text_extension(path).empty() || name_suggests_json_lines(path)) && starts_as_json_lines(start);
}

// Whether a file of this name should not be text as it is stored. If it is, it may be a server's error page.
inline bool is_named_as_binary(const fs::path& path) {
    constexpr std::array kEndings{".parquet", ".arrow", ".gz", ".zst", ".xz",  ".bz2",
                                  ".lz4",     ".zip",   ".7z", ".tar", ".tgz", ".pdf"};
    return std::ranges::count(kEndings, lower_extension(path)) > 0;
}

// Also before a number, as wget names a second download and logrotate an older file.
inline bool has_csv_extension(const fs::path& path) {
    const std::string ending = text_extension(path);
    if (is_numeric_ending(ending)) return has_csv_extension(path.stem());
    return ending == ".csv" || ending == ".tsv";
}

// Such as "a.csv.bak", or "a.csv?download=true".
inline bool name_suggests_csv(const fs::path& path) {
    const std::string name = lower_case(path.filename().string());
    return !has_csv_extension(path) && (name.find(".csv") != name.npos || name.find(".tsv") != name.npos);
}

// Whether its header decides how it is read. A pipe's header cannot be looked at beforehand.
inline bool reads_as_csv(const fs::path& path, const TextOptions& options) {
    if (options.input_format != InputFormat::automatic) return options.input_format == InputFormat::csv;
    std::error_code ignored;
    return options.tables && has_csv_extension(path) && fs::is_regular_file(path, ignored);
}

constexpr std::string_view kParquetStart = "PAR1\x15";

// By its content. Its index is at its end, so it has to be a regular file.
inline bool reads_as_parquet(const fs::path& path, const TextOptions& options) {
    std::error_code ignored;
    if (!options.tables || options.input_format != InputFormat::automatic || path == kStandardInput ||
        !fs::is_regular_file(path, ignored))
        return false;
    const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    std::array<char, kParquetStart.size()> start{};
    return ::pread(file.get(), start.data(), start.size(), 0) == std::ssize(start) &&
           std::string_view(start.data(), start.size()) == kParquetStart;
}

// What turns the reading of tables on again, for a message.
inline const char* flags_for_tables(const TextOptions& options) {
    return options.input_format == InputFormat::automatic ? "--tables 1" : "--input-format auto";
}

}  // namespace llmc
