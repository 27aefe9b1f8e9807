// What befalls a long run: signals, kills, a full disk, a second writer and divergence.
#include "dev/test/trainer_support.h"
#include "llmc/core/signals.h"

namespace llmc {
namespace long_run_test {

const std::string kEndless = kTinyRun + "-x 10000000 -v 7 ";

class LongRun : public TrainerTest {};
class LongRunOnDevice : public EveryDeviceTest {};
LLMC_ON_EVERY_DEVICE(LongRunOnDevice);

TEST_P(LongRunOnDevice, AStopSignalSavesAndTheRunGoesOnWithTheSameBits) {
    for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGUSR2, SIGXCPU, SIGALRM}) {
        Process process = start(kEndless + device_flags + "-o run");
        ASSERT_TRUE(process.wait_for("step    5/"));
        process.send(signal);
        const Outcome stopped = process.finish();
        EXPECT_EQ(stopped.status, 128 + signal) << stopped;
        const auto step = static_cast<int>(stopped.losses().size());
        ASSERT_EQ(marked_steps("run"), std::vector{step});

        const std::string end = fmt::format(" -x {}", step + 5);
        succeed("-y 1 -o run" + end);
        succeed(kEndless + device_flags + "-o whole" + end);
        const std::string model = fmt::format("/model_{:08}.bin", step + 5);
        EXPECT_TRUE(same_file("run" + model, "whole" + model));
        EXPECT_TRUE(same_file("run/main.log", "whole/main.log"));
    }
}

TEST(SignalRequests, OnlyALaterInterruptEndsTheProcess) {
    const auto interrupt_three_times = [] {
        const SignalRequests signals;
        std::raise(SIGINT);
        std::raise(SIGINT);
        std::fprintf(stderr, "asked to stop by %d", SignalRequests::stop_signal());
        std::this_thread::sleep_for(std::chrono::milliseconds(600));
        std::raise(SIGINT);
    };
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    EXPECT_EXIT(interrupt_three_times(), testing::KilledBySignal(SIGINT), "asked to stop by 2");
}

TEST_P(LongRunOnDevice, ARunMovesBetweenDevicesAndPrecisions) {
    const Outcome whole = succeed(kTinyRun + device_flags + "-x 12 -o whole");
    const std::string device = trainer;
    succeed(kTinyRun + device_flags + "-x 4 -o run");
    trainer = "train_gpt2";
    succeed("-y 1 -o run -x 8");
    trainer = device;
    const std::vector<double> losses = whole.losses();
    expect_near(succeed("-y 1 -o run -x 12" + device_flags).losses(), {losses.begin() + 8, losses.end()},
                tolerance());
}

TEST_F(LongRun, ASignalDoesNotWaitForALongValidationOrSample) {
    put("long.bin", token_file(letters(3000000)));
    Process validating = start(kEndless + "-j long.bin -m -1 -o run");
    ASSERT_TRUE(validating.wait_until([&] { return exists("run/main.log"); }));
    validating.send(SIGTERM);
    EXPECT_TRUE(validating.finish().val_losses().empty());
    EXPECT_EQ(succeed("-y 1 -o run -m 1 -x 1").val_losses().size(), 2);

    Process sampling = start(kEndless + "-s 3 -g 1000000 -o run");
    ASSERT_TRUE(sampling.wait_for("generating:"));
    sampling.send(SIGTERM);
    EXPECT_EQ(sampling.finish().status, 128 + SIGTERM);
    EXPECT_EQ(marked_steps("run"), std::vector{3});
}

TEST_F(LongRun, Sigusr1SavesAndTrainsOn) {
    Process process = start(kEndless + "-o run");
    ASSERT_TRUE(process.wait_for("step    5/"));
    process.send(SIGUSR1);
    ASSERT_TRUE(process.wait_for("Writing checkpoint at step "));
    const int saved = static_cast<int>(Outcome{.out = contents(".log1.out")}.numbers_after("at step ").at(0));
    ASSERT_TRUE(process.wait_for(fmt::format("step {:4}/", saved + 3)));
    process.send(SIGTERM);
    const auto last = static_cast<int>(process.finish().losses().size());
    EXPECT_EQ(marked_steps("run"), (std::vector{saved, last}));
}

