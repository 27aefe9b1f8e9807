// Checkpoints through the real binary: exact resume, damage, rotation, and folders from elsewhere.
#include <nlohmann/json.hpp>

#include "dev/test/trainer_support.h"
#include "llmc/checkpoint/checkpoint.h"
#include "llmc/checkpoint/rotation.h"

namespace llmc {
namespace checkpoint_test {

using Steps = std::vector<int>;

class Checkpoints : public TrainerTest {
protected:
    // A copy of a run folder, as if the run had been killed some time after the checkpoint of `step`.
    void copy_up_to(const std::string& from, const std::string& to, int64_t step) const {
        fs::remove_all(at(to));
        fs::copy(at(from), at(to));
        for (const std::string& name : names_in(to)) {
            if (checkpoint_step(name) > step) fs::remove(at(to + "/" + name));
        }
    }

    // What llm.c would have saved in place of one of our checkpoints, with its state cut into `parts`.
    void write_as_llmc(const std::string& from, const std::string& to, int step, int ranks, int parts) const {
        const Checkpoint ours = open_checkpoint(at(from), step);
        const ParameterTable table(ours.model.spec);
        std::vector<ParameterRow> rows = table.rows();
        std::ranges::stable_sort(rows, {}, llmc_index);
        for (int rank = 0; rank < ranks; ++rank) {
            std::string bytes = header_bytes({20240527, 1, ranks, rank, 1, 1, 0, 0, 0, 0, step});
            for (const WeightSource& source : {ours.optimizer.m, ours.optimizer.v, ours.model.weights}) {
                for (const ParameterRow& row : rows) {
                    std::vector<float> values(row.size());
                    source(row, values);
                    const size_t slice = 4 * values.size() / parts;
                    bytes += raw_bytes(values).substr(rank % parts * slice, slice);
                }
            }
            // One shard of three samples, and the generator that shuffles them.
            bytes += raw_bytes(Ids{1, 0, 0, 3, 0, 2, 0, 1}) + std::string(2520, '\0');
            put(to + "/" + state_name(step, rank, ".bin"), bytes);
        }
        put(to + "/" + model_name(step, ".bin"), contents(from + "/" + model_name(step, ".bin")));
        put(to + "/" + mark_name(step), "");
    }

