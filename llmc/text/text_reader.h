// Cuts text files into chunks that can be tokenized apart, and chunks into documents.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/core/format.h"
#include "llmc/core/notice.h"
#include "llmc/text/csv_reader.h"
#include "llmc/text/file_list.h"
#include "llmc/text/input_format.h"
#include "llmc/text/json_array.h"
#include "llmc/text/json_lines.h"
#include "llmc/text/line_reader.h"
#include "llmc/text/parquet_reader.h"
#include "llmc/text/plain_text_notes.h"
#include "llmc/text/text_chunk.h"
#include "llmc/text/text_options.h"
#include "llmc/text/text_stream.h"
#include "llmc/tokenizer/tokenizer.h"

namespace llmc {

// The part of reading that must happen in order.
class TextReader {
public:
    // A longer run of letters, digits, punctuation or spaces is cut, which bounds the memory of merging.
    static constexpr size_t kLongestWord = 16 * kMiB;

    // Chunks end only where that changes none of the ids that `tokenizer` gives. With `records`, every file
    // holds records, and its chunks are JSON Lines.
    TextReader(std::vector<ListedFile> files, TextOptions options, Tokenizer tokenizer, Notice notice,
               const std::optional<WantedColumns>& records = std::nullopt)
        : files_(std::move(files)),
          options_(std::move(options)),
          tokenizer_(std::move(tokenizer)),
          notice_(std::move(notice)),
          wanted_(records.value_or(text_column(options_.field))) {}
    TextReader(const TextReader&) = delete;
    TextReader& operator=(const TextReader&) = delete;

    int64_t bytes_read() const { return bytes_read_; }  // as stored, so compressed

    // After the last chunk: says which files and flags had no effect. Another input may need such a flag.
    void report() const {
        skipped_.report(notice_);
        const auto note_if = [&](bool is_idle, const char* flag, std::string_view reason) {
            if (!is_idle || files_.empty()) return;
            notice_(fmt::format("note: {} has no effect on {}{}: {}.", flag, input_name(files_.front().path),
                                files_.size() > 1 ? " and the files read with it" : "", reason));
        };
        note_if(!met_json_lines_ && !met_csv_ && !met_parquet_ && options_.field != TextOptions().field,
                "--field", "plain text has no fields (see --input-format)");
        if (options_.parse_special && tokenizer_.vocabulary().by_character)
            notice_(
                "note: --parse-special has no effect with --tokenizer char, which has no special tokens.");
        note_if(wanted_.as_records && options_.input_format == InputFormat::text, "--input-format text",
                "records are read as JSON Lines");
        if (met_csv_ && !options_.tables) notice_("note: --tables 0 has no effect with --input-format csv.");
        if (met_plain_text_) return;
        note_if(options_.split != DocumentSplit::files, "--split",
                met_csv_ || met_parquet_ ? "each row of a table is a document"
                                         : "each line of JSON Lines is a document");
        note_if(options_.keep_cr && !met_csv_, "--keep-cr",
                "the texts of JSON Lines and Parquet are never changed");
        note_if(!options_.encoding.empty() && met_parquet_ && !met_csv_ && !met_json_lines_, "--encoding",
                "Parquet's texts are UTF-8");
    }

    // Nothing after the last.
    std::optional<TextChunk> next() {
        const bool starts_file = !is_open();
        while (!is_open()) {
            if (next_file_ == files_.size()) return std::nullopt;
            open(files_[next_file_++]);
        }
        TextChunk chunk{.path = files_[next_file_ - 1].path,
                        .file = next_file_ - 1,
                        .encoding = encoding_,
                        .json_lines = json_lines_,
                        .starts_file = starts_file};
        if (table_) return take_table_rows(std::move(chunk));
        if (array_) return take_array_records(std::move(chunk));
        json_lines_ ? take_json_lines(chunk) : take_plain_text(chunk);
        chunk.ends_file = used_ == text_.size() && lines_->at_end();
        if (chunk.ends_file) lines_.reset();
        return chunk;
    }

private:
    bool is_open() const { return lines_ || array_ || table_; }
    size_t longest_json() const { return wanted_.as_records ? kLongestRecord : kLongestJsonLine; }

