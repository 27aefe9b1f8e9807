// Steps and sequences that grow, from their sizes to the command line.
#include "llmc/data/batch_ramp.h"

#include "dev/test/ranks_support.h"
#include "llmc/formats/model_file.h"

namespace llmc {
namespace batch_ramp_test {

TEST(BatchRamp, TakesAQuarterThenAHalfThenAll) {
    const BatchRamp ramp{0.6F, 10};
    std::vector<int64_t> sizes;
    int64_t sum = 0;
    for (int step = 0; step < 10; ++step) {
        EXPECT_EQ(ramp.sequences_before(step, 10), sum);
        sum += sizes.emplace_back(ramp.sequences(step, 10));
    }
    EXPECT_EQ(sizes, (std::vector<int64_t>{3, 3, 3, 5, 5, 5, 10, 10, 10, 10}));
}

TEST(BatchRamp, FindsTheFewestStepsForABudget) {
    for (const float fraction : {0.0F, 0.3F, 0.6F, 1.0F}) {
        for (const int64_t full : {1, 3, 8}) {
            const auto total = [&](int64_t steps) {
                return BatchRamp{fraction, steps}.sequences_before(steps, full);
            };
            for (int64_t wanted = 1; wanted < 200; ++wanted) {
                const int64_t steps = BatchRamp::steps_for(wanted, full, fraction);
                EXPECT_TRUE(total(steps) >= wanted && total(steps - 1) < wanted) << fraction << " " << wanted;
            }
        }
    }
}

const std::string kLong = "--context 64 -t 64 ";

class RampOnDevice : public EveryDeviceTest {};
LLMC_ON_EVERY_DEVICE(RampOnDevice);

// The size and the number of the micro-batches change, and a recorded pass must follow them.
TEST_P(RampOnDevice, FollowsTheCpuAtAnyMicroBatch) {
    const std::string flags = kTinyRun + "--batch-ramp 0.67 --multi-token 0.4 -d 192 -x 12 ";
    const Outcome whole = succeed(flags + device_flags + "-b 12"),
                  cut = succeed(flags + device_flags + "-b 4");
    trainer = "train_gpt2";
    const Outcome expected = succeed(flags + "-b 1");
    expect_near(whole.losses(), expected.losses(), tolerance());
    expect_near(cut.losses(), expected.losses(), tolerance());
}

// Here only the length of the sequences changes.
TEST_P(RampOnDevice, FollowsTheCpuAtAnyLength) {
    const std::string flags = "-e llama:d2 " + kTinyRun + kLong + "--length-ramp 0.67 -d 192 -x 12 ";
    const Outcome found = succeed(flags + device_flags + "-b 3");
    trainer = "train_gpt2";
    expect_near(found.losses(), succeed(flags + "-b 1").losses(), tolerance());
}

class Ramp : public OnRanks<TrainerTest> {};

// Late positions learn nothing from steps that have none.
TEST_F(Ramp, TrainsOnShorterSequencesAndValidatesOnWholeOnes) {
    const Outcome start = succeed(kTinyRun + kLong + "-x 0 -o run0"),
                  ramped = succeed(kTinyRun + kLong + "--length-ramp 0.67 -x 3 -n 1 -o run");
    EXPECT_TRUE(ramped.says("the first 67% of the steps cut the sequences of 64 tokens")) << ramped;
    EXPECT_EQ(ramped.val_losses().front(), start.val_losses().front());
    const auto positions = [&](const std::string& file) {
        const ModelSource model = open_model_file(at(file));
        std::vector<float> values;
        read_finite(model, *ParameterTable(model.spec).find(Param::position_embedding), values);
        return values;
    };
    const std::vector<float> before = positions("run0/model_00000000.bin");
    for (const auto& [step, length] : {std::pair(1, 16), {2, 32}, {3, 64}}) {
        const std::vector<float> after = positions(fmt::format("run/model_0000000{}.bin", step));
        for (int position = 0; position < 64; ++position)
            EXPECT_EQ(after[16 * position] != before[16 * position], position < length) << step;
    }
}

TEST_F(Ramp, IsARunThatResumesWithLargerSteps) {
    const std::string flags = kTinyRun + "-k constant -b 2 ";
    const Outcome ramped = succeed(flags + "-d 128 --batch-ramp 0.67 --tokens 448 -o ramped");
    EXPECT_TRUE(ramped.says("the first 67% of the steps are a quarter")) << ramped;
    succeed(flags + "-d 32 -x 2 -o by_hand");
    succeed("-y 1 -d 64 -x 4 -o by_hand");
    succeed("-y 1 -d 128 -x 6 -o by_hand");
    EXPECT_EQ(metric("ramped", "loss"), metric("by_hand", "loss"));
    EXPECT_EQ(weights("ramped"), weights("by_hand"));

    const std::vector<double> speeds = metric("ramped", "tokens_per_s"), times = metric("ramped", "ms");
    std::vector<double> tokens(speeds.size());
    std::ranges::transform(speeds, times, tokens.begin(),
                           [](double speed, double ms) { return speed * ms / 1000; });
    expect_near(tokens, {32, 32, 64, 64, 128, 128}, 0.5);
}

TEST_F(Ramp, ABranchOrItsSettingsGiveTheSameBits) {
    succeed(kTinyRun + kLong +
            "-d 512 --batch-ramp 0.7 --length-ramp 0.5 --dropout 0.1 --tokens 2800 -n 1 -o whole");
    for (const char* step : {"1", "4", "8"}) {
        succeed(fmt::format("--branch whole --step {0} -o from{0}", step));
        EXPECT_EQ(weights(fmt::format("from{}", step)), weights("whole"));
    }
    EXPECT_EQ(succeed("--config whole -o again").err, "");
    EXPECT_EQ(weights("again"), weights("whole"));
}

TEST_F(Ramp, IsTheSameOnAnyRanksAndWithLittleMemory) {
    const std::string flags = kRanksRun + "--batch-ramp 0.75 -x 8 ";
    succeed(flags + "-b 24 -o alone");
    succeed(flags + "-b 24 -r 3 --mlp-chunk 128 -o chunked");
    expect_same_run("chunked", "alone");
    succeed(flags + "-b 8 -r 3 --offload optimizer,gradients,activations -o offloaded");
    expect_same_run("offloaded", "alone");
    LLMC_NEEDS_MPI();
    succeed_on(4, flags + "-b 4 --pp 2 -z 2 -o staged");
    expect_same_run("staged", "alone");
    succeed_on(4, flags + "-b 2 -z 3 -o padded");
    expect_same_run("padded", "alone");
}

TEST_F(Ramp, CutsTheSameOnAnyRanks) {
    LLMC_NEEDS_MPI();
    const std::string flags =
        kRanksRun + kLong + "-d 512 --length-ramp 0.75 --mask-documents --dropout 0.1 -x 8 ";
    succeed(flags + "-b 8 -o alone");
    succeed_on(4, flags + "-b 2 --pp 2 -z 2 -o staged");
    expect_same_run("staged", "alone");
}

TEST_F(Ramp, CutsOnlyAsFarAsFp8Allows) {
    for (const int seq_len : {48, 96}) {
        const Outcome outcome = succeed(
            kTinyRun + fmt::format("--context 96 -t {} --precision fp8 --length-ramp 0.7 -x 3", seq_len));
        EXPECT_EQ(outcome.says("--length-ramp has no effect"), seq_len == 48) << outcome;
    }
}

TEST_F(Ramp, TheRecipeTakesItOnlyWhereItChoosesTheSteps) {
    const auto ramps = [&](const std::string& flags) {
        const Outcome outcome = succeed("--recipe fast --dry-run -t 1024 " + flags);
        EXPECT_EQ(outcome.says("into shorter ones"), outcome.says("of the steps are a quarter"));
        return outcome.says("of the steps are a quarter");
    };
    EXPECT_TRUE(ramps("--tokens 40M"));
    EXPECT_FALSE(succeed("--recipe fast --dry-run --tokens 40M -t 256").says("into shorter ones"));
    for (const char* flags : {"--tokens 40M -d 65536", "-x 600", "--tokens 8M", "--tokens 40M -a 1"})
        EXPECT_FALSE(ramps(flags)) << flags;
    expect_refusal(kTinyRun + "--batch-ramp 0.5 -a 1", {"--batch-ramp does not go with -a 1"});
    expect_refusal(kTinyRun + "--length-ramp 0.5 -a 1", {"--length-ramp does not go with -a 1"});
    put("chats.jsonl", R"({"prompt": "Hello?", "completion": "Hi."})");
    expect_refusal(kTinyModel + "-i chats.jsonl -j chats.jsonl --chat-template chatml --length-ramp 0.5",
                   {"--length-ramp does not go with conversations"});
}

TEST_F(Ramp, SaysWhenItMakesNoStepSmaller) {
    for (const char* flags : {"--batch-ramp 0.5 -b 1 -x 2", "--batch-ramp 0.1 -x 4"}) {
        const Outcome outcome = succeed(kTinyRun + flags);
        EXPECT_TRUE(outcome.says("--batch-ramp has no effect") && !outcome.says("a quarter")) << outcome;
    }
    for (const char* flags : {"--length-ramp 0.5 -t 15 -x 2", "--length-ramp 0.1 -t 32 -x 4"}) {
        const Outcome outcome = succeed(kTinyRun + flags);
        EXPECT_TRUE(outcome.says("--length-ramp has no effect") && !outcome.says("shorter ones")) << outcome;
    }
}

}  // namespace batch_ramp_test
}  // namespace llmc
