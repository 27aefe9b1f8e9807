// A matrix quantized to FP8, with one scale for the whole tensor.
//
// FP8 tensor cores take both operands K-major. Each matrix is in two GEMMs, summed over its columns in one
// and over its rows in the other, so it is written twice: as it is, and transposed.
#pragma once

#include <cmath>

#include "llmc/core/numbers.h"
#include "llmc/core/tensor.h"

namespace llmc {

// How a matrix is fitted into FP8's narrow range. Ops get it as a tensor of four FP32 values.
struct alignas(16) Fp8Scale {
    float inverse;  // of `factor`. cuBLASLt reads it
    float factor;   // a power of two. Values are multiplied by it before they are rounded
    float amax;     // quantizing raises it to the largest magnitude that it met, before the factor
    float padding;

    // Current scaling: it brings `amax` to between 128 and 256, which both types hold.
    LLMC_HOST_DEVICE static Fp8Scale fitting(float amax) {
        int exponent = 0;
        frexpf(fminf(fmaxf(amax, 0x1p-60F), 0x1p60F), &exponent);
        return {ldexpf(1, exponent - 8), ldexpf(1, 8 - exponent), amax};
    }
};
constexpr int64_t kFp8ScaleFloats = sizeof(Fp8Scale) / sizeof(float);

// With neither layout, it is an optional argument that was left out.
struct Fp8Matrix {
    Tensor values;      // (rows, cols)
    Tensor transposed;  // (cols, rows)
    Tensor scale;

    explicit operator bool() const { return values || transposed; }
    DType dtype() const { return values ? values.dtype : transposed.dtype; }
    int64_t rows() const { return values ? values.rows : transposed.cols; }
    int64_t cols() const { return values ? values.cols : transposed.rows; }
    int64_t bytes() const { return values.bytes() + transposed.bytes(); }
    Fp8Matrix flipped() const { return {transposed, values, scale}; }
    bool operator==(const Fp8Matrix&) const = default;
};

// An operand of a linear layer's GEMMs: a tensor in the backend's precision, or an FP8 matrix.
struct GemmInput : Tensor {
    Tensor transposed;  // these two only in FP8
    Tensor scale;

    GemmInput() = default;
    GemmInput(const Tensor& tensor) : Tensor(tensor) {}
    GemmInput(const Fp8Matrix& m) : Tensor(m.values), transposed(m.transposed), scale(m.scale) {}

    Fp8Matrix fp8() const { return {*this, transposed, scale}; }
    bool operator==(const GemmInput&) const = default;
};

}  // namespace llmc
