// The source of libllmc_tables.so: Parquet and CSV through Apache Arrow. It opens only local files, and works
// on the calling thread.
#pragma once

#include <arrow/array/array_binary.h>
#include <arrow/array/array_dict.h>
#include <arrow/array/array_nested.h>
#include <arrow/chunked_array.h>
#include <arrow/csv/parser.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/memory_pool.h>
#include <arrow/scalar.h>
#include <arrow/util/byte_size.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/column_reader.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <new>
#include <stdexcept>
#include <utility>

#include "llmc/core/json_escapes.h"
#include "llmc/text/arrow_row_gauge.h"
#include "llmc/text/table_library.h"

namespace llmc::arrow_tables {

using arrow::Type;

// Arrow's default allocator reserves a gigabyte of addresses, which `ulimit -v` counts.
inline arrow::MemoryPool* pool() { return arrow::system_memory_pool(); }

inline void check(const arrow::Status& status) {
    if (status.IsOutOfMemory()) throw std::bad_alloc();
    if (!status.ok()) throw std::runtime_error(status.message());
}

template <class Value>
Value checked(arrow::Result<Value> result) {
    check(result.status());
    return std::move(result).ValueUnsafe();
}

// The type of the values themselves.
inline const arrow::DataType& stored_type(const arrow::DataType& type) {
    if (type.id() == Type::DICTIONARY)
        return stored_type(*static_cast<const arrow::DictionaryType&>(type).value_type());
    if (type.id() == Type::EXTENSION)
        return stored_type(*static_cast<const arrow::ExtensionType&>(type).storage_type());
    return type;
}

inline bool is_text(Type::type id) {
    return arrow::is_base_binary_like(id) || arrow::is_binary_view_like(id) ||
           id == Type::FIXED_SIZE_BINARY || id == Type::NA;
}

inline bool has_bytes(const arrow::DataType& type) {
    const Type::type id = stored_type(type).id();
    return arrow::is_binary(id) || id == Type::BINARY_VIEW || id == Type::FIXED_SIZE_BINARY ||
           std::ranges::any_of(stored_type(type).fields(),
                               [](const auto& field) { return has_bytes(*field->type()); });
}

// One element of an array.
struct Value {
    const arrow::Array* array;
    int64_t index;

    template <class Array>
    const Array& as() const {
        return static_cast<const Array&>(*array);
    }

