// Folders that are made for a command's output, and go again if nothing comes to be in them.
#pragma once

#include <unistd.h>

#include <list>
#include <system_error>

#include "llmc/core/files.h"
#include "llmc/core/leftover.h"
#include "llmc/core/links.h"

namespace llmc {

class NewFolders {
public:
    // Takes note of the parts of `path` that do not exist yet. The caller makes them.
    explicit NewFolders(fs::path path) {
        std::error_code ignored;
        for (; path.has_relative_path() && !exists(symlink_status(path, ignored)); path = path.parent_path())
            folders_.push_front(path / "");
        for (const fs::path& folder : folders_) leftovers_.emplace_back(folder);
    }
    NewFolders(NewFolders&&) = default;
    NewFolders& operator=(NewFolders&&) = default;
    ~NewFolders() {
        for (; !folders_.empty(); folders_.pop_back()) ::rmdir(folders_.back().c_str());
    }

private:
    std::list<fs::path> folders_;  // the outermost first
    std::list<Leftover> leftovers_;
};

[[nodiscard]] inline NewFolders create_output_folder(const fs::path& folder) {
    refuse_dangling_folder(folder);
    NewFolders created(folder);
    std::error_code error;
    fs::create_directories(folder, error);
    if (error) refuse("cannot create {}: {}. Choose another -o.", folder, error.message());
    return created;
}

[[nodiscard]] inline NewFolders create_folder_for(const fs::path& file) {
    return create_output_folder(fs::absolute(file).parent_path());
}

}  // namespace llmc
