// BF16 on the CPU. Holding a BF16 weight in BF16 changes no bit. Rounding a GEMM's operands to it changes
// results by what 8 significant bits allow, and happens only in a run that says so.
#include <cmath>
#include <limits>
#include <memory>
#include <vector>

#include "dev/test/fine_tuning_support.h"
#include "llmc/core/random.h"
#include "llmc/cpu/open.h"
#include "llmc/ops/transfer.h"

namespace llmc {
namespace cpu_bf16_test {

// The most that rounding to nearest changes a value, relatively.
constexpr double kBf16Roundoff = 0x1p-8, kFp32Roundoff = 0x1p-24;

float rounded(float value) { return bf16_to_float(float_to_bf16(value)); }

bool has_bf16_instructions() { return open_cpu_backend({})->device().has_fast_mixed_bf16; }

// A matrix, or its transpose, as a GEMM reads it.
struct Operand {
    Tensor tensor;
    bool is_transposed = false;

    int64_t cols() const { return is_transposed ? tensor.rows : tensor.cols; }
    float operator()(int64_t row, int64_t col) const {
        return tensor.as<float>()[is_transposed ? col * tensor.cols + row : row * tensor.cols + col];
    }
};

class CpuBf16Ops : public testing::Test {
protected:
    Tensor random(int64_t rows, int64_t cols) {
        const Tensor tensor = tensors_.emplace_back(exact->allocate(DType::f32, rows, cols));
        for (int64_t i = 0; i < tensor.size(); ++i)
            tensor.as<float>()[i] = 2 * random_unit(tensors_.size(), i) - 1;
        return tensor;
    }
    Tensor blank(int64_t rows, int64_t cols) {
        const Tensor tensor = random(rows, cols);
        std::fill_n(tensor.as<float>(), tensor.size(), std::numeric_limits<float>::quiet_NaN());
        return tensor;
    }
    // Rounds `wide`, and returns the same values in BF16.
    Tensor narrowed(const Tensor& wide) {
        const Tensor narrow = tensors_.emplace_back(exact->allocate(DType::bf16, wide.rows, wide.cols));
        exact->run(Copy{narrow, wide});
        exact->run(Copy{wide, narrow});
        return narrow;
    }
    std::vector<float> values(const Tensor& tensor) { return download_floats(*exact, tensor); }

    // `found` must be the sum of the products of these pairs. The product of two BF16 values is exact in
    // FP32, so against rounded operands only the sum's error is left: n roundoffs of the terms' magnitudes.
    testing::AssertionResult is_sum_of(const Tensor& found,
                                       const std::vector<std::array<Operand, 2>>& pairs) const {
        const bool rounds = mixed->device().has_fast_mixed_bf16;
        for (int64_t i = 0; i < found.size(); ++i) {
            double sum = 0, magnitudes = 0, terms = 0;
            for (const auto& [left, right] : pairs) {
                for (int64_t k = 0; k < left.cols(); ++k, ++terms) {
                    const float a = left(i / found.cols, k), b = right(k, i % found.cols);
                    const double term = rounds ? double{rounded(a)} * rounded(b) : double{a} * b;
                    sum += term;
                    magnitudes += std::abs(term);
                }
            }
            if (std::abs(found.as<float>()[i] - sum) <= (terms + 1) * kFp32Roundoff * magnitudes) continue;
            return testing::AssertionFailure() << found.as<float>()[i] << " for " << sum << " at " << i;
        }
        return testing::AssertionSuccess();
    }

