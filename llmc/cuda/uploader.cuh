// Uploads that do not wait for the GPU: data passes through a ring of page-locked buffers.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "llmc/core/format.h"
#include "llmc/cuda/handles.cuh"
#include "llmc/cuda/host_memory.cuh"

namespace llmc::cuda {

class Uploader {
public:
    Uploader() {
        for (auto& event : drained_) event = make_event();
    }

    void upload(cudaStream_t stream, void* destination, const void* source, int64_t bytes) {
        for (int64_t done = 0; done < bytes; done += kSlotBytes) {
            const int64_t count = std::min(kSlotBytes, bytes - done);
            std::byte* slot = memory_.get() + next_ * kSlotBytes;
            check_cuda(cudaEventSynchronize(drained_[next_].get()), "finish its work");
            std::memcpy(slot, static_cast<const std::byte*>(source) + done, count);
            check_cuda(cudaMemcpyAsync(static_cast<std::byte*>(destination) + done, slot, count,
                                       cudaMemcpyDefault, stream),
                       "upload");
            check_cuda(cudaEventRecord(drained_[next_].get(), stream), "record an event");
            next_ = (next_ + 1) % kSlots;
        }
    }

private:
    static constexpr int kSlots = 8;
    static constexpr int64_t kSlotBytes = 2 * kMiB;

    std::shared_ptr<std::byte[]> memory_ = page_locked_memory(kSlots * kSlotBytes);
    std::array<Handle<cudaEvent_t>, kSlots> drained_;
    int next_ = 0;
};

}  // namespace llmc::cuda
