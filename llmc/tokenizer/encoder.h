// Text to ids, in the order of Hugging Face's tokenizers: added tokens, normalizer, pre-tokenizer, BPE.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/tokenizer/vocabulary.h"
#include "llmc/tokenizer/word_cache.h"

namespace llmc {

// Whoever reads records may name the one that has it, or skip that.
class UnknownCharacter : public Error {
public:
    explicit UnknownCharacter(const std::string& cause)
        : Error(kExitBadInput, cause + ". Remove it from the text."), cause_(cause) {}
    const std::string& cause() const { return cause_; }

private:
    std::string cause_;
};

struct EncodeOptions {
    bool parse_special = false;  // a special token's text becomes that token
    bool continued = false;      // the text goes on from an earlier one, and so gets no prefix space
    StaysText stays_text{};      // exceptions to `parse_special`
};

class Encoder {
public:
    // `vocabulary` must outlive it. `added` are the tokens to look for.
    Encoder(const Vocabulary& vocabulary, const std::vector<AddedToken>& added)
        : vocabulary_(vocabulary), merges_(vocabulary.byte_tokens(), vocabulary.merges.size()) {
        if (vocabulary.characters) merges_.start_from(&alphabet_.emplace(*vocabulary.characters));
        for (const Merge& merge : vocabulary.merges) {
            merges_.add(merge);
            if (alphabet_) alphabet_->add_merge(merge.left, merge.right);
        }
        if (vocabulary.whole_words) add_whole_words();
        if (vocabulary.by_character) index_characters();
        for (AddedToken token : added) {
            if (token.special) special_.add(token);
            depends_on_context_ |= token.depends_on_context();
            std::string buffer;
            if (token.normalized) token.text = std::string(normalize(token.text, false, buffer));
            (token.normalized ? after_normalizer_ : before_normalizer_).add(token);
        }
    }
    Encoder(const Encoder&) = delete;
    Encoder& operator=(const Encoder&) = delete;

    // Appends to `ids`.
    void encode(std::string_view text, std::vector<int32_t>& ids, WordCache& cache,
                const EncodeOptions& options) const {
        // Without a pipeline any bytes can be encoded.
        if (vocabulary_.pipeline && valid_utf8_length(text) < text.size())
            refuse("the text is not UTF-8. Convert it.");
        before_normalizer_.split(
            text, options.parse_special, options.stays_text, ids, [&](std::string_view part) {
                bool is_first = part.data() == text.data(), continued = is_first && options.continued;
                while (!part.empty()) {
                    const size_t length =
                        options.stays_text ? cut_in_normalized_token(part, options.stays_text) : part.size();
                    encode_part(part.substr(0, length), is_first, continued, options.parse_special, ids,
                                cache);
                    part.remove_prefix(length);
                    is_first = continued = true;
                }
            });
    }

    // Null if `text` spells none.
    const AddedToken* find_special(std::string_view text) const {
        size_t at = 0;
        return special_.find(text, at);
    }

    // The last place where `text` can be cut without changing its ids, whatever follows it; 0 if none is
    // found. What follows the cut is to be encoded as `continued`.
    size_t last_safe_cut(std::string_view text, bool parse_special) const {
        if (vocabulary_.pipeline || depends_on_context_) return last_tested_cut(text, parse_special);
        const bool has_tokens =
            parse_special || before_normalizer_.has_ordinary() || after_normalizer_.has_ordinary();
        while (true) {
            const size_t cut = WordSplitter(text, vocabulary_.rule).last_safe_cut();
            if (cut == 0 || !has_tokens ||
                !(before_normalizer_.may_span(text, cut) || after_normalizer_.may_span(text, cut)))
                return cut;
            text = text.substr(0, cut);
        }
    }

private:
    struct IndependentParts {
        const CharacterAlphabet& alphabet;
        std::string_view text;

        size_t word_end(size_t start) const { return alphabet.independent_part_end(text, start); }
    };

    void add_whole_words() {
        std::vector<bool> is_added(vocabulary_.size());
        for (const AddedToken& token : vocabulary_.added) is_added[token.id] = true;
        const std::vector<std::string>& words =
            alphabet_ ? vocabulary_.characters->names : vocabulary_.tokens;
        for (int32_t id = 0; id < std::ssize(words); ++id) {
            if (!is_added[id]) merges_.add_whole_word(words[id], id);
        }
    }

    void index_characters() {
        for (int32_t id = 0; id < vocabulary_.size(); ++id) {
            const Utf8Character character = first_character(vocabulary_.tokens[id]);
            if (character.bytes != vocabulary_.tokens[id].size()) continue;
            character_ids_.resize(std::max<size_t>(character_ids_.size(), character.code + 1), kNoToken);
            character_ids_[character.code] = id;
        }
    }

