// What a run that goes on from a checkpoint says about itself: where it starts, and what has changed.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "llmc/setup/resume.h"
#include "llmc/train/health_monitor.h"

namespace llmc {

// Whether `flag` shapes only early steps, which lie before `step` with both its old and its new value.
inline bool phase_has_passed(const std::string& flag, int64_t step, const TrainOptions& before,
                             const TrainOptions& now) {
    if (flag == "--warmup") {
        const Schedule& schedule = now.loop.schedule;
        // These decays begin where the warm-up ends.
        const bool moves_decay = schedule.final_fraction != 1 && (schedule.kind == ScheduleKind::cosine ||
                                                                  schedule.kind == ScheduleKind::linear);
        return !moves_decay && schedule.kind != ScheduleKind::constant &&
               step >= std::max(before.loop.schedule.warmup_steps, schedule.warmup_steps);
    }
    if (flag == "--batch-ramp") {
        const bool may_set_steps =
            now.steps != before.steps && !now.given.contains("--steps");  // with --tokens
        return !may_set_steps && step >= Ramp{std::max(before.batch_ramp, now.batch_ramp), now.steps}.end();
    }
    if (flag == "--length-ramp")
        return step >= Ramp{std::max(before.length_ramp, now.length_ramp), now.steps}.end();
    const ObjectiveSchedule either{std::max(before.objective.multi_token, now.objective.multi_token),
                                   std::max(before.objective.sampled_softmax, now.objective.sampled_softmax),
                                   now.steps};
    return (flag == "--multi-token" && either.second_share(step) == 0) ||
           (flag == "--sampled-softmax" && !either.samples(step));
}

inline void report_changes(const ResumedRun& run, const TrainOptions& options, const SettingsCodec& codec) {
    const Settings before = with_defaults(run.settings, codec), now = run_settings(options, codec);
    const TrainOptions earlier = options_of(run, codec);
    for (const auto& [flag, value] : now) {
        const auto found = before.find(flag);
        if (flag == "--base" || (found != before.end() && found->second == value)) continue;
        // A resumed adapter fills in those that the first start left to their defaults.
        if (flag.starts_with("--lora") && !options.given.contains(flag)) continue;
        if (run.is_branch && (flag == "--branch" || flag == "--step")) continue;
        // A branch has saved the number of the step that was best.
        if (flag == "--step" && value == "best" && now.contains("--branch")) continue;
        if (std::ranges::count(kOriginFlags, flag) > 0) {
            say("note: {} {} has no effect, because the weights come from the checkpoint.", flag, value);
        } else if (phase_has_passed(flag, run.progress.step, earlier, options)) {
            say("note: {} {} has no effect, because its phase is over by step {}.", flag, value,
                run.progress.step);
        } else {
            say("note: {} is now {}; it was {}", flag, value,
                found != before.end() ? found->second : "not given");
        }
    }
    for (const auto& [flag, value] : before) {
        if (flag != "--base" && !now.contains(flag))
            say("note: {} no longer applies; it was {}", flag, value);
    }
}

inline void report_new_template(const std::string& before, const std::string& now) {
    if (before == now || before.empty() || now.empty()) return;
    const auto templates = [](const std::string& tokenizer) {
        return JsonVocabularyReader::parse(tokenizer, "the checkpoint's tokenizer").usage.chat_templates;
    };
    if (templates(before) != templates(now))
        say("note: the chat template has changed, and the run takes the new one.");
}

inline void report_newer_start(const ResumedRun& run, const TrainOptions& options) {
    std::error_code ignored;
    if (!run.settings.contains("--model") ||
        !fs::equivalent(run.settings.at("--model"), options.model, ignored))
        return;
    if (!options.given.contains("--model") || !options.inherited.contains("--step") ||
        !options.branch.empty())
        return;
    const std::vector<int64_t> steps = marked_steps_in(options.model);
    if (steps.empty() || options.step == kBestStep || options.step == steps.back()) return;
    say("note: this run began from step {} of {}, which is now at step {}. To begin from that, choose "
        "another -o.",
        options.step.value(), options.model, steps.back());
}

// A longer run stretches the schedule, which undoes a decay that has begun.
inline void report_rate_jump(const ResumedRun& run, const TrainOptions& before, const TrainOptions& now) {
    const int64_t step = run.progress.step;
    if (step == 0 || step > before.steps || step >= now.steps || now.steps <= before.steps) return;
    const Schedule& old = before.loop.schedule;
    // A run that was extended before has checkpoints of several lengths.
    const auto last = [&](int64_t at) {
        const int64_t steps = at == step ? 0 : recorded_number(run.folder, at, "--steps").value_or(0);
        return old.rate(at - 1, steps >= at ? steps : before.steps);
    };
    const auto next = [&](int64_t at) { return now.loop.schedule.rate(at, now.steps); };
    const auto jumps = [&](int64_t at) {
        return at > old.warmup_steps && last(at) < static_cast<float>(old.peak) && next(at) > 1.5F * last(at);
    };
    if (!jumps(step)) return;
    std::vector<int64_t> smooth = marked_steps_in(run.folder);
    std::erase_if(smooth, [&](int64_t at) { return at == 0 || at >= step || jumps(at); });
    const bool deletes = !run.is_branch && (now.loop.saving.keep_last > 0 || now.loop.keep_best);
    say("note: the learning rate (-l) had fallen for the run's end. With more steps it jumps from {:.2e} to "
        "{:.2e}, and the loss may rise for a while. {}",
        last(step), next(step),
        smooth.empty()
            ? "To avoid that next time, add -n 100, say, which saves every 100 steps: --branch can then go "
              "on from before the fall."
            : fmt::format(
                  "To avoid that, go on from before the fall with --branch {} --step {} -x {} -o NEW_FOLDER, "
                  "and any setting that you have changed since that step.{}",
                  folder_argument(run.folder), smooth.back(), now.steps,
                  deletes ? " Stop this run first, since it deletes old checkpoints." : ""));
}

inline void note_epochs_of_other_data(const ResumedRun& run, const TrainOptions& options,
                                      const Corpus& data) {
    if (!options.given.contains("--epochs") || options.tokens_done == 0) return;
    if (run.data_tokens == data.size() && (!run.data_checksum || run.data_checksum == data.checksum()))
        return;
    const int64_t left = std::max<int64_t>(options.steps - run.progress.step, 0) * options.step_tokens;
    say("note: --epochs also counts the {} tokens of the earlier data, which leaves {:.2g} epochs of {}. For "
        "whole passes over that, start a new run from the weights: -e {} -o ANOTHER_FOLDER.",
        options.tokens_done, static_cast<double>(left) / static_cast<double>(data.size()), data.name(),
        run.weights);
}

inline void report_resume(const ResumedRun& run, const TrainOptions& options, const RunIdentity& now,
                          const SettingsCodec& codec) {
    say("{} {} from step {}", run.is_branch ? "Branching off" : "Resuming", run.folder.string(),
        run.progress.step);
    if (run.checkpoint.is_from_llmc()) {
        return say(
            "note: llm.c wrote this checkpoint. Its weights, Adam state and step go on here, but the "
            "order of the data changes.");
    }
    if (run.progress.step >= options.steps)
        say("note: no step is left, only the last validation or sample. A larger -x extends the run.");
    report_changes(run, options, codec);
    report_new_template(run.checkpoint.tokenizer, now.tokenizer);
    report_newer_start(run, options);
    report_rate_jump(run, options_of(run, codec), options);
    for (const auto& [name, sum] : run.questions) {
        if (now.questions.at(name) == sum) continue;
        say("note: the questions of {} have changed, so its accuracy from here on cannot be compared with "
            "the earlier.",
            name);
    }
    if (run.data_tokens != now.data.tokens) {
        say("note: the training data has {} tokens; it had {}. Its order changes.", now.data.tokens,
            run.data_tokens);
    } else if (run.data_checksum && run.data_checksum != now.data.checksum) {
        say("note: the training data has changed, though it still has {} tokens.", now.data.tokens);
    }
}

inline void require_steps_for_branch(const ResumedRun& run, const TrainOptions& options) {
    if (!run.is_branch || options.steps < 0 || run.progress.step < options.steps) return;
    refuse(
        "--branch {} starts at step {}, and the run has only {} steps. Give a larger -x, or an earlier "
        "--step.",
        options.branch, run.progress.step, options.steps);
}

// Whether -y 1 finds nothing left to do. It then says so, or fails as the run did.
inline bool report_if_finished(const ResumedRun& run, const TrainOptions& options,
                               const SettingsCodec& codec) {
    const Progress& progress = run.progress;
    if (options.steps < 0 || progress.step < options.steps) return false;
    require_steps_for_branch(run, options);
    // A signal may have cut the last validation or sample short.
    const bool lacks_sample = run.lacks_sample && options.loop.sample_every > 0;
    if (progress.step == options.steps && (!progress.evaluated || lacks_sample)) return false;
    const ModelSpec& spec = run.checkpoint.model.spec;
    if (progress.health.has_diverged) {
        LastGoodCheckpoint last_good;
        offer_saved_checkpoints(last_good, run.folder, progress.step, spec.vocab);
        fail_as_ruined(progress.health, run.folder, last_good.step(), spec);
    }
    say("The run in {} has finished its {} steps. A larger -x extends it.", options.output, progress.step);
    if (progress.step > options.steps) {
        say("note: a length of {} steps has no effect, because the run is past it. To end earlier, go on "
            "from an earlier checkpoint: --branch {} --step N -x {} -o NEW_FOLDER.",
            options.steps, folder_argument(run.folder), options.steps);
    }
    if (run.checkpoint.is_from_llmc()) return true;
    report_newer_start(run, options);
    Settings before = with_defaults(run.settings, codec);
    for (const auto& [flag, value] : run_settings(options, codec)) {
        // The run has saved what it chose for these.
        const bool is_chosen_by_run =
            value == "auto" || value == "-1" || value == "best" || flag == "--steps";
        if (options.given.contains(flag) && value != before[flag] && !is_chosen_by_run)
            say("note: {} {} has no effect, because no step is left.", flag, value);
    }
    return true;
}

}  // namespace llmc
