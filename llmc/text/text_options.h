// How text files become documents.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace llmc {

enum class InputFormat : uint8_t { automatic, text, json_lines, csv };
enum class DocumentSplit : uint8_t { files, paragraphs, lines };

struct TextOptions {
    InputFormat input_format = InputFormat::automatic;
    DocumentSplit split = DocumentSplit::files;  // of plain text; in JSON Lines each line is a document
    std::string field = "text";                  // of JSON Lines, or a table's column
    std::string encoding;                        // by iconv's name; empty for UTF-8, UTF-16 or UTF-32
    bool append_eod = false;                     // the end token follows each document
    bool keep_cr = false;                        // otherwise CRLF and CR become LF
    bool skip_invalid = false;                   // skip and count lines that cannot be read
    bool parse_special = false;                  // a special token's text becomes that token
    bool tables = true;                          // otherwise CSV is plain text, and Parquet is not read
};

// The flags that differ from their defaults. Not --tables, which older runs inherit as 0.
inline std::vector<std::string> changed_text_flags(const TextOptions& options) {
    const TextOptions defaults;
    std::vector<std::string> flags;
    const auto add = [&](const char* flag, bool changed) {
        if (changed) flags.emplace_back(flag);
    };
    add("--input-format", options.input_format != defaults.input_format);
    add("--split", options.split != defaults.split);
    add("--field", options.field != defaults.field);
    add("--encoding", !options.encoding.empty());
    add("--append-eod", options.append_eod);
    add("--keep-cr", options.keep_cr);
    add("--skip-invalid", options.skip_invalid);
    add("--parse-special", options.parse_special);
    return flags;
}

}  // namespace llmc