    std::unique_ptr<Backend> exact = open_cpu_backend({});
    std::unique_ptr<Backend> mixed = open_cpu_backend({.precision = DType::bf16});

private:
    std::vector<OwnedTensor> tensors_;
};

struct Shape {
    int64_t rows, inputs, outputs, rank;
};
// They cross each size of a tile and of a block, with odd depths.
const std::vector<Shape> kShapes = {{2, 1, 1, 1},      {7, 13, 17, 3},   {269, 35, 50, 16},
                                    {9, 801, 40, 191}, {5, 96, 1101, 5}, {17, 64, 96, 200}};

TEST_F(CpuBf16Ops, ABf16WeightGivesTheBitsOfItsFp32Copy) {
    std::vector<Shape> shapes = kShapes;
    shapes.insert(shapes.end(), {{1, 300, 71, 4}, {1, 7, 3, 1}});
    for (const Shape& s : shapes) {
        const Tensor x = random(s.rows, s.inputs), d_out = random(s.rows, s.outputs),
                     h = random(s.rows, s.rank);
        const Tensor wide = random(s.outputs, s.inputs), b = random(s.outputs, s.rank);
        const auto results = [&](const Tensor& weight) {
            const Tensor y = blank(s.rows, s.outputs), d_x = blank(s.rows, s.inputs);
            exact->run(Linear{.out = y, .x = x, .weight = weight, .low_rank = {h, b}});
            exact->run(LinearInputGrad{.d_x = d_x, .d_out = d_out, .weight = weight});
            return std::array{values(y), values(d_x)};
        };
        const Tensor narrow = narrowed(wide);
        EXPECT_EQ(results(narrow), results(wide)) << s.rows << " " << s.inputs;
    }
}

TEST_F(CpuBf16Ops, GemmsSumTheProductsOfRoundedOperandsInFp32) {
    for (const Shape& s : kShapes) {
        SCOPED_TRACE(s.inputs);
        const Tensor x = random(s.rows, s.inputs), d_out = random(s.rows, s.outputs),
                     h = random(s.rows, s.rank);
        const Tensor wide = random(s.outputs, s.inputs), a = random(s.rank, s.inputs),
                     b = random(s.outputs, s.rank);
        for (const bool is_narrow : {false, true}) {
            const Tensor weight = is_narrow ? narrowed(wide) : wide;
            const Tensor y = blank(s.rows, s.outputs), d_x = blank(s.rows, s.inputs);
            mixed->run(Linear{.out = y, .x = x, .weight = weight, .low_rank = {h, b}});
            mixed->run(LinearInputGrad{.d_x = d_x, .d_out = d_out, .weight = weight, .low_rank = {h, a}});
            EXPECT_TRUE(is_sum_of(y, {{{{x}, {wide, true}}}, {{{h}, {b, true}}}}));
            EXPECT_TRUE(is_sum_of(d_x, {{{{d_out}, {wide}}}, {{{h}, {a}}}}));
        }
        const Tensor d_weight = blank(s.outputs, s.inputs);
        for (const bool accumulate : {false, true})
            mixed->run(LinearWeightGrad{d_weight, d_out, x, accumulate});
        const std::array<Operand, 2> product{{{d_out, true}, {x}}};
        EXPECT_TRUE(is_sum_of(d_weight, {product, product}));
    }
}

// "half" is a model whose file holds BF16, and "full" has the same values in FP32.
class CpuBf16 : public FineTuningTest {
protected:
    void SetUp() override {
        FineTuningTest::SetUp();
        make_model("wide", "--tokenizer chat.json --channels 96 --layers 2");
        succeed("export -e wide --format hf --precision bf16 -o half");
        succeed("export -e half --format hf -o full");
    }

