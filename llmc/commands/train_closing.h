// The note that closes a run on a terminal: its result, a plot of its loss, and the commands to run next.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "llmc/core/amounts.h"
#include "llmc/core/terminal.h"
#include "llmc/report/text_plot.h"
#include "llmc/setup/fine_tuning_defaults.h"
#include "llmc/setup/model_choice.h"
#include "llmc/setup/train_inputs.h"
#include "llmc/setup/train_options.h"
#include "llmc/train/live_display.h"

namespace llmc::closing {

inline std::string duration_text(double seconds) {
    const auto whole = static_cast<int64_t>(seconds);
    if (whole < 60) return fmt::format("{:.1f} s", seconds);
    return whole < 3600 ? fmt::format("{} min {} s", whole / 60, whole % 60)
                        : fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

inline std::string progress_text(const TrainOptions& options, const LiveDisplay& display, int64_t step,
                                 bool is_finished) {
    std::string text =
        is_finished ? fmt::format("Finished at step {}.", step)
        : step < options.steps
            ? fmt::format("Stopped at step {} of {}.", step, options.steps)
            : fmt::format("Stopped after the last step, {}, before its validation and samples were done.",
                          step);
    const StepTimes& times = display.times();
    if (times.count() == 0) return text;
    const double seconds = display.seconds();
    return fmt::format("{} {} took {}; steps ran at {} tokens/s.", text,
                       times.count() == step ? "The run" : "The last " + counted(times.count(), "step"),
                       duration_text(seconds), rounded_count(times.mean_speed()));
}

inline std::string change_text(const char* kind, double first, double last) {
    if (loss_text(first) == loss_text(last)) return fmt::format("The {} loss is {}.", kind, loss_text(last));
    return fmt::format("The {} loss {} from {} to {}.", kind, last < first ? "fell" : "rose",
                       loss_text(first), loss_text(last));
}

// Empty if nothing was measured.
inline std::string result_text(const Curve& losses, const Curve& validations) {
    if (validations.size() < 2 && !losses.empty()) {
        std::string text = change_text("training", losses.begin()->second, recent_loss(losses));
        if (recent_steps(losses) == 1) return text;
        return text.insert(text.size() - 1, fmt::format(" (the first step, and the mean of the last {})",
                                                        recent_steps(losses)));
    }
    if (validations.empty()) return "";
    const double last = validations.rbegin()->second;
    std::string text = change_text("validation", validations.begin()->second, last);
    if (const int64_t step = validations.rbegin()->first; !losses.empty() && step < losses.rbegin()->first)
        text += fmt::format(" It was last measured at step {}.", step);
    const auto lowest = std::ranges::min_element(validations, {}, &Curve::value_type::second);
    if (lowest == validations.begin() || !has_risen_by(kValidationRise, lowest->second, last)) return text;
    text += fmt::format(" It was lowest, {}, at step {}.", loss_text(lowest->second), lowest->first);
    const Curve until_then(losses.begin(), losses.upper_bound(lowest->first));
    if (until_then.empty() || !(recent_loss(losses) < recent_loss(until_then))) return text;
    return text +
           " The training loss kept falling, so the model may be overfitting: use more data, or fewer steps "
           "(-x).";
}

// The default rate suits hundreds of examples. Empty unless the run is a fine-tune on far fewer.
inline std::string short_run_text(const TrainOptions& options, const TrainInputs& inputs) {
    const double rate = fine_tuning_rate(options.lora.is_on(), false);
    if (!inputs.has_conversations() || options.dpo_beta || options.loop.schedule.peak != rate ||
        options.steps == 0 || options.steps >= kFewFineTuningSteps)
        return "";
    return fmt::format(
        "So few steps change a model only a little. If it has not learned enough, add examples, or train "
        "anew with a higher learning rate, such as -l {:g}.",
        10 * rate);
}

struct NextCommand {
    std::string arguments;
    const char* purpose;
};

inline std::vector<NextCommand> next_commands(const TrainOptions& options, const TrainInputs& inputs,
                                              const Progress& progress, bool is_finished) {
    const std::string folder = folder_argument(options.output);
    const std::string model = model_argument(options.output) +
                              (progress.best && progress.best->step != progress.step ? " --step best" : "");
    // Beside the run folder, where no other run's files have the same name.
    const auto file = [&](const char* ending) {
        const fs::path path = (fs::path(options.output) / "").lexically_normal().parent_path();
        const bool has_name = path.has_filename() && path.filename() != "." && path.filename() != "..";
        return folder_argument((has_name ? path : path / "run").string() + ending);
    };
    std::vector<NextCommand> commands;
    if (!is_finished)
        commands.push_back(
            {"-y 1 -o " + folder, progress.step < options.steps ? "go on training" : "finish the run"});
    if (!is_finished && progress.step == 0) return commands;
    if (inputs.has_conversations()) {
        commands.push_back({"chat -e " + model, "talk with it"});
    } else if (inputs.model.tokenizer) {
        commands.push_back({fmt::format("generate -e {} --prompt \"The\"", model), "continue a text"});
    }
    if (progress.step > 0)
        commands.push_back({fmt::format("report {} -o {}", folder, file(".html")), "charts for a browser"});
    if (is_finished && inputs.model.tokenizer) {
        commands.push_back(
            {fmt::format("export -e {} --format gguf -o {}", model, file(".gguf")), "a file for llama.cpp"});
    }
    return commands;
}

// A command is never wrapped, and has its line to itself, so that it can be copied.
inline std::string commands_text(const Program& program, const std::vector<NextCommand>& commands) {
    std::string text = commands.empty() ? "" : "\nNext:\n";
    for (const NextCommand& command : commands)
        text += fmt::format("  {}:\n    {} {}\n", command.purpose, program.typed_name(), command.arguments);
    return text;
}

// `is_finished` is false if a signal stopped the run, which may be after its last step.
inline void print(const Program& program, const TrainOptions& options, const TrainInputs& inputs,
                  const Progress& progress, const LiveDisplay& display, bool is_finished) {
    const int columns = text_columns(stdout);
    std::string text = "\n";
    if (const std::string plot = loss_plot(display.losses(), display.validations(), columns); !plot.empty())
        text += plot + "\n";
    text += paragraph(progress_text(options, display, progress.step, is_finished), columns);
    text += paragraph(result_text(display.losses(), display.validations()), columns);
    if (is_finished) text += paragraph(short_run_text(options, inputs), columns);
    if (inputs.has_conversations() && options.loop.sample_every > 0 && is_finished) {
        text += paragraph(
            "The samples always take the likeliest token, so a small model may repeat itself in them. The "
            "chat command also takes less likely ones, and --seed N gives it other answers.",
            columns);
    }
    if (options.output.empty())
        return print_to(stdout,
                        text + paragraph("Nothing was saved. Add -o FOLDER to keep the model.", columns));
    const auto model_path = [&](int64_t step) {
        return (fs::path(options.output) / model_name(step, model_ending(inputs.model.spec))).string();
    };
    text += fmt::format("The model is saved in {}\n", model_path(progress.step));
    if (progress.best && progress.best->step != progress.step)
        text += fmt::format("The best one is {}\n", model_path(progress.best->step));
    print_to(stdout, text + commands_text(program, next_commands(options, inputs, progress, is_finished)));
}

}  // namespace llmc::closing
