// What a run has logged, read back from its metrics.jsonl or from a main.log, ours or llm.c's.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/checkpoint/run_folder.h"
#include "llmc/checkpoint/run_identity.h"
#include "llmc/core/console.h"
#include "llmc/core/json.h"
#include "llmc/core/links.h"
#include "llmc/core/python_json.h"
#include "llmc/core/read_number.h"
#include "llmc/core/utf8.h"
#include "llmc/text/json_lines.h"
#include "llmc/text/line_reader.h"
#include "llmc/text/text_stream.h"

namespace llmc {

// By the steps done. A value that was not finite is NaN.
using Curve = std::map<int64_t, double>;

struct RunHistory {
    std::string path;
    std::string name;                     // the path, without what it shares with the other runs'
    std::map<std::string, Curve> curves;  // by their names in metrics.jsonl
    std::map<int64_t, std::string> samples;
    Settings settings;                         // empty if the run has saved none
    Curve tokens, seconds;                     // of training so far; empty if the logs do not tell
    std::optional<int64_t> validation_change;  // the first step that was scored on the present data
    int64_t first_steps = 0;                   // in all its logs
    bool has_diverged = false;                 // at its end

    const Curve* find(const std::string& key) const {
        return curves.contains(key) ? &curves.at(key) : nullptr;
    }

    Curve comparable_validations() const {
        const Curve* losses = find("val_loss");
        return losses ? Curve(losses->lower_bound(validation_change.value_or(0)), losses->end()) : Curve();
    }

