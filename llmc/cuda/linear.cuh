// Linear layers: cuBLASLt with the bias and the residual in its epilogue, or on Hopper our own product.
#pragma once

#include "llmc/cuda/blas.cuh"
#include "llmc/cuda/column_sums.cuh"
#include "llmc/cuda/linear_row.cuh"
#include "llmc/cuda/sm90/linear.cuh"
#include "llmc/cuda/units.cuh"

namespace llmc::cuda {

// Takes d_x through the GELU in place, in the pass that sums it for the bias.
template <class T, int kWidth>
struct GeluBackwardTerm {
    Tensor d_x;
    Tensor pre_gelu;

    __device__ Floats<kWidth> operator()(int64_t row, int64_t col) const {
        T* place = elements<T>(d_x, row, col);
        const auto gradient =
            gelu_backward<T>(load<kWidth>(place), load<kWidth>(elements<T>(pre_gelu, row, col)));
        store(place, gradient);
        return gradient;
    }
};

// With a GELU to hide, our product always wins. Without, it wins where its one tile size fills the card.
inline bool own_product_wins(const Queue& queue, const Tensor& y, int64_t depth, const Tensor& pre_gelu) {
    return sm90::gemm_takes(queue, y, depth) && (pre_gelu || sm90::gemm_fill(queue, y) >= 0.9);
}

// `y` is as wide as the SwiGLU's result.
inline bool own_product_gates(const Queue& queue, const Tensor& y, int64_t depth) {
    return sm90::gemm_takes(queue, y, depth) && y.rows % kPatchRows == 0;
}

void linear(const Queue& queue, Blas& blas, const Linear& op) {
    if (op.rotary) {
        if (sm90::gemm_turns(queue, op.out, op.x.cols, op.rotary)) return sm90::linear(queue, op);
        linear(queue, blas, {.out = op.out, .x = op.x, .weight = op.weight});
        return rotary(queue, op.rotary, op.out);
    }
    if (op.pre_swiglu) {
        if (own_product_gates(queue, op.out, op.x.cols)) return sm90::linear(queue, op);
        linear(queue, blas, {.out = op.pre_swiglu, .x = op.x, .weight = op.weight});
        return swiglu(queue, {.out = op.out, .x = op.pre_swiglu});
    }
    if (op.x.rows == 1) return linear_row(queue, op);
    if (own_product_wins(queue, op.out, op.x.cols, op.pre_gelu)) return sm90::linear(queue, op);
    blas.multiply(queue.stream, {.out = op.pre_gelu ? op.pre_gelu : op.out,
                                 .a = op.x,
                                 .b = op.weight,
                                 .transpose_b = true,
                                 .bias = op.bias,
                                 .addend = op.residual});
    if (op.pre_gelu) gelu_of_tensor(queue, Gelu{.out = op.out, .x = op.pre_gelu});
}

inline void input_gradient(const Queue& queue, Blas& blas, const LinearBackward& op) {
    if (op.pre_swiglu) {
        if (own_product_gates(queue, op.x, op.d_out.cols)) return sm90::input_gradient(queue, op);
        input_gradient(queue, blas, {.d_x = op.x, .d_out = op.d_out, .weight = op.weight});
        return swiglu_backward(queue, op.d_x, op.x, op.pre_swiglu);
    }
    if (own_product_wins(queue, op.d_x, op.d_out.cols, op.pre_gelu)) return sm90::input_gradient(queue, op);
    blas.multiply(queue.stream, {.out = op.d_x, .a = op.d_out, .b = op.weight});
    if (!op.pre_gelu) return;
    with_packs(op.d_x.dtype, op.d_x.cols, [&]<class T, int kWidth>() {
        sum_columns<kWidth>(queue, op.d_pre_gelu_bias, op.d_x.rows, op.d_x.cols,
                            GeluBackwardTerm<T, kWidth>{op.d_x, op.pre_gelu}, op.accumulate);
    });
}

void linear_backward(const Queue& queue, Blas& blas, const LinearBackward& op) {
    blas.multiply(queue.stream, weight_gradient(op.d_weight, op.d_out, op.x, op.accumulate));
    input_gradient(queue, blas, op);
}

}  // namespace llmc::cuda
