// The QR step of subspace iteration, with its check and its cost.
#pragma once

#include <cassert>
#include <cstdint>

#include "llmc/core/random.h"
#include "llmc/ops/costs.h"

namespace llmc {

// Makes the rows orthonormal, each against those above it, by modified Gram-Schmidt. A row that is zero, or
// that those above it span, is replaced by a random one, so that the result always has full rank. The second
// pass is the first that such a row takes, and the third removes what rounding left.
struct Orthonormalize {
    static constexpr int kPasses = 3;
    // What is left of a row below this share of its length is mostly rounding errors.
    static constexpr float kLeastShare = 1e-5F;

    Tensor basis;  // FP32 (rank, length) with rank <= length, changed in place
    uint64_t key;  // of the replacements

    LLMC_HOST_DEVICE float replacement(int pass, int64_t row, int64_t col) const {
        return random_unit(random_bits(key, pass), row * basis.cols + col) - 0.5F;
    }
    bool operator==(const Orthonormalize&) const = default;
};

inline void check(const Orthonormalize& op) {
    assert(op.basis && op.basis.dtype == DType::f32 && op.basis.rows <= op.basis.cols);
}

inline OpCost cost_of(const Orthonormalize& op) { return {"orthonormalize", 0, 2 * op.basis.bytes()}; }

}  // namespace llmc
