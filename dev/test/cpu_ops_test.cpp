// The CPU ops against their formulas, written naively in double. Shapes cross every block size, and outputs
// start as NaN. model_test.cpp checks the remaining gradients by finite differences.
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <limits>
#include <numbers>
#include <vector>

#include "dev/test/needs_linux.h"
#include "llmc/core/error.h"
#include "llmc/core/exponential.h"
#include "llmc/core/random.h"
#include "llmc/core/token_batch.h"
#include "llmc/cpu/open.h"
#include "llmc/ops/transfer.h"

namespace llmc {
namespace cpu_ops_test {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

double at(const Tensor& tensor, int64_t row, int64_t col) {
    return tensor.as<float>()[row * tensor.cols + col];
}

template <class Term>
double sum_over(int64_t count, const Term& term) {
    double total = 0;
    for (int64_t i = 0; i < count; ++i) total += term(i);
    return total;
}

template <class Formula>
testing::AssertionResult follows(const Tensor& tensor, const Formula& formula) {
    for (int64_t row = 0; row < tensor.rows; ++row) {
        for (int64_t col = 0; col < tensor.cols; ++col) {
            const double found = at(tensor, row, col), expected = formula(row, col);
            if (std::abs(found - expected) <= 2e-5 * (1 + std::abs(expected))) continue;
            return testing::AssertionFailure()
                   << found << " for " << expected << " at " << row << ", " << col;
        }
    }
    return testing::AssertionSuccess();
}

double exact_gelu(double x) {
    return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

class CpuOps : public testing::Test {
protected:
    Tensor filled(int64_t rows, int64_t cols, float value = kNan) {
        const Tensor tensor = tensors_.emplace_back(cpu->allocate(DType::f32, rows, cols));
        std::fill_n(tensor.as<float>(), tensor.size(), value);
        return tensor;
    }
    Tensor random(int64_t rows, int64_t cols, float limit = 1) {
        const Tensor tensor = filled(rows, cols);
        for (int64_t i = 0; i < tensor.size(); ++i) {
            tensor.as<float>()[i] = limit * (2 * random_unit(tensors_.size(), i) - 1);
        }
        return tensor;
    }
    Tensor ids(const std::vector<int32_t>& values) {
        const Tensor tensor = tensors_.emplace_back(cpu->allocate(DType::i32, 1, std::ssize(values)));
        cpu->upload(tensor, values.data());
        return tensor;
    }

    std::unique_ptr<Backend> cpu = open_cpu_backend({});

private:
    std::vector<OwnedTensor> tensors_;
};

// Rows, inputs and outputs.
constexpr std::array<std::array<int64_t, 3>, 6> kLinearShapes{
    {{1, 1, 1}, {1, 300, 70}, {7, 13, 17}, {801, 35, 50}, {25, 801, 19}, {13, 50, 1101}}};

TEST_F(CpuOps, LinearAddsBiasAndResidual) {
    for (const auto& shape : kLinearShapes) {
        const Linear op{.out = filled(shape[0], shape[2]),
                        .x = random(shape[0], shape[1]),
                        .weight = random(shape[2], shape[1]),
                        .bias = random(1, shape[2]),
                        .epilogue = Epilogue::residual,
                        .residual = random(shape[0], shape[2])};
        cpu->run(op);
        EXPECT_TRUE(follows(op.out, [&](int64_t n, int64_t o) {
            return sum_over(op.x.cols, [&](int64_t i) { return at(op.x, n, i) * at(op.weight, o, i); }) +
                   at(op.bias, 0, o) + at(op.residual, n, o);
        }));
    }
}

TEST_F(CpuOps, LinearBackwardOverwritesAndThenAccumulates) {
    for (const auto& shape : kLinearShapes) {
        LinearInputGrad op{.d_x = filled(shape[0], shape[1]),
                           .d_out = random(shape[0], shape[2]),
                           .weight = random(shape[2], shape[1]),
                           .activation = Activation::gelu,
                           .pre_activation = random(shape[0], shape[1], 6),
                           .d_pre_activation = filled(shape[0], shape[1]),
                           .d_pre_activation_bias = filled(1, shape[1])};
        const Tensor x = random(shape[0], shape[1]), d_weight = filled(shape[2], shape[1]);
        for (const bool accumulate : {false, true}) {
            op.accumulate = accumulate;
            cpu->run(op);
            cpu->run(LinearWeightGrad{d_weight, op.d_out, x, accumulate});
        }
        EXPECT_TRUE(follows(op.d_pre_activation, [&](int64_t n, int64_t i) {
            const double y = at(op.pre_activation, n, i),
                         slope = (exact_gelu(y + 1e-6) - exact_gelu(y - 1e-6)) / 2e-6;
            return slope *
                   sum_over(shape[2], [&](int64_t o) { return at(op.d_out, n, o) * at(op.weight, o, i); });
        }));
        EXPECT_TRUE(follows(d_weight, [&](int64_t o, int64_t i) {
            return 2 * sum_over(shape[0], [&](int64_t n) { return at(op.d_out, n, o) * at(x, n, i); });
        }));
        EXPECT_TRUE(follows(op.d_pre_activation_bias, [&](int64_t, int64_t i) {
            return 2 * sum_over(shape[0], [&](int64_t n) { return at(op.d_pre_activation, n, i); });
        }));
    }
}

TEST_F(CpuOps, GeluGivesTheBitsThatLinearGave) {
    const Linear op{.out = filled(37, 53),
                    .x = random(37, 5, 20),
                    .weight = random(53, 5),
                    .epilogue = Epilogue::activation,
                    .activation = Activation::gelu,
                    .pre_activation = filled(37, 53)};
    const Tensor again = filled(37, 53);
    cpu->run(op);
    cpu->run(Activate{again, op.pre_activation, op.activation});
    EXPECT_TRUE(
        follows(op.out, [&](int64_t n, int64_t o) { return exact_gelu(at(op.pre_activation, n, o)); }));
    EXPECT_TRUE(std::equal(again.as<float>(), again.as<float>() + again.size(), op.out.as<float>()));
}

// Backward divides by the gate. Here the gates are x's first column, and up is its second.
TEST_F(CpuOps, AGatedActivationHasItsGradientAtAnyGate) {
    const std::vector<float> gates{0, -0.0F, 1e-30F, -0x1p-40F, 1e-6F, -1.278F, 0.7F, -9, 12, -200, 3000};
    const auto rows = std::ssize(gates);
    const Tensor x = random(rows, 2), identity = filled(2, 2), one = filled(1, 1), d_out = random(rows, 1);
    for (int64_t n = 0; n < rows; ++n) x.as<float>()[2 * n] = gates[n];
    std::ranges::copy(std::array{1.0F, 0.0F, 0.0F, 1.0F}, identity.as<float>());
    *one.as<float>() = 1;
    for (const Activation activation : {Activation::swiglu, Activation::geglu}) {
        const auto exact = [&](double g) {
            return activation == Activation::geglu ? exact_gelu(g) : g / (1 + std::exp(-g));
        };
        const Linear forward{.out = filled(rows, 1),
                             .x = x,
                             .weight = identity,
                             .epilogue = Epilogue::activation,
                             .activation = activation,
                             .pre_activation = filled(rows, 1)};
        const LinearInputGrad backward{.d_x = filled(rows, 1),
                                       .d_out = d_out,
                                       .weight = one,
                                       .activation = activation,
                                       .pre_activation = forward.pre_activation,
                                       .x = forward.out,
                                       .d_pre_activation = filled(rows, 2)};
        cpu->run(forward);
        cpu->run(backward);
        for (int64_t n = 0; n < rows; ++n) {
            const double g = gates[n], slope = (exact(g + 1e-6) - exact(g - 1e-6)) / 2e-6;
            EXPECT_NEAR(at(backward.d_pre_activation, n, 0), at(d_out, n, 0) * at(x, n, 1) * slope, 1e-5)
                << g;
            EXPECT_NEAR(at(backward.d_pre_activation, n, 1), at(d_out, n, 0) * exact(g),
                        1e-5 * (1 + std::abs(g)))
                << g;
        }
    }
}

TEST_F(CpuOps, NormOfRowsFarFromZero) {
    const Norm op{
        .out = filled(5, 777), .stats = filled(5, 2), .x = random(5, 777), .weight = random(1, 777)};
    std::for_each_n(op.x.as<float>(), op.x.size(), [](float& x) { x += 50; });
    cpu->run(op);
    EXPECT_TRUE(follows(op.out, [&](int64_t n, int64_t c) {
        const double mean = sum_over(777, [&](int64_t i) { return at(op.x, n, i); }) / 777;
        const double squares = sum_over(777, [&](int64_t i) { return at(op.x, n, i) * at(op.x, n, i); });
        return (at(op.x, n, c) - mean) / std::sqrt(squares / 777 - mean * mean + 1e-5) * at(op.weight, 0, c);
    }));
}

// One query of one head: adds its share to `out` and `d_qkv`, which have the layout of the op's tensors.
void attend_naively(const AttentionBackward& op, int64_t n, int head, std::vector<double>& out,
                    std::vector<double>& d_qkv) {
    const int64_t channels = op.out.cols, size = channels / op.heads, first = n - n % op.seq_len;
    const int64_t q = head * size, k = q + channels, v = k + channels, count = n - first + 1;
    const double scale = 1 / std::sqrt(size);
    std::vector<double> p(count), d_p(count);
    for (int64_t j = 0; j < count; ++j) {
        p[j] = std::exp(scale * sum_over(size, [&](int64_t i) {
                            return at(op.qkv, n, q + i) * at(op.qkv, first + j, k + i);
                        }));
        d_p[j] =
            sum_over(size, [&](int64_t i) { return at(op.d_out, n, q + i) * at(op.qkv, first + j, v + i); });
    }
    const double total = sum_over(count, [&](int64_t j) { return p[j]; });
    const double mean_d_p = sum_over(count, [&](int64_t j) { return p[j] / total * d_p[j]; });
    const int64_t place = (n / op.seq_len * op.heads + head) * op.seq_len + n % op.seq_len;
    EXPECT_NEAR(op.log_sum_exp.as<float>()[place], std::log(total), 1e-5);
    for (int64_t j = 0; j < count; ++j) {
        const double share = p[j] / total, d_score = share * (d_p[j] - mean_d_p) * scale;
        for (int64_t i = 0; i < size; ++i) {
            out[n * channels + q + i] += share * at(op.qkv, first + j, v + i);
            d_qkv[n * 3 * channels + q + i] += d_score * at(op.qkv, first + j, k + i);
            d_qkv[(first + j) * 3 * channels + k + i] += d_score * at(op.qkv, n, q + i);
            d_qkv[(first + j) * 3 * channels + v + i] += share * at(op.d_out, n, q + i);
        }
    }
}

TEST_F(CpuOps, AttentionForwardAndBackward) {
    constexpr int kHeads = 3;
    constexpr int64_t kChannels = 36;
    for (const int seq_len : {1, 7, 96, 301}) {
        const int64_t rows = int64_t{2} * seq_len;
        const AttentionBackward op{.d_qkv = filled(rows, 3 * kChannels),
                                   .d_out = random(rows, kChannels),
                                   .out = filled(rows, kChannels),
                                   .log_sum_exp = filled(rows, kHeads),
                                   .qkv = random(rows, 3 * kChannels, 2),
                                   .seq_len = seq_len,
                                   .heads = kHeads};
        cpu->run(Attention{op.out, op.log_sum_exp, op.qkv, seq_len, kHeads});
        cpu->run(op);
        std::vector<double> out(op.out.size()), d_qkv(op.d_qkv.size());
        for (int64_t n = 0; n < rows; ++n) {
            for (int head = 0; head < kHeads; ++head) attend_naively(op, n, head, out, d_qkv);
        }
        EXPECT_TRUE(follows(op.out, [&](int64_t n, int64_t c) { return out[n * kChannels + c]; }));
        EXPECT_TRUE(follows(op.d_qkv, [&](int64_t n, int64_t c) { return d_qkv[n * 3 * kChannels + c]; }));
    }
}

TEST_F(CpuOps, ClassifierIgnoresPaddingAndRowsWithoutTarget) {
    const std::vector<int32_t> targets{0, kNoTarget, 64, 31};
    const Classifier op{.losses = filled(4, 1),
                        .d_x = filled(4, 9),
                        .d_weight = filled(128, 9),
                        .logits = filled(4, 128),
                        .x = random(4, 9, 4),
                        .weight = random(128, 9),
                        .targets = ids(targets),
                        .vocab = 65,
                        .loss_scale = filled(1, 1)};
    upload_floats(*cpu, op.loss_scale, std::vector{0.25F});
    cpu->run(op);
    const auto odds = [&](int64_t n, int64_t id) {
        return std::exp(sum_over(9, [&](int64_t c) { return at(op.x, n, c) * at(op.weight, id, c); }));
    };
    const auto p = [&](int64_t n, int64_t id) {
        return odds(n, id) / sum_over(65, [&](int64_t i) { return odds(n, i); });
    };
    const auto d_logit = [&](int64_t n, int64_t id) {
        return targets[n] == kNoTarget || id >= 65 ? 0 : (p(n, id) - (id == targets[n] ? 1 : 0)) / 4;
    };
    EXPECT_TRUE(
        follows(op.losses, [&](int64_t n, int64_t) { return n == 1 ? 0 : -std::log(p(n, targets[n])); }));
    EXPECT_TRUE(follows(op.d_x, [&](int64_t n, int64_t c) {
        return sum_over(65, [&](int64_t id) { return d_logit(n, id) * at(op.weight, id, c); });
    }));
    EXPECT_TRUE(follows(op.d_weight, [&](int64_t id, int64_t c) {
        return sum_over(4, [&](int64_t n) { return d_logit(n, id) * at(op.x, n, c); });
    }));
}

TEST_F(CpuOps, SumKeepsSmallTerms) {
    const Tensor x = filled(1, 5'000'001, 0.5F), total = filled(1, 1);
    x.as<float>()[0] = 0x1p25F;
    cpu->run(Sum{.total = total, .x = x});
    EXPECT_EQ(at(total, 0, 0), 0x1p25 + 2'500'000);
    cpu->run(Sum{.total = total, .x = x.elements(1, 5'000'000), .squares = true, .accumulate = true});
    EXPECT_EQ(at(total, 0, 0), 0x1p25 + 3'750'000);
}

TEST_F(CpuOps, AdamWStep) {
    const UpdateRange range{.weights = filled(1, 37, 2),
                            .gradients = random(1, 37),
                            .m = filled(1, 37, 0.25F),
                            .v = filled(1, 37, 0.5F),
                            .weight_decay = 0.1F};
    const UpdateStep values{
        .learning_rate = 0.25F, .m_correction = 0.3F, .v_correction = 0.6F, .gradient_scale = 3};
    const Tensor step = filled(1, kUpdateStepFloats);
    cpu->upload(step, &values);
    cpu->run(AdamW{
        .ranges = {range}, .step = step, .rate_factor = 2, .beta1 = 0.9F, .beta2 = 0.8F, .epsilon = 0.01F});
    const auto m = [&](int64_t, int64_t i) { return 0.9 * 0.25 + 0.1 * 3 * at(range.gradients, 0, i); };
    const auto v = [&](int64_t, int64_t i) {
        return 0.8 * 0.5 + 0.2 * std::pow(3 * at(range.gradients, 0, i), 2);
    };
    EXPECT_TRUE(follows(range.m, m));
    EXPECT_TRUE(follows(range.v, v));
    EXPECT_TRUE(follows(range.weights, [&](int64_t, int64_t i) {
        return 2 - 0.5 * (m(0, i) / 0.3 / (std::sqrt(v(0, i) / 0.6) + 0.01) + 0.1 * 2);
    }));
}

TEST_F(CpuOps, CopyRoundsToNearestEven) {
    const Tensor x = filled(1, 2, 1 + 0x1p-8F);
    x.as<float>()[1] = 1 + 0x3p-8F;
    const OwnedTensor narrow = cpu->allocate(DType::bf16, 1, 2);
    cpu->run(Copy{.out = narrow, .x = x});
    cpu->run(Copy{.out = x, .x = narrow});
    EXPECT_EQ(at(x, 0, 0), 1);
    EXPECT_EQ(at(x, 0, 1), 1 + 0x4p-8);
}

TEST(Exponential, IsAccurateOverItsWholeRange) {
    for (int i = -87'000; i <= 88'000; ++i) {
        const float x = static_cast<float>(i) / 1000;
        ASSERT_NEAR(exponential(x) / std::exp(double{x}), 1, 2e-7) << x;
    }
    EXPECT_EQ(exponential(-std::numeric_limits<float>::infinity()), 0);
    EXPECT_TRUE(std::isfinite(exponential(1e30F)));
    EXPECT_TRUE(std::isnan(exponential(kNan)));
}

TEST_F(CpuOps, DeviceNamesItsVectorInstructions) {
#ifdef __aarch64__
    EXPECT_TRUE(cpu->device().name.ends_with(" (NEON)")) << cpu->device().name;
#elif defined(__x86_64__)
    const std::string& name = cpu->device().name;
    EXPECT_TRUE(name.find(" (AVX") != std::string::npos || name.ends_with(" (SSE2)")) << name;
#endif
}

// x = u diag(s) v^T with two cosine bases. The iteration must keep those, and take each s through its
// polynomial.
TEST_F(CpuOps, OrthogonalizeChangesOnlyTheSingularValues) {
    const auto basis = [](int64_t size, int64_t i, int64_t k) {
        return std::sqrt(2.0 / size) * std::cos(std::numbers::pi * (i + 0.5) * (k + 1) / size);
    };
    std::array<double, 4> before{7, 3, 1, 0.2}, after = before;
    for (double& s : after) {
        s /= std::sqrt(7 * 7 + 3 * 3 + 1 + 0.2 * 0.2);
        for (int round = 0; round < 5; ++round)
            s = 3.4445 * s - 4.775 * std::pow(s, 3) + 2.0315 * std::pow(s, 5);
    }
    for (const auto& shape : {std::array<int64_t, 2>{5, 31}, {31, 5}}) {
        const int64_t rows = shape[0], cols = shape[1];
        // The first of the two matrices is zeros, and stays so.
        const auto element = [&](const std::array<double, 4>& s, int64_t row, int64_t col) {
            return row < rows ? 0 : sum_over(4, [&](int64_t k) {
                return basis(rows, row - rows, k) * s[k] * basis(cols, col, k);
            });
        };
        const Orthogonalize op{filled(2 * rows, cols), filled(1, 2 * rows * cols + 4 * 25), 2};
        for (int64_t i = 0; i < op.matrices.size(); ++i)
            op.matrices.as<float>()[i] = static_cast<float>(element(before, i / cols, i % cols));
        cpu->run(op);
        EXPECT_TRUE(follows(op.matrices, [&](int64_t row, int64_t col) { return element(after, row, col); }));
    }
}

TEST_F(CpuOps, FreeMemoryFollowsTheLimitOnAddressSpace) {
    LLMC_NEEDS_LINUX("/proc");
    int64_t pages_in_use = 0;
    std::ifstream("/proc/self/statm") >> pages_in_use;
    rlimit before{};
    ASSERT_EQ(::getrlimit(RLIMIT_AS, &before), 0);
    const rlimit cap{static_cast<rlim_t>(pages_in_use * ::sysconf(_SC_PAGESIZE) + 256 * kMiB),
                     before.rlim_max};
    ASSERT_EQ(::setrlimit(RLIMIT_AS, &cap), 0);
    const int64_t free = cpu->free_bytes();
    ::setrlimit(RLIMIT_AS, &before);
    EXPECT_NEAR(free, 256 * kMiB, 16 * kMiB);
}

// A CUDA graph would replay the first arguments without a word.
TEST_F(CpuOps, RecordedWorkMustRepeatItsArguments) {
    Sum op{.total = filled(1, 1), .x = random(1, 8)};
    int count = 1;
    const auto repeat = [&](std::unique_ptr<Backend::Recording>& recording) {
        cpu->repeat(recording, [&] {
            for (int i = 0; i < count; ++i) cpu->run(op);
        });
    };
    std::array<std::unique_ptr<Backend::Recording>, 3> recordings;
    for (int run = 0; run < 2; ++run) std::ranges::for_each(recordings, repeat);
    op.squares = true;
    EXPECT_THROW(repeat(recordings[0]), Error);
    op.squares = false;
    count = 2;
    EXPECT_THROW(repeat(recordings[1]), Error);
    count = 0;
    EXPECT_THROW(repeat(recordings[2]), Error);
}

}  // namespace cpu_ops_test
}  // namespace llmc
