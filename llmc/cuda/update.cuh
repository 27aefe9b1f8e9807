// What the optimizers' kernels share: one launch takes many ranges of parameters, and no block spans two.
//
// A Rule has `apply(parameters, step)`, which updates one thread's pack.
#pragma once

#include <algorithm>
#include <span>

#include "llmc/core/random.h"
#include "llmc/cuda/fp8_patch.cuh"
#include "llmc/cuda/low_precision_state.cuh"

namespace llmc::cuda {

constexpr int kUpdateThreads = 256;

// An UpdateRange in few bytes.
struct PackedRange {
    void* weights;
    float* master;
    const void* gradients;
    void* m;
    void* v_or_direction;
    float* m_scales;
    float* v_scales;
    DType gradient_type;
    DType moment_type;
    int64_t count;
    int64_t first_index;
    float weight_decay;
    float shape_factor;
    uint8_t* codes;  // the FP8 copy, from this range's first row on
    uint8_t* transposed_codes;
    void* scale;
    int cols;
    int whole_rows;

    static PackedRange of(const UpdateRange& range) {
        const auto& [matrix, first_row] = range.quantized;
        return {range.weights.data,
                range.master.as<float>(),
                range.gradients.data,
                range.m.data,
                range.direction ? range.direction.data : range.v.data,
                range.m_scales.as<float>(),
                range.v_scales.as<float>(),
                range.gradients.dtype,
                range.m.dtype,
                range.weights.size(),
                range.first_index,
                range.weight_decay,
                range.shape_factor,
                matrix.values.as<uint8_t>() + first_row * matrix.cols(),
                matrix.transposed.as<uint8_t>() + first_row,
                matrix.scale.data,
                static_cast<int>(matrix.cols()),
                static_cast<int>(matrix.rows())};
    }

    __host__ __device__ Extent extent() const { return {count / cols, cols}; }
    bool is_low_precision() const { return gradient_type != DType::f32 || moment_type != DType::f32; }
};

// A rule reads and writes one thread's parameters through one of the next two. T is the weights' type.
// BF16 weights are the nearest to their master's. Without one, they are rounded stochastically, so that small
// updates are kept on average.

// With FP32 gradients and moments, in whole and aligned packs.
template <class T, int kWidth>
struct PlainParameters {
    using Values = Floats<kWidth>;
    const PackedRange& range;
    int64_t at;
    uint64_t key;

    __device__ Values gradient() const {
        return load<kWidth>(static_cast<const float*>(range.gradients) + at);
    }
    __device__ Values m() const { return load<kWidth>(static_cast<float*>(range.m) + at); }
    __device__ Values v() const { return load<kWidth>(static_cast<float*>(range.v_or_direction) + at); }
    __device__ Values direction() const { return load<kWidth>(static_cast<T*>(range.v_or_direction) + at); }
    __device__ Values weights() const {
        return range.master ? load<kWidth>(range.master + at)
                            : load<kWidth>(static_cast<T*>(range.weights) + at);
    }

    __device__ void set_m(const Values& values) const { store(static_cast<float*>(range.m) + at, values); }
    __device__ void set_v(const Values& values) const {
        store(static_cast<float*>(range.v_or_direction) + at, values);
    }
    __device__ void set_direction(const Values& values) const {
        store(static_cast<T*>(range.v_or_direction) + at, values);
    }
    // Returns what it stored.
    __device__ Pack<T, kWidth> set_weights(Values w) const {
        if (range.master) {
            store(range.master + at, w);
        } else if (kIsBf16<T>) {
#pragma unroll
            for (int i = 0; i < kWidth; ++i)
                w[i] = round_stochastically(
                    w[i], static_cast<uint16_t>(random_bits(key, range.first_index + at + i)));
        }
        const auto stored = Pack<T, kWidth>::rounding(w);
        store_pack(static_cast<T*>(range.weights) + at, stored);
        return stored;
    }
};

// With gradients or moments in fewer bits.
template <class T>
struct LowPrecisionParameters {
    using Values = Floats<kWide>;
    const PackedRange& range;
    PackAt at;
    RoundingBits bits;

    __device__ StoredMoment<int8_t> stored_m() const { return {range.m, range.m_scales, range.moment_type}; }
    __device__ StoredMoment<uint8_t> stored_v() const {
        return {range.v_or_direction, range.v_scales, range.moment_type};
    }

    __device__ Values gradient() const { return at.read(range.gradients, range.gradient_type); }
    __device__ Values m() const { return stored_m().read(at); }
    __device__ Values v() const { return stored_v().read(at); }
    __device__ Values direction() const { return at.read<T>(range.v_or_direction); }
    __device__ Values weights() const {
        return range.master ? at.read<float>(range.master) : at.read<T>(range.weights);
    }

    __device__ void set_m(const Values& values) const { stored_m().write(at, values, bits); }
    __device__ void set_v(const Values& values) const { stored_v().write(at, values, bits); }
    __device__ void set_direction(const Values& values) const { at.write<T>(range.v_or_direction, values); }
    __device__ void set_weights(Values w) const {
        if (range.master) {
            at.write<float>(range.master, w);
        } else if (kIsBf16<T>) {
#pragma unroll
            for (int i = 0; i < kWide; ++i)
                w[i] = round_stochastically(w[i], static_cast<uint16_t>(bits.values[i]));
        }
        at.write<T>(range.weights, w);
    }
};

// It is passed as a kernel argument, which may be 4 KiB at most.
struct RangeBatch {
    static constexpr int kCapacity = 32;
    PackedRange ranges[kCapacity];
    unsigned first_block[kCapacity];

