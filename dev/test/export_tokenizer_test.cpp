// What an export says of its tokenizer: the class, the special tokens and the settings.
#include "dev/test/hf_folder_support.h"

namespace llmc {
namespace export_tokenizer_test {

using ExportedTokenizer = HfFolderTest;

TEST_F(ExportedTokenizer, WhatTheSourcesTokenizerClassAssumesIsSpelledOut) {
    train("run");
    succeed("export -e run --format hf -o hf");
    const auto exported = [&](const std::string& settings) {
        put("hf/tokenizer_config.json", settings);
        succeed("export -e hf --format hf -o again --replace");
        return select_keys(json("again/tokenizer_config.json"), {"padding_side", "pad_token", "unk_token"});
    };
    EXPECT_EQ(exported(R"({"tokenizer_class": "Qwen2TokenizerFast", "unk_token": null})"),
              Json::parse(R"({"pad_token": "<|endoftext|>", "unk_token": null})"));
    EXPECT_EQ(exported("{}"), Json::parse(R"({"unk_token": "<|endoftext|>"})"));
    EXPECT_EQ(exported(R"({"tokenizer_class": "GemmaTokenizer"})"),
              Json::parse(R"({"padding_side": "left"})"));
    EXPECT_EQ(exported(R"({"tokenizer_class": "GemmaTokenizer", "padding_side": "right"})"),
              Json::parse(R"({"padding_side": "right"})"));
    EXPECT_EQ(exported(R"({"tokenizer_class": "CodeLlamaTokenizer"})"),
              Json::parse(R"({"padding_side": "left"})"));
    for (const std::string name : {"CodeLlamaTokenizer", "GPTNeoXTokenizer", "PreTrainedTokenizerFast"}) {
        put("hf/tokenizer_config.json", Json{{"tokenizer_class", name}}.dump());
        EXPECT_EQ(succeed("export -e hf --format hf -o again --replace").warns(name),
                  !name.starts_with("Pre"));
    }
    EXPECT_TRUE(tokenizer_class_defaults("LlamaTokenizer", "llama", false).pads_left);
    EXPECT_FALSE(tokenizer_class_defaults("LlamaTokenizer", "llama", true).pads_left);
    EXPECT_FALSE(tokenizer_class_defaults("LlamaTokenizer", "mistral", false).pads_left);
}

TEST_F(ExportedTokenizer, ATrainedModelStopsAtTheEndTokensOfItsTraining) {
    train_chat_model();
    const Json ids = {{"bos_token_id", 1}, {"eos_token_id", {2, kTurn}}};
    put("hf/generation_config.json", ids.dump());
    succeed("export -e hf --format hf -o same");
    EXPECT_EQ(json("same/generation_config.json"), ids);
    succeed("-e hf -i lines.txt -t 16 -x 1 -s 0 -o tuned");
    succeed("export -e tuned --format hf -o trained");
    EXPECT_EQ(json("trained/generation_config.json")["eos_token_id"], Json({kTurn, kEnd}));
    EXPECT_EQ(json("trained/generation_config.json")["bos_token_id"], kBegin);
}

TEST_F(ExportedTokenizer, AFourthEndTokenIsNamedAsGgufHoldsThree) {
    train_chat_model();
    Json tokenizer = json("hf/tokenizer.json");
    for (Json& token : tokenizer["added_tokens"]) token["special"] = true;
    put("hf/tokenizer.json", tokenizer.dump());
    put("hf/generation_config.json", Json{{"eos_token_id", {kEnd, kTurn, kBegin, kThink}}}.dump());
    const Outcome outcome = succeed("export -e hf --format gguf -o model.gguf");
    EXPECT_TRUE(outcome.warns("three end tokens, so <t> is left out")) << outcome;
    EXPECT_NE(contents("model.gguf").find("eom_token_id" + raw_bytes(Ids{4, kBegin})), std::string::npos);
}

TEST_F(ExportedTokenizer, NoBosTokenIsInvented) {
    train("run");
    succeed("export -e run --format hf -o hf");
    for (const std::string name : {"tokenizer_config.json", "generation_config.json", "config.json"}) {
        Json settings = json("hf/" + name);
        settings[name.starts_with("tokenizer") ? "bos_token" : "bos_token_id"] = nullptr;
        put("hf/" + name, settings.dump());
    }
    succeed("-e hf -i train.bin -t 16 -x 1 -s 0 -o tuned");
    for (const std::string model : {"hf", "tuned"}) {
        succeed("export --format hf -o again --replace -e " + model);
        EXPECT_TRUE(json("again/tokenizer_config.json")["bos_token"].is_null()) << model;
        EXPECT_TRUE(json("again/generation_config.json").at("bos_token_id").is_null()) << model;
        EXPECT_TRUE(json("again/config.json").at("bos_token_id").is_null()) << model;
    }
}

TEST_F(ExportedTokenizer, NoEosTokenOrLengthLimitIsInvented) {
    train("run");
    succeed("export -e run --format hf -o hf");
    EXPECT_TRUE(json("hf/tokenizer_config.json").contains("model_max_length"));
    for (const char* settings :
         {R"({"eos_token": null})", R"({"tokenizer_class": "PreTrainedTokenizerFast"})"}) {
        put("hf/tokenizer_config.json", settings);
        fs::remove_all(at("tuned"));
        succeed("-e hf -i train.bin -t 16 -x 1 -s 0 -o tuned");
        for (const std::string model : {"hf", "tuned"}) {
            succeed("export --format hf -o again --replace -e " + model);
            EXPECT_EQ(select_keys(json("again/tokenizer_config.json"), {"eos_token", "model_max_length"}),
                      Json::parse(R"({"eos_token": null})"))
                << model << settings;
            EXPECT_EQ(json("again/generation_config.json")["eos_token_id"], 256) << model << settings;
        }
    }
}

TEST_F(ExportedTokenizer, QwensClassHasItsOwnEosTokenWhateverEndsGeneration) {
    put("a.txt", std::string(400, 'a'));
    succeed("train-tokenizer a.txt --vocab-size 260 -o bpe.json");
    succeed(
        "-e llama:d1 --qk-norm --tokenizer bpe.json --channels 16 --heads 2 -i a.txt -t 8 -x 0 -s 0 -o run");
    succeed("export -e run --format hf -o hf");
    fs::remove(at("hf/tokenizer_config.json"));
    put("hf/generation_config.json", R"({"eos_token_id": 259})");
    succeed("export -e hf --format hf -o again");
    EXPECT_EQ(json("again/tokenizer_config.json")["eos_token"], "<|endoftext|>");
    EXPECT_EQ(json("again/generation_config.json")["eos_token_id"], 259);
}

TEST_F(ExportedTokenizer, Gpt2sClassKeepsItsOwnTokensAndAnOldLengthLimit) {
    put("a.txt", std::string(400, 'a'));
    succeed("train-tokenizer a.txt --vocab-size 260 -o bpe.json");
    succeed("--layers 1 --tokenizer bpe.json --channels 16 --heads 2 -i a.txt -t 8 -x 0 -s 0 -o run");
    succeed("export -e run --format hf -o hf");
    put("hf/generation_config.json", R"({"eos_token_id": [259, 257]})");
    const auto exported = [&](const char* settings) {
        put("hf/tokenizer_config.json", settings);
        succeed("export -e hf --format hf -o again --replace");
        return select_keys(json("again/tokenizer_config.json"),
                           {"bos_token", "eos_token", "model_max_length"});
    };
    EXPECT_EQ(exported(R"({"max_len": 77})"),
              Json::parse(
                  R"({"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "model_max_length": 77})"));
    EXPECT_EQ(exported(R"({"tokenizer_class": "GPT2Tokenizer", "eos_token": "<|im_end|>"})"),
              Json::parse(R"({"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>"})"));
}

TEST_F(ExportedTokenizer, SpecialTokensOfTheOlderMapSurviveTraining) {
    train("run");
    succeed("export -e run --format hf -o hf");
    put("hf/special_tokens_map.json", R"({"additional_special_tokens": [{"content": "<|endoftext|>"}]})");
    succeed("-e hf -i train.bin -t 16 -x 1 -s 0 -o tuned");
    fs::remove(at("hf/tokenizer_config.json"));
    for (const std::string model : {"hf", "tuned"}) {
        succeed("export --format hf -o again --replace -e " + model);
        EXPECT_EQ(json("again/tokenizer_config.json")["additional_special_tokens"],
                  Json::array({"<|endoftext|>"}));
    }
}

TEST_F(ExportedTokenizer, SettingsThatTokenizerJsonOverrulesAreNamed) {
    train("run");
    succeed("export -e run --format hf -o hf");
    const std::string tokenizer = contents("hf/tokenizer.json");
    for (const auto& [settings, name] :
         {std::pair(R"({"tokenizer_class": "PreTrainedTokenizerFast", "add_prefix_space": true})",
                    "add_prefix_space"),
          {R"({"added_tokens_decoder": {"256": {"content": "<|endoftext|>", "lstrip": true}}})", "lstrip"}}) {
        put("hf/tokenizer_config.json", settings);
        EXPECT_TRUE(succeed("export -e hf --format hf -o again --replace").warns(name));
        EXPECT_EQ(contents("again/tokenizer.json"), tokenizer);
    }
}

TEST_F(ExportedTokenizer, AFamilyWithoutATokenizerClassGetsNoSpecialTokens) {
    succeed(
        "-e llama:d1 --tokenizer byte --channels 16 --heads 2 --context 32 -i train.bin -x 0 -s 0 -o run");
    succeed("export -e run --format hf -o hf");
    const auto exported = [&] {
        succeed("export -e hf --format hf -o again --replace");
        EXPECT_EQ(select_keys(json("again/config.json"), {"bos_token_id", "eos_token_id"}),
                  Json::parse(R"({"bos_token_id": 256, "eos_token_id": 256})"));
        return select_keys(json("again/tokenizer_config.json"), {"bos_token", "eos_token"});
    };
    const Json none = Json::parse(R"({"eos_token": null})");
    put("hf/tokenizer_config.json", "{}");
    EXPECT_EQ(exported(), none);
    fs::remove(at("hf/tokenizer_config.json"));
    EXPECT_EQ(exported(), none);
    change("hf/tokenizer.json", R"({"post_processor": {"type": "TemplateProcessing", "pair": [],
        "single": [{"SpecialToken": {"id": "<|endoftext|>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
        "special_tokens": {"<|endoftext|>": {"id": "<|endoftext|>", "ids": [256], "tokens": ["<|endoftext|>"]}}}})");
    EXPECT_EQ(exported(), none);
    const Json both = {{"bos_token", "<|endoftext|>"}, {"eos_token", "<|endoftext|>"}};
    put("hf/special_tokens_map.json", both.dump());
    EXPECT_EQ(exported(), both);
}

TEST_F(ExportedTokenizer, SplitSpecialTokensIsKeptAndSaidToHaveNoEffectHere) {
    train_chat_model();
    for (const bool splits : {true, false}) {
        change("hf/tokenizer_config.json", Json{{"split_special_tokens", splits}}.dump());
        EXPECT_EQ(succeed("export -e hf --format hf -o again --replace").warns("split_special_tokens"),
                  splits);
        EXPECT_EQ(json("again/tokenizer_config.json")["split_special_tokens"], splits);
    }
}

TEST_F(ExportedTokenizer, OtherTokenizerFilesAreSaidToBeLeftOut) {
    train_chat_model();
    change("hf/tokenizer_config.json", R"({"fast_tokenizer_files": ["tokenizer.4.0.0.json"]})");
    EXPECT_TRUE(succeed("export -e hf --format hf -o again").warns("fast_tokenizer_files"));
}

TEST_F(ExportedTokenizer, ATokenizerThatWeCannotReadIsPassedOnWithItsEndTokens) {
    train_chat_model();
    change("hf/tokenizer.json", R"({"normalizer": {"type": "Precompiled"}})");
    put("hf/additional_chat_templates/a@1.jinja", "tools");
    succeed("-e hf -i train.bin -t 16 -x 1 -s 0 -o tuned");
    succeed("-y 1 -x 2 -o tuned");
    for (const std::string model : {"hf", "tuned"}) {
        succeed(fmt::format("export --format hf -o {0}.out -e {0}", model));
        for (const std::string name : {"tokenizer.json", "tokenizer_config.json", "generation_config.json",
                                       "config.json", "additional_chat_templates/a@1.jinja"})
            EXPECT_TRUE(same_file(fmt::format("{}.out/{}", model, name), "hf/" + name));
    }
    expect_refusal("generate -e tuned --prompt a", {"could not be read", "--tokenizer"});
}

TEST_F(ExportedTokenizer, TheSidesAndPadTokenInTokenizerJsonAreKept) {
    train_chat_model();
    put("hf/tokenizer_config.json", R"({"eos_token": "<|end|>"})");
    change("hf/tokenizer.json", R"({"padding": {"direction": "Left", "pad_token": "<|turn|>"},
        "truncation": {"direction": "Left", "max_length": 5}})");
    const auto exported = [&](const std::string& model) {
        succeed("export --format hf -o again --replace -e " + model);
        return select_keys(json("again/tokenizer_config.json"),
                           {"padding_side", "truncation_side", "pad_token"});
    };
    succeed("-e hf -i lines.txt -t 16 -x 1 -s 0 -o tuned");
    const Json kept = {{"padding_side", "left"}, {"truncation_side", "left"}, {"pad_token", "<|turn|>"}};
    for (const char* model : {"hf", "tuned"}) EXPECT_EQ(exported(model), kept) << model;
    change("hf/tokenizer.json", R"({"padding": {"pad_token": "[PAD]"}})");
    EXPECT_TRUE(succeed("export --format hf -o other -e hf").warns("[PAD]"));
    EXPECT_FALSE(json("other/tokenizer_config.json").contains("pad_token"));
    change("hf/tokenizer_config.json", R"({"padding_side": "right", "pad_token": "<|end|>"})");
    EXPECT_EQ(exported("hf"),
              (Json{{"padding_side", "right"}, {"truncation_side", "left"}, {"pad_token", "<|end|>"}}));
}

TEST_F(ExportedTokenizer, AClassWithoutABosTokenGetsNoneButItsBeginningTokenStays) {
    train_chat_model("-x 1 --qk-norm");
    fs::remove(at("hf/tokenizer_config.json"));
    succeed("-e hf -i lines.txt -t 16 -x 1 -s 0 -o tuned");
    for (const std::string model : {"hf", "tuned"}) {
        succeed("export --format hf -o again --replace -e " + model);
        EXPECT_FALSE(json("again/tokenizer_config.json").contains("bos_token")) << model;
        EXPECT_EQ(load_tokenizer(at("again")).vocabulary().begin_token, kBegin) << model;
    }
    succeed("export -e hf --format gguf -o model.gguf");
    EXPECT_NE(contents("model.gguf").find("bos_token_id" + raw_bytes(Ids{4, kBegin})), std::string::npos);

    const std::string line =
        R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]})";
    put("chat.jsonl", line + "\n" + line + "\n");
    put("own.jinja", "{{ bos_token }}{% for m in messages %}{{ m.content }}<|end|>{% endfor %}");
    succeed("-e hf -i chat.jsonl -j chat.jsonl --chat-template own.jinja -b 1 -t 16 -x 1 -s 0 -o chat");
    succeed("export --format hf -o again --replace -e chat");
    EXPECT_EQ(json("again/tokenizer_config.json")["bos_token"], "<|begin|>");
}

