// Turns a stream of token ids into text that is safe to print.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "llmc/tokenizer/tokenizer.h"

namespace llmc {

// Yields whole UTF-8 characters only. Invalid bytes, and control characters but for newline and tab,
// become U+FFFD; a carriage return is dropped.
class TextDecoder {
public:
    // Text `for_json` keeps the control characters that JSON escapes.
    explicit TextDecoder(Tokenizer tokenizer, bool for_json = false)
        : tokenizer_(std::move(tokenizer)), for_json_(for_json) {}

    // The text that this token completes. A character split over tokens comes with its last one.
    std::string push(int32_t id) {
        pending_ += tokenizer_.token_bytes(id);
        std::string text;
        std::string_view rest = pending_;
        while (!rest.empty()) {
            const Utf8Character character = first_character(rest);
            if (character.state == Utf8Character::State::cut_short) break;
            rest.remove_prefix(character.bytes);
            if (for_json_ && character.code < U' ') {
                append_utf8(text, character.code);
            } else if (character.code != U'\r') {
                append_utf8(text, is_control(character.code) ? kReplacementCharacter : character.code);
            }
        }
        pending_.erase(0, pending_.size() - rest.size());
        return text;
    }

    // Ends the stream, and marks a character that was left unfinished.
    std::string finish() {
        std::string text;
        if (!pending_.empty()) append_utf8(text, kReplacementCharacter);
        pending_.clear();
        return text;
    }

private:
    Tokenizer tokenizer_;
    bool for_json_;
    std::string pending_;
};

// Of a whole text, so without the space that SentencePiece puts before one.
inline std::string decode_text(const Tokenizer& tokenizer, std::span<const int32_t> ids) {
    TextDecoder decoder(tokenizer);
    std::string text;
    for (const int32_t id : ids) text += decoder.push(id);
    const std::optional<CharacterModel>& model = tokenizer.vocabulary().characters;
    if (model && model->strips_first_space && text.starts_with(' ')) text.erase(0, 1);
    return text + decoder.finish();
}

}  // namespace llmc
