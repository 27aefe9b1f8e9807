// The flags that choose an optimizer.
#pragma once

#include "llmc/cli/options.h"
#include "llmc/setup/optimizer_options.h"

namespace llmc {

inline void list_optimizer_options(OptionTable& table, OptimizerOptions& o) {
    table.choice(
        "--optimizer", o.kind,
        {{"adamw", OptimizerKind::adamw}, {"muon", OptimizerKind::muon}, {"galore", OptimizerKind::galore}},
        "the rule that updates the weights; muon and galore take the layers' matrices, and leave the rest to "
        "AdamW");
    table.number("--muon-lr", o.muon_rate, {0, 1000},
                 "the peak learning rate of the matrices that Muon updates (default 0.02)");
    table.number("--muon-momentum", o.muon_momentum, {0, 0.9999999},
                 "the share of its momentum that Muon keeps at each step (default 0.95)");
    table.number("--muon-output-factor", o.muon_output_factor, {0, 1000},
                 "the factor on Muon's steps for the output matrices of attention and the MLP (default 1)");
    table.number(
        "--galore-rank", o.galore_rank, {1, 1 << 20},
        "the rank to which GaLore projects each matrix's gradient, to save optimizer memory (default 128)");
    table.number("--galore-update-gap", o.galore_update_gap, {1, 1 << 30},
                 "the steps after which GaLore finds each projection anew (default 200)");
    table.number("--galore-scale", o.galore_scale, {0, 1000},
                 "the factor on the steps of the matrices that GaLore updates (default 0.25)");
    table.number("--embedding-lr", o.embedding_rate, {0, 1000},
                 "the peak learning rate of token and position embeddings (default: -l)");
    table.number("--final-norm-lr", o.final_norm_rate, {0, 1000},
                 "the peak learning rate of the final norm's weight, which scales the logits (default: -l)");
}

}  // namespace llmc
