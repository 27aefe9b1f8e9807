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

struct QuestionSize {
    size_t held = sizeof(TextQuestion);
    size_t as_example = 0;  // the text of its prompt and its longest ending
};

// It counts the strings of the form's kept fields, at any depth. `record` need not be valid.
inline QuestionSize question_size(std::string_view record, const BenchmarkForm& form) {
    QuestionSize size;
    size_t copies = 0, ending = 0;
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
        } else if (copies > 0) {
            size.held += copies * (kBytesOfAList + bytes);
            const bool is_ending = depth > 1 && !form.prompt_lists_choices;
            is_ending ? ending = std::max(ending, bytes) : size.as_example += bytes;
        }
        expects_key = false;
    }
    size.as_example += ending;
    return size;
}

// The same once it is parsed.
inline size_t held_bytes(const TextQuestion& question) {
    size_t bytes = sizeof question + question.heading.size();
    for (const auto* texts : {&question.contexts, &question.endings}) {
        for (const std::string& text : *texts) bytes += kBytesOfAList + text.size();
    }
    return bytes;
}

// The most that its ids take, at one for each byte, after `before` bytes of heading and examples.
inline size_t most_id_bytes(const TextQuestion& question, size_t before, size_t context) {
    size_t ids = 0, spaces = 0;  // those that end a context go to each ending
    for (const std::string& text : question.contexts) {
        ids += std::min(before + text.size() + 1, context);
        spaces = std::max(spaces, text.size() - without_trailing_space(text).size());
    }
    for (const std::string& text : question.endings) ids += spaces + 1 + text.size();
    return sizeof question + (question.contexts.size() + question.endings.size()) * kBytesOfAList +
           ids * sizeof(int32_t);
}

}  // namespace llmc
