// The tokenizer class that transformers takes for a model, and what that class assumes.
#pragma once

#include <map>
#include <string>

namespace llmc {

// Empty for GPT-2's. It also covers types that we cannot load, since --tokenizer may name their folders.
inline std::string tokenizer_class_of(const std::string& model_type) {
    for (const char* generic : {"llama", "mistral", "phi3", "smollm3"}) {
        if (model_type == generic) return "TokenizersBackend";
    }
    return model_type.starts_with("qwen") ? "Qwen2Tokenizer" : "";
}

// What holds unless tokenizer_config.json says otherwise. Other beginning and end tokens come from the
// model's settings.
struct TokenizerClassDefaults {
    std::map<std::string, std::string> tokens;  // by role
    bool pads_left = false;
    bool lacks_bos_token = false;  // whatever its post-processor adds
    bool is_complete = true;       // or else the class assumes more than we know
    bool builds_pipeline = false;  // from its settings, in place of tokenizer.json's steps
};

// `name` is the class that the model's files name, if any.
inline TokenizerClassDefaults tokenizer_class_defaults(std::string name, const std::string& model_type,
                                                       bool is_byte_level) {
    // These three types get their class whatever the files name.
    if (model_type == "mistral" || model_type == "phi3") return {.lacks_bos_token = true};
    if (name.empty() || model_type == "qwen2") name = tokenizer_class_of(model_type);
    const auto is = [&](const std::string& other) { return name == other || name == other + "Fast"; };
    if (is("LlamaTokenizer") && is_byte_level) return {.lacks_bos_token = true};
    if (is("LlamaTokenizer"))
        return {.tokens = {{"unk_token", "<unk>"}}, .pads_left = true, .builds_pipeline = true};
    if (is("GemmaTokenizer") || (name.empty() && model_type == "gemma3_text"))
        return {{{"unk_token", "<unk>"}, {"pad_token", "<pad>"}, {"mask_token", "<mask>"}}, true};
    if (is("Qwen2Tokenizer"))
        return {.tokens = {{"eos_token", "<|endoftext|>"},
                           {"unk_token", "<|endoftext|>"},
                           {"pad_token", "<|endoftext|>"}},
                .lacks_bos_token = true};
    if (is("GPT2Tokenizer") || is("CodeGenTokenizer") ||
        (name.empty() && (model_type == "gpt2" || model_type == "phi")))
        return {{{"eos_token", "<|endoftext|>"}, {"unk_token", "<|endoftext|>"}}};
    if (is("CodeLlamaTokenizer"))
        return {.tokens = {{"unk_token", "<unk>"}}, .pads_left = true, .is_complete = false};
    return {.is_complete = name.empty() || is("PreTrainedTokenizer") || is("TokenizersBackend")};
}

}  // namespace llmc
