// The flags that trade time or precision for memory.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "llmc/cli/options.h"
#include "llmc/setup/train_options.h"

namespace llmc {

constexpr int kRowsInTile = 128;

inline Offload parse_offload(std::string_view list) {
    Offload offload;
    for (size_t first = 0; list != "none" && first <= list.size();) {
        const std::string_view word = list.substr(first, list.find(',', first) - first);
        const auto* part = std::ranges::find(kOffloadParts, word, [](const auto& p) { return p.first; });
        if (part == kOffloadParts.end()) {
            refuse(
                "--offload needs none, or some of optimizer, gradients, weights and activations with commas "
                "between them, not '{}'.",
                list);
        }
        offload.*part->second = true;
        first += word.size() + 1;
    }
    return offload;
}

inline void list_memory_options(OptionTable& table, TrainOptions& o) {
    MemoryOptions& memory = o.memory;
    table.section("Memory");
    table.number("--device-gib", o.device_gib, {1, 1e6},
                 "use no more of a device than this many GiB; with --dry-run, plan for such devices");
    table.choice(
        "-r --recompute", memory.recompute,
        {{"0", Recompute::nothing},
         {"1", Recompute::gelu},
         {"2", Recompute::norms},
         {"3", Recompute::blocks}},
        "save memory by computing results again in the backward pass: 0 none, 1 the MLP's activation, 2 "
        "also the norms, 3 whole blocks (default: the fastest that fits)");
    table.flag("--keep-attention", memory.keep_attention,
               "as -r 3, but keep attention's output, which is slow to compute again on long sequences");
    table.number("--recompute-layers", memory.recompute_layers, {1},
                 "as -r 3 for only this many layers, and as -r 2 for the others");
    table.number("--mlp-chunk", memory.mlp_chunk, {kRowsInTile},
                 "as -r 3, and run the MLP on only this many tokens at a time, for very long sequences");
    table.custom(
        "--offload", "LIST",
        "keep some of optimizer,gradients,weights,activations in the host's memory, or none (default: only "
        "what does not fit otherwise)",
        [&memory](std::string_view, const std::string& value) { memory.offload = parse_offload(value); },
        [&memory] { return memory.offload ? std::optional(offload_text(*memory.offload)) : std::nullopt; });
    table.toggle("-w --master-weights", o.adam.master_weights,
                 "keep an FP32 copy of BF16 weights, in which small updates add up");
    table.choice("--optimizer-state", memory.moments,
                 {{"fp32", DType::f32}, {"bf16", DType::bf16}, {"int8", DType::i8}},
                 "the type of the optimizer's moments (default fp32)");
    table.choice("--gradients", memory.gradients, {{"fp32", DType::f32}, {"bf16", DType::bf16}},
                 "the type in which gradients add up (default fp32)");
    table.flag("--lean", memory.lean, "short for -w 0 --gradients bf16 --optimizer-state int8");
    table.number("-z --zero-stage", o.parallel.zero_stage, {0, 3},
                 "divide among the ranks: 1 the optimizer's state, 2 also the gradients, 3 the weights too");
}

inline void check_memory_options(const TrainOptions& options) {
    const MemoryOptions& memory = options.memory;
    if (memory.refines_recomputation() && memory.recompute.value_or(Recompute::blocks) != Recompute::blocks) {
        refuse("{} is for -r 3, which recomputes whole blocks. Leave it out, or leave out -r.",
               memory.recompute_layers ? "--recompute-layers"
               : memory.mlp_chunk      ? "--mlp-chunk"
                                       : "--keep-attention");
    }
    if (memory.mlp_chunk && memory.recompute_layers)
        refuse("--mlp-chunk recomputes every layer, and --recompute-layers only some. Give only one.");
    if (memory.mlp_chunk.value_or(0) % kRowsInTile != 0)
        refuse("--mlp-chunk needs a multiple of {}, such as 4096, not {}.", kRowsInTile, *memory.mlp_chunk);
}

}  // namespace llmc
