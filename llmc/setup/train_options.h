// The settings of a training run.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "llmc/chat/chat_options.h"
#include "llmc/data/batch_ramp.h"
#include "llmc/data/objective_schedule.h"
#include "llmc/model/families/shape_options.h"
#include "llmc/setup/lora_options.h"
#include "llmc/setup/memory_options.h"
#include "llmc/setup/mix_options.h"
#include "llmc/setup/optimizer_options.h"
#include "llmc/setup/program.h"
#include "llmc/text/text_options.h"
#include "llmc/train/training_loop.h"

namespace llmc {

constexpr int kMaxRanks = 1 << 16;

struct RankOptions {
    int ranks = 1;
    int rank = 0;
    std::optional<int> gpus_per_node;
    std::string rendezvous = "mpi";
    std::string server;
    std::string shared_folder;
    int zero_stage = 0;
    int tp_size = 1;
    int stages = 1;
    std::optional<DType> reduce_precision;
    double timeout = 600;
    int launched = 1;  // processes that mpirun or srun has started

    bool meets_through_mpi() const { return rendezvous == "mpi" && launched > 1; }
    Mesh mesh() const { return {tp_size, ranks / tp_size / stages, stages, rank}; }
    Sharding sharding() const { return {zero_stage, reduce_precision.value_or(DType::f32)}; }
};

inline std::string describe_mesh(const RankOptions& parallel) {
    return fmt::format("{} ranks: {} data x {} tensor x {} pipeline, -z {}", parallel.ranks,
                       parallel.mesh().replicas, parallel.tp_size, parallel.stages, parallel.zero_stage);
}

enum class Recipe { fast };

// What standard output shows: llm.c's lines, those without their unknown values, or a summary and a bar.
enum class OutputStyle { llmc, verbose, live };

// An empty string or optional is a flag that was left out.
struct TrainOptions {
    std::string train_data, val_data, model, tokenizer, output;
    std::vector<MixedSource> mix;  // in place of `train_data`
    std::string branch;            // the run folder that this run branches from
    std::optional<int64_t> step;   // the checkpoint of `branch`, or else of `model`; or kBestStep
    std::string base;              // where an adapter's base, or DPO's reference, now is
    std::optional<double> holdout;
    std::string benchmarks;
    std::optional<int> shots;
    TextOptions text;
    ChatOptions chat;
    std::optional<bool> mask_documents;
    ShapeOptions shape;
    LoraOptions lora;
    std::optional<float> dpo_beta;       // once the data is open, set if and only if that holds pairs
    std::optional<int> micro_batch = 4;  // unset: -b auto
    std::optional<int> seq_len;
    int64_t step_tokens = -1;
    float batch_ramp = 0;
    float length_ramp = 0;
    int64_t steps = -1;
    std::optional<int64_t> total_tokens;
    std::optional<double> epochs;
    int64_t steps_done = 0, tokens_done = 0;  // before a resume, perhaps in steps of another size
    std::optional<Recipe> recipe;
    int val_batches = 20;
    std::optional<int64_t> val_tokens;
    MemoryOptions memory;
    int gelu_fusion = -1;
    float dropout = 0;
    ObjectiveSchedule objective;
    std::optional<double> device_gib;
    bool resume = false, hellaswag = false, overfit = false, dry_run = false, offline = false;
    OutputStyle style = OutputStyle::llmc;
    LoopSettings loop;
    OptimizerSettings adam;
    OptimizerOptions optimizer;
    BackendOptions backend;
    RankOptions parallel;
    // Long names of the flags that the command line gave, and of those taken from the run that is resumed.
    std::set<std::string> given, inherited;
    std::vector<std::string> config_files;
    std::optional<int64_t> steps_beside_epochs;  // in a file of --config, which --epochs there replaces
    std::vector<std::string> dropped_inputs;     // a warning for each that a repeated flag has replaced

    bool is_chosen(const std::string& flag) const { return given.contains(flag) || inherited.contains(flag); }

    // For defaults that depend on other settings. `field` is the one that `flag` sets.
    template <class Field, class Value>
    void set_default(const std::string& flag, Field& field, Value&& value) {
        if (!is_chosen(flag)) field = std::forward<Value>(value);
    }

    // What -i or --mix names. `all_data` has that of -j after it.
    std::vector<std::string> train_sources() const {
        std::vector<std::string> paths{train_data};
        for (const MixedSource& source : mix) paths.push_back(source.path);
        std::erase(paths, "");
        return paths;
    }
    std::vector<std::string> all_data() const {
        std::vector<std::string> paths = train_sources();
        if (!val_data.empty()) paths.push_back(val_data);
        return paths;
    }

    // These need -t and -d.
    int64_t step_sequences() const { return std::max<int64_t>(step_tokens / seq_len.value_or(1), 1); }
    int64_t steps_for(int64_t tokens) const {
        const int64_t left = tokens - tokens_done, length = seq_len.value_or(1);
        if (left <= 0) return std::max<int64_t>(steps_done + left / (step_sequences() * length), 1);
        return BatchRamp::steps_for(ceil_div(left, length), step_sequences(), batch_ramp, steps_done);
    }
    int64_t all_sequences() const {
        return tokens_done / seq_len.value_or(1) +
               BatchRamp{batch_ramp, steps}.sequences_from(steps_done, step_sequences());
    }

    // A dry run may not know the steps.
    bool has_smaller_steps() const {
        return steps < 0 ? batch_ramp > 0 && step_sequences() > 1
                         : BatchRamp{batch_ramp, steps}.sequences_from(0, step_sequences()) <
                               steps * step_sequences();
    }

    bool has_shorter_sequences() const {
        return length_ramp > 0 &&
               LengthRamp{length_ramp, steps < 0 ? kMaxSteps : steps}.pieces(0, seq_len.value_or(1)) > 1;
    }

    OptimizerSettings optimizer_settings() const {
        OptimizerSettings settings = optimizer.applied_to(adam, loop.schedule.peak);
        settings.master_weights = adam.master_weights && !memory.is_lean();
        return settings;
    }

    // Whether -nk keeps the checkpoint before a rise of the validation loss.
    bool spares_by_validation() const { return !overfit && !loop.keep_best; }

    bool is_demo() const { return all_data().empty() && model.empty() && !recipe; }
};

// A resumed run's settings may contradict its new flags in these ways too.
inline void check_overfitting(const TrainOptions& options) {
    if (!options.overfit) return;
    if (options.dropout > 0 || options.lora.dropout.value_or(0) > 0)
        refuse("{0} does not go with -a 1, which repeats one batch exactly. Give {0} 0, or -a 0.",
               options.dropout > 0 ? "--dropout" : "--lora-dropout");
    if (!options.mix.empty())
        refuse("-a 1 repeats one batch, so it has nothing to mix. Name its data with -j, or give -a 0.");
}

}  // namespace llmc
