// Adapters as files: ours and PEFT's, their bases, merging and export. dev/reference/check_adapters.py
// compares them with PEFT itself.
#include "dev/test/hf_folder_support.h"
#include "dev/test/loopback_server.h"
#include "llmc/formats/hf_export.h"
#include "llmc/formats/q8_0.h"

namespace llmc {
namespace adapter_files_test {

using Floats = std::vector<float>;

// Exact in BF16, as published weights are. B's are `b_size` at most.
WeightSource noise(uint64_t seed, float b_size = 0.1F) {
    return [=](const ParameterRow& row, std::span<float> values) {
        const float size = row.name.find("lora_b") == std::string::npos ? 0.2F : b_size;
        for (size_t i = 0; i < values.size(); ++i)
            values[i] = bf16_to_float(float_to_bf16(size * (2 * random_unit(seed + row.offset, i) - 1)));
    };
}

Floats values_of(const ModelSource& model, bool only_matrices = false) {
    const ParameterTable table(model.spec);
    Floats all, values;
    for (const ParameterRow& row : table.rows()) {
        read_finite(model, row, values);
        if (!only_matrices || row.role == Role::matrix) all.insert(all.end(), values.begin(), values.end());
    }
    return all;
}

class AdapterFiles : public HfFolderTest {
protected:
    void SetUp() override {
        HfFolderTest::SetUp();
        save_base("base");
    }

    void save_base(const std::string& folder, const std::string& type = "llama", uint64_t seed = 1) {
        const Json config = {{"model_type", type},       {"hidden_size", 32},
                             {"num_attention_heads", 4}, {"num_key_value_heads", 2},
                             {"num_hidden_layers", 2},   {"intermediate_size", 64},
                             {"vocab_size", 262},        {"max_position_embeddings", 32}};
        const ModelSource model{read_hf_config(JsonView(config, "the test's config")), noise(seed)};
        const Metadata no_files;
        write_hf_folder(at(folder), model,
                        HfExport{model, no_files, Tokenizer(chat_vocabulary())}.small_files(), DType::bf16);
    }

    // As after training, which reads the base.
    static OpenedModel adapted(
        OpenedModel model, const std::function<void(LoraSpec&)>& edit = [](LoraSpec&) {},
        float b_size = 0.1F) {
        LoraSpec lora = lora_for(model.spec, 2, 4, 0, "");
        edit(lora);
        begin_adapter(model, lora, 1);
        values_of(base_of(model));
        model.weights = noise(2, b_size);
        return model;
    }

    OpenedModel save(const OpenedModel& model, const std::string& name = "ours/adapter.safetensors") {
        const fs::path folder = fs::path(at(name)).parent_path();
        fs::create_directories(folder);
        write_model_file(at(name), model, DType::f32);
        if (model.tokenizer) model.tokenizer->save(folder / kTokenizerName);
        return model;
    }

    // The folder "peft", of an adapter on "base".
    OpenedModel save_peft() {
        OpenedModel model = save(adapted(open_model(at("base"))));
        succeed("export -e ours/adapter.safetensors --format peft -o peft");
        return model;
    }

    Floats merged_values(const std::string& name, const std::string& base = "") const {
        return values_of(merged(open_model(at(name), {}, base.empty() ? "" : at(base))));
    }

