// A loop that calls std::exp cannot be vectorised, so e^x is written out here.
#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

namespace llmc {

// Within 2e-7 of e^x, relatively. It gives 0 below -87 and e^88 above 88, and NaN stays NaN.
inline float exponential(float x) {
    const float bounded = x > 88 ? 88 : x;
    // e^x = 2^n e^r with n whole and |r| <= ln(2) / 2. Adding kShift rounds n into the sum's lowest bits.
    constexpr float kShift = 0x1.8p23F;
    const float shifted = bounded * 1.44269504F + kShift;
    const float n = shifted - kShift;
    const float r = bounded - n * 0.693359375F + n * 2.12194440e-4F;  // ln 2 in two parts; the first is exact
    float series = 1.0F / 5040;
#pragma GCC unroll 7
    for (const float coefficient : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
        series = series * r + coefficient;
    }
    const auto two_to_n = std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
    return x < -87 ? 0 : series * two_to_n;
}

}  // namespace llmc
