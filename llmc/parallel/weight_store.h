// A rank's weights, at the addresses where the passes read them.
//
// Usually they all stay there, and after an update under ZeRO the replicas gather each other's shares while
// the next forward pass runs. With ZeRO-3 or offload, what the rank updates lies in a store instead. The
// layers then take turns in two buffers: one is filled while the other is used.
#pragma once

#include <array>
#include <utility>
#include <vector>

#include "llmc/comm/communicator.h"
#include "llmc/model/parameters.h"
#include "llmc/ops/transfer.h"
#include "llmc/parallel/shard_plan.h"
#include "llmc/parallel/streamed_update.h"

namespace llmc {

class WeightStore {
public:
    // `ranks` is null for a rank that is alone.
    WeightStore(Backend& backend, const ShardPlan& plan, Communicator* ranks, StreamedUpdate& update)
        : backend_(backend),
          plan_(plan),
          ranks_(ranks),
          update_(update),
          in_use_(backend, plan.table(), backend.device().precision, plan.weight_buffers()),
          fills_(plan.table().buckets().size()) {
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
        update_.await(bucket);
        if (takes_turns(bucket) ? std::exchange(held_[bucket % ShardPlan::kBuffers], bucket) != bucket
                                : std::exchange(fills_[bucket].is_due, false))
            fill(bucket);
    }

    void await(int bucket) {
        prefetch(bucket);
        backend_.await_copy(std::exchange(fills_[bucket].copy, {}));
        if (plan_.shards_state()) ranks_->wait(fills_[bucket].gather);
    }
    // All replicas call it, or else begin a pass.
    void await_all() {
        for (int bucket = 0; bucket < std::ssize(fills_); ++bucket)
            takes_turns(bucket) ? update_.await(bucket) : await(bucket);
    }

    // Call it after an update, or after a streamed one has been scheduled.
    void share() {
        for (int bucket = 0; bucket < std::ssize(fills_); ++bucket) {
            if (takes_turns(bucket)) continue;
            fills_[bucket].is_due = true;
            if (!plan_.streams_update()) prefetch(bucket);
        }
    }

    // Replicas score different numbers of batches, and no pass can run without all shares. So one that has
    // finished still takes part in the gathers of the others.
    void serve_other_replicas() {
        while (vote_ && any_replica_infers(false)) {
            held_.fill(kNoBucket);
            for (int bucket = 0; bucket < std::ssize(fills_); ++bucket) await(bucket);
        }
    }

private:
    static constexpr int kNoBucket = -1;

    struct Fill {
        bool is_due = false;  // of a bucket that stays in place, once its update has ended
        CopyTicket copy;
        Ticket gather = kNothingPending;
    };

    bool takes_turns(int bucket) const { return store_ && plan_.table().is_layer(bucket); }

    void fill(int bucket) {
        const auto work = [this, bucket] {
            const Tensor whole = in_use_.bucket(bucket);
            if (store_)
                backend_.run(Copy{plan_.updated_part(bucket, whole), of(plan_.updated_bucket(bucket))});
            if (plan_.shards_state())
                fills_[bucket].gather = ranks_->begin(Collective::all_gather, Group::data, whole);
        };
        if (!plan_.storage().offload.weights) return work();
        fills_[bucket].copy = backend_.begin_on(CopyStream::weights, work);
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
    StreamedUpdate& update_;
    Parameters in_use_;
    OwnedTensor store_;  // laid out like the optimizer's state
    OwnedTensor vote_;
    std::vector<Fill> fills_;                                          // by bucket
    std::array<int, ShardPlan::kBuffers> held_{kNoBucket, kNoBucket};  // the bucket in each buffer
};

}  // namespace llmc
