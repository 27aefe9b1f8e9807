// How library code tells the user what it is doing, without deciding who prints.
#pragma once

#include <functional>
#include <string>

namespace llmc {

// Takes a line without its newline.
using Notice = std::function<void(const std::string&)>;

inline void ignore_notice(const std::string& /*line*/) {}

}  // namespace llmc
