// The tokenizer and the text that a run gets by itself when the user names none.
#pragma once

#include <optional>
#include <string>

#include "llmc/data/token_cache.h"
#include "llmc/hub/hub.h"
#include "llmc/model/families/tokenizer_class.h"

namespace llmc {

// Nothing if the repository has no tokenizer. GPT-2's needs none of the model's settings.
inline std::optional<Tokenizer> find_hub_tokenizer(const std::string& repository, const HubOptions& options) {
    const HubModel model(repository, options);
    model.note_other_commit();
    model.note_unfetched_settings();
    return find_model_tokenizer(
        [&](const std::string& name) { return hub_file_if_any(repository, name, options); },
        tokenizer_class_of, repository != kGpt2Repository);
}

inline Tokenizer hub_tokenizer(const std::string& repository, const HubOptions& options = {}) {
    if (std::optional<Tokenizer> tokenizer = find_hub_tokenizer(repository, options)) return *tokenizer;
    hub_file(repository, "tokenizer.json", options);  // This says why not, unless the file has come since.
    return find_hub_tokenizer(repository, options).value();
}

// llm.c's gpt2_tokenizer.bin if it is in the working folder, else from the Hub. Throws Unavailable.
inline Tokenizer gpt2_tokenizer(const HubOptions& options = {}) {
    constexpr const char* kLocalFile = "gpt2_tokenizer.bin";
    return ::access(kLocalFile, F_OK) == 0 ? load_tokenizer(kLocalFile)
                                           : hub_tokenizer(kGpt2Repository, options);
}

// What `--tokenizer` names, but for "char", which depends on the data.
inline Tokenizer named_tokenizer(const std::string& name, const HubOptions& options = {}) {
    if (name == "gpt2") return gpt2_tokenizer(options);
    if (name == "byte") return byte_tokenizer();
    if (name.starts_with("hf:")) return hub_tokenizer(name.substr(3), options);
    if (::access(name.c_str(), F_OK) != 0) {
        refuse("--tokenizer needs gpt2, byte, char, hf:OWNER/NAME or a path, and there is no file '{}'.{}",
               name, hub_name_hint(name));
    }
    return load_tokenizer(name, tokenizer_class_of);
}

// Where llm.c keeps the text if it is there, else a download. Throws Unavailable.
inline fs::path tiny_shakespeare_text(const DownloadOptions& options = {}) {
    constexpr const char* kLocalFile = "dev/data/tinyshakespeare/tiny_shakespeare.txt";
    if (::access(kLocalFile, F_OK) == 0) return kLocalFile;
    RemoteFile remote{.url = environment("LLMC_TINY_SHAKESPEARE_URL")};
    if (remote.url.empty()) {
        remote = {
            .url =
                "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt",
            .sha256 = "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"};
    }
    fs::path path = cache_folder() / "tiny_shakespeare.txt";
    download(remote, path, options);
    return path;
}

// With GPT-2's tokenizer, the two shards are llm.c's byte for byte. They are kept in the cache.
inline DataSplit tiny_shakespeare(const fs::path& text, const Tokenizer& tokenizer, const Notice& notice) {
    return open_cached_dataset(text, tokenizer,
                               {.text = {.split = DocumentSplit::paragraphs},
                                .holdout = Holdout::from_number(32768),
                                .notice = notice});
}

}  // namespace llmc
