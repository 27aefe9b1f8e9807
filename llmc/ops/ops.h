// The operations that a backend provides, each as a struct of arguments. An op is as big as its fused kernel.
//
// N is the number of rows (sequences * seq_len) and C the channels. Weights, activations and activation
// gradients have the backend's precision; parameter gradients and statistics are FP32. `d_x` is the loss's
// gradient for x. With `accumulate`, parameter gradients are added to, and otherwise overwritten.
//
// An op whose result feeds a GEMM can also quantize it: `out_fp8` is E4M3, and a gradient such as `d_x_fp8`
// E5M2. No op exists for a bias gradient. It is a column sum, left to an op that touches that matrix anyway.
//
// A CUDA graph replays ops with the arguments that it recorded, so a value that changes from step to step
// must be a tensor. Ops can be compared so that the CPU backend checks this.
#pragma once

#include <cstdint>

#include "llmc/core/tensor.h"
#include "llmc/ops/activation.h"
#include "llmc/ops/dropout_mask.h"
#include "llmc/ops/fp8_matrix.h"

namespace llmc {

// out[n] = scale * token_table[tokens[n] - first_token] + position_table[n % seq_len]
// The table may be a shard of the vocabulary. A token outside it adds nothing.
struct Embed {
    Tensor out;             // (N, C)
    Tensor tokens;          // N ids
    Tensor token_table;     // (padded vocabulary, C)
    Tensor position_table;  // optional (context, C)
    int seq_len;
    int first_token = 0;
    float scale = 1;
    Tensor positions;  // optional N ids, in place of n % seq_len
    bool operator==(const Embed&) const = default;
};

// Always adds to both tables.
struct EmbedBackward {
    Tensor d_token_table;
    Tensor d_position_table;  // optional
    Tensor d_out;
    Tensor tokens;
    Tensor rows_by_token;  // 0..N-1, stably sorted by token: a fixed order in which to sum without atomics
    int seq_len;
    int first_token = 0;
    float scale = 1;
    bool operator==(const EmbedBackward&) const = default;
};

// LayerNorm of each row: out = (x - mean) * rstd * (weight + weight_offset) + bias + residual.
// RMSNorm takes the mean to be 0.
struct Norm {
    Tensor out;    // (N, C)
    Tensor stats;  // (N, 2): mean and reciprocal standard deviation
    Tensor x;      // (N, C)
    Tensor weight;
    Tensor bias;  // optional
    bool is_rms = false;
    float epsilon = 1e-5F;
    Fp8Matrix out_fp8;  // optional, in place of `out`
    float weight_offset = 0;
    Tensor residual;  // optional (N, C)
    bool operator==(const Norm&) const = default;
};

// d_x = d_skip + the gradient through the norm. In a block, x also reaches the loss around the branch that
// starts with this norm; d_skip is that path's gradient, and so also the gradient of the branch's output.
struct NormBackward {
    Tensor d_x;
    Tensor d_weight;       // left out if the norm is frozen, and then so are the next two
    Tensor d_bias;         // optional
    Tensor d_branch_bias;  // optional: the column sums of d_skip
    Tensor d_out;          // may be d_x, if there is no d_skip
    Tensor d_skip;         // optional; may be d_x itself
    Tensor x;
    Tensor weight;
    Tensor stats;
    bool accumulate;
    bool is_rms = false;
    Fp8Matrix d_x_fp8;  // optional, beside d_x
    float weight_offset = 0;
    bool operator==(const NormBackward&) const = default;
};

// QK-norm and RoPE on the queries and keys in a `qkv` (see Attention), in place: each head, of size D, passes
// through an RMSNorm if there are weights for one, and is rotated by its position.
struct Rope {
    Tensor table;         // FP32 (at least seq_len, D): cosines, then sines. Channel i pairs with i + D / 2
    Tensor query_weight;  // optional: D values
    Tensor key_weight;    // with query_weight
    Tensor unnormed;      // with query_weight, (N, (heads + kv_heads) D): keeps q and k as they came
    int seq_len;
    int heads;
    int kv_heads;
    float epsilon;
    float weight_offset = 0;  // as in Norm
    Tensor positions;         // optional N ids: each row's row of the table, in place of n % seq_len
    bool operator==(const Rope&) const = default;
};

// Of row n, for an Embed or a Rope.
template <class Op, class Index>
LLMC_HOST_DEVICE Index position_of(const Op& op, Index n) {
    return op.positions.data != nullptr ? static_cast<const int32_t*>(op.positions.data)[n] : n % op.seq_len;
}

// LoRA's term of a GEMM, which is further depth of the same sum. It has the backend's precision.
struct LowRankTerm {
    Tensor left;   // (N, R)
    Tensor right;  // laid out as the weight is: (outputs, R) in Linear, and (R, inputs) in LinearInputGrad
    explicit operator bool() const { return bool(left); }
    bool operator==(const LowRankTerm&) const = default;
};

// What Linear does with y = x weight^T + bias.
enum class Epilogue {
    none,        // out = y
    residual,    // out = y + residual
    rope,        // out = rope(y)
    activation,  // out = activation(y), and pre_activation = y, or only its gate
};

// In this op and the next two, both inputs are FP8 or neither is.
struct Linear {
    Tensor out;        // (N, outputs), or half as wide with a gated activation
    GemmInput x;       // (N, inputs)
    GemmInput weight;  // (outputs, inputs)
    Tensor bias;       // optional
    Epilogue epilogue = Epilogue::none;
    Tensor residual;  // (N, outputs)
    Rope rope;
    Activation activation = Activation::none;
    Tensor pre_activation;            // like `out`
    Fp8Matrix out_fp8;                // optional with an activation and FP8 inputs. See Activate
    LowRankTerm low_rank;             // optional: adds left right^T to y
    bool weight_is_constant = false;  // no op of this pass writes it, so a kernel may read it early
    bool operator==(const Linear&) const = default;

