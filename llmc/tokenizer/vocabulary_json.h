// Reading Hugging Face's tokenizer files: tokenizer.json, and the older vocab.json with merges.txt.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "llmc/core/ascii.h"
#include "llmc/core/files.h"
#include "llmc/core/json.h"
#include "llmc/tokenizer/added_token_scan.h"
#include "llmc/tokenizer/byte_spelling.h"
#include "llmc/tokenizer/tokenizer_steps.h"
#include "llmc/tokenizer/vocabulary.h"

namespace llmc {

// Our own part of a tokenizer.json: what Hugging Face keeps in other files. It stands inside "model",
// because their reader passes over unknown keys there but not at the top.
constexpr const char* kUsageKey = "llmcpp";

// Three times those of the largest published tokenizer, Gemma's.
constexpr int64_t kMaxTokenizerValues = 6'000'000;

class JsonVocabularyReader {
public:
    // `path` is a tokenizer.json, or a vocab.json that goes with the file `merges`.
    static Vocabulary read(const fs::path& path, const fs::path& merges) {
        return parse(MappedFile(path).bytes(), path, merges);
    }

    // For text that is already in memory. `path` only names it in messages.
    static Vocabulary parse(std::string_view text, const fs::path& path, const fs::path& merges = {}) {
        scan_added_tokens(text, path);
        JsonVocabularyReader reader(path);
        try {
            const Json root = parse_json(text, in_quotes(path), kMaxTokenizerValues, kMaxVocabSize);
            if (root.contains("model") && root["model"].is_object()) {
                reader.read_tokenizer_json(root);
            } else {
                reader.read_vocab_and_merges(root, merges);
            }
        } catch (const Json::exception& error) {
            refuse("{} is not a whole tokenizer file ({}). Download it again.", path, plain_message(error));
        }
        return std::move(reader.vocabulary_);
    }

private:
    explicit JsonVocabularyReader(fs::path path) : path_(std::move(path)) {}

    void read_vocab_and_merges(const Json& vocab, const fs::path& merges) {
        add_tokens(vocab);
        const MappedFile file(merges);
        for (std::string_view rest = without_prefix(file.bytes(), kByteOrderMark); !rest.empty();) {
            const std::string_view line = trimmed(take_line(rest));
            if (!line.empty() && !line.starts_with("#version")) add_merge(line);
        }
        // Each merge makes a token, and few tokens are neither that nor a byte.
        constexpr size_t kMaxSpecialTokens = 300;
        if (256 + vocabulary_.merges.size() + kMaxSpecialTokens < ids_.size()) {
            refuse("{} is cut short: it has {} merges for {} tokens. Download it again.", merges,
                   vocabulary_.merges.size(), ids_.size());
        }
        finish_tokens();
    }

    void read_tokenizer_json(const Json& root) {
        const Json& model = root.at("model");
        if (model.value("type", "BPE") != "BPE") unsupported(model.value("type", "") + " model");
        for (const char* setting : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
            if (is_set(model, setting)) unsupported(setting);
        }
        const bool has_fallback = is_set(model, "unk_token") || is_set(model, "byte_fallback");
        vocabulary_.by_character = is_char_tokenizer(root) && !has_fallback;
        if (!vocabulary_.by_character && !read_pipeline(root, path_, vocabulary_))
            vocabulary_.characters.emplace();
        read_post_processor(stage_of(root, "post_processor"), path_, vocabulary_);
        vocabulary_.whole_words = is_set(model, "ignore_merges");
        add_tokens(model.at("vocab"));
        for (const Json& merge : model.at("merges")) {
            merge.is_string() ? add_merge(merge.get_ref<const std::string&>())
                              : add_merge(merge.at(0), merge.at(1));
        }
        if (is_set(root, "added_tokens")) {
            for (const Json& entry : root["added_tokens"]) add_added_token(entry);
        }
        finish_tokens();
        if (vocabulary_.characters) {
            read_character_model(model, stage_of(root, "decoder"));
        } else if (!vocabulary_.by_character) {
            check_byte_level_decoder(stage_of(root, "decoder"), path_);
            if (has_fallback && std::ranges::count(vocabulary_.byte_tokens(), kNoToken) > 0)
                unsupported("an unk_token or byte_fallback for bytes that have no token");
        }
        for (const auto& ids : {vocabulary_.prefix(), vocabulary_.suffix}) {
            for (const int32_t id : ids) special_token(id);
        }
        read_batch_defaults(root);
        if (model.contains(kUsageKey)) read_usage(model[kUsageKey]);
    }

    // transformers sets the lengths anew in each call, but takes its sides and pad token from here.
    void read_batch_defaults(const Json& root) {
        auto& defaults = vocabulary_.usage.batch_defaults;
        for (const std::string name : {"padding", "truncation"}) {
            if (!root.contains(name) || !root[name].is_object()) continue;
            const Json& block = root[name];
            defaults[name + "_side"] = block.value("direction", Json()) == "Left" ? "left" : "right";
            if (const Json pad = block.value("pad_token", Json()); pad.is_string())
                pad.get_to(defaults["pad_token"]);
        }
    }

    // Nothing but a list of characters.
    bool is_char_tokenizer(const Json& root) const {
        const Json decoder = stage_of(root, "decoder");
        return steps_of(stage_of(root, "normalizer"), "normalizers", path_).empty() &&
               steps_of(stage_of(root, "pre_tokenizer"), "pretokenizers", path_).empty() &&
               root["model"].at("merges").empty() &&
               std::ranges::all_of(steps_of(decoder, "decoders", path_),
                                   [](const Json* step) { return type_of(*step) == "Fuse"; });
    }

