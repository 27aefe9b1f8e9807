// The head, softmax and cross-entropy. The gradient of the logits is softmax - one_hot(target), which takes
// their place in memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "llmc/core/token_batch.h"
#include "llmc/cpu/linear.h"
#include "llmc/cpu/softmax.h"
#include "llmc/ops/ops.h"

namespace llmc::cpu {

inline void head_gradient(const Classifier& op, Operands operands) {
    if (!op.trained_tokens)
        return linear_weight_grad({op.d_weight, op.logits, op.x, op.accumulate, op.d_bias}, operands);
    const int64_t tokens = op.trained_tokens.size();
    std::vector<float> columns(op.x.rows * tokens);
    for (int64_t i = 0; i < std::ssize(columns); ++i)
        columns[i] = row_of(op.logits, i / tokens)[op.trained_tokens.as<int32_t>()[i % tokens]];
    linear_weight_grad(
        {op.d_weight, Tensor{columns.data(), DType::f32, op.x.rows, tokens}, op.x, op.accumulate}, operands);
}

// `factors` undo what each row of the logits' gradient was divided by.
inline void fp8_head_gradients(const Classifier& op, const std::vector<float>& factors, Operands operands) {
    const auto scale_rows = [&](const Tensor& out, const Tensor& in) {
        parallel_elements(in.size(),
                          [&](int64_t i) { floats(out)[i] = floats(in)[i] * factors[i / in.cols]; });
    };
    Fp8Scale of_logits{1 / Classifier::kFp8Factor, Classifier::kFp8Factor}, of_x{};
    std::vector<uint8_t> codes(op.x.size());
    const Fp8Matrix d_logits = op.d_logits_fp8({&of_logits, DType::f32, 1, kFp8ScaleFloats});
    const Fp8Matrix x{
        {}, {codes.data(), DType::e4m3, op.x.cols, op.x.rows}, {&of_x, DType::f32, 1, kFp8ScaleFloats}};
    quantize(d_logits, op.logits);
    scale_rows(op.d_x, op.x);
    quantize({.out = x, .x = op.d_x, .fits_scale = true});
    const auto transpose_of = [](const Fp8Matrix& matrix) { return Dequantized(matrix.flipped()); };
    gemm(operands, matrix(op.d_weight), transpose_of(d_logits).matrix, transpose_of(x).matrix.transposed(),
         op.accumulate);
    gemm(operands, matrix(op.d_x), Dequantized(d_logits).matrix,
         transpose_of(op.weight_fp8).matrix.transposed(), false);
    scale_rows(op.d_x, op.d_x);
}

inline void classifier(const Classifier& op, Operands operands) {
    linear({.out = op.logits, .x = op.x, .weight = op.weight, .bias = op.bias}, operands);
    std::vector<float> factors(op.weight_fp8 ? op.x.rows : 0);
    parallel_rows(op.logits.rows, op.logits.cols, [&](int64_t n) {
        float* row = row_of(op.logits, n);
        float& loss = floats(op.losses)[n];
        const int32_t target = op.targets.as<int32_t>()[n];
        if (target == kNoTarget) {
            loss = 0;
            std::fill_n(row, op.logits.cols, 0.0F);
            return;
        }
        const float target_logit = row[target];
        loss = static_cast<float>(softmax(row, op.vocab, 1) - target_logit);
        if (!op.d_x) return;
        float scale = floats(op.loss_scale)[op.loss_scale.size() > 1 ? n : 0];
        if (op.weight_fp8) {
            const float divisor =
                op.second_targets ? 1 : std::max(1 - row[target], Classifier::kLeastOdds * row[target]);
            factors[n] = scale * divisor;
            scale = 1 / divisor;
        }
        const float share = op.second_targets ? *floats(op.second_share) : 0;
        row[target] -= 1 - share;
        if (op.second_targets) row[op.second_targets.as<int32_t>()[n]] -= share;
        for (int64_t id = 0; id < op.vocab; ++id) row[id] *= scale;
        std::fill(row + op.vocab, row + op.logits.cols, 0.0F);
    });
    if (!op.d_x) return;
    if (op.weight_fp8) return fp8_head_gradients(op, factors, operands);
    if (op.d_weight) head_gradient(op, operands);
    linear_input_grad({op.d_x, op.logits, op.weight}, operands);
}

}  // namespace llmc::cpu
