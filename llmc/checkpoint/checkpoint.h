// Opening checkpoints: only whole ones, ours or llm.c's.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "llmc/checkpoint/checkpoint_mark.h"
#include "llmc/checkpoint/llmc_state.h"
#include "llmc/checkpoint/state_file.h"
#include "llmc/core/console.h"
#include "llmc/formats/model_file.h"

namespace llmc {

// In the state file of rank 0.
constexpr const char* kRunKey = "llmcpp.run";
constexpr const char* kTokenizerAttachment = "tokenizer";

struct Checkpoint {
    int64_t step = 0;
    ModelSource model;
    OptimizerSources optimizer;
    Json run;               // the trainer's record of its settings and progress; null if llm.c wrote this
    std::string tokenizer;  // serialised; empty if the run had none
    Metadata
        source_files;  // by name: those of the first model's Hugging Face folder that an export passes on
    fs::path model_path;

    bool is_from_llmc() const { return run.is_null(); }
};

// Not damage, so no reason to fall back to an older checkpoint.
class NewerFormat : public Error {
public:
    NewerFormat(const fs::path& mark, int version)
        : Error(kExitBadInput, fmt::format("{} has checkpoint format {}, and this program reads up to {}. "
                                           "Use the newer program that wrote it.",
                                           mark, version, kCheckpointVersion)) {}
};

// Those of one tensor, so that no more of the state is mapped at a time.
inline StatePieces pieces_of(const std::vector<SafetensorsIndex>& files, const std::string& tensor) {
    std::vector<SafetensorsFile> parts;
    parts.reserve(files.size());
    for (const SafetensorsIndex& file : files) parts.emplace_back(file, tensor + "@");
    return StatePieces(std::move(parts));
}

// The highest rank among GaLore's bases, which is the run's unless that is above every matrix's shorter side.
// 0 for another optimizer.
inline int64_t saved_galore_rank(const std::vector<SafetensorsIndex>& files, const ParameterTable& table) {
    int64_t rank = 0;
    for (const ParameterRow& row : table.rows()) {
        const std::string name = state_tensor_name("basis", row);
        rank = std::max(rank, ceil_div(pieces_of(files, name).covered(name), std::min(row.rows, row.cols)));
    }
    return rank;
}

inline OptimizerSources optimizer_from_pieces(const std::vector<SafetensorsIndex>& files,
                                              const ModelSpec& spec) {
    const ParameterTable table(spec);
    const int64_t galore_rank = saved_galore_rank(files, table);
    const auto source = [&](const std::string& kind) -> WeightSource {
        for (const ParameterRow& row : table.rows()) {
            const std::string name = state_tensor_name(kind, row);
            const StatePieces pieces = pieces_of(files, name);
            const bool may_be_muons = row.role == Role::matrix && galore_rank == 0;
            if (kind == "v" && may_be_muons && !pieces.has(name)) continue;  // Muon has none
            if (pieces.covered(name) < saved_state_size(kind, row, galore_rank))
                refuse("its state files lack part of {}.", name);
        }
        return [files, kind](const ParameterRow& row, std::span<float> values) {
            const std::string name = state_tensor_name(kind, row);
            const StatePieces pieces = pieces_of(files, name);
            if (pieces.has(name)) return pieces.read(name, 0, values);
            std::ranges::fill(values, 0.0F);
        };
    };
    const std::string first_master = state_tensor_name("master", table.rows().front());
    const bool has_master = pieces_of(files, first_master).has(first_master);
    return {.m = source("m"),
            .v = source("v"),
            .master = has_master ? source("master") : nullptr,
            .basis = galore_rank > 0 ? source("basis") : nullptr};
}

// `state` is rank 0's.
inline Json read_run_record(const SafetensorsIndex& state) {
    if (!state.metadata().contains(kRunKey)) refuse("{} lacks the run's settings.", state.path());
    return parse_json(state.metadata().at(kRunKey), in_quotes(state.path()));
}

// Verifies every file, unless another rank just has, and refuses with the first thing that is wrong.
inline Checkpoint open_checkpoint(const fs::path& folder, int64_t step, bool was_verified = false) {
    Checkpoint checkpoint{.step = step};
    const fs::path mark_path = folder / mark_name(step);
    if (!fs::exists(mark_path)) refuse("{} is missing, so its save may not have finished.", mark_name(step));
    // llm.c's marks are empty.
    if (MappedFile(mark_path).bytes().empty() && !fs::exists(folder / state_name(step, 0, ".safetensors"))) {
        checkpoint.model = open_llmc_model(folder / model_name(step, ".bin"));
        checkpoint.model_path = lasting_path(folder / model_name(step, ".bin"));
        checkpoint.optimizer = open_llmc_state(folder, step, checkpoint.model.spec);
        return checkpoint;
    }
    const CheckpointMark mark = read_mark(folder, step);
    if (mark.version > kCheckpointVersion) throw NewerFormat(mark_path, mark.version);
    std::vector<SafetensorsIndex> states;
    for (const MarkedFile& file : mark.files) {
        if (!was_verified) file.verify(folder);
        if (file.name.starts_with("model_")) {
            checkpoint.model = open_model_file(folder / file.name);
            checkpoint.model_path = lasting_path(folder / file.name);
        }
        if (file.name.starts_with("state_")) states.emplace_back(folder / file.name);
    }
    if (!checkpoint.model.weights || states.empty() || !states.front().metadata().contains(kRunKey)) {
        refuse("{} does not list both a model and the state of rank 0.", mark_name(step));
    }
    checkpoint.run = read_run_record(states.front());
    const SafetensorsFile tokenizer(states.front(), kTokenizerAttachment),
        sources(states.front(), kSourcePrefix);
    if (tokenizer.tensors().contains(kTokenizerAttachment))
        checkpoint.tokenizer = tokenizer.tensors().at(kTokenizerAttachment).bytes;
    for (const auto& [name, tensor] : sources.tensors())
        checkpoint.source_files[name.substr(std::strlen(kSourcePrefix))] = tensor.bytes;
    checkpoint.optimizer = optimizer_from_pieces(states, checkpoint.model.spec);
    return checkpoint;
}

// Warns of each newer one that is not whole. Nothing if no save has ever finished.
// A run may be saving and deleting there meanwhile.
inline std::optional<Checkpoint> newest_checkpoint(const fs::path& folder) {
    bool any_marked = false;
    for (const auto& [step, names] : checkpoint_files(folder)) {
        const bool is_marked = names.front() == mark_name(step);
        if (!is_marked && is_run_going(folder)) continue;
        any_marked |= is_marked;
        try {
            return open_checkpoint(folder, step);
        } catch (const NewerFormat&) {
            throw;
        } catch (const Error& error) {
            if (error.exit_status() != kExitBadInput) throw;
            if (is_marked && !fs::exists(fs::symlink_status(folder / mark_name(step))))
                return newest_checkpoint(folder);
            warn("the checkpoint of step {} in {} is not whole: {}", step, folder, error.what());
        }
    }
    if (any_marked) {
        refuse(
            "no checkpoint in {} is whole. Restore one, or start a new run with -y 0; -e can take a model_* "
            "file that is still good.",
            folder);
    }
    return std::nullopt;
}

}  // namespace llmc
