// One value for each parameter, in one allocation: the weights or their gradients.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "llmc/model/parameter_table.h"
#include "llmc/ops/backend.h"

namespace llmc {

// Gives a tensor's values in FP32 and our layout. It is asked for each row once, in the table's order.
using WeightSource = std::function<void(const ParameterRow& row, std::span<float> values)>;

// Of a whole tensor's `values`, moves those that a rank's `row` holds to the front, and returns them.
inline std::span<float> keep_slice(const ParameterRow& row, std::span<float> values) {
    if (row.size() == std::ssize(values)) return values;
    for (int64_t first = 0; first < row.size(); first += row.placement.run) {
        const int64_t from = row.placement.whole_index(first);
        if (from != first) std::copy_n(&values[from], row.placement.run, &values[first]);
    }
    return values.first(row.size());
}

class Parameters {
public:
    // With `layer_buffers`, the layers share that many buffers, and so values do not last.
    Parameters(Backend& backend, const ParameterTable& table, DType dtype, int layer_buffers = 0)
        : table_(&table),
          layer_buffers_(layer_buffers),
          all_(backend.allocate(dtype, 1, size_for(table, layer_buffers))) {}

    // For weights that never train, of which some may be BF16. They have no buckets, and `all` is empty.
    Parameters(Backend& backend, const ParameterTable& table, DType dtype, Bf16Tensors narrow)
        : table_(&table), layer_buffers_(0) {
        const std::vector<int64_t> offsets = byte_offsets(table, dtype, narrow);
        const OwnedTensor memory = backend.allocate(dtype, 1, offsets.back() / size_of(dtype));
        all_.memory = memory.memory;
        for (const ParameterRow& row : table.rows()) {
            placed_.push_back({static_cast<std::byte*>(memory.data) + offsets[placed_.size()],
                               type_of(row, dtype, narrow), row.rows, row.cols});
        }
    }

    static int64_t bytes_for(const ParameterTable& table, DType dtype, Bf16Tensors narrow) {
        return byte_offsets(table, dtype, narrow).back();
    }
    static int64_t size_for(const ParameterTable& table, int layer_buffers) {
        return table.extent() - shift_of(table, layer_buffers, static_cast<int>(table.buckets().size()));
    }

    const ParameterTable& table() const { return *table_; }
    const Tensor& all() const { return all_; }
    bool keeps_layers() const { return layer_buffers_ == 0; }

    Tensor bucket(int index) const { return starting_in(index, table_->buckets()[index]); }
    Tensor starting_in(int bucket, const Range& range) const {
        return all_.elements(range.first - shift_of(*table_, layer_buffers_, bucket), range.count);
    }

    Tensor operator[](const ParameterRow& row) const {
        if (!placed_.empty()) return placed_[table_->find(row.param, row.layer) - table_->rows().data()];
        return all_.view(row.offset - shift_of(*table_, layer_buffers_, row.bucket), row.rows, row.cols);
    }

    // With the tensors that continue it. Empty if the model has none, which tells an op to leave out a bias.
    Tensor operator()(Param param, int layer = kNoLayer) const {
        const ParameterRow* row = table_->find(param, layer);
        if (row == nullptr) return {};
        Tensor tensor = (*this)[*row];
        while (row != &table_->rows().back() && (++row)->continues_previous()) {
            row->role == Role::bias ? tensor.cols += row->cols : tensor.rows += row->rows;
        }
        return tensor;
    }

private:
    static DType type_of(const ParameterRow& row, DType dtype, Bf16Tensors narrow) {
        if (row.role == Role::matrix) return narrow.matrices ? DType::bf16 : dtype;
        return row.role == Role::embedding && row.has_vocab_rows() && narrow.vocab_tables ? DType::bf16
                                                                                          : dtype;
    }

    // Of each row, and of the end. A row keeps the gap that follows it in the table.
    static std::vector<int64_t> byte_offsets(const ParameterTable& table, DType dtype, Bf16Tensors narrow) {
        const std::vector<ParameterRow>& rows = table.rows();
        std::vector<int64_t> offsets{0};
        for (size_t i = 0; i < rows.size(); ++i) {
            const int64_t end = i + 1 < rows.size() ? rows[i + 1].offset : table.extent();
            offsets.push_back(offsets.back() +
                              (end - rows[i].offset) * size_of(type_of(rows[i], dtype, narrow)));
        }
        return offsets;
    }

    // How far before its place in the table a bucket lies.
    static int64_t shift_of(const ParameterTable& table, int layer_buffers, int bucket) {
        const int first = table.first_layer_bucket();
        if (layer_buffers == 0 || bucket < first) return 0;
        const int64_t layers = layers_of(table.spec(), table.mesh()).count, layer = bucket - first;
        const int64_t skipped =
            layer < layers ? layer - layer % layer_buffers : std::max<int64_t>(layers - layer_buffers, 0);
        return skipped * table.buckets()[first].count;
    }

    const ParameterTable* table_;
    int layer_buffers_;
    OwnedTensor all_;
    std::vector<Tensor> placed_;  // of each row, for weights that never train
};

}  // namespace llmc
