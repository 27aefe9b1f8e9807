// The flags of training: llm.c's, with a long name each, and our own.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "llmc/cli/memory_flags.h"
#include "llmc/cli/mix_flag.h"
#include "llmc/cli/model_flags.h"
#include "llmc/cli/optimizer_flags.h"
#include "llmc/cli/options.h"
#include "llmc/cli/shape_options.h"
#include "llmc/cli/text_flags.h"
#include "llmc/infer/load_benchmarks.h"
#include "llmc/setup/saved_settings.h"

namespace llmc {

inline void list_input_options(OptionTable& table, TrainOptions& o) {
    table.section("Data");
    table.text("-i --train-data", "PATH", o.train_data,
               "train on this text, these conversations or token shards: a file, a folder or a quoted glob "
               "(default: Tiny Shakespeare)");
    list_mix_option(table, o.mix);
    table.text("-j --val-data", "PATH", o.val_data,
               "validate on this data, which the model does not train on (default: the end of -i)");
    table.count(
        "--holdout", o.holdout, {0, 1e15},
        "without -j, keep this fraction or number of tokens for validation (default 10%, at most 10M)");
    table.text("--tokenizer", "NAME|PATH", o.tokenizer,
               "split text into tokens with gpt2, byte, char, hf:OWNER/NAME or a tokenizer file (default: "
               "the model's or the data's)");
    list_text_options(table, o.text);
    list_chat_options(table, o.chat);
    table.flag("--mask-documents", o.mask_documents,
               "keep documents that share a sequence from attending to each other");
    table.flag("--offline", o.offline,
               "use only files that are already here, and open no network connection");

    table.section("Model");
    table.text("-e --model", "MODEL", o.model,
               "start from this model: a file, a folder, gpt2 or hf:OWNER/NAME; or from a new one, such as "
               "d12 (a GPT-2 of 12 layers), gpt3:c768 or llama:d12 (default: gpt2)");
    list_checkpoint_step(
        table, o.step,
        "take this checkpoint of the run folder that -e or --branch names (default: the newest)");
    table.choice("--recipe", o.recipe, {{"fast", Recipe::fast}},
                 "pretrain a new Llama with tuned settings and the Muon optimizer; it needs only -i, "
                 "--layers and --tokens");
    list_shape_options(table, o.shape);
    table.number("--seed", o.adam.seed, {0, UINT32_MAX},
                 "seed the random numbers for new weights, data order, rounding and samples");
}

inline void list_fine_tuning_options(OptionTable& table, TrainOptions& o) {
    constexpr int kMaxLoraRank = 1024;
    table.section("Fine-tuning (such a run chooses -b, -t, -x and -l itself)");
    LoraOptions& lora = o.lora;
    table.number("--lora", lora.rank, {0, kMaxLoraRank},
                 "freeze the model and train a small LoRA adapter of this rank, such as 16, which needs far "
                 "less memory; 0 trains all weights");
    table.number("--lora-alpha", lora.alpha, {1e-6, 1e6},
                 "multiply the adapter's output by this number over its rank (default: twice the rank)");
    table.number("--lora-dropout", lora.dropout, {0, 0.99},
                 "drop this fraction of the adapter's inputs at random while training (default 0)");
    table.text("--lora-targets", "LIST", lora.targets,
               "adapt only these matrices, by PEFT's names, such as q_proj,v_proj (default: all those of "
               "attention and the MLP)");
    table.choice("--base-precision", lora.base_precision,
                 {{"bf16", BaseFormat::bf16}, {"fp8", BaseFormat::fp8}, {"nf4", BaseFormat::nf4}},
                 "store the frozen weights in this format; nf4 takes the least memory (default: the run's "
                 "precision, or on a CPU BF16 if the file holds that)");
    table.text("--base", "MODEL", o.base,
               "look here for the model under an adapter, or DPO's reference model, if it has moved");
    table.number("--dpo-beta", o.dpo_beta, {1e-6, 1000},
                 "on preference pairs, stay nearer to the starting model the higher this is (default 0.1)");
}

inline void list_step_options(OptionTable& table, TrainOptions& o) {
    table.section("Steps (other defaults for chats and LoRA)");
    table.custom(
        "-b --batch", "N|auto",
        "put this many sequences through the model at once (a micro-batch); auto takes what fits in memory, "
        "and needs -d",
        [&o](std::string_view flag, const std::string& value) {
            o.micro_batch =
                value == "auto" ? std::nullopt : std::optional(parse_number<int>(flag, value, {1, 1 << 20}));
        },
        [&o] { return o.micro_batch ? number_text(*o.micro_batch) : "auto"; });
    table.number("-t --seq-len", o.seq_len, {1, kMaxContext},
                 "put this many tokens in each sequence (default 1024, on the CPU 64, or the model's context "
                 "if that is shorter)");
    table.count("-d --step-tokens", o.step_tokens, {-1, 1 << 30},
                "update the weights once for this many tokens, adding up the gradients of several "
                "micro-batches; -1 is one micro-batch");
    table.number("--batch-ramp", o.batch_ramp, {0, 1},
                 "in this first fraction of the steps, take a quarter and then half of -d, so that a new "
                 "model gets more updates from the same tokens");
    table.number("--length-ramp", o.length_ramp, {0, 1},
                 "in this first fraction of the steps, cut each sequence into four and then two, which makes "
                 "attention faster");
    table.number("-x --steps", o.steps, {-1, kMaxSteps},
                 "train for this many steps; -1 is one pass over the data");
    table.custom(
        "--tokens", "N", "train on this many tokens, such as 20M or 2.5B, in place of -x",
        [&o](std::string_view flag, const std::string& value) { o.total_tokens = parse_amount(flag, value); },
        [&o] { return o.total_tokens ? std::optional(number_text(*o.total_tokens)) : std::nullopt; });
    table.number("--epochs", o.epochs, {1e-9, 1e9},
                 "pass over the data this many times, such as 3 or 0.5, in place of -x");
    table.toggle("-a --overfit", o.overfit,
                 "train on the first validation batch again and again, to check that the model can learn");

    table.section("Optimizer (other defaults for chats and LoRA)");
    list_optimizer_options(table, o.optimizer);
    Schedule& schedule = o.loop.schedule;
    table.number("-l --learning-rate", schedule.peak, {0, 1e38},
                 "set the highest learning rate, which scales every update");
    table.number("-u --warmup", schedule.warmup_steps, {0, kMaxSteps},
                 "raise the learning rate from 0 over this many steps at the start");
    table.number("-q --final-fraction", schedule.final_fraction, {0, 1},
                 "end at this fraction of the highest learning rate; 1 never lowers it");
    table.choice("-k --schedule", schedule.kind,
                 {{"cosine", ScheduleKind::cosine},
                  {"linear", ScheduleKind::linear},
                  {"constant", ScheduleKind::constant},
                  {"wsd", ScheduleKind::wsd},
                  {"trapezoid", ScheduleKind::trapezoid}},
                 "lower the learning rate along this curve after the warm-up");
    table.number("-c --weight-decay", o.adam.weight_decay, {0, 1000},
                 "pull matrices and embeddings toward 0 with this strength");
    table.number("--beta1", o.adam.beta1, {0, 0.9999999},
                 "keep this fraction of AdamW's average of the gradient at each step");
    table.number("--beta2", o.adam.beta2, {0, 0.9999999},
                 "keep this fraction of AdamW's average of the squared gradient at each step");
    table.number("--eps", o.adam.epsilon, {1e-30, 1}, "add this to AdamW's divisor, so that it is never 0");
    table.number("--clip", o.loop.clip, {0, 1e30},
                 "scale the gradient down whenever its norm is above this; 0 never does");
    table.number(
        "--multi-token", o.objective.multi_token, {0, 0.9},
        "at first, give this share of each target to the token after it; it fades out by half the run");
    table.number("--sampled-softmax", o.objective.sampled_softmax, {0, 1},
                 "in this first fraction of the run, choose only among a step's own tokens and some others, "
                 "which is faster");
    table.number("--dropout", o.dropout, {0, 0.99},
                 "drop this fraction of the activations at random while training, against overfitting");
    table.number(
        "-sl --skip-loss-z", o.loop.spikes.loss, {0, 1000},
        "skip an update if its loss is this many standard deviations above the recent mean; 0 never does");
    table.number("-sg --skip-grad-z", o.loop.spikes.gradient_norm, {0, 1000},
                 "skip an update if its gradient's norm is this many standard deviations above the recent "
                 "mean; 0 never does");
}

inline void list_output_options(OptionTable& table, TrainOptions& o) {
    table.section("Validation and samples (other defaults for chats and LoRA)");
    table.number("-v --val-every", o.loop.validate_every, {},
                 "measure the validation loss every N steps, and before the first and after the last");
    table.number("-m --val-batches", o.val_batches, {-1},
                 "score this many micro-batches in a validation; -1 is all, and 0 none");
    table.count("--val-tokens", o.val_tokens, {-1, 1e15},
                "score this many tokens in a validation, in place of -m");
    table.toggle("-h --hellaswag", o.hellaswag,
                 "also score the HellaSwag benchmark at each validation but the first");
    table.text("--choices", "PATH", o.benchmarks,
               "also score these multiple-choice benchmarks at each validation but the first: a file, a "
               "folder or a glob");
    table.number("--shots", o.shots, {0, BenchmarkOptions::kMostShots},
                 "show the model this many solved examples before each question of --choices (default 0)");
    table.number("-s --sample-every", o.loop.sample_every, {-1},
                 "print text from the model every N steps and after the last; 0 never does");
    table.count("-g --sample-tokens", o.loop.sample_tokens, {0, kMaxContext},
                "write this many tokens in a sample");

    table.section("Run folder");
    Retention& saving = o.loop.saving;
    table.text("-o --output", "FOLDER", o.output,
               "save logs and checkpoints in this folder (default: save nothing)");
    table.number("-n --checkpoint-every", saving.save_every, {-1},
                 "save a checkpoint every N steps; the last step is always saved");
    table.number("-nk --keep-last", saving.keep_last, {},
                 "keep only this many of the newest checkpoints; 0 keeps all");
    table.number("-nm --keep-every", saving.major_every, {},
                 "never delete a checkpoint whose step is a multiple of N");
    table.flag("--keep-best", o.loop.keep_best, "also keep the checkpoint with the lowest validation loss");
    table.toggle("-y --resume", o.resume, "go on from the newest complete checkpoint in the folder of -o");
    table.text("--branch", "RUN", o.branch,
               "start a new run from a checkpoint of this one, with its settings, optimizer state and place "
               "in the data");
}

inline void list_device_options(OptionTable& table, TrainOptions& o) {
    table.section("Device");
    list_precision_options(table, o.backend, true);
    table.flag("--portable-kernels", o.backend.portable_kernels,
               "use no GPU code that was written for one generation of cards");
    table.flag("--profile", o.loop.profile, "print how long each operation took in the last step");
    table.flag("--dry-run", o.dry_run,
               "print how much memory the run would need, and stop; this needs no GPU");
    table.number("-ge --gelu-fusion", o.gelu_fusion, {-1, 2}, "do nothing; llm.c's scripts pass this flag");
    table.number("-lg --log-gpu-every", o.loop.log_gpu_every, {-1},
                 "print the GPU's clocks, power and temperature every N steps; -1 never does");
}

inline void list_rank_options(OptionTable& table, RankOptions& parallel) {
    table.section("Several GPUs or machines (a rank is one process, with one GPU)");
    table.number("--tp", parallel.tp_size, {1, kMaxRanks},
                 "split each layer across this many ranks (tensor parallelism)");
    table.number("--pp", parallel.stages, {1, kMaxRanks},
                 "split the layers into this many stages, each on its own ranks (pipeline parallelism)");
    table.choice("--reduce-precision", parallel.reduce_precision,
                 {{"fp32", DType::f32}, {"bf16", DType::bf16}},
                 "add up the ranks' gradients in this precision; bf16 sends half the bytes (default fp32)");
    table.number("--timeout", parallel.timeout, {1, 1e7},
                 "exit when the ranks have made no progress for this many seconds");
    table.number("-pn --ranks", parallel.ranks, {1, kMaxRanks},
                 "expect this many ranks in all, without mpirun or for --dry-run");
    table.number("-pr --rank", parallel.rank, {0, kMaxRanks},
                 "give this process its number, from 0, without mpirun");
    table.number("-pg --gpus-per-node", parallel.gpus_per_node, {1},
                 "give each rank the GPU numbered rank % N (default: in turn on each machine)");
    table.choice("-pi --rendezvous", parallel.rendezvous, {{"mpi", "mpi"}, {"tcp", "tcp"}, {"fs", "fs"}},
                 "let the ranks find each other through MPI, a TCP address or a shared folder");
    table.text("-ps --server", "HOST[:PORT]", parallel.server,
               "with -pi tcp, meet at this address of rank 0");
    table.text("-pf --shared-folder", "FOLDER", parallel.shared_folder,
               "with -pi fs, meet in this folder, which all ranks can see");
}

inline void list_train_options(OptionTable& table, TrainOptions& options) {
    list_input_options(table, options);
    list_fine_tuning_options(table, options);
    list_step_options(table, options);
    list_output_options(table, options);
    list_device_options(table, options);
    list_memory_options(table, options);
    list_rank_options(table, options.parallel);
}

inline Settings flag_values(TrainOptions options) {
    OptionTable table;
    list_train_options(table, options);
    return table.values();
}

inline void parse_flag_values(const Settings& values, TrainOptions& options) {
    OptionTable table;
    list_train_options(table, options);
    for (const auto& [flag, value] : values) table.parse(std::array{fmt::format("{}={}", flag, value)});
}

constexpr SettingsCodec kTrainFlags{.encode = flag_values, .decode = parse_flag_values};

inline void check_mix(const TrainOptions& options) {
    if (options.mix.empty()) return;
    if (!options.train_data.empty())
        refuse("--mix replaces -i. Write --mix {}=WEIGHT for that source too.", options.train_data);
    if (std::ranges::max(options.mix, {}, &MixedSource::weight).weight == 0)
        refuse("every weight of --mix is 0. Give one a larger weight.");
}

// Flags that contradict each other, whatever the model and the data.
inline void check_train_options(const TrainOptions& options) {
    check_mix(options);
    check_overfitting(options);
    check_memory_options(options);
    if (options.given.contains("--val-batches") && options.val_tokens)
        refuse("--val-tokens replaces -m. Give only one.");
    if (options.given.contains("--steps") && options.total_tokens)
        refuse("--tokens replaces -x. Give only one.");
    if (options.epochs && (options.given.contains("--steps") || options.total_tokens))
        refuse("--epochs replaces {}. Give only one.", options.total_tokens ? "--tokens" : "-x");
    if (options.recipe && options.lora.is_on())
        refuse("--recipe trains a new model, and --lora adapts a trained one. Give only one.");
    if (!options.base.empty() && options.model.empty() && !options.resume && options.branch.empty())
        refuse(
            "--base is for an adapter that -e names, or a run that goes on. Name the model to train with "
            "-e.");
    if (options.step_tokens == 0) refuse("-d is 0. Give the tokens in a step, such as -d 524288.");
    if (options.holdout && !options.val_data.empty()) {
        refuse("-j and --holdout each say what to validate on. Give only one.");
    }
    if (options.step && options.model.empty() && options.branch.empty()) {
        refuse(
            "--step chooses a checkpoint of the run folder that -e or --branch names. -y 1 always takes the "
            "newest; the steps to train are -x.");
    }
    if (std::error_code ignored;
        !options.branch.empty() && ((options.output.empty() && !options.dry_run) ||
                                    fs::equivalent(options.branch, options.output, ignored))) {
        refuse("--branch {} starts a new run, and leaves that one as it is. Name a new folder with -o.",
               options.branch);
    }
    if (options.resume && options.output.empty() && !options.is_demo()) {
        refuse("-y 1 resumes from a run folder. Name it with -o.");
    }
}

}  // namespace llmc
