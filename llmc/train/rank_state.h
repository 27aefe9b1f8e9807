// The part of a learner that one rank saves, as pieces of whole tensors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "llmc/checkpoint/state_file.h"
#include "llmc/train/learner.h"

namespace llmc {

// Where no rank has the whole model, its weights pass through the state files on their way to the model's
// file.
constexpr const char* kWeightsKind = "weights";

// A range of a rank's tensor is at most three pieces of the whole: the end of a run, whole runs, and the
// start of one more.
inline std::vector<StatePiece> pieces_of(const std::string& tensor, const Placement& placement, Range range) {
    std::vector<StatePiece> pieces;
    while (range.count > 0) {
        const int64_t left_in_run = placement.run - range.first % placement.run;
        const int64_t runs =
            left_in_run == placement.run ? std::max<int64_t>(range.count / placement.run, 1) : 1;
        const int64_t size = std::min(range.count, runs * left_in_run);
        pieces.push_back({.tensor = tensor,
                          .first = placement.whole_index(range.first),
                          .size = size,
                          .runs = runs,
                          .stride = placement.stride});
        range = {range.first + size, range.count - size};
    }
    return pieces;
}

// Without a copy on the host, values are read from the device, one tensor after another, in little memory.
class RankState {
public:
    RankState(Backend& backend, const Learner& learner) : backend_(backend) {
        const ShardPlan& shards = learner.shards();
        const OptimizerState& state = learner.optimizer().state();
        for (const StateArray& array : state.arrays()) {
            for (const Segment& segment : shards.owned()) {
                const Range updated = shards.updated(*segment.row).range;
                const StateView view = state.of(array.kind, *segment.row, updated.count);
                if (!state.is_low_rank(array.kind, *segment.row)) {
                    add(array.name, array.dtype, segment, view, segment.range.first - updated.first);
                } else if (segment.first_in_row() == 0) {
                    // Every replica has all of it, and the owner of the matrix's start saves it.
                    add(array.name, array.dtype, {segment.row, {segment.row->offset, view.values.size()}},
                        view, 0);
                }
            }
        }
        const WeightStore& weights = learner.weight_store();
        if (!shards.has_whole_weights()) {
            for (const Segment& segment : shards.owned())
                add(kWeightsKind, DType::f32, segment, {weights.of(segment)}, 0);
        } else if (shards.table().mesh().rank == 0) {
            for (const ParameterRow& row : shards.table().rows()) {
                weights_[row.name] = reader(state_tensor_name(kWeightsKind, row),
                                            weights.of({&row, {row.offset, row.size()}, row.offset}));
            }
        }
    }
    RankState(const RankState&) = delete;
    RankState& operator=(const RankState&) = delete;
    ~RankState() = default;

    // Gets memory for the copy. False if there is none. `host_bytes` is what a GPU's rank has left there.
    bool reserve(int64_t host_bytes) {
        // Memory is granted even when it is not there, and the process is killed on using it.
        if (bytes_ > (backend_.device().is_gpu ? host_bytes : backend_.free_bytes())) return false;
        try {
            copy_ = backend_.allocate_host(bytes_);
        } catch (const std::exception&) {
            return false;
        }
        return true;
    }
    bool has_copy() const { return copy_ != nullptr; }

    void copy_to_host() {
        int64_t offset = 0;
        for (const Tensor& tensor : tensors_) {
            llmc::copy_to_host(backend_, copy_.get() + offset, tensor);
            offset += tensor.bytes();
        }
    }

    const std::vector<StatePiece>& pieces() const { return pieces_; }
    // Only on rank 0, if that has the whole model.
    WeightSource whole_weights() const {
        return [this](const ParameterRow& row, std::span<float> values) { weights_.at(row.name)(values); };
    }

private:
    using Reader = std::function<void(std::span<float>)>;

    // The `segment` starts at element `offset` of the view.
    void add(const char* kind, DType dtype, const Segment& segment, const StateView& view, int64_t offset) {
        if (!view.values) return;
        for (StatePiece piece : pieces_of(state_tensor_name(kind, *segment.row), segment.row->placement,
                                          {segment.first_in_row(), segment.real_count()})) {
            piece.dtype = dtype;
            piece.read = reader(piece.tensor, view.values.elements(offset, piece.size));
            if (view.scales) {
                piece.phase = offset % kMomentBlock;
                piece.read_scales =
                    reader(piece.tensor, view.scales.elements(offset / kMomentBlock, piece.scale_count()));
            }
            offset += piece.size;
            pieces_.push_back(std::move(piece));
        }
    }

    Reader reader(const std::string& name, const Tensor& tensor) {
        tensors_.push_back(tensor);
        const int64_t offset = std::exchange(bytes_, bytes_ + tensor.bytes());
        return [this, name, tensor, offset](std::span<float> values) {
            if (copy_) {
                widen({reinterpret_cast<const char*>(copy_.get()) + offset,
                       static_cast<size_t>(tensor.bytes())},
                      tensor.dtype, values);
            } else if (tensor.dtype == DType::f32) {
                llmc::copy_to_host(backend_, values.data(), tensor);
            } else {
                std::string bytes(tensor.bytes(), 0);
                llmc::copy_to_host(backend_, bytes.data(), tensor);
                widen(bytes, tensor.dtype, values);
            }
            if (!all_finite(values)) fail("{} has values that are not finite.", name);
        };
    }

    Backend& backend_;
    std::vector<StatePiece> pieces_;
    std::map<std::string, Reader> weights_;
    std::vector<Tensor> tensors_;  // in the order of the copy
    int64_t bytes_ = 0;
    std::shared_ptr<std::byte[]> copy_;
};

}  // namespace llmc
