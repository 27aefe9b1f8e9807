// What a Hugging Face model's other files say of its tokenizer: which tokens end a text, and how to chat.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "llmc/core/console.h"
#include "llmc/core/files.h"
#include "llmc/core/hf_names.h"
#include "llmc/core/json.h"
#include "llmc/core/links.h"
#include "llmc/tokenizer/added_token_scan.h"
#include "llmc/tokenizer/vocabulary_export.h"

namespace llmc {

// Where one of the model's files is, in a folder or in the Hub's cache;
// nothing if the model has no such file. A name that ends in a slash is a folder's.
using FindModelFile = std::function<std::optional<fs::path>(const std::string& name)>;

inline FindModelFile files_in(const fs::path& folder) {
    return [folder](const std::string& name) {
        return exists_or_warn_of_link(folder / name) ? std::optional(folder / name) : std::nullopt;
    };
}

// The generic class takes tokenizer.json as it is, where GPT-2's own would assume bytes and an end token.
inline Json generic_tokenizer_settings() {
    return {{"tokenizer_class", "PreTrainedTokenizerFast"},
            {"model_input_names", Json::array({"input_ids", "attention_mask"})},
            {"clean_up_tokenization_spaces", false}};
}

// The keys of a tokenizer_config.json that an export copies.
constexpr std::array kPassedTokenizerSettings = {
    "model_input_names",
    "padding_side",
    "truncation_side",
    "clean_up_tokenization_spaces",
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output",
    "split_special_tokens",
    "additional_special_tokens",
    "extra_special_tokens",
    "response_template",
    "chat_control_tokens",
    "sanitize_control_tokens"};

// From a config.json's model_type to the name of a tokenizer class.
using TokenizerClassOf = std::string (*)(const std::string& model_type);

class TokenizerSettings {
public:
    // `source` is the file that `vocabulary` was read from.
    TokenizerSettings(Vocabulary& vocabulary, const fs::path& source, TokenizerClassOf class_of)
        : vocabulary_(vocabulary),
          class_of_(class_of),
          folder_(source.parent_path()),
          from_tokenizer_json_(source.filename() != "vocab.json") {
        for (const AddedToken& token : vocabulary.added) {
            added_ids_.emplace(token.text, token.id);
            added_limits_.count(token.text.size(), source);
        }
    }

    // The end token is tokenizer_config.json's, or else the first that the model's settings list.
    void read(const FindModelFile& find) {
        const auto read_json = [&](const char* name, void (TokenizerSettings::*take)(const Json&)) {
            const std::optional<fs::path> path = find(name);
            if (!path) return;
            path_ = *path;
            scan_added_tokens(MappedFile(path_).bytes(), path_, name == std::string_view(kAddedTokensName));
            try {
                (this->*take)(read_json_file(path_));
            } catch (const Json::exception& error) {
                refuse("{} has a setting of the wrong kind ({}). Mend it or get it again.", path_,
                       plain_message(error));
            }
        };
        read_json("tokenizer_config.json", &TokenizerSettings::read_tokenizer_config);
        if (!lists_added_tokens_) {
            read_json(kSpecialTokensName, &TokenizerSettings::read_special_tokens_map);
            read_json(kAddedTokensName, &TokenizerSettings::read_ids_by_text);
        }
        add_special_tokens();
        // As in transformers, config.json stands in for a broken one.
        const std::optional<fs::path> generation = find(kHfGenerationName);
        if (generation && is_recognized([&] { return read_json_file(*generation).is_object(); })) {
            read_json(kHfGenerationName, &TokenizerSettings::read_end_ids);
        } else if (generation) {
            warn(
                "{} is no JSON object, so any end tokens that it names are left out. Mend it or get it "
                "again.",
                *generation);
        }
        read_json("config.json", &TokenizerSettings::read_model_config);
        if (!from_tokenizer_json_) apply_class();
        if (adds_prefix_space_) add_prefix_space();
        name_absent_bos_token();
        name_absent_eos_token();
        name_gpt2_defaults();
        read_template_files(find);
        if (ends_.empty()) return;
        vocabulary_.end_token = ends_.front();
        vocabulary_.usage.other_end_tokens.assign(ends_.begin() + 1, ends_.end());
    }

private:
    using TokensWithIds = std::vector<std::pair<std::string, AddedToken>>;

