// Reading JSON that anyone may have written:
// every access is checked, and a refusal names the file and the key.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "llmc/core/files.h"
#include "llmc/core/json_syntax.h"
#include "llmc/core/python_json.h"

namespace llmc {

using Json = nlohmann::json;

// A parsed value takes up to 200 bytes, so these limits keep any document well under 2 GB.
constexpr int kMaxJsonDepth = 64;
constexpr int64_t kMaxJsonBytes = 128 * kMiB;
constexpr int64_t kMaxJsonValues = 2'000'000;

// Calls `take(letter)` until it returns false.
template <class Take>
void for_each_outside_strings(std::string_view json, const Take& take) {
    bool in_string = false;
    for (size_t i = 0; i < json.size(); ++i) {
        const char letter = json[i];
        if (letter == '\\') ++i;
        in_string ^= letter == '"';
        if (!in_string && !take(letter)) return;
    }
}

// The limit that `text` is past, as the rest of a sentence about it; empty if there is none. `max_keys` is
// for each object, and `max_nested` for the lists and objects right inside each one.
inline std::string json_excess(std::string_view text, int64_t max_values, int64_t max_keys = INT64_MAX,
                               int64_t max_nested = INT64_MAX) {
    if (std::ssize(text) > kMaxJsonBytes)
        return fmt::format("has more than {} of JSON", format_mib(kMaxJsonBytes));
    int depth = 0;
    int64_t values = 0;
    std::array<int64_t, kMaxJsonDepth + 1> keys{}, nested{};  // by depth
    std::string excess;
    for_each_outside_strings(text, [&](char letter) {
        const bool opens = letter == '[' || letter == '{';
        if (letter == ']' || letter == '}') depth = std::max(depth - 1, 0);
        if (opens && ++depth > kMaxJsonDepth) {
            excess = fmt::format("nests its JSON more than {} deep", kMaxJsonDepth);
        } else if ((opens || letter == ',') && ++values > max_values) {
            excess = fmt::format("has more than {} JSON values", max_values);
        } else if (opens && ++nested[depth - 1] > max_nested) {
            excess = fmt::format("has a list of more than {} messages or other objects", max_nested);
        } else if (opens) {
            keys[depth] = nested[depth] = 0;
        } else if (letter == ':' && ++keys[depth] > max_keys) {
            excess = fmt::format("has an object of more than {} keys", max_keys);
        }
        return excess.empty();
    });
    return excess;
}

// The library's message, without its "[json.exception...]" and without the input that it quotes.
inline std::string plain_message(const Json::exception& error) {
    std::string_view message = error.what();
    message.remove_prefix(message.find(' ') + 1);
    return std::string(message.substr(0, message.find("; last read")).substr(0, 240));
}

// The library takes a NUL for the end of its input, and would drop what follows without a word.
inline std::optional<size_t> nul_before_text(std::string_view text) {
    const size_t nul = text.find('\0');
    return text.find_first_not_of({"\0 \t\r\n", 5}, nul) == std::string_view::npos ? std::nullopt
                                                                                   : std::optional(nul);
}

// `fault` is the offset at which `text` stops being JSON.
[[noreturn]] inline void refuse_broken_json(std::string_view text, size_t fault, const std::string& origin) {
    if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
        refuse("{} is UTF-16. Save it as UTF-8.", origin);
    if (fault >= text.size()) refuse("{} is not a whole JSON text: it is cut short. Get it again.", origin);
    refuse("{} is not valid JSON at byte {}, in line {}. Mend the file or get it again.", origin, fault + 1,
           1 + std::ranges::count(text.substr(0, fault), '\n'));
}

// `origin` names the text in a refusal. NaN and Infinity become strings, which no number is read from.
inline Json parse_json(std::string_view text, const std::string& origin, int64_t max_values = kMaxJsonValues,
                       int64_t max_keys = INT64_MAX) {
    if (const std::string excess = json_excess(text, max_values, max_keys); !excess.empty())
        refuse("{} {}. Is it the right file?", origin, excess);
    if (const std::optional<size_t> nul = nul_before_text(text)) refuse_broken_json(text, *nul, origin);
    if (text.size() > kLongJson) {
        if (const std::optional<size_t> fault = JsonSyntax::fault_in(text))
            refuse_broken_json(text, *fault, origin);
    } else if (Json json = Json::parse(text, nullptr, false); !json.is_discarded()) {
        return json;
    }
    const std::string standard = from_python_json(text, NonFinite::to_string);
    try {
        return Json::parse(standard);
    } catch (const Json::parse_error& error) {
        refuse_broken_json(standard, error.byte - 1, origin);
    } catch (const Json::out_of_range&) {
        refuse("{} holds a number that is too large. Mend the file or get it again.", origin);
    }
}

inline Json read_json_file(const fs::path& path) {
    return parse_json(MappedFile(path).bytes(), in_quotes(path));
}

// One line of JSON. Bytes that are not UTF-8 become U+FFFD.
inline std::string json_text(const Json& value, int indent = -1) {
    return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// A value inside a parsed document, which must outlive it.
class JsonView {
public:
    JsonView(const Json& value, std::string origin, std::string key = "")
        : value_(&value),
          origin_(std::make_shared<const std::string>(std::move(origin))),
          key_(std::move(key)) {}

    const std::string& origin() const { return *origin_; }
    const Json& value() const { return *value_; }

    bool has(const std::string& key) const { return value_->contains(key) && !value_->at(key).is_null(); }

    JsonView operator[](const std::string& key) const {
        if (!has(key)) refuse("{} lacks {}. Is it the right file?", *origin_, inner(key));
        return child(value_->at(key), inner(key));
    }

    std::vector<std::pair<std::string, JsonView>> members() const {
        if (!value_->is_object()) reject("an object");
        std::vector<std::pair<std::string, JsonView>> result;
        for (const auto& member : value_->items()) {
            result.emplace_back(member.key(), child(member.value(), inner(member.key())));
        }
        return result;
    }

    std::vector<JsonView> items() const {
        if (!value_->is_array()) reject("a list");
        std::vector<JsonView> result;
        for (const Json& item : *value_) result.push_back(child(item, key_));
        return result;
    }

    std::string text() const {
        if (!value_->is_string()) reject("a string");
        return value_->get<std::string>();
    }

    bool boolean() const {
        if (!value_->is_boolean()) reject("true or false");
        return value_->get<bool>();
    }

    double number() const {
        if (!value_->is_number()) reject("a number");
        return value_->get<double>();
    }

    int64_t integer(int64_t low, int64_t high) const {
        if (!value_->is_number_integer() || number() < static_cast<double>(low) ||
            number() > static_cast<double>(high)) {
            reject(fmt::format("a whole number from {} to {}", low, high));
        }
        return value_->get<int64_t>();
    }

    int count() const { return static_cast<int>(integer(0, std::numeric_limits<int>::max())); }

    [[noreturn]] void reject(const std::string& expected) const {
        refuse("{}: {} is {}, but must be {}.", *origin_, key_.empty() ? "the document" : key_,
               json_text(*value_).substr(0, 80), expected);
    }

private:
    std::string inner(const std::string& key) const {
        constexpr size_t kLongestShown = 120;  // each item of a list holds a copy
        return (key_.empty() ? "" : key_ + ".").append(key, 0, kLongestShown).substr(0, kLongestShown);
    }

    JsonView child(const Json& value, std::string key) const {
        JsonView view = *this;
        view.value_ = &value;
        view.key_ = std::move(key);
        return view;
    }

    const Json* value_;
    std::shared_ptr<const std::string> origin_;
    std::string key_;
};

}  // namespace llmc
