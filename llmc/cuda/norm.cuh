// LayerNorm and RMSNorm. They go from the last row to the first: the GEMM before them ended with those
// rows, which are still in the L2 cache, and the one after them begins with the first.
#pragma once

#include "llmc/cuda/fp8_patch.cuh"
#include "llmc/cuda/reduce.cuh"
#include "llmc/ops/ops.h"

namespace llmc::cuda {

// A thread's packs of a row that kThreads share. With kHeld, it keeps up to that many in registers, and their
// loads are in flight together. Otherwise each pass reads them again, from the L1 cache.
template <class T, int kWidth, int kHeld, int kThreads>
class RowPacks {
public:
    __device__ RowPacks(const Tensor& x, int64_t row)
        : x_(elements<T>(x, row)), cols_(static_cast<int>(x.cols)) {
#pragma unroll
        for (int i = 0; i < kHeld; ++i) {
            if (col(i) < cols_) held_[i] = load_pack<kWidth>(x_ + col(i));
        }
    }

    // Calls visit(col, values).
    template <class Visit>
    __device__ void for_each(const Visit& visit) const {
        if constexpr (kHeld == 0) {
            for (int i = 0; col(i) < cols_; ++i) visit(col(i), load<kWidth>(x_ + col(i)));
        } else {
#pragma unroll
            for (int i = 0; i < kHeld; ++i) {
                if (col(i) < cols_) visit(col(i), held_[i].reread().floats());
            }
        }
    }

private:
    __device__ static int col(int i) { return (kThreads * i + threadIdx.x % kThreads) * kWidth; }

    const T* x_;
    int cols_;
    Pack<T, kWidth> held_[kHeld + 1];
};

template <int kThreads>
__device__ float row_sum(float value) {
    return kThreads == 32 ? warp_sum(value) : block_sum(value);
}

// For a warp, or with more kThreads for a block. Records the row's statistics, and calls take(col, values)
// for each pack of the result.
template <class T, int kWidth, bool kRms, int kHeld = 0, int kThreads = 32, class Take>
__device__ void normalize_row(const Norm& op, int64_t row, const Take& take) {
    const int cols = static_cast<int>(op.x.cols);
    const RowPacks<T, kWidth, kHeld, kThreads> x(op.x, row);
    float mean = 0;
    if constexpr (!kRms) {
        float sum = 0;
        x.for_each([&](int, const Floats<kWidth>& values) { sum += sum_of(values); });
        mean = row_sum<kThreads>(sum) / cols;
    }

    float squares = 0;
    x.for_each([&](int, const Floats<kWidth>& values) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) squares += (values[i] - mean) * (values[i] - mean);
    });
    const float rstd = rsqrtf(row_sum<kThreads>(squares) / cols + op.epsilon);
    if (threadIdx.x % kThreads == 0) store(elements<float>(op.stats, row), Floats<2>{mean, rstd});

    x.for_each([&](int col, const Floats<kWidth>& values) {
        const Floats<kWidth> weight = load<kWidth>(elements<T>(op.weight) + col) + op.weight_offset;
        Floats<kWidth> result = op.bias.data ? load<kWidth>(elements<T>(op.bias) + col) : Floats<kWidth>{};
#pragma unroll
        for (int i = 0; i < kWidth; ++i) result[i] += (values[i] - mean) * rstd * weight[i];
        if (op.residual.data) result += load<kWidth>(elements<T>(op.residual, row, col));
        take(col, result);
    });
}

// A warp or a block for each row.
template <class T, int kWidth, bool kRms, int kHeld = 0, int kThreads = 32>
__global__ void norm_kernel(Norm op) {
    // A lone row, as in generation, has no other warp's work to cover its waits for these.
    for (int col = threadIdx.x * kWidth; op.x.rows == 1 && col < op.x.cols; col += blockDim.x * kWidth) {
        prefetch_to_l2(elements<T>(op.weight) + col);
        if (op.bias.data) prefetch_to_l2(elements<T>(op.bias) + col);
    }
    await_previous_kernel();
    const int64_t row = op.x.rows - 1 - flat_thread() / kThreads;
    if (row < 0) return;
    normalize_row<T, kWidth, kRms, kHeld, kThreads>(op, row, [&](int col, const Floats<kWidth>& values) {
        store(elements<T>(op.out, row, col), values);
    });
}

constexpr int kBandNormWarps = 16;

// A block for each band. Its warps take a row at a time, and meet at a barrier before they transpose the
// band.
template <bool kRms>
__global__ void __launch_bounds__(32 * kBandNormWarps) norm_fp8_kernel(Fp8Matrix out, Norm op) {
    await_previous_kernel();
    const Extent extent{op.x.rows, op.x.cols};
    const int band = gridDim.x - 1 - blockIdx.x, warp = threadIdx.x / 32;
    const int end = min(extent.rows, int64_t{band + 1} * kBandRows);
    Fp8Writer<DType::e4m3> writer(out);
    for (int row = band * kBandRows + warp; row < end; row += kBandNormWarps) {
        if (row + kBandNormWarps < end) {
            for (int col = lane_id() * 64; col < extent.cols; col += 32 * 64)
                prefetch_to_l2(elements<bf16>(op.x, row + kBandNormWarps, col));
        }
        normalize_row<bf16, kWide, kRms>(op, row, [&](int col, const Floats<kWide>& values) {
            writer.write_pack(row, col, values * writer.factor());
        });
    }
    writer.finish();
    transpose_band(out, band, 0, extent.cols);
}

void norm(const Queue& queue, const Norm& op) {
    if (op.out_fp8) {
        return launch(queue, op.is_rms ? norm_fp8_kernel<true> : norm_fp8_kernel<false>,
                      {dim3(Extent{op.x.rows}.bands()), 32 * kBandNormWarps}, op.out_fp8, op);
    }
    const auto with_held = [&]<int kHeld, int kThreads>() {
        launch(queue,
               op.is_rms ? norm_kernel<bf16, kWide, true, kHeld, kThreads>
                         : norm_kernel<bf16, kWide, false, kHeld, kThreads>,
               kThreads == 32 ? warp_per_row(op.x.rows) : Grid{dim3(op.x.rows), kThreads}, op);
    };
    if (op.x.dtype == DType::bf16 && op.x.cols % kWide == 0) {
        if (op.x.cols <= 1024) return with_held.operator()<4, 32>();
        if (op.x.cols <= 2048) return with_held.operator()<8, 32>();
        if (op.x.cols <= 4096) return with_held.operator()<4, 128>();
    }
    with_packs(op.x.dtype, op.x.cols, [&]<class T, int kWidth>() {
        launch(queue, op.is_rms ? norm_kernel<T, kWidth, true> : norm_kernel<T, kWidth, false>,
               warp_per_row(op.x.rows), op);
    });
}

}  // namespace llmc::cuda
