// Text to token ids, and ids back to bytes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/core/files.h"
#include "llmc/core/sha256.h"
#include "llmc/data/vocabulary_json.h"
#include "llmc/data/vocabulary_llmc.h"
#include "llmc/data/word_cache.h"

namespace llmc {

// Tells tokenizers apart by their content, so GPT-2's is the same from any of its files.
struct TokenizerId {
    std::string name;         // "gpt2", "byte", "char" or "bpe"
    std::string fingerprint;  // 16 hex digits

    bool operator==(const TokenizerId& other) const { return fingerprint == other.fingerprint; }
    std::string describe() const { return concat(name, " (", fingerprint, ")"); }
};

// Immutable. Copies share their tables, and any number of threads may use one.
class Tokenizer {
public:
    explicit Tokenizer(Vocabulary vocabulary)
        : tables_(std::make_shared<const Tables>(std::move(vocabulary))) {}

    const Vocabulary& vocabulary() const { return tables_->vocabulary; }
    const TokenizerId& id() const { return tables_->id; }
    int32_t vocab_size() const { return vocabulary().size(); }

    // Separates documents and starts a sample. In a vocabulary without one, the newline stands in.
    int32_t end_token() const { return tables_->separator; }
    bool has_end_token() const { return vocabulary().end_token != kNoToken; }

    // Empty for an id outside the vocabulary, such as a model's padding.
    std::string_view token_bytes(int32_t id) const {
        return id >= 0 && id < vocab_size() ? std::string_view(vocabulary().tokens[id]) : std::string_view();
    }

