// Opens whatever a user gives as a model.
#pragma once

#include <optional>
#include <string>

#include "llmc/data/tokenizer.h"
#include "llmc/io/checkpoint.h"
#include "llmc/io/descriptors.h"
#include "llmc/io/hub.h"
#include "llmc/model/initial_weights.h"

namespace llmc {

struct OpenedModel : ModelSource {
    std::optional<Tokenizer> tokenizer;  // the one that came with the model
};

inline OpenedModel new_model(const ModelConfig& config, uint32_t seed,
                             InitScheme scheme = InitScheme::normal) {
    return {{config, initial_weights(config, seed, scheme)}};
}

inline OpenedModel model_of(const Checkpoint& checkpoint) {
    if (checkpoint.tokenizer.empty()) return {checkpoint.model};
    return {checkpoint.model,
            Tokenizer(JsonVocabularyReader::parse(checkpoint.tokenizer, "the checkpoint's tokenizer"))};
}

// A model is of use even if its tokenizer is of a kind that we cannot read.
inline std::optional<Tokenizer> tokenizer_if_readable(const fs::path& file, const fs::path& merges = {}) {
    try {
        if (!file.empty()) return load_tokenizer(file, merges);
    } catch (const Error& error) {
        warn("the model's tokenizer is left out: ", error.what());
    }
    return std::nullopt;
}

inline OpenedModel open_hf_files(const FindModelFile& find, const std::string& name) {
    const std::optional<fs::path> config = find("config.json");
    if (!config) refuse(name, " has neither a checkpoint nor a config.json. Name a run folder or a model.");
    read_hf_config(*config);  // refuses another kind of model before its weights are downloaded
    OpenedModel model{open_hf_model(*config, hf_weight_files(find, name))};
    std::optional<fs::path> tokenizer = find("tokenizer.json");
    const std::optional<fs::path> merges = tokenizer ? std::nullopt : find("merges.txt");
    if (merges) tokenizer = find("vocab.json");
    model.tokenizer = tokenizer_if_readable(tokenizer.value_or(""), merges.value_or(""));
    return model;
}

inline OpenedModel open_hub_model(const std::string& repository, const HubOptions& hub) {
    hub_file(repository, "config.json", hub);  // If the model cannot be had at all, this says why.
    std::optional<Unavailable> not_cached;
    const auto find = [&](const std::string& name) -> std::optional<fs::path> {
        try {
            return hub_file(repository, name, hub);
        } catch (const Unavailable& error) {
            // Offline, a file that is not in the cache may or may not exist.
            if (error.reason() == Unavailable::Reason::not_found) return std::nullopt;
            if (error.reason() != Unavailable::Reason::offline) throw;
            if (!not_cached) not_cached = error;
            return std::nullopt;
        }
    };
    try {
        return open_hf_files(find, repository);
    } catch (const Error&) {
        if (not_cached) throw Unavailable(*not_cached);
        throw;
    }
}

inline OpenedModel open_model_folder(const fs::path& folder) {
    if (const std::optional<Checkpoint> checkpoint = newest_checkpoint(folder)) return model_of(*checkpoint);
    const auto find = [&](const std::string& name) {
        return fs::exists(folder / name) ? std::optional(folder / name) : std::nullopt;
    };
    return open_hf_files(find, concat(folder));
}

// For a model file that is still part of its checkpoint.
inline std::optional<Tokenizer> tokenizer_of_checkpoint(const fs::path& model_file) {
    const std::optional<int64_t> step = checkpoint_step(model_file.filename());
    try {
        if (step)
            return model_of(open_checkpoint(fs::absolute(model_file).parent_path(), *step, true)).tokenizer;
    } catch (const Error&) {
        return std::nullopt;  // The model is of use without the rest.
    }
    return std::nullopt;
}

// `name` is a file, a run folder, a Hugging Face folder, "gpt2", "hf:OWNER/NAME", or a descriptor such as
// "d12", which gives a new model with llm.c's initial weights. A folder of that name is "./d12".
inline OpenedModel open_model(const std::string& name, const HubOptions& hub = {}) {
    if (const std::optional<ModelConfig> shape = descriptor_shape(name)) return new_model(*shape, 42);
    if (name == "gpt2" || name.starts_with("hf:")) {
        return open_hub_model(name == "gpt2" ? kGpt2Repository : name.substr(3), hub);
    }
    std::error_code ignored;
    if (fs::is_directory(name, ignored)) return open_model_folder(name);
    if (!fs::exists(name, ignored)) {
        refuse("-e ", name,
               " is no file, folder or known shape. Name a saved model, gpt2, hf:OWNER/NAME, or a ",
               "new one: ", descriptor_names(), ". --layers and --channels give other shapes.");
    }
    OpenedModel model{open_model_file(name)};
    model.tokenizer = tokenizer_of_checkpoint(name);
    if (model.tokenizer) return model;
    // A tokenizer beside the file may belong to something else, so its size has to match.
    model.tokenizer = tokenizer_if_readable(find_tokenizer_file(fs::absolute(name).parent_path()));
    if (model.tokenizer && model.tokenizer->vocab_size() != model.config.vocab) model.tokenizer.reset();
    return model;
}

}  // namespace llmc
