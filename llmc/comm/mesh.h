// How a job's ranks are laid out: a grid of pipeline stages, data-parallel replicas and tensor-parallel
// ranks.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "llmc/core/range.h"

namespace llmc {

// One of `parts` consecutive ranges that make up `total`. The first ones take what is left over.
inline Range even_share(int64_t total, int64_t parts, int64_t index) {
    const int64_t least = total / parts, extra = total % parts;
    return {index * least + std::min(index, extra), least + (index < extra ? 1 : 0)};
}

// The ranks that differ from this one along one axis. `ends` is a pipeline's first and last stage.
enum class Group { tensor, data, pipeline, ends, all };
inline constexpr std::array kGroups = {Group::tensor, Group::data, Group::pipeline, Group::ends, Group::all};

inline const char* name_of(Group group) {
    constexpr std::array kNames = {"tensor-parallel ranks", "data-parallel ranks", "pipeline's stages",
                                   "first and last stage", "ranks"};
    return kNames.at(static_cast<size_t>(group));
}

// Tensor-parallel ranks communicate the most, so they are neighbours, and share a machine.
struct Mesh {
    int tp_size = 1;  // ranks that share each layer
    int replicas = 1;
    int stages = 1;
    int rank = 0;

    int ranks() const { return tp_size * replicas * stages; }
    int tp_rank() const { return rank % tp_size; }
    int replica() const { return rank / tp_size % replicas; }
    int stage() const { return rank / (tp_size * replicas); }
    bool is_first_stage() const { return stage() == 0; }
    bool is_last_stage() const { return stage() == stages - 1; }
    bool splits_model() const { return tp_size * stages > 1; }

    // The rank that has this one's tensor-parallel rank and replica in another stage.
    int rank_in_stage(int other) const { return rank + (other - stage()) * tp_size * replicas; }
    Mesh seen_from(int other_rank) const { return {tp_size, replicas, stages, other_rank}; }

    // In rising order, this rank among them.
    std::vector<int> members(Group group) const {
        const auto line = [](int first, int count, int stride) {
            std::vector<int> result(count);
            for (int i = 0; i < count; ++i) result[i] = first + i * stride;
            return result;
        };
        if (group == Group::tensor) return line(rank - tp_rank(), tp_size, 1);
        if (group == Group::data) return line(rank - replica() * tp_size, replicas, tp_size);
        if (group == Group::pipeline) return line(rank_in_stage(0), stages, tp_size * replicas);
        if (group == Group::all) return line(0, ranks(), 1);
        if (is_first_stage() == is_last_stage()) return {rank};
        return {rank_in_stage(0), rank_in_stage(stages - 1)};
    }
};

}  // namespace llmc
