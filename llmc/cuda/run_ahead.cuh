// How the kernels of a generated token keep memory busy across the gaps between them.
//
// A token's pass reads each weight once, in kernels of a few microseconds, and a gap between two kernels is
// about as long. So on Hopper these kernels let their successors start at once, and not only after their own
// wait. Blocks of later kernels then take every place that comes free, prefetch what is small (norms, biases,
// the KV cache) into L2, load their first weights into registers, and wait.
#pragma once

#include "llmc/cuda/queue.cuh"

namespace llmc::cuda {

// Order is kept: the next kernel waits for this one to end, which has waited for the one before.
__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// For all lanes of a warp. Only a hint, so it may come before `await_previous_kernel`.
__device__ inline void prefetch_range_to_l2(const void* first, int bytes) {
#if __CUDA_ARCH__ >= 900
    if (bytes > 0 && (reinterpret_cast<uintptr_t>(first) | bytes) % 16 == 0) {
        if (lane_id() == 0)
            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first), "r"(bytes));
        return;
    }
#endif
#pragma unroll 1
    for (int at = lane_id() * 128; at < bytes; at += 32 * 128)
        prefetch_to_l2(static_cast<const std::byte*>(first) + at);
}

// Kernels share a multiprocessor best if they divide its memory alike between shared memory and L1.
template <class... Parameters, class... Arguments>
void launch_ahead(const Queue& queue, void (*kernel)(Parameters...), const Grid& grid,
                  const Arguments&... arguments) {
    constexpr int kSharedPercent = 25;
    if (queue.hopper) {
        check_cuda(
            cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, kSharedPercent),
            "grant shared memory");
    }
    launch(queue, kernel, grid, arguments...);
}

}  // namespace llmc::cuda
