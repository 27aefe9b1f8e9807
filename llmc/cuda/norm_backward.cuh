// The gradient of LayerNorm and RMSNorm, from the last row to the first as in norm.cuh.
#pragma once

#include <algorithm>

#include "llmc/cuda/column_sums.cuh"
#include "llmc/cuda/fp8_patch.cuh"
#include "llmc/cuda/reduce.cuh"
#include "llmc/cuda/units.cuh"

namespace llmc::cuda {

// With n = (x - mean) rstd and g = d_out weight:  d_x = d_skip + rstd (g - mean(g) - n mean(g n))
// RMSNorm has no mean(g).
template <int kWidth>
struct NormTerms {
    Floats<kWidth> n;
    Floats<kWidth> g;
    float rstd;

    __device__ NormTerms(const Floats<kWidth>& x, const Floats<kWidth>& d_out, const Floats<kWidth>& weight,
                         const Floats<2>& stats)
        : rstd(stats[1]) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
            n[i] = (x[i] - stats[0]) * rstd;
            g[i] = d_out[i] * weight[i];
        }
    }

    __device__ Floats<kWidth> d_x(Floats<kWidth> d_skip, float mean_g, float mean_gn) const {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) d_skip[i] += rstd * (g[i] - mean_g - n[i] * mean_gn);
        return d_skip;
    }
};

constexpr int kMostRowGroups = 8;

// The whole of backward in one pass over memory. A group of warps (one threadIdx.y) spans a row, one pack for
// each thread, so the three column sums stay in registers. A group takes several rows at once to keep enough
// loads in flight, and its warps exchange their row sums at one barrier, through buffers used alternately.
// partials (3, gridDim.x, C): for the weight, the bias and the branch's bias.
// With kQuantizes, d_x also goes to `quantized`, and a group stays for a whole band. Then each of its warps
// transposes the bytes that it wrote.
template <class T, bool kRms, bool kQuantizes>
__global__ void __launch_bounds__(kNormThreads, 1)
    norm_backward_kernel(NormBackward op, const __grid_constant__ Fp8Matrix quantized, float* partials) {
    constexpr int kRows = 8 / sizeof(T), kRun = kQuantizes ? kBandRows : kRows;
    __shared__ Floats<2> row_sums[2][kNormThreads / 32][kRows];
    __shared__ Floats<kWide> column_sums[kNormThreads];
    await_previous_kernel();
    const int cols = static_cast<int>(op.x.cols), col = threadIdx.x * kWide;
    const int group_warps = blockDim.x / 32, first_warp = threadIdx.y * group_warps;
    const float per_col = 1.0F / cols;
    const Floats<kWide> weight =
        col < cols ? load<kWide>(elements<T>(op.weight) + col) + op.weight_offset : Floats<kWide>{};
    Floats<kWide> sums[3] = {};
    GradientWriter<kQuantizes> writer(quantized);

    int buffer = 0;
    const int to_next_run = gridDim.x * blockDim.y * kRun - (kRun - kRows);
    // Bands are few, so they go round the blocks first.
    const int first_group = kQuantizes ? blockIdx.x : blockIdx.x * blockDim.y;
    const int behind_first = threadIdx.y * (kQuantizes ? gridDim.x : 1) * kRun;
    const int rows = static_cast<int>(op.x.rows), end = kQuantizes ? round_up(rows, kBandRows) : rows;
    const auto step_from = [&](int lead) { return kQuantizes && lead % kRun >= kRows ? kRows : to_next_run; };
    // A block's groups all loop as often as its first: racecheck needs them to pass equally many barriers.
    for (int lead = end - first_group * kRun - 1; lead >= 0; lead -= step_from(lead), buffer ^= 1) {
        const int last = lead - behind_first;
        const bool is_idle = col >= cols || last >= rows;
        Pack<T, kWide> x[kRows] = {}, d_out[kRows] = {}, d_skip[kRows] = {};
        Floats<2> stats[kRows] = {};
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
            if (last - r < 0 || is_idle) continue;
            const int64_t at = int64_t{last - r} * cols + col;
            x[r] = load_pack<kWide>(elements<T>(op.x) + at);
            d_out[r] = load_pack<kWide>(elements<T>(op.d_out) + at);
            if (op.d_skip.data) d_skip[r] = load_pack<kWide>(elements<T>(op.d_skip) + at);
            stats[r] = load<2>(elements<float>(op.stats) + 2 * (last - r));
        }
        // Memory would otherwise idle until the next rows' turn. A lane prefetches one row's line for its
        // neighbours.
        constexpr int kLineLanes = 128 / sizeof(Pack<T, kWide>);
        if (const int ahead = last - step_from(lead) - static_cast<int>(threadIdx.x % kLineLanes);
            ahead >= 0 && ahead < rows && col < cols && threadIdx.x % kLineLanes < kRows) {
            const int64_t at = int64_t{ahead} * cols + col;
            prefetch_to_l2(elements<T>(op.x) + at);
            prefetch_to_l2(elements<T>(op.d_out) + at);
            if (op.d_skip.data) prefetch_to_l2(elements<T>(op.d_skip) + at);
        }
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
            const NormTerms<kWide> terms(x[r].floats(), d_out[r].floats(), weight, stats[r]);
            const Floats<2> of_warp{kRms ? 0 : warp_sum(sum_of(terms.g)), warp_sum(dot(terms.g, terms.n))};
            if (lane_id() == 0) row_sums[buffer][first_warp + threadIdx.x / 32][r] = of_warp;
        }
        named_barrier_sync(1 + threadIdx.y, blockDim.x);
        Floats<2> of_row[kRows] = {};
        for (int warp = 0; warp < group_warps; ++warp) {
#pragma unroll
            for (int r = 0; r < kRows; ++r) of_row[r] += row_sums[buffer][first_warp + warp][r];
        }
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
            if (last - r < 0 || is_idle) continue;
            const Floats<kWide> upstream = d_out[r].reread().floats(), skip = d_skip[r].floats();
            const NormTerms<kWide> terms(x[r].reread().floats(), upstream, weight, stats[r]);
            const auto d_x =
                Pack<T, kWide>::rounding(terms.d_x(skip, of_row[r][0] * per_col, of_row[r][1] * per_col));
            store_pack(elements<T>(op.d_x) + int64_t{last - r} * cols + col, d_x);
            if constexpr (kQuantizes) writer.write_pack(last - r, col, d_x.floats() * writer.factor());
