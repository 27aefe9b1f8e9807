// Where a run stands. With weights, optimizer and settings, this is all that its next step depends on: the
// order of the data and every random number are functions of the seed and of these counters.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "llmc/checkpoint/checkpoint.h"
#include "llmc/core/json.h"
#include "llmc/model/spec.h"
#include "llmc/optim/update_guard.h"
#include "llmc/train/health.h"

namespace llmc {

struct BestCheckpoint {
    int64_t step = 0;
    double loss = 0;
};

struct Progress {
    int64_t step = 0;        // steps done
    int64_t tokens = 0;      // trained on so far
    bool evaluated = false;  // whether the validation due at `step` is in the logs
    UpdateGuard guard;
    std::optional<BestCheckpoint> best;
    std::vector<float> fp8_amax_history;  // see Fp8Scales; empty in other precisions
    Health health;
};

inline Json health_to_json(const Health& health) {
    Json json = {{"start_loss", health.start_loss}, {"diverged", health.has_diverged}};
    const auto add = [&](const char* key, const std::optional<Measurement>& measured) {
        if (measured)
            json[key] = {{"step", measured->step}, {"loss", measured->loss}, {"data", measured->data}};
    };
    add("probe", health.probe);
    add("validation", health.validation);
    add("lowest_validation", health.lowest_validation);
    add("first_validation", health.first_validation);
    add("lowest_probe", health.lowest_probe);
    return json;
}

inline Health health_from_json(const JsonView& json) {
    const auto measured = [&](const char* key) -> std::optional<Measurement> {
        if (!json.has(key)) return std::nullopt;
        return Measurement{json[key]["step"].count(), json[key]["loss"].number(),
                           static_cast<uint32_t>(json[key]["data"].integer(0, UINT32_MAX))};
    };
    return {json["start_loss"].number(),   measured("probe"),
            measured("validation"),        json["diverged"].boolean(),
            measured("lowest_validation"), measured("first_validation"),
            measured("lowest_probe")};
}

// For a checkpoint that records no health. The vocabulary gives the limit.
inline Health health_from_losses(const std::vector<float>& recent, int vocab) {
    DivergenceDetector detector;
    Health health;
    for (const float loss : recent) health.has_diverged = detector.add(loss, divergence_limit(0, vocab));
    return health;
}

// A float widens to a double exactly, and JSON gives that double back.
inline Json progress_to_json(const Progress& progress) {
    Json json = {{"tokens", progress.tokens},
                 {"evaluated", progress.evaluated},
                 {"recent_losses", progress.guard.losses.values},
                 {"recent_norms", progress.guard.norms.values},
                 {"spikes_in_a_row", progress.guard.spikes_in_a_row},
                 {"health", health_to_json(progress.health)}};
    if (progress.best) json["best"] = {{"step", progress.best->step}, {"loss", progress.best->loss}};
    if (!progress.fp8_amax_history.empty()) json["fp8_peaks"] = progress.fp8_amax_history;
    return json;
}

inline Progress progress_from_json(int64_t step, const JsonView& json, int vocab) {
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
            progress.fp8_amax_history.push_back(static_cast<float>(peak.number()));
    }
    progress.health = json.has("health") ? health_from_json(json["health"])
                                         : health_from_losses(progress.guard.losses.values, vocab);
    return progress;
}

inline Json unverified_run_record(const fs::path& folder, int64_t step) {
    return read_run_record(SafetensorsIndex(folder / state_name(step, 0, ".safetensors")));
}

// The run that the one in `folder` branched off, and at which step.
inline std::optional<std::pair<fs::path, std::string>> recorded_parent(const fs::path& folder) {
    try {
        const Json saved = read_json_file(folder / kSettingsName);
        const JsonView settings(saved, kSettingsName);
        return std::pair(fs::path(unescape_invalid_utf8(settings["--branch"].text())),
                         settings["--step"].text());
    } catch (const Error&) {
        return std::nullopt;
    }
}

// The value of a flag in the run's settings at `step`.
inline std::optional<int64_t> recorded_number(const fs::path& folder, int64_t step, const char* flag) {
    try {
        const Json record = unverified_run_record(folder, step);
        return std::strtoll(JsonView(record, mark_name(step))["settings"][flag].text().c_str(), nullptr, 10);
    } catch (const Error&) {
        return std::nullopt;
    }
}

// That of an unverified checkpoint, read quickly. Nothing if it is damaged, or llm.c wrote it.
inline std::optional<Progress> recorded_progress(const fs::path& folder, int64_t step, int vocab) {
    try {
        const Json record = unverified_run_record(folder, step);
        return progress_from_json(step, JsonView(record, mark_name(step))["progress"], vocab);
    } catch (const Error&) {
        return std::nullopt;
    }
}

inline bool had_diverged(const fs::path& folder, int64_t step) {
    return recorded_progress(folder, step, kMaxVocab).value_or(Progress{}).health.has_diverged;
}

// Offers the folder's checkpoints before step `end`, as the run that wrote them did.
inline void offer_saved_checkpoints(LastGoodCheckpoint& last_good, const fs::path& folder, int64_t end,
                                    int vocab) {
    for (const int64_t step : marked_steps_in(folder)) {
        if (step >= end) break;
        if (const std::optional<Progress> progress = recorded_progress(folder, step, vocab))
            last_good.offer(step, progress->health);
    }
}

}  // namespace llmc
