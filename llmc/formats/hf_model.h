// Weights as Hugging Face's transformers saves them: safetensors or PyTorch's pickles, in one file or
// several.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "llmc/core/console.h"
#include "llmc/core/hf_names.h"
#include "llmc/formats/hf_config.h"
#include "llmc/formats/hf_tensors.h"
#include "llmc/formats/safetensors.h"
#include "llmc/formats/torch_file.h"
#include "llmc/tokenizer/tokenizer_settings.h"

namespace llmc {

// Sorts a model's tensors into its parameters, what is safely left out, and what it cannot do without.
class HfTensorFilter {
public:
    explicit HfTensorFilter(const ModelSpec& spec) : spec_(spec), family_(family_of(spec)) {
        const ParameterTable table(spec);
        for (const ParameterRow& row : table.rows()) parameters_.insert(hf_name(row, spec));
    }

    // The canonical name of a parameter, and nothing for any other tensor. One inside a layer is refused:
    // it is a part of the model that we lack, such as a bias or an adapter.
    std::optional<std::string> parameter_name(const fs::path& path, const std::string& stored) {
        check_tensor_limits(path, stored, 0);
        const std::string name = canonical_hf_name(stored, spec_);
        const TensorNames& names = family_.tensors;
        if (parameters_.contains(name)) {
            if (name != without_prefix(stored, names.base)) wrapped_name_ = stored;
            return name;
        }
        if (name.starts_with(names.layer)) {
            int layer = 0;
            std::from_chars(name.data() + names.layer.size(), name.data() + name.size(), layer);
            if (layer >= spec_.depth()) {
                refuse(
                    "{} has the tensor {}, but its config.json sets {} to {}. Correct it, or get both again.",
                    path, stored, names.layer_count_key, spec_.depth());
            }
        }
        const auto is_ending = [&](const std::string& ending) { return ("." + name).ends_with(ending); };
        if (std::ranges::any_of(names.buffers, is_ending)) return std::nullopt;
        if (name.starts_with(names.layer) && !names.layers_may_hold_more) {
            refuse("{} has the tensor {}, for which its config.json leaves no place here. Name a plain {}.",
                   path, stored, family_.architecture);
        }
        if (left_out_++ == 0) first_left_out_ = stored;
        return std::nullopt;
    }

    // Of a parameter that was saved inside a wrapper, such as torch.compile's. Empty if none was.
    const std::string& wrapped_name() const { return wrapped_name_; }

