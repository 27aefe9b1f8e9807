// The chat format of a model, or the one that --chat-template gives it. The template is kept in the
// tokenizer, so that checkpoints and exports carry it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/chat/chat_format.h"
#include "llmc/core/shadowed_path.h"
#include "llmc/text/text_stream.h"
#include "llmc/tokenizer/regex.h"

namespace llmc {

inline bool has_chat_template(const Tokenizer& tokenizer) {
    return chat_template_of(tokenizer, "the model's chat template").has_value();
}

inline ChatTemplate require_chat_template(const Tokenizer& tokenizer) {
    if (std::optional<ChatTemplate> own = chat_template_of(tokenizer, "the model's chat template"))
        return *own;
    refuse(
        "the model has no chat template, which conversations need. Choose an instruct model, or fine-tune it "
        "with --chat-template chatml or --chat-template FILE.");
}

inline std::string read_template_file(const fs::path& path) {
    constexpr size_t kLongestTemplate = kMiB;
    if (std::error_code ignored; !fs::exists(path, ignored) || fs::is_directory(path, ignored))
        refuse("--chat-template {} is no file. Name a Jinja template, or chatml.", path);
    int64_t bytes_read = 0;
    const TextStream stream = open_text_stream(path, bytes_read);
    std::string text(stream.bytes->peek(kLongestTemplate + 1));
    if (!stream.binary.name.empty() || text.size() > kLongestTemplate ||
        valid_utf8_length(text) < text.size())
        refuse("--chat-template {} is not a chat template: UTF-8 text of at most 1 MiB. Save it as that.",
               path);
    // Broken JSON would pass for a template that prints it.
    const bool is_json = lower_case(path.extension().string()) == ".json";
    const Json settings =
        is_json ? parse_json(text, in_quotes(path))
                : Json::parse(json_excess(text, kMaxJsonValues).empty() ? text : "", nullptr, false);
    if (settings.contains("chat_template") && settings["chat_template"].is_string())
        return settings["chat_template"];  // a tokenizer_config.json
    if (settings.contains("chat_template") && settings["chat_template"].is_structured())
        refuse("--chat-template {} lists its templates by name. Save one as a Jinja file, and name that.",
               path);
    if (text.find("messages") == std::string::npos || settings.is_object())
        refuse("--chat-template {} is not a chat template: Jinja that renders `messages`. Name another file.",
               path);
    return text;
}

// A model that starts each text with a beginning token needs it in a conversation too.
inline std::string chatml_for(const Tokenizer& tokenizer) {
    const int32_t begin = tokenizer.vocabulary().begin_token;
    if (begin == kNoToken) return std::string(kChatMl);
    // The tokenizer's settings need not give that token the name bos_token.
    const Json text = special_token_text(tokenizer, begin);
    const bool is_named = tokenizer.named_tokens().contains("bos_token");
    return fmt::format("{{{{ {} }}}}{}", is_named ? "bos_token" : json_text(text), kChatMl);
}

// What looks like a control token in a template or its output, in order: <|im_end|>, <end_of_turn>, </s>.
inline std::vector<std::string> control_token_texts(const ChatTemplate& chat_template) {
    static const Regex control("<[|｜][\\w▁]+[|｜]>|<(?:start|end)_of_turn>|</?s>");
    std::string text = chat_template.source();
    Conversation probe;
    for (const char* role : {"user", "assistant", "system"}) {
        probe.messages.insert(probe.size() < 2 ? probe.messages.end() : probe.messages.begin(),
                              OrderedJson{{"role", role}, {"content", "Hello"}});
        try {
            text += chat_template.render(probe.messages, probe.tools, false);
        } catch (const TemplateRejection&) {
            continue;  // not every template has a system turn
        }
    }
    std::vector<std::string> tokens;
    for (auto match = control.find(text, 0); match; match = control.find(text, match->end)) {
        const std::string token = text.substr(match->begin, match->end - match->begin);
        if (std::ranges::count(tokens, token) == 0) tokens.push_back(token);
    }
    return tokens;
}

// As in transformers, a new token gets the next id.
inline void add_special_token(Vocabulary& vocabulary, const std::string& text) {
    if (std::ranges::count(vocabulary.added, text, &AddedToken::text) > 0) return;
    const auto id =
        static_cast<int32_t>(std::ranges::find(vocabulary.tokens, text) - vocabulary.tokens.begin());
    const AddedToken token{.id = id, .text = text, .outside_model = id == vocabulary.size()};
    if (token.outside_model) vocabulary.tokens.push_back(text);
    vocabulary.added.insert(std::ranges::lower_bound(vocabulary.added, id, {}, &AddedToken::id), token);
}

inline Tokenizer with_chat_template(const Tokenizer& tokenizer, const ChatTemplate& chat_template) {
    constexpr size_t kMostNewTokens = 256;
    Vocabulary vocabulary = tokenizer.vocabulary();
    // What the model's own template leaves as text, as TinyLlama's does "<|user|>", the model knows as text.
    const auto own = vocabulary.usage.chat_templates.find(kDefaultTemplate);
    const std::string own_source = own == vocabulary.usage.chat_templates.end() ? "" : own->second;
    const std::vector<std::string> tokens = control_token_texts(chat_template);
    if (tokens.size() > kMostNewTokens)
        refuse("{} has more than {} control tokens. Is it the right file?", chat_template.origin(),
               kMostNewTokens);
    for (const std::string& token : tokens) {
        if (own_source.find(token) == std::string::npos) add_special_token(vocabulary, token);
    }
    vocabulary.usage.chat_templates = {{kDefaultTemplate, chat_template.source()}};
    return Tokenizer(std::move(vocabulary));
}

// `flag` is that of --chat-template, or empty. The format's tokenizer may have more tokens than `tokenizer`.
inline ChatFormat open_chat_format(const Tokenizer& tokenizer, const std::string& flag, bool parse_special) {
    if (tokenizer.vocabulary().by_character)
        refuse(
            "the char tokenizer has no token to end a turn with. For conversations, train a new model with "
            "--tokenizer byte.");
    if (flag.empty()) return {require_chat_template(tokenizer), tokenizer, parse_special};
    const bool is_chatml = flag == "chatml";
    if (is_chatml) warn_of_shadowed_path("--chat-template", flag, "the standard template");
    const ChatTemplate given(is_chatml ? chatml_for(tokenizer) : read_template_file(flag),
                             is_chatml ? flag : in_quotes(flag), special_token_variables(tokenizer));
    return {given, with_chat_template(tokenizer, given), parse_special};
}

}  // namespace llmc
