// One memory-mapped file of token ids: llm.c's, narrow or wide, or the .bin of a Megatron-LM dataset.
#pragma once

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "llmc/core/console.h"
#include "llmc/core/format.h"
#include "llmc/core/llmc_header.h"
#include "llmc/core/numbers.h"

namespace llmc {

// The start of a Megatron-LM .idx file.
struct [[gnu::packed]] MegatronHeader {
    static constexpr uint8_t kInt32 = 4;
    static constexpr uint8_t kUint16 = 8;

    char magic[9] = "MMIDIDX";  // NOLINT(*-avoid-c-arrays): a packed struct takes no std::array
    uint64_t version = 1;
    uint8_t id_type = kUint16;
    uint64_t sequences = 0;
    uint64_t boundaries = 0;
};

inline fs::path megatron_index_path(fs::path shard) { return shard.replace_extension(".idx"); }

inline bool has_megatron_index(const fs::path& shard) {
    std::error_code ignored;
    return shard.extension() == ".bin" && fs::exists(megatron_index_path(shard), ignored);
}

// LaTeX and git have files of this ending too.
inline bool is_megatron_index(const fs::path& path) {
    return path.extension() == ".idx" &&
           is_recognized([&] { return MappedFile(path).bytes().starts_with("MMIDIDX"); });
}

inline bool has_tokens_magic(std::string_view bytes) {
    return magic_of(bytes) == kTokensMagic || magic_of(bytes) == kWideTokensMagic;
}

// Holds no file descriptor, and keeps no page resident.
class TokenShard {
public:
    explicit TokenShard(const fs::path& path) : file_(path), opened_(status()) {
        advise(0, file_.bytes().size(), MADV_RANDOM);
        if (has_tokens_magic(file_.bytes())) {
            read_llmc_header();
        } else if (has_megatron_index(path)) {
            read_megatron_index(MappedFile(megatron_index_path(path)));
        } else {
            refuse(
                "{} is {}. Training needs text, llm.c's token files, or a Megatron-LM .bin with its .idx; "
                "the `tokenize` command writes both kinds.",
                path, describe_content(file_.bytes()));
        }
        if (size_ == 0) refuse("{} holds no tokens. Remove it, or write it again.", path);
        release(0, body_);
    }

    const fs::path& path() const { return file_.path(); }
    int64_t size() const { return size_; }

    void read(int64_t first, std::span<int32_t> ids, int32_t vocab_size) const {
        check_unchanged();
        const size_t begin = body_ + first * id_bytes_;
        // Without read-ahead, a long read would wait for the disk at every page.
        constexpr size_t kLongRead = 1 << 16;
        if (ids.size() >= kLongRead)
            advise(begin - begin % kLongRead, begin + ids.size() * id_bytes_, MADV_WILLNEED);
        for (size_t i = 0; i < ids.size(); ++i) {
            const size_t offset = begin + i * id_bytes_;
            const uint32_t id = id_bytes_ == 2 ? value_at<uint16_t>(file_.bytes(), offset)
                                               : value_at<uint32_t>(file_.bytes(), offset);
            if (id >= static_cast<uint32_t>(vocab_size)) {
                refuse(
                    "{} has the id {} at token {}, but the model's vocabulary has only {} tokens. Tokenize "
                    "the text with the model's tokenizer.",
                    path(), id, first + i, vocab_size);
            }
            ids[i] = static_cast<int32_t>(id);
        }
        release(begin, begin + ids.size() * id_bytes_);
    }

private:
    void read_llmc_header() {
        const DataHeader header = read_data_header(file_);
        const bool wide = header.magic == kWideTokensMagic;
        if (header.version != (wide ? 7 : 1)) {
            refuse("{} is a token file of the unknown version {}. Tokenize the text again.", path(),
                   header.version);
        }
        body_ = sizeof header;
        id_bytes_ = wide ? 4 : 2;
        size_ = static_cast<uint32_t>(header.count);
        require_body_size("its header");
    }

    // Training sees one stream of ids, so only the type and the total are taken from the index.
    void read_megatron_index(const MappedFile& index) {
        const std::string_view bytes = index.bytes();
        const auto require = [&](bool holds, const char* fault) {
            if (!holds)
                refuse("{} {}. Write it again with `tokenize --format megatron`.", index.path(), fault);
        };
        require(bytes.size() >= sizeof(MegatronHeader) && bytes.starts_with({MegatronHeader().magic, 9}),
                "is not a Megatron-LM index");
        const auto header = value_at<MegatronHeader>(bytes, 0);
        require(header.version == 1, "has an unknown version");
        require(header.id_type == MegatronHeader::kUint16 || header.id_type == MegatronHeader::kInt32,
                "has ids that are neither uint16 nor int32");
        require(header.sequences < bytes.size() && header.boundaries < bytes.size() &&
                    sizeof header + 12 * header.sequences + 8 * header.boundaries <= bytes.size(),
                "is cut short");
        id_bytes_ = header.id_type == MegatronHeader::kUint16 ? 2 : 4;
        if (header.sequences > 0) {
            const size_t offsets = sizeof header + 4 * header.sequences;
            const auto last_length = value_at<int32_t>(bytes, offsets - 4);
            const auto last_offset = value_at<int64_t>(bytes, offsets + 8 * (header.sequences - 1));
            require(last_length >= 0 && last_offset >= 0 && last_offset < INT64_MAX / 2, "is damaged");
            size_ = last_offset / id_bytes_ + last_length;
        }
        require_body_size("its index");
    }

    void require_body_size(const char* source) const {
        const auto found = static_cast<int64_t>(file_.bytes().size() - body_);
        if (found == size_ * id_bytes_) return;
        refuse("{}{}{} says {} tokens, but it holds {}. Download or tokenize it again.", path(),
               found < size_ * id_bytes_ ? " is cut short: " : " is too long: ", source, size_,
               found / id_bytes_);
    }

    struct stat status() const {
        struct stat result {};
        ::stat(path().c_str(), &result);  // all zeros if the name is gone, which does not affect the mapping
        return result;
    }

    // A file that replaces this one under its name leaves the mapping as it was.
    void check_unchanged() const {
        const struct stat now = status();
        if (now.st_ino != opened_.st_ino) return;
        // Touching a mapped page that the file no longer has would kill the process.
        if (now.st_size < std::ssize(file_.bytes()))
            fail("{} was cut short while it was in use. Restore it, and resume the run.", path());
        const timespec before = platform::modification_time(opened_),
                       after = platform::modification_time(now);
        if (after.tv_sec != before.tv_sec || after.tv_nsec != before.tv_nsec)
            warn_once(fmt::format(
                "{} was written to while it was in use, so losses from here on may be those of other data.",
                path()));
    }

    // Pages go back to the page cache, along with the neighbours that the kernel mapped beside them.
    void release(size_t begin, size_t end) const {
        constexpr size_t kNeighbourhood = 2 * kMiB;
        begin -= std::min(begin, kNeighbourhood + begin % kNeighbourhood);
        advise(begin, std::min(end + kNeighbourhood, file_.bytes().size()), MADV_DONTNEED);
    }

    void advise(size_t begin, size_t end, int advice) const {
        if (begin < end) ::madvise(const_cast<char*>(file_.bytes().data()) + begin, end - begin, advice);
    }

    MappedFile file_;
    struct stat opened_;
    size_t body_ = 0;  // where the ids start
    int id_bytes_ = 2;
    int64_t size_ = 0;
};

}  // namespace llmc
