// Rotary positions. A head's channels i and i + size / 2 are a point in a plane, which turns by an angle that
// grows with the position. A query's product with a key then depends only on how far apart they are.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "llmc/cpu/norm.h"
#include "llmc/ops/rotary_part.h"

namespace llmc::cpu {

// `direction` is 1, or -1 to turn back.
inline void rotate(float* head, const Rotary& op, int64_t n, float direction) {
    const int64_t pairs = op.turns.cols / 2;
    const float *cos = row_of(op.turns, n % op.seq_len), *sin = cos + pairs;
    for (int64_t i = 0; i < pairs; ++i) {
        const float x = head[i], y = head[pairs + i];
        head[i] = x * cos[i] - y * direction * sin[i];
        head[pairs + i] = y * cos[i] + x * direction * sin[i];
    }
}

inline float reciprocal_rms(const float* x, int64_t size, float epsilon) {
    return 1 / std::sqrt(mean_of(size, [&](int64_t i) { return x[i] * x[i]; }) + epsilon);
}

inline void rotary(const Rotary& op) {
    const int64_t size = op.turns.cols;
    for (const Part part : {kQuery, kKey, kValue}) {
        const RotaryPart heads(op, part);
        const float* weight = floats(heads.norm_weight);
        parallel_rows(op.qkv.rows, op.qkv.cols, [&](int64_t n) {
            for (int head = 0; head < heads.count; ++head) {
                const float* x = row_of(op.projected, n) + heads.projected_col(head);
                float* out = row_of(op.qkv, n) + heads.qkv_col(head);
                const float scale = weight != nullptr ? reciprocal_rms(x, size, op.epsilon) : 1;
                for (int64_t i = 0; i < size; ++i)
                    out[i] = x[i] * scale * (weight != nullptr ? weight[i] : 1);
                if (part != kValue) rotate(out, op, n, 1);
                for (int copy = 1; copy < heads.copies; ++copy) std::copy_n(out, size, out + copy * size);
            }
        });
    }
}

// Takes `d` back through one head's RMSNorm, and adds this head's term to the weight's gradient.
inline void head_norm_backward(float* d, float* d_weight, const float* x, const Tensor& weight,
                               float epsilon) {
    const int64_t size = weight.cols;
    const float *w = floats(weight), scale = reciprocal_rms(x, size, epsilon);
    const float stretch = mean_of(size, [&](int64_t i) { return d[i] * w[i] * x[i] * scale; });
    for (int64_t i = 0; i < size; ++i) {
        d_weight[i] += d[i] * x[i] * scale;
        d[i] = (d[i] * w[i] - x[i] * scale * stretch) * scale;
    }
}

inline void rotary_backward(const RotaryBackward& op) {
    const Rotary& forward = op.forward;
    const int64_t rows = op.d_qkv.rows, size = forward.turns.cols;
    for (const Part part : {kQuery, kKey, kValue}) {
        const RotaryPart heads(forward, part);
        std::vector<float> weight_terms(heads.norm_weight ? rows * size : 0);  // each row's
        parallel_rows(rows, op.d_qkv.cols, [&](int64_t n) {
            for (int head = 0; head < heads.count; ++head) {
                const float* d_out = row_of(op.d_qkv, n) + heads.qkv_col(head);
                float* d = row_of(op.d_projected, n) + heads.projected_col(head);
                std::copy_n(d_out, size, d);
                for (int copy = 1; copy < heads.copies; ++copy) {
                    for (int64_t i = 0; i < size; ++i) d[i] += d_out[copy * size + i];
                }
                if (part != kValue) rotate(d, forward, n, -1);
                if (!heads.norm_weight) continue;
                head_norm_backward(d, &weight_terms[n * size],
                                   row_of(forward.projected, n) + heads.projected_col(head),
                                   heads.norm_weight, forward.epsilon);
            }
        });
        if (!heads.norm_weight) continue;
        sum_columns_of(part == kQuery ? op.d_query_weight : op.d_key_weight,
                       {weight_terms.data(), DType::f32, rows, size}, op.accumulate);
    }
}

}  // namespace llmc::cpu