    // In the order in which transformers gives ids to those that are new.
    static constexpr std::array kRoles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                          "pad_token", "cls_token", "mask_token"};

    void read_tokenizer_config(const Json& config) {
        // "auto_map" names the model's own Python code.
        if (is_set(config, "auto_map")) {
            if (!from_tokenizer_json_) refuse_tokenizer_feature(path_, "auto_map without a tokenizer.json");
            warn("the code that auto_map in {} names is left out: the steps in tokenizer.json decide.",
                 path_);
        }
        if (is_set(config, "fast_tokenizer_files"))
            warn("the fast_tokenizer_files in {} are left out: tokenizer.json decides.", path_);
        read_class(config);
        keep_hf_settings(config);
        adds_prefix_space_ = is_set(config, "add_prefix_space");
        if (vocabulary_.characters && config.value("add_prefix_space", Json()).is_boolean() &&
            adds_prefix_space_ != vocabulary_.characters->strips_first_space) {
            warn("the add_prefix_space in {} has no effect: the steps in tokenizer.json decide.", path_);
        }
        if (is_set(config, "split_special_tokens")) {
            warn(
                "the split_special_tokens in {} has no effect: a chat template's special tokens stay whole, "
                "and --parse-special decides for those in a text.",
                path_);
        }
        adds_bos_ = is_set(config, "add_bos_token");
        adds_eos_ = is_set(config, "add_eos_token");
        bos_is_null_ = config.contains("bos_token") && !is_set(config, "bos_token");
        eos_is_null_ = config.contains("eos_token") && !is_set(config, "eos_token");
        lists_added_tokens_ = is_set(config, "added_tokens_decoder");
        if (lists_added_tokens_) read_added_tokens(config["added_tokens_decoder"]);
        read_special_tokens(config);
        if (!is_set(config, "chat_template")) return;
        const Json& chat = config["chat_template"];
        auto& templates = vocabulary_.usage.chat_templates;
        if (chat.is_string()) {
            chat.get_to(templates[kDefaultTemplate]);
            return;
        }
        if (chat.is_object()) {
            chat.get_to(templates);
            return;
        }
        for (const Json& entry : chat)
            entry.at("template").get_to(templates[entry.at("name").get<std::string>()]);
    }

    // The tokenizer may go on to shards and to other models, without its folder.
    void keep_hf_settings(const Json& config) {
        auto& kept = vocabulary_.usage.hf_settings;
        kept.clear();
        const Json usual = generic_tokenizer_settings();
        for (const auto& [key, value] : config.items()) {
            if (usual.contains(key) && usual[key] == value) continue;
            const bool is_absent_role =
                value.is_null() && std::ranges::count(kRoles, key) > 0 && !has_generic_class();
            if (key == "tokenizer_class" || is_absent_role ||
                std::ranges::count(kPassedTokenizerSettings, key) > 0)
                kept[key] = json_text(value);
        }
    }

    void read_class(const Json& config) {
        if (!class_.empty() || !is_set(config, "tokenizer_class")) return;
        config["tokenizer_class"].get_to(class_);
        if (class_.ends_with("Fast")) class_.resize(class_.size() - 4);
        class_source_ = path_;
    }

    // With no class named, transformers goes by the model's type.
    void read_model_config(const Json& config) {
        read_end_ids(config);
        read_class(config);
        if (class_.empty() && class_of_ != nullptr && is_set(config, "model_type"))
            class_ = class_of_(config["model_type"].get<std::string>());
    }

    bool has_gpt2_class() const {
        return class_.empty() || class_ == "GPT2Tokenizer" || class_ == "CodeGenTokenizer";
    }

