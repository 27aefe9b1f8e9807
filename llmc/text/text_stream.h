// Opens a file or a pipe as UTF-8 text, however it was compressed or encoded.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "llmc/core/utf8.h"
#include "llmc/text/decompression.h"
#include "llmc/text/encoding.h"
#include "llmc/text/input_format.h"

namespace llmc {

// What a file that begins with `start` is instead of text, and how to get the text out of it.
struct BinaryFormat {
    std::string name;  // empty for text
    std::string remedy;
};

inline BinaryFormat known_binary_format(std::string_view start) {
    using namespace std::string_view_literals;
    const auto has = [&](size_t offset, std::string_view magic) {
        return start.size() >= offset && start.substr(offset).starts_with(magic);
    };
    const auto piped = [](const char* command) {
        return fmt::format("Unpack it with `{} FILE > NEW_FILE`, or pipe plain text into `tokenize -`",
                           command);
    };
    if (has(0, "\xFD\x37zXZ\0"sv)) return {"compressed with xz", piped("xz -dc")};
    if (has(0, "BZh") && has(4, "1AY&SY")) return {"compressed with bzip2", piped("bzip2 -dc")};
    if (has(0, "\x04\x22\x4D\x18")) return {"compressed with LZ4", piped("lz4 -dc")};
    if (has(0, "\x1F\x8B")) return {"compressed with gzip twice", piped("gzip -dc")};
    if (has(0, "PK\3\4"))
        return {"a zip archive", "Unpack it with `unzip`; save an office document as plain text or CSV"};
    if (has(0, "7z\xBC\xAF")) return {"a 7z archive", "Unpack it with `7z x`"};
    if (has(257, "ustar\0"sv) || has(257, "ustar  \0"sv))
        return {"a tar archive", "Unpack it with `tar -xf`"};
    if (has(0, "%PDF-")) return {"a PDF", "Extract its text with `pdftotext`"};
    if (has(0, kParquetStart)) {
        return {"a Parquet file",
                "It is read from a file that is neither piped nor compressed again, with --tables 1 and "
                "--input-format auto"};
    }
    if (has(0, "ARROW1\0"sv) || has(0, "\xFF\xFF\xFF\xFF")) {
        return {"an Arrow file",
                "Convert it to Parquet, for example with `Dataset.to_parquet` of Hugging Face's datasets"};
    }
    if (has(0, "version https://git-lfs.github.com/spec/"))
        return {"a Git LFS pointer", "Run `git lfs pull`"};
    return {};
}

// A stray zero byte in what is otherwise text does not count.
inline bool looks_binary(std::string_view start) {
    const size_t zeros = std::ranges::count(start, '\0');
    const bool is_utf8 = valid_utf8_length(start) + 3 >= start.size();  // the last character may be cut
    return zeros > (is_utf8 ? 1 + start.size() / 100 : 0);
}

struct TextStream {
    std::unique_ptr<ByteStream> bytes;  // without a byte order mark
    std::string encoding;               // what they were converted from; empty for UTF-8
    BinaryFormat binary;
    bool is_compressed = false;

    std::string_view start() const { return bytes->peek(kSniffBytes).substr(0, kSniffBytes); }

    void require_text(const fs::path& path) const {
        if (!binary.name.empty())
            refuse("{} is {}, not text. {}.", input_name(path), binary.name, binary.remedy);
    }
};

// `encoding` is that of --encoding, or empty. Adds the bytes that it reads to `bytes_read`. `on_other` gets
// the name of what the text looks like, if that is not `encoding`.
inline TextStream open_text_stream(const fs::path& path, int64_t& bytes_read,
                                   const std::string& encoding = "",
                                   const std::function<void(const std::string&)>& on_other = {},
                                   const PipeContents& piped = {}) {
    std::unique_ptr<ByteStream> file =
        piped ? std::unique_ptr<ByteStream>(std::make_unique<MemoryStream>(piped))
              : std::make_unique<FileStream>(path, bytes_read);
    const ByteStream* const stored = file.get();
    TextStream text{decompressed(std::move(file), path)};
    text.is_compressed = text.bytes.get() != stored;
    text.binary = known_binary_format(text.start());
    if (!text.binary.name.empty()) return text;
    const std::string wide = detect_wide_encoding(text.start());
    text.encoding = encoding.empty() ? wide : encoding;
    std::function<void()> on_utf8;
    if (on_other && !encoding.empty()) {
        on_utf8 = [on_other] { on_other("UTF-8"); };
        if (!wide.empty() && !decode_alike(text.start(), encoding, wide)) on_other(wide);
    }
    if (!text.encoding.empty())
        text.bytes = std::make_unique<IconvStream>(std::move(text.bytes), text.encoding, on_utf8);
    if (text.start().starts_with(kByteOrderMark)) text.bytes->skip(kByteOrderMark.size());
    if (looks_binary(text.start())) {
        text.binary = {"binary data with NUL bytes", "Give text or JSON Lines, or name its --encoding"};
    }
    return text;
}

}  // namespace llmc
