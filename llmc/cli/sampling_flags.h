// The flags that generate and chat share.
#pragma once

#include "llmc/cli/model_flags.h"
#include "llmc/commands/generator.h"

namespace llmc {

inline void list_sampling_options(OptionTable& table, SamplingOptions& options) {
    table.section("Sampling");
    table.count("-g --sample-tokens", options.tokens, {}, "write at most this many new tokens");
    table.flag(
        "--stop-at-end", options.stop_at_end,
        "stop at an end token; --stop-at-end=0 goes on (default: stop if the model has a chat template)");
    table.number("--temperature", options.rule.temperature, {0, 1000},
                 "choose more randomly the higher this is; 0 always takes the likeliest token");
    table.number("--top-k", options.rule.top_k, {},
                 "choose among only this many of the likeliest tokens; 0 is all");
    table.number("--top-p", options.rule.top_p, {0, 1},
                 "choose among the likeliest tokens whose probabilities add up to this");
    table.number("--seed", options.seed, {0, UINT32_MAX},
                 "seed the random choices; the same seed gives the same text");
    table.section("Device");
    list_precision_options(table, options.backend, false);
}

}  // namespace llmc
