// Tells a model's files from a proxy's refusal, which may come as plain text with status 200.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "llmc/core/ascii.h"
#include "llmc/core/files.h"

namespace llmc {

// Whether `bytes` could be a file of this name. True for a name that says nothing.
inline bool fits_file_name(const fs::path& path, std::string_view bytes) {
    const std::string name = path.filename();
    const std::string_view text = trimmed(without_prefix(bytes, kByteOrderMark));
    // A proxy may refuse in JSON too. One of these is the first file that is asked for.
    const auto has = [&](const char* key) { return text.find(key) != text.npos; };
    if (name == "config.json" && !has("model_type") && !has("_token_id")) return false;
    if (name == "adapter_config.json" && !has("peft_type")) return false;
    if (name == "tokenizer.json" && !has("vocab")) return false;
    if (name.ends_with(".json")) return text.starts_with('{') || text.starts_with('[');
    if (name.ends_with(".jinja")) return has("{{") || has("{%");
    if (name.ends_with(".safetensors")) return bytes.size() > 8 && bytes[7] == 0 && bytes[8] == '{';
    // torch.save writes a zip archive, or in its older format a pickle.
    if (name.ends_with(".bin") && name.find("_model") != name.npos)
        return bytes.starts_with("PK") || bytes.starts_with('\x80');
    if (name == "merges.txt")
        return text.starts_with("#version") || std::ranges::count(text.substr(0, text.find('\n')), ' ') == 1;
    return true;
}

}  // namespace llmc
