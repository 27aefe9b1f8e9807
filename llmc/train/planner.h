// Picks the fastest micro-batch, recomputation and offload that fit. It never lowers a precision.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "llmc/core/error.h"
#include "llmc/train/memory_plan.h"

namespace llmc {

// Larger micro-batches gain less in a step than they add to validation, which scores -m of them.
constexpr int64_t kMaxAutoBatchTokens = 65536;

// The planner chooses whatever is unset.
struct PlanRequest {
    std::optional<int> micro_batch;
    std::optional<ActivationPolicy> policy;
    std::optional<Offload> offload;
};

// Of one rank, in bytes.
struct FreeMemory {
    int64_t device;
    int64_t host = INT64_MAX;
};

// The micro-batches that divide a step of `sequences`, largest first.
inline std::vector<int> micro_batch_choices(int64_t sequences, int64_t largest) {
    std::vector<int> choices;
    for (int64_t batch = std::clamp<int64_t>(largest, 1, sequences); batch >= 1; --batch) {
        if (sequences % batch == 0) choices.push_back(static_cast<int>(batch));
    }
    return choices;
}

// A pipeline's stages idle while it fills and drains, so it needs several micro-batches for each.
inline int64_t largest_useful_batch(const MemoryNeeds& needs, int64_t step_sequences) {
    const int64_t micro_batches = needs.mesh.stages > 1 ? 4 * needs.mesh.stages : 1;
    // For LoRA on a CPU more rows are no faster, and activations are most of its memory.
    const int64_t most_tokens = needs.spec.lora && !needs.on_gpu ? 1024 : kMaxAutoBatchTokens;
    return std::min(most_tokens / needs.seq_len, step_sequences / micro_batches);
}

// Why that offload does not go with the run; empty if it does.
inline std::string offload_obstacle(const MemoryNeeds& needs, const Offload& offload) {
    if (offload.weights && needs.spec.lora)
        return "an adapter's frozen weights stay on the device. --base-precision nf4 makes them smaller";
    if (offload.gradients && needs.mesh.splits_model())
        return "with --tp or --pp, ranks sum some gradients on the device. -z 2 makes them smaller";
    if (offload.activations && needs.mesh.stages > 1)
        return "the stages of --pp send activations from the device. -r 3 makes them smaller";
    return "";
}

// Dropout's masks and FP8's transposed activations are laid out for whole batches.
inline bool can_chunk_mlp(const MemoryNeeds& needs) {
    return !needs.has_dropout && (!needs.fp8 || needs.spec.lora) && needs.mesh.tp_size == 1;
}

// The share of a block's recomputation that is left when attention and its output projection are kept.
inline double share_without_attention(const MemoryNeeds& needs) {
    constexpr double kAttentionSlowness = 1.5;  // beside a GEMM of as many operations
    const ModelSpec& spec = needs.spec;
    const AttentionSpec& attention = spec.attention();
    const double keys = attention.window > 0 ? std::min(needs.seq_len, 2 * attention.window) : needs.seq_len;
    const double left =
        static_cast<double>(spec.channels) * (attention.qkv_width() + spec.mlp().pre_activation_width());
    return left / (left + attention.query_width() * (spec.channels + kAttentionSlowness * keys));
}

inline double updates_per_micro_batch(const MemoryNeeds& needs, int batch) {
    return std::min(1.0, static_cast<double>(batch) / needs.replica_sequences);
}

// The bytes that cross the host's link in its busier direction, for each parameter and micro-batch.
struct LinkBytes {
    double in_passes;  // on the copy streams
    double in_update;  // which overlaps only the first forward pass
};

inline LinkBytes link_bytes(const MemoryNeeds& needs, int batch) {
    const Storage& storage = needs.storage;
    const Offload& offload = storage.offload;
    const double rows = static_cast<double>(batch) * needs.seq_len;
    const double updates = updates_per_micro_batch(needs, batch);
    const auto width = static_cast<double>(size_of(needs.precision));
    const double state = 2.0 * size_of(storage.moments) + (needs.master_weights ? size_of(DType::f32) : 0);
    const double gradient = offload.gradients ? size_of(storage.gradients) : 0,
                 weight = offload.weights ? width : 0;
    const double block_parameters = 12.0 * needs.spec.channels * needs.spec.channels;
    const double activations =
        offload.activations ? width * rows * needs.spec.channels / block_parameters : 0;
    return {2 * weight + gradient + activations,
            updates * ((offload.optimizer ? state : 0) + gradient + weight)};
}

// A token's time. Whatever its size, a micro-batch passes over all weights and gradients, which takes as long
// as some hundreds of tokens do. That and the levels of recomputation are fitted to the figures in
// docs/performance.md. The rest is estimated, for a card of 300 TFLOP/s on a link of 25 GB/s.
inline double relative_time(const MemoryNeeds& needs, int batch, const ActivationPolicy& policy) {
    constexpr double kTokensForTheWeights = 750, kTokensForAByteOnTheLink = 2000;
    constexpr std::array kRecomputing{1.0, 1.03, 1.05, 1.08};  // the last has the head's short chunks
    constexpr double kWholeBlocks = 0.17;
    double time = kRecomputing[static_cast<int>(policy.recompute)];
    if (policy.recompute == Recompute::blocks) {
        const double layers = static_cast<double>(needs.spec.depth()) / needs.mesh.stages;
        time += kWholeBlocks * std::min(1.0, policy.recomputed_layers / layers) *
                (policy.keeps_attention ? share_without_attention(needs) : 1);
    }
    const double rows = static_cast<double>(batch) * needs.seq_len;
    const double gemm_rows = policy.mlp_chunk > 0 ? std::min<double>(rows, policy.mlp_chunk) : rows;
    time *= 1 + kTokensForTheWeights / gemm_rows;
    // Layers and copies do not overlap perfectly, and the tenth also keeps needless offload from tying.
    const LinkBytes link = link_bytes(needs, batch);
    const double copying = kTokensForAByteOnTheLink * link.in_passes / rows;
    const double updating = kTokensForAByteOnTheLink * link.in_update / rows;
    const double first_forward = updates_per_micro_batch(needs, batch) / 4;
    return std::max(time, copying) + std::min(time, copying) / 10 +
           std::max(updating - first_forward, updating / 10);
}

class Planner {
public:
    Planner(MemoryNeeds needs, const FreeMemory& free) : needs_(std::move(needs)), free_(free) {
        free_.host -= free_.host / 10;  // loading and saving need some too
    }

