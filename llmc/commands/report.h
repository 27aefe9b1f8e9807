// The report command: the logs of runs as one page, or as JSON.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "llmc/core/new_folders.h"
#include "llmc/core/overwrite.h"
#include "llmc/report/find_runs.h"
#include "llmc/report/report_page.h"
#include "llmc/train/progress.h"

namespace llmc {

struct ReportOptions {
    std::vector<std::string> runs;
    std::string output;  // empty: no page
    bool json = false;
    bool replace = false;
};

inline void check_report_output(const ReportOptions& options) {
    // This also keeps a slip from overwriting a log or a model.
    if (const std::string ending = lower_case(fs::path(options.output).extension());
        ending != ".html" && ending != ".htm") {
        refuse("-o {} is no name for a page. End it in .html.{}", options.output,
               options.json ? " --json prints to standard output." : "");
    }
    std::error_code ignored;
    const bool is_earlier_report = fs::is_regular_file(options.output, ignored) &&
                                   is_unedited_report(MappedFile(options.output).bytes());
    OverwriteRule({options.runs.begin(), options.runs.end()}, options.replace)
        .check(options.output, is_earlier_report);
}

// `path` is a run folder, or a log. The logs alone do not tell, least of all under DPO.
inline bool ends_diverged(const fs::path& path) {
    const fs::path folder = is_run_file(path.filename()) ? fs::absolute(path).parent_path() : path;
    const std::vector<int64_t> steps = marked_steps_in(folder);
    return !steps.empty() && had_diverged(folder, steps.back());
}

// Such a run stops without a checkpoint of its last steps.
inline bool ends_not_finite(const RunHistory& run) {
    const Curve* norms = run.find("grad_norm");
    constexpr int kSteps = UpdateGuard::kMaxNotFinite;
    return norms != nullptr && std::ssize(*norms) >= kSteps &&
           std::all_of(std::prev(norms->end(), kSteps), norms->end(),
                       [](const auto& point) { return std::isnan(point.second); });
}

inline void run_report(const ReportOptions& options) {
    if (!options.output.empty()) check_report_output(options);
    std::vector<RunHistory> runs = read_runs(options.runs);
    for (RunHistory& run : runs) {
        run.has_diverged = ends_diverged(run.path) || ends_not_finite(run);
        if (run.has_diverged) warn("the run {} has diverged, whatever its losses show.", fs::path(run.path));
        if (run.validation_change)
            warn("the validation of {} changed at step {}, so its best loss counts from there.",
                 fs::path(run.path), *run.validation_change);
    }
    if (const std::string names = runs_without_settings(runs); !names.empty())
        warn("the settings of {} are unknown, so the shared ones are only those of the other runs.", names);
    if (!options.output.empty()) {
        const NewFolders created = create_folder_for(options.output);
        write_file(options.output, report_page(runs));
        print_to(options.json ? stderr : stdout, fmt::format("wrote {}\n", options.output));
    }
    if (options.json) say("{}", json_text(comparison_json(runs)));
}

}  // namespace llmc
