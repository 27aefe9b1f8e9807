// Checks of GaLore's arithmetic that run on any backend, against plain loops in double.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include "llmc/model/families/families.h"
#include "llmc/model/initial_weights.h"
#include "llmc/train/learner.h"

namespace llmc {

// A GPT-2, whose matrices are tall, square and wide.
class GaloreRig {
public:
    static constexpr int kSide = 24;
    static constexpr float kRate = 1e-2F, kClip = 0.25F;

    // With so large an epsilon Adam feels the clipping, and does not blow up rounding errors.
    GaloreRig(Backend& backend, int rank)
        : backend_(backend),
          settings_{.epsilon = 1e-3F, .weight_decay = 0.5F, .galore = GaloreSettings{rank, 2, 0.75F}},
          learner_(backend, spec_, {spec_, backend.device().precision, 64, Recompute::nothing}, settings_) {
        learner_.load_weights(initial_weights(spec_, 1));
    }

    // Over two refreshes, and from the gradients and the bases that the backend found.
    void expect_adam_on_the_projection(double tolerance) {
        std::map<const ParameterRow*, std::array<Values, 2>> moments;
        for (int index = 0; index < 4; ++index) {
            std::map<const ParameterRow*, std::array<Values, 2>> before;
            for (const ParameterRow* row : matrices()) before[row] = {weights(*row), basis(*row)};
            const double clipping = kClip / step(index).gradient_norm;
            ASSERT_LT(clipping, 1);
            for (const ParameterRow* row : matrices()) {
                SCOPED_TRACE(fmt::format("{} in step {}", row->name, index));
                const Values vectors = basis(*row), after = weights(*row);
                EXPECT_EQ(vectors == before[row][1], index % 2 == 1);
                Values low_rank = product(vectors, gradient(*row), kSide);
                auto& [m, v] = moments[row];
                m.resize(low_rank.size());
                v.resize(low_rank.size());
                for (size_t i = 0; i < low_rank.size(); ++i) {
                    const double g = low_rank[i] * clipping;
                    m[i] = 0.9 * m[i] + 0.1 * g;
                    v[i] = 0.95 * v[i] + 0.05 * g * g;
                    low_rank[i] = m[i] / (1 - std::pow(0.9, index + 1)) /
                                  (std::sqrt(v[i] / (1 - std::pow(0.95, index + 1))) + settings_.epsilon);
                }
                const Values direction =
                    product(transposed(vectors, kSide), low_rank, std::ssize(vectors) / kSide);
                double error = 0, length = 0;
                for (size_t i = 0; i < after.size(); ++i) {
                    const double old = before[row][0][i];
                    const double change =
                        -kRate * (settings_.galore->scale * direction[i] + settings_.weight_decay * old);
                    error += std::pow(after[i] - old - change, 2);
                    length += change * change;
                }
                EXPECT_LE(std::sqrt(error / length), tolerance);
            }
        }
    }

    // The first k vectors must hold nearly as much of the gradient as the first k singular vectors, for all
    // k.
    void expect_singular_vectors_in_order() {
        step(0);
        for (const ParameterRow* row : matrices()) {
            const Values vectors = basis(*row), g = gradient(*row);
            const Values gram = product(g, transposed(g, row->size() / kSide), row->size() / kSide);
            const int64_t rank = std::ssize(vectors) / kSide;
            const Values across = transposed(vectors, kSide), overlaps = product(vectors, across, kSide);
            const Values held = product(product(vectors, gram, kSide), across, kSide),
                         best = eigenvalues(gram);
            double found = 0, most = 0;
            for (int64_t k = 0; k < rank; ++k) {
                found += held[k * rank + k];
                most += best[k];
                EXPECT_GT(found, 0.9 * most) << row->name << ", vector " << k;
                for (int64_t j = 0; j < rank; ++j) EXPECT_NEAR(overlaps[k * rank + j], j == k ? 1 : 0, 1e-4);
            }
        }
    }