TEST_F(LongRun, SavesFollowAFolderThatIsRenamed) {
    Process process = start(kEndless + "-o run");
    ASSERT_TRUE(process.wait_for("step    5/"));
    fs::rename(at("run"), at("renamed"));
    succeed(kTinyRun + "-x 2 -o run");
    process.send(SIGTERM);
    const Outcome outcome = process.finish();
    EXPECT_TRUE(outcome.status == 128 + SIGTERM && outcome.warns("has moved to")) << outcome;
    EXPECT_EQ(marked_steps("renamed"), std::vector{static_cast<int>(outcome.losses().size())});
    EXPECT_EQ(marked_steps("run"), std::vector{2});
}

TEST_F(LongRun, ASaveMakesADeletedFolderAgain) {
    Process process = start(kEndless + "-o run");
    ASSERT_TRUE(process.wait_for("step    5/"));
    fs::remove_all(at("run"));
    process.send(SIGTERM);
    const Outcome outcome = process.finish();
    EXPECT_TRUE(outcome.status == 128 + SIGTERM && outcome.warns("was deleted")) << outcome;
    EXPECT_TRUE(exists("run/main.log") && exists("run/settings.json"));
    const size_t last = outcome.losses().size();
    EXPECT_TRUE(succeed(fmt::format("-y 1 -o run -x {}", last + 1)).says(fmt::format("from step {}", last)));
}

// With -n 1 a save is nearly always in progress. LLMC_KILLS sets how many kills there are.
TEST_F(LongRun, KillsAtRandomMomentsLoseNothing) {
    const std::string flags = kTinyRun + "-x 70 -n 1 -nk 2 -v 5 -q 0.1 -y 1 ";
    succeed(flags + "-n 0 -o whole");
    const int wanted = environment("LLMC_KILLS").empty() ? 15 : std::stoi(environment("LLMC_KILLS"));
    int kills = 0;
    for (uint64_t attempt = 0; kills < wanted; fs::remove_all(at("run"))) {
        for (Outcome outcome; outcome.status != 0; ++attempt) {
            Process process = start(flags + "-o run");
            if (kills < wanted) {
                // Now and then the kill comes during the start, and otherwise after a save has begun.
                if (attempt % 4 != 0) process.wait_for("Writing checkpoint");
                std::this_thread::sleep_for(std::chrono::microseconds(random_bits(7, attempt) % 30000));
                process.send(SIGKILL);
            }
            outcome = process.finish();
            ASSERT_TRUE(outcome.status == 0 || outcome.status == -SIGKILL) << outcome;
            kills += outcome.status == -SIGKILL ? 1 : 0;
        }
        EXPECT_TRUE(same_file("run/model_00000070.bin", "whole/model_00000070.bin"));
        EXPECT_TRUE(same_file("run/main.log", "whole/main.log"));
        EXPECT_FALSE(exists("run/previous_1"));
    }
}

TEST_F(LongRun, ASaveMovesAsideAFileThatTookItsNameSinceTheStart) {
    Process process = start(kEndless + "-o run");
    ASSERT_TRUE(process.wait_for("step    2/"));
    process.send(SIGSTOP);
    // The step that it will save is at most a few after the last in its log.
    const std::string log = contents("run/main.log");
    const int logged = std::stoi(log.substr(log.rfind("s:") + 2));
    for (int step = logged; step < logged + 100; ++step) put("run/" + model_name(step, ".bin"), "mine");
    process.send(SIGTERM);
    process.send(SIGCONT);
    EXPECT_TRUE(process.finish().warns("run/previous_1"));
    EXPECT_EQ(contents("run/previous_1/" + model_name(marked_steps("run").at(0), ".bin")), "mine");
}

TEST_F(LongRun, ASecondRunOnTheFolderIsRefused) {
    Process first = start(kEndless + "-o run");
    ASSERT_TRUE(first.wait_for("step    1/"));
    expect_refusal(kTinyRun + "-o run", {"another run"});
    expect_refusal("-y 1 -o ./run/", {"another run"});
}

