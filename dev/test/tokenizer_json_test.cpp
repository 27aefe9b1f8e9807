// What a tokenizer.json and the model's files beside it can say, and what we refuse of it.
#include "dev/test/loopback_server.h"
#include "dev/test/tokenizer_support.h"
#include "llmc/formats/gguf_tokenizer.h"
#include "llmc/hub/default_data.h"

namespace llmc {
namespace tokenizer_json_test {

using Cases = std::vector<std::pair<std::string, std::string>>;

class TokenizerJson : public DataTest {
protected:
    static std::string bare_json() { return tokenizer_document(chat_vocabulary()).dump(); }

    Vocabulary with_config(const std::string& config) const {
        put("model/tokenizer.json", bare_json());
        put("model/tokenizer_config.json", config);
        return load_tokenizer(at("model")).vocabulary();
    }
};

TEST_F(TokenizerJson, EachRuleComesBackWholeUnderAnIdentityOfItsOwn) {
    std::vector<Vocabulary> kinds(7, chat_vocabulary());
    kinds[1].rule = SplitRule::gpt2;
    kinds[2].rule = SplitRule::smollm;
    kinds[3].whole_words = false;
    kinds[4].begin_token = kNoToken;
    kinds[5].added.back().special = true;
    kinds[6].end_token = kBegin;
    std::set<std::string> fingerprints;
    for (const Vocabulary& kind : kinds) {
        Tokenizer(kind).save(at("saved.json"));
        const Tokenizer loaded = load_tokenizer(at("saved.json"));
        EXPECT_EQ(loaded.id(), Tokenizer(kind).id());
        EXPECT_EQ(loaded.vocabulary().added, kind.added);
        EXPECT_EQ(loaded.vocabulary().usage, kind.usage);
        fingerprints.insert(loaded.id().fingerprint);
    }
    EXPECT_EQ(fingerprints.size(), kinds.size());
    kinds[0].usage = {};
    EXPECT_EQ(Tokenizer(kinds[0]).id(), Tokenizer(chat_vocabulary()).id());
}

TEST_F(TokenizerJson, TheModelsFilesNameItsEndTokensAndTemplates) {
    EXPECT_EQ(with_config("{}").end_token, kNoToken);
    put("model/config.json", R"({"eos_token_id": 259})");
    EXPECT_EQ(with_config("{}").end_token, kEnd);
    put("model/generation_config.json", R"({"eos_token_id": [258, 260, 2]})");  // 2 is an ordinary byte
    const Vocabulary vocabulary = with_config(R"({"eos_token": {"content": "<|turn|>"}, "pad_token": "<pad>",
        "chat_template": [{"name": "default", "template": "A"}, {"name": "tools", "template": "B"}]})");
    EXPECT_EQ(vocabulary.end_token, kTurn);
    EXPECT_EQ(vocabulary.usage,
              (TokenizerUsage{{kBegin, kEnd}, {{"pad_token", 262}}, {{"default", "A"}, {"tools", "B"}}}));
    using Templates = std::map<std::string, std::string>;
    const std::string by_name = R"({"chat_template": {"default": "A", "tool_use": "B"}})";
    EXPECT_EQ(with_config(by_name).usage.chat_templates, (Templates{{"default", "A"}, {"tool_use", "B"}}));
    put("model/chat_template.jinja", "C");
    EXPECT_EQ(with_config(by_name).usage.chat_templates, (Templates{{"default", "C"}}));
    EXPECT_EQ(with_config(R"({"chat_template": "A"})").usage.chat_templates.at(kDefaultTemplate), "C");
    put("model/additional_chat_templates/rag.jinja", "D");
    EXPECT_EQ(with_config("{}").usage.chat_templates.at("rag"), "D");
    fs::remove(at("model/chat_template.jinja"));
    EXPECT_EQ(with_config("{}").usage.chat_templates.at("rag"), "D");
    put("model/chat_template.jinja", "caf\xE9");
    EXPECT_TRUE(is_refused([&] { with_config("{}"); }, {"chat_template.jinja", "UTF-8"}));
}

TEST_F(TokenizerJson, AModelMayNameRolesOfItsOwn) {
    const Vocabulary vocabulary =
        with_config(R"({"boi_token": "<|begin|>", "eoi_token": {"content": "<|end|>"},
        "model_specific_special_tokens": {"image_token": "<|turn|>"}, "use_auth_token": "secret"})");
    EXPECT_EQ(
        vocabulary.usage.named_tokens,
        (std::map<std::string, int32_t>{{"boi_token", kBegin}, {"eoi_token", kEnd}, {"image_token", kTurn}}));
    EXPECT_EQ(vocabulary.size(), chat_vocabulary().size());
    testing::internal::CaptureStderr();
    with_config(R"({"sot_token": "<|sot|>", "use_auth_token": "secret"})");
    const std::string warnings = testing::internal::GetCapturedStderr();
    EXPECT_TRUE(mentions(warnings, {"sot_token", "left out"}) && !mentions(warnings, {"auth"})) << warnings;
}

