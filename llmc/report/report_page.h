// One HTML page that compares runs. It has no script and loads nothing.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/core/crc32.h"
#include "llmc/report/chart.h"
#include "llmc/report/comparison.h"
#include "llmc/text/own_products.h"

namespace llmc {

constexpr const char* kReportHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Training report</title>
<style>
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif; }
body { max-width: 1200px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere; }
h2 { font-size: 1em; margin: 1.4em 0 0.4em; }
table { border-collapse: separate; border-spacing: 0; font-variant-numeric: tabular-nums; }
th, td { padding: 0.3em 0.6em; text-align: right; border-bottom: 1px solid #8884; white-space: nowrap; }
th { vertical-align: bottom; }
tr > :first-child { text-align: left; padding-left: 0; position: sticky; left: 0; background: Canvas; }
.setting { background: #8881; }
td > div { width: max-content; max-width: min(22em, 42vw); white-space: normal; }
.setting > div { margin-left: auto; }
.table { overflow-x: auto; margin-bottom: 0.7em; }
/* A shadow says that more columns follow. The first layer covers it at the end. */
.table { background: linear-gradient(Canvas, Canvas) right / 16px 100% no-repeat local,
                     linear-gradient(to left, #8888, #8880) right / 16px 100% no-repeat; }
small { opacity: 0.75; }
h2 + small { display: block; margin: -0.4em 0 0.4em; }
.results { display: flex; flex-wrap: wrap; gap: 0.7em 1.8em; }
.results dt { font-size: 0.85em; opacity: 0.75; }
.results dd { margin: 0; font-size: 1.2em; }
.results br { display: none; }
@media (max-width: 500px) { body { margin-top: 1em; } table { font-size: 0.85em; } th, td { padding: 0.3em 0.4em; } }
.legend { position: sticky; top: 0; max-height: 20vh; overflow-y: auto; padding: 0.4em 0; background: Canvas; }
.legend, .shared { display: flex; flex-wrap: wrap; gap: 0 1.2em; font-size: 0.9em; }
.panels { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(320px, 100%), 1fr)); gap: 0 1.5em; }
.samples { grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); }
svg path { fill: none; stroke-width: 1.6; stroke-linecap: round; stroke-linejoin: round; }
svg text { fill: currentColor; opacity: 0.75; font-size: 12px; }
svg .grid { stroke: #8884; stroke-width: 1; }
svg .dots { stroke-width: 5; stroke-dasharray: none; }
svg g:hover path:first-of-type { stroke-width: 3.2; }
svg.key path { stroke-width: 2.5; }
pre { white-space: pre-wrap; background: #8882; padding: 0.7em; margin: 0.3em 0 0.7em; }
summary { cursor: pointer; }
</style>
<h1>Training report</h1>
)";

// Ends a page. The checksum tells whether the user has edited it since.
inline std::string page_end(std::string_view before) {
    return fmt::format("<!-- {:08x} -->\n</html>\n", crc32_of(before));
}

inline bool is_unedited_report(std::string_view html) {
    if (!starts_like_report(html)) return false;
    const size_t end = html.rfind("<!-- ");
    // The first release's pages have neither a checksum nor this style.
    if (end == html.npos) return html.substr(0, kReportHeadBytes).find(".samples") == html.npos;
    return html.substr(end) == page_end(html.substr(0, end));
}

inline std::string run_label(const RunHistory& run, size_t index) {
    return fmt::format("{}{}/></svg>{}", R"(<svg class="key" width="30" height="10"><path d="M2 5h22" )",
                       stroke_of_run(index), html_text(run.name));
}

struct KnownMetric {
    std::string_view key;
    const char* title;
    const char* meaning;
};

// In the order of the page. Others go by their names in metrics.jsonl.
constexpr std::array<KnownMetric, 10> kKnownMetrics = {
    {{"val_loss", "Validation loss", "On data that is not trained on. Lower is better."},
     {"loss", "Training loss", "On each step's batch. Lower is better."},
     {"reward_margin", "Reward margin", "How much the chosen answer gained on the rejected."},
     {"val_reward_margin", "Validation reward margin", "The margin on pairs that are not trained on."},
     {"reward_accuracy", "Reward accuracy", "The fraction of pairs with a margin above 0."},
     {"val_reward_accuracy", "Validation reward accuracy",
      "That fraction, of pairs that are not trained on."},
     {"hellaswag", "HellaSwag accuracy", "The fraction of right answers. Guessing gets 0.25."},
     {"lr", "Learning rate", "The rate of -l, which scales each update."},
     {"grad_norm", "Gradient norm", "Before clipping. Spikes show unstable training."},
     {"tokens_per_s", "Tokens per second", "The speed of each step."}}};

inline std::string metric_title(const std::string& key) {
    const auto known = std::ranges::find(kKnownMetrics, key, &KnownMetric::key);
    return known == kKnownMetrics.end() ? html_text(key) : known->title;
}

inline std::string metric_meaning(const std::string& key) {
    const auto known = std::ranges::find(kKnownMetrics, key, &KnownMetric::key);
    return known == kKnownMetrics.end() ? "" : known->meaning;
}

// Those that any run has, in the order of the page.
inline std::vector<std::string> shown_metrics(std::span<const RunHistory> runs) {
    std::set<std::string> rest;
    for (const RunHistory& run : runs) {
        for (const auto& entry : run.curves) rest.insert(entry.first);
    }
    for (const char* unshown : {"ms", "mfu", "fp8_repeats"}) rest.erase(unshown);
    std::vector<std::string> keys;
    for (const KnownMetric& metric : kKnownMetrics) {
        if (rest.erase(std::string(metric.key)) > 0) keys.emplace_back(metric.key);
    }
    keys.insert(std::ranges::find(keys, "lr"), rest.begin(), rest.end());
    return keys;
}

struct ReportColumn {
    std::string heading;
    std::vector<std::string> cells;  // for each run, as HTML
    bool is_setting = false;
};

inline std::string metric_text(double value) {
    if (!std::isfinite(value)) return "not finite";
    return std::abs(value) < 1e4 ? fmt::format("{:.4f}", value) : fmt::format("{:.2e}", value);
}

inline std::vector<ReportColumn> result_columns(std::span<const RunHistory> runs) {
    std::vector<RunSummary> summaries;
    for (const RunHistory& run : runs) summaries.push_back(summary_of(run));
    std::vector<ReportColumn> columns;
    const auto add = [&](const std::string& heading, const auto& value_of, const auto& describe) {
        ReportColumn column{heading};
        for (const RunSummary& summary : summaries) {
            const auto value = std::invoke(value_of, summary);
            column.cells.push_back(value ? describe(*value) : "");
        }
        if (std::ranges::count(column.cells, "") < std::ssize(runs)) columns.push_back(std::move(column));
    };
    const auto add_last = [&](const std::string& heading, const std::string& key) {
        const auto last = [&](const RunSummary& summary) {
            return summary.last.contains(key) ? std::optional(summary.last.at(key)) : std::nullopt;
        };
        add(heading, last, metric_text);
    };
    const auto validation = [](const RunSummary& summary) {
        return summary.last.contains("val_loss") ? summary.last.at("val_loss") : NAN;
    };
    double lowest = INFINITY;
    for (const RunSummary& summary : summaries) {
        if (!summary.has_diverged) lowest = std::fmin(lowest, validation(summary));
    }
    add(
        "Last validation <br>loss",
        [](const RunSummary& summary) { return summary.last.contains("val_loss") ? &summary : nullptr; },
        [&](const RunSummary& summary) {
            const std::string text = metric_text(validation(summary));
            const bool is_lowest = runs.size() > 1 && !summary.has_diverged && validation(summary) == lowest;
            return is_lowest ? "<b>" + text + "</b>" : text;
        });
    add("Best validation <br>loss", &RunSummary::best_validation, [](const std::pair<int64_t, double>& best) {
        return fmt::format("{} <small>at step {}</small>", metric_text(best.second), best.first);
    });
    add_last("Last training <br>loss", "loss");
    for (const std::string& key : shown_metrics(runs)) {
        // Scores and the like; what each step logs is too noisy for its last value to tell much.
        const std::set<std::string> others = {"val_loss", "loss",      "reward_margin", "reward_accuracy",
                                              "lr",       "grad_norm", "tokens_per_s"};
        std::string heading = metric_title(key);
        if (const size_t space = heading.find(' '); space != std::string::npos)
            heading.replace(space, 1, " <br>");
        if (!others.contains(key)) add_last(heading, key);
    }
    for (size_t run = 0; run < runs.size() && !columns.empty(); ++run) {
        if (summaries[run].has_diverged) columns.front().cells[run] += " <small>diverged</small>";
    }
    add("Steps", &RunSummary::steps, [](int64_t steps) { return std::to_string(steps); });
    add("Tokens", &RunSummary::tokens, rounded_count);
    add("Time", &RunSummary::seconds, [](double seconds) {
        const TimeUnit unit = time_unit_for(seconds);
        return fmt::format("{:.1f} {}", seconds / unit.seconds, unit.symbol);
    });
    add("Median <br>tokens/s", &RunSummary::tokens_per_s, rounded_count);
    return columns;
}

inline ReportColumn setting_column(std::span<const RunHistory> runs, const std::string& flag) {
    std::vector<std::string> values;
    for (const RunHistory& run : runs)
        values.push_back(run.settings.contains(flag) ? run.settings.at(flag) : "");
    ReportColumn column{html_text(flag), {}, true};
    for (const std::string& value : without_shared_folder(values))
        column.cells.push_back(fmt::format("<div>{}</div>", html_text(value)));
    return column;
}

inline std::string table_html(std::span<const RunHistory> runs) {
    std::vector<ReportColumn> columns = result_columns(runs);
    // A sweep's few settings follow the main result. Many would push the other results out of sight.
    constexpr size_t kFewSettings = 4;
    const std::vector<std::string> flags = differing_settings(runs);
    auto place = flags.size() <= kFewSettings && !columns.empty() ? columns.begin() + 1 : columns.end();
    for (const std::string& flag : flags) place = columns.insert(place, setting_column(runs, flag)) + 1;
    const auto style = [](const ReportColumn& column) {
        return column.is_setting ? R"( class="setting")" : "";
    };
    std::string html = R"(<div class="table"><table><tr><th>Run)";
    for (const ReportColumn& column : columns) html += fmt::format("<th{}>{}", style(column), column.heading);
    for (size_t i = 0; i < runs.size(); ++i) {
        html += fmt::format("\n<tr><td><div>{}</div>", run_label(runs[i], i));
        for (const ReportColumn& column : columns)
            html += fmt::format("<td{}>{}", style(column), column.cells[i]);
    }
    return html + "\n</table></div>\n";
}

// A table of one row would mostly be out of sight on a phone.
inline std::string single_run_html(const RunHistory& run) {
    std::string html = R"(<dl class="results">)";
    const auto add = [&](const std::string& heading, const std::string& value) {
        html += fmt::format("<div><dt>{}<dd>{}</div>\n", heading, value);
    };
    add("Run", html_text(run.name));
    for (const ReportColumn& column : result_columns({&run, 1})) add(column.heading, column.cells[0]);
    return html + "</dl>\n";
}

// What all the runs start from, and train on.
inline std::string subject_html(std::span<const RunHistory> runs) {
    const Settings shared = shared_settings(runs);
    std::string html;
    for (const auto& [flag, label] : {std::pair("--model", "Model"), {"--train-data", "Data"}}) {
        if (!shared.contains(flag)) continue;
        // The settings below have the whole path.
        std::string name = shared.at(flag);
        if (name.starts_with('/') && name.size() > 1) name.erase(0, name.rfind('/', name.size() - 2) + 1);
        html += fmt::format("<span>{} <b>{}</b></span>\n", label, html_text(name));
    }
    if (const std::string others = runs_without_settings(runs); !others.empty())
        html += fmt::format("<span>Settings unknown for <b>{}</b></span>\n", html_text(others));
    return html.empty() ? "" : fmt::format("<p class=\"shared\">{}</p>\n", html);
}

inline std::string shared_settings_html(std::span<const RunHistory> runs) {
    std::string items;
    for (const auto& [flag, value] : shared_settings(runs))
        items += fmt::format("<span>{} <b>{}</b></span>\n", html_text(flag), html_text(value));
    if (items.empty()) return "";
    return fmt::format("<details><summary>{}</summary><div class=\"shared\">\n{}</div></details>\n",
                       runs.size() > 1 ? "Shared settings" : "Settings", items);
}

// The legend stays in sight for as long as the charts do.
inline std::string charts_html(std::span<const RunHistory> runs) {
    std::string html = "<div>";
    if (runs.size() > 1) {
        html += R"(<div class="legend">)";
        for (size_t i = 0; i < runs.size(); ++i)
            html += fmt::format("<span>{}</span>\n", run_label(runs[i], i));
        html += "</div>";
    }
    html += "<div class=\"panels\">\n";
    for (const std::string& key : shown_metrics(runs)) {
        const auto add = [&](Against against, const char* words, const std::string& meaning) {
            if (const std::string chart = chart_svg(runs, key, against); !chart.empty()) {
                html += fmt::format("<section><h2>{}{}</h2><small>{}</small>{}</section>\n",
                                    metric_title(key), words, meaning, chart);
            }
        };
        add(Against::steps, "", metric_meaning(key));
        // Of one run, these would repeat the same curve.
        if (runs.size() == 1 || (key != "loss" && key != "val_loss")) continue;
        add(Against::tokens, " against tokens", "For the same amount of data.");
        add(Against::time, " against time", "For the same time spent in steps.");
    }
    return html + "</div></div>\n";
}

// The newest comes first, and is open. Of many, an even selection is shown.
inline std::string samples_html(const RunHistory& run, size_t index) {
    constexpr size_t kMostSamples = 20;
    if (run.samples.empty()) return "";
    std::string html = fmt::format("<section><h2>Samples of {}</h2>\n", run_label(run, index));
    size_t age = 0;
    for (auto sample = run.samples.rbegin(); sample != run.samples.rend(); ++sample, ++age) {
        if (age % ceil_div(run.samples.size(), kMostSamples) != 0) continue;
        html += fmt::format("<details{}><summary>step {}</summary><pre>\n{}</pre></details>\n",
                            age == 0 ? " open" : "", sample->first, html_text(sample->second));
    }
    return html + "</section>\n";
}

inline std::string report_page(std::span<const RunHistory> runs) {
    std::string page = kReportHead + subject_html(runs) +
                       (runs.size() == 1 ? single_run_html(runs[0]) : table_html(runs)) +
                       shared_settings_html(runs) + charts_html(runs);
    page += "<div class=\"panels samples\">\n";
    for (size_t i = 0; i < runs.size(); ++i) page += samples_html(runs[i], i);
    page += "</div>\n";
    return page + page_end(page);
}

}  // namespace llmc
