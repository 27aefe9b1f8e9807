// What a Hugging Face model's other files say of its tokenizer: which tokens end a text, and how to chat.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "llmc/core/console.h"
#include "llmc/core/files.h"
#include "llmc/core/json.h"
#include "llmc/data/vocabulary_export.h"

namespace llmc {

// Where one of the model's files is, in a folder or in the Hub's cache;
// nothing if the model has no such file.
using FindModelFile = std::function<std::optional<fs::path>(const std::string& name)>;

inline FindModelFile files_in(const fs::path& folder) {
    return [folder](const std::string& name) {
        std::error_code ignored;
        return fs::exists(folder / name, ignored) ? std::optional(folder / name) : std::nullopt;
    };
}

constexpr const char* kChatTemplateName = "chat_template.jinja";

class TokenizerSettings {
public:
    explicit TokenizerSettings(Vocabulary& vocabulary) : vocabulary_(vocabulary) {}

    // The end token is tokenizer_config.json's, or else the first that the model's settings list.
    void read(const FindModelFile& find) {
        const auto read_json = [&](const char* name, void (TokenizerSettings::*take)(const Json&)) {
            const std::optional<fs::path> path = find(name);
            if (!path) return;
            path_ = *path;
            try {
                (this->*take)(parse_json(read_file(path_), concat(path_)));
            } catch (const Json::exception& error) {
                refuse(path_, " has a setting of the wrong kind (", error.what(),
                       "). Mend it or get it again.");
            }
        };
        has_tokenizer_json_ = find("tokenizer.json").has_value();
        read_json("tokenizer_config.json", &TokenizerSettings::read_tokenizer_config);
        read_json("generation_config.json", &TokenizerSettings::read_end_ids);
        read_json("config.json", &TokenizerSettings::read_end_ids);
        if (const std::optional<fs::path> path = find(kChatTemplateName)) {
            vocabulary_.usage.chat_templates[kDefaultTemplate] =
                without_prefix(read_file(*path), kByteOrderMark);
        }
        if (ends_.empty()) return;
        vocabulary_.end_token = ends_.front();
        vocabulary_.usage.other_end_tokens.assign(ends_.begin() + 1, ends_.end());
    }

private:
    void read_tokenizer_config(const Json& config) {
        if (is_set(config, "add_prefix_space")) refuse_tokenizer_feature(path_, "add_prefix_space");
        for (const char* setting : {"add_bos_token", "add_eos_token"}) {
            // A tokenizer.json's post-processor overrides them.
            if (is_set(config, setting) && !has_tokenizer_json_) refuse_tokenizer_feature(path_, setting);
        }
        if (is_set(config, "added_tokens_decoder")) read_added_tokens(config["added_tokens_decoder"]);
        if (is_set(config, "eos_token")) add_end(named_token(config, "eos_token"));
        for (const char* role : {"bos_token", "pad_token", "unk_token"}) {
            if (is_set(config, role)) vocabulary_.usage.named_tokens[role] = named_token(config, role);
        }
        if (!is_set(config, "chat_template")) return;
        const Json& chat = config["chat_template"];
        auto& templates = vocabulary_.usage.chat_templates;
        if (chat.is_string()) {
            chat.get_to(templates[kDefaultTemplate]);
            return;
        }
        for (const Json& entry : chat)
            entry.at("template").get_to(templates[entry.at("name").get<std::string>()]);
    }

    // As a rule tokenizer.json has these already. A vocab.json does not.
    void read_added_tokens(const Json& by_id) {
        std::vector<std::pair<std::string, AddedToken>> tokens;
        for (const auto& [id, entry] : by_id.items()) tokens.emplace_back(id, read_added_token(entry, path_));
        std::ranges::sort(tokens, {},
                          [](const auto& entry) { return std::pair(entry.first.size(), entry.first); });
        for (const auto& [id, token] : tokens) {
            if (std::to_string(add(token)) == id) continue;
            refuse(path_, " gives ", token.text, " the id ", id,
                   ", which does not fit the tokenizer beside it. Get both files again.");
        }
    }

    int32_t named_token(const Json& config, const char* role) {
        const Json& token = config[role];
        const auto text = (token.is_object() ? token.at("content") : token).get<std::string>();
        if (text.empty()) refuse(path_, " has an empty ", role, ". Mend it or get it again.");
        return add({.text = text});
    }

    // As transformers does: a token that is new gets the next id.
    int32_t add(AddedToken token) {
        std::vector<AddedToken>& added = vocabulary_.added;
        const auto known = std::ranges::find(added, token.text, &AddedToken::text);
        if (known != added.end()) return known->id;
        while (token.id < vocabulary_.size() && spelled_token(vocabulary_, token.id) != token.text)
            ++token.id;
        token.outside_model = token.id == vocabulary_.size();
        if (token.outside_model) vocabulary_.tokens.push_back(token.text);
        added.insert(std::ranges::lower_bound(added, token.id, {}, &AddedToken::id), token);
        return token.id;
    }

    // A model that was made from transformers' defaults often has ids here that mean nothing.
    void read_end_ids(const Json& config) {
        if (!config.contains("eos_token_id")) return;
        for (const Json& listed : config["eos_token_id"]) {  // a single number counts as a list of one
            const auto id = listed.get<int32_t>();
            if (vocabulary_.find_added(id) != nullptr) {
                add_end(id);
            } else if (id != kNoToken &&
                       id == vocabulary_.end_token) {  // a vocab.json lists no special tokens
                add_end(add({.text = spelled_token(vocabulary_, id)}));
            } else {
                warn(path_, " has the eos_token_id ", id,
                     ", which is no special token. It will end no text.");
            }
        }
    }

    void add_end(int32_t id) {
        if (std::ranges::count(ends_, id) == 0) ends_.push_back(id);
    }

    Vocabulary& vocabulary_;
    fs::path path_;  // of the file that is being read
    bool has_tokenizer_json_ = false;
    std::vector<int32_t> ends_;
};

}  // namespace llmc
