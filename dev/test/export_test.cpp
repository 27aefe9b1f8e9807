// The export command. dev/reference/check_models.py hands its files to transformers and llama.cpp.
#include "dev/test/hf_folder_support.h"

namespace llmc {
namespace export_test {

class Export : public HfFolderTest {
protected:
    double loss_of(const std::string& model) { return evaluate("-j val.bin -e " + model)["loss"]; }
};

TEST_F(Export, AModelComesBackFromAHuggingFaceFolderUnchanged) {
    train("run");
    succeed("export -e run --format hf -o new/hf");
    succeed("export -e new/hf --format llmc -o back.bin");
    EXPECT_TRUE(succeed("export -e new/hf --format llmc --tokenizer byte -o other.bin").warns("no effect"));
    EXPECT_TRUE(same_file("back.bin", "run/model_00000030.bin"));
    EXPECT_TRUE(same_file("new/hf/tokenizer.json", "run/tokenizer.json"));
    expect_refusal("export -e run --format hf -o new/hf --precision bf16", {"--replace"});
    succeed("export -e run --format hf -o new/hf --precision bf16 --replace");
    EXPECT_NE(loss_of("new/hf"), loss_of("run"));
    EXPECT_NEAR(loss_of("new/hf"), loss_of("run"), 0.01);
}

TEST_F(Export, AModelFileWithoutItsCheckpointIsSaidToLackSettings) {
    train("run", "-x 1");
    const std::string command = "export -e run/model_00000001.bin --format hf --replace -o hf";
    EXPECT_FALSE(succeed(command).warns("sampling"));
    fs::remove(at("run/" + state_name(1, 0, ".safetensors")));
    EXPECT_TRUE(succeed(command).warns("settings for sampling"));
}

TEST_F(Export, Gpt2sConfigIsKeptLikeAnyOther) {
    succeed(kTinyRun + "-x 0 -o run");
    succeed("export -e run --format hf -o hf");
    Json config = Json::parse(contents("hf/config.json"));
    config["attn_pdrop"] = 0.125;
    for (const std::string name : {"model.safetensors", "tokenizer.json"})
        put("cache/hub/openai-community/gpt2/" + name, contents("hf/" + name));
    put("cache/hub/openai-community/gpt2/config.json", config.dump());
    succeed("export -e gpt2 --offline --format hf -o again");
    EXPECT_EQ(Json::parse(contents("again/config.json")).at("attn_pdrop"), 0.125);
}

TEST_F(Export, MissingBiasesBecomeZerosAndAnUntiedHeadStays) {
    train("plain", "--bias none");
    succeed("export -e plain --format llmc -o plain.bin");
    EXPECT_EQ(loss_of("plain.bin"), loss_of("plain"));
    train("untied", "--bias norms --untied");
    succeed("export -e untied --format hf -o hf");
    EXPECT_EQ(loss_of("hf"), loss_of("untied"));
    expect_refusal("export -e untied --format llmc -o untied.bin", {"untied head", "--format hf"});
    EXPECT_FALSE(exists("untied.bin"));
}

TEST_F(Export, GgufHoldsEachTensorAligned) {
    train("run");
    succeed("export -e run --format gguf -o model.gguf --precision bf16");
    succeed("export -e run --format gguf -o model.gguf --replace");
    const std::string file = contents("model.gguf"), model = contents("run/model_00000030.bin");
    EXPECT_EQ(file.substr(0, 16), "GGUF" + raw_bytes(Ids{3, 2 + 2 * 12 + 2, 0}));
    EXPECT_NE(file.find("blk.1.ffn_down.weight"), file.npos);
    EXPECT_EQ(file.find(model.substr(1024, 257 * 16 * 4)) % 32, 0U);
    EXPECT_TRUE(file.ends_with(model.substr(model.size() - 16 * 4)));
}

TEST_F(Export, RefusesToHarmARunOrToWriteAUselessFile) {
    train("run");
    const std::string path = "run/model_00000030.bin";
    std::string model = contents(path);
    put("alone/model.bin", model);
    expect_refusal("export -e run -o hf", {"--format"});
    expect_refusal("export -e run --format llmc -o " + path, {"training run"});
    expect_refusal("export -e run --format llmc -o run/model_00000099.bin", {"training run"});
    expect_refusal("export --format hf -o run -e " + path, {"training run"});
    expect_refusal("export -e alone/model.bin --format llmc -o alone/model.bin", {"the model itself"});
    expect_refusal("export -e run --format gguf -o alone", {"Name a file"});
    expect_refusal("export -e run --format llmc -o val.bin", {"no earlier export"});
    expect_refusal("export -e run --format gguf -o alone/model.bin", {"no earlier export"});
    put("project/config.json", "{}");
    expect_refusal("export -e run --format hf -o project", {"no earlier export"});
    expect_refusal("export -e run --format hf -o val.bin", {"Name a folder"});
    expect_refusal("export -e alone/model.bin --format gguf -o model.gguf", {"--tokenizer"});
    put("alone/nan.bin", model.replace(2048, 4, raw_bytes(std::vector{NAN})));
    expect_refusal("export -e alone/nan.bin --tokenizer byte --format gguf -o model.gguf",
                   {"wte", "not finite"});
    expect_refusal("export -e alone/nan.bin --format llmc -o model.gguf", {"wte", "not finite"});
    EXPECT_FALSE(exists("model.gguf"));
}

TEST_F(Export, AUsersFileNeedsReplaceAndAnInputIsNeverOverwritten) {
    train_chat_model();
    for (const std::string name : {"tokenizer_config.json", "generation_config.json", "tokenizer.json"}) {
        put(fmt::format("{0}.d/{0}", name), "mine");
        const std::string command = fmt::format("export -e run --format hf -o {}.d", name);
        expect_refusal(command, {name, "--replace"});
        EXPECT_EQ(names_in(at(name + ".d")), std::vector{name});
        succeed(command + " --replace");
    }
    put("out/chat_template.jinja", "mine");
    EXPECT_TRUE(succeed("export -e run --format hf -o out").warns("chat_template.jinja"));
    EXPECT_EQ(contents("out/chat_template.jinja"), "mine");
    fs::copy(at("hf/model.safetensors"), at("hf/other.safetensors"));
    for (const std::string input :
         {"-e hf/other.safetensors", "-e run --tokenizer hf", "-e run --tokenizer hf/tokenizer.json"})
        expect_refusal("export --format hf -o hf --replace " + input, {"both an input and an output"});
}

TEST_F(Export, AFileThatGoesWithTheReplacedModelIsNamed) {
    train_chat_model();
    put("hf/additional_chat_templates/old.jinja", "old");
    const Outcome outcome = succeed("export -e run --format hf -o hf --replace");
    EXPECT_TRUE(outcome.warns("deleted") && outcome.warns("old.jinja")) << outcome;
    EXPECT_FALSE(exists("hf/additional_chat_templates"));
}

TEST_F(Export, AFailedWriteLeavesTheEarlierExportAsItWas) {
    train_chat_model();
    const std::vector<std::string> names = names_in(at("hf"));
    const std::string config = contents("hf/config.json");
    largest_file = contents("hf/model.safetensors").size() / 2;
    EXPECT_EQ(run("export -e run --format hf -o hf --replace --precision bf16").status, 1);
    EXPECT_EQ(names_in(at("hf")), names);
    EXPECT_EQ(contents("hf/config.json"), config);
}

TEST_F(Export, TheSourcesSettingsSurviveTrainingAndResuming) {
    train_chat_model();
    change("hf/generation_config.json",
           R"({"do_sample": true, "temperature": 0.5, "top_p": 0.75, "num_beams": 2})");
    change("hf/tokenizer_config.json", R"({"padding_side": "left"})");
    change("hf/config.json", R"({"attention_dropout": 0.25, "dtype": "float16"})");
    succeed("-e hf -i lines.txt -t 16 -x 1 -s 0 -o tuned");
    succeed("-y 1 -x 2 -o tuned");
    for (const std::string model : {"hf", "tuned", "tuned/model_00000002.safetensors"}) {
        succeed("export --format hf -o again --replace -e " + model);
        EXPECT_EQ(json("again/generation_config.json"), json("hf/generation_config.json")) << model;
        EXPECT_EQ(json("again/tokenizer_config.json"), json("hf/tokenizer_config.json")) << model;
        EXPECT_EQ(json("again/config.json").dump(), patched(contents("hf/config.json"), R"({"dtype": null})"))
            << model;
    }
    EXPECT_TRUE(succeed("export -e tuned --format gguf -o model.gguf").warns("settings num_beams."));
    const std::string temperature =
        "general.sampling.temp" + raw_bytes(Ids{6}) + raw_bytes(std::vector{0.5F});
    EXPECT_NE(contents("model.gguf").find(temperature), std::string::npos);
}

TEST_F(Export, InfinityStaysANumberAndItsNameAText) {
    train_chat_model();
    put("hf/generation_config.json", R"({"sequence_bias": [[[5], -Infinity]], "stop_strings": ["NaN"]})");
    succeed("export -e hf --format hf -o again");
    std::string text = contents("again/generation_config.json");
    std::erase_if(text, [](char letter) { return letter == ' ' || letter == '\n'; });
    EXPECT_EQ(text, R"({"sequence_bias":[[[5],-Infinity]],"stop_strings":["NaN"]})");
}

TEST_F(Export, AModelInTheHubsCacheIsAnInputToo) {
    train("run");
    succeed("export -e run --format hf -o cache/hub/me/model");
    const std::string weights = contents("cache/hub/me/model/model.safetensors");
    expect_refusal("export -e hf:me/model --format hf --precision bf16 --replace -o cache/hub/me/model",
                   {"both an input and an output"});
    EXPECT_EQ(contents("cache/hub/me/model/model.safetensors"), weights);
}

TEST_F(Export, OlderModelsHaveTheirGenerationSettingsInTheConfig) {
    train("run");
    succeed("export -e run --format hf -o hf");
    fs::remove(at("hf/generation_config.json"));
    change("hf/config.json", R"({"do_sample": true, "top_k": 7, "attn_pdrop": 0.125})");
    succeed("export -e hf --format hf -o again");
    EXPECT_EQ(json("again/generation_config.json"),
              Json::parse(R"({"bos_token_id": 256, "eos_token_id": 256, "do_sample": true, "top_k": 7})"));
    EXPECT_EQ(json("again/config.json")["attn_pdrop"], 0.125);
    EXPECT_TRUE(succeed("export -e hf --format llmc -o model.bin").warns("do_sample, top_k"));
}

TEST_F(Export, BrokenJsonIsNamedWithoutTheLibrarysErrorCode) {
    train_chat_model();
    for (const char* text : {"{\"a\": }", "{\"a\": 1e999}"}) {
        put("hf/config.json", text);
        const Outcome outcome = run("export -e hf --format gguf -o model.gguf");
        EXPECT_TRUE(outcome.status == 2 && outcome.warns("config.json") && !outcome.warns("json.exception"))
            << outcome;
    }
}

TEST_F(Export, OfflineTheFilesThatWereNeverFetchedAreNamed) {
    const std::string model = "hub/models--me--model/", commit(40, 'a');
    const std::string snapshot = model + "snapshots/" + commit, marks = model + ".no_exist/" + commit;
    train("run");
    succeed("export -e run --format hf -o " + snapshot);
    put(model + "refs/main", commit);
    fs::remove(at(snapshot + "/generation_config.json"));
    const std::string command = "export -e hf:me/model --format hf -o again --replace";
    const Outcome outcome = succeed(command);
    EXPECT_TRUE(outcome.warns("never fetched: generation_config.json, chat_template.jinja.")) << outcome;
    put(model + "trees/" + commit + ".json",
        R"({"format_version": 1, "files": {"generation_config.json": {}}})");
    EXPECT_TRUE(succeed(command).warns("never fetched: generation_config.json."));
    fs::remove_all(at(model + "trees"));
    put(marks + "/chat_template.jinja", "");
    EXPECT_TRUE(succeed("tokenize --tokenizer hf:me/model -o shards run/main.log")
                    .says("never fetched: generation_config.json."));
    put(marks + "/generation_config.json", "");
    EXPECT_FALSE(succeed(command).warns("never fetched"));
}

TEST_F(Export, ALinkToACheckpointsModelHasItsTokenizer) {
    train_chat_model();
    fs::create_symlink("run/model_00000002.safetensors", at("best.safetensors"));
    succeed("export -e best.safetensors --format hf -o linked");
    EXPECT_TRUE(same_file("linked/tokenizer.json", "hf/tokenizer.json"));
}

TEST_F(Export, ALinkedFolderOfTemplatesIsLeftAlone) {
    train_chat_model();
    put("other/tools.jinja", "mine");
    fs::create_symlink("../other", at("hf/") + kMoreTemplatesName);
    expect_refusal("export -e run --format hf -o hf --replace", {"is a link"});
    EXPECT_TRUE(exists("other/tools.jinja"));
}

TEST_F(Export, AnotherProgramsSettingsMakeNoRunFolder) {
    train("run", "-x 1");
    put("project/settings.json", R"({"theme": "dark"})");
    EXPECT_FALSE(run("inspect project").warns("run folder"));
    succeed("export -e run --format hf -o project");
    EXPECT_EQ(contents("project/settings.json"), R"({"theme": "dark"})");
}

TEST_F(Export, VersionedConfigsAreSaidNotToBeRead) {
    train_chat_model();
    change("hf/config.json", R"({"configuration_files": ["config.4.0.0.json"]})");
    EXPECT_TRUE(succeed("export -e hf --format hf -o again").warns("configuration_files"));
}

}  // namespace export_test
}  // namespace llmc
