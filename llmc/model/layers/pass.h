// What the layers work with during one forward or backward pass. A layer owns no memory: it is made for the
// pass, and fills in the arguments of ops.
#pragma once

#include <optional>

#include "llmc/comm/communicator.h"
#include "llmc/model/activations.h"
#include "llmc/model/cached_batch.h"
#include "llmc/model/fp8_weights.h"
#include "llmc/model/frozen_weights.h"
#include "llmc/model/parameters.h"
#include "llmc/model/positions.h"

namespace llmc {

// Megatron-LM's tensor parallelism: a rank has some of the heads, hidden units and vocabulary, and so
// computes one term of each branch's output. For a rank that is alone these do nothing.
struct TensorParallel {
    Communicator* ranks;
    int size;
    int index;

    // What the sum needs once, such as a bias, is added by the first rank.
    Tensor on_first_rank(const Tensor& addend) const { return index == 0 ? addend : Tensor{}; }
    void all_reduce(const Tensor& term) const {
        if (size > 1) ranks->run(Collective::all_reduce, Group::tensor, term);
    }
};

struct LoraPass {
    const FrozenWeights& base;
    const Parameters& adapter;
    float scale;  // 0 gives the base's results, by the arithmetic that a new adapter has
    float dropout = 0;
    const Fp8Scales* fp8 = nullptr;  // null unless the frozen matrices' GEMMs run in FP8

    // The rows of the embedding or the head that train.
    Tensor trained_rows(Param table) const {
        if (scale == 0) return base.untrained_rows(table);
        return adapter(table == Param::head ? Param::trained_head_rows : Param::trained_embedding_rows);
    }
};

struct ModelPass {
    Backend& backend;
    const ModelSpec& spec;
    const Parameters& weights;  // with an adapter, the base's
    const Activations& act;
    TensorParallel tensor_parallel;
    const Positions* positions;
    const Fp8Weights* fp8;     // null unless the blocks' GEMMs run in FP8
    const CachedBatch* cache;  // null except in generation
    std::optional<LoraPass> lora;

    const DeviceBatch& batch() const { return act.batch(); }
    // Whether backward needs the gradient of a block's input.
    bool trains_below(int layer) const {
        return layer > 0 || !lora || lora->adapter(Param::trained_embedding_rows);
    }
};

// Where a backward pass leaves its result. A frozen tensor has no gradient, so ops get an empty one.
struct GradientTarget {
    const Parameters& gradients;
    Tensor loss_scale;  // the weight of each target's loss: 1 / targets in the step, or one for each
    bool accumulate;    // false for a step's first micro-batch, which saves clearing the gradients
    bool overwrites_layers = false;  // even with `accumulate`, since each micro-batch's are taken away
};

// Where an op writes a GEMM's operand. In FP8 the op that makes an operand also quantizes it.
struct OperandBuffer {
    Tensor values;
    Fp8Matrix fp8;  // empty unless the GEMM runs in FP8

    GemmInput input() const { return fp8 ? GemmInput(fp8) : GemmInput(values); }
};

}  // namespace llmc
