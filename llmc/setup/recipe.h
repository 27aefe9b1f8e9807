// --recipe fast: the defaults with which a new model reaches a loss soonest. Any flag that is given still
// counts.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include "llmc/model/families/families.h"
#include "llmc/setup/plan.h"

namespace llmc {

// Small steps learn more from each token, and large ones spread the optimizer's cost. The best size grows
// about as the root of the budget.
inline int64_t recipe_step_sequences(std::optional<int64_t> budget, int seq_len, bool ramps) {
    if (!budget) return 64;
    const double sequences = (ramps ? 12 : 8) * std::sqrt(static_cast<double>(*budget)) / seq_len;
    return int64_t{1} << std::max(0L, std::lround(std::log2(sequences)));
}

inline double with_three_digits(double value) { return std::stod(fmt::format("{:.3g}", value)); }

inline void set_fast_recipe(TrainOptions& o, const Program& program) {
    ShapeOptions& shape = o.shape;
    o.set_default("--model", o.model, fmt::format("llama:d{}", shape.layers.value_or(12)));
    const std::optional<ModelShape> base = descriptor_shape(o.model);
    if (!base || !spec_of(*base).attention().rope) {
        refuse(
            "--recipe fast trains a new Llama, and -e names {}. Leave out -e, and give the depth with "
            "--layers.",
            o.model);
    }

    // Attention is fastest with heads of 128.
    constexpr int kHeadSize = 128;
    o.set_default("--channels", shape.channels,
                  round_up(kUsualHeadSize * shape.layers.value_or(base->layers), kHeadSize));
    const int channels = shape.channels.value();
    if (channels % kHeadSize == 0) o.set_default("--heads", shape.heads, channels / kHeadSize);
    o.set_default("--qk-norm", shape.qk_norm, true);
    const bool is_small = channels < 384 || o.total_tokens.value_or(INT64_MAX) < 4'000'000;
    // A tied head learns rare tokens sooner, but starts slowly, and a small run never makes up for that.
    o.set_default("--untied", shape.untied, is_small);
    o.set_default("--init", shape.init, is_small ? InitScheme::zero : InitScheme::offset);
    o.set_default("--rope-theta", shape.rope_theta, is_small ? RopeSpec().theta : 2e5);

    // A shorter run does better without the ramps and the rates that go with them. Whoever gives -d or -x
    // counts on steps of one size.
    const bool ramps = !is_small && o.total_tokens >= 25'000'000 && !o.given.contains("--step-tokens");
    o.set_default("--batch-ramp", o.batch_ramp, ramps ? 0.6F : 0);
    const int seq_len = o.seq_len.value_or(default_seq_len(shape.context.value_or(base->context), program));
    o.set_default("--length-ramp", o.length_ramp, ramps && seq_len >= 1024 ? 0.6F : 0);

    // Adam moves every weight by about its rate, so a wider model needs a lower one. Muon's carries over.
    const double width_factor = std::sqrt(768.0 / channels);
    o.set_default("--optimizer", o.optimizer.kind, OptimizerKind::muon);
    if (o.optimizer.is_muon()) {
        o.set_default("--muon-lr", o.optimizer.muon_rate, ramps ? 0.018 : 0.025);
        o.set_default("--muon-momentum", o.optimizer.muon_momentum, 0.85F);
        o.set_default("--muon-output-factor", o.optimizer.muon_output_factor, ramps ? 4.0F : 1.0F);
    }
    o.set_default("--beta1", o.adam.beta1, 0.8F);
    o.set_default("--beta2", o.adam.beta2, 0.99F);
    o.set_default("--learning-rate", o.loop.schedule.peak, with_three_digits(0.004 * width_factor));
    o.set_default("--embedding-lr", o.optimizer.embedding_rate, 0.1);
    // With a tied head that weight starts small, and so must its steps.
    if (!shape.untied)
        o.set_default("--final-norm-lr", o.optimizer.final_norm_rate,
                      with_three_digits((ramps ? 0.0012 : 0.0004) * width_factor));
    o.set_default("--multi-token", o.objective.multi_token, 0.33F);
    o.set_default("--sampled-softmax", o.objective.sampled_softmax, ramps ? 0.93F : 0.7F);
    o.set_default("--schedule", o.loop.schedule.kind, ramps ? ScheduleKind::wsd : ScheduleKind::trapezoid);
    o.set_default("--final-fraction", o.loop.schedule.final_fraction, ramps ? 0.06 : 0);

    o.set_default("--batch", o.micro_batch, std::nullopt);
    o.set_default("--step-tokens", o.step_tokens,
                  recipe_step_sequences(o.total_tokens, seq_len, o.batch_ramp > 0) * seq_len);
}

// A run that saved none of these flags trained without them, whatever the recipe would choose today.
inline void keep_saved_recipe(Settings& saved, const TrainOptions& options) {
    if (!options.recipe) return;
    for (const char* flag : {"--multi-token", "--sampled-softmax", "--batch-ramp", "--length-ramp"})
        saved.emplace(flag, "0");
    saved.emplace("--rope-theta", fmt::format("{}", RopeSpec().theta));
    if (options.optimizer.is_muon()) saved.emplace("--muon-output-factor", "1");
}

// The rest of the recipe, once the device and the model are known. FP8 is left to models wide enough for
// their GEMMs to outweigh its passes over memory. It is not saved as a flag, so that a run can resume on
// a card without it.
inline void set_recipe_precision(const TrainOptions& options, const ModelSpec& spec, DeviceInfo& device) {
    if (!options.recipe || options.backend.precision || !device.has_fast_fp8 || spec.channels < 768) return;
    try {
        check_fp8_shape(spec, options.parallel.mesh(), options.seq_len.value());
    } catch (const Error&) {
        return;
    }
    device.fp8 = true;
}

}  // namespace llmc
