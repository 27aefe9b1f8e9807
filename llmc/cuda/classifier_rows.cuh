// Cross-entropy in BF16 without the row's maximum.
//
// Softmax may subtract any number from a row before it exponentiates. The usual one is the row's maximum,
// which is known only after a pass over the logits. We take the target's logit, so the GEMM's epilogue, or
// else a single pass, can write e = exp(logit - target's logit) and sum it to s. Then
//   loss = log(s)      d_logits = (e - s at the target) / s
// The subtraction changes one value in each row. The division moves out of the two gradient GEMMs, onto
// the rows of x and of d_x, which are far smaller than the logits.
#pragma once

#include "llmc/core/token_batch.h"
#include "llmc/cuda/math.cuh"
#include "llmc/cuda/reduce.cuh"
#include "llmc/ops/ops.h"

namespace llmc::cuda {

// The exponent is capped, which keeps e and 1/s far inside the range of a float. A row that comes near the
// cap has a loss of about 50, and is done again, slowly, around its true maximum.
constexpr float kExponentCap = 50;
constexpr float kGreatestTrustedSum = 0x1p71F;  // exp(49.2)

__device__ inline float loss_scale_of(const Classifier& op, int64_t row) {
    return elements<float>(op.loss_scale)[op.loss_scale.rows * op.loss_scale.cols > 1 ? row : 0];
}

// Without multi-token prediction its share is 0.
struct SecondTarget {
    int token = kNoTarget;
    float share = 0;

    __device__ SecondTarget(const Classifier& op, int64_t row) {
        if (op.second_targets.data == nullptr) return;
        token = elements<int>(op.second_targets)[row];
        share = *elements<float>(op.second_share);
    }
};

constexpr int kExponentialThreads = 512;

// Where no epilogue does it: a block turns one row of logits into e, and writes its target's logit and its
// sum.
static __global__ void __launch_bounds__(kExponentialThreads)
    exponentials_kernel(Classifier op, float* target_logits, float* sums) {
    await_previous_kernel();
    const int64_t row = gridDim.x - 1 - blockIdx.x;
    bf16* logits = elements<bf16>(op.logits, row);
    const float target_logit = load<1>(logits + max(elements<int>(op.targets)[row], 0))[0];
    __syncthreads();  // before that logit is overwritten
    float sum = 0;
#pragma unroll 4
    for (int col = threadIdx.x * kWide; col < op.logits.cols; col += kExponentialThreads * kWide) {
        Floats<kWide> values = load<kWide>(logits + col);
#pragma unroll
        for (int i = 0; i < kWide; ++i) {
            const float exponent = values[i] - target_logit;  // a NaN passes the comparison below
            values[i] =
                col + i < op.vocab ? exp_for<bf16>(exponent > kExponentCap ? kExponentCap : exponent) : 0;
        }
        sum += sum_of(values);
        if (op.d_x.data != nullptr) store(logits + col, values);
    }
    sum = block_sum(sum);
    if (threadIdx.x != 0) return;
    target_logits[row] = target_logit;
    sums[row] = sum;
}

// The kernels below give each row a warp, and synchronise nothing else.

__device__ inline float logit_of(const Classifier& op, int64_t row, int token) {
    float sum = 0;
#pragma unroll 4
    for (int col = lane_id() * kWide; col < op.x.cols; col += 32 * kWide) {
        sum += dot(load<kWide>(elements<bf16>(op.x, row, col)),
                   load<kWide>(elements<bf16>(op.weight, token, col)));
    }
    return warp_sum(sum);
}

__device__ inline void scale_row(const Tensor& out, const Tensor& in, int64_t row, float factor) {
#pragma unroll 4
    for (int col = lane_id() * kWide; col < in.cols; col += 32 * kWide) {
        store(elements<bf16>(out, row, col), load<kWide>(elements<bf16>(in, row, col)) * factor);
    }
}

static __global__ void target_logits_kernel(Classifier op, float* target_logits) {
    await_previous_kernel();
    const int64_t row = flat_thread() / 32;
    if (row >= op.x.rows) return;
    const float logit = logit_of(op, row, max(elements<int>(op.targets)[row], 0));
    if (lane_id() == 0) target_logits[row] = logit;
}

struct RowScales {
    float* factors;      // loss_scale / s
    Tensor x;            // x times them
    float* fp8_factors;  // these two in FP8: what quantizing multiplies each row of e by, and its scale
    Fp8Scale* fp8_scale;
};

// partials (tiles, rows): the sums of e over tiles of columns
static __global__ void finish_rows_kernel(Classifier op, const float* target_logits, const float* partials,
                                          int tiles, RowScales scaled) {
    await_previous_kernel();
    const int64_t row = flat_thread() / 32;
    if (row >= op.x.rows) return;
    const int target = elements<int>(op.targets)[row];
    bf16* e = elements<bf16>(op.logits, row);
    float sum = 0;
#pragma unroll 8
    for (int tile = lane_id(); tile < tiles; tile += 32) sum += partials[tile * op.x.rows + row];
    sum = warp_sum(sum);

    float excess = 0;  // of what was subtracted, over the target's logit
    if (target != kNoTarget && sum > kGreatestTrustedSum) {
        float top = -INFINITY;
#pragma unroll 4
        for (int token = 0; token < op.vocab; ++token) top = fmaxf(top, logit_of(op, row, token));
        excess = top - target_logits[row];
        sum = 0;
        for (int token = 0; token < op.vocab; ++token) {
            const float value = expf(logit_of(op, row, token) - top);
            sum += value;
            if (lane_id() == 0) e[token] = value;
        }
    }
    if (lane_id() == 0) elements<float>(op.losses)[row] = target == kNoTarget ? 0 : excess + logf(sum);
    if (op.d_x.data == nullptr) return;

    const bool in_fp8 = op.fp8_work.data != nullptr;
    const SecondTarget second(op, row);
    const float others = sum - expf(-excess);
    const float divisor = !in_fp8                     ? 1
                          : second.token != kNoTarget ? sum
                                                      : fmaxf(others, Classifier::kLeastOdds);
    const float factor = target == kNoTarget ? 0 : loss_scale_of(op, row) * divisor / sum;
    if (op.d_weight.data != nullptr) scale_row(scaled.x, op.x, row, factor);
    if (lane_id() != 0) return;
    scaled.factors[row] = factor;
    const float moved = second.token == target ? 0 : second.share * sum;
    if (target != kNoTarget) e[target] = moved - others;
    if (target != kNoTarget && moved > 0) e[second.token] = static_cast<float>(e[second.token]) - moved;
    if (!in_fp8) return;
    scaled.fp8_factors[row] = target == kNoTarget ? 0 : Classifier::kFp8Factor / divisor;
    if (row == 0) *scaled.fp8_scale = {1 / Classifier::kFp8Factor, Classifier::kFp8Factor};
}

static __global__ void scale_rows_kernel(Tensor matrix, const float* factors) {
    await_previous_kernel();
    const int64_t row = flat_thread() / 32;
    if (row < matrix.rows) scale_row(matrix, matrix, row, factors[row]);
}

}  // namespace llmc::cuda