    double loss_of(const std::string& model) { return evaluate("-j val.bin -e " + model)["loss"]; }
};

TEST_F(AdapterFiles, EachFamilysComesBackFromOurFileAndFromPeftsFolder) {
    for (const std::string type : {"llama", "phi", "phi3", "gemma3_text", "gpt2"}) {
        SCOPED_TRACE(type);
        if (type == "gpt2") {
            succeed("export -e " + fs::absolute("dev/test/data/small.bin").string() + " --format hf -o gpt2");
        } else {
            save_base(type, type);
        }
        const std::string ours = type + "_ours/a.safetensors", peft = type + "_peft";
        const OpenedModel model = save(adapted(open_model(at(type)),
                                               [](LoraSpec& lora) {
                                                   lora.targets.erase(Param::attention_out_weight);
                                                   lora.trained_tokens = {3, 50};
                                                   lora.dropout = 0.05F;
                                                   lora.base_precision = BasePrecision::nf4;
                                               }),
                                       ours);
        EXPECT_TRUE(succeed(fmt::format("export -e {} --format peft -o {}", ours, peft)).warns("nf4"));
        for (const std::string& name : {ours, peft}) {
            EXPECT_EQ(open_model(at(name)).spec, model.spec);
            EXPECT_EQ(values_of(open_model(at(name))), values_of(model));
            EXPECT_EQ(merged_values(name), values_of(merged(model)));
        }
    }
}

TEST_F(AdapterFiles, TargetsHavePeftsNames) {
    const ModelSpec llama = open_model(at("base")).spec, gpt2 = spec_of(descriptor_shape("d12").value());
    const auto targets = [](const ModelSpec& spec, const std::string& names) {
        return lora_for(spec, 1, 1, 0, names).targets;
    };
    using enum Param;
    EXPECT_EQ(targets(llama, "v_proj, mlp.gate_proj"), (std::set{value_weight, mlp_in_weight}));
    EXPECT_EQ(targets(llama, "all-linear").size(), 7U);
    EXPECT_EQ(targets(gpt2, "c_proj"), (std::set{attention_out_weight, mlp_out_weight}));
    EXPECT_EQ(module_names({qkv_weight, mlp_out_weight}, gpt2),
              (std::vector<std::string>{"c_attn", "mlp.c_proj"}));
    save_base("phi3", "phi3");
    EXPECT_TRUE(is_refused([&] { targets(open_model(at("phi3")).spec, "q_proj"); },
                           {"q_proj", "qkv_proj,o_proj,gate_up_proj"}));
    for (const char* wrong : {"lm_head", "proj", ","})
        EXPECT_TRUE(is_refused([&] { targets(llama, wrong); }, {"--lora-targets"}));
}

TEST_F(AdapterFiles, ABaseThatMovedOrChangedIsRefusedOrNamed) {
    save(adapted(open_model(at("base"))));
    const std::string ours = "ours/adapter.safetensors";
    const Floats expected = merged_values(ours);
    EXPECT_TRUE(succeed("inspect " + ours).says("its base: whole"));
    expect_refusal("export --format hf -o base --replace -e " + ours, {"both an input and an output"});
    expect_refusal("generate -e base --base base", {"--base", "no adapter"});

    fs::create_directory(at("moved"));
    for (const std::string name : {"base", "ours"}) fs::rename(at(name), at("moved/" + name));
    EXPECT_EQ(merged_values("moved/" + ours), expected);
    fs::rename(at("moved/ours"), at("ours"));
    expect_refusal("generate -e " + ours, {"base", "no longer there", "--base"});
    EXPECT_TRUE(succeed("inspect " + ours).says("its base: not checked"));
    // The same values count, in any format.
    succeed("export -e moved/base --format hf -o wide");
    EXPECT_EQ(merged_values(ours, "wide"), expected);

    fs::rename(at("moved/base"), at("base"));
    std::string bytes = contents("base/model.safetensors");
    bytes[bytes.size() / 2] ^= 1;
    put("base/model.safetensors", bytes);
    expect_refusal("export --format gguf -o a.gguf -e " + ours, {"has changed", "--base"});
    expect_refusal("export --format peft -o changed -e " + ours, {"has changed", "--base"});
    EXPECT_FALSE(exists("a.gguf") || exists("changed"));
    EXPECT_TRUE(run("inspect " + ours).warns("its base: NOT WHOLE"));
    EXPECT_TRUE(succeed("generate -g 1 --base base -e " + ours).warns("differs"));
    change("base/config.json", R"({"rope_theta": 77, "rope_parameters": null})");
    expect_refusal("generate -e " + ours, {"other settings", "RoPE base 77"});
}

TEST_F(AdapterFiles, ABaseMayBeNewOrHaveAnAdapterOfItsOwn) {
    OpenedModel fresh = new_model(open_model(at("base")).spec, 7);
    grow_vocabulary(fresh, 263);
    const OpenedModel first =
        save(adapted(fresh, [](LoraSpec& lora) { lora.trained_tokens = {262}; }), "a/1.safetensors");
    EXPECT_EQ(merged_values("a/1.safetensors"), values_of(merged(first)));
    expect_refusal("export -e a/1.safetensors --format peft -o peft", {"seed 7", "--format hf"});
    const OpenedModel second = save(adapted(open_model(at("a/1.safetensors"))), "a/2.safetensors");
    EXPECT_EQ(merged_values("a/2.safetensors"), values_of(merged(second)));

    const RecordedWeights reference = recorded(open_model(at("a/1.safetensors")));
    const Floats values = values_of({first.spec, reference.weights});
    EXPECT_EQ(values_of({first.spec, open_reference(*reference.record, first.spec, {}).weights}), values);
    fs::copy_file(at("a/2.safetensors"), at("a/1.safetensors"), fs::copy_options::overwrite_existing);
    expect_refusal("generate -e a/1.safetensors", {"its own base"});
}

TEST_F(AdapterFiles, AddedTokensStartAsTheMeanAndAnExportStopsAtThem) {
    OpenedModel model = open_model(at("base"));
    Vocabulary vocabulary = chat_vocabulary();
    for (int id = 262; id <= 384; ++id) {  // past the padding
        vocabulary.tokens.push_back(fmt::format("<|{}|>", id));
        vocabulary.added.push_back({.id = id, .text = vocabulary.tokens.back(), .outside_model = true});
    }
    vocabulary.usage.other_end_tokens = {384};
    vocabulary.usage.chat_templates[kDefaultTemplate] = "{{ messages }}<|384|>";
    adopt_tokenizer(model, Tokenizer(vocabulary));
    const Floats values = values_of(model);
    double sum = 0;
    for (int id = 0; id < 262; ++id) sum += values[id * 32 + 5];
    EXPECT_FLOAT_EQ(values[384 * 32 + 5], sum / 262);

    save(adapted(model, [](LoraSpec& lora) { lora.trained_tokens = {384}; }));
    succeed("export -e ours/adapter.safetensors --format peft -o peft");
    succeed("export -e peft --format hf -o merged");
    succeed("export -e ours/adapter.safetensors --format gguf -o merged.gguf");
    EXPECT_EQ(weights_of("merged"), merged_values("ours/adapter.safetensors"));
    for (const std::string folder : {"peft/", "merged/"}) {
        EXPECT_EQ(contents(folder + "chat_template.jinja"), "{{ messages }}<|384|>");
        EXPECT_EQ(json(folder + "tokenizer_config.json")["chat_template"], "{{ messages }}<|384|>");
        EXPECT_EQ(json(folder + "generation_config.json")["eos_token_id"].back(), 384);
    }
    EXPECT_TRUE(mentions(contents("merged.gguf"),
                         {"{{ messages }}<|384|>", "ggml.eot_token_id" + raw_bytes(Ids{4, 384})}));
}

TEST_F(AdapterFiles, AMergeInBf16KeepsChangesThatRoundingToNearestLoses) {
    const OpenedModel model = save(adapted(
        open_model(at("base")), [](LoraSpec&) {}, 2e-4F));
    const Outcome exact = succeed("export -e ours/adapter.safetensors --format hf -o exact");
    EXPECT_TRUE(exact.warns("rounds away") && exact.warns("--precision bf16")) << exact;
    EXPECT_EQ(succeed("export -e ours/adapter.safetensors --format hf -o half --precision bf16").err, "");
    const Floats before = values_of(base_of(model), true), after = values_of(open_model(at("exact")), true),
                 rounded = values_of(open_model(at("half")), true);
    double whole = 0, kept = 0, kept_by_nearest = 0;
    for (size_t i = 0; i < before.size(); ++i) {
        const double change = after[i] - before[i];
        whole += change * change;
        kept += change * (rounded[i] - before[i]);
        kept_by_nearest += change * (bf16_to_float(float_to_bf16(after[i])) - before[i]);
    }
    EXPECT_NEAR(kept / whole, 1, 0.1);
    EXPECT_LT(kept_by_nearest / whole, 0.5);
}

TEST_F(AdapterFiles, OneBesideFullWeightsIsAppliedWithANotice) {
    save_peft();
    const double loss = loss_of("peft");
    EXPECT_NE(loss, loss_of("base"));
    expect_refusal("export -e peft --format peft -o base --replace", {"no earlier export"});
    fs::rename(at("base"), at("both"));
    expect_refusal("generate -e peft", {"base", "not on this machine", "--base"});
    EXPECT_EQ(loss_of("peft --base both"), loss);
    for (const std::string name : {kHfAdapterName, kPeftWeightsName})
        fs::copy(at("peft/" + name), at("both"));
    EXPECT_TRUE(succeed("generate -e both -g 1").warns("applied to the full weights beside it"));
    EXPECT_EQ(loss_of("both"), loss);
    EXPECT_TRUE(succeed("inspect both").says("LoRA adapter of rank 2"));

    // Training goes on with it, and finds the full weights alone again.
    save(open_model(at("both")), "on/adapter.safetensors");
    EXPECT_EQ(loss_of("on/adapter.safetensors"), loss);
}

TEST_F(AdapterFiles, ATargetNamedInFullIsExemptFromLayersToTransform) {
    save(adapted(open_model(at("base")), [](LoraSpec& lora) { lora.targets = {*lora.targets.begin()}; }));
    succeed("export -e ours/adapter.safetensors --format peft -o peft");
    const Floats expected = merged_values("peft");
    Json config = Json::parse(contents("peft/adapter_config.json"));
    for (const std::string& name : config["target_modules"].get<std::vector<std::string>>())
        config["target_modules"].push_back("model.layers.0.self_attn." + name);
    config["layers_to_transform"] = {1};
    put("peft/adapter_config.json", config.dump());
    EXPECT_EQ(merged_values("peft"), expected);
}

TEST_F(AdapterFiles, WhatWeLackOfPeftIsRefusedByName) {
    save_peft();
    const std::string config = contents("peft/adapter_config.json");
    const auto open_with = [&](const std::string& patch) {
        put("peft/adapter_config.json", patched(config, patch));
        return open_model(at("peft"));
    };
    const Json lacking = Json::parse(R"({"use_dora": true, "rank_pattern": {"q_proj": 4}, "bias": "all",
        "alpha_pattern": {"q_proj": 4}, "modules_to_save": ["lm_head"], "init_lora_weights": "pissa", "r": 0,
        "peft_type": "IA3", "task_type": "SEQ_CLS", "lora_bias": true, "target_modules": "(", "lora_dropout": 1,
        "trainable_token_indices": [262], "layer_replication": [[0, 2]], "lora_alpha": "16"})");
    for (const auto& setting : lacking.items())
        EXPECT_TRUE(is_refused(
            [&] {
                open_with(Json{{setting.key(), setting.value()}}.dump());
            },
            {setting.key()}));
    EXPECT_TRUE(is_refused([&] { open_with(R"({"r": 3})"); }, {"q_proj.lora_A", "[3,32]"}));
    EXPECT_TRUE(is_refused([&] { open_with(R"({"target_modules": ["q_proj"]})"); }, {"down_proj.lora_A"}));
    EXPECT_EQ(open_with(R"({"use_dora": false, "rank_pattern": {}, "target_modules": ".*_proj"})")
                  .spec.lora->targets.size(),
              7U);
    EXPECT_DOUBLE_EQ(open_with(R"({"use_rslora": true})").spec.lora->scale(), 4 / std::sqrt(2));
    open_with(R"({"use_next_years_method": true})");
    EXPECT_TRUE(succeed("generate -e peft -g 1").warns("use_next_years_method"));
    put("peft/training_args.bin", "PK");
    EXPECT_TRUE(succeed("inspect peft/*").says("adapter_config.json: whole"));
    put("peft/adapter_config.json", patched(config, R"({"use_dora": true})"));
    EXPECT_TRUE(succeed("inspect peft").says("peft: not checked"));
    fs::create_directory(at("saved"));
    fs::copy(at("peft"), at("saved/math"));
    expect_refusal("generate -e saved -g 1", {"such as \"saved/math\""});
    fs::resize_file(at("peft/adapter_model.safetensors"), 9000);
    EXPECT_TRUE(run("inspect peft").warns("NOT WHOLE"));
    expect_refusal("export -e base --format peft -o none", {"has none", "--lora"});
}

TEST_F(AdapterFiles, OneBesideFullWeightsOnTheHubIsFoundAfterAPartOfTheModelWasDownloaded) {
    const Floats expected = values_of(merged(save_peft()));
    LoopbackServer server([&](const std::string& request, size_t) {
        const std::string name = split(split(request, ' ').at(1), '/').back();
        const std::string file = (name.starts_with("adapter") ? "peft/" : "base/") + name;
        return exists(file) ? http_answer(200, contents(file)) : http_answer(404);
    });
    use_hub_at(server.url());
    hub_file("me/both", kHfConfigName);  // as --tokenizer does
    EXPECT_EQ(values_of(merged(open_model("hf:me/both"))), expected);
}

TEST_F(AdapterFiles, WhatAModelOnTheHubLacksIsToldFromWhatIsDeniedOrNotFetched) {
    LoopbackServer server([&](const std::string& request, size_t) {
        const std::vector<std::string> parts = split(split(request, ' ').at(1), '/');
        const std::string file = "base/" + parts.back(),
                          commit = "X-Repo-Commit: " + std::string(40, 'a') + "\r\n";
        if (parts.at(1) == "gguf" || !exists(file)) return http_answer(404, "", commit);
        return parts.back() == kHfWeightsName ? http_answer(403) : http_answer(200, contents(file), commit);
    });
    use_hub_at(server.url());
    EXPECT_TRUE(is_refused([] { open_model("hf:me/gguf"); }, {"config.json", "GGUF", "subfolder"}));
    EXPECT_TRUE(is_refused([] { open_model("hf:me/gated"); }, {"model.safetensors", "403", "hf auth login"}));
    EXPECT_TRUE(
        is_refused([] { open_model("hf:me/gated", {.offline = true}); }, {"model.safetensors", "offline"}));
}

TEST_F(AdapterFiles, ARunSavedBesideOneDoesNotStandInForIt) {
    const Floats expected = values_of(merged(save_peft()));
    const std::string file = std::string("peft/") + kPeftWeightsName;
    put("peft/backup.safetensors", contents(file));
    succeed("-e peft --lora 0 -i train.bin -t 16 -x 1 -s 0 -l 1e-2 -o peft");
    EXPECT_EQ(merged_values(file), expected);
    const Outcome outcome = succeed("inspect peft peft/backup.safetensors");
    EXPECT_TRUE(outcome.says("PEFT's files") && outcome.says("backup.safetensors: not checked")) << outcome;
    expect_refusal("--branch peft/model_00000001.safetensors -o other", {"--step 1"});
}

TEST_F(AdapterFiles, OneOnTheHubFindsItsBaseThereAndKeepsToItsCommit) {
    const Floats expected = values_of(merged(save_peft()));
    change("peft/adapter_config.json", R"({"base_model_name_or_path": "me/base", "revision": "v1"})");
    const std::string commit(40, 'a');
    // GET /me/FOLDER/resolve/REVISION/FILE
    LoopbackServer server([&](const std::string& request, size_t) {
        const std::vector<std::string> parts = split(split(request, ' ').at(1), '/');
        const std::string file = parts.at(1) + "/" + parts.back(),
                          fields = "X-Repo-Commit: " + commit + "\r\n";
        return exists(file) ? http_answer(200, contents(file), fields) : http_answer(404, "", fields);
    });
    use_hub_at(server.url());
    EXPECT_EQ(hub_model_spec("me/peft", {}), open_model(at("ours/adapter.safetensors")).spec);
    EXPECT_FALSE(exists("cache/hub/me/base@v1/model.safetensors"));
    const OpenedModel model = open_model("hf:me/peft");
    EXPECT_EQ(values_of(merged(model)), expected);
    EXPECT_EQ(model.base_record->name, "hf:me/base@" + commit);

    save(model, "on/adapter.safetensors");
    fs::remove(at("base/model.safetensors"));  // The cache has it, if by another name.
    EXPECT_EQ(merged_values("on/adapter.safetensors"), expected);
    succeed("export -e on/adapter.safetensors --format peft -o again");
    EXPECT_EQ(json("again/adapter_config.json")["base_model_name_or_path"], "me/base");
    EXPECT_EQ(json("again/adapter_config.json")["revision"], commit);
}

TEST_F(AdapterFiles, Q8HasAScaleAndABytePerValue) {
    for (uint16_t bits = 0; bits < 0x7bff; ++bits) {
        ASSERT_EQ(float_to_fp16(fp16_to_float(bits)), bits);
        ASSERT_EQ(float_to_fp16((fp16_to_float(bits) + fp16_to_float(bits + 1)) / 2), bits + bits % 2);
    }
    Floats values(2 * kQ8Block);
    values[0] = -63.5F;
    values[1] = 1.25F;
    EXPECT_EQ(quantize_q8_0(values),
              std::string("\0\x38\x81\3", 4) + std::string(2 * kQ8BlockBytes - 4, '\0'));
    EXPECT_TRUE(succeed("export -e base --format gguf --precision q8_0 -o q8.gguf").says("Q8_0"));
    expect_refusal("export -e base --format hf --precision q8_0 -o q8", {"q8_0", "--format gguf"});
}

TEST_F(AdapterFiles, PeftIsSaidToMissAnAdapterBeneathTheExportedOne) {
    save_peft();
    for (const std::string name : {kHfAdapterName, kPeftWeightsName}) {
        put("cache/hub/me/first/" + name, contents("peft/" + name));
        put("base/" + name, contents("peft/" + name));
    }
    for (const std::string name : {kHfConfigName, kHfWeightsName, kTokenizerName})
        put("cache/hub/me/first/" + name, contents("base/" + name));
    for (const std::string model : {"hf:me/first", "base"}) {
        succeed("-i train.bin -t 16 -x 1 -s 0 --lora 4 -o second -e " + model);
        EXPECT_TRUE(succeed("export -e second --format peft -o out --replace").warns("PEFT cannot load"))
            << model;
    }
}

TEST_F(AdapterFiles, ABaseMayLoseItsSpareRows) {
    const OpenedModel base = open_model(at("base"));
    const ModelSpec smaller = with_vocabulary(base.spec, 260);
    const Floats whole = values_of(base), cut = values_of({smaller, resized_weights(base, smaller)});
    EXPECT_TRUE(std::equal(cut.begin(), cut.begin() + 260 * 32, whole.begin()));
    EXPECT_EQ(cut[260 * 32], 0);
}

TEST_F(AdapterFiles, OfflineAnAdaptersOwnTokenizerMayBeMissing) {
    save_peft();
    const std::string model = "hub/models--me--adapter/", commit(40, 'a');
    put(model + "refs/main", commit);
    for (const std::string name : {kHfAdapterName, kPeftWeightsName})
        put(fmt::format("{}snapshots/{}/{}", model, commit, name), contents("peft/" + name));
    EXPECT_TRUE(succeed("generate -g 1 -e hf:me/adapter").warns("never fetched: tokenizer.json"));
}

TEST_F(AdapterFiles, OfflineTheBasesUnfetchedFilesAreNamed) {
    save_peft();
    fs::remove(at("peft/tokenizer.json"));
    change("peft/adapter_config.json", R"({"base_model_name_or_path": "me/base"})");
    put("cache/hub/me/base/.commit", std::string(40, 'a'));
    for (const std::string name : {kHfConfigName, kHfWeightsName, kTokenizerName})
        put("cache/hub/me/base/" + name, contents("base/" + name));
    EXPECT_TRUE(succeed("generate -g 1 -e peft").warns("never fetched: tokenizer_config.json"));
}

TEST_F(AdapterFiles, ABasesPathThatIsNotUtf8IsNamed) {
    std::error_code error;
    fs::rename(at("base"), at("caf\xE9"), error);
    if (error) GTEST_SKIP() << "this file system takes only UTF-8";
    save(adapted(open_model(at("caf\xE9"))));
    EXPECT_TRUE(succeed("export -e ours/adapter.safetensors --format peft -o peft").warns("not UTF-8"));
}

TEST_F(AdapterFiles, FilesOfAnAdapterThatAreNotUsedAreNamed) {
    save_peft();
    for (const char* name : {kTokenizerName, kHfTokenizerConfigName}) fs::remove(at("peft/") + name);
    const std::string command = "generate -g 1 -e peft --base base";
    EXPECT_FALSE(succeed(command).warns("left out"));
    EXPECT_TRUE(succeed(command + "/model.safetensors").warns("chat_template.jinja\" is left out"));
    put("peft/adapter_model.bin", "");
    expect_refusal("generate -e peft/adapter_model.bin", {"PEFT prefers"});
}

TEST_F(AdapterFiles, ABaseNamedByItsFileGetsNoAdapterFromItsFolder) {
    save_peft();
    for (const char* name : {kHfAdapterName, kPeftWeightsName}) fs::copy(at("peft/") + name, at("base"));
    succeed("-e base/model.safetensors --lora 2 -i train.bin -t 16 -x 1 -s 0 -o run");
    EXPECT_TRUE(succeed("export -e run --format peft -o out").warns("PEFT cannot load"));
    EXPECT_NEAR(loss_of("out"), loss_of("run"), 1e-5);
}

TEST_F(AdapterFiles, AnAdaptersTemplateCountsInEitherForm) {
    save_peft();
    for (const char* name : {kTokenizerName, kChatTemplateName}) fs::remove(at("peft/") + name);
    put("base/chat_template.jinja", "base");
    change("peft/tokenizer_config.json", R"({"chat_template":"adapter"})");
    EXPECT_EQ(open_model(at("peft")).tokenizer->vocabulary().usage.chat_templates.at(kDefaultTemplate),
              "adapter");
}

}  // namespace adapter_files_test
}  // namespace llmc
