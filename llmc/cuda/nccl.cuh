// The communicator of the GPU trainer: NCCL on a second stream, tied to the backend's stream by events.
// All groups share that stream, because NCCL's kernels can block each other if their order is left open.
#pragma once

#include <dlfcn.h>
#include <nccl.h>

#include <array>
#include <cstring>
#include <exception>
#include <optional>
#include <string>
#include <vector>

#include "llmc/comm/communicator.h"
#include "llmc/comm/watchdog.h"
#include "llmc/cuda/handles.cuh"

namespace llmc::cuda {

// The library is loaded on demand, so that a run on one GPU does without it.
class NcclLibrary {
    static void* load() {
        void* const library = dlopen("libnccl.so.2", RTLD_NOW);
        if (library == nullptr) refuse("several ranks need NCCL: {}. Install libnccl2.", dlerror());
        return library;
    }
    void* find(const char* name) const {
        void* const function = dlsym(library_, name);
        if (function == nullptr) refuse("this NCCL lacks {}. Install version 2.18 or later.", name);
        return function;
    }
    void* library_ = load();

public:
#define LLMC_NCCL_FUNCTION(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find(#name))
    LLMC_NCCL_FUNCTION(ncclGetUniqueId);
    LLMC_NCCL_FUNCTION(ncclCommInitRank);
    LLMC_NCCL_FUNCTION(ncclCommSplit);
    LLMC_NCCL_FUNCTION(ncclCommDestroy);
    LLMC_NCCL_FUNCTION(ncclCommGetAsyncError);
    LLMC_NCCL_FUNCTION(ncclAllReduce);
    LLMC_NCCL_FUNCTION(ncclReduceScatter);
    LLMC_NCCL_FUNCTION(ncclAllGather);
    LLMC_NCCL_FUNCTION(ncclSend);
    LLMC_NCCL_FUNCTION(ncclRecv);
    LLMC_NCCL_FUNCTION(ncclGroupStart);
    LLMC_NCCL_FUNCTION(ncclGroupEnd);
    LLMC_NCCL_FUNCTION(ncclGetErrorString);
    LLMC_NCCL_FUNCTION(ncclGetLastError);
#undef LLMC_NCCL_FUNCTION
};

class NcclCommunicator final : public Communicator {
public:
    NcclCommunicator(const Mesh& mesh, std::shared_ptr<const cudaStream_t> compute,
                     const Broadcast& broadcast)
        : Communicator(mesh), compute_(std::move(compute)) {
        for (auto& event : done_) event = make_event();
        ncclUniqueId id{};
        if (mesh.rank == 0) check(nccl_.ncclGetUniqueId(&id), "start");
        std::memcpy(&id, broadcast(std::string(id.internal, sizeof id)).data(), sizeof id);
        check(nccl_.ncclCommInitRank(&world_, mesh.ranks(), id, mesh.rank), "connect the ranks");
        for (const Group group : kGroups) {
            // All ranks take part in a split, so rank 0's group decides whether there is one.
            const int size = static_cast<int>(mesh.seen_from(0).members(group).size());
            ncclComm_t& own = groups_[static_cast<size_t>(group)];
            if (size == mesh.ranks()) own = world_;
            if (size == mesh.ranks() || size == 1) continue;
            const std::vector<int> members = mesh.members(group);
            const int color = members.size() > 1 ? members.front() : NCCL_SPLIT_NOCOLOR;
            check(nccl_.ncclCommSplit(world_, color, mesh.rank, &own, nullptr), "form a group of ranks");
        }
        watchdog_.emplace([this] { return asynchronous_error(); });
    }

