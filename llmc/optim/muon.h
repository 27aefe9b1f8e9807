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
};

// Momentum and the step go element by element, so each rank does them for the parameters that it updates. In
// between, each matrix's direction travels to one replica, whole, and comes back orthogonal.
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
        assert(shards.table().mesh().slices == 1);
    }

    // `range` is this rank's `segment` of a matrix. Its `m` holds the momentum, and its `v` is not used.
    void add(const Segment& segment, const AdamRange& range) {
        const ParameterRow& matrix = *segment.row;
        // An orthogonal matrix's elements shrink with its longer side. This leaves only the inputs in that.
        const double shape_factor =
            std::sqrt(std::max(1.0, static_cast<double>(matrix.rows) / static_cast<double>(matrix.cols)));
        pieces_.push_back(
            {range,
             directions_.elements(plan_.offset_of(matrix) + segment.first_in_row(), range.weights.size()),
             static_cast<float>(shape_factor)});
    }

    void update(float learning_rate, float gradient_scale, uint64_t rounding_key) {
        // A sum of pieces and zeros joins them exactly.
        if (shards_.shards_state()) backend_.zero(directions_);
        for (const Piece& piece : pieces_) {
            backend_.run(Nesterov{.direction = piece.direction,
                                  .momentum = piece.range.m,
                                  .gradients = piece.range.gradients,
                                  .beta = settings_.momentum,
                                  .gradient_scale = gradient_scale});
        }
        if (shards_.shards_state()) ranks_->run(Collective::reduce_scatter, Group::data, directions_);
        for (const MatrixBatch& batch : plan_.own_batches()) {
            backend_.run(Orthogonalize{
                .matrices = directions_.view(batch.offset, batch.count * batch.rows, batch.cols),
                .work = work_,
                .count = batch.count});
        }
        if (ranks_ != nullptr) ranks_->run(Collective::all_gather, Group::data, directions_);
        const float rate = learning_rate * settings_.rate_factor;
        for (const Piece& piece : pieces_) {
            backend_.run(Descend{.weights = piece.range.weights,
                                 .master = piece.range.master,
                                 .direction = piece.direction,
                                 .step = rate * piece.shape_factor,
                                 .decay = rate * piece.range.weight_decay,
                                 .first_index = piece.range.first_index,
                                 .rounding_key = rounding_key});
        }
    }

private:
    struct Piece {
        AdamRange range;
        Tensor direction;
        float shape_factor;
    };

    Backend& backend_;
    const ShardPlan& shards_;
    Communicator* ranks_;
    MuonSettings settings_;
    MatrixPlan plan_;
    OwnedTensor directions_;
    OwnedTensor work_;
    std::vector<Piece> pieces_;
};

}  // namespace llmc
