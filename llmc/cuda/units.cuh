// nvcc compiles the backend as four units, side by side, so that editing an op recompiles a quarter of it.
// These are the launchers that one unit defines and another calls.
#pragma once

#include "llmc/cuda/queue.cuh"
#include "llmc/ops/fp8_ops.h"
#include "llmc/ops/ops.h"

namespace llmc::cuda {

class Blas;

// attention.cuh
void attention(const Queue& queue, const Attention& op);
void attention_backward(const Queue& queue, const AttentionBackward& op);
void quantize_attention(const Queue& queue, const QuantizeAttention& both);
void quantize_attention_backward(const Queue& queue, const QuantizeAttentionBackward& both);
void cached_attention(const Queue& queue, const CachedAttention& op);

// products.cuh
void linear(const Queue& queue, Blas& blas, const Linear& op);
void linear_backward(const Queue& queue, Blas& blas, const LinearBackward& op);
void fp8_product(const Queue& queue, Blas& blas, const Fp8Product& op);
void quantize_activation(const Queue& queue, Blas& blas, const QuantizeActivation& op);
void quantize_gradient(Queue queue, Blas& blas, const QuantizeGradient& op);
void classifier(const Queue& queue, Blas& blas, const Classifier& op);

// passes.cuh
void norm(const Queue& queue, const Norm& op);
void norm_backward(Queue queue, const NormBackward& op);
void quantize(const Queue& queue, const Quantize& op);
void quantize_norm(const Queue& queue, const QuantizeNorm& op);
void quantize_norm_backward(Queue queue, const QuantizeNormBackward& both);
void rotary(const Queue& queue, const Rotary& op, const Tensor& qkv);
void rotary_backward(const Queue& queue, const RotaryBackward& op);
void quantize_rotary_backward(Queue queue, const QuantizeRotaryBackward& both);

// backend.cuh
void gelu_of_tensor(const Queue& queue, const Gelu& op);
void swiglu(const Queue& queue, const SwiGlu& op);
void swiglu_backward(const Queue& queue, const Tensor& d_x, const Tensor& d_out, const Tensor& x);

}  // namespace llmc::cuda