TEST_F(LongRun, AnUnwritableFolderIsRefusedAtTheStart) {
    expect_refusal(kTinyRun + "-o train.bin/run", {"train.bin/run", "writable"});
    expect_refusal(kTinyRun + "-o train.bin", {"train.bin", "writable"});
}

TEST_F(LongRun, TheUsersFilesAreNoEarlierRun) {
    put("mine/settings.json", "{}");
    put("mine/settings.json.new.tmp", "{}");
    put("mine/settings.json.123.tmp", "{");
    EXPECT_FALSE(succeed(kTinyRun + "-x 1 -o mine").says("earlier run"));
    EXPECT_TRUE(succeed(kTinyRun + "-x 1 -o mine").says("earlier run"));
    EXPECT_EQ(contents("mine/settings.json"), "{}");
    EXPECT_TRUE(exists("mine/settings.json.new.tmp"));
    EXPECT_FALSE(exists("mine/settings.json.123.tmp")) << "a killed run's";
    put("data/metrics.jsonl", R"({"text": "mine"})");
    expect_refusal(kTinyRun + "-i data/metrics.jsonl -o data", {"metrics.jsonl", "is an input"});
    put("study/settings.json", R"({"--schedule": "linear"})");
    expect_refusal(kTinyRun + "--config study -o study", {"settings.json", "is an input"});
}

TEST_F(LongRun, ARunThatNeverStartsLeavesNothing) {
    expect_refusal(kTinyRun + "-i lost.bin -o new/run", {"lost.bin"});
    EXPECT_FALSE(exists("new"));
    put("mine/notes.txt", "mine");
    expect_refusal(kTinyRun + "-i lost.bin -o mine", {"lost.bin"});
    EXPECT_EQ(names_in("mine"), std::vector<std::string>{"notes.txt"});
}

TEST_F(LongRun, WhatWouldStopTheLastSaveIsRefusedAtTheStart) {
    succeed(kTinyRun + "-x 4 -o run");
    const std::vector<std::string> names = names_in("run");
    const auto state_bytes = fs::file_size(at("run/state_00000004_00000.safetensors"));
    largest_file = state_bytes - 1;
    expect_refusal("-y 1 -o run -x 10", {"state_00000010_00000", "too large", "-o"});
    expect_refusal(kTinyRun + "-o run", {"could not be saved"});
    EXPECT_EQ(names_in("run"), names);
    largest_file = state_bytes * 5 / 4;
    succeed("-y 1 -o run -x 6");
    put("run/model_00000010.bin/notes.txt", "mine");
    expect_refusal("-y 1 -o run -x 10", {"model_00000010.bin", "folder"});
}

TEST_F(LongRun, MoreCheckpointsThanTheDiskHoldsAreWarnedOfAtTheStart) {
    const auto first_step = [&](const std::string& flags) {
        Process process = start(kTinyRun + "--channels 256 -m 0 -x 99999999 -n 2 -o run " + flags);
        EXPECT_TRUE(process.wait_for("step    1/"));
        process.send(SIGKILL);
        return process.finish();
    };
    EXPECT_TRUE(first_step("").warns("keeps 50000000 checkpoints"));
    EXPECT_FALSE(first_step("-nk 2").warns("checkpoints"));
}

TEST_F(LongRun, ADiskThatFillsUpLeavesOlderCheckpointsWhole) {
    LLMC_NEEDS_LINUX("prlimit");
    const auto fill_disk = [&](const std::string& flags) {
        Process process = start(kEndless + "--channels 128 -o run " + flags);
        EXPECT_TRUE(process.wait_for("step    5/"));
        process.limit_file_size(1 << 20);
        process.send(SIGUSR1);
        EXPECT_TRUE(process.wait_for_warning("is not saved"));
        process.send(SIGTERM);
        return process.finish();
    };
    const Outcome first = fill_disk("");
    EXPECT_TRUE(first.status == 1 && first.warns("could not be saved. It has no earlier checkpoint"))
        << first;
    succeed(kTinyRun + "--channels 128 -x 4 -y 1 -o run");
    const std::vector<std::string> names = run_files("run");
    const Outcome later = fill_disk("-y 1 -nk 1");
    EXPECT_TRUE(later.status == 1 && later.warns("The checkpoint of step 4 is whole")) << later;
    EXPECT_EQ(run_files("run"), names);
    EXPECT_TRUE(succeed("-y 1 -o run -x 6").says("from step 4"));
}

