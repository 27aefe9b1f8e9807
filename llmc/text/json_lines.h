// JSON Lines: one object on each line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "llmc/core/ascii.h"
#include "llmc/core/json.h"
#include "llmc/core/utf8.h"

namespace llmc {

constexpr size_t kLongestJsonLine = 256 * kMiB;

// Calls `take(number, line)` for each line that is not blank.
template <class Take>
void for_each_json_line(std::string_view text, int64_t first_line, const Take& take) {
    for (int64_t number = first_line; !text.empty(); ++number) {
        const std::string_view line = trimmed(without_prefix(take_line(text), kByteOrderMark));
        if (!line.empty()) take(number, line);
    }
}

// `parse(text)` parses a line and returns the library's error message, or an empty one.
// Returns what is wrong with the line; empty if nothing is.
template <class Parse>
std::string parse_object_line(std::string_view line, const Parse& parse) {
    if (line.starts_with('['))
        return R"(a JSON array, not an object such as {"text": "..."} or {"messages": [...]} (`jq -c '.[]'` converts arrays of those))";
    if (line == "{") return "an object that spans several lines (`jq -c .` converts it)";
    if (!line.starts_with('{')) return "not a JSON object";
    if (const std::optional<size_t> nul = nul_before_text(line))
        return fmt::format("broken JSON (column {} is a NUL byte)", *nul + 1);
    const bool is_long = line.size() > kLongJson;
    if (!is_long && parse(line).empty()) return {};
    if (valid_utf8_length(line) < line.size()) return "invalid UTF-8";
    if (const std::optional<size_t> fault = is_long ? JsonSyntax::fault_in(line) : std::nullopt)
        return *fault == line.size() ? "broken JSON (cut short)"
                                     : fmt::format("broken JSON (column {})", *fault + 1);
    const std::string error = parse(from_python_json(line, NonFinite::to_null));
    return error.empty() ? ""
                         : fmt::format("broken JSON ({})", without_prefix(error, "parse error at line 1, "));
}

// Returns what is wrong with the line; empty if nothing is.
inline std::string parse_json_line(std::string_view line, Json& object) {
    if (const std::string excess = json_excess(line, kMaxJsonValues); !excess.empty()) return "it " + excess;
    return parse_object_line(line, [&](std::string_view text) {
        try {
            object = Json::parse(text);
            return std::string();
        } catch (const Json::exception& error) {
            return plain_message(error);
        }
    });
}

// Keeps one field of an object and drops the others as they are parsed, so that they take no memory.
class TextFieldReader : Json::json_sax_t {
public:
    explicit TextFieldReader(std::string name) : name_(std::move(name)) {}

    // Returns what is wrong with the line; empty if `text` now holds the field.
    std::string read(std::string_view line) {
        std::string fault = parse_object_line(line, [&](std::string_view text) {
            state_ = {};
            Json::sax_parse(text, static_cast<Json::json_sax_t*>(this));
            return state_.error;
        });
        if (line == "{") return fault + "; --input-format text reads it as it is";
        if (!fault.empty() || state_.type == "a string") return fault;
        if (!state_.type.empty())
            return fmt::format("the field \"{}\" is {}, not a string", name_, state_.type);
        if (state_.other_keys == R"("question", "answer")") {
            return fmt::format(
                "no field \"{}\" (it has {}); to train on answers to these questions, add --prompt-field "
                "question --completion-field answer, or for the plain text of one field, --field",
                name_, state_.other_keys);
        }
        return fmt::format(
            "no field \"{}\" (it has {}); --field names another, and in training --prompt-field and "
            "--completion-field name a question and its answer",
            name_, state_.other_keys.empty() ? "none" : state_.other_keys);
    }

    const std::string& text() const { return text_; }
    bool is_repeated() const { return state_.is_repeated; }

private:
    struct State {
        int64_t depth = 0;
        bool at_field = false;  // the next value is the field's
        std::string_view type;  // of the field, once it has been seen
        bool is_repeated = false;
        std::string other_keys;
        std::string error;
    };

    bool value(std::string_view type, int depth_change = 0) {
        if (std::exchange(state_.at_field, false)) state_.type = type;
        state_.depth += depth_change;
        return true;
    }

    bool key(std::string& key) override {
        if (state_.depth != 1) return true;
        state_.at_field = key == name_;
        state_.is_repeated |= state_.at_field && !state_.type.empty();
        if (state_.type.empty() && !state_.at_field && state_.other_keys.size() < 100)
            state_.other_keys += (state_.other_keys.empty() ? "" : ", ") + json_text(key.substr(0, 40));
        return true;
    }
    bool string(std::string& text) override {
        if (state_.at_field) text_.swap(text);
        return value("a string");
    }
    bool null() override { return value("null"); }
    bool boolean(bool /*value*/) override { return value("a boolean"); }
    bool number_integer(int64_t /*value*/) override { return value("a number"); }
    bool number_unsigned(uint64_t /*value*/) override { return value("a number"); }
    bool number_float(double /*value*/, const std::string& /*text*/) override { return value("a number"); }
    bool binary(Json::binary_t& /*value*/) override { return value("binary"); }
    bool start_object(size_t /*count*/) override { return value("an object", 1); }
    bool start_array(size_t /*count*/) override { return value("a list", 1); }
    bool end_object() override { return value({}, -1); }
    bool end_array() override { return value({}, -1); }
    bool parse_error(size_t /*at*/, const std::string& /*token*/, const Json::exception& error) override {
        state_.error = plain_message(error);
        return false;
    }

    std::string name_;
    std::string text_;
    State state_;
};

}  // namespace llmc
