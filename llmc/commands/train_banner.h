// The table that opens a run's output. Scripts read llm.c's, so this has the same rows in the same form.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>

#include "llmc/core/format.h"
#include "llmc/setup/inputs.h"
#include "llmc/train/memory_plan.h"

namespace llmc {

inline void print_banner(const TrainOptions& options, const std::string& schedule, const TrainInputs& inputs,
                         const DeviceInfo& device, const MemoryPlan& plan, int64_t val_batches) {
    const auto rule = [] { say("+{}+{}+", std::string(23, '-'), std::string(52, '-')); };
    const auto row = [](const char* name, const auto& value) { say("| {:<21} | {:<50} |", name, value); };
    const ModelSpec& spec = inputs.model.spec;
    const LoopSettings& loop = options.loop;
    const int64_t parameters =
        ParameterTable(spec.base()).count() + (spec.lora ? ParameterTable(spec).count() : 0);
    const int seq_len = options.seq_len.value();
    const int replicas = options.parallel.mesh().replicas;
    rule();
    row("Parameter", "Value");
    rule();
    row("train data pattern", inputs.data.train.name());
    row("val data pattern", inputs.data.validation.name());
    row("output log dir", options.output.empty() ? "NULL" : options.output);
    row("checkpoint_every", loop.saving.save_every);
    row("resume", int{options.resume});
    row("micro batch size B", plan.micro_batch);
    row("sequence length T", seq_len);
    row("total batch size", options.step_tokens);
    row("LR scheduler", schedule);
    row("learning rate (LR)", fmt::format("{:e}", loop.schedule.peak));
    row("warmup iterations", loop.schedule.warmup_steps);
    row("final LR fraction", fmt::format("{:e}", loop.schedule.final_fraction));
    row("weight decay", fmt::format("{:e}", options.adam.weight_decay));
    row("skip update lossz", fmt::format("{:f}", loop.spikes.loss));
    row("skip update gradz", fmt::format("{:f}", loop.spikes.gradient_norm));
    row("max_steps", options.steps);
    row("val_loss_every", loop.validate_every);
    row("val_max_steps", options.val_batches);
    row("sample_every", loop.sample_every);
    row("genT", loop.sample_tokens);
    row("overfit_single_batch", int{options.overfit});
    row("use_master_weights", options.adam.master_weights ? "enabled" : "disabled");
    row("gelu_fusion", options.gelu_fusion < 0 ? 2 : options.gelu_fusion);
    row("recompute", static_cast<int>(plan.activations.recompute()));
    rule();
    row("device", device.name);
    row("peak TFlops", fmt::format("{:.1f}", device.peak_flops / 1e12));
    row("precision", device.uses_tf32 ? "TF32" : device.precision_name());
    rule();
    row("weight init method", inputs.model_name);
    row("max_sequence_length T", spec.context);
    row("vocab_size V", spec.vocab);
    row("padded_vocab_size Vp", spec.padded_vocab);
    row("num_layers L", spec.depth());
    row("num_heads NH", spec.attention().heads);
    row("channels C", spec.channels);
    row("num_parameters", parameters);
    rule();
    row("train_num_batches", options.steps);
    row("val_num_batches", val_batches);
    rule();
    row("run hellaswag", inputs.choices.empty() ? "no" : "yes");
    rule();
    row("num_processes", options.parallel.ranks);
    row("zero_stage", options.parallel.zero_stage);
    rule();
    const int64_t bytes = spec.lora ? plan.frozen + plan.weights : parameters * size_of(device.precision);
    say("num_parameters: {} => bytes: {}", parameters, bytes);
    say("allocated {} MiB for model parameters", bytes / kMiB);
    say("batch_size B={} * seq_len T={} * num_processes={} and total_batch_size={}", plan.micro_batch,
        seq_len, replicas, options.step_tokens);
    say("=> setting grad_accum_steps={}", ceil_div(options.step_sequences(), plan.micro_batch * replicas));
    if (options.parallel.ranks > 1) say("{}; rank 0 has this", describe_mesh(options.parallel));
    print_to(stdout, plan.describe());
}

}  // namespace llmc