TEST(TokenizerClass, SomeTypesHaveNoBosTokenWhateverClassIsNamed) {
    for (const char* type : {"qwen2", "mistral", "phi3"})
        EXPECT_TRUE(tokenizer_class_defaults("GPT2TokenizerFast", type, true).lacks_bos_token) << type;
    EXPECT_FALSE(tokenizer_class_defaults("GPT2TokenizerFast", "qwen3", true).lacks_bos_token);
}

TEST_F(ExportedTokenizer, AnEmptyBosTokenIsNone) {
    train("run", "-x 1");
    succeed("export -e run --format hf -o hf");
    change("hf/tokenizer_config.json",
           R"({"tokenizer_class": "GPT2Tokenizer", "bos_token": "", "unk_token": ""})");
    succeed("export -e hf --format hf -o again");
    for (const char* role : {"bos_token", "unk_token"})
        EXPECT_TRUE(json("again/tokenizer_config.json")[role].is_null()) << role;
}

TEST_F(ExportedTokenizer, AModelAndATokenizerFromTwoFoldersKeepTheSettingsOfBoth) {
    train_chat_model();
    Vocabulary plain = chat_vocabulary();
    plain.usage = {};
    fs::create_directory(at("tok"));
    Tokenizer(plain).save(at("tok/tokenizer.json"));
    put("tok/tokenizer_config.json",
        R"({"eos_token":"<|end|>","padding_side":"left","model_max_length":99})");
    put("tok/special_tokens_map.json", R"({"additional_special_tokens":[{"content":"<|turn|>"}]})");
    for (const char* name : {kTokenizerName, kHfTokenizerConfigName}) fs::remove(at("hf/") + name);
    succeed("export -e hf --tokenizer tok --format hf -o both");
    EXPECT_EQ(json("both/tokenizer_config.json").at("padding_side"), "left");
    succeed("tokenize lines.txt --tokenizer tok -o shards");
    succeed("-e d6 --layers 1 --channels 12 --context 8 -i shards_train.bin -x 0 -s 0 -o new");
    succeed("export -e new --format hf -o fresh");
    EXPECT_EQ(json("fresh/tokenizer_config.json").at("padding_side"), "left");
    EXPECT_EQ(json("fresh/tokenizer_config.json").at("model_max_length"), 8);
    EXPECT_EQ(json("fresh/tokenizer_config.json").at("additional_special_tokens"), Json::array({"<|turn|>"}));
    succeed("export -e hf --tokenizer tok --format gguf -o both.gguf");
    EXPECT_NE(contents("both.gguf").find("eot_token_id"), std::string::npos);
}

TEST_F(ExportedTokenizer, SettingsWithoutTheirVocabularyAreNamed) {
    train_chat_model();
    fs::remove(at("hf/tokenizer.json"));
    EXPECT_TRUE(succeed("inspect hf").warns("no vocabulary"));
}

}  // namespace export_tokenizer_test
}  // namespace llmc
