// What a run says before its first step, beyond llm.c's table, and after its last.
#pragma once

#include <fmt/ranges.h>
#include <csignal>

#include <string>
#include <vector>

#include "llmc/core/format.h"
#include "llmc/formats/lora_targets.h"
#include "llmc/setup/train_inputs.h"
#include "llmc/setup/train_options.h"

namespace llmc {

// To follow "frozen". Empty for the run's own precision.
inline const char* describe_base_format(const LoraSpec& lora) {
    if (is_quantized(lora.base_precision))
        return lora.base_precision == BasePrecision::fp8 ? " in FP8" : " in NF4";
    return lora.in_bf16.matrices ? " in BF16" : "";
}

inline void print_adapter(const ModelSpec& spec, const std::optional<Tokenizer>& tokenizer) {
    if (!spec.lora) return;
    say("{} parameters train, in {}; {} are frozen{}", ParameterTable(spec).count(), describe_adapter(spec),
        ParameterTable(spec.base()).count(), describe_base_format(*spec.lora));
    if (spec.lora->trained_tokens.empty() || !tokenizer) return;
    std::vector<std::string_view> names;
    for (const int32_t id : spec.lora->trained_tokens) names.push_back(tokenizer->token_bytes(id));
    say("the rows of these tokens train too, because the base has not learned them: {}",
        fmt::join(names, " "));
}

// Nothing for plain text.
inline void print_conversations(const TrainOptions& options, const TrainInputs& inputs) {
    if (!inputs.has_conversations()) return;
    const auto& [train, validation] = inputs.data;
    for (const auto& [purpose, data] : {std::pair("training", train), {"validation", validation}}) {
        for (const Corpus& source : data.sources()) {
            const std::string of_source = data.is_mixture() ? " on " + source.name() : "";
            if (source.size() > 0) {
                say("{}{}: {}", purpose, of_source, describe_examples(source));
            } else if (!options.holdout) {
                say("note: there are too few records to hold any out, so nothing is validated{}. -j names "
                    "others.",
                    of_source);
            }
        }
    }
    say("an example, with its targets between ⟦ and ⟧:\n{}",
        marked_example(train, inputs.model.tokenizer.value()));
    const int seq_len = options.seq_len.value();
    say("{} steps of {} tokens make {:.3g} epochs, at a rate of up to {:g}{}", options.steps,
        options.step_tokens,
        static_cast<double>(options.all_sequences() * seq_len) /
            static_cast<double>(train.sequences_per_epoch(seq_len) * seq_len),
        options.loop.schedule.peak,
        options.dpo_beta ? fmt::format(", by DPO with beta {:g}", *options.dpo_beta) : "");
}

// Nothing without --mix.
inline void print_mixture(const TrainOptions& options, const Corpus& data) {
    if (!data.is_mixture()) return;
    const int seq_len = options.seq_len.value();
    say("{:>6} {:>15} {:>8} {:>8}", "source", "tokens", "share", "epochs");
    for (size_t i = 0; i < data.sources().size(); ++i) {
        const Corpus& source = data.sources()[i];
        const int64_t taken = data.order().count_of(i, options.all_sequences());
        const int64_t epoch = std::max<int64_t>(source.sequences_per_epoch(seq_len), 1);
        say("{:>6} {:>15} {:>7.3g}% {:>8.3g}  {}", i + 1, source.size(), 100 * data.share_of(i),
            static_cast<double>(taken) / static_cast<double>(epoch), source.name());
    }
}

// `folder` is empty if nothing was saved, and `signal` 0 if none stopped the run.
inline void print_ending(const Program& program, const fs::path& folder, const Progress& progress,
                         const ModelSpec& spec, int signal, const Backend& backend) {
    if (signal != 0) {
        const std::string line = fmt::format(
            "Stopped by signal {} at step {}.{}\n", signal, progress.step,
            folder.empty() ? ""
                           : fmt::format(" To go on: {} -y 1 -o {}", program.name, folder_argument(folder)));
        print_to(stdout, line);
        // Ctrl-C also ends the `tee` that reads it.
        if (signal == SIGINT && std::ferror(stdout) != 0) print_to(stderr, line);
    }
    const auto model_path = [&](int64_t step) {
        return (folder / model_name(step, model_ending(spec))).string();
    };
    if (!folder.empty()) say("The model is saved in {}", model_path(progress.step));
    if (!folder.empty() && progress.best)
        say("The best validation loss was {:f}, of {}", progress.best->loss, model_path(progress.best->step));
    if (const int64_t total = backend.device().memory_bytes; total > 0)
        say("device memory usage: {} / {}", format_mib(total - backend.free_bytes()), format_mib(total));
}

}  // namespace llmc
