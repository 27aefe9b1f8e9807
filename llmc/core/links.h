// Links that lead nowhere, which look like files that were never there.
#pragma once

#include <string>
#include <system_error>

#include "llmc/core/console.h"
#include "llmc/core/files.h"

namespace llmc {

// Empty unless `path` is such a link.
inline std::string link_fault(fs::path path) {
    if (!path.has_filename()) path = path.parent_path();
    std::error_code ignored;
    if (fs::exists(path, ignored) || !fs::is_symlink(path, ignored)) return {};
    return fmt::format("{} is a link to {}, which cannot be found. Restore that, or delete the link.", path,
                       fs::read_symlink(path, ignored));
}

// Making a folder at or below such a link fails with "File exists".
inline void refuse_dangling_folder(fs::path folder) {
    for (; folder.has_relative_path(); folder = folder.parent_path()) {
        if (const std::string fault = link_fault(folder); !fault.empty()) refuse("{}", fault);
    }
}

// For a file that may be absent.
inline bool exists_or_warn_of_link(const fs::path& path) {
    if (const std::string fault = link_fault(path); !fault.empty()) warn_once(fault);
    std::error_code ignored;
    return fs::exists(path, ignored);
}

}  // namespace llmc
