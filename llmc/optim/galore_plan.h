// The shapes of GaLore's state and working memory. Arithmetic alone.
#pragma once

#include <algorithm>
#include <cstdint>

#include "llmc/parallel/shard_plan.h"

namespace llmc {

// A matrix is projected on its shorter side, and a square one on its inputs. The rank is at most that side.
struct Projection {
    Projection(const ParameterRow& matrix, int64_t asked_rank)
        : is_tall(matrix.rows >= matrix.cols),
          shorter(std::min(matrix.rows, matrix.cols)),
          longer(std::max(matrix.rows, matrix.cols)),
          rank(std::min(asked_rank, shorter)) {}

    int64_t basis_size() const { return rank * shorter; }
    int64_t low_rank_size() const { return rank * longer; }

    // These lay a matrix over the start of `memory`. The basis has a vector in each row.
    Tensor basis_in(const Tensor& memory) const { return memory.view(0, rank, shorter); }
    Tensor low_rank_in(const Tensor& memory) const {
        return is_tall ? memory.view(0, longer, rank) : memory.view(0, rank, longer);
    }
    Tensor whole_in(const Tensor& memory) const {
        return is_tall ? memory.view(0, longer, shorter) : memory.view(0, shorter, longer);
    }

    bool is_tall;
    int64_t shorter;
    int64_t longer;
    int64_t rank;
};

// The matrices take turns in these buffers. The sizes are in elements.
struct GaloreWork {
    GaloreWork(const ShardPlan& shards, int rank, DType precision) {
        for (const ParameterRow& row : shards.table().rows()) {
            if (row.role != Role::matrix) continue;
            const Projection projection(row, rank);
            whole = std::max(whole, row.size());
            low_rank = std::max(low_rank, projection.low_rank_size());
            if (shards.storage().offload.optimizer) basis = std::max(basis, projection.basis_size());
        }
        if (precision != DType::f32) narrow = whole;
    }

    int64_t bytes() const {
        return (whole + 2 * low_rank + basis) * size_of(DType::f32) + narrow * size_of(DType::bf16);
    }

    int64_t whole = 0;     // a gradient that is BF16 or offloaded, and then the direction
    int64_t narrow = 0;    // the direction for BF16 weights
    int64_t low_rank = 0;  // of each of two: the projected gradient, and Adam's step
    int64_t basis = 0;     // an offloaded one
};

}  // namespace llmc
