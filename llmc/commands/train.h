// The training command, from its settings to its last line.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>

#include "llmc/commands/dry_run.h"
#include "llmc/commands/train_banner.h"
#include "llmc/commands/train_closing.h"
#include "llmc/commands/train_overview.h"
#include "llmc/commands/train_summary.h"
#include "llmc/setup/cpu_precision.h"
#include "llmc/setup/load_state.h"
#include "llmc/setup/needed_checkpoints.h"
#include "llmc/setup/output_folder.h"
#include "llmc/setup/question_checksums.h"
#include "llmc/setup/ranks.h"
#include "llmc/setup/recipe.h"
#include "llmc/setup/resume_notices.h"
#include "llmc/setup/run_inputs.h"
#include "llmc/setup/run_loaders.h"
#include "llmc/train/step_lines.h"
#include "llmc/train/step_operations.h"

namespace llmc {

// One rank's part of a run.
class TrainingRun {
public:
    TrainingRun(const Program& program, const SettingsCodec& codec, TrainOptions options, Job& job)
        : program_(program), codec_(codec), options_(std::move(options)), job_(job) {
        if (job_.is_leader()) return;
        options_.style = OutputStyle::llmc;  // a bar would not be muted
        muted_output_.emplace(stdout);
        muted_warnings_.emplace(stderr);
    }

    // Everything that can be refused comes before anything in the run folder changes. Returns the exit
    // status.
    int run() {
        is_brief() = options_.style == OutputStyle::live;
        for (const std::string& warning : options_.dropped_inputs) warn("{}", warning);
        // A run folder is often named after its model.
        if (!(fs::path(options_.output).lexically_normal() / "").native().starts_with(options_.model + "/"))
            warn_of_shadowed_model("-e", options_.model);
        warn_of_shadowed_model("--base", options_.base);
        if (options_.is_chosen("--tp") || options_.is_chosen("--pp")) resolve_mesh(options_.parallel, false);
        require_same(job_, "their flags", options_.dry_run ? "--dry-run" : "");
        if (options_.dry_run) return plan_only();
        Topology topology(job_);
        open_folder();
        resolve_mesh(options_.parallel, true);
        options_.optimizer.check(options_.loop.schedule.peak, options_.parallel.mesh());
        if (is_finished()) return 0;
        backend_ = topology.open_backend(program_, options_.backend, options_.parallel.gpus_per_node);
        device_ = backend_->device();
        if (!device_.notice.empty()) say("note: {}", device_.notice);
        if (options_.loop.log_gpu_every > 0) {
            if (program_.uses_gpu) monitor_.emplace(program_.find_driver_function);
            if (!monitor_) warn("-lg has no GPU to report on.");
        }

        // What rank 0 could download is in this machine's cache by then.
        if (!job_.is_leader() && topology.is_with_leader()) options_.offline = true;
        std::optional<TrainInputs> opened;
        job_.leader_first([&] { opened = open_run_inputs(options_, program_, codec_, resumed_); });
        TrainInputs& inputs = opened.value();
        resolve_sizes(options_, program_, inputs);
        if (resumed_) note_epochs_of_other_data(*resumed_, options_, inputs.data.train);
        set_recipe_precision(options_, inputs.model.spec, device_);
        if (choose_cpu_precision(options_, inputs.model.spec, inputs.model.exact_in_bf16, device_,
                                 resumes_own_folder())) {
            backend_ = program_.open_backend(options_.backend);
            device_ = backend_->device();
        }
        if (is_finished()) return 0;
        if (job_.ranks() > 1)
            require_same(job_, "their flags and inputs", describe_run(inputs, device_, settings()));
        const std::unique_ptr<Communicator> ranks =
            topology.open_communicator(program_, *backend_, options_.parallel.mesh());
        const MemoryNeeds needs = memory_needs(options_, inputs.model.spec, device_, needs_of(inputs));
        const FreeMemory free = topology.free_memory(*backend_, allowed_bytes(options_, device_));
        const MemoryPlan plan = resolve_memory(options_, needs, free);
        spare_host_bytes_ = free.host - plan.offloaded;
        return train(inputs, plan, ranks.get());
    }

private:
    Settings settings() const { return run_settings(options_, codec_); }

    // They name the starting model by the place that it has once the run has begun.
    Settings saved_settings() const {
        Settings saved = with_origin(settings(), resumed_, options_.given);
        if (!folder_ || resumed_) return saved;
        if (const std::optional<fs::path> moved =
                place_after_move(options_.model, folder_->path(), folder_->next_aside()))
            saved["--model"] = fs::absolute(*moved);
        return saved;
    }

    // A saved run has all that its recipe chose among its settings.
    void look_for_checkpoint() {
        resumed_ = find_resumed_run(options_, program_, codec_, job_);
        if (options_.recipe && !resumed_) set_fast_recipe(options_, program_);
    }

