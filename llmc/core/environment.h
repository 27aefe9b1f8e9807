// What the process's environment says.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "llmc/core/files.h"

namespace llmc {

// Empty if it is not set.
inline std::string environment(const char* name) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): the program sets none
    return value == nullptr ? "" : value;
}

// For a path that no shell has expanded, as in quotes or in a file of settings.
inline std::string with_home_folder(const std::string& path) {
    const std::string home = environment("HOME");
    std::error_code ignored;
    return path.starts_with("~/") && !home.empty() && !fs::exists("~", ignored) ? home + path.substr(1)
                                                                                : path;
}

// Where the user's programs keep their caches; empty for a user with no home.
inline fs::path user_cache_folder() {
    if (fs::path folder = environment("XDG_CACHE_HOME"); !folder.empty()) return folder;
    const fs::path home = environment("HOME");
    return home.empty() ? home : home / ".cache";
}

inline bool make_writable_folder(const fs::path& folder) {
    std::error_code error;
    fs::create_directories(folder, error);
    errno = error.value();
    return !error && ::access(folder.c_str(), W_OK | X_OK) == 0;
}

// Holds downloads and tokenized text. Anything in it can be deleted.
inline fs::path cache_folder() {
    if (fs::path chosen = environment("LLMC_CACHE"); !chosen.empty()) return chosen;
    const fs::path shared = user_cache_folder();
    if (!shared.empty() && make_writable_folder(shared / "llmcpp")) return shared / "llmcpp";
    // Containers often run as a user with no home to write to.
    const std::string temporary = environment("TMPDIR");
    fs::path folder = fs::path(temporary.empty() ? "/tmp" : temporary) / fmt::format("llmcpp-{}", ::getuid());
    ::mkdir(folder.c_str(), 0700);
    struct stat status {};
    if (::lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != ::getuid()) {
        refuse("there is no folder to keep a cache in. Set LLMC_CACHE to a writable one.");
    }
    return folder;
}

}  // namespace llmc