    // With a gated activation: the GEMM alone, for the gate or for up. Each goes where Activate takes it.
    Linear half(bool is_up) const {
        const int64_t first = is_up ? out.cols : 0;
        const Tensor rows = weight.row_range(first, out.cols);
        return {.out = is_up ? out : pre_activation,
                .x = x,
                .weight = Fp8Matrix{rows, {}, weight.scale},
                .bias = bias.elements(first, out.cols),
                .low_rank = {low_rank.left, low_rank.right.row_range(first, out.cols)}};
    }
};

// d_x = d_out weight. If x = activation(pre_activation), the gradient goes on to d_pre_activation.
struct LinearInputGrad {
    Tensor d_x;        // (N, inputs). With an activation it is working space
    GemmInput d_out;   // (N, outputs)
    GemmInput weight;  // (outputs, inputs)
    Activation activation = Activation::none;
    Tensor pre_activation;         // as Linear left it
    Tensor x;                      // with a gated activation
    Tensor d_pre_activation;       // with a gated activation, of the gate and of up
    Tensor d_pre_activation_bias;  // optional: the column sums
    bool accumulate = false;
    Fp8Matrix d_pre_activation_fp8;  // optional with FP8 inputs, in place of d_pre_activation
    bool adds_to_d_x = false;
    LowRankTerm low_rank;  // optional: adds left right
    bool operator==(const LinearInputGrad&) const = default;
};

// d_weight = d_out^T x
struct LinearWeightGrad {
    Tensor d_weight;
    GemmInput d_out;
    GemmInput x;
    bool accumulate;
    Tensor d_bias;  // optional, and not in FP8: the column sums of d_out, where no other op has them
    bool operator==(const LinearWeightGrad&) const = default;
};

// out = activation(x), with the bits that Linear gave, so that recomputing changes no result. With a gated
// activation x is the gate, and `out` starts as up.
struct Activate {
    Tensor out;
    Tensor x;
    Activation activation;
    Fp8Matrix out_fp8;  // optional: beside a gated `out`, or else in its place. One layout may be left out
    bool operator==(const Activate&) const = default;
};

// x in either FP8 type. One layout may be left out.
struct Quantize {
    Fp8Matrix out;
    Tensor x;
    bool fits_scale = false;  // it first sets the scale, from x itself
    bool operator==(const Quantize&) const = default;
};

// out = x times the mask, plus `residual`. Given a gradient as x, it is its own backward.
struct Dropout {
    Tensor out;          // (N, C); may be x
    Tensor column_sums;  // optional: of out, for a bias's gradient
    Tensor x;
    Tensor residual;  // optional
    DropoutMask mask;
    int seq_len;
    bool accumulate;
    bool operator==(const Dropout&) const = default;
};

// Causal softmax(scale q k^T) v, for each sequence and head. With grouped-query attention there
// are fewer heads of keys and values than of queries, as the width of `qkv` shows.
struct Attention {
    Tensor out;          // (N, C)
    Tensor log_sum_exp;  // N * heads values, laid out (sequence, head, position): of each row's scaled scores
    Tensor qkv;          // (N, C + 2K): all heads' q, then their k, then their v
    int seq_len;
    int heads;
    DropoutMask dropout;  // of the weights
    Fp8Matrix out_fp8;    // optional, beside `out`
    // Optional, N ids: the first position that each row sees, for a sliding window or packed documents. It is
    // at most the row's own, and never falls within a sequence.
    Tensor first_keys;
    float scale = 0;  // 0: 1 / sqrt(head size)
    bool operator==(const Attention&) const = default;
};

struct AttentionBackward {
    Tensor d_qkv;       // (N, 3C): a shared head has a term for each query head, which RopeBackward adds up
    Tensor d_qkv_bias;  // optional: the column sums of d_qkv
    Tensor d_out;
    Tensor out;
    Tensor log_sum_exp;
    Tensor qkv;
    int seq_len;
    int heads;
    bool accumulate;
    DropoutMask dropout;
    Fp8Matrix d_qkv_fp8;  // optional, in place of d_qkv
    Tensor first_keys;
    float scale = 0;
    bool operator==(const AttentionBackward&) const = default;
};

// Takes the gradient of attention's input back to that of the QKV projection.
struct RopeBackward {
    Tensor d_projected;     // like `qkv`. If no head is shared, it may be d_qkv
    Tensor d_query_weight;  // if there is such a weight, and it is not frozen
    Tensor d_key_weight;
    Tensor d_qkv;  // as AttentionBackward leaves it
    Rope forward;
    bool accumulate;
    Fp8Matrix d_projected_fp8;  // optional, in place of d_projected
    Tensor d_bias;              // optional: the column sums of d_projected
    bool operator==(const RopeBackward&) const = default;
};

// The head, softmax and cross-entropy for a chunk of N rows; with d_x also the gradients of
// sum(loss_scale * losses). A row whose target is kNoTarget has loss 0 and no gradient.
struct Classifier {
    Tensor losses;      // N values
    Tensor d_x;         // optional (N, C)
    Tensor d_weight;    // optional with d_x
    Tensor logits;      // (N, padded vocabulary): working space, undefined afterwards
    Tensor x;           // (N, C)
    Tensor weight;      // (padded vocabulary, C)
    Tensor targets;     // N ids
    int vocab;          // the rows of `weight` from here on are padding, and get probability 0
    Tensor loss_scale;  // with d_x: one FP32 value, or one for each row
    bool accumulate;
    Tensor bias;            // optional: a value for each row of `weight`
    Tensor d_bias;          // optional with bias and d_weight
    Tensor trained_tokens;  // optional ids: d_weight has only their rows
    // Optional, for multi-token prediction: N ids and one FP32 value. The gradients are then for targets of
    // which that share is the second, and the losses stay those of the first.
    Tensor second_targets;
    Tensor second_share;

