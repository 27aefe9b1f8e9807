// The final answer of a worked solution, for scoring by exact match as on GSM8K (Cobbe et al., 2021).
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace llmc {
namespace final_answer {

constexpr std::string_view kMark = "####";
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kMinus = "\u2212";

inline bool has_digit_at(std::string_view text, size_t at) {
    return at < text.size() && kDigits.find(text[at]) != kDigits.npos;
}

// Without the space around it, and a full stop.
inline std::string_view bare(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
    return text.substr(0, text.find_last_not_of(" \t\r\n.") + 1);
}

struct Number {
    std::string value;  // in one spelling: "$1,200.50" is 1200.5
    size_t end;
};

// Moves the decimal point, if `text` has the likes of "e-05" at `at`, and goes past that.
inline void take_exponent(std::string_view text, size_t& at, std::string& whole, std::string& fraction) {
    constexpr size_t kMostDigits = 3;
    if (at + 1 >= text.size() || (text[at] != 'e' && text[at] != 'E')) return;
    const bool is_negative = text[at + 1] == '-';
    const size_t first = at + (is_negative || text[at + 1] == '+' ? 2 : 1),
                 end = std::min(text.find_first_not_of(kDigits, first), text.size());
    if (end == first || end - first > kMostDigits) return;
    const size_t places = std::stoul(std::string(text.substr(first, end - first)));
    const std::string zeros(places, '0'), digits = zeros + whole + fraction + zeros;
    const size_t point = whole.size() + (is_negative ? 0 : 2 * places);
    whole = digits.substr(0, point);
    fraction = digits.substr(point);
    at = end;
}

// The first that starts at `from` or later.
inline std::optional<Number> next_number(std::string_view text, size_t from) {
    size_t at = text.find_first_of(kDigits, from);
    if (at == text.npos) return std::nullopt;
    std::string_view before = text.substr(0, at);
    // After a word, the point ends a sentence.
    const bool is_fraction =
        before.ends_with('.') && (at == 1 || std::string_view(" \n$-+=({").find(text[at - 2]) != text.npos ||
                                  text.substr(0, at - 1).ends_with(kMinus));
    if (is_fraction) before.remove_suffix(1);
    if (before.ends_with('$')) before.remove_suffix(before.ends_with("\\$") ? 2 : 1);
    // A hyphen after a digit is a difference or a range.
    const size_t sign = before.ends_with(kMinus) ? kMinus.size() : before.ends_with('-') ? 1 : 0;
    const bool is_negative = sign > 0 && !has_digit_at(before, before.size() - sign - 1);
    const auto take_digits = [&] {
        const size_t first = std::exchange(at, std::min(text.find_first_not_of(kDigits, at), text.size()));
        return std::string(text.substr(first, at - first));
    };
    std::string whole, fraction;
    (is_fraction ? fraction : whole) = take_digits();
    const auto take_thousands_separator = [&] {
        for (const std::string_view comma : {",", "{,}", ",\\!"}) {  // the last two are LaTeX's
            const size_t next = at + comma.size();
            if (!text.substr(at).starts_with(comma) ||
                std::min(text.find_first_not_of(kDigits, next), text.size()) != next + 3)
                continue;
            at = next;
            return true;
        }
        return false;
    };
    while (!is_fraction && take_thousands_separator()) whole += take_digits();
    if (!is_fraction && text.substr(at).starts_with('.') && has_digit_at(text, at + 1)) {
        ++at;
        fraction = take_digits();
    }
    take_exponent(text, at, whole, fraction);
    whole.erase(0, whole.find_first_not_of('0'));
    fraction.erase(fraction.find_last_not_of('0') + 1);
    return Number{
        (is_negative ? "-" : "") + (whole.empty() ? "0" : whole) + (fraction.empty() ? "" : "." + fraction),
        at};
}

// If the text is nothing else.
inline std::optional<std::string> as_number(std::string_view text) {
    const std::optional<Number> number = next_number(text, 0);
    if (!number || text.find_first_not_of('$', number->end) != text.npos ||
        text.find_first_not_of("-+\\$.\u2212") < text.find_first_of(kDigits))
        return std::nullopt;
    return number->value;
}

// The rest of the line after the first mark, or else what the last \boxed{} holds. A mark with words after
// it and a box below it is a heading in Markdown.
inline std::optional<std::string_view> marked(std::string_view text) {
    constexpr std::string_view kBox = "\\boxed{";
    const size_t box = text.rfind(kBox);
    if (const size_t mark = text.find(kMark); mark != text.npos) {
        const std::string_view rest = bare(text.substr(mark + kMark.size()));
        const std::string_view line = bare(rest.substr(0, rest.find('\n')));
        if (box == text.npos || box < mark || as_number(line)) return line;
    }
    if (box == text.npos) return std::nullopt;
    const std::string_view rest = text.substr(box + kBox.size());
    size_t end = 0;
    for (int depth = 0; end < rest.size() && (rest[end] != '}' || depth > 0); ++end)
        depth += rest[end] == '{' ? 1 : rest[end] == '}' ? -1 : 0;
    return bare(rest.substr(0, end));
}

// A text that marks no answer is one as a whole.
inline std::string_view of_solution(std::string_view text) { return marked(text).value_or(bare(text)); }

}  // namespace final_answer

// Where a number is expected, the response's is the first in its marked answer, or else its last.
inline bool has_same_answer(std::string_view response, std::string_view solution) {
    using namespace final_answer;
    const std::string_view expected = of_solution(solution);
    const std::optional<std::string_view> given = marked(response);
    const std::optional<std::string> value = as_number(expected);
    if (!value) return given.value_or(bare(response)) == expected;
    // A mark without a number is a heading in Markdown.
    if (const std::optional<Number> first = next_number(given.value_or(""), 0)) return first->value == value;
    std::optional<Number> last;
    while (const std::optional<Number> number = next_number(response, last ? last->end : 0)) last = number;
    return last && last->value == value;
}

}  // namespace llmc
