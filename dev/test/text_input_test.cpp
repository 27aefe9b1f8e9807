// Nothing of the user's is lost, misread or left out in silence on the way from text to tokens.
#include <chrono>

#include "dev/test/tokenize_support.h"

namespace llmc {
namespace text_input_test {

using namespace std::string_literals;
using TextInput = Tokenize;

void make_newer(const std::string& path) {
    fs::last_write_time(path, fs::file_time_type::clock::now() + std::chrono::hours(1));
}

TEST_F(TextInput, AFileThatWeDidNotWriteNeedsReplace) {
    const std::string text = put("a.txt", "abc");
    for (const std::string name :
         {"x_tokenizer.json", "x_train.bin", "x_val.bin", "x_val.bin.meta", "x_train_000002.bin"}) {
        const std::string own = name.ends_with(".bin") ? token_file({7}) : R"({"mine": 1})";
        put("out/" + name, own);
        EXPECT_TRUE(is_refused([&] { run({text}); }, {name, "--replace"}));
        EXPECT_EQ(read_file(at("out/" + name)), own);
        EXPECT_EQ(tokens_of({text, "--replace"}), "|abc");
    }
    put("out/x_text_document.idx", "mine");
    EXPECT_TRUE(is_refused([&] { run({text, "--format", "megatron"}); }, {"x_text_document.idx"}));
    fs::create_directory(at("out/x_val.bin"));
    EXPECT_TRUE(is_refused([&] { run({text, "--replace"}); }, {"x_val.bin", "a folder"}));
}

TEST_F(TextInput, ATokenizerWithAnyEditNeedsReplace) {
    const std::string text = put("a.txt", "abc"), name = "out/x_tokenizer.json";
    Vocabulary vocabulary = byte_tokenizer().vocabulary();
    vocabulary.usage.chat_templates["default"] = "theirs";
    const std::string source = put("chat.json", to_tokenizer_json(vocabulary));
    for (const bool has_shards : {true, false}) {
        for (const auto& [from, to] :
             {std::pair{"theirs", "mine"}, {R"("version")", R"("mine":1,"version")"}}) {
            run({text, "--tokenizer", source, "--replace"});
            std::string edited = read_file(at(name));
            put(name, edited.replace(edited.rfind(from), std::string_view(from).size(), to));
            if (!has_shards) fs::remove(at("out/x_train.bin"));
            EXPECT_TRUE(is_refused(
                [&] {
                    run({text, "--tokenizer", source});
                },
                {"x_tokenizer.json", "--replace"}));
            EXPECT_EQ(read_file(at(name)), edited);
        }
    }
}

TEST_F(TextInput, ATokenizerWithoutAChecksumIsReplacedUnlessItShowsAnEdit) {
    const std::string text = put("a.txt", "abc"), name = "out/x_tokenizer.json";
    std::string plain = to_tokenizer_json(byte_tokenizer().vocabulary());
    run({text});
    put(name, plain);
    run({text, "--tokenizer", "char"});
    EXPECT_EQ(load_tokenizer(at(name)).id().name, "char");
    run({text});
    put(name, plain.insert(plain.rfind(R"("version")"), R"("mine":1,)"));
    EXPECT_TRUE(is_refused([&] { run({text}); }, {"x_tokenizer.json", "--replace"}));
}

TEST_F(TextInput, AnInputIsNeverReplaced) {
    const std::string text = put("out/x_val.bin", "abc");
    fs::create_symlink(text, at("link.txt"));
    EXPECT_TRUE(is_refused([&] { run({at("link.txt"), "--replace"}); }, {"x_val.bin", "input"}));
    fs::rename(text, at("a.txt"));
    run({at("a.txt")});
    const std::string tokenizer = at("out/x_tokenizer.json");
    EXPECT_EQ(tokens_of({at("a.txt"), "--tokenizer", tokenizer}), "|abc");  // which leaves that file as it is
    put("out/x_tokenizer.json", Json::parse(read_file(tokenizer)).dump(2));
    EXPECT_TRUE(is_refused([&] { run({at("a.txt"), "--tokenizer", tokenizer, "--replace"}); }, {"input"}));
}

TEST_F(TextInput, NothingIsRenamedOntoAPipe) {
    ASSERT_EQ(::mkfifo(at("pipe").c_str(), 0600), 0);
    EXPECT_TRUE(is_refused([&] { write_file(at("pipe"), "x"); }, {"a device or a pipe"}));
    EXPECT_TRUE(fs::is_fifo(at("pipe")));
}

TEST_F(TextInput, ShardsOlderThanTheirTextAreRefused) {
    run({put("books/one.txt", "one"), "-o", at("books/x"), "--holdout", "1"});
    make_newer(at("books/one.txt"));  // as copying the folder may do
    make_newer(put("books/README.md", "about"));
    EXPECT_TRUE(mentions(notices_of(at("books")), {"taking 1 token shard", "x_train.bin",
                                                   "2 file(s) that are not shards", "x_val.bin"}));
    make_newer(put("books/one.txt", "eno"));
    EXPECT_TRUE(is_refused([&] { notices_of(at("books")); }, {"older", "one.txt"}));
    put("books/one.txt", "one");
    make_newer(put("books/two.txt", "two"));
    EXPECT_TRUE(is_refused([&] { notices_of(at("books")); }, {"older", "tokenize"}));
    EXPECT_EQ(notices_of(at("books/x_train.bin")), "");
}

TEST_F(TextInput, NewerShardsOfAnotherPrefixHideNoStaleOnes) {
    const auto tokenize_at = [&](int hour, const std::string& text, const std::string& prefix) {
        const auto time = fs::file_time_type::clock::now() + std::chrono::hours(hour);
        fs::last_write_time(text, time - std::chrono::minutes(1));
        run({text, "-o", at("books/" + prefix), "--holdout", "0"});
        fs::last_write_time(at("books/" + prefix + "_train.bin"), time);
    };
    put("books/notes.txt", "never tokenized");
    tokenize_at(1, put("books/one.txt", "one"), "a");
    tokenize_at(2, put("books/two.txt", "two"), "b");
    EXPECT_TRUE(mentions(notices_of(at("books")), {"taking 2 token shard"}));
    fs::last_write_time(put("books/one.txt", "eno"), fs::last_write_time(at("books/two.txt")));
    EXPECT_TRUE(is_refused([&] { notices_of(at("books")); }, {"older", "one.txt"}));
    tokenize_at(3, put("elsewhere.txt", "three"), "c");
    EXPECT_TRUE(is_refused([&] { notices_of(at("books")); }, {"older", "one.txt"}));
}

TEST_F(TextInput, WhatIsLeftOutIsNamedAlsoFromTheCache) {
    put("in/a.txt", "a");
    put("in/empty.txt", "");
    put("in/.hidden", "h");
    put("in/paper.pdf", "%PDF-1.7\n");
    fs::create_symlink("nowhere", at("in/gone.txt"));
    fs::create_directory_symlink(".", at("in/loop"));
    for (int use = 0; use < 2; ++use) {
        EXPECT_TRUE(mentions(notices_of(at("in")),
                             {"dangling link", "gone.txt", "linked folder", "hidden", "empty.txt", "a PDF"}));
    }
    EXPECT_TRUE(mentions(printed({at("in/*.txt")}), {"dangling link"}));
    EXPECT_TRUE(is_refused([&] { run({at("in/gone.txt")}); }, {"a link to \"nowhere\""}));
}

TEST_F(TextInput, AFlagWithoutEffectIsNamed) {
    EXPECT_TRUE(mentions(printed({put("a.txt", "a"), "--field", "body"}), {"--field has no effect"}));
    EXPECT_TRUE(mentions(printed({put("a.jsonl", R"({"text": "a"})"), "--split", "lines"}),
                         {"--split has no effect"}));
    EXPECT_TRUE(
        mentions(notices_of(at("out/x_train.bin"), {.append_eod = true}), {"no effect: --append-eod"}));
    EXPECT_TRUE(mentions(printed({at("a.txt"), "--tokenizer", "char", "--parse-special"}),
                         {"--parse-special has no effect"}));
}

TEST_F(TextInput, JsonLinesAreKnownByTheirOtherNames) {
    const std::string line = R"({"text": "a"})";
    for (const char* name : {"a.jl", "a.JSONLINES", "a.jsonl.1", "a.jsonl.txt", "a.json-00001-of-00002"})
        EXPECT_EQ(tokens_of({put(name, line)}), "|a") << name;
    EXPECT_EQ(tokens_of({put("julia.jl", "f(x) = 1")}), "|f(x) = 1");
    EXPECT_TRUE(mentions(printed({put("a.txt", line)}), {"--input-format jsonl"}));
    EXPECT_EQ(output("x_train.bin"), "|" + line);
}

TEST_F(TextInput, JsonIsReadAsPythonWritesIt) {
    const auto text_of = [&](const std::string& line) { return tokens_of({put("a.jsonl", line)}); };
    EXPECT_EQ(text_of(R"({"text":"tide \ud83d table"})"), "|tide \uFFFD table");
    EXPECT_EQ(text_of(R"({"text":"\udc00\ud83d\ud83d\ude00\\ud83d NaN","x":[-Infinity]})"),
              "|\uFFFD\uFFFD😀\\ud83d NaN");
    EXPECT_EQ(text_of(R"({"a":{"text":"inner"},"text":"tide","score":NaN})"), "|tide");
    EXPECT_TRUE(is_refused([&] { text_of(R"({"text":NaN})"); }, {"not a string"}));
    EXPECT_TRUE(is_refused([&] { text_of("{\n\"text\": \"a\"\n}"); }, {"several lines"}));
    const Json config = parse_json(R"({"limit": Infinity})", "config");
    EXPECT_TRUE(is_refused([&] { JsonView(config, "config")["limit"].number(); }, {"Infinity", "a number"}));
}

TEST_F(TextInput, JsonPastALimitIsRefusedBeforeItIsParsed) {
    EXPECT_TRUE(is_refused([] { parse_json("[" + repeated("[],", kMaxJsonValues / 2 + 1), "x"); },
                           {"2000000 JSON values"}));
    EXPECT_TRUE(is_refused([] { parse_json(std::string(65, '['), "x"); }, {"64 deep"}));
    EXPECT_EQ(json_excess(R"({"a": {"b": ":", "c": 1}, "d": {"e": 1}})", 100, 2), "");
    EXPECT_EQ(json_excess(R"({"a": {"b": 1}, "c": 1, "d": 1})", 100, 2), "has an object of more than 2 keys");
    fs::resize_file(put("large.json", "{"), kMaxJsonBytes + 1);
    EXPECT_TRUE(is_refused([&] { read_json_file(at("large.json")); }, {"128 MiB"}));
    // Fields other than the text are not kept, so they have no limits.
    EXPECT_EQ(
        tokens_of({put("a.jsonl", R"({"text":"a","x":)" + repeated("[", 1000) + repeated("]", 1000) + "}")}),
        "|a");
}

TEST_F(TextInput, ALinePastTheLimitIsNotCopied) {
    int64_t bytes_read = 0;
    const std::string path = put("a.txt", "a\n" + std::string(kMiB, 'b') + "end\nc");
    LineReader lines(open_text_stream(path, bytes_read).bytes, false, kMiB);
    EXPECT_EQ(lines.next(true).text, "a\n");
    const LineBlock cut = lines.next(true);
    EXPECT_TRUE(cut.cut_in_line && cut.text.empty() && cut.first_line == 2);
    EXPECT_EQ(lines.next(true).text, "end\nc");
}

TEST_F(TextInput, AVeryLongDocumentIsWrittenInParts) {
    const std::string text = repeated(std::string(999, 'a') + " ", TextReader::kLongestWord / 1000 + 10);
    run({put("a.jsonl", "{\"text\":\"x\"}\n{\"text\":\"" + text + "\"}\n{\"text\":\"y\"}"), "--threads",
         "2"});
    const TokenData data = open_token_data(at("out/x_train.bin"));
    ASSERT_EQ(data.size(), std::ssize(text) + 5);
    EXPECT_EQ(spelled(data.slice(0, 4)), "|x|a");
    EXPECT_EQ(spelled(data.slice(data.size() - 20'002, 20'002)), text.substr(0, 20'000) + "|y");
}

TEST_F(TextInput, OtherFormatsAreNamedWithTheWayOn) {
    for (const auto& [bytes, remedy] :
         std::vector<std::pair<std::string, std::string>>{{"\xFD\x37zXZ\0\0\4"s, "xz -dc"},
                                                          {"BZh91AY&SY", "bzip2 -dc"},
                                                          {"PK\3\4", "unzip"},
                                                          {std::string(257, '\0') + "ustar\0"s, "tar -xf"},
                                                          {"ARROW1\0\0"s, "to_parquet"},
                                                          {"%PDF-1.4\n", "pdftotext"}}) {
        const std::string path = put("data", bytes), expected = remedy;
        EXPECT_TRUE(is_refused([&] { run({path}); }, {"not text", expected}));
    }
}

TEST_F(TextInput, ADataSetsMetadataIsLeftOut) {
    put("hub/train.jsonl", R"({"text": "a"})");
    put("hub/dataset_infos.json", R"({"default": {"description": ""}})");
    EXPECT_EQ(tokens_of({at("hub")}), "|a");
    put("saved/dataset_dict.json", R"({"splits": ["train"]})");
    put("saved/train/dataset_info.json", "{\n\"citation\": \"\"\n}");
    put("saved/train/state.json", "{\n\"_split\": null\n}");
    put("saved/train/data-00000-of-00001.arrow", "\xFF\xFF\xFF\xFF");
    put("saved/a.txt", "b");
    EXPECT_EQ(tokens_of({at("saved")}), "|b");
    EXPECT_TRUE(mentions(printed({at("saved")}), {"3 file(s) that describe a data set", "to_parquet"}));
}

TEST_F(TextInput, AnEncodingCanBeNamed) {
    const std::string western = put("a.txt", "caf\xE9 \x80\n");
    EXPECT_TRUE(is_refused([&] { run({western}); }, {"line 1", "--encoding"}));
    EXPECT_EQ(tokens_of({western, "--encoding", "windows-1252"}), "|café €\n");
    EXPECT_TRUE(is_refused([&] { run({western, "--encoding", "klingon"}); }, {"klingon", "iconv -l"}));
    const auto opened = [&](const char* encoding) {
        return spelled(
            open_token_data(western, {.tokenizer = byte_tokenizer, .text = {.encoding = encoding}}));
    };
    EXPECT_NE(opened("cp1252"), opened("cp1251"));
    // Characters of two bytes lie across the blocks that are read.
    EXPECT_TRUE(tokens_of({put("b.txt", "a" + repeated("\x8C\xEA", 50'000)), "--encoding", "SHIFT_JIS"}) ==
                "|a" + repeated("語", 50'000));
    const std::string broken = put("c.txt", wide_bytes<char16_t>(u"\uFEFFa\n\xD800\nb\n", false) + "c");
    EXPECT_TRUE(is_refused([&] { run({broken}); }, {"line 2", "invalid UTF-16LE"}));
    EXPECT_EQ(tokens_of({broken, "--skip-invalid"}), "|a\nb\n");
}

TEST_F(TextInput, Utf8ThatAnotherEncodingGarblesIsNamed) {
    put("mixed/a.txt", "caf\xC3");
    put("mixed/b.txt", "ascii");
    EXPECT_EQ(printed({at("mixed"), "--encoding", "latin1"}).find("UTF-8"), std::string::npos);
    const std::string utf8 = put("mixed/c.txt", "a" + repeated("é", kSniffBytes));
    EXPECT_TRUE(mentions(printed({at("mixed"), "--encoding", "latin1"}), {"c.txt\" looks like UTF-8"}));
    EXPECT_EQ(printed({utf8, "--encoding", "utf-8"}).find("note"), std::string::npos);
}

TEST_F(TextInput, AnErrorPageInPlaceOfADownloadIsNamed) {
    for (const char* name : {"a.parquet", "a.txt.gz"})
        EXPECT_TRUE(mentions(printed({put(name, "<html>404</html>")}), {name, "Did its download fail?"}));
}

TEST_F(TextInput, SpecialTokensAreParsedOnRequest) {
    const std::string text = put("a.txt", "a<|endoftext|>b");
    EXPECT_TRUE(mentions(printed({text}), {"special token <|endoftext|>", "--parse-special"}));
    EXPECT_EQ(output("x_train.bin"), "|a<|endoftext|>b");
    EXPECT_EQ(printed({text, "--parse-special"}).find("note"), std::string::npos);
    EXPECT_EQ(output("x_train.bin"), "|a|b");
    EXPECT_TRUE(mentions(notices_of(text), {"--parse-special"}));
    EXPECT_EQ(spelled(open_token_data(text, {.tokenizer = byte_tokenizer, .text = {.parse_special = true}})),
              "|a|b");
    // No token is cut where a chunk ends.
    EXPECT_TRUE(tokens_of({put("b.txt", repeated("x y<|endoftext|>", 40'000).substr(6)),
                           "--parse-special"}) == "|ndoftext|>" + repeated("x y|", 39'999));
}

TEST_F(TextInput, OddNamesSurviveGlobsShellsAndJson) {
    put("dir [x]/a.txt", "abc");
    EXPECT_EQ(tokens_of({at("dir [x]/*.txt")}), "|abc");
    const std::string lines = printed({at("dir [x]"), "-o", at("p[1]$"), "--shard-tokens", "2"});
    EXPECT_TRUE(mentions(lines, {"-i '" + at("p\\[1\\]$_train_*.bin") + "'"}));
    EXPECT_EQ(spelled(open_token_data(at("p\\[1\\]$_train_*.bin"))), "|abc");
    LLMC_NEEDS_LINUX("file names that are not UTF-8");
    run({at("dir [x]"), "-o", at("caf\xE9")});
    EXPECT_TRUE(open_token_data(at("caf\xE9_train.bin")).recorded_tokenizer());
    const std::string name = "é\xE9\xF0\x9F\U0010FF41";
    EXPECT_EQ(unescape_invalid_utf8(Json::parse(json_text(escape_invalid_utf8(name))).get<std::string>()),
              name);
}

TEST_F(TextInput, TheChecksumTellsTextsOfOneLengthApart) {
    const auto checksum = [&](const std::string& text) {
        return open_token_data(put("a.txt", repeated("x ", 50'000) + text), {.tokenizer = byte_tokenizer})
            .checksum();
    };
    const uint32_t first = checksum("abc");
    EXPECT_NE(checksum("abd"), first);
    EXPECT_EQ(checksum("abc"), first);
}

}  // namespace text_input_test
}  // namespace llmc
