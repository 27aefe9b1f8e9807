// The calls that differ between Linux and macOS. Everything else uses only what both have.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#include <mach/mach.h>
#include <sys/attr.h>
#include <sys/sysctl.h>
#else
#include <dirent.h>
#include <malloc.h>
#include <sys/syscall.h>
#endif

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>

namespace llmc::platform {

inline std::string processor_name();
// The bytes that this process can take before the machine swaps or its container ends it.
inline int64_t available_memory();
// The bytes that `ulimit -v` counts.
inline int64_t address_space_in_use();
// The bytes that it allows, if it is set.
inline std::optional<int64_t> address_space_limit() {
    rlimit cap{};
    if (::getrlimit(RLIMIT_AS, &cap) != 0 || cap.rlim_cur == RLIM_INFINITY) return std::nullopt;
    return static_cast<int64_t>(std::min<rlim_t>(cap.rlim_cur, INT64_MAX));
}

// Three hints, which a system may ignore.
inline void prefer_huge_pages(void* memory, size_t bytes);
inline void limit_malloc_arenas(int count);
inline void trim_heap();

inline timespec modification_time(const struct stat& file);
inline timespec change_time(const struct stat& file);
// The clock that gives files those times, which may lag behind the exact one.
inline clockid_t file_clock();

// These two return false and set errno if they fail.
inline bool sync_to_disk(int file);
inline bool allocate_on_disk(int empty_file, int64_t bytes);

// Where an open file or folder is now. Empty if that is not known.
inline std::string path_of(int file);

// With system calls alone, so that a signal handler may call it.
inline void unlink_files_in(int folder);

// Both give a socket that never blocks and that no other program inherits, or -1.
inline int open_tcp_socket();
inline int accept_connection(int listener);

// The name under which dlopen looks for a library in the program's run path.
inline std::string in_run_path(const std::string& library);

#ifdef __APPLE__

constexpr bool kIsLinux = false;

inline std::string processor_name() {
    std::array<char, 256> name{};
    size_t size = name.size() - 1;
    return ::sysctlbyname("machdep.cpu.brand_string", name.data(), &size, nullptr, 0) == 0 ? name.data()
                                                                                           : "CPU";
}

// macOS keeps few pages free: it compresses idle programs' memory when another program asks. So all counts
// as available but what is wired or compressed already.
inline int64_t available_memory() {
    vm_statistics64_data_t pages{};
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    ::host_statistics64(::mach_host_self(), HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&pages), &count);
    return (::sysconf(_SC_PHYS_PAGES) - pages.wire_count - pages.compressor_page_count) *
           ::sysconf(_SC_PAGESIZE);
}

inline int64_t address_space_in_use() {
    mach_task_basic_info_data_t task{};
    mach_msg_type_number_t count = MACH_TASK_BASIC_INFO_COUNT;
    ::task_info(mach_task_self(), MACH_TASK_BASIC_INFO, reinterpret_cast<task_info_t>(&task), &count);
    return static_cast<int64_t>(task.virtual_size);
}

inline void prefer_huge_pages(void* /*memory*/, size_t /*bytes*/) {}
inline void limit_malloc_arenas(int /*count*/) {}
inline void trim_heap() {}

inline timespec modification_time(const struct stat& file) { return file.st_mtimespec; }
inline timespec change_time(const struct stat& file) { return file.st_ctimespec; }
inline clockid_t file_clock() { return CLOCK_REALTIME; }

// Here fsync leaves the data in the drive's cache, but it is all that some network file systems have.
inline bool sync_to_disk(int file) { return ::fcntl(file, F_FULLFSYNC) == 0 || ::fsync(file) == 0; }

inline bool allocate_on_disk(int empty_file, int64_t bytes) {
    fstore_t room{.fst_flags = F_ALLOCATEALL, .fst_posmode = F_PEOFPOSMODE, .fst_length = bytes};
    return ::fcntl(empty_file, F_PREALLOCATE, &room) == 0 && ::ftruncate(empty_file, bytes) == 0;
}

