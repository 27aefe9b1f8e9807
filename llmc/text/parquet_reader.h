// The rows of a Parquet file.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/core/json_escapes.h"
#include "llmc/text/json_lines.h"
#include "llmc/text/line_reader.h"
#include "llmc/text/table_loader.h"
#include "llmc/text/table_reader.h"

namespace llmc {

class ParquetReader : public TableReader {
public:
    // Adds the rows' share of the file's size to `bytes_read`.
    ParquetReader(fs::path path, const WantedColumns& wanted, TextOptions options, int64_t& bytes_read)
        : path_(std::move(path)),
          options_(std::move(options)),
          as_records_(wanted.as_records),
          bytes_read_(bytes_read),
          end_(bytes_read + static_cast<int64_t>(fs::file_size(path_))) {
        const TableLibrary& library = table_library_for(path_, as_records_);
        guarded([&] {
            file_ = library.open_parquet(path_);
            rows_ = file_->rows();
            columns_ = file_->columns();
            chosen_ = choose_columns(columns_, wanted, input_name(path_));
            skip_telling_columns(wanted.telling_alone);
            for (const ChosenColumn& column : chosen_) {
                if (column.is_read) file_->select(column.index);
            }
        });
    }

    const std::vector<TableColumn>& columns() const override { return columns_; }

    void fill(TextChunk& chunk) override {
        constexpr int64_t kMostRows = 1 << 16;
        chunk.is_parquet = true;
        chunk.first_line = row_ + 1;
        const int64_t first = row_, left = rows_ - row_;
        guarded([&] {
            // Going past a long row takes time, so the caller may stop there.
            while (row_ < std::min(rows_, first + kMostRows) && chunk.text.size() < LineReader::kBlockBytes &&
                   chunk.long_line.empty()) {
                file_->next_row();
                ++row_;
                as_records_ ? add_record(chunk) : add_text(chunk);
            }
        });
        chunk.ends_file = row_ >= rows_;
        bytes_read_ += chunk.ends_file ? end_ - bytes_read_ : (end_ - bytes_read_) * (row_ - first) / left;
    }

private:
    // A page may be huge, and would be decompressed a second time for its texts.
    void skip_telling_columns(const std::vector<std::string>& names) {
        std::vector<std::string> wanted;
        for (const ChosenColumn& column : chosen_) {
            if (column.is_read && column.name != kIdField) wanted.push_back(column.name);
        }
        if (wanted.size() != 1 || std::ranges::count(names, wanted[0]) == 0) return;
        for (ChosenColumn& column : chosen_) column.is_read = false;
    }

    template <class Action>
    void guarded(const Action& action) const {
        try {
            action();
        } catch (const Error&) {
            throw;
        } catch (const std::bad_alloc&) {
            refuse(
                "{} has a page or a row that does not fit in memory, at row {}. A text may have {}. Write "
                "the file again with shorter texts or smaller pages (pyarrow's write_batch_size).",
                path_, row_ + 1, format_mib(kLongestCell));
        } catch (const std::exception& error) {
            std::string_view lines = error.what();
            const std::string_view cause = trimmed(take_line(lines)).substr(0, 200);
            refuse("{} cannot be read as Parquet{}: {}. Download or write it again.", path_,
                   row_ > 0 ? fmt::format(" after row {}", row_) : "",
                   escape_invalid_utf8(cause.substr(0, cause.find_last_not_of('.') + 1)));
        }
    }

    void add_text(TextChunk& chunk) const {
        const ChosenColumn& column = chosen_.at(0);
        const std::optional<std::string_view> text = file_->text(column.index);
        if (!text) return reject_line(chunk, row_, fmt::format("\"{}\" is null", column.name), options_);
        if (text->size() > kLongestCell) return reject_long_line(chunk, row_, "", kLongestCell, options_);
        chunk.text += *text;
        chunk.cells.push_back({text->size(), row_});
    }

    void add_record(TextChunk& chunk) const {
        std::string json = "{";
        for (const ChosenColumn& column : chosen_) {
            append_json_key(column.name, json);
            const size_t start = json.size();
            if (!column.is_read) {
                json += kUnreadValue;
            } else if (const RecordExcess excess = file_->append_json(column.index, json);
                       excess != RecordExcess::none) {
                return reject_record(chunk, excess);
            }
            // Such as an image, which is a fault only in a field that is used.
            if (columns_[column.index].has_bytes &&
                start + valid_utf8_length(std::string_view(json).substr(start)) < json.size())
                json.replace(start, std::string::npos, kUnreadValue);
        }
        chunk.text.append(json) += "}\n";
    }

    void reject_record(TextChunk& chunk, RecordExcess excess) const {
        std::string keys = "{";
        for (const ChosenColumn& column : chosen_) {
            append_json_key(column.name, keys);
            keys += kUnreadValue;
        }
        if (excess == RecordExcess::bytes)
            return reject_long_line(chunk, row_, keys, kLongestRecord, options_);
        reject_line(chunk, row_, fmt::format("it has more than {} JSON values", kMostRecordValues), options_);
        chunk.long_line = keys;
    }

    fs::path path_;
    TextOptions options_;
    bool as_records_;
    int64_t& bytes_read_;
    int64_t end_;  // what that will be after the last row
    std::unique_ptr<ParquetFile> file_;
    std::vector<TableColumn> columns_;
    std::vector<ChosenColumn> chosen_;
    int64_t rows_ = 0;
    int64_t row_ = 0;
};

}  // namespace llmc
