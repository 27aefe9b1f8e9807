// The paths that a glob matches, and notes on the parts of it that match less than they seem to.
#pragma once

#include <glob.h>
#include <unistd.h>

#include <string>
#include <string_view>
#include <vector>

#include "llmc/core/files.h"
#include "llmc/core/notice.h"

namespace llmc {

// A glob that matches only `text` itself.
inline std::string glob_escaped(std::string_view text) {
    std::string escaped;
    for (const char letter : text) {
        if (std::string_view("\\*?[]{}").find(letter) != std::string_view::npos ||
            (letter == '~' && escaped.empty()))
            escaped += '\\';
        escaped += letter;
    }
    return escaped;
}

// The folders that a pattern starts with are taken literally as far as they exist, as in "dir [x]/*.txt".
inline size_t literal_length(const std::string& pattern) {
    std::error_code ignored;
    size_t end = pattern.rfind('/');
    while (end != std::string::npos && end > 0 && !fs::is_directory(pattern.substr(0, end), ignored))
        end = pattern.rfind('/', end - 1);
    return end == std::string::npos ? 0 : end;
}

inline std::vector<fs::path> expand_glob(std::string pattern) {
    const size_t literal = literal_length(pattern);
    pattern.replace(0, literal, glob_escaped(pattern.substr(0, literal)));
    glob_t found{};
    // NOLINTNEXTLINE(concurrency-mt-unsafe): only called while inputs are opened
    const bool any = ::glob(pattern.c_str(), GLOB_NOSORT | GLOB_TILDE | GLOB_BRACE, nullptr, &found) == 0;
    std::vector<fs::path> paths;
    if (any) paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
    ::globfree(&found);
    return paths;
}

// The pattern once for each name in its first braces. glob() does not tell which of them it found.
inline std::vector<std::string> brace_alternatives(const std::string& pattern) {
    std::vector<std::string> patterns;
    size_t open = 0, start = 0;
    int depth = 0;
    for (size_t at = literal_length(pattern); at < pattern.size(); ++at) {
        const char letter = pattern[at];
        if (letter == '\\') ++at;
        if (letter == '{' && depth++ == 0) {
            open = at;
            start = at + 1;
        }
        if (depth == 1 && (letter == ',' || letter == '}')) {
            patterns.push_back(pattern.substr(0, open) + pattern.substr(start, at - start));
            start = at + 1;
        }
        if (letter != '}' || depth == 0 || --depth > 0) continue;
        for (std::string& alternative : patterns) alternative += pattern.substr(start);
        return patterns;
    }
    return {};
}

inline void note_unmatched_alternatives(const std::string& pattern, const Notice& notice) {
    for (const std::string& alternative : brace_alternatives(pattern)) {
        if (expand_glob(alternative).empty()) {
            notice(fmt::format("note: no file matches {}, which the braces name.", fs::path(alternative)));
        } else {
            note_unmatched_alternatives(alternative, notice);
        }
    }
}

// A last "**" loses nothing, since the folders that it matches are read whole.
inline bool seems_recursive(const std::string& pattern) {
    return pattern.find("**/", literal_length(pattern)) != std::string::npos;
}

constexpr const char* kOneLevel =
    "** matches one level of folders, as * does. Name the folder to read all levels, or write {,*/,*/*/} in "
    "place of **/ for the first three.";

// glob() passes over them.
inline void note_closed_folders(const std::string& pattern, const Notice& notice) {
    for (size_t end = literal_length(pattern); (end = pattern.find('/', end + 1)) != std::string::npos;) {
        for (const fs::path& folder : expand_glob(pattern.substr(0, end))) {
            std::error_code ignored;
            if (!fs::is_directory(folder, ignored) || ::access(folder.c_str(), R_OK | X_OK) == 0) continue;
            notice(fmt::format(
                "note: any files in {} are left out, because it cannot be read. Check its permissions.",
                folder));
        }
    }
}

inline void note_gaps_of_glob(const std::string& pattern, const Notice& notice) {
    note_closed_folders(pattern, notice);
    if (!seems_recursive(pattern) && brace_alternatives(pattern).empty()) return;
    std::error_code ignored;
    if (fs::exists(pattern, ignored) || expand_glob(pattern).empty()) return;
    if (seems_recursive(pattern))
        notice(
            fmt::format("note: {} leaves out any files at other depths: {}", fs::path(pattern), kOneLevel));
    note_unmatched_alternatives(pattern, notice);
}

}  // namespace llmc
