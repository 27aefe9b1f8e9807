// Building short strings for messages.
#pragma once

#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <sstream>
#include <string>

namespace llmc {

// Joins anything that can be streamed: concat("layer ", 3).
template <class... Parts>
std::string concat(const Parts&... parts) {
    std::ostringstream text;
    (text << ... << parts);
    return text.str();
}

// printf into a string.
[[gnu::format(printf, 1, 2)]] inline std::string format(const char* pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    const int length = std::vsnprintf(nullptr, 0, pattern, arguments);
    va_end(arguments);
    std::string text(static_cast<size_t>(length), '\0');
    va_start(arguments, pattern);
    std::vsnprintf(text.data(), text.size() + 1, pattern, arguments);
    va_end(arguments);
    return text;
}

constexpr int64_t kMiB = int64_t{1} << 20;

inline std::string format_mib(int64_t bytes) { return concat((bytes + kMiB - 1) / kMiB, " MiB"); }

}  // namespace llmc
