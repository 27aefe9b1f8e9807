// DONE_%08d: the file that is written last, and has the checksums of a checkpoint's other files and its own.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/checkpoint/run_folder.h"
#include "llmc/core/crc32.h"
#include "llmc/core/json.h"
#include "llmc/model/spec.h"

namespace llmc {

constexpr int kCheckpointVersion = 3;         // the newest that we read
constexpr int64_t kMaxMarkBytes = 16 * kMiB;  // three times what the most ranks write

// The oldest that can hold the run, so that earlier releases read all that they can and refuse the rest.
inline int checkpoint_version(const ModelSpec& spec, bool has_whole_fp32_moments, bool has_galore) {
    if (has_galore) return 3;
    return spec.lora || !has_whole_fp32_moments ? 2 : 1;
}

inline std::string checksum(std::string_view bytes) { return fmt::format("{:08x}", crc32_of(bytes)); }

struct MarkedFile {
    std::string name;
    int64_t bytes = 0;
    std::string crc32;

    // Read in pieces, because under `ulimit -v` a run may have no room to map its own state.
    static MarkedFile of(const fs::path& path) {
        int64_t bytes = 0;
        uint32_t crc = 0;
        read_in_pieces(path, [&](std::string_view piece) {
            bytes += std::ssize(piece);
            crc = crc32_of(piece, crc);
        });
        return {path.filename().string(), bytes, fmt::format("{:08x}", crc)};
    }

    void verify(const fs::path& folder) const {
        const MarkedFile found = of(folder / name);
        if (found.bytes != bytes) refuse("{} has {} bytes instead of {}.", name, found.bytes, bytes);
        if (found.crc32 != crc32) refuse("{} has changed: its checksum is wrong.", name);
    }
};

// Two lines: this as JSON, and that line's checksum.
struct CheckpointMark {
    int version = 1;
    int64_t step = 0;
    std::vector<MarkedFile> files;
};

inline std::string with_checksum(std::string_view line) {
    return fmt::format("{}\n{}\n", line, checksum(line));
}

inline std::string mark_text(const CheckpointMark& mark) {
    Json json = {{"version", mark.version}, {"step", mark.step}};
    for (const MarkedFile& file : mark.files) {
        json["files"][file.name] = {{"bytes", file.bytes}, {"crc32", file.crc32}};
    }
    return with_checksum(json.dump());
}

inline void write_mark(const fs::path& folder, const CheckpointMark& mark) {
    write_file(folder / mark_name(mark.step), mark_text(mark));
}

// Of a version that is newer than ours, only the number is read.
inline CheckpointMark read_mark(const fs::path& folder, int64_t step) {
    const std::string name = mark_name(step);
    const MappedFile file(folder / name);
    if (std::ssize(file.bytes()) > kMaxMarkBytes)
        refuse("{} has more than {}, too much for a list of files.", name, format_mib(kMaxMarkBytes));
    const std::string_view line = file.bytes().substr(0, file.bytes().find('\n'));
    if (file.bytes() != with_checksum(line)) {
        refuse("{} has changed: its checksum is wrong.", name);
    }
    const Json json = parse_json(line, name);
    const JsonView view(json, name);
    CheckpointMark mark{.version = view["version"].count(), .step = step};
    if (mark.version > kCheckpointVersion) return mark;
    if (view["step"].count() != step) view["step"].reject(std::to_string(step));
    for (const auto& [listed, entry] : view["files"].members()) {
        if (checkpoint_step(listed) != step)
            refuse("{} lists {}, which is no file of its step.", name, listed);
        mark.files.push_back({listed, entry["bytes"].integer(0, int64_t{1} << 50), entry["crc32"].text()});
    }
    return mark;
}

}  // namespace llmc
