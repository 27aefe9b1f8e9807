// Choosing a checkpoint of a run, and starting another run from it: --step and --branch.
#include "dev/test/tool_support.h"

namespace llmc {
namespace run_choice_test {

using Steps = std::vector<int>;

class RunChoice : public ToolTest {
protected:
    // Returns the step with the lowest validation loss, which is not the last.
    int train_past_the_best(const std::string& flags) {
        Ids backwards = letters(500);
        std::ranges::reverse(backwards);
        put("val.bin", token_file(backwards));
        const std::vector<double> losses = succeed(kTinyRun + "-x 60 -v 3 -o run " + flags).val_losses();
        return 3 * static_cast<int>(std::ranges::min_element(losses) - losses.begin());
    }
};

TEST_F(RunChoice, EveryCommandTakesAStepAndSaysWhich) {
    succeed(kTinyRun + "-x 6 -n 2 -o run");
    for (const std::string command : {"eval -j val.bin ", "generate -g 20 "}) {
        const Outcome chosen = succeed(command + "-e run --step 4"), newest = succeed(command + "-e run");
        EXPECT_EQ(chosen.out, succeed(command + "-e run/model_00000004.bin").out);
        EXPECT_EQ(newest.out, succeed(command + "-e run/model_00000006.bin").out);
        EXPECT_TRUE(chosen.warns("step 4 in") && newest.warns("step 6 in")) << chosen << newest;
    }
    succeed("export -e run --step 2 --format llmc -o two.bin");
    EXPECT_TRUE(same_file("two.bin", "run/model_00000002.bin"));
    EXPECT_TRUE(succeed("-e run --step 2 -i train.bin -t 16 -x 0 -s 0 -o new").says("step 2 in"));
    EXPECT_TRUE(same_file("new/model_00000000.bin", "run/model_00000002.bin"));
}

TEST_F(RunChoice, ARunKnowsWhichStepOfAnotherItBeganFrom) {
    train("first", "-x 2");
    const std::string flags = "-e first -i train.bin -t 16 -x 1 -s 0 -y 1 -o second";
    const Outcome began = succeed(flags);
    EXPECT_FALSE(succeed(flags).says("began from"));
    succeed("-y 1 -o first -x 4");
    EXPECT_TRUE(succeed(flags).says("began from step 2 of first, which is now at step 4"));
    EXPECT_EQ(succeed("--config second").losses(), began.losses());
    EXPECT_NE(succeed("--config second -e first").losses(), began.losses());
    train("other", "-x 3");
    const Outcome resumed = succeed("-y 1 -o second -x 2 -e other");
    EXPECT_TRUE(resumed.says("has no effect") && !resumed.says("began from")) << resumed;
    EXPECT_EQ(succeed("--config second -x 1").losses(), began.losses());
    succeed("--branch second --step 1 -x 2 -o branch");
    EXPECT_FALSE(succeed("--config branch -e other").says("Branching"));
}

TEST_F(RunChoice, AStepThatCannotBeTakenIsRefused) {
    succeed(kTinyRun + "-x 6 -n 2 -m 0 -o run");
    expect_refusal("generate -e run --step 3", {"--step 3", "2, 4, 6"});
    expect_refusal("generate -e run --step last", {"'last'", "best"});
    expect_refusal("generate -e run --step best", {"validation", "2, 4, 6"});
    expect_refusal("generate -e run/model_00000002.bin --step 2", {"--step", "run folder"});
    expect_refusal(kTinyRun + "-e d6 --step 2", {"--step", "-e d6"});
    expect_refusal("-y 1 -o run --step 2", {"--branch", "-x"});
    put("run/model_00000004.bin", "damaged");
    expect_refusal("generate -e run --step 4", {"step 4", "model_00000004.bin"});
}

TEST_F(RunChoice, TheBestStepIsOfferedAndTaken) {
    for (const std::string flags : {"-n 3", "--keep-best"}) {
        const int best = train_past_the_best(flags);
        ASSERT_TRUE(best > 0 && best < 60);
        EXPECT_EQ(evaluate("-j val.bin -e run --step best"),
                  evaluate(fmt::format("-j val.bin -e run/model_{:08}.bin", best)));
        const Outcome newest = succeed("eval -j val.bin -e run");
        EXPECT_EQ(newest.warns(fmt::format("Step {} had a lower", best)) && newest.warns("--step best"),
                  flags == "--keep-best")
            << newest;
    }
}

TEST_F(RunChoice, AFolderWithTheNameOfAStandardModelIsMentioned) {
    train("gpt2");
    EXPECT_TRUE(run("generate -e gpt2").warns("write -e ./gpt2"));
    EXPECT_FALSE(succeed("generate -e ./gpt2").warns("warning"));
    succeed(kTinyRun + "-e ./gpt2 --lora 2 -x 1 -o adapter");
    for (const std::string command : {"generate -e adapter", "-y 1 -x 2 -o adapter"})
        EXPECT_TRUE(run(command + " --offline --base gpt2").warns("write --base ./gpt2")) << command;
    put("char", "abcdefgh");
    EXPECT_TRUE(
        succeed("tokenize ./char --tokenizer char --holdout 0 -o c").warns("write --tokenizer ./char"));
    put("chatml", "{{ messages }}");
    EXPECT_TRUE(run("chat -e ./gpt2 --chat-template chatml").warns("write --chat-template ./chatml"));
    fs::rename(at("gpt2"), at("d6"));
    EXPECT_TRUE(succeed(kTinyRun + "-e d6 -x 0").warns("write -e ./d6"));
    EXPECT_FALSE(succeed(kTinyRun + "-e d6 -x 0 -o ./d6/second").warns("write -e"));
}

TEST_F(RunChoice, ABranchGoesOnWithTheSameBitsAndLeavesItsOriginAlone) {
    succeed(kTinyRun + "-x 12 -n 4 -q 0.1 -o run");
    const std::vector<std::string> names = names_in("run");
    const Outcome branch = succeed("--branch run --step 4 -o branch");
    EXPECT_TRUE(branch.says("Branching off run from step 4") && !branch.says("note:")) << branch;
    EXPECT_EQ(marked_steps("branch"), (Steps{8, 12}));
    EXPECT_TRUE(same_file("branch/model_00000012.bin", "run/model_00000012.bin"));
    EXPECT_TRUE(same_file("branch/main.log", "run/main.log"));
    EXPECT_EQ(names_in("run"), names);

    // Killed before its first checkpoint, it branches again.
    for (const std::string& name : names_in("branch")) {
        if (name.find("_0000") != std::string::npos) fs::remove(at("branch/" + name));
    }
    EXPECT_EQ(succeed("-y 1 -o branch").losses(), branch.losses());
    EXPECT_TRUE(same_file("branch/main.log", "run/main.log"));
    // Later, the same line resumes it, and needs its origin no more.
    fs::remove_all(at("run"));
    EXPECT_TRUE(succeed("--branch run --step 4 -o branch -y 1 -x 13").says("Resuming branch from step 12"));
    EXPECT_FALSE(succeed("--branch run -o branch -y 1 -x 14").says("has no effect"));
    EXPECT_TRUE(succeed("--branch run --step 8 -o branch -y 1 -x 15").says("--step 8 has no effect"));
}

TEST_F(RunChoice, ABranchTakesNewFlagsAndRefusesWhatCannotWork) {
    const int best = train_past_the_best("--keep-best");
    const Outcome branch = succeed(fmt::format("--branch run --step best -x {} -l 1e-3 -o branch", best + 2));
    EXPECT_EQ(branch.numbers_after("| lr "), std::vector<double>(2, 1e-3));
    EXPECT_TRUE(branch.says(fmt::format("of branch/model_{:08}.bin", best + 2))) << branch;
    expect_refusal("--branch run", {"-o"});
    expect_refusal("--branch run -o ./run/", {"new folder"});
    expect_refusal("--branch run -o new", {"step 60", "-x"});
    expect_refusal("--branch lost -o new", {"lost", "no checkpoint"});
    expect_refusal("--branch run -x 70 --layers 3 -o new", {"run in run", "3 layers"});
    EXPECT_FALSE(exists("new"));
}

TEST_F(RunChoice, ACheckpointNamedByItsFileIsCheckedAsByItsStep) {
    succeed(kTinyRun + "-x 4 -n 2 -o run");
    ASSERT_EQ(run("-y 1 -o run -x 20 -l 1e6").status, 1);
    std::string model = contents("run/model_00000002.bin");
    model[model.size() - 4] ^= 1;
    put("run/model_00000002.bin", model);
    put("run/state_00000004_00000.safetensors", "damaged");
    fs::create_symlink("run/model_00000002.bin", at("link.bin"));
    for (const std::string command : {"eval -j val.bin -e ", "export --format llmc -o out.bin --replace -e ",
                                      "-i train.bin -t 16 -x 0 -s 0 -e "}) {
        expect_refusal(command + "run/model_00000002.bin", {"step 2", "checksum", "copy"});
        expect_refusal(command + "link.bin", {"step 2", "checksum"});
        EXPECT_FALSE(succeed(command + "run/model_00000004.bin").warns("diverged"));
        EXPECT_TRUE(run(command + "run/model_00000020.bin").warns("had diverged by step 20"));
    }
    put("alone/model_00000002.bin", model);
    succeed("eval -j val.bin -e alone/model_00000002.bin");
    put("run/DONE_00000004", "damaged");
    EXPECT_TRUE(succeed("eval -j val.bin -e run/model_00000004.bin").warns("cannot be checked"));
}

TEST_F(RunChoice, TheBestStepCountsFromAChangeOfValidation) {
    succeed(kTinyRun + "-x 20 -n 2 -v 2 -o run");
    EXPECT_FALSE(succeed("-y 1 -o run -x 22").says("validation has changed"));
    put("val.bin", token_file(Ids(500, '?')));  // never trained on, so every loss is higher
    const Outcome resumed = succeed("-y 1 -o run -x 26");
    EXPECT_TRUE(resumed.says("validation has changed")) << resumed;
    const std::vector<double> losses = resumed.val_losses();
    ASSERT_EQ(losses.size(), 2U);
    const int best = losses[0] <= losses[1] ? 24 : 26;
    EXPECT_TRUE(succeed("generate -g 1 -e run --step best").warns(fmt::format("step {} in", best)));
    const Outcome report = succeed("report run --json");
    EXPECT_TRUE(report.warns("changed at step 24")) << report;
    EXPECT_EQ(Json::parse(report.out)["runs"][0]["best_validation"]["step"], best);
    EXPECT_FALSE(succeed("-y 1 -o run -x 28").says("validation has changed"));
    EXPECT_TRUE(succeed("-y 1 -o run -x 30 -j train.bin").says("validation has changed"));
    EXPECT_TRUE(succeed("report run --json").warns("changed at step 30"));
}

TEST_F(RunChoice, ARunThatIsGoingGivesItsNewestCheckpoint) {
    Process live = start(kTinyRun + "-x 1000000 -n 1 -nk 1 -v 0 -m 0 -o live");
    ASSERT_TRUE(live.wait_for("step    3/"));
    for (int i = 0; i < 40; ++i) EXPECT_FALSE(succeed("--branch live --dry-run").warns("not whole"));
}

TEST_F(RunChoice, ABaseThatIsARunFolderGivesTheStepOfTraining) {
    train("first", "-x 4 -n 2");
    succeed("-e first --step 2 -i train.bin -t 16 -x 1 -s 0 --lora 2 -o lora");
    const Json before = evaluate("-e lora -j val.bin");
    fs::rename(at("first"), at("moved"));
    EXPECT_EQ(evaluate("-e lora -j val.bin --base moved")["loss"], before["loss"]);
    fs::remove(at("moved/model_00000002.bin"));
    EXPECT_TRUE(succeed("eval -e lora -j val.bin --base moved").warns("step 4 in"));
}

TEST_F(RunChoice, TheBestStepNamesCheckpointsThatWereNotCompared) {
    put("few.bin", token_file(letters(200)));
    succeed(kTinyRun + "-i few.bin --channels 32 -b 8 -x 400 -v 20 -n 51 -o run");
    EXPECT_TRUE(succeed("generate -g 1 -e run --step best").warns("7 of the 8 checkpoints"));
    train("falling", "-n 7 -v 10");
    EXPECT_FALSE(succeed("generate -g 1 -e falling --step best").warns("not compared"));
}

TEST_F(RunChoice, TheBestStepIsFoundWithoutTheLogs) {
    train("run", "-n 10 -v 10");
    const std::string command = "eval -j val.bin -e run --step best", whole = contents("run/metrics.jsonl");
    const Outcome expected = succeed(command);
    ASSERT_TRUE(expected.warns("step 30 in")) << expected;
    EXPECT_TRUE(expected.warns("Give -t 16") && !succeed(command + " -t 32").warns("Give -t")) << expected;
    fs::remove(at("run/main.log"));
    put("run/metrics.jsonl", whole.substr(0, whole.find(R"({"step":15,)")));
    EXPECT_EQ(succeed(command).out, expected.out);
    fs::remove(at("run/metrics.jsonl"));
    EXPECT_EQ(succeed(command).out, expected.out);
}

}  // namespace run_choice_test
}  // namespace llmc
