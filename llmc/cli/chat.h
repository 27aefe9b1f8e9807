// The flags of the chat command.
#pragma once

#include <string>
#include <vector>

#include "llmc/cli/help.h"
#include "llmc/cli/sampling_flags.h"
#include "llmc/cli/text_flags.h"
#include "llmc/commands/chat.h"

namespace llmc {

class ChatCommand {
public:
    static constexpr CommandPage kPage = {
        .name = "chat",
        .arguments = "-e MODEL [--system TEXT] [flags]",
        .purpose = "talk with a model",
        .examples = {"-e runs/mine",
                     "-e hf:HuggingFaceTB/SmolLM2-135M-Instruct --system \"Answer briefly.\""}};

    explicit ChatCommand(const Program& program) : program_(program) {
        SamplingOptions& sampling = options_.sampling;
        sampling.backend = program.backend_defaults;
        list_model_options(table_, sampling.model);
        table_.section("Conversation");
        table_.free_text("--system", options_.system,
                         "give the model these instructions first (default: the template's, if any)");
        table_.prompt("--prompt", sampling.prompt, "send this message first, before those of standard input");
        list_chat_template_option(table_, options_.chat_template);
        table_.flag("--parse-special", options_.parse_special,
                    "read a special token's name in a message as that token");
        list_sampling_options(table_, sampling);
        table_.section("Accepted as in generate, with no effect");
        table_.flag("--interactive", sampling.interactive,
                    "do nothing, since a chat always reads standard input");
        table_.number("--samples", sampling.samples, {1}, "do nothing, since a message gets one answer");
    }

    std::vector<OptionInfo> flags() const { return table_.listing(); }

    int run(Arguments arguments) {
        parse_model_command(table_, "chat", arguments, options_.sampling.model);
        options_.sampling.given = table_.given_flags();
        Chat(options_).run(program_);
        return 0;
    }

private:
    const Program& program_;
    ChatCommandOptions options_;
    OptionTable table_;
};

}  // namespace llmc
