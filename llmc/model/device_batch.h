// The current batch in backend memory, with what ops need to know of it.
// It keeps its addresses, so a recorded pass reads whichever was loaded last.
#pragma once

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstdint>
#include <map>
#include <numeric>
#include <tuple>
#include <vector>

#include "llmc/core/token_batch.h"
#include "llmc/model/rope_table.h"
#include "llmc/model/target_rows.h"
#include "llmc/ops/backend.h"

namespace llmc {

// The row numbers in order of their token, equal tokens keeping their order: a counting sort.
inline std::vector<int32_t> rows_by_token(const std::vector<int32_t>& tokens, int vocab) {
    std::vector<int32_t> next_place(vocab + 1, 0);
    for (const int32_t token : tokens) {
        assert(token >= 0 && token < vocab);
        ++next_place[token + 1];
    }
    std::partial_sum(next_place.begin(), next_place.end(), next_place.begin());
    std::vector<int32_t> rows(tokens.size());
    for (int32_t row = 0; row < std::ssize(tokens); ++row) rows[next_place[tokens[row]]++] = row;
    return rows;
}

class DeviceBatch {
public:
    DeviceBatch(Backend& backend, int64_t capacity, const ModelSpec& spec)
        : backend_(backend), spec_(spec), capacity_(capacity), first_keys_{{0, {}}} {
        for (const LayerSpec& layer : spec.layers) first_keys_[layer.attention.window] = {};
        ids_ = backend.allocate(DType::i32, 1,
                                (kIdsPerRow + std::ssize(first_keys_)) * (capacity + 1) + spec.padded_vocab +
                                    most_candidates(spec.vocab));
    }

    void load(const TokenBatch& batch) {
        assert(batch.rows() > 0 && batch.rows() <= capacity_);
        rows_ = batch.rows();
        seq_len_ = batch.seq_len;
        dropout_ = batch.dropout;
        head_ = TargetRows(batch, spec_.padded_vocab);
        const bool is_packed = !batch.positions.empty();
        staged_.clear();
        inputs_ = stage(batch.inputs);
        rows_by_token_ = stage(llmc::rows_by_token(batch.inputs, spec_.vocab));
        dropout_keys_ = stage(batch.dropout_keys);
        positions_ = stage(table_rows(batch));
        rows_by_position_ = is_packed && spec_.learned_positions
                                ? stage(llmc::rows_by_token(batch.positions, spec_.context))
                                : Tensor{};
        for (auto& [window, keys] : first_keys_)
            keys = is_packed || (window > 0 && window < seq_len_) ? stage(first_keys_of(batch, window))
                                                                  : Tensor{};
        targets_ = stage(head_.targets);
        batch_rows_ = stage(head_.batch_rows);
        head_rows_ = stage(head_.head_rows);
        second_targets_ = stage(head_.second_targets);
        second_share_ = second_targets_ ? stage({std::bit_cast<int32_t>(batch.second_share)}) : Tensor{};
        second_share_.dtype = DType::f32;
        candidates_ = stage(batch.candidates);
        candidate_places_ = stage(head_.candidate_places);
        // Their number changes from batch to batch, so they come last, and their tensor has room for any.
        pairs_ = ids_.elements(std::ssize(staged_), 1 + 3 * rows_ / 2);
        stage(head_.pairs);
        backend_.upload(ids_.elements(0, std::ssize(staged_)), staged_.data());
    }

    // For generation, whose ids are on the device already. The batch then has nothing but these.
    void refer_to(const Tensor& inputs, const Tensor& positions) {
        assert(inputs.size() <= capacity_);
        rows_ = seq_len_ = static_cast<int>(inputs.size());
        dropout_ = 0;
        inputs_ = inputs;
        positions_ = positions;
        for (auto& [window, keys] : first_keys_) keys = {};
    }

    int64_t rows() const { return rows_; }
    int seq_len() const { return seq_len_; }
    Tensor inputs() const { return inputs_; }
    Tensor rows_by_token() const { return rows_by_token_; }
    // Empty unless the batch is packed: each token's row of the position embedding or the RoPE table.
    Tensor positions() const { return positions_; }
    Tensor rows_by_position() const { return rows_by_position_; }
    // For attention with this window, or with 0 none. Empty if the causal mask says all.
    Tensor first_keys(int window) const { return first_keys_.at(window); }

    // These are about the rows that the head takes: see TargetRows.
    const TargetRows& head() const { return head_; }
    Tensor targets() const { return targets_; }
    Tensor batch_rows() const { return batch_rows_; }
    Tensor head_rows() const { return head_rows_; }
    Tensor pairs() const { return pairs_; }
    Tensor second_targets() const { return second_targets_; }
    Tensor second_share() const { return second_share_; }
    Tensor candidates() const { return candidates_; }
    Tensor candidate_places() const { return candidate_places_; }

    // What a recorded pass depends on, among the training batches of one run.
    using Layout = std::tuple<int64_t, int, int64_t, int64_t, int64_t>;
    Layout layout() const {
        return {rows_, seq_len_, head_.count(), second_targets_.size(), candidates_.size()};
    }

    float dropout() const { return dropout_; }
    Tensor dropout_keys() const { return dropout_keys_; }

private:
    // Nine lists, and the pairs.
    static constexpr int64_t kIdsPerRow = 11;

    // Returns where the ids will lie. All are uploaded together.
    Tensor stage(const std::vector<int32_t>& ids) {
        if (ids.empty()) return {};
        const Tensor place = ids_.elements(std::ssize(staged_), std::ssize(ids));
        staged_.insert(staged_.end(), ids.begin(), ids.end());
        return place;
    }

    static std::vector<int32_t> first_keys_of(const TokenBatch& batch, int window) {
        std::vector<int32_t> keys(batch.rows());
        for (int64_t row = 0; row < batch.rows(); ++row) {
            const auto column = static_cast<int32_t>(row % batch.seq_len);
            const int32_t before = batch.positions.empty() ? column : std::min(batch.positions[row], column);
            keys[row] = column - (window > 0 ? std::min(before, window - 1) : before);
        }
        return keys;
    }

    // With LongRoPE, a long document's rows follow those of the short factors: see Positions::rope_table.
    std::vector<int32_t> table_rows(const TokenBatch& batch) const {
        std::vector<int32_t> rows = batch.positions;
        const std::optional<RopeSpec>& rope = spec_.attention().rope;
        if (!rope || !takes_long_factors(*rope, batch.seq_len)) return rows;
        for (int64_t end = std::ssize(rows); end > 0;) {
            const int64_t length = std::min<int64_t>(rows[end - 1] + 1, end);
            const int offset = takes_long_factors(*rope, length) ? rope->scaling.original_context : 0;
            for (int64_t row = end - length; row < end; ++row) rows[row] += offset;
            end -= length;
        }
        return rows;
    }

    Backend& backend_;
    const ModelSpec& spec_;
    int64_t capacity_;
    OwnedTensor ids_;
    std::vector<int32_t> staged_;
    int64_t rows_ = 0;
    int seq_len_ = 0;
    float dropout_ = 0;
    TargetRows head_;
    Tensor inputs_, rows_by_token_, dropout_keys_, positions_, rows_by_position_;
    Tensor targets_, batch_rows_, head_rows_, pairs_;
    Tensor second_targets_, second_share_, candidates_, candidate_places_;
    std::map<int, Tensor> first_keys_;  // by window
};

}  // namespace llmc
