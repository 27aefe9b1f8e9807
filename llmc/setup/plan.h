// From the settings and a model's shape to the sizes of a run: mesh, sequence, micro-batch, step and memory.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "llmc/data/corpus.h"
#include "llmc/setup/train_options.h"

namespace llmc {

// Kernels count the rows of a micro-batch in 32 bits, with room to spare.
constexpr int64_t kMaxBatchTokens = 1 << 24;

inline void check_rank(const RankOptions& parallel) {
    if (parallel.rank >= parallel.ranks) {
        refuse("-pr {} is not among -pn {} ranks. They count from 0.", parallel.rank, parallel.ranks);
    }
}

// `is_inherited`: --tp and --pp come from a checkpoint, and yield to a rank count that they do not suit.
inline void resolve_mesh(RankOptions& parallel, bool is_inherited) {
    check_rank(parallel);
    if (parallel.ranks % (int64_t{parallel.tp_size} * parallel.stages) == 0) return;
    if (!is_inherited) {
        refuse(
            "--tp {} --pp {} needs a multiple of {} ranks, and there are {}. Start that many with mpirun "
            "-np, or plan for them with --dry-run -pn.",
            parallel.tp_size, parallel.stages, int64_t{parallel.tp_size} * parallel.stages, parallel.ranks);
    }
    parallel.tp_size = parallel.stages = 1;
}

inline int default_seq_len(int context, const Program& program) {
    return std::min(context, program.uses_gpu ? 1024 : 64);
}

inline void require_within_context(std::optional<int> seq_len, const ModelSpec& spec) {
    if (!seq_len || *seq_len <= spec.context) return;
    refuse(
        "-t {} is beyond the model's context of {}. Use -t {} or less, or give a new model a longer "
        "--context.",
        *seq_len, spec.context, spec.context);
}

inline void resolve_seq_len(TrainOptions& options, const ModelSpec& spec, const Program& program) {
    options.seq_len = options.seq_len.value_or(default_seq_len(spec.context, program));
    if (options.backend.wants_fp8()) check_fp8_shape(spec, options.parallel.mesh(), *options.seq_len);
    require_within_context(options.seq_len, spec);
}

inline void resolve_step_tokens(TrainOptions& options) {
    // The batches of a checkpoint or a recipe hold on any ranks, so -b has to yield to their -d.
    const bool step_is_inherited = !options.given.contains("--step-tokens") &&
                                   (options.inherited.contains("--step-tokens") || options.recipe);
    const int64_t seq_len = options.seq_len.value();
    const int replicas = options.parallel.mesh().replicas;
    std::optional<int>& batch = options.micro_batch;
    if (batch && *batch * seq_len > kMaxBatchTokens) {
        refuse(
            "-b {} -t {} makes a micro-batch of more than {} tokens. Lower -b, and give the size of a step "
            "with -d.",
            *batch, seq_len, kMaxBatchTokens);
    }
    if (options.step_tokens == -1) {
        if (!batch && !options.given.contains("--batch"))
            refuse(
                "-d -1 makes a step one micro-batch, and this run would choose that by the memory. Give -b "
                "as well, or the tokens in a step.");
        if (!batch) refuse("-b auto needs the tokens in a step, such as -d 524288.");
        options.step_tokens = *batch * seq_len * replicas;
    }
    const int64_t tokens = options.step_tokens;
    const bool batch_yields = options.inherited.contains("--batch") && tokens % (seq_len * replicas) == 0;
    if (batch_yields || (step_is_inherited && tokens % seq_len == 0)) {
        if (const int64_t idle = replicas - tokens / seq_len; idle > 0) {
            warn(
                "a step of {} tokens leaves {} of the {} replicas without a sequence. Use fewer, or give -d "
                "{}.",
                tokens, idle, replicas, replicas * seq_len);
        }
        if (!batch) return;
        const int asked = *batch;
        batch = micro_batch_choices(ceil_div(tokens / seq_len, replicas), asked).front();
        if (batch != asked && options.given.contains("--batch"))
            say("note: -b {} becomes {}, so that it divides the step of {} tokens.", asked, *batch, tokens);
        return;
    }
    const int64_t unit = batch.value_or(1) * seq_len * replicas;
    if (tokens % unit == 0) return;
    const int64_t below = tokens / unit * unit;
    refuse("-d {}{} is not a multiple of a micro-batch{}{} x {} = {} tokens. Use {}-d {}.", tokens,
           options.inherited.contains("--step-tokens") ? ", the run's tokens in a step," : "",
           replicas > 1 ? fmt::format(" on each replica, {} x ", replicas) : ", ", batch.value_or(1), seq_len,
           unit, below > 0 ? fmt::format("-d {} or ", below) : "", below + unit);
}

// What the inputs add to the memory that the flags and the model's shape need.
struct InputNeeds {
    int64_t choice_rows = 0;  // the longest multiple-choice sequence
    int prompt_rows = 0;      // the longest prompt of a sample
    bool has_conversations = false;
    bool copies_reference = false;
};

inline MemoryNeeds memory_needs(const TrainOptions& options, const ModelSpec& spec, const DeviceInfo& device,
                                const InputNeeds& inputs) {
    const Mesh mesh = options.parallel.mesh();
    if (spec.lora && options.parallel.zero_stage == 3 && mesh.replicas > 1)
        refuse(
            "-z 3 does not shard an adapter's frozen weights. Use -z 2, and --base-precision nf4 to make "
            "them smaller.");
    options.optimizer.check_sharding(options.parallel.sharding(), mesh);
    const int sample_rows =
        options.loop.sample_every > 0 ? inputs.prompt_rows + options.loop.sample_tokens : 0;
    return {.spec = spec,
            .precision = device.precision,
            .master_weights = options.optimizer_settings().master_weights,
            .on_gpu = device.is_gpu,
            .seq_len = options.seq_len.value(),
            .other_rows = std::min<int64_t>(std::max<int64_t>(sample_rows, inputs.choice_rows), spec.context),
            .mesh = mesh,
            .sharding = options.parallel.sharding(),
            .replica_sequences = ceil_div(options.step_sequences(), mesh.replicas),
            .cached_tokens = cached_sample_tokens(spec, mesh, sample_rows),
            .muon = options.optimizer.is_muon(),
            .galore_rank = options.optimizer_settings().galore_rank(),
            .fp8 = device.fp8,
            .has_conversations = inputs.has_conversations,
            .copies_reference = inputs.copies_reference,
            .storage = options.memory.storage(),
            .has_dropout = options.dropout > 0 || (spec.lora && spec.lora->dropout > 0),
            .samples_softmax = options.objective.sampled_softmax > 0};
}

// What is left of --device-gib once the device is open.
inline int64_t allowed_bytes(const TrainOptions& options, const DeviceInfo& device) {
    if (!options.device_gib) return INT64_MAX;
    return static_cast<int64_t>(*options.device_gib * 1024 * kMiB) - (device.is_gpu ? kOpenGpuBytes : 0);
}

// Resolves -b. Under --device-gib, one that was not given yields to the memory.
inline MemoryPlan resolve_memory(TrainOptions& options, const MemoryNeeds& needs, const FreeMemory& free) {
    // A checkpoint's ways to save memory yield to new settings that rule them out.
    MemoryOptions& memory = options.memory;
    if (options.inherited.contains("--offload") && memory.offload &&
        !offload_obstacle(needs, *memory.offload).empty())
        memory.offload.reset();
    if (options.inherited.contains("--mlp-chunk") && !can_chunk_mlp(needs)) memory.mlp_chunk.reset();
    const Planner planner(needs, free);
    PlanRequest request{options.micro_batch, options.memory.policy(), options.memory.offload};
    if (options.device_gib && !options.given.contains("--batch")) {
        const std::optional<MemoryPlan> plan = planner.fastest(request);
        if (!plan || plan->needs.storage.offload.any()) request.micro_batch.reset();
    }
    MemoryPlan plan = planner.plan(request);
    options.micro_batch = plan.micro_batch;
    return plan;
}

// What the planner chose beyond -b and -r.
inline void note_plan(const TrainOptions& options, const MemoryPlan& plan) {
    options.optimizer.note_full_rank(plan.needs.spec);
    if (options.has_smaller_steps())
        say("note: the first {:.0f}% of the steps are a quarter, and then half, of the full {} tokens.",
            100 * options.batch_ramp, options.step_tokens);
    if (options.has_shorter_sequences())
        say("note: the first {:.0f}% of the steps cut the sequences of {} tokens into shorter ones.",
            100 * options.length_ramp, options.seq_len.value());
    if (options.given.contains("--recompute") && plan.activations.recompute() == Recompute::gelu &&
        is_gated(plan.needs.spec.mlp().activation) && !plan.needs.fp8)
        say("note: -r 1 is the same as -r 0 for a gated MLP, whose activation takes no memory of its own.");
    if ((plan.is_refined() && !options.memory.policy()) ||
        (plan.needs.storage.offload.any() && !options.memory.offload))
        say("note: to fit in memory, the run takes {}.", plan.flags());
    if (plan.needs.sharding.zero_stage != options.parallel.zero_stage)
        say("note: whole gradients fit, so -z 2 reduces them only once in a step, as -z 1 does.");
}

// --tokens and --epochs are rounded up to whole steps, and llm.c's one epoch down.
inline int64_t steps_asked_for(const TrainOptions& options, const Corpus& data) {
    if (options.total_tokens) return options.steps_for(*options.total_tokens);
    if (!options.epochs) return options.steps_for(data.size() + 1) - 1;
    const int seq_len = options.seq_len.value();
    const double tokens = *options.epochs * static_cast<double>(data.sequences_per_epoch(seq_len) * seq_len);
    return options.steps_for(std::max<int64_t>(std::llround(std::min(tokens, 1e18)), 1));
}

inline void resolve_steps(TrainOptions& options, const Corpus& data) {
    if (options.steps >= 0) return;
    const int64_t steps = steps_asked_for(options, data);
    options.steps = std::min(steps, kMaxSteps);
    if (options.steps_beside_epochs.value_or(steps) != steps)
        warn("--steps {} of --config is left out, because --epochs there replaces it.",
             *options.steps_beside_epochs);
    if (steps > kMaxSteps)
        warn("the run needs {} steps, and stops at the limit of {}. Raise -d.", steps, kMaxSteps);
    if (options.steps > 0) return;
    refuse(
        "{} has {} tokens to train on, fewer than the {} of one step, so an epoch has no steps. Give the "
        "steps with -x, or lower -b, -t or -d.",
        data.name(), data.size(), options.step_tokens);
}

// How many predictions validation scores; -1 for all.
inline int64_t validation_limit(const TrainOptions& options) {
    if (options.val_tokens) return *options.val_tokens;
    if (options.val_batches < 0) return -1;
    return int64_t{options.val_batches} * options.micro_batch.value() * options.seq_len.value() *
           options.parallel.mesh().replicas;
}

}  // namespace llmc
