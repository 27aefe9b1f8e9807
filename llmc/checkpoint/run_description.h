// A run folder's settings.json and tokenizer.json.
#pragma once

#include <string>

#include "llmc/checkpoint/run_folder.h"
#include "llmc/checkpoint/run_identity.h"

namespace llmc {

inline std::string settings_text(const RunIdentity& identity) {
    return json_text(settings_to_json(identity.settings), 2) + "\n";
}

// Copies for people and other tools. No checkpoint depends on them, so a file of the user's keeps its place.
inline void write_run_description(const RunFolder& run, const RunIdentity& identity) {
    const fs::path& folder = run.path();
    if (fs::exists(folder / kSettingsName) && !holds_our_settings(folder)) {
        warn("{} is not this run's, and stays as it is. The settings are in each checkpoint.",
             folder / kSettingsName);
    } else {
        write_file(folder / kSettingsName, settings_text(identity));
    }
    if (!identity.tokenizer.empty() && !fs::exists(folder / kTokenizerName))
        run.write_tokenizer(identity.tokenizer);
}

}  // namespace llmc