TEST_F(TokenizerJson, ASettingOfTheWrongKindIsRefusedInPlainWords) {
    EXPECT_TRUE(
        is_refused([&] { with_config(R"({"tokenizer_class": 5})"); }, {"wrong kind (type must be string"}));
}

TEST_F(TokenizerJson, AddedTokensHaveALimitInAll) {
    Json root = Json::parse(bare_json());
    for (size_t i = 0; i < kMaxAddedText / kLongestAddedToken; ++i) {
        root["added_tokens"].push_back(
            {{"id", kThink + 1 + i}, {"content", fmt::format("{:<{}}", i, kLongestAddedToken)}});
    }
    put("long.json", root.dump());
    EXPECT_TRUE(is_refused([&] { load_tokenizer(at("long.json")); }, {"4194304 bytes in all"}));
}

// Each file is cut short, which the parser would have found first.
TEST_F(TokenizerJson, TheLimitsOnAddedTokensAreCheckedBeforeALongFileIsParsed) {
    const auto expect_refused = [&](const std::string& name, const std::string& start, const char* words) {
        fs::remove_all(at("model"));
        put("model/tokenizer.json", bare_json());
        put("model/" + name, start + std::string(kLongJson, ' '));
        EXPECT_TRUE(is_refused([&] { load_tokenizer(at("model")); }, {name, words}));
    };
    const auto times = [](size_t count, const std::string& text) {
        std::string all;
        while (count-- > 0) all += text;
        return all;
    };
    const std::string list = R"({"added_tokens": [)", entry = R"({"content" : "\"["},)";
    const auto with_text = [](const std::string& text) { return R"({"content": ")" + text + "\"},"; };
    const std::string longest = times(kLongestAddedToken / 8, R"(\n\u20ac\ud83d\ude00)");
    expect_refused("tokenizer.json", list + times(kMaxAddedTokens, entry), "cut short");
    expect_refused("tokenizer.json", list + times(kMaxAddedTokens + 1, entry), "131072 added tokens");
    expect_refused("tokenizer.json", list + times(64, with_text(longest)), "cut short");
    expect_refused("tokenizer.json", list + times(64, with_text(longest)) + entry, "4194304 bytes in all");
    expect_refused("tokenizer.json", list + with_text(longest + "x"), "more than 65536 bytes");
    expect_refused("tokenizer.json", list + R"({"id": 4194303})", "cut short");
    expect_refused("tokenizer.json", list + R"({"id": 4194304})", "no id below 4194304");
    expect_refused("tokenizer.json", R"({"other": [)" + with_text(longest + "x"), "cut short");
    expect_refused("tokenizer_config.json", R"({"added_tokens_decoder": {"1": )" + with_text(longest + "x"),
                   "more than 65536 bytes");
    expect_refused("special_tokens_map.json", R"({"additional_special_tokens": [")" + longest + "x\"",
                   "more than 65536 bytes");
    expect_refused("added_tokens.json", "{\"" + longest + "x\": 1", "more than 65536 bytes");
}

TEST_F(TokenizerJson, TheFingerprintsOfStoredShardsStay) {
    EXPECT_EQ(byte_tokenizer().id().fingerprint, "d6cf0f66d228cf8b");
    EXPECT_EQ(char_tokenizer({U'a', U'b'}).id().fingerprint, "f653e31eb0e74ce0");
    EXPECT_EQ(Tokenizer(chat_vocabulary()).id().fingerprint, "422107ed7bbd3630");
}

