// The CRC-32 of gzip and zip, here because zlib is optional.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace llmc {

// [n][byte]: what that byte adds when n more bytes follow it. Eight tables take eight bytes in one turn.
inline constexpr auto kCrc32Tables = [] {
    std::array<std::array<uint32_t, 256>, 8> tables{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
        uint32_t crc = byte;
        for (auto& table : tables) {
            for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0xedb88320U);
            table[byte] = crc;
        }
    }
    return tables;
}();

inline uint32_t crc32_of(std::string_view bytes) {
    uint32_t crc = ~0U;
    for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
        uint64_t word = 0;
        std::memcpy(&word, bytes.data(), 8);
        word ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; ++i) crc ^= kCrc32Tables[7 - i][(word >> (8 * i)) & 0xff];
    }
    for (const char byte : bytes)
        crc = (crc >> 8) ^ kCrc32Tables[0][(crc ^ static_cast<uint8_t>(byte)) & 0xff];
    return ~crc;
}

}  // namespace llmc
