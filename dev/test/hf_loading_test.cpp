// The ways in which a Hugging Face model is saved. dev/reference/check_models.py has torch itself save them.
#include "dev/test/hf_folder_support.h"

namespace llmc {
namespace hf_loading_test {

template <class Number>
std::string field(Number value) {
    return raw_bytes(std::vector<Number>{value});
}

std::string pickled_text(const std::string& text) { return "X" + field<uint32_t>(text.size()) + text; }

std::string pickled_numbers(const std::vector<int64_t>& numbers) {
    std::string tuple = "(";
    for (const int64_t number : numbers) tuple += "J" + field<int32_t>(number);
    return tuple + "t";
}

// FP32 tensors as torch.save writes them, each in a storage of its own and with matrices in column-major
// order.
struct StateDict {
    std::string pickle =
        "\x80\x02"
        "ccollections\nOrderedDict\n)R(";
    Metadata storages;

    explicit StateDict(const SafetensorsFile& file) {
        for (const auto& [name, tensor] : file.tensors()) {
            std::vector<float> values(tensor.bytes.size() / 4), stored(values.size());
            tensor.read(values);
            const int64_t rows = tensor.shape.front();
            transpose(values, stored, std::ssize(values) / rows, rows);
            storages[name] = "skip" + raw_bytes(stored);
            pickle += pickled_text(name) + "ctorch._utils\n_rebuild_tensor_v2\n((" + pickled_text("storage") +
                      "ctorch\nFloatStorage\n" + pickled_text(name) + "tQK\1" +
                      pickled_numbers(tensor.shape) +
                      pickled_numbers(tensor.shape.size() == 2 ? std::vector<int64_t>{1, rows}
                                                               : std::vector<int64_t>{1}) +
                      "tR";
        }
        pickle += "u.";
    }

    std::string legacy() const {
        std::string keys = "](", body;
        for (const auto& [key, bytes] : storages) {
            keys += pickled_text(key);
            body += field<uint64_t>(bytes.size() / 4) + bytes;
        }
        return "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N." + pickle + keys + "e." + body;
    }

    // Sizes and offsets are in ZIP64 fields, as in a file of more than 4 GB.
    std::string zipped() const {
        Metadata entries = {{"model/data.pkl", pickle}};
        for (const auto& [key, bytes] : storages) entries["model/data/" + key] = bytes;
        const auto zeros = [](size_t count) { return std::string(count, '\0'); };
        std::string body, directory;
        for (const auto& [name, bytes] : entries) {
            directory += "PK\1\2" + zeros(16) + field(UINT64_MAX) + field<uint16_t>(name.size()) +
                         field<uint16_t>(28) + zeros(10) + field(UINT32_MAX) + name + field<uint16_t>(1) +
                         field<uint16_t>(24) +
                         raw_bytes(std::vector<uint64_t>{bytes.size(), bytes.size(), body.size()});
            body += "PK\3\4" + zeros(22) + field<uint32_t>(name.size()) + name + bytes;
        }
        return body + directory + "PK\6\6" + zeros(28) +
               raw_bytes(std::vector<uint64_t>{entries.size(), directory.size(), body.size()}) + "PK\6\7" +
               zeros(4) + field<uint64_t>(body.size() + directory.size()) + zeros(4) + "PK\5\6" + zeros(18);
    }
};

class HfLoading : public HfFolderTest {
protected:
    static constexpr const char* kWeights = "hf/model.safetensors";

    void save_gpt2() {
        succeed(kTinyRun + "-x 1 -o run");
        succeed("export -e run --format hf -o hf");
    }

    void rename_tensors(const std::function<std::string(const std::string&)>& rename) const {
        change_header(kWeights, [&](Json& header) {
            Json renamed = {{"__metadata__", nullptr}};
            header.erase("__metadata__");
            for (const auto& entry : header.items()) renamed[rename(entry.key())] = entry.value();
            header = renamed;
        });
    }

