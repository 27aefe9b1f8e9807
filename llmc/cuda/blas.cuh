// GEMMs through cuBLASLt, in row-major terms.
#pragma once

#include <cublasLt.h>

#include <map>
#include <tuple>
#include <vector>

#include "llmc/core/format.h"
#include "llmc/core/tensor.h"
#include "llmc/cuda/handles.cuh"
#include "llmc/cuda/tuned_gemms.h"
#include "llmc/ops/fp8_matrix.h"

namespace llmc::cuda {

// out = scale a b + bias + addend_scale addend, where a and b are transposed first if so marked.
struct Gemm {
    Tensor out;
    Tensor a;
    Tensor b;
    bool transpose_a;
    bool transpose_b;
    Tensor bias;    // optional: one value for each column
    Tensor addend;  // optional; may be `out`
    float scale = 1;
    float addend_scale = 1;
    int count = 1;  // of GEMMs. Each matrix is the first of that many, side by side in memory
    const float* a_scale = nullptr;  // for FP8 operands: on the device, what their values are multiplied by
    const float* b_scale = nullptr;

    int64_t depth() const { return transpose_a ? a.rows : a.cols; }
    GemmKey shape() const {
        return {out.rows, out.cols, depth(), transpose_a, transpose_b, bool(bias), bool(addend), a.dtype};
    }
};

// out = a b^T from FP8 matrices, whose `values` are K-major.
inline Gemm fp8_gemm(const Tensor& out, const Fp8Matrix& a, const Fp8Matrix& b) {
    static_assert(offsetof(Fp8Scale, inverse) == 0);
    return {.out = out,
            .a = a.values,
            .b = b.values,
            .transpose_b = true,
            .a_scale = a.scale.as<float>(),
            .b_scale = b.scale.as<float>()};
}

// A name of its own, because nvcc 13 crashes on containers of cuBLASLt's unnamed struct.
struct Algorithm : cublasLtMatmulAlgo_t {};

inline void check_blas(cublasStatus_t status, const char* action) {
    if (status != CUBLAS_STATUS_SUCCESS)
        fail("cuBLASLt failed to {}: {}", action, cublasLtGetStatusString(status));
}

// It owns one workspace, so it serves one stream.
class Blas {
public:
    Blas(bool tf32, bool use_tuning)
        : tf32_(tf32), use_tuning_(use_tuning && cublasLtGetVersion() == kTunedVersion) {
        cublasLtHandle_t handle = nullptr;
        check_blas(cublasLtCreate(&handle), "start");
        handle_ = {handle, cublasLtDestroy};
    }

    void multiply(cudaStream_t stream, const Gemm& gemm) {
        const Key key{gemm.shape(), gemm.count, gemm.out.dtype, alignment_of(gemm)};
        auto found = chosen_.find(key);
        if (found == chosen_.end()) {
            const std::vector<Algorithm> ranked = candidates(gemm);
            const size_t index = use_tuning_ && gemm.count == 1 ? tuned_index(gemm.shape()) : 0;
            found = chosen_.emplace(key, ranked[index < ranked.size() ? index : 0]).first;
        }
        multiply(stream, gemm, found->second);
    }

    void multiply(cudaStream_t stream, const Gemm& gemm, const Algorithm& algorithm) {
        Description d = describe(gemm);
        const float beta = gemm.addend ? gemm.addend_scale : 0;
        const void* addend = gemm.addend ? gemm.addend.data : gemm.out.data;
        check_blas(cublasLtMatmul(handle_.get(), &d.operation, &gemm.scale, gemm.b.data, &d.b, gemm.a.data,
                                  &d.a, &beta, addend, &d.out, gemm.out.data, &d.out, &algorithm,
                                  workspace_.get(), kWorkspaceBytes, stream),
                   "multiply");
    }

