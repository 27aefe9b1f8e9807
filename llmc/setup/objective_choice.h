// Where --multi-token and --sampled-softmax cannot be had.
#pragma once

#include "llmc/core/console.h"
#include "llmc/setup/train_options.h"

namespace llmc {

// A flag that was given is refused. What a checkpoint or a recipe chose yields, also if it comes by --config.
inline void resolve_objective(TrainOptions& options, const ModelSpec& spec, bool has_conversations) {
    const auto rule_out = [&](bool is_so, const char* flag, float& value, const char* what) {
        if (!is_so || value == 0) return;
        if (options.given.contains(flag) && !options.recipe)
            refuse("{} does not go with {}. Leave it out.", flag, what);
        if (options.is_chosen(flag)) say("note: {} has no effect with {}.", flag, what);
        value = 0;
    };
    auto& [multi_token, sampled, steps] = options.objective;
    for (const auto& [flag, value] :
         {std::pair("--multi-token", &multi_token), {"--sampled-softmax", &sampled}}) {
        rule_out(has_conversations, flag, *value, "conversations, since it is for pretraining on text");
        rule_out(options.overfit, flag, *value, "-a 1, which repeats one step exactly");
        rule_out(options.parallel.tp_size > 1, flag, *value, "--tp, which cuts up the vocabulary");
    }
    rule_out(spec.lora.has_value(), "--sampled-softmax", sampled, "--lora, whose head is frozen");
    rule_out(spec.head_bias, "--sampled-softmax", sampled, "a head that has a bias");
    steps = options.steps;
}

inline void note_objective(const ObjectiveSchedule& objective, int64_t first_step) {
    if (!objective.samples(first_step) || objective.steps == 0) return;
    say("note: the first {:.0f}% of the steps take a sampled softmax, if they use under half of the "
        "vocabulary. Until it ends, the training loss reads low and the validation loss high.",
        100 * objective.sampled_softmax);
}

}  // namespace llmc
