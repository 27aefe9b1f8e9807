// The files of a Hugging Face model that say more than its spec and our tokenizer hold, such as how to
// sample. They travel with the model, through its checkpoints, to its export.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "llmc/core/hf_names.h"
#include "llmc/formats/hf_config.h"
#include "llmc/formats/safetensors.h"
#include "llmc/tokenizer/tokenizer_settings.h"

namespace llmc {

// A tokenizer's files, apart from its tokenizer_config.json. Some of them may not exist.
inline std::vector<std::string> hf_tokenizer_file_names(const FindModelFile& find) {
    std::vector<std::string> names(kHfBesideVocabularyNames.begin(), kHfBesideVocabularyNames.end());
    names.insert(names.end(), kHfVocabularyNames.begin(), kHfVocabularyNames.end());
    if (!find(kTokenizerName) && find(kHfTokenizerConfigName)) names.emplace_back(kWordPieceName);
    const std::string folder = kMoreTemplatesName + std::string("/");
    std::error_code ignored;
    for (const fs::path& path : fs::directory_iterator(find(folder).value_or(""), ignored)) {
        if (path.extension() == ".jinja") names.push_back(folder + path.filename().string());
    }
    return names;
}

// A tokenizer that we cannot read is kept as its files. The model is of use without any of these.
inline Metadata read_source_files(const FindModelFile& find, bool with_tokenizer) {
    std::vector<std::string> names =
        with_tokenizer ? hf_tokenizer_file_names(find) : std::vector<std::string>();
    names.insert(names.end(), kHfSettingsNames.begin(), kHfSettingsNames.end());
    if (!with_tokenizer) names.emplace_back(kSpecialTokensName);
    Metadata files;
    int64_t total = 0;
    for (const std::string& name : names) {
        // As in transformers, it does not count beside the newer form of tokenizer_config.json.
        if (!with_tokenizer && name == kSpecialTokensName && files.contains(kHfTokenizerConfigName) &&
            files[kHfTokenizerConfigName].find("added_tokens_decoder") != std::string::npos)
            continue;
        try {
            const std::optional<fs::path> path = find(name);
            if (!path) continue;
            const MappedFile file(*path);
            if (total + std::ssize(file.bytes()) > kMaxJsonBytes)
                refuse("with it, its settings and tokenizer exceed {}.", format_mib(kMaxJsonBytes));
            if (std::ranges::count(kHfSettingsNames, name) > 0 && !read_json_file(*path).is_object())
                refuse("it is not a JSON object.");
            total += std::ssize(file.bytes());
            files[name] = file.bytes();
        } catch (const Error& error) {
            warn("the model's {} will not be exported: {}", name, error.what());
        }
    }
    return files;
}

inline bool has_tokenizer_files(const Metadata& source_files) {
    return source_files.contains(kWordPieceName) ||
           std::ranges::any_of(kHfVocabularyNames,
                               [&](const char* name) { return source_files.contains(name); });
}

// An empty object if the source had no such file. NaN and Infinity are marked, for `to_python_json`.
inline Json source_settings(const Metadata& source_files, const std::string& name) {
    const auto found = source_files.find(name);
    if (found == source_files.end()) return Json::object();
    const Json settings =
        parse_json(from_python_json(found->second, NonFinite::to_marked), "the model's " + name);
    return settings.is_object() ? settings : Json::object();
}

// Those of `keys` that `object` has.
inline Json select_keys(const Json& object, std::initializer_list<const char*> keys) {
    Json selected = Json::object();
    for (const char* key : keys) {
        if (object.contains(key)) selected[key] = object[key];
    }
    return selected;
}

// What transformers' `generate` follows: generation_config.json, or else these keys of config.json.
inline Json generation_settings(const Metadata& source_files) {
    if (source_files.contains(kHfGenerationName)) return source_settings(source_files, kHfGenerationName);
    // clang-format off
    Json settings = select_keys(source_settings(source_files, kHfConfigName), {
        "bos_token_id", "eos_token_id", "pad_token_id", "forced_bos_token_id", "forced_eos_token_id",
        "max_length", "max_new_tokens", "min_length", "min_new_tokens", "max_time", "stop_strings",
        "do_sample", "temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff",
        "eta_cutoff", "num_beams", "num_beam_groups", "early_stopping", "num_return_sequences",
        "repetition_penalty", "length_penalty", "diversity_penalty", "exponential_decay_length_penalty",
        "no_repeat_ngram_size", "bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias",
        "renormalize_logits", "remove_invalid_values", "guidance_scale"});
    // clang-format on
    return settings;
}

// The generation settings that are set, and that a tokenizer does not cover.
inline Json sampling_settings(const Metadata& source_files) {
    Json settings = generation_settings(source_files);
    for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id", "use_cache",
                            "transformers_version", "_from_model_config", "_commit_hash"})
        settings.erase(key);
    std::erase_if(settings.get_ref<Json::object_t&>(), [](const auto& entry) {
        return entry.second.is_null() || (entry.first.starts_with("output_") && entry.second == Json(false));
    });
    return settings;
}

inline void warn_of_lost_settings(const char* format, const Json& settings) {
    std::string names;
    for (const auto& setting : settings.items()) names += (names.empty() ? "" : ", ") + setting.key();
    if (names.empty()) return;
    warn("{} has no place for the model's generation settings {:.400}. --format hf keeps them.", format,
         names);
}

}  // namespace llmc
