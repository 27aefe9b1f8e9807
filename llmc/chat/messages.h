// One message, from the ways in which data sets write it: OpenAI's, ShareGPT's and Hugging Face's.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "llmc/chat/conversation.h"
#include "llmc/core/ascii.h"
#include "llmc/core/json.h"
#include "llmc/core/python_json.h"
#include "llmc/text/table_library.h"

namespace llmc {

// What is wrong with a record. Whoever read it adds the file and the line.
class BadRecord : public Error {
public:
    template <class... Args>
    explicit BadRecord(fmt::format_string<Args...> cause, Args&&... args)
        : Error(kExitBadInput, fmt::vformat(cause, fmt::make_format_args(args...))) {}
};

// Hugging Face's datasets writes null for a field that a record lacks.
inline bool has_field(const OrderedJson& object, const std::string& name) {
    return !name.empty() && object.contains(name) && !object[name].is_null();
}

inline std::string field_names(const OrderedJson& object) {
    std::string names;
    for (const auto& field : object.items()) {
        if (field.value().is_null() || names.size() > 100) continue;
        names += (names.empty() ? "" : ", ") + json_text(field.key().substr(0, 40));
    }
    return names.empty() ? "none" : names;
}

inline void require_field(const OrderedJson& object, const std::string& name) {
    if (!has_field(object, name))
        throw BadRecord("\"{}\" is missing or empty (it has values for {})", name, field_names(object));
}

// Which limit the JSON of a record is past; empty if none.
inline std::string record_excess(std::string_view json) {
    constexpr int64_t kMostKeys = 10'000;   // OrderedJson finds a key by going through all of them
    constexpr int64_t kMostTurns = 50'000;  // past any context, and seconds of work to parse and render
    return json_excess(json, kMostRecordValues, kMostKeys, kMostTurns);
}

// Tables hold lists and objects as JSON in a string. Any other value comes back as it is.
inline OrderedJson unquoted_json(const OrderedJson& value) {
    if (!value.is_string()) return value;
    const auto& text = value.get_ref<const std::string&>();
    if (!record_excess(text).empty()) return value;
    const OrderedJson parsed = OrderedJson::parse(from_python_json(text, NonFinite::to_null), nullptr, false);
    return parsed.is_structured() ? parsed : value;
}

inline bool is_reasoning_part(const OrderedJson& part) {
    return part.contains("type") && (part["type"] == "reasoning" || part["type"] == "thinking");
}

// A string, a number, or OpenAI's list of parts. `name` is the field's.
inline std::string read_content(const OrderedJson& value, const std::string& name) {
    if (value.is_string()) return value.get<std::string>();
    if (value.is_number()) return value.dump();
    if (!value.is_array()) throw BadRecord("\"{}\" is a JSON {}, not a string", name, value.type_name());
    std::string text;
    for (const OrderedJson& part : value) {
        if (is_reasoning_part(part))
            throw BadRecord(
                "\"{}\" has reasoning among its parts. Give that as the message's \"reasoning_content\"",
                name);
        if (!part.contains("text") || !part["text"].is_string())
            throw BadRecord("\"{}\" is a list with a part that has no \"text\", such as an image", name);
        text += part["text"].get_ref<const std::string&>();
    }
    return text;
}

constexpr const char* kRewrittenNumberNote =
    "a number in place of a text, which is rewritten, as 2.5 for 2.50";

// Notes where the text may not be spelled as the user means. Each completes "N records have ...".
inline std::string read_content(const OrderedJson& value, const std::string& name,
                                std::set<std::string>& notes) {
    if (value.is_number_float()) notes.insert(kRewrittenNumberNote);
    if (value.is_array() && value.size() > 1)
        notes.insert("a text in several parts, which are joined with nothing between");
    return read_content(value, name);
}

// Some templates build a control token from the role, so it must be a plain word.
inline std::string read_role(const OrderedJson& value) {
    static const std::map<std::string, std::string> synonyms = {
        {"human", "user"},     {"gpt", "assistant"},    {"chatgpt", "assistant"},     {"bing", "assistant"},
        {"bard", "assistant"}, {"bot", "assistant"},    {"model", "assistant"},       {"ai", "assistant"},
        {"prompter", "user"},  {"observation", "tool"}, {"function_response", "tool"}};
    const std::string role =
        value.is_string() ? lower_case(std::string(trimmed(value.get<std::string>()))) : "";
    if (role.empty() || role.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_- ") != role.npos)
        throw BadRecord("a message has the role {:.40}, not a word such as \"user\"", value.dump());
    return synonyms.contains(role) ? synonyms.at(role) : role;
}

// Templates take a call's arguments as an object, where OpenAI writes a string.
inline OrderedJson read_tool_calls(const OrderedJson& value) {
    OrderedJson calls = unquoted_json(value);
    if (calls.is_object()) calls = OrderedJson::array({calls});
    if (!calls.is_array() || !std::ranges::all_of(calls, &OrderedJson::is_object))
        throw BadRecord("a message's tool calls are not JSON objects");
    for (OrderedJson& call : calls) {
        OrderedJson& function = call.contains("function") ? call["function"] : call;
        if (function.contains("arguments")) function["arguments"] = unquoted_json(function["arguments"]);
    }
    return calls;
}

inline bool has_null_argument(const OrderedJson& call) {
    const OrderedJson& function = call.contains("function") ? call["function"] : call;
    return has_field(function, "arguments") &&
           std::ranges::any_of(function["arguments"], &OrderedJson::is_null);
}

// At any depth of a JSON schema.
inline bool has_null_property(const OrderedJson& value) {
    if (has_field(value, "properties") && std::ranges::any_of(value["properties"], &OrderedJson::is_null))
        return true;
    return value.is_structured() && std::ranges::any_of(value, has_null_property);
}

// ShareGPT's "function_call" holds the calls as its content.
inline OrderedJson tool_call_message(OrderedJson message) {
    OrderedJson calls = OrderedJson::array();
    for (const OrderedJson& function : read_tool_calls(message["content"]))
        calls.push_back({{"type", "function"}, {"function", function}});
    message.update({{"role", "assistant"}, {"content", ""}, {"tool_calls", calls}});
    return message;
}

// Fields that we do not know stay, for the template.
inline OrderedJson read_message(const OrderedJson& source, std::set<std::string>& notes) {
    if (!source.is_object()) throw BadRecord("a message is a JSON {}, not an object", source.type_name());
    OrderedJson message = OrderedJson::object();
    for (const auto& field : source.items()) {
        std::string name = field.key();
        if (name == "from" && !has_field(source, "role")) name = "role";
        if (name == "value" && !has_field(source, "content")) name = "content";
        if (!field.value().is_null()) message[name] = field.value();
    }
    if (has_field(message, "tool_calls")) message["tool_calls"] = read_tool_calls(message["tool_calls"]);
    if (has_field(message, "tool_calls") && message["tool_calls"].empty()) message.erase("tool_calls");
    if (has_field(message, "tool_calls") && std::ranges::any_of(message["tool_calls"], has_null_argument))
        notes.insert("a tool call with null arguments, such as Parquet adds for those of other tools");
    if (!has_field(message, "role") || !(has_field(message, "content") || has_field(message, "tool_calls"))) {
        throw BadRecord(
            "a message needs \"role\" and \"content\", or \"from\" and \"value\" (it has values for {})",
            field_names(source));
    }
    message["role"] = read_role(message["role"]);
    if (has_field(message, "weight") && message["weight"].is_boolean())
        message["weight"] = message["weight"].get<bool>() ? 1 : 0;
    if (!has_field(message, "content")) return message;
    if (message["role"] == "function_call") return tool_call_message(message);
    OrderedJson& content = message["content"];
    // A tool's result may be any JSON.
    const auto is_text_part = [](const OrderedJson& part) {
        return part.contains("text") && part.contains("type") && part["type"] == "text";
    };
    const bool has_parts =
        content.is_array() && !content.empty() && std::ranges::all_of(content, is_text_part);
    if (message["role"] != "tool" || has_parts) content = read_content(content, "content", notes);
    return message;
}

}  // namespace llmc
