// A part of libllmc_tables.so. It measures the rows of a nested Parquet column in their pages, where
// building a row that is past the limits would take seconds and gigabytes.
#pragma once

#include <parquet/arrow/schema.h>
#include <parquet/column_reader.h>
#include <parquet/column_scanner.h>
#include <parquet/file_reader.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "llmc/text/table_library.h"

namespace llmc::arrow_tables {

struct RowSize {
    size_t bytes = 0;  // of its texts
    size_t entries = 0;
};

// One primitive column of one row group.
class LeafGauge {
public:
    explicit LeafGauge(std::shared_ptr<parquet::ColumnReader> reader) : reader_(std::move(reader)) {}

    // Goes past a row, or as far into it as shows an excess. Adds its part to `size`.
    RecordExcess measure_row(RowSize& size) {
        while (has_entry() && repetitions_[entry_] != 0) take_entry();  // the rest of such a row
        if (!has_entry()) throw std::runtime_error("a column has too few rows");
        for (int64_t entries = 1;; ++entries) {
            size.bytes += take_entry();
            ++size.entries;
            if (size.bytes > kLongestRecord) return RecordExcess::bytes;
            if (entries > kMostRecordValues) return RecordExcess::values;
            if (!has_entry() || repetitions_[entry_] == 0) return RecordExcess::none;
        }
    }

private:
    static constexpr int kBatch = 64;  // some encodings copy each text

    bool has_entry() {
        if (entry_ < entries_) return true;
        int64_t values = 0;
        entry_ = value_ = 0;
        entries_ = parquet::ScanAllValues(kBatch, definitions_.data(), repetitions_.data(),
                                          reinterpret_cast<uint8_t*>(values_.data()), &values, reader_.get());
        return entries_ > 0;
    }

    // Returns the size of its text, if it has one.
    size_t take_entry() {
        const bool has_value = definitions_[entry_++] == full_definition_;
        return has_value && is_text_ ? values_[value_++].len : 0;
    }

    std::shared_ptr<parquet::ColumnReader> reader_;
    int16_t full_definition_ = reader_->descr()->max_definition_level();
    bool is_text_ = reader_->type() == parquet::Type::BYTE_ARRAY;
    std::array<int16_t, kBatch> definitions_{}, repetitions_{};
    std::array<parquet::ByteArray, kBatch> values_{};  // no other type is larger
    int64_t entries_ = 0, entry_ = 0, value_ = 0;
};

// It may miss an excess, since it does not count keys and escapes, but never sees one that is not there.
class RowGauge {
public:
    RowGauge(parquet::ParquetFileReader& file, const parquet::arrow::SchemaField& field) : file_(file) {
        if (!field.is_leaf()) add_leaves(field);
    }

    // Rows are asked for in rising order.
    RecordExcess excess_of(int64_t row) {
        while (!leaves_.empty() && next_row_ <= row) measure_to_next_excess(row);
        return row == next_row_ - 1 ? last_excess_ : RecordExcess::none;
    }

    // How many rows from the one last asked for are known to fit in kLongestRecord together.
    int64_t fitting_rows(int64_t row) const {
        const int64_t end = next_row_ - (last_excess_ == RecordExcess::none ? 0 : 1);
        return std::min(end - row, static_cast<int64_t>(kLongestRecord / largest_));
    }

private:
    void add_leaves(const parquet::arrow::SchemaField& field) {
        if (field.is_leaf()) leaves_.push_back(field.column_index);
        for (const parquet::arrow::SchemaField& child : field.children) add_leaves(child);
    }

    // Or to the end of the row group, so that its pages are freed before they are read again.
    void measure_to_next_excess(int64_t wanted) {
        if (next_row_ == group_end_) {
            const std::shared_ptr<parquet::RowGroupReader> group = file_.RowGroup(next_group_++);
            group_end_ += std::max<int64_t>(group->metadata()->num_rows(), 0);
            if (group_end_ <= wanted) {
                next_row_ = group_end_;
                return;
            }
            for (const int leaf : leaves_) gauges_.emplace_back(group->Column(leaf));
        }
        largest_ = 1;
        for (last_excess_ = RecordExcess::none; last_excess_ == RecordExcess::none && next_row_ < group_end_;
             ++next_row_) {
            RowSize size;
            for (LeafGauge& gauge : gauges_) {
                const RecordExcess excess = gauge.measure_row(size);
                if (last_excess_ == RecordExcess::none) last_excess_ = excess;
            }
            largest_ = std::max(largest_, size.bytes + size.entries * sizeof(int64_t));
        }
        if (next_row_ == group_end_) gauges_.clear();
    }

    parquet::ParquetFileReader& file_;
    std::vector<int> leaves_;
    std::vector<LeafGauge> gauges_;  // of the open row group
    int next_group_ = 0;
    int64_t next_row_ = 0, group_end_ = 0;
    size_t largest_ = 1;                             // in memory, of the rows last measured
    RecordExcess last_excess_ = RecordExcess::none;  // of the row before `next_row_`
};

}  // namespace llmc::arrow_tables
