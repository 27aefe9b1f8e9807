// The program under a limit on memory, and when a signal ends it.
#include "dev/test/tokenize_support.h"
#include "dev/test/tool_support.h"
#include "llmc/checkpoint/run_folder.h"
#include "llmc/core/work_lock.h"

namespace llmc {
namespace process_test {

class Capped : public ToolTest {
protected:
    void SetUp() override {
        ToolTest::SetUp();
        LLMC_NEEDS_LINUX("ulimit -v");
        if (capped(500, "--version").status != 0) GTEST_SKIP() << "a sanitizer needs more address space";
    }

    Outcome capped(int mib, const std::string& arguments) {
        return shell(fmt::format("ulimit -s 8192; ulimit -v {}; exec \"$0\" {}", mib * 1024, arguments));
    }
};

TEST_F(Capped, ThreadsLeaveRoomForLongLines) {
    // A line for each thread would not fit.
    put("long.jsonl", fmt::format(R"({{"text":"a","unused":"{}"}})", std::string(33 * kMiB, 'a')) + "\n");
    const Outcome outcome =
        capped(500, "tokenize --tokenizer byte -o out --threads 1024 long.jsonl long.jsonl long.jsonl");
    EXPECT_TRUE(outcome.status == 0 && outcome.says("3 document(s)")) << outcome;
    EXPECT_TRUE(outcome.warns("using 3 thread(s), not 1024") && outcome.warns("--threads")) << outcome;
}

TEST_F(Capped, ShortQuestionsNeedNoMemoryForALongContext) {
    train("run", "-x 1 --context 131072");
    put("a.jsonl", R"({"goal":"a","sol1":"b","sol2":"c","label":0})");
    const Outcome outcome = capped(500, "eval -e run --choices a.jsonl");
    EXPECT_EQ(outcome.status, 0) << outcome;
}

TEST_F(Capped, OpenMpGetsNoMoreThreadsThanFit) {
    const std::string flags = kTinyRun + "-x 2 -m 1";
    const Outcome alone = succeed(flags);
    set_variable("OMP_NUM_THREADS", "500");
    const Outcome outcome = capped(500, flags);
    EXPECT_EQ(outcome.status, 0) << outcome;
    EXPECT_EQ(outcome.losses(), alone.losses());
#ifdef _OPENMP
    EXPECT_TRUE(outcome.warns("not 500") && outcome.warns("OMP_NUM_THREADS")) << outcome;
#endif
}

TEST_F(Capped, ARunThatFitsIsSavedAndResumes) {
    // It needs 424 MiB, its state file has 194 more, and its model 97, in either format.
    for (const std::string shape : {"", "--untied"}) {
        const std::string flags = kTinyRun + "--layers 8 --channels 512 -m 0 -b 1 -l 1e-5 -x 1 " + shape;
        const Outcome outcome = capped(500, flags + " -o run");
        EXPECT_EQ(outcome.status, 0) << outcome;
        EXPECT_TRUE(succeed("inspect run").says("step 1: whole"));
        succeed("--branch run -x 2 -o free");
        const Outcome resumed = capped(500, "-y 1 -o run -x 2");
        EXPECT_TRUE(resumed.status == 0 && resumed.losses().size() == 1) << resumed;
        const std::string model = model_name(2, shape.empty() ? ".bin" : ".safetensors");
        EXPECT_TRUE(same_file("run/" + model, "free/" + model));
        for (const char* folder : {"run", "free"}) fs::remove_all(at(folder));
    }
}

TEST_F(Capped, ARunWithNoRoomToSaveIsRefusedBeforeItsFirstStep) {
    // It needs 520 MiB, and saving its position embedding takes 256 more.
    const Outcome outcome = capped(790, kTinyRun + "--context 524288 --channels 64 -x 1 -m 0 -o run");
    EXPECT_TRUE(outcome.status == 2 && outcome.warns("could not be saved") && outcome.warns("ulimit -v"))
        << outcome;
    EXPECT_TRUE(outcome.losses().empty() && !exists("run")) << outcome;
}

TEST_F(Capped, AFieldThatIsNotUsedTakesNoMemory) {
    // As parsed values, these 8 MiB would take 200.
    put("lists.jsonl", R"({"text":"tide","unused":[)" + repeated("[],", 8 * kMiB / 3) + "NaN]}\n");
    const Outcome outcome = capped(150, "tokenize lists.jsonl --tokenizer byte -o out --threads 1");
    EXPECT_TRUE(outcome.status == 0 && outcome.says("1 document(s), 5 tokens")) << outcome;
}

TEST_F(Capped, BrokenJsonIsRefusedWithoutBeingQuoted) {
    const std::string text = "{\"text\":" + std::string(16 * kMiB, '\t') + "x}";
    put("tabs.jsonl", text);
    put("config.json", text);
    for (const char* command :
         {"tokenize tabs.jsonl --tokenizer byte -o out --threads 1", "inspect config.json"}) {
        const Outcome outcome = capped(250, command);
        EXPECT_TRUE(outcome.status == 2 && outcome.warns(std::to_string(text.size() - 1))) << outcome;
    }
}

using Signals = ToolTest;

using OutputFolders = ToolTest;

TEST_F(OutputFolders, EveryCommandMakesTheFolderOfItsOutput) {
    train("run", "-x 1");
    put("a.txt", "some text, some text");
    succeed("report run -o pages/run.html");
    succeed("train-tokenizer a.txt --vocab-size 260 -o tokenizers/a.json");
    EXPECT_TRUE(exists("pages/run.html") && exists("tokenizers/a.json"));
}

TEST_F(OutputFolders, APlaceThatIsNoLocalPathIsRefused) {
    train("run", "-x 1");
    put("a.txt", "some text, some text");
    for (const std::string& command : std::vector<std::string>{
             kTinyRun + "-x 1", "export -e run --format gguf", "export -e run --format hf", "report run",
             "tokenize a.txt --tokenizer byte", "train-tokenizer a.txt"}) {
        expect_refusal(command + " -o -", {"-o -", "standard output"});
        expect_refusal(command + " --output=~/a.json", {"~/a.json", "$HOME"});
        expect_refusal(command + " -o s3://bucket/a.html", {"s3://bucket", "local path"});
        expect_refusal(command + " -o hf:me/model", {"hf:me/model", "local path"});
    }
    for (const char* name : {"-", "-_train.bin", "~", "s3:", "hf:me"}) EXPECT_FALSE(exists(name)) << name;

    succeed("export -e run --format gguf -o ./-");
    EXPECT_TRUE(contents("-").starts_with("GGUF"));
    train("./~/run", "-x 1");
    succeed("-y 1 -x 2 --output=~/run");
    EXPECT_EQ(marked_steps("~/run"), (std::vector{1, 2}));
}

TEST_F(OutputFolders, AFailedExportLeavesNoFolder) {
    train("run", "-x 1");
    for (const std::string format : {"hf", "llmc"}) {
        EXPECT_EQ(shell("ulimit -f 2; \"$0\" export -e run -o new/model --format " + format).status, 1);
        EXPECT_FALSE(exists("new"));
    }
}

TEST_F(Signals, TokenizeLeavesOnlyTheEarlierShards) {
    put("a.txt", "an earlier text");
    succeed("tokenize a.txt --tokenizer byte -o out/x");
    const std::vector<std::string> names = names_in(at("out"));
    const std::string shard = contents("out/x_train.bin");
    // The pipe never ends, so the signal comes after some shards have been written.
    ASSERT_EQ(::mkfifo(at("pipe").c_str(), 0600), 0);
    for (const int signal : {SIGTERM, SIGHUP, SIGUSR1, SIGUSR2}) {
        const Descriptor pipe(::open(at("pipe").c_str(), O_RDWR | O_CLOEXEC));
        put("b.txt", std::string(kMiB, '\n'));
        Process process =
            start("tokenize b.txt pipe --tokenizer byte --holdout 0 --shard-tokens 100000 -o out/x");
        ASSERT_TRUE(process.wait_until([&] { return exists("out/.x.partial/x_train_000002.bin"); }));
        process.send(signal);
        EXPECT_EQ(process.finish().status, -signal);
        EXPECT_EQ(names_in(at("out")), names);
        EXPECT_EQ(contents("out/x_train.bin"), shard);
    }
}

using SignalsDeathTest = DataTest;

TEST_F(SignalsDeathTest, NoTemporaryFileOrLockIsLeft) {
    const auto interrupt = [&] {
        const WorkLock lock(at("out/model.bin"), ignore_notice);
        write_file(at("out/config.json"), "{}");
        const AtomicFile model(at("out/model.bin"));
        ::raise(SIGTERM);
    };
    EXPECT_EXIT(interrupt(), testing::KilledBySignal(SIGTERM), "");
    EXPECT_EQ(names_in(at("out")), std::vector<std::string>{"config.json"});
}

TEST_F(SignalsDeathTest, ARunThatHasNotStartedLeavesNoFolder) {
    const auto interrupt = [&](bool has_company) {
        const RunFolder folder(at("new/run"));
        if (has_company) put("new/notes.txt", "mine");
        ::raise(SIGTERM);
    };
    EXPECT_EXIT(interrupt(false), testing::KilledBySignal(SIGTERM), "");
    EXPECT_FALSE(fs::exists(at("new")));
    EXPECT_EXIT(interrupt(true), testing::KilledBySignal(SIGTERM), "");
    EXPECT_EQ(names_in(at("new")), std::vector<std::string>{"notes.txt"});
}

TEST_F(SignalsDeathTest, ASetOfFilesGetsItsNamesFirst) {
    const auto interrupt = [&] {
        AtomicFile model(at("model.bin"));
        const Leftover::Delay delay;
        ::raise(SIGTERM);
        model.commit();
    };
    EXPECT_EXIT(interrupt(), testing::KilledBySignal(SIGTERM), "");
    EXPECT_TRUE(fs::exists(at("model.bin")));
}

}  // namespace process_test
}  // namespace llmc
