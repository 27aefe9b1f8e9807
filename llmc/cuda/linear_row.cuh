// A linear layer for a single row, as in generation, with the norm before it and any epilogue after it. It
// reads each weight once, so memory sets its speed (see run_ahead.cuh).
//
// Outputs go in pairs, since RoPE and a gated activation each join two. A warp multiplies a pair's two rows
// of `weight` (outputs, inputs) by x, over one slice of the inputs; long rows have several slices, in warps
// side by side. After a barrier, one thread for each pair adds up its slices and applies the epilogue.
// A block takes several turns, and starts each one's loads before it finishes the last. With a norm, it first
// puts the normed x in shared memory.
#pragma once

#include <algorithm>
#include <bit>

#include "llmc/cuda/math.cuh"
#include "llmc/cuda/reduce.cuh"
#include "llmc/cuda/run_ahead.cuh"
#include "llmc/cuda/units.cuh"

namespace llmc::cuda {

constexpr int kRowWarps = 8;
constexpr int kRowBlocks = 4;       // on a multiprocessor
constexpr int kSliceInputs = 1024;  // a warp's share of a long row

struct OutputPair {
    int first;
    int second;  // the same as `first` for the last of an odd number

    __host__ __device__ static int count(const Linear& op) {
        return static_cast<int>(op.weight.rows + 1) / 2;
    }

    __device__ static OutputPair at(const Linear& op, int pair) {
        if (is_gated(op.activation)) return {pair, pair + count(op)};
        if (op.epilogue != Epilogue::rope)
            return {2 * pair, min(2 * pair + 1, static_cast<int>(op.weight.rows) - 1)};
        const int half = static_cast<int>(op.rope.table.cols) / 2, first = pair + pair / half * half;
        return {first, first + half};
    }

    template <class T>
    __device__ void write(const Tensor& vector, const Floats<2>& values) const {
        store(elements<T>(vector) + first, Floats<1>{values[0]});
        store(elements<T>(vector) + second, Floats<1>{values[1]});
    }
};

// What a pair's epilogue needs. It is loaded early, and stays as it came so that nothing waits for it.
template <class T>
class PairEpilogue {
public:
    __device__ void fetch(const Linear& op, int pair) {
        const OutputPair outputs = OutputPair::at(op, pair);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const int col = i == 0 ? outputs.first : outputs.second;
            if (op.bias.data) bias_[i] = load_pack<1>(elements<T>(op.bias) + col);
            if (op.residual.data) residual_[i] = load_pack<1>(elements<T>(op.residual) + col);
        }
        // Values do not rotate.
        const int half = static_cast<int>(op.rope.table.cols) / 2;
        if (op.epilogue != Epilogue::rope || pair >= (op.rope.heads + op.rope.kv_heads) * half) return;
        const float* angles = elements<float>(op.rope.table, position_of(op.rope, 0), pair % half);
        cosine_ = angles[0];
        sine_ = angles[half];
    }

    __device__ void apply(const Linear& op, int pair, Floats<2> y) const {
        const OutputPair outputs = OutputPair::at(op, pair);
#pragma unroll
        for (int i = 0; i < 2; ++i) y[i] += bias_[i].floats()[0] + residual_[i].floats()[0];
        if (op.epilogue == Epilogue::rope) y = {y[0] * cosine_ - y[1] * sine_, y[1] * cosine_ + y[0] * sine_};
        if (op.epilogue != Epilogue::activation) return outputs.write<T>(op.out, y);
        y = Pack<T, 2>::rounding(y).floats();
        if (op.activation == Activation::gelu) {
            outputs.write<T>(op.pre_activation, y);
            return outputs.write<T>(op.out, gelu<T>(y));
        }
        const Floats<1> gate{y[0]}, up{y[1]};
        store(elements<T>(op.pre_activation) + outputs.first, gate);
        store(elements<T>(op.out) + outputs.first, op.activation == Activation::swiglu
                                                       ? gated<T, Activation::swiglu>(gate, up)
                                                       : gated<T, Activation::geglu>(gate, up));
    }

private:
    Pack<T, 1> bias_[2] = {}, residual_[2] = {};
    float cosine_ = 1, sine_ = 0;
};

// For the whole block, which it synchronises.
template <class T, int kWidth>
__device__ void norm_into(T* out, const Norm& op) {
    const int cols = static_cast<int>(op.x.cols), first = threadIdx.x * kWidth, stride = blockDim.x * kWidth;
    const T* x = elements<T>(op.x);
    float mean = 0, squares = 0;
    if (!op.is_rms) {
#pragma unroll 1
        for (int col = first; col < cols; col += stride) mean += sum_of(load<kWidth>(x + col));
        mean = block_sum(mean) / cols;
    }
#pragma unroll 1
    for (int col = first; col < cols; col += stride) {
        // This waits for the weight together with x, and not after the sum.
        store_pack(out + col, load_pack<kWidth>(elements<T>(op.weight) + col));
        const Floats<kWidth> centered = load<kWidth>(x + col) + -mean;
        squares += dot(centered, centered);
    }
    const float rstd = rsqrtf(block_sum(squares) / cols + op.epsilon);
#pragma unroll 1
    for (int col = first; col < cols; col += stride) {
        const Floats<kWidth> normed = (load<kWidth>(x + col) + -mean) * rstd,
                             weight = load<kWidth>(out + col) + op.weight_offset;
        Floats<kWidth> result = op.bias.data ? load<kWidth>(elements<T>(op.bias) + col) : Floats<kWidth>{};
#pragma unroll
        for (int i = 0; i < kWidth; ++i) result[i] += normed[i] * weight[i];
        store(out + col, result);
    }
    __syncthreads();
}