TEST_P(LongRunOnDevice, DivergenceFailsAndKeepsTheGoodCheckpoints) {
    for (const char* steps : {"5", "7", "100"}) {
        succeed(kTinyRun + device_flags + "-x 4 -n 1 -nk 2 -o run");
        const Outcome outcome = run(fmt::format("-y 1 -o run -l 1e30 -s 1 -x {}", steps));
        EXPECT_TRUE(outcome.status == 1 && outcome.warns("diverged") &&
                    outcome.warns("run/model_00000004.bin"))
            << outcome;
        EXPECT_LT(outcome.losses().size(), 12);
        EXPECT_EQ(marked_steps("run"), (std::vector{3, 4}));
        succeed("inspect run");
    }
    EXPECT_EQ(run(kTinyRun + device_flags + "-l 1e30 -x 1").status, 1);
}

TEST_F(LongRun, OneStepThatIsNotFiniteIsSkippedAndSuchAStateIsNeverSaved) {
    // An untied model whose embedding of 'A' has a NaN, and data with a single 'A'.
    succeed(kTinyRun + "--untied -x 0 -o first");
    std::string model = contents("first/model_00000000.safetensors");
    const size_t row = 8 + value_at<uint64_t>(model, 0) + size_t{'A'} * 16 * sizeof(float);
    put("model.safetensors", model.replace(row, sizeof(float), raw_bytes(std::vector{NAN})));
    Ids ids = letters(4000);
    ids[1000] = 'A';
    put("train.bin", token_file(ids));
    const Outcome outcome = succeed(kTinyRun + "-e model.safetensors");
    EXPECT_EQ(outcome.numbers_after("skipping update due to a non-finite").size(), 1) << outcome;
    EXPECT_LT(outcome.val_losses().back(), 2);
    EXPECT_TRUE(outcome.warns("model.safetensors has values that are not finite")) << outcome;

    expect_refusal(kTinyRun + "-e model.safetensors -x 2 -n 1 -o run", {"not finite", "never be saved"});
    EXPECT_FALSE(exists("run"));
    EXPECT_EQ(run("inspect model.safetensors").status, 2);
}

TEST_F(LongRun, ARunLeavesAloneAnotherThatTookItsDeletedFolder) {
    Process process = start(kEndless + "-nk 1 -o runs/a");
    ASSERT_TRUE(process.wait_for("step    5/"));
    fs::remove_all(at("runs"));
    succeed(kTinyRun + "-x 2 -o runs/a");
    process.send(SIGTERM);
    const Outcome outcome = process.finish();
    EXPECT_TRUE(outcome.warns("go to \"runs/a_1\"") && outcome.says("-y 1 -o runs/a_1")) << outcome;
    EXPECT_EQ(marked_steps("runs/a"), std::vector{2});
    EXPECT_EQ(marked_steps("runs/a_1").size(), 1);
}

TEST_F(LongRun, SavesStayInTheFolderThatALinkLedTo) {
    for (const char* folder : {"first", "second"}) fs::create_directory(at(folder));
    fs::create_symlink("first", at("now"));
    Process process = start(kEndless + "-o now");
    ASSERT_TRUE(process.wait_for("step    5/"));
    fs::remove(at("now"));
    fs::create_symlink("second", at("now"));
    process.send(SIGTERM);
    process.finish();
    EXPECT_EQ(marked_steps("first").size(), 1);
    EXPECT_TRUE(marked_steps("second").empty());
}

