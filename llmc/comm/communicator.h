// Moving tensors between ranks. An operation starts once the backend's earlier ops are done, and runs beside
// its later ones. So nothing may touch an operation's tensors until its ticket has been waited on.
#pragma once

#include <cassert>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "llmc/comm/mesh.h"
#include "llmc/core/format.h"
#include "llmc/core/tensor.h"

namespace llmc {

// Operations finish in the order in which they began, so a ticket also stands for all before it.
using Ticket = int64_t;
constexpr Ticket kNothingPending = 0;

// All work in place. The last two cut their tensor into equal parts, one for each member in order.
enum class Collective {
    all_reduce,      // every member gets the sum
    all_max,         // every member gets the maximum, of FP32 values
    reduce_scatter,  // every member gets the sum in its own part
    all_gather,      // every member gets each member's own part
};

// With an empty tensor, nothing is sent or received.
struct PeerTensor {
    Tensor tensor;
    int rank = 0;
};

class Communicator {
public:
    explicit Communicator(const Mesh& mesh) : mesh_(mesh) {}
    Communicator(const Communicator&) = delete;
    Communicator& operator=(const Communicator&) = delete;
    virtual ~Communicator() = default;

    const Mesh& mesh() const { return mesh_; }

    Ticket begin(Collective kind, Group group, const Tensor& tensor) {
        const std::vector<int> members = mesh_.members(group);
        if (members.size() == 1) return kNothingPending;
        assert(kind < Collective::reduce_scatter || tensor.size() % std::ssize(members) == 0);
        constexpr std::array kNames = {"an all-reduce", "a maximum", "a reduce-scatter", "an all-gather"};
        report(fmt::format("{} among the {}", kNames.at(static_cast<size_t>(kind)), name_of(group)));
        start(++latest_, kind, group, tensor);
        return latest_;
    }

    // Both directions move at once, so two ranks may each send to the other.
    Ticket begin_exchange(const PeerTensor& outgoing, const PeerTensor& incoming) {
        if (!outgoing.tensor && !incoming.tensor) return kNothingPending;
        report(fmt::format("the pipeline's exchange with rank {}",
                           incoming.tensor ? incoming.rank : outgoing.rank));
        start_exchange(++latest_, outgoing, incoming);
        return latest_;
    }

    // Holds back the backend's later ops. It need not hold back the host.
    void wait(Ticket ticket) {
        if (ticket > finished_) finish(finished_ = ticket);
    }

    // Within a copy stream's work: holds back that stream alone.
    void wait_on_copy_stream(Ticket ticket) { finish(ticket); }

    void run(Collective kind, Group group, const Tensor& tensor) { wait(begin(kind, group, tensor)); }
    void exchange(const PeerTensor& outgoing, const PeerTensor& incoming) {
        wait(begin_exchange(outgoing, incoming));
    }

    // Tells whoever watches for stalls which operation this rank has reached.
    void report(const std::string& activity) const {
        if (on_activity) on_activity(activity);
    }
    std::function<void(const std::string&)> on_activity;

protected:
    virtual void start(Ticket ticket, Collective kind, Group group, const Tensor& tensor) = 0;
    virtual void start_exchange(Ticket ticket, const PeerTensor& outgoing, const PeerTensor& incoming) = 0;
    virtual void finish(Ticket ticket) = 0;

    // This rank's place in a group.
    int place_in(Group group) const {
        const std::vector<int> members = mesh_.members(group);
        return static_cast<int>(std::ranges::find(members, mesh_.rank) - members.begin());
    }

private:
    Mesh mesh_;
    Ticket latest_ = kNothingPending;
    Ticket finished_ = kNothingPending;
};

// Gives every rank the text that rank 0 passed.
using Broadcast = std::function<std::string(const std::string&)>;

}  // namespace llmc
