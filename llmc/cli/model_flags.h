// The flags that the commands share for a saved model and for precision.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "llmc/cli/options.h"
#include "llmc/cli/repeated_flags.h"
#include "llmc/setup/saved_model.h"

namespace llmc {

inline void list_checkpoint_step(OptionTable& table, std::optional<int64_t>& step, std::string help) {
    table.custom(
        "--step", "N|best", std::move(help),
        [&step](std::string_view flag, const std::string& value) {
            if (value != "best" &&
                (value.empty() || value.find_first_not_of("0123456789") != std::string::npos))
                refuse("{} needs the step of a checkpoint, or best, not '{}'.", flag, value);
            step = value == "best" ? kBestStep : parse_number<int64_t>(flag, value, {0, kMaxSteps});
        },
        [&step]() -> std::optional<std::string> {
            if (!step) return std::nullopt;
            return step == kBestStep ? "best" : number_text(*step);
        });
}

inline void list_model_options(OptionTable& table, SavedModelOptions& model) {
    table.section("Model");
    table.text("-e --model", "MODEL", model.name,
               "use this model: a file, a run folder, a Hugging Face folder, gpt2 or hf:OWNER/NAME");
    list_checkpoint_step(table, model.step, "take this checkpoint of a run folder (default: the newest)");
    table.text("--base", "MODEL", model.base,
               "put an adapter on this model (default: the one that the adapter names)");
    table.text(
        "--tokenizer", "NAME|PATH", model.tokenizer,
        "split text into tokens with gpt2, byte, hf:OWNER/NAME or a tokenizer file (default: the model's)");
    table.flag("--offline", model.offline,
               "use only files that are already here, and open no network connection");
}

inline void list_precision_options(OptionTable& table, BackendOptions& backend, bool trains) {
    std::vector<std::pair<std::string, DType>> precisions{{"bf16", DType::bf16}, {"fp32", DType::f32}};
    if (trains) precisions.emplace_back("fp8", DType::e4m3);
    table.choice("--precision", backend.precision, precisions,
                 trains ? "compute in this number format; fewer bits are faster (default: bf16 where the "
                          "device has it, on a CPU only for --lora on BF16 weights; --recipe may take fp8)"
                        : "compute in this number format (default: bf16 on a GPU that has it, else fp32)");
    table.toggle("-f --tf32", backend.tf32,
                 "let a GPU multiply FP32 matrices in TF32, which is faster and less exact");
}

// Parses all of the command's flags, of which `model` has those of list_model_options.
inline void parse_model_command(OptionTable& table, const char* command, Arguments arguments,
                                const SavedModelOptions& model) {
    const std::vector<std::string> others = table.parse(arguments);
    if (!others.empty()) {
        refuse(
            "'{}' is not the value of a flag. Put a glob or a text in quotes, and write a switch as --name "
            "or --name=0; {} --help lists the flags.",
            others.front(), command);
    }
    if (model.name.empty()) refuse("{} needs a model: -e FILE, -e RUN_FOLDER or -e gpt2.", command);
    warn_of_dropped_inputs(table);
}

}  // namespace llmc