    void open(const ListedFile& file) {
        if (reads_as_parquet(file.path, options_)) {
            encoding_.clear();
            met_parquet_ = true;
            return open_table(file,
                              std::make_unique<ParquetReader>(file.path, wanted_, options_, bytes_read_));
        }
        TextStream text = open_text_stream(
            file.path, bytes_read_, options_.encoding,
            [this, path = file.path](const std::string& found) { note_encoding(path, found); }, file.piped);
        if (file.named) text.require_text(file.path);
        if (!text.binary.name.empty()) {
            const bool is_new = skipped_formats_.insert(text.binary.name).second;
            notice_(fmt::format("skipping {}, which is not text but {}{}", file.path, text.binary.name,
                                is_new ? ". " + text.binary.remedy + "." : ""));
            return;
        }
        if (text.start().empty()) return skipped_.add("empty file(s)", file.path);
        encoding_ = text.encoding;
        if (reads_as_csv(file.path, options_)) {
            const CsvHeader header = find_csv_header(*text.bytes, wanted_.in_header);
            if (wanted_.as_records || options_.input_format == InputFormat::csv ||
                header.has(options_.field)) {
                met_csv_ = true;
                if (wanted_.as_records) require_backslash(file.path);
                return open_table(file, std::make_unique<CsvReader>(std::move(text.bytes), header, file.path,
                                                                    wanted_, options_, notice_));
            }
        }
        json_lines_ = wanted_.as_records || (options_.input_format == InputFormat::automatic
                                                 ? holds_json_lines(file.path, text.start())
                                                 : options_.input_format == InputFormat::json_lines);
        if (json_lines_) require_backslash(file.path);
        (json_lines_ ? met_json_lines_ : met_plain_text_) = true;
        if (!json_lines_ && options_.input_format == InputFormat::automatic) note_misnamed(file.path, text);
        if (!json_lines_ && !file.named && has_own_line(text.start()) && !std::exchange(met_log_, true)) {
            notice_(
                fmt::format("note: {} is read as text, but looks like a log of this program. If it is one, "
                            "move it away or end its name in .log.",
                            file.path));
        }
        if (!json_lines_ && !file.named && describes_data_set(file.path) && holds_only_records()) {
            notice_(
                fmt::format("note: {} is read as text too, though it may only describe the records beside "
                            "it. A glob of those leaves it out.",
                            file.path));
        }
        if (json_lines_ && starts_json_array(*text.bytes)) {
            array_.emplace(std::move(text.bytes), input_name(file.path), longest_json());
            return;
        }
        lines_.emplace(std::move(text.bytes), options_.keep_cr, json_lines_ ? longest_json() : kLongestWord);
    }

    void require_backslash(const fs::path& path) const {
        if (!lacks_backslash(encoding_)) return;
        refuse(
            "--encoding {} has a yen sign in place of the backslash, which any JSON in {} needs. Give "
            "--encoding CP932.",
            encoding_, input_name(path));
    }

    void note_encoding(const fs::path& path, const std::string& found) {
        if (std::exchange(met_other_encoding_, true)) return;
        notice_(
            fmt::format("note: {} looks like {}, which --encoding {} garbles. The flag is for all files, "
                        "so convert the others with iconv instead.",
                        input_name(path), found, options_.encoding));
    }

    bool starts_as_table(ByteStream& bytes) const {
        const std::vector<std::string> names{options_.field, "prompt", "instruction", "messages", "chosen"};
        const CsvHeader header = find_csv_header(bytes, names);
        return header.columns.size() > 1 && header.has_any(names);
    }

