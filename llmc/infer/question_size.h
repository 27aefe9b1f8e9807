// The memory that a question will take, from its record and at many times the speed of parsing it.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <string_view>

#include "llmc/chat/benchmark_records.h"

namespace llmc {

constexpr size_t kBytesOfAList = 48;

// Removes a JSON string, apart from its opening quote, from `rest`. Returns its size without escapes.
inline size_t take_json_string(std::string_view& rest) {
    size_t size = 0;
    for (size_t quote = std::min(rest.find('"'), rest.size());;) {
        const size_t plain = std::min(rest.substr(0, quote).find('\\'), quote);
        if (plain == quote) {
            rest.remove_prefix(std::min(quote + 1, rest.size()));
            return size + plain;
        }
        const bool is_code = plain + 6 <= quote && rest[plain + 1] == 'u';
        unsigned code = 0;
        if (is_code) std::from_chars(&rest[plain + 2], &rest[plain + 2] + 4, code, 16);
        const bool is_surrogate = (code & 0xF800) == 0xD800;
        size += plain + (code < 0x80 ? 1 : code < 0x800 || is_surrogate ? 2 : 3);
        const size_t taken = std::min(plain + (is_code ? 6 : 2), rest.size());
        rest.remove_prefix(taken);
        quote = taken <= quote ? quote - taken : std::min(rest.find('"'), rest.size());
    }
}

// It counts the strings of the form's kept fields, at any depth. `record` need not be valid.
inline size_t question_size(std::string_view record, const BenchmarkForm& form) {
    size_t size = sizeof(TextQuestion), copies = 0;
    bool expects_key = true;
    for (int64_t depth = 0; !record.empty();) {
        const char letter = record.front();
        record.remove_prefix(1);
        if (letter == '{' || letter == '[') ++depth;
        if (letter == '}' || letter == ']') --depth;
        if (letter == ',' && depth == 1) expects_key = true;
        if (letter != '"') continue;
        const std::string_view start = record;
        const size_t bytes = take_json_string(record);
        if (expects_key) {
            copies = std::ranges::count(form.kept_fields, start.substr(0, bytes));
        } else {
            size += copies * (kBytesOfAList + bytes);
        }
        expects_key = false;
    }
    return size;
}

}  // namespace llmc
