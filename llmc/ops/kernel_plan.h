// Which CUDA kernel runs an op: pure functions of the card and the shape. So the same run always takes the
// same kernels, and the choice is tested, and reported by --dry-run, without a GPU.
#pragma once

#include <cstdint>

#include "llmc/core/numbers.h"
#include "llmc/ops/generation_ops.h"
#include "llmc/ops/ops.h"

namespace llmc {

struct GpuTraits {
    int multiprocessors = 0;
    bool hopper = false;  // the kernels of cuda/sm90/ may run
};

// Kernels load 16 bytes at a time where a row's length allows it.
constexpr int kVectorWidth = 8;

// Each block of our Hopper GEMM makes a tile of this size, in clusters of two blocks.
constexpr int kGemmRows = 128;
constexpr int kGemmCols = 256;

// out (rows, cols) = a (rows, depth) b, and then an epilogue.
struct GemmProblem {
    int64_t rows;
    int64_t cols;  // with a gated activation, of its result
    int64_t depth;
    DType out = DType::bf16;
    bool fp8 = false;
    bool is_forward = true;
    Epilogue epilogue = Epilogue::none;
    bool gated = false;
    int64_t head_size = 0;  // with RoPE
    // What Hopper's epilogues lack: a gated activation with a bias, QK-norm with a bias or a weight offset,
    // an activation's gradient of a sum, and from FP8 to BF16 a GELU.
    bool is_unusual = false;
    int64_t low_rank = 0;  // the depth of LoRA's term
};

inline GemmProblem problem_of(const Linear& op) {
    const bool fp8 = is_fp8(op.x.dtype);
    return {op.out.rows,
            op.out.cols,
            op.x.cols,
            op.out.dtype,
            fp8,
            true,
            op.epilogue,
            is_gated(op.activation),
            op.rope.table.cols,
            (is_gated(op.activation) && op.bias) ||
                (op.rope.query_weight && (op.bias || op.rope.weight_offset != 0)) ||
                (op.activation == Activation::gelu && fp8 && !op.out_fp8),
            op.low_rank.left.cols};
}

inline GemmProblem problem_of(const LinearInputGrad& op) {
    const bool fp8 = is_fp8(op.d_out.dtype), activates = op.activation != Activation::none;
    return {op.d_x.rows,
            op.d_x.cols,
            op.d_out.cols,
            op.d_x.dtype,
            fp8,
            false,
            activates        ? Epilogue::activation
            : op.adds_to_d_x ? Epilogue::residual
                             : Epilogue::none,
            is_gated(op.activation),
            0,
            (is_gated(op.activation) && op.d_pre_activation_bias) || (activates && op.adds_to_d_x) ||
                (activates && fp8 && !op.d_pre_activation_fp8 && !is_gated(op.activation)),
            op.low_rank.left.cols};
}

enum class GemmKernel {
    hopper,      // sm90/gemm.cuh, with any epilogue
    single_row,  // linear_row.cuh, for generation, with any epilogue
    cublas,      // cuBLASLt, which adds a bias and a residual
    unfused,     // the GEMM without its epilogue, and then a pass over the result
};

inline bool hopper_gemm_can_run(const GpuTraits& gpu, const GemmProblem& gemm) {
    return gpu.hopper && gemm.out == DType::bf16 && gemm.cols % kVectorWidth == 0 &&
           gemm.depth % kVectorWidth == 0 && gemm.low_rank % kVectorWidth == 0;
}

// The share of its work that is useful, given partial tiles and the idle blocks of the last wave.
inline double hopper_gemm_utilization(const GpuTraits& gpu, const GemmProblem& gemm) {
    const int64_t clusters = ceil_div(gemm.rows, 2 * kGemmRows) * ceil_div(gemm.cols, kGemmCols);
    return static_cast<double>(gemm.rows * gemm.cols) /
           static_cast<double>(2 * kGemmRows * kGemmCols * round_up(clusters, gpu.multiprocessors / 2));
}

inline GemmKernel plan_gemm(const GpuTraits& gpu, const GemmProblem& gemm) {
    const bool can_run = hopper_gemm_can_run(gpu, gemm);
    const auto fused_if = [&](bool fits) {
        return can_run && fits ? GemmKernel::hopper : GemmKernel::unfused;
    };
    if (gemm.rows == 1 && gemm.is_forward && gemm.low_rank == 0) return GemmKernel::single_row;
    if (gemm.is_unusual) return GemmKernel::unfused;
    if (gemm.epilogue == Epilogue::residual && !gemm.is_forward) return GemmKernel::cublas;
    if (gemm.epilogue == Epilogue::rope)
        return fused_if(gemm.rows > 1 && (gemm.head_size == 64 || gemm.head_size == 128));
    if (gemm.gated) return fused_if(gemm.rows % kVectorWidth == 0);
    if (gemm.epilogue == Epilogue::activation) return fused_if(true);
    // For cuBLASLt, LoRA's term is a GEMM of its own, and a further pass over the result.
    if (gemm.low_rank > 0) return can_run && gemm.rows >= kGemmRows ? GemmKernel::hopper : GemmKernel::cublas;
    // With no pass to save, ours wins only where its one tile size fills the card. In FP8 its epilogue also
    // needs a long main loop to hide the wait for a residual.
    const bool stalls = gemm.fp8 && gemm.epilogue == Epilogue::residual && gemm.depth <= 1024;
    return can_run && !stalls && hopper_gemm_utilization(gpu, gemm) >= 0.9 ? GemmKernel::hopper
                                                                           : GemmKernel::cublas;
}

// Each block of linear_row.cuh then holds the norm's result in shared memory.
inline bool plan_fused_norm(const GpuTraits& gpu, const NormedLinear& op) {
    constexpr int64_t kMostBytes = 32768;
    return plan_gemm(gpu, problem_of(op.linear)) == GemmKernel::single_row && op.norm.x.bytes() <= kMostBytes;
}

enum class SoftmaxKernel {
    epilogue,  // of the head's GEMM, on Hopper
    one_pass,  // over the logits
    two_pass,  // the first for each row's maximum
};

inline SoftmaxKernel plan_classifier(const GpuTraits& gpu, DType precision, int64_t channels, bool bias) {
    if (precision != DType::bf16 || channels % kVectorWidth != 0 || bias) return SoftmaxKernel::two_pass;
    return gpu.hopper ? SoftmaxKernel::epilogue : SoftmaxKernel::one_pass;
}

enum class AttentionKernel {
    general,  // no tensor cores: any type and head size
    sm80,     // FlashAttention-2
    sm90,     // FlashAttention-3
};

inline AttentionKernel plan_attention(const GpuTraits& gpu, DType precision, int head_size, int seq_len,
                                      bool dropout) {
    if (precision != DType::bf16 || head_size % kVectorWidth != 0 || head_size > 256)
        return AttentionKernel::general;
    // Hopper's kernels have no dropout, and very short sequences would leave their tiles of 128 keys mostly
    // empty.
    const bool suits_hopper = head_size <= 128 && seq_len >= 32 && !dropout;
    return gpu.hopper && suits_hopper ? AttentionKernel::sm90 : AttentionKernel::sm80;
}

inline bool plan_flash_decoding(DType precision, int head_size) {
    return plan_attention({}, precision, head_size, 1, false) == AttentionKernel::sm80;
}

// A norm's backward pass is one kernel if a block's threads span a row, and otherwise four.
constexpr int kNormThreads = 512;
inline bool plan_fused_norm_backward(int64_t channels) {
    return channels % kVectorWidth == 0 && channels <= int64_t{kNormThreads} * kVectorWidth;
}

}  // namespace llmc