#pragma unroll
            for (int i = 0; i < kWide; ++i) sums[0][i] += upstream[i] * terms.n[i];
            sums[1] += upstream;
            sums[2] += skip;
        }
        if (!kQuantizes || last < 0 || last % kRun >= kRows) continue;
        __syncwarp();
        constexpr int kWarpTiles = 32 * kWide / kTileCols;
#pragma unroll
        for (int tile = 0; tile < kWarpTiles; ++tile)
            transpose_tile(quantized, last / kBandRows, threadIdx.x / 32 * kWarpTiles + tile, 0, cols);
    }
    writer.finish();

#pragma unroll
    for (int which = 0; which < 3; ++which) {
        __syncthreads();
        column_sums[threadIdx.y * blockDim.x + threadIdx.x] = sums[which];
        __syncthreads();
        if (threadIdx.y > 0 || col >= cols) continue;
        for (int other = 1; other < blockDim.y; ++other)
            sums[which] += column_sums[other * blockDim.x + threadIdx.x];
        store(partials + (which * gridDim.x + blockIdx.x) * cols + col, sums[which]);
    }
}

// A frozen norm has no column sums, so a block takes just one row, and many fit on a multiprocessor. A thread
// has two packs.
template <class T>
__global__ void __launch_bounds__(kNormThreads / 2) frozen_norm_backward_kernel(NormBackward op) {
    await_previous_kernel();
    const int row = gridDim.x - 1 - blockIdx.x, cols = static_cast<int>(op.x.cols);
    const auto col_of = [](int i) { return static_cast<int>(i * blockDim.x + threadIdx.x) * kWide; };
    const auto load_own = [&](const Tensor& matrix, int at_row, int i) {
        return matrix.data && col_of(i) < cols ? load_pack<kWide>(elements<T>(matrix, at_row, col_of(i)))
                                               : Pack<T, kWide>{};
    };
    const auto terms_of = [&](int i) {
        return NormTerms<kWide>(load_own(op.x, row, i).floats(), load_own(op.d_out, row, i).floats(),
                                load_own(op.weight, 0, i).floats() + op.weight_offset,
                                load<2>(elements<float>(op.stats, row)));
    };
    const Pack<T, kWide> d_skip[2] = {load_own(op.d_skip, row, 0), load_own(op.d_skip, row, 1)};
    const NormTerms<kWide> terms[2] = {terms_of(0), terms_of(1)};
    const float mean_g = op.is_rms ? 0 : block_sum(sum_of(terms[0].g) + sum_of(terms[1].g)) / cols;
    const float mean_gn = block_sum(dot(terms[0].g, terms[0].n) + dot(terms[1].g, terms[1].n)) / cols;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
        if (col_of(i) < cols)
            store(elements<T>(op.d_x, row, col_of(i)), terms[i].d_x(d_skip[i].floats(), mean_g, mean_gn));
    }
}

