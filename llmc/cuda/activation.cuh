// The MLP's activations as passes of their own, for recomputation and where no GEMM's epilogue applies them.
// A thread owns one pack of the result, or in FP8 one patch (see patch.cuh), and shares nothing.
#pragma once

#include "llmc/cuda/column_sums.cuh"
#include "llmc/cuda/quantize.cuh"

namespace llmc::cuda {

template <class T, int kWidth>
__global__ void gelu_kernel(Activate op) {
    await_previous_kernel();
    const int64_t at = flat_thread() * kWidth;
    if (at < op.x.rows * op.x.cols)
        store(elements<T>(op.out) + at, gelu<T>(load<kWidth>(elements<T>(op.x) + at)));
}

template <class T, int kWidth, Activation kActivation>
__global__ void gated_kernel(Activate op) {
    await_previous_kernel();
    const int64_t at = flat_thread() * kWidth;
    if (at >= op.x.rows * op.x.cols) return;
    T* out = elements<T>(op.out) + at;
    store(out, gated<T, kActivation>(load<kWidth>(elements<T>(op.x) + at), load<kWidth>(out)));
}

template <class T, int kWidth, Activation kActivation>
__global__ void gated_backward_kernel(Tensor d_halves, Tensor d_out, Tensor gate, Tensor out) {
    await_previous_kernel();
    const auto [row, col] = flat_coord<kWidth>(d_out.cols);
    if (row >= d_out.rows) return;
    const auto [d_gate, d_up] = gated_backward<T, kActivation>(load<kWidth>(elements<T>(d_out, row, col)),
                                                               load<kWidth>(elements<T>(gate, row, col)),
                                                               load<kWidth>(elements<T>(out, row, col)));
    store(elements<T>(d_halves, row, col), d_gate);
    store(elements<T>(d_halves, row, d_out.cols + col), d_up);
}

// Takes the gradient through the GELU, in the pass that sums it for the bias.
template <class T, int kWidth>
struct GeluBackwardTerm {
    Tensor d_x;
    Tensor d_out;
    Tensor x;

    __device__ Floats<kWidth> operator()(int64_t row, int64_t col) const {
        const auto gradient = gelu_backward<T>(load<kWidth>(elements<T>(d_out, row, col)),
                                               load<kWidth>(elements<T>(x, row, col)));
        store(elements<T>(d_x, row, col), gradient);
        return gradient;
    }
};

// `extent` is that of the activation's result. partials (bands, cols): the column sums of a GELU's gradient.
template <Activation kActivation>
__global__ void activation_backward_fp8_kernel(const __grid_constant__ LinearInputGrad op, Extent extent,
                                               float* partials) {
    await_previous_kernel();
    const Coord corner = own_patch(extent);
    Fp8Writer<DType::e5m2> writer(op.d_pre_activation_fp8);
    Floats<kWide> sums{};
    if (extent.holds(corner)) {
        GradientPatch<kActivation, Fp8Writer<DType::e5m2>> patch(writer, corner, true, extent.cols);
#pragma unroll
        for (int r = 0; r < kPatchRows; ++r) {
            patch.put(r, load<kWide>(elements<bf16>(op.d_x, corner.row + r, corner.col)) * writer.factor(),
                      ActivationInput<kActivation>::at(op.pre_activation, op.x, corner.row + r, corner.col));
        }
        sums = patch.end();
    }
    writer.finish();
    if constexpr (kActivation == Activation::gelu) write_band_sums(partials, extent, corner, sums);
}

void activate(const Queue& queue, const Activate& op) {
    if (op.out_fp8 && op.activation == Activation::gelu)
        return launch_quantize<DType::e4m3, Activation::gelu>(queue, {op.out_fp8, op.x});
    with_packs(op.x.dtype, op.out.cols, [&]<class T, int kWidth>() {
        launch(queue,
               op.activation == Activation::gelu     ? gelu_kernel<T, kWidth>
               : op.activation == Activation::swiglu ? gated_kernel<T, kWidth, Activation::swiglu>
                                                     : gated_kernel<T, kWidth, Activation::geglu>,
               flat_grid(op.out.size() / kWidth), op);
    });
    if (op.out_fp8) quantize(queue, {op.out_fp8, op.out});
}

// The epilogue of `op`, once its GEMM has written d_x.
void activation_backward(Queue queue, const LinearInputGrad& op) {
    const Extent extent{op.d_x.rows, op.d_x.cols};
    const bool sums_halves = is_gated(op.activation) && op.d_pre_activation_bias;
    if (op.d_pre_activation_fp8 && !sums_halves) {
        float* partials = is_gated(op.activation) ? nullptr : queue.take<float>(extent.bands() * extent.cols);
        with_activation(op.activation, [&]<Activation kActivation>() {
            launch(queue, activation_backward_fp8_kernel<kActivation>, warp_per_tile(extent), op, extent,
                   partials);
        });
        if (op.d_pre_activation_bias)
            add_bands(queue, {op.d_pre_activation_bias.as<float>()}, partials, extent.bands(), extent.cols,
                      op.accumulate);
        return;
    }
    with_packs(op.d_x.dtype, extent.cols, [&]<class T, int kWidth>() {
        if (is_gated(op.activation)) {
            launch(queue,
                   op.activation == Activation::swiglu ? gated_backward_kernel<T, kWidth, Activation::swiglu>
                                                       : gated_backward_kernel<T, kWidth, Activation::geglu>,
                   flat_grid(op.d_x.size() / kWidth), op.d_pre_activation, op.d_x, op.pre_activation, op.x);
            return sum_columns(queue, op.d_pre_activation_bias, op.d_pre_activation, op.accumulate);
        }
        sum_columns<kWidth>(queue, op.d_pre_activation_bias, extent.rows, extent.cols,
                            GeluBackwardTerm<T, kWidth>{op.d_pre_activation, op.d_x, op.pre_activation},
                            op.accumulate);
    });
    if (op.d_pre_activation_fp8) quantize(queue, {op.d_pre_activation_fp8, op.d_pre_activation});
}

}  // namespace llmc::cuda
