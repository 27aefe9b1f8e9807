// Llama, Mistral and Qwen3 as Hugging Face's files and as GGUF, through the real program.
// dev/reference/check_models.py hands such files to transformers and llama.cpp.
#include "dev/test/hf_folder_support.h"
#include "dev/test/loopback_server.h"
#include "llmc/formats/hf_export.h"

namespace llmc {
namespace llama_files_test {

const std::string kLlamaConfig = R"({"model_type": "llama", "hidden_size": 16, "num_attention_heads": 4,
    "num_hidden_layers": 1, "intermediate_size": 24, "vocab_size": 262, "max_position_embeddings": 64})";
const std::string kLlama3Scaling = R"("rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1,
    "high_freq_factor": 4, "original_max_position_embeddings": 32)";

class LlamaFiles : public HfFolderTest {
protected:
    ModelShape config_with(const std::string& change) const {
        return shape_of(read_hf_config(put("config.json", patched(kLlamaConfig, change))));
    }
};

TEST_F(LlamaFiles, AConfigHasTransformersDefaultsAndTwoSpellingsOfRope) {
    const ModelShape plain = config_with("{}");
    EXPECT_FALSE(plain.tied);
    EXPECT_EQ(plain.llama, (LlamaShape{.kv_heads = 4, .head_size = 4, .hidden = 24, .norm_epsilon = 1e-6}));
    EXPECT_EQ(
        config_with(R"({"model_type": "qwen3", "num_key_value_heads": 2, "sliding_window": 8})").llama,
        (LlamaShape{.kv_heads = 2, .head_size = 128, .hidden = 24, .qk_norm = true, .norm_epsilon = 1e-6}));
    const ModelShape scaled = config_with(R"({"rope_theta": 500, "rope_scaling": {)" + kLlama3Scaling + "}}");
    EXPECT_EQ(scaled.llama->rope.theta, 500);
    EXPECT_EQ(scaled.llama->rope.scaling, llama3_scaling(8, 1, 4, 32));
    EXPECT_EQ(config_with(R"({"rope_parameters": {"rope_theta": 500, )" + kLlama3Scaling + "}}"), scaled);
    EXPECT_EQ(read_hf_config(put("config.json", hf_config(spec_of(scaled)).dump())), spec_of(scaled));
}