    // Offload is slow, so unless it is asked for, it is only for runs that fit at no -b without it.
    std::optional<MemoryPlan> fastest(const PlanRequest& request) const {
        std::optional<MemoryPlan> plan = fastest_of(request, {request.offload.value_or(Offload{})});
        if (!plan && !request.offload && needs_.on_gpu && !fastest_of({}, {Offload{}}))
            plan = fastest_of(request, possible_offloads());
        return plan ? std::optional(with_one_reduction(*plan)) : std::nullopt;
    }

    // Refuses with what would fit.
    MemoryPlan plan(const PlanRequest& request) const {
        MemoryNeeds asked = needs_;
        asked.storage.offload = request.offload.value_or(Offload{});
        if (const std::string why = offload_obstacle(needs_, asked.storage.offload); !why.empty())
            refuse("--offload {} does not go with this run: {}.", offload_text(asked.storage.offload), why);
        if (request.policy && request.policy->mlp_chunk > 0 && !can_chunk_mlp(needs_))
            refuse(
                "--mlp-chunk does not go with dropout, --tp, or FP8 without --lora. Leave one of them out.");
        if (const std::optional<MemoryPlan> plan = fastest(request)) return *plan;
        const MemoryPlan least =
            largest_plan(asked, batches(request).back(), request.policy.value_or(Recompute::blocks));
        const bool lacks_host = least.to_allocate() <= free_.device;
        const std::string problem =
            fmt::format("the model and batch do not fit: {} needs {}{}, and {} MiB are free. ", least.flags(),
                        format_mib(lacks_host ? least.offloaded : least.to_allocate()),
                        lacks_host ? " of host memory" : "", (lacks_host ? free_.host : free_.device) / kMiB);
        if (const std::optional<MemoryPlan> plan = fastest({})) {
            refuse("{}These flags fit and train the same: {} -d {}.", problem, plan->flags(),
                   needs_.replica_sequences * needs_.seq_len * needs_.mesh.replicas);
        }
        refuse("{}{}", problem, last_advice(least));
    }

private:
    // The estimate of memory is not exact, so what only adds speed may not take the last of it.
    static constexpr double kShareForRefinements = 0.97;
    static constexpr int kMlpChunk = 4096;

