// GaLore (Zhao et al., 2024): AdamW on a low-rank projection of each matrix's gradient. The basis of the
// projection approximates the gradient's leading singular vectors, and is refreshed every so many steps.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "llmc/core/random.h"
#include "llmc/ops/transfer.h"
#include "llmc/optim/galore_plan.h"

namespace llmc {

struct GaloreSettings {
    int rank = 128;
    int update_gap = 200;  // the steps from one refresh to the next
    float scale = 0.25F;   // on the matrices' steps, but not on their weight decay
};

// Replicas have the same gradients, so each finds the same bases and nothing is sent. All GEMMs are FP32.
class Galore {
public:
    Galore(Backend& backend, const ShardPlan& shards, const GaloreSettings& settings)
        : Galore(backend, shards, settings, {shards, settings.rank, backend.device().precision}) {}

    // `range` is the whole matrix, with low-rank moments.
    void add(const ParameterRow& row, const UpdateRange& range, const Tensor& basis) {
        const Projection projection(row, settings_.rank);
        matrices_.push_back({projection, range, projection.basis_in(basis)});
    }

    // A skipped step refreshes nothing, so while there is no basis yet, each step tries.
    bool is_refresh_due(int64_t step) {
        has_bases_ = has_bases_ || holds_a_basis(matrices_.front());
        return !has_bases_ || step % settings_.update_gap == 0;
    }

    // Subspace iteration from the old basis: with QR after each round, row i tends to singular vector i, as
    // Adam needs, since it scales each coordinate on its own. The moments are kept. It cannot be recorded.
    void refresh(uint64_t key) {
        for (const Matrix& matrix : matrices_) {
            const Tensor gradient = gradient_of(matrix), basis = basis_of(matrix);
            const Tensor projected = matrix.projection.low_rank_in(projected_);
            for (int round = 0; round < kRounds; ++round) {
                project(matrix, gradient, basis);
                if (matrix.projection.is_tall) {
                    backend_.run(LinearWeightGrad{.d_weight = basis, .d_out = projected, .x = gradient});
                } else {
                    backend_.run(Linear{.out = basis, .x = projected, .weight = gradient});
                }
                backend_.run(
                    Orthonormalize{basis, random_bits(random_bits(key, matrix.range.first_index), round)});
            }
            if (basis_) backend_.run(Copy{matrix.basis, basis});
        }
    }

    // `adam` has the run's step and coefficients, and no ranges.
    void update(AdamW adam) {
        // At a rate of 1, AdamW leaves minus its direction in weights that were zero.
        static_assert(offsetof(UpdateStep, learning_rate) == 0);
        const Tensor step = std::exchange(adam.step, unit_step_);
        backend_.run(Copy{unit_step_.elements(1, step.size() - 1), step.elements(1, step.size() - 1)});
        for (const Matrix& matrix : matrices_) {
            const Tensor basis = basis_of(matrix);
            project(matrix, gradient_of(matrix), basis);
            adam.ranges = {low_rank_range(matrix)};
            backend_.zero(adam.ranges.front().weights);
            backend_.run(adam);
            const UpdateRange& range = matrix.range;
            backend_.run(Descend{.ranges = {{.weights = range.weights,
                                             .master = range.master,
                                             .first_index = range.first_index,
                                             .weight_decay = range.weight_decay,
                                             .direction = project_back(matrix, basis),
                                             .shape_factor = -settings_.scale,
                                             .quantized = range.quantized}},
                                 .step = step,
                                 .rate_factor = 1});
        }
    }

private:
    // With half as many, an unlucky start can leave the first vectors mixed.
    static constexpr int kRounds = 16;

    struct Matrix {
        Projection projection;
        UpdateRange range;
        Tensor basis;  // zeros until the first refresh
    };

