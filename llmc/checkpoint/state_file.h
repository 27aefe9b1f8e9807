// One rank's part of the optimizer's state. It holds pieces of whole tensors, so the ranks that read a
// checkpoint need not be laid out like those that wrote it.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "llmc/formats/safetensors.h"
#include "llmc/ops/moment_codes.h"
#include "llmc/optim/galore_plan.h"

namespace llmc {

// Consecutive elements of a tensor such as "m/qkvw.3". In the file it is called "m/qkvw.3@FIRST".
// A tensor-parallel rank has several runs of them, evenly spaced: a matrix called "m/qkvw.3@FIRST+STRIDE".
// A piece of 8-bit codes has its scales in a tensor whose name goes on with "*PHASE".
struct StatePiece {
    std::string tensor;
    int64_t first = 0;
    int64_t size = 0;
    std::function<void(std::span<float>)> read;  // called once, so that no more than one piece is in memory
    int64_t runs = 1;
    int64_t stride = 0;
    DType dtype = DType::f32;  // in the file. `read` gives codes as whole numbers
    int64_t phase = 0;         // the first element's place in its block
    std::function<void(std::span<float>)> read_scales;

    int64_t scale_count() const { return is_int8(dtype) ? ceil_div(phase + size, kMomentBlock) : 0; }
    int64_t bytes() const { return size * size_of(dtype) + scale_count() * size_of(DType::f32); }
};

constexpr std::array<std::pair<DType, std::string_view>, 4> kStateTypes = {
    {{DType::f32, "F32"}, {DType::bf16, "BF16"}, {DType::i8, "I8"}, {DType::u8, "U8"}}};

// `kind` is "m", "v", "master" or "basis".
inline std::string state_tensor_name(const std::string& kind, const ParameterRow& row) {
    return fmt::format("{}/{}", kind, row.name);
}

// Starts the names of the attachments that are files of the model that the run began with.
constexpr const char* kSourcePrefix = "source/";

// `attachments` are named strings of bytes.
inline void write_state_file(const fs::path& path, const Metadata& metadata, const Metadata& attachments,
                             const std::vector<StatePiece>& pieces) {
    SafetensorsHeader header(metadata);
    for (const StatePiece& piece : pieces) {
        const std::string type(
            std::ranges::find(kStateTypes, piece.dtype, [](auto& t) { return t.first; })->second);
        std::string name = fmt::format("{}@{}", piece.tensor, piece.first);
        if (piece.runs > 1) name += fmt::format("+{}", piece.stride);
        header.list(
            name, type,
            piece.runs == 1 ? std::vector{piece.size} : std::vector{piece.runs, piece.size / piece.runs});
        if (is_int8(piece.dtype))
            header.list(fmt::format("{}*{}", name, piece.phase), "F32", {piece.scale_count()});
    }
    for (const auto& [name, bytes] : attachments) header.list(name, "U8", {std::ssize(bytes)});
    AtomicFile file(path);
    header.begin(file);
    std::vector<float> values;
    for (const StatePiece& piece : pieces) {
        values.resize(piece.size);
        piece.read(values);
        file.write(narrow(values, piece.dtype));
        if (!is_int8(piece.dtype)) continue;
        values.resize(piece.scale_count());
        piece.read_scales(values);
        file.write(narrow(values, DType::f32));
    }
    for (const auto& [name, bytes] : attachments) file.write(bytes);
    file.commit();
}

// The pieces in all ranks' files. Nothing is copied until it is read.
class StatePieces {
public:
    explicit StatePieces(std::vector<SafetensorsFile> files) : files_(std::move(files)) {
        for (const SafetensorsFile& file : files_) {
            for (const auto& [name, tensor] : file.tensors()) {
                const size_t at = name.rfind('@');
                if (at == std::string::npos || name.starts_with(kSourcePrefix) ||
                    name.find('*') != std::string::npos)
                    continue;
                std::optional<Stored> piece = parse_piece(std::string_view(name).substr(at + 1), tensor);
                if (!piece) refuse("{}: {} is not a piece of the optimizer's state.", file.path(), name);
                if (is_int8(piece->dtype) && !find_scales(file, name, *piece))
                    refuse("{}: {} lacks its scales.", file.path(), name);
                pieces_[name.substr(0, at)].push_back(*piece);
            }
        }
    }

    bool has(const std::string& tensor) const { return pieces_.contains(tensor); }

    // How many elements the pieces hold before their first gap. They may overlap.
    int64_t covered(const std::string& tensor) const {
        if (!has(tensor)) return 0;
        int64_t end = 0;
        for (const Stored& piece : runs_of(tensor)) {
            if (piece.first <= end) end = std::max(end, piece.end());
        }
        return end;
    }

