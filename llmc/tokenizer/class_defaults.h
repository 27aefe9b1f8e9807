// What each of transformers' tokenizer classes assumes.
#pragma once

#include <map>
#include <string>

namespace llmc {

// What holds unless tokenizer_config.json says otherwise. Other beginning and end tokens come from the
// model's settings.
struct TokenizerClassDefaults {
    std::map<std::string, std::string> tokens;  // by role
    bool pads_left = false;
    bool lacks_bos_token = false;  // whatever its post-processor adds
    bool is_complete = true;       // or else the class assumes more than we know
    bool builds_pipeline = false;  // from its settings, in place of tokenizer.json's steps
};

inline TokenizerClassDefaults defaults_of_class(const std::string& name, bool is_byte_level) {
    const auto is = [&](const std::string& other) { return name == other || name == other + "Fast"; };
    if (is("LlamaTokenizer") && is_byte_level) return {.lacks_bos_token = true};
    if (is("LlamaTokenizer"))
        return {.tokens = {{"unk_token", "<unk>"}}, .pads_left = true, .builds_pipeline = true};
    if (is("GemmaTokenizer"))
        return {{{"unk_token", "<unk>"}, {"pad_token", "<pad>"}, {"mask_token", "<mask>"}}, true};
    if (is("Qwen2Tokenizer"))
        return {.tokens = {{"eos_token", "<|endoftext|>"},
                           {"unk_token", "<|endoftext|>"},
                           {"pad_token", "<|endoftext|>"}},
                .lacks_bos_token = true};
    if (is("GPT2Tokenizer") || is("CodeGenTokenizer"))
        return {{{"eos_token", "<|endoftext|>"}, {"unk_token", "<|endoftext|>"}}};
    if (is("CodeLlamaTokenizer"))
        return {.tokens = {{"unk_token", "<unk>"}}, .pads_left = true, .is_complete = false};
    return {.is_complete = name.empty() || is("PreTrainedTokenizer") || is("TokenizersBackend")};
}

}  // namespace llmc