    Galore(Backend& backend, const ShardPlan& shards, const GaloreSettings& settings, const GaloreWork& work)
        : backend_(backend),
          settings_(settings),
          copies_gradients_(shards.storage().offload.gradients || shards.storage().gradients != DType::f32),
          unit_step_(backend.allocate(DType::f32, 1, kUpdateStepFloats)),
          whole_(backend.allocate(DType::f32, 1, work.whole)),
          projected_(backend.allocate(DType::f32, 1, work.low_rank)),
          adam_step_(backend.allocate(DType::f32, 1, work.low_rank)) {
        assert(shards.table().mesh().tp_size == 1 && !shards.shards_state());
        if (work.narrow > 0) narrow_ = backend.allocate(DType::bf16, 1, work.narrow);
        if (work.basis > 0) basis_ = backend.allocate(DType::f32, 1, work.basis);
        const UpdateStep unit{.learning_rate = 1};
        backend.upload(unit_step_, &unit);
    }

    // It waits for the device.
    bool holds_a_basis(const Matrix& matrix) const {
        std::vector<float> first(matrix.basis.cols);
        copy_to_host(backend_, first.data(), matrix.basis.row_range(0, 1));
        return std::ranges::any_of(first, [](float value) { return value != 0; });
    }

    // These two are FP32, and on the device.
    Tensor gradient_of(const Matrix& matrix) const {
        if (copies_gradients_) backend_.run(Copy{matrix.projection.whole_in(whole_), matrix.range.gradients});
        return matrix.projection.whole_in(copies_gradients_ ? whole_ : matrix.range.gradients);
    }
    Tensor basis_of(const Matrix& matrix) const {
        if (!basis_) return matrix.basis;
        backend_.run(Copy{matrix.projection.basis_in(basis_), matrix.basis});
        return matrix.projection.basis_in(basis_);
    }

    // projected = gradient basis^T for a tall matrix, and basis gradient for a wide one.
    void project(const Matrix& matrix, const Tensor& gradient, const Tensor& basis) const {
        const Tensor projected = matrix.projection.low_rank_in(projected_);
        if (matrix.projection.is_tall) {
            backend_.run(Linear{.out = projected, .x = gradient, .weight = basis});
        } else {
            backend_.run(LinearInputGrad{.d_x = projected, .d_out = basis, .weight = gradient});
        }
    }

    // Returns adam_step basis for a tall matrix, and basis^T adam_step for a wide one, like its weights.
    Tensor project_back(const Matrix& matrix, const Tensor& basis) const {
        const Tensor step = matrix.projection.low_rank_in(adam_step_);
        const Tensor whole = matrix.projection.whole_in(whole_);
        if (matrix.projection.is_tall) {
            backend_.run(LinearInputGrad{.d_x = whole, .d_out = step, .weight = basis});
        } else {
            backend_.run(LinearWeightGrad{.d_weight = whole, .d_out = basis, .x = step});
        }
        if (narrow_) backend_.run(Copy{narrow_.elements(0, whole.size()), whole});
        return (narrow_ ? narrow_ : whole_).elements(0, whole.size());
    }

    UpdateRange low_rank_range(const Matrix& matrix) const {
        const UpdateRange& range = matrix.range;
        return {.weights = adam_step_.elements(0, range.m.size()),
                .gradients = projected_.elements(0, range.m.size()),
                .m = range.m,
                .v = range.v,
                .first_index = range.first_index,
                .m_scales = range.m_scales,
                .v_scales = range.v_scales};
    }

    Backend& backend_;
    GaloreSettings settings_;
    bool copies_gradients_;
    OwnedTensor unit_step_;  // the run's UpdateStep, with a learning rate of 1
    OwnedTensor whole_;      // see GaloreWork for these five
    OwnedTensor narrow_;
    OwnedTensor projected_;
    OwnedTensor adam_step_;
    OwnedTensor basis_;
    std::vector<Matrix> matrices_;
    bool has_bases_ = false;
};

}  // namespace llmc
