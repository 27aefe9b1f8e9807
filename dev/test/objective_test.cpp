// Multi-token prediction and sampled softmax, from the loader to the command line.
#include "dev/test/ranks_support.h"
#include "llmc/cpu/open.h"
#include "llmc/data/candidate_tokens.h"
#include "llmc/data/objective_schedule.h"
#include "llmc/model/families/families.h"
#include "llmc/train/learner.h"

namespace llmc {
namespace objective_test {

constexpr int kVocab = 65;

struct Rig {
    explicit Rig(bool tied)
        : spec(spec_of(ModelShape{.context = 8,
                                  .vocab = kVocab,
                                  .padded_vocab = 128,
                                  .layers = 1,
                                  .heads = 2,
                                  .channels = 16,
                                  .tied = tied})) {
        ActivationPolicy policy = Recompute::nothing;
        policy.samples_softmax = true;
        learner.emplace(*cpu, spec, ActivationPlan(spec, DType::f32, 16, policy), OptimizerSettings{});
        learner->load_weights([](const ParameterRow& row, std::span<float> values) {
            for (size_t i = 0; i < values.size(); ++i) values[i] = random_unit(row.offset, i) - 0.5F;
        });
    }

    // The loss, and then all gradients, of a step that takes the batch twice.
    std::vector<double> results(const TokenBatch& batch) {
        std::vector<double> all{learner->compute_gradients(std::vector{batch, batch}).loss};
        for (const float value : download_floats(*cpu, learner->gradients().all())) all.push_back(value);
        return all;
    }

