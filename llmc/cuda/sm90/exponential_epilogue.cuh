// The epilogue of the head's GEMM, with which softmax needs no pass over the logits (see
// classifier_rows.cuh).
#pragma once

#include "llmc/cuda/classifier_rows.cuh"
#include "llmc/cuda/sm90/row_epilogue.cuh"

namespace llmc::cuda::sm90 {

struct ExponentialEpilogue : RowEpilogue {
    static constexpr bool kOffsetsRows = true;
    static constexpr Sums kSums = Sums::rows;
    bf16* e;  // null if only the losses are wanted
    const float* row_offsets;
    float* partials;
    int vocab;

    // The cap of each column. That of the padding makes it zero.
    __device__ Bf16x8 per_column(int col, bool /*inside*/) const {
        Floats<kWide> caps;
#pragma unroll
        for (int i = 0; i < kWide; ++i) caps[i] = col + i < vocab ? kExponentCap : -INFINITY;
        return Bf16x8::rounding(caps);
    }

    __device__ Floats<kWide> apply(Bf16x8 y, Bf16x8 caps, Bf16x8 /*side*/, Output output) const {
#pragma unroll
        for (int i = 0; i < 4; ++i) asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(y.words[i]) : "r"(caps.words[i]));
        Floats<kWide> values = y.floats();
#pragma unroll
        for (int i = 0; i < kWide; ++i) values[i] = exp_for<bf16>(values[i]);
        output.inside &= e != nullptr;
        output.stream(e, Bf16x8::rounding(values));
        return values;
    }
};

}  // namespace llmc::cuda::sm90
