// How much memory a run takes. Arithmetic alone: no device.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "llmc/core/format.h"
#include "llmc/infer/kv_cache.h"
#include "llmc/optim/state_plan.h"
#include "llmc/parallel/matrix_plan.h"
#include "llmc/parallel/pipeline.h"
#include "llmc/parallel/streamed_update.h"

namespace llmc {

// What a GPU spends on its context, its libraries' code and their workspaces.
constexpr int64_t kGpuOverheadBytes = 610 * kMiB;
// That varies with the kernels that a run loads, so a plan has to leave this much free.
constexpr int64_t kGpuMarginBytes = 90 * kMiB;
// The part of the overhead that an open device has already taken out of what it reports as free.
constexpr int64_t kOpenGpuBytes = 466 * kMiB;
// A GPU may map host memory with 8 bytes for each page of 4 KiB.
constexpr int64_t kHostBytesPerPageTableByte = 512;

struct MemoryNeeds {
    ModelSpec spec;
    DType precision = DType::f32;
    bool master_weights = true;
    bool on_gpu = false;
    int seq_len = 0;
    int64_t other_rows = 0;  // the longest sequence of sampling and multiple choice
    Mesh mesh;
    Sharding sharding;
    int64_t replica_sequences = INT32_MAX;  // in a step
    int cached_tokens = 0;                  // while sampling
    bool muon = false;
    int galore_rank = 0;  // 0 without GaLore
    bool fp8 = false;
    bool has_conversations = false;
    bool copies_reference = false;  // DPO keeps the first values of the weights that train
    Storage storage;
    bool has_dropout = false;
    bool samples_softmax = false;
};

inline std::string bytes_line(const char* what, int64_t bytes) {
    return bytes > 0 ? fmt::format("  {:<16}{:>14}\n", what, format_mib(bytes)) : "";
}

// Of one rank.
struct MemoryPlan {
    MemoryNeeds needs;
    int micro_batch;
    ActivationPlan activations;
    int64_t frozen = 0;
    int64_t weights = 0;
    int64_t reference = 0;
    int64_t gradients = 0;
    int64_t moments = 0;
    int64_t master = 0;
    int64_t muon = 0;
    int64_t galore = 0;
    int64_t staging = 0;
    int64_t sample_cache = 0;
    int64_t overhead = 0;
    int64_t offloaded = 0;  // in host memory

    MemoryPlan(const MemoryNeeds& of, int sequences, ActivationPolicy policy)
        : needs(of), micro_batch(sequences), activations(activation_plan(policy)) {
        const ParameterTable table(needs.spec, needs.mesh);
        const ShardPlan shards(table, needs.sharding, needs.storage);
        const Offload& offload = needs.storage.offload;
        weights = Parameters::size_for(table, shards.weight_buffers()) * size_of(needs.precision);
        if (shards.stores_weights())
            (offload.weights ? offloaded : weights) += shards.state_size() * size_of(needs.precision);
        reference = needs.copies_reference ? table.extent() * size_of(needs.precision) : 0;
        if (needs.spec.lora) {
            frozen = FrozenWeights::bytes(needs.spec, needs.precision, needs.fp8) +
                     (needs.on_gpu ? 0 : FrozenWeights::host_bytes(needs.spec, needs.precision));
        } else if (needs.fp8) {
            weights += Fp8Weights::bytes(table);
        }
        gradients = Parameters::size_for(table, shards.gradient_buffers()) * size_of(DType::f32) +
                    ShardPlan::kBuffers * shards.narrow_buffer_size() * size_of(DType::bf16);
        if (shards.stores_gradients()) {
            (offload.gradients ? offloaded : gradients) +=
                shards.gradient_store_size() * size_of(needs.storage.gradients);
        }
        const bool has_master = needs.master_weights && needs.precision != DType::f32;
        for (const StateArray& array : state_arrays(shards, needs.muon, has_master, needs.galore_rank))
            (offload.optimizer                 ? offloaded
             : array.kind == StateKind::master ? master
             : array.kind == StateKind::basis  ? galore
                                               : moments) += array.bytes();
        if (needs.galore_rank > 0) galore += GaloreWork(shards, needs.galore_rank, needs.precision).bytes();
        if (needs.muon) {
            const MatrixPlan matrices(table);
            muon = (matrices.buffer_size() + matrices.work_size()) * size_of(needs.precision);
        }
        if (!shards.stores_weights())
            sample_cache = KvCache::bytes(needs.spec, needs.precision, needs.cached_tokens);
        staging = StreamedUpdate::bytes(shards);
        offloaded += activations.host_bytes();
        overhead = needs.on_gpu ? kGpuOverheadBytes + offloaded / kHostBytesPerPageTableByte : 0;
    }