    bool fits(const MemoryPlan& plan, double share = 1) const {
        return static_cast<double>(plan.to_allocate()) <= share * static_cast<double>(free_.device) &&
               (!needs_.on_gpu || plan.offloaded <= free_.host);
    }

    std::vector<int> batches(const PlanRequest& request) const {
        if (request.micro_batch) return {*request.micro_batch};
        return micro_batch_choices(needs_.replica_sequences,
                                   largest_useful_batch(needs_, needs_.replica_sequences));
    }

    // The last has all parts of the others.
    std::vector<Offload> possible_offloads() const {
        std::vector<Offload> all;
        for (unsigned bits = 1; bits < 1U << kOffloadParts.size(); ++bits) {
            Offload offload;
            for (size_t i = 0; i < kOffloadParts.size(); ++i)
                offload.*kOffloadParts[i].second = (bits >> i & 1) != 0;
            if (offload_obstacle(needs_, offload).empty()) all.push_back(offload);
        }
        return all;
    }

    // The policies that fit, with as few recomputed layers as can be.
    std::vector<ActivationPolicy> fitting_policies(const MemoryNeeds& needs, int batch,
                                                   const std::optional<ActivationPolicy>& asked) const {
        const auto fit = [&](const ActivationPolicy& policy, double share) {
            return fits(largest_plan(needs, batch, policy), share);
        };
        if (asked) return fit(*asked, 1) ? std::vector{*asked} : std::vector<ActivationPolicy>{};
        // On a CPU the norms take under 1% of LoRA's time, and their outputs a sixth of its activations.
        const Recompute least = needs.spec.lora && !needs.on_gpu ? Recompute::norms : Recompute::nothing;
        for (const Recompute level : {Recompute::nothing, Recompute::gelu, Recompute::norms}) {
            if (level >= least && fit(level, 1)) return {level};
        }
        if (!fit(Recompute::blocks, 1)) {
            ActivationPolicy chunked = Recompute::blocks;
            chunked.mlp_chunk = kMlpChunk;
            return can_chunk_mlp(needs) ? fitting_policies(needs, batch, chunked)
                                        : std::vector<ActivationPolicy>{};
        }
        std::vector<ActivationPolicy> policies{Recompute::blocks};
        const int layers = ceil_div(needs.spec.depth(), needs.mesh.stages);
        for (const bool keeps_attention : {false, true}) {
            ActivationPolicy policy = Recompute::blocks;
            policy.keeps_attention = keeps_attention;
            if (!fit(policy, kShareForRefinements)) continue;
            int too_few = 0, enough = layers;
            while (too_few + 1 < enough) {
                policy.recomputed_layers = (too_few + enough) / 2;
                (fit(policy, kShareForRefinements) ? enough : too_few) = policy.recomputed_layers;
            }
            policy.recomputed_layers = enough < layers ? enough : INT32_MAX;
            policies.push_back(policy);
        }
        return policies;
    }