TEST_F(LlamaFiles, ASettingThatWeLackIsRefusedByName) {
    for (const auto& bad : std::vector<std::pair<std::string, std::string>>{
             {R"("model_type": "mixtral")", "mixtral"},
             {R"("hidden_act": "gelu")", "hidden_act"},
             {R"("is_causal": false)", "is_causal"},
             {R"("sliding_window": 16)", "sliding_window"},
             {R"("layer_types": ["sliding_attention"])", "sliding_attention"},
             {R"("rope_scaling": {"type": "dynamic", "factor": 2})", "dynamic"},
             {R"("rope_scaling": {"type": "yarn", "beta_fast": -1})", "beta_fast"},
             {R"("rope_scaling": {"type": "longrope", "short_factor": [1]})", "short_factor"},
             {R"("rope_scaling": {"type": "longrope", "short_factor": [1, 1], "long_factor": [1, 0]})",
              "long_factor"},
             {R"("per_layer_config": {"0": {"intermediate_size": 8}})", "per_layer_config"},
             {R"("rope_parameters": {"full_attention": {"rope_theta": 5}})",
              "rope_parameters.full_attention"},
             {R"("rope_scaling": {"rope_type": "llama3"})", "rope_scaling.factor"},
             {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
             {R"("rope_parameters": {"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
             {R"("rope_interleaved": true)", "rope_interleaved"},
             {R"("quantization_config": {"quant_method": "gptq"})", "quantization_config"},
             {R"("num_key_value_heads": 3)", "do not divide"},
             {R"("num_attention_heads": 0)", "heads"},
             {R"("head_dim": 5)", "even"}}) {
        EXPECT_TRUE(is_refused([&] { config_with("{" + bad.first + "}"); }, {"config.json", bad.second}))
            << bad.first;
    }
}

TEST_F(LlamaFiles, AMistralStaysOneThroughTrainingResumingAndExport) {
    train_chat_model();
    change("hf/config.json", R"({"model_type": "mistral", "sliding_window": 32})");
    EXPECT_EQ(evaluate("-e hf -j val.bin")["loss"], evaluate("-e run -j val.bin")["loss"]);
    succeed("-e hf -i lines.txt -t 16 -x 1 -s 0 -o tuned");
    succeed("-y 1 -x 2 -o tuned");
    EXPECT_TRUE(succeed("export -e tuned --format hf -o again").says("model_type mistral"));
    EXPECT_EQ(json("again/config.json")["architectures"][0], "MistralForCausalLM");
    EXPECT_TRUE(json("again/config.json").at("sliding_window").is_null());
    succeed("export -e hf --format gguf -o mistral.gguf");
    succeed("export -e run --format gguf -o llama.gguf");
    EXPECT_TRUE(same_file("mistral.gguf", "llama.gguf"));
}

TEST_F(LlamaFiles, AModelAndItsTokenizerComeBackFromAnExportUnchanged) {
    for (const char* flags : {"--untied", "--qk-norm"}) {
        train_chat_model(fmt::format("-x 2 {}", flags));
        succeed("-e hf -i lines.txt -t 16 -x 0 -s 0 -o back");
        EXPECT_TRUE(same_file("back/model_00000000.safetensors", "run/model_00000002.safetensors"));
        EXPECT_TRUE(same_file("back/tokenizer.json", "chat.json"));
    }
    EXPECT_EQ(Json::parse(contents("hf/config.json"))["architectures"][0], "Qwen3ForCausalLM");
    EXPECT_TRUE(succeed("inspect hf").says("QK-norm"));
    expect_refusal("export -e run --format llmc -o model.bin", {"Llama", "--format hf"});
}

TEST_F(LlamaFiles, AChatModelBeginsUnseenAndStopsAtAnyOfItsEndTokens) {
    train_chat_model("-x 150");
    const std::string flags = " -g 4 --temperature 0";
    EXPECT_EQ(succeed("generate -e run" + flags).out, "abc\n");
    EXPECT_EQ(succeed("generate -e run --prompt a --stop-at-end=0" + flags).out, "abc<|end|><|begin|>\n");
    change("hf/tokenizer_config.json", R"({"eos_token": "<|turn|>"})");
    EXPECT_EQ(succeed("generate -e hf --prompt <|begin|>ab" + flags).out, "<|begin|>abc\n");
}

TEST_F(LlamaFiles, TensorsThatTheConfigDoesNotCallForAreRefused) {
    train_chat_model("-x 2 --qk-norm --untied");
    change("hf/config.json", R"({"model_type": "llama", "architectures": null})");
    expect_refusal("generate -e hf", {"model.layers.0.self_attn.k_norm.weight"});
}

TEST_F(LlamaFiles, AFileThatThePinnedCommitLacksComesWithTheWayToANewerOne) {
    const std::string commit(40, 'a'), header = "X-Repo-Commit: " + commit + "\r\n";
    const LoopbackServer hub([&](const std::string& request, size_t) {
        const auto asks = [&](const char* name) { return request.find(name) != request.npos; };
        if (asks("/squashed/")) return http_answer(404, "", "X-Error-Code: RevisionNotFound\r\n");
        if (asks("/uploading/") && asks("/config.json")) return http_answer(200, kLlamaConfig, header);
        return http_answer(404, "", header);
    });
    use_hub_at(hub.url());
    put("cache/hub/me/squashed/.commit", commit);
    expect_refusal("generate -e hf:me/empty", {"config.json"});
    for (const std::string name : {"me/empty", "me/uploading", "me/squashed"})
        expect_refusal("generate -e hf:" + name, {"at commit " + commit, "delete", "cache/hub/" + name});
    put("hf/hub/models--you--uploading/refs/main", commit);
    expect_refusal("generate -e hf:you/uploading", {"model.safetensors", "hf download"});
    const Outcome named = run("generate -e hf:me/uploading@" + commit);
    EXPECT_TRUE(named.warns("has no model.safetensors") && !named.warns("The cache holds")) << named;
}

TEST_F(LlamaFiles, ARefusalOrAPlanComesBeforeTheWeightsAreDownloaded) {
    const LoopbackServer hub([](const std::string& request, size_t) {
        const auto asks = [&](const char* name) { return request.find(name) != request.npos; };
        if (asks("/relu/resolve/main/config.json"))
            return http_answer(200, patched(kLlamaConfig, R"({"hidden_act": "relu"})"));
        if (asks("/config.json")) return http_answer(200, kLlamaConfig);
        if (!asks(".index.json")) return http_answer(404);
        return http_answer(200, R"({"weight_map": {"model.layers.0.mlp.up_proj.bias": "part.safetensors"}})");
    });
    for (const char* name : {"HF_HUB_OFFLINE", "HF_TOKEN"}) set_variable(name, "");
    set_variable("no_proxy", "*");
    set_variable("HF_ENDPOINT", hub.url());
    expect_refusal("generate -e hf:me/relu", {"hidden_act"});
    EXPECT_EQ(hub.requests().size(), 2U);  // config.json, and adapter_config.json
    expect_refusal("generate -e hf:me/larger", {"up_proj.bias"});
    EXPECT_NE(hub.requests().back().find(".index.json"), std::string::npos);
    const size_t requests = hub.requests().size();
    EXPECT_TRUE(succeed("-e hf:me/planned --dry-run").says("4 key-value heads"));
    EXPECT_EQ(hub.requests().size(), requests + 2);
    expect_refusal("-e hf:me/planned --dry-run --layers 2", {"saved model"});
    put("cache/hub/me/partial/config.json", kLlamaConfig);
    expect_refusal("generate -e hf:me/partial --offline", {"model.safetensors", "offline"});
}

TEST_F(LlamaFiles, ATokenizerThatWeLackLeavesOnlyTokenShards) {
    train_chat_model();
    change("hf/tokenizer.json", R"({"normalizer": {"type": "Precompiled"}})");
    EXPECT_EQ(evaluate("-e hf -j val.bin")["loss"], evaluate("-e run -j val.bin")["loss"]);
    for (const char* command : {"generate -e hf --prompt a", "-e hf -i lines.txt", "-e hf -x 1",
                                "eval -e hf/model.safetensors -j lines.txt"}) {
        const Outcome outcome = run(command);
        EXPECT_EQ(outcome.status, 2) << command;
        EXPECT_NE(outcome.err.find("Precompiled normalizer", outcome.err.find("error: ")), std::string::npos)
            << outcome;
    }
}

TEST_F(LlamaFiles, ATokenWithoutAnEmbeddingIsRefusedBeforeTraining) {
    train_chat_model();
    change("hf/tokenizer_config.json", R"({"pad_token": "<pad>"})");
    for (const char* command : {"-e hf -i lines.txt -x 1", "generate -e hf/model.safetensors"}) {
        expect_refusal(command, {"262 embeddings", "<pad>"});
    }
}

TEST_F(LlamaFiles, AnExportLeavesNoSettingsOfTheModelThatItReplaces) {
    train_chat_model();
    put("hf/added_tokens.json", R"({"<old>": 262})");
    put("hf/special_tokens_map.json", R"({"eos_token": "<old>"})");
    put("hf/chat_template.jinja", "old");
    put("hf/additional_chat_templates/tools.jinja", "old");
    put("hf/README.md", "the user's");
    succeed("export -e run --format hf -o hf --replace");
    EXPECT_EQ(names_in(at("hf")),
              (std::vector<std::string>{"README.md", "config.json", "generation_config.json",
                                        "model.safetensors", "tokenizer.json", "tokenizer_config.json"}));
    EXPECT_EQ(to_tokenizer_json(load_tokenizer(at("hf")).vocabulary()), contents("chat.json"));
}

TEST_F(LlamaFiles, InspectCallsNoFileOfAnExportDamaged) {
    train_chat_model();
    for (const fs::path& path : fs::directory_iterator(at("hf")))
        succeed("inspect hf/" + path.filename().string());
    EXPECT_TRUE(succeed("inspect hf/config.json").says("1 key-value heads"));
}

TEST_F(LlamaFiles, InspectTellsADamagedTokenizerFromOneThatWeLack) {
    train_chat_model();
    change("hf/tokenizer.json", R"({"normalizer": {"type": "Precompiled"}})");
    EXPECT_TRUE(succeed("inspect hf").says("its tokenizer is not checked"));
    EXPECT_TRUE(succeed("inspect hf/tokenizer.json").says("Precompiled normalizer"));
    put("hf/tokenizer.json", contents("hf/tokenizer.json").substr(0, 100));
    const Outcome cut = run("inspect hf");
    EXPECT_EQ(cut.status, 2);
    EXPECT_TRUE(cut.warns("NOT WHOLE") && cut.warns("tokenizer.json")) << cut;
}

TEST_F(LlamaFiles, AFileThatIsNoModelOfOursIsNamedForWhatItIs) {
    train_chat_model();
    succeed("export -e run --format gguf -o model.gguf");
    expect_refusal("generate -e model.gguf", {"GGUF"});
    put("pytorch_model.bin", "PK\3\4");
    expect_refusal("generate -e pytorch_model.bin", {"pickled"});
    put("hf/model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
    expect_refusal("generate -e hf", {"git lfs pull"});
}

TEST_F(LlamaFiles, QuestionsInGpt2sIdsAreNotScored) {
    train_chat_model();
    const std::string binary = "dev/data/hellaswag/hellaswag_val.bin";
    const std::string training = "-e run -i train.bin -t 16 -x 0 -s 0 -h 1";
    put(binary, header_bytes({kChoicesMagic, 1, 1, 22}) +
                    raw_bytes(std::vector<uint16_t>{65535, 22, 0, 1, 2, 1, 97, 1, 98, 1, 99}));
    expect_refusal("eval -e run --choices " + binary, {"GPT-2's ids", "JSON Lines"});
    expect_refusal(training, {"GPT-2's ids"});
    const std::string question = R"({"ctx": "a", "endings": ["b"], "label": 0})";
    put("dev/data/hellaswag/hellaswag_val.jsonl", question + "\n" + question);
    EXPECT_TRUE(succeed(training).says("HellaSwag: 2/2"));
}

TEST_F(LlamaFiles, WhatAnotherProgramCouldNotLoadIsNotWritten) {
    train_chat_model("-x 2 --qk-norm");
    change("hf/config.json", R"({"rope_scaling": {)" + kLlama3Scaling + "}}");
    expect_refusal("export -e hf --format gguf -o model.gguf", {"QK-norm", "RoPE scaling"});
    change("hf/config.json", R"({"rope_scaling": null})");
    change("hf/tokenizer.json", R"({"pre_tokenizer": {"type": "ByteLevel"}})");
    expect_refusal("export -e hf --format gguf -o model.gguf", {"ignore_merges"});
    EXPECT_FALSE(exists("model.gguf"));
    EXPECT_TRUE(is_refused(
        [&] {
            exported_config(spec_of(config_with(R"({"num_attention_heads": 3, "head_dim": 4})")),
                            Json::object(), DType::f32);
        },
        {"divide"}));
}

TEST_F(LlamaFiles, WhatTheSmallFilesShowIsRefusedBeforeTheWeightsAreDownloaded) {
    train_chat_model();
    change("hf/tokenizer_config.json", R"({"chat_template": null})");
    const LoopbackServer hub([&](const std::string& request, size_t) {
        const std::string name = "hf/" + fs::path(split(request, ' ').at(1)).filename().string();
        return exists(name) ? http_answer(200, contents(name)) : http_answer(404);
    });
    for (const char* name : {"HF_HUB_OFFLINE", "HF_TOKEN"}) set_variable(name, "");
    set_variable("no_proxy", "*");
    set_variable("HF_ENDPOINT", hub.url());
    put("chats.jsonl", R"({"prompt": "a", "completion": "b"})");
    succeed("tokenize lines.txt --tokenizer byte -o bytes");
    for (const auto& [command, word] : {std::pair("-i chats.jsonl", "no chat template"),
                                        {"-i bytes_train.bin", "was made by the tokenizer byte"},
                                        {"-i lines.txt --tokenizer typo.json", "typo.json"},
                                        {"-i lines.txt --lora 4 --lora-targets qproj", "qproj"},
                                        {"-i lines.txt -t 64", "context"},
                                        {"chat", "no chat template"},
                                        {"generate --tokenizer byte", "but the model has"},
                                        {"eval -j lines.txt -t 64", "context"},
                                        {"export --format hf -o lines.txt/x", "cannot create"},
                                        {"generate --base hf", "no adapter"},
                                        {"export --format llmc -o x.bin", "only GPT-2's"},
                                        {"export --format peft -o x", "has none"}})
        expect_refusal(fmt::format("{} -e hf:me/model", command), {word});
    succeed("-e hf -i train.bin -t 16 -x 1 -s 0 --lora 2 -o lora");
    succeed("export -e lora --format peft -o peft");
    change("peft/adapter_config.json", R"({"base_model_name_or_path": "me/model"})");
    expect_refusal("chat -e peft", {"error: the model has no chat template"});
    succeed("-e peft -i train.bin --dry-run");
    fs::create_symlink("gone", at("peft/chat_template.jinja"));
    EXPECT_TRUE(run("chat -e peft").warns("is a link to"));
    fs::remove(at("peft/adapter_model.safetensors"));
    expect_refusal("generate -e peft", {"adapter_model"});
    EXPECT_FALSE(exists("cache/hub/me/model/model.safetensors"));
    const Outcome piped = shell(
        R"(echo '{{ messages[0].content }}<|end|>{{ messages[-1].content }}' | "$0" -e hf:me/model -i chats.jsonl --chat-template /dev/stdin)");
    EXPECT_FALSE(piped.warns("is not a chat template")) << piped;
    succeed("generate -g 1 -e hf:me/model");
}

TEST_F(LlamaFiles, ABrokenSettingOrOwnCodeDoesNotCostTheTokenizer) {
    train_chat_model();
    change("hf/tokenizer_config.json", R"({"auto_map": {"AutoTokenizer": ["own.Tokenizer"]}})");
    put("hf/generation_config.json", R"({"temperature": 0.5,})");
    const Outcome outcome = succeed("generate -e hf --prompt abc -g 1");
    EXPECT_TRUE(outcome.warns("auto_map") && outcome.warns("generation_config.json")) << outcome;
    EXPECT_TRUE(run("inspect hf").warns("NOT WHOLE"));
}

TEST_F(LlamaFiles, AWordPieceVocabularyIsPassedOn) {
    train_chat_model();
    fs::remove(at("hf/tokenizer.json"));
    put("hf/vocab.txt", "[PAD]\n[UNK]\na\n");
    EXPECT_TRUE(succeed("export -e hf --format hf -o again").warns("WordPiece"));
    EXPECT_TRUE(same_file("again/vocab.txt", "hf/vocab.txt"));
    EXPECT_TRUE(succeed("export -e hf --tokenizer chat.json --format hf -o named")
                    .warns("the named tokenizer alone"));
    put("named/vocab.txt", "my words");
    succeed("export -e run --format hf -o named --replace");
    EXPECT_EQ(contents("named/vocab.txt"), "my words");
}

TEST_F(LlamaFiles, WhatAnotherProgramWouldTokenizeDifferentlyIsNamed) {
    train_chat_model();
    EXPECT_FALSE(succeed("export -e hf --format gguf -o a.gguf").warns("rstrip"));
    Json tokenizer = json("hf/tokenizer.json");
    tokenizer["added_tokens"][0]["rstrip"] = true;
    put("hf/tokenizer.json", tokenizer.dump());
    EXPECT_TRUE(succeed("export -e hf --format gguf -o b.gguf").warns("rstrip"));
    put("again/pytorch_model.bin", "old");
    EXPECT_TRUE(succeed("export -e hf --format hf -o again").warns("of an earlier model"));
}

TEST_F(LlamaFiles, ATokenThatOnlyTheSettingsCallSpecialIsNamed) {
    train_chat_model();
    Json tokenizer = json("hf/tokenizer.json"), &token = tokenizer["added_tokens"].back();
    token["special"] = true;
    change("hf/tokenizer_config.json", Json{{"added_tokens_decoder", {{token["id"].dump(), token}}}}.dump());
    token["special"] = false;
    put("hf/tokenizer.json", tokenizer.dump());
    EXPECT_TRUE(succeed("generate -e hf -g 1").warns("disagree"));
}

TEST_F(LlamaFiles, AFolderOfTheHubsCachePointsToItsSnapshot) {
    put("models--me--model/snapshots/abc/config.json", kLlamaConfig);
    expect_refusal("generate -e models--me--model", {"snapshots/abc"});
}

}  // namespace llama_files_test
}  // namespace llmc
