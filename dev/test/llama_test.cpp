// Llamas, Muon and the fast recipe, through the real trainers.
#include "dev/test/trainer_support.h"
#include "llmc/checkpoint/checkpoint.h"
#include "llmc/model/families/families.h"
#include "llmc/model/initial_weights.h"
#include "llmc/setup/plan.h"
#include "llmc/setup/recipe.h"
#include "llmc/train/step_operations.h"

namespace llmc {
namespace llama_test {

const std::string kLlamaRun = "-e llama:d2 --kv-heads 1 --qk-norm " + kTinyRun;
const std::string kRecipeRun = "--recipe fast --layers 2 --tokenizer byte -i train.bin -j val.bin -t 8 -s 0 ";

class Llamas : public TrainerTest {
protected:
    ModelShape saved_shape(const std::string& folder) const {
        return shape_of(newest_checkpoint(at(folder)).value().model.spec);
    }
    std::string setting(const std::string& folder, const std::string& flag) const {
        return Json::parse(contents(folder + "/settings.json")).at(flag);
    }
    std::vector<float> saved_tensor(const std::string& folder, Param param, int layer = kNoLayer) const {
        const ModelSource model = newest_checkpoint(at(folder)).value().model;
        const ParameterTable table(model.spec);
        std::vector<float> values;
        read_finite(model, *table.find(param, layer), values);
        return values;
    }
};

class LlamasOnDevice : public EveryDeviceTest {};
LLMC_ON_EVERY_DEVICE(LlamasOnDevice);

// No model can do better on these letters than 0.5.
TEST_P(LlamasOnDevice, EachOptimizerLearnsAndResumesWithTheSameBits) {
    for (const std::string optimizer : {"adamw", "muon"}) {
        const std::string flags = kLlamaRun + device_flags + "-c 0.1 -k constant --optimizer " + optimizer;
        EXPECT_LT(succeed(flags + " -x 100 -s 100 -g 8 -o whole").val_losses().back(), 0.7);
        succeed(flags + " -x 37 -o run");
        succeed("-y 1 -o run -x 100 -r 3");
        EXPECT_TRUE(same_file("run/model_00000100.safetensors", "whole/model_00000100.safetensors"));
    }
}

TEST_P(LlamasOnDevice, TheRecipeLearnsSoonerThanGpt2) {
    const std::string budget = device_flags + "--tokens 5K";
    const Outcome fast = succeed(kRecipeRun + budget);
    ASSERT_EQ(fast.losses().size(), 10);
    EXPECT_NEAR(fast.val_losses().front(), std::log(257), 2e-3) << "a head of zeros favours no token";
    const Outcome plain =
        succeed("--layers 2 --channels 128 --tokenizer byte -i train.bin -j val.bin -t 8 -b 64 -s 0 -l 3e-3" +
                budget);
    EXPECT_LT(fast.val_losses().back(), plain.val_losses().back());
}

TEST_F(Llamas, TheirShapeFollowsDepthAndFlags) {
    EXPECT_TRUE(succeed("--dry-run -e llama:d12")
                    .says("12 layers, 768 channels, 12 heads, context 1024, vocabulary 50257, "
                          "Llama with 12 key-value heads of 64, MLP of 2048"));
    succeed(kLlamaRun + "--mlp-width 23 --rope-theta 5e5 -x 1 -o run");
    EXPECT_EQ(
        saved_shape("run").llama,
        (LlamaShape{.kv_heads = 1, .head_size = 8, .hidden = 23, .qk_norm = true, .rope = {.theta = 5e5}}));
    expect_refusal("-y 1 -o run -x 2 --rope-theta 100", {"500000", "100"});
}

TEST_F(Llamas, IdsAbove16BitsTrain) {
    Ids ids = letters(600);
    for (auto& id : ids) id += 69000;
    put("wide.bin", header_bytes({20240801, 7, static_cast<int>(ids.size())}) + raw_bytes(ids));
    ModelShape config{.context = 8,
                      .vocab = 70000,
                      .padded_vocab = pad_vocab(70000),
                      .layers = 1,
                      .heads = 1,
                      .channels = 8,
                      .biases = Biases::none,
                      .llama = LlamaShape{.kv_heads = 1, .head_size = 8, .hidden = 8}};
    write_model_file(at("wide.safetensors"), {spec_of(config), initial_weights(spec_of(config), 1)},
                     DType::f32);
    const std::vector<double> losses =
        succeed("-e wide.safetensors -i wide.bin -j wide.bin -b 2 -m 2 -x 8 -l 0.1 -s 0").val_losses();
    EXPECT_LT(losses.back(), losses.front() - 2);
}

TEST_F(Llamas, EachRateMovesOnlyItsOwnTensors) {
    const std::string flags = kLlamaRun + "--untied --optimizer muon ";
    succeed(flags + "-x 0 -o start");
    succeed(flags + "-x 2 --muon-lr 0 -o no_muon");
    succeed(flags + "-x 2 --embedding-lr 0 -o no_embedding");
    for (const auto& [param, layer] : {std::pair(Param::token_embedding, kNoLayer),
                                       {Param::key_weight, 1},
                                       {Param::head, kNoLayer},
                                       {Param::key_norm_weight, 0}}) {
        const std::vector<float> start = saved_tensor("start", param, layer);
        EXPECT_EQ(saved_tensor("no_muon", param, layer) == start, param == Param::key_weight);
        EXPECT_EQ(saved_tensor("no_embedding", param, layer) == start, param == Param::token_embedding);
    }
}

TEST_F(Llamas, TheOutputFactorLengthensOnlyTheOutputMatricesSteps) {
    const std::string flags = kLlamaRun + "--optimizer muon -k constant ";
    succeed(flags + "-x 0 -o start");
    succeed(flags + "-x 1 -o plain");
    succeed(flags + "-x 1 --muon-lr 0.06 -o faster");
    succeed(flags + "-x 1 --muon-output-factor 3 -o outputs");
    for (const Param param :
         {Param::value_weight, Param::attention_out_weight, Param::mlp_in_weight, Param::mlp_out_weight}) {
        const bool is_output = param == Param::attention_out_weight || param == Param::mlp_out_weight;
        const std::vector<float> found = saved_tensor("outputs", param, 1),
                                 expected = saved_tensor(is_output ? "faster" : "plain", param, 1);
        EXPECT_NE(found, saved_tensor("start", param, 1));
        expect_near({found.begin(), found.end()}, {expected.begin(), expected.end()}, 1e-6);
    }
    expect_refusal(kLlamaRun + "--muon-output-factor 3", {"are for --optimizer muon"});
}

TEST_F(Llamas, TheRecipeScalesWithDepthAndYieldsToFlags) {
    EXPECT_TRUE(succeed("--dry-run --recipe fast").says("768 channels, 6 heads"));
    EXPECT_TRUE(succeed("--dry-run --recipe fast -e llama:d5").says("5 layers, 384 channels, 3 heads"));
    succeed(kRecipeRun + "--layers 1 --channels 48 --muon-lr 0.05 --tokens 600 -d 512 -o run");
    EXPECT_EQ(setting("run", "--learning-rate"), "0.016");
    EXPECT_EQ(setting("run", "--embedding-lr"), "0.1");
    EXPECT_EQ(setting("run", "--muon-lr"), "0.05");
    EXPECT_EQ(marked_steps("run"), std::vector{2});
    EXPECT_TRUE(saved_shape("run").llama.value().qk_norm && !saved_shape("run").tied);
    EXPECT_EQ(succeed("-y 1 -o run --tokens 2K").losses().size(), 2);
    EXPECT_EQ(succeed("-y 1 -o run -x 5 --recipe fast").losses().size(), 1);
    expect_refusal("-y 1 -o run -x 6 --recipe fast --layers 4", {"1 layer", "4 layers"});
    EXPECT_TRUE(succeed("-y 1 -o run").says("has finished its 5 steps"));
}

TEST_F(Llamas, TheRecipeTiesTheHeadOfAllButSmallRuns) {
    succeed(kRecipeRun + "--layers 1 --channels 384 --tokens 600 -o short");
    EXPECT_FALSE(saved_shape("short").tied);
    const Outcome tied = succeed(kRecipeRun + "--layers 1 --channels 384 -x 12 -o run");
    EXPECT_TRUE(saved_shape("run").tied);
    EXPECT_EQ(setting("run", "--final-norm-lr"), "0.000566");
    EXPECT_NEAR(tied.val_losses().front(), std::log(257), 0.2);
    EXPECT_LT(tied.val_losses().back(), tied.val_losses().front() - 1);
}

TEST_F(Llamas, AnOffsetStartDiffersFromAZeroOneInEmbeddingsGatesQueriesAndKeys) {
    for (const char* scheme : {"zero", "offset"})
        succeed(kLlamaRun + fmt::format("-x 0 --init {0} -o {0}", scheme));
    const auto expect_changed = [&](Param param, int layer, float factor, float offset) {
        const std::vector<float> zero = saved_tensor("zero", param, layer),
                                 found = saved_tensor("offset", param, layer);
        const size_t drawn = param == Param::token_embedding ? 257 * 16 : zero.size();
        for (size_t i = 0; i < zero.size(); ++i)
            ASSERT_NEAR(found[i], i < drawn ? factor * zero[i] + offset : 0, 1e-6);
    };
    expect_changed(Param::token_embedding, kNoLayer, 1, 0.45F);
    expect_changed(Param::final_norm_weight, kNoLayer, 1, 0);
    expect_changed(Param::mlp_in_weight, 1, 1, -1 / 16.0F);
    for (const Param param : {Param::qkv_weight, Param::key_weight}) expect_changed(param, 1, 0.3F, 0);
    for (const Param param : {Param::value_weight, Param::mlp_up_weight, Param::mlp_out_weight})
        expect_changed(param, 1, 1, 0);
}

// Such a base is not stored, and is made again from its record.
TEST_F(Llamas, AnAdapterOfANewModelRemembersHowThatBegan) {
    for (const char* scheme : {"zero", "offset"}) {
        const std::string flags = kLlamaRun + fmt::format("--lora 2 -k constant --init {} ", scheme);
        succeed(flags + fmt::format("-x 2 -o {}", scheme));
        EXPECT_EQ(succeed(fmt::format("-y 1 -x 3 -o {}", scheme)).val_losses().back(),
                  succeed(flags + "-x 3").val_losses().back());
    }
}

TEST(Recipe, TheStepGrowsWithTheBudget) {
    EXPECT_EQ(recipe_step_sequences(std::nullopt, 1024, false), 64);
    EXPECT_EQ(recipe_step_sequences(1, 1024, false), 1);
    EXPECT_EQ(recipe_step_sequences(5'000'000, 1024, false), 16);
    EXPECT_EQ(recipe_step_sequences(17'000'000, 1024, false), 32);
    EXPECT_EQ(recipe_step_sequences(17'000'000, 256, false), 128);
    EXPECT_EQ(recipe_step_sequences(2'500'000'000, 1024, false), 512);
    EXPECT_EQ(recipe_step_sequences(80'000'000, 1024, true), 128);
}

TEST(Recipe, ItTakesFp8OnlyWhereThatPaysAndNoPrecisionIsGiven) {
    const auto takes_fp8 = [](const char* model, int seq_len, bool is_fast, std::optional<DType> given = {}) {
        TrainOptions options;
        options.recipe = Recipe::fast;
        options.seq_len = seq_len;
        options.backend.precision = given;
        DeviceInfo device{.has_fast_fp8 = is_fast};
        set_recipe_precision(options, spec_of(llama_shape(model).value()), device);
        return device.fp8;
    };
    EXPECT_TRUE(takes_fp8("llama:d12", 1024, true));
    EXPECT_FALSE(takes_fp8("llama:d12", 1024, false));
    EXPECT_FALSE(takes_fp8("llama:d12", 1024, true, DType::bf16));
    EXPECT_FALSE(takes_fp8("llama:d12", 1000, true));
    EXPECT_FALSE(takes_fp8("llama:d6", 1024, true));
}

TEST_F(Llamas, TheRecipeStartsAndResumesByOneLineOnAnyReplicas) {
    const std::string line =
        "--recipe fast -e llama:d1 --tokenizer byte -i train.bin -j val.bin -t 8 -s 0 -y 1 -o run ";
    for (const char* steps : {"-x 1", "-x 2"}) EXPECT_EQ(succeed(line + steps).losses().size(), 1);
    EXPECT_TRUE(saved_shape("run").llama.value().qk_norm);
    for (const char* layout : {"-pn 3", "-pn 128", "-b 48"}) succeed(kRecipeRun + "--dry-run " + layout);
    EXPECT_TRUE(succeed(kRecipeRun + "--dry-run -pn 128").warns("64 of the 128 replicas"));
    EXPECT_FALSE(succeed(kRecipeRun + "--dry-run -pn 64").warns("replicas"));
}

TEST(Utilisation, AnEmbeddingThatIsOnlyLookedUpIsNoArithmetic) {
    ModelShape config = descriptor_shape("d12").value();
    const int64_t expected = 6 * (int64_t{124'475'904} + int64_t{12} * 768 * 1024);
    EXPECT_EQ(operations_per_token(spec_of(config), {1024}), expected);
    config.tied = false;
    EXPECT_EQ(operations_per_token(spec_of(config), {1024}), expected);
}

TEST_F(Llamas, WhatCannotWorkIsRefused) {
    expect_refusal(kTinyRun + "--qk-norm", {"--qk-norm", "llama:d12"});
    expect_refusal(kTinyRun + "-e llama:d0", {"llama:d0", "llama:d12"});
    expect_refusal(kTinyRun + "-e llama:d2x", {"llama:d2x", "llama:d12"});
    expect_refusal(kLlamaRun + "--bias all", {"--bias"});
    expect_refusal(kLlamaRun + "--heads 4 --kv-heads 3", {"3 key-value heads", "1 2 4"});
    expect_refusal(kLlamaRun + "--heads 3", {"3 heads do not divide 16"});
    expect_refusal(kLlamaRun + "--channels 18", {"head size is 9"});
    expect_refusal(kLlamaRun + "--dry-run -pn 2 --tp 2", {"--tp 2", "1 key-value heads"});
    expect_refusal(kTinyRun + "--muon-lr 0.1", {"--muon-lr", "--optimizer muon"});
    expect_refusal(kTinyRun + "--optimizer muon --dry-run -pn 2 --tp 2", {"muon", "--tp 2", "--pp"});
    expect_refusal(kTinyRun + "--optimizer muon -l 0", {"-l"});
    expect_refusal(kRecipeRun + "-e d12", {"--recipe fast", "d12"});
    expect_refusal(kRecipeRun + "--tokens 1M -x 5", {"--tokens", "-x"});
    for (const char* amount : {"0", "20X", "M", "1,000", "-5K", "nan"}) {
        expect_refusal(kRecipeRun + "--tokens " + amount, {"--tokens", amount, "20M"});
    }
    succeed(kTinyRun + "-x 2 -o run");
    expect_refusal("-y 1 -o run -x 4 --optimizer muon", {"--optimizer adamw", "-e run"});
    expect_refusal("-y 1 -o run -x 4 --recipe fast", {"without --recipe"});
    expect_refusal("-e run -i train.bin --init normal", {"--init", "saved model"});
}

}  // namespace llama_test
}  // namespace llmc
