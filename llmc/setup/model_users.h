// Which runs need a model as their base or reference, so that `export --replace` can spare it. The list is in
// the cache: a model's folder may be read-only or the Hub's, and a mark in it would be published with it.
#pragma once

#include <exception>
#include <string>
#include <vector>

#include "llmc/checkpoint/run_folder.h"
#include "llmc/checkpoint/run_identity.h"
#include "llmc/core/environment.h"
#include "llmc/core/sha256.h"

namespace llmc {

struct ModelUse {
    fs::path run;
    std::string model;  // an absolute path or hf:OWNER/NAME@COMMIT
    std::string role;
};

inline fs::path model_users_folder() { return cache_folder() / "runs"; }

// One file for each run, so that runs that start together need no lock.
inline fs::path model_uses_file(const fs::path& run) {
    return model_users_folder() / (sha256_hex(lasting_path(run).native()) + ".json");
}

// Empty for a file that is missing or damaged, as anything in a cache may be.
inline std::vector<ModelUse> read_model_uses(const fs::path& file) {
    std::vector<ModelUse> uses;
    try {
        const Json list = read_json_file(file);
        for (const JsonView& use : JsonView(list, in_quotes(file)).items()) {
            uses.push_back({unescape_invalid_utf8(use["run"].text()),
                            unescape_invalid_utf8(use["model"].text()), use["role"].text()});
        }
    } catch (const Error&) {
        return {};
    }
    return uses;
}

// Throws if the cache cannot be written.
inline void write_model_uses(const fs::path& run, const std::vector<ModelUse>& uses) {
    const fs::path file = model_uses_file(run);
    if (std::error_code ignored; uses.empty()) return void(fs::remove(file, ignored));
    Json list = Json::array();
    for (const ModelUse& use : uses) {
        list.push_back({{"run", escape_invalid_utf8(lasting_path(run).native())},
                        {"model", escape_invalid_utf8(use.model)},
                        {"role", use.role}});
    }
    fs::create_directories(file.parent_path());
    write_file(file, json_text(list) + "\n");
}

// `aside` is where the earlier run in `run` has just moved, if there was one. It still needs its models.
inline void record_model_uses(const fs::path& run, const RunIdentity& identity, const fs::path& aside) {
    std::vector<ModelUse> uses;
    for (const auto& [record, role] :
         {std::pair(identity.base, "base model"), {identity.reference, "reference model"}}) {
        if (!record) continue;
        for (const std::string& model : record->all_names()) uses.push_back({run, model, role});
    }
    try {
        if (!aside.empty()) write_model_uses(aside, read_model_uses(model_uses_file(run)));
        write_model_uses(run, uses);
    } catch (const std::exception&) {
        if (uses.empty()) return;
        say("note: export --replace will not know that this run needs its {}, because the cache cannot be "
            "written. LLMC_CACHE names another.",
            uses[0].role);
    }
}

// Of the runs that are still where they started. One that has no checkpoint may be training.
inline std::vector<ModelUse> current_model_uses() {
    std::vector<ModelUse> uses;
    for (const std::string& name : names_in(model_users_folder())) {
        for (const ModelUse& use : read_model_uses(model_users_folder() / name)) {
            if (is_run_folder(use.run) || !marked_steps_in(use.run).empty()) uses.push_back(use);
        }
    }
    return uses;
}

}  // namespace llmc
