// --dry-run: what a run would take of each rank. It goes on without a device.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "llmc/commands/train_summary.h"
#include "llmc/core/format.h"
#include "llmc/core/platform.h"
#include "llmc/model/slow_paths.h"
#include "llmc/parallel/traffic.h"
#include "llmc/setup/cpu_precision.h"
#include "llmc/setup/recipe.h"
#include "llmc/setup/run_inputs.h"
#include "llmc/setup/run_loaders.h"
#include "llmc/setup/unused_train_flags.h"

namespace llmc {

// The ranks of a stage are alike, but for a few rows of the vocabulary.
inline void print_rank_plans(const TrainOptions& options, const MemoryPlan& chosen) {
    MemoryNeeds needs = chosen.needs;
    note_plan(options, chosen);
    const Mesh mesh = needs.mesh;
    if (mesh.ranks() == 1) return print_to(stdout, chosen.describe());
    const int64_t micro_batches = needs.replica_sequences / chosen.micro_batch;
    say("{}; {} micro-batches for each replica in a step", describe_mesh(options.parallel), micro_batches);
    const int per_stage = mesh.ranks() / mesh.stages;
    for (int stage = 0; stage < mesh.stages; ++stage) {
        needs.mesh = mesh.seen_from(stage * per_stage);
        const Range layers = layers_of(needs.spec, needs.mesh);
        say("\neach of ranks {} to {}, with layers {} to {}", needs.mesh.rank,
            needs.mesh.rank + per_stage - 1, layers.first, layers.end() - 1);
        const MemoryPlan own(needs, chosen.micro_batch, chosen.activations.policy());
        print_to(stdout, own.describe());
        const ParameterTable table(needs.spec, needs.mesh);
        const Traffic sent =
            step_traffic(ShardPlan(table, needs.sharding, needs.storage), needs.precision, own.activations,
                         micro_batches, needs.replica_sequences * needs.seq_len, needs.muon);
        say("sent in a step:");
        print_to(stdout, bytes_line("to replicas", sent.data) + bytes_line("to slices", sent.tensor) +
                             bytes_line("to stages", sent.pipeline));
    }
}

// `conversations` is null for plain text, which is not read.
inline void print_dry_run(TrainOptions& options, const Program& program, const ModelSource& model,
                          const TrainInputs* conversations, bool resumes) {
    ModelSpec spec = model.spec;
    DeviceInfo device{.precision = options.backend.precision == DType::f32 ? DType::f32 : DType::bf16,
                      .fp8 = options.backend.wants_fp8(),
                      .is_gpu = true};
    device.gpu = {.multiprocessors = 132,
                  .hopper = !options.backend.portable_kernels};  // without a GPU, plan for an H100
    FreeMemory free{INT64_MAX};
    std::string why_no_device;
    try {
        const std::unique_ptr<Backend> backend = program.open_backend(options.backend);
        device = backend->device();
        free = {backend->free_bytes(), platform::available_memory()};
    } catch (const Error& error) {
        if (!program.uses_gpu) throw;
        why_no_device = error.what();
    }
    if (options.device_gib) {
        device.name = fmt::format("a device of {:g} GiB", *options.device_gib);
        free = {allowed_bytes(options, device)};
        why_no_device.clear();
    }
    set_recipe_precision(options, spec, device);
    device.mixed_bf16 |= choose_cpu_precision(options, spec, model.exact_in_bf16, device, resumes);
    // An adapter's line says how its base is stored.
    say("{} parameters{} in {}: {}", ParameterTable(spec.base()).count(), spec.lora ? ", computing" : "",
        device.precision_name(), describe_shape(spec.base()));
    print_adapter(spec, conversations != nullptr ? conversations->model.tokenizer : std::nullopt);
    if (conversations != nullptr) {
        print_conversations(options, *conversations);
        print_mixture(options, conversations->data.train);
    }
    note_unused_train_flags(options, spec, device, options.holdout != 0, conversations != nullptr, resumes);
    const MemoryNeeds needs = memory_needs(
        options, spec, device, conversations != nullptr ? needs_of(*conversations) : InputNeeds{});
    try {
        print_rank_plans(options, resolve_memory(options, needs, free));
        say("{}",
            why_no_device.empty()
                ? fmt::format("This fits: {} MiB are free on {}.", free.device / kMiB, device.name)
                : "This plan has no limit on memory, which --device-gib would set. There is no GPU here to "
                  "compare it with: " +
                      why_no_device);
    } catch (const Error& error) {
        print_rank_plans(options, resolve_memory(options, needs, {INT64_MAX}));
        say("On {}, {}", device.name, error.what());
    }
    const int seq_len = options.seq_len.value();
    for (const std::string& path : slow_paths(spec, device, int64_t{options.micro_batch.value()} * seq_len,
                                              seq_len, options.dropout > 0))
        say("note: {}", path);
}

// It downloads no weights of a base on the Hub. Any other is opened, and refused as the run would refuse it.
inline Bf16Tensors resumed_base_in_bf16(const ResumedRun& run, const TrainOptions& options) {
    const std::shared_ptr<ModelRecord>& base = run.checkpoint.model.base_record;
    if (!base) return {};
    const std::string chosen = base_in_place_of(*base, options);
    if (const std::optional<std::string> repository = hub_repository(chosen.empty() ? base->name : chosen))
        return declared_bf16(*repository, hub_options(options.offline));
    return resumed_model(run, options).exact_in_bf16;
}

inline ModelSource model_for_text(TrainOptions& options, const Program& program, const SettingsCodec& codec,
                                  const std::optional<ResumedRun>& resumed) {
    if (resumed) {
        if (!options.train_sources().empty())
            require_same_objective(*resumed, false, options.train_sources().front());
        ModelSpec spec = resumed->checkpoint.model.spec;
        take_lora_defaults(options.lora, spec);
        resume_adapter(options, spec, resumed->folder, resumed->weights);
        return {.spec = spec, .exact_in_bf16 = resumed_base_in_bf16(*resumed, options)};
    }
    const bool may_be_small = options.is_demo() && (options.offline || !demo_wants_gpt2(options));
    if (may_be_small) return open_run_inputs(options, program, codec, resumed).model;
    ModelSource model = planned_model(options, program);
    take_lora_defaults(options.lora, model.spec);
    model.spec.lora = chosen_lora(options, model.spec);
    return model;
}

// Plain text is not tokenized, so a fault at its start would show only in the real run.
inline void warn_of_unreadable_text(const TrainOptions& options) {
    for (const std::string& pattern : options.all_data()) {
        if (data_kind(pattern, options.text, options.chat) != DataKind::unknown_fields) {
            try {
                require_readable_start(pattern, options.text, print_notice);
            } catch (const Error& error) {
                warn("a run would stop here: {}", error.what());
            }
            continue;
        }
        warn(
            "the first records of {} are not conversations and have no field \"text\", so a run would refuse "
            "them. Name their fields with --prompt-field and --completion-field, or with --field.",
            pattern);
    }
}

inline void dry_run(TrainOptions& options, const Program& program, const SettingsCodec& codec,
                    const std::optional<ResumedRun>& resumed) {
    const bool resumes = resumed && !resumed->is_branch;
    const bool validates = (options.holdout != 0 || !options.val_data.empty()) &&
                           options.val_tokens.value_or(options.val_batches) != 0;
    // A dry run is often given no folder.
    if (!options.output.empty()) check_keep_best(options, validates);
    if (trains_on_conversations(options)) {
        const TrainInputs inputs = open_run_inputs(options, program, codec, resumed);
        resolve_sizes(options, program, inputs);
        return print_dry_run(options, program, inputs.model, &inputs, resumes);
    }
    warn_of_unreadable_text(options);
    if (options.given.contains("--choices"))
        list_text_files(options.benchmarks, print_notice);  // refuses what is missing
    const ModelSource model = model_for_text(options, program, codec, resumed);
    options.dpo_beta.reset();
    resolve_batches(options, program, model.spec, nullptr);
    resolve_objective(options, model.spec, false);
    if (takes_fine_tuning_defaults(options, false)) set_fine_tuning_schedule(options, false, false);
    print_dry_run(options, program, model, nullptr, resumes);
}

}  // namespace llmc
