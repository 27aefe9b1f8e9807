// The 256 integers that each of llm.c's data files starts with.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "llmc/core/files.h"

namespace llmc {

constexpr int32_t kLlmcModelMagic = 20240326;
constexpr int32_t kTokensMagic = 20240520;
constexpr int32_t kWideTokensMagic = 20240801;
constexpr int32_t kTokenizerMagic = 20240328;
constexpr int32_t kChoicesMagic = 20240522;

struct DataHeader {
    int32_t magic = 0;
    int32_t version = 0;
    int32_t count = 0;  // of tokens or examples
    int32_t extra = 0;  // a tokenizer's end token; the bytes of the longest example
    std::array<int32_t, 252> unused{};
};

// A value at any alignment. The caller has checked that it lies within `bytes`.
template <class Value>
Value value_at(std::string_view bytes, size_t offset) {
    Value value;
    std::memcpy(&value, bytes.data() + offset, sizeof value);
    return value;
}

inline int32_t magic_of(std::string_view bytes) {
    return bytes.size() < sizeof(int32_t) ? 0 : value_at<int32_t>(bytes, 0);
}

inline DataHeader read_data_header(const MappedFile& file) {
    if (file.bytes().size() < sizeof(DataHeader)) {
        refuse("{} is cut short: it has {} bytes, and its header alone takes {}. Download or write it again.",
               file.path(), file.bytes().size(), sizeof(DataHeader));
    }
    return value_at<DataHeader>(file.bytes(), 0);
}

inline bool is_zip(std::string_view bytes) { return bytes.starts_with("PK\3\4"); }

constexpr const char* kUnknownContent = "in an unknown format";

// What a file seems to be, for the message that refuses it.
inline const char* describe_content(std::string_view bytes) {
    if (bytes.empty()) return "empty";
    if (bytes.starts_with("version https://git-lfs")) return "a Git LFS pointer (run `git lfs pull`)";
    if (bytes.starts_with("<")) return "a web page, perhaps from a failed download";
    if (bytes.starts_with("GGUF")) return "a GGUF file, which can be written here but not read";
    if (is_zip(bytes)) return "a zip archive, as PyTorch's pickled files are";
    switch (magic_of(bytes)) {
        case kTokensMagic:
        case kWideTokensMagic:
            return "a file of tokens";
        case kTokenizerMagic:
            return "a tokenizer";
        case kChoicesMagic:
            return "a file of multiple-choice questions";
        case kLlmcModelMagic:
            return "a model";
        default:
            return kUnknownContent;
    }
}

// To go on from a sentence that says what a file is not.
inline std::string but_known_content(std::string_view bytes) {
    const std::string content = describe_content(bytes);
    return content == kUnknownContent ? "" : ": it is " + content;
}

}  // namespace llmc
