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
#include "llmc/cpu/matrix.h"
#include "llmc/cpu/parallel.h"
#include "llmc/ops/update_ops.h"

namespace llmc::cpu {

inline Fp8Scale& scale_of(const Fp8Matrix& matrix) { return *static_cast<Fp8Scale*>(matrix.scale.data); }

// `out` is optional.
inline void quantize(const Fp8Matrix& out, const Tensor& x, int64_t first_row = 0) {
    if (!out) return;
    const Fp8Format format = fp8_format(out.dtype());
    Fp8Scale& scale = scale_of(out);
    std::vector<float> row_amax(x.rows);
    parallel_rows(x.rows, x.cols, [&](int64_t row) {
        const float* values = row_of(x, row);
        float amax = 0;
        for (int64_t col = 0; col < x.cols; ++col) {
            amax = std::max(amax, std::abs(values[col]));
            const uint8_t code = format.encode(values[col] * scale.factor);
            if (out.values) out.values.as<uint8_t>()[(first_row + row) * x.cols + col] = code;
            if (out.transposed) out.transposed.as<uint8_t>()[col * out.rows() + first_row + row] = code;
        }
        row_amax[row] = amax;
    });
    scale.amax = std::max(scale.amax, std::ranges::max(row_amax));
}

inline void quantize(const Quantize& op) {
    if (op.fits_scale) {
        const std::span<const float> values(floats(op.x), op.x.size());
        scale_of(op.out) =
            Fp8Scale::fitting(std::abs(std::ranges::max(values, {}, [](float x) { return std::abs(x); })));
    }
    quantize(op.out, op.x);
}

// A GEMM's input as FP32 values: itself, or a dequantized copy of the layout that the GPU would read.
class Dequantized {
public:
    explicit Dequantized(const GemmInput& input, bool reads_transpose = false) {
        if (!is_fp8(input.dtype)) {
            matrix = cpu::matrix(input);
            return;
        }
        const Tensor& layout = reads_transpose ? input.transposed : input;
        const std::array<float, 256> value_of = fp8_format(input.dtype).values(scale_of(input.fp8()).inverse);
        values_.resize(layout.size());
        const uint8_t* codes = layout.as<uint8_t>();
        parallel_elements(layout.size(), [&](int64_t i) { values_[i] = value_of[codes[i]]; });
        matrix = cpu::matrix({values_.data(), DType::f32, layout.rows, layout.cols});
        if (reads_transpose) matrix = matrix.transposed();
    }

    Matrix matrix{};  // of the input's shape

private:
    std::vector<float> values_;
};

inline void quantize_weights(std::span<const UpdateRange> ranges) {
    for (const UpdateRange& range : ranges) {
        const auto& [matrix, first_row] = range.quantized;
        if (!matrix) continue;
        quantize(matrix, range.weights.view(0, range.weights.size() / matrix.cols(), matrix.cols()),
                 first_row);
    }
}

}  // namespace llmc::cpu
