// The choice of optimizer, and its several learning rates.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "llmc/comm/mesh.h"
#include "llmc/core/console.h"
#include "llmc/optim/optimizer.h"

namespace llmc {

enum class OptimizerKind { adamw, muon, galore };

struct OptimizerOptions {
    OptimizerKind kind = OptimizerKind::adamw;
    std::optional<double> embedding_rate, final_norm_rate, muon_rate;
    std::optional<float> muon_momentum, muon_output_factor;
    std::optional<int> galore_rank, galore_update_gap;
    std::optional<float> galore_scale;

    bool is_muon() const { return kind == OptimizerKind::muon; }
    bool is_galore() const { return kind == OptimizerKind::galore; }

    GaloreSettings galore() const {
        const GaloreSettings usual;
        return {galore_rank.value_or(usual.rank), galore_update_gap.value_or(usual.update_gap),
                galore_scale.value_or(usual.scale)};
    }

    // `peak_rate` is -l, whose schedule the other rates follow.
    void check(double peak_rate, const Mesh& mesh) const {
        if (!is_muon() && (muon_rate || muon_momentum || muon_output_factor)) {
            refuse(
                "--muon-lr, --muon-momentum and --muon-output-factor are for --optimizer muon. Add that, or "
                "leave them out.");
        }
        if (is_muon() && mesh.tp_size > 1) {
            refuse(
                "--optimizer muon needs whole matrices, and --tp {} cuts them up. Use --pp or -z in its "
                "place.",
                mesh.tp_size);
        }
        if (!is_galore() && (galore_rank || galore_update_gap || galore_scale)) {
            refuse(
                "--galore-rank, --galore-update-gap and --galore-scale are for --optimizer galore. Add that, "
                "or leave them out.");
        }
        if (is_galore() && mesh.tp_size > 1) {
            refuse(
                "--optimizer galore needs whole matrices, and --tp {} cuts them up. Use --pp in its place.",
                mesh.tp_size);
        }
        if ((is_muon() || embedding_rate || final_norm_rate) && peak_rate < kLeastRate) {
            refuse(
                "the rates of Muon, the embeddings and the final norm follow the schedule of -l, which must "
                "then be at least {:g}.",
                kLeastRate);
        }
    }

    void check_sharding(const Sharding& sharding, const Mesh& mesh) const {
        if (!is_galore() || sharding.zero_stage == 0 || mesh.replicas == 1) return;
        refuse(
            "--optimizer galore needs whole gradients, and -z {} leaves each rank a share. Use -z 0, with "
            "--pp or --offload if the run does not fit.",
            sharding.zero_stage);
    }

    // For a run that goes on from the one in `folder`. `model` names that one's weights for -e.
    void require_rank_of(const OptimizerOptions& saved, const std::string& folder,
                         const std::string& model) const {
        if (!is_galore() || galore().rank == saved.galore().rank) return;
        refuse(
            "the run in {} uses --galore-rank {}, and has no other rank's state. To change it, start a new "
            "run from this one's weights: -e {} -o ANOTHER_FOLDER.",
            folder, saved.galore().rank, model);
    }

    void note_full_rank(const ModelSpec& spec) const {
        if (!is_galore()) return;
        const ParameterTable table(spec);
        int matrices = 0, at_full_rank = 0;
        for (const ParameterRow& row : table.rows()) {
            if (row.role != Role::matrix) continue;
            ++matrices;
            if (galore().rank >= std::min(row.rows, row.cols)) ++at_full_rank;
        }
        if (at_full_rank == 0) return;
        say("note: --galore-rank {} reaches the shorter side of {} of the {} matrices. They take that side "
            "as their rank, and need more memory than with AdamW.",
            galore().rank, at_full_rank, matrices);
    }

    OptimizerSettings applied_to(OptimizerSettings settings, double peak_rate) const {
        if (embedding_rate) settings.embedding_rate_factor = static_cast<float>(*embedding_rate / peak_rate);
        if (final_norm_rate)
            settings.final_norm_rate_factor = static_cast<float>(*final_norm_rate / peak_rate);
        if (is_galore()) settings.galore = galore();
        if (!is_muon()) return settings;
        settings.muon = {.rate_factor = static_cast<float>(muon_rate.value_or(0.02) / peak_rate)};
        if (muon_momentum) settings.muon->momentum = *muon_momentum;
        if (muon_output_factor) settings.muon->output_factor = *muon_output_factor;
        return settings;
    }

private:
    static constexpr double kLeastRate = 1e-20;
};

}  // namespace llmc