    // It changes nothing in the run folder.
    int plan_only() {
        if (options_.resume && options_.output.empty() && options_.is_demo()) options_.output = kDemoFolder;
        if ((options_.resume && !options_.output.empty()) || !options_.branch.empty()) look_for_checkpoint();
        resolve_mesh(options_.parallel, true);
        options_.optimizer.check(options_.loop.schedule.peak, options_.parallel.mesh());
        if (resumed_) require_steps_for_branch(*resumed_, options_);
        if (!options_.output.empty()) warn_of_unfit_folder(options_);
        dry_run(options_, program_, codec_, resumed_);
        return 0;
    }

    // Rank 0 holds the folder for all.
    void open_folder() {
        if (job_.is_leader()) folder_ = lock_run_folder(options_);
        const std::vector<std::string> named = job_.gather("the locking of the run folder", options_.output);
        options_.output = named.front();
        const auto other = std::ranges::find_if(
            named, [&](const std::string& own) { return !own.empty() && own != options_.output; });
        if (other != named.end())
            warn("the -o {} of rank {} has no effect: only rank 0's counts.", *other, other - named.begin());
        if (options_.output.empty()) return;
        if (!fs::is_directory(options_.output)) {
            refuse("-o {} is not on this rank's machine. Choose a folder that all ranks share.",
                   options_.output);
        }
        // Only ranks that all resume can look for a checkpoint together.
        require_same(
            job_, "their flags",
            fmt::format("--resume {:d}\n{}", options_.resume, options_.branch.empty() ? "" : "--branch"));
        if (options_.resume || !options_.branch.empty()) look_for_checkpoint();
        if (options_.resume && !resumed_)
            say("note: {} holds no checkpoint, so the run starts at step 0.", options_.output);
    }

    bool is_finished() const {
        if (!resumed_ || !report_if_finished(*resumed_, options_, codec_)) return false;
        // An extension that was killed before its first save is only there.
        note_edited_settings(resumed_->folder, resumed_->settings, settings());
        return true;
    }
    bool resumes_own_folder() const { return resumed_ && !resumed_->is_branch; }

    StepWork step_work(const TrainInputs& inputs) const {
        const Corpus& data = inputs.data.train;
        const double operations =
            operations_per_token(inputs.model.spec, token_work(data, options_.seq_len.value()));
        const double peak = device_.peak_flops * job_.ranks();
        return {options_.steps, options_.batch_ramp, peak > 0 ? peak / operations : INFINITY,
                data.has_pairs(), inputs.has_conversations()};
    }

    void start_saving(std::optional<Checkpointer>& checkpointer, Learner& learner, const TrainInputs& inputs,
                      const Progress& progress) {
        if (folder_) folder_->require_held();
        const std::optional<Tokenizer>& tokenizer = inputs.model.tokenizer;
        const Corpus& data = inputs.data.train;
        const RunIdentity identity{
            saved_settings(),
            tokenizer ? to_tokenizer_json(tokenizer->vocabulary()) : "",
            {data.size(), data.checksum()},
            inputs.model.source_files,
            inputs.model.base_record,
            inputs.reference ? inputs.reference->record : nullptr,
            question_checksums(inputs, resumed_ ? resumed_->questions : QuestionChecksums())};
        checkpointer.emplace(*backend_, learner, job_, options_.output, folder_ ? &*folder_ : nullptr,
                             identity, options_.loop.saving,
                             resumes_own_folder() ? std::optional(progress) : std::nullopt);
        if (!checkpointer->has(options_.steps)) checkpointer->check_last_save(progress.step, options_.steps);
        if (resumed_) report_resume(*resumed_, options_, identity, codec_);
        if (folder_) keep_needed_checkpoints(folder_->path(), identity);
        if (folder_) prepare_run_folder(*folder_, options_, identity, resumed_);
        if ((options_.loop.saving.save_every > 0 || options_.loop.keep_best) &&
            !checkpointer->reserve(spare_host_bytes_)) {
            say("note: there is no host memory for a copy of the state, so training waits for each save.");
        }
    }

    void print_start(const TrainInputs& inputs, const MemoryPlan& plan, const Validation& validation) const {
        if (options_.style == OutputStyle::live) {
            overview::print(options_, inputs, device_, plan, validation.predictions());
        } else {
            print_banner(options_, settings().at("--schedule"), inputs, device_, plan,
                         validation.batch_count());
            print_adapter(inputs.model.spec, inputs.model.tokenizer);
            print_conversations(options_, inputs);
            print_mixture(options_, inputs.data.train);
            if (!folder_) say("Nothing will be saved, because no run folder was named with -o.");
        }
        note_unused_train_flags(options_, inputs.model.spec, device_, inputs.data.validation.size() > 1,
                                inputs.has_conversations(), resumes_own_folder());
        note_plan(options_, plan);
        note_objective(options_.objective, resumed_ ? resumed_->progress.step : 0);
        note_cut_questions(inputs.choices, inputs.model.spec.context, print_notice);
    }

    // For the closing plot of a run that goes on. It can do without.
    RunHistory earlier_history(bool new_validation) const {
        try {
            RunHistory history = resumed_ ? read_run_history(options_.output) : RunHistory();
            history.curves["val_loss"] = new_validation ? Curve() : history.comparable_validations();
            return history;
        } catch (const Error&) {
            return {};
        }
    }

