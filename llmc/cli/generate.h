// The flags of the generate command.
#pragma once

#include <string>
#include <vector>

#include "llmc/cli/help.h"
#include "llmc/cli/sampling_flags.h"
#include "llmc/cli/text_flags.h"
#include "llmc/commands/generate.h"
#include "llmc/commands/generate_batch.h"

namespace llmc {

class GenerateCommand {
public:
    static constexpr CommandPage kPage = {
        .name = "generate",
        .arguments = "-e MODEL [--prompt TEXT | --prompts FILE] [flags]",
        .purpose = "continue a prompt, or a file of them",
        .examples = {"-e runs/mine --prompt \"It was\" -g 100",
                     "-e runs/mine --prompts questions.jsonl >answers.jsonl"}};

    explicit GenerateCommand(const Program& program) : program_(program) {
        options_.backend = program.backend_defaults;
        list_model_options(table_, options_.model);
        table_.section("Text");
        table_.prompt("--prompt", options_.prompt, "continue this text (default: start a new document)");
        table_.flag("--interactive", options_.interactive, "continue each line of standard input");
        table_.number("--samples", options_.samples, {1}, "write this many continuations of each prompt");
        table_.section("Many prompts");
        table_.text("--prompts", "FILE", file_.path,
                    "answer each prompt or conversation in this file, and print the results as JSON Lines");
        table_.number(
            "-b --batch", file_.batch, {1, kMostSlots},
            "work on this many prompts at a time (default: 64 on a GPU and 16 on the CPU, if they fit)");
        table_.text("--field", "NAME", file_.text.field,
                    "take the text to continue from this field of each record");
        table_.text("--prompt-field", "NAME", file_.chat.prompt_field,
                    "take the user's message from this field of each record");
        table_.text("--completion-field", "NAME", file_.chat.completion_field,
                    "leave out the answer that is in this field of each record");
        list_chat_template_option(table_, file_.chat.chat_template);
        table_.flag("--parse-special", file_.text.parse_special,
                    "read a special token's name in a message as that token");
        list_input_format_option(table_, file_.text);
        table_.text("--encoding", "NAME", file_.text.encoding,
                    "read the file in this encoding, such as latin1 (default: UTF-8, UTF-16 or UTF-32)");
        table_.flag("--skip-invalid", file_.text.skip_invalid, "skip and count records that cannot be read");
        list_sampling_options(table_, options_);
    }

    std::vector<OptionInfo> flags() const { return table_.listing(); }

    int run(Arguments arguments) {
        parse_model_command(table_, "generate", arguments, options_.model);
        if (options_.interactive && table_.given("--prompt")) {
            refuse("--interactive reads its prompts from standard input. Leave --prompt out.");
        }
        options_.given = table_.given_flags();
        file_.path.empty() ? continue_text() : complete_file();
        return 0;
    }

private:
    void continue_text() {
        UnusedFlags(options_.given, print_aside)
            .note_if(true,
                     {"-b --batch", "--field", "--prompt-field", "--completion-field", "--chat-template",
                      "--parse-special", "--input-format", "--encoding", "--skip-invalid"},
                     "without --prompts");
        std::error_code ignored;
        if (!options_.interactive && !table_.given("--prompt") &&
            (fs::is_fifo("/dev/stdin", ignored) || fs::is_regular_file("/dev/stdin", ignored)))
            print_aside(
                "note: standard input is not read. To continue each of its lines, add --interactive.");
        run_generate(program_, options_);
    }

    void complete_file() {
        if (options_.interactive || table_.given("--prompt"))
            refuse("--prompts reads its prompts from a file. Leave {} out.",
                   options_.interactive ? "--interactive" : "--prompt");
        if (table_.given("--field") && table_.given("--prompt-field"))
            refuse(
                "--field reads plain text, and --prompt-field reads conversations. Give one or the other.");
        BatchGeneration(options_, file_).run(program_);
    }

    const Program& program_;
    SamplingOptions options_;
    PromptFileOptions file_;
    OptionTable table_;
};

}  // namespace llmc