// Rows of odd or very great width take separate passes: the column sums, then d_x with a warp for each row.

template <class T>
__device__ NormTerms<1> norm_terms_at(const NormBackward& op, int64_t row, int64_t col) {
    return {load<1>(elements<T>(op.x, row, col)), load<1>(elements<T>(op.d_out, row, col)),
            load<1>(elements<T>(op.weight) + col) + op.weight_offset,
            load<2>(elements<float>(op.stats, row))};
}

template <class T>
struct NormWeightTerm {
    NormBackward op;
    __device__ Floats<1> operator()(int64_t row, int64_t col) const {
        return load<1>(elements<T>(op.d_out, row, col)) * norm_terms_at<T>(op, row, col).n[0];
    }
};

template <class T>
__global__ void general_norm_backward_kernel(NormBackward op) {
    await_previous_kernel();
    const int64_t row = flat_thread() / 32, cols = op.x.cols;
    if (row >= op.x.rows) return;
    float sum_g = 0, sum_gn = 0;
    for (int64_t col = lane_id(); col < cols; col += 32) {
        const NormTerms<1> terms = norm_terms_at<T>(op, row, col);
        sum_g += terms.g[0];
        sum_gn += dot(terms.g, terms.n);
    }
    const float mean_g = op.is_rms ? 0 : warp_sum(sum_g) / cols, mean_gn = warp_sum(sum_gn) / cols;
    for (int64_t col = lane_id(); col < cols; col += 32) {
        const Floats<1> skip = op.d_skip.data ? load<1>(elements<T>(op.d_skip, row, col)) : Floats<1>{};
        store(elements<T>(op.d_x, row, col), norm_terms_at<T>(op, row, col).d_x(skip, mean_g, mean_gn));
    }
}

void norm_backward(Queue queue, const NormBackward& op) {
    const int64_t rows = op.x.rows, cols = op.x.cols;
    with_type(op.x.dtype, [&]<class T>() {
        if (!plan_fused_norm_backward(cols)) {
            if (op.d_weight)
                sum_columns<1>(queue, op.d_weight, rows, cols, NormWeightTerm<T>{op}, op.accumulate);
            sum_columns(queue, op.d_bias, op.d_out, op.accumulate);
            sum_columns(queue, op.d_branch_bias, op.d_skip, op.accumulate);
            launch(queue, general_norm_backward_kernel<T>, warp_per_row(rows), op);
            if (op.d_x_fp8) quantize(queue, {op.d_x_fp8, op.d_x});
            return;
        }
        if (!op.d_weight && !op.d_x_fp8)
            return launch(queue, frozen_norm_backward_kernel<T>,
                          {dim3(rows), dim3(round_up(ceil_div(cols, 2 * kWide), 32))}, op);
        const int group_threads = static_cast<int>(round_up(cols / kWide, 32));
        const int groups = std::min(kMostRowGroups, kNormThreads / group_threads);
        const int blocks = queue.multiprocessors;
        float* partials = queue.take<float>(3 * blocks * cols);
        auto kernel =
            op.is_rms ? norm_backward_kernel<T, true, false> : norm_backward_kernel<T, false, false>;
        if (op.d_x_fp8) {
            kernel =
                op.is_rms ? norm_backward_kernel<bf16, true, true> : norm_backward_kernel<bf16, false, true>;
        }
        launch(queue, kernel, {dim3(blocks), dim3(group_threads, groups)}, op, op.d_x_fp8, partials);
        if (!op.d_weight) return;
        add_bands(queue, {op.d_weight.as<float>(), op.d_bias.as<float>(), op.d_branch_bias.as<float>()},
                  partials, blocks, cols, op.accumulate);
    });
}

}  // namespace llmc::cuda
