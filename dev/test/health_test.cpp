// A run's health: divergence, the last good checkpoint, and silence on healthy runs.
#include "llmc/train/health.h"

#include "dev/test/tool_support.h"
#include "llmc/checkpoint/keep_file.h"
#include "llmc/data/training_order.h"
#include "llmc/train/progress.h"

namespace llmc {
namespace health_test {

using Steps = std::vector<int>;

// The step, counted from 1, at which the detector first fires; 0 if it never does.
int first_alarm(const std::vector<double>& losses, double start, int vocab) {
    DivergenceDetector detector;
    for (size_t i = 0; i < losses.size(); ++i) {
        if (detector.add(losses[i], divergence_limit(start, vocab))) return static_cast<int>(i) + 1;
    }
    return 0;
}

TEST(DivergenceDetector, TellsARecordedSpikeFromDivergence) {
    // A byte-level model of 2 layers on Tiny Shakespeare at -l 3e-3, whose third step here had -l 1.
    const std::vector<double> spike = {3.08, 3.14, 3.18, 8.13, 7.53, 8.28, 7.73, 7.42, 7.98, 6.45,
                                       5.94, 5.36, 5.23, 5.38, 5.20, 5.17, 4.96, 4.77, 4.65, 4.65,
                                       4.49, 4.40, 4.19, 4.32, 4.14, 3.93, 4.06, 3.87};
    EXPECT_EQ(first_alarm(spike, 5.53, 257), 0);
    EXPECT_EQ(first_alarm({3, 4597, 3, 4597, NAN, 4597, 3}, 5.53, 257), 0);
    EXPECT_EQ(first_alarm({3, 4597, 4597, NAN, 4597}, 5.53, 257), 5);
    EXPECT_EQ(first_alarm(std::vector(30, 6.0), 5.53, 257), DivergenceDetector::kPatience);
    EXPECT_EQ(first_alarm(std::vector(30, 5.6), 5.53, 257), 0) << "noise around blind guessing";
    EXPECT_EQ(first_alarm(std::vector(30, 12.0), 12.0, 257), 0)
        << "a model that starts on text foreign to it";
}

Health measured(int64_t step, double probe, std::optional<double> validation, uint32_t data = 1) {
    Health health{.start_loss = 5.5, .probe = Measurement{step, probe, data}};
    if (validation) health.validation = {step, *validation, data};
    health.has_diverged = is_diverged(health, 257);
    return health;
}

TEST(LossHistory, TellsARelapseFromAHardBatch) {
    LossHistory history;
    const auto has_relapsed = [&](double probe, std::optional<double> validation = {}) {
        return history.has_relapsed(measured(1, probe, validation), 257);
    };
    history.add(5.5);
    EXPECT_FALSE(has_relapsed(5.6));
    for (int step = 0; step < 30; ++step) history.add(step == 15 ? NAN : 3);
    EXPECT_EQ(history.lowest(), 3);
    EXPECT_FALSE(has_relapsed(5)) << "an odd probe";
    EXPECT_FALSE(has_relapsed(1, 9)) << "overfitting";
    EXPECT_TRUE(has_relapsed(5, 5) && has_relapsed(5.6)) << "ruined by the last update";
    history.add(5);
    EXPECT_FALSE(has_relapsed(4) || has_relapsed(4.5, 3));
    EXPECT_TRUE(has_relapsed(4.5));
}

TEST(LastGoodCheckpoint, FollowsTheLowestLossOnTheSameData) {
    LastGoodCheckpoint last_good;
    const auto offer = [&](int64_t step, double probe, std::optional<double> validation, uint32_t data = 1) {
        last_good.offer(step, measured(step, probe, validation, data));
        return last_good.step().value_or(-1);
    };
    EXPECT_EQ(offer(1, 900, 900), -1);
    EXPECT_EQ(offer(2, 3.0, 3.11), 2);
    EXPECT_EQ(offer(3, 2.9, 3.2), 3);
    EXPECT_EQ(offer(4, 2.8, 3.3), 3) << "small rises add up";
    EXPECT_EQ(offer(5, 4.2, std::nullopt), 3);
    EXPECT_EQ(offer(6, 3.0, 3.0), 6);
    EXPECT_EQ(offer(7, 4.5, 4.6, 2), 7) << "other data";
    EXPECT_FALSE(measured(8, 0.1, 9).has_diverged) << "overfitting";
    EXPECT_FALSE(measured(8, 9, 3).has_diverged) << "an odd probe";
}

class RunHealth : public ToolTest {
protected:
    // Its validation loss falls, and then rises as the model learns the text by heart.
    std::string overfitting_run() {
        put("few.bin", token_file(letters(200)));
        return kTinyRun + "-i few.bin --channels 32 -b 8 -x 400 -v 20 -m -1 ";
    }

