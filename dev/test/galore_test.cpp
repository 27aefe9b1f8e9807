// GaLore: its arithmetic, and --optimizer galore together with the trainer's other flags.
#include <numeric>

#include "dev/test/galore_support.h"
#include "dev/test/ranks_support.h"
#include "llmc/cpu/open.h"
#include "llmc/train/memory_plan.h"

namespace llmc {
namespace galore_test {

TEST(GaloreMath, TheUpdateIsAdamOnTheProjection) {
    for (const int rank : {1, 5, 8, 100})
        GaloreRig(*open_cpu_backend({}), rank).expect_adam_on_the_projection(1e-4);
}

TEST(GaloreMath, TheBasisHasTheSingularVectorsInOrder) {
    for (const int rank : {6, 100}) GaloreRig(*open_cpu_backend({}), rank).expect_singular_vectors_in_order();
}

TEST(GaloreMath, SkippedStepsChangeNothing) {
    GaloreRig(*open_cpu_backend({}), 4).expect_skipped_steps_to_change_nothing();
}

// Only the first two columns are not zero, so rounding errors cannot stand in for the missing rows.
TEST(GaloreMath, RowsOfAnyRankAndLengthBecomeOrthonormal) {
    constexpr int kSize = 9;
    const std::unique_ptr<Backend> cpu = open_cpu_backend({});
    for (const float length : {0.0F, 1e-30F, 1.0F, 1e30F}) {
        const OwnedTensor basis = cpu->allocate(DType::f32, kSize, kSize);
        float* rows = basis.as<float>();
        for (int n = 0; n < kSize; ++n) {
            rows[n * kSize] = 3 * length;
            rows[n * kSize + 1] = static_cast<float>(4 + n) * length;
        }
        cpu->run(Orthonormalize{basis, 1});
        EXPECT_EQ(std::abs(rows[0] - 0.6F) + std::abs(rows[1] - 0.8F) < 1e-6F, length > 0) << length;
        for (int i = 0; i < kSize * kSize; ++i) {
            const float *a = &rows[i / kSize * kSize], *b = &rows[i % kSize * kSize];
            EXPECT_NEAR(std::inner_product(a, a + kSize, b, 0.0), a == b ? 1 : 0, 1e-5) << length;
        }
    }
}

TEST(GaloreMemory, ThePlanHasLowRankMomentsAndTheBases) {
    const ModelSpec spec = spec_of(
        ModelShape{.context = 16, .vocab = 65, .padded_vocab = 128, .layers = 2, .heads = 2, .channels = 64});
    const MemoryPlan adam({.spec = spec, .seq_len = 16}, 1, Recompute::nothing);
    const MemoryPlan galore({.spec = spec, .seq_len = 16, .galore_rank = 8}, 1, Recompute::nothing);
    // A layer's four matrices have a shorter side of 64, and longer ones of 192, 64, 256 and 256.
    EXPECT_EQ(adam.moments - galore.moments, 2 * 768 * (64 - 8) * 8);
    EXPECT_EQ(galore.galore, (2 * 4 * 8 * 64 + 256 * 64 + 2 * 256 * 8) * 4);
    EXPECT_EQ(galore.total() - adam.total(), galore.moments - adam.moments + galore.galore);
}

const std::string kGalore = " --optimizer galore --galore-rank 4 --galore-update-gap 4 ";

class GaloreOnDevice : public EveryDeviceTest {
protected:
    std::string flags() const { return kTinyRun + device_flags + kGalore; }

