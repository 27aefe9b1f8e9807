// Reads a text file in blocks of whole lines, with LF for every kind of line ending.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "llmc/core/ascii.h"
#include "llmc/core/format.h"
#include "llmc/core/utf8.h"
#include "llmc/text/byte_stream.h"

namespace llmc {

// In strides of a fixed size, which compilers turn into vector code.
inline int64_t count_newlines(std::string_view text) {
    constexpr size_t kStride = 128;
    int64_t total = 0;
    for (; text.size() >= kStride; text.remove_prefix(kStride)) {
        uint8_t count = 0;
        for (size_t i = 0; i < kStride; ++i) count += text[i] == '\n' ? 1 : 0;
        total += count;
    }
    return total + std::ranges::count(text, '\n');
}

struct LineBlock {
    std::string text;
    int64_t first_line = 1;
    bool cut_in_line = false;  // the line is longer than the limit, and goes on in the next block
};

class LineReader {
public:
    static constexpr size_t kBlockBytes = kMiB / 2;

    LineReader(std::unique_ptr<ByteStream> stream, bool keep_cr, size_t longest_line)
        : stream_(std::move(stream)), keep_cr_(keep_cr), longest_line_(longest_line) {}

    bool at_end() { return stream_->peek(1).empty(); }

    // The start of the next block.
    std::string_view upcoming() { return stream_->peek(kSniffBytes).substr(0, kSniffBytes); }

    // Goes past the rest of a line that was cut, without holding it.
    void skip_line() {
        for (std::string_view rest; !(rest = stream_->peek(1)).empty(); stream_->skip(rest.size())) {
            const size_t end = std::min(rest.find('\n'), keep_cr_ ? rest.npos : rest.find('\r'));
            if (end == rest.npos) continue;
            stream_->skip(end);
            stream_->skip(stream_->peek(2).starts_with("\r\n") ? 2 : 1);
            ++line_;
            return;
        }
    }

    // Where blocks end depends on the text alone, not on how a pipe delivered it. With `drop_cut`, a block
    // that is cut in a line comes without its text.
    LineBlock next(bool drop_cut = false) {
        LineBlock block{.first_line = line_};
        const std::string_view bytes = next_bytes(block.cut_in_line);
        stream_->skip(bytes.size());
        if (drop_cut && block.cut_in_line) return block;
        block.text.reserve(bytes.size());
        std::string_view rest = bytes;
        for (size_t at = 0; !keep_cr_ && (at = rest.find('\r')) != std::string_view::npos;) {
            block.text.append(rest.substr(0, at)) += '\n';
            rest = without_prefix(rest.substr(at + 1), "\n");
        }
        block.text += rest;
        line_ += count_newlines(block.text);
        return block;
    }

private:
    std::string_view next_bytes(bool& cut_in_line) {
        for (size_t size = kBlockBytes;; size = std::min(2 * size, longest_line_)) {
            const std::string_view bytes = stream_->peek(size + 2);
            if (bytes.size() <= size) return bytes;
            // On a very long line, searching forwards finds fastest that there is no such byte.
            const auto last = [start = bytes.substr(0, size)](char byte) {
                return start.find(byte) == std::string_view::npos ? std::string_view::npos
                                                                  : start.rfind(byte);
            };
            size_t end = last('\n');
            if (end == std::string_view::npos && !keep_cr_) end = last('\r');
            const bool ends_here = bytes[size] == '\n' || (!keep_cr_ && bytes[size] == '\r');
            if (end == std::string_view::npos && size >= longest_line_ && ends_here) end = size;
            if (end != std::string_view::npos)
                return bytes.substr(0, end + (bytes.substr(end, 2) == "\r\n" ? 2 : 1));
            if (size < longest_line_) continue;
            cut_in_line = true;
            for (end = size; end > size - 3 && is_utf8_continuation(bytes[end]);) --end;
            return bytes.substr(0, end);
        }
    }

    std::unique_ptr<ByteStream> stream_;
    bool keep_cr_;
    size_t longest_line_;
    int64_t line_ = 1;
};

}  // namespace llmc