TEST_F(LongRun, AnExtensionRepeatsTheLastValidationThatASignalCutShort) {
    put("long.bin", token_file(letters(400'000, 3)));
    Process process = start(kTinyRun + "-j long.bin -m -1 -x 25 -v 100 --keep-best -nk 1 -o run");
    ASSERT_TRUE(process.wait_for("step   25/"));
    process.send(SIGTERM);
    process.finish();
    run("-y 1 -o run -x 27 -l 1");
    EXPECT_EQ(marked_steps("run"), (std::vector{25, 27}));
    EXPECT_TRUE(contents("run/main.log").find("s:25 tel") != std::string::npos);
}

TEST_F(LongRun, ARunThatLostItsFolderWhileStartingLeavesTheNewOneAlone) {
    ASSERT_EQ(::mkfifo(at("slow.jinja").c_str(), 0600), 0);
    put("a.jsonl", R"({"prompt":"a","completion":"b"})");
    Process process = start(kTinyModel + "-i a.jsonl --chat-template slow.jinja --holdout 0 -s 0 -o run");
    {
        std::ofstream pipe(at("slow.jinja"));  // waits for the run to open it
        fs::remove_all(at("run"));
        succeed(kTinyRun + "-x 2 -o run");
        pipe << "{% for m in messages %}{{ m.content }}<|endoftext|>{% endfor %}";
    }
    EXPECT_TRUE(process.finish().warns("while the run was starting"));
    EXPECT_EQ(marked_steps("run"), std::vector{2});
}

TEST_F(LongRun, ARunLeavesAloneAnotherThatTookItsEmptiedFolder) {
    Process process = start(kEndless + "-nk 1 -o run");
    ASSERT_TRUE(process.wait_for("step    5/"));
    for (const std::string& name : names_in("run")) fs::remove(at("run/" + name));
    succeed(kTinyRun + "-x 2 -o run");
    process.send(SIGTERM);
    process.finish();
    EXPECT_EQ(marked_steps("run"), std::vector{2});
    EXPECT_EQ(marked_steps("run_1").size(), 1);
}

TEST_F(LongRun, ABestCheckpointThatIsDeletedIsNoLongerNamed) {
    Process process = start(kEndless + "-l 0 -v 1 -m 1 --keep-best -o run");
    ASSERT_TRUE(process.wait_until([&] { return exists("run/DONE_00000001"); }) &&
                process.wait_for("step    5/"));
    fs::remove(at("run/DONE_00000001"));
    process.send(SIGTERM);
    const Outcome outcome = process.finish();
    EXPECT_TRUE(outcome.warns("step 1, is gone") && !outcome.says("of run/model_00000001")) << outcome;
}

TEST_F(LongRun, ASaveSurvivesTheLossOfTheWorkingFolder) {
    fs::create_directory(at("work"));
    const std::string flags = kEndless + "--offline -i ../train.bin -j ../val.bin -o run";
    std::vector<std::string> words = split(flags, ' ');
    words.insert(words.begin(), trainer_path(trainer));
    Process process(words, at("work"), at("log"), RLIM_INFINITY);
    ASSERT_TRUE(process.wait_for("step    5/"));
    fs::remove_all(at("work"));
    process.send(SIGTERM);
    const Outcome outcome = process.finish();
    EXPECT_EQ(marked_steps("work/run").size(), 1) << outcome;
}

TEST_F(LongRun, AValidationShardThatChangesIsNamedAndABrokenOneLosesNoStep) {
    Process process = start(kEndless + "-v 1 -m 1 -o run");
    ASSERT_TRUE(process.wait_for("step    5/"));
    fs::last_write_time(at("val.bin"), fs::last_write_time(at("val.bin")) + std::chrono::seconds(1));
    ASSERT_TRUE(process.wait_for_warning("was written to"));
    std::fstream(at("val.bin")).seekp(1024) << std::string(500, '\xff');
    const Outcome outcome = process.finish();
    EXPECT_TRUE(outcome.status == 2 && outcome.warns("has the id")) << outcome;
    EXPECT_EQ(marked_steps("run"), std::vector{static_cast<int>(outcome.losses().size())});
}

}  // namespace long_run_test
}  // namespace llmc
