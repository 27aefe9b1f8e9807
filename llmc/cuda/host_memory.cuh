// Page-locked host memory, which copy engines and kernels reach directly.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#include "llmc/core/threads.h"
#include "llmc/cuda/queue.cuh"

namespace llmc::cuda {

constexpr int64_t kHugePageBytes = 2 * kMiB;

// cudaMallocHost takes small pages, one after another. Huge ones, touched by several threads, come ten times
// as fast, and offload needs tens of GiB.
inline std::shared_ptr<std::byte[]> locked_huge_pages(int64_t bytes) {
    auto* memory = static_cast<std::byte*>(std::aligned_alloc(kHugePageBytes, bytes));
    if (memory == nullptr) fail("the host has no room for another {}. Offload less.", format_mib(bytes));
    const std::shared_ptr<std::byte[]> owner(memory, [](std::byte* locked) {
        cudaDeviceSynchronize();
        cudaHostUnregister(locked);
        std::free(locked);
    });
    platform::prefer_huge_pages(memory, bytes);
    const int count = threads_that_start(std::clamp<int>(std::thread::hardware_concurrency(), 1, 16));
    const int64_t share = round_up(ceil_div(bytes, count), kHugePageBytes);
    std::vector<JoiningThread> threads;
    for (int64_t first = share; first < bytes; first += share)
        threads.emplace_back([=] { std::memset(memory + first, 0, std::min(share, bytes - first)); });
    std::memset(memory, 0, share);
    threads.clear();
    check_cuda(cudaHostRegister(memory, bytes, cudaHostRegisterDefault), "lock host memory");
    return owner;
}

// Zeroed.
inline std::shared_ptr<std::byte[]> page_locked_memory(int64_t bytes) {
    int device = 0, keeps_address = 0;
    check_cuda(cudaGetDevice(&device), "describe itself");
    check_cuda(cudaDeviceGetAttribute(&keeps_address, cudaDevAttrCanUseHostPointerForRegisteredMem, device),
               "describe itself");
    if (keeps_address && bytes >= 64 * kMiB) return locked_huge_pages(round_up(bytes, kHugePageBytes));
    void* memory = nullptr;
    check_cuda(cudaMallocHost(&memory, bytes), "lock host memory");
    std::memset(memory, 0, bytes);
    return {static_cast<std::byte*>(memory), cudaFreeHost};
}

}  // namespace llmc::cuda
