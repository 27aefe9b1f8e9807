// Where the ramps, --multi-token and --sampled-softmax cannot be had.
#pragma once

#include "llmc/core/console.h"
#include "llmc/setup/train_options.h"

namespace llmc {

// A flag that was given is refused. What a checkpoint or a recipe chose yields, also if it comes by --config.
inline void rule_out(const TrainOptions& options, const char* flag, float& value, const char* what) {
    if (value == 0) return;
    if (options.given.contains(flag) && !options.recipe)
        refuse("{} does not go with {}. Leave it out.", flag, what);
    if (options.is_chosen(flag)) say("note: {} has no effect with {}.", flag, what);
    value = 0;
}

constexpr const char* kOverfitting = "-a 1, which repeats one step exactly";
constexpr const char* kConversations = "conversations, since it is for pretraining on text";

inline void resolve_ramps(TrainOptions& options, bool has_conversations) {
    if (has_conversations) rule_out(options, "--length-ramp", options.length_ramp, kConversations);
    if (!options.overfit) return;
    rule_out(options, "--batch-ramp", options.batch_ramp, kOverfitting);
    rule_out(options, "--length-ramp", options.length_ramp, kOverfitting);
}

inline void resolve_objective(TrainOptions& options, const ModelSpec& spec, bool has_conversations) {
    auto& [multi_token, sampled, steps] = options.objective;
    for (const auto& [flag, value] :
         {std::pair("--multi-token", &multi_token), {"--sampled-softmax", &sampled}}) {
        if (has_conversations) rule_out(options, flag, *value, kConversations);
        if (options.overfit) rule_out(options, flag, *value, kOverfitting);
        if (options.parallel.tp_size > 1)
            rule_out(options, flag, *value, "--tp, which cuts up the vocabulary");
    }
    if (spec.lora) rule_out(options, "--sampled-softmax", sampled, "--lora, whose head is frozen");
    if (spec.head_bias) rule_out(options, "--sampled-softmax", sampled, "a head that has a bias");
    // Such a head costs next to nothing, so sampling it would only blur the losses and samples.
    constexpr int kSmallVocabulary = 1024;
    if (spec.vocab < kSmallVocabulary) options.set_default("--sampled-softmax", sampled, 0.0F);
    steps = options.steps;
}

inline void note_objective(const ObjectiveSchedule& objective, int64_t first_step) {
    if (!objective.samples(first_step) || objective.steps == 0) return;
    say("note: the first {:.0f}% of the steps run faster, as they score only part of the vocabulary "
        "(--sampled-softmax, which --recipe fast sets). Their training loss reads too low, and their "
        "samples can hold odd characters.",
        100 * objective.sampled_softmax);
}

}  // namespace llmc