    void expect_skipped_steps_to_change_nothing() {
        const auto state = [&] {
            std::vector<std::vector<float>> all;
            for (const StateKind kind : {StateKind::m, StateKind::v, StateKind::basis})
                all.push_back(download_floats(backend_, learner_.optimizer().state().all(kind)));
            return all;
        };
        const auto skip = [&](int index) {
            const auto before = state();
            const std::vector<float> weights = download_floats(backend_, learner_.weights().all());
            step(index, {.loss = 1});
            EXPECT_EQ(download_floats(backend_, learner_.weights().all()), weights) << index;
            learner_.load_weights(
                [](const ParameterRow&, std::span<float> values) { std::ranges::fill(values, NAN); });
            EXPECT_FALSE(std::isfinite(step(index).gradient_norm));
            learner_.load_weights(initial_weights(spec_, 1));
            EXPECT_EQ(state(), before) << index;
        };
        skip(0);
        // It is no multiple of the gap, but there is no basis yet.
        const Values first = weights(*matrices().front());
        step(1);
        for (const ParameterRow* row : matrices()) EXPECT_NE(basis(*row).back(), 0) << row->name;
        EXPECT_NE(weights(*matrices().front()), first);
        skip(2);
        skip(3);
        for (const int index : {4, 5, 6}) EXPECT_TRUE(std::isfinite(step(index).gradient_norm));
    }

private:
    using Values = std::vector<double>;

    static Values transposed(const Values& a, int64_t cols) {
        const int64_t rows = std::ssize(a) / cols;
        Values result(a.size());
        for (int64_t i = 0; i < std::ssize(a); ++i) result[i % cols * rows + i / cols] = a[i];
        return result;
    }

    static Values product(const Values& a, const Values& b, int64_t depth) {
        const int64_t cols = std::ssize(b) / depth;
        Values result(std::ssize(a) / depth * cols);
        for (int64_t i = 0; i < std::ssize(result); ++i) {
            for (int64_t k = 0; k < depth; ++k) result[i] += a[i / cols * depth + k] * b[k * cols + i % cols];
        }
        return result;
    }

    // Of a symmetric matrix, largest first, by Jacobi's rotations.
    static Values eigenvalues(Values a) {
        for (int turn = 0; turn < 10 * kSide * kSide; ++turn) {
            const int p = turn / kSide % kSide, q = turn % kSide;
            if (p >= q || a[p * kSide + q] == 0) continue;
            const double angle = std::atan(2 * a[p * kSide + q] / (a[q * kSide + q] - a[p * kSide + p])) / 2;
            const auto rotate = [c = std::cos(angle), s = std::sin(angle)](double& x, double& y) {
                y = s * std::exchange(x, c * x - s * y) + c * y;
            };
            for (int k = 0; k < kSide; ++k) rotate(a[k * kSide + p], a[k * kSide + q]);
            for (int k = 0; k < kSide; ++k) rotate(a[p * kSide + k], a[q * kSide + k]);
        }
        Values values;
        for (int k = 0; k < kSide; ++k) values.push_back(a[k * kSide + k]);
        std::ranges::sort(values, std::greater());
        return values;
    }

    StepResult step(int index, SkipThresholds thresholds = {}) {
        TokenBatch batch(4, 16);
        for (int64_t row = 0; row < batch.rows(); ++row) {
            batch.inputs[row] = static_cast<int32_t>(random_bits(index, row) % spec_.vocab);
            batch.targets[row] = static_cast<int32_t>(random_bits(index, row + 1) % spec_.vocab);
        }
        return learner_.step({&batch, 1}, {index, kRate, kClip, thresholds});
    }

    std::vector<const ParameterRow*> matrices() const {
        std::vector<const ParameterRow*> rows;
        for (const ParameterRow& row : learner_.table().rows()) {
            if (row.role == Role::matrix) rows.push_back(&row);
        }
        return rows;
    }

    Values read(const Tensor& tensor) const {
        const std::vector<float> values = download_floats(backend_, tensor);
        return {values.begin(), values.end()};
    }
    // With a row for each place on the side that is projected.
    Values read_wide(const ParameterRow& row, const Tensor& tensor) const {
        return row.rows >= row.cols ? transposed(read(tensor), row.cols) : read(tensor);
    }

    Values basis(const ParameterRow& row) const {
        return read(learner_.optimizer().state().of(StateKind::basis, row, 0).values);
    }
    Values gradient(const ParameterRow& row) const { return read_wide(row, learner_.gradients()[row]); }
    Values weights(const ParameterRow& row) const {
        const Tensor master = learner_.optimizer().state().of(StateKind::master, row, row.size()).values;
        return read_wide(row, master ? master : learner_.weights()[row]);
    }

    Backend& backend_;
    ModelSpec spec_ = spec_of(ModelShape{
        .context = 16, .vocab = 65, .padded_vocab = 128, .layers = 2, .heads = 3, .channels = kSide});
    OptimizerSettings settings_;
    Learner learner_;
};

}  // namespace llmc