    // After a failure, the other ranks may never do their part of an orderly end.
    ~NcclCommunicator() override {
        watchdog_.reset();
        if (std::uncaught_exceptions() > 0) return;
        cudaStreamSynchronize(stream_.get());
        for (const ncclComm_t group : groups_) {
            if (group != nullptr && group != world_) nccl_.ncclCommDestroy(group);
        }
        nccl_.ncclCommDestroy(world_);
    }

protected:
    void start(Ticket ticket, Collective kind, Group group, const Tensor& tensor) override {
        const ncclComm_t ranks = groups_[static_cast<size_t>(group)];
        const int64_t count = tensor.size() / std::ssize(mesh().members(group));
        void* const own = tensor.elements(place_in(group) * count, count).data;
        const ncclDataType_t type = type_of(tensor);
        follow_compute();
        if (kind == Collective::all_reduce || kind == Collective::all_max) {
            const ncclRedOp_t combine = kind == Collective::all_max ? ncclMax : ncclSum;
            check(nccl_.ncclAllReduce(tensor.data, tensor.data, tensor.size(), type, combine, ranks,
                                      stream_.get()),
                  "all-reduce");
        } else if (kind == Collective::reduce_scatter) {
            check(nccl_.ncclReduceScatter(tensor.data, own, count, type, ncclSum, ranks, stream_.get()),
                  "reduce-scatter");
        } else {
            check(nccl_.ncclAllGather(own, tensor.data, count, type, ranks, stream_.get()), "all-gather");
        }
        check_cuda(cudaEventRecord(event_of(ticket), stream_.get()), "record an event");
    }

    void start_exchange(Ticket ticket, const PeerTensor& outgoing, const PeerTensor& incoming) override {
        follow_compute();
        check(nccl_.ncclGroupStart(), "begin an exchange");
        if (const Tensor& tensor = outgoing.tensor) {
            check(nccl_.ncclSend(tensor.data, tensor.size(), type_of(tensor), outgoing.rank, world_,
                                 stream_.get()),
                  "send");
        }
        if (const Tensor& tensor = incoming.tensor) {
            check(nccl_.ncclRecv(tensor.data, tensor.size(), type_of(tensor), incoming.rank, world_,
                                 stream_.get()),
                  "receive");
        }
        check(nccl_.ncclGroupEnd(), "exchange with another stage");
        check_cuda(cudaEventRecord(event_of(ticket), stream_.get()), "record an event");
    }

    void finish(Ticket ticket) override {
        check_cuda(cudaStreamWaitEvent(*compute_, event_of(ticket)), "wait for an event");
    }

private:
    static ncclDataType_t type_of(const Tensor& tensor) {
        return tensor.dtype == DType::bf16 ? ncclBfloat16 : ncclFloat32;
    }

    void check(ncclResult_t status, const char* action) const {
        if (status == ncclSuccess) return;
        fail("NCCL failed to {}: {}. {}", action, nccl_.ncclGetErrorString(status),
             nccl_.ncclGetLastError(world_));
    }

    // A network fault ends no call: NCCL only records it, and its kernel waits for ever. Empty if there is
    // none.
    std::string asynchronous_error() const {
        for (const ncclComm_t group : groups_) {
            ncclResult_t status = ncclSuccess;
            if (group != nullptr) nccl_.ncclCommGetAsyncError(group, &status);
            if (status == ncclSuccess || status == ncclInProgress) continue;
            return fmt::format("rank {}: NCCL has failed: {}. {} NCCL_DEBUG=INFO shows more.", mesh().rank,
                               nccl_.ncclGetErrorString(status), nccl_.ncclGetLastError(group));
        }
        return {};
    }

    void follow_compute() {
        check_cuda(cudaEventRecord(computed_.get(), *compute_), "record an event");
        check_cuda(cudaStreamWaitEvent(stream_.get(), computed_.get()), "wait for an event");
    }

    // An event that has been used again stands for a later ticket, so a wait on it is only longer.
    cudaEvent_t event_of(Ticket ticket) const { return done_[ticket % done_.size()].get(); }

    NcclLibrary nccl_;
    std::shared_ptr<const cudaStream_t> compute_;
    Handle<cudaStream_t> stream_ = high_priority_stream();
    Handle<cudaEvent_t> computed_ = make_event();
    std::array<Handle<cudaEvent_t>, 256> done_;
    ncclComm_t world_ = nullptr;
    std::array<ncclComm_t, kGroups.size()> groups_{};
    std::optional<Watchdog> watchdog_;
};

}  // namespace llmc::cuda
