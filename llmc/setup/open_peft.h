// Opens a PEFT folder: which base it means, and whose tokenizer it has.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "llmc/formats/peft_adapter.h"
#include "llmc/setup/adapter.h"
#include "llmc/setup/open_hf_model.h"

namespace llmc {

struct PeftFolder {
    FindModelFile find;
    std::string name;    // for messages
    std::string origin;  // for a ModelRecord
};

inline bool is_peft_file(const fs::path& path) {
    const std::string name = path.filename();
    if (name != kHfAdapterName && name != kPeftWeightsName && name != kPeftPickleName) return false;
    return files_in(fs::absolute(path).parent_path())(kHfAdapterName).has_value();
}

// Some adapters are saved with their base's config.json alone.
inline bool has_full_weights(const FindModelFile& find) {
    return find(kHfConfigName) &&
           std::ranges::any_of(kHfWeightsNames, [&](const char* name) { return find(name).has_value(); });
}

inline bool has_cached_weights(const std::string& repository) {
    return has_full_weights(files_on_hub(repository, {.offline = true}));
}

// If the repository cannot be had at all, this says why. The Hub is asked about an adapter only until the
// weights are in the cache, so that a cached model needs no network.
inline bool hub_has_adapter(const std::string& repository, const HubOptions& hub) {
    if (hub_file_if_any(repository, kHfAdapterName, {.offline = true})) return true;
    if (has_cached_weights(repository)) return false;
    try {
        hub_file(repository, kHfConfigName, hub);
    } catch (const Unavailable& error) {
        if (error.reason() != Unavailable::Reason::not_found) throw;
        if (hub_file_if_any(repository, kHfAdapterName, hub)) return true;
        throw Unavailable(error.reason(),
                          fmt::format("{} A model needs that file at the top of its repository. GGUF files "
                                      "cannot be read: name the model that they were made from. For a model "
                                      "in a subfolder, download it and name that folder.",
                                      error.what()));
    }
    return hub_file_if_any(repository, kHfAdapterName, hub).has_value();
}

// As -e would name it. A relative path is from the working directory, as in PEFT, or else from around
// `folder`. --base names only the base of the adapter that `is_nearest`, the one that the user named.
inline std::string peft_base_name(const PeftConfig& config, const fs::path& folder, bool is_nearest = true) {
    const char* const remedy =
        is_nearest ? "Name it with --base." : "Give its place as base_model_name_or_path in that file.";
    const std::string name = config.base_name(), revision = config.revision();
    if (name.empty()) refuse("{} names no base_model_name_or_path. {}", config.origin(), remedy);
    std::error_code ignored;
    for (const fs::path& start : {fs::path("."), folder, folder.parent_path()}) {
        // Not any folder: "gpt2" may also be the name of the adapter's own.
        const fs::path path = start / name;
        if (fs::exists(path / kHfConfigName, ignored) || fs::is_regular_file(path, ignored) ||
            (fs::exists(path / kHfAdapterName, ignored) && !fs::equivalent(path, folder, ignored)))
            return lasting_path(path);
    }
    if (!is_safe_hub_name(name) || std::ranges::count(name, '/') > 1) {
        refuse("{} names the base {:.200}, which is not on this machine. {}", config.origin(), name, remedy);
    }
    return "hf:" + hub_repository(name).value_or(name) + (revision.empty() ? "" : "@" + revision);
}

// The adapter's own tokenizer if it has one, and its base's settings for generation unless it has its own.
inline void read_peft_companions(OpenedModel& model, const PeftFolder& folder) {
    const bool has_own = std::ranges::any_of(kHfVocabularyNames,
                                             [&](const char* name) { return folder.find(name).has_value(); });
    const FindModelFile in_base = model.unread_files;
    if (!has_own && !in_base) {
        for (const char* name : {kChatTemplateName, kHfGenerationName, kHfTokenizerConfigName}) {
            if (const std::optional<fs::path> path = folder.find(name);
                path && folder.origin != model.origin.name)
                warn_once(
                    fmt::format("{} is left out, because the adapter has no tokenizer, and its base is no "
                                "Hugging Face folder. Put a tokenizer.json beside it.",
                                *path));
        }
        return;
    }
    const std::optional<fs::path> settings = folder.find(kHfTokenizerConfigName);
    const auto names_template = [](const std::optional<fs::path>& path) {
        return path && is_recognized([&] { return is_set(read_json_file(*path), "chat_template"); });
    };
    const bool has_template = names_template(settings);
    const auto find = [&](const std::string& name) {
        const std::optional<fs::path> own = name == kHfConfigName ? std::nullopt : folder.find(name);
        const bool is_template = name == kChatTemplateName || name.starts_with(kMoreTemplatesName);
        const bool may_inherit =
            (!has_own && !(is_template && has_template) && !(settings && name == kSpecialTokensName)) ||
            name == kHfConfigName || name == kHfGenerationName;
        return !own && may_inherit && in_base ? in_base(name) : own;
    };
    Metadata inherited = model.source_files;
    model.tokenizer.reset();
    read_companion_files(model, find, folder.name);
    for (const char* name : kHfSettingsNames) model.source_files.insert(inherited.extract(name));
    model.has_adapters_tokenizer |= has_own;
    const std::optional<fs::path> hidden =
        settings && !has_own ? in_base(kHfTokenizerConfigName) : std::nullopt;
    if (names_template(hidden) && model.tokenizer &&
        model.tokenizer->vocabulary().usage.chat_templates.empty())
        warn_once(
            fmt::format("{} takes the place of the base's, whose chat template is so left out.", *settings));
}

inline fs::path find_peft_weights(const PeftFolder& folder) {
    for (const char* name : {kPeftWeightsName, kPeftPickleName}) {
        if (const std::optional<fs::path> path = folder.find(name)) return *path;
    }
    refuse("{} has an {} but no {} or {}. Get the adapter again, or move that file away.", folder.name,
           kHfAdapterName, kPeftWeightsName, kPeftPickleName);
}

// `model` is the base. As in AutoPeftModel, it grows to the size of the tokenizer.
inline OpenedModel with_peft_adapter(OpenedModel model, const PeftConfig& config, const PeftFolder& folder) {
    PeftAdapter adapter(config, find_peft_weights(folder), model.spec);
    const bool is_beside = model.origin.name == folder.origin, is_merged = model.is_merged;
    const std::vector<std::string> underlying = model.origin.all_names();
    if (is_beside || adapter.has_embeddings())
        model.origin = {.name = folder.origin,
                        .base = is_beside ? "" : model.origin.name,
                        .means_its_base = true,
                        .underlying = underlying};
    static_cast<ModelSource&>(model) = adapter.with_embeddings(model);
    read_peft_companions(model, folder);
    const int known = model.spec.vocab;
    if (model.tokenizer) grow_vocabulary(model, model.tokenizer->vocab_size());

    const RecordedWeights base = recorded(model);
    const Bf16Tensors exact_in_bf16 = model.exact_in_bf16;
    static_cast<ModelSource&>(model) = adapter.read(model);
    model.base_weights = base.weights;
    model.base_record = base.record;
    model.is_merged = is_merged;
    model.exact_in_bf16 = exact_in_bf16;
    model.origin = {.name = folder.origin, .underlying = underlying};
    const auto is_new = [&](int32_t id) { return id >= known; };
    if (const int64_t untrained =
            model.spec.vocab - known - std::ranges::count_if(model.spec.lora->trained_tokens, is_new);
        untrained > 0) {
        warn("{} of the tokens in {} have no embedding in it or in its base, and get the mean of the others.",
             untrained, folder.name);
    }
    return model;
}

}  // namespace llmc