    void copy_tensor(const std::string& from, const std::string& to) const {
        change_header(kWeights, [&](Json& header) { header[to] = header[from]; });
    }
};

TEST_F(HfLoading, NullMetadataAndTheNamesOfWrappedModulesLoad) {
    train_chat_model("-x 2 --untied");
    rename_tensors([](const std::string& name) { return "_orig_mod." + name; });
    EXPECT_EQ(weights_of("hf"), weights_of("run"));
    EXPECT_TRUE(succeed("generate -e hf -g 1").warns("not in transformers"));
    rename_tensors([](std::string name) {
        return "module." + name.insert(name.rfind('.'), "._checkpoint_wrapped_module._orig_mod");
    });
    EXPECT_EQ(weights_of("hf"), weights_of("run"));
}

TEST_F(HfLoading, ATiedModelMayHoldItsEmbeddingItsHeadOrBoth) {
    train_chat_model();
    copy_tensor("model.embed_tokens.weight", "lm_head.weight");
    EXPECT_EQ(weights_of("hf"), weights_of("run"));
    change_header(kWeights, [](Json& header) { header.erase("model.embed_tokens.weight"); });
    EXPECT_EQ(weights_of("hf"), weights_of("run"));
}

TEST_F(HfLoading, AHeadThatDiffersFromTheEmbeddingUntiesThem) {
    train_chat_model("-x 2 --untied");
    change("hf/config.json", R"({"tie_word_embeddings": true})");
    EXPECT_TRUE(succeed("export -e hf --format hf -o again").warns("untied"));
    EXPECT_EQ(json("again/config.json")["tie_word_embeddings"], false);
    EXPECT_EQ(weights_of("again"), weights_of("run"));
}

TEST_F(HfLoading, MoreLayersThanTheConfigHasAreRefusedAndOtherTensorsNamed) {
    save_gpt2();
    copy_tensor("transformer.ln_f.bias", "transformer.h.1.attn.masked_bias");
    EXPECT_FALSE(succeed("inspect hf").warns("left out"));
    for (const char* name : {"score.weight", "transformer.h.0.extra.weight"})
        copy_tensor("transformer.ln_f.bias", name);
    EXPECT_TRUE(succeed("inspect hf").warns("score.weight and 1 more"));
    change("hf/config.json", R"({"n_layer": 1})");
    expect_refusal("generate -e hf", {"transformer.h.1.", "n_layer to 1"});
}

TEST_F(HfLoading, Gpt2sSizesHaveTwoSpellings) {
    save_gpt2();
    change("hf/config.json", R"({"n_layer": null, "num_hidden_layers": 2, "n_embd": null, "hidden_size": 16,
        "n_head": null, "num_attention_heads": 2, "n_positions": null, "max_position_embeddings": 32})");
    EXPECT_EQ(open_model(at("hf")).spec, open_model(at("run")).spec);
}

TEST_F(HfLoading, TheConfigOrTheUserMayNameTheWeights) {
    train_chat_model();
    put("hf/parts/all.safetensors", contents(kWeights));
    fs::rename(at(kWeights), at("hf/model.fp16.safetensors"));
    expect_refusal("generate -e hf", {"model.fp16.safetensors", "name that file"});
    EXPECT_EQ(weights_of("hf/model.fp16.safetensors"), weights_of("run"));
    put("hf/own.safetensors.index.json", R"({"weight_map": {"model.norm.weight": "parts/all.safetensors"}})");
    EXPECT_EQ(weights_of("hf/own.safetensors.index.json"), weights_of("run"));
    change("hf/config.json", R"({"transformers_weights": "own.safetensors.index.json"})");
    succeed("export -e hf --format hf -o again");
    EXPECT_EQ(weights_of("again"), weights_of("run"));
}

TEST_F(HfLoading, CodeThatIsNotRunIsNamed) {
    train_chat_model();
    change("hf/config.json", R"({"auto_map": {"AutoModel": "own.Model"}, "architectures": ["LlamaModel"]})");
    EXPECT_TRUE(succeed("generate -e hf -g 1").warns("auto_map"));
}

TEST_F(HfLoading, AHubNameWithoutItsPrefixIsCorrected) {
    expect_refusal("generate -e Qwen/Qwen3-0.6B", {"hf:Qwen/Qwen3-0.6B"});
    expect_refusal("generate -e https://huggingface.co/Qwen/Qwen3-0.6B", {"hf:Qwen/Qwen3-0.6B"});
    for (const char* command : {"-i", "eval -j"})
        expect_refusal(fmt::format("{} typo.jsonl -e hf:me/absent --offline", command), {"no file matches"});
    expect_refusal("generate -e gpt2-xl", {"hf:openai-community/gpt2-xl"});
    put("runs/book/note", "");
    EXPECT_FALSE(run("generate -e runs/typo").warns("hf:runs"));
}

TEST_F(HfLoading, PickledWeightsLoadInBothContainers) {
    save_gpt2();
    const StateDict state{SafetensorsFile(at(kWeights))};
    fs::remove(at(kWeights));
    for (const std::string& bytes : {state.zipped(), state.legacy()}) {
        put("hf/pytorch_model.bin", bytes);
        EXPECT_EQ(weights_of("hf"), weights_of("run"));
        EXPECT_EQ(weights_of("hf/pytorch_model.bin"), weights_of("run"));
    }
}

TEST_F(HfLoading, InspectComparesAnArchivesChecksums) {
    save_gpt2();
    std::string bytes = StateDict{SafetensorsFile(at(kWeights))}.zipped();
    fs::remove(at(kWeights));
    put("hf/pytorch_model.bin", bytes);
    succeed("inspect hf");
    EXPECT_TRUE(succeed("inspect " + put("alone.pt", bytes)).says("not checked"));
    bytes[bytes.find("PK\1\2") + 16] = 1;
    put("hf/pytorch_model.bin", bytes);
    const Outcome outcome = run("inspect hf");
    EXPECT_TRUE(outcome.status == 2 && outcome.warns("fails its checksum")) << outcome;
}

TEST_F(HfLoading, APickleThatIsNoStateDictIsRefused) {
    save_gpt2();
    StateDict state{SafetensorsFile(at(kWeights))};
    fs::remove(at(kWeights));
    for (const auto& [pickle, word] :
         Metadata{{"cposix\nmkdir\n(" + pickled_text(at("made")) + "tR.", "state dict"},
                  {"}" + pickled_text("model") + "}s.", "model is something else"},
                  {"I1\n.", "opcode 0x49"},
                  {"}u.", "damaged"},
                  {std::string(kMaxPickleOpcodes + 1, 'Q'), "2000000 opcodes"}}) {
        state.pickle = pickle;
        put("hf/pytorch_model.bin", state.zipped());
        EXPECT_TRUE(is_refused([&] { open_model(at("hf")); }, {"pytorch_model.bin", word}));
    }
    EXPECT_FALSE(exists("made"));
}

// Whatever happens to a file's bytes, its tensors can be read or it is refused.
TEST_F(HfLoading, ADamagedPickleNeverCrashes) {
    const std::string header = R"({"a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}})";
    const StateDict state{
        SafetensorsFile(put("a.safetensors", safetensors_bytes(header, std::string(24, 'x'))))};
    for (const std::string& good : {state.zipped(), state.legacy()}) {
        int refused = 0;
        for (uint64_t trial = 0; trial < 1000; ++trial) {
            std::string bytes = good;
            bytes[random_bits(1, trial) % bytes.size()] = static_cast<char>(random_bits(2, trial));
            if (trial % 8 == 0) bytes.resize(random_bits(3, trial) % bytes.size());
            try {
                const TorchFile file{MappedFile(put("a.bin", bytes))};
                check_stored_tensor("a.bin", file.tensors(), "a", "a", {2, 3});
                std::vector<float> values(6);
                file.tensors().at("a").read(values);
            } catch (const Error& error) {
                EXPECT_EQ(error.exit_status(), kExitBadInput);
                ++refused;
            }
        }
        EXPECT_GT(refused, 400);
    }
}

