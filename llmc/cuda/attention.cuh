// Picks the attention kernels that suit the card, the precision and the head size.
#pragma once

#include "llmc/cuda/attention_general.cuh"
#include "llmc/cuda/cached_attention.cuh"
#include "llmc/cuda/column_sums.cuh"
#include "llmc/cuda/sm80/attention.cuh"
#include "llmc/cuda/sm90/attention_backward.cuh"
#include "llmc/cuda/sm90/attention_forward.cuh"
#include "llmc/cuda/units.cuh"

namespace llmc::cuda {

enum class AttentionKernels { general, sm80, sm90 };

inline AttentionKernels choose_attention(const Queue& queue, DType dtype, const AttentionShape& shape,
                                         const DropoutMask& dropout) {
    if (dtype != DType::bf16 || !sm80::takes_head_size(shape.head_size)) return AttentionKernels::general;
    // Hopper's kernels have no dropout, and very short sequences would leave their
    // tiles of 128 keys mostly empty.
    const bool suits_hopper = shape.head_size % 64 == 0 && shape.seq_len >= 32 && dropout.rate == 0;
    return queue.hopper && suits_hopper ? AttentionKernels::sm90 : AttentionKernels::sm80;
}

// Here `both.out` is optional.
void quantize_attention(const Queue& queue, const QuantizeAttention& both) {
    const Attention& op = both.attention;
    const AttentionShape shape(op);
    const bool narrow = shape.head_size <= 64;
    switch (choose_attention(queue, op.out.dtype, shape, op.dropout)) {
        case AttentionKernels::general:
            general::attention(queue, op, shape);
            break;
        case AttentionKernels::sm80:
            (narrow ? sm80::attention<64> : sm80::attention<128>)(queue, op, shape);
            break;
        case AttentionKernels::sm90:  // these round the result themselves
            return (narrow ? sm90::attention<64> : sm90::attention<128>)(queue, both, shape);
    }
    if (both.out.values) quantize(queue, {both.out, op.out});
}

void attention(const Queue& queue, const Attention& op) { quantize_attention(queue, {.attention = op}); }

inline void attention_backward_slice(const Queue& queue, const AttentionBackward& op,
                                     const Fp8Matrix& rounded = {}) {
    const AttentionShape shape(op);
    const bool narrow = shape.head_size <= 64;
    switch (choose_attention(queue, op.out.dtype, shape, op.dropout)) {
        case AttentionKernels::general:
            general::attention_backward(queue, op, shape);
            break;
        case AttentionKernels::sm80:
            (narrow ? sm80::attention_backward<64> : sm80::attention_backward<128>)(queue, op, shape);
            break;
        case AttentionKernels::sm90:  // these sum the bias gradient and round the result themselves
            return (narrow ? sm90::attention_backward<64> : sm90::attention_backward<128>)(queue, op, shape,
                                                                                           rounded);
    }
    sum_columns(queue, op.d_qkv_bias, op.d_qkv, op.accumulate);
    if (rounded.values) quantize(queue, {rounded, op.d_qkv});
}

// Very short sequences are mostly padding to the kernels, so they go in slices that fit the scratch memory.
inline int64_t slice_rows_of(const AttentionBackward& op) {
    const AttentionShape shape(op);
    return attention_slice_rows(op.out.rows) / shape.padded_len() * op.seq_len;
}

void attention_backward(const Queue& queue, const AttentionBackward& op) {
    const int64_t slice_rows = slice_rows_of(op);
    for (int64_t first = 0; first < op.out.rows; first += slice_rows) {
        const int64_t rows = std::min(slice_rows, op.out.rows - first);
        AttentionBackward slice = op;
        for (Tensor* tensor : {&slice.d_qkv, &slice.d_out, &slice.out, &slice.qkv})
            *tensor = tensor->row_range(first, rows);
        slice.log_sum_exp = op.log_sum_exp.elements(first * op.heads, rows * op.heads);
        slice.dropout.sequence_keys =
            op.dropout.sequence_keys.elements(first / op.seq_len, rows / op.seq_len);
        slice.accumulate = op.accumulate || first > 0;
        attention_backward_slice(queue, slice);
    }
}

void quantize_attention_backward(const Queue& queue, const QuantizeAttentionBackward& both) {
    const AttentionBackward& op = both.backward;
    if (slice_rows_of(op) >= op.out.rows) return attention_backward_slice(queue, op, both.d_qkv);
    attention_backward(queue, op);
    quantize(queue, {both.d_qkv, op.d_qkv});
}

}  // namespace llmc::cuda