    void expect_same_model(const std::string& found, const std::string& expected) const {
        const std::string name = newest_checkpoint(at(expected)).value().model_path.filename();
        EXPECT_TRUE(same_file(found + "/" + name, expected + "/" + name));
    }
};
LLMC_ON_EVERY_DEVICE(GaloreOnDevice);

// With a scale of 0 only the head, norms and biases learn. At first `--init zero` gives the matrices no
// gradient at all.
TEST_P(GaloreOnDevice, TheMatricesLearn) {
    for (const char* model : {"", "--lean", "-e llama:d2 --kv-heads 1 --init zero"}) {
        const std::string run = flags() + model + " -x 80 --untied --embedding-lr 0 -v 0 ";
        EXPECT_LT(succeed(run + "--galore-scale 1").val_losses().back(),
                  succeed(run + "--galore-scale 0").val_losses().back() - 0.05)
            << model;
    }
}

TEST_P(GaloreOnDevice, MicroBatchesOnTheDeviceTrainAsOneBatchOnTheCpu) {
    const std::string more = " -d 128 -x 10 --eps 1e-3 -c 0.1 ";
    const Outcome found = succeed(flags() + more);
    trainer = "train_gpt2";
    expect_near(found.losses(), succeed(kTinyRun + kGalore + more + "-b 8").losses(), tolerance());
}

// From before any basis, from between two refreshes, and from just before one.
TEST_P(GaloreOnDevice, ResumesWithTheSameBits) {
    for (const char* state : {"", "-e llama:d3 --heads 4 --kv-heads 1 --lean",
                              "--optimizer-state bf16 --galore-rank 99 --offload optimizer"}) {
        SCOPED_TRACE(state);
        succeed(flags() + state + " -d 128 -x 10 -o whole");
        succeed(flags() + state + " -d 128 -x 0 -o run");
        for (const char* steps : {"3", "8", "10"}) succeed(fmt::format("-y 1 -x {} -o run", steps));
        expect_same_model("run", "whole");
        fs::remove_all(at("whole"));
        fs::remove_all(at("run"));
    }
}

TEST_P(GaloreOnDevice, OffloadChangesNoBit) {
    for (const char* state : {"", "--lean"}) {
        const std::string run = flags() + state + " --layers 3 -d 128 -x 7 -r 3 ";
        succeed(run + "-o plain");
        for (const char* parts : {"optimizer", "optimizer,gradients,weights,activations"}) {
            SCOPED_TRACE(fmt::format("{} {}", state, parts));
            succeed(run + "-o offloaded --offload " + parts);
            expect_same_model("offloaded", "plain");
            fs::remove_all(at("offloaded"));
        }
        fs::remove_all(at("plain"));
    }
}

class GaloreInFp8 : public Fp8DeviceTest {};
LLMC_ON_EVERY_FP8_DEVICE(GaloreInFp8);

// With offloaded weights the passes quantize them, and otherwise the update does.
TEST_P(GaloreInFp8, TheUpdateRenewsTheQuantizedWeights) {
    const std::string flags =
        kTinyRun + device_flags + kGalore + "--layers 4 --channels 32 -d 128 -x 7 -r 3 ";
    EXPECT_EQ(succeed(flags).losses(), succeed(flags + "--offload weights").losses());
}

class GaloreRun : public OnRanks<TrainerTest> {};

TEST_F(GaloreRun, ReplicasAndStagesTrainAsOneRankAndResumeOnAnother) {
    LLMC_NEEDS_MPI();
    const std::string flags = kRanksRun + kGalore + "--eps 1e-3 -b 4 ";
    succeed(flags + "-x 7 -o alone");
    for (const auto& [ranks, layout] : {std::pair(3, ""), {4, "--pp 2"}}) {
        SCOPED_TRACE(layout);
        succeed_on(ranks, flags + layout + " -x 5 -o run");
        succeed("-y 1 -x 7 --pp 1 -o run");
        expect_same_run("run", "alone");
        fs::remove_all(at("run"));
    }
}

TEST_F(GaloreRun, ACheckpointHasLowRankStateOfOneRank) {
    succeed(kTinyRun + kGalore + "-x 2 -o run");
    EXPECT_EQ(read_mark(at("run"), 2).version, 3);
    const SafetensorsFile state(at("run/" + state_name(2, 0, ".safetensors")));
    EXPECT_EQ(state.tensors().at("m/qkvw.0@0").shape, std::vector<int64_t>{48 * 4});
    EXPECT_EQ(state.tensors().at("v/fcprojw.1@0").shape, std::vector<int64_t>{4 * 64});
    EXPECT_EQ(state.tensors().at("basis/fcprojw.1@0").shape, std::vector<int64_t>{4 * 16});
    EXPECT_EQ(state.tensors().at("m/wpe@0").shape, std::vector<int64_t>{32 * 16});
    expect_refusal("-y 1 -x 4 -o run --galore-rank 8", {"--galore-rank 4", "-e run"});
    expect_refusal("-y 1 -x 4 -o run --optimizer adamw", {"--optimizer galore"});
    EXPECT_TRUE(
        succeed("-y 1 -x 4 -o run --galore-update-gap 3 --lean").says("--galore-update-gap is now 3"));
    EXPECT_EQ(succeed("-e run -i train.bin -j val.bin -t 16 -x 1 -s 0").losses().size(), 1U);
}

TEST_F(GaloreRun, ARefusedBranchIsOfferedTheWeightsOfItsStep) {
    succeed(kTinyRun + kGalore + "-x 2 -n 1 -o run");
    for (const std::string change : {"--optimizer adamw", "--galore-rank 8"})
        expect_refusal("--branch run --step 1 -o new " + change, {"-e run --step 1 -o"});
}

TEST_F(GaloreRun, AGapThatNeverComesIsNoted) {
    const std::string usual = kTinyRun + "--optimizer galore --galore-rank 4 ";
    const Outcome idle = succeed(usual + "-x 4 --galore-update-gap 4 -o idle");
    EXPECT_TRUE(idle.says("--galore-update-gap has no effect in a run of 4 steps")) << idle;
    succeed(usual + "-x 4 -o usual");
    EXPECT_TRUE(same_file("idle/model_00000004.bin", "usual/model_00000004.bin"));
    EXPECT_FALSE(succeed(usual + "-x 4 --galore-update-gap 3 -o used").says("no effect"));
    EXPECT_FALSE(same_file("used/model_00000004.bin", "usual/model_00000004.bin"));
}

TEST_F(GaloreRun, WhatCannotWorkIsRefused) {
    expect_refusal(kTinyRun + "--galore-rank 4", {"--optimizer galore"});
    expect_refusal(kTinyRun + kGalore + "--galore-rank 0", {"--galore-rank"});
    expect_refusal(kTinyRun + kGalore + "--galore-update-gap 0", {"--galore-update-gap"});
    expect_refusal(kTinyRun + kGalore + "--lora 2", {"--optimizer galore", "LoRA"});
    expect_refusal(kTinyRun + kGalore + "--dry-run -pn 2 --tp 2", {"--tp 2", "--pp"});
    expect_refusal(kTinyRun + kGalore + "--dry-run -pn 2 -z 1", {"-z 1", "-z 0"});
}

TEST_F(GaloreRun, ARankAboveTheShorterSideIsThatSide) {
    const Outcome above = succeed(kTinyRun + "--optimizer galore -x 3");
    EXPECT_TRUE(above.says("--galore-rank 128 reaches the shorter side of 8 of the 8 matrices")) << above;
    EXPECT_EQ(above.losses(), succeed(kTinyRun + "--optimizer galore -x 3 --galore-rank 16").losses());
    EXPECT_FALSE(succeed(kTinyRun + "--optimizer galore -x 1 --galore-rank 15").says("shorter side"));
    EXPECT_TRUE(succeed("--dry-run -e d6 --optimizer galore").says("  GaLore "));
}

}  // namespace galore_test
}  // namespace llmc
