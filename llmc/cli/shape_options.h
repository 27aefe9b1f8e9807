// The flags that shape a new model.
#pragma once

#include "llmc/cli/options.h"
#include "llmc/model/families/shape_options.h"

namespace llmc {

inline void list_shape_options(OptionTable& table, ShapeOptions& shape) {
    table.number("--layers", shape.layers, {1, kMaxLayers}, "give a new model this many transformer blocks");
    table.number("--channels", shape.channels, {1, kMaxChannels},
                 "give a new model this width: the size of each token's vector");
    table.number("--heads", shape.heads, {1, kMaxChannels},
                 "give a new model this many attention heads in each layer");
    table.number("--context", shape.context, {1, kMaxContext},
                 "let a new model read at most this many tokens at once");
    table.choice("--bias", shape.biases,
                 {{"all", Biases::all}, {"norms", Biases::norms}, {"none", Biases::none}},
                 "give a new model biases everywhere, only in its norms, or nowhere");
    table.flag("--untied", shape.untied,
               "give a new model an output matrix of its own, in place of reusing its token embedding");
    table.number(
        "--kv-heads", shape.kv_heads, {1, kMaxChannels},
        "share this many key and value heads among a new Llama's query heads (default: one for each)");
    table.number("--mlp-width", shape.mlp_width, {1, kMaxHidden},
                 "give a new Llama's MLP this many hidden units (default: 8/3 of the channels)");
    table.number("--rope-theta", shape.rope_theta, {1, 1e15},
                 "set the base of a new Llama's rotary position embedding (default 10000)");
    table.flag("--qk-norm", shape.qk_norm,
               "normalize a new Llama's queries and keys, which steadies training");
    table.choice(
        "--init", shape.init,
        {{"normal", InitScheme::normal}, {"zero", InitScheme::zero}, {"offset", InitScheme::offset}},
        "start all of a new model's matrices at random; with zero its output matrices at 0, so that it "
        "needs no warm-up; with offset also give its embeddings a common part (default normal)");
}

}  // namespace llmc
