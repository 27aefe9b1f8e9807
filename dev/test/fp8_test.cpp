// FP8: its rounding, its scales, the gradients that it gives, and the real trainers with it.
#include "llmc/core/fp8.h"
#include "dev/test/layer_variants.h"
#include "llmc/model/families/families.h"

#include "dev/test/trainer_support.h"
#include "llmc/cpu/open.h"
#include "llmc/cuda/precision.h"
#include "llmc/model/initial_weights.h"
#include "llmc/ops/transfer.h"
#include "llmc/train/learner.h"

namespace llmc {
namespace fp8_test {

TEST(Fp8Rounding, CodesHaveThePublishedValues) {
    const Fp8Format e4m3 = fp8_format(DType::e4m3), e5m2 = fp8_format(DType::e5m2);
    for (const auto& [code, value] : {std::pair(0x01, 0x1p-9F), {0x08, 0x1p-6F}, {0x38, 1}, {0xfe, -448}})
        EXPECT_EQ(e4m3.decode(code), value);
    for (const auto& [code, value] : {std::pair(0x01, 0x1p-16F), {0x04, 0x1p-14F}, {0x3c, 1}, {0xfb, -57344}})
        EXPECT_EQ(e5m2.decode(code), value);
    for (const Fp8Format& format : {e4m3, e5m2}) {
        EXPECT_TRUE(std::isnan(format.decode(format.encode(NAN))));
        EXPECT_EQ(format.decode(format.encode(1e30F)), format.largest);
        EXPECT_EQ(format.decode(format.encode(-INFINITY)), -format.largest);
    }
}

TEST(Fp8Rounding, EveryGapSplitsInTheMiddleWithTiesToEven) {
    for (const Fp8Format& format : {fp8_format(DType::e4m3), fp8_format(DType::e5m2)}) {
        for (int low = 0; format.decode(low) < format.largest; ++low) {
            const float middle = (format.decode(low) + format.decode(low + 1)) / 2;
            EXPECT_EQ(format.encode(format.decode(low)), low);
            EXPECT_EQ(format.encode(std::nextafter(middle, 0.0F)), low);
            EXPECT_EQ(format.encode(middle), low + low % 2);
            EXPECT_EQ(format.encode(-std::nextafter(middle, INFINITY)), 0x80 | (low + 1));
        }
    }
}

TEST(Fp8Cards, OnlyNewOnesWithTheirOwnCodeTakeIt) {
    const auto outcome = [](std::optional<DType> wish, int generation, int code_generation) {
        DeviceInfo card{.name = "the card"};
        try {
            cuda::choose_precision(card, {.precision = wish}, generation, code_generation);
        } catch (const Error& error) {
            return std::string(error.what());
        }
        return fmt::format("{} in {}", card.precision_name(), name_of(card.precision));
    };
    EXPECT_EQ(outcome(DType::e4m3, 89, 89), "FP8 in BF16");
    EXPECT_EQ(outcome(DType::e4m3, 120, 90), "FP8 in BF16");
    EXPECT_EQ(outcome(DType::e4m3, 86, 80), "the card has no FP8 arithmetic. Use --precision bf16.");
    EXPECT_EQ(outcome(DType::e4m3, 75, 75), "the card has no FP8 arithmetic. Use --precision fp32.");
    EXPECT_NE(outcome(DType::e4m3, 89, 80).find("GPU_COMPUTE_CAPABILITY=89"), std::string::npos);
    EXPECT_EQ(outcome(DType::bf16, 75, 75), "the card has no BF16 arithmetic. Use --precision fp32.");
    EXPECT_EQ(outcome({}, 90, 90), "BF16 in BF16");
    EXPECT_EQ(outcome({}, 75, 75), "FP32 in FP32");
    EXPECT_EQ(outcome(DType::f32, 90, 90), "FP32 in FP32");
}

class Fp8Scaling : public testing::Test {
protected:
    // One step, in which a matrix has this peak.
    Fp8Scales::Verdict meet(float peak) {
        const OwnedTensor x = backend_->allocate(DType::f32, 16, 16),
                          out = backend_->allocate(fp8_rule(role).dtype, 16, 16);
        upload_floats(*backend_, x, std::vector<float>(256, -peak));
        backend_->run(Quantize{{.values = out, .scale = scale()}, x});
        return scales_.review(nullptr);
    }
    float factor() const { return download_floats(*backend_, scale())[1]; }

