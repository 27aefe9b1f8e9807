// The inspect command calls a file damaged only if it is, however the file was named.
#include <sys/file.h>

#include "dev/test/tool_support.h"

namespace llmc {
namespace inspect_test {

using Inspect = ToolTest;

TEST_F(Inspect, AGlobOrAFolderStandsForEachOfItsFiles) {
    train("runs/a", "-x 2 -n 1");
    train("runs/b", "-x 1");
    for (const char* pattern : {"runs/a/*.bin", "runs/a/*"})
        EXPECT_TRUE(succeed(std::string("inspect ") + pattern).says("model_00000001.bin: whole")) << pattern;
    for (const char* pattern : {"runs/*", "runs"})
        EXPECT_EQ(succeed(std::string("inspect ") + pattern).numbers_after(", step "),
                  (std::vector<double>{2, 1, 1}));

    put("files/model.bin", contents("runs/a/model_00000002.bin"));
    put("files/tokens.bin", contents("train.bin"));
    put("files/state.bin", read_file("dev/test/data/small_debug_state.bin"));
    const Outcome mixed = succeed("inspect files");
    EXPECT_TRUE(mixed.says("model.bin: whole: a model") && mixed.says("tokens.bin: whole: 4000 tokens") &&
                mixed.says("state.bin: not checked"))
        << mixed;
    fs::resize_file(at("files/model.bin"), 2000);
    const Outcome cut = run("inspect files/*.bin");
    EXPECT_TRUE(cut.status == 2 && cut.warns("model.bin: NOT WHOLE") && cut.says("tokens.bin: whole")) << cut;
}

TEST_F(Inspect, RunsAtAnyDepthAreChecked) {
    train("top/sweep/lr/a", "-x 2");
    const auto expect_status = [&](int status) {
        const std::string line = "top/sweep/lr/a, step 2: ";
        for (const char* pattern : {"top", "top/*"}) {
            const Outcome outcome = run(std::string("inspect ") + pattern);
            EXPECT_EQ(outcome.status, status) << outcome;
            EXPECT_TRUE(status == 0 ? outcome.says(line + "whole") : outcome.warns(line + "NOT WHOLE"))
                << outcome;
        }
    };
    expect_status(0);
    put("top/data/tokens.bin", contents("train.bin"));
    expect_status(0);
    EXPECT_TRUE(succeed("inspect top").says("top: whole: 4000 tokens"));
    fs::resize_file(at("top/sweep/lr/a/model_00000002.bin"), 100);
    expect_status(2);
}

TEST_F(Inspect, ARunsDamagedCopyOfItsTokenizerGetsAWarning) {
    train("run", "-x 1");
    EXPECT_EQ(succeed("inspect run").err, "");
    fs::resize_file(at("run/tokenizer.json"), 100);
    const Outcome outcome = succeed("inspect run");
    EXPECT_TRUE(outcome.warns("run/tokenizer.json") && outcome.says("step 1: whole")) << outcome;
}

TEST_F(Inspect, AnUnrelatedSubfolderIsNotCalledDamaged) {
    train("top/run", "-x 1");
    put("top/notes/deep/a.txt", "text");
    put("top/app/config.json", R"({"port": 1})");
    put("top/editor/settings.json", "{}");
    fs::create_directory(at("top/empty"));
    fs::create_directory_symlink(".", at("top/notes/loop"));
    for (const char* pattern : {"top", "top/*"}) {
        const Outcome outcome = succeed(std::string("inspect ") + pattern);
        EXPECT_TRUE(outcome.says("top/run, step 1: whole")) << outcome;
        for (const std::string name : {"app", "editor", "empty", "notes"})
            EXPECT_TRUE(outcome.says("top/" + name + ": not checked: it holds no run")) << outcome;
        EXPECT_EQ(std::ranges::count(outcome.out, '\n'), 5) << outcome;
    }
    EXPECT_EQ(run("inspect top/notes").status, 2);
    put("top/notes/x_tokenizer.json", contents("top/run/tokenizer.json"));
    EXPECT_EQ(run("inspect top/notes").status, 2);
    put("top/notes/model.bin", contents("top/run/model_00000001.bin"));
    EXPECT_TRUE(succeed("inspect top").says("top/notes/model.bin: whole: a model"));
    put("top/app/config.json", R"({"model_type": "gpt2"})");
    const Outcome unfinished = run("inspect top");
    EXPECT_TRUE(unfinished.status == 2 && unfinished.warns("top/app: NOT WHOLE")) << unfinished;
}

TEST_F(Inspect, ShardsShareALineAndThoseForValidationCountToo) {
    put("data/a.txt", std::string(999, 'a'));
    succeed("tokenize data/a.txt --tokenizer byte --holdout 100 --shard-tokens 300 -o data/x");
    const Outcome all = succeed("inspect data/* data/x_val.bin.meta");
    EXPECT_TRUE(all.says("data/*: whole: 1000 tokens in 4 file(s)") && all.says("a.txt: not checked")) << all;
    EXPECT_TRUE(succeed("inspect data").says("for validation, 100 tokens"));
    fs::resize_file(at("data/x_val.bin"), 1100);
    const Outcome cut = run("inspect data");
    EXPECT_TRUE(cut.status == 2 && cut.warns("x_val.bin")) << cut;
}

TEST_F(Inspect, DamageIsFoundWhateverElseIsThere) {
    train("top/run", "-x 1");
    succeed("export -e top/run --format hf -o top/hf");
    put("top/tokens.bin", contents("train.bin"));
    const auto cut = [&](const char* name) { return contents(name).substr(0, contents(name).size() - 9); };
    const auto expect_found = [&](const std::string& name, const std::vector<std::string>& patterns) {
        for (const std::string& pattern : patterns) {
            const Outcome outcome = run("inspect " + pattern);
            EXPECT_TRUE(outcome.status == 2 && outcome.warns("NOT WHOLE") && outcome.warns(name)) << outcome;
        }
    };
    for (const std::string folder : {"top", "top/deep/er", "top/run", "top/run/data", "top/hf"}) {
        for (const auto& [name, source] : {std::pair{"/x.safetensors", "top/hf/model.safetensors"},
                                           {"/x.bin", "train.bin"},
                                           {"/x.bin", "top/run/model_00000001.bin"},
                                           {"/x.json", "top/hf/tokenizer.json"}}) {
            put(folder + name, cut(source));
            expect_found(folder + name, {"top", "top/*", folder});
            fs::remove(at(folder + name));
        }
    }
    succeed("inspect top top/*");
    for (const std::string name : {"top/hf/model.safetensors", "top/hf/config.json"}) {
        fs::rename(at(name), at("away"));
        expect_found("top/hf", {"top", "top/*"});
        fs::rename(at("away"), at(name));
    }
    // A model beside a run's checkpoints.
    put("top/run/config.json", contents("top/hf/config.json"));
    put("top/run/model.safetensors", cut("top/hf/model.safetensors"));
    expect_found("top/run/model.safetensors", {"top", "top/run"});
}

TEST_F(Inspect, OtherProgramsFilesChangeNoLine) {
    train("top/run", "-x 1");
    succeed("export -e top/run --format hf -o top/run/hf");
    put("top/tokens.bin", contents("train.bin"));
    const std::string before = succeed("inspect top").out;
    EXPECT_EQ(std::ranges::count(before, '\n'), 3) << before;
    put("top/config.json", R"({"a":1})");
    put("top/settings.json", R"({"a":1})");
    put("top/other.safetensors", std::string("\2\0\0\0\0\0\0\0{}", 10));
    put("top/run/hf/openvino_model.bin", "their weights");
    EXPECT_EQ(succeed("inspect top").out, before);
}

TEST_F(Inspect, DataSetsOfDifferentTokenizersGetALineEach) {
    put("a.txt", std::string(999, 'a'));
    const std::string tokenize = "tokenize a.txt --holdout 100 --shard-tokens 300 --tokenizer ";
    succeed(tokenize + "byte -o data/x");
    for (const std::string prefix : {"data/x_2", "data/more/x"}) succeed(tokenize + "char -o " + prefix);
    for (const std::string pattern : {"data", "data/*"}) {
        const Outcome outcome = succeed("inspect " + pattern);
        EXPECT_EQ(std::ranges::count(outcome.out, '\n'), 3) << outcome;
        for (const std::string prefix : {"data/x", "data/x_2", "data/more/x"})
            EXPECT_TRUE(outcome.says(prefix + "_*.bin: whole: 900 tokens in 3 file(s)")) << outcome;
    }
    for (const std::string ending : {".bin", ".bin.meta"})
        put("data/x_train_000002" + ending, contents("data/x_2_train_000002" + ending));
    const Outcome mixed = run("inspect data");
    EXPECT_TRUE(mixed.status == 2 && mixed.warns("data/x_*.bin: NOT WHOLE")) << mixed;
}

TEST_F(Inspect, DataAndOtherJsonAreNotCalledDamaged) {
    put("a.parquet", read_file("dev/test/data/chats.parquet"));
    put("a.csv", "text\na\n");
    put("flags.json", R"({"steps": 1, "model": "d12"})");
    put("records.json", R"([{"text": "a"}])");
    for (const std::string name : {"a.parquet", "a.csv", "flags.json", "records.json"})
        EXPECT_TRUE(succeed("inspect " + name).says(name + ": not checked"));
    succeed("tokenize a.csv --input-format text --tokenizer byte -o x");
    put("mine.json", contents("x_tokenizer.json"));
    EXPECT_TRUE(succeed("inspect mine.json").says("whole: the tokenizer"));
    fs::resize_file(at("mine.json"), 100);
    EXPECT_TRUE(run("inspect mine.json").warns("NOT WHOLE"));
}

TEST_F(Inspect, AGgufOrATextIsKnownByItsContent) {
    train("run", "-x 1");
    succeed("export -e run --format gguf -o model");
    put("ggml-model.bin", contents("model"));
    put("LICENSE", "Permission is granted");
    put("modeling.py", "import torch\n");
    for (const std::string name : {"model", "ggml-model.bin", "LICENSE", "modeling.py"})
        EXPECT_TRUE(succeed("inspect " + name).says(name + ": not checked"));
    for (const std::string name : {"cut.bin", "cut.safetensors", "run/DONE_00000001"}) {
        put(name, "Access denied");
        const Outcome outcome = run("inspect " + name);
        EXPECT_TRUE(outcome.status == 2 && outcome.warns("NOT WHOLE")) << outcome;
    }
}

class ShardSet : public ToolTest {
protected:
    void SetUp() override {
        ToolTest::SetUp();
        put("a.txt", std::string(999, 'a'));
        succeed(kTokenize + "--holdout 0 --shard-tokens 200");
    }

