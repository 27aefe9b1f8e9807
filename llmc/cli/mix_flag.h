// --mix PATH=WEIGHT. It may be repeated, or list several sources with commas between them.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/cli/options.h"
#include "llmc/core/files.h"
#include "llmc/setup/mix_options.h"

namespace llmc {

// Whether a file or a folder is named by more than the first `length` bytes of `text`.
inline bool path_goes_on(std::string_view text, size_t length) {
    std::error_code ignored;
    for (size_t end = length; (end = text.find_first_of("/=", end)) != std::string_view::npos; ++end) {
        if (fs::exists(text.substr(0, end), ignored)) return true;
    }
    return false;
}

// A path may hold commas and equals signs, so a source ends only after a weight.
inline std::vector<MixedSource> parse_mix(std::string_view text) {
    std::vector<MixedSource> sources;
    for (size_t equals = 0; !text.empty();) {
        equals = text.find('=', equals + 1);
        if (equals == std::string_view::npos)
            refuse("--mix needs PATH=WEIGHT, such as --mix web/=0.7 --mix code/=0.3, not '{}'.", text);
        const size_t end = std::min(text.find(',', equals), text.size());
        const std::string_view weight = text.substr(equals + 1, end - equals - 1);
        const bool is_last = text.find('=', equals + 1) == std::string_view::npos;
        if (!is_last && weight.find_first_not_of("0123456789.e+-") != std::string_view::npos) continue;
        // As in a sweep's folder "lr=1e-3,seed=2".
        if (!is_last && path_goes_on(text, end)) continue;
        sources.push_back({std::string(text.substr(0, equals)),
                           parse_number<double>("the weight of --mix",
                                                is_last ? text.substr(equals + 1) : weight, {0, 1e15})});
        text.remove_prefix(std::min(end + 1, text.size()));
        equals = 0;
    }
    return sources;
}

inline void list_mix_option(OptionTable& table, std::vector<MixedSource>& mix) {
    table.custom(
        "--mix", "PATH=WEIGHT",
        "train on several sources in place of -i: repeat it for each, with its share of the sequences",
        [&mix](std::string_view flag, const std::string& value) {
            require_value(flag, value);
            for (const MixedSource& source : parse_mix(value)) mix.push_back(source);
        },
        [&mix] { return mix.empty() ? std::nullopt : std::optional(mix_text(mix)); });
}

}  // namespace llmc
