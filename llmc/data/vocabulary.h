// What defines a tokenizer, whichever file it came from.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/data/bpe.h"

namespace llmc {

constexpr std::string_view kEndTokenText = "<|endoftext|>";
constexpr int32_t kMaxVocabSize = 1 << 22;

struct Vocabulary {
    std::vector<std::string> tokens;  // the bytes of each id
    std::vector<Merge> merges;        // by rank
    int32_t end_token = kNoToken;
    bool by_character = false;  // a token for each Unicode character, in place of byte-level BPE

    int32_t size() const { return static_cast<int32_t>(tokens.size()); }

    // The id of each single byte, or kNoToken.
    std::array<int32_t, 256> byte_tokens() const {
        std::array<int32_t, 256> ids{};
        ids.fill(kNoToken);
        for (int32_t id = size() - 1; id >= 0; --id) {
            if (tokens[id].size() == 1) ids[static_cast<uint8_t>(tokens[id][0])] = id;
        }
        return ids;
    }
};

}  // namespace llmc