// A weight is read once, so the caches should drop it before those that are still to come.
template <int kWidth, class T>
__device__ Pack<T, kWidth> load_once(const T* address) {
    if constexpr (sizeof(Pack<T, kWidth>) == sizeof(uint4)) {
        const uint4 words = __ldcs(reinterpret_cast<const uint4*>(address));
        return {words.x, words.y, words.z, words.w};
    } else {
        return load_pack<kWidth>(address);
    }
}

// A warp's slice of a pair's two rows. Each lane holds kLoads packs of both at a time.
template <class T, int kWidth>
class RowPair {
public:
    __device__ explicit RowPair(int count) : count_(count) {}

    // Loads the first packs.
    __device__ void start(const T* a, const T* b) {
        a_ = a;
        b_ = b;
        load(0);
    }

    // This lane's share of the dot products with x.
    __device__ Floats<2> dots(const T* x) {
        Floats<2> sums{};
#pragma unroll 1
        for (int first = 0;; load(first)) {
#pragma unroll
            for (int i = 0; i < kLoads; ++i) {
                const Floats<kWidth> values = cuda::load<kWidth>(x + clamped_col(first, i));
                const Floats<2> terms{dot(values, of_a_[i].floats()), dot(values, of_b_[i].floats())};
                sums += terms * (col(first, i) < count_ ? 1.0F : 0.0F);
            }
            if ((first += kLoads * 32 * kWidth) >= count_) return sums;
        }
    }

private:
    static constexpr int kLoads = 4 / sizeof(T);

    __device__ void load(int first) {
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
            of_a_[i] = load_once<kWidth>(a_ + clamped_col(first, i));
            of_b_[i] = load_once<kWidth>(b_ + clamped_col(first, i));
        }
    }
    __device__ static int col(int first, int i) { return first + (32 * i + lane_id()) * kWidth; }
    // Past the end a lane reads the last pack again, so that no branch keeps the loads apart.
    __device__ int clamped_col(int first, int i) const { return min(col(first, i), count_ - kWidth); }

    const T *a_, *b_;
    int count_;
    Pack<T, kWidth> of_a_[kLoads], of_b_[kLoads];
};

// Many warps with few loads each keep memory busiest.
template <class T, int kWidth>
__global__ void __launch_bounds__(32 * kRowWarps, kRowBlocks)
    linear_row_kernel(const __grid_constant__ Linear op, const __grid_constant__ Norm norm, int slices) {
    __shared__ Floats<2> sums[2][kRowWarps];
    const int warp = threadIdx.x / 32, inputs = static_cast<int>(op.x.cols), pairs = OutputPair::count(op);
    const int slice = round_up(ceil_div(inputs, slices), 32 * kWidth), first = warp % slices * slice;
    const int block_pairs = kRowWarps / slices, stride = gridDim.x * block_pairs;
    int pair = blockIdx.x * block_pairs + warp / slices;
    RowPair<T, kWidth> rows(min(slice, inputs - first));
    const auto start_rows = [&](int wanted) {
        const OutputPair outputs = OutputPair::at(op, min(wanted, pairs - 1));
        rows.start(elements<T>(op.weight, outputs.first, first),
                   elements<T>(op.weight, outputs.second, first));
    };
    let_next_kernel_start();
    if (op.weight_is_constant) start_rows(pair);
    if (blockIdx.x == 0 && warp == 0) {
        for (const Tensor* vector : {&norm.weight, &norm.bias, &op.bias})
            prefetch_range_to_l2(vector->data, vector->rows * vector->cols * sizeof(T));
    }
    await_previous_kernel();
    if (!op.weight_is_constant) start_rows(pair);

    const T* x = elements<T>(op.x);
    if (norm.x.data) {
        T* normed = &shared_memory<T>();
        norm_into<T, kWidth>(normed, norm);
        x = normed;
    }
#pragma unroll 1
    for (int buffer = 0, left = pairs - blockIdx.x * block_pairs; left > 0;
         left -= stride, pair += stride, buffer ^= 1) {
        const bool finishes = lane_id() == 0 && first == 0 && pair < pairs;
        PairEpilogue<T> epilogue;
        if (finishes) epilogue.fetch(op, pair);
        const Floats<2> dots = rows.dots(x + first);
        if (left > stride) start_rows(pair + stride);
        const Floats<2> of_warp{warp_sum(dots[0]), warp_sum(dots[1])};
        if (lane_id() == 0) sums[buffer][warp] = of_warp;
        if (slices > 1) __syncthreads();
        if (!finishes) continue;
        Floats<2> y{};
#pragma unroll 1
        for (int i = 0; i < slices; ++i) y += sums[buffer][warp + i];
        epilogue.apply(op, pair, y);
    }
}

void linear_row(const Queue& queue, const Linear& op, const Norm& norm) {
    // QK-norm needs a whole head, so it is a pass of its own.
    if (op.epilogue == Epilogue::rope && op.rope.query_weight) {
        linear_row(queue, {op.out, op.x, op.weight, op.bias}, norm);
        return rope(queue, op.rope, op.out);
    }
    const int slices = std::min<int>(std::bit_ceil<uint64_t>(ceil_div(op.x.cols, kSliceInputs)), kRowWarps);
    // One wave of blocks, which all take equally many turns.
    const int wanted = ceil_div(OutputPair::count(op) * slices, kRowWarps);
    const int turns = ceil_div(wanted, kRowBlocks * queue.multiprocessors);
    const Grid grid{dim3(ceil_div(wanted, turns)), 32 * kRowWarps, static_cast<size_t>(norm.x.bytes())};
    with_packs(op.x.dtype, op.x.cols, [&]<class T, int kWidth>() {
        launch_ahead(queue, linear_row_kernel<T, kWidth>, grid, op, norm, slices);
    });
}

}  // namespace llmc::cuda
