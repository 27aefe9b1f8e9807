// Writing a tokenizer.json that Hugging Face's libraries load.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "llmc/core/json.h"
#include "llmc/tokenizer/byte_spelling.h"
#include "llmc/tokenizer/vocabulary_json.h"

namespace llmc {

inline std::string spelled_token(const Vocabulary& vocabulary, int32_t id) {
    const std::optional<CharacterModel>& model = vocabulary.characters;
    if (model && id < std::ssize(model->names) && !model->names[id].empty()) return model->names[id];
    return vocabulary.by_character || model ? vocabulary.tokens[id]
                                            : byte_spelling().spell(vocabulary.tokens[id]);
}

// Each token as files name it. An added one goes by its own text.
inline std::vector<std::string> token_names(const Vocabulary& vocabulary) {
    std::vector<std::string> names(vocabulary.size());
    for (int32_t id = 0; id < vocabulary.size(); ++id) names[id] = spelled_token(vocabulary, id);
    for (const AddedToken& token : vocabulary.added) names[token.id] = token.text;
    return names;
}

inline Json byte_level_step(bool splits) {
    return {
        {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}, {"use_regex", splits}};
}

inline Json pre_tokenizer_of(SplitRule rule) {
    if (rule == SplitRule::gpt2) return byte_level_step(true);
    const Json digits = {{"type", "Digits"}, {"individual_digits", true}};
    const Json split = {{"type", "Split"},
                        {"pattern", {{"Regex", rule == SplitRule::qwen2 ? kQwen2Pattern : kLlama3Pattern}}},
                        {"behavior", "Isolated"},
                        {"invert", false}};
    const bool smollm = rule == SplitRule::smollm;
    return {{"type", "Sequence"},
            {"pretokenizers", Json::array({smollm ? digits : split, byte_level_step(smollm)})}};
}

inline Json post_processor_of(const Vocabulary& vocabulary, const std::vector<std::string>& names) {
    Json processor = {{"type", "TemplateProcessing"}};
    const auto add_text = [&](Json& pieces, int text) {
        const auto add_tokens = [&](const std::vector<int32_t>& ids) {
            for (const int32_t id : ids) {
                const std::string& name = names[id];
                pieces.push_back({{"SpecialToken", {{"id", name}, {"type_id", text}}}});
                processor["special_tokens"][name] = {
                    {"id", name}, {"ids", Json::array({id})}, {"tokens", Json::array({name})}};
            }
        };
        add_tokens(vocabulary.prefix());
        pieces.push_back({{"Sequence", {{"id", text == 0 ? "A" : "B"}, {"type_id", text}}}});
        add_tokens(vocabulary.suffix);
    };
    add_text(processor["single"], 0);
    for (const int text : {0, 1}) add_text(processor["pair"], text);
    return processor;
}

inline Json merges_of(const Vocabulary& vocabulary, const std::vector<std::string>& names) {
    // Every version of Hugging Face's reader takes "left right", but that cannot hold a space.
    const bool as_pairs = std::ranges::any_of(vocabulary.merges, [&](const Merge& merge) {
        return names[merge.joined].find(' ') != std::string::npos;
    });
    Json merges = Json::array();
    for (const Merge& merge : vocabulary.merges) {
        const std::string &left = names[merge.left], &right = names[merge.right];
        merges.push_back(as_pairs ? Json::array({left, right}) : Json(left + " " + right));
    }
    return merges;
}

// Without what Hugging Face keeps in a model's other files.
inline Json tokenizer_document(const Vocabulary& vocabulary) {
    const std::vector<std::string> names = token_names(vocabulary);
    Json root =
        Json::parse(R"({"version": "1.0", "added_tokens": [], "normalizer": null, "pre_tokenizer": null,
        "decoder": {"type": "Fuse"}, "model": {"type": "BPE", "vocab": {}, "merges": []}})");
    if (vocabulary.pipeline) {
        root.update(vocabulary.pipeline->source);
    } else if (!vocabulary.by_character) {
        root["pre_tokenizer"] = pre_tokenizer_of(vocabulary.rule);
        root["decoder"] = byte_level_step(true);
    }
    if (vocabulary.begin_token != kNoToken || !vocabulary.suffix.empty())
        root["post_processor"] = post_processor_of(vocabulary, names);
    Json& model = root["model"];
    if (const std::optional<CharacterModel>& characters = vocabulary.characters) {
        if (characters->unk_token != kNoToken) model["unk_token"] = names[characters->unk_token];
        model["fuse_unk"] = characters->fuse_unk;
        model["byte_fallback"] = characters->byte_fallback;
    }
    if (vocabulary.whole_words) model["ignore_merges"] = true;
    for (int32_t id = 0; id < vocabulary.size(); ++id) model["vocab"][names[id]] = id;
    model["merges"] = merges_of(vocabulary, names);
    for (const AddedToken& token : vocabulary.added) {
        if (token.outside_model) model["vocab"].erase(token.text);
        root["added_tokens"].push_back({{"id", token.id},
                                        {"content", token.text},
                                        {"special", token.special},
                                        {"normalized", token.normalized},
                                        {"single_word", token.single_word},
                                        {"lstrip", token.lstrip},
                                        {"rstrip", token.rstrip}});
    }
    return root;
}

// The whole tokenizer in one text, for shards, run folders and checkpoints.
inline std::string to_tokenizer_json(const Vocabulary& vocabulary) {
    Json root = tokenizer_document(vocabulary);
    const TokenizerUsage& usage = vocabulary.usage;
    const std::vector<AddedToken>& added = vocabulary.added;
    const bool end_is_plain =
        added.empty() || (added.size() == 1 && added[0].special && added[0].id == vocabulary.end_token);
    if (!end_is_plain || usage != TokenizerUsage{}) {
        root["model"][kUsageKey] = {{"end_token", vocabulary.end_token},
                                    {"other_end_tokens", usage.other_end_tokens},
                                    {"named_tokens", usage.named_tokens},
                                    {"chat_templates", usage.chat_templates}};
        if (!usage.batch_defaults.empty()) root["model"][kUsageKey]["batch_defaults"] = usage.batch_defaults;
        if (!usage.hf_settings.empty()) root["model"][kUsageKey]["hf_settings"] = usage.hf_settings;
    }
    return json_text(root);
}

}  // namespace llmc