    void expect_silent(const std::string& flags) {
        const Outcome outcome = succeed(flags);
        EXPECT_FALSE(outcome.warns("diverg") || outcome.warns("checkpoint") || outcome.says("has risen") ||
                     outcome.warns("blind") || outcome.warns("the run ends") ||
                     outcome.warns("stopped learning") || outcome.warns("exploded"))
            << flags << "\n"
            << outcome;
    }
};

TEST_F(RunHealth, AFiniteBlowUpWarnsAtOnceAndFails) {
    for (const std::string flags : {"", "-m 0", "-o run", "-x 1", "-x 1 -m 0"}) {
        const Outcome outcome = run(kTinyRun + "-x 10 -l 3 " + flags);
        EXPECT_TRUE(outcome.status == 1 && outcome.warns("above both its start and blind guessing"))
            << outcome;
        EXPECT_EQ(outcome.warns("is diverging"), !flags.starts_with("-x 1")) << outcome;
        EXPECT_EQ(outcome.warns("no good checkpoint"), flags == "-o run") << outcome;
        EXPECT_FALSE(outcome.says("The model is saved"));
    }
}

TEST_F(RunHealth, ALlamaWhoseNormsOverflowFails) {
    const std::string llama = kTinyRun + "-e llama:d1 -x 1 ";
    for (const std::string& flags : {llama + "-l 1e8 -o run", std::string("-y 1 -o run")}) {
        const Outcome outcome = run(flags);
        EXPECT_TRUE(outcome.status == 1 && outcome.warns("every token equally likely")) << outcome;
    }
    succeed(llama + "--untied --init zero -l 0");
}

TEST_F(RunHealth, ARuinedRunKeepsAndNamesItsLastGoodCheckpoint) {
    succeed(kTinyRun + "-x 20 -n 2 -nk 2 -o run");
    // Each start finds the last good one again, and the last has nothing left to train.
    for (const int steps : {40, 50, 50}) {
        const Outcome outcome = run(fmt::format("-y 1 -o run -l 1 -x {}", steps));
        EXPECT_TRUE(outcome.status == 1 && outcome.warns("run/model_00000020.bin")) << outcome;
        EXPECT_TRUE(outcome.warns("goes on from it, with a larger -x")) << outcome;
        EXPECT_EQ(marked_steps("run"), (Steps{20, steps - 2, steps}));
    }
    EXPECT_TRUE(succeed("eval -e run -j val.bin").warns("diverged by step 50. --step 20"));
    EXPECT_TRUE(succeed("inspect run").says("had diverged"));
    expect_silent("--branch run --step 20 -x 30 -o again");
}

TEST_F(RunHealth, TheCheckpointBeforeARiseInValidationStays) {
    const Outcome outcome = succeed(overfitting_run() + "-n 20 -nk 1 -o run");
    const std::vector<double> losses = outcome.val_losses();
    const double lowest = std::ranges::min(losses);
    ASSERT_GT(losses.back(), 1.3 * lowest);
    const Steps kept = marked_steps("run");
    ASSERT_EQ(kept.size(), 2) << outcome;
    EXPECT_LE(losses.at(kept[0] / 20), lowest + 0.05 * std::max(lowest, 1.0));
    EXPECT_TRUE(outcome.says(fmt::format("the checkpoint of step {} stays", kept[0]))) << outcome;
    EXPECT_EQ(outcome.err.find("diverg"), std::string::npos);
    succeed("-y 1 -o run -x 440");
    EXPECT_EQ(marked_steps("run"), (Steps{kept[0], 440}));
}

TEST_F(RunHealth, ManyResumesKeepTheCheckpointThatOneStartKeeps) {
    const std::string flags = overfitting_run() + "-v 10 -n 10 -nk 1 ";
    succeed(flags + "-o whole");
    for (int steps = 30; steps < 400; steps += 10) succeed(fmt::format("{}-y 1 -o run -x {}", flags, steps));
    succeed(flags + "-y 1 -o run");
    EXPECT_EQ(marked_steps("run"), marked_steps("whole"));
}

TEST_F(RunHealth, KeepBestMayBeTurnedOnOrOffByAResume) {
    succeed(overfitting_run() + "-n 20 -nk 1 -o on");
    const int early = marked_steps("on").front();
    EXPECT_TRUE(succeed("-y 1 -o on -x 440 --keep-best").says(fmt::format("model_{:08}", early)));
    EXPECT_EQ(marked_steps("on"), (Steps{early, 440}));

    succeed(kTinyRun + "-x 4 -v 2 -n 2 --keep-best -o off");
    EXPECT_FALSE(succeed("-y 1 -o off -x 40 -v 20 -n 20 --keep-best=0").says("The best validation"));
    EXPECT_TRUE(succeed("generate -g 1 -e off --step best").warns("step 40 "));
}

TEST_F(RunHealth, AValidationAfterItsStepsSaveCountsForTheBest) {
    succeed(kTinyRun + "-x 4 -v 2 --keep-best -o run");
    succeed("-y 1 -o run -x 6 -v 2 -l 0");
    ASSERT_TRUE(succeed("generate -g 1 -e run").warns("--step best takes it"));
    put("run/metrics.jsonl", contents("run/metrics.jsonl") + R"({"step":6,"val_loss":0.5})" + "\n");
    EXPECT_FALSE(succeed("generate -g 1 -e run").warns("--step best takes it"));
    EXPECT_TRUE(succeed("generate -g 1 -e run --step best").warns("step 6 "));
}

TEST_F(RunHealth, OtherValidationDeletesNeitherTheBestNorTheLastGoodCheckpoint) {
    for (const std::string saving : {"-n 20", "--keep-best"}) {
        fs::remove_all(at("run"));
        succeed(overfitting_run() + "-nk 1 -o run " + saving);
        const int64_t early = marked_steps("run").front();
        ASSERT_LT(early, 400);
        EXPECT_TRUE(succeed("-y 1 -o run -x 440 -m 1").says(fmt::format("note: step {}, the ", early)));
        succeed("-y 1 -o run -x 480");
        EXPECT_EQ(marked_steps("run").front(), early);
        EXPECT_FALSE(succeed(kTinyRun + "-x 1 -o run").warns("--base"));
    }
}

TEST_F(RunHealth, DamageAfterAChangeOfTheProbeIsRememberedByLaterResumes) {
    succeed(kTinyRun + "-x 60 -n 20 -nk 1 -m 0 -o run");
    succeed("-y 1 -o run -x 80 -l 0.3 --seed 7");
    ASSERT_EQ(marked_steps("run"), (Steps{60, 80}));
    succeed("-y 1 -o run -x 81 -l 0");
    EXPECT_EQ(marked_steps("run"), (Steps{60, 81}));
}

TEST_F(RunHealth, DamageIsSeenAcrossAChangeOfValidation) {
    succeed(kTinyRun + "-x 60 -n 2 -v 2 -nk 1 -m 2 -o run");
    const Outcome outcome = succeed("-y 1 -o run -x 80 -l 0.3 -b 2");
    EXPECT_TRUE(outcome.warns("well above that of earlier checkpoints") && outcome.warns("step 60"))
        << outcome;
    EXPECT_EQ(marked_steps("run"), (Steps{60, 80}));
}

TEST_F(RunHealth, DamageShortOfDivergenceKeepsTheCheckpointBeforeIt) {
    succeed(kTinyRun + "-x 60 -n 2 -nk 1 -m 0 -o run");
    const Outcome outcome = succeed("-y 1 -o run -x 80 -l 0.3");
    EXPECT_TRUE(outcome.warns("well above that of earlier checkpoints") && outcome.warns("step 60"))
        << outcome;
    EXPECT_EQ(marked_steps("run"), (Steps{60, 80}));
}

TEST_F(RunHealth, AnAdapterThatFallsBackToBlindGuessingWarns) {
    std::string text;
    for (int i = 0; i < 200; ++i) text += "the quick brown fox jumps over the lazy dog. ";
    put("fox.txt", text);
    succeed(kTinyModel + "--channels 32 -i fox.txt -x 20 -s 0 -o base");
    const std::string tune = "-e base -i fox.txt -x 10 --lora 4 -s 0 ";
    const Outcome outcome = succeed(tune + "-l 3e4");
    EXPECT_TRUE(outcome.warns("gradient has been 0") && outcome.warns("about that of blind guessing"))
        << outcome;
    expect_silent(tune + "-l 1e-3");
    EXPECT_FALSE(has_lost_its_lead(5.53, 5.56, 257)) << "a new model's noise";
}

TEST_F(RunHealth, HealthyRunsAreSilent) {
    expect_silent("-x 30 -b 4 -m 2 -s 0");
    expect_silent(
        "--recipe fast -e llama:d1 --tokenizer byte -i train.bin -j val.bin -t 16 -d 256 -x 30 -s 0 -n 10 -o "
        "recipe");
    expect_silent(overfitting_run() + "--keep-best -o overfit");
    expect_silent(kTinyRun + "-a 1 -x 150 -n 10 -nk 1 -o memorise");
    expect_silent(kTinyRun + "-l 0 -x 30 -n 1 -nk 1 -o still");
    EXPECT_EQ(marked_steps("memorise"), Steps{150});
    EXPECT_EQ(marked_steps("still"), Steps{30});
}

TEST_F(RunHealth, ASpikeThatRecoversIsSilentAndLeavesNoExtraCheckpoint) {
    Ids ids = letters(20000);
    std::fill_n(ids.begin() + TrainingOrder(std::ssize(ids), 32, 42).start_of(100), 33, 'A');
    put("spiky.bin", token_file(ids));
    const Outcome outcome = succeed(kTinyRun + "-i spiky.bin -b 1 -t 32 -x 200 -v 0 -n 1 -nk 1 -o run");
    ASSERT_GT(outcome.losses().at(100), divergence_limit(0, 257));
    EXPECT_FALSE(outcome.warns("diverg") || outcome.says("has risen")) << outcome;
    EXPECT_EQ(marked_steps("run"), Steps{200});
}

TEST_F(RunHealth, AWeightThatIsNotFiniteIsRefusedBeforeTheFirstStep) {
    succeed(kTinyRun + "-x 0 -o run");
    std::string model = contents("run/model_00000000.bin");
    put("nan.bin", model.replace(model.size() - sizeof(float), sizeof(float), raw_bytes(std::vector{NAN})));
    for (const std::string flags : {"", "-o full", "--lora 2", "--lora 2 -o adapter"})
        expect_refusal(kTinyRun + "-e nan.bin " + flags, {"not finite", "another model"});
}

TEST_F(RunHealth, AModelWhoseOutputIsNotFiniteFailsEvalAndGenerate) {
    succeed(kTinyRun + "-x 0 -o run");
    std::string model = contents("run/model_00000000.bin");
    // Finite weights, of the final norm and the blocks, whose sums overflow.
    put("huge.bin", model.replace(model.size() - 4000 * sizeof(float), 4000 * sizeof(float),
                                  raw_bytes(std::vector(4000, 3e38F))));
    put("choices.bin", header_bytes({20240522, 1, 1, 22}) +
                           raw_bytes(std::vector<uint16_t>{65535, 22, 0, 1, 2, 1, 97, 1, 98, 1, 99}));
    for (const std::string command : {"eval -j val.bin", "eval --choices choices.bin", "generate"}) {
        const Outcome outcome = run(command + " -e huge.bin --tokenizer byte");
        EXPECT_TRUE(outcome.status == 1 && outcome.warns("not finite")) << command << "\n" << outcome;
    }
}

TEST_F(RunHealth, TurningOnKeepBestSparesTheLastGoodCheckpoint) {
    // The first has no validation at its saves, and the second changes what is validated.
    for (const auto& [first, then] :
         {std::pair("-n 21", ""), {"-n 20", "-m 1"}, {"-n 20", "-m 0 --keep-best=0"}}) {
        fs::remove_all(at("run"));
        succeed(overfitting_run() + "-nk 1 -o run " + first);
        const int early = marked_steps("run").front();
        ASSERT_LT(early, 400);
        succeed(fmt::format("-y 1 -o run -x 440 --keep-best {}", then));
        EXPECT_EQ(marked_steps("run").front(), early) << first;
    }
}

TEST(LastGoodCheckpoint, RemembersALowestProbeWhoseCheckpointIsGone) {
    LastGoodCheckpoint last_good;
    for (const auto& [probe, is_good] : {std::pair(3.5, true), {3.9, false}, {3.4, true}}) {
        Health health = measured(9, probe, std::nullopt);
        health.lowest_probe = {1, 3.0, 1};
        EXPECT_EQ(last_good.offer(9, health), is_good) << probe;
    }
}

TEST_F(RunHealth, ARunThatValidatesWorseThanAtItsStartWarns) {
    train("base", "--channels 32 -x 100");
    put("few.bin", token_file(letters(60)));
    const std::string tune = "-e base -j val.bin -t 16 -l 1e-2 -s 0 -x 200 ";
    EXPECT_TRUE(succeed(tune + "-i few.bin").warns("the run ends with a validation loss"));
    EXPECT_TRUE(succeed(tune + "-i few.bin -v 100 --keep-best -o run").warns("no step reached"));
    EXPECT_FALSE(succeed(tune + "-i train.bin").warns("the run ends"));
}

TEST_F(RunHealth, ARuinedBranchNamesWhereItBegan) {
    succeed(kTinyRun + "-x 5 -o run");
    const Outcome outcome = run("--branch run -x 40 -l 1e6 -o twig");
    EXPECT_TRUE(outcome.status == 1 && outcome.warns("run --step 5.")) << outcome;
}

TEST_F(RunHealth, ABestCheckpointThatIsGoneNoLongerCounts) {
    run(kTinyRun + "-x 4 -v 2 --keep-best -o run");
    run("-y 1 -o run -x 6 -l 1");
    fs::remove(at("run/DONE_00000004"));
    const Outcome outcome = run("-y 1 -o run -x 7 -l 1e-9");
    EXPECT_TRUE(outcome.warns("step 4, is gone") && !outcome.says("model_00000004")) << outcome;
}

TEST_F(RunHealth, AnotherSeedAfterDamageSparesTheLastGoodCheckpoint) {
    succeed(kTinyRun + "-m 0 -x 200 -n 100 -o run");
    run("-y 1 -o run -x 204 -n 2 -l 0.15");
    EXPECT_TRUE(run("-y 1 -o run -x 210 -l 1e-5 --seed 1").warns("that of step 200"));
    run("-y 1 -o run -x 214 -nk 1");
    EXPECT_TRUE(exists("run/DONE_00000200"));
}

TEST_F(RunHealth, ABranchIsComparedWithWhereItBegan) {
    succeed(kTinyRun + "-x 200 -o run");
    const Outcome outcome = run("--branch run -x 210 -l 0.15 -o twig");
    EXPECT_TRUE(outcome.warns("of its start")) << outcome;
    EXPECT_TRUE(run("--branch run -x 210 -l 0.15 -v 5 --keep-best -o best").warns("no step reached"));
}

TEST_F(RunHealth, AChangeOfMeasureIsRememberedByAResumeThatDeletes) {
    succeed(kTinyRun + "-x 200 -o run");
    run("-y 1 -o run -x 210 -m 2 -l 0.15");
    run("-y 1 -o run -x 214 -nk 1");
    EXPECT_TRUE(exists("run/DONE_00000200"));

    succeed(kTinyRun + "-m 0 -x 200 -n 50 -o seed");
    run("-y 1 -o seed -x 201 -nk 1 --seed 5");
    const Health health = recorded_progress(at("seed"), 201, 257).value().health;
    EXPECT_EQ(health.lowest_probe.value().data, health.probe.value().data);
}

TEST_F(RunHealth, AKeepFileThatListsNoRunBlocksNoResume) {
    succeed(kTinyRun + "-x 4 -n 2 -o run");
    put("run/KEEP_00000004", "");
    put("run/" + state_name(4, 0, ".safetensors"), "damaged");
    EXPECT_TRUE(succeed("-y 1 -o run -x 6").says("from step 2"));
    const std::string own = put("KEEP", "my best");
    EXPECT_TRUE(add_to_keep_file(own, at("other")) && keep_file_lists_runs(own));
}

TEST_F(RunHealth, ADivergedRunWithoutValidationIsMarkedInTheReport) {
    EXPECT_EQ(run(kTinyRun + "-x 6 -m 0 -l 1e6 -o run").status, 1);
    succeed("report run -o page.html");
    EXPECT_TRUE(mentions(contents("page.html"), {"<small>diverged"}));
}

TEST_F(RunHealth, DivergenceAfterOverfittingNamesTheBestStep) {
    succeed(overfitting_run() + "--keep-best -o run");
    const Outcome outcome = run("-y 1 -o run -x 410 -l 1e6 -q 1");
    EXPECT_EQ(outcome.status, 1);
    EXPECT_TRUE(outcome.warns(
        fmt::format("The lowest validation loss is that of step {},", marked_steps("run").front())))
        << outcome;
}

TEST_F(RunHealth, AGradientThatExplodesBelowTheLimitWarns) {
    EXPECT_TRUE(
        run(kTinyRun + "-l 3e-4 -x 100 -m 0 --optimizer muon --muon-lr 100").warns("gradient has exploded"));
}

}  // namespace health_test
}  // namespace llmc
