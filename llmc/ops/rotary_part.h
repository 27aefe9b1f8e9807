// Where the heads of queries, keys or values lie in the tensors of a Rotary op.
#pragma once

#include "llmc/core/numbers.h"
#include "llmc/ops/ops.h"

namespace llmc {

struct RotaryPart {
    int size;            // of a head
    int count;           // of heads in `projected`
    int copies;          // of each in `qkv`, side by side
    Tensor norm_weight;  // optional

    LLMC_HOST_DEVICE RotaryPart(const Rotary& op, Part part)
        : size(static_cast<int>(op.turns.cols)),
          count(part == kQuery ? op.heads : op.kv_heads),
          copies(op.heads / count),
          norm_weight(part == kQuery ? op.query_weight
                      : part == kKey ? op.key_weight
                                     : Tensor{}),
          first_projected_(part == kQuery ? 0 : op.heads + (part - kKey) * op.kv_heads),
          first_in_qkv_(part * op.heads) {}

    LLMC_HOST_DEVICE int projected_col(int head) const { return (first_projected_ + head) * size; }
    LLMC_HOST_DEVICE int qkv_col(int head) const { return (first_in_qkv_ + head * copies) * size; }

private:
    int first_projected_;
    int first_in_qkv_;
};

}  // namespace llmc
