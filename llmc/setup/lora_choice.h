// --lora and its kin: whether a run begins an adapter, goes on with the one it has, or trains all weights.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "llmc/formats/lora_targets.h"
#include "llmc/setup/model_choice.h"
#include "llmc/setup/train_inputs.h"
#include "llmc/setup/train_options.h"
#include "llmc/setup/untrained_tokens.h"

namespace llmc {

// The adapter that -e names gives the defaults, so that it trains on.
inline void take_lora_defaults(LoraOptions& options, const ModelSpec& spec) {
    if (!spec.lora || options.rank.value_or(spec.lora->rank) != spec.lora->rank) return;
    options.rank = spec.lora->rank;
    if (!options.alpha) options.alpha = spec.lora->alpha;
    if (!options.dropout) options.dropout = spec.lora->dropout;
    if (options.targets.empty()) options.targets = lora_target_names(spec);
}

inline BasePrecision chosen_base_precision(const TrainOptions& options, const ModelSpec& spec) {
    const std::optional<BaseFormat> asked = options.lora.base_precision;
    if (options.backend.wants_fp8()) {
        if (asked.value_or(BaseFormat::fp8) == BaseFormat::fp8) return BasePrecision::fp8;
        refuse(
            "--precision fp8 multiplies FP8 weights, so it needs --base-precision fp8. Leave out one of "
            "them.");
    }
    if (!asked) return spec.lora ? spec.lora->base_precision : BasePrecision::unquantized;
    if (asked == BaseFormat::bf16) return BasePrecision::unquantized;
    return asked == BaseFormat::fp8 ? BasePrecision::fp8 : BasePrecision::nf4;
}

// What the flags ask for, without any trained tokens. Nothing if all weights train.
inline std::optional<LoraSpec> chosen_lora(const TrainOptions& options, const ModelSpec& spec) {
    const LoraOptions& flags = options.lora;
    if (!flags.is_on()) {
        if (!flags.base_precision) return std::nullopt;
        refuse(
            "--base-precision is for frozen weights, and all of this run's train. Add --lora 16, or leave it "
            "out.");
    }
    if (options.parallel.tp_size > 1 || options.parallel.stages > 1)
        refuse(
            "LoRA does not go with --tp or --pp. For a model that does not fit, use --base-precision nf4.");
    if (options.optimizer.is_muon())
        refuse("--optimizer muon is for whole matrices, not for LoRA's factors. Leave it out.");
    if (options.optimizer.is_galore())
        refuse(
            "--optimizer galore is for whole matrices, and LoRA's factors are low-rank already. Leave it "
            "out.");
    const int rank = flags.rank.value();
    LoraSpec lora =
        lora_for(spec.base(), rank, flags.alpha.value_or(2 * rank), flags.dropout.value_or(0), flags.targets);
    lora.base_precision = chosen_base_precision(options, spec);
    return lora;
}

// Whether the weights of one mean the same in the other.
inline bool is_same_adapter(const std::optional<LoraSpec>& a, const std::optional<LoraSpec>& b) {
    if (!a || !b) return !a && !b;
    return a->rank == b->rank && a->alpha == b->alpha && a->targets == b->targets;
}

// The flags may still change its dropout, and how its base is held.
inline void continue_adapter(ModelSpec& spec, const std::optional<LoraSpec>& asked) {
    if (!asked || !spec.lora) return;
    spec.lora->dropout = asked->dropout;
    spec.lora->base_precision = asked->base_precision;
}

// `weights` names the checkpoint's for -e.
inline void resume_adapter(const TrainOptions& options, ModelSpec& spec, const fs::path& folder,
                           const std::string& weights) {
    const std::optional<LoraSpec> asked = chosen_lora(options, spec);
    if (is_same_adapter(asked, spec.lora)) return continue_adapter(spec, asked);
    refuse(
        "the run in {0} trains {1}, and the --lora flags ask for something else. Leave them out to resume "
        "it, or start a new run from its weights: -e {2} -o ANOTHER_FOLDER.",
        folder.string(), spec.lora ? describe_adapter(spec) : "all weights", weights);
}

// The chat tokens whose rows have to train beside the adapter, and do not yet.
inline std::vector<int32_t> tokens_to_train(const TrainInputs& inputs, bool reads_weights) {
    const OpenedModel& model = inputs.model;
    std::set<int32_t> tokens(inputs.new_chat_tokens.begin(), inputs.new_chat_tokens.end());
    if (inputs.has_conversations() && reads_weights) {
        // A copy, since reading a new model's weights moves its random numbers on.
        const WeightSource weights = model.spec.lora ? model.base_weights : model.weights;
        const std::vector<int32_t> used = control_tokens(inputs.data.train, model.tokenizer.value());
        for (const int32_t id : untrained_tokens(model.spec.base(), weights, used)) tokens.insert(id);
    }
    if (model.spec.lora) {
        for (const int32_t id : model.spec.lora->trained_tokens) tokens.erase(id);
    }
    // Each costs a few kernels of its own.
    constexpr size_t kMostTokens = 64;
    if (tokens.size() > kMostTokens) {
        refuse(
            "{} uses {} special tokens that the model has not learned, and LoRA can train {}. Leave out "
            "--lora.",
            inputs.data.train.name(), tokens.size(), kMostTokens);
    }
    return {tokens.begin(), tokens.end()};
}

// Most of an adapter's changes are far smaller than the steps of NF4 and FP8, and rounding takes them back.
// So a new adapter on a merged model has such a base only if the flags ask for it.
inline void spare_merged_changes(const TrainOptions& options, LoraSpec& lora) {
    if (!is_quantized(lora.base_precision)) return;
    const char* const format = lora.base_precision == BasePrecision::nf4 ? "NF4" : "FP8";
    if (options.lora.base_precision || options.backend.wants_fp8()) {
        warn(
            "rounding the merged model to {} may erase most of what the earlier adapter learned. To keep "
            "that, leave out {}.",
            format, options.backend.wants_fp8() ? "--precision fp8" : "--base-precision");
        return;
    }
    lora.base_precision = BasePrecision::unquantized;
    say("note: the merged model is not held in {} again, which would erase most of what the earlier adapter "
        "learned.",
        format);
}

// For an adapter that trains on, and whose base was held in `before` until now.
inline void warn_of_newly_rounded_base(const TrainOptions& options, OpenedModel& model,
                                       BasePrecision before) {
    if (model.is_merged && model.spec.lora.value().base_precision != before)
        spare_merged_changes(options, *model.spec.lora);
}

// For a run that starts at step 0. Returns whether its adapter is new, and so changes nothing yet.
inline bool choose_adapter(const TrainOptions& options, TrainInputs& inputs) {
    OpenedModel& model = inputs.model;
    std::optional<LoraSpec> asked = chosen_lora(options, model.spec);
    if (asked) asked->trained_tokens = tokens_to_train(inputs, !options.dry_run);
    if (model.spec.lora) {
        if (asked && is_same_adapter(asked, model.spec.lora) && asked->trained_tokens.empty()) {
            say("note: the adapter of {} trains on. --lora 0 would merge it, and train all weights.",
                inputs.model_name);
            const BasePrecision before = model.spec.lora->base_precision;
            continue_adapter(model.spec, asked);
            warn_of_newly_rounded_base(options, model, before);
            return false;
        }
        say("note: the adapter of {} is merged into its base, and {}.", inputs.model_name,
            asked ? "a new one begins" : "all weights train");
        model = merged(model);
    }
    if (asked && model.is_merged) spare_merged_changes(options, *asked);
    if (asked) begin_adapter(model, *asked, options.adam.seed);
    return asked.has_value();
}

}  // namespace llmc
