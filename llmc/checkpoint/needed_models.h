// Watches the models that a run's checkpoints refer to and do not hold: an adapter's base, and DPO's
// reference.
#pragma once

#include <map>
#include <string>

#include "llmc/checkpoint/run_folder.h"
#include "llmc/checkpoint/run_identity.h"
#include "llmc/core/console.h"
#include "llmc/core/hf_names.h"

namespace llmc {

class NeededModels {
public:
    explicit NeededModels(const RunIdentity& identity) {
        for (const auto& record : {identity.base, identity.reference}) {
            if (!record) continue;
            for (const fs::path& path : record->all_paths()) add(path);
        }
    }

    // The run has its own copy in memory, so nothing else would show the loss before the checkpoint is
    // opened.
    void warn_if_changed() const {
        for (const auto& [file, time] : files_) {
            if (written_at(file) == time) continue;
            return warn_once(
                fmt::format("{} has changed or is gone, and this run's checkpoints need the weights that it "
                            "had at the start. If it no longer has them, restore it.",
                            file));
        }
    }

private:
    static fs::file_time_type written_at(const fs::path& file) {
        std::error_code ignored;
        return fs::last_write_time(file, ignored);
    }

    void add(const fs::path& model) {
        if (std::error_code ignored; fs::is_regular_file(model, ignored)) files_[model] = written_at(model);
        for (const std::string& name : names_in(model)) {
            if (is_weights_name(name)) files_[model / name] = written_at(model / name);
        }
    }

    std::map<fs::path, fs::file_time_type> files_;
};

}  // namespace llmc
