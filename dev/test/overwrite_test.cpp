// No command destroys a file of the user's.
#include "dev/test/tool_support.h"
#include "llmc/checkpoint/run_folder.h"

namespace llmc::overwrite_test {

using Overwriting = ToolTest;

TEST_F(Overwriting, ALinkToStandardOutputIsNeverReplaced) {
    train("run");
    fs::create_symlink("/dev/fd/1", at("stdout"));
    expect_refusal("export -e run --format gguf -o stdout --replace", {"standard stream"});
    EXPECT_TRUE(fs::is_symlink(at("stdout")));
}

TEST_F(Overwriting, APrivateFileStaysPrivate) {
    constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
    put("a.txt", std::string(4000, 'a'));
    for (const auto& [command, file] : {std::pair("tokenize a.txt --tokenizer byte -o x", "x_train.bin"),
                                        {"train-tokenizer a.txt --vocab-size 260 -o t.json", "t.json"}}) {
        succeed(command);
        fs::permissions(at(file), kPrivate);
        succeed(command);
        EXPECT_EQ(fs::status(at(file)).permissions(), kPrivate) << file;
    }
}

TEST_F(Overwriting, AUsersLockFileStays) {
    put("out/.lock", "");
    expect_refusal(kTinyModel + "-i missing.txt -o out", {"missing.txt"});
    expect_refusal(kTinyRun + "-o out -t 64", {"64"});
    EXPECT_TRUE(exists("out/.lock"));
    put("a.txt", "some text");
    put("out/.x.lock", "mine");
    succeed("tokenize a.txt --tokenizer byte -o out/x");
    EXPECT_EQ(contents("out/.x.lock"), "mine");
}

TEST_F(Overwriting, ShardsOfTheOtherFormatKeepTheirTokenizer) {
    put("a.txt", "abcabcabcabc");
    succeed("tokenize a.txt --tokenizer char -o x");
    succeed("tokenize a.txt --tokenizer char -o x --format megatron");
    const std::string tokenizer = contents("x_tokenizer.json");
    expect_refusal("tokenize a.txt --tokenizer byte -o x", {"x_text_document.bin", "--replace"});
    EXPECT_EQ(contents("x_tokenizer.json"), tokenizer);
    succeed("tokenize a.txt --tokenizer byte -o x --replace");
}

TEST_F(Overwriting, AReportOverwritesOnlyAnEarlierReport) {
    train("run");
    put("index.html", "<p>mine");
    expect_refusal("report run -o index.html", {"index.html", "--replace"});
    EXPECT_EQ(contents("index.html"), "<p>mine");
    succeed("report run -o index.html --replace");
    succeed("report run -o index.html");
    put("log.html", contents("run/main.log"));
    expect_refusal("report log.html -o log.html --replace", {"input"});
}

TEST_F(Overwriting, AnInputOnStandardInputIsNeverOverwritten) {
    train("run", "-x 2");
    const std::string log = contents("run/main.log");
    for (const auto& [command, file] : {std::pair("train-tokenizer - -o t.json", "t.json"),
                                        {"report - -o m.html", "m.html"},
                                        {"tokenize - --tokenizer byte -o w", "w_train.bin"}}) {
        put(file, log);
        const Outcome outcome = shell(fmt::format("\"$0\" {} --replace < {}", command, file));
        EXPECT_TRUE(outcome.status == 2 && outcome.warns("both an input and an output")) << outcome;
        EXPECT_EQ(contents(file), log);
    }
}

TEST_F(Overwriting, AnOutputThatTheUserHasEditedNeedsReplace) {
    train("run", "-x 2");
    put("a.txt", "abc abc abd");
    const auto check = [&](const std::string& command, const std::string& file, const std::string& from,
                           const std::string& to) {
        succeed(command);
        succeed(command);
        std::string edited = contents(file);
        for (size_t at = 0; (at = edited.find(from, at)) != edited.npos; at += to.size())
            edited.replace(at, from.size(), to);
        put(file, edited);
        expect_refusal(command, {file, "--replace"});
        EXPECT_EQ(contents(file), edited);
        succeed(command + " --replace");
        EXPECT_NE(contents(file), edited);
    };
    check("train-tokenizer a.txt -o t_tokenizer.json", "t_tokenizer.json", "<|im_end|>", "<|stop|>");
    check("tokenize a.txt --tokenizer t_tokenizer.json -o w", "w_tokenizer.json", "<|im_end|>", "<|stop|>");
    check("report run -o page.html", "page.html", "Training loss", "My loss");
    std::string page = contents("page.html");
    page = page.substr(0, page.rfind("<!-- ")) + "</html>\n";
    put("page.html", page);
    expect_refusal("report run -o page.html", {"--replace"});
    put("page.html", page.erase(page.find(".samples {"), 2));  // as the first release wrote one
    succeed("report run -o page.html");
    expect_refusal("tokenize a.txt --tokenizer byte -o t", {"t_tokenizer.json", "--replace"});
}

TEST_F(Overwriting, AnOutputBelowADanglingLinkNamesIt) {
    train("run", "-x 1");
    put("a.txt", "abc abc");
    fs::create_symlink("gone", at("runs"));
    for (const std::string& command :
         {kTinyRun + "-o runs/a", std::string("tokenize a.txt --tokenizer byte -o runs/a"),
          std::string("report run -o runs/a.html")})
        expect_refusal(command, {"is a link to \"gone\""});
}

TEST_F(Overwriting, AnswersAreNotAppendedToTheirQuestions) {
    train("run", "-x 1");
    put("asked.txt", "a\n");
    const Outcome outcome =
        shell("ulimit -f 8; \"$0\" generate -e run --interactive -g 2 < asked.txt >> asked.txt");
    EXPECT_TRUE(outcome.status == 2 && outcome.warns("also where this command prints")) << outcome;
    EXPECT_EQ(contents("asked.txt"), "a\n");
}

TEST_F(Overwriting, AnotherProgramsLogThatMovesIsNamed) {
    put("run/main.log", "mine\n");
    EXPECT_TRUE(train("run", "-x 1").warns("main.log of another program"));
    EXPECT_EQ(contents("run/previous_1/main.log"), "mine\n");
    EXPECT_FALSE(train("run", "-x 1").warns("another program"));
}

TEST_F(Overwriting, ARunsFileStaysEvenWithReplace) {
    train("run", "-x 1");
    put("a.txt", "abc abc abd");
    const std::string tokenizer = contents("run/tokenizer.json");
    expect_refusal("train-tokenizer a.txt -o run/tokenizer.json --replace", {"training run"});
    EXPECT_EQ(contents("run/tokenizer.json"), tokenizer);
}

TEST_F(Overwriting, ALinkThatIsReplacedIsNamed) {
    train("run", "-x 1");
    put("old.html", "<p>mine");
    fs::create_symlink("old.html", at("latest.html"));
    EXPECT_TRUE(succeed("report run -o latest.html --replace").warns("\"old.html\" stays as it is"));
    EXPECT_EQ(contents("old.html"), "<p>mine");
}

TEST_F(Overwriting, APathThroughAMissingFolderHidesNoFile) {
    train("run", "-x 1");
    put("a.txt", "abc abc abd");
    for (const auto& [command, file] : {std::pair("export -e run --format gguf", "m.gguf"),
                                        {"train-tokenizer a.txt", "t.json"},
                                        {"report run", "r.html"}}) {
        put(file, "mine");
        expect_refusal(fmt::format("{} -o new/./deep/../../{}", command, file), {file});
        EXPECT_EQ(contents(file), "mine");
    }
    expect_refusal("report run -o ~/../page.html", {"$HOME"});
    succeed("report run -o new/../page.html");
    EXPECT_TRUE(exists("page.html"));
}

TEST_F(Overwriting, AnEmptyVariableDoesNotMakeAFlagTheOutput) {
    expect_refusal(kTinyRun + "-o --steps=2", {"-o needs a value"});
    EXPECT_TRUE(shell("\"$0\" -o '--val-data=my file'").warns("-o needs a value"));
}

TEST_F(Overwriting, ALinkedCopyOfARunResumesWithoutTouchingTheOriginalsLogs) {
    train("run", "-x 2");
    for (const char* copy : {"hard", "soft"}) fs::create_directory(at(copy));
    for (const std::string& name : names_in(at("run"))) {
        fs::create_hard_link(at("run/" + name), at("hard/" + name));
        fs::create_symlink(at("run/" + name), at("soft/" + name));
    }
    succeed("-y 1 -o run -x 6");
    const std::string before = contents("run/main.log") + contents("run/metrics.jsonl");
    for (const std::string copy : {"hard", "soft"}) {
        succeed("-y 1 -x 3 -o " + copy);
        EXPECT_NE(contents(copy + "/main.log").find("s:3 tel"), std::string::npos);
        EXPECT_EQ(contents("run/main.log") + contents("run/metrics.jsonl"), before) << copy;
    }
}

}  // namespace llmc::overwrite_test
