// --config: the flags of training from a JSON file, in the form of a run's settings.json.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "llmc/cli/train_flags.h"
#include "llmc/core/environment.h"
#include "llmc/core/python_json.h"
#include "llmc/setup/recipe.h"
#include "llmc/setup/saved_settings.h"
#include "llmc/text/text_stream.h"

namespace llmc {

class ConfigFile {
public:
    // `path` is the file, or a run folder. All of it is checked, also what the command line overrides.
    explicit ConfigFile(fs::path path) : path_(std::move(path)) {
        if (std::error_code ignored; fs::is_directory(path_, ignored)) path_ /= kSettingsName;
        const std::string text = read_text();
        const Json root = parse_json(text, in_quotes(path_));
        if (!root.is_object())
            refuse(R"(--config {} is no JSON object of flags, such as {{"--learning-rate": 3e-4}}.)", path_);
        TrainOptions checked;
        OptionTable table;
        list_train_options(table, checked);
        try {
            refuse_repeated_keys(text);
            for (const auto& entry : root.items()) take(table, entry.key(), entry.value());
        } catch (const Error& error) {
            refuse("--config {}: {}", path_, error.what());
        }
        values_ = table.values();
        std::erase_if(values_, [&](const auto& entry) { return !table.given(entry.first); });
        is_saved_by_run_ = values_.size() > run_settings({}, kTrainFlags).size() * 2 / 3;
        if (!is_saved_by_run_) return;
        drop_derived_values(checked);
        keep_saved_recipe(values_, checked);
        keep_saved_csv_reading(values_);
    }

    // Sets each flag as if it had been typed, unless `table` has that flag or one that replaces it. `options`
    // are those that it lists.
    void apply(OptionTable& table, TrainOptions& options) const {
        const std::set<std::string> given = table.given_flags();
        const TrainOptions typed = options;
        const Settings defaults = flag_values({});
        for (const auto& [flag, value] : values_) {
            if (is_overridden(flag, given) || is_ruled_out(flag, value, typed.memory)) continue;
            if (typed.lora.rank == 0 && (flag.starts_with("--lora-") || flag == "--base-precision")) continue;
            if (given.contains("--optimizer") && is_for_another(flag, typed.optimizer)) continue;
            table.parse(std::array{fmt::format("{}={}", flag, value)});
            // A run saves every flag. Those at their defaults hold too, but need no note if they do nothing.
            if (is_saved_by_run_ && defaults.contains(flag) && defaults.at(flag) == value)
                options.inherited.insert(flag);
        }
        if (steps_beside_epochs_ && !is_overridden("--epochs", given))
            options.steps_beside_epochs = steps_beside_epochs_;
        options.config_files.push_back(path_);
        options.dropped_inputs.insert(options.dropped_inputs.end(), warnings_.begin(), warnings_.end());
    }

private:
    bool is_overridden(const std::string& flag, const std::set<std::string>& given) const {
        static const std::vector<std::set<std::string>> alternatives = {{"--steps", "--tokens", "--epochs"},
                                                                        {"--val-batches", "--val-tokens"},
                                                                        {"--val-data", "--holdout"},
                                                                        {"--train-data", "--mix"},
                                                                        {"--model", "--branch"}};
        const auto is_given = [&](const std::string& other) { return given.contains(other); };
        // Another start replaces the whole of the file's.
        if ((flag == "--step" || flag == "--base") &&
            (values_.contains("--model") || values_.contains("--branch")) &&
            (is_given("--model") || is_given("--branch")))
            return true;
        return is_given(flag) || std::ranges::any_of(alternatives, [&](const std::set<std::string>& flags) {
                   return flags.contains(flag) && std::ranges::any_of(flags, is_given);
               });
    }

    // Memory flags replace each other only where their values disagree.
    static bool is_ruled_out(const std::string& flag, const std::string& value, const MemoryOptions& typed) {
        const bool keeps_blocks = typed.recompute.value_or(Recompute::blocks) != Recompute::blocks;
        if (flag == "--recompute") return value != "3" && typed.refines_recomputation();
        if (flag == "--keep-attention") return keeps_blocks;
        if (flag == "--recompute-layers") return keeps_blocks || typed.mlp_chunk;
        if (flag == "--mlp-chunk") return keeps_blocks || typed.recompute_layers;
        return typed.is_lean() && (flag == "--gradients" || flag == "--optimizer-state");
    }

    static bool is_for_another(const std::string& flag, const OptimizerOptions& typed) {
        return (flag.starts_with("--muon-") && !typed.is_muon()) ||
               (flag.starts_with("--galore-") && !typed.is_galore());
    }

