// The rule on what a command may overwrite or delete.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "llmc/core/console.h"
#include "llmc/core/files.h"
#include "llmc/core/run_files.h"

namespace llmc {

// "new/../model" leads nowhere until "new" is made, and so would pass for a free name.
inline fs::path without_missing_detours(const fs::path& path) {
    fs::path result;
    std::error_code ignored;
    for (const fs::path& part : path) {
        const bool is_missing = !result.empty() && !fs::exists(fs::symlink_status(result, ignored));
        if (is_missing && part == ".") continue;
        result = is_missing && part == ".." ? result.parent_path() : result / part;
    }
    return result.empty() ? "." : result;
}

// Refuses an -o that means another place than the local path that it spells, where the result would be lost.
inline void require_local_output(const std::string& output) {
    if (output == "-") refuse("-o - is refused: this command cannot write to standard output. Name a path.");
    const std::string first = output.substr(0, output.find('/'));
    std::error_code ignored;
    if (fs::exists(first, ignored)) return;  // an earlier run may be in there
    if (first == "~")
        refuse("-o {} would make a folder named ~, as the shell did not expand it. Write $HOME for ~.",
               output);
    if (first.starts_with("hf:") || (first.ends_with(':') && output.starts_with(first + "//")))
        refuse("-o {} is an address, and nothing is uploaded. Name a local path, and copy it there.", output);
}

inline void resolve_local_output(std::string& output) {
    require_local_output(output);
    if (std::ranges::count(fs::path(output), fs::path("..")) > 0) output = without_missing_detours(output);
}

// Before its work starts, a command calls `check` on every file that it will write or delete.
class OverwriteRule {
public:
    // `inputs` are the files and folders that the command reads, or "-". `replace` is its --replace flag.
    OverwriteRule(const std::vector<fs::path>& inputs, bool replace) : replace_(replace) {
        // By device and inode, so that a link or another spelling of the path is the same file.
        for (const fs::path& input : inputs) {
            struct stat status {};
            if ((input == "-" ? ::fstat(STDIN_FILENO, &status) : ::stat(input.c_str(), &status)) == 0)
                inputs_.emplace(status.st_dev, status.st_ino);
        }
    }

    // For a folder that is written into.
    void check_not_input(const fs::path& path) const {
        struct stat status {};
        if (::stat(path.c_str(), &status) == 0 && inputs_.contains({status.st_dev, status.st_ino}))
            refuse("{} is both an input and an output of this command. Choose another -o.", path);
    }

    // An input, a folder or a device is always refused. Unless the caller has recognized it as
    // `earlier_output` of the same command, so is a run's file, and any other that is not empty needs
    // --replace.
    void check(const fs::path& path, bool earlier_output = false) const {
        struct stat status {};
        if (::lstat(path.c_str(), &status) != 0) return;
        check_not_input(path);
        require_regular_or_absent(path);
        if (!earlier_output && is_written_by_run(fs::absolute(path)))
            refuse("{} belongs to the training run in that folder. Choose another -o.", path);
        if (!earlier_output && !replace_ && status.st_size > 0)
            refuse("{} already exists, and would be lost. Choose another -o, move it away, or add --replace.",
                   path);
        if (S_ISLNK(status.st_mode))
            warn_once(fmt::format("the output takes the place of the link {}, and {} stays as it is.", path,
                                  fs::read_symlink(path)));
    }

private:
    std::set<std::pair<dev_t, ino_t>> inputs_;
    bool replace_;
};

}  // namespace llmc
