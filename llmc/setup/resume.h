// -y 1 and --branch: the checkpoint to go on from, and the settings that come with it.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "llmc/setup/model_choice.h"
#include "llmc/setup/saved_settings.h"

namespace llmc {

inline const char* how_to_start_anew(const TrainOptions& options) {
    return options.given.contains("--branch") ? "leave out --branch" : "choose another -o";
}

// Only what the command line says can differ. A chat template may have grown the vocabulary.
inline void require_same_shape(const fs::path& folder, const TrainOptions& options, const ModelSpec& saved,
                               bool may_have_grown) {
    const auto require = [&](bool is_same, const auto& asked) {
        if (is_same) return;
        refuse(
            "the run in {} has {}, but the flags ask for {}. Leave out the model's flags to go on from it, "
            "or {}.",
            folder.string(), describe_shape(saved), describe_shape(asked), how_to_start_anew(options));
    };
    ModelShape asked = shape_of(saved);
    const std::optional<ModelShape> new_shape = descriptor_shape(options.model);
    if (new_shape) {
        asked = *new_shape;
        asked.vocab = saved.vocab;  // which comes from the tokenizer
        asked.padded_vocab = saved.padded_vocab;
    } else if (!options.model.empty()) {
        ModelSpec named;
        try {
            named = open_model(options.model, {.offline = true}).spec.base();
        } catch (const Error&) {
            return;  // The model that the run began with is no longer needed.
        }
        if (may_have_grown && named.vocab < saved.vocab) {
            named.vocab = saved.vocab;
            named.padded_vocab = saved.padded_vocab;
        }
        require(named == saved, named);
    }
    asked = options.shape.applied_to(asked);
    require(asked == shape_of(saved) && (!new_shape || is_plain_shape(saved)), asked);
}

// One optimizer's state is of no use to the other. `weights` names the checkpoint's for -e.
inline void require_same_optimizer(const fs::path& folder, const std::string& weights,
                                   const TrainOptions& options, const Settings& saved,
                                   const SettingsCodec& codec) {
    const std::string before = with_defaults(saved, codec).at("--optimizer");
    if (codec.encode(options).at("--optimizer") == before) return;
    refuse(
        "the run in {} uses --optimizer {}, and has no other's state. To change it, start a new run from "
        "this one's weights: -e {} -o ANOTHER_FOLDER.",
        folder.string(), before, weights);
}

inline void require_same_recipe(const fs::path& folder, const TrainOptions& options, const Settings& saved) {
    if (!options.recipe || saved.contains("--recipe")) return;
    refuse("the run in {} began without --recipe. Leave that out to go on from it, or {}.", folder.string(),
           how_to_start_anew(options));
}

struct ResumedRun {
    fs::path folder;
    bool is_branch = false;  // `folder` is another run's
    Checkpoint checkpoint;
    std::string weights;  // what follows -e to name the checkpoint's
    Settings settings;    // empty if llm.c wrote the checkpoint
    Progress progress;
    int64_t data_tokens = 0;
    std::optional<uint32_t> data_checksum;
    QuestionChecksums questions;
    bool lacks_sample = false;  // a sample was due at its step, and is not in the log
};

// Only rank 0 calls `choose`, which reads all files to verify them.
inline std::optional<Checkpoint> agreed_checkpoint(const fs::path& folder, Job& job,
                                                   const std::function<std::optional<Checkpoint>()>& choose) {
    std::optional<Checkpoint> checkpoint;
    job.leader_first([&] {
        if (job.is_leader()) checkpoint = choose();
    });
    const std::string step =
        job.from_leader("the choice of a checkpoint", checkpoint ? std::to_string(checkpoint->step) : "");
    if (job.is_leader() || step.empty()) return checkpoint;
    return open_checkpoint(folder, std::stoll(step), true);
}

// Those that the checkpoint was made with.
inline TrainOptions options_of(const ResumedRun& run, const SettingsCodec& codec) {
    TrainOptions options;
    codec.decode(run.settings, options);
    return options;
}

// Reads the checkpoint's record into `run`, and completes `options` from it.
inline void take_over(ResumedRun& run, TrainOptions& options, const Program& program,
                      const SettingsCodec& codec, Job& job) {
    const Checkpoint& checkpoint = run.checkpoint;
    const ModelSpec spec = checkpoint.model.spec.base();
    const bool names_recipe = options.recipe.has_value();
    const bool has_own_template = checkpoint.run.contains(Json::json_pointer("/settings/--chat-template"));
    run.weights = model_argument(run.folder) +
                  (run.is_branch && options.step ? fmt::format(" --step {}", checkpoint.step) : "");
    if (!names_recipe) require_same_shape(run.folder, options, spec, has_own_template);
    if (checkpoint.is_from_llmc()) {
        run.progress = {.step = checkpoint.step, .evaluated = true};
        require_same_recipe(run.folder, options, {});
        require_same_optimizer(run.folder, run.weights, options, {}, codec);
        if (!options.is_demo()) return;
        refuse("{} was written by llm.c, which saves no settings. Give the run's original flags as well.",
               run.folder);
    }
    const JsonView record(checkpoint.run, fmt::format("the checkpoint of step {}", checkpoint.step));
    run.settings = settings_from_json(record["settings"]);
    run.progress = progress_from_json(checkpoint.step, record["progress"], spec.vocab);
    options.steps_done = run.progress.step;
    options.tokens_done = run.progress.tokens;
    run.data_tokens = record["data_tokens"].integer(0, int64_t{1} << 60);
    if (record.has("data_checksum")) run.data_checksum = record["data_checksum"].integer(0, UINT32_MAX);
    if (record.has("question_checksums")) {
        for (const auto& [name, sum] : record["question_checksums"].members())
            run.questions[name] = sum.integer(0, UINT32_MAX);
    }
    require_same_recipe(run.folder, options, run.settings);
    Settings inherited = run.settings;
    inherited.erase("--base");  // the checkpoint records its own
    inherit_settings(options, inherited, program, codec);
    // Flags beside a recipe tell the shape only together with what the recipe chose.
    if (names_recipe) require_same_shape(run.folder, options, spec, has_own_template);
    require_same_optimizer(run.folder, run.weights, options, run.settings, codec);
    const TrainOptions before = options_of(run, codec);
    options.optimizer.require_rank_of(before.optimizer, run.folder.string(), run.weights);

    // A step is saved before its sample is drawn.
    const int64_t step = checkpoint.step, period = before.loop.sample_every;
    const bool was_due = period > 0 && (step == before.steps || (step > 0 && is_multiple(step, period)));
    run.lacks_sample = !job.all("the reading of the log",
                                !job.is_leader() || !was_due || has_logged_sample(run.folder, step));
}

// Where `model` will be once the run in `folder` has moved to `aside`. Nothing if it is no part of that run.
inline std::optional<fs::path> place_after_move(const std::string& model, const fs::path& folder,
                                                const fs::path& aside) {
    std::error_code ignored;
    const fs::path path = fs::absolute(model, ignored);
    if (!is_model_path(model)) return std::nullopt;
    if (fs::equivalent(path, folder, ignored) && !marked_steps_in(folder).empty()) return aside;
    if (is_run_file(path.filename()) && fs::equivalent(path.parent_path(), folder, ignored))
        return aside / path.filename();
    return std::nullopt;
}

// The same command line names a model that the first start has moved. `saved` are that one's settings.
inline void follow_moved_model(TrainOptions& options, const Settings& saved) {
    if (!saved.contains("--model") || options.model.empty()) return;
    std::error_code ignored;
    const fs::path named = fs::absolute(options.model, ignored), moved = saved.at("--model");
    const bool is_file = is_run_file(moved.filename());
    const fs::path aside = is_file ? moved.parent_path() : moved;
    if (fs::equivalent(aside.parent_path(), options.output, ignored) &&
        aside.filename().native().starts_with(kEarlierRunPrefix) &&
        fs::equivalent(is_file ? named.parent_path() : named, options.output, ignored) &&
        (!is_file || named.filename() == moved.filename()))
        options.model = moved;
}

// For -y 1 in a folder with no checkpoint. A run that ended before its first starts again, and a mistyped
// folder does not turn into the demo.
inline void restart_without_checkpoint(TrainOptions& options, const Program& program,
                                       const SettingsCodec& codec) {
    if (!options.branch.empty()) return;
    if (const fs::path path = fs::path(options.output) / kSettingsName; holds_our_settings(options.output)) {
        if (options.is_demo()) {
            const Json saved = read_json_file(path);
            inherit_settings(options, settings_from_json(JsonView(saved, in_quotes(path))), program, codec);
        } else if (options.train_sources().empty() ||
                   (options.model.empty() && !options.shape.any() && !options.recipe)) {
            say("note: a run with no checkpoint takes its settings only if neither model nor data is named. "
                "To keep them, add --config {}.",
                folder_argument(options.output));
        }
        follow_moved_model(options, read_saved_settings(options.output));
    } else if (options.is_demo() && options.given.contains("--output") && !options.shape.any()) {
        refuse(
            "-o {} holds no run for -y 1 to resume. Check the path, or name the data and the model with -i "
            "and -e to start one. The demo needs no -y 1.",
            options.output);
    }
}

// Completes the options from the earlier run's. Nothing if the run starts at step 0. With both -y 1 and
// --branch, the run's own checkpoint comes first.
inline std::optional<ResumedRun> find_resumed_run(TrainOptions& options, const Program& program,
                                                  const SettingsCodec& codec, Job& job) {
    ResumedRun run{.folder = options.output};
    std::optional<Checkpoint> checkpoint;
    if (options.resume && !options.output.empty()) {
        checkpoint = agreed_checkpoint(run.folder, job, [&] { return newest_checkpoint(run.folder); });
        if (!checkpoint) restart_without_checkpoint(options, program, codec);
    }
    if (!checkpoint && !options.branch.empty()) {
        run = {.folder = options.branch, .is_branch = true};
        checkpoint =
            agreed_checkpoint(run.folder, job, [&] { return choose_checkpoint(run.folder, options.step); });
    }
    if (!checkpoint) return std::nullopt;
    run.checkpoint = *checkpoint;
    take_over(run, options, program, codec, job);
    if (run.is_branch) options.step = checkpoint->step;
    return run;
}

// The flags that say where a run began.
constexpr std::array kOriginFlags = {"--model", "--init", "--step", "--branch", "--base"};

// They keep their first values, since later ones have no effect.
inline Settings with_origin(Settings now, const std::optional<ResumedRun>& run,
                            const std::set<std::string>& given) {
    if (!run || run->checkpoint.is_from_llmc()) return now;
    // A resumed adapter fills in those that the first start left to their defaults.
    std::erase_if(now, [&](const auto& entry) {
        return entry.first.starts_with("--lora-") && !run->settings.contains(entry.first) &&
               !given.contains(entry.first);
    });
    for (const std::string flag : kOriginFlags) {
        if (run->is_branch && flag != "--model" && flag != "--init") continue;
        now.erase(flag);
        if (run->settings.contains(flag)) now[flag] = run->settings.at(flag);
    }
    return now;
}

// Losses of two such runs cannot be compared.
inline bool validates_differently(Settings before, Settings now) {
    std::vector<std::string> flags{"--val-data", "--holdout", "--val-batches", "--val-tokens", "--seq-len"};
    if (now["--val-data"].empty()) flags.insert(flags.end(), {"--train-data", "--mix"});
    if (now["--val-tokens"].empty() && now["--val-batches"] != "-1") flags.emplace_back("--batch");
    return std::ranges::any_of(flags, [&](const std::string& flag) { return before[flag] != now[flag]; });
}

// `now` are the settings with which it goes on, and `validation_data` the checksum of what it validates on.
inline bool has_new_validation(const ResumedRun& run, const Settings& now, uint32_t validation_data) {
    if (run.checkpoint.is_from_llmc()) return false;
    const std::optional<Measurement>& latest = run.progress.health.validation;
    return latest ? latest->data != validation_data : validates_differently(run.settings, now);
}

// Of the checkpoints of a run that had no --keep-best.
inline std::optional<BestCheckpoint> best_so_far(const ResumedRun& run) {
    const std::optional<Measurement>& latest = run.progress.health.validation;
    if (!latest) return std::nullopt;
    return lowest_of(
        without_diverged(run.folder, recorded_validations(run.folder, run.progress.step, *latest)));
}

inline Progress resumed_progress(const ResumedRun& run, const TrainOptions& options, bool new_validation) {
    Progress progress = run.progress;
    if (run.checkpoint.is_from_llmc()) progress.tokens = progress.step * options.step_tokens;
    if (run.is_branch) progress.health.count_from(progress.step);
    // A branch has none of the other run's files.
    if (run.is_branch || new_validation || !options.loop.keep_best) {
        progress.best.reset();
    } else if (!progress.best) {
        progress.best = best_so_far(run);
    } else if (!fs::exists(run.folder / mark_name(progress.best->step))) {
        warn("the best checkpoint, that of step {}, is gone, so the best counts among the others.",
             progress.best->step);
        progress.best = best_so_far(run);
    }
    if (new_validation) say("note: validation has changed, so its best loss counts from here.");
    return progress;
}

}  // namespace llmc
