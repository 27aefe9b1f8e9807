// The small file beside a shard that says which tokenizer made it.
// The shard itself stays in llm.c's or Megatron-LM's format.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "llmc/core/crc32.h"
#include "llmc/core/json.h"
#include "llmc/tokenizer/tokenizer_files.h"

namespace llmc {

struct ShardRecord {
    TokenizerId tokenizer;
    fs::path tokenizer_file;  // in the shard's folder
    int64_t tokens = 0;
    uint32_t text_checksum = 0;  // the sum of `text_checksum_of` over the inputs below the shard's folder
    std::string written_as;      // the shard's name then; empty in older records
    bool appends_eod = false;
};

constexpr size_t kCheckedTextBytes = 64 * kMiB;

// Tells a text that was only copied, and so has a newer time, from one that was changed.
inline uint32_t text_checksum_of(const fs::path& path) {
    const MappedFile file(path);
    uint32_t crc = 0;
    for (size_t at = 0; at < std::min<size_t>(file.bytes().size(), kCheckedTextBytes); at += kMiB) {
        const std::string_view part = file.bytes().substr(at, kMiB);
        crc = crc32_of(part, crc);
        MappedFile::release(part);
    }
    return crc + static_cast<uint32_t>(file.bytes().size());
}

inline fs::path record_path(const fs::path& shard) { return shard.string() + ".meta"; }

inline void write_shard_record(const fs::path& shard, const ShardRecord& record) {
    Json object;
    object["tokenizer"] = record.tokenizer.name;
    object["fingerprint"] = record.tokenizer.fingerprint;
    object["tokenizer_file"] = escape_invalid_utf8(record.tokenizer_file.filename().string());
    object["written_as"] = escape_invalid_utf8(shard.filename().string());
    object["tokens"] = record.tokens;
    if (record.text_checksum != 0) object["text_checksum"] = record.text_checksum;
    if (record.appends_eod) object["append_eod"] = true;
    write_file(record_path(shard), json_text(object) + "\n");
}

// Nothing if there is no record.
inline std::optional<ShardRecord> read_shard_record(const fs::path& shard) {
    const fs::path path = record_path(shard);
    if (!exists_or_warn_of_link(path)) return std::nullopt;
    try {
        const Json json = read_json_file(path);
        const JsonView object(json, in_quotes(path));
        const fs::path tokenizer_file = unescape_invalid_utf8(object["tokenizer_file"].text());
        return ShardRecord{
            {object["tokenizer"].text(), object["fingerprint"].text()},
            shard.parent_path() / tokenizer_file.filename(),
            object["tokens"].integer(0, int64_t{1} << 60),
            static_cast<uint32_t>(object.has("text_checksum") ? object["text_checksum"].integer(0, UINT32_MAX)
                                                              : 0),
            object.has("written_as") ? unescape_invalid_utf8(object["written_as"].text()) : "",
            object.has("append_eod") && object["append_eod"].boolean()};
    } catch (const Error& error) {
        refuse("{} Or delete that file: it only says which tokenizer made the shard.", error.what());
    }
}

// Also nothing if another tool has since written a shard of another size there.
inline std::optional<ShardRecord> read_shard_record(const fs::path& shard, int64_t tokens) {
    const std::optional<ShardRecord> record = read_shard_record(shard);
    return record && record->tokens == tokens ? record : std::nullopt;
}

// The same, or for a link without a record, that of its target.
inline std::optional<ShardRecord> find_shard_record(const fs::path& shard, int64_t tokens) {
    std::error_code ignored;
    const bool is_bare_link = fs::is_symlink(shard, ignored) && !fs::exists(record_path(shard), ignored);
    return read_shard_record(is_bare_link ? fs::canonical(shard, ignored) : shard, tokens);
}

}  // namespace llmc
