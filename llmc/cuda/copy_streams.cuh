// Offload's streams, tied to the backend's own by events.
#pragma once

#include <array>

#include "llmc/cuda/handles.cuh"
#include "llmc/ops/backend.h"

namespace llmc::cuda {

class CopyStreams {
public:
    // What is queued on the result follows the `ops` so far.
    cudaStream_t begin(cudaStream_t ops, CopyStream which) {
        Stream& stream = streams_[static_cast<size_t>(which)];
        if (!stream.handle) stream.open();
        check_cuda(cudaEventRecord(stream.may_start.get(), ops), "record an event");
        check_cuda(cudaStreamWaitEvent(stream.handle.get(), stream.may_start.get()), "order its streams");
        return stream.handle.get();
    }

    CopyTicket end(CopyStream which) {
        Stream& stream = streams_[static_cast<size_t>(which)];
        check_cuda(cudaEventRecord(stream.end_of(++stream.tickets), stream.handle.get()), "record an event");
        return {which, stream.tickets};
    }

    void await(cudaStream_t ops, const CopyTicket& ticket) const {
        if (ticket.number == 0) return;
        const Stream& stream = streams_[static_cast<size_t>(ticket.stream)];
        check_cuda(cudaStreamWaitEvent(ops, stream.end_of(ticket.number)), "order its streams");
    }

private:
    struct Stream {
        Handle<cudaStream_t> handle;
        Handle<cudaEvent_t> may_start;
        // An old ticket finds the event of a later one, and so only waits longer than it had to.
        std::array<Handle<cudaEvent_t>, 8> ends;
        int64_t tickets = 0;

        void open() {
            handle = high_priority_stream();
            may_start = make_event();
            for (auto& event : ends) event = make_event();
        }
        cudaEvent_t end_of(int64_t number) const { return ends[number % ends.size()].get(); }
    };

    std::array<Stream, kCopyStreams> streams_;
};

}  // namespace llmc::cuda
