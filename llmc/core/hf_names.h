// The names of the files in a Hugging Face model's folder.
#pragma once

#include <algorithm>
#include <array>
#include <string>

#include "llmc/core/run_files.h"

namespace llmc {

constexpr const char* kHfConfigName = "config.json";
constexpr const char* kHfGenerationName = "generation_config.json";
constexpr const char* kHfTokenizerConfigName = "tokenizer_config.json";
inline constexpr std::array kHfSettingsNames = {kHfConfigName, kHfGenerationName, kHfTokenizerConfigName};

constexpr const char* kHfWeightsName = "model.safetensors";
constexpr const char* kHfIndexName = "model.safetensors.index.json";
// In transformers' order of preference.
inline constexpr std::array kHfWeightsNames = {kHfWeightsName, kHfIndexName, "pytorch_model.bin",
                                               "pytorch_model.bin.index.json"};

constexpr const char* kHfAdapterName = "adapter_config.json";
constexpr const char* kPeftWeightsName = "adapter_model.safetensors";
constexpr const char* kPeftPickleName = "adapter_model.bin";

inline constexpr std::array kHfVocabularyNames = {kTokenizerName, "tokenizer.model", "tekken.json",
                                                  "vocab.json",   "spiece.model",    "tiktoken.model"};
// A word list may have this name too, so it counts only beside settings, and if there is no tokenizer.json.
constexpr const char* kWordPieceName = "vocab.txt";
constexpr const char* kChatTemplateName = "chat_template.jinja";
constexpr const char* kMoreTemplatesName = "additional_chat_templates";
// Before tokenizer_config.json listed its added tokens, these two did.
constexpr const char* kSpecialTokensName = "special_tokens_map.json";
constexpr const char* kAddedTokensName = "added_tokens.json";
inline constexpr std::array kHfBesideVocabularyNames = {"merges.txt", kSpecialTokensName, kAddedTokensName,
                                                        kChatTemplateName};

inline bool is_weights_name(const std::string& name) {
    const bool is_part = (name.starts_with("model-") || name.starts_with("pytorch_model-")) &&
                         name.find("-of-") != std::string::npos;
    return is_part || std::ranges::count(kHfWeightsNames, name) > 0 || name == kPeftWeightsName ||
           name == kPeftPickleName;
}

}  // namespace llmc
