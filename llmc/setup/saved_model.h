// What the commands that use a saved model share: the model, its tokenizer and the device that runs it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "llmc/setup/model_choice.h"
#include "llmc/setup/program.h"
#include "llmc/setup/tokenizer_choice.h"
#include "llmc/setup/unused_flags.h"

namespace llmc {

// Standard output is for a command's result alone.
inline void print_aside(const std::string& line) { print_to(stderr, line + "\n"); }

struct SavedModelOptions {
    std::string name;
    std::string tokenizer;  // empty: the model's
    bool offline = false;
    std::optional<int64_t> step;  // of a run folder, or kBestStep; unset: the newest
    std::string base;             // empty: the one that an adapter names
};

class SavedModel {
public:
    explicit SavedModel(const SavedModelOptions& options, const ModelCheck& check = {})
        : hub_{.offline = options.offline, .notice = print_aside},
          opened_(open(options, hub_, check)),
          model_(merged(opened_)),
          tokenizer_(model_, hub_) {
        if (model_.tokenizer && model_.tokenizer->vocab_size() > model_.spec.vocab) {
            refuse(
                "-e {} has a tokenizer of {} tokens, but only {} embeddings. Put the model's own tokenizer "
                "beside it.",
                options.name, model_.tokenizer->vocab_size(), model_.spec.vocab);
        }
        warn_of_shadowed_tokenizer(options.tokenizer);
        if (options.tokenizer == "char") {
            if (!model_.tokenizer || !model_.tokenizer->vocabulary().by_character) {
                refuse("--tokenizer char depends on the training text. Name the run's tokenizer.json.");
            }
        } else if (!options.tokenizer.empty()) {
            tokenizer_.take_flag(options.tokenizer, named_tokenizer(options.tokenizer, hub_));
        }
    }

    // Any adapter is merged into the first, and apart from its base in the second.
    const OpenedModel& model() const { return model_; }
    const OpenedModel& unmerged() const { return opened_; }
    TokenizerChoice& tokenizer() { return tokenizer_; }

    // Without one, the user is told the `consequence`.
    std::optional<Tokenizer> tokenizer_if_any(const char* consequence) {
        try {
            return tokenizer_.required();
        } catch (const Error& error) {
            print_aside(fmt::format("note: {}, because {}", consequence, error.what()));
            return std::nullopt;
        }
    }

private:
    static OpenedModel open(const SavedModelOptions& options, const HubOptions& hub,
                            const ModelCheck& check) {
        warn_of_shadowed_model("-e", options.name);
        warn_of_shadowed_model("--base", options.base);
        return open_chosen_model(options.name, options.step, hub, options.base,
                                 [&](const OpenedModel& early) {
                                     check_tokenizer_flag(early, options.tokenizer, hub);
                                     if (check) check(early);
                                 });
    }

    HubOptions hub_;
    OpenedModel opened_;
    OpenedModel model_;
    TokenizerChoice tokenizer_;
};

inline std::unique_ptr<Backend> open_inference_backend(const Program& program, const BackendOptions& options,
                                                       const std::set<std::string>& given) {
    std::unique_ptr<Backend> backend = program.open_backend(options);
    if (!backend->device().notice.empty()) print_aside("note: " + backend->device().notice);
    UnusedFlags unused(given, print_aside);
    note_unused_device_flags(unused, backend->device());
    return backend;
}

inline void require_memory(const Backend& backend, int64_t bytes, std::string_view remedy) {
    if (bytes <= backend.free_bytes()) return;
    refuse("this needs {}, and {} MiB are free on {}. {}", format_mib(bytes), backend.free_bytes() / kMiB,
           backend.device().name, remedy);
}

}  // namespace llmc
