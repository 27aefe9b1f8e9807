// KEEP_%08d: a file beside a checkpoint that lists the runs that need it. Rotation spares such a checkpoint.
#pragma once

#include <fcntl.h>
#include <sys/file.h>

#include <cstdint>
#include <string>

#include "llmc/core/run_files.h"

namespace llmc {

// Held while a KEEP file is written, and from the look for one until the checkpoint is deleted. On a file
// system without locks, it does nothing.
inline Descriptor lock_model_file(const fs::path& model) {
    Descriptor file(::open(model.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (file) ::flock(file.get(), LOCK_EX);
    return file;
}

inline bool is_kept(const fs::path& folder, int64_t step) {
    std::error_code ignored;
    return fs::exists(folder / keep_name(step), ignored);
}

// Returns whether `run` is new to the list.
inline bool add_to_keep_file(const fs::path& path, const fs::path& run) {
    const std::string text =
        fs::exists(path) ? read_file(path)
                         : "While this file is here, its step is not deleted. These runs need that model:\n";
    const std::string line = run.string() + "\n";
    if (("\n" + text).find("\n" + line) != std::string::npos) return false;
    write_file(path, text + line);
    return true;
}

}  // namespace llmc