    // Any range of a tensor that is covered.
    void read(const std::string& tensor, int64_t first, std::span<float> values) const {
        for (const Stored& piece : runs_of(tensor)) {
            const int64_t from = std::max(first, piece.first);
            const int64_t count = std::min(first + std::ssize(values), piece.end()) - from;
            if (count <= 0) continue;
            piece.read(from - piece.first, values.subspan(from - first, count));
        }
    }

private:
    static constexpr int64_t kFloat = size_of(DType::f32);
    static constexpr int64_t kLargestFirst = int64_t{1} << 50;

    struct Stored {
        int64_t first = 0;
        std::string_view bytes;
        int64_t runs = 1;
        int64_t stride = 0;
        DType dtype = DType::f32;
        std::string_view scales;
        int64_t phase = 0;  // the first element's place among those that `scales` cover

        int64_t size() const { return std::ssize(bytes) / size_of(dtype); }
        // These two are for a single run.
        int64_t end() const { return first + size(); }
        void read(int64_t from, std::span<float> values) const {
            widen(bytes.substr(from * size_of(dtype), values.size() * size_of(dtype)), dtype, values);
            for (int64_t i = 0; is_int8(dtype) && i < std::ssize(values); ++i) {
                float scale = 0;
                std::memcpy(&scale, &scales[(phase + from + i) / kMomentBlock * kFloat], kFloat);
                values[i] = decode_moment(dtype, values[i], scale);
            }
        }
    };

    static std::optional<int64_t> parse_index(std::string_view text) {
        int64_t index = 0;
        const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), index);
        const bool is_index =
            error == std::errc() && stop == text.data() + text.size() && index >= 0 && index <= kLargestFirst;
        return is_index ? std::optional(index) : std::nullopt;
    }

    static std::optional<Stored> parse_piece(std::string_view place, const StoredTensor& tensor) {
        const size_t plus = place.find('+');
        const std::optional<int64_t> first = parse_index(place.substr(0, plus));
        const auto* type = std::ranges::find(kStateTypes, tensor.type, [](auto& t) { return t.second; });
        if (!first || type == kStateTypes.end()) return std::nullopt;
        if (plus == std::string_view::npos) return Stored{*first, tensor.bytes, 1, 0, type->first};
        const std::optional<int64_t> stride = parse_index(place.substr(plus + 1));
        if (!stride || tensor.shape.size() != 2 || tensor.bytes.empty() ||
            *stride > kLargestFirst / tensor.shape[0]) {
            return std::nullopt;
        }
        return Stored{*first, tensor.bytes, tensor.shape[0], *stride, type->first};
    }

    static bool find_scales(const SafetensorsFile& file, const std::string& name, Stored& piece) {
        const auto found = file.tensors().lower_bound(name + "*");
        if (found == file.tensors().end() || !found->first.starts_with(name + "*")) return false;
        const std::optional<int64_t> phase =
            parse_index(std::string_view(found->first).substr(name.size() + 1));
        piece.scales = found->second.bytes;
        piece.phase = phase.value_or(0);
        return phase && found->second.type == "F32" &&
               std::ssize(piece.scales) == ceil_div(piece.phase + piece.size(), kMomentBlock) * kFloat;
    }

    // In the order of their starts.
    std::vector<Stored> runs_of(const std::string& tensor) const {
        std::vector<Stored> runs;
        for (const Stored& piece : pieces_.at(tensor)) {
            const size_t length = piece.bytes.size() / piece.runs;
            for (int64_t run = 0; run < piece.runs; ++run) {
                runs.push_back({.first = piece.first + run * piece.stride,
                                .bytes = piece.bytes.substr(run * length, length),
                                .dtype = piece.dtype,
                                .scales = piece.scales,
                                .phase = piece.phase + run * (piece.size() / piece.runs)});
            }
        }
        std::ranges::sort(runs, {}, &Stored::first);
        return runs;
    }

    std::vector<SafetensorsFile> files_;
    std::map<std::string, std::vector<Stored>> pieces_;
};

// How many values of `kind` a checkpoint must have for a tensor.
inline int64_t saved_state_size(const std::string& kind, const ParameterRow& row, int64_t galore_rank) {
    const bool is_projected = galore_rank > 0 && row.role == Role::matrix;
    if (kind == "basis") return is_projected ? Projection(row, galore_rank).basis_size() : 0;
    return is_projected && kind != "master" ? Projection(row, galore_rank).low_rank_size() : row.size();
}

}  // namespace llmc
