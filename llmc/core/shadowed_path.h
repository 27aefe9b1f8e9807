// Words such as "gpt2" and "chatml" mean the same in every folder, so that a command does too.
#pragma once

#include <string>
#include <system_error>

#include "llmc/core/console.h"
#include "llmc/core/files.h"

namespace llmc {

// `word` is the value of `flag`, and has a `meaning` of its own.
inline void warn_of_shadowed_path(const char* flag, const std::string& word, const char* meaning) {
    std::error_code ignored;
    if (!fs::exists(word, ignored)) return;
    warn_once(fmt::format("{0} {1} means {2}, not the {3} of that name here. For that, write {0} ./{1}", flag,
                          word, meaning, fs::is_directory(word, ignored) ? "folder" : "file"));
}

}  // namespace llmc
