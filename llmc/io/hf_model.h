// GPT-2 as Hugging Face's transformers saves it: config.json, and safetensors in one file or several.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "llmc/io/safetensors_model.h"

namespace llmc {

// Where one of the model's files is, in a folder or in the Hub's cache;
// nothing if the model has no such file.
using FindModelFile = std::function<std::optional<fs::path>(const std::string& name)>;

inline ModelConfig read_hf_config(const fs::path& path) {
    const Json json = parse_json(read_file(path), concat(path));
    const JsonView config(json, concat(path));
    if (config["model_type"].text() != "gpt2") config["model_type"].reject("gpt2, the only type supported");
    const auto count_or = [&](const char* key, int otherwise) {
        return config.has(key) ? config[key].count() : otherwise;
    };
    // A setting that is left out has transformers' default.
    ModelConfig shape{.context = count_or("n_positions", 1024),
                      .vocab = count_or("vocab_size", 50257),
                      .layers = count_or("n_layer", 12),
                      .heads = count_or("n_head", 12),
                      .channels = count_or("n_embd", 768),
                      .tied = !config.has("tie_word_embeddings") || config["tie_word_embeddings"].boolean()};
    shape.padded_vocab = pad_vocab(std::min(shape.vocab, kMaxVocab));
    check_shape(shape, concat(path));

    const auto require = [&](const char* key, const std::vector<Json>& supported) {
        if (!config.has(key) || std::ranges::count(supported, json.at(key)) > 0) return;
        config[key].reject(concat(supported.front().dump(), ", the only value supported"));
    };
    require("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
    require("layer_norm_epsilon", {1e-5});
    require("n_inner", {shape.hidden()});
    require("scale_attn_weights", {true});
    require("scale_attn_by_inverse_layer_idx", {false});
    require("add_cross_attention", {false});
    return shape;
}

inline std::vector<fs::path> hf_weight_files(const FindModelFile& find, const std::string& model_name) {
    if (const std::optional<fs::path> whole = find("model.safetensors")) return {*whole};
    const std::optional<fs::path> index_path = find("model.safetensors.index.json");
    if (!index_path) {
        refuse(model_name, " has no model.safetensors. Save the model as safetensors; PyTorch's pickled ",
               "files cannot be read.");
    }
    const Json index = parse_json(read_file(*index_path), concat(*index_path));
    std::set<std::string> names;
    for (const auto& [tensor, file] : JsonView(index, concat(*index_path))["weight_map"].members()) {
        const std::string name = file.text();
        if (!name.ends_with(".safetensors") || name.find_first_of({'/', '\\', '\0'}) != std::string::npos) {
            file.reject("the name of a .safetensors file in the same folder");
        }
        names.insert(name);
    }
    std::vector<fs::path> paths;
    for (const std::string& name : names) {
        const std::optional<fs::path> path = find(name);
        if (!path) refuse(model_name, " lacks ", name, ", which its index names. Get the model again.");
        paths.push_back(*path);
    }
    return paths;
}

// `in` is (cols, rows) and `out` (rows, cols). Tiles keep both in the cache.
inline void transpose(std::span<const float> in, std::span<float> out, int64_t rows, int64_t cols) {
    constexpr int64_t kTile = 16;
#pragma omp parallel for
    for (int64_t first_row = 0; first_row < rows; first_row += kTile) {
        const int64_t end_row = std::min(rows, first_row + kTile);
        for (int64_t col = 0; col < cols; ++col) {
            for (int64_t row = first_row; row < end_row; ++row) out[row * cols + col] = in[col * rows + row];
        }
    }
}

inline std::vector<int64_t> hf_shape(const ParameterRow& row, const ModelConfig& config) {
    if (!row.decays()) return {row.cols};
    if (row.hf_transposed) return {row.cols, row.rows};
    return {row.has_vocab_rows() ? config.vocab : row.rows, row.cols};
}

inline ModelSource open_hf_model(const fs::path& config_path, const std::vector<fs::path>& weight_paths) {
    const ModelConfig config = read_hf_config(config_path);
    if (weight_paths.empty())
        refuse("the index beside ", config_path, " names no files. Get the model again.");
    const std::vector<SafetensorsFile> files(weight_paths.begin(), weight_paths.end());
    std::map<std::string, StoredTensor> tensors;
    for (const SafetensorsFile& file : files) {
        constexpr std::string_view kPrefix = "transformer.";
        for (const auto& [name, tensor] : file.tensors()) {
            tensors[name.substr(name.starts_with(kPrefix) ? kPrefix.size() : 0)] = tensor;
        }
    }
    const ParameterTable table(config);
    for (const ParameterRow& row : table.rows()) {
        const auto found = tensors.find(row.hf_name);
        check_stored_tensor(weight_paths.front(), row.hf_name,
                            found != tensors.end() ? &found->second : nullptr, hf_shape(row, config));
    }
    return {config, [config, files, tensors, stored = std::vector<float>()](const ParameterRow& row,
                                                                            std::span<float> values) mutable {
                const StoredTensor& tensor = tensors.at(row.hf_name);
                if (row.hf_transposed) {
                    stored.resize(values.size());
                    tensor.read(stored);
                    return transpose(stored, values, row.rows, row.cols);
                }
                const int64_t present = row.has_vocab_rows() ? config.vocab * row.cols : row.size();
                tensor.read(values.first(present));
                std::ranges::fill(values.subspan(present), 0.0F);
            }};
}

}  // namespace llmc
