// --lora from the command line, and the other flags that fine-tuning brought for plain text.
#include "dev/test/fine_tuning_support.h"
#include "llmc/model/families/families.h"
#include "llmc/model/families/presets.h"
#include "llmc/setup/needed_checkpoints.h"
#include "llmc/setup/untrained_tokens.h"
#include "llmc/train/step_batches.h"
#include "llmc/train/step_operations.h"

namespace llmc {
namespace lora_training_test {

using LoraTraining = FineTuningTest;

const std::string kText = "-e base -i train.bin -j val.bin -t 16 ";

TEST_F(LoraTraining, StartsAsTheBaseAndLearnsWithDefaultsOfItsOwn) {
    const double base_loss = evaluate("-e base -j val.bin -t 128").at("loss");
    const Outcome outcome = succeed("-e base -i train.bin -j val.bin --lora 4 -o run");
    EXPECT_NEAR(outcome.val_losses().front(), base_loss, 1e-5);
    EXPECT_LT(outcome.val_losses().back(), base_loss);
    EXPECT_TRUE(outcome.says("frozen weights") && outcome.says("rank 4 (alpha 8)")) << outcome;
    EXPECT_FALSE(outcome.says("has no effect")) << outcome;
    EXPECT_EQ(std::stod(settings("run").at("--learning-rate").get<std::string>()), 2e-4);
    EXPECT_EQ(settings("run").at("--final-fraction"), "0");
}

TEST_F(LoraTraining, OtherRunsSaveNoneOfItsFlags) {
    const Json saved = settings("base");
    for (const char* flag : {"--lora", "--dpo-beta", "--loss-on", "--mask-documents", "--epochs", "--base"})
        EXPECT_FALSE(saved.contains(flag)) << flag;
}

TEST_F(LoraTraining, ResumesToTheSameBits) {
    expect_exact_resume(kText + "--lora 4 --lora-dropout 0.2 --lora-targets q_proj,down_proj --lora-alpha 3");
    expect_exact_resume(kText + "--lora 4 --base-precision nf4");
    expect_exact_resume(kText + "--lora 16 --precision fp8");
    expect_exact_resume(kText + "--lora 4 -z 2", 2);
}

TEST_F(LoraTraining, TheMergedModelScoresAsTheRunDid) {
    for (const std::string base : {"nf4", "fp8", "bf16"}) {
        SCOPED_TRACE(base);
        const std::vector<double> losses =
            succeed(fmt::format("{0}--lora 4 -x 5 -l 3e-2 -s 0 --base-precision {1} -o {1}", kText, base))
                .val_losses();
        EXPECT_NEAR(evaluate("-j val.bin -t 16 -e " + base).at("loss"), losses.back(), 1e-4);
        succeed(fmt::format("export -e {0} --format hf --precision bf16 -o {0}.hf", base));
        // Rounding may cost a twentieth of what was learned.
        EXPECT_NEAR(evaluate("-j val.bin -t 16 -e " + base + ".hf").at("loss"), losses.back(),
                    (losses.front() - losses.back()) / 20);
    }
}

TEST_F(LoraTraining, ABaseThatMovedOrChangedIsRefusedUntilItIsNamed) {
    train_and_lose_steps("run", kText + "--lora 4");
    fs::rename(at("base"), at("moved"));
    expect_refusal("-y 1 -o run", {"--base"});
    make_model("base", "--tokenizer chat.json --seed 7");
    expect_refusal("-y 1 -o run", {"--base"});
    succeed("-y 1 -o run --base moved");
    EXPECT_TRUE(same_file("run/main.log", "whole/main.log"));
    EXPECT_EQ(succeed("-y 1 -o run -x 5").losses().size(), 1);
}

TEST_F(LoraTraining, ARefusalSaysWhereAMovedBaseIsAndWhichSettingChanged) {
    succeed("export -e base --format hf -o first/base");
    succeed("-e first/base -i train.bin -t 16 --lora 2 -x 1 -s 0 -o first/run");
    fs::copy(at("first"), at("copy"), fs::copy_options::recursive);
    Json config = Json::parse(contents("first/base/config.json"));
    config["rms_norm_eps"] = 0.5;
    put("first/base/config.json", config.dump());
    expect_refusal("generate -e copy/run -g 1", {"is now 0.5", "give --base", "copy/base"});
    succeed("generate -e copy/run -g 1 --base copy/base");
    expect_refusal("generate -e copy/run -g 1 --base first/base", {"Put it back as it was"});
}

TEST_F(LoraTraining, NoCommandReplacesOrMovesAModelBeneathAnAdapter) {
    const std::string flags = "-i train.bin -j val.bin -t 16 -x 1 -s 0 ";
    succeed("export -e base --format hf -o hf");
    succeed(flags + "-e hf --lora 2 -o first");
    succeed("export -e first --format peft -o peft");
    expect_refusal("export -e first --format hf -o peft --replace", {"no earlier export"});
    for (const std::string lower : {"first", "peft"}) {
        succeed(fmt::format("{0}-e {1} --lora 4 -o {1}2", flags, lower));
        fs::remove_all(at("cache/runs"));  // so that only the rule on inputs protects it
        expect_refusal(fmt::format("export -e {}2 --format hf -o hf --replace", lower), {"both an input"});
    }
    succeed(flags + "-e base --lora 2 -o on_run");
    for (const char* start : {"-e on_run --lora 4", "-e on_run", "--branch on_run -x 2"})
        expect_refusal(fmt::format("{}{} -o base", flags, start), {"base model", "another folder"});
    expect_refusal("-e on_run --lora 0 -i pairs.jsonl -o base", {"reference model"});
    fs::rename(at("hf"), at("moved"));
    EXPECT_TRUE(run("eval -e first -j val.bin").warns("name it with --base"));
    const Outcome deeper = run("eval -e first2 -j val.bin");
    EXPECT_TRUE(deeper.status == 2 && deeper.warns("Put it back") && !deeper.warns("--base")) << deeper;
}

TEST_F(LoraTraining, ARunSavedInTheFolderOfItsBaseDoesNotHideIt) {
    const std::string flags = "-i train.bin -j val.bin -t 16 -l 3e-2 -s 0 ";
    succeed("export -e base --format hf -o hf");
    succeed(flags + "-e hf --lora 2 -x 2 -o first");
    succeed("export -e first --format peft -o peft");
    const double before = evaluate("-e peft -j val.bin -t 16").at("loss");
    succeed(flags + "-e hf --lora 4 -x 1 -o hf");
    const double loss = succeed("-y 1 -o hf -x 2").val_losses().back();
    EXPECT_NEAR(evaluate("-e hf -j val.bin -t 16").at("loss"), loss, 1e-4);
    for (const std::string earlier : {"first", "peft"})
        EXPECT_EQ(evaluate("-j val.bin -t 16 -e " + earlier).at("loss"), before);

    succeed("export -e base --format hf -o reference");
    succeed("-e reference -i pairs.jsonl -x 1 -s 0 -o reference");
    EXPECT_EQ(succeed("-y 1 -o reference -x 2").losses().size(), 1);
}

TEST_F(LoraTraining, ANewAdapterKeepsWhatOneOnAQuantizedBaseLearned) {
    const double loss =
        succeed(kText + "--lora 4 --base-precision nf4 -x 5 -l 3e-3 -s 0 -o first").val_losses().back();
    const std::string next = kText + "-e first --lora 2 -x 0 -s 0 --val-tokens -1";
    const Outcome outcome = succeed(next);
    EXPECT_NEAR(outcome.val_losses().at(0), loss, 1e-5);
    EXPECT_TRUE(outcome.says("not held in NF4 again")) << outcome;
    EXPECT_TRUE(succeed(next + " --base-precision nf4").warns("may erase most"));
    succeed(next + " -o second");
    for (const std::string start : {"-e second -i train.bin -t 16", "-y 1 -o second"})
        EXPECT_TRUE(succeed(start + " -x 1 -s 0 --base-precision nf4").warns("may erase most")) << start;
    EXPECT_FALSE(succeed("-y 1 -o second -x 2").warns("may erase most"));
}

TEST_F(LoraTraining, RotationSparesACheckpointThatAnotherRunNeeds) {
    const std::string flags = "-i train.bin -j val.bin -t 16 -x 1 -s 0 -a 1 ";
    EXPECT_FALSE(succeed(flags + "-e base --lora 2 -n 1 -nk 1 -o lower").says("from being deleted"));
    EXPECT_TRUE(succeed(flags + "-e lower --lora 4 -o upper").says("KEEP_00000001\" keeps this run's base"));
    const double loss = evaluate("-e upper -j val.bin -t 16").at("loss");
    succeed("-y 1 -o lower -x 2");
    succeed("-e lower -i pairs.jsonl -x 1 -s 0 -o dpo");
    succeed("-y 1 -o lower -x 3");
    fs::create_symlink(at("lower/model_00000003.safetensors"), at("lower/link.safetensors"));
    succeed(flags + "-e lower/link.safetensors --lora 4 -o linked");
    expect_refusal(flags + "-e lower/link.safetensors --lora 4 -o lower", {"base model", "another folder"});

    succeed("-y 1 -o lower -x 5");
    succeed("-y 1 -o base -x 3 -n 1 -nk 1");
    EXPECT_EQ(marked_steps("lower"), (std::vector{1, 2, 3, 5}));
    EXPECT_EQ(marked_steps("base"), (std::vector{0, 3}));
    EXPECT_EQ(evaluate("-e upper -j val.bin -t 16").at("loss"), loss);
    EXPECT_EQ(succeed("-y 1 -o dpo -x 2").losses().size(), 1);
    EXPECT_TRUE(contents("lower/KEEP_00000002").ends_with(":\n" + fs::canonical(at("dpo")).string() + "\n"));
    succeed("inspect lower lower/KEEP_00000001");

    fs::remove(at("lower/KEEP_00000001"));
    succeed("-y 1 -o lower -x 6");
    EXPECT_EQ(marked_steps("lower"), (std::vector{2, 3, 6}));
}

TEST_F(LoraTraining, AResumeDoesNotMoveItsOwnBaseAside) {
    succeed(kText + "-x 2 -s 0 -o full");
    succeed(kText + "-e full --lora 2 -x 1 -s 0 -o run");
    fs::copy(at("full/model_00000002.safetensors"), at("run"));
    expect_refusal("-y 1 -o run -x 2 --base run/model_00000002.safetensors", {"--base", "Rename"});
    EXPECT_TRUE(same_file("full/model_00000002.safetensors", "run/model_00000002.safetensors"));
}

TEST_F(LoraTraining, ANeededModelIsNeitherSavedOverNorMovedWithoutAWord) {
    succeed(kText + "-x 2 -n 1 -s 0 -o full");
    succeed(kText + "-e full --lora 2 -x 1 -s 0 -o run");
    fs::remove(at("full/" + state_name(2, 0, ".safetensors")));
    expect_refusal("-y 1 -o full -l 1", {"step 2", "KEEP_00000002", "--branch full"});
    EXPECT_TRUE(succeed(kText + "-x 0 -s 0 -o full").warns("previous_1/KEEP_00000002"));
    EXPECT_FALSE(
        succeed("-y 1 -o run -x 2 --base full/previous_1/model_00000002.safetensors").warns("differs"));
}

TEST_F(LoraTraining, AnExportSparesAModelThatARunNeeds) {
    const std::string flags = "-i train.bin -j val.bin -t 16 -x 1 -s 0 ";
    const std::string replace = "export -e base --replace --format hf -o hf";
    succeed(replace);
    const std::vector<std::string> files = names_in("hf");
    succeed(flags + "-e hf --lora 2 -o run");
    EXPECT_EQ(names_in("hf"), files);
    fs::create_directory_symlink(at("hf"), at("link"));
    expect_refusal("export -e base --replace --format hf -o link/", {"base model", "/run\"", "new path"});
    succeed(flags + "-e base -o run");
    expect_refusal(replace, {"run/previous_1"});
    fs::remove_all(at("run/previous_1"));
    succeed(replace);
    fs::create_directory(at("links"));
    for (const std::string& name : files) fs::create_symlink(at("hf/" + name), at("links/" + name));
    succeed(flags + "-e links --lora 2 -o linked");
    expect_refusal(replace, {"base model", "/linked\""});
    fs::remove_all(at("linked"));

    succeed("-e hf/model.safetensors -i pairs.jsonl -x 1 -s 0 -o dpo");
    expect_refusal("export -e dpo --replace --format hf -o hf", {"reference model", "/dpo\""});
    fs::copy(at("hf"), at("copy"));
    EXPECT_FALSE(succeed("-y 1 -o dpo -x 2 --base copy").warns("differs"));
    succeed(replace);
}

TEST_F(LoraTraining, AnExportSparesANeededFileAndAllOfAStack) {
    const std::string flags = "-i train.bin -j val.bin -t 16 -x 1 -s 0 ";
    succeed(kTinyRun + "-x 1 -o full");
    succeed("export -e full --format llmc -o base.bin");
    succeed(flags + "-e base.bin --lora 2 -o lower");
    succeed("export -e lower --format peft -o peft");
    succeed(flags + "-e peft --lora 4 -o upper");
    expect_refusal("export -e lower --replace --format peft -o peft", {"/upper\""});
    fs::remove_all(at("lower"));
    expect_refusal("export -e full --replace --format llmc -o base.bin", {"/upper\""});

    set_variable("LLMC_CACHE", at("train.bin/cache"));
    EXPECT_TRUE(succeed(flags + "-e base.bin --lora 2 -o other").says("the cache cannot be written"));
}

TEST_F(LoraTraining, ABaseThatCannotBeKeptIsNamed) {
    succeed(kText + "-x 1 -n 1 -nk 1 -s 0 -o full");
    fs::create_symlink(keep_name(1), at("full/" + keep_name(1)));  // a loop, which stops root too
    EXPECT_TRUE(succeed(kText + "-e full --lora 2 -x 1 -s 0 -o run").warns("which that run may delete"));
    EXPECT_TRUE(is_refused([&] { keep_checkpoint(at("full/model_00000007.bin"), at("run"), "base model"); },
                           {"deleted while the run started"}));
}

TEST_F(LoraTraining, AdviceOnAnAdapterBeneathAnotherCanBeFollowed) {
    succeed(kText + "--lora 2 -x 1 -s 0 -o first");
    succeed("export -e first --format peft -o peft");
    succeed(kText + "-e peft --lora 4 -x 1 -s 0 -o second");
    fs::rename(at("base"), at("moved"));
    const Outcome deep = run("eval -e second -j val.bin");
    EXPECT_TRUE(deep.warns("base_model_name_or_path") && !deep.warns("Name it with --base")) << deep;

    succeed(kText + "-e peft --base moved --lora 4 -x 1 -s 0 -o third");
    const std::string advice = succeed("export -e third --format peft -o upper").err;
    const size_t first = advice.find("export -e "), end = advice.find(", and hand it");
    ASSERT_LT(first, end) << advice;
    succeed(advice.substr(first, end - first) + " -o lower");
    EXPECT_EQ(evaluate("-e upper --base lower -j val.bin -t 16").at("loss"),
              evaluate("-e third -j val.bin -t 16").at("loss"));
}

TEST_F(LoraTraining, AResumeNamesOnlyWhatHasChanged) {
    succeed(kText + "--lora 4 -x 1 -s 0 -o run");
    const Outcome outcome = succeed("-y 1 -o run -x 2");
    EXPECT_FALSE(outcome.says("note: --lora")) << outcome;
    EXPECT_TRUE(succeed("-y 1 -o run -x 3 --lora-dropout 0.5").says("--lora-dropout is now 0.5"));
}

TEST_F(LoraTraining, AnAdapterTrainsOnUnlessTheFlagsAskForAnother) {
    const double loss = succeed(kText + "--lora 4 -x 5 -l 3e-2 -s 0 -o first").val_losses().back();
    for (const auto& [flags, words] : {std::pair("", "trains on"),
                                       {"--lora 4", "trains on"},
                                       {"--lora 2", "a new one begins"},
                                       {"--lora 0", "all weights train"}}) {
        const Outcome outcome = succeed(kText + "-e first -x 1 -s 0 --val-tokens -1 " + flags);
        EXPECT_TRUE(outcome.says(words)) << outcome;
        EXPECT_NEAR(outcome.val_losses().at(0), loss, 1e-4) << flags;
    }
    expect_refusal("-y 1 -o first -x 9 --lora 8", {"rank 4", "-e first"});
    expect_refusal("-y 1 -o base -x 9 --lora 8", {"all weights", "-e base"});
}

TEST_F(LoraTraining, TheFirstCommandLineResumesARunOnAMergedAdapter) {
    succeed(kText + "--lora 4 -x 2 -l 3e-2 -s 0 -o first");
    fs::rename(at("base"), at("moved"));
    for (const char* flags : {"--lora 2", "--lora 0 -i pairs.jsonl -t 32"}) {
        const std::string line = fmt::format("-e first --base moved -i train.bin -t 16 {}", flags);
        train_and_lose_steps("run", line);
        EXPECT_FALSE(succeed(line + " -y 1 -o run").warns("differs"));
        expect_same_bits("run");
    }
}

TEST_F(LoraTraining, ARepeatAndARestartTakeTheBaseThatWasNamed) {
    succeed(kText + "--lora 4 -x 2 -l 3e-2 -s 0 -o first");
    make_model("other", "--tokenizer chat.json --seed 7");
    const std::string flags = "-e first -i train.bin -j val.bin -t 16 -x 2 -s 0 ";
    const std::vector<double> losses = succeed(flags + "--base other -o run").val_losses();
    EXPECT_NE(succeed(flags).val_losses(), losses);
    EXPECT_EQ(succeed("--config run -o repeat").val_losses(), losses);
    EXPECT_EQ(succeed("--config run -e first").val_losses(), succeed(flags).val_losses());

    for (const char* folder : {"killed", "killed_too"}) {
        fs::create_directory(at(folder));
        fs::copy(at("run/settings.json"), at(folder));
    }
    EXPECT_EQ(succeed("-y 1 -o killed").val_losses(), losses);
    EXPECT_TRUE(run("-y 1 -o killed_too -i train.bin --offline --dry-run").says("add --config killed_too"));

    const Json first_base = settings("run").at("--base");
    fs::rename(at("other"), at("moved"));
    EXPECT_FALSE(succeed("-y 1 -o run -x 3 --base moved").says("--base"));
    EXPECT_FALSE(succeed("-y 1 -o run -x 4").says("--base"));
    EXPECT_EQ(settings("run").at("--base"), first_base);
}

TEST_F(LoraTraining, ValidatingOnTrainingDataIsSaid) {
    EXPECT_TRUE(succeed(kText + "-i *.bin -j ./val.bin -x 0 -s 0").says("val.bin\" is in both -i and -j"));
    EXPECT_FALSE(succeed(kText + "-x 0 -s 0").says("in both"));
}

TEST_F(LoraTraining, WhatCannotWorkIsRefusedAndWhatDoesNothingIsSaid) {
    expect_refusal(kText + "--lora 4 --optimizer muon", {"muon", "LoRA"});
    expect_refusal(kText + "--lora 4 --dry-run -pn 2 --tp 2", {"--tp", "LoRA"});
    expect_refusal(kText + "--lora 4 --precision fp8 --base-precision nf4", {"--base-precision fp8"});
    expect_refusal(kText + "--lora 4 --lora-targets c_attn", {"c_attn", "q_proj"});
    expect_refusal(kText + "--lora 4 -o base", {"base model", "another folder"});
    expect_refusal(kText + "--base-precision nf4", {"--lora"});
    expect_refusal(kText + "--base base", {"--base", "adapter"});
    expect_refusal("--offline eval -e base", {"'eval' must come first"});
    expect_refusal(kText + "--epochs 1 -x 2", {"--epochs", "-x"});
    expect_refusal("-i train.bin --recipe fast --lora 4", {"--recipe", "--lora"});
    const Outcome outcome = succeed(kText + "-x 1 --lora-alpha 2 --dpo-beta 1 --loss-on last");
    for (const char* note : {"--lora-alpha has no effect without --lora", "--dpo-beta has no effect without",
                             "--loss-on has no effect on plain text"})
        EXPECT_TRUE(outcome.says(note)) << outcome;
}

TEST_F(LoraTraining, EpochsAreRoundedUpAndReplaceTheSavedLength) {
    // 250 sequences, 50 to a step.
    EXPECT_EQ(succeed(kText + "-b 50 -s 0 --epochs 0.5 -o run").losses().size(), 3);
    EXPECT_EQ(succeed("-y 1 -o run --epochs 1").losses().size(), 2);
    EXPECT_EQ(succeed("-y 1 -o run -x 6").losses().size(), 1);
    EXPECT_FALSE(settings("run").contains("--epochs"));
}

TEST_F(LoraTraining, MaskedDocumentsScoreAsEachAlone) {
    std::string lines;
    for (int line = 0; line < 40; ++line) lines += fmt::format("line {:02}\n", line);
    put("lines.txt", lines);
    const auto loss = [&](const std::string& flags) {
        return succeed("-e base -i lines.txt -j lines.txt --split lines -x 0 -s 0 -m -1 " + flags)
            .val_losses()
            .at(0);
    };
    // Each is a beginning token, 7 letters and an end token.
    EXPECT_NEAR(loss("-t 36 --mask-documents"), loss("-t 9"), 2e-6);
    EXPECT_GT(std::abs(loss("-t 36") - loss("-t 9")), 1e-4);
}

TEST_F(LoraTraining, DeviceGibLowersABatchThatWasNotGiven) {
    const std::string wide =
        "--layers 4 --channels 256 --context 4096 --tokenizer byte -t 4096 -r 0 -x 0 -i train.bin "
        "--device-gib 1 ";
    const Outcome plan = succeed(wide + "--dry-run");
    EXPECT_TRUE(plan.says("This fits") && !plan.says("plan for -b 4")) << plan;
    expect_refusal(wide + "-b 4", {"1024 MiB are free", "These flags fit"});
}

TEST_F(LoraTraining, AHugeStepIsNeverHeldWholeAndAnswersASignal) {
    Process process = start(kTinyRun + "-d 1073741824 -x 1 -o run");
    ASSERT_TRUE(process.wait_for("val loss"));
    std::this_thread::sleep_for(std::chrono::milliseconds(100));  // so that the step is most likely under way
    process.send(SIGTERM);
    const Outcome outcome = process.finish();
    EXPECT_EQ(outcome.status, 128 + SIGTERM) << outcome;
    EXPECT_EQ(marked_steps("run"), std::vector{0});
}

TEST_F(LoraTraining, WindowsOfAStepHoldTheLoadersBatchesAlsoWhenItIsRepeated) {
    constexpr int64_t kCount = 5000;
    const TokenData data("train", {at("train.bin")});
    TrainLoader loader(data, {.seq_len = 2});
    StepBatches batches(data, {.seq_len = 2}, 2 * kCount, false);
    for (int step = 0; step < 2; ++step, batches.finish_step()) {
        std::vector<Ids> expected;
        while (std::ssize(expected) < kCount) expected.push_back(loader.next().inputs);
        for (int64_t turn = 0; turn < 2 * kCount; ++turn) {
            const int64_t index = turn % kCount;
            if (!batches.holds(index)) batches.read(index);
            ASSERT_FALSE(batches.holds(0) && batches.holds(kCount - 1));
            ASSERT_EQ(batches[index].inputs, expected[index]) << step << " " << turn;
        }
    }
}

TEST(LoraCosts, FrozenWeightsTakeNoGradientAndDpoOneMoreForwardPass) {
    ModelSpec spec = spec_of(descriptor_shape("d12").value());
    const auto weights = static_cast<double>(ParameterTable(spec).count());
    const double all = operations_per_token(spec, {1024});
    EXPECT_EQ(operations_per_token(spec, {1024, 1, true}), all / 3 * 4);
    EXPECT_EQ(operations_per_token(spec, {24, 0.5}), all - 6.0 * 768 * (12 * 1000 + 0.5 * 50304));
    spec.lora = LoraSpec{.rank = 8, .alpha = 16, .targets = {Param::attention_out_weight}};
    EXPECT_EQ(operations_per_token(spec, {1024}), all - 2 * weights + 6.0 * 12 * 2 * 8 * 768);
}

TEST(UntrainedTokens, AreThoseWithAShrunkenEmbedding) {
    const ModelSpec spec = spec_of(
        ModelShape{.context = 8, .vocab = 100, .padded_vocab = 128, .layers = 1, .heads = 2, .channels = 16});
    const auto weights = [](const ParameterRow& row, std::span<float> values) {
        std::ranges::fill(values, 0.02F);
        std::ranges::fill(values.subspan(98 * row.cols, row.cols), 1e-5F);
    };
    EXPECT_EQ(untrained_tokens(spec, weights, {97, 98, 99}), Ids{98});
}

}  // namespace lora_training_test
}  // namespace llmc