    // The algorithms that can run this gemm deterministically, best first by cuBLASLt's own estimate.
    std::vector<Algorithm> candidates(const Gemm& gemm) const {
        cublasLtMatmulPreferenceOpaque_t wishes;
        check_blas(cublasLtMatmulPreferenceInit(&wishes), "describe a GEMM");
        const auto wish = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
            check_blas(cublasLtMatmulPreferenceSetAttribute(&wishes, attribute, &value, sizeof value),
                       "describe a GEMM");
        };
        wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
        // A GEMM split along its depth must add its parts in FP32 and in a fixed order.
        wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
        for (const auto attribute :
             {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
              CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
            wish(attribute, alignment_of(gemm));
        }
        Description d = describe(gemm);
        cublasLtMatmulHeuristicResult_t results[kMostCandidates];
        int count = 0;
        check_blas(cublasLtMatmulAlgoGetHeuristic(handle_.get(), &d.operation, &d.b, &d.a, &d.out, &d.out,
                                                  &wishes, kMostCandidates, results, &count),
                   "plan a GEMM");
        if (count == 0) {
            fail("cuBLASLt cannot multiply {} x {} by {} x {} in {}. Try another --channels or --precision.",
                 gemm.out.rows, gemm.depth(), gemm.depth(), gemm.out.cols, name_of(gemm.a.dtype));
        }
        std::vector<Algorithm> algorithms;
        for (int i = 0; i < count; ++i) algorithms.push_back({results[i].algo});
        return algorithms;
    }

private:
    static constexpr int64_t kWorkspaceBytes = 32 * kMiB;
    static constexpr int kMostCandidates = 16;

    using Key = std::tuple<GemmKey, int, DType, uint32_t>;

    struct Description {
        cublasLtMatmulDescOpaque_t operation;
        cublasLtMatrixLayoutOpaque_t a, b, out;
    };

    // The greatest power of two, up to 16, that divides the address of every row.
    static uint32_t alignment_of(const Gemm& gemm) {
        uintptr_t bits = 16;
        for (const Tensor& tensor : {gemm.out, gemm.a, gemm.b, gemm.addend}) {
            bits |= reinterpret_cast<uintptr_t>(tensor.data) | (tensor.cols * size_of(tensor.dtype));
        }
        return static_cast<uint32_t>(bits & -bits);
    }

    static cudaDataType type_of(const Tensor& tensor) {
        if (is_fp8(tensor.dtype)) return tensor.dtype == DType::e4m3 ? CUDA_R_8F_E4M3 : CUDA_R_8F_E5M2;
        return tensor.dtype == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F;
    }

    // cuBLASLt is column-major, so it sees each matrix transposed, and computes out^T = b^T a^T.
    Description describe(const Gemm& gemm) const {
        Description d;
        const bool tf32 = tf32_ && gemm.a.dtype == DType::f32;
        check_blas(cublasLtMatmulDescInit(
                       &d.operation, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
                   "describe a GEMM");
        const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
            check_blas(cublasLtMatmulDescSetAttribute(&d.operation, attribute, &value, sizeof value),
                       "describe a GEMM");
        };
        set(CUBLASLT_MATMUL_DESC_TRANSA, gemm.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
        set(CUBLASLT_MATMUL_DESC_TRANSB, gemm.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
        if (gemm.bias) {
            set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
            set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias.data);
        }
        if (is_fp8(gemm.a.dtype)) {
            set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, gemm.b_scale);
            set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, gemm.a_scale);
            // The tensor cores' own sums keep fewer bits than FP32. That is too few for sums over tokens,
            // or over more terms than an 8B model's MLP has.
            constexpr int64_t kLongestFastSum = 28672;
            set(CUBLASLT_MATMUL_DESC_FAST_ACCUM,
                int8_t{gemm.out.dtype == DType::bf16 && gemm.depth() <= kLongestFastSum});
        }
        const auto lay_out = [&](cublasLtMatrixLayoutOpaque_t& layout, const Tensor& tensor) {
            check_blas(
                cublasLtMatrixLayoutInit(&layout, type_of(tensor), tensor.cols, tensor.rows, tensor.cols),
                "describe a matrix");
            if (gemm.count == 1) return;
            const auto describe_batch = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
                check_blas(cublasLtMatrixLayoutSetAttribute(&layout, attribute, &value, sizeof value),
                           "describe a batch");
            };
            describe_batch(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t{gemm.count});
            describe_batch(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t{tensor.size()});
        };
        lay_out(d.a, gemm.a);
        lay_out(d.b, gemm.b);
        lay_out(d.out, gemm.out);
        return d;
    }

    bool tf32_;
    bool use_tuning_;
    Handle<cublasLtHandle_t> handle_;
    std::shared_ptr<void> workspace_ = device_memory(kWorkspaceBytes);
    std::map<Key, Algorithm> chosen_;
};

}  // namespace llmc::cuda
