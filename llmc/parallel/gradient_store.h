// A rank's gradients, from the backward pass to the update. A bucket's are reduced among the replicas while
// backward goes on.
//
// Backward always writes FP32 on the device. Usually the sums stay there. With ZeRO-2, offload or BF16
// gradients the layers' sums lie in a store instead, and the layers take turns in one or two buffers.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "llmc/comm/communicator.h"
#include "llmc/core/random.h"
#include "llmc/model/layers/pass.h"
#include "llmc/ops/transfer.h"
#include "llmc/parallel/shard_plan.h"

namespace llmc {

class GradientStore {
public:
    // `ranks` is null for a rank that is alone.
    GradientStore(Backend& backend, const ShardPlan& plan, Communicator* ranks)
        : backend_(backend),
          plan_(plan),
          ranks_(ranks),
          in_use_(backend, plan.table(), DType::f32, plan.gradient_buffers()),
          owned_(joined(plan.owned(), [](const auto& a, const auto& b) { return a.bucket == b.bucket; })),
          squares_(backend.allocate(DType::f32, 1, std::ssize(owned_))) {
        const Storage& storage = plan.storage();
        if (plan.table().mesh().tp_size > 1) head_norms_ = plan.updated_head_norms();
        if (plan.stores_gradients())
            store_ = allocate_on(backend, storage.offload.gradients, storage.gradients,
                                 plan.gradient_store_size());
        if (storage.gradients == DType::bf16) key_ = backend.allocate(DType::i32, 1, 2);
        if (plan.narrow_buffer_size() > 0)
            bf16_buffers_ = backend.allocate(DType::bf16, ShardPlan::kBuffers, plan.narrow_buffer_size());
    }

    // Where backward writes.
    const Parameters& in_use() const { return in_use_; }
    // The step's gradient, after `finish_step`, of parameters that this rank updates.
    Tensor of(const Segment& segment) const { return of(segment.row->bucket, segment.range); }

    // The key is for rounding to BF16.
    void begin_step(uint64_t key) { step_key_ = key; }

    // Call it before each micro-batch's backward pass.
    GradientTarget target_for(int64_t micro_batch, int64_t micro_batches, const Tensor& loss_scale) {
        is_first_ = micro_batch == 0;
        is_last_ = micro_batch == micro_batches - 1;
        const uint64_t key = random_bits(step_key_, micro_batch);
        if (key_) backend_.upload(key_, &key);
        return {in_use_, loss_scale, !is_first_, adds_in_store()};
    }

    // Whether the micro-batch of the latest target is reduced.
    bool communicates() const { return has_peers() && (is_last_ || plan_.shards_gradients()); }

    // Unless the store adds, backward adds to a copy of a layer's sum so far, so offload changes no bit.
    void prepare_layer(int bucket) {
        if (is_offloaded(bucket)) return stream_in(bucket);
        if (store_ && !adds_in_store() && !is_first_)
            backend_.run(Copy{in_use_.bucket(bucket), stored(bucket)});
    }

    void finish_bucket(int bucket) {
        if (has_peers() && (is_last_ || is_reduced_each_time(bucket))) return reduce(bucket);
        if (is_offloaded(bucket)) return stream_out(bucket);
        if (is_stored(bucket))
            keep(bucket, stored(bucket), in_use_.bucket(bucket), adds_in_store() && !is_first_);
        if (is_last_ && is_squared_early(bucket)) square(owned_in(bucket), of(owned_in(bucket)));
    }

    // Call it after each micro-batch's backward pass.
    void finish_pass() {
        finish_reductions(0);
        if (has_peers()) await_copies();  // their rounding reads this micro-batch's key
    }

    // Sums the gradients of which other ranks' copies hold a part. All copies then get the same bits, and so
    // they stay equal.
    void finish_step() {
        const ParameterTable& table = plan_.table();
        await_copies();
        for (const Segment& norms : head_norms_)
            ranks_->run(Collective::all_reduce, Group::tensor, of(norms));
        const ParameterRow* embedding = table.find(Param::token_embedding);
        if (table.mesh().stages == 1 || !table.spec().tied || embedding == nullptr) return;
        ranks_->run(Collective::all_reduce, Group::ends, of(plan_.updated(*embedding)));
    }

    // After `finish_step`: this rank's part of the squared norm.
    void sum_squares(const Tensor& total) {
        for (const Segment& segment : owned_) {
            if (!is_squared_early(segment.row->bucket)) square(segment, of(segment));
        }
        backend_.run(Sum{.total = total, .x = squares_});
    }

private:
    bool has_peers() const { return plan_.table().mesh().replicas > 1; }
    bool is_reduced_each_time(int bucket) const {
        return plan_.shards_gradients() && plan_.table().is_layer(bucket);
    }
    bool is_stored(int bucket) const { return store_ && plan_.table().is_layer(bucket); }
    bool is_offloaded(int bucket) const { return plan_.storage().offload.gradients && is_stored(bucket); }
    // Without other ranks, a layer's gradient is final after its backward pass, and still on the device.
    bool is_squared_early(int bucket) const { return ranks_ == nullptr && plan_.table().is_layer(bucket); }
    // BF16 sums are added where they lie, except for the micro-batch that takes them to the other replicas.
    bool adds_in_store() const { return plan_.shards_gradients() || (key_ && !(has_peers() && is_last_)); }