    Outcome train_into(const std::string& folder, const std::string& flags) {
        return succeed(
            fmt::format("-i chats.jsonl -t 64 -b 5 --lora 4 -x 3 -l 1e-2 -s 0 -o {} {}", folder, flags));
    }
    // Without the name of its base.
    std::string adapter_of(const std::string& folder) {
        succeed(fmt::format("export -e {0} --format peft -o {0}.peft --replace", folder));
        return contents(folder + ".peft/adapter_model.safetensors");
    }
};

double frozen_bytes(const Outcome& outcome) { return outcome.numbers_after("=> bytes: ").at(0); }

TEST_F(CpuBf16, AnFp32RunHoldsABf16FileInBf16AndKeepsItsBits) {
    for (const std::string flags : {"", " --base-precision nf4", " --chat-template chatml"}) {
        SCOPED_TRACE(flags);
        fs::remove_all(at("a"));
        fs::remove_all(at("b"));
        const Outcome half = train_into("a", "-e half --precision fp32" + flags);
        const Outcome full = train_into("b", "-e full" + flags);
        EXPECT_LT(frozen_bytes(half), (flags.ends_with("nf4") ? 1 : 0.7) * frozen_bytes(full));
        EXPECT_TRUE(same_file("a/main.log", "b/main.log"));
        EXPECT_TRUE(adapter_of("a") == adapter_of("b"));
        EXPECT_EQ(evaluate("-j val.bin -t 16 -e a").at("loss"), evaluate("-j val.bin -t 16 -e b").at("loss"));
    }
}

TEST_F(CpuBf16, InferenceOnABf16FileKeepsItsBits) {
    EXPECT_EQ(evaluate("-j val.bin -t 16 -e half").at("loss"),
              evaluate("-j val.bin -t 16 -e full").at("loss"));
    EXPECT_EQ(succeed("generate -g 40 -e half").out, succeed("generate -g 40 -e full").out);
}

TEST_F(CpuBf16, ItIsTheDefaultOnlyOnABf16BaseAndWithTheInstructionsAndIsSaved) {
    const auto says_bf16 = [](const Outcome& outcome) {
        return outcome.says("| precision             | BF16");
    };
    EXPECT_EQ(says_bf16(train_into("half.run", "-e half")), has_bf16_instructions());
    EXPECT_EQ(settings("half.run").value("--precision", "") == "bf16", has_bf16_instructions());
    EXPECT_EQ(succeed("-e half -i train.bin -t 16 --lora 4 --dry-run").says("parameters, computing in BF16"),
              has_bf16_instructions());
    EXPECT_FALSE(says_bf16(train_into("full.run", "-e full")));
    EXPECT_TRUE(says_bf16(train_into("asked.run", "-e full --precision bf16")));
    EXPECT_FALSE(says_bf16(succeed("-e half -i train.bin -t 16 -x 1 -s 0")));
    expect_refusal("-e half -i train.bin -t 16 --precision bf16", {"FP32 only", "--lora"});
}

TEST_F(CpuBf16, ADryRunPlansTheBaseOfAResumeAsTheRunHoldsIt) {
    for (const std::string base : {"half", "full"}) {
        succeed(
            fmt::format("-e {0} -i train.bin -t 16 --lora 4 -x 1 -s 0 --precision fp32 -o {0}.run", base));
        for (const char* dry : {"--dry-run", ""}) {
            const Outcome outcome = succeed(fmt::format("-y 1 -o {}.run -x 2 {}", base, dry));
            EXPECT_EQ(outcome.says("frozen in BF16"), base == "half") << outcome;
        }
    }
    fs::rename(at("half"), at("moved"));
    expect_refusal("-y 1 -o half.run -x 3 --dry-run", {"no longer there", "--base"});
    EXPECT_TRUE(succeed("-y 1 -o half.run -x 3 --dry-run --base moved").says("frozen in BF16"));
}

// A product's relative error is at most two roundoffs. Errors have either sign, so a sum over many terms,
// such as the loss or the gradient's norm, stays within that of one.
TEST_F(CpuBf16, TrainingStaysWithinTwoRoundoffsOfFp32) {
    train_into("mixed", "-e half --precision bf16");
    train_into("exact", "-e half --precision fp32");
    for (const char* name : {"loss", "grad_norm"}) {
        const std::vector<double> found = metric("mixed", name), expected = metric("exact", name);
        ASSERT_TRUE(found.size() >= 3 && found.size() == expected.size()) << name;
        for (size_t i = 0; i < found.size(); ++i)
            EXPECT_NEAR(found[i], expected[i], 2 * kBf16Roundoff * expected[i]) << name << i;
        EXPECT_EQ(found != expected, has_bf16_instructions()) << name;
    }
}

TEST_F(CpuBf16, NeitherAResumeNorTheThreadCountChangesABit) {
    for (const char* base : {"half", "half --base-precision nf4", "wide --precision bf16"})
        expect_exact_resume(fmt::format("-i train.bin -t 16 --lora 4 -e {}", base));
    train_into("one", "-e half --precision bf16");
    set_variable("OMP_NUM_THREADS", "3");
    train_into("three", "-e half --precision bf16");
    EXPECT_TRUE(adapter_of("one") == adapter_of("three"));
}

TEST_F(CpuBf16, ARoundedBaseIsMergedAsTrainingHeldIt) {
    const Outcome outcome = train_into("run", "-e wide --base-precision bf16");
    EXPECT_TRUE(outcome.says("frozen in BF16") && !outcome.says("has no effect")) << outcome;
    succeed("export -e run --format hf -o merged");
    train_into("idle", "-e wide --base-precision bf16 -x 0");
    const auto loss = [&](const std::string& model) {
        return evaluate("-j val.bin -t 16 -e " + model).at("loss");
    };
    EXPECT_NE(loss("idle"), loss("wide"));
    EXPECT_NEAR(succeed("-e run -i train.bin -j val.bin -t 16 -x 0 -s 0 --val-tokens -1").val_losses().at(0),
                loss("merged"), 2e-6);
}

}  // namespace cpu_bf16_test
}  // namespace llmc
