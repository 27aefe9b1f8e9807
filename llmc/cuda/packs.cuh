// Moving several neighbouring elements with one instruction. Memory holds BF16 or FP32; arithmetic is FP32.
#pragma once

#include <cuda_bf16.h>

#include <cstdint>
#include <type_traits>

#include "llmc/core/tensor.h"

namespace llmc::cuda {

using bf16 = __nv_bfloat16;

template <class T>
constexpr bool kIsBf16 = std::is_same_v<T, bf16>;

// The widest pack: 16 bytes of BF16.
constexpr int kWide = 8;

template <int kWidth>
struct Floats {
    static constexpr int kSize = kWidth;
    float values[kWidth];
    __device__ float& operator[](int i) { return values[i]; }
    __device__ float operator[](int i) const { return values[i]; }
    __device__ Floats& operator+=(const Floats& other) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) values[i] += other[i];
        return *this;
    }
    __device__ Floats operator+(float offset) const {
        Floats shifted;
#pragma unroll
        for (int i = 0; i < kWidth; ++i) shifted[i] = values[i] + offset;
        return shifted;
    }
    __device__ Floats operator*(float factor) const {
        Floats scaled;
#pragma unroll
        for (int i = 0; i < kWidth; ++i) scaled[i] = values[i] * factor;
        return scaled;
    }
};

template <int kWidth>
__device__ float dot(const Floats<kWidth>& a, const Floats<kWidth>& b) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sum += a[i] * b[i];
    return sum;
}

template <int kWidth>
__device__ float sum_of(const Floats<kWidth>& a) {
    float sum = a[0];
#pragma unroll
    for (int i = 1; i < kWidth; ++i) sum += a[i];
    return sum;
}

// Two values rounded to BF16, `low` at the lower address.
__device__ inline uint32_t pack_pair(float low, float high) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
}

// Arithmetic on such pairs, rounded once. Hopper only.
__device__ inline uint32_t add_pairs(uint32_t a, uint32_t b) {
    asm("add.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

__device__ inline uint32_t multiply_pairs(uint32_t a, uint32_t b) {
    // Before sm_90 there is only this form. Adding -0 changes nothing.
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000));
    return a;
}

// Elements as they lie in memory.
template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth < 16 ? sizeof(T) * kWidth : 16) Pack {
    using Word = std::conditional_t<sizeof(T) * kWidth == 2, uint16_t, uint32_t>;
    Word words[sizeof(T) * kWidth / sizeof(Word)];

    __device__ static Pack rounding(const Floats<kWidth>& floats) {
        Pack pack;
#pragma unroll
        for (int i = 0; i < kWidth; i += kIsBf16<T> ? 2 : 1) {
            if constexpr (!kIsBf16<T>) {
                pack.words[i] = __float_as_uint(floats[i]);
            } else {
                pack.words[i / 2] = static_cast<Word>(pack_pair(floats[i], floats[(i + 1) % kWidth]));
            }
        }
        return pack;
    }

    // The same values, opaque to the compiler, which then unpacks them again instead of keeping the floats
    // of an earlier use in twice as many registers.
    __device__ Pack reread() const {
        Pack copy = *this;
#pragma unroll
        for (Word& word : copy.words) asm volatile("" : "+r"(word));
        return copy;
    }

    __device__ Floats<kWidth> floats() const {
        Floats<kWidth> result;
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
            const uint32_t word = words[kIsBf16<T> ? i / 2 : i];
            result[i] = __uint_as_float(!kIsBf16<T> ? word : i % 2 == 0 ? word << 16 : word & 0xffff0000U);
        }
        return result;
    }
};

template <int kWidth, class T>
__device__ Pack<T, kWidth> load_pack(const T* address) {
    return *reinterpret_cast<const Pack<T, kWidth>*>(address);
}

template <int kWidth, class T>
__device__ void store_pack(T* address, const Pack<T, kWidth>& pack) {
    *reinterpret_cast<Pack<T, kWidth>*>(address) = pack;
}

template <int kWidth, class T>
__device__ Floats<kWidth> load(const T* address) {
    return load_pack<kWidth>(address).floats();
}

template <int kWidth, class T>
__device__ void store(T* address, const Floats<kWidth>& floats) {
    store_pack(address, Pack<T, kWidth>::rounding(floats));
}

// Kernels take tensors as the ops' structs hold them, and give them their type with this.
template <class T>
__device__ T* elements(const Tensor& tensor, int64_t row = 0, int64_t col = 0) {
    return static_cast<T*>(tensor.data) + row * tensor.cols + col;
}

// Calls `body.operator()<T>()` with the element type.
template <class Body>
void with_type(DType dtype, const Body& body) {
    dtype == DType::bf16 ? body.template operator()<bf16>() : body.template operator()<float>();
}

// Calls `body.operator()<T, kWidth>()` with the element type and the widest pack that divides `run_length`.
template <class Body>
void with_packs(DType dtype, int64_t run_length, const Body& body) {
    with_type(dtype, [&]<class T>() {
        run_length % kWide == 0 ? body.template operator()<T, kWide>() : body.template operator()<T, 1>();
    });
}

}  // namespace llmc::cuda
