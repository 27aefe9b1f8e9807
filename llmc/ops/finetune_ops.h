// The ops that only fine-tuning needs, with their checks and costs. The notation is that of ops.h.
#pragma once

#include <algorithm>
#include <array>
#include <cassert>
#include <cstdint>

#include "llmc/core/format.h"
#include "llmc/core/nf4.h"
#include "llmc/ops/checks.h"
#include "llmc/ops/costs.h"
#include "llmc/ops/kernel_plan.h"

namespace llmc {

// out[n] = x[rows[n]], or zeros where that is negative.
struct Gather {
    Tensor out;
    Tensor x;
    Tensor rows;              // an id for each row of `out`
    bool accumulate = false;  // only in FP32
    bool operator==(const Gather&) const = default;
};

// Where the blocks (each some rows by `rank`) of a block-diagonal matrix lie: block i starts at row
// first_row[i] and column i * rank. Rows that no block has are zeros.
struct DiagonalBlocks {
    static constexpr int kMost = 3;
    int count = 0;
    int first_row[kMost] = {};
    int rows[kMost] = {};
    bool operator==(const DiagonalBlocks&) const = default;
};

// Makes one B for a linear layer from those of its LoRA parts.
struct BlockDiagonal {
    Tensor out;     // (outputs, count * rank)
    Tensor blocks;  // (the blocks' rows, rank): one below the other
    DiagonalBlocks layout;
    float scale;
    bool operator==(const BlockDiagonal&) const = default;
};

// Both gradients of h B^T, where B is as BlockDiagonal makes it from `blocks`. Their arithmetic is slight, so
// they share one pass over d_out.
struct LoraBackward {
    Tensor d_h;       // (N, count * rank)
    Tensor d_blocks;  // FP32
    Tensor d_out;     // (N, outputs)
    Tensor h;
    Tensor blocks;
    DiagonalBlocks layout;
    float scale;
    bool accumulate;
    Fp8Matrix d_out_fp8;  // optional: d_out quantized, without its transpose
    bool operator==(const LoraBackward&) const = default;
};

// Its kernel gives a block of threads this many of d_out's columns, and splits the rows while there are at
// most so many blocks.
constexpr int kLoraBlockCols = 512;
constexpr int kLoraMostBlocks = 512;

inline bool plan_fused_lora_backward(const LoraBackward& op) {
    const auto are_whole_packs = [](const auto& sizes) {
        return std::ranges::all_of(sizes, [](int64_t size) { return size % kVectorWidth == 0; });
    };
    return op.d_out.dtype == DType::bf16 && op.blocks.cols <= 32 &&
           are_whole_packs(std::array{op.blocks.cols, op.d_out.cols}) &&
           are_whole_packs(op.layout.first_row) && are_whole_packs(op.layout.rows);
}

// For the fused kernel's partial sums, or else for B and its gradient.
inline int64_t lora_scratch_bytes(int64_t rows, int64_t outputs, int rank) {
    const int64_t across = outputs / kLoraBlockCols + DiagonalBlocks::kMost,
                  width = std::min(round_up(rank, 16), 32);
    const int64_t partials =
        (across * round_up(rows, 16) + std::min(across * rows, across + kLoraMostBlocks) * kLoraBlockCols) *
        width;
    return std::max(partials, 2 * outputs * DiagonalBlocks::kMost * rank) * size_of(DType::f32) + kMiB;
}

// A frozen matrix, in the backend's precision.
struct Dequantize {
    Tensor out;
    Tensor codes;   // E4M3, or as ids the words of NF4 (see nf4.h)
    Tensor scales;  // an Fp8Scale, or one for each block of NF4
    bool operator==(const Dequantize&) const = default;
};

// DPO (Rafailov et al., 2023). An answer's reward is beta times the sum of reference_losses - losses over its
// rows, and a pair's loss is -log sigmoid(chosen reward - rejected reward).
struct PreferenceLoss {
    Tensor totals;       // 3 values, summed over the pairs: the loss, the margin, and 1 if that is positive
    Tensor row_weights;  // N values, written for the pairs' rows: loss_scale * d loss / d losses
    Tensor losses;       // N values
    Tensor reference_losses;
    Tensor pairs;       // ids: how many there are, and then each PreferencePair
    Tensor loss_scale;  // one FP32 value
    float beta;
    bool accumulate;
    bool operator==(const PreferenceLoss&) const = default;
};

inline void check(const Gather& op) {
    assert(is_matrix(op.out, op.x.dtype, op.rows.size(), op.x.cols) && op.rows.dtype == DType::i32);
    assert(op.out.data != op.x.data && (!op.accumulate || op.x.dtype == DType::f32));
}

inline void check(const BlockDiagonal& op) {
    assert(op.layout.count > 0 && op.layout.count <= DiagonalBlocks::kMost);
    assert(is_matrix(op.out, op.blocks.dtype, op.out.rows, op.layout.count * op.blocks.cols));
}

inline void check(const LoraBackward& op) {
    assert(is_matrix(op.h, op.d_out.dtype, op.d_out.rows, op.layout.count * op.blocks.cols) &&
           is_like(op.d_h, op.h));
    assert(op.blocks.dtype == op.h.dtype && is_gradient_of(op.d_blocks, op.blocks));
    assert(!op.d_out_fp8 || (op.d_out_fp8.dtype() == DType::e5m2 && !op.d_out_fp8.transposed &&
                             is_fp8_matrix(op.d_out_fp8, op.d_out.rows, op.d_out.cols)));
}

inline void check(const Dequantize& op) {
    assert(op.codes.dtype == DType::e4m3
               ? op.codes.size() == op.out.size() && is_vector(op.scales, DType::f32, kFp8ScaleFloats)
               : is_vector(op.codes, DType::i32, nf4_words(op.out.size())) &&
                     is_vector(op.scales, DType::f32, nf4_blocks(op.out.size())));
}

inline void check(const PreferenceLoss& op) {
    assert(is_vector(op.totals, DType::f32, 3) && is_vector(op.loss_scale, DType::f32, 1));
    assert(is_vector(op.row_weights, DType::f32, op.losses.size()) && op.pairs.dtype == DType::i32);
    assert(is_vector(op.reference_losses, DType::f32, op.losses.size()));
}

inline OpCost cost_of(const Gather& op) { return {"gather", 0, 2 * op.out.bytes()}; }
inline OpCost cost_of(const BlockDiagonal& op) {
    return {"block diagonal", 0, bytes_of({op.out, op.blocks})};
}
inline OpCost cost_of(const LoraBackward& op) {
    return {"lora backward", 2 * gemm_flops(op.h, op.blocks),
            bytes_of({op.d_out, op.h, op.d_h}) + op.d_out_fp8.bytes(), op.h.cols, op.d_out.cols};
}
inline OpCost cost_of(const Dequantize& op) {
    return {"dequantize", 0, bytes_of({op.out, op.codes, op.scales})};
}
inline OpCost cost_of(const PreferenceLoss& op) { return {"preference loss", 0, 3 * op.losses.bytes()}; }

}  // namespace llmc
