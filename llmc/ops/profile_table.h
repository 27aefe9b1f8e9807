// A profile as a table: the time of each kind of op, beside the least that the device could take for it.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "llmc/core/text.h"
#include "llmc/ops/backend.h"

namespace llmc {

inline std::string profile_table(const std::vector<OpCost>& costs, const DeviceInfo& device) {
    struct Line {
        std::string label;
        int calls = 0;
        double seconds = 0, flops = 0, bytes = 0, floor = 0;
    };
    std::vector<Line> lines;
    Line total{"all"};
    const auto at_rate = [](int64_t amount, double rate) {
        return rate > 0 ? static_cast<double>(amount) / rate : 0;
    };
    for (const OpCost& cost : costs) {
        const std::string label =
            cost.inputs > 0 ? concat(cost.name, " ", cost.inputs, " > ", cost.outputs) : cost.name;
        auto found = std::ranges::find(lines, label, &Line::label);
        if (found == lines.end()) found = lines.insert(found, {label});
        for (Line* line : {&*found, &total}) {
            ++line->calls;
            line->seconds += cost.seconds;
            line->flops += static_cast<double>(cost.flops);
            line->bytes += static_cast<double>(cost.bytes);
            line->floor += std::max(at_rate(cost.flops, cost.speedup * device.peak_flops),
                                    at_rate(cost.bytes, device.peak_bandwidth));
        }
    }
    lines.push_back(total);

    std::string table =
        format("%-30s %6s %10s %10s %8s %8s\n", "op", "calls", "ms", "floor ms", "TFLOP/s", "GB/s");
    for (const Line& line : lines) {
        const std::string floor = line.floor > 0 ? format("%.3f", 1e3 * line.floor) : "-";
        table +=
            format("%-30s %6d %10.3f %10s %8.2f %8.0f\n", line.label.c_str(), line.calls, 1e3 * line.seconds,
                   floor.c_str(), line.flops / line.seconds / 1e12, line.bytes / line.seconds / 1e9);
    }
    return table;
}

}  // namespace llmc
