// The train-tokenizer command.
// dev/reference/check_models_tokenizer.py hands its files to tokenizers, transformers and llama.cpp.
#include "dev/test/tool_support.h"
#include "llmc/tokenizer/bpe_trainer.h"
#include "llmc/tokenizer/tokenizer_files.h"

namespace llmc {
namespace train_tokenizer_test {

std::string random_word(uint64_t index, int letters, size_t longest) {
    std::string word(1 + static_cast<size_t>(random_unit(7, index) * static_cast<float>(longest)), 'a');
    for (size_t i = 0; i < word.size(); ++i)
        word[i] =
            static_cast<char>('a' + static_cast<int>(random_unit(index, i) * static_cast<float>(letters)));
    return word;
}

std::string random_text(int words, int letters = 8) {
    std::string text;
    for (int i = 0; i < words; ++i) text += random_word(i, letters, 9) + (i % 11 == 10 ? ".\n" : " ");
    return text;
}

// The definition: count all pairs anew for each merge. Three letters give many ties and overlaps.
TEST(BpeTraining, MergesAsCountingFromScratchDoes) {
    std::vector<WordCounts> tables(2);
    std::vector<Ids> words;
    for (int i = 0; i < 300; ++i) {
        const std::string word = random_word(i, 3, 12);
        tables[word.size() % 2].add(word);
        Ids& ids = words.emplace_back();
        for (const char letter : word) ids.push_back(letter - '!');
    }
    BpeTrainer trainer(tables);
    for (int32_t joined = 256;; ++joined) {
        std::map<std::pair<int32_t, int32_t>, int> counts;
        int64_t tokens = 0;
        for (const Ids& word : words) {
            tokens += std::ssize(word);
            for (size_t i = 1; i < word.size(); ++i) ++counts[{word[i - 1], word[i]}];
        }
        ASSERT_EQ(trainer.text_tokens(), tokens);
        ASSERT_EQ(trainer.merge_next(), !counts.empty());
        if (counts.empty()) break;
        const auto best =
            std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
        ASSERT_EQ(std::pair(trainer.merges().back().left, trainer.merges().back().right), best->first);
        for (Ids& word : words) {
            for (size_t i = 1; i < word.size(); ++i) {
                if (std::pair(word[i - 1], word[i]) != best->first) continue;
                word[i - 1] = joined;
                word.erase(word.begin() + static_cast<int>(i));
            }
        }
    }
    EXPECT_GT(trainer.merges().size(), 300U);
}

TEST(BpeTraining, ALongRunGivesNoLongerTokensThanTheLimit) {
    WordCounts words;
    words.add(std::string(1 << 14, ' '), int64_t{1} << 33);
    BpeTrainer trainer({&words, 1});
    for (int merges = 0; merges < 8; ++merges) ASSERT_TRUE(trainer.merge_next());
    EXPECT_FALSE(trainer.merge_next());
    EXPECT_EQ(trainer.tokens().back(), std::string(256, ' '));
    EXPECT_EQ(trainer.text_tokens(), int64_t{64} << 33);
}

class TrainTokenizer : public ToolTest {
protected:
    Outcome learn(const std::string& arguments) { return succeed("train-tokenizer " + arguments); }
    Json merges_in(const std::string& name) const { return Json::parse(contents(name))["model"]["merges"]; }
};

TEST_F(TrainTokenizer, AnyThreadCountAndOrderOfFilesGiveTheSameFile) {
    const std::string text = random_text(6000);
    for (size_t i = 0; i < 30; ++i) put(fmt::format("texts/{}.txt", i), text.substr(i * 1000, 2000));
    learn("texts --vocab-size 700 --threads 1 -o one.json");
    learn("texts/[3-9]* texts/[0-2]* --vocab-size 700 --threads 5 -o five.json");
    EXPECT_TRUE(same_file("one.json", "five.json"));
    EXPECT_EQ(merges_in("one.json").size(), 700U - 256 - 3);
}

TEST_F(TrainTokenizer, TextFlagsGiveTheCleanTextsTokenizer) {
    put("clean.txt", "café  au\nlait 1234\n");
    put("windows.txt", "caf\xE9  au\r\nlait 1234\r\n");
    put("records.jsonl", "{\"body\": \"café  au\\nlait 1234\\n\"}\nbroken\n");
    const Outcome outcome = learn("clean.txt -o clean.json --append-eod");
    EXPECT_TRUE(outcome.warns("has 270 tokens, not 32768")) << outcome;
    EXPECT_TRUE(outcome.says("--append-eod has no effect"));
    learn("windows.txt --encoding WINDOWS-1252 -o windows.json");
    EXPECT_TRUE(learn("records.jsonl --field body --skip-invalid -o records.json").warns("skipped 1"));
    EXPECT_EQ(shell("gzip <clean.txt | \"$0\" train-tokenizer - -o piped.json").status, 0);
    for (const char* name : {"windows.json", "records.json", "piped.json"})
        EXPECT_TRUE(same_file("clean.json", name));
}

TEST_F(TrainTokenizer, SpecialTokensComeLastAndAreNotLearnedOnceParsed) {
    put("a.txt", "ab<|endoftext|>ab[PAD]");
    EXPECT_TRUE(learn("a.txt -o text.json").says("holds the special token <|endoftext|>"));
    EXPECT_TRUE(learn("a.txt --parse-special --special-token [PAD] --special-token <|im_end|> -o parsed.json")
                    .says("<|im_end|> has no effect"));
    EXPECT_EQ(merges_in("parsed.json"), Json::array({"a b"}));
    const Tokenizer tokenizer = load_tokenizer(at("parsed.json"));
    EXPECT_EQ(tokenizer.end_token(), 257);
    EXPECT_EQ(tokenizer.encode_prompt("ab<|im_start|><|im_end|>[PAD]"), (Ids{256, 258, 259, 260}));
}

TEST_F(TrainTokenizer, MaxBytesSaysWhatItLeavesOut) {
    put("a.txt", "ab");
    put("b.txt", "cd");
    EXPECT_TRUE(learn("a.txt b.txt --max-bytes 2 -o part.json").says("leaves out \"b.txt\""));
    EXPECT_EQ(merges_in("part.json"), Json::array({"a b"}));
    EXPECT_FALSE(learn("a.txt b.txt --max-bytes 4 -o all.json").says("leaves out"));
    put("c.txt", "abcdefgh");
    EXPECT_TRUE(learn("c.txt --max-bytes 2 -o more.json").says("rounded up to 8"));
}

TEST_F(TrainTokenizer, TheRecipeTakesItAndChatTuningAddsNoToken) {
    put("a.txt", random_text(2000));
    std::string chats;
    for (int i = 0; i < 20; ++i)
        chats += fmt::format(R"({{"prompt": "{}", "completion": "abc"}})", random_word(i, 8, 9)) + "\n";
    put("chats.jsonl", chats);
    learn("a.txt --vocab-size 300 -o t.json");
    succeed(
        "--recipe fast --layers 1 --channels 16 --heads 1 --tokenizer t.json -i a.txt -x 1 -d 64 -s 0 -o "
        "base");
    succeed("-e base -i chats.jsonl --chat-template chatml -t 64 -x 1 -s 0 -o tuned");
    const Tokenizer tuned = load_tokenizer(at("tuned"));
    EXPECT_EQ(tuned.vocabulary().tokens, load_tokenizer(at("t.json")).vocabulary().tokens);
    EXPECT_TRUE(tuned.ends_sample(299));
    expect_refusal("train-tokenizer chats.jsonl -o c.json", {"conversations", "--field"});
    expect_refusal("train-tokenizer a.txt -o base/tokenizer.json", {"training run"});
}

TEST_F(TrainTokenizer, ItsFileIsNoPartOfTheTextBesideItAndOverlapIsNamed) {
    put("texts/a.txt", "abc abc");
    learn("texts -o texts/t.json");
    const std::string first = contents("texts/t.json");
    EXPECT_TRUE(learn("texts -o texts/t.json").says("leaving out 1 tokenizer(s)"));
    EXPECT_EQ(contents("texts/t.json"), first);
    EXPECT_TRUE(
        succeed("tokenize texts --tokenizer texts/t.json --holdout 0 -o shards").says("1 document(s)"));
    EXPECT_TRUE(learn("texts texts/a.txt -o t.json").says("is read more than once"));
}

TEST_F(TrainTokenizer, RefusesBadInputAndOverwritesOnlyItsOwnFile) {
    put("a.txt", "abc");
    put("mine.json", "[1]");
    put("empty.txt", "");
    for (int i = 0; i < 9; ++i)
        put(fmt::format("bad/{}.jsonl", i), i == 0 ? "{\"text\": \"a\"}\n" : "{\"text\": 1}\n");
    expect_refusal("train-tokenizer -o t.json", {"INPUT"});
    expect_refusal("train-tokenizer a.txt", {"-o", ".json"});
    expect_refusal("train-tokenizer a.txt -o t.json --vocab-size 258", {"--vocab-size", "259"});
    expect_refusal("train-tokenizer a.txt -o t.json --special-token PAD", {"--special-token", "brackets"});
    expect_refusal("train-tokenizer a.txt -o t.json --special-token <é>", {"ASCII letter"});
    expect_refusal("train-tokenizer empty.txt -o t.json", {"no text"});
    expect_refusal("train-tokenizer bad -o t.json --threads 4", {"1.jsonl", "line 1"});
    expect_refusal("train-tokenizer a.txt -o a.txt/t.json", {"cannot create", "a.txt"});
    expect_refusal("train-tokenizer a.txt -o mine.json", {"--replace"});
    expect_refusal("train-tokenizer mine.json --input-format text -o mine.json --replace", {"input"});
    EXPECT_EQ(contents("mine.json"), "[1]");
    for (const std::string& name : names_in("")) EXPECT_FALSE(name.starts_with("t.json")) << name;
    learn("a.txt -o mine.json --replace");
    learn("a.txt -o mine.json --vocab-size 260");
    EXPECT_EQ(merges_in("mine.json").size(), 1U);
}

}  // namespace train_tokenizer_test
}  // namespace llmc
