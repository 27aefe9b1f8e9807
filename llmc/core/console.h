// Lines for the user. Each appears at once, also in a pipe or a batch job's file.
#pragma once

#include <cstdio>
#include <string>

#include "llmc/core/text.h"

namespace llmc {

inline void print_to(std::FILE* stream, const std::string& text) {
    std::fwrite(text.data(), 1, text.size(), stream);
    std::fflush(stream);
}

template <class... Parts>
void say(const Parts&... parts) {
    print_to(stdout, concat(parts..., "\n"));
}

template <class... Parts>
void warn(const Parts&... parts) {
    print_to(stderr, concat("warning: ", parts..., "\n"));
}

}  // namespace llmc
