// How records become conversations, and conversations targets.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace llmc {

enum class LossOn : uint8_t { assistant, last, all };

struct ChatOptions {
    std::string prompt_field;       // empty: the usual names
    std::string completion_field;   // likewise
    std::optional<LossOn> loss_on;  // assistant, unless it is given
    std::string chat_template;      // a file, "chatml", or empty for the model's

    bool names_fields() const { return !prompt_field.empty() || !completion_field.empty(); }
};

// The flags that differ from their defaults.
inline std::vector<std::string> changed_chat_flags(const ChatOptions& options) {
    std::vector<std::string> flags;
    const auto add = [&](const char* flag, bool changed) {
        if (changed) flags.emplace_back(flag);
    };
    add("--prompt-field", !options.prompt_field.empty());
    add("--completion-field", !options.completion_field.empty());
    add("--loss-on", options.loss_on.has_value());
    add("--chat-template", !options.chat_template.empty());
    return flags;
}

}  // namespace llmc
