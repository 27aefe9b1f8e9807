// Where a run stands. With weights, optimizer and settings, this is all that its next step depends on: the
// order of the data and every random number are functions of the seed and of these counters.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "llmc/core/json.h"
#include "llmc/optim/update_guard.h"

namespace llmc {

struct BestCheckpoint {
    int64_t step = 0;
    double loss = 0;
};

struct Progress {
    int64_t step = 0;        // steps done
    int64_t tokens = 0;      // trained on so far
    bool evaluated = false;  // whether the validation and sample due at `step` have had their turn
    UpdateGuard guard;
    std::optional<BestCheckpoint> best;
    std::vector<float> fp8_peaks;  // see Fp8Scales; empty in other precisions
};

// A float widens to a double exactly, and JSON gives that double back.
inline Json progress_to_json(const Progress& progress) {
    Json json = {{"tokens", progress.tokens},
                 {"evaluated", progress.evaluated},
                 {"recent_losses", progress.guard.losses.values},
                 {"recent_norms", progress.guard.norms.values},
                 {"spikes_in_a_row", progress.guard.spikes_in_a_row}};
    if (progress.best) json["best"] = {{"step", progress.best->step}, {"loss", progress.best->loss}};
    if (!progress.fp8_peaks.empty()) json["fp8_peaks"] = progress.fp8_peaks;
    return json;
}

inline Progress progress_from_json(int64_t step, const JsonView& json) {
    const auto recent = [&](const char* key) {
        RecentValues window;
        for (const JsonView& value : json[key].items()) window.add(static_cast<float>(value.number()));
        return window;
    };
    Progress progress{.step = step,
                      .tokens = json["tokens"].integer(0, int64_t{1} << 60),
                      .evaluated = json["evaluated"].boolean(),
                      .guard = {.losses = recent("recent_losses"),
                                .norms = recent("recent_norms"),
                                .spikes_in_a_row = static_cast<int>(
                                    json["spikes_in_a_row"].integer(0, UpdateGuard::kMaxSpikes))}};
    if (json.has("best")) progress.best = {json["best"]["step"].count(), json["best"]["loss"].number()};
    if (json.has("fp8_peaks")) {
        for (const JsonView& peak : json["fp8_peaks"].items())
            progress.fp8_peaks.push_back(static_cast<float>(peak.number()));
    }
    return progress;
}

}  // namespace llmc