    // It has no token in any role that the settings do not name.
    bool has_generic_class() const {
        return class_ == "PreTrainedTokenizer" || class_ == "TokenizersBackend";
    }

    // A vocab.json says nothing of the steps around its BPE. In transformers they come from the class.
    void apply_class() {
        if (class_ == "Qwen2Tokenizer") {
            read_pipeline({{"normalizer", {{"type", "NFC"}}},
                           {"pre_tokenizer", pre_tokenizer_of(SplitRule::qwen2)},
                           {"decoder", byte_level_step(true)}},
                          class_source_, vocabulary_);
        } else if (!has_gpt2_class() && !has_generic_class()) {
            refuse_tokenizer_feature(class_source_,
                                     fmt::format("the tokenizer_class {} without a tokenizer.json", class_));
        }
        // Both classes have this token in every role, unless the settings name another.
        const auto id_of = [&](const char* role) {
            return add(by_role_.contains(role) ? by_role_[role]
                                               : AddedToken{.text = std::string(kEndTokenText)});
        };
        if (adds_bos_ && !bos_is_null_) vocabulary_.begin_token = id_of("bos_token");
        if (adds_eos_) vocabulary_.suffix = {id_of("eos_token")};
    }

    // In transformers, all but the generic class apply this setting to a ByteLevel step.
    void add_prefix_space() {
        if (vocabulary_.characters || vocabulary_.by_character) return;
        Json steps = vocabulary_.pipeline ? vocabulary_.pipeline->source
                                          : Json{{"pre_tokenizer", pre_tokenizer_of(vocabulary_.rule)},
                                                 {"decoder", byte_level_step(true)}};
        if (type_of(steps["pre_tokenizer"]) != "ByteLevel") {
            warn(
                "the add_prefix_space in tokenizer_config.json is left out: only a lone ByteLevel "
                "pre-tokenizer takes it.");
            return;
        }
        if (from_tokenizer_json_ && has_generic_class()) {
            if (!is_set(steps["pre_tokenizer"], "add_prefix_space"))
                warn(
                    "the add_prefix_space in tokenizer_config.json has no effect: the steps in "
                    "tokenizer.json decide.");
            return;
        }
        steps["pre_tokenizer"]["add_prefix_space"] = true;
        read_pipeline(steps, path_, vocabulary_);
    }

    // Otherwise the end token would stand in for it, as it does in GPT-2's class.
    void name_absent_bos_token() {
        const bool has_default =
            has_gpt2_class() || (vocabulary_.begin_token != kNoToken && !has_generic_class());
        if (bos_is_null_ || !has_default) vocabulary_.usage.named_tokens.emplace("bos_token", kNoToken);
    }

    // The model's settings may still give an end token, which an export must not put in this role.
    void name_absent_eos_token() {
        if ((eos_is_null_ || has_generic_class() || class_ == "Qwen2Tokenizer") &&
            !by_role_.contains("eos_token"))
            vocabulary_.usage.named_tokens.emplace("eos_token", kNoToken);
    }

    // GPT-2's class keeps its own token in those roles, even where another one ends a text.
    void name_gpt2_defaults() {
        const auto own = added_ids_.find(std::string(kEndTokenText));
        if (!has_gpt2_class() || own == added_ids_.end() || ends_.empty() || ends_.front() == own->second)
            return;
        if (vocabulary_.begin_token == kNoToken)
            vocabulary_.usage.named_tokens.emplace("bos_token", own->second);
        if (!by_role_.contains("eos_token")) vocabulary_.usage.named_tokens.emplace("eos_token", kNoToken);
    }

