// From text as people save it to tokens: the tokenize command, and training on text through the cache.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <random>
#include <string>
#include <vector>

#include "dev/test/tokenize_support.h"
#include "llmc/data/open_data.h"

namespace llmc {
namespace tokenize_test {

TEST_F(Tokenize, SplitsDocuments) {
    const std::string text = put("a.txt", "a\nb\n\n\nc \n \n<|endoftext|>");
    EXPECT_EQ(tokens_of({text, put("empty.txt", ""), put("b.txt", "z")}),
              "|a\nb\n\n\nc \n \n<|endoftext|>|z");
    EXPECT_EQ(tokens_of({text, "--split", "paragraphs"}), "|a\nb\n\n|\nc \n \n<|endoftext|>");
    EXPECT_EQ(tokens_of({text, "--split", "lines", "--append-eod"}), "a|b|c |<|endoftext|>|");
    const std::string json = put("a.jsonl", R"({"text": "a\nb", "body": "\u00e9"})"
                                            "\n"
                                            R"({"text": "", "body": "c"})");
    EXPECT_EQ(tokens_of({json}), "|a\nb");
    EXPECT_EQ(tokens_of({json, "--field", "body"}), "|é|c");
    EXPECT_EQ(tokens_of({put("b.json", "[1]"), "--input-format", "text"}), "|[1]");
}

TEST_F(Tokenize, FilesAsPeopleSaveThemGiveTheCleanTokens) {
    for (const std::string& bytes :
         {std::string("\xEF\xBB\xBFone é\r\n\r\ntwo 😀\r\n"), std::string("one é\r\rtwo 😀\r"),
          wide_bytes<char16_t>(u"\uFEFFone é\r\n\r\ntwo 😀\r\n", false),
          wide_bytes<char16_t>(u"\uFEFFone é\n\ntwo 😀\n", true),
          wide_bytes<char16_t>(u"one é\n\ntwo 😀\n", false), wide_bytes<char16_t>(u"one é\n\ntwo 😀\n", true),
          wide_bytes<char32_t>(U"\uFEFFone é\n\ntwo 😀\n", false)}) {
        EXPECT_EQ(tokens_of({put("mes données [1].TXT", bytes), "--split", "paragraphs"}),
                  "|one é\n\n|two 😀\n");
    }
    EXPECT_EQ(tokens_of({put("zero.txt", {"stray \0 byte", 12})}), std::string("|stray \0 byte", 13));
    EXPECT_EQ(tokens_of({put("cr.txt", "a\r\n\r\nb"), "--keep-cr", "--split", "paragraphs"}), "|a\r\n\r\n|b");
    EXPECT_EQ(tokens_of({put("A.JSONL", "\xEF\xBB\xBF{\"text\":\"a\"}\r\n\r\n \n{\"text\":\"b\"}")}), "|a|b");
}

TEST_F(Tokenize, ReadsFoldersGlobsAndPipes) {
    put("in/b.txt", "b");
    put("in/a/c.md", "a");
    put("in/.git/config", "hidden");
    put("in/photo.png", std::string("\x89PNG\0\0\0\1", 8));
    EXPECT_EQ(tokens_of({at("in/*.txt")}), "|b");
    for (int i = 0; i < 2; ++i)
        run({at("in"), "-o", at("in/x")});  // the second run meets the first one's files
    EXPECT_EQ(spelled(open_token_data(at("in"))), "|a|b");
    EXPECT_TRUE(is_refused([&] { run({at("in/photo.png")}); }, {"photo.png", "binary"}));

    const Descriptor original(::dup(STDIN_FILENO));
    for (const char* input : {"text", R"({"text": "text"})"}) {
        ::dup2(Descriptor(::open(put("piped", input).c_str(), O_RDONLY)).get(), STDIN_FILENO);
        EXPECT_EQ(tokens_of({"-"}), "|text");
    }
    ::dup2(original.get(), STDIN_FILENO);
}

TEST_F(Tokenize, InvalidLinesAreNamedOrSkipped) {
    const std::string many = repeated("some text\n", 150'000);
    const std::string text = put("a.txt", many + "caf\xE9\nend\n\xFF");
    EXPECT_TRUE(is_refused([&] { run({text}); }, {"a.txt", "line 150001", "UTF-8", "0xE9"}));
    EXPECT_TRUE(tokens_of({text, "--skip-invalid"}) == "|" + many + "end\n");
    for (const auto& bad :
         std::vector<std::pair<std::string, std::string>>{{R"({"text": "a)", "broken JSON"},
                                                          {R"({"body": "a"})", "it has \"body\""},
                                                          {R"({"text": null})", "null"},
                                                          {R"([{"text": "a"}])", "array"},
                                                          {"{\"text\": \"\xE9\"}", "UTF-8"}}) {
        const std::string json =
            put("a.jsonl", "{\"text\": \"a\"}\n\n" + bad.first + "\n{\"text\": \"b\"}\n");
        EXPECT_TRUE(is_refused([&] { run({json}); }, {"a.jsonl", "line 3", bad.second}));
        EXPECT_EQ(tokens_of({json, "--skip-invalid"}), "|a|b");
    }
    const DatasetOptions skipping{.text = {.skip_invalid = true}};
    const SkippedLines skipped =
        write_dataset(list_files(at("a.*")), byte_tokenizer(), at("y"), skipping).totals.skipped_lines;
    EXPECT_EQ(skipped.count, 3);
    EXPECT_TRUE(mentions(skipped.example, {"a.jsonl", "line 3", "UTF-8"}));
    EXPECT_TRUE(is_refused([&] { run({put("empty.txt", "")}); }, {"no text"}));
    EXPECT_EQ(output("x_train.bin"), "|a|b");  // failed runs left the earlier result alone
    EXPECT_EQ(names_in("out"), (Strings{"x_tokenizer.json", "x_train.bin", "x_train.bin.meta"}));
}

TEST_F(Tokenize, ReadsGzip) {
    const std::string lines = repeated("{\"text\": \"abc\"}\n", 20'000);
    for (int member = 0; member < 2; ++member) {
        gzFile file = ::gzopen(at("a.jsonl.GZ").c_str(), "ab");
        ::gzwrite(file, lines.data(), lines.size());
        ::gzclose(file);
    }
    EXPECT_TRUE(tokens_of({at("a.jsonl.GZ")}) == repeated("|abc", 40'000));
    EXPECT_EQ(open_token_data(at("a.jsonl.GZ"), {.tokenizer = byte_tokenizer}).size(), 160'000);
    const std::string padded =
        put("padded.jsonl.gz", read_file(at("a.jsonl.GZ")) + std::string(300'000, '\0'));
    EXPECT_TRUE(tokens_of({padded}) == repeated("|abc", 40'000));
    fs::resize_file(at("a.jsonl.GZ"), fs::file_size(at("a.jsonl.GZ")) - 3);
    EXPECT_TRUE(is_refused([&] { run({at("a.jsonl.GZ")}); }, {"a.jsonl.GZ", "cut short"}));
}

TEST_F(Tokenize, ReadsZstd) {
    const std::string text = repeated("12345678", 32768);
    std::string frame(text.size(), '\0');
    frame.resize(::ZSTD_compress(frame.data(), frame.size(), text.data(), text.size(), 1));
    EXPECT_TRUE(tokens_of({put("a.txt.zst", frame + frame)}) == "|" + text + text);
    EXPECT_TRUE(
        is_refused([&] { run({put("a.txt.zst", frame.substr(0, frame.size() - 1))}); }, {"cut short"}));
}

TEST_F(Tokenize, ChunksAndThreadsChangeNothing) {
    Vocabulary vocabulary = byte_tokenizer().vocabulary();
    for (const char* pair : {"aa", " a", "\n\n", "  ", "'s"}) {
        vocabulary.merges.push_back({pair[0], pair[1], vocabulary.size()});
        vocabulary.tokens.emplace_back(pair);
    }
    const Tokenizer tokenizer(vocabulary);
    tokenizer.save(at("t.json"));
    const Strings pieces{"a", "a", " ", "\n", "'", "s", "é"};
    std::mt19937 random(3);
    std::string text(700'000, 'a');  // a word longer than a chunk
    std::string windows_text = text;
    while (text.size() < 3'000'000) {
        const std::string& piece = pieces[random() % pieces.size()];
        text += piece;
        windows_text += piece == "\n" ? "\r\n" : piece;
    }
    Ids expected;
    for (std::string_view rest = text; !rest.empty();) {
        const size_t length = std::min(rest.find("\n\n"), rest.size() - std::min<size_t>(2, rest.size())) + 2;
        expected.push_back(256);
        for (const int32_t id : tokenizer.encode(rest.substr(0, length))) expected.push_back(id);
        rest.remove_prefix(std::min(length, rest.size()));
    }
    for (const char* threads : {"1", "5"}) {
        run({put("a.txt", windows_text), "--tokenizer", at("t.json"), "--split", "paragraphs", "--threads",
             threads});
        EXPECT_TRUE(all_ids(open_token_data(at("out"))) == expected);
    }
}

TEST_F(Tokenize, HoldsOutTheStartAndNumbersShards) {
    const std::string text = put("a.txt", "abc\ndefgh\nijklmnopq");
    tokenize({text, "-o", at("out/x"), "--tokenizer", "byte", "--split", "lines"});
    EXPECT_EQ(output("x_val.bin"), "|a");
    run({text, "--split", "lines", "--holdout", "0.25", "--shard-tokens", "5"});
    EXPECT_EQ(output("x_val.bin"), "|abc|");
    EXPECT_EQ(output("x_train*.bin"), "defgh|ijklmnopq");
    EXPECT_EQ(output("x_train_000003.bin"), "mnopq");
    EXPECT_EQ(tokens_of({text, "--holdout", "17"}), "opq");  // the numbered shards are gone
    run({text, "--split", "lines", "--holdout", "6", "--format", "megatron"});
    EXPECT_EQ(output("x_val_text_document"), "|abc|d");
    EXPECT_EQ(output("x_text_document"), "efgh|ijklmnopq");
    EXPECT_EQ(value_at<MegatronHeader>(read_file(at("out/x_text_document.idx")), 0).sequences + 0, 2U);
    EXPECT_TRUE(is_refused([&] { run({text, "--holdout", "20"}); }, {"--holdout", "20 tokens"}));
    put("out/x_train_000001.bin", "someone else's");
    EXPECT_TRUE(is_refused([&] { run({text}); }, {"x_train_000001.bin", "--replace"}));
}

TEST_F(Tokenize, ARenamedShardStaysAndADeletedOneIsNamed) {
    const std::string text = put("a.txt", "abcdef");
    const Strings again = {text, "--holdout", "0", "-o", at("out/w")};
    for (const std::string prefix : {"out/v", "out/w"}) {
        run({text, "--holdout", "0", "-o", at(prefix)});
        for (const std::string ending : {".bin", ".bin.meta"})
            fs::rename(at(prefix + "_train" + ending), at("out/w_val" + ending));
        EXPECT_TRUE(is_refused([&] { run(again); }, {"w_val.bin", "--replace"}));
        EXPECT_EQ(output("w_val.bin"), "|abcdef");
        fs::remove_all(at("out"));
    }
    run({text, "--holdout", "2", "-o", at("out/w")});
    EXPECT_TRUE(mentions(printed(again), {"deleted", "w_val.bin"}));
    EXPECT_EQ(printed(again).find("deleted"), std::string::npos);
}

TEST_F(Tokenize, TheDataOfAnotherPrefixStays) {
    const auto write = [&](const std::string& text, const char* prefix, const char* holdout) {
        run({put("a.txt", text), "--format", "megatron", "--holdout", holdout, "-o", at(prefix)});
    };
    write("mine", "out/x_val", "0");
    write("other", "out/x", "0");
    EXPECT_TRUE(is_refused([&] { write("other", "out/x", "2"); }, {"x_val_text_document.bin", "--replace"}));
    EXPECT_EQ(output("x_val_text_document"), "|mine");
    write("other", "out/y", "2");
    EXPECT_TRUE(
        is_refused([&] { write("mine", "out/y_val", "0"); }, {"y_val_text_document.bin", "--replace"}));
    EXPECT_TRUE(mentions(printed({at("a.txt"), at("./a.txt"), "-o", at("out/z")}), {"more than once"}));
}

TEST_F(Tokenize, SpreadsTheHoldoutOrWarns) {
    const std::string a = put("in/a.txt", "aaaa\nbbbb\ncccc\ndddd"), b = put("in/b.txt", "123456789");
    const auto warnings = [&](Strings arguments) {
        arguments.insert(arguments.begin(), {"--split", "lines", "--holdout", "0.3"});
        testing::internal::CaptureStderr();
        EXPECT_NO_THROW(run(arguments));
        return testing::internal::GetCapturedStderr();
    };
    EXPECT_TRUE(mentions(warnings({put("empty.txt", ""), a, b}), {"only from", "a.txt", "2 inputs"}));
    EXPECT_TRUE(mentions(warnings({at("in")}), {"a.txt", "2 files", "--spread-holdout"}));
    EXPECT_EQ(warnings({a}) + warnings({a, b, "--holdout", "21"}) + warnings({a, b, "--holdout", "0"}), "");
    EXPECT_EQ(warnings({a, b, "--spread-holdout"}), "");
    EXPECT_EQ(output("x_val.bin"), "|aaaa||12");
    EXPECT_EQ(output("x_train.bin"), "bbbb|cccc|dddd3456789");
    EXPECT_EQ(warnings({at("in"), "--spread-holdout", "--format", "megatron"}), "");
    EXPECT_EQ(output("x_val_text_document"), "|aaaa||12");
    EXPECT_EQ(value_at<MegatronHeader>(read_file(at("out/x_val_text_document.idx")), 0).sequences + 0, 3U);
    EXPECT_TRUE(mentions(printed({a, "--spread-holdout", "--holdout", "3"}), {"no effect on one file"}));
    EXPECT_TRUE(is_refused([&] { run({a, b, "--spread-holdout", "--holdout", "99"}); }, {"30 tokens"}));
}

TEST_F(Tokenize, ASpreadHoldoutTakesSmallFilesWhole) {
    std::vector<FileTokens> files(1000, {.input = 0, .tokens = 100});
    files.push_back({.input = 1, .tokens = 50});
    spread_holdout(files, 10'005);
    EXPECT_EQ(files.back().held, 5);
    EXPECT_EQ(std::ranges::count(files, 100, &FileTokens::held), 100);
    EXPECT_EQ(std::ranges::count(files, 0, &FileTokens::held), 900);
}

TEST_F(Tokenize, AFailureLeavesNoNewFolder) {
    fs::create_directory(at("mine"));
    EXPECT_TRUE(is_refused([&] { run({put("a.txt", "\xE9 "), "-o", at("mine/new/deep/x")}); }, {"UTF-8"}));
    EXPECT_EQ(names_in("mine"), Strings{});
}

TEST_F(Tokenize, ALargeVocabularyGetsWideIds) {
    std::string text = "\n";
    for (char32_t code = 0x10000; code < 0x10000 + 70'000; ++code) append_utf8(text, code);
    for (const char* format : {"llmc", "megatron"}) {
        run({put("a.txt", text), "--tokenizer", "char", "--format", format, "-o", at(format) + "/x"});
        const TokenData data = open_token_data(at(format));
        EXPECT_EQ(all_ids(data.slice(69'999, 3)), (Ids{69'999, 70'000, 0}));  // a newline ends the document
        EXPECT_EQ(data.recorded_tokenizer().value().vocab_size(), 70'001);
    }
}

TEST_F(Tokenize, ShardsOfSeveralSplitsAreReadAsOneWithANotice) {
    run({put("a.txt", "abc"), "--holdout", "2"});
    EXPECT_EQ(output("x_*.bin"), "bc|a");
    EXPECT_TRUE(mentions(notices_of(at("out/x_*.bin")), {"holds both", "x_train.bin", "x_val.bin"}));
    EXPECT_EQ(notices_of(at("out/x_train*.bin")), "");
    EXPECT_FALSE(mentions(notices_of(at("out")), {"holds both"}));
    for (const char* name : {"set/train/0.bin", "set/val/0.bin"}) put(name, token_file({1, 2}));
    EXPECT_TRUE(mentions(notices_of(at("set")), {"holds both", "train/0.bin", "val/0.bin"}));
    for (const char* name : {"cv/cross_validation_train.bin", "cv/cross_validation_val.bin"})
        put(name, token_file({1, 2}));
    EXPECT_TRUE(mentions(notices_of(at("cv")), {"holds both", "_train.bin", "_val.bin"}));
}

TEST_F(Tokenize, TrainingTextIsTokenizedOnce) {
    std::atomic<int> passes = 0;
    DataOptions options{.tokenizer = byte_tokenizer, .notice = [&](const std::string& line) {
                            passes += line.starts_with("tokenizing") ? 1 : 0;
                        }};
    const auto open = [&] { return open_token_data(at("a.txt"), options); };
    put("a.txt", "a\nb");
    std::future<TokenData> other = std::async(std::launch::async, open);
    EXPECT_EQ(spelled(open()), "|a\nb");
    EXPECT_EQ(other.get().tokenizer_id(), byte_tokenizer().id());
    EXPECT_EQ(passes, 1);

    const fs::path old_shard = open().shards()[0].path();
    put("a.txt", "c\ndd");
    EXPECT_EQ(spelled(open()), "|c\ndd");
    EXPECT_FALSE(fs::exists(old_shard));
    fs::resize_file(open().shards()[0].path(), 100);
    EXPECT_EQ(spelled(open()), "|c\ndd");
    fs::remove(open().shards()[0].path());
    EXPECT_EQ(spelled(open()), "|c\ndd");
    options.text.split = DocumentSplit::lines;
    EXPECT_EQ(spelled(open()), "|c|dd");
    options.tokenizer = [&] { return char_tokenizer(list_text_files(at("a.txt"))); };
    EXPECT_EQ(all_ids(open()), (Ids{1, 0, 2, 2, 0}));
}

using PublishedData = ReferenceDataTest;

TEST_F(PublishedData, TinyShakespeareIsLlmcsAndNanoGpts) {
    const std::string text = reference("data/tinyshakespeare.txt");
    const Tokenizer tokenizer = hub_tokenizer(kGpt2Repository);
    set_variable("LLMC_CACHE", at("cache"));
    const DataSplit data = tiny_shakespeare(text, tokenizer, ignore_notice);
    EXPECT_EQ(sha256_hex(read_file(data.validation.shards().at(0).path())),
              "fe99db720dc7c83e694806d4e047a952909411da1daccde4ccc2e55f40882a62");
    EXPECT_EQ(sha256_hex(read_file(data.train.shards().at(0).path())),
              "8a70606be574040c26d225694f5f9759973b419852d22f7fe5c118e1b359dcc8");
    const Tokenizer characters = char_tokenizer(list_files(text));
    EXPECT_EQ(characters.vocab_size(), 65);
    const DataSplit split =
        split_holdout(open_token_data(text, {.tokenizer = [&] { return Tokenizer(characters); }}));
    EXPECT_EQ(split.train.size(), 1'003'854);
    EXPECT_EQ(split.validation.size(), 111'540);
}

TEST_F(PublishedData, MegatronsFilesAreReproduced) {
    tokenize({reference("fixtures/megatron/corpus.jsonl"), "-o", at("corpus"), "--format", "megatron",
              "--append-eod"});
    for (const std::string name : {"corpus_text_document.bin", "corpus_text_document.idx"}) {
        EXPECT_TRUE(read_file(at(name)) == read_file(reference("fixtures/megatron/" + name))) << name;
    }
}

}  // namespace tokenize_test
}  // namespace llmc
