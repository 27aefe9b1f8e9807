// Hugging Face's tokenizer files: tokenizer.json, and the older vocab.json with merges.txt.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "llmc/core/ascii.h"
#include "llmc/core/files.h"
#include "llmc/data/utf8.h"
#include "llmc/data/vocabulary.h"

namespace llmc {

// These files spell each byte as a printable character: itself if it is one, else U+0100 and up.
class ByteSpelling {
public:
    ByteSpelling() {
        bytes_.fill(-1);
        char32_t spare = 0x100;
        for (int byte = 0; byte < 256; ++byte) {
            const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
            characters_[byte] = printable ? byte : spare++;
            bytes_[characters_[byte]] = byte;
        }
    }

    std::string spell(std::string_view bytes) const {
        std::string spelled;
        for (const char byte : bytes) append_utf8(spelled, characters_[static_cast<uint8_t>(byte)]);
        return spelled;
    }

    // A token that is not spelled this way, as added ones may be, stands for its own text.
    std::string bytes_of(const std::string& spelled) const {
        std::string bytes;
        for (std::string_view rest = spelled; !rest.empty();) {
            const Utf8Character character = first_character(rest);
            if (character.code >= bytes_.size() || bytes_[character.code] < 0) return spelled;
            bytes += static_cast<char>(bytes_[character.code]);
            rest.remove_prefix(character.bytes);
        }
        return bytes;
    }

private:
    std::array<char32_t, 256> characters_{};
    std::array<int, 0x200> bytes_{};
};

class JsonVocabularyReader {
public:
    // `path` is a tokenizer.json, or a vocab.json that goes with the file `merges`.
    static Vocabulary read(const fs::path& path, const fs::path& merges) {
        return parse(MappedFile(path).bytes(), path, merges);
    }