    int train(TrainInputs& inputs, const MemoryPlan& plan, Communicator* ranks) {
        const ModelSpec& spec = inputs.model.spec;
        const Corpus& data = inputs.data.train;
        Validation validation = open_validation(options_, inputs);
        // DPO's loss depends on beta too.
        const uint32_t validation_data =
            options_.dpo_beta ? crc32_of(fmt::format("{} {}", validation.checksum(), *options_.dpo_beta))
                              : validation.checksum();
        const bool new_validation =
            resumed_ && !validation.is_empty() && has_new_validation(*resumed_, settings(), validation_data);
        const Progress progress =
            resumed_ ? resumed_progress(*resumed_, options_, new_validation) : Progress{};
        const TrainLoaderOptions loading = loader_options(options_, spec, progress);
        StepBatches batches(data, loading, options_.step_tokens, options_.overfit);
        HealthSetup health = health_setup(options_, data, loading, validation_data, resumes_own_folder());
        print_start(inputs, plan, validation);

        Learner learner(*backend_, spec, plan.activations, options_.optimizer_settings(), ranks,
                        plan.needs.sharding, plan.needs.storage);
        // A failure is reported before anything is freed, which on a GPU would wait for the other ranks.
        job_.together([&] { load_state(learner, inputs, resumed_, options_, job_); });
        // Until now there was nothing to lose.
        const SignalRequests signals(options_.parallel.meets_through_mpi(),
                                     options_.style == OutputStyle::live && job_.is_leader());
        job_.barrier("the loading of the model");
        const bool ends_validation = validation.is_empty() && resumed_ && progress.health.validation &&
                                     validates_differently(resumed_->settings, settings());
        std::optional<Checkpointer> checkpointer;
        if (!options_.output.empty()) {
            job_.together([&] {
                start_saving(checkpointer, learner, inputs, progress);
                if (folder_ && resumes_own_folder())
                    keep_steps_of_old_validation(*resumed_, options_of(*resumed_, codec_), options_, progress,
                                                 new_validation || ends_validation, health.probe_checksum());
            });
        }
        const StepWork work = step_work(inputs);
        StepLines lines(work, options_.style == OutputStyle::verbose);
        std::optional<LiveDisplay> live;
        if (options_.style == OutputStyle::live) live.emplace(work, earlier_history(new_validation));
        RunDisplay& display = live ? static_cast<RunDisplay&>(*live) : lines;
        RunLog log(folder_ ? &*folder_ : nullptr, work, display);
        if (new_validation) log.mark_new_validation();
        TrainingLoop loop(
            {.backend = *backend_,
             .job = job_,
             .learner = learner,
             .log = log,
             .display = display,
             .checkpointer = checkpointer ? &*checkpointer : nullptr,
             .monitor = monitor_ ? &*monitor_ : nullptr,
             .batches = batches,
             .validation = validation,
             .choices = inputs.choices,
             .benchmarks = inputs.benchmarks,
             .tokenizer = inputs.model.tokenizer,
             .prompts = inputs.prompts,
             .steps = options_.steps,
             .seed = options_.adam.seed,
             .earlier_steps = resumes_own_folder() && options_of(*resumed_, codec_).steps == progress.step
                                  ? progress.step
                                  : 0,
             .lacks_sample = resumed_ && resumed_->lacks_sample},
            options_.loop, progress, std::move(health));
        muted_warnings_.reset();
        int signal = 0;
        job_.together([&] { signal = loop.run(); });
        if (folder_) options_.output = folder_->path();  // which may have moved
        if (live) {
            live->finish();
            closing::print(program_, options_, inputs, loop.progress(), *live, signal == 0);
        } else {
            print_ending(program_, folder_ ? folder_->path() : fs::path(), loop.progress(), spec, signal,
                         *backend_);
            lines.finish();
        }
        return signal == 0 ? 0 : kExitAfterSignal + signal;
    }

    static constexpr int kExitAfterSignal = 128;

    const Program& program_;
    SettingsCodec codec_;
    TrainOptions options_;
    Job& job_;
    std::optional<Muted> muted_output_;    // only rank 0 prints
    std::optional<Muted> muted_warnings_;  // until training starts, they are the same on all ranks
    std::optional<RunFolder> folder_;
    std::optional<ResumedRun> resumed_;
    std::unique_ptr<Backend> backend_;
    DeviceInfo device_;  // the backend's, with the precision that a recipe chose
    std::optional<GpuMonitor> monitor_;
    int64_t spare_host_bytes_ = 0;
};

// `bad_flags` is a refusal of the command line, which the ranks report once they have met, so that it appears
// once.
inline int run_training(const Program& program, const SettingsCodec& codec, TrainOptions options,
                        const std::exception_ptr& bad_flags) {
    const std::unique_ptr<Job> job = open_job(options);
    TrainingRun run(program, codec, std::move(options), *job);
    int status = 0;
    try {
        job->together([&] {
            if (bad_flags) std::rethrow_exception(bad_flags);
            status = run.run();
        });
    } catch (const JobFailure& failure) {
        return failure.exit_status;
    }
    return status;
}

}  // namespace llmc
