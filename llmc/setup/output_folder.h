// -o: takes the run folder, and makes it ready for the run's first step.
#pragma once

#include <fmt/ranges.h>

#include <optional>
#include <system_error>

#include "llmc/checkpoint/keep_file.h"
#include "llmc/checkpoint/run_description.h"
#include "llmc/core/console.h"
#include "llmc/setup/demo.h"
#include "llmc/setup/model_choice.h"
#include "llmc/setup/model_users.h"
#include "llmc/setup/resume.h"
#include "llmc/train/health_monitor.h"

namespace llmc {

inline void refuse_inputs_in_the_way(const TrainOptions& options) {
    std::error_code ignored;
    for (const std::string& source : options.train_sources()) {
        if (!fs::is_directory(options.output, ignored) || !fs::equivalent(options.output, source, ignored) ||
            !find_shards(source).empty())
            continue;
        refuse(
            "-o {} is the folder of the text, which the run's logs would become part of. Name another "
            "folder; it may lie inside.",
            options.output);
    }
    std::vector<std::string> inputs = options.all_data();
    inputs.push_back(options.benchmarks);
    // A run may take its own settings again.
    if (!is_run_folder(options.output))
        inputs.insert(inputs.end(), options.config_files.begin(), options.config_files.end());
    for (const fs::path data : inputs) {
        if (is_run_file(data.filename()) &&
            fs::equivalent(fs::absolute(data).parent_path(), options.output, ignored))
            refuse(
                "{} is an input, and a run in -o {} writes a file of that name. Rename it, or name another "
                "folder.",
                data, options.output);
    }
}

// For --dry-run, which may plan for another machine, and leaves the folder alone.
inline void warn_of_unfit_folder(const TrainOptions& options) {
    try {
        refuse_inputs_in_the_way(options);
        refuse_dangling_folder(options.output);
        std::error_code ignored;
        fs::path existing = fs::absolute(options.output);
        while (!fs::exists(existing, ignored) && existing.has_relative_path())
            existing = existing.parent_path();
        if (!fs::is_directory(existing, ignored) || ::access(existing.c_str(), W_OK) != 0)
            refuse("-o {} cannot be written, as {} is no writable folder. Choose another.", options.output,
                   existing);
    } catch (const Error& error) {
        warn("a run would stop here: {}", error.what());
    }
}

// Nothing if the run saves nothing. Resolves -o for the demo.
inline std::optional<RunFolder> lock_run_folder(TrainOptions& options) {
    const bool is_default = options.output.empty();
    if (is_default && !options.is_demo()) return std::nullopt;
    if (is_default) options.output = kDemoFolder;
    refuse_inputs_in_the_way(options);
    try {
        return RunFolder(options.output);
    } catch (const Error& error) {
        if (!is_default) throw;
        warn("{}", error.what());  // The demo runs from any folder.
        options.output.clear();
        return std::nullopt;
    }
}

// A resume clears the way for its saves, but must not take away a folder, or a model that another run needs.
inline void refuse_blocked_names(const fs::path& folder, int64_t after_step) {
    for (const auto& [step, names] : checkpoint_files(folder)) {
        for (const std::string& name : names) {
            if (step > after_step && fs::is_directory(folder / name))
                refuse("{} is a folder, and has the name of a file that the run will save. Move it away.",
                       folder / name);
            if (step > after_step && name.starts_with("model_") &&
                keep_file_lists_runs(folder / keep_name(step))) {
                refuse(
                    "the checkpoint of step {} is not whole, so the run may save it anew, but the runs in {} "
                    "need its model as it is. Go on in another folder with --branch {} -o NEW_FOLDER, or "
                    "delete that list.",
                    step, folder / keep_name(step), folder_argument(folder));
            }
        }
    }
}

// --base may name a file that has the name of a later checkpoint.
inline void refuse_base_in_the_way(const fs::path& folder, const std::string& base, int64_t after_step) {
    std::error_code ignored;
    const fs::path model = fs::weakly_canonical(base, ignored);
    if (checkpoint_step(model.filename()) > after_step &&
        fs::equivalent(model.parent_path(), folder, ignored))
        refuse("--base {} has the name of a file that the run may save. Rename it, or move it away.", base);
}

// No whole checkpoint lies after `step`, but a model there may still be of use, or be the user's.
inline void clear_later_steps(const RunFolder& folder, int64_t step, int64_t last_step) {
    std::vector<std::string> later;
    for (const auto& [its_step, names] : checkpoint_files(folder.path())) {
        if (its_step > step && its_step <= last_step) later.insert(later.end(), names.begin(), names.end());
    }
    folder.move_aside(later);
}

// A resume writes settings.json anew, so what the user has changed in it would vanish without a word.
inline void note_edited_settings(const fs::path& folder, const Settings& saved, const Settings& now) {
    if (!holds_our_settings(folder)) return;
    const fs::path path = folder / kSettingsName;
    Json edited;
    try {
        edited = read_json_file(path);
    } catch (const Error&) {
        return say("note: {} cannot be read, and is written anew. A resume takes the checkpoint's settings.",
                   path);
    }
    for (const auto& entry : edited.items()) {
        const std::string& flag = entry.key();
        const std::string value = entry.value().is_string()
                                      ? unescape_invalid_utf8(entry.value().get<std::string>())
                                      : json_text(entry.value());
        const auto has = [&](const Settings& settings) {
            return settings.contains(flag) && settings.at(flag) == value;
        };
        if (has(saved) || has(now)) continue;
        say("note: {} {} in {} has no effect, because a resume takes the checkpoint's settings. Give it on "
            "the command line.",
            flag, value, path);
    }
}

inline void warn_of_moved_bases(const fs::path& aside) {
    for (const std::string& name : names_in(aside)) {
        if (const std::optional<int64_t> step = kept_step(name); step && keep_file_lists_runs(aside / name)) {
            warn(
                "the runs in {} need the model of step {}, which has moved to {} too. Name it to them with "
                "--base, or move it back.",
                aside / name, *step, aside);
        }
    }
}

// A resume may change what is validated, how that decides which checkpoints stay, or the checksum of the
// `probe`. Later ones must then not take the place of these. `before` are the run's options so far.
inline void keep_steps_of_old_validation(const ResumedRun& run, const TrainOptions& before,
                                         const TrainOptions& now, const Progress& progress,
                                         bool new_validation, uint32_t probe) {
    const auto keep = [&](int64_t step, const char* kind) {
        if (!fs::exists(run.folder / mark_name(step)) ||
            !keep_step(run.folder, step,
                       fmt::format("This was the {} step when a resume changed what is scored.", kind)))
            return;
        say("note: step {}, the {} so far, stays until you delete {}.", step, kind,
            run.folder / keep_name(step));
    };
    if (new_validation && run.progress.best) keep(run.progress.best->step, "best");

    LastGoodCheckpoint last_good(before.spares_by_validation());
    offer_saved_checkpoints(last_good, run.folder, run.progress.step + 1, run.checkpoint.model.spec.vocab);
    const std::optional<int64_t> step = last_good.step();
    const bool is_best = progress.best && step == progress.best->step;
    const bool loses_its_rule = (before.spares_by_validation() && !now.spares_by_validation() && !is_best) ||
                                (progress.health.probe && progress.health.probe->data != probe);
    const bool is_needed =
        (new_validation && before.spares_by_validation()) || (loses_its_rule && step != progress.step);
    if (step && is_needed) keep(*step, "last good");
}

// `resumed` is unset for a run that starts at step 0.
inline void prepare_run_folder(RunFolder& folder, const TrainOptions& options, const RunIdentity& identity,
                               const std::optional<ResumedRun>& resumed) {
    const fs::path& path = folder.path();
    fs::path aside;
    const bool is_new = !resumed || resumed->is_branch;
    const bool starts_again = is_new && options.resume && holds_our_settings(path) &&
                              read_file(path / kSettingsName) == settings_text(identity);
    if (!is_new) {
        refuse_blocked_names(path, resumed->progress.step);
        refuse_base_in_the_way(path, options.base, resumed->progress.step);
    }
    if (!is_new || starts_again) folder.delete_unfinished_save();
    folder.forget_save();
    std::error_code ignored;
    folder.settle_tokenizer(fs::equivalent(options.tokenizer, path / kTokenizerName, ignored));
    if (!is_new) {
        clear_later_steps(folder, resumed->progress.step, options.steps);
        note_edited_settings(path, resumed->settings, identity.settings);
    } else if (starts_again && checkpoint_files(path).empty()) {
        rewind_logs(path, {.step = -1});
    } else if (folder.holds_run()) {
        const bool is_foreign = !holds_our_settings(path) && checkpoint_files(path).empty();
        aside = folder.move_run_aside();
        if (is_foreign)
            warn("{} held {} of another program, under names that a run writes. They are now in {}.", path,
                 fmt::join(names_in(aside), " and "), aside);
        say("The earlier run in {} is now in {}", options.output, aside.string());
        if (!marked_steps_in(aside).empty())
            say("note: this run starts {}. To go on with the earlier one, use -y 1 -o {}. If it had "
                "finished, add a larger -x.",
                resumed ? "from its --branch" : "anew", folder_argument(aside));
        warn_of_moved_bases(aside);
    }
    record_model_uses(path, identity, aside);
    if (const fs::path other = hf_weights_beside_run(path); is_new && !other.empty())
        warn(
            "{} stays as it is, and is what transformers loads from this folder. `export --format hf` writes "
            "the trained model for it.",
            other);
    if (const fs::path tokenizer = path / kTokenizerName;
        fs::is_regular_file(tokenizer) && MappedFile(tokenizer).bytes() != identity.tokenizer) {
        if (is_new) {
            warn(
                "{} was there before this run, and stays as it is. The run's tokenizer is in each "
                "checkpoint.",
                tokenizer);
        } else if (!identity.tokenizer.empty() && folder.has_own_tokenizer() &&
                   MappedFile(tokenizer).bytes() == resumed->checkpoint.tokenizer) {
            folder.write_tokenizer(identity.tokenizer);
        }
    }
    write_run_description(folder, identity);
    folder.mark_as_started();
    if (!resumed) return;
    // A branch's logs start with those of the steps that it shares.
    for (const char* log : {kMainLogName, kMetricsName}) {
        if (resumed->is_branch && fs::exists(resumed->folder / log))
            write_file(path / log, read_file(resumed->folder / log));
    }
    rewind_logs(path, resumed->progress);
}

}  // namespace llmc
