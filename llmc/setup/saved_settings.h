// A run's settings as its checkpoints and settings.json hold them: each flag's value, by its long name.
#pragma once

#include <string>

#include "llmc/model/families/presets.h"
#include "llmc/setup/train_options.h"
#include "llmc/text/file_list.h"

namespace llmc {

// Converts between the two forms of the settings. The command line provides it, since it defines the flags.
struct SettingsCodec {
    Settings (*encode)(TrainOptions options);
    void (*decode)(const Settings& values, TrainOptions& options);
};

// The flags that describe the run itself, not this one start of it. Paths work from any folder.
inline Settings run_settings(TrainOptions options, const SettingsCodec& codec) {
    for (MixedSource& source : options.mix) source.path = absolute_pattern(source.path);
    Settings settings = codec.encode(options);
    for (const char* flag :
         {"--output", "--resume", "--dry-run", "--profile", "--offline", "--ranks", "--rank",
          "--gpus-per-node", "--rendezvous", "--server", "--shared-folder", "--timeout"}) {
        settings.erase(flag);
    }
    for (auto& [flag, value] : settings) {
        const bool is_word = value == "gpt2" || value == "byte" || value == "char" ||
                             value.starts_with("hf:") || descriptor_shape(value);
        if (flag == "--train-data" || flag == "--val-data" || flag == "--choices")
            value = absolute_pattern(value);
        if (flag == "--chat-template" && value != "chatml") value = fs::absolute(value).string();
        const bool may_be_word = flag == "--model" || flag == "--base" || flag == "--tokenizer";
        if (flag == "--branch" || (may_be_word && !is_word)) value = fs::absolute(value).string();
    }
    return settings;
}

// A run from before --tables read its CSV as plain text.
inline void keep_saved_csv_reading(Settings& saved) { saved.emplace("--tables", "0"); }

// A saved setting holds, unless the command line gives that flag or one that replaces it.
inline void inherit_settings(TrainOptions& options, Settings saved, const Program& program,
                             const SettingsCodec& codec) {
    keep_saved_csv_reading(saved);
    if (options.is_chosen("--train-data")) saved.erase("--mix");
    if (options.is_chosen("--mix")) saved.erase("--train-data");
    if (options.is_chosen("--val-batches")) saved.erase("--val-tokens");
    if (options.is_chosen("--val-data")) saved.erase("--holdout");
    if (options.is_chosen("--holdout")) saved.erase("--val-data");
    if (options.is_chosen("--steps") || options.is_chosen("--tokens") || options.is_chosen("--epochs")) {
        for (const char* length : {"--steps", "--tokens", "--epochs"}) saved.erase(length);
    }
    // The steps that these came to depend on a step's size.
    const bool counts_tokens = saved.contains("--tokens") || saved.contains("--epochs");
    if (counts_tokens && (options.is_chosen("--step-tokens") || options.is_chosen("--batch-ramp")))
        saved.erase("--steps");
    if (options.is_chosen("--recompute") || options.memory.refines_recomputation()) {
        for (const char* flag : {"--recompute", "--keep-attention", "--recompute-layers", "--mlp-chunk"})
            saved.erase(flag);
    }
    if (options.is_chosen("--lean")) {
        for (const char* part : {"--gradients", "--optimizer-state"}) saved.erase(part);
    }
    if (options.is_chosen("--tp")) saved.erase("--pp");
    if (options.is_chosen("--pp")) saved.erase("--tp");
    const bool has_adapter = saved.contains("--lora") && saved.at("--lora") != "0";
    if (const auto precision = saved.find("--precision");
        precision != saved.end() && precision->second == "bf16" && !program.uses_gpu && !has_adapter)
        saved.erase(precision);
    std::erase_if(saved, [&](const auto& entry) { return options.is_chosen(entry.first); });
    codec.decode(saved, options);
    for (const auto& entry : saved) options.inherited.insert(entry.first);
    check_overfitting(options);
}

// A checkpoint from before a flag existed was made with its default, but for --tables.
inline Settings with_defaults(Settings saved, const SettingsCodec& codec) {
    keep_saved_csv_reading(saved);
    saved.merge(run_settings({}, codec));
    return saved;
}

}  // namespace llmc
