// The flags that save memory: recomputation, offload, and gradients and moments in fewer bits.
#include "dev/test/ranks_support.h"
#include "llmc/ops/moment_codes.h"

namespace llmc {
namespace memory_test {

template <class Code>
void expect_unbiased_and_repeatable(float value) {
    using Codes = MomentCodes<Code>;
    constexpr int kDraws = 20000;
    double sum = 0;
    for (int i = 0; i < kDraws; ++i) sum += Codes::decode(Codes::encode(value, 2, (i + 0.5F) / kDraws), 2);
    EXPECT_NEAR(sum / kDraws, value, 1e-4 * std::abs(value));
    for (const float scale : {Codes::kLeastScale, 0.37F, 3e20F}) {
        for (int code = Codes::kIsSigned ? -127 : 0; code <= Codes::kTop; ++code)
            EXPECT_EQ(Codes::encode(Codes::decode(code, scale), scale, 0.5F), code);
    }
}

TEST(MomentCodes, RoundWithoutBiasAndKeepDecodedValues) {
    for (const float value : {2.0F, 1.2345F, 1e-3F}) {
        expect_unbiased_and_repeatable<int8_t>(-value);
        expect_unbiased_and_repeatable<uint8_t>(value);
    }
    EXPECT_EQ(MomentCodes<uint8_t>::encode(1e-30F, 1, 0.999F), 1);
    double sum = 0;
    for (int i = 0; i < 4096; ++i) sum += bf16_to_float(stochastic_bf16(1.001F, (i + 0.5F) / 4096));
    EXPECT_NEAR(sum / 4096, 1.001, 1e-5);
}

class MemoryOnDevice : public EveryDeviceTest {};
LLMC_ON_EVERY_DEVICE(MemoryOnDevice);

// Steps of three micro-batches, so that recorded passes are replayed, with validation between them.
TEST_P(MemoryOnDevice, OffloadAndFinerRecomputationChangeNoBit) {
    for (const char* model : {"--dropout 0.1", "-e llama:d5 --optimizer muon", "-e llama:d5 --lean"}) {
        const std::string flags =
            fmt::format("{}{}{} --layers 5 -d 192 -x 6 -v 2 -m 2 ", kTinyRun, device_flags, model);
        succeed(flags + "-r 3 -o plain");
        for (const char* saving : {"-r 3 --offload optimizer", "-r 3 --offload weights,gradients",
                                   "--keep-attention --recompute-layers 3 --offload activations,weights"}) {
            SCOPED_TRACE(saving);
            succeed(fmt::format("{}{} -o saving", flags, saving));
            EXPECT_TRUE(same_file("saving/main.log", "plain/main.log"));
            const std::string name = newest_checkpoint(at("plain")).value().model_path.filename();
            EXPECT_TRUE(same_file("saving/" + name, "plain/" + name));
            fs::remove_all(at("saving"));
        }
        fs::remove_all(at("plain"));
    }
}

TEST_P(MemoryOnDevice, ChunksOfTheMlpTrainTheSame) {
    succeed(kTinyRun + device_flags + "-e llama:d2 --channels 32 -x 0 -o base");
    for (const char* adapter : {"", "--lora 4"}) {
        const std::string flags =
            fmt::format("-e base -i train.bin -j val.bin -b 10 -t 32 -l 1e-3 -x 4 -m 1 -s 4 -g 3 {}{}",
                        device_flags, adapter);
        const Outcome whole = succeed(flags + " -r 3"), chunked = succeed(flags + " --mlp-chunk 128");
        expect_near(chunked.losses(), whole.losses(), tolerance());
        expect_near(chunked.numbers_after("| norm "), whole.numbers_after("| norm "), tolerance());
    }
}

TEST_P(MemoryOnDevice, OffloadChangesNoBitOfAnAdapter) {
    succeed(kTinyRun + device_flags + "-e llama:d4 --channels 32 -x 0 -o base");
    for (const char* state : {"", "--lean"}) {
        const std::string flags = fmt::format(
            "-e base -i train.bin -j val.bin -b 4 -t 16 -d 192 -l 1e-2 -x 4 -m 1 -s 0 -r 3 --lora 4 {}{}",
            device_flags, state);
        EXPECT_EQ(succeed(flags + " --offload optimizer,gradients,activations").losses(),
                  succeed(flags).losses());
    }
}

TEST_P(MemoryOnDevice, EveryKindOfStateResumesWithTheSameBits) {
    for (const char* state : {"--lean", "--optimizer-state bf16 --offload optimizer,weights",
                              "-e llama:d3 --heads 4 --kv-heads 1 --optimizer muon --lean"}) {
        SCOPED_TRACE(state);
        const std::string flags = kTinyRun + device_flags + state + " -d 128";
        succeed(flags + " -x 6 -o whole");
        succeed(flags + " -x 3 -o run");
        succeed("-y 1 -x 6 -o run");
        const std::string name = newest_checkpoint(at("whole")).value().model_path.filename();
        EXPECT_TRUE(same_file("run/" + name, "whole/" + name));
        fs::remove_all(at("whole"));
        fs::remove_all(at("run"));
    }
}

class Fp8Memory : public Fp8DeviceTest {};
LLMC_ON_EVERY_FP8_DEVICE(Fp8Memory);

TEST_P(Fp8Memory, OffloadChangesNoBit) {
    const std::string flags =
        kTinyRun + device_flags + "--layers 4 --channels 32 -d 128 -x 5 -v 2 -m 2 -r 3 ";
    EXPECT_EQ(succeed(flags + "--keep-attention --offload optimizer,gradients,weights,activations").losses(),
              succeed(flags).losses());
}

TEST_P(Fp8Memory, LeanStateTrainsAlike) {
    const std::string flags = kTinyRun + device_flags + "--channels 32 -d 128 -x 8 ";
    expect_near(succeed(flags + "--lean").losses(), succeed(flags).losses(), 0.02);
}

class Memory : public OnRanks<TrainerTest> {
protected:
    void expect_exact_resume(int ranks, const std::string& flags) {
        SCOPED_TRACE(flags);
        const auto train = [&](const std::string& more) { succeed_on(ranks, more); };
        train(kRanksRun + flags + " -b 4 -x 6 -o whole");
        train(kRanksRun + flags + " -b 4 -x 3 -o run");
        train("-y 1 -x 6 -o run");
        EXPECT_EQ(weights("run"), weights("whole"));
        fs::remove_all(at("whole"));
        fs::remove_all(at("run"));
    }