    Value stored() const {
        if (array->type_id() == Type::EXTENSION)
            return Value{as<arrow::ExtensionArray>().storage().get(), index}.stored();
        if (array->type_id() != Type::DICTIONARY || array->IsNull(index)) return *this;
        const auto& coded = as<arrow::DictionaryArray>();
        return Value{coded.dictionary().get(), coded.GetValueIndex(index)}.stored();
    }
};

inline std::optional<std::string_view> text_of(Value value) {
    value = value.stored();
    if (value.array->IsNull(value.index)) return std::nullopt;
    const Type::type id = value.array->type_id();
    if (arrow::is_binary_like(id)) return value.as<arrow::BinaryArray>().GetView(value.index);
    if (arrow::is_large_binary_like(id)) return value.as<arrow::LargeBinaryArray>().GetView(value.index);
    if (arrow::is_binary_view_like(id)) return value.as<arrow::BinaryViewArray>().GetView(value.index);
    if (id == Type::FIXED_SIZE_BINARY) return value.as<arrow::FixedSizeBinaryArray>().GetView(value.index);
    return std::nullopt;
}

inline std::string printed(Value value) {
    const std::optional<std::string_view> text = text_of(value);
    return text ? std::string(*text) : checked(value.array->GetScalar(value.index))->ToString();
}

// As Python writes it: 3.0 stays apart from 3.
inline void append_real(double number, std::string& json) {
    std::array<char, 32> digits{};
    const std::string_view text(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
    json += std::isfinite(number) ? text : "null";
    if (text.find_first_not_of("-0123456789") == std::string_view::npos) json += ".0";
}

struct PastLimit : std::exception {
    explicit PastLimit(RecordExcess which) : excess(which) {}
    RecordExcess excess;
};

inline void append_value(Value value, std::string& json);

template <class List>
void append_list(Value value, std::string& json) {
    const List& list = value.as<List>();
    json += '[';
    if (int64_t{list.value_length(value.index)} * (1 + list.value_type()->num_fields()) > kMostRecordValues)
        throw PastLimit(RecordExcess::values);
    for (int64_t i = 0; i < list.value_length(value.index); ++i) {
        if (i > 0) json += ',';
        append_value({list.values().get(), list.value_offset(value.index) + i}, json);
    }
    json += ']';
}

inline void append_member(const std::string& key, Value value, std::string& json) {
    append_json_key(key, json);
    append_value(value, json);
}

inline void append_object(Value value, std::string& json) {
    json += '{';
    if (value.array->type_id() == Type::MAP) {
        const auto& map = value.as<arrow::MapArray>();
        for (int64_t i = map.value_offset(value.index); i < map.value_offset(value.index + 1); ++i)
            append_member(printed({map.keys().get(), i}), {map.items().get(), i}, json);
    } else {
        const auto& fields = value.as<arrow::StructArray>();
        for (int i = 0; i < fields.num_fields(); ++i)
            append_member(fields.type()->field(i)->name(), {fields.field(i).get(), value.index}, json);
    }
    json += '}';
}

inline void append_value(Value value, std::string& json) {
    const bool is_json = value.array->type_id() == Type::EXTENSION &&
                         value.as<arrow::ExtensionArray>().extension_type()->extension_name() == "arrow.json";
    value = value.stored();
    const Type::type id = value.array->type_id();
    if (value.array->IsNull(value.index)) {
        json += "null";
    } else if (const std::optional<std::string_view> text = text_of(value)) {
        if (json.size() + text->size() > kLongestRecord) throw PastLimit(RecordExcess::bytes);
        if (!is_json) return append_json_string(*text, json);
        for (const char letter : *text) json += letter == '\n' ? ' ' : letter;
    } else if (id == Type::STRUCT || id == Type::MAP) {
        append_object(value, json);
    } else if (id == Type::LIST) {
        append_list<arrow::ListArray>(value, json);
    } else if (id == Type::LARGE_LIST) {
        append_list<arrow::LargeListArray>(value, json);
    } else if (id == Type::FIXED_SIZE_LIST) {
        append_list<arrow::FixedSizeListArray>(value, json);
    } else if (id == Type::LIST_VIEW) {
        append_list<arrow::ListViewArray>(value, json);
    } else if (id == Type::LARGE_LIST_VIEW) {
        append_list<arrow::LargeListViewArray>(value, json);
    } else if (id == Type::DOUBLE || id == Type::FLOAT) {
        const arrow::ArrayData& data = *value.array->data();
        append_real(id == Type::FLOAT ? data.GetValues<float>(1)[value.index]
                                      : data.GetValues<double>(1)[value.index],
                    json);
    } else if (arrow::is_integer(id) || id == Type::BOOL) {
        json += printed(value);
    } else {
        append_json_string(printed(value), json);  // dates, times and decimals
    }
}

// Fails any large allocation while it is strict.
class BatchPool : public arrow::ProxyMemoryPool {
public:
    BatchPool() : ProxyMemoryPool(pool()) {}

    arrow::Status Allocate(int64_t size, int64_t alignment, uint8_t** out) override {
        ARROW_RETURN_NOT_OK(admit(size));
        return ProxyMemoryPool::Allocate(size, alignment, out);
    }
    arrow::Status Reallocate(int64_t old_size, int64_t size, int64_t alignment, uint8_t** out) override {
        ARROW_RETURN_NOT_OK(admit(size));
        return ProxyMemoryPool::Reallocate(old_size, size, alignment, out);
    }

    void set_strict(bool is_strict) { is_strict_ = is_strict; }
    bool take_refusal() { return std::exchange(has_refused_, false); }

private:
    static constexpr int64_t kMostBytes = 32 << 20;

    arrow::Status admit(int64_t size) {
        if (!is_strict_ || size <= kMostBytes) return arrow::Status::OK();
        has_refused_ = true;
        return arrow::Status::OutOfMemory("the batch is too large");
    }

    bool is_strict_ = false;
    bool has_refused_ = false;
};

// Holds one page of the file and a few decoded rows, however large the row groups are.
class ColumnCursor {
public:
    // `batches` is the pool of `file`, for its pages too.
    ColumnCursor(parquet::arrow::FileReader& file, int column, BatchPool& batches)
        : file_(file),
          column_(column),
          batches_(batches),
          gauge_(*file.parquet_reader(), file.manifest().schema_fields.at(column)) {
        check(file_.GetColumn(column_, &reader_));
    }

    Value value() const {
        if (excess_ != RecordExcess::none) throw PastLimit(excess_);
        return {batch_->chunk(chunk_).get(), index_};
    }

    void advance() {
        ++row_;
        ++index_;
        if (!batch_) read_batch(1);
        while (batch_ && index_ == batch_->chunk(chunk_)->length()) {
            index_ = 0;
            if (++chunk_ < batch_->num_chunks()) continue;
            const int64_t fitting =
                batch_->length() * kBatchBytes / (arrow::util::TotalBufferSize(*batch_) + 1);
            // A dictionary counts in each batch's size, and is also copied for each.
            read_batch(batch_->type()->id() == Type::DICTIONARY ? kDictionaryRows
                                                                : std::clamp<int64_t>(fitting, 1, kMostRows));
        }
    }

private:
    static constexpr int64_t kBatchBytes = 1 << 20, kMostRows = 64, kDictionaryRows = 4096;

    // Only decoding shows that there are long rows. The column is then read again, and each row is
    // measured first. One that is past a limit leaves no batch.
    void read_batch(int64_t rows) {
        index_ = 0;
        if (!has_long_rows_ && decode_if_small(rows)) return;
        has_long_rows_ = true;
        batch_.reset();
        excess_ = gauge_.excess_of(row_);
        if (excess_ != RecordExcess::none) return;
        if (!reader_) check(file_.GetColumn(column_, &reader_));
        for (; rows_read_again_ < row_; ++rows_read_again_) decode(1);
        decode(std::clamp<int64_t>(gauge_.fitting_rows(row_), 1, kMostRows));
        rows_read_again_ += batch_->length();
    }

    bool decode_if_small(int64_t rows) {
        batches_.set_strict(!batch_ || batch_->type()->id() != Type::DICTIONARY);
        try {
            decode(rows);
        } catch (const std::exception&) {
            if (!batches_.take_refusal()) throw;
            reader_.reset();
        }
        batches_.set_strict(false);
        return reader_ != nullptr;
    }

    void decode(int64_t rows) {
        batch_.reset();
        check(reader_->NextBatch(rows, &batch_));
        if (!batch_ || batch_->length() == 0) throw std::runtime_error("a column has too few rows");
        // Strings are checked where their row can be named, so only dictionaries' indices are checked here.
        check(batch_->type()->id() == Type::DICTIONARY ? batch_->ValidateFull() : batch_->Validate());
        chunk_ = 0;
    }

    parquet::arrow::FileReader& file_;
    int column_;
    BatchPool& batches_;
    std::unique_ptr<parquet::arrow::ColumnReader> reader_;
    std::shared_ptr<arrow::ChunkedArray> batch_;
    RowGauge gauge_;
    RecordExcess excess_ = RecordExcess::none;
    int64_t row_ = -1;
    int64_t rows_read_again_ = 0;
    bool has_long_rows_ = false;
    int chunk_ = 0;
    int64_t index_ = 0;
};

// For a column of plain strings, which it leaves in their page: a text past the limit is measured without
// being copied into an array first.
class TextCursor {
public:
    // `leaf` counts the file's primitive columns.
    TextCursor(parquet::ParquetFileReader& file, int leaf) : file_(file), leaf_(leaf) {}

    std::optional<std::string_view> text() const { return text_; }

    void advance() {
        while (rows_left_ == 0) open_next_group();
        int16_t definition = 0;
        int64_t values = 0;
        parquet::ByteArray value;
        if (reader_->ReadBatch(1, &definition, nullptr, &value, &values) == 0)
            throw std::runtime_error("a column has too few rows");
        --rows_left_;
        text_ = values == 0 ? std::nullopt : std::optional<std::string_view>(value);
    }

private:
    void open_next_group() {
        reader_.reset();
        const std::shared_ptr<parquet::RowGroupReader> group = file_.RowGroup(next_group_++);
        rows_left_ = group->metadata()->num_rows();
        if (rows_left_ != 0)
            reader_ = std::static_pointer_cast<parquet::ByteArrayReader>(group->Column(leaf_));
    }

    parquet::ParquetFileReader& file_;
    int leaf_;
    int next_group_ = 0;
    int64_t rows_left_ = 0;  // in the row group
    std::shared_ptr<parquet::ByteArrayReader> reader_;
    std::optional<std::string_view> text_;
};

class ArrowParquetFile : public ParquetFile {
public:
    explicit ArrowParquetFile(const std::string& path) {
        parquet::ReaderProperties pages(&batches_);
        pages.enable_buffered_stream();
        pages.set_page_checksum_verification(true);
        parquet::ArrowReaderProperties arrays;
        arrays.set_pre_buffer(false);
        arrays.set_arrow_extensions_enabled(true);
        parquet::arrow::FileReaderBuilder builder;
        check(builder.Open(checked(arrow::io::ReadableFile::Open(path, pool())), pages));
        reader_ = checked(builder.memory_pool(&batches_)->properties(arrays)->Build());
        check(reader_->GetSchema(&schema_));
    }

    std::vector<TableColumn> columns() const override {
        std::vector<TableColumn> columns;
        for (const auto& field : schema_->fields()) {
            const arrow::DataType& type = stored_type(*field->type());
            columns.push_back({field->name(), type.name(), is_text(type.id()), has_bytes(type)});
        }
        return columns;
    }

    int64_t rows() const override {
        const std::shared_ptr<parquet::FileMetaData> footer = reader_->parquet_reader()->metadata();
        int64_t rows = 0;
        // Some writers leave the file's own count at 0.
        for (int i = 0; i < footer->num_row_groups(); ++i) rows += footer->RowGroup(i)->num_rows();
        return rows;
    }

    void select(size_t column) override {
        const parquet::arrow::SchemaField& field = reader_->manifest().schema_fields.at(column);
        if (has_plain_strings(field)) {
            texts_.try_emplace(column, *reader_->parquet_reader(), field.column_index);
        } else {
            cursors_.try_emplace(column, *reader_, static_cast<int>(column), batches_);
        }
    }

    void next_row() override {
        try {
            for (auto& [column, cursor] : cursors_) cursor.advance();
            for (auto& [column, cursor] : texts_) cursor.advance();
        } catch (const parquet::ParquetStatusException& error) {
            check(error.status());
            throw;
        }
    }

    std::optional<std::string_view> text(size_t column) const override {
        return texts_.contains(column) ? texts_.at(column).text() : text_of(cursors_.at(column).value());
    }

    RecordExcess append_json(size_t column, std::string& json) const override {
        if (texts_.contains(column)) {
            const std::optional<std::string_view> cell = text(column);
            if (cell && json.size() + cell->size() > kLongestRecord) return RecordExcess::bytes;
            cell ? append_json_string(*cell, json) : void(json += "null");
            return RecordExcess::none;
        }
        try {
            append_value(cursors_.at(column).value(), json);
            return RecordExcess::none;
        } catch (const PastLimit& limit) {
            return limit.excess;
        }
    }

private:
    bool has_plain_strings(const parquet::arrow::SchemaField& field) const {
        const arrow::DataType& type = *field.field->type();
        return field.is_leaf() && type.id() != Type::EXTENSION && is_text(stored_type(type).id()) &&
               reader_->manifest().descr->Column(field.column_index)->physical_type() ==
                   parquet::Type::BYTE_ARRAY;
    }

    BatchPool batches_;
    std::unique_ptr<parquet::arrow::FileReader> reader_;
    std::shared_ptr<arrow::Schema> schema_;
    std::map<size_t, ColumnCursor> cursors_;
    std::map<size_t, TextCursor> texts_;
};

// Whether `source` starts with the cell in quotes, as RFC 4180 writes it. If so, that is removed.
inline bool take_quoted(std::string_view& source, std::string_view cell) {
    size_t at = 1;
    for (size_t quote = 0; (quote = cell.find('"')) != std::string_view::npos;
         cell.remove_prefix(quote + 1)) {
        if (source.substr(std::min(at + quote, source.size()), 2) != "\"\"") return false;
        at += quote + 2;
    }
    at += cell.size();
    if (at >= source.size() || source[at] != '"' || source.substr(at - cell.size(), cell.size()) != cell)
        return false;
    source.remove_prefix(at + 1);
    return true;
}

class ArrowLibrary : public TableLibrary {
public:
    std::unique_ptr<ParquetFile> open_parquet(const std::string& path) const override {
        return std::make_unique<ArrowParquetFile>(path);
    }

    // One row at a time, so that rows may differ in length and each has its line number.
    CsvRow first_csv_row(std::string_view lines, char separator, bool has_quotes) const override {
        arrow::csv::ParseOptions options;
        options.delimiter = separator;
        options.quoting = has_quotes;
        options.newlines_in_values = true;
        options.ignore_empty_lines = false;
        arrow::csv::BlockParser parser(pool(), options, -1, -1, 1);
        uint32_t bytes = 0;
        const arrow::Status status = parser.Parse(lines, &bytes);
        if (status.IsInvalid()) return {};
        check(status);
        CsvRow row{.bytes = bytes};
        check(parser.VisitLastRow([&](const uint8_t* data, uint32_t size, bool is_quoted, bool /*missing*/) {
            const std::string_view cell(reinterpret_cast<const char*>(data), size);
            if (row.cells.size() < CsvRow::kMostCells) row.cells.emplace_back();
            row.cells.back() += cell;
            row.has_stray_quote |= is_quoted && !take_quoted(lines, cell);
            lines.remove_prefix(std::min(lines.size(), (is_quoted ? 0 : cell.size()) + 1));
            return arrow::Status::OK();
        }));
        return row;
    }
};

}  // namespace llmc::arrow_tables

// NOLINTNEXTLINE(misc-definitions-in-headers): this header is compiled once
const llmc::TableLibrary* llmc::llmc_table_library() {
    static const arrow_tables::ArrowLibrary library;
    return &library;
}
