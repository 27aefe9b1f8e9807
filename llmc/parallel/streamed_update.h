// The update under offload, which overlaps the next forward pass.
//
// A bucket is updated shortly before that pass needs its weights. Its ranges are cut into pieces, which take
// turns on a few streams. Each stream copies a piece into its own buffer on the device, updates it there and
// copies it back, so the link is busy in both directions.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "llmc/ops/backend.h"
#include "llmc/ops/moment_codes.h"
#include "llmc/parallel/shard_plan.h"

namespace llmc {

class StreamedUpdate {
public:
    // Runs an op on a piece. `step` holds an UpdateStep.
    using Rule = std::function<void(const UpdateRange& piece, const Tensor& step)>;

    StreamedUpdate(Backend& backend, const ShardPlan& plan)
        : backend_(backend), plan_(plan), buckets_(plan.table().buckets().size()), begun_(buckets_.size()) {
        if (!plan.streams_update()) return;
        step_ = backend.allocate(DType::f32, 1, kUpdateStepFloats);
        buffers_ = backend.allocate(DType::u8, kStreams.size(), buffer_bytes(plan));
    }

    static int64_t bytes(const ShardPlan& plan) {
        return plan.streams_update() ? std::ssize(kStreams) * buffer_bytes(plan) : 0;
    }

    // Makes `range` a part of every update.
    void add(int bucket, const UpdateRange& range, const Rule& rule) {
        const std::vector<Member> on_host = members_on_host(bucket, range);
        int64_t block_bytes = 0;
        for (const Member member : on_host) block_bytes += (slice(range, 0, kMomentBlock).*member).bytes();
        const int64_t size = range.weights.size(), room = buffers_.cols - std::ssize(on_host) * kAlignment;
        const int64_t most = on_host.empty() ? size : room / block_bytes * kMomentBlock;
        for (int64_t first = 0; first < size; first += most) {
            buckets_[bucket].pieces[pieces_added_++ % kStreams.size()].push_back(
                {slice(range, first, most), on_host, rule});
        }
    }

    // Nothing runs until `await`. The step is copied, since the next one is uploaded before then.
    void schedule(const Tensor& step) {
        backend_.run(Copy{step_, step});
        begun_ = 0;
    }

    // Later ops find the bucket updated, and may overwrite its gradients. The next bucket starts meanwhile.
    void await(int bucket) {
        while (begun_ < std::min<size_t>(bucket + 2, buckets_.size())) begin(buckets_[begun_++]);
        for (CopyTicket& end : buckets_[bucket].ends) backend_.await_copy(std::exchange(end, {}));
    }

private:
    using Member = Tensor UpdateRange::*;
    static constexpr std::array kStreams{CopyStream::update_0, CopyStream::update_1, CopyStream::update_2};
    static constexpr int64_t kAlignment = 256;

    struct Piece {
        UpdateRange range;
        std::vector<Member> on_host;
        Rule rule;
    };
    struct Bucket {
        std::array<std::vector<Piece>, kStreams.size()> pieces;  // by their stream
        std::array<CopyTicket, kStreams.size()> ends;
    };

    // A piece's kernel may have to wait for a whole GEMM, so the buffers grow with the layers.
    static int64_t buffer_bytes(const ShardPlan& plan) {
        return round_up(plan.layer_size() / 2, 64 * kAlignment);
    }

    std::vector<Member> members_on_host(int bucket, const UpdateRange& range) const {
        const Offload& offload = plan_.storage().offload;
        std::vector<Member> members;
        if (offload.optimizer) {
            members = {&UpdateRange::master, &UpdateRange::m, &UpdateRange::v, &UpdateRange::m_scales,
                       &UpdateRange::v_scales};
        }
        if (offload.gradients && plan_.table().is_layer(bucket)) members.push_back(&UpdateRange::gradients);
        // A skipped step writes no weights, so they are fetched even beside their master.
        if (offload.weights) members.push_back(&UpdateRange::weights);
        std::erase_if(members, [&](Member member) { return !(range.*member); });
        return members;
    }

    // At most `count` elements. `first` starts a block of 8-bit codes.
    static UpdateRange slice(UpdateRange range, int64_t first, int64_t count) {
        count = std::min(count, range.weights.size() - first);
        for (Tensor* values :
             {&range.weights, &range.master, &range.gradients, &range.m, &range.v, &range.direction}) {
            if (*values) *values = values->elements(first, count);
        }
        for (Tensor* scales : {&range.m_scales, &range.v_scales}) {
            if (*scales) *scales = scales->elements(first / kMomentBlock, ceil_div(count, kMomentBlock));
        }
        range.first_index += first;
        return range;
    }

    void begin(Bucket& bucket) {
        for (size_t stream = 0; stream < kStreams.size(); ++stream) {
            bucket.ends[stream] = backend_.begin_on(kStreams[stream], [this, &bucket, stream] {
                for (const Piece& piece : bucket.pieces[stream])
                    update(piece, buffers_.row_range(static_cast<int64_t>(stream), 1));
            });
        }
    }

    void update(const Piece& piece, const Tensor& buffer) {
        UpdateRange staged = piece.range;
        int64_t used = 0;
        for (const Member member : piece.on_host) {
            Tensor& copy = staged.*member;
            copy.data = buffer.elements(used, copy.bytes()).data;
            used += round_up(copy.bytes(), kAlignment);
            backend_.run(Copy{copy, piece.range.*member});
        }
        piece.rule(staged, step_);
        for (const Member member : piece.on_host) {
            if (member != &UpdateRange::gradients) backend_.run(Copy{piece.range.*member, staged.*member});
        }
    }

    Backend& backend_;
    const ShardPlan& plan_;
    std::vector<Bucket> buckets_;
    size_t begun_;  // of the buckets, in the update that is under way
    size_t pieces_added_ = 0;
    OwnedTensor step_;
    OwnedTensor buffers_;  // a row for each stream
};

}  // namespace llmc