    // With these two, and all of d_weight, the gradients' GEMMs take FP8. Each row of the logits' gradient is
    // divided by 1 - p(target), and that row of x and of d_x multiplied by it. So the row spans -1 to 1
    // whatever its loss, and the target's value, which is the largest, has no rounding error. With second
    // targets the divisor is 1.
    Fp8Matrix weight_fp8;  // only its transpose
    Tensor fp8_work;       // E5M2, twice as many values as the logits
    static constexpr float kFp8Factor = 0x1p15F;
    static constexpr float kLeastOdds =
        0x1p-16F;  // against the target. A surer row is divided as if it had these
    Fp8Matrix d_logits_fp8(const Tensor& scale) const {
        return {fp8_work.view(0, logits.rows, logits.cols),
                fp8_work.view(logits.size(), logits.cols, logits.rows), scale};
    }

    bool operator==(const Classifier&) const = default;
};

// The next two are Megatron-LM's vocabulary-parallel cross-entropy, in which each rank has a shard of the
// logits.

// The log-sum-exp of a shard that is all padding.
constexpr float kEmptyShard = -1e30F;

// What the other shards need to know of this one: for each row, the log-sum-exp of its logits, and the
// target's logit, or 0 if the target lies elsewhere.
struct ShardSummary {
    Tensor summary;  // (N, 2)
    Tensor logits;   // (N, tokens in the shard)
    Tensor targets;
    int first_token;
    int vocab;
    bool operator==(const ShardSummary&) const = default;
};

// The losses, as Classifier gives them. With `loss_scale`, the logits turn into their gradient.
struct ShardLoss {
    Tensor losses;
    Tensor logits;
    Tensor summaries;  // (shards * N, 2)
    Tensor targets;
    int first_token;
    int vocab;
    Tensor loss_scale;  // optional: one FP32 value
    bool operator==(const ShardLoss&) const = default;
};

// total += x, element by element. `total` is FP32.
struct Add {
    Tensor total;
    Tensor x;
    bool operator==(const Add&) const = default;
};

// total = the sum of the values in x, or of their squares. For squares they may be BF16.
struct Sum {
    Tensor total;  // one FP32 value
    Tensor x;
    bool squares;
    bool accumulate;
    bool operator==(const Sum&) const = default;
};

// out = x, element by element, rounding to nearest where the type narrows.
struct Copy {
    Tensor out;
    Tensor x;
    bool operator==(const Copy&) const = default;
};

}  // namespace llmc