TEST_F(HfLoading, DoublePrecisionIsRounded) {
    const std::string bytes = raw_bytes(std::vector{0.1, -2.5});
    std::vector<float> values(2);
    StoredTensor{.type = "F64", .shape = {2}, .bytes = bytes}.read(values);
    EXPECT_EQ(values, (std::vector{0.1F, -2.5F}));
}

TEST_F(HfLoading, AHeaderPastALimitIsRefused) {
    const auto entry = [](const std::string& name, size_t dimensions) {
        return Json{
            {name, {{"dtype", "F32"}, {"shape", std::vector(dimensions, 0)}, {"data_offsets", {0, 0}}}}}
            .dump();
    };
    std::string lists = "[";
    for (int64_t count = 0; count <= kMaxJsonValues / 2; ++count) lists += "[],";
    for (const auto& [header, word] : Metadata{{lists + "[]]", "2000000 JSON values"},
                                               {entry(std::string(1025, 'a'), 1), "1024 bytes"},
                                               {entry("a", 33), "32 dimensions"}}) {
        const std::string path = put("bad.safetensors", safetensors_bytes(header));
        EXPECT_TRUE(is_refused([&] { open_model(path); }, {"bad.safetensors", word}));
    }
}

}  // namespace hf_loading_test
}  // namespace llmc