    // Ordinary text: "<|endoftext|>" in it stays text.
    std::vector<int32_t> encode(std::string_view text) const {
        std::vector<int32_t> ids;
        WordCache cache(text.size() < 100'000 ? 4 : 14);
        encode(text, ids, cache);
        return ids;
    }

    // Appends to `ids`. For bulk work, where each thread keeps a cache from call to call.
    void encode(std::string_view text, std::vector<int32_t>& ids, WordCache& cache) const {
        vocabulary().by_character ? encode_characters(text, ids) : cache.encode(tables_->merges, text, ids);
    }

    // A prompt: "<|endoftext|>" in it is the end token.
    std::vector<int32_t> encode_prompt(std::string_view text) const {
        std::vector<int32_t> ids;
        WordCache cache(4);
        for (size_t mark = 0; (mark = text.find(kEndTokenText)) != std::string_view::npos;) {
            encode(text.substr(0, mark), ids, cache);
            ids.push_back(end_token());
            text.remove_prefix(mark + kEndTokenText.size());
        }
        encode(text, ids, cache);
        return ids;
    }

    // Writes a tokenizer.json, which `load_tokenizer` and Hugging Face's libraries read.
    void save(const fs::path& path) const { write_file(path, to_tokenizer_json(vocabulary())); }

private:
    struct Tables {
        explicit Tables(Vocabulary source)
            : vocabulary(std::move(source)),
              merges(vocabulary.byte_tokens(), vocabulary.merges.size()),
              id(identify(vocabulary)),
              separator(vocabulary.end_token != kNoToken ? vocabulary.end_token
                                                         : std::max(vocabulary.byte_tokens()['\n'], 0)) {
            for (const Merge& merge : vocabulary.merges) merges.add(merge);
            for (int32_t token = 0; vocabulary.by_character && token < vocabulary.size(); ++token) {
                const Utf8Character character = first_character(vocabulary.tokens[token]);
                if (character.bytes != vocabulary.tokens[token].size()) continue;
                characters.resize(std::max<size_t>(characters.size(), character.code + 1), kNoToken);
                characters[character.code] = token;
            }
        }

        Vocabulary vocabulary;
        MergeTable merges;
        TokenizerId id;
        int32_t separator;
        std::vector<int32_t> characters;  // the id of each code point
    };

    static TokenizerId identify(const Vocabulary& vocabulary) {
        constexpr std::string_view kGpt2Fingerprint = "621d5250e2774214";
        Sha256 hash;
        hash.update(concat(vocabulary.by_character, " ", vocabulary.end_token, " ", vocabulary.size(), " "));
        for (const std::string& token : vocabulary.tokens)
            hash.update(std::to_string(token.size()) + " " + token);
        hash.update({reinterpret_cast<const char*>(vocabulary.merges.data()),
                     vocabulary.merges.size() * sizeof(Merge)});
        const std::string fingerprint = hash.hex().substr(0, 16);
        if (vocabulary.by_character) return {"char", fingerprint};
        if (vocabulary.merges.empty()) return {"byte", fingerprint};
        return {fingerprint == kGpt2Fingerprint ? "gpt2" : "bpe", fingerprint};
    }

    void encode_characters(std::string_view text, std::vector<int32_t>& ids) const {
        const std::vector<int32_t>& known = tables_->characters;
        while (!text.empty()) {
            const Utf8Character character = first_character(text);
            if (character.code >= known.size() || known[character.code] == kNoToken) {
                refuse("the character ", format("U+%04X", static_cast<unsigned>(character.code)),
                       " is not among the ", vocab_size(),
                       " that the char tokenizer knows. Remove it from the text.");
            }
            ids.push_back(known[character.code]);
            text.remove_prefix(character.bytes);
        }
    }

    std::shared_ptr<const Tables> tables_;
};

// 257 ids: each byte, then the end token.
inline Tokenizer byte_tokenizer() {
    Vocabulary vocabulary{.end_token = 256};
    for (int byte = 0; byte < 256; ++byte) vocabulary.tokens.emplace_back(1, static_cast<char>(byte));
    vocabulary.tokens.emplace_back(kEndTokenText);
    return Tokenizer(std::move(vocabulary));
}

// nanoGPT's vocabulary: the characters in sorted order, and no end token. The newline is always among them.
inline Tokenizer char_tokenizer(std::set<char32_t> characters) {
    characters.insert(U'\n');
    Vocabulary vocabulary{.by_character = true};
    for (const char32_t code : characters) append_utf8(vocabulary.tokens.emplace_back(), code);
    return Tokenizer(std::move(vocabulary));
}

// The tokenizer file in a folder; empty if there is none.
inline fs::path find_tokenizer_file(const fs::path& folder) {
    std::error_code ignored;
    for (const char* name : {"tokenizer.json", "vocab.json", "tokenizer.bin", "gpt2_tokenizer.bin"}) {
        if (fs::exists(folder / name, ignored)) return folder / name;
    }
    return {};
}

// `path` is a tokenizer.json, a vocab.json or merges.txt, llm.c's tokenizer file, or a folder with one.
// `merges` is for a merges.txt that does not lie beside its vocab.json.
inline Tokenizer load_tokenizer(const fs::path& path, fs::path merges = {}) {
    std::error_code ignored;
    fs::path name = fs::is_directory(path, ignored) ? find_tokenizer_file(path) : path;
    if (name.empty())
        refuse(path, " holds no tokenizer.json, vocab.json or tokenizer.bin. Name a tokenizer file.");
    if (name.filename() == "merges.txt") name.replace_filename("vocab.json");
    if (merges.empty()) merges = name.parent_path() / "merges.txt";
    const MappedFile file(name);
    const bool binary = magic_of(file.bytes()) == kTokenizerMagic;
    const size_t start = file.bytes().find_first_not_of(" \t\r\n\xEF\xBB\xBF");
    if (!binary && (start == std::string_view::npos || file.bytes()[start] != '{')) {
        refuse(name, " is ", describe_content(file.bytes()),
               ". Name a tokenizer.json, a vocab.json or llm.c's tokenizer file.");
    }
    Vocabulary vocabulary = binary ? read_llmc_vocabulary(file) : JsonVocabularyReader::read(name, merges);
    const auto missing = std::ranges::count(vocabulary.byte_tokens(), kNoToken);
    if (vocabulary.tokens.empty() || (missing > 0 && !vocabulary.by_character)) {
        refuse(name, " has no token for ", missing,
               " of the 256 bytes. Use a byte-level tokenizer like GPT-2's.");
    }
    return Tokenizer(std::move(vocabulary));
}

}  // namespace llmc