    // These override the templates in tokenizer_config.json.
    void read_template_files(const FindModelFile& find) {
        const auto read = [&](const std::string& name, const fs::path& path) {
            constexpr size_t kLongestTemplate = 16 * kMiB;
            const MappedFile file(path);
            if (file.bytes().size() > kLongestTemplate ||
                valid_utf8_length(file.bytes()) < file.bytes().size())
                refuse("{} is not a chat template: UTF-8 text of at most 16 MiB. Save it as that.", path);
            vocabulary_.usage.chat_templates[name] = without_prefix(file.bytes(), kByteOrderMark);
        };
        const std::optional<fs::path> main = find(kChatTemplateName);
        if (main) {
            vocabulary_.usage.chat_templates.clear();
            read(kDefaultTemplate, *main);
        }
        // A listing costs a request to the Hub, which most models can do without.
        if (const std::optional<fs::path> folder =
                (main ? find : files_in(folder_))(kMoreTemplatesName + std::string("/"))) {
            for (const fs::directory_entry& entry : fs::directory_iterator(*folder)) {
                if (entry.path().extension() == ".jinja") read(entry.path().stem(), entry.path());
            }
        }
    }

    void read_special_tokens_map(const Json& map) {
        read_special_tokens(map);
        for (const char* list : {"additional_special_tokens", "extra_special_tokens"}) {
            if (!map.contains(list) || !map[list].is_array()) continue;
            Json texts = Json::array();
            for (const Json& token : map[list]) texts.push_back(special_token(token).text);
            vocabulary_.usage.hf_settings.emplace(list, json_text(texts));
        }
    }

    void read_special_tokens(const Json& config) {
        for (const char* role : kRoles) {
            if (is_set(config, role)) by_role_[role] = special_token(config[role]);
        }
        for (const char* list :
             {"additional_special_tokens", "extra_special_tokens", "model_specific_special_tokens"}) {
            if (!is_set(config, list)) continue;
            for (const auto& entry : config[list].items()) {
                without_role_.push_back(special_token(entry.value()));
                if (config[list].is_object() && entry.key().ends_with("_token"))
                    other_roles_[entry.key()] = without_role_.back();
            }
        }
        // Any such key names a role too. One whose value is no added token may be, say, "use_auth_token".
        for (const auto& entry : config.items()) {
            if (!entry.key().ends_with("_token") || std::ranges::count(kRoles, entry.key()) > 0) continue;
            const Json text =
                entry.value().is_object() ? entry.value().value("content", Json()) : entry.value();
            if (!text.is_string()) continue;
            if (added_ids_.contains(text.get<std::string>())) {
                other_roles_.emplace(entry.key(), special_token(text));
            } else if (!entry.key().ends_with("auth_token") && !other_roles_.contains(entry.key())) {
                warn_once(
                    fmt::format("the {} in {} is left out, because it is no added token. To add it, name it "
                                "under extra_special_tokens.",
                                entry.key(), path_));
            }
        }
    }

    AddedToken special_token(const Json& entry) const {
        AddedToken token = read_added_token(entry.is_object() ? entry : Json{{"content", entry}}, path_);
        token.special = true;
        return token;
    }

    void add_special_tokens() {
        for (const std::string role : kRoles) {
            if (!by_role_.contains(role)) continue;
            const int32_t id = add(by_role_[role]);
            if (role == "eos_token") {
                add_end(id);
            } else {
                vocabulary_.usage.named_tokens[role] = id;
            }
        }
        for (const AddedToken& token : without_role_) add(token);
        for (const auto& [role, token] : other_roles_)
            vocabulary_.usage.named_tokens.emplace(role, add(token));
    }

    // As a rule tokenizer.json has these already. A vocab.json does not.
    void read_added_tokens(const Json& by_id) {
        TokensWithIds tokens;
        for (const auto& [id, entry] : by_id.items()) tokens.emplace_back(id, read_added_token(entry, path_));
        add_with_ids(std::move(tokens));
        for (const Json& entry : by_id) {
            const AddedToken token = read_added_token(entry, path_);
            const AddedToken& kept = *vocabulary_.find_added(add(token));
            if (kept.lstrip == token.lstrip && kept.rstrip == token.rstrip &&
                kept.single_word == token.single_word && (kept.special || !token.special) &&
                (kept.normalized == token.normalized || !entry.contains("normalized")))
                continue;
            warn(
                "{} and tokenizer.json disagree on the lstrip, rstrip, single_word, special or normalized of "
                "{:.40}. tokenizer.json counts, also in an export.",
                path_, token.text);
            return;
        }
    }