    std::map<std::string, std::string> state_types(const std::string& folder, int step) const {
        std::map<std::string, std::string> types;
        const SafetensorsFile state(at(folder + "/" + state_name(step, 0, ".safetensors")));
        for (const auto& [name, tensor] : state.tensors()) types[name] = tensor.type;
        return types;
    }
};

TEST_F(Memory, LeanStateResumesWithTheSameBitsOnRanks) {
    LLMC_NEEDS_MPI();
    expect_exact_resume(3, "--lean");
    expect_exact_resume(4, "--lean --channels 40 --tp 2 -z 3");
}

TEST_F(Memory, ACheckpointKeepsEachStateInItsType) {
    succeed(kTinyRun + "-x 1 --optimizer muon --lean -o lean");
    const auto types = state_types("lean", 1);
    EXPECT_EQ(types.at("m/qkvw.0@0"), "I8");
    EXPECT_EQ(types.at("m/qkvw.0@0*0"), "F32");
    EXPECT_EQ(types.at("v/wte@0"), "U8");
    EXPECT_FALSE(types.contains("v/qkvw.0@0"));
    EXPECT_EQ(read_mark(at("lean"), 1).version, 2);
    succeed(kTinyRun + "-x 1 --optimizer-state bf16 -o half");
    EXPECT_EQ(state_types("half", 1).at("v/qkvw.0@0"), "BF16");
    succeed(kTinyRun + "-x 1 -o full");
    EXPECT_EQ(read_mark(at("full"), 1).version, 1);
}

// A moment's rounding error is under 2% of its block's largest, and each step moves a weight by about -l.
TEST_F(Memory, ARunGoesOnUnderAnyOtherSetting) {
    LLMC_NEEDS_MPI();
    succeed(kRanksRun + "-b 4 -x 12 -o full");
    succeed(kRanksRun + "-b 4 -x 2 -o run");
    succeed("-y 1 -o run -x 4 --lean");
    succeed_on(4, "-y 1 -o run -x 6 --tp 2 -z 3");
    succeed("-y 1 -o run -x 8 --optimizer-state bf16 --offload gradients");
    succeed("-y 1 -o run -x 10 --lean=0 --offload none --keep-attention");
    succeed("-y 1 -o run -x 12 -r 0");
    EXPECT_EQ(state_types("run", 6).at("m/wte@0"), "I8");
    EXPECT_EQ(state_types("run", 12).at("m/wte@0"), "F32");
    expect_near(metric("run", "loss"), metric("full", "loss"), 5e-3);
}

// Rounding to the nearest would lose most of 512 small terms, and all of a beta2 so near 1.
TEST_F(Memory, SmallTermsAreNotLost) {
    const std::string flags = kTinyRun + "-b 1 -t 4 -d 2048 -x 2 ";
    const std::vector<double> exact = succeed(flags).numbers_after("norm ");
    expect_near(succeed(flags + "--gradients bf16").numbers_after("norm "), exact, 0.01 * exact.back());
    const std::string slow = kTinyRun + "-x 300 -v 0 -l 1e-3 --beta2 0.999 ";
    const double loss = succeed(slow).val_losses().back();
    for (const char* state : {"--optimizer-state bf16", "--lean"})
        EXPECT_NEAR(succeed(slow + state).val_losses().back(), loss, 0.005 * loss) << state;
}

TEST_F(Memory, FlagsThatCannotWorkAreRefusedAndIdleOnesNoted) {
    expect_refusal(kTinyRun + "--offload optimizer,", {"--offload needs", "'optimizer,'"});
    expect_refusal(kTinyRun + "-r 2 --keep-attention", {"--keep-attention is for -r 3"});
    expect_refusal(kTinyRun + "--device-gib 0.5", {"--device-gib needs a number from 1 to"});
    expect_refusal(kTinyRun + "--mlp-chunk 200", {"multiple of 128"});
    expect_refusal(kTinyRun + "--mlp-chunk 128 --dropout 0.1", {"does not go with dropout"});
    succeed(kTinyRun + "-x 0 -o base");
    expect_refusal("-e base -i train.bin --lora 4 --offload weights", {"frozen weights stay"});
    expect_refusal("-e base -i train.bin --lora 4 --dry-run -pn 2 -z 3", {"-z 3 does not shard"});
    const Outcome outcome = succeed(kTinyRun + "-x 1 -s 1 -g 3 --offload weights --lean -w 1");
    EXPECT_TRUE(outcome.says("--offload has no effect on the CPU") && outcome.says("generating:")) << outcome;
    const Outcome idle =
        succeed(kTinyRun +
                "-x 1 --lean --gradients fp32 --optimizer-state fp32 --offload weights --offload optimizer");
    EXPECT_TRUE(idle.says("--lean has no effect") && idle.warns("--offload weights is left out")) << idle;
    EXPECT_FALSE(outcome.says("--lean has no effect")) << outcome;
    EXPECT_TRUE(succeed(kTinyRun + "-e llama:d1 -x 1 -r 1").says("-r 1 is the same as -r 0"));
}

TEST_F(Memory, AProfileHasItsOwnStepsOffloadedUpdate) {
    EXPECT_TRUE(succeed(kTinyRun + "-x 1 --offload optimizer --profile").says("\nadamw "));
}

TEST_F(Memory, ASavedSettingYieldsToANewOneThatRulesItOut) {
    succeed(kRanksRun + "-b 4 -x 1 --mlp-chunk 128 --offload gradients -o run");
    const Outcome dropping = succeed("-y 1 -o run -x 2 --dropout 0.1");
    EXPECT_TRUE(dropping.says("--mlp-chunk no longer applies") && dropping.says("--offload gradients:"))
        << dropping;
    expect_refusal("-y 1 -o run -x 3 --mlp-chunk 128", {"does not go with dropout"});
    LLMC_NEEDS_MPI();
    EXPECT_TRUE(succeed_on(2, "-y 1 -o run -x 3 --pp 2").says("--offload no longer applies"));
}

}  // namespace memory_test
}  // namespace llmc
