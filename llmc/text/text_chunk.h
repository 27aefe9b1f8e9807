// A part of a file that can be tokenized by itself, and what becomes of its faulty lines.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/core/format.h"
#include "llmc/core/notice.h"
#include "llmc/core/utf8.h"
#include "llmc/text/byte_stream.h"
#include "llmc/text/text_options.h"

namespace llmc {

// A document from a table.
struct TextCell {
    size_t bytes;
    int64_t line;
};

// What was left out of the lines that were read.
struct SkippedLines {
    int64_t count = 0;    // by --skip-invalid
    std::string example;  // the place and fault of one
    int64_t empty_texts = 0;
    std::string repeated_key;  // the place of the first

    void add(const SkippedLines& other) {
        if (count == 0) example = other.example;
        count += other.count;
        empty_texts += other.empty_texts;
        if (repeated_key.empty()) repeated_key = other.repeated_key;
    }

    void report(const Notice& notice) const {
        if (empty_texts > 0) notice(fmt::format("skipped {} record(s) whose text is empty", empty_texts));
        if (!repeated_key.empty())
            notice(fmt::format(
                "{}: an object has a key twice, and only its last value is read. Is a \"}}, {{\" missing?",
                repeated_key));
        if (count == 0) return;
        notice(fmt::format("skipped {} invalid line(s)", count));
        notice(fmt::format("one that was skipped is {}.", example));
    }
};

struct TextChunk {
    fs::path path;
    size_t file = 0;  // its place in the list
    std::string text;
    std::string encoding;     // of the file; empty for UTF-8
    bool json_lines = false;  // or a table's cells: either way, whole documents
    bool is_parquet = false;  // its lines are rows
    int64_t first_line = 1;   // of JSON Lines; with `array_lines`, the number of the first record
    bool starts_file = false;
    bool ends_file = false;
    SkippedLines skipped_lines;
    bool cut_in_word = false;          // at a place that may change the ids
    std::vector<int64_t> array_lines;  // where each record of a JSON array or a CSV file begins
    std::vector<TextCell> cells;       // if any, `text` is these in a row
    std::string long_line;             // the start of one that was skipped for its length

    void note_repeated_key(int64_t line) {
        if (skipped_lines.repeated_key.empty()) skipped_lines.repeated_key = place(line);
    }

    // Where a line of `text` is, for a message.
    std::string place(int64_t line) const {
        if (line - first_line >= std::ssize(array_lines) || line < first_line)
            return fmt::format("{}, {} {}", input_name(path), is_parquet ? "row" : "line", line);
        return fmt::format("{}, line {} (record {})", input_name(path), array_lines[line - first_line], line);
    }
};

// Counts a line that cannot be read, or refuses it.
inline void reject_line(TextChunk& chunk, int64_t line, const std::string& cause,
                        const TextOptions& options) {
    const std::string fault = fmt::format("{}: {}", chunk.place(line), cause);
    if (!options.skip_invalid) refuse("{}. Correct it, or skip such lines with --skip-invalid.", fault);
    chunk.skipped_lines.add({1, fault});
}

inline void reject_long_line(TextChunk& chunk, int64_t line, std::string_view start, size_t limit,
                             const TextOptions& options) {
    reject_line(chunk, line, fmt::format("it is longer than {}", format_mib(static_cast<int64_t>(limit))),
                options);
    chunk.long_line = start.substr(0, kSniffBytes);
}

// Why a line of `chunk` is not valid UTF-8 from `rest` on.
inline std::string encoding_fault(const TextChunk& chunk, std::string_view rest) {
    if (chunk.is_parquet) return "it has bytes that are not UTF-8";
    if (!chunk.encoding.empty()) return fmt::format("invalid {}", chunk.encoding);
    return fmt::format("invalid UTF-8 (the byte 0x{:02X}; --encoding WINDOWS-1252 reads older Western text)",
                       static_cast<uint8_t>(rest[0]));
}

// Bytes in another encoding are the likelier cause of whatever `fault` says.
inline void reject_json_line(TextChunk& chunk, int64_t number, std::string_view line,
                             const std::string& fault, const TextOptions& options) {
    const size_t valid = valid_utf8_length(line);
    reject_line(chunk, number, valid < line.size() ? encoding_fault(chunk, line.substr(valid)) : fault,
                options);
}

}  // namespace llmc
