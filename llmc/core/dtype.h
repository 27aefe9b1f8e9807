// Element types, and BF16 conversion on the host.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace llmc {

enum class DType { f32, bf16, i32, e4m3, e5m2, i8, u8 };

// Both sides of an FP8 matrix are multiples of this.
constexpr int kFp8Granule = 16;

constexpr bool is_fp8(DType dtype) { return dtype == DType::e4m3 || dtype == DType::e5m2; }
constexpr bool is_int8(DType dtype) { return dtype == DType::i8 || dtype == DType::u8; }

constexpr int64_t size_of(DType dtype) {
    return is_fp8(dtype) || is_int8(dtype) ? 1 : dtype == DType::bf16 ? 2 : 4;
}

constexpr const char* name_of(DType dtype) {
    if (is_fp8(dtype)) return "FP8";
    if (is_int8(dtype)) return "INT8";
    return dtype == DType::f32 ? "FP32" : dtype == DType::bf16 ? "BF16" : "INT32";
}

// BF16 is the upper half of a float.
inline float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Rounds to nearest, ties to even, as the GPU does.
inline uint16_t float_to_bf16(float value) {
    if (std::isnan(value)) return 0x7fff;
    const auto bits = std::bit_cast<uint32_t>(value);
    return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

// Rounds up with a probability that makes the result right on average. `unit` is uniform in [0, 1).
inline uint16_t stochastic_bf16(float value, float unit) {
    if (!std::isfinite(value)) return float_to_bf16(value);
    return static_cast<uint16_t>((std::bit_cast<uint32_t>(value) + static_cast<uint32_t>(unit * 65536)) >>
                                 16);
}

}  // namespace llmc
