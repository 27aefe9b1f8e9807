// A file or a pipe as a buffered stream of bytes.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "llmc/core/files.h"

namespace llmc {

// Each stage of decoding is a stream that reads from the one before.
class ByteStream {
public:
    ByteStream() = default;
    ByteStream(const ByteStream&) = delete;
    ByteStream& operator=(const ByteStream&) = delete;
    virtual ~ByteStream() = default;

    // All bytes at hand: at least `count`, unless the stream ends first. Valid until the next `peek`.
    std::string_view peek(size_t count) {
        // The memory that a very long line took is given back.
        if (used_ > 16 * kMiB) buffer_.substr(std::exchange(used_, 0)).swap(buffer_);
        if (buffer_.size() - used_ < count && !ended_) {
            buffer_.erase(0, std::exchange(used_, 0));
            buffer_.reserve(count + kBlockBytes);
            while (buffer_.size() < count && !ended_) ended_ = !produce(buffer_);
        }
        return std::string_view(buffer_).substr(used_);
    }
    void skip(size_t count) { used_ += count; }

protected:
    static constexpr size_t kBlockBytes = 1 << 16;

    // Appends any number of bytes. False at the end of the stream.
    virtual bool produce(std::string& bytes) = 0;

private:
    std::string buffer_;
    size_t used_ = 0;
    bool ended_ = false;
};

constexpr const char* kStandardInput = "-";

inline std::string input_name(const fs::path& path) {
    return path == kStandardInput ? "standard input" : in_quotes(path);
}

// How much of a file's start decides what kind of file it is.
constexpr size_t kSniffBytes = 4096;

class FileStream : public ByteStream {
public:
    // Adds what it reads to `bytes_read`.
    FileStream(fs::path path, int64_t& bytes_read)
        : path_(std::move(path)),
          file_(path_ == kStandardInput ? ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                        : ::open(path_.c_str(), O_RDONLY | O_CLOEXEC)),
          bytes_read_(bytes_read) {
        if (!file_) refuse("cannot read {}: {}. Check the path.", path_, last_os_error());
    }

private:
    bool produce(std::string& bytes) override {
        std::array<char, kBlockBytes> block;
        const ssize_t count = ::read(file_.get(), block.data(), block.size());
        if (count < 0 && errno == EINTR) return true;
        if (count < 0) fail("cannot read {}: {}.", path_, last_os_error());
        bytes.append(block.data(), count);
        bytes_read_ += count;
        return count > 0;
    }

    fs::path path_;
    Descriptor file_;
    int64_t& bytes_read_;
};

// What came through a pipe that has to be read more than once.
using PipeContents = std::shared_ptr<const std::string>;

// Null if it has more than `most` bytes.
inline PipeContents read_pipe(const fs::path& path, size_t most) {
    int64_t bytes_read = 0;
    FileStream pipe(path, bytes_read);
    std::string contents;
    contents.reserve(most);  // untouched pages cost nothing, and growing would copy
    for (std::string_view block; !(block = pipe.peek(1)).empty(); pipe.skip(block.size())) {
        if (contents.size() + block.size() > most) return nullptr;
        contents += block;
    }
    contents.shrink_to_fit();
    return std::make_shared<const std::string>(std::move(contents));
}

class MemoryStream : public ByteStream {
public:
    explicit MemoryStream(PipeContents contents) : contents_(std::move(contents)), rest_(*contents_) {}

private:
    bool produce(std::string& bytes) override {
        const std::string_view block = rest_.substr(0, kBlockBytes);
        bytes += block;
        rest_.remove_prefix(block.size());
        return !block.empty();
    }

    PipeContents contents_;
    std::string_view rest_;
};

}  // namespace llmc