    // For a file that is read as plain text.
    void note_misnamed(const fs::path& path, const TextStream& text) {
        if (starts_as_json_lines(text.start()) && !std::exchange(met_misnamed_file_, true)) {
            notice_(
                fmt::format("note: {} is read as plain text, but looks like JSON Lines. --input-format jsonl "
                            "reads those.",
                            path));
        }
        if (options_.tables && name_suggests_csv(path) && !std::exchange(met_misnamed_file_, true)) {
            notice_(fmt::format(
                "note: {} is read as plain text, by the end of its name. --input-format csv reads a table.",
                path));
        }
        if (starts_as_indented_json(text.start()) && !std::exchange(met_misnamed_file_, true)) {
            notice_(
                fmt::format("note: {} is read as plain text, but looks like JSON. `jq -c .` turns records "
                            "into JSON Lines.",
                            input_name(path)));
        }
        if (options_.tables && !met_misnamed_file_ && text_extension(path).empty() &&
            starts_as_table(*text.bytes)) {
            met_misnamed_file_ = true;
            notice_(fmt::format(
                "note: {} is read as plain text, but looks like CSV. --input-format csv reads a table.",
                input_name(path)));
        }
        if (!text.is_compressed && is_named_as_binary(path)) {
            notice_(fmt::format("note: {} is no {} file, and is read as plain text. Did its download fail?",
                                path, lower_extension(path)));
        }
    }

    bool is_table(const fs::path& path) const {
        return reads_as_csv(path, options_) || reads_as_parquet(path, options_);
    }

    // A README or the like is no data.
    template <class Test>
    bool is_all_data(const Test& test) const {
        return std::ranges::all_of(
            files_, [&](const fs::path& path) { return describes_data_set(path) || test(path); },
            &ListedFile::path);
    }

    bool holds_only_records() const {
        return !std::ranges::all_of(files_, describes_data_set, &ListedFile::path) &&
               is_all_data(
                   [&](const fs::path& path) { return has_json_lines_extension(path) || is_table(path); });
    }

    // Otherwise a table without text may be there by chance, as among source code.
    bool holds_only_tables() const {
        return is_all_data([&](const fs::path& path) { return is_table(path); });
    }

    void open_table(const ListedFile& file, std::unique_ptr<TableReader> table) {
        const std::string name = input_name(file.path),
                          fault = wanted_.as_records
                                      ? ""
                                      : text_column_fault(table->columns(), options_.field, name);
        if (fault.empty()) {
            table_ = std::move(table);
            json_lines_ = true;
        } else if (file.named || holds_only_tables()) {
            refuse(
                "{} {}. --field names the column with the text, and in training --prompt-field and "
                "--completion-field name a question and its answer.",
                name, fault);
        } else {
            notice_(
                fmt::format("skipping {}, which {}; --field names the column with the text", name, fault));
        }
    }

    TextChunk take_table_rows(TextChunk chunk) {
        table_->fill(chunk);
        if (chunk.ends_file) table_.reset();
        return chunk;
    }

    TextChunk take_array_records(TextChunk chunk) {
        RecordBlock block = array_->next(LineReader::kBlockBytes, [&](int64_t line, std::string_view start) {
            reject_long_line(chunk, line, start, longest_json(), options_);
        });
        chunk.text = std::move(block.text);
        chunk.first_line = block.first_record;
        chunk.array_lines = std::move(block.lines);
        chunk.ends_file = array_->at_end();
        if (chunk.ends_file) array_.reset();
        return chunk;
    }

    void take_json_lines(TextChunk& chunk) {
        const std::string start(lines_->upcoming());
        LineBlock block = lines_->next(true);
        if (block.cut_in_line) {
            reject_long_line(chunk, block.first_line, start, longest_json(), options_);
            lines_->skip_line();
        }
        chunk.text = std::move(block.text);
        chunk.first_line = block.first_line;
    }

    void take_plain_text(TextChunk& chunk) {
        size_t length = 0;
        for (size_t size = LineReader::kBlockBytes; length == 0; size *= 2) {
            while (text_.size() - used_ <= size && !lines_->at_end()) {
                text_.erase(0, std::exchange(used_, 0));
                append_valid_lines(lines_->next(), chunk);
            }
            const std::string_view rest = std::string_view(text_).substr(used_);
            if (rest.empty()) return;
            length = rest.size() <= size
                         ? rest.size()
                         : tokenizer_.encoder().last_safe_cut(rest.substr(0, size), options_.parse_special);
            chunk.cut_in_word = length == 0 && size >= kLongestWord;
            if (chunk.cut_in_word) length = valid_utf8_length(rest.substr(0, size));
        }
        chunk.text = text_.substr(used_, length);
        used_ += length;
    }