    std::optional<MemoryPlan> fastest_of(const PlanRequest& request,
                                         const std::vector<Offload>& offloads) const {
        std::optional<MemoryPlan> best;
        double least_time = std::numeric_limits<double>::infinity();
        MemoryNeeds needs = needs_;
        for (const Offload& offload : offloads) {
            needs.storage.offload = offload;
            for (const int batch : batches(request)) {
                if (relative_time(needs, batch, Recompute::nothing) >= least_time) continue;
                for (const ActivationPolicy& policy : fitting_policies(needs, batch, request.policy)) {
                    const double time = relative_time(needs, batch, policy);
                    if (time >= least_time) continue;
                    best.emplace(needs, batch, policy);
                    least_time = time;
                }
            }
        }
        return best;
    }

    // ZeRO-2 reduces after every micro-batch. Where whole gradients fit, ZeRO-1's once in a step is enough.
    MemoryPlan with_one_reduction(const MemoryPlan& plan) const {
        MemoryNeeds needs = plan.needs;
        const bool reduces_often = needs.sharding.zero_stage == 2 && needs.mesh.replicas > 1 &&
                                   needs.replica_sequences > plan.micro_batch;
        // Offloaded ones would fit, but cross the host's link whole.
        if (!reduces_often || free_.device == INT64_MAX || needs.storage.offload.gradients) return plan;
        needs.sharding.zero_stage = 1;
        const ActivationPolicy& policy = plan.activations.policy();
        if (!fits(largest_plan(needs, plan.micro_batch, policy), kShareForRefinements)) return plan;
        return {needs, plan.micro_batch, policy};
    }

    // On the device.
    MemoryPlan smallest_plan() const {
        MemoryNeeds needs = needs_;
        if (needs.on_gpu) needs.storage.offload = possible_offloads().back();
        ActivationPolicy policy = Recompute::blocks;
        if (can_chunk_mlp(needs) && needs.seq_len > kMlpChunk) policy.mlp_chunk = kMlpChunk;
        return largest_plan(needs, 1, policy);
    }

    std::string what_to_shorten() const {
        if (needs_.other_rows <= needs_.seq_len) return "a shorter -t";
        return fmt::format(
            "shorter questions (--choices, --shots) and samples (-g), which take up to {} tokens whatever -t "
            "is",
            needs_.other_rows);
    }

    std::string last_advice(const MemoryPlan& refused) const {
        const MemoryPlan smallest = smallest_plan();
        const bool lacks_host = smallest.to_allocate() <= free_.device;
        const std::string even =
            fmt::format("Even {} needs {}: choose", smallest.flags(),
                        lacks_host ? "more host memory than is free" : format_mib(smallest.to_allocate()));
        const std::string text = (smallest.to_allocate() < refused.to_allocate() ? even : "Choose") +
                                 " a smaller model (-e) or " + what_to_shorten();
        if (needs_.spec.lora) {
            return text + (needs_.spec.lora->base_precision == BasePrecision::nf4
                               ? "."
                               : ", or --base-precision nf4.");
        }
        MemoryNeeds lean = needs_;
        lean.storage = {.gradients = DType::bf16, .moments = DType::i8};
        lean.master_weights = false;
        const bool has_master = needs_.master_weights && needs_.precision != DType::f32;
        const bool lean_fits = Planner(lean, free_).fastest({}).has_value();
        return fmt::format(
            "{}{}{}{}{}", text, has_master && (lacks_host || smallest.master > 0) ? ", or -w 0." : ".",
            lean_fits ? " With --lean, which keeps gradients and moments in fewer bits, it fits." : "",
            needs_.mesh.ranks() > 1 ? " -z 3, --tp and --pp each leave a rank less to hold." : "",
            needs_.has_conversations ? " --lora 16 needs far less." : "");
    }

    MemoryNeeds needs_;
    FreeMemory free_;
};

}  // namespace llmc
