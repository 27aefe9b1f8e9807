// The flags of training that other settings leave without effect.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "llmc/chat/record_reader.h"
#include "llmc/data/open_data.h"
#include "llmc/setup/default_files.h"
#include "llmc/setup/train_options.h"
#include "llmc/setup/unused_flags.h"

namespace llmc {

inline void note_unused_optimizer_flags(UnusedFlags& unused, const TrainOptions& o) {
    const Schedule& schedule = o.loop.schedule;
    const bool is_constant = schedule.kind == ScheduleKind::constant;
    const bool knows_steps = o.steps >= 0;  // A dry run does not measure an epoch.
    unused.note_if(o.steps == 0,
                   {"-l --learning-rate",
                    "-u --warmup",
                    "-q --final-fraction",
                    "-k --schedule",
                    "-c --weight-decay",
                    "--beta1",
                    "--beta2",
                    "--eps",
                    "--clip",
                    "--dropout",
                    "--muon-lr",
                    "--muon-momentum",
                    "--muon-output-factor",
                    "--batch-ramp",
                    "--length-ramp",
                    "--galore-update-gap",
                    "--galore-scale",
                    "--embedding-lr",
                    "--final-norm-lr",
                    "--multi-token",
                    "--sampled-softmax",
                    "--profile"},
                   "with -x 0, which trains no step");
    unused.note_if(o.batch_ramp > 0 && o.steps != 0 && !o.has_smaller_steps(), {"--batch-ramp"},
                   "because it comes to no whole step, or a step is one sequence");
    unused.note_if(o.length_ramp > 0 && o.steps != 0 && !o.has_shorter_sequences(), {"--length-ramp"},
                   "because it comes to no whole step, or -t is no multiple of 32");
    if (schedule.peak == 0 && o.steps != 0)
        say("note: -l is 0, so the steps change no weight and nothing is learned. To only validate, give -x "
            "0.");
    const auto note_if_zero = [&](const char* flag, const auto& factor) {
        if (factor == 0 && o.steps != 0)
            say("note: {} is 0, so the weights that it is for learn nothing.", flag);
    };
    note_if_zero("--muon-lr", o.optimizer.muon_rate);
    note_if_zero("--muon-output-factor", o.optimizer.muon_output_factor);
    note_if_zero("--galore-scale", o.optimizer.galore_scale);
    note_if_zero("--embedding-lr", o.optimizer.embedding_rate);
    note_if_zero("--final-norm-lr", o.optimizer.final_norm_rate);
    unused.note_if(is_constant && schedule.warmup_steps > 0, {"-u --warmup"},
                   "with -k constant. For a warm-up and then a constant rate, give -k cosine -q 1");
    unused.note_if(is_constant && schedule.final_fraction != 1, {"-q --final-fraction"}, "with -k constant");
    // With a warm-up, it differs from -k constant, which a resumed run may have had.
    const bool may_restore_warmup = schedule.warmup_steps > 0 && o.given.contains("--final-fraction");
    unused.note_if(!is_constant && schedule.final_fraction == 1 && !may_restore_warmup, {"-k --schedule"},
                   "while -q is 1. Give the final rate as a fraction of -l, such as -q 0.1");
    const bool only_warms_up = !is_constant && knows_steps && schedule.warmup_steps >= o.steps;
    unused.note_if(only_warms_up, {"-k --schedule", "-q --final-fraction"},
                   "because the warm-up of -u takes the whole run");
    unused.note_if(!is_constant && o.steps > 0 && schedule.final_fraction != 1 && schedule.peak > 0 &&
                       schedule.rate(o.steps - 1, o.steps) == static_cast<float>(schedule.peak),
                   {"-k --schedule", "-q --final-fraction"},
                   fmt::format("in a run of {} steps, which ends before the rate falls", o.steps));
    unused.note_if(schedule.warmup_steps == 1 && schedule.final_fraction == 1, {"-u --warmup"},
                   "at 1, since its last step already has the full rate");
    if (only_warms_up && o.steps > 0 && schedule.warmup_steps > o.steps &&
        (o.given.contains("--warmup") || o.given.contains("--steps"))) {
        say("note: the warm-up of -u {} is longer than the run's -x {}, so the rate ends at {:.2e} and never "
            "reaches -l.",
            schedule.warmup_steps, o.steps, schedule.rate(o.steps - 1, o.steps));
    }
    // A gap that is longer than the run still counts if the usual one is not.
    unused.note_if(
        knows_steps && o.steps <= std::min(o.optimizer.galore().update_gap, GaloreSettings().update_gap),
        {"--galore-update-gap"},
        fmt::format("in a run of {} steps, which finds each projection only once", o.steps));
    constexpr auto kWindow = static_cast<int64_t>(RecentValues::kWindow);
    for (const auto& [flag, limit] : {std::pair("-sl --skip-loss-z", o.loop.spikes.loss),
                                      {"-sg --skip-grad-z", o.loop.spikes.gradient_norm}}) {
        unused.note_if(limit > 0 && knows_steps && o.steps <= kWindow, {flag},
                       fmt::format("in the first {} steps, which have no z-score", kWindow));
        unused.note_if(limit * limit >= kWindow - 1, {flag},
                       fmt::format("because no z-score among {} steps reaches {:g}", kWindow, limit));
    }
}

inline void note_unused_data_flags(UnusedFlags& unused, const TrainOptions& o, bool has_validation_data) {
    const bool scores_nothing = o.val_tokens.value_or(o.val_batches) == 0;
    unused.note_if(o.overfit && !o.val_data.empty() && o.tokenizer != "char", {"-i --train-data"},
                   "with -a 1, which trains on the start of -j");
    unused.note_if(scores_nothing && !o.overfit, {"-j --val-data"}, "because -m or --val-tokens is 0");
    unused.note_if(!has_validation_data && !scores_nothing, {"-m --val-batches", "--val-tokens"},
                   "without validation data");
    unused.note_if((scores_nothing || !has_validation_data) && !o.hellaswag && o.benchmarks.empty() &&
                       o.loop.validate_every > 0,
                   {"-v --val-every"}, "because nothing is validated");
    if (scores_nothing && has_validation_data && o.val_data.empty() && !o.holdout && !o.overfit &&
        !o.is_demo() && (o.given.contains("--val-batches") || o.given.contains("--val-tokens")))
        say("note: with -m 0, the data that is held out is neither scored nor trained on. --holdout 0 trains "
            "on it.");
    for (const MixedSource& source : o.mix) {
        if (source.weight == 0 && (scores_nothing || !has_validation_data || !o.val_data.empty()))
            say("note: --mix {}=0 has no effect, because none of it is held out for validation.",
                source.path);
    }
    unused.note_if(o.benchmarks.empty(), {"--shots"}, "without --choices");
    unused.note_if(o.loop.sample_every <= 0, {"-g --sample-tokens"}, "with -s 0");
    if (const auto flags = changed_text_flags(o.text); !flags.empty() && o.all_data().empty())
        say("note: these flags are for the text of -i and -j, and have no effect on the default data: {}.",
            fmt::join(flags, ", "));
}

inline void note_unused_fine_tuning_flags(UnusedFlags& unused, const TrainOptions& o, const ModelSpec& spec,
                                          const DeviceInfo& device, bool has_conversations) {
    unused.note_if(!o.lora.is_on(), {"--lora-alpha", "--lora-dropout", "--lora-targets"}, "without --lora");
    unused.note_if(o.lora.is_on(), {"--final-norm-lr"}, "on a frozen norm");
    unused.note_if(spec.lora && spec.lora->trained_tokens.empty(), {"--embedding-lr"},
                   "on frozen embeddings");
    unused.note_if(
        o.lora.base_precision == BaseFormat::bf16 && device.is_gpu && device.precision == DType::f32,
        {"--base-precision"}, "in an FP32 run, which holds frozen weights in FP32, FP8 or NF4");
    unused.note_if(!o.dpo_beta, {"--dpo-beta"}, "without preference pairs");
    unused.note_if(!has_conversations,
                   {"--prompt-field", "--completion-field", "--loss-on", "--chat-template"}, "on plain text");
    unused.note_if(has_conversations && o.text.field == TextOptions().field, {"--field"}, "on conversations");
    unused.note_if(has_conversations, {"--mask-documents"}, "on conversations, which never see each other");
    const auto is_one_document = [&](const std::string& path) {
        std::error_code ignored;
        return fs::is_regular_file(path, ignored) && find_shards(path).empty() &&
               !holds_records(path, o.text);
    };
    if (o.given.contains("--mask-documents") && o.text.split == DocumentSplit::files &&
        !o.text.parse_special) {
        const std::vector<std::string> data = o.all_data();
        unused.note_if(!data.empty() && std::ranges::all_of(data, is_one_document), {"--mask-documents"},
                       "on a file that is one document. --split makes several of it");
    }
}

// `resumes`: the folder may hold checkpoints already.
inline void note_unused_saving_flags(UnusedFlags& unused, const TrainOptions& o, bool resumes) {
    const Retention& saving = o.loop.saving;
    const bool saves_once = saving.save_every <= 0 && !o.loop.keep_best && !resumes;
    unused.note_if(o.output.empty() && !o.is_demo(),
                   {"-n --checkpoint-every", "-nk --keep-last", "-nm --keep-every"},
                   "without a run folder. Name one with -o");
    unused.note_if(o.steps >= 0 && saving.save_every > 0 && saving.save_every >= o.steps,
                   {"-n --checkpoint-every"},
                   fmt::format("in a run of {} steps, which saves only its last", o.steps));
    unused.note_if(saves_once && saving.keep_last > 0, {"-nk --keep-last"},
                   "without -n, since only the last step is saved");
    unused.note_if(saving.major_every > 0 && (saves_once || (saving.keep_last == 0 && !o.loop.keep_best)),
                   {"-nm --keep-every"}, "without -n and -nk, since nothing is deleted");
    unused.note_if(o.steps > 0 && saving.major_every >= o.steps, {"-nm --keep-every"},
                   fmt::format("in a run of {} steps", o.steps));
    if (saving.save_every > 0 && saving.major_every % saving.save_every != 0)
        unused.note_if(
            true, {"-nm --keep-every"},
            fmt::format("on the steps that -n {} does not save. Give a multiple of that", saving.save_every));
    unused.note_if(o.loop.validate_every == 0 && !resumes, {"--keep-best"},
                   "with -v 0, which validates only the last step");
    unused.note_if(o.steps > 0 && o.loop.validate_every >= o.steps && !resumes, {"--keep-best"},
                   fmt::format("with -v {}, which validates only the last step", o.loop.validate_every));
}

inline void note_unused_rank_flags(UnusedFlags& unused, const TrainOptions& o) {
    const RankOptions& parallel = o.parallel;
    const bool has_replicas = parallel.mesh().replicas > 1;
    unused.note_if(!has_replicas && parallel.zero_stage > 0, {"-z --zero-stage"},
                   "with one data-parallel rank");
    unused.note_if(!has_replicas, {"--reduce-precision"}, "with one data-parallel rank");
    unused.note_if(parallel.ranks == 1,
                   {"--timeout", "-pi --rendezvous", "-ps --server", "-pf --shared-folder"}, "with one rank");
    unused.note_if(parallel.meets_through_mpi(), {"-pn --ranks", "-pr --rank"},
                   "under MPI, which numbers the ranks itself");
    unused.note_if(parallel.rendezvous == "mpi", {"-ps --server"}, "without -pi tcp or -pi fs");
    unused.note_if(parallel.rendezvous != "fs", {"-pf --shared-folder"}, "without -pi fs");
}

inline void note_unused_train_flags(const TrainOptions& options, const ModelSpec& spec,
                                    const DeviceInfo& device, bool has_validation_data,
                                    bool has_conversations, bool resumes) {
    UnusedFlags unused(options.given, print_notice);
    note_unused_fine_tuning_flags(unused, options, spec, device, has_conversations);
    note_unused_optimizer_flags(unused, options);
    note_unused_data_flags(unused, options, has_validation_data);
    note_unused_saving_flags(unused, options, resumes);
    note_unused_rank_flags(unused, options);
    note_unused_device_flags(unused, device);
    unused.note_if(
        options.memory.recompute_layers >= std::ssize(spec.layers), {"--recompute-layers"},
        fmt::format("beyond that of -r 3, since the model has only {} layers", spec.layers.size()));
    if (options.micro_batch && options.seq_len) {
        const int64_t rows = int64_t{*options.micro_batch} * *options.seq_len;
        unused.note_if(options.memory.mlp_chunk >= rows, {"--mlp-chunk"},
                       fmt::format("beyond that of -r 3, since a micro-batch has only {} tokens", rows));
    }
    unused.note_if(!device.is_gpu, {"--offload"}, "on the CPU's use of memory, which is all the host's");
    unused.note_if(options.memory.is_lean() && !options.memory.storage().is_low_precision() &&
                       device.precision == DType::f32,
                   {"--lean"}, "in FP32 with --gradients fp32 and --optimizer-state fp32");
    unused.note_if(options.memory.is_lean(), {"-w --master-weights"}, "with --lean, which keeps none");
    unused.note_if(true, {"-ge --gelu-fusion"}, "here, where GELU is always fused");
}

}  // namespace llmc
