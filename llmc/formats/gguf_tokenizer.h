// A tokenizer as the settings of a GGUF file.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "llmc/core/ascii.h"
#include "llmc/core/console.h"
#include "llmc/formats/gguf_header.h"
#include "llmc/tokenizer/tokenizer.h"

namespace llmc {

// The values of tokenizer.ggml.token_type.
enum GgufTokenType : int32_t { kGgufNormal = 1, kGgufUnknown, kGgufControl, kGgufUserDefined, kGgufByte = 6 };

[[noreturn]] inline void refuse_for_gguf(const std::string& feature) {
    refuse("llama.cpp has no tokenizer with {}. Use --format hf.", feature);
}

// llama.cpp knows a pre-tokenizer only by a model's name, which also decides whether words stay whole.
inline std::string gguf_pre_tokenizer_name(const Vocabulary& vocabulary) {
    std::vector<std::string> steps;
    if (const auto& pipeline = vocabulary.pipeline) {
        steps = pipeline->pre_tokenizer.step_names();
        // It applies no normalizer. Text is nearly always in NFC already, and its own converter drops that
        // too.
        for (const Json* step : steps_of(pipeline->source["normalizer"], "normalizers")) {
            if (type_of(*step) != "NFC") refuse_for_gguf("the normalizer " + type_of(*step));
        }
    }
    if (steps == std::vector{PreTokenizer::name_of_split(kTekkenPattern)} &&
        vocabulary.rule == SplitRule::none)
        return "tekken";
    if (steps == std::vector{PreTokenizer::name_of_split(kO200kPattern)} &&
        vocabulary.rule == SplitRule::none)
        return "gpt-4o";
    if (!steps.empty() || vocabulary.rule == SplitRule::none)
        refuse_for_gguf("this pre-tokenizer, as far as we know");
    if (vocabulary.rule == SplitRule::llama3) return vocabulary.whole_words ? "llama-bpe" : "dbrx";
    if (vocabulary.whole_words) refuse_for_gguf("ignore_merges and this split pattern");
    if (vocabulary.rule == SplitRule::qwen2) return "qwen2";
    return vocabulary.rule == SplitRule::smollm ? "smollm" : "gpt-2";
}

// llama.cpp's "llama" tokenizer is SentencePiece's: spaces become U+2581, with or without one before the
// text. Returns whether there is one.
inline bool gguf_adds_space_prefix(const Vocabulary& vocabulary) {
    const TextPipeline& pipeline = *vocabulary.pipeline;
    const auto words_of = [&](std::string_view text, PieceStart start = PieceStart::document) {
        std::string buffer, words;
        pipeline.pre_tokenizer.split(pipeline.normalizer.apply(text, false, buffer), start,
                                     [&](std::string_view word, PieceStart) { words.append(word) += '|'; });
        return words;
    };
    // Any other step would split or change this text.
    const std::string words = words_of("Ab  e\u0301\u00E9\uFB01 12,\n");
    if (!vocabulary.characters->byte_fallback || vocabulary.whole_words ||
        without_prefix(words, "\u2581") != "Ab\u2581\u2581e\u0301\u00E9\uFB01\u258112,\n|") {
        refuse_for_gguf("a BPE over characters that is unlike Llama 2's");
    }
    if (words.starts_with("\u2581") && !words_of("Ab", PieceStart::inner).starts_with("\u2581"))
        warn("llama.cpp puts a space after each special token, as in a chat, and this tokenizer does not.");
    return words.starts_with("\u2581");
}

// It joins the pair whose token has the highest score, so a token's score is minus the rank of its first
// merge.
inline void set_gguf_sentencepiece(GgufHeader& header, const Vocabulary& vocabulary,
                                   std::vector<std::string>& tokens, std::vector<int32_t>& types) {
    std::vector<float> scores(tokens.size(), -1e9F);
    for (size_t rank = vocabulary.merges.size(); rank-- > 0;)
        scores[vocabulary.merges[rank].joined] = -static_cast<float>(rank);
    for (size_t id = 0; id < tokens.size(); ++id) {
        if (fallback_byte(tokens[id]) >= 0) types[id] = kGgufByte;
    }
    for (const AddedToken& token : vocabulary.added) {
        // These are matched in the raw text, where a space is still a space.
        if (!token.special) tokens[token.id] = vocabulary.tokens[token.id];
    }
    if (const int32_t unk = vocabulary.characters->unk_token; unk != kNoToken) {
        types[unk] = kGgufUnknown;
        header.set("tokenizer.ggml.unknown_token_id", static_cast<uint32_t>(unk));
    }
    header.set("tokenizer.ggml.pre", std::string("default"));
    header.set("tokenizer.ggml.scores", scores);
    header.set("tokenizer.ggml.add_space_prefix", gguf_adds_space_prefix(vocabulary));
}

inline void set_gguf_special_tokens(GgufHeader& header, const Tokenizer& tokenizer) {
    const Vocabulary& vocabulary = tokenizer.vocabulary();
    if (!tokenizer.has_end_token())
        refuse("llama.cpp needs an end token in a BPE tokenizer, and this has none. Use --format hf.");
    if (!vocabulary.after_begin.empty() ||
        (!vocabulary.suffix.empty() && vocabulary.suffix != std::vector{tokenizer.end_token()}))
        refuse_for_gguf("a post-processor that adds more than a beginning and an end token");
    const auto set_id = [&](const std::string& role, int32_t id) {
        header.set(fmt::format("tokenizer.ggml.{}_id", role), static_cast<uint32_t>(id));
    };
    std::map<std::string, int32_t> named = tokenizer.named_tokens();
    // llama.cpp has one id for the token that it adds and the one that templates name.
    if (vocabulary.begin_token != kNoToken) named["bos_token"] = vocabulary.begin_token;
    for (const auto& [role, id] : named) {
        if (role == "bos_token" || role == "eos_token") set_id(role, id);
        if (role == "pad_token") set_id("padding_token", id);
    }
    if (!vocabulary.suffix.empty()) header.set("tokenizer.ggml.add_eos_token", true);
    const std::vector<int32_t>& ends = vocabulary.usage.other_end_tokens;
    if (!ends.empty()) set_id("eot_token", ends[0]);
    if (ends.size() > 1) set_id("eom_token", ends[1]);
    for (size_t i = 2; i < ends.size(); ++i) {
        warn(
            "GGUF holds three end tokens, so {} is left out. llama.cpp stops at it only if it knows that "
            "text.",
            vocabulary.find_added(ends[i])->text);
    }
}

// GGUF has no place for this. llama.cpp drops the spaces after Phi-3's tokens, and knows that model by name.
inline void set_gguf_stripping(GgufHeader& header, const Vocabulary& vocabulary) {
    const auto strips = [](const AddedToken& token) {
        return token.lstrip || token.rstrip || token.single_word;
    };
    const auto first = std::ranges::find_if(vocabulary.added, strips);
    if (first == vocabulary.added.end()) return;
    constexpr std::array kWithoutStrip{"<unk>", "<s>", "<|endoftext|>"};
    const auto has = [&](const char* text) {
        return std::ranges::count(vocabulary.added, text, &AddedToken::text) > 0;
    };
    const auto is_like_phi3s = [&](const AddedToken& token) {
        return !token.lstrip && !token.single_word &&
               token.rstrip == (std::ranges::count(kWithoutStrip, token.text) == 0);
    };
    if (has("</s>") && std::ranges::all_of(kWithoutStrip, has) &&
        std::ranges::all_of(vocabulary.added, is_like_phi3s))
        return header.set("general.name", std::string("Phi-3"));
    warn(
        "GGUF has no place for the lstrip, rstrip or single_word of {:.40}, so llama.cpp gives other ids "
        "around it.",
        first->text);
}

inline void set_gguf_chat_templates(GgufHeader& header, const TokenizerUsage& usage) {
    std::vector<std::string> names;
    for (const auto& [name, text] : usage.chat_templates) {
        if (name != kDefaultTemplate) names.push_back(name);
        header.set(name == kDefaultTemplate ? "tokenizer.chat_template" : "tokenizer.chat_template." + name,
                   text);
    }
    if (!names.empty()) header.set("tokenizer.chat_templates", names);
}

// llama.cpp's BPE needs an end token, which a vocabulary of characters lacks. Its "rwkv" tokenizer needs
// none, and takes the longest token that matches, which here is the next character.
inline void set_gguf_tokenizer(GgufHeader& header, const Tokenizer& tokenizer) {
    const Vocabulary& vocabulary = tokenizer.vocabulary();
    std::vector<std::string> tokens = token_names(vocabulary);
    std::vector<int32_t> types(tokens.size(), kGgufNormal);
    header.set("tokenizer.ggml.model", std::string(vocabulary.by_character ? "rwkv"
                                                   : vocabulary.characters ? "llama"
                                                                           : "gpt2"));
    if (vocabulary.by_character) {
        for (std::string& token : tokens) {
            for (const char byte : std::exchange(token, ""))
                token += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
        }
    } else {
        for (const AddedToken& token : vocabulary.added)
            types[token.id] = token.special ? kGgufControl : kGgufUserDefined;
        if (vocabulary.characters) {
            set_gguf_sentencepiece(header, vocabulary, tokens, types);
        } else {
            std::vector<std::string> merges;
            for (const Merge& merge : vocabulary.merges)
                merges.push_back(tokens[merge.left] + " " + tokens[merge.right]);
            header.set("tokenizer.ggml.pre", gguf_pre_tokenizer_name(vocabulary));
            header.set("tokenizer.ggml.merges", merges);
        }
        set_gguf_special_tokens(header, tokenizer);
        set_gguf_stripping(header, vocabulary);
    }
    header.set("tokenizer.ggml.tokens", tokens);
    header.set("tokenizer.ggml.token_type", types);
    header.set("tokenizer.ggml.add_bos_token", vocabulary.begin_token != kNoToken);
    set_gguf_chat_templates(header, vocabulary.usage);
}

}  // namespace llmc
