// The pages of --help.
#pragma once

#include <algorithm>
#include <array>
#include <cctype>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/cli/options.h"
#include "llmc/core/ascii.h"
#include "llmc/core/terminal.h"

namespace llmc {

struct CommandPage {
    std::string_view name;
    std::string_view arguments;
    std::string_view purpose;  // as in OptionInfo::help
    std::string_view details;
    std::array<std::string_view, 2> examples;  // what follows the name; the second may be empty

    std::string usage() const { return fmt::format("{} {}", name, arguments); }
};

struct CommandListing {
    CommandPage page;
    std::vector<OptionInfo> flags;
};

// In a pipe nothing is wrapped, so that grep finds all that is said of a flag.
inline int help_columns() { return is_terminal(stdout) ? text_columns(stdout) : 1000; }

inline std::string sentence(std::string_view words) {
    std::string text = fmt::format("{}.", words);
    text[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(text[0])));
    return text;
}

// `text` starts at column `indent`: beside `term` if there is room, and else below it.
inline std::string definition(const std::string& term, std::string_view text, size_t indent, int columns) {
    constexpr int kFewestColumns = 36, kNarrowIndent = 8;
    if (columns - static_cast<int>(indent) < kFewestColumns) indent = kNarrowIndent;
    if (term.size() < indent) return paragraph(text, columns, fmt::format("{:<{}}", term, indent));
    return term + "\n" + paragraph(text, columns, std::string(indent, ' '));
}

inline std::string flags_text(std::span<const OptionInfo> flags, int columns) {
    constexpr size_t kIndent = 32;
    std::string text, section;
    for (const OptionInfo& flag : flags) {
        if (std::exchange(section, flag.section) != flag.section)
            text += "\n" + paragraph(section + ":", columns);
        text += definition(fmt::format("  {:<4}{} {}", flag.short_name, flag.long_name, flag.placeholder),
                           sentence(flag.help), kIndent, columns);
    }
    return text;
}

inline std::string command_help(const std::string& program, const CommandListing& command) {
    const CommandPage& page = command.page;
    const int columns = help_columns();
    std::string text = fmt::format("Usage: {} {}\n\n", program, page.usage());
    text +=
        paragraph(fmt::format("{} {}", sentence(page.purpose), page.details), columns) + "\nFor example:\n";
    for (const std::string_view example : page.examples) {
        if (!example.empty()) text += fmt::format("  {} {} {}\n", program, page.name, example);
    }
    return text + flags_text(command.flags, columns);
}

inline std::string first_page(const std::string& program, std::span<const CommandListing> commands,
                              int columns) {
    constexpr size_t kIndent = 19;
    std::string text = fmt::format("Usage: {} [COMMAND] [flags]\n", program);
    const auto task = [&](const char* title, const char* arguments) {
        text += fmt::format("\n{}  {}{}\n", paragraph(title, columns), program, arguments);
    };
    task("Try the demo, which fine-tunes GPT-2 on Tiny Shakespeare:", "");
    task("Fine-tune a chat model on your conversations:",
         " -e hf:HuggingFaceTB/SmolLM2-135M-Instruct \\\n      -i chats.jsonl --lora 16 -o runs/mine");
    task("Pretrain a new model on your text:",
         " --recipe fast -i texts/ --tokenizer byte \\\n      --layers 2 --tokens 1M -o runs/new");
    task("Go on after Ctrl-C or a crash (-x N makes it N steps long):", " -y 1 -o runs/new");
    text += "\n" + paragraph("Without a command it trains, and takes llm.c's flags. The commands:", columns);
    for (const CommandListing& command : commands)
        text += definition(fmt::format("  {}", command.page.name), command.page.purpose, kIndent, columns);
    text += "\nMore help:\n";
    for (const auto& [words, effect] :
         {std::pair("--help all", "list every flag of training"),
          {"--help WORD", "list those that mention a word, such as lora or memory"},
          {"COMMAND --help", "list a command's own flags"},
          {"--version", "print the version"}}) {
        text += definition(fmt::format("  {}", words), effect, kIndent, columns);
    }
    return text;
}

// `topic` is the word after --help, if any. A pipe gets every flag, because scripts search the help for them.
inline std::string training_help(const std::string& program, std::span<const CommandListing> commands,
                                 std::vector<OptionInfo> flags, const std::string& topic) {
    const int columns = help_columns();
    if (topic.empty() || topic == "all") {
        const bool is_short = topic.empty() && is_terminal(stdout);
        return first_page(program, commands, columns) + (is_short ? "" : flags_text(flags, columns));
    }
    std::erase_if(flags, [&](const OptionInfo& flag) {
        // A heading's remark in brackets is not about each of its flags.
        const std::string words = fmt::format("{} {} {} {}", flag.section.substr(0, flag.section.find('(')),
                                              flag.long_name, flag.placeholder, flag.help);
        return lower_case(words).find(lower_case(topic)) == std::string::npos;
    });
    if (flags.empty())
        return fmt::format("No flag of training mentions '{}'. --help all lists them.\n", topic);
    return flags_text(flags, columns).substr(1);
}

}  // namespace llmc