    Fp8Role role = Fp8Role::input;

private:
    Tensor scale() const { return scales_.of(1, BlockMatrix::mlp_in, role); }

    std::unique_ptr<Backend> backend_ = open_cpu_backend({.precision = DType::e4m3});
    Fp8Scales scales_{*backend_, 2};
};

TEST_F(Fp8Scaling, AStepIsRepeatedOnlyIfItsScaleDidNotFit) {
    using enum Fp8Scales::Verdict;
    EXPECT_EQ(meet(7), fitted);
    EXPECT_EQ(factor(), 32);
    EXPECT_EQ(meet(14), fitted) << "448 is the largest value";
    EXPECT_EQ(meet(29), again);
    EXPECT_EQ(meet(29), fitted);
    EXPECT_EQ(meet(1e-3F), again) << "most values would be lost";
    EXPECT_EQ(meet(1e-3F), fitted);
    const float before = factor();
    EXPECT_EQ(meet(0), fitted);
    EXPECT_EQ(meet(INFINITY), overflowed);
    EXPECT_EQ(factor(), before);
}

TEST_F(Fp8Scaling, APeakFades) {
    meet(7);
    for (int step = 0; step < 30; ++step) meet(3);
    EXPECT_EQ(factor(), 32);
    for (int step = 0; step < 10; ++step) meet(3);
    EXPECT_EQ(factor(), 64);
}

// In a deep GPT-2's first steps without warm-up, gradients fall by up to 40 times a step.
TEST_F(Fp8Scaling, AMatrixThatKeepsShrinkingCostsNoRepeat) {
    for (const auto& [shrinking, fall] : {std::pair{Fp8Role::gradient, 40.0F}, {Fp8Role::input, 3.0F}}) {
        role = shrinking;
        float peak = 5;
        meet(peak);
        meet(peak);
        for (int step = 0; step < 6; ++step) {
            peak /= fall;
            EXPECT_EQ(meet(peak), Fp8Scales::Verdict::fitted) << peak;
        }
    }
}

// Of the first step, in two micro-batches.
std::map<std::string, std::vector<float>> gradients_of(const ModelSpec& spec, DType precision,
                                                       ActivationPolicy recompute) {
    const std::unique_ptr<Backend> backend = open_cpu_backend({.precision = precision});
    std::vector<TokenBatch> batches(2, TokenBatch(2, spec.context));
    for (int i = 0; i < 2; ++i) {
        const Ids ids = letters(batches[i].rows() + 1, i);
        batches[i].inputs.assign(ids.begin(), ids.end() - 1);
        batches[i].targets.assign(ids.begin() + 1, ids.end());
    }
    Learner learner(*backend, spec,
                    ActivationPlan(spec, DType::f32, batches[0].rows(), recompute, {}, 1, spec.context,
                                   is_fp8(precision)),
                    {});
    learner.load_weights(initial_weights(spec, 1));
    learner.compute_gradients(batches);
    std::map<std::string, std::vector<float>> gradients;
    for (const ParameterRow& row : learner.table().rows())
        gradients[row.name] = download_floats(*backend, learner.gradients()[row]);
    return gradients;
}

constexpr ModelShape kGpt2{
    .context = 32, .vocab = 128, .padded_vocab = 128, .layers = 2, .heads = 2, .channels = 48};
constexpr ModelShape kLlama{
    .context = 32,
    .vocab = 128,
    .padded_vocab = 128,
    .layers = 2,
    .heads = 4,
    .channels = 48,
    .biases = Biases::none,
    .llama = LlamaShape{.kv_heads = 2, .head_size = 16, .hidden = 80, .qk_norm = true}};

std::vector<ModelSpec> specs() {
    std::vector all = {spec_of(kGpt2), spec_of(kLlama)};
    for (const auto& [name, spec] : variants_for_rounding(kLlama.context, kLlama.vocab, 8))
        all.push_back(spec);
    return all;
}

// One rounding to E5M2 is off by 5% and one to E4M3 by 2.6%, in the root mean square, and errors add in
// squares: 16% behind eight of each. That is an average, so it says nothing of a short vector.
// dev/reference/check_fp8.py compares every tensor with PyTorch's FP8.
TEST(Fp8Gradients, MatricesGetThoseOfFp32WithinTheirRounding) {
    for (const ModelSpec& spec : specs()) {
        const auto rounded = gradients_of(spec, DType::e4m3, Recompute::nothing);
        for (const auto& [name, exact] : gradients_of(spec, DType::f32, Recompute::nothing)) {
            if (std::ssize(exact) < spec.channels * spec.context) continue;
            double errors = 0, squares = 0;
            for (size_t i = 0; i < exact.size(); ++i) {
                errors += std::pow(rounded.at(name)[i] - exact[i], 2);
                squares += std::pow(exact[i], 2);
            }
            EXPECT_LT(std::sqrt(errors / squares), 0.16) << name;
            EXPECT_GT(std::sqrt(errors / squares), 1e-4) << name << " met no rounding";
        }
    }
}

// A row of weights gives each target a probability from near 0 to near 1. The errors are those of one
// rounding to E5M2 and one to E4M3, 6% together, and no larger in a row that is sure of its target.
TEST(Fp8Gradients, TheHeadsAreWithinTheirRoundingAtAnyLoss) {
    constexpr int kRows = 32, kChannels = 64, kVocab = 256;
    const std::unique_ptr<Backend> backend = open_cpu_backend({});
    std::vector<OwnedTensor> owned;
    const auto make = [&](DType dtype, int64_t rows, int64_t cols) -> Tensor {
        return owned.emplace_back(backend->allocate(dtype, rows, cols));
    };
    Classifier op{.losses = make(DType::f32, kRows, 1),
                  .d_x = make(DType::f32, kRows, kChannels),
                  .d_weight = make(DType::f32, kVocab, kChannels),
                  .logits = make(DType::f32, kRows, kVocab),
                  .x = make(DType::f32, kRows, kChannels),
                  .weight = make(DType::f32, kVocab, kChannels),
                  .targets = make(DType::i32, 1, kRows),
                  .vocab = kVocab - 3,
                  .loss_scale = make(DType::f32, 1, 1)};
    *op.loss_scale.as<float>() = 1e-6F;
    for (int i = 0; i < op.weight.size(); ++i) op.weight.as<float>()[i] = random_unit(1, i) - 0.5F;
    for (int i = 0; i < op.x.size(); ++i) {
        const int row = i / kChannels;
        op.targets.as<int32_t>()[row] = row;
        op.x.as<float>()[i] = op.weight.as<float>()[i] * static_cast<float>(row - 14) / 5;
    }
    backend->run(op);
    const std::vector<float> d_x = download_floats(*backend, op.d_x),
                             d_weight = download_floats(*backend, op.d_weight);
    ASSERT_GT(op.losses.as<float>()[0], 15);
    ASSERT_LT(op.losses.as<float>()[kRows - 1], 1e-2);
    op.weight_fp8 = {{}, make(DType::e4m3, kChannels, kVocab), make(DType::f32, 1, kFp8ScaleFloats)};
    op.fp8_work = make(DType::e5m2, 2 * kRows, kVocab);
    backend->run(Quantize{op.weight_fp8, op.weight, true});
    backend->run(op);
    const auto expect_rounded = [](const float* exact, const Tensor& rounded) {
        double errors = 0, squares = 0;
        for (int64_t i = 0; i < rounded.size(); ++i) {
            errors += std::pow(rounded.as<float>()[i] - exact[i], 2);
            squares += std::pow(exact[i], 2);
        }
        EXPECT_LT(std::sqrt(errors / squares), 0.06);
        EXPECT_GT(std::sqrt(errors / squares), 1e-3);
    };
    expect_rounded(d_weight.data(), op.d_weight);
    for (int64_t row = 0; row < kRows; ++row) expect_rounded(&d_x[row * kChannels], op.d_x.row_range(row, 1));
}

TEST(Fp8Gradients, RecomputingChangesNoBit) {
    for (const ModelSpec& spec : specs()) {
        const auto kept = gradients_of(spec, DType::e4m3, Recompute::nothing);
        for (const ActivationPolicy& level : every_activation_policy())
            EXPECT_TRUE(gradients_of(spec, DType::e4m3, level) == kept);
    }
}

class Fp8OnDevice : public Fp8DeviceTest {};
LLMC_ON_EVERY_FP8_DEVICE(Fp8OnDevice);

// No model can do better on these letters than 0.5.
TEST_P(Fp8OnDevice, BothFamiliesLearnAndResumeWithTheSameBits) {
    for (const auto& [model, file] :
         {std::pair("--dropout 0.1", "/model_00000100.bin"),
          {"-e llama:d2 --qk-norm --optimizer muon", "/model_00000100.safetensors"}}) {
        const std::string flags = fmt::format("{}{}-c 0.1 -k constant {}", kTinyRun, device_flags, model);
        EXPECT_LT(succeed(flags + " -x 100 -s 100 -g 8 -o whole").val_losses().back(), 0.7);
        succeed(flags + " -x 37 -o run");
        EXPECT_TRUE(succeed("-y 1 -o run -x 100 -r 3").says("FP8"));
        EXPECT_TRUE(same_file(fmt::format("run{}", file), fmt::format("whole{}", file)));
    }
}

// Only a model this wide has its head's gradients in FP8. Under -r 3 the head takes two chunks.
TEST_P(Fp8OnDevice, AWideHeadFollowsFullPrecision) {
    const std::string flags = kTinyRun + "--layers 1 --channels 768 --heads 12 -b 66 -r 3 -x 3 -m 1 -l 1e-4 ";
    const Outcome exact = succeed(flags), rounded = succeed(flags + device_flags + "--profile");
    EXPECT_TRUE(rounded.says("\nquantize ")) << rounded;
    expect_near(rounded.losses(), exact.losses(), 0.01);
}

class Fp8Runs : public TrainerTest {};

TEST_F(Fp8Runs, ValidationScoresTheModelThatIsSaved) {
    const double during = succeed(kTinyRun + "--precision fp8 -x 9 -m -1 -o run").val_losses().back();
    EXPECT_EQ(succeed("-e run -i train.bin -j val.bin -b 4 -t 16 -s 0 -x 0 -m -1").val_losses().back(),
              during);
}

TEST_F(Fp8Runs, RepeatsShowInTheMetricsAndTheProfile) {
    EXPECT_TRUE(succeed(kTinyRun + "--precision fp8 -x 1 --profile -o run").says("tries at this step"));
    EXPECT_NE(contents("run/metrics.jsonl").find("fp8_repeats"), std::string::npos);
}

TEST_F(Fp8Runs, ARunMayChangeItsPrecision) {
    succeed(kTinyRun + "-k constant -x 5 -o run");
    for (const auto& [precision, steps] : {std::pair("fp8", 10), {"fp32", 15}}) {
        EXPECT_EQ(succeed(fmt::format("-y 1 -o run --precision {} -x {}", precision, steps)).losses().size(),
                  5);
    }
}

TEST_F(Fp8Runs, TheUsualShapesTakeIt) {
    for (const char* model :
         {"-e llama:d1", "-e llama:d2", "-e llama:d3", "--recipe fast --layers 2", "-e d6"})
        succeed(fmt::format("--dry-run --precision fp8 {}", model));
}

TEST_F(Fp8Runs, ShapesThatTheProductsCannotTakeAreRefused) {
    expect_refusal(kTinyRun + "--precision fp8 -t 24", {"fp8", "-t", "multiple of 16"});
    expect_refusal(kTinyRun + "--precision fp8 --channels 24", {"--channels", "24"});
    expect_refusal(kTinyRun + "--precision fp8 -e llama:d2 --mlp-width 40", {"MLP", "40"});
}

}  // namespace fp8_test
}  // namespace llmc
