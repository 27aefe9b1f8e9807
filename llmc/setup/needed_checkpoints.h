// A run's checkpoints hold neither its adapter's base nor DPO's reference. If those are checkpoints of other
// runs, this keeps them from being deleted.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>

#include "llmc/checkpoint/keep_file.h"
#include "llmc/checkpoint/run_folder.h"
#include "llmc/checkpoint/run_identity.h"
#include "llmc/core/console.h"
#include "llmc/core/failure.h"

namespace llmc {

// By its settings so far. A resume may still add -nk.
inline bool deletes_checkpoints(const fs::path& folder) {
    try {
        const Json settings = read_json_file(folder / kSettingsName);
        const auto is_on = [&](const char* flag) { return settings.contains(flag) && settings[flag] != "0"; };
        return is_on("--keep-last") || is_on("--keep-best");
    } catch (const Error&) {
        return false;
    }
}

// `model` is any file or folder that the run in `run` needs as its `role`.
inline void keep_checkpoint(const fs::path& model, const fs::path& run, const char* role) {
    const std::optional<int64_t> step = checkpoint_step(model.filename());
    if (!step) return;
    const fs::path folder = model.parent_path(), keep = folder / keep_name(*step);
    const Descriptor lock = lock_model_file(model);
    if (!fs::exists(model)) {
        refuse(
            "{}, this run's {}, was deleted while the run started. Start again from a newer checkpoint, or "
            "from an export.",
            model, role);
    }
    // Without a state of ours beside it, a model is never deleted.
    if (!fs::exists(folder / state_name(*step, 0, ".safetensors"))) return;
    try {
        if (add_to_keep_file(keep, lasting_path(run)) && deletes_checkpoints(folder))
            say("note: {} keeps this run's {} from being deleted by -nk or --keep-best.", keep, role);
    } catch (const std::exception&) {
        if (is_kept(folder, *step) || !deletes_checkpoints(folder)) return;
        warn(
            "this run needs {} as its {}, which that run may delete if it goes on (-nk, --keep-best). Keep a "
            "copy, which --base can name. It could not be marked as needed: {}",
            model, role, current_error().what());
    }
}

inline void keep_needed_checkpoints(const fs::path& run, const RunIdentity& identity) {
    const auto keep = [&](const std::shared_ptr<ModelRecord>& record, const char* role) {
        if (!record) return;
        for (const fs::path& model : record->all_paths()) keep_checkpoint(model, run, role);
    };
    keep(identity.base, "base model");
    keep(identity.reference, "reference model");
}

}  // namespace llmc