    // `range` starts in `bucket`.
    Tensor of(int bucket, const Range& range) const {
        if (!is_stored(bucket)) return in_use_.starting_in(bucket, range);
        const Range held =
            plan_.shards_gradients() ? plan_.share_of(bucket) : plan_.table().buckets()[bucket];
        const int64_t layer = bucket - plan_.table().first_layer_bucket();
        return store_.elements(layer * held.count + range.first - held.first, range.count);
    }
    // In a store that is not sharded.
    Tensor stored(int bucket) const { return of(bucket, plan_.table().buckets()[bucket]); }

    // Where a layer's sum stays between its copy from the host and its copy back.
    Tensor staged(int bucket) const {
        return plan_.stages_gradients() ? bf16_buffers_.row_range(bucket % ShardPlan::kBuffers, 1)
                                        : in_use_.bucket(bucket);
    }
    CopyTicket& copy_of(int bucket) { return copies_[bucket % ShardPlan::kBuffers]; }

    // While backward works on a layer, one copy stream takes the layer above away and brings the one below.
    void stream_in(int bucket) {
        const auto fetch = [&](int next) {
            if (!is_first_ && is_stored(next) && (plan_.stages_gradients() || !adds_in_store()))
                copy_of(next) = backend_.begin_copy(CopyStream::gradients, {staged(next), stored(next)});
        };
        if (!is_stored(bucket + 1)) fetch(bucket);
        fetch(bucket - 1);
        if (!plan_.stages_gradients()) backend_.await_copy(copy_of(bucket));
    }

    void stream_out(int bucket) {
        if (plan_.stages_gradients()) {
            backend_.await_copy(copy_of(bucket));
            keep(bucket, staged(bucket), in_use_.bucket(bucket), !is_first_);
        }
        if (is_last_ && is_squared_early(bucket)) square(owned_in(bucket), staged(bucket));
        copy_of(bucket) =
            backend_.begin_on(CopyStream::gradients, [this, bucket, adds = adds_in_store() && !is_first_] {
                plan_.stages_gradients() ? backend_.run(Copy{stored(bucket), staged(bucket)})
                                         : keep(bucket, stored(bucket), staged(bucket), adds);
            });
    }

    void await_copies() {
        for (const CopyTicket& copy : copies_) backend_.await_copy(copy);
    }

    const Segment& owned_in(int bucket) const {
        return *std::ranges::find(owned_, bucket, [](const Segment& segment) { return segment.row->bucket; });
    }
    void square(const Segment& owned, const Tensor& values) {
        backend_.run(
            Sum{.total = squares_.elements(&owned - owned_.data(), 1), .x = values, .squares = true});
    }

    void keep(int bucket, const Tensor& home, const Tensor& sum, bool adds) {
        if (key_ && is_stored(bucket)) {
            // Ranks that hold copies of a tensor must round it alike, and its place in its bucket is the
            // same.
            constexpr int kBitsInBucket = 40;
            const int64_t first = home.size() < plan_.table().buckets()[bucket].count
                                      ? home.size() * plan_.table().mesh().replica()
                                      : 0;
            backend_.run(RoundGradient{home, sum, key_, (int64_t{bucket} << kBitsInBucket) + first, adds});
        } else if (adds) {
            backend_.run(Add{.total = home, .x = sum});
        } else if (home.data != sum.data) {
            backend_.run(Copy{.out = home, .x = sum});
        }
    }

    void reduce(int bucket) {
        Tensor message = in_use_.bucket(bucket);
        if (bf16_buffers_) {
            const Tensor buffer = bf16_buffers_.row_range(reductions_begun_++ % ShardPlan::kBuffers, 1);
            backend_.run(Copy{.out = buffer.elements(0, message.size()), .x = message});
            message = buffer.elements(0, message.size());
        }
        const Collective kind = plan_.shards_state() ? Collective::reduce_scatter : Collective::all_reduce;
        const Ticket ticket = ranks_->begin(kind, Group::data, message);
        const auto finish = [=, this, adds = is_reduced_each_time(bucket) && !is_first_] {
            is_offloaded(bucket) ? ranks_->wait_on_copy_stream(ticket) : ranks_->wait(ticket);
            keep(bucket, of(bucket, plan_.updated_of(bucket)), plan_.updated_part(bucket, message), adds);
        };
        if (is_offloaded(bucket)) {
            copy_of(bucket) = backend_.begin_on(CopyStream::gradients, finish);
            reductions_.emplace_back([this, copy = copy_of(bucket)] { backend_.await_copy(copy); });
        } else {
            reductions_.emplace_back(finish);
        }
        // The next bucket takes the oldest one's buffer.
        if (store_ || bf16_buffers_) finish_reductions(ShardPlan::kBuffers - 1);
    }

    void finish_reductions(size_t left_running) {
        for (; reductions_.size() > left_running; reductions_.pop_front()) reductions_.front()();
    }

    Backend& backend_;
    const ShardPlan& plan_;
    Communicator* ranks_;
    Parameters in_use_;
    std::vector<Segment> owned_;
    OwnedTensor squares_;              // the sum of each owned segment's
    OwnedTensor store_;                // the layers, or with sharded gradients this rank's share of each
    OwnedTensor key_;                  // with BF16 gradients: the micro-batch's
    OwnedTensor bf16_buffers_;         // for gradients that are reduced or offloaded in BF16
    std::vector<Segment> head_norms_;  // with tensor parallelism
    std::deque<std::function<void()>> reductions_;          // each waits for one, and keeps its result
    std::array<CopyTicket, ShardPlan::kBuffers> copies_{};  // the latest to or from each buffer
    int64_t reductions_begun_ = 0;
    uint64_t step_key_ = 0;
    bool is_first_ = true;
    bool is_last_ = true;
};

}  // namespace llmc
