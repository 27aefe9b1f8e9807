// CUDA's resources as values that release themselves.
#pragma once

#include <memory>
#include <type_traits>

#include "llmc/core/format.h"
#include "llmc/cuda/queue.cuh"

namespace llmc::cuda {

template <class Raw>
using Handle = std::shared_ptr<std::remove_pointer_t<Raw>>;

inline Handle<cudaStream_t> make_stream() {
    cudaStream_t stream = nullptr;
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    return {stream, cudaStreamDestroy};
}

// Its kernels get the next multiprocessors that fall free, so that a transfer does not stall behind the
// passes.
inline Handle<cudaStream_t> high_priority_stream() {
    int lowest = 0, highest = 0;
    check_cuda(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "describe itself");
    cudaStream_t stream = nullptr;
    check_cuda(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, highest), "create a stream");
    return {stream, cudaStreamDestroy};
}

inline Handle<cudaEvent_t> make_event(unsigned flags = cudaEventDisableTiming) {
    cudaEvent_t event = nullptr;
    check_cuda(cudaEventCreateWithFlags(&event, flags), "create an event");
    return {event, cudaEventDestroy};
}

inline std::shared_ptr<void> device_memory(int64_t bytes) {
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
        fail(
            "the GPU has no room for another {}. Stop other programs that use it, or try a smaller -b or a "
            "higher -r.",
            format_mib(bytes));
    }
    check_cuda(status, "allocate memory");
    return {memory, cudaFree};
}

}  // namespace llmc::cuda
