// Finds a CSV file's header and separator. It needs no library, so what is a table is the same on any
// machine.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "llmc/text/input_format.h"
#include "llmc/text/table_columns.h"

namespace llmc {

struct CsvHeader {
    std::vector<TableColumn> columns;
    char separator = ',';
    size_t offset = 0;  // in bytes
    int64_t line = 1;
    bool has_titles = false;  // above it

    bool has(const std::string& name) const {
        return std::ranges::any_of(
            columns, [&](const TableColumn& column) { return is_same_column_name(column.name, name); });
    }
    bool has_any(const std::vector<std::string>& names) const {
        return std::ranges::any_of(names, [&](const std::string& name) { return has(name); });
    }
    bool has_number() const {
        return std::ranges::any_of(columns, [](const TableColumn& column) {
            return !column.name.empty() && column.name.find_first_not_of("0123456789.-") == std::string::npos;
        });
    }
    int64_t named_columns() const {
        return std::ranges::count_if(columns, [](const TableColumn& column) { return !column.name.empty(); });
    }
};

inline CsvHeader split_csv_row(std::string_view line, char separator) {
    CsvHeader row{.columns = {{}}, .separator = separator};
    bool in_quotes = false;
    for (size_t at = 0; at < line.size(); ++at) {
        std::string& name = row.columns.back().name;
        if (in_quotes && line.substr(at, 2) == "\"\"") {
            name += line[at++];
        } else if (line[at] == '"' && (in_quotes || trimmed(name).empty())) {
            in_quotes = !in_quotes;
        } else if (line[at] == separator && !in_quotes) {
            row.columns.emplace_back();
        } else {
            name += line[at];
        }
    }
    for (TableColumn& column : row.columns) column.name = std::string(trimmed(column.name));
    return row;
}

// Up to the first line break outside quotes, since a cell of a header may have several lines. Empty if a
// quote stays open.
inline std::string_view whole_csv_row(std::string_view text) {
    bool in_quotes = false;
    const auto* end = std::ranges::find_if(text, [&](char letter) {
        in_quotes ^= letter == '"';
        return !in_quotes && (letter == '\r' || letter == '\n');
    });
    return in_quotes ? std::string_view() : std::string_view(text.begin(), end);
}

// The first `length` bytes of `text` as a header. Names such as "size (w,h,d)" hold other separators, so the
// best one gives the next row as many cells, then gives one of `names`, and only then the most columns.
inline CsvHeader split_csv_header(std::string_view text, size_t length, std::string_view separators,
                                  const std::vector<std::string>& names) {
    const std::string_view next_row =
        whole_csv_row(text.substr(std::min(text.find_first_not_of("\r\n", length), text.size())));
    std::vector<CsvHeader> headers;
    for (const char separator : separators)
        headers.push_back(split_csv_row(text.substr(0, length), separator));
    return std::ranges::max(headers, {}, [&](const CsvHeader& header) {
        const size_t cells = header.columns.size();
        return std::tuple(cells > 1 && cells == split_csv_row(next_row, header.separator).columns.size(),
                          header.has_any(names), cells);
    });
}

// The first row with one of `names`, if only titles stand above it: rows of one cell, or before an empty row.
// Otherwise the first row with several cells, or the first of all.
inline CsvHeader find_csv_header(ByteStream& stream, const std::vector<std::string>& names) {
    constexpr size_t kStartBytes = 1 << 16;
    constexpr int64_t kMostLines = 20;
    const std::string_view start = stream.peek(kStartBytes).substr(0, kStartBytes);
    std::string_view separators = ",;\t|";
    std::optional<CsvHeader> first;
    bool follows_cells = false;
    size_t offset = 0;
    for (int64_t line = 1; line <= kMostLines && offset < start.size(); ++line) {
        const std::string_view rest = start.substr(offset), text = rest.substr(0, rest.find_first_of("\r\n"));
        CsvHeader row = split_csv_header(rest, whole_csv_row(rest).size(), separators, names);
        // A title may have a quote of its own.
        if (!row.has_any(names)) row = split_csv_header(rest, text.size(), separators, names);
        row.offset = offset;
        row.line = line;
        row.has_titles = first.has_value();
        // Python on Windows may end each row in two carriage returns.
        const std::string_view end = rest.substr(text.size());
        offset += text.size() + (end.starts_with("\r\r\n") ? 3 : end.starts_with("\r\n") ? 2 : 1);
        const int64_t cells = row.named_columns();
        if (line == 1 && text.starts_with("sep=") && text.size() == 5) {  // Excel's hint
            separators = text.substr(4);
            continue;
        }
        if (cells > 0 && follows_cells) break;
        // Below an empty row, a row of data may have one of the names as a value.
        // A title is padded with empty cells, and a header is not.
        if (first && first->columns.size() == row.columns.size() && !first->columns.back().name.empty() &&
            row.has_number())
            break;
        if (row.has_any(names) && (!first || cells > 1)) return row;
        follows_cells = row.columns.size() > 1 && (cells > 1 || (cells > 0 && row.columns[0].name.empty()));
        if (cells > 0 && (!first || (follows_cells && first->named_columns() == 1))) first = row;
    }
    return first.value_or(CsvHeader());
}

}  // namespace llmc
