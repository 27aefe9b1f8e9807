// A run's losses as a small plot in ASCII, for the terminal.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "llmc/report/chart.h"

namespace llmc {

// Lines of at most `columns`. Empty if there is no room, or nothing that changes.
inline std::string loss_plot(const Curve& training, const Curve& validation, int columns) {
    constexpr int kRows = 8, kMargin = 10, kFewestCells = 20, kMostCells = 60;
    const int cells = std::min(columns - kMargin, kMostCells);
    if (cells < kFewestCells || training.size() < 2) return "";
    ChartPoints steps, validations;
    for (const auto& [step, loss] : training) steps.push_back({static_cast<double>(step), loss});
    for (const auto& [step, loss] : validation) validations.push_back({static_cast<double>(step), loss});
    steps = thinned(steps, cells);
    double low = INFINITY, high = -INFINITY;
    for (ChartPoints* points : {&steps, &validations}) {
        std::erase_if(*points, [](const ChartPoint& point) { return !std::isfinite(point.value); });
        for (const ChartPoint& point : *points) {
            low = std::min(low, point.value);
            high = std::max(high, point.value);
        }
    }
    if (!(high > low)) return "";

    const int64_t last = training.rbegin()->first;
    std::vector<std::string> rows(kRows, std::string(cells, ' '));
    const auto mark = [&](const ChartPoints& points, char symbol) {
        for (const ChartPoint& point : points) {
            const double across = std::min(point.x / static_cast<double>(last), 1.0);
            rows[std::lround((high - point.value) / (high - low) * (kRows - 1))]
                [std::lround(across * (cells - 1))] = symbol;
        }
    };
    // A dot in every column, between the points too.
    ChartPoints line;
    for (size_t i = 1; i < steps.size(); ++i) {
        const ChartPoint &from = steps[i - 1], &to = steps[i];
        const double pieces = std::ceil((to.x - from.x) / static_cast<double>(last) * (cells - 1));
        for (int piece = 0; piece <= pieces; ++piece)
            line.push_back(
                {std::lerp(from.x, to.x, piece / pieces), std::lerp(from.value, to.value, piece / pieces)});
    }
    mark(line, '.');
    mark(validations, 'o');

    std::string text;
    for (int i = 0; i < kRows; ++i) {
        const std::string tick = i == 0 || i == kRows - 1 ? fmt::format("{:.3g}", i == 0 ? high : low) : "";
        rows[i].erase(rows[i].find_last_not_of(' ') + 1);
        text += fmt::format("{:>{}} |{}\n", tick, kMargin - 2, rows[i]);
    }
    const std::string margin(kMargin - 1, ' ');
    text += fmt::format("{0}+{1}\n{0} 0{2:>{3}}\n", margin, std::string(cells, '-'),
                        fmt::format("step {}", last), cells - 1);
    const std::string legend = validations.empty() ? ". training loss, step by step"
                                                   : ". training loss, step by step   o validation loss";
    return text + (std::ssize(legend) <= cells ? margin + " " + legend : ". training  o validation") + "\n";
}

}  // namespace llmc
