// Copies by TMA, the tensor memory accelerator: one thread asks, and a barrier counts the bytes as they land.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <array>

#include "llmc/core/tensor.h"
#include "llmc/cuda/sm90/barriers.cuh"

namespace llmc::cuda::sm90 {

// Copies move boxes of 64 x 64 BF16 values, which land in 128-byte swizzled rows.
constexpr int kBox = 64;

// Describes BF16 values as an array of kRank dimensions, the contiguous one first. `strides` are those of the
// others, in elements. A box reads zeros wherever it leaves the array.
template <size_t kRank>
CUtensorMap encode_tensor_map(void* data, const std::array<int64_t, kRank>& extents,
                              const std::array<int64_t, kRank - 1>& strides,
                              const std::array<cuuint32_t, kRank>& box) {
    // Looked up, not linked, so that the program starts and explains itself on a machine with no driver.
    static const auto encode = [] {
        void* function = nullptr;
        cudaDriverEntryPointQueryResult found{};
#if CUDART_VERSION >= 12050
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault,
                                         &found);
#else
        cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault, &found);
#endif
        if (function == nullptr)
            fail("the NVIDIA driver lacks tensor maps. Update it, or use --portable-kernels.");
        return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
    }();
    cuuint64_t sizes[kRank], byte_strides[kRank - 1];
    cuuint32_t steps[kRank];
    std::ranges::copy(extents, sizes);
    std::ranges::transform(strides, byte_strides, [](int64_t stride) { return stride * sizeof(bf16); });
    std::ranges::fill(steps, 1);
    CUtensorMap map;
    const CUresult status =
        encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, kRank, data, sizes, byte_strides, box.data(), steps,
               CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (status != CUDA_SUCCESS)
        fail("the GPU's driver refused a tensor map (error {})", static_cast<int>(status));
    return map;
}

inline CUtensorMap matrix_map(const Tensor& matrix) {
    return encode_tensor_map<2>(matrix.data, {matrix.cols, matrix.rows}, {matrix.cols}, {kBox, kBox});
}

// A tensor as (sequence, position, head, channel). So a box is padded with zeros beyond its head and its
// sequence.
inline CUtensorMap heads_map(const Tensor& tensor, int seq_len, int head_size) {
    return encode_tensor_map<4>(tensor.data,
                                {head_size, tensor.cols / head_size, seq_len, tensor.rows / seq_len},
                                {head_size, tensor.cols, seq_len * tensor.cols}, {kBox, 1, kBox, 1});
}

// A box's first element, in a matrix_map and in a heads_map.
struct TileCoord {
    int row;
    int col;
};
struct HeadCoord {
    int row;
    int head;
    int sequence;
    int col = 0;
};

__device__ inline void load_box(uint32_t destination, const CUtensorMap& map, TileCoord corner,
                                Barrier& landed) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], "
        "[%4];" ::"r"(destination),
        "l"(&map), "r"(corner.col), "r"(corner.row), "r"(landed.address())
        : "memory");
}

__device__ inline void load_box(uint32_t destination, const CUtensorMap& map, HeadCoord corner,
                                Barrier& landed) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, "
        "%5}], [%6];" ::"r"(destination),
        "l"(&map), "r"(corner.col), "r"(corner.head), "r"(corner.row), "r"(corner.sequence),
        "r"(landed.address())
        : "memory");
}

__device__ inline void prefetch_box(const CUtensorMap& map, HeadCoord corner) {
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
                 "r"(corner.col), "r"(corner.head), "r"(corner.row), "r"(corner.sequence));
}

// Multicast: one read delivers the box to the same address in both blocks of a cluster, and counts at both
// barriers.
__device__ inline void load_box_for_pair(uint32_t destination, const CUtensorMap& map, TileCoord corner,
                                         Barrier& landed) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
        "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(destination),
        "l"(&map), "r"(corner.col), "r"(corner.row), "r"(landed.address()), "h"(uint16_t{0b11})
        : "memory");
}

__device__ inline void load_bytes(void* destination, const void* source, uint32_t bytes, Barrier& landed) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
            shared_address(destination)),
        "l"(source), "r"(bytes), "r"(landed.address())
        : "memory");
}

// Copies floats from shared to global memory, or adds them to what is there. Returns once it has read them.
__device__ inline void write_floats(void* destination, const void* source, uint32_t bytes, bool add) {
    if (add) {
        asm volatile(
            "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(destination),
            "r"(shared_address(source)), "r"(bytes)
            : "memory");
    } else {
        asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(destination),
                     "r"(shared_address(source)), "r"(bytes)
                     : "memory");
    }
    asm volatile("cp.async.bulk.commit_group;\ncp.async.bulk.wait_group.read 0;" ::: "memory");
}

// Waits until all that this thread asked `write_floats` to write has arrived.
__device__ inline void await_writes() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

}  // namespace llmc::cuda::sm90