    Outcome train_on(const std::string& data) { return succeed(kTinyRun + "-x 1 -i " + data); }

    const std::string kTokenize = "tokenize a.txt --tokenizer byte -o data/x ";
};

TEST_F(ShardSet, AMissingShardIsNamed) {
    const auto expect_missing = [&](const std::string& name) {
        const Outcome report = run("inspect data");
        EXPECT_TRUE(report.status == 2 && report.warns(name + "\" is missing")) << report;
        EXPECT_TRUE(train_on("data/x_train_*.bin").says(name + "\" is missing"));
    };
    EXPECT_FALSE(train_on("data/x_train_00000[24].bin").says("missing"));
    fs::remove(at("data/x_train_000005.bin"));
    expect_missing("x_train_000005.bin");
    succeed("inspect data/x_train_000004.bin");
    fs::remove(at("data/x_train_000002.bin"));
    fs::remove(at("data/x_train_000002.bin.meta"));
    expect_missing("x_train_000002.bin");
}

TEST_F(ShardSet, AnIdThatItsTokenizerLacksIsDamage) {
    std::string bytes = contents("data/x_train_000002.bin");
    bytes.back() = 1;
    put("data/x_train_000002.bin", bytes);
    const Outcome report = run("inspect data");
    EXPECT_TRUE(report.status == 2 && report.warns("the id 353") && report.warns("only 257")) << report;
}

TEST_F(ShardSet, OnePrefixInBothFormatsIsNoted) {
    succeed(kTokenize + "--format megatron -o data/y");
    EXPECT_FALSE(train_on("data").says("two formats"));
    succeed(kTokenize + "--format megatron");
    EXPECT_TRUE(train_on("data").says("two formats"));
}

TEST_F(Inspect, ADanglingLinkInAModelIsNamed) {
    train("run", "-x 1");
    for (const std::string name : {"generation_config.json", "chat_template.jinja", "tokenizer.json",
                                   "config.json", "additional_chat_templates", "adapter_config.json"}) {
        fs::remove_all(at("top"));
        succeed("export -e run --format hf -o top/hf");
        fs::remove(at("top/hf/" + name));
        fs::create_symlink("gone", at("top/hf/" + name));
        const std::string words = "\"top/hf/" + name + "\" is a link to \"gone\"";
        const Outcome loaded = run("eval -e top/hf -j val.bin");
        EXPECT_TRUE(loaded.status == (name == "config.json" ? 2 : 0) && loaded.warns(words)) << loaded;
        for (const std::string path : {"top", "top/hf"}) {
            const Outcome outcome = run("inspect " + path);
            EXPECT_TRUE(outcome.status == 2 && outcome.warns("top/hf: NOT WHOLE: " + words)) << outcome;
        }
    }
    fs::create_symlink("gone", at("val.bin.meta"));
    EXPECT_TRUE(succeed("inspect val.bin").warns("\"val.bin.meta\" is a link"));
}

TEST_F(Inspect, FilesOfFlagsAndOtherProgramsBinariesAreNotCalledDamaged) {
    put("config.json", R"({"steps": 1})");
    put("a.png", std::string("\x89PNG\0\0\0\0", 8));
    for (const std::string name : {"config.json", "a.png"})
        EXPECT_TRUE(succeed("inspect " + name).says(name + ": not checked"));
    train("run", "-x 1");
    succeed("export -e run --format hf -o hf");
    put("hf/onnx/config.json", contents("hf/config.json"));
    put("hf/onnx/model.onnx", "graph");
    EXPECT_TRUE(succeed("inspect hf").says("hf: whole"));
}

TEST_F(Inspect, ACutChatTemplateIsDamage) {
    train("run", "-x 1");
    succeed("export -e run --format hf -o hf");
    for (const char* source :
         {"", "{% for m in messages %}{{ 'a", "version https://git-lfs.github.com/spec/v1\n"}) {
        put("hf/chat_template.jinja", source);
        const Outcome outcome = run("inspect hf");
        EXPECT_TRUE(outcome.status == 2 && outcome.warns("its chat template is")) << outcome;
        EXPECT_TRUE(succeed("export -e hf --format hf -o copy --replace").warns("No program can use"));
    }
    expect_refusal("chat -e hf", {"git lfs pull"});
    put("hf/chat_template.jinja", "{% include 'other' %}");
    succeed("inspect hf");
    EXPECT_FALSE(succeed("export -e hf --format hf -o copy --replace").warns("No program can use"));
    put("hf/additional_chat_templates/tool_use.jinja", "{% for");
    EXPECT_TRUE(run("inspect hf").warns("template \"tool_use\" is broken"));
}

TEST_F(Inspect, ASaveOfALiveRunIsNotCalledDamaged) {
    train("run", "-x 2 -n 1");
    fs::remove(at("run/DONE_00000002"));
    EXPECT_TRUE(run("inspect run").warns("step 2: NOT WHOLE"));
    const Descriptor lock(::open((at("run") + "/.lock").c_str(), O_RDONLY | O_CLOEXEC));
    ASSERT_EQ(::flock(lock.get(), LOCK_EX), 0);
    EXPECT_TRUE(succeed("inspect run").says("step 2: not checked"));
}

TEST_F(Inspect, AnAdaptersOtherFilesAreChecked) {
    train("run", "-x 1");
    succeed("export -e run --format hf -o hf");
    succeed("-e hf -i train.bin -t 16 -x 1 -s 0 --lora 2 -o lora");
    for (const std::string name : {"tokenizer.json", "generation_config.json", "chat_template.jinja"}) {
        succeed("export -e lora --format peft -o peft --replace");
        succeed("inspect peft");
        put("peft/" + name, "{% for");
        EXPECT_TRUE(run("inspect peft").warns("NOT WHOLE")) << name;
    }
}

TEST_F(Inspect, ModelsAndTensorsOfAnotherKindAreNotCalledDamaged) {
    put("neox/config.json", R"({"model_type": "gpt_neox"})");
    const std::string header = R"({"x":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}})";
    put("features.safetensors", raw_bytes(std::vector<uint64_t>{header.size()}) + header + "1234");
    put("rng_state_0.pth", "PK\3\4");
    for (const std::string name : {"neox", "features.safetensors", "rng_state_0.pth"})
        EXPECT_TRUE(succeed("inspect " + name).says(name + ": not checked"));
}

TEST_F(Inspect, ASecondSetOfWeightsIsReadToo) {
    train("run", "-x 1");
    succeed("export -e run --format hf -o hf");
    const std::string weights = contents("hf/model.safetensors");
    for (const std::string name : {"hf/model.fp16-00001-of-00002.safetensors",
                                   "hf/model-00001-of-00002.safetensors", "hf/pytorch_model.bin"}) {
        put(name, weights.substr(0, weights.size() / 2));
        for (const std::string& path : {name, std::string("hf")})
            EXPECT_TRUE(run("inspect " + path).warns(name + ": NOT WHOLE")) << path;
        fs::remove(at(name));
    }
}

TEST_F(Inspect, OtherJsonAndOtherArchivesAreNotCalledDamaged) {
    put("set/merges.txt", "#version: 0.2\n");
    for (const std::string& file : {put("set/all_results.json", R"({"loss":1.2})"),
                                    put("a.json", R"([{"tag":"merges"}])"), put("a.xlsx", "PK\3\4sheet")})
        EXPECT_TRUE(succeed("inspect " + file).says("not checked"));
}

TEST_F(Inspect, WeightsInASubfolderBelongToTheIndexThatNamesThem) {
    train("run", "-x 1");
    succeed("export -e run --format hf -o hf");
    const std::string shard = "parts/model-00001-of-00001.safetensors";
    put("hf/" + shard, contents("hf/model.safetensors"));
    fs::remove(at("hf/model.safetensors"));
    put("hf/model.safetensors.index.json", Json{{"weight_map", {{"transformer.wte.weight", shard}}}}.dump());
    const Outcome outcome = succeed("inspect hf");
    EXPECT_TRUE(outcome.says("hf: whole") && !outcome.says("parts")) << outcome;
    EXPECT_TRUE(succeed("inspect hf/" + shard).says("it is intact"));
    fs::resize_file(at("hf/" + shard), 5000);
    EXPECT_EQ(run("inspect hf").status, 2);
    EXPECT_EQ(run("inspect hf/" + shard).status, 2);
}

TEST_F(Inspect, AGitLfsPointerUnderTheNameOfWeightsIsNotTakenForData) {
    put("pytorch_model.bin", "version https://git-lfs.github.com/spec/v1\n");
    const Outcome outcome = run("inspect pytorch_model.bin");
    EXPECT_TRUE(outcome.status == 2 && outcome.warns("git lfs pull") && !outcome.warns("token")) << outcome;
}

}  // namespace inspect_test
}  // namespace llmc
