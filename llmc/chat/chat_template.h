// Turns a conversation into the text that a chat model sees, as transformers' `apply_chat_template` does.
#pragma once

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/chat/template_damage.h"
#include "llmc/core/error.h"
#include "llmc/jinja/template.h"
#include "llmc/tokenizer/class_defaults.h"
#include "llmc/tokenizer/tokenizer.h"

namespace llmc {

// `tojson` writes an object's keys in the order in which they were read.
using OrderedJson = nlohmann::ordered_json;

struct ByteRange {
    size_t begin;
    size_t end;

    bool operator==(const ByteRange&) const = default;
};

struct MarkedText {
    std::string text;
    std::vector<ByteRange> from_data;  // the bytes that the messages and tools gave; in order, and apart
};

// The template cannot render this conversation, and could not in transformers either. Others may do.
class TemplateRejection : public Error {
public:
    explicit TemplateRejection(const std::string& message) : Error(kExitBadInput, message) {}
};

// Copies are cheap, and any number of threads may render with one.
class ChatTemplate {
public:
    static constexpr size_t kAllMessages = SIZE_MAX;

    // `origin` names it in messages. `variables` is an object of what else it may read, such as "bos_token".
    ChatTemplate(std::string source, std::string origin, const OrderedJson& variables = {})
        : origin_(std::move(origin)),
          variables_(
              std::make_shared<const OrderedJson>(variables.is_null() ? OrderedJson::object() : variables)),
          main_(parse(std::move(source))) {}

    // Some models have a second template, for conversations with tools.
    void set_tool_template(std::string source) { for_tools_ = parse(std::move(source)); }

    // The time that `strftime_now` gives, in UTC. Until this is called, it is that of the construction.
    void set_time(std::time_t now) { now_ = now; }
    void set_limits(const jinja::Limits& limits) { limits_ = limits; }

    const std::string& source() const { return main_->source; }
    const std::string& origin() const { return origin_; }

    bool uses(std::string_view variable) const {
        return main_->parsed.mentions(variable) || (for_tools_ && for_tools_->parsed.mentions(variable));
    }
    // A field of a message is read by its name, so one that the source never spells is not.
    bool may_read(std::string_view field) const {
        return main_->source.find(field) != std::string::npos ||
               (for_tools_ && for_tools_->source.find(field) != std::string::npos);
    }
    bool uses_time() const { return uses("strftime_now"); }

    // `tools` may be null. Only the first `count` messages are rendered.
    std::string render(const OrderedJson& messages, const OrderedJson& tools, bool add_generation_prompt,
                       size_t count = kAllMessages) const {
        jinja::Context context(limits_, now_);
        return std::string(run(context, messages, tools, add_generation_prompt, count).view());
    }

    MarkedText render_marked(const OrderedJson& messages, const OrderedJson& tools,
                             bool add_generation_prompt, size_t count = kAllMessages) const {
        jinja::Context context(limits_, now_);
        const jinja::Text text = run(context, messages, tools, add_generation_prompt, count);
        MarkedText marked{.text = std::string(text.view())};
        const std::string_view marks(text.buffer->marks(), text.size);
        for (size_t begin = 0, end = 0; (begin = marks.find('\1', end)) != std::string_view::npos;) {
            end = std::min(marks.find('\0', begin), marks.size());
            marked.from_data.push_back({begin, end});
        }
        return marked;
    }

private:
    struct Parsed {
        std::string source;
        jinja::Template parsed;
    };

    std::shared_ptr<const Parsed> parse(std::string source) const {
        try {
            jinja::Template parsed(source);
            return std::make_shared<const Parsed>(Parsed{std::move(source), std::move(parsed)});
        } catch (const jinja::Failure& failure) {
            report(failure);
        }
    }

    jinja::Text run(jinja::Context& context, const OrderedJson& messages, const OrderedJson& tools,
                    bool add_generation_prompt, size_t count) const {
        count = std::min(count, messages.is_array() ? messages.size() : 0);
        if (count == 0) throw TemplateRejection("a conversation must be a list of at least one message.");
        try {
            jinja::Values turns(&context);
            turns.reserve(count);
            for (size_t i = 0; i < count; ++i) turns.push_back(message_value(context, messages[i]));
            std::pmr::vector<jinja::NamedValue> variables(
                {{"messages", jinja::make_sequence(context, std::move(turns))},
                 {"tools", jinja::from_json(context, tools, true)},
                 {"documents", jinja::make_none()},
                 {"add_generation_prompt", jinja::make_boolean(add_generation_prompt)}},
                &context);
            for (const auto& [name, value] : variables_->get_ref<const OrderedJson::object_t&>())
                variables.push_back({name, jinja::from_json(context, value, false)});
            return (for_tools_ && !tools.is_null() ? for_tools_ : main_)->parsed.render(context, variables);
        } catch (const jinja::Failure& failure) {
            report(failure);
        }
    }

