// A rank's weights, at the addresses where the passes read them.
//
// Usually they all stay there, and after an update under ZeRO the replicas gather each other's shares while
// the next forward pass runs. With ZeRO-3 or offload, what the rank updates lies in a store instead. The
// layers then take turns in two buffers: one is filled while the other is used.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "llmc/comm/communicator.h"
#include "llmc/model/parameters.h"
#include "llmc/ops/transfer.h"
#include "llmc/parallel/shard_plan.h"

namespace llmc {

class WeightStore {
public:
    // `ranks` is null for a rank that is alone.
    WeightStore(Backend& backend, const ShardPlan& plan, Communicator* ranks)
        : backend_(backend),
          plan_(plan),
          ranks_(ranks),
          in_use_(backend, plan.table(), backend.device().precision, plan.weight_buffers()),
          gathers_(plan.table().buckets().size(), kNothingPending) {
        if (plan.stores_weights()) {
            store_ =
                allocate_on(backend, plan.storage().offload.weights, in_use_.all().dtype, plan.state_size());
        }
        if (plan.shards_weights()) vote_ = backend.allocate(DType::f32, 1, 1);
    }

    const Parameters& in_use() const { return in_use_; }
    // Where the lasting values of parameters that this rank updates lie.
    Tensor of(const Segment& segment) const {
        return store_ ? store_.elements(segment.state_offset, segment.range.count)
                      : in_use_.all().elements(segment.range.first, segment.range.count);
    }

    // `values` are the whole row's.
    void load(const ParameterRow& row, const Tensor& values) {
        backend_.run(Copy{.out = in_use_[row], .x = values});
        const Segment own = plan_.updated(row);
        if (!store_ || own.real_count() == 0) return;
        backend_.run(Copy{.out = of(own).elements(0, own.real_count()),
                          .x = in_use_[row].elements(own.first_in_row(), own.real_count())});
    }

    // Every such pass fetches the same layers, so that it can be recorded.
    void begin_pass(bool is_training) {
        if (!is_training && vote_) any_replica_infers(true);
        held_.fill(kNoBucket);
    }

    void prefetch(int bucket) {
        if (!takes_turns(bucket)) return;
        const int buffer = bucket % ShardPlan::kBuffers;
        if (std::exchange(held_[buffer], bucket) == bucket) return;
        if (plan_.shards_state()) return fill(bucket);
        copies_[buffer] = backend_.begin_copy(CopyStream::weights,
                                              {in_use_.bucket(bucket), of(plan_.updated_bucket(bucket))});
    }

    void await(int bucket) {
        prefetch(bucket);
        if (plan_.shards_state()) ranks_->wait(gathers_[bucket]);
        if (takes_turns(bucket)) backend_.await_copy(copies_[bucket % ShardPlan::kBuffers]);
    }
    void await_all() {
        if (plan_.shards_state()) ranks_->wait(std::ranges::max(gathers_));
    }

    // Call it after an update.
    void share() {
        for (int bucket = 0; bucket < std::ssize(gathers_); ++bucket) {
            if (!takes_turns(bucket)) fill(bucket);
        }
    }

    // Replicas score different numbers of batches, and no pass can run without all shares. So one that has
    // finished still takes part in the gathers of the others.
    void serve_other_replicas() {
        while (vote_ && any_replica_infers(false)) {
            held_.fill(kNoBucket);
            for (int bucket = 0; bucket < std::ssize(gathers_); ++bucket) await(bucket);
        }
    }

private:
    static constexpr int kNoBucket = -1;

    bool takes_turns(int bucket) const { return store_ && plan_.table().is_layer(bucket); }

    void fill(int bucket) {
        const Tensor whole = in_use_.bucket(bucket);
        if (store_) backend_.run(Copy{plan_.updated_part(bucket, whole), of(plan_.updated_bucket(bucket))});
        if (plan_.shards_state())
            gathers_[bucket] = ranks_->begin(Collective::all_gather, Group::data, whole);
    }

    bool any_replica_infers(bool this_one) {
        float any = this_one ? 1 : 0;
        backend_.upload(vote_, &any);
        ranks_->run(Collective::all_max, Group::data, vote_);
        backend_.download(&any, vote_);
        return any > 0;
    }

    Backend& backend_;
    const ShardPlan& plan_;
    Communicator* ranks_;
    Parameters in_use_;
    OwnedTensor store_;  // laid out like the optimizer's state
    OwnedTensor vote_;
    std::vector<Ticket> gathers_;
    std::array<int, ShardPlan::kBuffers> held_{kNoBucket, kNoBucket};  // the bucket in each buffer
    std::array<CopyTicket, ShardPlan::kBuffers> copies_{};             // the latest into each, from the host
};

}  // namespace llmc
