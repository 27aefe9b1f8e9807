// What every launcher needs: a stream, facts about the card, working memory, and a checked launch.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "llmc/core/error.h"
#include "llmc/core/numbers.h"
#include "llmc/ops/kernel_plan.h"

namespace llmc::cuda {

inline void check_cuda(cudaError_t status, const char* action) {
    if (status != cudaSuccess) fail("the GPU failed to {}: {}", action, cudaGetErrorString(status));
}

// Each op gets its own copy, so what it takes from the scratch memory is free again for the next op.
struct Queue {
    cudaStream_t stream;
    int multiprocessors;
    bool hopper;             // the kernels of sm90/ may run
    unsigned* work_counter;  // for persistent kernels that schedule their own tiles: 0 before and after each
                             // of them
    std::byte* scratch;
    int64_t scratch_bytes;
    bool beside_collectives = false;  // NCCL's kernels may hold some multiprocessors

    GpuTraits gpu() const { return {multiprocessors, hopper}; }

    template <class T>
    T* take(int64_t count) {
        const int64_t bytes = round_up(count * static_cast<int64_t>(sizeof(T)), 256);
        if (bytes > scratch_bytes) fail("an op needs more working memory than was reserved: this is a bug");
        T* taken = reinterpret_cast<T*>(scratch);
        scratch += bytes;
        scratch_bytes -= bytes;
        return taken;
    }
};

struct Grid {
    dim3 blocks;
    dim3 threads;
    size_t shared_bytes = 0;
};

// One thread for each of `count` items.
inline Grid flat_grid(int64_t count) { return {static_cast<unsigned>(ceil_div(count, 256)), 256}; }
inline Grid warp_per_row(int64_t rows) { return flat_grid(rows * 32); }
__device__ inline int64_t flat_thread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int lane_id() { return threadIdx.x % 32; }

struct Coord {
    int64_t row;
    int64_t col;
};

// This thread's pack in a matrix of `cols` columns, under a flat grid.
template <int kWidth>
__device__ Coord flat_coord(int64_t cols) {
    const int64_t element = flat_thread() * kWidth;
    return {element / cols, element % cols};
}

// Programmatic dependent launch: on Hopper a kernel starts while the one before it drains, which hides the
// launch. In return, every kernel calls this before it touches global memory.
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Only a hint, so it may come before `await_previous_kernel`.
__device__ inline void prefetch_to_l2(const void* address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

template <class... Parameters, class... Arguments>
void launch(const Queue& queue, void (*kernel)(Parameters...), const Grid& grid,
            const Arguments&... arguments) {
    if (grid.shared_bytes >= 48 * 1024) {
        check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                        static_cast<int>(grid.shared_bytes)),
                   "grant shared memory");
    }
    cudaLaunchAttribute early_start{};
    early_start.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early_start.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{grid.blocks,  grid.threads, grid.shared_bytes,
                                    queue.stream, &early_start, queue.hopper ? 1U : 0U};
    check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), "start a kernel");
}

inline void clear(const Queue& queue, void* memory, int64_t bytes) {
    check_cuda(cudaMemsetAsync(memory, 0, bytes, queue.stream), "clear memory");
}

// The block's dynamic shared memory, as one struct.
template <class Shared>
__device__ Shared& shared_memory() {
    extern __shared__ __align__(1024) std::byte dynamic_shared[];
    return *reinterpret_cast<Shared*>(dynamic_shared);
}

// Like __syncthreads, for the `threads` threads that give the same `id` (1 to 15).
__device__ inline void named_barrier_sync(int id, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

}  // namespace llmc::cuda
