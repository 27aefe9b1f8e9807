// Cuts a template into text and the tokens inside its tags. It removes space around tags as Jinja does with
// `trim_blocks` and `lstrip_blocks`.
#pragma once

#include <algorithm>
#include <charconv>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/jinja/unicode.h"

namespace llmc::jinja {

struct Token {
    enum class Type : uint8_t {
        text,
        print_begin,
        tag_begin,
        tag_end,
        name,
        string,
        integer,
        real,
        sign,
        end
    };
    Type type;
    int line;
    std::string text;  // of a string, without its quotes and escapes
};

[[noreturn]] inline void syntax_error(int line, const std::string& message,
                                      Failure::Cause cause = Failure::Cause::syntax) {
    throw Failure(cause, message, line);
}

class Lexer {
public:
    // Every kind of line end becomes "\n", and the last is dropped.
    explicit Lexer(std::string_view source) {
        for (size_t at = 0; at < source.size(); ++at) {
            if (!source.substr(at).starts_with("\r\n")) source_ += source[at] == '\r' ? '\n' : source[at];
        }
        if (source_.ends_with('\n')) source_.pop_back();
    }

    std::vector<Token> tokens() && {
        for (size_t tag; (tag = next_tag(at_)) != kNone;) {
            const char kind = source_[tag + 1];
            read_text_before(tag);
            if (kind == '#') {
                skip_comment();
            } else if (kind == '%' && tag_is("raw", at_)) {
                read_raw();
            } else {
                read_tag(kind == '{');
            }
        }
        add(Token::Type::text, std::string(rest()));
        add(Token::Type::end, "");
        return std::move(tokens_);
    }

private:
    static constexpr size_t kNone = std::string::npos;

    static bool is_digit(char32_t code) { return code >= '0' && code <= '9'; }
    static bool is_in_name(char32_t code) {
        return is_digit(code) || code == '_' || ((code | 32) >= 'a' && (code | 32) <= 'z');
    }

    std::string_view from(size_t at) const { return std::string_view(source_).substr(at); }
    std::string_view rest() const { return from(at_); }

    std::string_view advance(size_t bytes) {
        const std::string_view passed = rest().substr(0, bytes);
        line_ += static_cast<int>(std::ranges::count(passed, '\n'));
        at_ += passed.size();
        return passed;
    }

    bool skip(std::string_view text) { return rest().starts_with(text) && !advance(text.size()).empty(); }
    void skip_space() { advance(leading_bytes(rest(), is_space)); }

    void add(Token::Type type, std::string text) {
        if (type != Token::Type::text || !text.empty()) tokens_.push_back({type, line_, std::move(text)});
    }

    size_t next_tag(size_t at) const {
        while ((at = source_.find('{', at)) != kNone &&
               std::string_view("{%#").find(source_[at + 1]) == kNone)
            ++at;
        return at;
    }

    // Also passes the tag's opening, with its "-" or "+".
    void read_text_before(size_t tag) {
        const bool starts_line = at_ == 0 || source_[at_ - 1] == '\n';
        std::string_view text = advance(tag - at_);
        const bool prints = advance(2) == "{{";
        const size_t spaces = trailing_bytes(text, is_space);
        if (skip("-")) {
            text.remove_suffix(spaces);
        } else if (!skip("+") && !prints) {
            const size_t line_start = text.rfind('\n') + 1;  // 0 if there is none
            if ((line_start > 0 || starts_line) && line_start + spaces >= text.size())
                text = text.substr(0, line_start);
        }
        add(Token::Type::text, std::string(text));
    }

    // `closing` is "}}", "%}" or "#}".
    bool skip_closing(const std::string& closing) {
        if (skip("-" + closing)) {
            skip_space();
            return true;
        }
        if (closing != "}}" && skip("+" + closing)) return true;
        if (!skip(closing)) return false;
        if (closing != "}}") skip("\n");
        return true;
    }

    void skip_comment() {
        const size_t end = rest().find("#}");
        if (end == kNone) syntax_error(line_, "a comment has no end");
        advance(end > 0 && (rest()[end - 1] == '-' || rest()[end - 1] == '+') ? end - 1 : end);
        skip_closing("#}");
    }

    // Whether the tag whose inside starts at `at` holds only this word.
    bool tag_is(std::string_view word, size_t at) const {
        at += leading_bytes(from(at), is_space);
        if (!from(at).starts_with(word)) return false;
        at += word.size() + leading_bytes(from(at + word.size()), is_space);
        return from(at).starts_with("%}") || from(at).starts_with("-%}") || from(at).starts_with("+%}");
    }