    // llm.c logs steps again after a resume, and the later ones count.
    void add(const std::string& key, int64_t step, double value) {
        if (key == "loss" && step == 1) ++first_steps;
        Curve& curve = curves[key];
        curve.erase(curve.lower_bound(step), curve.end());
        curve[step] = std::abs(value) < 1e39 ? value : NAN;
    }
};

inline std::string shortened_sample(std::string_view text) {
    constexpr size_t kLongest = 64 << 10;
    if (text.size() <= kLongest) return std::string(text);
    return std::string(text.substr(0, valid_utf8_length(text.substr(0, kLongest)))) + " [cut]";
}

// These two return whether the line could be read.

inline bool read_metrics_line(std::string_view line, RunHistory& run) {
    constexpr size_t kMostCurves = 256;
    try {
        const Json event = parse_json(from_python_json(line, NonFinite::to_null), run.path);
        const int64_t step = JsonView(event, run.path)["step"].integer(0, kMaxSteps);
        // No line of ours has both. pandas writes null for each key that a line lacks.
        const bool has_all_keys = event.contains("loss") && event.contains("val_loss");
        for (const auto& entry : event.items()) {
            const Json& value = entry.value();
            if (value.is_null() && has_all_keys) continue;
            if (entry.key() == "sample" && value.is_string())
                run.samples[step] = shortened_sample(value.get_ref<const std::string&>());
            if (entry.key() == "val_changed") run.validation_change = step;
            if (entry.key() == "step" || !(value.is_number() || value.is_null())) continue;
            if (run.curves.size() >= kMostCurves && !run.curves.contains(entry.key())) return false;
            run.add(entry.key(), step, value.is_null() ? NAN : value.get<double>());
        }
        return true;
    } catch (const Error&) {
        return false;
    }
}

inline bool read_main_log_line(std::string_view line, RunHistory& run) {
    std::map<std::string_view, double> values;
    while (!line.empty()) {
        const std::string_view word = line.substr(0, line.find_first_of(" \t"));
        line = trimmed(line.substr(word.size()));
        const size_t colon = word.find(':');
        if (colon == std::string_view::npos) return false;
        const char* const end = word.data() + word.size();
        const auto [stop, error] = read_number(word.data() + colon + 1, end, values[word.substr(0, colon)]);
        if (error != std::errc() || stop != end) return false;
    }
    if (!values.contains("s") || !(values["s"] >= 0 && values["s"] < kMaxSteps)) return false;
    // A training step is numbered by the steps done before it.
    const int64_t step = static_cast<int64_t>(values["s"]) + (values.contains("trl") ? 1 : 0);
    constexpr std::array<std::pair<const char*, const char*>, 5> kNames = {
        {{"trl", "loss"}, {"lr", "lr"}, {"norm", "grad_norm"}, {"tel", "val_loss"}, {"eval", "hellaswag"}}};
    for (const auto& [word, key] : kNames) {
        if (values.contains(word)) run.add(key, step, values[word]);
    }
    return true;
}

// main.log comes first: it alone has the steps that llm.c trained, and metrics.jsonl then improves on the
// rest. Empty for a folder that is no run.
inline std::vector<fs::path> log_files_of(const fs::path& run) {
    std::error_code ignored;
    if (!fs::is_directory(run, ignored)) return {run};
    std::vector<fs::path> files;
    for (const char* name : {kMainLogName, kMetricsName}) {
        if (exists_or_warn_of_link(run / name)) files.push_back(run / name);
    }
    return files;
}

// A shell's pipe, as in <(ssh host cat main.log), has a writer. A named one or a device may never end.
inline void require_log_with_an_end(const fs::path& path) {
    std::error_code ignored;
    if (path == kStandardInput || !fs::is_other(path, ignored)) return;
    if (fs::is_fifo(path, ignored) &&
        (path.native().starts_with("/dev/") || path.native().starts_with("/proc/")))
        return;
    refuse("{} is a device or a named pipe. Name a log's file, or - for standard input.", path);
}

inline void read_log(const fs::path& path, RunHistory& run) {
    require_log_with_an_end(path);
    int64_t bytes_read = 0, number = 0, unread = 0, first_unread = 0;
    const int64_t earlier_runs = run.first_steps;
    for (LineReader lines(open_text_stream(path, bytes_read).bytes, false, kMaxJsonBytes); !lines.at_end();) {
        const LineBlock block = lines.next(true);  // The rest of a cut line is unreadable.
        for (std::string_view rest = block.text; !rest.empty();) {
            const std::string_view line = trimmed(take_line(rest));
            ++number;
            if (line.empty() || (line.starts_with('{') ? read_metrics_line : read_main_log_line)(line, run))
                continue;
            if (unread++ == 0) first_unread = number;
        }
    }
    if (unread > 0) warn("{}: left out {} unreadable line(s), from line {} on.", path, unread, first_unread);
    if (const int64_t runs = run.first_steps - earlier_runs; runs > 1)
        warn("{} holds {} runs, and only the last is shown. To compare them, give each a file.", path, runs);
}

// A step's tokens follow from its time and speed, so they are right also if a resume changed -d. A step that
// the log lacks counts like the next.
inline void add_up_steps(RunHistory& run) {
    const Curve *times = run.find("ms"), *speeds = run.find("tokens_per_s");
    if (times == nullptr || speeds == nullptr) return;
    run.tokens = run.seconds = {{0, 0}};
    for (const auto& [step, ms] : *times) {
        if (!speeds->contains(step) || !(ms >= 0 && speeds->at(step) >= 0)) continue;
        const auto steps = static_cast<double>(step - run.tokens.rbegin()->first);
        const double tokens = run.tokens.rbegin()->second + steps * std::round(ms * speeds->at(step) / 1000);
        const double seconds = run.seconds.rbegin()->second + steps * ms / 1000;
        run.tokens[step] = tokens;
        run.seconds[step] = seconds;
    }
    // How long another program took over the first steps is not known.
    if (times->begin()->first > 1) run.seconds.clear();
}

inline Settings read_saved_settings(const fs::path& folder) {
    if (!holds_our_settings(folder)) return {};
    try {
        const Json saved = read_json_file(folder / kSettingsName);
        return settings_from_json(JsonView(saved, in_quotes(folder / kSettingsName)));
    } catch (const Error& error) {
        warn("left out a run's settings: {}", error.what());
        return {};
    }
}

// `path` is a run folder or one of its logs. The run may still be going, and may have no curve yet.
inline RunHistory read_run_history(const std::string& path) {
    RunHistory run{.path = path, .name = path};
    const std::vector<fs::path> logs = log_files_of(path);
    for (const fs::path& log : logs) {
        const std::map<std::string, Curve> earlier = run.curves;
        read_log(log, run);
        // Where this log ends early, as on a full disk, the other's later steps stay.
        for (const auto& [key, curve] : earlier) {
            Curve& now = run.curves[key];
            now.insert(curve.upper_bound(now.rbegin()->first), curve.end());
        }
    }
    if (!logs.empty() && is_run_file(logs[0].filename()))
        run.settings = read_saved_settings(logs[0].parent_path());
    add_up_steps(run);
    return run;
}

}  // namespace llmc
