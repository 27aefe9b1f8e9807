// From a text's encoding to UTF-8, through iconv.
#pragma once

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "llmc/core/ascii.h"
#include "llmc/core/utf8.h"
#include "llmc/text/byte_stream.h"

namespace llmc {

// Whether `bytes`, which may end inside a character, are UTF-8. Beyond ASCII, other encodings rarely are.
inline bool reads_as_utf8(std::string_view bytes) {
    return valid_utf8_length(bytes) + (bytes.size() == kSniffBytes ? 3 : 0) >= bytes.size();
}

inline std::string plain_encoding_name(std::string encoding) {
    std::erase_if(encoding, [](char letter) { return letter == '-' || letter == '_'; });
    return lower_case(encoding);
}

inline bool lacks_backslash(const std::string& encoding) {
    return plain_encoding_name(encoding).starts_with("shiftjis") || plain_encoding_name(encoding) == "sjis";
}

// What is not a character becomes the byte 0xFF, which is invalid UTF-8 and is later reported with its line.
class IconvStream : public ByteStream {
public:
    // `on_utf8` is called if the source turns out to be UTF-8 already, which `encoding` garbles.
    IconvStream(std::unique_ptr<ByteStream> source, const std::string& encoding,
                std::function<void()> on_utf8)
        : source_(std::move(source)),
          state_(::iconv_open("UTF-8", encoding.c_str())),
          unit_bytes_(unit_bytes(plain_encoding_name(encoding))) {
        if (!plain_encoding_name(encoding).starts_with("utf8")) on_utf8_ = std::move(on_utf8);
        if (reinterpret_cast<intptr_t>(state_) == -1)
            refuse("iconv knows no encoding '{}'. Give --encoding one of the names that `iconv -l` lists.",
                   encoding);
    }
    ~IconvStream() override { ::iconv_close(state_); }

private:
    static constexpr size_t kLongestSequence = 16;

    static size_t unit_bytes(const std::string& encoding) {
        if (encoding.starts_with("utf32") || encoding.starts_with("ucs4")) return 4;
        return encoding.starts_with("utf16") || encoding.starts_with("ucs2") ? 2 : 1;
    }

    // The first bytes that are not ASCII decide, wherever they come. A wide encoding garbles ASCII too.
    void look_for_utf8() {
        const std::string_view input = source_->peek(kLongestSequence);
        const size_t first =
            unit_bytes_ > 1 && std::ranges::none_of(input, [](unsigned char byte) { return byte < '\t'; })
                ? 0
                : std::ranges::find_if(input, [](unsigned char byte) { return byte >= 0x80; }) -
                      input.begin();
        if (first == input.size()) return;
        const std::function<void()> tell = std::exchange(on_utf8_, nullptr);
        if (reads_as_utf8(source_->peek(first + kSniffBytes).substr(first, kSniffBytes))) tell();
    }

    bool produce(std::string& bytes) override {
        if (on_utf8_) look_for_utf8();
        const std::string_view input = source_->peek(kLongestSequence);
        std::array<char, kBlockBytes> output;
        char *from = const_cast<char*>(input.data()), *to = output.data();
        size_t input_left = input.size(), output_left = output.size();
        // Null input flushes a letter that was waiting for a combining mark.
        const bool stopped =
            ::iconv(state_, input.empty() ? nullptr : &from, &input_left, &to, &output_left) == SIZE_MAX;
        const bool invalid = stopped && (errno == EILSEQ || input_left == input.size());
        bytes.append(output.data(), to);
        if (invalid) bytes += '\xFF';
        source_->skip(input.size() - input_left + (invalid ? std::min(unit_bytes_, input_left) : 0));
        return !input.empty();
    }

    std::unique_ptr<ByteStream> source_;
    iconv_t state_;
    size_t unit_bytes_;
    std::function<void()> on_utf8_;
};

// Whether two encodings give the same first letters for a text that begins with `start`.
inline bool decode_alike(std::string_view start, const std::string& one, const std::string& other) {
    const auto letters = [&](const std::string& encoding) {
        IconvStream text(std::make_unique<MemoryStream>(std::make_shared<const std::string>(start)), encoding,
                         nullptr);
        return std::string(without_prefix(text.peek(kSniffBytes), kByteOrderMark).substr(0, 64));
    };
    return letters(one) == letters(other);
}

// UTF-16 or UTF-32 by iconv's name, if a text that begins with `start` is one of them. Otherwise empty.
inline std::string detect_wide_encoding(std::string_view start) {
    // UTF-16 with no byte order mark shows by the zero halves of its Latin letters.
    const auto looks_wide = [&](size_t zero_half) {
        size_t latin = 0;
        for (size_t at = 0; at + 1 < start.size(); at += 2) {
            const auto letter = static_cast<uint8_t>(start[at + 1 - zero_half]);
            if (start[at + zero_half] != 0) continue;
            if (letter < '\t' || (letter > '\r' && letter < ' ')) return false;
            ++latin;
        }
        return latin > start.size() / 4;
    };
    if (start.starts_with({"\xFF\xFE\0\0", 4})) return "UTF-32LE";
    if (start.starts_with({"\0\0\xFE\xFF", 4})) return "UTF-32BE";
    if (start.starts_with("\xFE\xFF")) return "UTF-16BE";
    if (start.starts_with("\xFF\xFE") || looks_wide(1)) return "UTF-16LE";
    return looks_wide(0) ? "UTF-16BE" : "";
}

}  // namespace llmc
