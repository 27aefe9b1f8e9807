// AdamW over many ranges in one launch, with clipping and the rounding to BF16 in the same pass.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "llmc/core/random.h"
#include "llmc/cuda/packs.cuh"
#include "llmc/cuda/queue.cuh"
#include "llmc/ops/ops.h"

namespace llmc::cuda {

// The ranges travel as a kernel argument, which may be 4 KiB at most.
struct AdamBatch {
    static constexpr int kCapacity = 56;
    struct Range {
        void* weights;
        float* master;
        const float* gradients;
        float* m;
        float* v;
        int64_t count;
        int64_t first_index;
        float weight_decay;
        unsigned end_block;  // one past the last block that works on this range
    };
    Range ranges[kCapacity];
};

constexpr int kAdamThreads = 512;

// Rounds up with a probability equal to the part that is cut off, so small updates are kept on average.
__device__ inline float round_to_bf16_at_random(float value, uint64_t bits) {
    return __uint_as_float((__float_as_uint(value) + static_cast<uint16_t>(bits)) & 0xffff0000U);
}

// BF16 weights are the nearest to their master's, or without one rounded at random, by their `index`.
template <class T, int kWidth>
__device__ void store_weights(T* weights, float* master, Floats<kWidth> w, uint64_t key, int64_t index) {
    if (master) {
        store(master, w);
    } else if (kIsBf16<T>) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) w[i] = round_to_bf16_at_random(w[i], random_bits(key, index + i));
    }
    store(weights, w);
}

// A thread for each pack; no block spans two ranges.
template <class T, int kWidth>
__global__ void adamw_kernel(const __grid_constant__ AdamBatch batch, AdamW op) {
    await_previous_kernel();
    int index = 0;
#pragma unroll
    for (int stride = 32; stride > 0; stride /= 2) {
        const int skipped = index + stride;
        if (skipped < AdamBatch::kCapacity && blockIdx.x >= batch.ranges[skipped - 1].end_block)
            index = skipped;
    }
    const AdamBatch::Range& range = batch.ranges[index];
    const int64_t first_block = index > 0 ? batch.ranges[index - 1].end_block : 0;
    const int64_t at = (flat_thread() - first_block * kAdamThreads) * kWidth;
    if (at >= range.count) return;

    T* weights = static_cast<T*>(range.weights) + at;
    const Floats<kWidth> gradient = load<kWidth>(range.gradients + at) * op.gradient_scale;
    Floats<kWidth> m = load<kWidth>(range.m + at), v = load<kWidth>(range.v + at);
    Floats<kWidth> w = range.master ? load<kWidth>(range.master + at) : load<kWidth>(weights);
    const float m_scale = 1 / op.m_correction, v_scale = 1 / op.v_correction;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
        m[i] += (1 - op.beta1) * (gradient[i] - m[i]);
        v[i] += (1 - op.beta2) * (gradient[i] * gradient[i] - v[i]);
        const float direction = __fdividef(m[i] * m_scale, sqrtf(v[i] * v_scale) + op.epsilon);
        w[i] -= op.learning_rate * (direction + range.weight_decay * w[i]);
    }
    store(range.m + at, m);
    store(range.v + at, v);
    store_weights(weights, range.master ? range.master + at : nullptr, w, op.rounding_key,
                  range.first_index + at);
}

// All have one size.
inline bool take_packs_of_four(std::initializer_list<Tensor> tensors) {
    return tensors.begin()->size() % 4 == 0 && std::ranges::all_of(tensors, [](const Tensor& tensor) {
               return reinterpret_cast<uintptr_t>(tensor.data) % (4 * size_of(tensor.dtype)) == 0;
           });
}

inline void adamw(const Queue& queue, const AdamW& op) {
    const auto is_aligned = [](const AdamRange& range) {
        return take_packs_of_four({range.weights, range.master, range.gradients, range.m, range.v});
    };
    const int width = std::ranges::all_of(op.ranges, is_aligned) ? 4 : 1;
    for (size_t first = 0; first < op.ranges.size(); first += AdamBatch::kCapacity) {
        AdamBatch batch{};
        unsigned blocks = 0;
        for (size_t i = 0; i < AdamBatch::kCapacity; ++i) {
            const AdamRange range = first + i < op.ranges.size() ? op.ranges[first + i] : AdamRange{};
            blocks += ceil_div(range.weights.size(), kAdamThreads * width);
            batch.ranges[i] = {range.weights.data,  range.master.as<float>(), range.gradients.as<float>(),
                               range.m.as<float>(), range.v.as<float>(),      range.weights.size(),
                               range.first_index,   range.weight_decay,       blocks};
        }
        if (blocks == 0) continue;
        with_type(op.ranges[first].weights.dtype, [&]<class T>() {
            launch(queue, width == 4 ? adamw_kernel<T, 4> : adamw_kernel<T, 1>, {blocks, kAdamThreads}, batch,
                   op);
        });
    }
}

}  // namespace llmc::cuda
