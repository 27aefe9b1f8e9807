// Which replica makes which of a rank's matrices orthogonal, for Muon. Arithmetic on the table alone.
//
// The matrices' directions lie in one buffer, of equal shares for the replicas. Within a share, those of one
// shape lie side by side, as a batch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "llmc/model/parameter_table.h"

namespace llmc {

struct MatrixBatch {
    int64_t offset;  // in the buffer
    int count;
    int64_t rows;
    int64_t cols;

    int64_t size() const { return count * rows * cols; }
    // A second copy, and two squares of each matrix's shorter side.
    int64_t work_size() const {
        const int64_t side = std::min(rows, cols);
        return size() + 2 * count * side * side;
    }
};

class MatrixPlan {
public:
    explicit MatrixPlan(const ParameterTable& table) : replicas_(table.mesh().replicas) {
        const std::vector<std::vector<const ParameterRow*>> hands = deal(table);
        for (int replica = 0; replica < replicas_; ++replica) {
            std::vector<MatrixBatch> batches = lay_out(hands[replica], replica);
            if (replica == table.mesh().replica()) own_batches_ = std::move(batches);
        }
        for (MatrixBatch& batch : own_batches_) batch.offset += table.mesh().replica() * share_;
    }

    int64_t buffer_size() const { return replicas_ * share_; }
    int64_t offset_of(const ParameterRow& matrix) const {
        const auto [replica, offset] = places_.at(matrix.offset);
        return replica * share_ + offset;
    }
    const std::vector<MatrixBatch>& own_batches() const { return own_batches_; }
    // Enough for any replica's.
    int64_t work_size() const { return work_size_; }

private:
    // Enough to fill a GPU. A longer batch would only take more working memory.
    static constexpr int64_t kLargestBatch = int64_t{1} << 26;

    static int64_t cost(const ParameterRow* row) { return row->size() * std::min(row->rows, row->cols); }

    // The costliest first, each to the replica that has the least so far.
    std::vector<std::vector<const ParameterRow*>> deal(const ParameterTable& table) const {
        std::vector<const ParameterRow*> matrices;
        for (const ParameterRow& row : table.rows()) {
            if (row.role == Role::matrix) matrices.push_back(&row);
        }
        std::ranges::stable_sort(matrices, std::greater(),
                                 [](const ParameterRow* row) { return std::pair(cost(row), row->rows); });
        std::vector<std::vector<const ParameterRow*>> hands(replicas_);
        std::vector<int64_t> loads(replicas_);
        for (const ParameterRow* matrix : matrices) {
            const auto least = std::ranges::min_element(loads);
            *least += cost(matrix);
            hands[least - loads.begin()].push_back(matrix);
        }
        return hands;
    }

    std::vector<MatrixBatch> lay_out(const std::vector<const ParameterRow*>& hand, int replica) {
        std::vector<MatrixBatch> batches;
        int64_t end = 0;
        for (const ParameterRow* matrix : hand) {
            const bool joins = !batches.empty() && batches.back().rows == matrix->rows &&
                               batches.back().cols == matrix->cols &&
                               batches.back().size() + matrix->size() <= kLargestBatch;
            if (!joins) {
                end = round_up(end, ParameterTable::kAlignment);
                batches.push_back({end, 0, matrix->rows, matrix->cols});
            }
            places_[matrix->offset] = {replica, end};
            end += matrix->size();
            ++batches.back().count;
            work_size_ = std::max(work_size_, batches.back().work_size());
        }
        share_ = std::max(share_, round_up(end, ParameterTable::kAlignment));
        return batches;
    }

    int replicas_;
    int64_t share_ = 0;
    int64_t work_size_ = 0;
    std::map<int64_t, std::pair<int, int64_t>>
        places_;  // by offset in the table: the replica, and where in its share
    std::vector<MatrixBatch> own_batches_;
};

}  // namespace llmc
