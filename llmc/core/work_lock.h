// Lets one process at a time produce a file, while the others wait for its result.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <optional>

#include "llmc/core/environment.h"
#include "llmc/core/files.h"
#include "llmc/core/links.h"
#include "llmc/core/notice.h"

namespace llmc {

// The system releases it if the process dies. Also makes the folder of `result`.
class WorkLock {
public:
    WorkLock(const fs::path& result, const Notice& notice)
        : path_(result.parent_path() / fmt::format(".{}.lock", result.filename().string())) {
        const fs::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
        refuse_dangling_folder(folder);
        // A holder removes the file as it leaves, so a waiter may have locked one that no longer has a name.
        struct stat status {};
        while (status.st_nlink == 0) {
            file_ = Descriptor(make_writable_folder(folder)
                                   ? ::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)
                                   : -1);
            if (!file_) refuse("cannot write in {}: {}. Choose a writable folder.", folder, last_os_error());
            if (::flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
                notice("waiting for another process that is writing " + result.string());
            }
            // On a file system that has no locks, go on without.
            while (::flock(file_.get(), LOCK_EX) != 0 && errno == EINTR) {
            }
            ::fstat(file_.get(), &status);
        }
        // Ours are empty, also one that a killed process left. Any other is the user's, and stays.
        if (status.st_size == 0) leftover_.emplace(path_);
    }
    WorkLock(const WorkLock&) = delete;
    WorkLock& operator=(const WorkLock&) = delete;
    ~WorkLock() {
        if (!leftover_) return;
        const Leftover::Delay delay;  // once the name is free, it may be another holder's
        leftover_.reset();
        ::unlink(path_.c_str());
    }

private:
    fs::path path_;
    Descriptor file_;
    std::optional<Leftover> leftover_;
};

}  // namespace llmc
