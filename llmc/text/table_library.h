// What the programs ask of libllmc_tables.so, which holds their only use of Apache Arrow. That library is
// built apart from them, so this header needs nothing but the standard library.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace llmc {

constexpr int64_t kMostRecordValues = 2'000'000;
constexpr size_t kLongestCell = size_t{256} << 20;
// As JSON. It has room for the longest question, and for the longest conversation with every letter escaped.
constexpr size_t kLongestRecord = size_t{32} << 20;

struct TableColumn {
    std::string name;
    std::string type = "string";  // as Arrow writes it
    bool is_text = true;          // strings or bytes
    bool has_bytes = false;       // at any depth, as an image has
};

// The limit that a record is past.
enum class RecordExcess : uint8_t { none, bytes, values };

// Goes through the rows in order. A fault of the file is a std::runtime_error.
class ParquetFile {
public:
    virtual ~ParquetFile() = default;

    virtual std::vector<TableColumn> columns() const = 0;
    virtual int64_t rows() const = 0;
    // Before the first row. No other column is read.
    virtual void select(size_t column) = 0;
    virtual void next_row() = 0;
    // Nothing for a null. Valid until the next row.
    virtual std::optional<std::string_view> text(size_t column) const = 0;
    // It leaves `json` unfinished if that would be past a limit.
    virtual RecordExcess append_json(size_t column, std::string& json) const = 0;
};

struct CsvRow {
    static constexpr size_t kMostCells = 1 << 16;  // any more are joined to the last

    std::vector<std::string> cells;
    size_t bytes = 0;              // with its line ending; 0 if the text ends inside quotes
    bool has_stray_quote = false;  // a cell goes on after its closing quote
};

class TableLibrary {
public:
    virtual ~TableLibrary() = default;

    virtual std::unique_ptr<ParquetFile> open_parquet(const std::string& path) const = 0;
    // The first row of `lines`, which are whole.
    virtual CsvRow first_csv_row(std::string_view lines, char separator, bool has_quotes) const = 0;
};

extern "C" __attribute__((visibility("default"))) const TableLibrary* llmc_table_library();

}  // namespace llmc
