// The short summary that opens a run on a terminal, in place of llm.c's table.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/commands/train_summary.h"
#include "llmc/core/amounts.h"
#include "llmc/core/terminal.h"
#include "llmc/model/families/presets.h"
#include "llmc/setup/train_inputs.h"
#include "llmc/setup/train_options.h"
#include "llmc/train/memory_plan.h"

namespace llmc::overview {

constexpr size_t kMostLines = 15;
constexpr int kLabelColumns = 12;

struct Row {
    std::string label;
    std::string text;
};

// Wraps each row, then shortens the longest until all fit in kMostLines.
inline std::string layout(const std::vector<Row>& rows, int columns) {
    const int width = columns - kLabelColumns;
    std::vector<std::vector<std::string>> blocks;
    size_t lines = 0;
    for (const Row& row : rows) lines += blocks.emplace_back(wrapped(row.text, width)).size();
    for (; lines > std::max(kMostLines, rows.size()); --lines) {
        auto& longest = *std::ranges::max_element(blocks, {}, [](const auto& block) { return block.size(); });
        longest.pop_back();
        longest.back() = fmt::format("{}...", first_columns(longest.back(), width - 3));
    }
    std::string text;
    for (size_t i = 0; i < rows.size(); ++i) {
        for (size_t line = 0; line < blocks[i].size(); ++line)
            text += fmt::format("{:<{}}{}\n", line == 0 ? rows[i].label : "", kLabelColumns, blocks[i][line]);
    }
    return text;
}

// A resumed run has absolute paths, which are mostly under the working folder.
inline std::string short_path(const std::string& path) {
    std::error_code ignored;
    return std::string(without_prefix(path, (fs::current_path(ignored) / "").native()));
}

inline std::string model_text(const TrainInputs& inputs) {
    const ModelSpec& spec = inputs.model.spec;
    const std::string name = inputs.model_name == kResumedModelName ? "the run's checkpoint"
                             : !descriptor_shape(inputs.model_name) ? short_path(inputs.model_name)
                             : spec.attention().rope                ? "a new Llama"
                                                                    : "a new GPT-2";
    return fmt::format("{}: {}, {}, {} wide", name, counted(ParameterTable(spec.base()).count(), "parameter"),
                       counted(spec.depth(), "layer"), counted(spec.channels, "channel"));
}

inline std::string adapter_text(const ModelSpec& spec) {
    const size_t tokens = spec.lora->trained_tokens.size();
    const std::string_view format = describe_base_format(*spec.lora);
    return fmt::format("LoRA of rank {}{}: {} train, the model is frozen{}{}", spec.lora->rank,
                       tokens > 0 ? " and " + counted(static_cast<int64_t>(tokens), "new token") : "",
                       counted(ParameterTable(spec).count(), "parameter"),
                       format.empty() ? "" : " and stored", format);
}

inline std::string examples_text(const Corpus& data) {
    int64_t records = 0;
    for (const Corpus& source : data.sources()) records += std::ssize(source.examples()->all());
    return counted(records, data.has_pairs() ? "pair" : "example");
}

inline std::string size_text(const Corpus& data) {
    const std::string tokens = counted(data.size(), "token");
    return data.has_examples() ? fmt::format("{} ({})", examples_text(data), tokens) : tokens;
}

// `held_out` is null unless it comes from the same files.
inline std::string data_text(const Corpus& data, const Corpus* held_out) {
    if (!data.is_mixture())
        return fmt::format("{}: {} for training{}", short_path(data.name()), size_text(data),
                           held_out == nullptr
                               ? ""
                               : fmt::format(", and {} for validation",
                                             held_out->has_examples() ? examples_text(*held_out)
                                                                      : counted(held_out->size(), "token")));
    std::vector<std::string> shares;
    for (size_t i = 0; i < data.sources().size(); ++i)
        shares.push_back(
            fmt::format("{:.3g}% {}", 100 * data.share_of(i), short_path(data.sources()[i].name())));
    return fmt::format("{}, mixed as {}", size_text(data), fmt::join(shares, ", "));
}

inline std::string every_text(int64_t period) {
    return period == 1 ? "every step" : "every " + counted(period, "step");
}

// `scored` counts the tokens that a validation predicts.
inline std::string validation_text(const TrainOptions& options, const CorpusSplit& data, int64_t scored) {
    if (scored == 0) {
        const bool is_too_small = data.validation.size() == 0 && !options.holdout && options.val_data.empty();
        return is_too_small ? "none: too little data to hold any out; -j names other data" : "none";
    }
    const int64_t period = options.loop.validate_every;
    const Corpus& all = data.validation;
    const bool is_part = !all.has_examples() && scored < all.size() * 9 / 10;
    const std::string amount =
        all.has_examples() ? fmt::format("{} from {}", counted(scored, "answer token"), examples_text(all))
                           : counted(is_part ? all.size() : scored, "token");
    return fmt::format(
        "{} {}{} scored {}", amount,
        options.val_data.empty() ? "held out from the data" : "of " + short_path(all.name()),
        is_part ? fmt::format("; to save time, only {} are", rounded_count(scored)) : ",",
        period > 0 && period < options.steps ? every_text(period) : "before and after training");
}

inline std::string steps_text(const TrainOptions& options, const Corpus& data) {
    const int seq_len = options.seq_len.value();
    std::string steps =
        fmt::format("{}, {} {} of {}", options.steps, options.has_smaller_steps() ? "growing to" : "each on",
                    counted(options.step_sequences(), "sequence"), counted(seq_len, "token"));
    if (data.has_examples()) steps += ", filled with whole examples and padding";
    if (data.is_mixture() || options.overfit) return steps;
    const double epochs =
        static_cast<double>(options.all_sequences() * seq_len) /
        static_cast<double>(std::max<int64_t>(data.sequences_per_epoch(seq_len), 1) * seq_len);
    if (epochs < 0.995) return fmt::format("{}: {:.2g}% of the data", steps, 100 * epochs);
    const std::string passes = rounded_count(std::max(epochs, 1.0));
    return fmt::format("{}: {} {} over the data", steps, passes, passes == "1" ? "pass" : "passes");
}

inline std::string optimizer_text(const TrainOptions& options) {
    const double rate = options.loop.schedule.peak;
    const std::string text =
        options.optimizer.is_muon()
            ? fmt::format(
                  "Muon for matrices, with a learning rate up to {:g}; AdamW for the rest, up to {:g}",
                  options.optimizer.applied_to({}, rate).muon->rate_factor * rate, rate)
        : options.optimizer.is_galore()
            ? fmt::format("GaLore of rank {} and AdamW, with a learning rate up to {:g}",
                          options.optimizer.galore().rank, rate)
            : fmt::format("AdamW, with a learning rate up to {:g}", rate);
    return options.dpo_beta ? fmt::format("{}, on the DPO loss with beta {:g}", text, *options.dpo_beta)
                            : text;
}

inline std::string device_text(const TrainOptions& options, const DeviceInfo& device,
                               const MemoryPlan& plan) {
    const int ranks = options.parallel.ranks;
    return fmt::format("{}{}, computing in {}; needs {}", ranks > 1 ? fmt::format("{} x ", ranks) : "",
                       device.name, device.uses_tf32 ? "TF32" : device.precision_name(),
                       memory_text(plan.total()));
}

inline std::string output_text(const TrainOptions& options) {
    if (options.output.empty()) return "nothing is saved; add -o FOLDER to keep the model";
    const int64_t period = options.loop.saving.save_every;
    return fmt::format("{}, saved {}at the end and on Ctrl-C", options.output,
                       period > 0 ? every_text(period) + ", " : "");
}

// On one line, from shortly before its first target. `columns` is about how long it may be.
inline std::string example_text(const Document& document, const Tokenizer& tokenizer, int columns) {
    std::string text;
    for (const char letter : marked_document(document, tokenizer))
        text += letter == '\n' ? "\\n" : std::string(1, letter == '\t' ? ' ' : letter);
    if (first_columns(text, columns).size() == text.size()) return text;
    const auto lead = static_cast<size_t>(columns) * 3 / 4;
    if (const size_t target = text.find("⟦"); target != text.npos && target > lead) {
        size_t start = target - lead;
        while (is_utf8_continuation(text[start])) ++start;
        text.replace(0, start, "...");
    }
    const std::string_view shown = first_columns(text, columns);
    return fmt::format("{}{}", shown, shown.size() < text.size() ? "..." : "");
}

inline void add_example(std::vector<Row>& rows, const TrainInputs& inputs, int columns) {
    const std::span<const Example> examples = examples_of(inputs.data.train);
    if (examples.empty()) return;
    const auto add = [&](const char* label, size_t document, int lines) {
        // Wrapping leaves part of each line empty.
        rows.push_back({label, example_text(examples[0].documents[document], inputs.model.tokenizer.value(),
                                            lines * (columns - kLabelColumns) * 3 / 4)});
    };
    if (inputs.data.train.has_pairs()) {
        add("Chosen", 0, 2);
        add("Rejected", 1, 2);
    } else {
        add("Example", 0, 3);
        rows.push_back({"",
                        "(The model learns to write the part between ⟦ and ⟧. Its chat template adds the "
                        "markers around each turn, and may add a system message.)"});
    }
}

// Data that does not reach the model is too important for a row that may be shortened.
inline void note_lost_records(const CorpusSplit& data) {
    for (const Corpus* corpus : {&data.train, &data.validation}) {
        for (const Corpus& source : corpus->sources()) {
            if (source.examples() == nullptr || source.examples()->records().causes.empty()) continue;
            say("note: of the {} records in {}:{}", corpus == &data.train ? "training" : "validation",
                short_path(source.name()), source.examples()->records().causes);
        }
    }
}

inline void print(const TrainOptions& options, const TrainInputs& inputs, const DeviceInfo& device,
                  const MemoryPlan& plan, int64_t val_tokens) {
    const int columns = text_columns(stdout);
    std::vector<Row> rows = {{"Model", model_text(inputs)}};
    if (inputs.model.spec.lora) rows.push_back({"Adapter", adapter_text(inputs.model.spec)});
    const bool holds_out =
        options.val_data.empty() && !options.is_demo() && !options.overfit && val_tokens > 0;
    rows.push_back({"Data", data_text(inputs.data.train, holds_out ? &inputs.data.validation : nullptr)});
    add_example(rows, inputs, columns);
    rows.insert(rows.end(),
                {{"Validation", validation_text(options, inputs.data, val_tokens)},
                 {"Steps", steps_text(options, inputs.data.train)},
                 {"Optimizer", optimizer_text(options)},
                 {"Device", device_text(options, device, plan)},
                 {"Output", output_text(options)},
                 {"Loss", options.dpo_beta ? "starts at 0.693; lower means it favours the chosen answers"
                                           : "the error in predicting the next token; lower is better"}});
    say("{}", layout(rows, columns));
    note_lost_records(inputs.data);
}

}  // namespace llmc::overview
