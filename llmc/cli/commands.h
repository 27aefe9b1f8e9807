// From the command line to a command, and from an error to an exit status.
#pragma once

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <exception>
#include <optional>
#include <string>
#include <vector>

#include "llmc/cli/chat.h"
#include "llmc/cli/completions.h"
#include "llmc/cli/eval.h"
#include "llmc/cli/export.h"
#include "llmc/cli/generate.h"
#include "llmc/cli/inspect.h"
#include "llmc/cli/launcher.h"
#include "llmc/cli/parity.h"
#include "llmc/cli/program.h"
#include "llmc/cli/report.h"
#include "llmc/cli/tokenize.h"
#include "llmc/cli/train.h"
#include "llmc/cli/train_tokenizer.h"
#include "llmc/core/failure.h"
#include "llmc/core/threads.h"

namespace llmc {

// Without the texts that users write, which may look like any flag.
inline std::vector<std::string> without_texts(Arguments arguments) {
    std::vector<std::string> rest;
    for (size_t i = 0; i < arguments.size(); ++i) {
        rest.push_back(arguments[i]);
        if (arguments[i] == "--prompt" || arguments[i] == "--system") ++i;
    }
    return rest;
}

// As in llm.c, -h with a value is the HellaSwag switch.
inline bool asks_for_help(Arguments arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) {
        const bool has_value = i + 1 < arguments.size() && !arguments[i + 1].starts_with('-');
        if (arguments[i] == "--help" || (arguments[i] == "-h" && !has_value)) return true;
    }
    return false;
}

// Calls `visit` with each command but training, in the order of the help.
template <class Visit>
void for_each_command(const Program& program, const Visit& visit) {
    visit(ChatCommand(program));
    visit(GenerateCommand(program));
    visit(EvalCommand(program));
    visit(ExportCommand(program));
    visit(ReportCommand(program));
    visit(InspectCommand(program));
    visit(TokenizeCommand(program));
    visit(TrainTokenizerCommand(program));
}

inline std::vector<CommandListing> command_listings(const Program& program) {
    std::vector<CommandListing> commands;
    for_each_command(program, [&](auto&& command) { commands.push_back({command.kPage, command.flags()}); });
    commands.push_back({kCompletionsPage, {}});
    return commands;
}

// The word after --help, if any.
inline std::string help_topic(Arguments arguments) {
    const auto flag = std::ranges::find(arguments, "--help");
    return arguments.end() - flag > 1 && !flag[1].starts_with('-') ? flag[1] : "";
}

inline std::string help_text(const Program& program, Arguments arguments) {
    const std::vector<CommandListing> commands = command_listings(program);
    const std::string topic = help_topic(arguments);
    for (const std::string& word : {arguments.front(), topic}) {
        for (const CommandListing& command : commands) {
            if (word == command.page.name) return command_help(program.typed_name(), command);
        }
    }
    return training_help(program.typed_name(), commands, TrainCommand(program).flags(), topic);
}

inline int run_command(const Program& program, Arguments arguments) {
    if (std::ranges::count(without_texts(arguments), "--version") > 0) {
        say("{} {}", program.name, program.version);
        return 0;
    }
    if (asks_for_help(without_texts(arguments))) {
        print_to(stdout, help_text(program, arguments));
        return 0;
    }
    const std::string word = arguments.empty() ? "" : arguments.front();
    if (word == kCompletionsPage.name) {
        print_to(stdout, completion_script(arguments.subspan(1), command_listings(program),
                                           TrainCommand(program).flags()));
        return 0;
    }
    std::optional<int> status;
    for_each_command(program, [&](auto&& command) {
        if (word == command.kPage.name)
            status = is_spare_rank(arguments) ? 0 : command.run(arguments.subspan(1));
    });
    return status ? *status : TrainCommand(program).run(arguments);
}

inline int exit_status_of(int (*run)(const Program&, Arguments), const Program& program, int argc,
                          char** argv) {
    reserve_standard_streams();
    std::signal(SIGXFSZ, SIG_IGN);  // so that a limit on file sizes is an error like a full disk
    try {
        limit_openmp_threads();
        Program invoked = program;
        if (argc > 0) invoked.invoked_as = folder_argument(argv[0]);
        const int status = run(invoked, std::vector<std::string>(argv + 1, argv + argc));
        if (status == 0) check_standard_output();
        return status;
    } catch (const std::exception&) {
        const Error error = current_error();
        std::fprintf(stderr, "error: %s\n", error.what());
        return error.exit_status();
    }
}

// NOLINTBEGIN(misc-definitions-in-headers): this header is one translation unit
int run_program(const Program& program, int argc, char** argv) {
    return exit_status_of(run_command, program, argc, argv);
}

int run_parity_test(const Program& program, int argc, char** argv) {
    return exit_status_of(parity::run, program, argc, argv);
}
// NOLINTEND(misc-definitions-in-headers)

}  // namespace llmc