TEST_F(TokenizerJson, NoBosTokenIsInvented) {
    put("model/tokenizer.json", patched(bare_json(), R"({"post_processor": null})"));
    const auto has_bos = [&](const std::string& settings) {
        put("model/tokenizer_config.json", R"({"eos_token": "<|end|>", )" + settings + "}");
        load_tokenizer(at("model")).save(at("saved.json"));
        return load_tokenizer(at("saved.json")).named_tokens().contains("bos_token");
    };
    EXPECT_FALSE(has_bos(R"("bos_token": null)"));
    EXPECT_FALSE(has_bos(R"("tokenizer_class": "Qwen2Tokenizer")"));
    EXPECT_TRUE(has_bos(R"("tokenizer_class": "GPT2TokenizerFast")"));
}

TEST_F(TokenizerJson, AVocabJsonFollowsItsClass) {
    Json vocab = tokenizer_document(byte_tokenizer().vocabulary())["model"]["vocab"];
    vocab["12"] = 257;
    put("pair/vocab.json", vocab.dump());
    put("pair/merges.txt", "1 2\n");
    const auto with_settings = [&](const std::string& settings) {
        put("pair/tokenizer_config.json", settings);
        return named_tokenizer(at("pair"));
    };
    const std::string text = "12e\u0301";
    const Ids gpt2{257, 'e', 0xCC, 0x81}, qwen2{'1', '2', 0xC3, 0xA9};
    EXPECT_EQ(with_settings("{}").encode(text), gpt2);
    EXPECT_EQ(with_settings(R"({"tokenizer_class": "Qwen2Tokenizer"})").encode(text), qwen2);
    EXPECT_EQ(with_settings(R"({"add_prefix_space": true})").encode("12"), (Ids{' ', 257}));
    EXPECT_EQ(with_settings(R"({"add_bos_token": true})").with_begin_token({'a'}), (Ids{256, 'a'}));
    EXPECT_TRUE(
        is_refused([&] { with_settings(R"({"tokenizer_class": "CLIPTokenizer"})"); }, {"CLIPTokenizer"}));
    put("pair/config.json", R"({"model_type": "qwen3"})");
    EXPECT_EQ(with_settings("{}").encode(text), qwen2);
}

TEST_F(TokenizerJson, GgufNamesAnEndTokenThatItCannotHold) {
    put("model/generation_config.json", R"({"eos_token_id": [259, 258, 260, 261]})");
    GgufHeader header;
    testing::internal::CaptureStderr();
    set_gguf_tokenizer(header, Tokenizer(with_config("{}")));
    EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), {"<t> is left out"}));
}

TEST_F(TokenizerJson, NewSpecialTokensGetTheIdsThatTransformersGives) {
    const Vocabulary vocabulary = with_config(
        R"({"extra_special_tokens": {"image_token": "<i>"}, "pad_token": "<p>", "sep_token": "<s>"})");
    EXPECT_EQ(Tokenizer(vocabulary).encode_prompt("<s><p><i>"), (std::vector{262, 263, 264}));
}

TEST_F(TokenizerJson, OlderFilesCountUnlessTheConfigListsTheAddedTokens) {
    put("model/special_tokens_map.json",
        R"({"eos_token": "<|turn|>", "additional_special_tokens": ["<s>"]})");
    put("model/added_tokens.json", R"({"<new>": 263, "<s>": 262})");
    const Tokenizer older(with_config(R"({"eos_token": "<|end|>"})"));
    EXPECT_EQ(older.end_token(), kTurn);
    EXPECT_EQ(older.encode("<s><new>"), (std::vector<int32_t>{'<', 's', '>', 263}));
    EXPECT_EQ(older.encode_prompt("<s><new>"), (std::vector{262, 263}));
    const Vocabulary newer = with_config(R"({"eos_token": "<|end|>", "added_tokens_decoder": {}})");
    EXPECT_EQ(newer.end_token, kEnd);
    EXPECT_EQ(newer.size(), chat_vocabulary().size());
    put("model/added_tokens.json", R"({"<new>": 300})");
    EXPECT_TRUE(is_refused([&] { with_config("{}"); }, {"added_tokens.json", "the id 300"}));
}

