// Writing JSON strings quickly. libllmc_tables.so uses it too, so it needs nothing but the standard library.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace llmc {

// Where the first byte from `at` on is that JSON escapes, or else the end. It goes in strides of a fixed
// size, which compilers turn into vector code.
inline size_t find_escaped_byte(std::string_view text, size_t at) {
    constexpr size_t kStride = 32;
    const auto is_escaped = [](uint8_t byte) {
        return static_cast<uint8_t>(static_cast<uint8_t>(byte < ' ') | static_cast<uint8_t>(byte == '"') |
                                    static_cast<uint8_t>(byte == '\\'));
    };
    for (; at + kStride <= text.size(); at += kStride) {
        uint8_t found = 0;
        for (size_t i = 0; i < kStride; ++i) found |= is_escaped(text[at + i]);
        if (found != 0) break;
    }
    while (at < text.size() && is_escaped(text[at]) == 0) ++at;
    return at;
}

// Bytes that are not UTF-8 stay, so that whoever parses the record reports them with its place.
inline void append_json_string(std::string_view text, std::string& json) {
    json += '"';
    size_t copied = 0;
    for (size_t at = 0; (at = find_escaped_byte(text, at)) < text.size(); ++at) {
        const char letter = text[at];
        const bool is_control = static_cast<uint8_t>(letter) < ' ';
        json.append(text, copied, at - copied) += '\\';
        copied = at + 1;
        if (is_control) json += letter < 16 ? "u000" : "u001";
        json += is_control ? "0123456789abcdef"[letter % 16] : letter;
    }
    json.append(text, copied);
    json += '"';
}

// Adds a key to the JSON object that is open at the end of `json`.
inline void append_json_key(const std::string& name, std::string& json) {
    if (json.back() != '{') json += ',';
    append_json_string(name, json);
    json += ':';
}

}  // namespace llmc
