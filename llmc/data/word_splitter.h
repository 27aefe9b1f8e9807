// GPT-2's rule for cutting text into words, within which tokens then merge. As a regular expression:
//   's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "llmc/data/unicode_table.h"
#include "llmc/data/utf8.h"

namespace llmc {

enum class CharacterClass : uint8_t { other, letter, number, space };

// Indexed by code point.
inline const std::vector<CharacterClass>& character_classes() {
    static const std::vector<CharacterClass> table = [] {
        std::vector<CharacterClass> classes;
        CharacterClass current = CharacterClass::other;
        for (const uint32_t run : kCharacterRuns) {
            classes.resize(run >> 4, current);
            current = static_cast<CharacterClass>(run & 15);
        }
        classes.resize(0x110000, current);
        return classes;
    }();
    return table;
}

// Bytes that are not UTF-8 count as punctuation, so any bytes can be split.
class WordSplitter {
public:
    explicit WordSplitter(std::string_view text) : text_(text), classes_(character_classes().data()) {}

    // Where the word that begins at `start` ends.
    size_t word_end(size_t start) const {
        if (text_[start] == '\'') {
            for (const std::string_view ending : {"s", "t", "re", "ve", "m", "ll", "d"}) {
                if (text_.substr(start + 1).starts_with(ending)) return start + 1 + ending.size();
            }
        }
        const size_t body = text_[start] == ' ' && start + 1 < text_.size() ? start + 1 : start;
        const Character first = character_at(body);
        size_t last = body;
        size_t end = body + first.bytes;
        while (end < text_.size()) {
            const Character next = character_at(end);
            // A run of spaces leaves its last one for the word that follows.
            if (next.kind != first.kind)
                return first.kind == CharacterClass::space && last > start ? last : end;
            last = end;
            end += next.bytes;
        }
        return end;
    }

    // The last place where the text can be cut without changing its words, whatever follows it; 0 if none.
    size_t last_safe_cut() const {
        size_t cut = 0;
        for (size_t at = text_.size(); at-- > 0;) {
            if (is_utf8_continuation(text_[at])) continue;
            const CharacterClass kind = character_at(at).kind;
            const bool ends_word = kind != CharacterClass::space && text_[at] != '\'';
            const bool whole = first_character(text_.substr(at)).whole();
            if (cut > 0 && whole && ends_word && kind != character_at(cut).kind) return cut;
            cut = whole ? at : 0;
        }
        return 0;
    }

private:
    struct Character {
        CharacterClass kind;
        size_t bytes;
    };

    Character character_at(size_t at) const {
        const auto byte = static_cast<uint8_t>(text_[at]);
        if (byte < 0x80) [[likely]] {
            return {classes_[byte], 1};
        }
        const Utf8Character character = first_character(text_.substr(at));
        return {classes_[character.code], character.bytes};
    }

    std::string_view text_;
    const CharacterClass* classes_;
};

}  // namespace llmc
