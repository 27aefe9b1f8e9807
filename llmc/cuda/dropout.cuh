// Dropout in one pass, which also adds the residual or sums the columns.
// column_sums.cuh lays out the threads.
#pragma once

#include "llmc/cuda/column_sums.cuh"
#include "llmc/ops/ops.h"

namespace llmc::cuda {

template <class T, int kWidth>
struct DropoutTerm {
    Dropout op;

    __device__ Floats<kWidth> operator()(int64_t row, int64_t col) const {
        const int sequence = static_cast<int>(row) / op.seq_len,
                  position = static_cast<int>(row) % op.seq_len;
        const DropoutStream stream(op.mask, sequence);
        Floats<kWidth> values = load<kWidth>(elements<T>(op.x, row, col));
#pragma unroll
        for (int i = 0; i < kWidth; ++i) values[i] *= stream.factor(position, col + i, op.x.cols);
        if (op.residual.data) values += load<kWidth>(elements<T>(op.residual, row, col));
        store(elements<T>(op.out, row, col), values);
        return values;
    }
};

inline void dropout(const Queue& queue, const Dropout& op) {
    with_packs(op.x.dtype, op.x.cols, [&]<class T, int kWidth>() {
        sum_columns<kWidth>(queue, op.column_sums, op.x.rows, op.x.cols, DropoutTerm<T, kWidth>{op},
                            op.accumulate);
    });
}

}  // namespace llmc::cuda