    void read_character_model(const Json& model, const Json& decoder) {
        CharacterModel& characters = *vocabulary_.characters;
        characters.names = vocabulary_.tokens;
        for (const AddedToken& token : vocabulary_.added) {
            if (token.outside_model) characters.names[token.id].clear();
        }
        // Only a special token can be guessed to end a text: Gemma's </s> is HTML.
        for (const char* name : {"<|end_of_text|>", "</s>", "<|endoftext|>", "<eos>"}) {
            const auto token = std::ranges::find(vocabulary_.added, name, &AddedToken::text);
            if (token != vocabulary_.added.end() && token->special) vocabulary_.end_token = token->id;
        }
        if (is_set(model, "unk_token")) {
            const auto found = ids_.find(model["unk_token"].get<std::string>());
            if (found == ids_.end()) refuse("{} lacks its own unk_token. Download it again.", path_);
            characters.unk_token = found->second;
        }
        characters.fuse_unk = is_set(model, "fuse_unk");
        characters.byte_fallback = is_set(model, "byte_fallback");
        apply_decoder(decoder, path_, vocabulary_);
    }

    [[noreturn]] void unsupported(const std::string& feature) const {
        refuse_tokenizer_feature(path_, feature);
    }

    void add_added_token(const Json& entry) {
        AddedToken token = read_added_token(entry, path_);
        token.outside_model = !ids_.contains(token.text);
        if (token.outside_model) add_token(token.text, entry.at("id"));
        token.id = ids_.at(token.text);
        added_limits_.count(token.text.size(), path_);
        vocabulary_.added.push_back(token);
    }

    int32_t special_token(const Json& id) const {
        const AddedToken* token = vocabulary_.find_added(read_token_id(id, path_));
        if (token == nullptr) {
            refuse("{} uses the id {} as a special token, but has none such. Download it again.", path_,
                   id.dump());
        }
        return token->id;
    }

    void read_usage(const Json& usage) {
        const Json& end = usage.at("end_token");
        vocabulary_.end_token = end == kNoToken ? kNoToken : special_token(end);
        for (const Json& id : usage.at("other_end_tokens")) {
            vocabulary_.usage.other_end_tokens.push_back(special_token(id));
        }
        for (const auto& [name, id] : usage.at("named_tokens").items()) {
            vocabulary_.usage.named_tokens[name] = id == kNoToken ? kNoToken : special_token(id);
        }
        usage.at("chat_templates").get_to(vocabulary_.usage.chat_templates);
        if (usage.contains("batch_defaults"))
            usage["batch_defaults"].get_to(vocabulary_.usage.batch_defaults);
        if (usage.contains("hf_settings")) usage["hf_settings"].get_to(vocabulary_.usage.hf_settings);
    }

    void add_tokens(const Json& vocab) {
        if (!vocab.is_object())
            refuse("{} is not a tokenizer. Name a tokenizer.json or a vocab.json.", path_);
        for (const auto& [token, id] : vocab.items()) add_token(token, id);
    }

    void add_token(const std::string& token, const Json& id) {
        if (token.empty() || !id.is_number_unsigned() || id.get<uint64_t>() >= kMaxVocabSize) {
            refuse("{} is not a tokenizer: \"{}\" has no id below {}. Name a tokenizer.json or a vocab.json.",
                   path_, token.substr(0, 40), kMaxVocabSize);
        }
        ids_[token] = id.get<int32_t>();
    }

    // `pair` is two tokens with a space between them.
    void add_merge(std::string_view pair) {
        const std::string left(pair.substr(0, pair.find(' ')));
        add_merge(left, std::string(pair.substr(std::min(pair.size(), left.size() + 1))));
    }

    void add_merge(const std::string& left, const std::string& right) {
        const auto id_of = [&](const std::string& token) {
            const auto found = ids_.find(token);
            if (found == ids_.end()) {
                refuse(
                    "merge {} (\"{} {}\") does not fit the vocabulary in {}. Download the tokenizer again.",
                    vocabulary_.merges.size() + 1, left.substr(0, 40), right.substr(0, 40), path_);
            }
            return found->second;
        };
        vocabulary_.merges.push_back({id_of(left), id_of(right), id_of(left + right)});
    }

    // The end token is a guess, for a file that comes without a model's settings.
    void finish_tokens() {
        const bool is_spelled = !vocabulary_.by_character && !vocabulary_.characters;
        vocabulary_.tokens.resize(ids_.size());
        for (const auto& [token, id] : ids_) {
            if (id >= vocabulary_.size() || !vocabulary_.tokens[id].empty()) {
                refuse("{} has gaps or repeats in its ids (at {}). Use a whole tokenizer file.", path_, id);
            }
            vocabulary_.tokens[id] = is_spelled ? byte_spelling().bytes_of(token) : token;
        }
        for (const char* name : {"</s>", "<|end_of_text|>", "<|endoftext|>"}) {
            if (ids_.contains(name) && !vocabulary_.characters) vocabulary_.end_token = ids_[name];
        }
        std::vector<AddedToken>& added = vocabulary_.added;
        std::ranges::sort(added, {}, &AddedToken::id);
        for (const AddedToken& token : added) {
            if (token.outside_model) vocabulary_.tokens[token.id] = token.text;
        }
        if (std::ranges::count(added, true, &AddedToken::special) == 1) {
            vocabulary_.end_token = std::ranges::find(added, true, &AddedToken::special)->id;
        }
    }

    fs::path path_;
    std::unordered_map<std::string, int32_t> ids_;  // by spelled token
    Vocabulary vocabulary_;
    AddedTokenLimits added_limits_;
};

}  // namespace llmc
