// The rows of a CSV or TSV file, as spreadsheets save them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/core/json_escapes.h"
#include "llmc/text/csv_header.h"
#include "llmc/text/input_format.h"
#include "llmc/text/json_messages.h"
#include "llmc/text/line_reader.h"
#include "llmc/text/table_loader.h"
#include "llmc/text/table_reader.h"

namespace llmc {

constexpr size_t kLongestCsvRow = 64 * kMiB;

class CsvReader : public TableReader {
public:
    // `header` was found at the start of `stream`.
    CsvReader(std::unique_ptr<ByteStream> stream, const CsvHeader& header, const fs::path& path,
              const WantedColumns& wanted, const TextOptions& options, Notice notice)
        : library_(table_library_for(path, wanted.as_records)),
          name_(input_name(path)),
          options_(options),
          notice_(std::move(notice)),
          as_records_(wanted.as_records),
          separator_(header.columns.size() > 1 ? header.separator : kNoSeparator),
          is_tsv_(separator_ == '\t' || (separator_ == kNoSeparator && text_extension(path) == ".tsv")),
          lines_(skipped(std::move(stream), header.offset), options.keep_cr, kLongestCsvRow),
          next_line_(header.line) {
        if (header.has_titles)
            notice_(
                fmt::format("note: line {} of {} is taken as its header, and the lines above are left out.",
                            header.line, name_));
        if (!at_end()) header_ = next_row().cells;
        rows_are_padded_ = !at_end() && first_rows_outgrow_header();
        for (const std::string& name : header_) columns_.push_back({name});
        chosen_ = choose_columns(columns_, wanted, name_);
        for (const ChosenColumn& column : chosen_) {
            if (column.is_read) needed_cells_ = column.index + 1;
        }
    }

    const std::vector<TableColumn>& columns() const override { return columns_; }

    void fill(TextChunk& chunk) override {
        std::vector<int64_t> record_lines;
        for (size_t bytes = 0; bytes < LineReader::kBlockBytes && !at_end();) {
            const int64_t line = next_line_;
            const CsvRow row = next_row();
            bytes += row.bytes;
            if (is_ignored(row)) continue;
            if (const std::string fault = fault_of(row); !fault.empty()) {
                // A quote that was left open takes the rows up to the next quote with it.
                const int64_t last = std::max(line, next_line_ - 1);
                reject_line(
                    chunk, line,
                    last == line ? fault : fmt::format("its quotes reach to line {}, and {}", last, fault),
                    options_);
                chunk.skipped_lines.count += last - line;
                continue;
            }
            note_if_ragged(row, line);
            if (as_records_) {
                add_record(row, chunk.text);
                record_lines.push_back(line);
            } else {
                const std::string& text = row.cells[chosen_.at(0).index];
                chunk.text += text;
                chunk.cells.push_back({text.size(), line});
            }
        }
        chunk.first_line = std::exchange(next_record_, next_record_ + std::ssize(record_lines));
        chunk.array_lines = std::move(record_lines);
        chunk.ends_file = at_end();
    }

private:
    // For a single column, whose commas are text. UTF-8 never has this byte.
    static constexpr char kNoSeparator = '\xFE';

    static std::unique_ptr<ByteStream> skipped(std::unique_ptr<ByteStream> stream, size_t bytes) {
        stream->skip(bytes);
        return stream;
    }
    static bool is_blank(const std::string& cell) { return trimmed(cell).empty(); }

    bool at_end() { return used_ == text_.size() && lines_.at_end(); }

    // Whole lines from the next row on: more than `bytes` of them, unless the file ends first.
    std::string_view lines_beyond(size_t bytes) {
        while (true) {
            const std::string_view rest = std::string_view(text_).substr(used_);
            const size_t end = options_.keep_cr ? rest.find_first_of("\r\n", bytes) : rest.find('\n', bytes);
            if (end != std::string_view::npos) return rest.substr(0, end + 1);
            if (rest.size() > bytes + kLongestCsvRow) refuse_endless_row();
            if (lines_.at_end() && rest.ends_with('\n')) return rest;
            text_.erase(0, std::exchange(used_, 0));
            text_ += lines_.at_end() ? "\n" : lines_.next().text;
        }
    }

    CsvRow next_row() {
        if (lines_beyond(0).starts_with(kByteOrderMark)) used_ += kByteOrderMark.size();
        CsvRow row;
        for (size_t bytes = 0; row.bytes == 0;) {
            const std::string_view lines = lines_beyond(bytes);
            row = library_.first_csv_row(lines, separator_, true);
            if (lines.size() <= bytes || lines.size() > kLongestCsvRow) break;
            bytes = std::min(4 * lines.size(), kLongestCsvRow);
        }
        // Many TSV files quote nothing, so that a text may begin with a quote of its own.
        if ((row.bytes == 0 || row.has_stray_quote) && is_tsv_)
            row = library_.first_csv_row(lines_beyond(0), separator_, false);
        if (row.bytes == 0 || row.bytes - 1 > kLongestCsvRow) refuse_endless_row();
        may_be_several_ =
            separator_ == '\t' && reads_as_several_rows(std::string_view(text_).substr(used_, row.bytes));
        next_line_ += count_newlines(std::string_view(text_).substr(used_, row.bytes));
        used_ += row.bytes;
        return row;
    }

