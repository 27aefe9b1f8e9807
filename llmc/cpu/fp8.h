// FP8 on the CPU: the GPU's bytes and rounding, with FP32 arithmetic around them. It is for checking, not
// speed.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "llmc/core/fp8.h"
#include "llmc/cpu/attention.h"
#include "llmc/cpu/copy.h"
#include "llmc/cpu/linear.h"
#include "llmc/cpu/norm.h"
#include "llmc/ops/update_ops.h"

namespace llmc::cpu {

// An FP8 matrix's values in FP32: before they are rounded, or after they are read back.
class WideCopy {
public:
    explicit WideCopy(const Fp8Matrix& like) : rows_(like.rows()), values_(like.rows() * like.cols()) {}
    Tensor tensor() { return {values_.data(), DType::f32, rows_, std::ssize(values_) / rows_}; }

private:
    int64_t rows_;
    std::vector<float> values_;
};

inline Fp8Scale& scale_of(const Fp8Matrix& matrix) { return *static_cast<Fp8Scale*>(matrix.scale.data); }

inline void round_into(const Fp8Matrix& out, const Tensor& x, int64_t first_row = 0) {
    const Fp8Format format = fp8_format(out.dtype());
    Fp8Scale& scale = scale_of(out);
    std::vector<float> peaks(x.rows);
    parallel_rows(x.rows, x.cols, [&](int64_t row) {
        const float* values = row_of(x, row);
        float peak = 0;
        for (int64_t col = 0; col < x.cols; ++col) {
            peak = std::max(peak, std::abs(values[col]));
            const uint8_t code = format.encode(values[col] * scale.factor);
            if (out.values) out.values.as<uint8_t>()[(first_row + row) * x.cols + col] = code;
            if (out.transposed) out.transposed.as<uint8_t>()[col * out.rows() + first_row + row] = code;
        }
        peaks[row] = peak;
    });
    scale.peak = std::max(scale.peak, std::ranges::max(peaks));
}

inline WideCopy read_back(const Fp8Matrix& matrix) {
    std::array<float, 256> value_of{};
    for (int code = 0; code < 256; ++code)
        value_of[code] = fp8_format(matrix.dtype()).decode(code) * scale_of(matrix).inverse;
    WideCopy wide(matrix);
    const uint8_t* codes = matrix.values.as<uint8_t>();
    float* values = floats(wide.tensor());
    parallel_elements(matrix.values.size(), [&](int64_t i) { values[i] = value_of[codes[i]]; });
    return wide;
}

inline void quantize(const Quantize& op) {
    if (op.activation == Activation::none) return round_into(op.out, op.x);
    WideCopy out(op.out);
    op.activation == Activation::gelu ? gelu({out.tensor(), op.x}) : swiglu({out.tensor(), op.x});
    round_into(op.out, out.tensor());
}

inline void quantize_norm(const QuantizeNorm& op) {
    norm(op.norm);
    round_into(op.out, op.norm.out);
}

inline void quantize_norm_backward(const QuantizeNormBackward& op) {
    norm_backward(op.backward);
    round_into(op.d_x, op.backward.d_x);
}

inline void quantize_attention(const QuantizeAttention& op) {
    attention(op.attention);
    round_into(op.out, op.attention.out);
}

inline void quantize_attention_backward(const QuantizeAttentionBackward& op) {
    attention_backward(op.backward);
    round_into(op.d_qkv, op.backward.d_qkv);
}

inline void quantize_rotary_backward(const QuantizeRotaryBackward& op) {
    rotary_backward(op.backward);
    round_into(op.d_projected, op.backward.d_projected);
}

inline void fp8_product(const Fp8Product& op) {
    WideCopy a = read_back(op.a), b = read_back(op.b);
    const bool adds_in_place = op.addend.data == op.out.data;
    parallel_multiply(matrix(op.out), matrix(a.tensor()), matrix(b.tensor()).transposed(), adds_in_place);
    add_to_rows(op.out, op.bias, adds_in_place ? Tensor{} : op.addend);
    if (op.rotary) rotary(op.rotary, op.out);
}

inline void quantize_activation(const QuantizeActivation& op) {
    fp8_product(op.product);
    quantize({op.out, op.product.out, op.activation});
}

inline void quantize_gradient(const QuantizeGradient& op) {
    fp8_product(op.d_out);
    WideCopy wide(op.d_x);
    const Tensor d_x = wide.tensor();
    if (op.activation == Activation::gelu) {
        copy({.out = d_x, .x = op.d_out.out});
        gelu_backward(d_x, op.x);
    } else {
        swiglu_backward(d_x, op.d_out.out, op.x);
    }
    sum_columns_of(op.d_bias, d_x, op.accumulate);
    round_into(op.d_x, d_x);
}

inline void round_weights(std::span<const UpdateRange> ranges) {
    for (const UpdateRange& range : ranges) {
        const auto& [matrix, first_row] = range.rounded;
        if (!matrix.values) continue;
        round_into(matrix, range.weights.view(0, range.weights.size() / matrix.cols(), matrix.cols()),
                   first_row);
    }
}

}  // namespace llmc::cpu
