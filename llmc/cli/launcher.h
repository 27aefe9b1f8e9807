// The environment variables through which mpirun and srun stand in for flags.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <string>
#include <thread>

#include "llmc/cli/options.h"
#include "llmc/core/console.h"
#include "llmc/core/environment.h"
#include "llmc/core/terminal.h"
#include "llmc/setup/train_options.h"

namespace llmc {

constexpr std::array kSizeVariables = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};

// How many processes the launcher has started.
inline int launched_ranks() {
    for (const char* variable : kSizeVariables) {
        const std::string ranks = environment(variable);
        if (!ranks.empty()) return parse_number<int>(variable, ranks, {1, kMaxRanks});
    }
    return 1;
}

// A launcher gives a rank's standard output a pseudo-terminal even when its own is a pipe, and gives standard
// error a pipe. In the shell of `srun --pty` both are the user's terminal.
inline bool prints_to_user_terminal() {
    const bool has_launcher = std::ranges::any_of(
        kSizeVariables, [](const char* variable) { return !environment(variable).empty(); });
    return is_terminal(stdout) && (!has_launcher || is_terminal(stderr));
}

constexpr std::array kRankVariables = {"SLURM_PROCID", "PMI_RANK", "OMPI_COMM_WORLD_RANK"};

// Ranks that cannot meet all have the same refusal to print. The others hold theirs back for a while, in
// which rank 0 prints its own and exits, and mpirun then ends them.
inline void let_rank_0_report_first() {
    std::string rank;
    for (const char* variable : kRankVariables) {
        if (!environment(variable).empty()) rank = environment(variable);
    }
    if (!rank.empty() && rank != "0") std::this_thread::sleep_for(std::chrono::seconds(10));
}

// Whether this command is left to another rank. Only training shares its work, so copies of another command
// would repeat it and race for its output. Each machine keeps one, since the output may be on its own disk.
// A script may give each rank other arguments, and only mpirun tells whether they are the same.
inline bool is_spare_rank(Arguments arguments) {
    std::string words;
    for (const std::string& word : arguments) words += (words.empty() ? "" : " ") + word;
    if (environment("OMPI_ARGV") != words || environment("OMPI_NUM_APP_CTX") != "1") return false;
    if (environment("OMPI_COMM_WORLD_RANK") == "0" && launched_ranks() > 1) {
        print_to(stderr, fmt::format("note: {} needs no mpirun, and runs as one process on each machine.\n",
                                     arguments.front()));
    }
    return environment("OMPI_COMM_WORLD_LOCAL_RANK") != "0";
}

inline void warn_of_torchrun(const RankOptions& parallel) {
    if (parallel.rendezvous != "mpi" || parallel.launched > 1 || environment("TORCHELASTIC_RUN_ID").empty() ||
        environment("WORLD_SIZE") == "1")
        return;
    warn("torchrun does not join the ranks, so each process trains alone. Use mpirun -np N instead.");
}

// For ranks that meet without MPI. `table` lists `options`.
inline void take_launcher_defaults(OptionTable& table, const TrainOptions& options) {
    const RankOptions& parallel = options.parallel;
    if (parallel.rendezvous == "mpi" || options.dry_run) return;
    const auto default_from = [&](const char* flag, const char* variable) {
        if (const std::string value = environment(variable); !value.empty()) table.set_default(flag, value);
    };
    table.set_default("-pn", std::to_string(parallel.launched));
    for (const char* variable : kRankVariables) default_from("-pr", variable);
    if (parallel.rendezvous == "tcp") default_from("-ps", "SLURM_LAUNCH_NODE_IPADDR");
}

}  // namespace llmc
