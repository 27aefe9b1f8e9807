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

constexpr const char* kKeepFileHeading =
    "While this file is here, its step is not deleted. These runs need that model:\n";

// Each run is a line with its absolute path. The user's own file may hold anything.
inline bool keep_file_lists_runs(const fs::path& path) {
    return fs::is_regular_file(path) && ("\n" + read_file(path)).find("\n/") != std::string::npos;
}

// For a step that its own run wants. Returns whether the file is new.
inline bool keep_step(const fs::path& folder, int64_t step, const std::string& reason) {
    if (is_kept(folder, step)) return false;
    write_file(folder / keep_name(step), fmt::format("{}\n{}", reason, kKeepFileHeading));
    return true;
}

// Returns whether `run` is new to the list.
inline bool add_to_keep_file(const fs::path& path, const fs::path& run) {
    const std::string text = fs::exists(path) ? read_file(path) : kKeepFileHeading;
    const std::string line = run.string() + "\n";
    if (("\n" + text).find("\n" + line) != std::string::npos) return false;
    write_file(path, text + (text.empty() || text.ends_with('\n') ? "" : "\n") + line);
    return true;
}

}  // namespace llmc
