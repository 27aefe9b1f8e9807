// Causal attention. One task is one head of one sequence. It takes the queries a band at a time, so that no
// whole T x T matrix exists and keys after the band cost nothing.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "llmc/cpu/dropout.h"
#include "llmc/cpu/matmul.h"
#include "llmc/cpu/softmax.h"
#include "llmc/cpu/sum.h"
#include "llmc/ops/qkv_layout.h"

namespace llmc::cpu {

constexpr int64_t kQueryBand = 96;

// Finds one head of one sequence in the tensors of an attention op.
class Head {
public:
    template <class Op>
    Head(const Op& op, int64_t task)
        : length_(op.seq_len),
          first_row_(task / op.heads * length_),
          heads_(op.heads),
          head_(static_cast<int>(task % op.heads)),
          size_(static_cast<int>(op.out.cols / op.heads)) {}

    // Each is (T, head size).
    Matrix in(const Tensor& tensor, Part part = kQuery) const {
        const int col = QkvLayout::of_width(tensor.cols, heads_, size_).col_serving(part, head_);
        return matrix(tensor).block(first_row_, col, length_, size_);
    }
    Matrix queries(const Tensor& qkv) const { return in(qkv, kQuery); }
    Matrix keys(const Tensor& qkv) const { return in(qkv, kKey); }
    Matrix values(const Tensor& qkv) const { return in(qkv, kValue); }

    float scale() const { return 1 / std::sqrt(static_cast<float>(size_)); }

private:
    int64_t length_;
    int64_t first_row_;
    int heads_;
    int head_;
    int size_;
};

inline void attention(const Attention& op) {
    const int64_t length = op.seq_len;
    parallel_for(op.out.rows / length * op.heads, [&](int64_t task) {
        const Head head(op, task);
        const Matrix q = head.queries(op.qkv), k = head.keys(op.qkv), v = head.values(op.qkv);
        float* log_sum_exp = floats(op.log_sum_exp) + task * length;
        std::vector<float> memory(std::min(kQueryBand, length) * length);
        for (int64_t first = 0; first < length; first += kQueryBand) {
            const int64_t band = std::min(kQueryBand, length - first), seen = first + band;
            const Matrix p{memory.data(), band, seen, seen};  // scores, and then probabilities
            multiply(p, q.row_range(first, band), k.row_range(0, seen).transposed(), false);
            for (int64_t t = first; t < seen; ++t) {
                float* row = &p(t - first, 0);
                log_sum_exp[t] = static_cast<float>(softmax(row, t + 1, head.scale()));
                drop_weights(row, op, task, t);
                std::fill(row + t + 1, row + seen, 0.0F);  // no position sees a later one
            }
            multiply(head.in(op.out).row_range(first, band), p, v.row_range(0, seen), false);
        }
    });
}

// Turns one query's scores into probabilities again, and their gradients into those of the scores:
// d_score = p (d_p - sum(p d_p)) scale.
inline void softmax_backward(float* p, float* d, int64_t count, float scale, float log_sum_exp) {
    for (int64_t i = 0; i < count; ++i) p[i] = exponential(p[i] * scale - log_sum_exp);
    const auto expected = static_cast<float>(sum_of(count, [&](int64_t i) { return p[i] * d[i]; }));
    for (int64_t i = 0; i < count; ++i) d[i] = p[i] * (d[i] - expected) * scale;
}

inline void attention_backward(const AttentionBackward& op) {
    const int64_t length = op.seq_len;
    parallel_for(op.out.rows / length * op.heads, [&](int64_t task) {
        const Head head(op, task);
        const Matrix k = head.keys(op.qkv), v = head.values(op.qkv);
        const Matrix d_k = head.keys(op.d_qkv), d_v = head.values(op.d_qkv);
        const float* log_sum_exp = floats(op.log_sum_exp) + task * length;
        std::vector<float> memory(2 * std::min(kQueryBand, length) * length);
        // The last band sees every key. It goes first and overwrites d_k and d_v, and the others add to them.
        for (int64_t seen = length; seen > 0; seen -= kQueryBand) {
            const int64_t band = std::min(kQueryBand, seen), first = seen - band;
            const Matrix q = head.queries(op.qkv).row_range(first, band);
            const Matrix d_out = head.in(op.d_out).row_range(first, band);
            const Matrix p{memory.data(), band, seen, seen}, d{memory.data() + band * seen, band, seen, seen};
            multiply(p, q, k.row_range(0, seen).transposed(), false);
            multiply(d, d_out, v.row_range(0, seen).transposed(), false);
            for (int64_t t = first; t < seen; ++t) {
                float *p_row = &p(t - first, 0), *d_row = &d(t - first, 0);
                drop_weights(d_row, op, task, t);
                softmax_backward(p_row, d_row, t + 1, head.scale(), log_sum_exp[t]);
                drop_weights(p_row, op, task, t);
                std::fill(p_row + t + 1, p_row + seen, 0.0F);
                std::fill(d_row + t + 1, d_row + seen, 0.0F);
            }
            multiply(head.queries(op.d_qkv).row_range(first, band), d, k.row_range(0, seen), false);
            multiply(d_k.row_range(0, seen), d.transposed(), q, seen < length);
            multiply(d_v.row_range(0, seen), p.transposed(), d_out, seen < length);
        }
    });
    sum_columns_of(op.d_qkv_bias, op.d_qkv, op.accumulate);
}

}  // namespace llmc::cpu
