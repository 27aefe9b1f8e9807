// Integer helpers that host code and kernels share.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define LLMC_HOST_DEVICE __host__ __device__
#else
#define LLMC_HOST_DEVICE
#endif

namespace llmc {

template <class A, class B>
LLMC_HOST_DEVICE constexpr auto ceil_div(A value, B divisor) {
    return (value + divisor - 1) / divisor;
}

template <class A, class B>
LLMC_HOST_DEVICE constexpr auto round_up(A value, B multiple) {
    return ceil_div(value, multiple) * multiple;
}

}  // namespace llmc
