// Where the entries of an uncompressed zip archive lie, so that they can be read in place.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string_view>

#include "llmc/core/crc32.h"
#include "llmc/formats/byte_reader.h"

namespace llmc {

constexpr uint64_t kMaxZipEntries = 1'000'000;

struct ZipDirectory {
    uint64_t entries = 0;
    uint64_t offset = 0;
};

// The end-of-central-directory record comes last, but for a comment. ZIP64 puts a wider one before it.
inline ZipDirectory find_zip_directory(const MappedFile& file) {
    constexpr size_t kRecord = 22, kLongestComment = 65535, kLocator = 20;
    const std::string_view bytes = file.bytes();
    const size_t tail = bytes.size() - std::min(bytes.size(), kRecord + kLongestComment);
    const size_t found = bytes.substr(tail).rfind("PK\5\6");
    const size_t end = found == std::string_view::npos ? bytes.size() : tail + found;
    const std::string_view record = ByteReader(file, end).take(kRecord);
    if (end < kLocator || !bytes.substr(end - kLocator).starts_with("PK\6\7"))
        return {value_at<uint16_t>(record, 10), value_at<uint32_t>(record, 16)};
    const std::string_view wide = ByteReader(file, value_at<uint64_t>(bytes, end - kLocator + 8)).take(56);
    return {value_at<uint64_t>(wide, 32), value_at<uint64_t>(wide, 48)};
}

// The body of the ZIP64 field among an entry's extra fields.
inline std::string_view zip64_field(ByteReader fields) {
    while (fields.rest().size() >= 4) {
        const auto id = fields.number<uint16_t>();
        const std::string_view body = fields.take(fields.number<uint16_t>());
        if (id == 1) return body;
    }
    return {};
}

// Each entry's bytes by its name. `verifies` reads them all.
inline std::map<std::string_view, std::string_view> zip_entries(const MappedFile& file,
                                                                bool verifies = false) {
    const ZipDirectory directory = find_zip_directory(file);
    if (directory.entries > kMaxZipEntries)
        refuse("{} holds more than {} files. Is it the right file?", file.path(), kMaxZipEntries);
    std::map<std::string_view, std::string_view> entries;
    ByteReader reader(file, directory.offset);
    for (uint64_t entry = 0; entry < directory.entries; ++entry) {
        const std::string_view header = reader.take(46);
        reader.require(header.starts_with("PK\1\2"));
        const std::string_view name = reader.take(value_at<uint16_t>(header, 28));
        ByteReader wide(file, zip64_field({file, reader.take(value_at<uint16_t>(header, 30))}));
        reader.take(value_at<uint16_t>(header, 32));  // its comment
        if (value_at<uint16_t>(header, 10) != 0) {
            refuse("{} is a compressed zip archive. Unpack it, or save the model again as safetensors.",
                   file.path());
        }
        // A field that is all ones has its value in the ZIP64 field, in the order in which we ask.
        const auto field = [&](size_t at) -> uint64_t {
            const auto value = value_at<uint32_t>(header, at);
            return value == UINT32_MAX ? wide.number<uint64_t>() : value;
        };
        const uint64_t size = field(24), compressed_size = field(20), offset = field(42);
        ByteReader local(file, offset);
        const std::string_view local_header = local.take(30);
        local.require(local_header.starts_with("PK\3\4") && size == compressed_size);
        local.take(value_at<uint16_t>(local_header, 26) + value_at<uint16_t>(local_header, 28));
        entries[name] = local.take(size);
        // torch can be told to write no checksums.
        if (const auto crc = value_at<uint32_t>(header, 16);
            verifies && crc != 0 && crc != crc32_of(entries[name]))
            refuse("{} is damaged: its entry {:.200} fails its checksum. Get the file again.", file.path(),
                   name);
    }
    return entries;
}

}  // namespace llmc