TEST_F(TokenizerJson, AnIdIsNeverWrappedOrRounded) {
    for (const char* id : {"4294967555", "259.5"}) {  // either would become 259
        put("model/config.json", fmt::format("{}{}}}", R"({"eos_token_id": )", id));
        EXPECT_TRUE(is_refused([&] { with_config("{}"); }, {"config.json", id}));
    }
}

TEST_F(TokenizerJson, WhatWeLackIsRefusedByName) {
    const auto split = [](const std::string& regex, const std::string& behavior = "Isolated") {
        return Json{
            {"pre_tokenizer", {{"type", "Split"}, {"pattern", {{"Regex", regex}}}, {"behavior", behavior}}}}
            .dump();
    };
    for (const auto& bad : Cases{
             {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Nmt"}]}})", "Nmt normalizer"},
             {R"({"model": {"dropout": 0.1}})", "dropout"},
             {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
             {R"({"model": {"type": "WordPiece"}})", "WordPiece"},
             {R"({"model": {"unk_token": "<|end|>", "vocab": {"Ā": null, "none": 0}}})", "unk_token"},
             {R"({"pre_tokenizer": {"type": "UnicodeScripts"}})", "UnicodeScripts pre-tokenizer"},
             {Json{{"normalizer", {{"type", "Sequence"}, {"normalizers", Json(65, {{"type", "NFC"}})}}}}
                  .dump(),
              "64 normalizers"},
             {split("(a"), "does not compile"},
             {split(R"([\p{L}&&[^a]])"), "construct &&"},
             {split(R"(\p{N}{1,3}+)"), "construct {1,3}+"},
             {split("a", "Other"), "behavior Other"},
             {R"({"post_processor": {"type": "Other"}})", "Other post-processor"},
             {R"({"post_processor": {"single": []}})", "its text once"},
             {R"({"post_processor": {"special_tokens": {"<|begin|>": {"ids": [999]}}}})", "id 999"},
             {R"({"decoder": {"type": "WordPiece"}})", "WordPiece decoder"},
             {R"({"model": {"merges": [7]}})", "(cannot use at() with number)"},
             {R"({"added_tokens": [{"id": 258, "content": ""}]})", "without text"}}) {
        EXPECT_TRUE(is_refused([&] { load_tokenizer(put("bad.json", patched(bare_json(), bad.first))); },
                               {"bad.json", bad.second}))
            << bad.first;
    }
    for (const auto& bad : Cases{{R"({"eos_token": 7})", "wrong kind"},
                                 {R"({"added_tokens_decoder": {"7": {"content": "<|end|>"}}})", "the id 7"},
                                 {"{", "cut short"},
                                 {"{]", "not valid JSON"}}) {
        EXPECT_TRUE(is_refused([&] { with_config(bad.first); }, {"tokenizer_config.json", bad.second}));
    }
    put("pieces/tokenizer.model", "\n\x0E\n\x05<unk>");
    EXPECT_TRUE(is_refused([&] { find_model_tokenizer(files_in(at("pieces")), tokenizer_class_of); },
                           {"SentencePiece"}));
}

TEST_F(TokenizerJson, OneFromTheHubNeedsTheNetworkOnlyOnce) {
    LoopbackServer hub([](const std::string& request, size_t) {
        if (request.find("/tokenizer.json ") != request.npos) return http_answer(200, bare_json());
        return request.find("/config.json ") != request.npos ? http_answer(200, R"({"eos_token_id": 260})")
                                                             : http_answer(404);
    });
    use_hub_at(hub.url());
    EXPECT_EQ(hub_tokenizer("me/model").end_token(), kTurn);
    hub.stop();
    EXPECT_EQ(hub_tokenizer("me/model").end_token(), kTurn);
    EXPECT_TRUE(
        is_refused([] { hub_tokenizer("me/other", {.offline = true}); }, {"me/other", "tokenizer.json"}));
}

TEST(AddedTokens, AVeryLongOneIsRefused) {
    const Json entry = {{"content", std::string(kLongestAddedToken + 1, 'a')}};
    EXPECT_TRUE(is_refused([&] { read_added_token(entry, "tokenizer.json"); }, {"more than 65536 bytes"}));
}

}  // namespace tokenizer_json_test
}  // namespace llmc