inline void unlink_files_in(int folder) {
    struct Entry {
        uint32_t length;
        attribute_set_t returned;
        attrreference_t name;
    };
    attrlist wanted{.bitmapcount = ATTR_BIT_MAP_COUNT, .commonattr = ATTR_CMN_RETURNED_ATTRS | ATTR_CMN_NAME};
    alignas(8) std::array<char, 4096> entries;
    ::lseek(folder, 0, SEEK_SET);
    for (int count = 0;
         (count = ::getattrlistbulk(folder, &wanted, entries.data(), entries.size(), 0)) > 0;) {
        for (size_t at = 0; count-- > 0;) {
            const auto* entry = reinterpret_cast<const Entry*>(&entries[at]);
            ::unlinkat(folder, reinterpret_cast<const char*>(&entry->name) + entry->name.attr_dataoffset, 0);
            at += entry->length;
        }
    }
}

inline int with_socket_flags(int socket) {
    if (socket < 0) return socket;
    ::fcntl(socket, F_SETFD, FD_CLOEXEC);
    ::fcntl(socket, F_SETFL, O_NONBLOCK);
    return socket;
}
inline int open_tcp_socket() { return with_socket_flags(::socket(AF_INET, SOCK_STREAM, 0)); }
inline int accept_connection(int listener) { return with_socket_flags(::accept(listener, nullptr, nullptr)); }

// A bare name would also be looked for in the current folder.
inline std::string in_run_path(const std::string& library) { return "@rpath/" + library; }

inline std::string path_of(int file) {
    std::array<char, PATH_MAX> path{};
    return ::fcntl(file, F_GETPATH, path.data()) == 0 ? path.data() : "";
}

#else

constexpr bool kIsLinux = true;

// The value on the first line of a file that starts with `key`.
inline std::optional<std::string> system_value(const char* path, std::string_view key) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
        const size_t start = line.find_first_not_of(" \t:", key.size());
        if (line.starts_with(key) && start != std::string::npos) return line.substr(start);
    }
    return std::nullopt;
}

// 0 if there is no such number.
inline int64_t system_number(const char* path, std::string_view key) {
    return std::strtoll(system_value(path, key).value_or("").c_str(), nullptr, 10);
}

inline std::string processor_name() { return system_value("/proc/cpuinfo", "model name").value_or("CPU"); }

inline int64_t available_memory() {
    int64_t bytes = system_number("/proc/meminfo", "MemAvailable") * 1024;
    if (bytes == 0) bytes = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
    const int64_t limit = system_number("/sys/fs/cgroup/memory.max", "");
    return limit > 0 ? std::min(bytes, limit - system_number("/sys/fs/cgroup/memory.stat", "anon ")) : bytes;
}

inline int64_t address_space_in_use() { return system_number("/proc/self/status", "VmSize") * 1024; }

inline void prefer_huge_pages(void* memory, size_t bytes) { ::madvise(memory, bytes, MADV_HUGEPAGE); }

inline void limit_malloc_arenas([[maybe_unused]] int count) {
#ifdef M_ARENA_MAX
    ::mallopt(M_ARENA_MAX, count);  // NOLINT(concurrency-mt-unsafe): called before the threads start
#endif
}

inline void trim_heap() {
#ifdef __GLIBC__
    ::malloc_trim(0);
#endif
}

inline timespec modification_time(const struct stat& file) { return file.st_mtim; }
inline timespec change_time(const struct stat& file) { return file.st_ctim; }
inline clockid_t file_clock() { return CLOCK_REALTIME_COARSE; }

inline bool sync_to_disk(int file) { return ::fsync(file) == 0; }
inline bool allocate_on_disk(int empty_file, int64_t bytes) {
    return ::fallocate(empty_file, 0, 0, bytes) == 0;
}

inline void unlink_files_in(int folder) {
    alignas(dirent64) std::array<char, 4096> entries;
    ::lseek(folder, 0, SEEK_SET);
    for (long size = 0; (size = ::syscall(SYS_getdents64, folder, &entries, entries.size())) > 0;) {
        for (long at = 0; at < size;) {
            const auto* entry = reinterpret_cast<const dirent64*>(&entries[at]);
            ::unlinkat(folder, entry->d_name, 0);
            at += entry->d_reclen;
        }
    }
}

inline int open_tcp_socket() { return ::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }
inline int accept_connection(int listener) {
    return ::accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

inline std::string in_run_path(const std::string& library) { return library; }

inline std::string path_of(int file) {
    std::array<char, PATH_MAX> path{};
    const std::string link = "/proc/self/fd/" + std::to_string(file);
    return ::readlink(link.c_str(), path.data(), path.size() - 1) > 0 ? path.data() : "";
}

#endif

}  // namespace llmc::platform