    // metrics.jsonl without its timings.
    std::vector<Json> events(const std::string& folder) const {
        std::vector<Json> result;
        for (const std::string& line : split(contents(folder + "/metrics.jsonl"), '\n')) {
            result.push_back(Json::parse(line));
            for (const char* key : {"ms", "tokens_per_s"}) result.back().erase(key);
        }
        return result;
    }
};

std::vector<double> from(const std::vector<double>& values, int first) {
    return {values.begin() + first, values.end()};
}

TEST_F(Checkpoints, ResumeGivesTheSameBitsAndLogsAcrossEpochs) {
    const Outcome whole = succeed(kTinyRun + "-x 320 -n 31 -v 31 -u 5 -q 0.1 -c 0.1 -sl 1.5 -o whole");
    ASSERT_TRUE(whole.says("skipping update")) << "the spike statistics must matter";
    for (const int step : {31, 62, 124, 279}) {
        copy_up_to("whole", "run", step);
        const Outcome resumed = succeed("-y 1 -o run");
        EXPECT_FALSE(resumed.says("note:")) << resumed;
        EXPECT_EQ(resumed.losses(), from(whole.losses(), step));
        for (const char* name : {"/model_00000320.bin", "/state_00000320_00000.safetensors", "/main.log"}) {
            EXPECT_TRUE(same_file(fmt::format("run{}", name), fmt::format("whole{}", name)));
        }
        EXPECT_EQ(events("run"), events("whole"));
    }
}

TEST_F(Checkpoints, AnotherMicroBatchGoesOnWithTheSameBatches) {
    const Outcome whole = succeed(kTinyRun + "--untied -x 12 -n 6 -o whole");
    for (const char* batch : {"-b 1", "-b 3", "-b 8", "-b auto"}) {
        copy_up_to("whole", "run", 6);
        expect_near(succeed(fmt::format("-y 1 -o run {}", batch)).losses(), from(whole.losses(), 6), 2e-5);
    }
}

TEST_F(Checkpoints, AnotherShapeIsRefusedAndAnotherRateIsNoted) {
    succeed(kTinyRun + "-x 4 -o run");
    const std::string log = contents("run/main.log");
    expect_refusal("-y 1 -o run -x 8 --layers 3", {"2 layers", "3 layers"});
    expect_refusal("-y 1 -o run -x 8 -e d12", {"2 layers", "12 layers"});
    put("text.txt", "abc");
    expect_refusal("-y 1 -o run -x 8 -i text.txt --tokenizer char", {"char", "byte"});
    EXPECT_EQ(contents("run/main.log"), log);
    put("more.bin", token_file(letters(5000)));
    const Outcome outcome = succeed("-y 1 -o run -x 8 -l 0.05 -i more.bin");
    EXPECT_TRUE(outcome.says("--learning-rate is now 0.05; it was 0.01") && outcome.says("it had 4000"))
        << outcome;
    EXPECT_EQ(outcome.numbers_after("| lr "), std::vector<double>(4, 0.05));
}

TEST_F(Checkpoints, AFinishedRunEndsAtOnceOrIsExtended) {
    succeed(kTinyRun + "-x 8 -o whole");
    succeed(kTinyRun + "-x 5 -o run");
    EXPECT_EQ(marked_steps("run"), Steps{5});
    fs::rename(at("train.bin"), at("away.bin"));
    EXPECT_EQ(split(succeed(kTinyRun + "-x 5 -y 1 -o run").out, '\n').size(), 1);
    fs::rename(at("away.bin"), at("train.bin"));
    succeed("-y 1 -o run -x 8");
    EXPECT_TRUE(same_file("run/model_00000008.bin", "whole/model_00000008.bin"));
}

TEST_F(Checkpoints, AnyDamageLeadsToAWarningAndTheCheckpointBefore) {
    succeed(kTinyRun + "-x 6 -n 2 -o whole");
    EXPECT_EQ(succeed("inspect whole").numbers_after(", step "), (std::vector<double>{6, 4, 2}));
    for (const std::string name :
         {"DONE_00000004", "model_00000004.bin", "state_00000004_00000.safetensors"}) {
        const std::string good = contents("whole/" + name);
        std::vector<std::optional<std::string>> versions = {std::nullopt, "", good.substr(0, good.size() - 1),
                                                            good + "\n"};
        for (const size_t place : {size_t{0}, size_t{20}, good.size() / 2, good.size() - 1}) {
            (*versions.emplace_back(good))[place] ^= 1;
        }
        for (const std::optional<std::string>& version : versions) {
            copy_up_to("whole", "run", 4);
            fs::remove(at("run/" + name));
            if (version) put("run/" + name, *version);
            const Outcome report = run("inspect run");
            EXPECT_TRUE(report.status == 2 && report.warns("step 4: NOT WHOLE") && report.warns(name))
                << report;
            const Outcome outcome = succeed("-y 1 -o run");
            EXPECT_TRUE(outcome.warns(name) && outcome.says("from step 2")) << outcome;
            EXPECT_TRUE(same_file("run/model_00000006.bin", "whole/model_00000006.bin"));
            EXPECT_TRUE(same_file("run/main.log", "whole/main.log"));
        }
    }
}

TEST_F(Checkpoints, AResumeMovesAsideWhatItWouldSaveOver) {
    succeed(kTinyRun + "-x 10 -n 5 -o run");
    const std::string model = contents("run/model_00000010.bin");
    fs::remove(at("run/" + state_name(10, 0, ".safetensors")));
    EXPECT_TRUE(succeed("-y 1 -o run -l 0.05").warns("run/previous_1"));
    EXPECT_EQ(contents("run/previous_1/model_00000010.bin"), model);
    for (const char* name : {"run/model_00000012.bin", "run/model_00000013.bin"}) put(name, "notes");
    EXPECT_TRUE(succeed("-y 1 -o run -x 12").warns("moved model_00000012.bin"));
    EXPECT_EQ(contents("run/previous_2/model_00000012.bin"), "notes");
    EXPECT_EQ(contents("run/model_00000013.bin"), "notes");
    // It looks like an unfinished save, but nothing shows that it is one.
    fs::remove(at("run/DONE_00000012"));
    succeed("-y 1 -o run -x 12");
    EXPECT_TRUE(same_file("run/previous_3/model_00000012.bin", "run/model_00000012.bin"));
}

TEST_F(Checkpoints, UnfinishedSavesDoNotPileUp) {
    succeed(kTinyRun + "-x 4 -n 2 -o whole");
    for (const int step : {2, 4}) {
        copy_up_to("whole", "run", step);
        fs::remove(at("run/" + mark_name(step)));
        RunFolder(at("run")).note_save(step);
        succeed("-y 1 -o run");
        EXPECT_EQ(run_files("run"), run_files("whole"));
    }
}

TEST_F(Checkpoints, RotationSparesAnotherModelOfTheSameStep) {
    succeed(kTinyRun + "-x 2 -nk 1 -o run");
    put("run/model_00000002.safetensors", "mine");
    succeed("-y 1 -o run -x 4");
    EXPECT_EQ(marked_steps("run"), Steps{4});
    EXPECT_EQ(contents("run/model_00000002.safetensors"), "mine");
}

TEST_F(Checkpoints, ACheckpointNeedsNoOtherFileOfItsFolder) {
    byte_tokenizer().save(at("bytes.json"));
    succeed(kTinyRun + "--tokenizer bytes.json -x 2 -o run");
    for (const char* name : {"bytes.json", "run/tokenizer.json", "run/main.log"}) fs::remove(at(name));
    put("run/settings.json", "{");
    const Outcome outcome = succeed("-y 1 -o run -x 3 -s 1");
    EXPECT_TRUE(!outcome.says("printed as ids") && outcome.warns("settings.json")) << outcome;
    EXPECT_EQ(contents("run/settings.json"), "{");
    EXPECT_TRUE(exists("run/tokenizer.json"));
}

TEST_F(Checkpoints, ARunIsNeverRestartedOverCheckpointsThatCannotBeRead) {
    succeed(kTinyRun + "-x 4 -n 2 -o run");
    write_mark(at("run"), {.version = kCheckpointVersion + 1, .step = 4});
    expect_refusal("-y 1 -o run", {"DONE_00000004", "newer"});
    for (const char* name : {"run/DONE_00000002", "run/DONE_00000004"}) put(name, "?");
    expect_refusal("-y 1 -o run", {"no checkpoint", "-y 0"});
    fs::resize_file(at("run/DONE_00000004"), kMaxMarkBytes + 1);
    EXPECT_TRUE(run("inspect run").warns("more than 16 MiB"));
}

TEST_F(Checkpoints, ARunWithNoCheckpointYetStartsAgainAsItself) {
    succeed(kTinyRun + "-x 4 -y 1 -o whole");
    copy_up_to("whole", "run", 0);
    put("run/model_00000004.bin.123.tmp", "half");
    succeed("-y 1 -o run");
    EXPECT_EQ(run_files("run"), run_files("whole"));
    EXPECT_TRUE(same_file("run/main.log", "whole/main.log"));
}

TEST_F(Checkpoints, RotationKeepsTheLastAndTheMajor) {
    succeed(kTinyRun + "-x 21 -n 2 -nk 2 -nm 8 -o run");
    EXPECT_EQ(marked_steps("run"), (Steps{8, 16, 20, 21}));
    EXPECT_EQ(checkpoint_files(at("run")).size(), 4);
}

TEST_F(Checkpoints, RotationSparesAModelThatWasReplaced) {
    succeed(kTinyRun + "-x 3 -n 1 -o run");
    fs::copy(at("run/model_00000003.bin"), at("mine.bin"));
    put("run/model_00000001.bin", contents("mine.bin"));
    put("run/model_00000002.bin", contents("run/model_00000002.bin"));
    EXPECT_TRUE(succeed("-y 1 -o run -x 5 -nk 1").warns("model_00000001.bin\" has changed"));
    EXPECT_EQ(marked_steps("run"), Steps{5});
    EXPECT_TRUE(same_file("run/model_00000001.bin", "mine.bin"));
    EXPECT_FALSE(exists("run/model_00000002.bin"));
}

// A save that listed the folder would make a run's time grow with the square of its checkpoints.
TEST_F(Checkpoints, RotationListsTheFolderOnlyOnce) {
    const RunFolder folder(at("run"));
    CheckpointRotation rotation(folder, {.keep_last = 1}, ".bin");
    const auto save = [&](int step) {
        std::vector<std::string> names = {mark_name(step), state_name(step, 0, ".safetensors")};
        for (const std::string& name : names) put("run/" + name, "");
        return names;
    };
    save(1);
    for (const int step : {2, 3}) {
        rotation.add(step, save(step), false);
        rotation.delete_older(step, step - 1, {});
    }
    EXPECT_EQ(marked_steps("run"), (Steps{1, 3}));
}

TEST_F(Checkpoints, KeepBestKeepsTheLowestValidationLoss) {
    // Validation on the alphabet backwards first gains from the training, and then suffers from it.
    Ids backwards = letters(500);
    std::ranges::reverse(backwards);
    put("val.bin", token_file(backwards));
    const std::vector<double> losses = succeed(kTinyRun + "-x 60 -v 3 --keep-best -o run").val_losses();
    const int best = 3 * static_cast<int>(std::ranges::min_element(losses) - losses.begin());
    ASSERT_TRUE(best > 3 && best < 60) << best;
    EXPECT_EQ(marked_steps("run"), (Steps{best, 60}));
    EXPECT_TRUE(succeed("-y 1 -o run -x 70 -n 2 -nk 1").says(model_name(best, ".bin")));
    EXPECT_EQ(marked_steps("run"), (Steps{best, 70}));
}

TEST_F(Checkpoints, KeepingTheBestLeavesAFallbackAndAFinishedRunsModel) {
    succeed(kTinyRun + "-x 12 -v 3 --keep-best -o run");
    EXPECT_EQ(marked_steps("run"), (Steps{9, 12}));
    succeed("-y 1 -o run -x 24");
    EXPECT_EQ(marked_steps("run"), (Steps{9, 12, 21, 24}));
    succeed(kTinyRun + "-x 12 -v 3 --keep-best -nk 3 -o three");
    EXPECT_EQ(marked_steps("three"), (Steps{6, 9, 12}));
}

TEST_F(Checkpoints, TheBestLossCountsAnewOnOtherValidationData) {
    succeed(kTinyRun + "-x 30 -v 30 --keep-best -o run");
    put("hard.bin", token_file(Ids(500, 7)));
    EXPECT_TRUE(succeed("-y 1 -o run -x 31 -j hard.bin").says("of run/model_00000031.bin"));
    EXPECT_EQ(marked_steps("run"), (Steps{30, 31}));
}

TEST_F(Checkpoints, AMistypedFolderIsRefusedAndNotCreated) {
    expect_refusal("-y 1 -o runs/typo", {"runs/typo", "no run"});
    EXPECT_FALSE(exists("runs"));
}

TEST_F(Checkpoints, ARunResumesFromAnyFolderWhateverItsFilesAreCalled) {
    // macOS allows only names in UTF-8.
    for (const std::string pattern : {"dir [x]/*.txt", platform::kIsLinux ? "caf\xe9.txt" : "café.txt"}) {
        put(pattern.starts_with("dir") ? "dir [x]/book.txt" : pattern, std::string(3000, 'a'));
        std::vector<std::string> words = split(kTinyModel + "-s 0 -x 1 -o run -i", ' ');
        words.push_back(pattern);
        EXPECT_EQ(start(words).finish().status, 0);
        EXPECT_EQ(succeed("-y 1 -o run -x 2").losses().size(), 1);
    }
}

// A step is saved before its sample is drawn, so a kill or a signal can fall between the two.
TEST_F(Checkpoints, ASampleThatWasInterruptedIsDrawnOnResuming) {
    succeed(kTinyRun + "-x 6 -n 2 -s 2 -g 8 -o whole");
    for (const int step : {2, 6}) {
        copy_up_to("whole", "run", step);
        const std::string log = contents("run/metrics.jsonl");
        put("run/metrics.jsonl",
            log.substr(0, log.find(fmt::format("{}{},\"sample\"", R"({"step":)", step)) + 20));
        succeed("-y 1 -o run");
        EXPECT_EQ(events("run"), events("whole"));
        EXPECT_TRUE(succeed("-y 1 -o run").says("has finished"));
    }
}

TEST_F(Checkpoints, ALengthThatTheRunIsPastIsSaidToHaveNoEffect) {
    succeed(kTinyRun + "-x 6 -n 2 -o run");
    EXPECT_TRUE(succeed("-y 1 -o run -x 4").says("4 steps has no effect, because the run is past it"));
    EXPECT_FALSE(succeed("-y 1 -o run -x 6").says("no effect"));
}

TEST_F(Checkpoints, ALengthInTokensCountsThoseTrainedInStepsOfAnotherSize) {
    succeed(kTinyRun + "--tokens 1280 -n 4 -o run");  // 20 steps of 64
    EXPECT_EQ(succeed("--branch run --step 4 -d 256 -o larger").losses().size(), 4);
    EXPECT_EQ(succeed("--branch run --step 16 -d 32 -b 2 --tokens 1280 -o smaller").losses().size(), 8);
    EXPECT_EQ(succeed("-y 1 -o run --tokens 2560 -d 256").losses().size(), 5);
    const Outcome again = succeed("-y 1 -o run --tokens 2560 -d 256");
    EXPECT_TRUE(again.says("has finished its 25 steps") && !again.says("no effect")) << again;
    succeed(kTinyRun + "--epochs 1 -o epochs");
    EXPECT_EQ(succeed("-y 1 -o epochs --epochs 2 -d 128").losses().size(), 31);
}

TEST_F(Checkpoints, AResumeSaysHowToNameDataThatHasMoved) {
    succeed(kTinyRun + "-x 1 -o run");
    fs::rename(at("train.bin"), at("moved.bin"));
    expect_refusal("-y 1 -o run -x 2", {"no file matches", "its new place with -i"});
    succeed("-y 1 -o run -x 2 -i moved.bin");
}

TEST_F(Checkpoints, ARunInsideItsTextFolderResumes) {
    put("books/one.txt", std::string(3000, 'a'));
    succeed(kTinyModel + "-i books -s 0 -x 2 -o books/run");
    EXPECT_FALSE(succeed("-y 1 -o books/run -x 4").says("Its order changes"));
    expect_refusal(kTinyModel + "-i books -o books", {"folder of the text"});
}

TEST_F(Checkpoints, TheLogsOfARunWithoutCheckpointsOutliveAnotherRun) {
    succeed(kTinyRun + "-x 3 -o run");
    const std::string log = contents("run/metrics.jsonl");
    const CheckpointFiles files = checkpoint_files(at("run"));
    for (const std::string& name : files.at(3)) fs::remove(at("run/" + name));
    succeed(kTinyRun + "-x 2 -y 1 -o run");
    EXPECT_EQ(contents("run/previous_1/metrics.jsonl"), log);
}

TEST_F(Checkpoints, ARunFromARuinedModelEndsWithAWarning) {
    EXPECT_EQ(run(kTinyRun + "-x 40 -l 1e6 -o ruined").status, 1);
    EXPECT_TRUE(succeed("-e ruined -i train.bin -t 16 -x 2 -s 0").warns("far above that of blind guessing"));
}

TEST_F(Checkpoints, AStrangersFilesInTheFolderAreNeitherLostNorBelieved) {
    put("run/settings.json", R"({"mine": 1})");
    EXPECT_TRUE(succeed(kTinyRun + "-x 2 -y 1 -o run").says("holds no checkpoint"));
    EXPECT_EQ(contents("run/settings.json"), R"({"mine": 1})");
    offline = false;  // a command must be the first word
    const std::string sample = succeed("generate -g 9 -e run").out;
    put("run/tokenizer.json", "{}");
    EXPECT_EQ(succeed("generate -g 9 -e run/model_00000002.bin").out, sample);
    EXPECT_TRUE(succeed("inspect run/metrics.jsonl").says("not checked"));
    const Outcome absent = run("inspect hf:owner/name run");
    EXPECT_TRUE(absent.status == 2 && absent.warns("not found") && !absent.warns("NOT WHOLE")) << absent;
    EXPECT_TRUE(absent.says(": whole")) << absent;
}

TEST_F(Checkpoints, ANewRunMovesTheOldOneAsideWhole) {
    succeed(kTinyRun + "-x 4 -n 2 -o run");
    put("run/notes.txt", "mine");
    expect_refusal(kTinyRun + "-o run -d 100", {"-d"});
    EXPECT_EQ(marked_steps("run"), (Steps{2, 4}));
    EXPECT_TRUE(succeed("-e run -i train.bin -x 3 -o run").says("use -y 1 -o run/previous_1."));
    EXPECT_EQ(marked_steps("run"), Steps{3});
    EXPECT_TRUE(exists("run/notes.txt"));
    EXPECT_TRUE(succeed("-y 1 -x 5 -o run/previous_1").says("from step 4"));

    // A move that was killed half way.
    fs::create_directory(at("run/previous.moving"));
    fs::rename(at("run/DONE_00000003"), at("run/previous.moving/DONE_00000003"));
    succeed(kTinyRun + "-x 1 -o run");
    EXPECT_TRUE(succeed("inspect run/previous_2").says("step 3: whole"));
}

TEST_F(Checkpoints, ANewRunMovesOnlyWhatTheOldOneWrote) {
    const std::string command = kTinyRun + "-x 1 -o run", events = "run/events.out.tfevents.1.host.2";
    succeed(kTinyRun + "-x 1 -o other");
    put("run/tokenizer.json", contents("other/tokenizer.json"));
    put(events, "mine");
    for (const char* flags : {" --tokenizer run/tokenizer.json", " --tokenizer run/tokenizer.json", ""})
        succeed(command + flags);
    EXPECT_TRUE(exists("run/tokenizer.json") && exists(events) && exists("run/previous_2/main.log"));
    EXPECT_FALSE(exists("run/previous_1/tokenizer.json") || exists("run/previous_2/tokenizer.json"));

    fs::remove(at("run/tokenizer.json"));
    for (int i = 0; i < 2; ++i) succeed(command);
    EXPECT_TRUE(exists("run/previous_4/tokenizer.json"));
    fs::remove(at("run/.llmcpp_tokenizer"));  // as in an earlier version's run
    succeed(command);
    EXPECT_TRUE(exists("run/previous_5/tokenizer.json"));
    const std::string edited = contents("run/tokenizer.json") + " ";
    put("run/tokenizer.json", edited);
    succeed(command);
    EXPECT_EQ(contents("run/tokenizer.json"), edited);
}

TEST_F(Checkpoints, LlmcsRunsGoOnAndTheirCheckpointsAreSpared) {
    const std::string flags = kTinyRun + "-a 1 -x 10 -n 2 -nk 1 -y 1 ";
    succeed(flags + "-nk 0 -o whole");
    for (const auto& [ranks, parts] : {std::pair{1, 1}, {2, 1}, {4, 4}}) {
        fs::remove_all(at("run"));
        write_as_llmc("whole", "run", 2, ranks, parts);
        write_as_llmc("whole", "run", 4, ranks, parts);
        expect_refusal("-y 1 -o run", {"llm.c", "original flags"});
        EXPECT_TRUE(succeed(flags + "-o run").says("order of the data changes"));
        EXPECT_TRUE(same_file("run/model_00000010.bin", "whole/model_00000010.bin"));
        EXPECT_EQ(marked_steps("run"), (Steps{2, 4, 10}));
    }
    copy_up_to("run", "cut", 4);
    fs::resize_file(at("cut/state_00000004_00003.bin"), 5000);
    EXPECT_TRUE(succeed(flags + "-o cut").says("from step 2"));
}

TEST_F(Checkpoints, StateInPiecesOfSeveralRanksResumesOnOne) {
    succeed(kTinyRun + "-x 6 -n 3 -o whole");
    copy_up_to("whole", "run", 3);
    const SafetensorsFile state(at("whole/" + state_name(3, 0, ".safetensors")));
    std::map<std::string, std::vector<float>> tensors;
    for (const auto& [name, tensor] : state.tensors()) {
        if (!tensor.is_float()) continue;
        tensor.read(tensors[name.substr(0, name.find('@'))] = std::vector<float>(tensor.shape.at(0)));
    }
    CheckpointMark mark{.step = 3, .files = {MarkedFile::of(at("run/model_00000003.bin"))}};
    for (int rank = 0; rank < 3; ++rank) {
        std::vector<StatePiece> pieces;
        for (const auto& [name, values] : tensors) {
            const int64_t first = std::ssize(values) * (2 - rank) / 3,
                          end = std::ssize(values) * (3 - rank) / 3;
            pieces.push_back(
                {name, first, end - first, [start = values.begin() + first](std::span<float> out) {
                     std::copy_n(start, out.size(), out.begin());
                 }});
        }
        const std::string path = at("run/" + state_name(3, rank, ".safetensors"));
        write_state_file(path, rank == 0 ? state.metadata() : Metadata(), {}, pieces);
        mark.files.push_back(MarkedFile::of(path));
        write_mark(at("run"), mark);
        EXPECT_EQ(run("inspect run").warns("lack part of"), rank < 2);
    }
    succeed("-y 1 -o run");
    EXPECT_TRUE(same_file("run/model_00000006.bin", "whole/model_00000006.bin"));
}

// Each folder was written by the version of its name, and is never written again. Its run went on to step 4
// with these losses. The adapter of version 2 lies on the model of version 1.
TEST_F(Checkpoints, EveryEarlierFormatStillResumes) {
    for (int version = 1; version <= kCheckpointVersion; ++version) {
        const std::string folder = fmt::format("format_{}", version);
        fs::copy("dev/test/data/run_" + folder, at(folder));
        EXPECT_TRUE(succeed("inspect " + folder).says("step 2: whole"));
        std::vector<double> losses;
        for (const Json& event : events(folder)) {
            if (event.contains("loss") && event["step"] > 2) losses.push_back(event["loss"]);
        }
        const std::string text = fmt::format(" -i {}/text.txt", folder);
        expect_near(succeed("-y 1 -o " + folder + text).losses(), losses, 1e-5);
    }
}

}  // namespace checkpoint_test
}  // namespace llmc