    void read_ids_by_text(const Json& ids) {
        TokensWithIds tokens;
        for (const auto& [text, id] : ids.get<std::map<std::string, int64_t>>()) {
            AddedToken token = special_token(text);
            token.special = std::ranges::count(without_role_, text, &AddedToken::text) > 0;
            for (const auto& entry : by_role_) token.special |= entry.second.text == token.text;
            token.normalized = !token.special;
            tokens.emplace_back(std::to_string(id), token);
        }
        add_with_ids(std::move(tokens));
    }

    void add_with_ids(TokensWithIds tokens) {
        std::ranges::sort(tokens, {},
                          [](const auto& entry) { return std::pair(entry.first.size(), entry.first); });
        for (const auto& [id, token] : tokens) {
            const AddedToken& kept = *vocabulary_.find_added(add(token));
            if (std::to_string(kept.id) != id) {
                refuse(
                    "{} gives {} the id {}, which does not fit the tokenizer beside it. Get both files "
                    "again.",
                    path_, token.text, id);
            }
        }
    }

    // As transformers does: a token that is new gets the next id.
    int32_t add(AddedToken token) {
        std::vector<AddedToken>& added = vocabulary_.added;
        if (const auto known = added_ids_.find(token.text); known != added_ids_.end()) return known->second;
        added_limits_.count(token.text.size(), path_);
        if (model_ids_.empty()) {
            for (int32_t id = 0; id < vocabulary_.size(); ++id)
                model_ids_.emplace(spelled_token(vocabulary_, id), id);
        }
        token.id = model_ids_.emplace(token.text, vocabulary_.size()).first->second;
        added_ids_.emplace(token.text, token.id);
        token.outside_model = token.id == vocabulary_.size();
        if (token.outside_model) vocabulary_.tokens.push_back(token.text);
        added.insert(std::ranges::lower_bound(added, token.id, {}, &AddedToken::id), token);
        return token.id;
    }

    // A model that was made from transformers' defaults often has ids here that mean nothing.
    void read_end_ids(const Json& config) {
        if (!config.contains("eos_token_id")) return;
        for (const Json& listed : config["eos_token_id"]) {  // a single number counts as a list of one
            const auto id = read_token_id(listed, path_);
            if (vocabulary_.find_added(id) != nullptr) {
                add_end(id);
            } else if (id != kNoToken &&
                       id == vocabulary_.end_token) {  // a vocab.json lists no special tokens
                add_end(add({.text = spelled_token(vocabulary_, id)}));
            } else {
                warn("{} has the eos_token_id {}, which is no special token. It will end no text.", path_,
                     id);
            }
        }
    }

    void add_end(int32_t id) {
        if (std::ranges::count(ends_, id) == 0) ends_.push_back(id);
    }

    Vocabulary& vocabulary_;
    TokenizerClassOf class_of_;
    fs::path folder_;
    fs::path path_;  // of the file that is being read
    bool from_tokenizer_json_;
    std::string class_;  // "tokenizer_class" without "Fast"; empty if no file names one
    fs::path class_source_;
    bool adds_prefix_space_ = false;
    bool adds_bos_ = false;
    bool adds_eos_ = false;
    bool bos_is_null_ = false;
    bool eos_is_null_ = false;
    std::unordered_map<std::string, int32_t> added_ids_;  // by text
    std::unordered_map<std::string, int32_t> model_ids_;  // by name; filled when it is first needed
    AddedTokenLimits added_limits_;
    bool lists_added_tokens_ = false;
    std::map<std::string, AddedToken> by_role_;
    std::map<std::string, AddedToken> other_roles_;  // such as "image_token"
    std::vector<AddedToken> without_role_;
    std::vector<int32_t> ends_;
};

}  // namespace llmc
