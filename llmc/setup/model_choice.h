// -e and --step: which model a name means, and which checkpoint of a run folder. The user is told both.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "llmc/core/hf_names.h"
#include "llmc/core/shadowed_path.h"
#include "llmc/report/run_history.h"
#include "llmc/setup/open_model.h"
#include "llmc/train/progress.h"

namespace llmc {

// --step best
constexpr int64_t kBestStep = -1;

inline std::string describe_saved_steps(const std::vector<int64_t>& steps) {
    constexpr size_t kMostShown = 12;
    if (steps.size() <= kMostShown) return fmt::format("{}", fmt::join(steps, ", "));
    return fmt::format("{}, {}, ... {}, {}", steps[0], steps[1], steps.rbegin()[1], steps.back());
}

// What the checkpoints up to step `last` record of their own validation, where that compares with `latest`.
inline Curve recorded_validations(const fs::path& folder, int64_t last, const Measurement& latest) {
    Curve losses;
    for (const int64_t step : marked_steps_in(folder)) {
        if (step > last) break;
        const Health health = recorded_progress(folder, step, kMaxVocab).value_or(Progress{}).health;
        if (health.is_validated_at(step) && health.validation->data == latest.data)
            losses[step] = health.validation->loss;
    }
    return losses;
}

// The logs know of more steps than the checkpoints do, unless they are lost or stale.
inline Curve known_validations(const fs::path& folder, int64_t newest) {
    Curve logged = read_run_history(folder).comparable_validations();
    const std::optional<Measurement> latest =
        recorded_progress(folder, newest, kMaxVocab).value_or(Progress{}).health.validation;
    if (!latest) return logged;
    Curve recorded = recorded_validations(folder, newest, *latest);
    if (logged.empty() || logged.rbegin()->first < latest->step) return recorded;
    // A later start may have validated on other data. main.log has four decimals.
    if (logged.contains(latest->step) && std::abs(logged[latest->step] - latest->loss) < 1e-4)
        logged.merge(recorded);
    return logged;
}

inline std::optional<BestCheckpoint> lowest_of(const Curve& losses) {
    std::optional<BestCheckpoint> best;
    for (const auto& [step, loss] : losses) {
        if (loss < (best ? best->loss : INFINITY)) best = {step, loss};
    }
    return best;
}

// DPO's validation loss can be lowest for a ruined model.
inline Curve without_diverged(const fs::path& folder, Curve losses) {
    std::erase_if(losses, [&](const auto& point) { return had_diverged(folder, point.first); });
    return losses;
}

// The saved step with the lowest validation loss; a diverged one only if there is no other. The logs also
// know of a validation that came after its step's save, or without --keep-best. `steps` are not empty.
inline std::optional<BestCheckpoint> best_checkpoint(const fs::path& folder,
                                                     const std::vector<int64_t>& steps, Curve losses) {
    if (const auto best = recorded_progress(folder, steps.back(), kMaxVocab).value_or(Progress{}).best)
        losses.emplace(best->step, best->loss);
    std::erase_if(losses, [&](const auto& point) { return !std::ranges::binary_search(steps, point.first); });
    const std::optional<BestCheckpoint> best = lowest_of(without_diverged(folder, losses));
    return best ? best : lowest_of(losses);
}

// -n and -v need not fall on the same steps.
inline void warn_of_unscored_steps(const fs::path& folder, const std::vector<int64_t>& steps,
                                   const Curve& losses, const BestCheckpoint& best) {
    const BestCheckpoint lowest = lowest_of(losses).value_or(best);
    if (lowest.loss >= best.loss) return;
    const int64_t nearest =
        std::ranges::min(steps, {}, [&](int64_t step) { return std::abs(step - lowest.step); });
    if (nearest == best.step || losses.contains(nearest)) return;
    warn(
        "{} of the {} checkpoints in {} have no validation of their own, and are not compared. The loss was "
        "lower at step {}, {:.4f} against {:.4f}, so --step {} may be better.",
        std::ranges::count_if(steps, [&](int64_t step) { return !losses.contains(step); }), steps.size(),
        folder, lowest.step, lowest.loss, best.loss, nearest);
}

inline int64_t best_step(const fs::path& folder, const std::vector<int64_t>& steps) {
    const Curve losses = known_validations(folder, steps.back());
    if (const std::optional<BestCheckpoint> best = best_checkpoint(folder, steps, losses)) {
        warn_of_unscored_steps(folder, steps, losses, *best);
        return best->step;
    }
    refuse("--step best needs validation losses, and no checkpoint in {} has one. Name one of its steps: {}.",
           folder, describe_saved_steps(steps));
}

// The newest whole one, unless `step` is given.
inline Checkpoint choose_checkpoint(const fs::path& folder, std::optional<int64_t> step) {
    const std::vector<int64_t> steps = marked_steps_in(folder);
    if (const std::optional<int64_t> own = checkpoint_step(folder.filename()); own && steps.empty())
        refuse("{} is a checkpoint's file. Name its run folder, and add --step {}.", folder, *own);
    if (steps.empty()) refuse("{} holds no checkpoint. Name the folder that -o gave a run.", folder);
    if (!step) return newest_checkpoint(folder).value();
    if (step == kBestStep) step = best_step(folder, steps);
    if (!std::ranges::binary_search(steps, *step)) {
        refuse("--step {} is not among the checkpoints in {}. It has these steps: {}.", *step, folder,
               describe_saved_steps(steps));
    }
    try {
        return open_checkpoint(folder, *step);
    } catch (const Error& error) {
        throw Error(error.exit_status(), fmt::format("the checkpoint of step {} in {} cannot be used: {}",
                                                     *step, folder, error.what()));
    }
}

inline void report_choice(const fs::path& folder, const Checkpoint& checkpoint, std::optional<int64_t> step,
                          const Notice& notice) {
    const int vocab = checkpoint.model.spec.vocab;
    const Progress progress = recorded_progress(folder, checkpoint.step, vocab).value_or(Progress{});
    std::string line = fmt::format("using the checkpoint of step {} in {}{}", checkpoint.step, folder,
                                   !step               ? ", the newest"
                                   : step == kBestStep ? ", which has the lowest validation loss"
                                                       : "");
    const std::optional<BestCheckpoint> best =
        !step && progress.best
            ? best_checkpoint(folder, marked_steps_in(folder), known_validations(folder, checkpoint.step))
            : std::nullopt;
    if (best && best->step != checkpoint.step) {
        line += fmt::format(". Step {} had a lower validation loss, {:.4f}: --step best takes it", best->step,
                            best->loss);
    }
    notice(line + ".");
}

inline bool is_model_path(const std::string& name) {
    return !descriptor_shape(name) && !hub_repository(name);
}

// The value of -e that names `folder`, for a command line in a message.
inline std::string model_argument(const fs::path& folder) {
    return folder_argument(is_model_path(folder) ? folder : "." / folder);
}

inline void warn_of_shadowed_model(const char* flag, const std::string& name) {
    if (!is_model_path(name))
        warn_of_shadowed_path(flag, name, descriptor_shape(name) ? "a new model" : "the Hub's model");
}

// Refuses a --step that `name` has no use for.
inline bool names_run_folder(const std::string& name, std::optional<int64_t> step) {
    const bool is_run = is_model_path(name) && !marked_steps_in(name).empty();
    if (step && !is_run)
        refuse("--step chooses among the checkpoints of a run folder, and -e {} is none. Leave --step out.",
               name);
    return is_run;
}

inline void warn_if_diverged(const fs::path& folder, int64_t step, int vocab) {
    const std::optional<Progress> progress = recorded_progress(folder, step, vocab);
    if (!progress || !progress->health.has_diverged) return;
    LastGoodCheckpoint last_good;
    offer_saved_checkpoints(last_good, folder, step, vocab);
    warn("the run had diverged by step {}.{}", step,
         last_good.step() ? fmt::format(" --step {} takes its last good checkpoint, with -e {}.",
                                        *last_good.step(), model_argument(folder))
                          : "");
}

// A run may have saved into the folder of a Hugging Face model or adapter, or the reverse. Empty if not.
inline fs::path hf_weights_beside_run(const fs::path& folder) {
    std::error_code ignored;
    for (const char* name : {kPeftWeightsName, kPeftPickleName}) {
        if (fs::exists(folder / name, ignored)) return folder / name;
    }
    for (const char* name : kHfWeightsNames) {
        if (fs::exists(folder / name, ignored)) return folder / name;
    }
    return {};
}

// `base` is --base.
inline OpenedModel open_chosen_model(const std::string& name, std::optional<int64_t> step,
                                     const HubOptions& hub, const std::string& base = "",
                                     const ModelCheck& check = {}) {
    if (!names_run_folder(name, step)) {
        OpenedModel model = open_model(name, hub, base, check);
        const fs::path file = is_model_path(name) ? fs::weakly_canonical(name) : fs::path();
        if (const std::optional<int64_t> own = checkpoint_step(file.filename()))
            warn_if_diverged(file.parent_path(), *own, model.spec.vocab);
        return model;
    }
    const Checkpoint checkpoint = choose_checkpoint(name, step);
    report_choice(name, checkpoint, step, hub.notice);
    if (const fs::path other = hf_weights_beside_run(name); !other.empty())
        warn(
            "{} is another model, which transformers would load from this folder. To take it, name that "
            "file.",
            other);
    warn_if_diverged(name, checkpoint.step, checkpoint.model.spec.vocab);
    require_use_of_base(checkpoint.model.spec, name, base);
    return model_of(checkpoint, hub, base);
}

}  // namespace llmc
