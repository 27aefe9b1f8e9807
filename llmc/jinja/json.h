// From JSON to values, and back as Python's `json.dumps` writes it.
#pragma once

#include <cmath>
#include <string>

#include <nlohmann/json.hpp>

#include "llmc/jinja/printing.h"

namespace llmc::jinja {

// The result borrows the strings of `json`, whose objects keep their keys in order, as Python's do.
inline Value from_json(Context& context, const nlohmann::ordered_json& json, bool from_data) {
    const Context::Level level(context);
    if (json.is_string())
        return make_string(borrow_text(context, json.get_ref<const std::string&>(), from_data));
    if (json.is_boolean()) return make_boolean(json.get<bool>());
    if (json.is_number_float()) return make_real(json.get<double>());
    if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX)
        bad_value("the integer {} is 2^63 or more; put it in quotes in the data", json.get<uint64_t>());
    if (json.is_number()) return make_integer(json.get<int64_t>());
    if (json.is_array()) {
        Values items(&context);
        items.reserve(json.size());
        for (const auto& item : json) items.push_back(from_json(context, item, from_data));
        return make_sequence(context, std::move(items));
    }
    if (!json.is_object()) return make_none();
    Entries entries(&context);
    entries.reserve(json.size());
    for (const auto& [key, item] : json.get_ref<const nlohmann::ordered_json::object_t&>())
        entries.push_back(
            {make_string(borrow_text(context, key, from_data)), from_json(context, item, from_data)});
    return make_dict(context, std::move(entries));
}

struct JsonStyle {
    bool ensure_ascii = false;
    bool sort_keys = false;
    std::optional<Text> indent;  // without one, all is on one line
    std::string_view item_separator = ", ";
    std::string_view key_separator = ": ";
};

class JsonWriter {
public:
    JsonWriter(Context& context, const JsonStyle& style) : context_(context), style_(style), out_(context) {}

    Text write(const Value& value) {
        write_value(value, 0);
        return out_.finish();
    }

private:
    void write_value(const Value& value, int depth) {
        const Context::Level level(context_);
        if (value.is_string()) return write_string(value.text);
        if (value.is(Kind::dict)) return write_object(*value.entries, depth);
        if (!value.is(Kind::list) && !value.is(Kind::tuple)) return out_.append(scalar_text(value));
        const Values& items = value.sequence->items;
        out_.append("[");
        for (const Value& item : items) {
            start_item(&item == items.data(), depth + 1);
            write_value(item, depth + 1);
        }
        if (!items.empty()) start_line(depth);
        out_.append("]");
    }

    void write_object(const Entries& unsorted, int depth) {
        Entries entries(unsorted, &context_);
        if (style_.sort_keys) sort_by_key(context_, entries, false);
        out_.append("{");
        for (const Entry& entry : entries) {
            start_item(&entry == entries.data(), depth + 1);
            write_string(entry.key.is_string() ? entry.key.text
                                               : copy_text(context_, scalar_text(entry.key)));
            out_.append(style_.key_separator);
            write_value(entry.value, depth + 1);
        }
        if (!entries.empty()) start_line(depth);
        out_.append("}");
    }

    void start_item(bool first, int depth) {
        if (!first) out_.append(style_.item_separator);
        start_line(depth);
    }

    void start_line(int depth) {
        if (!style_.indent) return;
        context_.step(depth);
        out_.append("\n");
        for (int i = 0; i < depth; ++i) out_.append(*style_.indent);
    }

    void write_string(Text text) {
        out_.append("\"");
        append_escaped(context_, out_, text, [this](char32_t code) -> std::string {
            if (const size_t known = std::u32string_view(U"\"\\\b\f\n\r\t").find(code); known != kNotFound)
                return {'\\', "\"\\bfnrt"[known]};
            const auto number = static_cast<uint32_t>(code);
            if (number >= ' ' && (number <= '~' || !style_.ensure_ascii)) return {};
            if (number < 0x10000) return fmt::format("\\u{:04x}", number);
            return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (number >> 10), 0xDC00 + (number & 0x3FF));
        });
        out_.append("\"");
    }

    static std::string scalar_text(const Value& value) {
        if (value.is(Kind::none)) return "null";
        if (value.is(Kind::boolean)) return value.integer != 0 ? "true" : "false";
        if (value.is(Kind::integer)) return std::to_string(value.integer);
        if (!value.is(Kind::real)) bad_value("{} cannot be written as JSON", describe(value));
        if (std::isfinite(value.real)) return real_text(value.real);
        return std::isnan(value.real) ? "NaN" : value.real > 0 ? "Infinity" : "-Infinity";
    }

    Context& context_;
    JsonStyle style_;
    TextBuilder out_;
};

}  // namespace llmc::jinja