    void warn_of_left_out(const fs::path& path) const {
        if (left_out_ == 0) return;
        warn("{}: the language model has no use for the tensor {}{}, which is left out.", path,
             first_left_out_, left_out_ > 1 ? fmt::format(" and {} more", left_out_ - 1) : "");
    }

private:
    const ModelSpec& spec_;
    const Family& family_;
    std::set<std::string> parameters_ = {kHfHeadName};  // also in a tied model, whose files may hold it
    int64_t left_out_ = 0;
    std::string first_left_out_;
    std::string wrapped_name_;
};

// Such as model.safetensors.index.json, or a variant's model.safetensors.index.fp16.json.
inline bool is_hf_index(const fs::path& path) {
    return path.extension() == ".json" && path.filename().string().find(".index.") != std::string::npos;
}

// The name of a file of weights, as an index or a config.json gives it.
inline std::string hf_weights_name(const JsonView& value) {
    const fs::path name = value.text();
    if (value.text().size() > kMaxTensorName || name.is_absolute() ||
        std::ranges::count(name, fs::path("..")) > 0 ||
        name.string().find_first_of({'\\', '\0'}) != std::string::npos ||
        !(name.extension() == ".safetensors" || name.extension() == ".bin" || is_hf_index(name))) {
        value.reject("the name of a .safetensors or .bin file in the same folder or below it");
    }
    return name;
}

// The files that `path` stands for: itself, or those that it indexes. An index with a tensor that we would
// refuse is refused before its files are downloaded.
inline std::vector<fs::path> hf_shards(const fs::path& path, const FindModelFile& find,
                                       const ModelSpec& spec) {
    if (!is_hf_index(path)) return {path};
    const Json index = read_json_file(path);
    const JsonView files = JsonView(index, in_quotes(path))["weight_map"];
    HfTensorFilter filter(spec);
    std::set<std::string> names;
    for (const std::string& tensor : keys_of(files)) {
        filter.parameter_name(path, tensor);
        names.insert(hf_weights_name(files[tensor]));
    }
    if (names.empty()) refuse("{} names no files. Get the model again.", path);
    std::vector<fs::path> paths;
    for (const std::string& name : names) {
        const std::optional<fs::path> shard = find(name);
        if (!shard) refuse("{} names {}, which the model lacks. Get the model again.", path, name);
        paths.push_back(*shard);
    }
    return paths;
}

// The file of weights, or the index, that transformers would take.
inline fs::path find_hf_weights(const FindModelFile& find, const JsonView& config,
                                const std::string& model_name) {
    if (config.has("transformers_weights")) {
        const std::string name = hf_weights_name(config["transformers_weights"]);
        if (const std::optional<fs::path> path = find(name)) return *path;
        refuse("{} lacks {}, which its config.json names. Get the model again.", model_name, name);
    }
    for (const char* name : kHfWeightsNames) {
        if (const std::optional<fs::path> path = find(name)) return *path;
    }
    refuse(
        "{} has no model.safetensors or pytorch_model.bin. For a variant such as model.fp16.safetensors, "
        "name that file. GGUF, ONNX, TensorFlow's and Flax's files cannot be read.",
        model_name);
}

// As in transformers, a tied model's files may hold its embedding, its head or both, and a head that differs
// from the embedding unties them.
inline void resolve_tied_head(ModelSpec& spec, StoredTensors& tensors, const fs::path& path) {
    if (!spec.tied || !tensors.contains(kHfHeadName)) return;
    const StoredTensor head = tensors.at(kHfHeadName);
    const std::string& embedding = family_of(spec).tensors.of.at(Param::token_embedding);
    spec.tied = tensors.try_emplace(embedding, head).first->second == head;
    if (spec.tied) return;
    warn("{} has an {} of its own, so the model is untied, although its config.json has tie_word_embeddings.",
         path, kHfHeadName);
}

inline ModelSource open_hf_weights(ModelSpec spec, const std::vector<fs::path>& paths) {
    const std::vector<MappedFile> files(paths.begin(), paths.end());
    StoredTensors tensors;
    HfTensorFilter filter(spec);
    for (const MappedFile& file : files) {
        const auto take = [&](const StoredTensors& stored) {
            for (const auto& [stored_name, tensor] : stored) {
                const std::optional<std::string> name = filter.parameter_name(file.path(), stored_name);
                if (!name) continue;
                if (tensors.contains(*name) && tensors.at(*name) != tensor)
                    warn("the model has two tensors for {}. The one in use is {} of {}.", *name, stored_name,
                         file.path());
                tensors[*name] = tensor;
            }
        };
        file.path().extension() == ".safetensors" ? take(SafetensorsFile(file).tensors())
                                                  : take(TorchFile(file).tensors());
    }
    resolve_tied_head(spec, tensors, paths.front());
    const ParameterTable table(spec);
    Bf16Tensors exact{true, true};
    for (const ParameterRow& row : table.rows()) {
        check_stored_tensor(paths.front(), tensors, hf_name(row, spec), hf_full_name(row, spec),
                            hf_shape(row, spec));
        if (!row.decays() || tensors.at(hf_name(row, spec)).type == "BF16") continue;
        (row.role == Role::matrix ? exact.matrices : exact.vocab_tables) = false;
    }
    filter.warn_of_left_out(paths.front());
    if (!filter.wrapped_name().empty()) {
        warn_once(
            fmt::format("{} has tensor names such as {}, which load here but not in transformers or under "
                        "PEFT. export --format hf writes the plain names.",
                        paths.front(), filter.wrapped_name()));
    }
    WeightSource weights = [spec, files, tensors, stored = std::vector<float>()](
                               const ParameterRow& row, std::span<float> values) mutable {
        const StoredTensor& tensor = tensors.at(hf_name(row, spec));
        if (is_hf_transposed(row, spec)) {
            stored.resize(values.size());
            tensor.read(stored);
            return transpose(stored, values, row.rows, row.cols);
        }
        const int64_t present = row.has_vocab_rows() ? spec.vocab * row.cols : row.size();
        tensor.read(values.first(present), fused_rows(row, spec).first * row.cols);
        std::ranges::fill(values.subspan(present), 0.0F);
        reorder_heads(row, spec, values, RopeLayout::halves, RopeLayout::kernels);
    };
    return {.spec = spec, .weights = std::move(weights), .exact_in_bf16 = exact};
}

}  // namespace llmc
