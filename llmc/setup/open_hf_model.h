// Opens a Hugging Face model's full weights, tokenizer and settings, in a folder or on the Hub.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "llmc/hub/hub.h"
#include "llmc/model/families/tokenizer_class.h"
#include "llmc/setup/opened_model.h"
#include "llmc/setup/vocabulary_fit.h"

namespace llmc {

// Why `read` cannot read a tokenizer; empty if it can. Its model is still of use on token shards.
template <class Read>
std::string fault_of_reading(const Read& read) {
    try {
        read();
        return {};
    } catch (const Unavailable&) {
        throw;
    } catch (const Error& error) {
        warn("the model's tokenizer is left out: {}", error.what());
        return error.what();
    }
}

inline void drop_token_without_embedding(OpenedModel& model) {
    if (!model.tokenizer || model.tokenizer->vocab_size() != model.spec.vocab + 1) return;
    const std::string& text = family_of(model.spec).token_without_embedding;
    model.tokenizer = without_last_token(*model.tokenizer, text);
    if (model.tokenizer->vocab_size() == model.spec.vocab)
        warn("the model has no embedding for its tokenizer's {}, which is left out.", text);
}

// The tokenizer and settings that come with a Hugging Face model. Those of OpenAI's GPT-2 are all in its
// config.
inline void read_companion_files(OpenedModel& model, const FindModelFile& find, const std::string& name) {
    model.tokenizer_fault = fault_of_reading(
        [&] { model.tokenizer = find_model_tokenizer(find, tokenizer_class_of, name != kGpt2Repository); });
    const auto find_settings = [&](const std::string& file) {
        return name == kGpt2Repository && file != kHfConfigName ? std::nullopt : find(file);
    };
    model.source_files = read_source_files(find_settings, !model.tokenizer_fault.empty());
    model.unread_files = nullptr;
    if (!model.tokenizer && model.tokenizer_fault.empty() &&
        model.source_files.erase(kHfTokenizerConfigName) + model.source_files.erase(kSpecialTokensName) > 0)
        warn_once(
            fmt::format("{} has a tokenizer's settings but no vocabulary, so its special tokens and any chat "
                        "template are left out. Put its tokenizer.json beside it.",
                        name));
    drop_token_without_embedding(model);
}

inline void require_embeddings(const OpenedModel& model, const std::string& name) {
    if (!model.tokenizer || model.tokenizer->vocab_size() <= model.spec.vocab) return;
    refuse(
        "{} has {} embeddings, and none for its tokenizer's {} (of {} tokens). Put the model's own tokenizer "
        "beside it, or take the added tokens out of its files.",
        name, model.spec.vocab, token_names(model.tokenizer->vocabulary())[model.spec.vocab],
        model.tokenizer->vocab_size());
}

// Refuses a model that a command cannot use, before its weights are downloaded. It sees all but those.
using ModelCheck = std::function<void(const OpenedModel&)>;

// The small files come first, so that what we lack is named before the weights are downloaded.
inline OpenedModel open_hf_files(const FindModelFile& find, const std::string& name, bool with_companions,
                                 const ModelCheck& check = {}) {
    const std::optional<fs::path> config_path = find(kHfConfigName);
    if (!config_path)
        refuse("{} has neither a checkpoint nor a config.json. Name a run folder or a model.", name);
    const Json settings = read_json_file(*config_path);
    const JsonView config(settings, in_quotes(*config_path));
    OpenedModel model{{read_hf_config(config)}};
    model.unread_files = find;
    if (with_companions) read_companion_files(model, find, name);
    require_embeddings(model, name);
    if (check) check(model);
    static_cast<ModelSource&>(model) =
        open_hf_weights(model.spec, hf_shards(find_hf_weights(find, config, name), find, model.spec));
    return model;
}

// Nothing if `name` is no model on the Hub.
inline std::optional<std::string> hub_repository(const std::string& name) {
    if (name == "gpt2") return kGpt2Repository;
    return name.starts_with("hf:") ? std::optional(name.substr(3)) : std::nullopt;
}

inline FindModelFile files_on_hub(const std::string& repository, const HubOptions& hub) {
    return [=](const std::string& name) { return hub_file_if_any(repository, name, hub); };
}

// A name that means the same files later, once any of them is in the cache.
inline std::string pinned_hub_name(const std::string& repository) {
    return "hf:" + HubModel(repository, {}).pinned_name();
}

inline OpenedModel open_hub_model(const std::string& repository, const HubOptions& hub, bool with_companions,
                                  const ModelCheck& check = {}) {
    std::vector<std::string> missing;  // the files of weights that were not found since one was
    const auto find = [&](const std::string& name) {
        std::optional<fs::path> path = hub_file_if_any(repository, name, hub);
        const bool is_weights = name.ends_with(".safetensors") || name.ends_with(".bin") || is_hf_index(name);
        if (is_weights) path ? missing.clear() : missing.push_back(name);
        return path;
    };
    try {
        OpenedModel model = open_hf_files(find, repository, with_companions, check);
        if (!with_companions) model.unread_files = files_on_hub(repository, hub);
        if (with_companions) HubModel(repository, hub).note_unfetched_settings();
        return model;
    } catch (const Unavailable&) {
        throw;
    } catch (const Error& error) {
        if (missing.empty()) throw;
        HubModel files(repository, hub);
        for (const std::string& name : missing) {
            try {
                if (!files.is_known_absent(name)) files.file(name);  // says if it is not cached, or is denied
            } catch (const Unavailable& cause) {
                if (cause.reason() != Unavailable::Reason::not_found) throw;
            }
        }
        refuse("{}{}", error.what(), files.pin_advice());
    }
}

// For a name that is no path. One that starts with an existing folder is more likely a mistyped path.
inline std::string hub_name_advice(const std::string& name) {
    for (const char* size : {"gpt2-medium", "gpt2-large", "gpt2-xl"}) {
        if (name == size) return hub_name_hint("openai-community/" + name);
    }
    std::error_code ignored;
    return fs::exists(name.substr(0, name.find('/')), ignored) ? "" : hub_name_hint(name);
}

}  // namespace llmc