    void append_valid_lines(const LineBlock& block, TextChunk& chunk) {
        plain_notes_.check(block, chunk.path, options_.split, notice_);
        std::string_view rest = block.text;
        for (int64_t line = block.first_line;; ++line) {
            const size_t valid = valid_utf8_length(rest);
            if (valid == rest.size()) break;
            const std::string_view before = rest.substr(0, rest.rfind('\n', valid) + 1);
            line += count_newlines(before);
            reject_line(chunk, line, encoding_fault(chunk, rest.substr(valid)), options_);
            text_ += before;
            rest.remove_prefix(before.size());
            take_line(rest);
        }
        text_ += rest;
    }

    std::vector<ListedFile> files_;
    TextOptions options_;
    Tokenizer tokenizer_;
    Notice notice_;
    WantedColumns wanted_;
    int64_t bytes_read_ = 0;
    size_t next_file_ = 0;
    std::optional<LineReader> lines_;       // of the open file
    std::optional<JsonArrayReader> array_;  // or this
    std::unique_ptr<TableReader> table_;    // or this
    bool json_lines_ = false;
    std::string encoding_;  // empty for UTF-8
    SkippedFiles skipped_;
    PlainTextNotes plain_notes_;
    std::set<std::string> skipped_formats_;
    bool met_json_lines_ = false;
    bool met_csv_ = false;
    bool met_parquet_ = false;
    bool met_plain_text_ = false;
    bool met_misnamed_file_ = false;
    bool met_other_encoding_ = false;
    bool met_log_ = false;
    std::string text_;  // valid plain text, of which `used_` bytes have gone into chunks
    size_t used_ = 0;
};

// Calls `take(text, ends_document)` for each piece of a document. Any thread can do this part.
template <class Take>
void for_each_document(TextChunk& chunk, const TextOptions& options, const Take& take) {
    std::string_view rest = chunk.text;
    const auto take_record = [&](std::string_view text) {
        if (text.empty()) ++chunk.skipped_lines.empty_texts;
        take(text, true);
    };
    for (const TextCell& cell : chunk.cells) {
        const std::string_view text = rest.substr(0, cell.bytes);
        rest.remove_prefix(cell.bytes);
        const size_t valid = valid_utf8_length(text);
        valid == text.size()
            ? take_record(text)
            : reject_line(chunk, cell.line, encoding_fault(chunk, text.substr(valid)), options);
    }
    if (chunk.json_lines) {
        TextFieldReader field(options.field);
        for_each_json_line(rest, chunk.first_line, [&](int64_t number, std::string_view line) {
            const std::string fault = field.read(line);
            if (!fault.empty()) return reject_json_line(chunk, number, line, fault, options);
            if (field.is_repeated()) chunk.note_repeated_key(number);
            take_record(field.text());
        });
        return;
    }
    if (options.split == DocumentSplit::lines) {
        for (bool whole = chunk.starts_file; !rest.empty(); whole = true) {
            const bool ends = rest.find('\n') != std::string_view::npos;
            const std::string_view line = take_line(rest);
            if (!whole || !trimmed(line).empty()) take(line, ends);
        }
    }
    // The blank line stays in its paragraph, as in llm.c's Tiny Shakespeare.
    for (size_t at = 0; options.split == DocumentSplit::paragraphs &&
                        (at = rest.find('\n', at)) != std::string_view::npos;) {
        at = rest.size() - without_prefix(rest.substr(at + 1), "\r").size();
        if (!rest.substr(at).starts_with('\n')) continue;
        take(rest.substr(0, at + 1), true);
        rest.remove_prefix(std::exchange(at, 0) + 1);
    }
    take(rest, chunk.ends_file);
}

}  // namespace llmc