    std::unique_ptr<Backend> cpu = open_cpu_backend({});
    ModelSpec spec;
    std::optional<Learner> learner;
};

// Its targets are even.
TokenBatch some_batch() {
    TokenBatch batch(2, 8);
    for (int64_t row = 0; row < batch.rows(); ++row) {
        batch.inputs[row] = static_cast<int32_t>(random_bits(1, row) % kVocab);
        batch.targets[row] = static_cast<int32_t>(random_bits(2, row) % 16 * 2);
    }
    return batch;
}

TEST(MultiToken, MixesTheGradientsOfTwoTargetsWithinADocument) {
    TokenBatch batch = some_batch();
    batch.positions = {0, 1, 2, 0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 5, 6, 7};
    batch.targets[11] = kNoTarget;
    TokenBatch later = batch, mixed = batch;
    for (const int row : {0, 1, 3, 4, 5, 6, 8, 9, 12, 13, 14}) later.targets[row] = batch.targets[row + 1];
    mixed.second_share = 0.25F;
    Rig rig(true);
    std::vector<double> expected = rig.results(batch);
    const std::vector<double> of_later = rig.results(later);
    for (size_t i = 1; i < expected.size(); ++i) expected[i] = 0.75 * expected[i] + 0.25 * of_later[i];
    expect_near(rig.results(mixed), expected, 1e-6);
}

// The reference is a model whose other tokens have no probability: a channel that is always 1 sees to that.
TEST(SampledSoftmax, IsTheSoftmaxOfTheCandidatesAlone) {
    TokenBatch batch = some_batch();
    batch.second_share = 0.25F;
    Rig rig(false);
    const Parameters& weights = rig.learner->weights();
    weights(Param::final_norm_weight).as<float>()[0] = 0;
    weights(Param::final_norm_bias).as<float>()[0] = 1;
    TokenBatch sampled = batch;
    for (int32_t token = 0; token < 64; token += 2) sampled.candidates.push_back(token);
    const std::vector<double> found = rig.results(sampled);
    EXPECT_LT(found[0], rig.results(batch)[0] - 0.3);
    for (int token = 0; token < kVocab; ++token) {
        if (token % 2 == 1 || token == 64) *weights(Param::head).row_range(token, 1).as<float>() = -100;
    }
    expect_near(found, rig.results(batch), 1e-5);
}

TEST(SampledSoftmax, TakesAllTargetsAndSomeOthers) {
    std::vector<bool> is_target(50257);
    for (int token = 0; token < 30000; token += 5) is_target[token] = true;
    const std::vector<int32_t> tokens = candidate_tokens(is_target, 1);
    EXPECT_EQ(tokens.size(), 3 * 4096);
    EXPECT_EQ(std::ranges::count_if(tokens, [&](int32_t token) { return is_target[token]; }), 6000);
    EXPECT_NE(tokens, candidate_tokens(is_target, 2));
    std::fill_n(is_target.begin(), 20000, true);
    EXPECT_TRUE(candidate_tokens(is_target, 1).empty());
}

TEST(ObjectiveSchedule, EndsInPlainCrossEntropy) {
    const ObjectiveSchedule schedule{0.5F, 0.75F, 8};
    EXPECT_EQ(schedule.second_share(0), 0.5F);
    EXPECT_EQ(schedule.second_share(2), 0.25F);
    EXPECT_EQ(schedule.second_share(4), 0);
    EXPECT_TRUE(schedule.samples(5) && !schedule.samples(6));
}

const std::string kEarly = " --multi-token 0.4 --sampled-softmax 0.7 ";

class ObjectiveOnDevice : public EveryDeviceTest {};
LLMC_ON_EVERY_DEVICE(ObjectiveOnDevice);

// The share and the candidates change at every step, and a recorded pass must follow them.
TEST_P(ObjectiveOnDevice, FollowsTheCpuAtAnyMicroBatch) {
    const std::string flags = kTinyRun + kEarly + "-d 128 -x 12 ";
    const Outcome found = succeed(flags + device_flags + "-b 2");
    trainer = "train_gpt2";
    const Outcome expected = succeed(flags + "-b 8");
    expect_near(found.losses(), expected.losses(), tolerance());
    expect_near(found.val_losses(), expected.val_losses(), tolerance());
    EXPECT_LT(found.losses().front(), found.val_losses().front() - 1);
    EXPECT_GT(found.losses()[9], found.losses()[8] + 0.2) << "the full softmax begins";
}

class Objective : public OnRanks<TrainerTest> {};

TEST_F(Objective, ABranchHasTheSameBitsInEitherPhase) {
    succeed(kTinyRun + kEarly + "-x 8 -n 3 -o whole");
    for (const char* step : {"3", "6"}) {
        const Outcome branch = succeed(fmt::format("--branch whole --step {0} -o from{0}", step));
        EXPECT_EQ(branch.says("score only part of the vocabulary"), std::string_view(step) == "3");
        EXPECT_EQ(weights(fmt::format("from{}", step)), weights("whole"));
    }
}

TEST_F(Objective, TheRecipeSamplesNoSmallVocabularyUnlessTold) {
    const std::string flags = kTinyRun + "--recipe fast -x 2 ", note = "score only part of the vocabulary";
    EXPECT_FALSE(succeed(flags).says(note));
    EXPECT_TRUE(succeed(flags + "--sampled-softmax 0.7 -o run").says(note));
    EXPECT_TRUE(succeed("-y 1 -o run -x 9").says(note));
}

TEST_F(Objective, TheEndOfTheSampledSoftmaxIsNoSpike) {
    const Outcome outcome = succeed(kTinyRun + "--sampled-softmax 0.9 -l 1e-5 -x 150 -v 0 -sl 6 -sg 6");
    EXPECT_GT(outcome.losses()[136], outcome.losses()[133] + 1);
    EXPECT_FALSE(outcome.says("skipping") || outcome.warns("skipping")) << outcome;
}

TEST_F(Objective, TheSettingsOfAnOlderRecipeRepeatItsRun) {
    const Outcome old =
        succeed(kTinyRun + "--recipe fast -x 3 --untied --multi-token 0 --sampled-softmax 0 -o old");
    Json settings = Json::parse(contents("old/settings.json"));
    for (const char* flag :
         {"--multi-token", "--sampled-softmax", "--batch-ramp", "--length-ramp", "--muon-output-factor"})
        EXPECT_EQ(settings.erase(flag), 1);
    put("old.json", settings.dump());
    EXPECT_EQ(succeed("--config old.json").losses(), old.losses());
}

TEST_F(Objective, TheSettingsOfAnOlderRecipeKeepItsRopeBase) {
    succeed(
        "--recipe fast -e llama:d1 --channels 384 --tokenizer byte -i train.bin -j val.bin -t 8 -s 0 -x 1 -o "
        "new");
    Json settings = Json::parse(contents("new/settings.json"));
    EXPECT_EQ(settings.erase("--rope-theta"), 1);
    put("old.json", settings.dump());
    EXPECT_TRUE(succeed("--config new --dry-run").says("RoPE base 200000,"));
    EXPECT_TRUE(succeed("--config old.json --dry-run").says("RoPE base 10000,"));
}

TEST_F(Objective, IsTheSameOnAnyRanks) {
    LLMC_NEEDS_MPI();
    succeed(kRanksRun + kEarly + "-b 24 -x 8 -o alone");
    succeed_on(4, kRanksRun + kEarly + "-b 4 -x 8 --pp 2 -z 2 -o many");
    expect_same_run("many", "alone", 1e-4);
}

TEST_F(Objective, IsRefusedWhereItCannotWorkUnlessTheRecipeChoseIt) {
    expect_refusal(kTinyRun + kEarly + "-a 1", {"--multi-token does not go with -a 1"});
    expect_refusal(kTinyRun + "--sampled-softmax 0.5 --dry-run -pn 2 --tp 2", {"--sampled-softmax", "--tp"});
    succeed(kTinyRun + "-x 0 -o base");
    expect_refusal("-e base -i train.bin --lora 4 --sampled-softmax 0.5", {"head is frozen"});
    succeed("--recipe fast --optimizer adamw --dry-run -pn 2 --tp 2");
    succeed(kTinyRun + "--recipe fast -d 64 -x 1 -o run");
    EXPECT_TRUE(succeed("--config run -a 1").says("--multi-token has no effect with -a 1"));
}

}  // namespace objective_test
}  // namespace llmc
