// The memory of the optimizer's state, as state_plan.h lists it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "llmc/ops/transfer.h"
#include "llmc/optim/state_plan.h"

namespace llmc {

struct StateView {
    Tensor values;  // empty if there is no such state
    Tensor scales;  // with 8-bit codes: one for each block, from the first value on
};

class OptimizerState {
public:
    OptimizerState(Backend& backend, const ShardPlan& plan, bool has_muon, bool has_master, int galore_rank)
        : backend_(backend), arrays_(state_arrays(plan, has_muon, has_master, galore_rank)) {
        const bool on_host = plan.storage().offload.optimizer;
        for (const StateArray& array : arrays_) {
            values_.push_back(allocate_on(backend, on_host, array.dtype, array.size));
            scales_.push_back(is_int8(array.dtype)
                                  ? allocate_on(backend, on_host, DType::f32, array.scale_count())
                                  : OwnedTensor{});
        }
    }

    const std::vector<StateArray>& arrays() const { return arrays_; }
    Tensor all(StateKind kind) const { return has(kind) ? Tensor(values_[index_of(kind)]) : Tensor{}; }

    bool is_low_rank(StateKind kind, const ParameterRow& row) const {
        return has(kind) && arrays_[index_of(kind)].low_rank_sizes.contains(&row);
    }

    // `count` values, from the start of this rank's segment of `row` on. Low-rank state comes whole.
    StateView of(StateKind kind, const ParameterRow& row, int64_t count) const {
        const size_t index = index_of(kind);
        if (!has(kind) || !arrays_[index].offsets.contains(&row)) return {};
        if (is_low_rank(kind, row)) count = arrays_[index].low_rank_sizes.at(&row);
        const int64_t offset = arrays_[index].offsets.at(&row);
        return {values_[index].elements(offset, count),
                scales_[index].elements(offset / kMomentBlock, ceil_div(count, kMomentBlock))};
    }

    // Rounds to the nearest, so values that were saved from such a view come back with their bits.
    void load(const StateView& view, std::span<const float> values) const {
        const DType dtype = view.values.dtype;
        if (dtype == DType::f32) return copy_from_host(backend_, view.values, values.data());
        if (dtype == DType::bf16) {
            std::vector<uint16_t> narrow(values.size());
            std::ranges::transform(values, narrow.begin(), float_to_bf16);
            return copy_from_host(backend_, view.values, narrow.data());
        }
        std::vector<uint8_t> codes(values.size());
        std::vector<float> scales;
        for (int64_t first = 0; first < std::ssize(values); first += kMomentBlock) {
            const auto block = values.subspan(first, std::min(kMomentBlock, std::ssize(values) - first));
            scales.push_back(encode_moments(dtype, block, &codes[first], [](size_t) { return 0.5F; }));
        }
        copy_from_host(backend_, view.values, codes.data());
        copy_from_host(backend_, view.scales, scales.data());
    }

private:
    size_t index_of(StateKind kind) const {
        return std::ranges::find(arrays_, kind, &StateArray::kind) - arrays_.begin();
    }
    bool has(StateKind kind) const { return index_of(kind) < arrays_.size(); }

    Backend& backend_;
    std::vector<StateArray> arrays_;  // these three in the same order
    std::vector<OwnedTensor> values_;
    std::vector<OwnedTensor> scales_;
};

}  // namespace llmc
