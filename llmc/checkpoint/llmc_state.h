// The optimizer's state as llm.c saves it, so that its runs can go on here.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <vector>

#include "llmc/checkpoint/run_folder.h"
#include "llmc/formats/llmc_model.h"

namespace llmc {

// The same three for our state files and for llm.c's. `master` is empty if the run kept none.
struct OptimizerSources {
    WeightSource m;
    WeightSource v;
    WeightSource master;
    WeightSource basis;  // GaLore's. For its matrices this, `m` and `v` give fewer values than the tensor has
};

struct LlmcStateHeader {
    int32_t magic = 0, version = 0, ranks = 0, rank = 0, has_master = 0, shuffled = 0;
    std::array<int32_t, 4> gap{};
    int32_t step = 0;
    std::array<int32_t, 245> unused{};
};

constexpr int32_t kLlmcStateMagic = 20240527;

inline LlmcStateHeader read_llmc_state_header(const FileParts& file) {
    const MappedFile start = file.start();
    LlmcStateHeader header;
    if (start.bytes().size() >= sizeof header) std::memcpy(&header, start.bytes().data(), sizeof header);
    if (header.magic != kLlmcStateMagic || header.version != 1 || header.ranks < 1) {
        refuse("{} is not a training state of llm.c.", file.path());
    }
    return header;
}

// Whether the file ends just where it would if m, v and the master weights had `elements` each.
inline bool llmc_state_has_size(const FileParts& file, const LlmcStateHeader& header, int64_t elements) {
    constexpr uint64_t kGeneratorBytes = 2520;
    const uint64_t size = file.size();
    uint64_t end = sizeof header + (header.has_master != 0 ? 3 : 2) * elements * sizeof(float);
    if (header.shuffled == 0) return end == size;
    // The loader's state is two lists of 32-bit indices, each after its length, and a generator.
    for (int list = 0; list < 2; ++list) {
        uint64_t length = 0;
        if (end + sizeof length > size) return false;
        std::memcpy(&length, file.map(static_cast<int64_t>(end), sizeof length).bytes().data(),
                    sizeof length);
        if (length > size) return false;
        end += sizeof length + length * sizeof(int32_t);
    }
    return end + kGeneratorBytes == size;
}

inline OptimizerSources open_llmc_state(const fs::path& folder, int64_t step, const ModelSpec& spec) {
    const LlmcLayout layout(spec);
    std::vector<FileParts> files = {FileParts(folder / state_name(step, 0, ".bin"))};
    const LlmcStateHeader header = read_llmc_state_header(files.front());
    if (header.step != step) refuse("{} is the state of step {}.", files.front().path(), header.step);
    // The header does not say whether ZeRO divided the state among the ranks. The size does.
    const int parts = llmc_state_has_size(files.front(), header, layout.size()) ? 1 : header.ranks;
    for (int rank = 1; rank < parts; ++rank) files.emplace_back(folder / state_name(step, rank, ".bin"));
    for (const FileParts& file : files) {
        if (spec.channels % parts != 0 || !llmc_state_has_size(file, header, layout.size() / parts)) {
            refuse("{} has {} bytes, which does not suit its model.", file.path(), file.size());
        }
    }
    const auto source = [&](int64_t place) -> WeightSource {
        return [=](const ParameterRow& row, std::span<float> values) {
            constexpr int64_t kFloat = sizeof(float);
            const int64_t count = std::ssize(values) / parts;
            const int64_t first = (place * layout.size() + layout.offset(row)) / parts;
            for (size_t rank = 0; rank < files.size(); ++rank) {
                widen(files[rank].map(int64_t{sizeof header} + first * kFloat, count * kFloat).bytes(),
                      DType::f32, values.subspan(rank * count, count));
            }
        };
    };
    return {.m = source(0), .v = source(1), .master = header.has_master != 0 ? source(2) : nullptr};
}

}  // namespace llmc