    // As in transformers, null fields are left out, and reasoning goes by both of the names that templates
    // read.
    static jinja::Value message_value(jinja::Context& context, const OrderedJson& message) {
        if (!message.is_object())
            throw TemplateRejection("a message must be an object with a role and content.");
        const jinja::Value value = jinja::from_json(context, message, true);
        jinja::Entries& fields = *value.entries;
        std::erase_if(fields, [](const jinja::Entry& field) { return field.value.is(jinja::Kind::none); });
        const auto find = [&](std::string_view name) -> jinja::Value* {
            const auto field =
                std::ranges::find(fields, name, [](const jinja::Entry& one) { return one.key.text.view(); });
            return field == fields.end() ? nullptr : &field->value;
        };
        // Some templates spell a control token with the role, as in '<|' + role + '|>'.
        if (const jinja::Value* role = find("role"); role != nullptr && role->is_string())
            role->text.buffer->from_data = !std::ranges::all_of(role->text.view(), [](char letter) {
                return (letter >= 'a' && letter <= 'z') || letter == '_';
            });
        for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
            if (find(name) == nullptr) continue;
            const jinja::Value reasoning = *find(name);
            const jinja::Value thinking = find("thinking") != nullptr ? *find("thinking") : reasoning;
            std::erase_if(fields,
                          [](const jinja::Entry& field) { return field.key.text.view() == "thinking"; });
            fields.insert(fields.begin(),
                          {jinja::make_string(jinja::borrow_text(context, "thinking")), thinking});
            jinja::set_key(context, fields,
                           jinja::make_string(jinja::borrow_text(context, "reasoning_content")), reasoning);
            break;
        }
        return value;
    }

    [[noreturn]] void report(const jinja::Failure& failure) const {
        using Cause = jinja::Failure::Cause;
        const std::string where = failure.line > 0 ? fmt::format(" at its line {}", failure.line) : "";
        if (failure.cause == Cause::raised)
            throw TemplateRejection(fmt::format("{} rejects the conversation: {}", origin_, failure.what()));
        if (failure.cause == Cause::bad_value)
            throw TemplateRejection(
                fmt::format("{} cannot render the conversation{}: {}.", origin_, where, failure.what()));
        if (failure.cause == Cause::syntax)
            refuse("{} has a mistake{}: {}. Mend it, or give another with --chat-template.", origin_, where,
                   failure.what());
        if (failure.cause == Cause::unsupported)
            refuse("{} uses {}{}, which is not supported. Give a template without that with --chat-template.",
                   origin_, failure.what(), where);
        refuse(
            "{} passes the limit of {}{}. Shorten the conversation, or give another template with "
            "--chat-template.",
            origin_, failure.what(), where);
    }

    std::string origin_;
    std::shared_ptr<const OrderedJson> variables_;
    std::shared_ptr<const Parsed> main_;
    std::shared_ptr<const Parsed> for_tools_;  // may be null
    std::time_t now_ = std::time(nullptr);
    jinja::Limits limits_;
};

constexpr std::string_view kChatMl =
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

inline ChatTemplate chatml_template(const OrderedJson& variables = {}) {
    return {std::string(kChatMl), "the ChatML template", variables};
}

inline std::string special_token_text(const Tokenizer& tokenizer, int32_t id) {
    const AddedToken* added = tokenizer.vocabulary().find_added(id);
    return added != nullptr ? added->text : std::string(tokenizer.token_bytes(id));
}

// "bos_token", "eos_token" and the like, as a template reads them.
inline OrderedJson special_token_variables(const Tokenizer& tokenizer) {
    OrderedJson variables = OrderedJson::object();
    for (const auto& [role, id] : tokenizer.named_tokens())
        variables[role] = special_token_text(tokenizer, id);
    // Its class fills the roles that its settings neither name nor set to null.
    const Vocabulary& vocabulary = tokenizer.vocabulary();
    const auto& settings = vocabulary.usage.hf_settings;
    const Json name = Json::parse(settings.contains("tokenizer_class") ? settings.at("tokenizer_class") : "",
                                  nullptr, false);
    if (!name.is_string()) return variables;
    for (const auto& [role, text] : defaults_of_class(name, !vocabulary.characters).tokens) {
        if (!settings.contains(role) && std::ranges::count(vocabulary.added, text, &AddedToken::text) > 0)
            variables.emplace(role, text);
    }
    return variables;
}

// The template that came with a model's tokenizer, if any did.
inline std::optional<ChatTemplate> chat_template_of(const Tokenizer& tokenizer, const std::string& origin) {
    const auto& sources = tokenizer.vocabulary().usage.chat_templates;
    if (sources.empty()) return std::nullopt;
    if (!sources.contains(kDefaultTemplate))
        refuse("{} comes in forms such as \"{}\", and none is the default. Give one with --chat-template.",
               origin, sources.begin()->first);
    if (const std::string why = why_no_template(sources.at(kDefaultTemplate)); !why.empty())
        refuse("{} {}. Get the model again, or give one with --chat-template.", origin, why);
    ChatTemplate chat(sources.at(kDefaultTemplate), origin, special_token_variables(tokenizer));
    if (sources.contains("tool_use")) chat.set_tool_template(sources.at("tool_use"));
    return chat;
}

}  // namespace llmc
