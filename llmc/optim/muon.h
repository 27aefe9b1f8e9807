// Muon: momentum, and then a step that is equally long in every direction of a matrix. It is due to Keller
// Jordan and others (2024), and the arithmetic is that of torch.optim.Muon.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "llmc/comm/communicator.h"
#include "llmc/ops/backend.h"
#include "llmc/parallel/matrix_plan.h"
#include "llmc/parallel/shard_plan.h"

namespace llmc {

struct MuonSettings {
    float rate_factor = 1;  // its learning rate over the run's
    float momentum = 0.95F;
    float output_factor = 1;  // on the steps of the matrices that write to the residual stream
};

// Momentum and the step go element by element, so each rank does them for the parameters that it updates. In
// between, each matrix's direction is sent to one replica, whole, and comes back orthogonal.
class Muon {
public:
    // `ranks` is null for a rank that is alone.
    Muon(Backend& backend, const ShardPlan& shards, Communicator* ranks, const MuonSettings& settings)
        : backend_(backend),
          shards_(shards),
          ranks_(ranks),
          settings_(settings),
          plan_(shards.table()),
          directions_(backend.allocate(backend.device().precision, 1, plan_.buffer_size())),
          work_(backend.allocate(directions_.dtype, 1, plan_.work_size())) {
        assert(shards.table().mesh().tp_size == 1);
    }

    // `range` is this rank's `segment` of a matrix. Its `m` holds the momentum, and it has no `v`.
    UpdateRange add(const Segment& segment, UpdateRange range) {
        const ParameterRow& matrix = *segment.row;
        // An orthogonal matrix's elements shrink with its longer side. This leaves only the inputs in that.
        range.shape_factor = static_cast<float>(
            std::sqrt(std::max(1.0, static_cast<double>(matrix.rows) / static_cast<double>(matrix.cols))));
        if (matrix.param == Param::attention_out_weight || matrix.param == Param::mlp_out_weight)
            range.shape_factor *= settings_.output_factor;
        range.direction =
            directions_.elements(plan_.offset_of(matrix) + segment.first_in_row(), range.weights.size());
        return pieces_.emplace_back(range);
    }
    const std::vector<UpdateRange>& pieces() const { return pieces_; }

    // An update is these two in turn. `step` holds an UpdateStep.
    void find_directions(const Tensor& step) {
        // A sum of pieces and zeros joins them exactly.
        if (shards_.shards_state()) backend_.zero(directions_);
        backend_.run(Nesterov{.ranges = pieces_, .step = step, .beta = settings_.momentum});
        if (shards_.shards_state()) ranks_->run(Collective::reduce_scatter, Group::data, directions_);
        for (const MatrixBatch& batch : plan_.own_batches()) {
            backend_.run(Orthogonalize{
                .matrices = directions_.view(batch.offset, batch.count * batch.rows, batch.cols),
                .work = work_,
                .count = batch.count});
        }
        if (ranks_ != nullptr) ranks_->run(Collective::all_gather, Group::data, directions_);
    }
    void descend(const std::vector<UpdateRange>& pieces, const Tensor& step) {
        backend_.run(Descend{.ranges = pieces, .step = step, .rate_factor = settings_.rate_factor});
    }

private:
    Backend& backend_;
    const ShardPlan& shards_;
    Communicator* ranks_;
    MuonSettings settings_;
    MatrixPlan plan_;
    OwnedTensor directions_;
    OwnedTensor work_;
    std::vector<UpdateRange> pieces_;
};

}  // namespace llmc
