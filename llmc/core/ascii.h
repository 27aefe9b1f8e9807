// Taking ASCII text apart, whatever the locale.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace llmc {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

inline std::string lower_case(std::string text) {
    for (char& letter : text)
        letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter + 32) : letter;
    return text;
}

inline std::string_view trimmed(std::string_view text) {
    constexpr std::string_view kSpaces = " \t\r\n";
    text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpaces)));
    return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

inline std::string_view without_prefix(std::string_view text, std::string_view prefix) {
    return text.starts_with(prefix) ? text.substr(prefix.size()) : text;
}

// Of a file's ending, such as ".12".
inline bool is_numeric_ending(std::string_view ending) {
    return ending.size() > 1 && ending.find_first_not_of("0123456789", 1) == std::string_view::npos;
}

// Removes the first line from `text`, and returns it without its newline.
inline std::string_view take_line(std::string_view& text) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    return line;
}

}  // namespace llmc
