// The head and its loss: a GEMM for the logits, softmax, and two GEMMs for the gradients. BF16 takes the
// faster softmax of classifier_rows.cuh. The one here is for FP32, and for a head with a bias.
#pragma once

#include "llmc/core/token_batch.h"
#include "llmc/cuda/blas.cuh"
#include "llmc/cuda/classifier_fp8.cuh"
#include "llmc/cuda/math.cuh"
#include "llmc/cuda/reduce.cuh"
#include "llmc/cuda/sm90/exponential_epilogue.cuh"
#include "llmc/cuda/units.cuh"

namespace llmc::cuda {

constexpr int kSoftmaxThreads = 1024;

// A block for each row of the logits. The first pass finds maximum and sum together; the second, which the
// L2 cache serves, overwrites the row.
// Blocks are large so that few rows are in flight and they fit that cache.
template <class T>
__global__ void __launch_bounds__(kSoftmaxThreads) softmax_loss_kernel(Classifier op) {
    await_previous_kernel();
    const int64_t row = gridDim.x - 1 - blockIdx.x;
    T* logits = elements<T>(op.logits, row);
    const int target = elements<int>(op.targets)[row];
    const float target_logit = load<1>(logits + max(target, 0))[0];
    const auto load_real = [&](int col) {
        Floats<kWide> values = load<kWide>(logits + col);
        if (col + kWide > op.vocab) {
#pragma unroll
            for (int i = 0; i < kWide; ++i) values[i] = col + i < op.vocab ? values[i] : -INFINITY;
        }
        return values;
    };

    float top = -INFINITY, sum = 0;
    for (int col = threadIdx.x * kWide; col < op.vocab; col += kSoftmaxThreads * kWide) {
        const Floats<kWide> values = load_real(col);
        const float earlier_top = top;
#pragma unroll
        for (int i = 0; i < kWide; ++i) top = fmaxf(top, values[i]);
        sum *= exp_for<T>(earlier_top - top);
#pragma unroll
        for (int i = 0; i < kWide; ++i) sum += exp_for<T>(values[i] - top);
    }
    const float row_top = block_max(top);
    const float row_sum = block_sum(sum * exp_for<T>(top - row_top));
    if (threadIdx.x == 0) {
        elements<float>(op.losses)[row] = target == kNoTarget ? 0 : row_top - target_logit + logf(row_sum);
    }
    if (op.d_x.data == nullptr) return;

    const float scale = target == kNoTarget ? 0 : loss_scale_of(op, row), per_sum = scale / row_sum;
    const SecondTarget second(op, row);
    for (int col = threadIdx.x * kWide; col < op.logits.cols; col += kSoftmaxThreads * kWide) {
        Floats<kWide> values = load_real(col);
#pragma unroll
        for (int i = 0; i < kWide; ++i) {
            values[i] = exp_for<T>(values[i] - row_top) * per_sum -
                        (col + i == target ? scale * (1 - second.share) : 0) -
                        (col + i == second.token ? scale * second.share : 0);
        }
        store(logits + col, values);
    }
}

// A thread for each element of `out`.
template <class T>
__global__ void gather_columns_kernel(Tensor out, Tensor x, const int* columns) {
    await_previous_kernel();
    const auto [row, col] = flat_coord<1>(out.cols);
    if (row < out.rows) *elements<T>(out, row, col) = *elements<T>(x, row, columns[col]);
}

// Once op.logits holds their gradient.
inline void head_gradient(Queue queue, Blas& blas, const Classifier& op, const Tensor& x) {
    if (!op.d_weight) return;
    Tensor d_logits = op.logits;
    if (op.trained_tokens) {
        d_logits.cols = op.trained_tokens.size();
        d_logits.data = queue.take<std::byte>(d_logits.bytes());
        with_type(x.dtype, [&]<class T>() {
            launch(queue, gather_columns_kernel<T>, flat_grid(d_logits.size()), d_logits, op.logits,
                   op.trained_tokens.as<const int>());
        });
    }
    linear_weight_grad(queue, blas, {op.d_weight, d_logits, x, op.accumulate, op.d_bias});
}

inline Gemm logits_gemm(const Classifier& op) {
    return {.out = op.logits, .a = op.x, .b = op.weight, .transpose_b = true, .bias = op.bias};
}

inline void classify_around_targets(Queue queue, Blas& blas, const Classifier& op, bool is_fused) {
    const int64_t rows = op.x.rows, tiles = is_fused ? ceil_div(op.logits.cols, kGemmCols) : 1;
    float* target_logits = queue.take<float>(rows);
    float* partials = queue.take<float>(tiles * rows);
    const RowScales scaled{queue.take<float>(rows),
                           {queue.take<bf16>(op.x.size()), DType::bf16, rows, op.x.cols},
                           queue.take<float>(rows),
                           queue.take<Fp8Scale>(1)};
    if (is_fused) {
        launch(queue, target_logits_kernel, warp_per_row(rows), op, target_logits);
        sm90::gemm<false>(
            queue, op.x, op.weight,
            sm90::ExponentialEpilogue{
                {}, op.d_x ? op.logits.as<bf16>() : nullptr, target_logits, partials, op.vocab});
    } else {
        blas.multiply(queue.stream, logits_gemm(op));
        launch(queue, exponentials_kernel, {dim3(rows), kExponentialThreads}, op, target_logits, partials);
    }
    launch(queue, finish_rows_kernel, warp_per_row(rows), op, target_logits, partials, tiles, scaled);
    if (!op.d_x) return;
    if (op.weight_fp8) {
        fp8_head_gradients(queue, blas, op, scaled);
    } else {
        head_gradient(queue, blas, op, scaled.x);
        blas.multiply(queue.stream, {.out = op.d_x, .a = op.logits, .b = op.weight});
    }
    launch(queue, scale_rows_kernel, warp_per_row(rows), op.d_x, scaled.factors);
}

void classifier(const Queue& queue, Blas& blas, const Classifier& op) {
    const SoftmaxKernel kernel = plan_classifier(queue.gpu(), op.x.dtype, op.x.cols, bool(op.bias));
    if (kernel != SoftmaxKernel::two_pass)
        return classify_around_targets(queue, blas, op, kernel == SoftmaxKernel::epilogue);
    blas.multiply(queue.stream, logits_gemm(op));
    with_type(op.x.dtype, [&]<class T>() {
        launch(queue, softmax_loss_kernel<T>, {dim3(op.x.rows), kSoftmaxThreads}, op);
    });
    if (!op.d_x) return;
    head_gradient(queue, blas, op, op.x);
    blas.multiply(queue.stream, {.out = op.d_x, .a = op.logits, .b = op.weight});
}

}  // namespace llmc::cuda
