// What a report says of runs side by side: their results, and the settings in which they differ.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/report/run_history.h"

namespace llmc {

// What the logs do not tell is unset.
struct RunSummary {
    std::optional<int64_t> steps;
    std::optional<double> tokens, seconds;
    std::optional<double> tokens_per_s;                         // the median
    std::optional<std::pair<int64_t, double>> best_validation;  // its step and loss
    std::map<std::string, double> last;                         // of each curve
    bool has_diverged = false;
};

inline RunSummary summary_of(const RunHistory& run) {
    RunSummary summary{.has_diverged = run.has_diverged};
    for (const auto& [key, curve] : run.curves) summary.last[key] = curve.rbegin()->second;
    if (const Curve* losses = run.find("loss")) summary.steps = losses->rbegin()->first;
    if (!run.tokens.empty()) summary.tokens = run.tokens.rbegin()->second;
    if (!run.seconds.empty()) summary.seconds = run.seconds.rbegin()->second;
    if (const Curve* speeds = run.find("tokens_per_s")) {
        std::vector<double> values;
        for (const auto& point : *speeds) values.push_back(std::fmax(point.second, 0));
        std::ranges::sort(values);
        summary.tokens_per_s = values[values.size() / 2];
    }
    for (const auto& [step, loss] : run.comparable_validations()) {
        if (loss < (summary.best_validation ? summary.best_validation->second : INFINITY))
            summary.best_validation = {step, loss};
    }
    return summary;
}

// The names of those that saved no settings, if any other did.
inline std::string runs_without_settings(std::span<const RunHistory> runs) {
    if (std::ranges::all_of(runs, [](const RunHistory& run) { return run.settings.empty(); })) return "";
    std::string names;
    for (const RunHistory& run : runs) {
        if (run.settings.empty()) names += (names.empty() ? "" : ", ") + run.name;
    }
    return names;
}

// Those that are the same in all runs that saved their settings.
inline Settings shared_settings(std::span<const RunHistory> runs) {
    std::optional<Settings> shared;
    for (const RunHistory& run : runs) {
        if (run.settings.empty()) continue;
        if (!shared) shared = run.settings;
        std::erase_if(*shared, [&](const auto& entry) {
            const auto own = run.settings.find(entry.first);
            return own == run.settings.end() || own->second != entry.second;
        });
    }
    return shared.value_or(Settings());
}

// The other flags that any run saved.
inline std::vector<std::string> differing_settings(std::span<const RunHistory> runs) {
    const Settings shared = shared_settings(runs);
    std::set<std::string> flags;
    for (const RunHistory& run : runs) {
        for (const auto& entry : run.settings) {
            if (!shared.contains(entry.first)) flags.insert(entry.first);
        }
    }
    return {flags.begin(), flags.end()};
}

// Removes the folder that all paths start with. Texts with no slash are no paths, and stay.
inline std::vector<std::string> without_shared_folder(std::vector<std::string> texts) {
    std::optional<std::string> shared;
    for (std::string& text : texts) {
        while (text.size() > 1 && text.ends_with('/')) text.pop_back();
        if (text.find('/') == std::string::npos) continue;
        if (!shared) shared = text;
        shared->erase(std::ranges::mismatch(*shared, text).in1, shared->end());
        shared->erase(shared->rfind('/') + 1);
    }
    std::vector<std::string> shorter = texts;
    for (std::string& text : shorter) text = std::string(without_prefix(text, shared.value_or("")));
    // "runs/a" must not turn into another run's "a".
    const auto distinct = [](const auto& all) { return std::set(all.begin(), all.end()).size(); };
    return distinct(shorter) == distinct(texts) ? shorter : texts;
}

// What is unknown or not finite is null.
inline Json comparison_json(std::span<const RunHistory> runs) {
    const auto or_null = [](const auto& value) { return value ? Json(*value) : Json(); };
    const auto whole = [](std::optional<double> count) {
        return count && *count < 1e18 ? Json(std::llround(*count)) : Json();
    };
    const std::vector<std::string> flags = differing_settings(runs);
    Json result = {{"runs", Json::array()},
                   {"differing_settings", flags},
                   {"shared_settings", settings_to_json(shared_settings(runs))}};
    for (const RunHistory& run : runs) {
        const auto validation = [&](int64_t step, double loss) {
            const auto total = [step](const Curve& totals) {
                return totals.contains(step) ? std::optional(totals.at(step)) : std::nullopt;
            };
            return Json{{"step", step},
                        {"tokens", whole(total(run.tokens))},
                        {"seconds", or_null(total(run.seconds))},
                        {"loss", loss}};
        };
        const RunSummary summary = summary_of(run);
        const auto& best = summary.best_validation;
        Json entry = {{"name", run.name},
                      {"path", run.path},
                      {"settings", Json::object()},
                      {"steps", or_null(summary.steps)},
                      {"tokens", whole(summary.tokens)},
                      {"seconds", or_null(summary.seconds)},
                      {"median_tokens_per_s", or_null(summary.tokens_per_s)},
                      {"diverged", run.has_diverged},
                      {"last", summary.last},
                      {"best_validation", best ? validation(best->first, best->second) : Json()},
                      {"validations", Json::array()}};
        const Json settings = settings_to_json(run.settings);
        for (const std::string& flag : flags) entry["settings"][flag] = settings.value(flag, Json());
        if (const Curve* losses = run.find("val_loss")) {
            for (const auto& [step, loss] : *losses) entry["validations"].push_back(validation(step, loss));
        }
        result["runs"].push_back(std::move(entry));
    }
    return result;
}

}  // namespace llmc
