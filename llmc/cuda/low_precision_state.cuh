// Gradients and moments that are stored in fewer bits than FP32. The arithmetic on them stays FP32.
//
// A thread owns a pack of 8 values, so the 16 lanes of half a warp own a block of 8-bit codes, and find its
// scale by shuffles. Nothing else is shared.
#pragma once

#include "llmc/core/random.h"
#include "llmc/cuda/reduce.cuh"
#include "llmc/ops/moment_codes.h"
#include "llmc/ops/update_ops.h"

namespace llmc::cuda {

// A thread's place in a range of any length and alignment. Past the end it reads zeros and writes nothing.
struct PackAt {
    int64_t first;
    int count;  // 0 to kWide

    __device__ static PackAt of_thread(int64_t thread, int64_t size) {
        return {thread * kWide,
                static_cast<int>(max(int64_t{0}, min(size - thread * kWide, int64_t{kWide})))};
    }

    template <class T>
    struct alignas(sizeof(T) * kWide < 16 ? sizeof(T) * kWide : 16) Elements {
        T values[kWide];
    };

    template <class T>
    __device__ bool is_whole(const T* array) const {
        return count == kWide && reinterpret_cast<uintptr_t>(array) % alignof(Elements<T>) == 0;
    }

    template <class T>
    __device__ Floats<kWide> read(const void* memory) const {
        const T* array = static_cast<const T*>(memory);
        Floats<kWide> result;
        if (is_whole(array)) {
            const Elements<T> pack = *reinterpret_cast<const Elements<T>*>(array + first);
#pragma unroll
            for (int i = 0; i < kWide; ++i) result[i] = static_cast<float>(pack.values[i]);
        } else {
#pragma unroll
            for (int i = 0; i < kWide; ++i) result[i] = i < count ? static_cast<float>(array[first + i]) : 0;
        }
        return result;
    }
    __device__ Floats<kWide> read(const void* memory, DType dtype) const {
        return dtype == DType::bf16 ? read<bf16>(memory) : read<float>(memory);
    }

    template <class T>
    __device__ void write(void* memory, const Floats<kWide>& floats) const {
        T* array = static_cast<T*>(memory);
        Elements<T> pack;
#pragma unroll
        for (int i = 0; i < kWide; ++i) pack.values[i] = static_cast<T>(floats[i]);
        if (is_whole(array)) {
            *reinterpret_cast<Elements<T>*>(array + first) = pack;
        } else {
#pragma unroll
            for (int i = 0; i < kWide; ++i) {
                if (i < count) array[first + i] = pack.values[i];
            }
        }
    }
};

// The CPU's stochastic_bf16, for 16 random bits. The result is exact in BF16.
__device__ inline float round_stochastically(float value, uint16_t bits) {
    return isfinite(value) ? __uint_as_float((__float_as_uint(value) + bits) & 0xffff0000U) : value;
}

// Each element's random bits. The lowest 16 round its weight, and 24 each its two moments.
struct RoundingBits {
    static constexpr int kOfM = 16, kOfV = 40;
    uint64_t values[kWide];

    __device__ RoundingBits(uint64_t key, int64_t first_index) {
#pragma unroll
        for (int i = 0; i < kWide; ++i) values[i] = random_bits(key, first_index + i);
    }
};

// One of a range's moments. Code is int8_t for m and uint8_t for v.
template <class Code>
struct StoredMoment {
    void* values;
    float* scales;
    DType dtype;

    __device__ Floats<kWide> read(const PackAt& at) const {
        if (scales == nullptr) return at.read(values, dtype);
        Floats<kWide> moment = at.read<Code>(values);
        const float scale = at.count > 0 ? scales[at.first / kMomentBlock] : 0;
#pragma unroll
        for (int i = 0; i < kWide; ++i) moment[i] = MomentCodes<Code>::decode(moment[i], scale);
        return moment;
    }

    // All lanes of a warp call it.
    __device__ void write(const PackAt& at, Floats<kWide> moment, const RoundingBits& bits) const {
        constexpr int kShift = MomentCodes<Code>::kIsSigned ? RoundingBits::kOfM : RoundingBits::kOfV;
        if (dtype == DType::f32) return at.write<float>(values, moment);
        if (dtype == DType::bf16) {
#pragma unroll
            for (int i = 0; i < kWide; ++i)
                moment[i] =
                    round_stochastically(moment[i], static_cast<uint16_t>(bits.values[i] >> (kShift + 8)));
            return at.write<bf16>(values, moment);
        }
        float scale = MomentCodes<Code>::kLeastScale;
#pragma unroll
        for (int i = 0; i < kWide; ++i) scale = fmaxf(scale, fabsf(moment[i]));
        scale = warp_max<kMomentBlock / kWide>(scale);
#pragma unroll
        for (int i = 0; i < kWide; ++i) {
            const float unit =
                static_cast<float>(static_cast<uint32_t>(bits.values[i] >> kShift) & 0xffffff) * 0x1p-24F;
            moment[i] = MomentCodes<Code>::code_of(moment[i], scale, unit);
        }
        at.write<Code>(values, moment);
        if (at.count > 0 && at.first % kMomentBlock == 0) scales[at.first / kMomentBlock] = scale;
    }
};

static __global__ void round_gradient_kernel(RoundGradient op) {
    await_previous_kernel();
    const PackAt at = PackAt::of_thread(flat_thread(), op.x.rows * op.x.cols);
    Floats<kWide> sum = at.read(op.x.data, op.x.dtype);
    if (op.accumulate) sum += at.read<bf16>(op.total.data);
    const RoundingBits bits(*elements<uint64_t>(op.key), op.first_index + at.first);
#pragma unroll
    for (int i = 0; i < kWide; ++i)
        sum[i] = round_stochastically(sum[i], static_cast<uint16_t>(bits.values[i] >> 48));
    at.write<bf16>(op.total.data, sum);
}

inline void round_gradient(const Queue& queue, const RoundGradient& op) {
    launch(queue, round_gradient_kernel, flat_grid(ceil_div(op.x.size(), kWide)), op);
}

}  // namespace llmc::cuda
