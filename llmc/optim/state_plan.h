// The list of the optimizer's state. Allocation, the memory plan and checkpoints read it. Arithmetic alone.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "llmc/ops/moment_codes.h"
#include "llmc/optim/galore_plan.h"
#include "llmc/parallel/shard_plan.h"

namespace llmc {

enum class StateKind { m, v, master, basis };

// One value for each parameter that a rank updates, and whose update rule has this kind of state. GaLore's
// matrices have fewer.
struct StateArray {
    StateKind kind;
    const char* name;  // in checkpoints
    DType dtype;
    int64_t size = 0;
    std::map<const ParameterRow*, int64_t> offsets;  // of the rank's segment of each tensor
    std::map<const ParameterRow*, int64_t> low_rank_sizes;

    int64_t scale_count() const { return is_int8(dtype) ? size / kMomentBlock : 0; }
    int64_t bytes() const { return size * size_of(dtype) + scale_count() * size_of(DType::f32); }

    // No block of 8-bit codes spans two tensors.
    void add(const Segment& segment) {
        offsets[segment.row] = size;
        size += round_up(segment.range.count, is_int8(dtype) ? kMomentBlock : 1);
    }
    static_assert(ParameterTable::kAlignment % kMomentBlock == 0);
    void add_low_rank(const ParameterRow& row, int64_t count) {
        offsets[&row] = size;
        low_rank_sizes[&row] = count;
        size += round_up(count, ParameterTable::kAlignment);
    }
};

// AdamW has m and v, and Muon, which takes the blocks' matrices, only m. With a `galore_rank`
// those matrices have a basis, and low-rank m and v.
inline std::vector<StateArray> state_arrays(const ShardPlan& plan, bool has_muon, bool has_master,
                                            int galore_rank = 0) {
    const DType moments = plan.storage().moments;
    std::vector<StateArray> arrays{{StateKind::m, "m", moments},
                                   {StateKind::v, "v", moments == DType::i8 ? DType::u8 : moments}};
    if (has_master) arrays.push_back({StateKind::master, "master", DType::f32});
    if (galore_rank > 0) arrays.push_back({StateKind::basis, "basis", DType::f32});
    for (const Segment& segment : plan.updated()) {
        const bool is_matrix = segment.row->role == Role::matrix;
        const Projection projection(*segment.row, galore_rank);
        for (StateArray& array : arrays) {
            if (array.kind == StateKind::basis) {
                if (is_matrix) array.add_low_rank(*segment.row, projection.basis_size());
            } else if (is_matrix && galore_rank > 0 && array.kind != StateKind::master) {
                array.add_low_rank(*segment.row, projection.low_rank_size());
            } else if (!is_matrix || !has_muon || array.kind != StateKind::v) {
                array.add(segment);
            }
        }
    }
    return arrays;
}

}  // namespace llmc
