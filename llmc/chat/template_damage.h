// Tells a damaged chat template from one that only uses what we lack.
#pragma once

#include <string>
#include <string_view>

#include "llmc/core/ascii.h"
#include "llmc/jinja/template.h"
#include "llmc/tokenizer/tokenizer.h"

namespace llmc {

// What follows "the chat template", for a source that is no Jinja at all. Empty for any other.
inline std::string why_no_template(std::string_view source) {
    if (trimmed(source).empty()) return "is empty";
    if (source.find("{{") != source.npos || source.find("{%") != source.npos) return "";
    return "is plain text, as after a failed download or without `git lfs pull`";
}

// Likewise. Empty if all of the tokenizer's are whole.
inline std::string template_damage(const Tokenizer& tokenizer) {
    for (const auto& [name, source] : tokenizer.vocabulary().usage.chat_templates) {
        const std::string which = name == kDefaultTemplate ? "" : fmt::format("\"{}\" ", name);
        if (const std::string why = why_no_template(source); !why.empty()) return which + why;
        try {
            jinja::Template{source};
        } catch (const jinja::Failure& failure) {
            if (failure.cause == jinja::Failure::Cause::syntax)
                return fmt::format("{}is broken at line {}: {}", which, failure.line, failure.what());
        }
    }
    return "";
}

}  // namespace llmc