    void read_raw() {
        if (advance(rest().find("%}") + 2).ends_with("-%}")) skip_space();
        size_t tag = source_.find("{%", at_);
        while (tag != kNone &&
               !tag_is("endraw", tag + (source_[tag + 2] == '-' || source_[tag + 2] == '+' ? 3 : 2)))
            tag = source_.find("{%", tag + 2);
        if (tag == kNone) syntax_error(line_, "`raw` has no `endraw`");
        read_text_before(tag);
        advance(rest().find_first_of("-+%"));
        skip_closing("%}");
    }

    void read_tag(bool prints) {
        add(prints ? Token::Type::print_begin : Token::Type::tag_begin, prints ? "{{" : "{%");
        const std::string closing = prints ? "}}" : "%}";
        const int first_line = line_;
        int open_braces = 0;  // inside them, "}}" ends two dicts
        for (skip_space(); open_braces > 0 || !skip_closing(closing); skip_space()) {
            if (rest().empty()) syntax_error(first_line, "a tag has no " + closing);
            const char first = rest()[0];
            open_braces += first == '{' ? 1 : first == '}' ? -1 : 0;
            if (first == '"' || first == '\'') {
                read_string();
            } else if (is_digit(first)) {
                read_number();
            } else if (const size_t letters = leading_bytes(rest(), is_in_name); letters > 0) {
                add(Token::Type::name, std::string(advance(letters)));
            } else {
                const bool is_pair =
                    std::ranges::any_of(std::array{"//", "**", "==", "!=", "<=", ">="},
                                        [&](const char* sign) { return rest().starts_with(sign); });
                add(Token::Type::sign, std::string(advance(is_pair ? 2 : first_character(rest()).bytes)));
            }
        }
        tokens_.push_back({Token::Type::tag_end, first_line, closing});
    }

    void read_number() {
        const auto after_digits = [&](size_t at) { return at + leading_bytes(from(at), is_digit); };
        const size_t whole_end = after_digits(at_);
        size_t end = whole_end;
        if (source_[at_ - 1] != '.') {  // `rows.0.1` has two indices
            if (source_[end] == '.' && is_digit(source_[end + 1])) end = after_digits(end + 1);
            if (source_[end] == 'e' || source_[end] == 'E') {
                const size_t digits = end + (source_[end + 1] == '-' || source_[end + 1] == '+' ? 2 : 1);
                if (is_digit(source_[digits])) end = after_digits(digits);
            }
        }
        if (std::string_view("_xXoObB").find(source_[end]) != std::string_view::npos &&
            (is_digit(source_[end + 1]) || (source_[end] | 32) == 'x'))
            syntax_error(line_, "a number with underscores, or in another base than 10",
                         Failure::Cause::unsupported);
        add(end == whole_end ? Token::Type::integer : Token::Type::real, std::string(advance(end - at_)));
    }

    void read_string() {
        const int first_line = line_;
        const std::string_view quote = advance(1);
        std::string text;
        while (!skip(quote)) {
            if (rest().empty() || rest() == "\\") syntax_error(first_line, "a string has no end");
            if (skip("\\")) {
                read_escape(text);
            } else {
                text += advance(1);
            }
        }
        add(Token::Type::string, std::move(text));
    }

    // As in Python, a backslash that starts no escape stays.
    void read_escape(std::string& text) {
        const char letter = rest()[0];
        const size_t hex_digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
        if (const size_t known = std::string_view("\\'\"abfnrtv").find(letter); known != kNone) {
            text += "\\'\"\a\b\f\n\r\t\v"[known];
            advance(1);
        } else if (hex_digits > 0 || (letter >= '0' && letter <= '7')) {
            const std::string_view digits =
                hex_digits > 0 ? rest().substr(1, hex_digits) : rest().substr(0, 3);
            uint32_t code = 0;
            const char* end =
                std::from_chars(digits.data(), digits.data() + digits.size(), code, hex_digits > 0 ? 16 : 8)
                    .ptr;
            if (end < digits.data() + hex_digits || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000))
                syntax_error(line_, "an escape in a string is no character");
            append_utf8(text, code);
            advance(end - rest().data());
        } else if (letter == 'N' || static_cast<uint8_t>(letter) >= 0x80) {
            syntax_error(line_, "a backslash before N or a letter outside ASCII",
                         Failure::Cause::unsupported);
        } else if (!skip("\n")) {
            text += '\\';
        }
    }

    std::string source_;  // reading one byte past its end gives 0
    size_t at_ = 0;
    int line_ = 1;
    std::vector<Token> tokens_;
};

}  // namespace llmc::jinja
