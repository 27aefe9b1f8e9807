// A model's vocabulary and its tokenizer often differ in size.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "llmc/model/spec.h"
#include "llmc/tokenizer/tokenizer.h"

namespace llmc {

// Whether they are the same, but for our own rounding.
inline bool suits_vocabulary(int tokenizer_size, int vocab) {
    return tokenizer_size <= vocab && pad_vocab(tokenizer_size) == pad_vocab(vocab);
}

// Published models have more spare rows: Qwen2.5 up to 399, and Phi-2 905 of 51,200.
inline bool leaves_spare_rows(int tokenizer_size, int vocab) {
    return tokenizer_size < vocab && vocab - tokenizer_size <= std::min(1024, vocab / 50);
}

// Gemma 3 1B's tokenizer ends with a token for images, which the model has no embedding for. A tokenizer
// that does not end with `text`, or needs it, stays as it is.
inline Tokenizer without_last_token(const Tokenizer& tokenizer, const std::string& text) {
    const int32_t id = tokenizer.vocab_size() - 1;
    const AddedToken* token = tokenizer.vocabulary().find_added(id);
    if (token == nullptr || !token->outside_model || token->text != text) return tokenizer;
    Vocabulary vocabulary = tokenizer.vocabulary();
    if (vocabulary.end_token == id || std::ranges::count(vocabulary.prefix(), id) > 0) return tokenizer;
    vocabulary.tokens.pop_back();
    if (vocabulary.characters) vocabulary.characters->names.resize(id);
    std::erase_if(vocabulary.added, [&](const AddedToken& added) { return added.id == id; });
    std::erase_if(vocabulary.usage.named_tokens, [&](const auto& named) { return named.second == id; });
    std::erase(vocabulary.usage.other_end_tokens, id);
    std::erase(vocabulary.suffix, id);
    return Tokenizer(std::move(vocabulary));
}

}  // namespace llmc
