// Which of a rank's parameters it updates, and which it owns. Arithmetic on the table alone.
//
// The replicas cut each bucket into equal shares. Under ZeRO a rank updates only its shares, and its
// optimizer's state is those shares, one after another. Whether or not it does, a rank owns its shares
// in the gradient's norm and in checkpoints, so that each parameter counts once.
#pragma once

#include <cstdint>
#include <vector>

#include "llmc/core/tensor.h"
#include "llmc/model/parameter_table.h"
#include "llmc/parallel/storage.h"

namespace llmc {

struct Sharding {
    int zero_stage = 0;  // 1 shards the optimizer's state, 2 also the gradients, 3 the weights too
    DType reduce_precision = DType::f32;  // in which gradients are sent
};

// Consecutive elements of one tensor, and of the gap after it.
struct Segment {
    const ParameterRow* row;
    Range range;           // among the rank's parameters
    int64_t state_offset;  // of the first element, in the optimizer's state

    int64_t first_in_row() const { return range.first - row->offset; }
    // Without the gap.
    int64_t real_count() const { return range.overlap({row->offset, row->size()}).count; }
    bool is_followed_by(const Segment& next) const {
        return range.end() == next.range.first && state_offset + range.count == next.state_offset;
    }
};

class ShardPlan {
public:
    // Layers whose weights or gradients lie in a store take turns in this many buffers.
    static constexpr int kBuffers = 2;

    ShardPlan(const ParameterTable& table, const Sharding& sharding, const Storage& storage = {})
        : table_(table), sharding_(table.mesh().replicas > 1 ? sharding : Sharding{}), storage_(storage) {}

    const ParameterTable& table() const { return table_; }
    bool shards_state() const { return sharding_.zero_stage >= 1; }
    bool shards_gradients() const { return sharding_.zero_stage >= 2; }
    bool shards_weights() const { return stores_weights() && shards_state(); }
    const Storage& storage() const { return storage_; }
    // Whether the lasting values lie apart from those that the passes use.
    bool stores_weights() const { return sharding_.zero_stage >= 3 || storage_.offload.weights; }
    bool stores_gradients() const {
        return shards_gradients() || storage_.offload.gradients || storage_.gradients != DType::f32;
    }
    // Whether some rank holds the whole model's weights.
    bool has_whole_weights() const { return !shards_weights() && !table_.mesh().splits_model(); }
    DType reduce_precision() const { return sharding_.reduce_precision; }

    Range share_of(int bucket) const {
        const Range whole = table_.buckets()[bucket];
        const int64_t count = whole.count / table_.mesh().replicas;
        return {whole.first + table_.mesh().replica() * count, count};
    }
    Range updated_of(int bucket) const {
        return shards_state() ? share_of(bucket) : table_.buckets()[bucket];
    }

    int64_t state_size() const { return table_.extent() / state_parts(); }
    int64_t state_offset(int bucket) const { return table_.buckets()[bucket].first / state_parts(); }

    // The store has only the layers' gradients, since backward needs the others in FP32 throughout.
    int64_t layer_size() const { return table_.buckets()[table_.first_layer_bucket()].count; }
    int64_t gradient_store_size() const {
        return layers_of(table_.spec(), table_.mesh()).count * layer_size() /
               (shards_gradients() ? table_.mesh().replicas : 1);
    }
    // Whether offloaded BF16 sums come to the device to be added to. With replicas the buffers serve those.
    bool stages_gradients() const {
        return storage_.offload.gradients && storage_.gradients == DType::bf16 && table_.mesh().replicas == 1;
    }
    bool streams_update() const {
        return storage_.offload.optimizer || storage_.offload.gradients || storage_.offload.weights;
    }

    // For the layers; 0 is one for each.
    int weight_buffers() const { return stores_weights() ? kBuffers : 0; }
    int gradient_buffers() const {
        if (storage_.gradients == DType::bf16 && table_.mesh().replicas == 1) return 1;
        return stores_gradients() ? kBuffers : 0;
    }
    // Of each buffer for gradients that are sent in BF16, to the replicas or to the host.
    int64_t narrow_buffer_size() const {
        if (stages_gradients()) return layer_size();
        return reduce_precision() == DType::f32 ? 0
                                                : std::ranges::max(table_.buckets(), {}, &Range::count).count;
    }

    Segment updated_bucket(int bucket) const { return {nullptr, updated_of(bucket), state_offset(bucket)}; }
    // The same part of a tensor that holds the `whole` bucket.
    Tensor updated_part(int bucket, const Tensor& whole) const {
        const Range own = updated_of(bucket);
        return whole.elements(own.first - table_.buckets()[bucket].first, own.count);
    }

    // It may be empty.
    Segment updated(const ParameterRow& row) const { return segment(row, updated_of(row.bucket)); }

    std::vector<Segment> updated() const {
        return list([&](const ParameterRow& row) { return updated(row); });
    }
    std::vector<Segment> updated_head_norms() const {
        return list([&](const ParameterRow& row) { return row.is_head_norm() ? updated(row) : Segment{}; });
    }
    std::vector<Segment> owned() const {
        return list([&](const ParameterRow& row) {
            return segment(row, row.is_copy ? Range{} : share_of(row.bucket));
        });
    }

private:
    int state_parts() const { return shards_state() ? table_.mesh().replicas : 1; }

    Segment segment(const ParameterRow& row, const Range& within) const {
        const int64_t end = &row == &table_.rows().back() ? table_.extent() : (&row + 1)->offset;
        const Range range = within.overlap({row.offset, end - row.offset});
        return {&row, range, state_offset(row.bucket) + range.first - updated_of(row.bucket).first};
    }

    template <class SegmentOf>
    std::vector<Segment> list(const SegmentOf& segment_of) const {
        std::vector<Segment> segments;
        for (const ParameterRow& row : table_.rows()) {
            if (const Segment part = segment_of(row); part.range.count > 0) segments.push_back(part);
        }
        return segments;
    }

    const ParameterTable& table_;
    Sharding sharding_;
    Storage storage_;
};

// Joins neighbours in memory for which `are_alike` holds. A joined segment keeps the row of its start.
// Layers are never joined to other tensors, whose gradients may lie elsewhere.
template <class AreAlike>
std::vector<Segment> joined(const std::vector<Segment>& segments, const AreAlike& are_alike) {
    std::vector<Segment> result;
    for (const Segment& next : segments) {
        if (!result.empty() && result.back().is_followed_by(next) &&
            (result.back().row->layer == kNoLayer) == (next.row->layer == kNoLayer) &&
            are_alike(*result.back().row, *next.row)) {
            result.back().range.count += next.range.count;
        } else {
            result.push_back(next);
        }
    }
    return result;
}

inline std::vector<Segment> joined(const std::vector<Segment>& segments) {
    return joined(segments, [](const ParameterRow&, const ParameterRow&) { return true; });
}

}  // namespace llmc