    std::string_view normalize(std::string_view text, bool continued, std::string& buffer) const {
        return vocabulary_.pipeline ? vocabulary_.pipeline->normalizer.apply(text, continued, buffer) : text;
    }

    // Offsets do not survive the normalizer, so a token that is matched after it stays text only if it is cut
    // in two. The length of `text` up to such a cut, or all of it.
    size_t cut_in_normalized_token(std::string_view text, const StaysText& stays_text) const {
        for (size_t at = 0; const AddedToken* token = special_.find(text, at); at += token->text.size()) {
            if (token->normalized && stays_text(text.substr(at, token->text.size())))
                return at + first_character(token->text).bytes;
        }
        return text.size();
    }

    // What lies between the tokens that are matched before the normalizer.
    void encode_part(std::string_view part, bool is_first, bool continued, bool parse_special,
                     std::vector<int32_t>& ids, WordCache& cache) const {
        const PieceStart start = continued ? PieceStart::continued : PieceStart::document;
        std::string buffer;
        const std::string_view normal = normalize(part, continued, buffer);
        after_normalizer_.split(normal, parse_special, {}, ids, [&](std::string_view piece) {
            if (!vocabulary_.pipeline) return encode_piece(piece, ids, cache);
            vocabulary_.pipeline->pre_tokenizer.split(
                piece, is_first && piece.data() == normal.data() ? start : PieceStart::inner,
                [&](std::string_view word, PieceStart) { encode_piece(word, ids, cache); });
        });
    }

    void encode_piece(std::string_view text, std::vector<int32_t>& ids, WordCache& cache) const {
        if (vocabulary_.by_character) {
            encode_characters(text, ids);
        } else if (vocabulary_.rule != SplitRule::none) {
            cache.encode(merges_, WordSplitter(text, vocabulary_.rule), text, ids);
        } else if (alphabet_ && !vocabulary_.whole_words) {
            cache.encode(merges_, IndependentParts{*alphabet_, text}, text, ids);
        } else {
            cache.encode_word(merges_, text, ids);
        }
    }

    void encode_characters(std::string_view text, std::vector<int32_t>& ids) const {
        for_each_character(text, [&](char32_t code) {
            if (code >= character_ids_.size() || character_ids_[code] == kNoToken) {
                throw UnknownCharacter(
                    fmt::format("the character U+{:04X} is not among the {} that the char tokenizer knows",
                                uint32_t{code}, vocabulary_.size()));
            }
            ids.push_back(character_ids_[code]);
        });
    }

    // Where any pattern allows a cut cannot be derived, so places are tried: the text around one must give
    // the same ids whole as in two parts. A place follows a character that is no space, so it is never at the
    // start of a line or paragraph, and no step strips what precedes it.
    size_t last_tested_cut(std::string_view text, bool parse_special) const {
        constexpr size_t kContext = 1024, kShortContext = 64;
        constexpr int kMaxTries = 64;
        WordCache cache(4);
        const auto agrees = [&](size_t cut, size_t before, size_t after) {
            size_t first = cut - std::min(cut, before), last = cut + after;
            while (first > 0 && is_utf8_continuation(text[first])) --first;
            while (last > cut && is_utf8_continuation(text[last])) --last;
            std::vector<int32_t> whole, parts;
            encode(text.substr(first, last - first), whole, cache, {parse_special});
            encode(text.substr(first, cut - first), parts, cache, {parse_special});
            encode(text.substr(cut, last - cut), parts, cache, {parse_special, true});
            return whole == parts;
        };
        int tries = 0;
        for (size_t cut = text.size() - std::min(text.size(), kContext + 1); cut > 0 && tries < kMaxTries;
             --cut) {
            if (is_utf8_continuation(text[cut])) continue;
            const CharacterClass left = class_of(last_character(text.substr(0, cut)).code);
            if (left == CharacterClass::space || left == class_of(first_character(text.substr(cut)).code))
                continue;
            ++tries;
            bool is_safe = true;
            // Several starts expose a pattern that counts from the start of the text, such as .{1,5}.
            for (size_t before = 1; before <= 8 && is_safe; ++before)
                is_safe = agrees(cut, before, kShortContext);
            if (is_safe && agrees(cut, kContext, kContext)) return cut;
        }
        return 0;
    }

    const Vocabulary& vocabulary_;
    std::optional<CharacterAlphabet> alphabet_;
    MergeTable merges_;
    std::vector<int32_t> character_ids_;  // of the char tokenizer, by code point
    AddedTokenMatcher before_normalizer_;
    AddedTokenMatcher after_normalizer_;
    AddedTokenMatcher special_;
    bool depends_on_context_ = false;  // some added token does
};

}  // namespace llmc