    // For text that is already in memory. `path` only names it in messages.
    static Vocabulary parse(std::string_view text, const fs::path& path, const fs::path& merges = {}) {
        JsonVocabularyReader reader(path);
        try {
            const Json root = Json::parse(text);
            if (root.contains("model") && root["model"].is_object()) {
                reader.read_tokenizer_json(root);
            } else {
                reader.read_vocab_and_merges(root, merges);
            }
        } catch (const Json::exception& error) {
            refuse(path, " is not a whole tokenizer file (", error.what(), "). Download it again.");
        }
        return reader.finish();
    }

private:
    using Json = nlohmann::json;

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
            refuse(merges, " is cut short: it has ", vocabulary_.merges.size(), " merges for ", ids_.size(),
                   " tokens. Download it again.");
        }
    }

    void read_tokenizer_json(const Json& root) {
        const Json& model = root.at("model");
        if (model.value("type", "BPE") != "BPE") unsupported(model.value("type", "") + " model");
        for (const char* setting : {"dropout", "continuing_subword_prefix", "end_of_word_suffix",
                                    "byte_fallback", "ignore_merges"}) {
            if (is_set(model, setting)) unsupported(setting);
        }
        if (is_set(root, "normalizer")) unsupported(root["normalizer"].value("type", "") + " normalizer");
        vocabulary_.by_character = !is_set(root, "pre_tokenizer");
        if (!vocabulary_.by_character) check_splitting(root["pre_tokenizer"]);
        add_tokens(model.at("vocab"));
        if (is_set(root, "added_tokens")) {
            for (const Json& added : root["added_tokens"]) {
                const auto text = added.at("content").get<std::string>();
                if (!added.value("special", false)) unsupported("added token \"" + text + "\"");
                add_token(text, added.at("id"));
                special_tokens_.push_back(ids_.at(text));
            }
        }
        for (const Json& merge : model.at("merges")) {
            if (vocabulary_.by_character) unsupported("BPE over characters");
            add_merge(merge.is_string()
                          ? merge.get<std::string>()
                          : merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>());
        }
    }

    static bool is_set(const Json& object, const char* key) {
        const auto value = object.find(key);
        if (value == object.end() || value->is_null()) return false;
        return value->is_string() ? !value->get_ref<const std::string&>().empty()
                                  : *value != false && *value != 0;
    }

    void check_splitting(const Json& splitter) const {
        const auto type = splitter.at("type").get<std::string>();
        if (type != "ByteLevel") unsupported(type + " pre-tokenizer");
        if (is_set(splitter, "add_prefix_space")) unsupported("add_prefix_space");
        if (!splitter.value("use_regex", true)) unsupported("use_regex: false");
    }

    [[noreturn]] void unsupported(const std::string& feature) const {
        refuse(path_, " needs what this tokenizer lacks: ", feature,
               ". Use a byte-level BPE like GPT-2's, or ", "train on token shards.");
    }

    void add_tokens(const Json& vocab) {
        if (!vocab.is_object()) refuse(path_, " is not a tokenizer. Name a tokenizer.json or a vocab.json.");
        for (const auto& [token, id] : vocab.items()) add_token(token, id);
    }

    void add_token(const std::string& token, const Json& id) {
        if (token.empty() || !id.is_number_unsigned() || id.get<uint64_t>() >= kMaxVocabSize) {
            refuse(path_, " is not a tokenizer: \"", token.substr(0, 40), "\" has no id below ",
                   kMaxVocabSize, ". Name a tokenizer.json or a vocab.json.");
        }
        ids_[token] = id.get<int32_t>();
    }

    // `pair` is two tokens with a space between them.
    void add_merge(std::string_view pair) {
        const auto id_of = [&](const std::string& token) {
            const auto found = ids_.find(token);
            if (found == ids_.end()) {
                refuse("merge ", vocabulary_.merges.size() + 1, " (\"", pair.substr(0, 80),
                       "\") does not fit the vocabulary in ", path_, ". Download the tokenizer again.");
            }
            return found->second;
        };
        const std::string left(pair.substr(0, pair.find(' ')));
        const std::string right(pair.substr(std::min(pair.size(), left.size() + 1)));
        vocabulary_.merges.push_back({id_of(left), id_of(right), id_of(left + right)});
    }

    Vocabulary finish() {
        const ByteSpelling spelling;
        vocabulary_.tokens.resize(ids_.size());
        for (const auto& [token, id] : ids_) {
            if (id >= vocabulary_.size() || !vocabulary_.tokens[id].empty()) {
                refuse(path_, " has gaps or repeats in its ids (at ", id, "). Use a whole tokenizer file.");
            }
            vocabulary_.tokens[id] = vocabulary_.by_character ? token : spelling.bytes_of(token);
        }
        for (const char* name : {"</s>", "<|end_of_text|>", "<|endoftext|>"}) {
            if (ids_.contains(name)) vocabulary_.end_token = ids_[name];
        }
        if (special_tokens_.size() == 1) vocabulary_.end_token = special_tokens_[0];
        return std::move(vocabulary_);
    }

    fs::path path_;
    std::unordered_map<std::string, int32_t> ids_;  // by spelled token
    std::vector<int32_t> special_tokens_;
    Vocabulary vocabulary_;
};

// The text of a tokenizer.json that Hugging Face's libraries load.
inline std::string to_tokenizer_json(const Vocabulary& vocabulary) {
    using Json = nlohmann::json;
    const ByteSpelling spelling;
    const auto spelled = [&](int32_t id) {
        return vocabulary.by_character ? vocabulary.tokens[id] : spelling.spell(vocabulary.tokens[id]);
    };
    Json root =
        Json::parse(R"({"version": "1.0", "added_tokens": [], "normalizer": null, "pre_tokenizer": null,
        "decoder": {"type": "Fuse"}, "model": {"type": "BPE", "vocab": {}, "merges": []}})");
    if (!vocabulary.by_character) {
        root["pre_tokenizer"] = root["decoder"] = Json::parse(
            R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true})");
    }
    if (vocabulary.end_token != kNoToken) {
        Json end = Json::parse(
            R"({"special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})");
        end["id"] = vocabulary.end_token;
        end["content"] = spelled(vocabulary.end_token);
        root["added_tokens"].push_back(end);
    }
    Json& model = root["model"];
    for (int32_t id = 0; id < vocabulary.size(); ++id) model["vocab"][spelled(id)] = id;
    for (const Merge& merge : vocabulary.merges) {
        model["merges"].push_back(spelled(merge.left) + " " + spelled(merge.right));
    }
    return root.dump();
}

}  // namespace llmc
