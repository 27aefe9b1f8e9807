// The tokenizer class that transformers takes for a model, and what that class assumes.
#pragma once

#include <string>

#include "llmc/tokenizer/class_defaults.h"

namespace llmc {

// Empty for GPT-2's. It also covers types that we cannot load, since --tokenizer may name their folders.
inline std::string tokenizer_class_of(const std::string& model_type) {
    for (const char* generic : {"llama", "mistral", "phi3", "smollm3"}) {
        if (model_type == generic) return "TokenizersBackend";
    }
    return model_type.starts_with("qwen") ? "Qwen2Tokenizer" : "";
}

// `name` is the class that the model's files name, if any.
inline TokenizerClassDefaults tokenizer_class_defaults(std::string name, const std::string& model_type,
                                                       bool is_byte_level) {
    // These three types get their class whatever the files name.
    if (model_type == "mistral" || model_type == "phi3") return {.lacks_bos_token = true};
    if (name.empty() || model_type == "qwen2") name = tokenizer_class_of(model_type);
    if (name.empty() && model_type == "gemma3_text") name = "GemmaTokenizer";
    if (name.empty() && (model_type == "gpt2" || model_type == "phi")) name = "GPT2Tokenizer";
    return defaults_of_class(name, is_byte_level);
}

}  // namespace llmc
