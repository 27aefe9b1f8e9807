// No flag or input is left out without a word.
#include "dev/test/tool_support.h"
#include "llmc/setup/open_model.h"

namespace llmc {
namespace notices_test {

using Notices = ToolTest;

TEST_F(Notices, EachTrainingFlagWithoutEffectIsNamed) {
    const std::string base = kTinyRun + "-x 2 ";
    EXPECT_FALSE(succeed(base + "-x 3 -u 1 -q 0.1 -k linear -n 1 -nk 1 -nm 1 -m 1 -v 1 -s 1 -g 2 -o run")
                     .says("note:"));
    for (const auto& [flags, words] : std::vector<std::pair<std::string, std::string>>{
             {"-k constant -u 5", "-u (--warmup) has no effect with -k constant"},
             {"-k constant -q 0.5", "-q (--final-fraction) has no effect with -k constant"},
             {"-k cosine", "-k (--schedule) has no effect while -q is 1"},
             {"-u 4", "rate ends at 5.00e-03 and never reaches -l"},
             {"-u 2 -q 0", "-q (--final-fraction) has no effect because the warm-up"},
             {"-x 0", "-l (--learning-rate) has no effect with -x 0"},
             {"-sl 3", "-sl (--skip-loss-z) has no effect in the first 128"},
             {"-sg 12 -x 129", "-sg (--skip-grad-z) has no effect because no z-score"},
             {"-a 1", "-i (--train-data) has no effect with -a 1"},
             {"-m 0", "-j (--val-data) has no effect"},
             {"-m 0 -v 5", "-v (--val-every) has no effect"},
             {"-g 9", "-g (--sample-tokens) has no effect with -s 0"},
             {"-n 1", "-n (--checkpoint-every) has no effect without a run folder"},
             {"-n 5 -o run", "-n (--checkpoint-every) has no effect in a run of 2 steps"},
             {"-nk 1 -o run", "-nk (--keep-last) has no effect without -n"},
             {"-n 1 -nm 2 -o run", "-nm (--keep-every) has no effect"},
             {"-n 2 -o run", "-n (--checkpoint-every) has no effect in a run of 2 steps"},
             {"-n 1 -nk 1 -nm 9 -o run", "-nm (--keep-every) has no effect in a run of 2 steps"},
             {"--keep-best -v 5 -o run", "--keep-best has no effect with -v 5"},
             {"-x 4 -n 2 -nk 1 -nm 3 -o run",
              "-nm (--keep-every) has no effect on the steps that -n 2 does not save"},
             {"--keep-best -v 0 -o run", "--keep-best has no effect with -v 0"},
             {"-z 1", "-z (--zero-stage) has no effect"},
             {"-z 1 --dry-run", "-z (--zero-stage) has no effect"},
             {"--reduce-precision bf16", "--reduce-precision has no effect"},
             {"-pf meeting", "-pf (--shared-folder) has no effect"},
             {"--mlp-chunk 4096", "--mlp-chunk has no effect beyond that of -r 3"},
             {"-f 1", "-f (--tf32) has no effect on the CPU"},
             {"-w 0", "-w (--master-weights) has no effect"},
             {"-ge 0", "-ge (--gelu-fusion) has no effect"}}) {
        const Outcome outcome = succeed(base + flags);
        EXPECT_TRUE(outcome.says(words)) << flags << "\n" << outcome;
    }
    EXPECT_TRUE(succeed("-x 0 -m 1 -b 1 -s 0 --split lines").says("no effect on the default data: --split"));
}

TEST_F(Notices, TheFileThatMakesAFolderOfTextConversationsIsNamed) {
    train("run", "-x 1");
    put("mixed/a.txt", std::string(4000, 'a'));
    put("mixed/c.jsonl", R"({"prompt": "a", "completion": "b"})");
    for (const std::string& command : {kTinyModel + "-x 1 -i", std::string("eval -e run -j"),
                                       std::string("tokenize --tokenizer byte -o shards")}) {
        const Outcome outcome = run(command + " mixed");
        const std::string all = outcome.out + outcome.err;
        EXPECT_TRUE(outcome.status == 2 && all.find("mixed/c.jsonl") != all.npos &&
                    all.find("\"mixed/*.txt\"") != all.npos)
            << outcome;
        succeed(command + " mixed/*.txt");
    }
}

TEST_F(Notices, ARateOfZeroLearnsNothing) {
    const std::string note = "nothing is learned";
    EXPECT_TRUE(succeed(kTinyRun + "-l 0 -x 2 -o run").says(note));
    EXPECT_TRUE(succeed("-y 1 -o run -x 3").says(note));
    EXPECT_FALSE(succeed("-y 1 -o run -x 4 -l 1e-3").says(note));
    EXPECT_FALSE(succeed(kTinyRun + "-l 0 -x 0").says(note));
    for (const std::string flag : {"--muon-lr", "--muon-output-factor", "--embedding-lr", "--final-norm-lr"})
        EXPECT_TRUE(succeed(kTinyRun + "-x 1 --optimizer muon " + flag + " 0").says(flag + " is 0")) << flag;
}

TEST_F(Notices, ADryRunNotesTheTextAsARunDoes) {
    put("books/a.txt", R"({"text": "a"})"
                       "\n"
                       R"({"text": "b"})"
                       "\n" +
                           std::string(4000, 'a'));
    put("books/.hidden", "a");
    put("books/a.txt~", "a");
    for (const char* flags : {"--dry-run", "-x 1"}) {
        const Outcome outcome = succeed(kTinyModel + "-i books " + flags);
        for (const char* note : {"looks like JSON Lines", "1 hidden file", "may be a copy of"}) {
            EXPECT_TRUE(outcome.says(note)) << note << outcome;
            EXPECT_EQ(outcome.out.find(note), outcome.out.rfind(note)) << note << outcome;
        }
    }
}

TEST_F(Notices, APipedPromptThatIsNotReadIsNamed) {
    train("run", "-x 1");
    const std::string generate = "\"$0\" generate -e run -g 1 ", note = "standard input is not read";
    EXPECT_TRUE(shell("echo abc | " + generate).warns(note));
    EXPECT_TRUE(shell(generate + "< run/main.log").warns(note));
    for (const char* rest : {"--interactive", "--prompt a", "< /dev/null"}) {
        const Outcome outcome = shell("echo abc | " + generate + rest);
        EXPECT_TRUE(outcome.status == 0 && !outcome.warns(note)) << rest << outcome;
    }
}

TEST_F(Notices, EvalAndGenerateNameTheirsOnStandardError) {
    train("run");
    put("choices.bin", header_bytes({20240522, 1, 1, 22}) +
                           raw_bytes(std::vector<uint16_t>{65535, 22, 0, 1, 2, 1, 97, 1, 98, 1, 99}));
    for (const auto& [flags, words] : std::vector<std::pair<std::string, std::string>>{
             {"generate --temperature 0 --top-p 0.5", "--top-p has no effect"},
             {"generate --top-k 1 --seed 3", "--seed has no effect"},
             {"generate --top-k 257", "--top-k has no effect on a model of only 257 tokens"},
             {"generate -f 0", "-f (--tf32) has no effect"},
             {"generate --prompt a --prompt b", "--prompt a is left out"},
             {"eval --choices choices.bin --val-tokens 5", "--val-tokens has no effect without -j"},
             {"eval --choices choices.bin --keep-cr", "--keep-cr has no effect without -j"},
             {"eval -j train.bin -j val.bin", "-j train.bin is left out"}}) {
        const Outcome outcome = succeed(flags + " -e run");
        EXPECT_TRUE(outcome.warns(words) && !outcome.says("note:")) << flags << "\n" << outcome;
    }
}

TEST_F(Notices, OutputThatIsLostIsAFailure) {
    LLMC_NEEDS_LINUX("/dev/full");
    train("run");
    for (const std::string& command : std::vector<std::string>{
             "eval -e run -j val.bin --json", "inspect run", "generate -e run -g 1000000000", "report run",
             "--help", "--version", kTinyRun + "-x 2 -o saved"}) {
        const Outcome outcome = shell(fmt::format("exec \"$0\" {} >/dev/full", command));
        EXPECT_TRUE(outcome.status == 1 && outcome.warns("standard output")) << command << "\n" << outcome;
    }
    EXPECT_EQ(marked_steps("saved"), std::vector{2});
}

TEST_F(Notices, CtrlCIsAnsweredThoughTheOutputIsLost) {
    LLMC_NEEDS_LINUX("/dev/full");
    const Outcome outcome =
        shell("\"$0\" " + kTinyRun +
              "-x 10000000 -o run > /dev/full & "
              "while kill -0 $! && [ ! -s run/main.log ]; do sleep 0.1; done; kill -INT $!; wait $!");
    EXPECT_TRUE(outcome.warns("Stopped by signal 2") && outcome.warns("-y 1 -o run")) << outcome;
}

TEST_F(Notices, LinesForAClosedStreamReachNoFile) {
    EXPECT_EQ(shell("exec \"$0\" " + kTinyRun + "-x 2 -o run <&- >&- 2>&-").status, 1);
    EXPECT_EQ(marked_steps("run"), std::vector{2});
    EXPECT_EQ(contents("run/.lock"), "");
    EXPECT_TRUE(contents("run/main.log").starts_with("s:0 "));
}

TEST_F(Notices, AnInputThatCannotBeReadIsNamed) {
    train("run");
    const Outcome prompts = shell("exec \"$0\" generate -e run --interactive <run");
    EXPECT_TRUE(prompts.status == 1 && prompts.warns("cannot read standard input")) << prompts;
    fs::create_symlink("loop", at("loop"));
    const Outcome paths = run("inspect loop run");
    EXPECT_TRUE(paths.status == 2 && paths.warns("loop: not found") && paths.says(": whole")) << paths;
}

TEST_F(Notices, AQuestionThatIsCutIsCounted) {
    train("run");
    const auto question = [](size_t letters) {
        return fmt::format(R"({{"ctx":"{}","endings":["b","c"],"label":0}})", std::string(letters, 'a')) +
               "\n";
    };
    put("choices.jsonl", question(31) + question(32));  // with an ending, 32 and 33 inputs
    EXPECT_TRUE(succeed("eval -e run --choices choices.jsonl").warns("1 of the 2 questions are longer"));
}

TEST_F(Notices, AFileInBothRolesIsNotedOnce) {
    put("a.csv", "q,a\n" + std::string(3000, 'a'));
    const Outcome outcome = succeed(kTinyModel + "-i a.csv -j a.csv -s 0 -m 1 -x 1");
    ASSERT_TRUE(outcome.says("read as plain text"));
    EXPECT_EQ(outcome.out.find("read as plain text"), outcome.out.rfind("read as plain text"));
}

TEST_F(Notices, ARunFromBeforeTablesKeepsItsCsvAsPlainText) {
    fs::copy("dev/test/data/run_format_1", at("run"));
    const std::string text = "text\n" + read_file(at("run/text.txt"));
    put("a.csv", text);
    const Outcome outcome = succeed("-y 1 -x 5 -o run -i a.csv --holdout 0");
    EXPECT_TRUE(outcome.says(fmt::format("training data has {} tokens", text.size()))) << outcome;
    EXPECT_FALSE(outcome.says("--tables")) << outcome;

    fs::copy("dev/test/data/run_format_1", at("old"));
    const std::string again = "--config old -i a.csv --holdout 0 ";
    const std::vector<double> losses = succeed(again).losses();
    EXPECT_EQ(losses, succeed(again + "--tables 0").losses());
    EXPECT_NE(losses, succeed(again + "--tables 1").losses());
}

TEST_F(Notices, ARunThatSavesBesideItsDataFindsTheSameDataAgain) {
    put("text/a.jsonl", fmt::format(R"({{"text":"{}"}})", std::string(3000, 'a')));
    succeed("tokenize text/a.jsonl --tokenizer byte --holdout 0 -o shards/a");
    for (const auto& [folder, data] : {std::pair("text", "text/*"), {"shards", "shards"}}) {
        for (int start = 0; start < 2; ++start)  // The second moves the first aside.
            succeed(fmt::format("{}-i {} -s 0 -m 1 -x 1 -o {}", kTinyModel, data, folder));
        const Outcome resumed = succeed(fmt::format("-y 1 -x 2 -o {}", folder));
        EXPECT_TRUE(resumed.says("file(s) of a training run") && !resumed.says("training data has"))
            << resumed;
    }
    expect_refusal(kTinyRun + "-i text/a.jsonl -o text/a.jsonl", {"cannot be written"});
    train("run");
    expect_refusal(kTinyModel + "-i run", {"is a run folder", "-e"});
}

TEST_F(Notices, ReportsAndExportsBesideTheTextAreNotTrainedOn) {
    put("text/a.txt", std::string(3000, 'a'));
    put("text/mine.html", "<!DOCTYPE html>\n<h1>Training report</h1>\n");
    const std::vector<double> losses =
        succeed(kTinyModel + "-i text -x 1 -s 0 -m 1 -o run").numbers_after("val loss ");
    ASSERT_FALSE(losses.empty());
    succeed("report run -o text/report.html");
    succeed("export -e run --format hf -o text/hf");
    put("text/hf/additional_chat_templates/tools.jinja", "{{ tools }}");
    succeed("export -e run --format gguf -o text/model.gguf");
    for (const std::string data : {"text", "text/*"}) {
        const Outcome outcome = succeed(kTinyModel + "-x 1 -s 0 -m 1 -i " + data);
        EXPECT_TRUE(outcome.says("leaving out 1 report page(s)") && outcome.says("file(s) of a model"))
            << outcome;
        EXPECT_EQ(outcome.numbers_after("val loss "), losses);
    }
    expect_refusal(kTinyModel + "-i text/hf", {"holds no text files"});
    EXPECT_FALSE(succeed(kTinyModel + "-x 1 -s 0 -m 1 -i text/rep*").says("leaving out"));
}

TEST_F(Notices, ALogBesideTheTextIsNotTrainedOn) {
    put("text/a.txt", std::string(3000, 'a'));
    put("text/errors", "an earlier job's\n");
    const std::string run = kTinyModel + "-i text -s 0 -m 1 -y 1 ";
    for (const char* steps : {"1", "2"})
        EXPECT_EQ(shell(fmt::format("$0 {}-o run -x {} >> text/log 2>> text/errors", run, steps)).status, 0);
    EXPECT_NE(contents("text/log").find("leaving out 2 file(s) that this command prints to"),
              std::string::npos);
    succeed(run + "-i text/a.txt -o alone -x 2");
    EXPECT_TRUE(same_file("run/model_00000002.bin", "alone/model_00000002.bin"));
}

TEST_F(Notices, ALogThatAnotherProgramWritesIsNotTrainedOn) {
    put("text/a.txt", std::string(3000, 'a'));
    const std::string run = kTinyModel + "-s 0 -m 1 -y 1 -nk 1 ";
    for (const char* steps : {"1", "2"}) {
        const Outcome outcome =
            shell(fmt::format("$0 {}-i text -o run -x {} 2>&1 | tee text/train.log", run, steps));
        EXPECT_TRUE(outcome.says("The model is saved") && !outcome.says("changed")) << outcome;
    }
    const std::string log = succeed(run + "-i text/a.txt -o alone -x 2").out;
    EXPECT_TRUE(same_file("run/model_00000002.bin", "alone/model_00000002.bin"));

    const Outcome scored = shell("$0 eval -e run -j text 2>&1 | tee text/eval.log");
    EXPECT_TRUE(scored.says("leaving out 2 log(s)") && scored.says("tokens 3000")) << scored;

    put("text/slurm-6.out", "modules loaded\n0: | Parameter             | Value      |\n");
    put("text/slurm-7.out", "modules loaded\n");
    put("text/job.e5", "error: unknown flag\n");
    put("text/log.txt", "");
    put("text/ship.log", "calm sea\n");
    fs::last_write_time(at("text/ship.log"), fs::file_time_type::clock::now() - std::chrono::seconds(1));
    put("text/second.txt", log);
    set_variable("SLURM_JOB_ID", "7");
    const std::string tokenize = "tokenize --tokenizer byte -o x ";
    const Outcome outcome = succeed(tokenize + "text");
    for (const char* words : {"leaving out 6 log(s) of this program", "3 document(s)",
                              "second.txt\" is read as text, but looks like a log"})
        EXPECT_TRUE(outcome.says(words)) << words << outcome;
    for (const char* logs : {"text/train.log", "text/slurm-6*"})
        EXPECT_TRUE(succeed(tokenize + logs).says("1 document(s)")) << logs;
}

TEST_F(Notices, ALogDoesNotMakeShardsStale) {
    put("text/a.txt", std::string(3000, 'a'));
    put("text/tokenize.log", succeed("tokenize text --tokenizer byte -o text/x").out);
    fs::last_write_time(at("text/tokenize.log"), fs::file_time_type::clock::now() + std::chrono::hours(1));
    EXPECT_TRUE(succeed(kTinyModel + "-i text -x 1 -s 0 -m 1").says("leaving out 1 log(s)"));
}

TEST_F(Notices, EveryCountOfTokensTakesAnAmount) {
    put("a.txt", std::string(2999, 'a'));
    succeed("tokenize a.txt --tokenizer byte --holdout 1.1K --shard-tokens 1.5e3 -o x");
    EXPECT_EQ(TokenShard(at("x_val.bin")).size(), 1100);
    EXPECT_EQ(TokenShard(at("x_train_000001.bin")).size(), 1500);
    succeed("tokenize a.txt --tokenizer byte --holdout 25% -o quarter");
    EXPECT_EQ(TokenShard(at("quarter_val.bin")).size(), 750);
    expect_refusal("tokenize a.txt --holdout 100% -o all", {"--holdout", "percent"});
    succeed(kTinyModel + "-i a.txt -x 1 -s 0 --holdout 1k --val-tokens 0.32K -d 0.256K -g 1K -o run");
    const Json settings = read_json_file(at("run/settings.json"));
    for (const auto& [flag, value] : std::map<std::string, std::string>{{"--holdout", "1000"},
                                                                        {"--val-tokens", "320"},
                                                                        {"--step-tokens", "256"},
                                                                        {"--sample-tokens", "1000"}})
        EXPECT_EQ(settings.at(flag), value) << flag;
    const auto loss = [&](const std::string& count) {
        return Json::parse(succeed("eval -e run -j val.bin --json --val-tokens " + count).out).at("loss");
    };
    EXPECT_EQ(loss("0.1K"), loss("100"));
    EXPECT_NE(loss("0.1K"), loss("10M"));
    for (const std::string count : {"10MB", "1.5", "0K", "3B"})
        expect_refusal("tokenize a.txt -o y --shard-tokens " + count, {"--shard-tokens", count, "20M"});
}

TEST_F(Notices, OfARepeatedInputTheLastCountsAndTheOtherIsNamed) {
    const Outcome plain = succeed(kTinyRun + "-x 2 -i train.bin -l 1 -l 1e-2");
    EXPECT_EQ(plain.err, "");
    const Outcome repeated = succeed("-i a.txt -j b.txt " + kTinyRun + "-x 2");
    EXPECT_EQ(repeated.losses(), plain.losses());
    EXPECT_TRUE(repeated.warns("-i a.txt is left out") && repeated.warns("-j b.txt is left out") &&
                repeated.warns("--mix"))
        << repeated;
    EXPECT_TRUE(succeed(kTinyRun + "-x 1 --lora 2 --lora-targets c_fc --lora-targets c_attn")
                    .warns("--lora-targets c_fc is left out"));
    put("a.jsonl", R"({"title": "a title", "body": "a body"})");
    for (const std::string command :
         {"tokenize --tokenizer byte -o a", "train-tokenizer --vocab-size 260 -o a.json"})
        EXPECT_TRUE(
            succeed(command + " a.jsonl --field title --field body").warns("--field title is left out"));
}

TEST_F(Notices, TwoPipesDoNotOverlap) {
    const Outcome outcome = shell(
        R"(echo abc | { exec 3<&0; echo def | "$0" tokenize /dev/fd/3 /dev/fd/0 --tokenizer byte --holdout 0 -o x; })");
    EXPECT_TRUE(outcome.says("2 document(s)") && !outcome.says("overlap")) << outcome;
}

TEST_F(Notices, DataThatIsReadTwiceCannotComeFromStandardInput) {
    expect_refusal(kTinyModel + "-i -", {"standard input", "tokenize -"});
}

TEST_F(Notices, AGlobSaysWhatItDoesNotMatch) {
    train("run", "-x 1");
    for (const char* name : {"g/a.txt", "g/x/b.txt", "g/x/y/c.txt"}) put(name, std::string(2000, 'a'));
    put("q.jsonl", R"({"goal":"a","sol1":"b","sol2":"c","label":0})");
    const auto count = [&](const std::string& command, const std::string& words) {
        const Outcome outcome = succeed(command);
        return std::ranges::count_if(split(outcome.out + outcome.err, '\n'),
                                     [&](const std::string& line) { return line.find(words) != line.npos; });
    };
    const std::string training = kTinyModel + "-b 1 -x 1 -s 0 ";
    for (const std::string& command : std::vector<std::string>{
             "tokenize --tokenizer byte -o out ", "train-tokenizer -o t.json ", training + "-i ",
             training + "--dry-run -i ", "eval -e run -j ", "inspect "}) {
        EXPECT_EQ(count(command + "g/**/*.txt", "leaves out any files at other depths"), 1) << command;
        EXPECT_EQ(count(command + "g/{a,bb}.txt", "no file matches \"g/bb.txt\""), 1) << command;
        EXPECT_EQ(count(command + "g/{,*/,*/*/}*.txt", "no file matches"), 0) << command;
    }
    for (const std::string& command :
         std::vector<std::string>{training + "-i ", "eval -e run -j ", "inspect "})
        EXPECT_EQ(count(command + "{train,lost}.bin", "no file matches \"lost.bin\""), 1) << command;
    EXPECT_EQ(count("eval -e run --choices {q,r}.jsonl", "no file matches \"r.jsonl\""), 1);
    EXPECT_EQ(count("eval -e run -j g/{a,x/{b,d}}.txt", "no file matches \"g/x/d.txt\""), 1);
    EXPECT_EQ(count("eval -e run -j g/{a,*}.txt", "read more than once"), 1);
    EXPECT_EQ(count("eval -e run --choices {q,*}.jsonl", "read more than once"), 1);
    EXPECT_EQ(count("tokenize --tokenizer byte -o out g/{,*/,*/*/}*.txt", "3 document(s)"), 1);
    expect_refusal("tokenize --tokenizer byte -o out g/**/c.txt", {"no file matches", "one level"});
}

TEST_F(Notices, ATableWithAnotherEndingIsNotTakenForTextSilently) {
    const auto tokenize = [&](const std::string& name) {
        put(name, "text,id\nabc,1\nde,2\n");
        return run("tokenize --tokenizer byte --holdout 0 -o out " + name);
    };
    EXPECT_TRUE(tokenize("data.csv.bak").says("--input-format csv"));
    // The note comes also from a build that cannot read tables.
    const Outcome numbered = tokenize("data.csv.1");
    EXPECT_TRUE(numbered.says("\"data.csv.1\" is read as a table")) << numbered;
    EXPECT_EQ(numbered.out.find("read as a table"), numbered.out.rfind("read as a table"));
    EXPECT_FALSE(numbered.says("1 document(s)"));
}

TEST_F(Notices, AFileOfQuestionsPastItsLimitIsRefusedUnread) {
    train("run", "-x 1");
    fs::resize_file(put("q.jsonl", "{not a question\n"), 256 * kMiB + 1);
    expect_refusal("eval -e run --choices q.jsonl", {"q.jsonl", "over 256 MiB"});
}

TEST_F(Notices, ABaseThatChangesIsNamedAtTheSave) {
    train("first", "-x 1");
    succeed("export -e first --format hf -o base");
    const std::string lora = "-e base --lora 2 -i train.bin -t 16 -b 2 -s 0 -o run ";
    EXPECT_FALSE(succeed(lora + "-x 1").warns("has changed"));
    Process process = start(lora + "-x 1000000");
    ASSERT_TRUE(process.wait_for("step    5/"));
    put("base/model.safetensors", "another");
    process.send(SIGTERM);
    EXPECT_TRUE(process.finish().warns("model.safetensors\" has changed"));
}

TEST_F(Notices, ShardsOfTwoTokenizersAreBothNamed) {
    put("a.txt", std::string(2000, 'a') + std::string(2000, 'b'));
    succeed("tokenize a.txt --tokenizer byte -o bytes");
    succeed("tokenize a.txt --tokenizer char -o chars");
    const std::string train =
        "--offline --layers 1 --channels 8 --heads 1 --context 16 -x 1 -s 0 -i chars_train.bin ";
    expect_refusal(train + "-j bytes_val.bin", {"chars_train.bin was made", "but bytes_val.bin by"});
    for (const char* name : {"chars_train.bin.meta", "bytes_val.bin.meta"}) fs::remove(at(name));
    EXPECT_TRUE(succeed(train).warns("chars_tokenizer.json"));
    const Outcome named = succeed(train + "--tokenizer bytes_tokenizer.json -j bytes_val.bin");
    EXPECT_TRUE(named.warns("chars_tokenizer.json") && !named.warns("bytes_tokenizer.json")) << named;
}

TEST_F(Notices, TheLostTokenizerOfShardsIsNamed) {
    put("a.txt", std::string(2000, 'a'));
    succeed("tokenize a.txt --tokenizer byte -o d/x");
    succeed("tokenize a.txt --tokenizer char -o other/x");
    Vocabulary gpt2_sized = byte_tokenizer().vocabulary();
    while (gpt2_sized.size() < kGpt2Vocab) gpt2_sized.tokens.push_back(fmt::format("t{}", gpt2_sized.size()));
    put("cache/hub/openai-community/gpt2/tokenizer.json", to_tokenizer_json(gpt2_sized));
    const std::string base = "--layers 1 --channels 8 --heads 1 --context 8 -b 1 -m 1 -i d/x_train.bin -x 1 ";
    EXPECT_FALSE(succeed("inspect d").warns("x_tokenizer.json"));
    fs::remove(at("d/x_tokenizer.json"));
    for (const std::string fault : {"is missing", "is no longer"}) {
        const std::string words = "\"d/x_tokenizer.json\" " + fault;
        for (const std::string& command :
             {base + "-s 0 -o run -y 0", base + "--dry-run", std::string("inspect d")}) {
            const Outcome outcome = succeed(command);
            EXPECT_TRUE(outcome.warns("warning: " + words) && outcome.warns("--tokenizer")) << outcome;
        }
        expect_refusal(base + "-s 1", {"error: " + words});
        EXPECT_FALSE(succeed(base + "-s 0 --tokenizer byte").warns("x_tokenizer.json"));
        put("d/x_tokenizer.json", contents("other/x_tokenizer.json"));
    }
    put("alone/model.bin", contents("run/model_00000001.bin"));
    for (const char* command :
         {"generate -e run", "generate -e alone/model.bin", "export -e run --format hf -o hf"})
        EXPECT_TRUE(succeed(command).warns("GPT-2's is assumed")) << command;
}

TEST_F(Notices, ATokenizerThatTheRunDidNotWriteIsNamed) {
    train("run", "-x 2");
    fs::remove(at("run/state_00000002_00000.safetensors"));
    const std::string command = "generate -e run/model_00000002.bin", words = "did not write";
    EXPECT_FALSE(succeed(command).warns(words));
    Vocabulary other = byte_tokenizer().vocabulary();
    std::swap(other.tokens['a'], other.tokens['b']);
    put("run/tokenizer.json", to_tokenizer_json(other));
    const Outcome outcome = succeed(command);
    EXPECT_TRUE(outcome.warns("run/tokenizer.json") && outcome.warns(words)) << outcome;
    fs::remove(at("run/.llmcpp_tokenizer"));  // as in an earlier version's run
    EXPECT_FALSE(succeed(command).warns(words));
}

using RunNotices = ToolTest;

TEST_F(RunNotices, AReportNamesTheRunsWhoseSettingsItLacks) {
    train("run", "-x 2");
    put("other/main.log", contents("run/main.log"));
    EXPECT_TRUE(succeed("report run other -o a.html").warns("settings of other are unknown"));
    EXPECT_NE(contents("a.html").find("Settings unknown for <b>other"), std::string::npos);
    EXPECT_EQ(succeed("report other --json").err, "");
}

TEST_F(RunNotices, AResumeKeepsWhatAUserAddedToTheLogs) {
    train("run", "-x 4 -n 2");
    fs::remove(at("run/DONE_00000004"));
    const std::string log = contents("run/main.log"), score = "{\"step\":1,\"bleu\":0.3}\n",
                      remark = "# crashed\n";
    put("run/metrics.jsonl", contents("run/metrics.jsonl") + score);
    put("run/main.log", log + remark);
    succeed("-y 1 -o run");
    EXPECT_TRUE(mentions(contents("run/metrics.jsonl"), {score}));
    std::string after = contents("run/main.log");
    EXPECT_EQ(after.erase(after.find(remark), remark.size()), log);
}

TEST_F(RunNotices, AReportMarksARunThatDivergedBeforeItsFirstSave) {
    std::string log;
    for (int step = 1; step <= UpdateGuard::kMaxNotFinite; ++step) {
        log += Json{{"step", step}, {"loss", 3}, {"grad_norm", nullptr}}.dump() + "\n";
        put("a.jsonl", log);
        EXPECT_EQ(succeed("report a.jsonl --json").warns("has diverged"), step == UpdateGuard::kMaxNotFinite);
    }
}

TEST_F(RunNotices, AReportSaysThatALogHoldsSeveralRuns) {
    train("run", "-x 2");
    EXPECT_FALSE(succeed("report run --json").warns("holds"));
    for (const std::string name : {"main.log", "metrics.jsonl"}) {
        put(name, contents("run/" + name) + contents("run/" + name));
        EXPECT_TRUE(succeed("report --json " + name).warns("holds 2 runs")) << name;
    }
}

TEST_F(RunNotices, AReportKeepsTheStepsThatPythonWroteAsNan) {
    put("a.jsonl", "{\"step\":1,\"loss\":3.0}\n{\"step\":2,\"loss\":NaN}\n");
    EXPECT_EQ(Json::parse(succeed("report a.jsonl --json").out)["runs"][0]["steps"], 2);
}

}  // namespace notices_test
}  // namespace llmc
