// What defines a tokenizer, whichever file it came from.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/tokenizer/added_tokens.h"
#include "llmc/tokenizer/bpe.h"
#include "llmc/tokenizer/normalizer.h"
#include "llmc/tokenizer/pre_tokenizer.h"

namespace llmc {

constexpr std::string_view kEndTokenText = "<|endoftext|>";

// What a model says of its tokenizer, beyond its end token. None of it changes the ids of a text.
struct TokenizerUsage {
    std::vector<int32_t> other_end_tokens;              // a sample also ends at these
    std::map<std::string, int32_t> named_tokens;        // such as "pad_token"; kNoToken if the model has none
    std::map<std::string, std::string> chat_templates;  // by name; as a rule there is only kDefaultTemplate
    // What tokenizer.json's "padding" and "truncation" give transformers, by tokenizer_config.json's keys.
    std::map<std::string, std::string> batch_defaults;
    // Those of its tokenizer_config.json that only transformers needs, each as JSON. An export passes them
    // on.
    std::map<std::string, std::string> hf_settings;

    bool operator==(const TokenizerUsage&) const = default;
};

constexpr const char* kDefaultTemplate = "default";

// The steps before BPE, for a tokenizer that has more than a SplitRule.
struct TextPipeline {
    Normalizer normalizer;
    PreTokenizer pre_tokenizer;
    Json source;  // "normalizer", "pre_tokenizer" and "decoder", as tokenizer.json has them
};

struct Vocabulary {
    std::vector<std::string> tokens;  // the bytes of each id
    std::vector<Merge> merges;        // by rank
    std::vector<AddedToken> added;
    int32_t end_token = kNoToken;
    int32_t begin_token = kNoToken;  // stands before each document and prompt
    SplitRule rule = SplitRule::gpt2;
    bool whole_words = false;   // "ignore_merges": a word that is a token stays whole
    bool by_character = false;  // the char tokenizer: a token for each character, and no BPE
    TokenizerUsage usage;
    std::shared_ptr<const TextPipeline> pipeline;
    std::optional<CharacterModel> characters;  // if the BPE starts from characters; it then has a pipeline
    std::vector<int32_t> after_begin;  // any further tokens that the post-processor puts before a text
    std::vector<int32_t> suffix;       // and those that it puts after one

    // All that the post-processor puts before a text.
    std::vector<int32_t> prefix() const {
        std::vector<int32_t> ids = after_begin;
        if (begin_token != kNoToken) ids.insert(ids.begin(), begin_token);
        return ids;
    }

    int32_t size() const { return static_cast<int32_t>(tokens.size()); }

    // Null if `id` is no added token.
    const AddedToken* find_added(int32_t id) const {
        const auto found = std::ranges::find(added, id, &AddedToken::id);
        return found == added.end() ? nullptr : &*found;
    }

    // The id of each single byte, or kNoToken.
    std::array<int32_t, 256> byte_tokens() const {
        std::array<int32_t, 256> ids{};
        ids.fill(kNoToken);
        for (int32_t id = size() - 1; id >= 0; --id) {
            if (tokens[id].size() == 1) ids[static_cast<uint8_t>(tokens[id][0])] = id;
        }
        return ids;
    }
};

}  // namespace llmc
