// The chat command: a conversation with a saved model, one turn for each line of standard input.
#pragma once

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "llmc/commands/line_editor.h"
#include "llmc/commands/prompts.h"
#include "llmc/core/signals.h"

namespace llmc {

struct ChatCommandOptions {
    SamplingOptions sampling{.tokens = 1024};
    std::optional<std::string> system;  // unset: whatever the template adds
    std::string chat_template;
    bool parse_special = false;
};

class Chat {
public:
    explicit Chat(const ChatCommandOptions& options)
        : options_(options.sampling),
          saved_(options_.model,
                 [&](const OpenedModel& early) {
                     require_readable_tokenizer(early, options_.model.tokenizer);
                     if (early.tokenizer && options.chat_template.empty())
                         require_chat_template(*early.tokenizer);
                 }),
          format_(saved_chat_format(saved_, options.chat_template, options.parse_special)),
          checks_(format_),
          context_(saved_.model().spec.context) {
        format_.set_time(std::time(nullptr));
        if (options.system) set_system(*options.system);
    }

    void run(const Program& program) {
        UnusedFlags unused(options_.given, print_aside);
        unused.note_if(true, {"--samples", "--interactive"}, "in a chat, which answers each line once");
        note_unused_sampling_flags(unused, options_, saved_.model().spec.vocab);
        const std::unique_ptr<Backend> backend =
            open_inference_backend(program, options_.backend, options_.given);
        Generator generator(*backend, saved_.model(), context_);

        if (lines_.is_terminal())
            print_aside(
                "The model is ready. Type a message and press Enter. Ctrl-C ends an answer, and Ctrl-D or "
                "exit the chat.");
        int unanswered = 0;
        for (std::optional<std::string> line = options_.prompt; line; line = lines_.read()) {
            if (line->find_first_not_of(" \t") == std::string::npos) continue;
            const std::string_view word = without_prefix(*line, "/");
            if (lines_.is_terminal() && (word == "exit" || word == "quit")) break;
            if (lines_.is_terminal() && line->starts_with('/'))
                print_aside("note: chat has no commands but exit, so this line goes to the model too.");
            const std::optional<std::vector<int32_t>> prompt = add_message(*line);
            prompt ? answer(generator, *prompt) : void(++unanswered);
        }
        if (unanswered > 0 && !lines_.is_terminal())
            refuse("{} line(s) got no answer, for the reasons above.", unanswered);
    }

private:
    // Tries the system turn out, so that a template that takes none says so at the start.
    void set_system(const std::string& text) {
        require_utf8(text, "--system");
        note_special_token(text);
        turns_.add("system", text);
        Conversation with = turns_, without;
        for (Conversation* trial : {&with, &without}) trial->add("user", "Hello");
        const std::vector<int32_t> prompt = format_.prompt(with);
        if (std::ssize(prompt) >= context_)
            refuse("--system leaves no room in the model's context of {} tokens. Shorten it.", context_);
        if (!text.empty() && prompt == format_.prompt(without))
            print_aside("note: --system has no effect with this chat template.");
        first_turn_ = 1;
    }

    void note_special_token(const std::string& text) const {
        if (!format_.parses_special() && format_.tokenizer().encoder().find_special(text) != nullptr)
            print_aside("note: a special token's text stays text, unless --parse-special is given.");
    }

    void note_dropped_turns(const Conversation& turns) {
        checks_.check_prompt(turns, turns.size(), format_.render(turns, turns.size(), true).text);
        for (const std::string& note : checks_.take_notes()) {
            if (noted_.insert(note).second) print_aside(fmt::format("note: the conversation has {}.", note));
        }
    }

    // Returns the prompt for its answer. A message that cannot have one is left out, with a warning.
    std::optional<std::vector<int32_t>> add_message(const std::string& text) {
        try {
            require_utf8(text, "the message");
            note_special_token(text);
            Conversation turns = turns_;
            turns.add("user", text);
            std::vector<int32_t> prompt = fitting_prompt(turns);
            if (const size_t lost = turns_.size() + 1 - turns.size(); lost > 0)
                print_aside(fmt::format(
                    "note: the context of {} tokens is full, so the model forgets the oldest {} turns.",
                    context_, lost));
            note_dropped_turns(turns);
            turns_ = turns;
            return prompt;
        } catch (const Error& error) {
            warn("{}", error.what());
            return std::nullopt;
        }
    }

    // Dropping turns makes the model read the rest again, so it frees half of the context at once.
    std::vector<int32_t> fitting_prompt(Conversation& turns) const {
        std::vector<int32_t> prompt = format_.prompt(turns);
        if (std::ssize(prompt) + std::min(options_.tokens, context_ / 4) <= context_) return prompt;
        while (std::ssize(prompt) > context_ / 2 && std::ssize(turns.messages) > first_turn_ + 1) {
            const auto oldest = turns.messages.begin() + first_turn_;
            turns.messages.erase(oldest, oldest + 2);
            prompt = format_.prompt(turns);
        }
        if (std::ssize(prompt) > context_) {
            refuse("the message makes a prompt of {} tokens, and the model's context is {}. Shorten it.",
                   prompt.size(), context_);
        }
        return prompt;
    }

    void answer(Generator& generator, const std::vector<int32_t>& prompt) {
        SampleRequest request = options_.request(answers_++, true);
        request.prompt = prompt;
        request.tokens = std::min(request.tokens, context_ + 1 - static_cast<int>(prompt.size()));
        Sample sample(request, format_.tokenizer(), context_);
        const int vocab = drawable_tokens(format_.tokenizer(), saved_.model().spec.vocab);
        std::string text;
        // In a pipe, Ctrl-C ends the program as it does any other.
        std::optional<SignalRequests> signals;
        if (lines_.is_terminal()) signals.emplace();
        const auto signal = [&] { return signals ? SignalRequests::stop_signal() : 0; };
        while (!sample.is_done() && signal() == 0) {
            KvCache& cache =
                generator.lasting_cache(static_cast<int>(sample.seen().size()), "Start a new chat.");
            const std::string piece = sample.push(
                cached_predictor(cache).next_token(sample.seen(), sample.uniform(), request.rule, vocab));
            const std::string shown =
                sample.drawn() == 1 ? without_first_space(format_.tokenizer(), piece) : piece;
            print_to(stdout, shown);
            check_standard_output();
            text += shown;
        }
        say("");
        const int received = signal();
        signals.reset();
        if (received != 0 && received != SIGINT) std::raise(received);
        turns_.add("assistant", text);
        if (!sample.is_done() || sample.has_stopped() || !request.stop_at_end) return;
        print_aside(request.tokens < options_.tokens
                        ? "note: the answer ends here, because the context is full."
                        : fmt::format("note: the answer ends here, because -g is {}.", request.tokens));
    }

    const SamplingOptions& options_;
    SavedModel saved_;
    ChatFormat format_;
    RenderingChecks checks_;
    std::set<std::string> noted_;
    int context_;
    LineEditor lines_;
    Conversation turns_;
    int first_turn_ = 0;  // that may be forgotten
    uint64_t answers_ = 0;
};

}  // namespace llmc
