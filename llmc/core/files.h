// Reading a file through memory, and writing one so that it is either whole or absent.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "llmc/core/error.h"
#include "llmc/core/leftover.h"
#include "llmc/core/platform.h"

namespace llmc {

namespace fs = std::filesystem;

inline std::string last_os_error() { return std::generic_category().message(errno); }

// Owns a file descriptor.
class Descriptor {
public:
    explicit Descriptor(int number = -1) : number_(number) {}
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    Descriptor& operator=(Descriptor&& other) noexcept {
        std::swap(number_, other.number_);
        return *this;
    }
    ~Descriptor() {
        if (number_ >= 0) ::close(number_);
    }
    explicit operator bool() const { return number_ >= 0; }
    int get() const { return number_; }

private:
    int number_;
};

inline bool is_open_as(int descriptor, const struct stat& file) {
    struct stat own {};
    return ::fstat(descriptor, &own) == 0 && own.st_dev == file.st_dev && own.st_ino == file.st_ino;
}

// Whether `path` still leads to `file`. Of one that could not be opened, only whether it leads anywhere.
inline bool is_open_at(const Descriptor& file, const fs::path& path) {
    struct stat named {};
    return ::stat(path.c_str(), &named) == 0 && (!file || is_open_as(file.get(), named));
}

// For reading.
inline Descriptor open_regular_file(const fs::path& path, struct stat& status) {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (!file || ::fstat(file.get(), &status) != 0)
        refuse("cannot read {}: {}. Check the path.", path, last_os_error());
    if (!S_ISREG(status.st_mode)) refuse("{} is not a regular file. Name a file.", path);
    return file;
}

// Calls `take` with each piece of the file, in order.
template <class Take>
void read_in_pieces(const fs::path& path, const Take& take) {
    struct stat status {};
    const Descriptor file = open_regular_file(path, status);
    std::string buffer(1 << 18, '\0');
    for (ssize_t count = 0; (count = ::read(file.get(), buffer.data(), buffer.size())) != 0;) {
        if (count < 0 && errno != EINTR) fail("cannot read {}: {}.", path, last_os_error());
        if (count > 0) take(std::string_view(buffer.data(), count));
    }
}

// A file, read-only. Copies share the mapping.
class MappedFile {
public:
    explicit MappedFile(fs::path path) : path_(std::move(path)) {
        struct stat status {};
        const Descriptor file = open_regular_file(path_, status);
        map(file, 0, status.st_size);
    }
    // These two hold only `count` bytes, from `first` on.
    MappedFile(fs::path path, const Descriptor& file, int64_t first, int64_t count) : path_(std::move(path)) {
        map(file, first, count);
    }
    MappedFile(const MappedFile& whole, int64_t first, int64_t count)
        : path_(whole.path_), data_(whole.data_, whole.data_.get() + first), size_(count) {}

    const fs::path& path() const { return path_; }
    std::string_view bytes() const { return {data_.get(), size_}; }

    // Takes a part of any file's `bytes` out of the process's resident memory. It can still be read.
    static void release(std::string_view part) {
        const size_t into_page = reinterpret_cast<uintptr_t>(part.data()) % ::sysconf(_SC_PAGESIZE);
        ::madvise(const_cast<char*>(part.data()) - into_page, into_page + part.size(), MADV_DONTNEED);
    }

private:
    void map(const Descriptor& file, int64_t first, int64_t count) {
        size_ = static_cast<size_t>(count);
        if (size_ == 0) return;
        const int64_t into_page = first % ::sysconf(_SC_PAGESIZE);
        const size_t length = into_page + size_;
        void* start = ::mmap(nullptr, length, PROT_READ, MAP_PRIVATE, file.get(), first - into_page);
        if (start == MAP_FAILED) fail("cannot map {} into memory: {}", path_, last_os_error());
        data_ = {static_cast<char*>(start) + into_page, [start, length](char*) { ::munmap(start, length); }};
    }

    fs::path path_;
    std::shared_ptr<char> data_;
    size_t size_ = 0;
};

inline std::string read_file(const fs::path& path) { return std::string(MappedFile(path).bytes()); }

// Makes the folder's list of names survive a power loss. Some file systems cannot, which is no error.
inline void sync_folder(const fs::path& folder) {
    const Descriptor handle(
        ::open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (handle) platform::sync_to_disk(handle.get());
}

inline bool is_standard_stream(const struct stat& file) {
    return is_open_as(STDIN_FILENO, file) || is_open_as(STDOUT_FILENO, file) ||
           is_open_as(STDERR_FILENO, file);
}

// Renaming a file onto a device, such as /dev/null, would destroy the device. Likewise the link /dev/stdout,
// which leads to a regular file when output is redirected.
inline void require_regular_or_absent(const fs::path& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) return;
    if (!S_ISREG(status.st_mode)) {
        refuse("cannot write {}: it is {}. Name a regular file.", path,
               S_ISDIR(status.st_mode) ? "a folder" : "a device or a pipe");
    }
    if (fs::is_symlink(path) && is_standard_stream(status))
        refuse("cannot write {}: it is a link to a standard stream. Name a regular file.", path);
}

// A private file stays private when it is written again. Some file systems have no permissions.
inline void take_permissions(const fs::path& replacement, const fs::path& replaced) {
    std::error_code ignored;
    if (const fs::file_status status = fs::status(replaced, ignored); fs::is_regular_file(status))
        fs::permissions(replacement, status.permissions() & fs::perms::all, ignored);
}

// Writes under a temporary name. `commit` syncs and renames; without it nothing is left behind.
class AtomicFile {
public:
    explicit AtomicFile(fs::path path)
        : path_(std::move(path)),
          temporary_(fmt::format("{}.{}.tmp", path_.string(), ::getpid())),
          leftover_(temporary_) {
        require_regular_or_absent(path_);
        file_ = Descriptor(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
        if (!file_) refuse("cannot create {}: {}. Choose a writable folder.", path_, last_os_error());
        take_permissions(temporary_, path_);
    }
    AtomicFile(const AtomicFile&) = delete;
    AtomicFile& operator=(const AtomicFile&) = delete;
    ~AtomicFile() {
        if (file_) ::unlink(temporary_.c_str());
    }

    void write(const void* data, size_t count) {
        write_at(end_, data, count);
        end_ += static_cast<int64_t>(count);
    }
    void write(std::string_view bytes) { write(bytes.data(), bytes.size()); }

    // Does not move the position at which `write` appends.
    void write_at(int64_t offset, const void* data, size_t count) {
        const auto* next = static_cast<const char*>(data);
        while (count > 0) {
            const ssize_t written = ::pwrite(file_.get(), next, count, offset);
            if (written < 0 && errno == EINTR) continue;
            if (written < 0) report_failure();
            next += written;
            offset += written;
            count -= static_cast<size_t>(written);
        }
    }

    void commit() {
        if (!platform::sync_to_disk(file_.get()) || ::rename(temporary_.c_str(), path_.c_str()) != 0)
            report_failure();
        file_ = Descriptor();
        sync_folder(path_.parent_path());
    }

private:
    [[noreturn]] void report_failure() const {
        fail("cannot write {}: {}. Check the folder and its free space.", path_, last_os_error());
    }

    fs::path path_;
    fs::path temporary_;
    Leftover leftover_;
    Descriptor file_;
    int64_t end_ = 0;
};

inline void write_file(const fs::path& path, std::string_view bytes) {
    AtomicFile file(path);
    file.write(bytes);
    file.commit();
}

}  // namespace llmc
