// The trainer's start: flags, refusals, the memory plan, models and the demo.
#include <latch>
#include <nlohmann/json.hpp>

#include "dev/test/loopback_server.h"
#include "dev/test/trainer_support.h"

namespace llmc {
namespace train_start_test {

class Start : public TrainerTest {};

TEST_F(Start, NumbersMustBeWholeAndInRange) {
    for (const char* flags : {"-l 3,0e-4", "-l nan",    "-l inf",    "-l -1",  "-b 4x",
                              "-b 0",      "-b 1.5",    "-t 0",      "-u -1",  "-x 99999999999999999999",
                              "-x -2",     "-v -1",     "-r 4",      "-k cos", "-y yes",
                              "-q 2",      "--beta2 1", "--seed -1", "-d 1.5", "--precision fp4"}) {
        const std::vector<std::string> words = split(flags, ' ');
        expect_refusal(kTinyRun + flags, {words[0], "'" + words[1] + "'"});
    }
    for (const char* flag : {"-x", "-o", "-i"}) {
        const Outcome outcome = start(std::vector<std::string>{flag, ""}).finish();
        EXPECT_EQ(outcome.status, 2);
        EXPECT_TRUE(outcome.warns(flag)) << outcome;
    }
}

TEST_F(Start, MistakesNameTheNearestThingThatWorks) {
    expect_refusal("--learning-rat 1", {"--learning-rat", "mean --learning-rate?"});
    expect_refusal("-nkk 1", {"mean -nk?"});
    for (const char* words : {"--system x", "--repetition-penalty 1.1", "-A 1"})
        expect_refusal(words, {"unknown flag", "none like it"});
    expect_refusal("-x", {"-x needs a value"});
    expect_refusal("-o -x 5", {"-o needs a value"});
    expect_refusal("-i train.bin val.bin", {"'val.bin'", "quotes"});
    expect_refusal(kTinyRun + "-d 100", {"-d 64 or -d 128"});
    expect_refusal(kTinyRun + "-t 33", {"-t 33", "-t 32"});
    expect_refusal(kTinyRun + "-b auto", {"-b auto", "-d"});
    expect_refusal(kTinyRun + "--heads 3", {"3 heads", "1 2 4 8 16"});
    expect_refusal(kTinyRun + "-d 6400", {"4000 tokens", "-x"});
    expect_refusal(kTinyRun + "-y 1", {"-o"});
    expect_refusal(kTinyRun + "--holdout 0.1", {"-j", "--holdout"});
    expect_refusal(kTinyRun + "--keep-best", {"--keep-best", "-o"});
    expect_refusal("-i train.bin -e d13", {"d13", "d12"});
}

TEST_F(Start, TheEndsOfARangeAreInIt) {
    succeed(kTinyRun + "--dry-run --dropout 0.99 --beta2 0.9999999 --eps 1e-30");
    expect_refusal(kTinyRun + "--dropout 0.991", {"0 to 0.99"});
}

TEST_F(Start, WhatDoesNotExistIsRefusedAndNotIgnored) {
    expect_refusal(kTinyRun + "-z 4", {"-z"});
    expect_refusal(kTinyRun + "--optimizer lion", {"--optimizer", "adamw|muon"});
    expect_refusal(kTinyRun + "--dropout 0.1 -a 1", {"--dropout", "-a 1"});
    set_variable("PMI_SIZE", "many");
    expect_refusal(kTinyRun, {"PMI_SIZE"});
}

TEST_F(Start, ValidationDataThatCannotBeScoredIsRefused) {
    put("one.bin", token_file(letters(1)));
    expect_refusal(kTinyRun + "-j one.bin", {"one.bin", "one token", "-m 0"});
    expect_refusal("-i train.bin --layers 1 --channels 16 --heads 2 -t 16 --holdout 1",
                   {"train.bin", "--holdout"});
    EXPECT_TRUE(succeed(kTinyRun + "-j one.bin -m 0 -x 1").val_losses().empty());
}

TEST_F(Start, HintsAndShardingOnOneRankChangeNothing) {
    const Outcome plain = succeed(kTinyRun + "-x 3");
    EXPECT_TRUE(plain.says("Nothing will be saved"));
    const std::string hints =
        "-ge 1 -z 1 -f 0 -w 0 -pn 1 -pr 0 -pg 8 -pi tcp --tp 1 --dropout 0.0 -lg -1 -h 0";
    EXPECT_EQ(succeed(kTinyRun + "--steps=3 " + hints).losses(), plain.losses());
}

TEST_F(Start, HelpAndVersion) {
    for (const char* flag : {"--help", "-h", "-h -x 1"}) {
        EXPECT_TRUE(succeed(flag).says("-b  --batch N|auto")) << flag;
    }
    EXPECT_TRUE(succeed("--version").out.starts_with("train_gpt2 "));
}

TEST_F(Start, AModelThatDoesNotFitIsRefusedBeforeAllocating) {
    expect_refusal("-i train.bin -j val.bin -x 1 -e gpt3:c12288", {"MiB are free", "smaller model"});
    expect_refusal(kTinyRun + "-x 1 --layers 100 --channels 256 -b 1000000",
                   {"MiB are free", "These flags fit", "-d 16000000"});
}

TEST_F(Start, DryRunPlansAndWritesNothing) {
    const Outcome outcome = succeed("--dry-run -e d12 -b 1 -r 0 -o run");
    EXPECT_TRUE(outcome.says("124475904 parameters"));
    EXPECT_EQ(outcome.numbers_after("Adam moments"), std::vector<double>{950});
    EXPECT_FALSE(exists("run"));
    EXPECT_TRUE(succeed("--dry-run -e gpt3:c12288").says("do not fit"));
    EXPECT_TRUE(succeed(kTinyRun + "--dry-run -b auto -d 98304").says("-b 3072 -r 0"));
}

TEST_F(Start, DryRunPlansTheModelThatTheRunTrains) {
    put("book.txt", std::string(4000, 'a'));
    offline = false;  // `tokenize` must be the first word
    succeed("tokenize book.txt -o book --tokenizer byte --offline");
    offline = true;
    succeed(kTinyRun + "-x 1 -o run");
    for (const std::string flags :
         {"--layers 1 --channels 16 --heads 2 -i book_train.bin", "-y 1 -o run", "--layers 1"}) {
        const std::vector<double> planned = succeed(flags + " -s 0 --dry-run").numbers_after("  total");
        const Outcome real = succeed(flags + " -x 2 -s 0 -m 1");
        EXPECT_EQ(planned, real.numbers_after("  total")) << flags;
        EXPECT_TRUE(
            succeed(flags + " --dry-run")
                .says(fmt::format("{:.0f} parameters", real.numbers_after("\nnum_parameters: ").at(0))));
    }
    expect_refusal("-i lost.bin --dry-run", {"lost.bin"});
}

TEST_F(Start, TheOfflineDemoTakesFlagsMeantForGpt2) {
    EXPECT_EQ(succeed("-t 200 -b 1 -x 1 -m 1 -s 0").losses().size(), 1);
    EXPECT_EQ(succeed("-d 256 -x 1 -m 1 -s 0").losses().size(), 1);
}

TEST_F(Start, ABadIdInMidRunLosesNoStep) {
    Ids ids = letters(1'100'000);
    for (size_t at = 1'050'000; at < ids.size(); at += 1000)
        ids[at] = 300;  // beyond those that are checked at the start
    put("train.bin", token_file(ids));
    const Outcome outcome = run(kTinyRun + "-o run");
    EXPECT_EQ(outcome.status, 2) << outcome;
    ASSERT_FALSE(outcome.losses().empty()) << outcome;
    EXPECT_EQ(marked_steps("run"), std::vector{static_cast<int>(outcome.losses().size())});
}

TEST_F(Start, WithoutAGpuTheGpuTrainerPlansButPointsToTheCpu) {
    trainer = "train_gpt2cu";
    if (!fs::exists(trainer_path(trainer))) {
        LLMC_SKIP_WITHOUT_GPU() << "the GPU trainer was not built";
    }
    set_variable("CUDA_VISIBLE_DEVICES", "-1");
    expect_refusal(kTinyRun + "-o run", {"./train_gpt2"});
    EXPECT_FALSE(exists("run"));
    const Outcome plan = succeed("--dry-run -e d12 -b auto -d 524288");
    EXPECT_TRUE(plan.says("-b 64 -r 0") && plan.says("master weights")) << plan;
    EXPECT_FALSE(plan.says("note:")) << plan;
    EXPECT_TRUE(succeed("--dry-run -e d12 --heads 3").says("note: attention runs on the portable kernel"));
}

TEST_F(Start, ANamedFileThatIsMissingOrDamagedIsAnError) {
    expect_refusal("-i train.bin -e lost.bin", {"lost.bin"});
    expect_refusal("-i train.bin -e val.bin", {"val.bin", "not a model"});
    expect_refusal("-i train.bin", {"--offline"});  // only the demo replaces GPT-2
    expect_refusal(kTinyModel + "-j val.bin", {"--offline"});
    succeed(kTinyRun + "-x 0 -o run");
    const std::string model = contents("run/model_00000000.bin");
    put("short.bin", model.substr(0, model.size() - 1));
    expect_refusal("-i train.bin -e short.bin", {"short.bin", "cut short"});
    put("huge.bin", header_bytes({20240326, 3, 1 << 30, 257, 2, 2, 16, 384}));
    expect_refusal("-i train.bin -e huge.bin", {"huge.bin", "context"});
    expect_refusal("-i train.bin -e run --layers 3", {"saved model", "2 layers"});
}

TEST_F(Start, ADescriptorIsNotMistakenForTheRunFolder) {
    const std::string flags = kTinyRun + "-e d6 -o d6 -y 1 ";
    succeed(flags + "-x 1");
    EXPECT_TRUE(succeed(flags + "-x 2").says("from step 1"));
}

TEST_F(Start, SavedModelsLoadAsTheyWereSaved) {
    for (const std::string shape : {"", "--untied", "--bias none", "--bias norms"}) {
        const double loss = succeed(kTinyRun + "-x 3 -o run " + shape).val_losses().back();
        const std::string file = shape.empty() ? "run/model_00000003.bin" : "run/model_00000003.safetensors";
        for (const std::string& model : {file, std::string("run")}) {
            EXPECT_EQ(succeed("-i train.bin -j val.bin -t 16 -x 0 -e " + model).val_losses().back(), loss);
        }
    }
}

TEST_F(Start, WithoutATokenizerSamplesAreIdsAndComeAfterTheSave) {
    const Outcome outcome =
        succeed("--layers 1 --channels 8 --heads 1 -i train.bin -t 8 -m 1 -x 1 -g 5 -o run");
    const size_t sample = outcome.out.find("generating:\n---\n");
    ASSERT_NE(sample, std::string::npos);
    EXPECT_LT(outcome.out.find("Writing checkpoint"), sample);
    const std::vector<std::string> ids = split(split(outcome.out.substr(sample), '\n').at(2), ' ');
    EXPECT_EQ(ids.size(), 5);
    for (const std::string& id : ids) EXPECT_LT(std::stoi(id), 50257);
}

TEST_F(Start, TheDemoLearnsWithNothingAndSavesItsModel) {
    const Outcome outcome = succeed("-x 25 -m 2 -g 20");
    EXPECT_TRUE(outcome.says("small new byte-level model") && outcome.says("own sources")) << outcome;
    EXPECT_LT(outcome.val_losses().back(), outcome.val_losses().front() - 1);
    EXPECT_TRUE(outcome.says("generating:") && exists("runs/demo/model_00000025.bin"));
    EXPECT_EQ(succeed("-y 1 -x 26").losses().size(), 1);
}

TEST_F(Start, TheDemoRunsWhereNothingCanBeSaved) {
    put("runs", "a file in the way");
    EXPECT_TRUE(succeed("-x 1 -b 1 -m 1 -s 0 --tokenizer char").says("Nothing will be saved"));
}

TEST_F(Start, TheDemoTakesLlmcsFilesAndItsCpuSettings) {
    succeed(kTinyRun + "-x 0 -o run");
    fs::copy(at("run/model_00000000.bin"), at("gpt2_124M.bin"));
    fs::copy(at("run/tokenizer.json"), at("tokenizer.json"));
    put("dev/data/tinyshakespeare/tiny_shakespeare_train.bin", contents("train.bin"));
    put("dev/data/tinyshakespeare/tiny_shakespeare_val.bin", contents("val.bin"));
    const Outcome outcome = succeed("");
    EXPECT_FALSE(outcome.says("in place of")) << outcome;
    EXPECT_EQ(outcome.val_losses().size(), 5);
    const std::string same = "-e gpt2_124M.bin -x 40 -l 1e-4 --beta2 0.999 --clip 0";
    EXPECT_EQ(outcome.losses(), succeed(same).losses());
}

TEST_F(Start, Sigusr1DoesNotEndARunThatIsStillLoading) {
    const Ids text = letters(40000);
    std::latch signalled(1);
    const LoopbackServer server([&](const std::string&, size_t) {
        signalled.wait();
        return http_answer(200, std::string(text.begin(), text.end()));
    });
    set_variable("HF_ENDPOINT", server.url());
    set_variable("LLMC_TINY_SHAKESPEARE_URL", server.url() + "/input.txt");
    offline = false;
    Process process = start(kTinyModel + "-x 1 -m 1 -s 0 -o run");
    EXPECT_TRUE(process.wait_until([&] { return !server.requests().empty(); }));
    process.send(SIGUSR1);
    signalled.count_down();
    const Outcome outcome = process.finish();
    EXPECT_EQ(outcome.status, 0) << outcome;
    EXPECT_TRUE(exists("run/DONE_00000001"));
}

TEST_F(Start, TheDemoReplacesOnlyWhatCannotBeHad) {
    const Ids text = letters(40000);
    const LoopbackServer server([&](const std::string& request, size_t) {
        const bool is_text = request.starts_with("GET /input.txt");
        return is_text ? http_answer(200, std::string(text.begin(), text.end())) : http_answer(404);
    });
    set_variable("HF_ENDPOINT", server.url());
    set_variable("HF_HUB_OFFLINE", "0");
    set_variable("LLMC_TINY_SHAKESPEARE_URL", server.url() + "/input.txt");
    const std::string quick = "-x 1 -b 1 -m 1 -s 0";
    succeed(quick);
    EXPECT_TRUE(server.requests().empty());
    offline = false;
    const Outcome outcome = succeed(quick);
    EXPECT_TRUE(outcome.says("small new byte-level model") && !outcome.says("own sources")) << outcome;
    expect_refusal("-i train.bin -e hf:nobody/nothing", {"nobody/nothing", "404"});
}

TEST_F(Start, DryRunNamesAFolderOrShardsThatTheRunWouldRefuse) {
    EXPECT_TRUE(succeed(kTinyRun + "--dry-run -o train.bin/run").warns("-o train.bin/run cannot be written"));
    EXPECT_EQ(succeed(kTinyRun + "--dry-run -o new/run").err, "");
    put("a.txt", std::string(999, 'a') + "bc");
    offline = false;
    succeed("tokenize a.txt --tokenizer char -o chars");
    offline = true;
    succeed(kTinyRun + "-x 1 -o run");
    for (const std::string& model : {kTinyModel, std::string("-e run ")})
        expect_refusal(model + "-i chars_train.bin --dry-run", {"chars_train.bin", "tokenizer"});
}

}  // namespace train_start_test
}  // namespace llmc