    std::string read_text() const {
        constexpr size_t kLongestFile = kMiB;
        int64_t bytes_read = 0;
        const TextStream stream = open_text_stream(path_, bytes_read);
        std::string text(stream.bytes->peek(kLongestFile + 1));
        if (trimmed(text).empty())
            refuse(
                "--config {} is empty. Name a JSON file of flags; of several ranks, only the first can read "
                "standard input.",
                path_);
        if (!stream.binary.name.empty() || text.size() > kLongestFile)
            refuse("--config {} is not a file of flags: a JSON object of at most 1 MiB.", path_);
        return text;
    }

    // The library keeps only the last.
    static void refuse_repeated_keys(const std::string& text) {
        std::set<std::string> keys;
        std::ignore = Json::parse(from_python_json(text, NonFinite::to_string),
                                  [&](int depth, Json::parse_event_t event, const Json& key) {
                                      if (depth == 1 && event == Json::parse_event_t::key &&
                                          !keys.insert(key.get<std::string>()).second)
                                          refuse("{} is there twice. Keep one.", json_text(key));
                                      return true;
                                  });
    }

    // "--learning-rate", "-l", "learning-rate" and "learning_rate" are the same key.
    static void take(OptionTable& table, const std::string& key, const Json& value) {
        std::string name = std::string(trimmed(key)).substr(0, 80);
        if (without_prefix(name, "-").size() > 1)
            name = lower_case(name);  // llm.c's L and C are sizes, and not -l and -c
        std::ranges::replace(name, '_', '-');
        if (!name.starts_with('-')) name.insert(0, table.names_option("-" + name) ? "-" : "--");
        if (name == "--config") refuse("a file cannot name another. Repeat --config on the command line.");
        if (name == "--verbose") refuse("--verbose is no setting of a run. Give it on the command line.");
        const std::string flag = table.long_name(name);
        if (table.given(flag)) refuse("{} is there under two names. Keep one.", flag);
        if (value.is_null()) return;
        const std::string placeholder = table.placeholder(flag);
        // The parser keeps a number's value and not its spelling, so 1.50 would name the folder 1.5.
        if (value.is_number_float() && table.takes_text(flag))
            refuse("{} needs a string, and has a number. Put it in quotes.", flag);
        std::vector<std::string> texts;
        const bool is_list = value.is_array() && !value.empty() && (placeholder == "LIST" || flag == "--mix");
        for (const Json& item : is_list ? value : Json::array({value}))
            texts.push_back(flag_text(flag, item, placeholder.empty() || placeholder == "0|1"));
        if (placeholder == "LIST") texts = {fmt::format("{}", fmt::join(texts, ","))};
        for (const std::string& text : texts) table.parse(std::array{fmt::format("{}={}", flag, text)});
    }

    // The value as it would be typed.
    static std::string flag_text(const std::string& flag, const Json& value, bool is_switch) {
        if (value.is_structured() || value.is_null() || (value.is_boolean() && !is_switch))
            refuse("{} needs one number or string, not {}.", flag, json_text(value).substr(0, 80));
        // 1e4 and 100.0 are whole numbers too.
        if (const double number = value.is_number_float() ? value.get<double>() : NAN;
            number == std::trunc(number) && std::abs(number) <= 1e15)
            return std::to_string(std::llround(number));
        std::string text =
            value.is_string() ? unescape_invalid_utf8(value.get<std::string>()) : json_text(value);
        if (text.find('\0') != std::string::npos) refuse("the value of {} holds a NUL. Remove it.", flag);
        if (!is_switch) return with_home_folder(text);
        const std::string word = lower_case(text);
        if (word == "true" || word == "yes" || word == "on") return "1";
        return word == "false" || word == "no" || word == "off" ? "0" : text;
    }

    // A run saves the steps that --tokens or --epochs came to, and -m beside the --val-tokens that replaced
    // it.
    void drop_derived_values(const TrainOptions& saved) {
        const auto drop = [&](const char* flag, const char* replacement, bool agrees) {
            if (!values_.contains(flag) || !values_.contains(replacement)) return;
            if (!agrees) {
                warnings_.push_back(fmt::format("{} {} in {} is left out, because {} there replaces it.",
                                                flag, values_[flag], path_, replacement));
            }
            values_.erase(flag);
        };
        drop("--steps", "--tokens",
             saved.step_tokens > 0 && saved.total_tokens &&
                 saved.steps == saved.steps_for(*saved.total_tokens));
        // What --epochs comes to is known only with the data.
        if (values_.contains("--epochs") && values_.contains("--steps")) steps_beside_epochs_ = saved.steps;
        drop("--steps", "--epochs", true);
        drop("--val-batches", "--val-tokens", saved.val_batches == TrainOptions().val_batches);
    }

    fs::path path_;
    Settings values_;
    bool is_saved_by_run_ = false;  // it has most of the flags, which nobody writes by hand
    std::vector<std::string> warnings_;
    std::optional<int64_t> steps_beside_epochs_;
};

}  // namespace llmc