    // Some programs end each row but the header with a separator. In a single row, a surplus empty cell more
    // likely comes from a separator that lacks its quotes, and has moved the cells after it.
    bool first_rows_outgrow_header() {
        for (std::string_view lines = lines_beyond(kSniffBytes); !lines.empty();) {
            const CsvRow row = library_.first_csv_row(lines, separator_, true);
            if (row.bytes == 0) break;
            lines.remove_prefix(row.bytes);
            if (row.cells.size() <= header_.size() && !is_ignored(row)) return false;
        }
        return true;
    }

    static bool is_excels_hint(const CsvRow& row) {
        return row.cells.size() == 2 && row.cells[0] == "sep=" && row.cells[1].empty();
    }

    // Files that were joined repeat the header.
    bool is_ignored(const CsvRow& row) const {
        return std::ranges::all_of(row.cells, is_blank) ||
               (header_.size() > 1 &&
                (std::ranges::equal(row.cells, header_, is_same_column_name) || is_excels_hint(row)));
    }

    // In a TSV that quotes nothing, a text that begins with a quote would swallow the rows up to the next
    // one.
    bool reads_as_several_rows(std::string_view lines) const {
        int64_t count = 0;
        for (; !lines.empty(); ++count) {
            if (std::ranges::count(take_line(lines), '\t') + 1 != std::ssize(header_)) return false;
        }
        return count > 1;
    }

    [[noreturn]] void refuse_endless_row() const {
        refuse("{}, line {}: the row has a quote that is never closed, or is longer than {}. Correct it{}.",
               name_, next_line_, format_mib(kLongestCsvRow),
               as_records_ ? "" : ", or read the file as plain text with --tables 0");
    }

    std::string fault_of(const CsvRow& row) const {
        if (row.has_stray_quote)
            return "a cell goes on after its closing quote (a quote inside is written \"\")";
        if (may_be_several_)
            return "its lines may be one quoted cell or several rows (CSV and JSON Lines leave no doubt)";
        if (row.cells != header_ && std::ranges::is_permutation(row.cells, header_))
            return "a header with the columns in another order (give such files apart)";
        const auto shared = static_cast<ptrdiff_t>(std::min(row.cells.size(), header_.size()));
        if (row.cells.size() >= needed_cells_ && (rows_are_padded_ || row.cells.size() <= header_.size()) &&
            std::all_of(row.cells.begin() + shared, row.cells.end(), is_blank))
            return "";
        if (separator_ == kNoSeparator) return "invalid UTF-8";
        return fmt::format(
            "it has {} cell(s) and the header {} (a cell with {} or a line break needs quotes)",
            row.cells.size(), header_.size(), json_text(std::string(1, separator_)));
    }

    // No fault, since some programs leave out a row's empty last cells, and a column may have no name.
    void note_if_ragged(const CsvRow& row, int64_t line) {
        const auto filled = [](const std::vector<std::string>& cells) {
            return static_cast<size_t>(cells.rend() -
                                       std::find_if_not(cells.rbegin(), cells.rend(), is_blank));
        };
        const size_t named = filled(header_), cells = row.cells.size();
        if (!notice_ || (cells >= named && filled(row.cells) <= named)) return;
        std::exchange(notice_, nullptr)(fmt::format(
            "note: {}, line {} is the first with {} cells than the header has names. If a separator or a "
            "line break lacks quotes, or files of other columns were joined, wrong cells are read.",
            name_, line, cells < named ? "fewer" : "more"));
    }

    // An empty cell is a field that the record lacks.
    void add_record(const CsvRow& row, std::string& json) const {
        json += '{';
        for (const ChosenColumn& column : chosen_) {
            if (column.index >= row.cells.size() || row.cells[column.index].empty()) continue;
            const std::string& cell = row.cells[column.index];
            append_json_key(column.name, json);
            if (!column.is_read) {
                json += kUnreadValue;
            } else if ((column.name == "messages" || column.name.starts_with("conversation")) &&
                       holds_json_messages(cell)) {
                for (const char letter : cell) json += letter == '\n' ? ' ' : letter;
            } else {
                append_json_string(cell, json);
            }
        }
        json += "}\n";
    }

    const TableLibrary& library_;
    std::string name_;
    TextOptions options_;
    Notice notice_;  // until it has been used
    bool as_records_;
    char separator_;
    bool is_tsv_;
    LineReader lines_;
    std::string text_;  // of which `used_` bytes have become rows
    size_t used_ = 0;
    bool rows_are_padded_ = false;
    bool may_be_several_ = false;  // of the latest row
    int64_t next_line_;
    int64_t next_record_ = 1;
    std::vector<std::string> header_;
    std::vector<TableColumn> columns_;
    std::vector<ChosenColumn> chosen_;
    size_t needed_cells_ = 0;
};

}  // namespace llmc
