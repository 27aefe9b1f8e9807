// From the arguments of the report command to the runs that they name.
#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "llmc/core/natural_order.h"
#include "llmc/report/comparison.h"

namespace llmc {

// The runs at any depth from `folder`. Numbers in names sort by their value. `seen` ends loops of links.
inline void find_runs(const fs::path& folder, std::set<fs::path>& seen, std::vector<fs::path>& runs,
                      bool is_in_run = false) {
    std::error_code error;
    if (!seen.insert(fs::weakly_canonical(folder, error)).second) return;
    const bool is_run = !log_files_of(folder).empty() || holds_our_settings(folder);
    if (is_run) runs.push_back(folder);
    is_in_run |= is_run;
    if (const fs::directory_iterator listing(folder, error); error)
        warn("left out {}: {}.", folder, error.message());
    std::vector<std::string> names = names_in(folder);
    std::ranges::sort(names, naturally_before);
    for (const std::string& name : names) {
        if (name.starts_with('.') || (!is_in_run && !exists_or_warn_of_link(folder / name)) ||
            !fs::is_directory(folder / name, error))
            continue;
        // A link in a run leads to its data or its base, not to a run inside it.
        if ((is_run && is_earlier_run_name(name)) || (is_in_run && fs::is_symlink(folder / name, error)))
            continue;
        find_runs(folder / name, seen, runs, is_in_run);
    }
}

// A run that is named stands for itself alone.
inline void note_inner_runs(const fs::path& run, const std::vector<RunHistory>& shown) {
    std::error_code ignored;
    if (run == kStandardInput || !fs::is_directory(run, ignored)) return;
    std::set<fs::path> seen;
    std::vector<fs::path> found;
    find_runs(run, seen, found);
    std::string names;
    for (const fs::path& path : found) {
        const auto is_same = [&](const RunHistory& other) {
            return fs::equivalent(other.path, path, ignored);
        };
        if (std::ranges::none_of(shown, is_same)) names += (names.empty() ? "" : ", ") + in_quotes(path);
    }
    if (names.empty()) return;
    print_to(stderr,
             fmt::format("note: the runs inside {} are left out: {}. Name them too, or the folder above.\n",
                         run, names));
}

// A run that was only found may have failed at its start, which is no reason to show none of the others.
inline void read_runs_in(const fs::path& folder, std::vector<RunHistory>& runs) {
    std::set<fs::path> seen;
    std::vector<fs::path> found;
    find_runs(folder, seen, found);
    const size_t before = runs.size();
    for (const fs::path& path : found) {
        try {
            RunHistory run = read_run_history(path);
            if (run.curves.empty()) refuse("it holds no steps.");
            runs.push_back(std::move(run));
        } catch (const Error& error) {
            warn("left out {}: {}", path, error.what());
        }
    }
    if (runs.size() > before) return;
    refuse(
        "{} holds no {} or {} with steps, at any depth. Name the folder that -o gave a run, or one above it.",
        folder, kMetricsName, kMainLogName);
}

inline std::vector<RunHistory> read_runs(const std::vector<std::string>& arguments) {
    std::vector<RunHistory> runs;
    std::vector<std::string> named;  // those that are one run
    for (const std::string& path : arguments) {
        if (log_files_of(path).empty()) {
            read_runs_in(path, runs);
        } else if (RunHistory run = read_run_history(path); !run.curves.empty()) {
            runs.push_back(std::move(run));
            named.push_back(path);
        } else {
            // The log may be another program's, in a folder of runs.
            std::set<fs::path> seen;
            std::vector<fs::path> found;
            if (std::error_code ignored; fs::is_directory(path, ignored)) find_runs(path, seen, found);
            if (found.size() < 2)
                refuse("{} holds no steps. Name a run folder, a metrics.jsonl or a main.log.",
                       fs::path(path));
            read_runs_in(path, runs);
        }
    }
    for (const std::string& path : named) note_inner_runs(path, runs);
    std::vector<std::string> names(runs.size());
    std::ranges::transform(runs, names.begin(), &RunHistory::path);
    names = without_shared_folder(names);
    for (size_t i = 0; i < runs.size(); ++i) runs[i].name = names[i];
    return runs;
}

}  // namespace llmc