    // The CPU has only the host's memory.
    int64_t total() const {
        return frozen + weights + reference + gradients + moments + master + muon + galore + staging +
               activations.bytes() + activations.scratch_bytes() + sample_cache + overhead +
               (needs.on_gpu ? 0 : offloaded);
    }
    int64_t to_allocate() const { return total() + (needs.on_gpu ? kGpuMarginBytes - kOpenGpuBytes : 0); }

    bool is_refined() const {
        const ActivationPolicy& policy = activations.policy();
        return policy.keeps_attention || policy.recomputed_layers != INT32_MAX || policy.mlp_chunk > 0;
    }

    std::string flags() const {
        const ActivationPolicy& policy = activations.policy();
        std::string text = fmt::format("-b {} -r {}", micro_batch, static_cast<int>(policy.recompute));
        if (policy.keeps_attention) text += " --keep-attention";
        if (policy.recomputed_layers != INT32_MAX)
            text += fmt::format(" --recompute-layers {}", policy.recomputed_layers);
        if (policy.mlp_chunk > 0) text += fmt::format(" --mlp-chunk {}", policy.mlp_chunk);
        if (needs.storage.offload.any()) text += " --offload " + offload_text(needs.storage.offload);
        return text;
    }

    std::string describe() const {
        std::string text = fmt::format("memory plan for {}:\n", flags());
        const auto line = [&](const char* what, int64_t bytes) { text += bytes_line(what, bytes); };
        line("frozen weights", frozen);
        line(frozen > 0 ? "adapter" : "weights", weights);
        line("DPO reference", reference);
        line("gradients", gradients);
        line("Adam moments", moments);
        line("master weights", master);
        line("Muon", muon);
        line("GaLore", galore);
        line("update buffers", staging);
        line("activations", activations.bytes());
        line("scratch", activations.scratch_bytes());
        line("sampling", sample_cache);
        line("GPU overhead", overhead);
        if (!needs.on_gpu) line("offloaded", offloaded);
        line("total", total());
        if (needs.on_gpu) line("on the host", offloaded);
        return text;
    }

private:
    ActivationPlan activation_plan(ActivationPolicy policy) const {
        policy.offloads = needs.storage.offload.activations;
        policy.samples_softmax = needs.samples_softmax;
        return {needs.spec,
                needs.precision,
                std::max(int64_t{micro_batch} * needs.seq_len, needs.other_rows),
                policy,
                needs.mesh,
                micro_batches_in_flight(needs.mesh, ceil_div(needs.replica_sequences, micro_batch)),
                std::max<int64_t>(needs.seq_len, needs.other_rows),
                needs.fp8};
    }
};

// That of the rank which needs the most. The first of a stage has the largest shard.
inline MemoryPlan largest_plan(MemoryNeeds needs, int sequences, const ActivationPolicy& policy) {
    std::vector<MemoryPlan> plans;
    for (int rank = 0; rank < needs.mesh.ranks(); rank += needs.mesh.tp_size * needs.mesh.replicas) {
        needs.mesh.rank = rank;
        plans.emplace_back(needs, sequences, policy);
    }
    return std::ranges::max(plans, {}, &MemoryPlan::total);
}

}  // namespace llmc
