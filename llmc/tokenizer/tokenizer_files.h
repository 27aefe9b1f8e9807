// Finding a tokenizer's files, and reading whichever kind they are.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "llmc/tokenizer/tokenizer.h"
#include "llmc/tokenizer/tokenizer_settings.h"
#include "llmc/tokenizer/vocabulary_json.h"
#include "llmc/tokenizer/vocabulary_llmc.h"

namespace llmc {

// The tokenizer file in a folder; empty if there is none.
inline fs::path find_tokenizer_file(const fs::path& folder) {
    for (const char* name : {"tokenizer.json", "vocab.json", "tokenizer.bin", "gpt2_tokenizer.bin"}) {
        if (exists_or_warn_of_link(folder / name)) return folder / name;
    }
    return {};
}

// `merges` goes with a vocab.json.
inline Vocabulary read_vocabulary(const fs::path& path, const fs::path& merges = {}) {
    if (path.filename() == "tekken.json") refuse_tokenizer_feature(path, "Mistral's own file format");
    const MappedFile file(path);
    const bool binary = magic_of(file.bytes()) == kTokenizerMagic;
    const size_t start = file.bytes().find_first_not_of(" \t\r\n\xEF\xBB\xBF");
    if (!binary && (start == std::string_view::npos || file.bytes()[start] != '{')) {
        if (path.filename() == kWordPieceName) refuse_tokenizer_feature(path, "WordPiece");
        if (path.filename() == "tiktoken.model") refuse_tokenizer_feature(path, "tiktoken's own file format");
        if (path.extension() == ".model")
            refuse_tokenizer_feature(
                path, "SentencePiece's own file format (transformers' save_pretrained converts it)");
        refuse("{} is {}. Name a tokenizer.json, a vocab.json or llm.c's tokenizer file.", path,
               describe_content(file.bytes()));
    }
    Vocabulary vocabulary = binary ? read_llmc_vocabulary(file) : JsonVocabularyReader::read(path, merges);
    // A vocabulary may lack rare bytes, which are then dropped, but not those of plain English.
    const std::array<int32_t, 256> ids = vocabulary.byte_tokens();
    const bool lacks_ascii = ids['\n'] == kNoToken || std::count(&ids[' '], &ids[0x7F], kNoToken) > 0;
    if (vocabulary.tokens.empty() || (lacks_ascii && !vocabulary.by_character && !vocabulary.characters)) {
        refuse("{} has no token for {} of the 256 bytes. Use a whole tokenizer file.", path,
               std::ranges::count(ids, kNoToken));
    }
    return vocabulary;
}

// The tokenizer among a Hugging Face model's files; nothing if it has none.
inline std::optional<Tokenizer> find_model_tokenizer(const FindModelFile& find, TokenizerClassOf class_of,
                                                     bool with_settings = true) {
    std::optional<fs::path> path = find("tokenizer.json");
    const std::optional<fs::path> merges = path ? std::nullopt : find("merges.txt");
    if (merges) path = find("vocab.json");
    for (const char* name : {"tokenizer.model", "spiece.model", "tiktoken.model", "tekken.json"}) {
        if (!path) path = find(name);  // to be refused by name
    }
    if (!path && find(kHfTokenizerConfigName)) path = find(kWordPieceName);
    if (!path) return std::nullopt;
    Vocabulary vocabulary = read_vocabulary(*path, merges.value_or(path->parent_path() / "merges.txt"));
    if (with_settings) TokenizerSettings(vocabulary, *path, class_of).read(find);
    return Tokenizer(std::move(vocabulary));
}

// `path` is a tokenizer.json, a vocab.json or merges.txt, llm.c's tokenizer file, or a folder with one.
// `merges` is for a merges.txt that does not lie beside its vocab.json.
inline Tokenizer load_tokenizer(const fs::path& path, TokenizerClassOf class_of = nullptr,
                                fs::path merges = {}) {
    std::error_code ignored;
    fs::path name = fs::is_directory(path, ignored) ? find_tokenizer_file(path) : path;
    if (name.empty())
        refuse("{} holds no tokenizer.json, vocab.json or tokenizer.bin. Name a tokenizer file.", path);
    if (name.filename() == "merges.txt") name.replace_filename("vocab.json");
    if (merges.empty()) merges = name.parent_path() / "merges.txt";
    Vocabulary vocabulary = read_vocabulary(name, merges);
    // The settings in a folder are about the file that transformers would take from it.
    if (name.filename() == "tokenizer.json" || name.filename() == "vocab.json") {
        TokenizerSettings(vocabulary, name, class_of).read(files_in(name.parent_path()));
    }
    return Tokenizer(std::move(vocabulary));
}

}  // namespace llmc
