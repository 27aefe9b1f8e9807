// A large file that is read a part at a time.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "llmc/core/files.h"

namespace llmc {

// `ulimit -v` counts a mapping as it does memory, so under that limit only the part in use is mapped. Without
// one the whole file is, which takes no descriptor: a checkpoint may have more files than `ulimit -n` allows.
// Either way it can still be read once it has been deleted.
class FileParts {
public:
    explicit FileParts(const MappedFile& whole)
        : path_(whole.path()), whole_(whole), size_(std::ssize(whole.bytes())) {}
    explicit FileParts(fs::path path) : path_(std::move(path)) {
        struct stat status {};
        Descriptor file = open_regular_file(path_, status);
        size_ = status.st_size;
        if (platform::address_space_limit()) {
            file_ = std::make_shared<Descriptor>(std::move(file));
        } else {
            whole_.emplace(path_, file, 0, size_);
        }
    }

    const fs::path& path() const { return path_; }
    int64_t size() const { return size_; }

    MappedFile map(int64_t first, int64_t count) const {
        assert(first >= 0 && count >= 0 && first + count <= size_);
        return whole_ ? MappedFile(*whole_, first, count) : MappedFile(path_, *file_, first, count);
    }

    // Enough for a fixed header, or to tell what kind of file it is.
    MappedFile start() const { return map(0, std::min<int64_t>(size_, 4096)); }

private:
    fs::path path_;
    std::optional<MappedFile> whole_;
    std::shared_ptr<Descriptor> file_;
    int64_t size_ = 0;
};

}  // namespace llmc
