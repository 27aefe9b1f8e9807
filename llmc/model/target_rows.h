// The rows of a batch that the head takes. It is the largest GEMM, and in a conversation many rows have no
// target, so those of a packed batch that have one are moved together.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include "llmc/core/numbers.h"
#include "llmc/core/token_batch.h"

namespace llmc {

struct TargetRows {
    static constexpr int32_t kNoRow = -1;

    std::vector<int32_t> targets;         // of each of the head's rows. With candidates, a place among those
    std::vector<int32_t> second_targets;  // likewise; empty without multi-token prediction
    std::vector<int32_t> candidate_places;  // of each token, or kNoRow; empty without candidates
    // These two are empty if the head takes the batch as it is.
    std::vector<int32_t> batch_rows;  // of each of the head's rows
    std::vector<int32_t> head_rows;   // of each of the batch's rows
    std::vector<int32_t> pairs;       // as PreferenceLoss takes them, in the head's rows

    TargetRows() = default;
    TargetRows(const TokenBatch& batch, int vocab) : targets(batch.targets) {
        std::vector<int32_t> kept_before(batch.rows() + 1);
        std::iota(kept_before.begin(), kept_before.end(), 0);
        if (const int64_t count = count_for(batch); count < batch.rows()) {
            targets.assign(count, kNoTarget);
            batch_rows.assign(count, kNoRow);
            head_rows.assign(batch.rows(), kNoRow);
            for (int32_t row = 0, kept = 0; row < batch.rows(); ++row) {
                if (batch.targets[row] != kNoTarget) {
                    targets[kept] = batch.targets[row];
                    batch_rows[kept] = row;
                    head_rows[row] = kept++;
                }
                kept_before[row + 1] = kept;
            }
        }
        pairs = {static_cast<int32_t>(batch.pairs.size())};
        for (const auto& [first, middle, end] : batch.pairs)
            pairs.insert(pairs.end(), {kept_before[first], kept_before[middle], kept_before[end]});
        if (batch.second_share > 0) find_second_targets(batch);
        if (!batch.candidates.empty()) point_into(batch.candidates, vocab);
    }

    int64_t count() const { return std::ssize(targets); }

    // A value for each of the batch's rows, from one for each of the head's.
    std::vector<float> spread(const std::vector<float>& values) const {
        if (head_rows.empty()) return values;
        std::vector<float> all(head_rows.size());
        std::ranges::transform(head_rows, all.begin(),
                               [&](int32_t row) { return row == kNoRow ? 0 : values[row]; });
        return all;
    }

private:
    // At the end of a sequence or a document, the target takes both shares.
    void find_second_targets(const TokenBatch& batch) {
        second_targets = targets;
        for (int64_t at = 0; at < count(); ++at) {
            const int64_t next = (batch_rows.empty() ? at : batch_rows[at]) + 1;
            if (next % batch.seq_len == 0 || batch.targets[next] == kNoTarget) continue;
            if (batch.positions.empty() || batch.positions[next] > 0)
                second_targets[at] = batch.targets[next];
        }
    }

    void point_into(const std::vector<int32_t>& candidates, int vocab) {
        candidate_places.assign(vocab, kNoRow);
        for (int32_t place = 0; place < std::ssize(candidates); ++place)
            candidate_places[candidates[place]] = place;
        for (auto* tokens : {&targets, &second_targets}) {
            for (int32_t& token : *tokens) token = token == kNoTarget ? token : candidate_places[token];
        }
    }

    // Each count needs a CUDA graph of its own, so it is rounded up to one of a few.
    static int64_t count_for(const TokenBatch& batch) {
        constexpr int64_t kMostCounts = 32;
        if (batch.positions.empty()) return batch.rows();
        const int64_t step = round_up(ceil_div(batch.rows(), kMostCounts), batch.rows() >= 4096 ? 256 : 8);
        return std::min(batch.rows(), round_up(std::max<int64_t>(batch.target_count(), 1), step));
    }
};

}  // namespace llmc
