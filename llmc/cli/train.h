// The command line of training.
#pragma once

#include <csignal>
#include <exception>
#include <string>
#include <vector>

#include "llmc/cli/config_file.h"
#include "llmc/cli/launcher.h"
#include "llmc/cli/train_flags.h"
#include "llmc/commands/train.h"
#include "llmc/core/overwrite.h"

namespace llmc {

class TrainCommand {
public:
    explicit TrainCommand(const Program& program) : program_(program) {
        options_.backend = program.backend_defaults;
        list_train_options(table_, options_);
        // These are no settings of the run, so they are not among the flags that are saved.
        table_.section("Other");
        table_.flag("--verbose", verbose_,
                    "on a terminal, print the full tables and a line for each step, as a pipe always gets");
        table_.custom(
            "--config", "FILE",
            "read flags from this JSON file, such as a run's settings.json; the command line overrides them",
            [this](std::string_view flag, const std::string& value) {
                require_value(flag, value);
                config_files_.insert(config_files_.begin(), value);
            },
            [] { return std::nullopt; });
    }

    std::vector<OptionInfo> flags() const { return table_.listing(); }

    // Returns the exit status.
    int run(Arguments arguments) {
        // It asks for a save, and must not end a run that has no step to save yet.
        std::signal(SIGUSR1, SIG_IGN);
        options_.parallel.launched = launched_ranks();
        std::exception_ptr bad_flags;
        bool knows_where_to_meet = false;
        try {
            const std::vector<std::string> others = table_.parse(arguments);
            options_.dropped_inputs = dropped_inputs(table_);
            for (const std::string& path : config_files_) ConfigFile(path).apply(table_, options_);
            knows_where_to_meet = options_.parallel.launched > 1;
            complete_options(others);
        } catch (const Error&) {
            bad_flags = std::current_exception();
        }
        try {
            if (bad_flags && !knows_where_to_meet && !options_.parallel.meets_through_mpi())
                std::rethrow_exception(bad_flags);
            take_launcher_defaults(table_, options_);
            return run_training(program_, kTrainFlags, options_, bad_flags);
        } catch (const Error& error) {
            if (options_.parallel.launched > 1 && error.exit_status() == kExitBadInput)
                let_rank_0_report_first();
            if (bad_flags) std::rethrow_exception(bad_flags);
            throw;
        }
    }

private:
    // `others` are the words that belong to no flag.
    void complete_options(const std::vector<std::string>& others) {
        for (const char* command :
             {"tokenize", "train-tokenizer", "generate", "chat", "eval", "export", "report", "inspect"}) {
            if (!others.empty() && others.front() == command)
                refuse("'{0}' must come first, before any flag: {1} {0} ...", command, program_.name);
        }
        if (!others.empty()) {
            refuse(
                "'{}' is neither a command nor the value of a flag. Put a glob in quotes, as in -i "
                "'data/*.bin'. --help lists the commands and flags.",
                others.front());
        }
        resolve_local_output(options_.output);
        if (prints_to_user_terminal()) options_.style = verbose_ ? OutputStyle::verbose : OutputStyle::live;
        options_.given = table_.given_flags();
        for (const std::string& flag : options_.inherited) options_.given.erase(flag);
        if (options_.recipe && !options_.resume && options_.branch.empty())
            set_fast_recipe(options_, program_);
        check_train_options(options_);
        warn_of_torchrun(options_.parallel);
        if (options_.model == "nanogpt") table_.set_default("--tokenizer", "char");
    }

    const Program& program_;
    TrainOptions options_;
    std::vector<std::string> config_files_;  // the last on the command line comes first
    bool verbose_ = false;
    OptionTable table_;
};

}  // namespace llmc
