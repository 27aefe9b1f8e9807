// Reads a JSON array of records as if it were JSON Lines, so that it is never in memory as a whole.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/core/json_escapes.h"
#include "llmc/text/byte_stream.h"
#include "llmc/text/json_lines.h"

namespace llmc {

// JSON Lines whose first line is an array do not count.
inline bool starts_json_array(ByteStream& stream) {
    std::string_view rest = trimmed(stream.peek(kMiB).substr(0, kMiB));
    const std::string_view first = trimmed(take_line(rest));
    return first.starts_with('[') &&
           (rest.empty() || !first.ends_with(']') || trimmed(rest).find_first_of("},]") == 0);
}

struct RecordBlock {
    std::string text;  // one record on each line
    int64_t first_record = 1;
    std::vector<int64_t> lines;  // where each begins in the file
};

// It only finds where records end. Whoever parses them checks the rest.
class JsonArrayReader {
public:
    // Gets the line and the start of a record past the limit. If it returns, that record becomes a blank
    // line.
    using RejectLong = std::function<void(int64_t, std::string_view)>;

    // `name` is the file's, for messages.
    JsonArrayReader(std::unique_ptr<ByteStream> stream, std::string name, size_t longest)
        : stream_(std::move(stream)), name_(std::move(name)), longest_(longest) {
        skip_spaces();
        stream_->skip(1);
    }

    bool at_end() const { return is_closed_; }

    RecordBlock next(size_t bytes, const RejectLong& reject_long) {
        RecordBlock block{.first_record = records_ + 1};
        while (!is_closed_ && block.text.size() < bytes) {
            skip_spaces();
            const int64_t line = line_;
            const size_t start = block.text.size();
            is_closed_ = append_record(block.text, line, reject_long) == ']';
            if (block.text.size() == start) continue;
            block.text += '\n';
            block.lines.push_back(line);
            ++records_;
        }
        if (block.text.capacity() > longest_) block.text.shrink_to_fit();
        if (is_closed_ && skip_spaces()) {
            refuse(
                "{}, line {}: more follows the end of the JSON array. If several were joined, `jq -c '.[]'` "
                "turns them into JSON Lines.",
                name_, line_);
        }
        return block;
    }

private:
    [[noreturn]] void reject(int64_t line, const std::string& cause) const {
        refuse("{}, line {}: {}. Mend the file or get it again.", name_, line, cause);
    }

    // Returns whether anything follows them.
    bool skip_spaces() {
        for (std::string_view rest; !(rest = stream_->peek(1)).empty(); stream_->skip(1)) {
            if (!trimmed(rest.substr(0, 1)).empty()) return true;
            if (rest[0] == '\n') ++line_;
        }
        return false;
    }

    // Returns the comma or the bracket that follows the record.
    char append_record(std::string& text, int64_t first_line, const RejectLong& reject_long) {
        const size_t start = text.size();
        int64_t depth = 0;
        bool in_string = false, is_escaped = false, is_long = false;
        for (std::string_view rest; !(rest = stream_->peek(1)).empty();) {
            size_t at = 0;
            for (; at < rest.size(); ++at) {
                if (in_string && !is_escaped) at = std::min(find_escaped_byte(rest, at), rest.size() - 1);
                const char letter = rest[at];
                if (letter == '\n' && in_string) reject(line_, "a JSON string has no closing quote");
                if (letter == '\n') ++line_;
                if (in_string) {
                    in_string = is_escaped || letter != '"';
                    is_escaped = !is_escaped && letter == '\\';
                } else if (depth <= 0 && (letter == ',' || letter == ']')) {
                    break;
                } else {
                    in_string = letter == '"';
                    if (letter == '{' || letter == '[') ++depth;
                    if (letter == '}' || letter == ']') --depth;
                }
            }
            if (!is_long && text.size() - start + at > longest_) {
                reject_long(first_line, std::string_view(text).substr(start));
                text.replace(start, text.npos, " ");
                is_long = true;
            }
            // Doubling would copy a huge record again and again, and touch twice its memory.
            if (!is_long && text.size() > 16 * kMiB) text.reserve(start + longest_ + 1);
            if (!is_long) text += rest.substr(0, at);
            stream_->skip(std::min(at + 1, rest.size()));
            if (at == rest.size()) continue;
            for (size_t end = start; (end = text.find('\n', end)) != text.npos;) text[end] = ' ';
            return rest[at];
        }
        reject(first_line, "the JSON array is not closed after this record");
    }

    std::unique_ptr<ByteStream> stream_;
    std::string name_;
    size_t longest_;
    int64_t line_ = 1;
    int64_t records_ = 0;
    bool is_closed_ = false;
};

}  // namespace llmc
