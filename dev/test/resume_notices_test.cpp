// A resumed run says what has changed, and which of its flags come too late.
#include "dev/test/tool_support.h"
#include "llmc/core/run_files.h"

namespace llmc::resume_notices_test {

using ResumeNotices = ToolTest;

TEST_F(ResumeNotices, AFlagWhosePhaseIsOverHasNoEffectOnABranch) {
    succeed(kTinyRun + "-x 8 -o run");
    int count = 0;
    const auto branch = [&](const std::string& flags) {
        return succeed(fmt::format("--branch run -o branch{} {}", ++count, flags));
    };
    const std::vector<double> plain = branch("-x 10").losses();
    for (const std::string flag : {"--warmup 3", "--multi-token 0.25", "--sampled-softmax 0.5",
                                   "--batch-ramp 0.5", "--length-ramp 0.5"}) {
        const Outcome late = branch("-x 10 " + flag);
        EXPECT_TRUE(late.says(flag + " has no effect, because its phase is over by step 8")) << late;
        EXPECT_EQ(late.losses(), plain) << flag;
    }
    for (const std::string flags : {"--warmup 12", "--warmup 3 -q 0.1", "--multi-token 0.25",
                                    "--sampled-softmax 0.5", "--batch-ramp 0.5", "--length-ramp 0.5"}) {
        const Outcome early = branch("-x 20 " + flags);
        EXPECT_TRUE(early.says(flags.substr(0, flags.find(' ')) + " is now")) << early;
    }
    EXPECT_TRUE(succeed("-y 1 -o run -x 10 -u 3").says("--warmup 3 has no effect"));
}

TEST_F(ResumeNotices, AResumeNamesWhatWasEditedInItsSettings) {
    succeed(kTinyRun + "-x 1 -o run");
    EXPECT_FALSE(succeed("-y 1 -o run -x 2 -l 0.002").says("settings.json"));
    Json settings = Json::parse(contents("run/settings.json"));
    settings["--learning-rate"] = 0.5;
    put("run/settings.json", settings.dump());
    const Outcome outcome = succeed("-y 1 -o run -x 3");
    EXPECT_TRUE(outcome.says("--learning-rate 0.5 in \"run/settings.json\" has no effect") &&
                outcome.says("lr 2.00e-03"))
        << outcome;
    EXPECT_FALSE(succeed("-y 1 -o run").says("settings.json"));
    settings["--steps"] = "99";
    put("run/settings.json", settings.dump());
    EXPECT_TRUE(succeed("-y 1 -o run").says("--steps 99 in"));
}

TEST_F(ResumeNotices, AResumeCannotOverfitAMix) {
    const std::string mix = " --mix train.bin=1 --mix val.bin=1";
    succeed(kTinyModel + "-x 1 -s 0 -o mixed" + mix);
    expect_refusal("-y 1 -o mixed -x 2 -a 1", {"nothing to mix"});
    succeed(kTinyModel + "-i train.bin -a 1 -x 1 -s 0 -o one");
    expect_refusal("-y 1 -o one -x 2" + mix, {"nothing to mix", "-a 0"});
}

TEST_F(ResumeNotices, AResumeNoticesTextThatChangedButKeptItsLength) {
    std::string text(30000, 'a');
    put("book.txt", text);
    succeed(kTinyModel + "-i book.txt -s 0 -x 1 -o run");
    put("book.txt", text);
    EXPECT_FALSE(succeed("-y 1 -o run -x 2").says("training data has"));
    put("book.txt", text.replace(12345, 1, "b"));
    EXPECT_TRUE(succeed("-y 1 -o run -x 3").says("training data has changed"));
}

TEST_F(ResumeNotices, TheBestLossCountsAnewOnValidationDataThatChangedInPlace) {
    succeed(kTinyRun + "-x 4 --keep-best -o run");
    EXPECT_FALSE(succeed("-y 1 -o run -x 5").says("validation has changed"));
    put("val.bin", token_file(letters(500, 3)));
    EXPECT_TRUE(succeed("-y 1 -o run -x 6").says("validation has changed"));
}

TEST_F(ResumeNotices, AFinishedRunNamesTheFlagsThatComeTooLate) {
    succeed(kTinyRun + "-x 2 -o run");
    const Outcome outcome = succeed(kTinyRun + "-x 2 -y 1 -o run -l 0.5");
    EXPECT_EQ(split(outcome.out, '\n').size(), 2) << outcome;
    EXPECT_TRUE(outcome.says("--learning-rate 0.5 has no effect"));
    EXPECT_TRUE(succeed("-y 1 -o run -x 3 -e run").says("the weights come from the checkpoint"));
}

TEST_F(ResumeNotices, ASettingThatTheRunAdjustsOrDropsIsNamed) {
    succeed(kTinyRun + "-x 1 --val-tokens 50 -o run");
    const Outcome resumed = succeed("-y 1 -o run -x 2 -b 3 -m 1");
    EXPECT_TRUE(resumed.says("-b 3 becomes 2") && resumed.says("--val-tokens no longer applies; it was 50"))
        << resumed;
    put("used/tokenizer.json", "{}");
    EXPECT_TRUE(succeed(kTinyRun + "-x 1 -o used").warns("tokenizer.json\" was there before"));
    EXPECT_EQ(contents("used/tokenizer.json"), "{}");
}

TEST_F(ResumeNotices, AStepSizeThatNoLongerFitsIsCalledTheRuns) {
    succeed(kTinyRun + "-x 1 -o run");
    expect_refusal("-y 1 -o run -x 2 -t 12", {"-d 64, the run's tokens in a step,"});
    expect_refusal("-y 1 -o run -x 2 -t 12 -d 64", {"-d 64 is not"});
}

TEST_F(ResumeNotices, ExtendingADecayedRunGivesBothRates) {
    const double last = succeed(kTinyRun + "-x 20 -q 0 -o run").numbers_after("| lr ").back();
    const Outcome extended = succeed("-y 1 -o run -x 40");
    EXPECT_TRUE(extended.says(fmt::format("jumps from {:.2e} to 5.00e-03", last)) &&
                extended.says("--branch"))
        << extended;
    EXPECT_TRUE(succeed("-y 1 -o run -x 60").says("next time")) << "step 20 ended a decay too";
    succeed(kTinyRun + "-x 20 -q 0 -n 5 -nk 3 -o few");
    EXPECT_TRUE(succeed("-y 1 -o few -x 40").says("deletes old checkpoints"));
    succeed(kTinyRun + "-x 20 -q 0 -n 5 -o saved");
    EXPECT_TRUE(succeed("-y 1 -o saved -x 40").says("--branch saved --step 10 -x 40"));
    EXPECT_FALSE(succeed("--branch saved --step 10 -x 40 -o longer").says("jumps"));
    succeed(kTinyRun + "-x 5 -u 10 -o warming");
    EXPECT_FALSE(succeed("-y 1 -o warming -x 20").says("jumps"));
}

TEST_F(ResumeNotices, AResumeCannotOverfitWithDropout) {
    train("run", "-x 1 --dropout 0.1");
    expect_refusal("-y 1 -o run -x 2 -a 1", {"--dropout 0"});
}

TEST_F(ResumeNotices, EpochsOfOtherDataAreSaidToCountTheEarlierTokens) {
    train("run", "-x 4");
    EXPECT_TRUE(succeed("--branch run -i val.bin --epochs 1 -o other").says("also counts the 256 tokens"));
    EXPECT_FALSE(succeed("--branch run --epochs 1 -o same").says("also counts"));
}

TEST_F(ResumeNotices, TheAdviceOfABranchWorks) {
    train("run", "-x 4 -n 2");
    expect_refusal("--branch run --step 2 --layers 3 -o other", {"leave out --branch"});
    expect_refusal("--branch run --step 2 --lora 4 -o other", {"-e run --step 2 -o"});
    expect_refusal("--branch run -x 3 --dry-run", {"only 3 steps"});
}

TEST_F(ResumeNotices, ARunThatBeganInPlaceFindsItsModelAgain) {
    train("run", "-x 4");
    const std::string in_place = "-e run -i train.bin -t 16 -s 0 -x 2 -o run";
    const std::vector<double> losses = succeed(in_place).losses();
    for (const std::string& command : {std::string("-y 1 -o run"), in_place + " -y 1"}) {
        for (const std::string& name : names_in("run")) {
            if (checkpoint_step(name)) fs::remove(at("run/" + name));  // as if it had been killed
        }
        EXPECT_EQ(succeed(command).losses(), losses) << command;
    }
}

TEST_F(ResumeNotices, TheDemosLengthMayBeInTokens) {
    EXPECT_EQ(succeed(kTinyModel + "-b 2 -t 16 -s 0 --tokens 96 -o demo").losses().size(), 3U);
    EXPECT_EQ(succeed("-y 1 -o demo --tokens 160").losses().size(), 2U);
}

TEST_F(ResumeNotices, AMixBelowAFolderOfASweepResumes) {
    for (const std::string name : {"train.bin", "val.bin"}) put("lr=1e-3,seed=2/" + name, contents(name));
    const Outcome first = shell("cd lr=1e-3,seed=2 && \"$0\" " + kTinyModel +
                                "--mix train.bin=1,val.bin=2 -x 1 -s 0 -o ../run");
    ASSERT_EQ(first.status, 0) << first;
    EXPECT_EQ(succeed("-y 1 -o run -x 2").losses().size(), 1U);
    succeed(kTinyModel + "--mix lr=1e-3,seed=2=1 -x 1 -s 0");
}

TEST_F(ResumeNotices, AnInheritedBatchYieldsToASmallerStep) {
    train("run", "-x 1");
    EXPECT_TRUE(succeed("-y 1 -o run -x 2 -d 32").says("--batch is now 2"));
}

TEST_F(ResumeNotices, ARunInPlaceWarnsOfACheckpointThatIsNotWhole) {
    train("run", "-x 2 -n 1");
    fs::remove(at("run/DONE_00000002"));
    EXPECT_TRUE(succeed("-e run -i train.bin -t 16 -x 1 -s 0 -o run").warns("is not whole"));
}

TEST_F(ResumeNotices, ADryRunPlansTheDemoThatWouldResume) {
    succeed(kTinyModel + "-x 1 -s 0 -m 1 -b 2");
    EXPECT_TRUE(succeed("-y 1 --dry-run -x 2").says("2 layers, 16 channels"));
}

}  // namespace llmc::resume_notices_test