    // Returns this block's range, and sets this thread's number among all that work on it.
    __device__ const PackedRange& find(int64_t& thread) const {
        int index = 0;
#pragma unroll
        for (int stride = kCapacity / 2; stride > 0; stride /= 2) {
            if (blockIdx.x >= first_block[index + stride]) index += stride;
        }
        thread = flat_thread() - int64_t{first_block[index]} * kUpdateThreads;
        return ranges[index];
    }
};

// A thread for each pack.
template <class Rule, class T, int kWidth>
__global__ void update_kernel(const __grid_constant__ RangeBatch batch, Rule rule, const UpdateStep* step) {
    await_previous_kernel();
    int64_t thread;
    const PackedRange& range = batch.find(thread);
    if (thread * kWidth < range.count && !step->is_skipped)
        rule.apply(PlainParameters<T, kWidth>{range, thread * kWidth, step->rounding_key}, *step);
}

// The same, but threads past the range's end stay, for their warp's shuffles.
template <class Rule, class T>
__global__ void __launch_bounds__(kUpdateThreads)
    low_precision_update_kernel(const __grid_constant__ RangeBatch batch, Rule rule, const UpdateStep* step) {
    await_previous_kernel();
    int64_t thread;
    const PackedRange& range = batch.find(thread);
    if (step->is_skipped) return;
    const PackAt at = PackAt::of_thread(thread, range.count);
    rule.apply(LowPrecisionParameters<T>{range, at, {step->rounding_key, range.first_index + at.first}},
               *step);
}

// A thread for each patch of a matrix (see patch.cuh). Here `apply` returns the weights that it stored.
template <class Rule>
__global__ void __launch_bounds__(kUpdateThreads)
    update_and_quantize_kernel(const __grid_constant__ RangeBatch batch, Rule rule,
                               const UpdateStep* pointer) {
    await_previous_kernel();
    int64_t thread;
    const PackedRange& range = batch.find(thread);
    const UpdateStep step = *pointer;
    const Extent extent = range.extent();
    const Coord corner =
        patch_in_tile(thread / 32 / extent.tiles_across(), thread / 32 % extent.tiles_across());
    const Fp8Matrix out{{range.codes, DType::e4m3, extent.rows, extent.cols},
                        {range.transposed_codes, DType::e4m3, extent.cols, range.whole_rows},
                        {range.scale}};
    Fp8Writer<DType::e4m3> writer(out);
    if (extent.holds(corner)) {
        auto patch = writer.begin(corner, true);
#pragma unroll
        for (int r = 0; r < kPatchRows; ++r) {
            const int64_t at = (corner.row + r) * extent.cols + corner.col;
            const auto weights =
                step.is_skipped
                    ? load_pack<kWide>(static_cast<bf16*>(range.weights) + at)
                    : rule.apply(PlainParameters<bf16, kWide>{range, at, step.rounding_key}, step);
            writer.put(patch, r, weights.floats() * writer.factor());
        }
        writer.end(patch);
    }
    writer.finish();
}

inline bool takes_packs_of_four(const UpdateRange& range) {
    const auto is_aligned = [](const Tensor& tensor) {
        return reinterpret_cast<uintptr_t>(tensor.data) % (4 * size_of(tensor.dtype)) == 0;
    };
    return range.weights.size() % 4 == 0 &&
           std::ranges::all_of(std::initializer_list<Tensor>{range.weights, range.master, range.gradients,
                                                             range.m, range.v, range.direction},
                               is_aligned);
}

// `threads_for` gives 0 for a range that this kernel leaves out.
template <class Rule, class ThreadsFor>
void launch_batches(const Queue& queue, void (*kernel)(RangeBatch, Rule, const UpdateStep*), const Rule& rule,
                    std::span<const UpdateRange> ranges, const Tensor& step, const ThreadsFor& threads_for) {
    for (auto next = ranges.begin(); next != ranges.end();) {
        RangeBatch batch{};
        std::ranges::fill(batch.first_block, ~0U);
        unsigned blocks = 0;
        for (int taken = 0; next != ranges.end() && taken < RangeBatch::kCapacity; ++next) {
            const PackedRange range = PackedRange::of(*next);
            if (threads_for(range) == 0) continue;
            batch.ranges[taken] = range;
            batch.first_block[taken++] = blocks;
            blocks += ceil_div(threads_for(range), kUpdateThreads);
        }
        if (blocks > 0)
            launch(queue, kernel, {blocks, kUpdateThreads}, batch, rule,
                   static_cast<const UpdateStep*>(step.data));
    }
}

// With Rule::kWritesWeights, those ranges that have an FP8 copy renew it.
template <class Rule>
void update_ranges(const Queue& queue, const Rule& rule, std::span<const UpdateRange> ranges,
                   const Tensor& step) {
    if (ranges.empty()) return;
    const int width = std::ranges::all_of(ranges, takes_packs_of_four) ? 4 : 1;
    with_type(ranges.front().weights.dtype, [&]<class T>() {
        launch_batches(queue, width == 4 ? update_kernel<Rule, T, 4> : update_kernel<Rule, T, 1>, rule,
                       ranges, step, [&](const PackedRange& range) {
                           return (Rule::kWritesWeights && range.codes) || range.is_low_precision()
                                      ? 0
                                      : range.count / width;
                       });
        launch_batches(queue, low_precision_update_kernel<Rule, T>, rule, ranges, step,
                       [](const PackedRange& range) {
                           return range.is_low_precision() ? ceil_div(range.count, kWide) : 0;
                       });
    });
    if constexpr (Rule::kWritesWeights) {
        launch_batches(
            queue, update_and_quantize_kernel<Rule>, rule, ranges, step, [](const PackedRange& range) {
                return range.codes ? range.extent().bands() * range.extent().tiles_across() * 32 : 0;
            });
    }
}

}  // namespace llmc::cuda
