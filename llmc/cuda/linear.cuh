// A linear layer's three GEMMs, on the kernels that ops/kernel_plan.h picks.
#pragma once

#include "llmc/cuda/blas.cuh"
#include "llmc/cuda/sm90/linear.cuh"
#include "llmc/cuda/units.cuh"

namespace llmc::cuda {

// A thread for each pack.
template <class T, int kWidth>
__global__ void add_residual_kernel(Tensor out, Tensor residual) {
    await_previous_kernel();
    const int64_t at = flat_thread() * kWidth;
    if (at < out.rows * out.cols)
        store(elements<T>(out) + at,
              load<kWidth>(elements<T>(out) + at) += load<kWidth>(elements<T>(residual) + at));
}

// cuBLASLt takes one addend. With LoRA that is its term, which would be rounded away if it were added to the
// residual first.
inline void cublas_linear(const Queue& queue, Blas& blas, const Linear& op) {
    const auto& [left, right] = op.low_rank;
    if (left) blas.multiply(queue.stream, {.out = op.out, .a = left, .b = right, .transpose_b = true});
    Gemm gemm = is_fp8(op.x.dtype) ? fp8_gemm(op.out, op.x.fp8(), op.weight.fp8())
                                   : Gemm{.out = op.out, .a = op.x, .b = op.weight, .transpose_b = true};
    gemm.bias = op.bias;
    gemm.addend = left ? op.out : op.residual;
    blas.multiply(queue.stream, gemm);
    if (!left || !op.residual) return;
    with_packs(op.out.dtype, op.out.cols, [&]<class T, int kWidth>() {
        launch(queue, add_residual_kernel<T, kWidth>, flat_grid(op.out.size() / kWidth), op.out, op.residual);
    });
}

inline void cublas_input_grad(const Queue& queue, Blas& blas, const LinearInputGrad& op) {
    const auto& [left, right] = op.low_rank;
    const Tensor addend = op.adds_to_d_x ? op.d_x : Tensor{};
    if (left) blas.multiply(queue.stream, {.out = op.d_x, .a = left, .b = right, .addend = addend});
    Gemm gemm = is_fp8(op.d_out.dtype) ? fp8_gemm(op.d_x, op.d_out.fp8(), op.weight.fp8().flipped())
                                       : Gemm{.out = op.d_x, .a = op.d_out, .b = op.weight};
    gemm.addend = left ? op.d_x : addend;
    blas.multiply(queue.stream, gemm);
}

void linear(const Queue& queue, Blas& blas, const Linear& op) {
    const GemmKernel kernel = plan_gemm(queue.gpu(), problem_of(op));
    if (kernel == GemmKernel::hopper) return sm90::linear(queue, op);
    if (kernel == GemmKernel::single_row) return linear_row(queue, op);
    if (kernel == GemmKernel::cublas) return cublas_linear(queue, blas, op);
    const bool is_rope = op.epilogue == Epilogue::rope;
    if (is_gated(op.activation)) {
        for (const bool is_up : {false, true}) linear(queue, blas, op.half(is_up));
    } else {
        linear(queue, blas,
               {.out = is_rope ? op.out : op.pre_activation,
                .x = op.x,
                .weight = op.weight,
                .bias = op.bias,
                .low_rank = op.low_rank});
    }
    is_rope ? rope(queue, op.rope, op.out)
            : activate(queue, {op.out, op.pre_activation, op.activation, op.out_fp8});
}

void linear_input_grad(const Queue& queue, Blas& blas, const LinearInputGrad& op) {
    const GemmKernel kernel = plan_gemm(queue.gpu(), problem_of(op));
    if (kernel == GemmKernel::cublas) return cublas_input_grad(queue, blas, op);
    if (kernel == GemmKernel::hopper) return sm90::linear_input_grad(queue, op);
    linear_input_grad(queue, blas,
                      {.d_x = op.d_x,
                       .d_out = op.d_out,
                       .weight = op.weight,
                       .adds_to_d_x = op.adds_to_d_x,
                       .low_rank = op.low_rank});
    activation_backward(queue, op);
}

// Always cuBLASLt's, since the result is FP32.
void linear_weight_grad(const Queue& queue, Blas& blas, const LinearWeightGrad& op) {
    Gemm gemm = is_fp8(op.x.dtype) ? fp8_gemm(op.d_weight, op.d_out.fp8().flipped(), op.x.fp8().flipped())
                                   : Gemm{.out = op.d_weight, .a = op.d_out, .b = op.x, .transpose_a = true};
    if (op.accumulate) gemm.addend = op.d_weight;
    blas.multiply(queue.stream, gemm);
    sum_columns(queue, op.d_bias, op.d_out, op.accumulate);
}

}  // namespace llmc::cuda
