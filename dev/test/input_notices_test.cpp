// Data that is reached or stored in an unusual way is read as the plain kind is, or a notice says how not.
#include "dev/test/tool_support.h"

namespace llmc::input_notices_test {

class InputNotices : public ToolTest {
protected:
    static std::string lines(int count = 300) {
        std::string text;
        for (int i = 0; i < count; ++i) text += fmt::format("line {} of the text\n", i);
        return text;
    }

    const std::string tokenize_ = "tokenize --tokenizer byte --holdout 0 ";
    const std::string train_ = kTinyModel + "-t 16 -x 1 -s 0 ";
};

TEST_F(InputNotices, ALinkedShardKeepsItsTokenizer) {
    put("a.txt", lines());
    succeed("tokenize a.txt --tokenizer char -o made/a");
    fs::create_symlink("made/a_train.bin", at("link.bin"));
    expect_refusal(train_ + "-i link.bin", {"char", "byte"});
}

TEST_F(InputNotices, AnotherProgramsIndexIsText) {
    put("tex/book.tex", lines());
    put("tex/book.idx", "\\indexentry{line}{1}\n");
    EXPECT_EQ(succeed(train_ + "-i tex").losses(), succeed(train_ + "-i tex/book.tex").losses());
}

TEST_F(InputNotices, ACacheAmongTheDataIsLeftOut) {
    put("work/a.txt", lines());
    set_variable("LLMC_CACHE", at("work/cache"));
    const std::vector<double> first = succeed(train_ + "-i work").losses();
    const Outcome again = succeed(train_ + "-i work");
    EXPECT_EQ(again.losses(), first);
}

TEST_F(InputNotices, ALongTextThatIsNewerThanItsShardsIsNamed) {
    put("set/a.txt", lines());
    fs::resize_file(at("set/a.txt"), 65 * kMiB);
    succeed(tokenize_ + "set/a.txt -o set/a");
    EXPECT_FALSE(succeed(train_ + "-m 1 -i set").says("is newer"));
    fs::last_write_time(at("set/a.txt"), fs::file_time_type::clock::now() + std::chrono::hours(1));
    EXPECT_TRUE(succeed(train_ + "-m 1 -i set").says("only its size and first 64 MiB"));
}

TEST_F(InputNotices, Utf8IsNoticedAfterALongStartInAscii) {
    for (const auto& [end, is_garbled] : {std::pair("café\n", true), {"caf\xE9\n", false}}) {
        put("a.txt", lines(10000) + end);
        EXPECT_EQ(succeed(tokenize_ + "a.txt --encoding latin1 -o a").says("looks like UTF-8"), is_garbled);
    }
}

TEST_F(InputNotices, APipedTableIsNamed) {
    put("a.csv", "id,text\n1,abc\n");
    EXPECT_TRUE(shell("cat a.csv | \"$0\" " + tokenize_ + "- -o a").says("looks like CSV"));
    EXPECT_FALSE(shell("echo 'Well, yes' | \"$0\" " + tokenize_ + "- -o a").says("looks like CSV"));
}

TEST_F(InputNotices, AFolderThatAGlobCannotReadIsNamed) {
    put("d/open/a.txt", lines());
    put("d/closed/b.txt", lines());
    fs::permissions(at("d/closed"), fs::perms::none);
    // Root reads any folder, unless it gives up that power.
    const std::string user = ::geteuid() == 0 ? "setpriv --bounding-set -all --inh-caps -all " : "";
    const bool is_closed = shell(user + "true && ! " + user + "ls d/closed").status == 0;
    const Outcome outcome = shell(user + "\"$0\" " + tokenize_ + "'d/*/*.txt' -o a");
    fs::permissions(at("d/closed"), fs::perms::owner_all);
    if (!is_closed) GTEST_SKIP() << "no folder can be closed to this user";
    EXPECT_TRUE(outcome.status == 0 && outcome.says("\"d/closed\" are left out")) << outcome;
}

TEST_F(InputNotices, AppendEodCountsOnShardsWhoseDocumentsAreMasked) {
    put("a.txt", lines());
    succeed(tokenize_ + "a.txt --split lines --append-eod -o a");
    const std::string flags = train_ + "-i a_train.bin --append-eod";
    EXPECT_TRUE(succeed(flags).says("no effect: --append-eod"));
    EXPECT_FALSE(succeed(flags + " --mask-documents").says("no effect"));
    EXPECT_TRUE(succeed(train_ + "-i a.txt --mask-documents").says("a file that is one document"));
    EXPECT_FALSE(succeed(train_ + "-i a.txt --mask-documents --split lines").says("no effect"));
}

TEST_F(InputNotices, AnIdleFlagIsNamedThoughOnlyAPartOfTheTextIsRead) {
    put("a.txt", lines(100'000));
    EXPECT_TRUE(succeed("train-tokenizer a.txt --field body --max-bytes 1k --vocab-size 300 -o t.json")
                    .says("--field has no effect"));
}

TEST_F(InputNotices, ShardsBelowATildeKeepTheirRoles) {
    put("a.txt", lines());
    succeed("tokenize a.txt --tokenizer byte -o home/web/a");
    set_variable("HOME", at("home"));
    EXPECT_EQ(succeed(train_ + "-i ~/web -j ~/web").val_losses(),
              succeed(train_ + "-i home/web -j home/web").val_losses());
}

TEST_F(InputNotices, AnEncodingWithoutABackslashIsRefusedForJson) {
    put("a.jsonl", R"({"text": "a\nb"})");
    expect_refusal(tokenize_ + "a.jsonl --encoding SHIFT_JIS -o a", {"CP932"});
}

TEST_F(InputNotices, ShardsBesideTheTextHideNoNoticeFromTrainTokenizer) {
    for (const std::string name : {"train", "test"}) put("set/" + name + ".txt", lines());
    succeed(tokenize_ + "set -o set/x");
    EXPECT_TRUE(succeed("train-tokenizer set --vocab-size 270 -o t.json").says("holds both"));
}

TEST_F(InputNotices, ShardsRememberWhereTheirEndTokensStand) {
    put("a.txt", lines());
    succeed(tokenize_ + "a.txt --split lines --append-eod -o a");
    succeed(tokenize_ + "a.txt --split lines -o b");
    const std::string flags = train_ + "--mask-documents ";
    EXPECT_EQ(succeed(flags + "-i a_train.bin -o run").losses(),
              succeed(flags + "-i a_train.bin --append-eod").losses());
    const std::string scoring = "-e run -j a_train.bin --mask-documents";
    EXPECT_EQ(evaluate(scoring)["loss"], evaluate(scoring + " --append-eod")["loss"]);
    EXPECT_TRUE(succeed(flags + "--mix a_train.bin=1,b_train.bin=1").warns("one token late"));
}

TEST_F(InputNotices, ATokenizerThatARunDidNotWriteAndUnusedHeldOutDataAreNamed) {
    put("a.txt", lines());
    succeed("train-tokenizer a.txt --vocab-size 270 -o run/tokenizer.json");
    EXPECT_TRUE(succeed(train_ + "-i a.txt -m 0 -o run").says("--holdout 0 trains on it"));
    EXPECT_TRUE(succeed("tokenize a.txt --tokenizer run -o x").warns("did not write"));
}

TEST_F(InputNotices, RecordsThatAreReadAsPlainTextAreNamed) {
    const std::string indented = "{\n  \"text\": \"abc\"\n}\n", table = "prompt,completion\na,b\n";
    for (const auto& [name, bytes, words] : {std::tuple("a.jl", indented, "jq -c"),
                                             {"records", indented, "jq -c"},
                                             {"a.csv?download=true", table, "--input-format csv"},
                                             {"export", table, "looks like CSV"}}) {
        put(name, bytes);
        EXPECT_TRUE(succeed(tokenize_ + name + " -o out").says(words)) << name;
    }
}

TEST_F(InputNotices, ADryRunNamesStaleShards) {
    put("set/a.txt", lines());
    succeed(tokenize_ + "set/a.txt -o set/a");
    fs::last_write_time(put("set/a.txt", lines(301)),
                        fs::file_time_type::clock::now() + std::chrono::hours(1));
    EXPECT_TRUE(succeed(train_ + "-i set --dry-run").warns("older than its text"));
}

TEST_F(InputNotices, AModelOfPicklesAmongTheDataIsLeftOut) {
    put("set/a.txt", lines());
    for (const std::string name : {"config.json", "pytorch_model.bin", "chat_template.jinja"})
        put("set/base/" + name, "{\n}\n");
    EXPECT_EQ(succeed(train_ + "-i set").losses(), succeed(train_ + "-i set/a.txt").losses());
}

TEST_F(InputNotices, ShardsOfSeveralSplitsAreNamed) {
    put("a.txt", lines());
    for (const char* prefix : {"set/train/a", "set/test/a", "flat/train", "flat/test"})
        succeed(tokenize_ + "a.txt -o " + prefix);
    for (const char* folder : {"set", "flat"})
        EXPECT_TRUE(succeed(train_ + "-i " + folder).says("read as one set")) << folder;
}

TEST_F(InputNotices, AnEncodingThatDoesNotFitIsNamed) {
    put("a.txt", lines(10));
    EXPECT_TRUE(succeed(tokenize_ + "a.txt --encoding UTF-16 -o a").says("looks like UTF-8"));
    put("b.txt", "\xFE\xFF\x4E\x2D\x65\x87");
    EXPECT_TRUE(succeed(tokenize_ + "b.txt --encoding UTF-16LE -o b").says("looks like UTF-16BE"));
    EXPECT_TRUE(succeed(tokenize_ + "b.txt --encoding UCS-2LE -o b").says("looks like UTF-16BE"));
    EXPECT_FALSE(succeed(tokenize_ + "b.txt --encoding UTF-16 -o b").says("looks like"));
}

TEST_F(InputNotices, ThePrintedGlobMatchesOnlyTheNewShards) {
    put("a.txt", lines());
    succeed(tokenize_ + "a.txt -o w_train");
    EXPECT_TRUE(succeed(tokenize_ + "a.txt -o w --shard-tokens 2000").says("w_train_[0-9]????[0-9].bin"));
}

TEST_F(InputNotices, ValidationShardsDoNotChangeHowTrainingIsMasked) {
    put("a.txt", lines());
    succeed(tokenize_ + "a.txt -o a --split lines");
    succeed(tokenize_ + "a.txt -o b --split lines --append-eod");
    const std::string flags = train_ + "-i a_train.bin --mask-documents -j ";
    EXPECT_EQ(succeed(flags + "b_train.bin").losses(), succeed(flags + "a_train.bin").losses());
}

TEST_F(InputNotices, OurOwnOutputsMakeNoShardsStale) {
    put("set/a.txt", lines());
    succeed(tokenize_ + "set -o set/a");
    succeed(train_ + "-i set -o run");
    for (const char* command :
         {"report run -o set/a.html", "export -e run --format hf -o set/hf",
          "export -e run --format llmc -o set/m.bin", "train-tokenizer set -o set/t.json"})
        succeed(command);
    succeed("-y 1 -o run -x 2");
}

TEST_F(InputNotices, NulBytesAfterTheStartAreNamed) {
    put("a.txt", lines(20000) + std::string(100, '\0'));
    EXPECT_TRUE(succeed(tokenize_ + "a.txt -o a").says("line 20001 has many NUL bytes"));
}

TEST_F(InputNotices, BlankLinesThatEndNoParagraphAreNamed) {
    const auto tokenize = [&](const std::string& text) {
        put("a.txt", text);
        return succeed(tokenize_ + "a.txt --split paragraphs -o a");
    };
    EXPECT_FALSE(tokenize("a\n\nb\n\n\nc\n").says("paragraph"));
    EXPECT_TRUE(tokenize("a\n \nb\n").says("line 2: only an empty line"));
    EXPECT_TRUE(tokenize("a\r\n\r\n\r\n\r\nb").says("line 4: only an empty line"));
}

TEST_F(InputNotices, AReadmeAmongRecordsIsNamed) {
    put("set/README.md", "About");
    EXPECT_FALSE(succeed(tokenize_ + "set -o a").says("README.md"));
    put("set/part.jsonl", "{\"text\": \"tide\"}\n");
    EXPECT_TRUE(succeed(tokenize_ + "set -o a").says("README.md\" is read as text too"));
    put("set/book.txt", lines());
    EXPECT_FALSE(succeed(tokenize_ + "set -o a").says("README.md"));
}

TEST_F(InputNotices, EmptyTextsAndRepeatedKeysAreNamed) {
    put("a.jsonl", "{\"text\": \"a: b\", \"x\": {\"text\": 1}}\n");
    EXPECT_EQ(succeed(tokenize_ + "a.jsonl -o a").err, "");
    put("a.jsonl", "{\"text\": \"\"}\n{\"text\": \"a\", \"text\": \"b\"}\n{\"text\": \"\"}\n");
    EXPECT_TRUE(mentions(succeed(tokenize_ + "a.jsonl -o a").err,
                         {"2 record(s) whose text is empty", "line 2: an object has a key twice"}));

    const std::string chat = train_ + "-t 64 --context 64 --chat-template chatml --holdout 0 -i b.jsonl";
    const std::string start =
        R"({"messages": [{"role": "user", "content": "\":"}, {"role": "assistant", "content": "b")";
    put("b.jsonl", start + "}]}\n");
    EXPECT_FALSE(succeed(chat).says("twice"));
    put("b.jsonl", start + R"(, "content": "c"}]})");
    EXPECT_TRUE(succeed(chat).says("line 1: an object has a key twice"));
}

TEST_F(InputNotices, AHoldoutOfOneTokenIsNamed) {
    put("a.txt", lines());
    EXPECT_TRUE(succeed(tokenize_ + "a.txt -o a --holdout 1.0").warns("one token is too few"));
}

TEST_F(InputNotices, AColumnOfNullAnswersIsNamed) {
    put("a.jsonl", R"({"prompt": "a", "completion": null})");
    expect_refusal(train_ + "--chat-template chatml -i a.jsonl", {"its answer is missing or empty"});
}

TEST_F(InputNotices, AnswersThatMayBeTheTextsOfChoicesAreNamed) {
    put("a.txt", lines());
    succeed(train_ + "-i a.txt -o run");
    const std::string line = R"({"question": "0+1", "choices": ["1", "2", "0"], "answer": "1"})"
                             "\n";
    put("q.jsonl", line);
    EXPECT_TRUE(succeed("eval -e run --choices q.jsonl").warns("is also the text of a choice"));
    put("q.jsonl", line + R"({"question": "2+2", "choices": ["4", "5"], "answer": "0"})");
    EXPECT_FALSE(succeed("eval -e run --choices q.jsonl").warns("is also the text of a choice"));
}

TEST_F(InputNotices, FlagsThatATinyRunNeverReachesAreNamed) {
    put("a.txt", lines());
    const std::string train = train_ + "-i a.txt ";
    EXPECT_TRUE(mentions(succeed(train + "-k wsd -q 0 -x 5 --recompute-layers 9").out,
                         {"ends before the rate falls", "only 2 layers"}));
    EXPECT_TRUE(succeed(train + "-u 1 -x 3").says("-u (--warmup) has no effect"));
    EXPECT_FALSE(succeed(train + "-k wsd -u 1 -q 0 -x 10 --recompute-layers 1 -o run").says("no effect"));
    EXPECT_TRUE(succeed("generate -e run -g 1 --temperature 0 --samples 2").warns("but to repeat one text"));
    EXPECT_TRUE(succeed("export -e run --format hf -o model.gguf").warns("named like a .gguf file"));
}

TEST_F(InputNotices, AHuggingFaceModelBesideARunIsNamed) {
    put("a.txt", lines());
    EXPECT_FALSE(succeed(train_ + "-i a.txt -o run").warns("transformers"));
    succeed("export -e run --format hf -o hf");
    EXPECT_TRUE(succeed("-e hf -i a.txt -t 16 -x 1 -s 0 -o hf").warns("model.safetensors\" stays as it is"));
    EXPECT_TRUE(succeed("generate -g 1 -e hf").warns("model.safetensors\" is another model"));
    EXPECT_FALSE(succeed("generate -g 1 -e hf/model.safetensors").warns("another model"));
}

TEST_F(InputNotices, AFlagThatOnlyOneInputNeedsNamesTheOther) {
    put("a.jsonl", Json{{"body", lines()}}.dump());
    put("b.txt", lines());
    EXPECT_TRUE(mentions(succeed(train_ + "-i a.jsonl -j b.txt --field body --split lines").out,
                         {"--field has no effect on \"b.txt\"", "--split has no effect on \"a.jsonl\""}));
    expect_refusal(train_ + "-i b.txt -a 1 --holdout 0", {"Give more with -j or --holdout"});
    expect_refusal("generate -e hf:o/m/", {"write hf:o/m."});
}

TEST_F(InputNotices, CompletionsInJsonKeepControlCodes) {
    std::string text;
    for (int i = 0; i < 500; ++i) text += "ab\r\n\f";
    put("a.txt", text);
    put("p.jsonl", R"({"text": "ab"})");
    succeed(train_ + "-i a.txt --keep-cr -x 100 -l 1e-2 -o run");
    const Outcome outcome = succeed("generate -e run --prompts p.jsonl -g 4 --temperature 0");
    EXPECT_EQ(Json::parse(outcome.out)["completion"], "\r\n\fa");
}

}  // namespace llmc::input_notices_test
