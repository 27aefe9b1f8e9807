// Modified Gram-Schmidt on the rows of a matrix.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "llmc/cpu/sum.h"
#include "llmc/ops/orthonormalize.h"

namespace llmc::cpu {

inline double length_of(const float* row, int64_t size) {
    return std::sqrt(sum_of(size, [&](int64_t i) { return double{row[i]} * row[i]; }));
}

// Zeros stay zeros.
inline void normalize(float* row, int64_t size) {
    const double length = length_of(row, size);
    for (int64_t i = 0; length > 0 && i < size; ++i) row[i] = static_cast<float>(row[i] / length);
}

inline void orthonormalize(const Orthonormalize& op) {
    const int64_t rank = op.basis.rows, size = op.basis.cols;
    for (int pass = 0; pass < Orthonormalize::kPasses; ++pass) {
        parallel_rows(rank, size, [&](int64_t n) { normalize(row_of(op.basis, n), size); });
        for (int64_t n = 0; n < rank; ++n) {
            float* pivot = row_of(op.basis, n);
            if (length_of(pivot, size) < Orthonormalize::kLeastShare) {
                for (int64_t i = 0; i < size; ++i) pivot[i] = op.replacement(pass, n, i);
            }
            normalize(pivot, size);
            parallel_rows(rank - n - 1, size, [&](int64_t below) {
                float* row = row_of(op.basis, n + 1 + below);
                const float overlap = dot(row, pivot, size);
                for (int64_t i = 0; i < size; ++i) row[i] -= overlap * pivot[i];
            });
        }
    }
}

}  // namespace llmc::cpu
