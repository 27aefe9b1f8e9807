// The files that `inspect` cannot check, and must not call damaged.
#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <string_view>

#include "llmc/commands/inspect_subjects.h"
#include "llmc/formats/debug_state.h"

namespace llmc {

// Such as a file of flags, or data. A tokenizer may have any name, and may be cut short.
inline bool is_other_json(const fs::path& path) {
    const std::string name = path.filename().string();
    std::error_code ignored;
    if (name == kHfConfigName)
        return is_recognized([&] { return !read_json_file(path).empty(); }) &&
               !looks_like_model(fs::absolute(path).parent_path());
    if (lower_extension(path) != ".json" || name == kHfAdapterName || name == "vocab.json" ||
        name.ends_with("tokenizer.json") || is_hf_index(path))
        return false;
    // It may then be the vocabulary.
    const bool has_merges = fs::exists(path.parent_path() / "merges.txt", ignored) &&
                            !fs::exists(path.parent_path() / "vocab.json", ignored);
    const auto is_whole_and_no_tokenizer = [&] {
        const Json root = read_json_file(path);
        return !root.is_object() ||
               (!root.contains("added_tokens") && !root.contains(Json::json_pointer("/model/merges")) &&
                !(has_merges && root.size() >= 256 && std::ranges::all_of(root, &Json::is_number_integer)));
    };
    return is_recognized(is_whole_and_no_tokenizer) || is_recognized([&] {
               const MappedFile file(path);
               return !has_merges && !file.bytes().empty() &&
                      file.bytes().find(R"("added_tokens")") == std::string_view::npos &&
                      file.bytes().find(R"("merges")") == std::string_view::npos;
           });
}

// Such as a LICENSE, a script or a picture. Under the name of weights, tokens or a mark, that is damage.
inline bool is_other_file(const fs::path& path, std::string_view bytes) {
    const std::set<std::string> endings = {".bin", ".idx", ".json", ".pt", ".pth", ".safetensors"};
    // torch.save's archives begin with this entry, and a spreadsheet, say, is an archive too.
    const bool is_other_zip = is_zip(bytes) && bytes.substr(0, 1024).find("data.pkl") == bytes.npos;
    return !endings.contains(lower_extension(path)) && !checkpoint_step(path.filename().string()) &&
           (is_other_zip || std::string_view(describe_content(bytes)) == kUnknownContent) &&
           (path.has_extension() || bytes.substr(0, 1024).find('\0') == std::string_view::npos);
}

// Data, and files of runs and models that it cannot check on their own. They must not be called damaged.
inline bool is_uncheckable(const fs::path& path) {
    const std::string name = path.filename().string(), ending = lower_extension(path);
    const std::set<std::string> names = {kSettingsName, kRunLockName, kHfTokenizerConfigName,
                                         kHfGenerationName, kSpecialTokensName, kAddedTokensName,
                                         // transformers' Trainer leaves these beside a model or an adapter.
                                         "training_args.bin", "trainer_state.json", "optimizer.pt",
                                         "scheduler.pt", "scaler.pt", "optimizer.bin", "scheduler.bin"};
    const std::set<std::string> endings = {".gguf", ".jsonl", ".log",     ".html", ".jinja",
                                           ".meta", ".md",    ".model",   ".txt",  ".ndjson",
                                           ".csv",  ".tsv",   ".parquet", ".gz",   ".zst"};
    std::error_code ignored;
    if (!fs::is_regular_file(path, ignored) || name == "merges.txt") return false;
    if (names.contains(name) || endings.contains(ending) || name.starts_with(kEventsPrefix) ||
        name.starts_with("rng_state") || kept_step(name) || is_other_json(path))
        return true;
    return is_recognized([&] {
        const MappedFile file(path);
        // Only test_gpt2 can check a debug state, against its model.
        return magic_of(file.bytes()) == kDebugStateMagic || file.bytes().starts_with("GGUF") ||
               is_other_file(path, file.bytes());
    });
}

}  // namespace llmc
