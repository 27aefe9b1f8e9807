// The optimizer's moments in 8 bits, scaled by blocks as in Dettmers et al. (2022).
//
// A block of 128 values shares one FP32 scale, its largest magnitude. The levels are a power of the code, so
// they are dense near zero:
//   m = scale * sign(code) * (code / 127)^2     code in i8
//   v = scale * (code / 255)^4                  code in u8
#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <type_traits>

#include "llmc/core/dtype.h"
#include "llmc/core/numbers.h"

namespace llmc {

constexpr int64_t kMomentBlock = 128;

// Code is int8_t or uint8_t.
template <class Code>
struct MomentCodes {
    static constexpr bool kIsSigned = std::is_signed_v<Code>;
    static constexpr float kTop = kIsSigned ? 127 : 255;
    // Every level is then a normal FP32 number, so values that were decoded encode to the same codes.
    static constexpr float kLeastScale = 1e-25F;

    LLMC_HOST_DEVICE static float level(float code) {
        const float square = divide(code, kTop) * divide(code, kTop);
        return kIsSigned ? square : square * square;
    }

    LLMC_HOST_DEVICE static float decode(float code, float scale) {
        return copysignf(scale * level(code), code);
    }

    // A `unit` of 0.5 gives the nearest level. No positive v becomes 0, since the update divides by it.
    LLMC_HOST_DEVICE static float code_of(float value, float scale, float unit) {
        const float x = divide(fabsf(value), scale);
        const float root = kIsSigned ? square_root(x) : square_root(square_root(x));
        const float below = fabsf(value) < scale && root < 1 ? floorf(root * kTop) : kTop;
        const float low = level(below), high = level(below + 1);
        const float code = below < kTop && x - low > unit * (high - low) ? below + 1 : below;
        return kIsSigned ? copysignf(code, value) : code == 0 && value > 0 ? 1 : code;
    }
    static Code encode(float value, float scale, float unit) {
        return static_cast<Code>(code_of(value, scale, unit));
    }

    // Returns the block's scale. `unit_of(i)` rounds value i.
    template <class UnitOf>
    static float encode_block(std::span<const float> values, Code* codes, const UnitOf& unit_of) {
        float scale = kLeastScale;
        for (const float value : values) scale = std::abs(value) > scale ? std::abs(value) : scale;
        for (size_t i = 0; i < values.size(); ++i) codes[i] = encode(values[i], scale, unit_of(i));
        return scale;
    }

private:
    // A GPU takes its approximations, whose error is far below the distance between two levels.
#ifdef __CUDA_ARCH__
    __device__ static float divide(float a, float b) { return __fdividef(a, b); }
    __device__ static float square_root(float x) {
        asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
        return x;
    }
#else
    static float divide(float a, float b) { return a / b; }
    static float square_root(float x) { return std::sqrt(x); }
#endif
};

// For code that holds a DType, which is i8 or u8.
inline float decode_moment(DType dtype, float code, float scale) {
    return dtype == DType::i8 ? MomentCodes<int8_t>::decode(code, scale)
                              : MomentCodes<uint8_t>::decode(code, scale);
}

template <class UnitOf>
float encode_moments(DType dtype, std::span<const float> block, void* codes, const UnitOf& unit_of) {
    return dtype == DType::i8
               ? MomentCodes<int8_t>::encode_block(block, static_cast<int8_t*>(codes), unit_of)
               : MomentCodes<uint8_t>::encode_block(block, static_cast<uint8_t*>(codes), unit_of);
}

}  // namespace llmc
