// The names of the files in a run folder.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "llmc/core/files.h"

namespace llmc {

constexpr const char* kMainLogName = "main.log";
constexpr const char* kMetricsName = "metrics.jsonl";
constexpr const char* kSettingsName = "settings.json";
constexpr const char* kTokenizerName = "tokenizer.json";
constexpr const char* kEventsPrefix = "events.out.tfevents.";  // TensorBoard's
constexpr const char* kRunLockName = ".lock";
constexpr const char* kEarlierRunPrefix = "previous_";

// How each tokenizer file that we write begins.
constexpr std::string_view kOurTokenizerStart = R"({"added_tokens":[)";

// Steps take eight digits in file names.
constexpr int64_t kMaxSteps = 99'999'999;

inline std::string earlier_run_name(int number) { return kEarlierRunPrefix + std::to_string(number); }
inline bool is_earlier_run_name(std::string_view name) {
    const size_t digits = std::string_view(kEarlierRunPrefix).size();
    return name.starts_with(kEarlierRunPrefix) && name.size() > digits &&
           name.find_first_not_of("0123456789", digits) == std::string_view::npos;
}
inline std::string mark_name(int64_t step) { return fmt::format("DONE_{:08}", step); }
inline std::string keep_name(int64_t step) { return fmt::format("KEEP_{:08}", step); }
inline std::string model_name(int64_t step, const char* ending) {
    return fmt::format("model_{:08}{}", step, ending);
}
inline std::string state_name(int64_t step, int rank, const char* ending) {
    return fmt::format("state_{:08}_{:05}{}", step, rank, ending);
}

// The step of the checkpoint that a file of this name belongs to, here or in llm.c.
inline std::optional<int64_t> checkpoint_step(const std::string& name) {
    const size_t digits = name.find('_') + 1;
    const auto number_at = [&](size_t first, size_t count) -> std::optional<int> {
        const std::string text = name.substr(std::min(first, name.size()), count);
        if (text.size() < count || text.find_first_not_of("0123456789") != std::string::npos) return {};
        return std::stoi(text);
    };
    const std::optional<int> step = number_at(digits, 8);
    if (!step) return std::nullopt;
    const int rank = number_at(digits + 9, 5).value_or(0);
    for (const char* ending : {".bin", ".safetensors"}) {
        if (name == model_name(*step, ending) || name == state_name(*step, rank, ending)) return *step;
    }
    return name == mark_name(*step) ? std::optional<int64_t>(*step) : std::nullopt;
}

// The step that a file of this name keeps from being deleted. That file is no part of the checkpoint.
inline std::optional<int64_t> kept_step(const std::string& name) {
    return name.starts_with("KEEP_") ? checkpoint_step("DONE" + name.substr(name.find('_'))) : std::nullopt;
}

inline bool is_run_file(const std::string& name) {
    return checkpoint_step(name) || kept_step(name) || name == kMainLogName || name == kMetricsName ||
           name == kSettingsName || name == kTokenizerName || name.starts_with(kEventsPrefix);
}

inline bool is_run_folder(const fs::path& path) {
    std::error_code ignored;
    return fs::exists(path / kRunLockName, ignored) && fs::exists(path / kSettingsName, ignored);
}

// Also by an earlier run that was moved aside.
inline bool is_written_by_run(const fs::path& path) {
    if (!is_run_file(path.filename())) return false;
    const fs::path folder = path.parent_path();
    return is_run_folder(folder) ||
           (folder.filename().native().starts_with(kEarlierRunPrefix) && is_run_folder(folder.parent_path()));
}

}  // namespace llmc
