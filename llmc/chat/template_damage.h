// Tells a damaged chat template from one that only uses what we lack.
#pragma once

#include <string>

#include "llmc/core/ascii.h"
#include "llmc/jinja/template.h"
#include "llmc/tokenizer/tokenizer.h"

namespace llmc {

// What follows "the chat template". Empty if all of the tokenizer's are whole.
inline std::string template_damage(const Tokenizer& tokenizer) {
    for (const auto& [name, source] : tokenizer.vocabulary().usage.chat_templates) {
        if (trimmed(source).empty()) return "is empty";
        try {
            jinja::Template{source};
        } catch (const jinja::Failure& failure) {
            if (failure.cause == jinja::Failure::Cause::syntax)
                return fmt::format("is broken at line {}: {}", failure.line, failure.what());
        }
    }
    return "";
}

}  // namespace llmc
