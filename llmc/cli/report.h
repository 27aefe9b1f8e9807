// The flags of the report command.
#pragma once

#include <string>
#include <vector>

#include "llmc/cli/help.h"
#include "llmc/cli/options.h"
#include "llmc/cli/program.h"
#include "llmc/commands/report.h"

namespace llmc {

class ReportCommand {
public:
    static constexpr CommandPage kPage = {
        .name = "report",
        .arguments = "RUN... [-o FILE.html] [--json]",
        .purpose = "draw one run, or compare several, on a web page",
        .details =
            "A run is its folder, its metrics.jsonl, or a main.log, which may be llm.c's. Any other folder "
            "stands for all the runs in it.",
        .examples = {"runs/mine -o mine.html", "runs/ --json"}};

    explicit ReportCommand(const Program& /*program*/) {
        table_.section("Output");
        table_.text("-o --output", "FILE", options_.output,
                    "write the page to this file (default report.html, or none with --json)");
        table_.flag("--json", options_.json, "print the comparison as JSON");
        table_.flag("--replace", options_.replace, "overwrite a page that is not an earlier report");
    }

    std::vector<OptionInfo> flags() const { return table_.listing(); }

    int run(Arguments arguments) {
        options_.runs = table_.parse(arguments);
        if (options_.runs.empty()) refuse("report needs one or more runs: report RUN... -o FILE.html");
        resolve_local_output(options_.output);
        if (!options_.json) table_.set_default("--output", "report.html");
        if (options_.output.empty() && options_.replace)
            print_to(stderr, "note: --replace has no effect, because --json without -o writes no page.\n");
        run_report(options_);
        return 0;
    }

private:
    ReportOptions options_;
    OptionTable table_;
};

}  // namespace llmc
