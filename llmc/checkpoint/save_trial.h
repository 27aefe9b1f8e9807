// Finds out before a run's first step whether its checkpoints can be written.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "llmc/comm/job.h"
#include "llmc/core/files.h"
#include "llmc/core/platform.h"

namespace llmc {

// Nothing if the file system does not say.
inline std::optional<int64_t> free_disk_bytes(const fs::path& folder) {
    std::error_code error;
    const fs::space_info space = fs::space(folder, error);
    if (error || space.capacity == 0) return std::nullopt;
    return static_cast<int64_t>(std::min<uintmax_t>(space.available, INT64_MAX));
}

// Holds the room for a file without writing it, which meets permissions, quotas, size limits and a full disk
// as the real one would. It has the temporary name of an AtomicFile, and is deleted with this object.
class TrialFile {
public:
    TrialFile(const fs::path& path, int64_t bytes)
        : path_(fmt::format("{}.{}.tmp", path.string(), ::getpid())) {
        const Descriptor file(::open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
        const int error = file ? allocate(file, bytes) : errno;
        if (error == 0) return;
        ::unlink(path_.c_str());
        refuse(
            "the run could not be saved: {} needs {}, and trying it gave: {}. Make room, raise the limit, or "
            "choose another folder with -o.",
            path, format_mib(bytes), std::generic_category().message(error));
    }
    TrialFile(const TrialFile&) = delete;
    TrialFile& operator=(const TrialFile&) = delete;
    ~TrialFile() { ::unlink(path_.c_str()); }

    const fs::path& path() const { return path_; }

private:
    // Returns the error number, or 0.
    int allocate(const Descriptor& file, int64_t bytes) const {
        const auto is_lack_of_room = [] { return errno == ENOSPC || errno == EDQUOT || errno == EFBIG; };
        if (platform::allocate_on_disk(file.get(), bytes)) return 0;
        if (is_lack_of_room()) return errno;
        // Not every file system can allocate ahead.
        if (free_disk_bytes(path_.parent_path()).value_or(bytes) < bytes) return ENOSPC;
        return ::ftruncate(file.get(), bytes) != 0 && is_lack_of_room() ? errno : 0;
    }

    fs::path path_;
};

// Each rank allocates its state file, and rank 0 also the model's, all at once. Returns their total size on
// rank 0.
inline int64_t try_allocating(Job& job, const fs::path& state_path, int64_t state_bytes,
                              const fs::path& model_path, int64_t model_bytes) {
    const TrialFile state(state_path, state_bytes);
    std::optional<TrialFile> model;
    if (job.is_leader()) model.emplace(model_path, model_bytes);
    const std::vector<std::string> names = job.gather("the trial of a save", state.path().filename());
    const fs::path folder = state_path.parent_path();
    int64_t bytes = model_bytes;
    for (int rank = 0; job.is_leader() && rank < job.ranks(); ++rank) {
        if (!fs::exists(folder / names[rank])) {
            refuse("-o {} is another folder on rank {} than on rank 0. Choose one that all ranks share.",
                   folder, rank);
        }
        bytes += static_cast<int64_t>(fs::file_size(folder / names[rank]));
    }
    job.barrier("the trial of a save");
    return bytes;
}

// Holds address space, which `ulimit -v` limits, and no memory.
inline std::shared_ptr<void> hold_address_space(int64_t bytes) {
    platform::trim_heap();  // Loading a checkpoint leaves freed buffers there, which the limit counts too.
    void* start = ::mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        refuse(
            "the run could not be saved: that takes {} more address space, which `ulimit -v` does not leave. "
            "Raise the limit, or choose a smaller model.",
            format_mib(bytes));
    }
    return {start, [bytes](void* address) { ::munmap(address, bytes); }};
}

// Only a warning, since the user may move checkpoints away as they come.
inline void warn_of_too_many(int64_t checkpoints, int64_t bytes_each, const fs::path& folder,
                             int64_t free_bytes) {
    if (checkpoints <= std::max<int64_t>(free_bytes / bytes_each, 1)) return;
    warn(
        "the run keeps {} checkpoints of {}, and {} has room for {}, so its last step will not be saved. "
        "Keep fewer with -nk, or raise -n.",
        checkpoints, format_mib(bytes_each), folder, free_bytes / bytes_each);
}

}  // namespace llmc
