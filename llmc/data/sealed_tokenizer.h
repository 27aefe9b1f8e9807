// The checksum in PREFIX_tokenizer.json, which tells whether the user has edited any part of it. It is a key
// of "model", where Hugging Face's libraries allow keys that they do not know.
#pragma once

#include <string>
#include <string_view>

#include "llmc/core/crc32.h"
#include "llmc/core/format.h"

namespace llmc {

constexpr std::string_view kSealKey = R"("llmc_checksum":)";

// `json` is from `to_tokenizer_json`.
inline std::string with_seal(std::string json) {
    constexpr std::string_view kModel = R"("model":{)";
    if (const size_t model = json.find(kModel); model != json.npos)
        json.insert(model + kModel.size(), fmt::format(R"({}"{:08x}",)", kSealKey, crc32_of(json)));
    return json;
}

inline std::string without_seal(std::string_view text) {
    std::string json(text);
    // A token may have the key's name, but its value is a number.
    const size_t seal = json.find(fmt::format(R"({}")", kSealKey));
    if (const size_t comma = json.find(',', seal); comma != json.npos) json.erase(seal, comma + 1 - seal);
    return json;
}

}  // namespace llmc
