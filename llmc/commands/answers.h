// The questions of eval --answers, and how many of them a model gets right.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/chat/record_reader.h"
#include "llmc/commands/prompts.h"
#include "llmc/core/progress_bar.h"
#include "llmc/infer/final_answer.h"

namespace llmc {

class OpenQuestions {
public:
    OpenQuestions(SavedModel& saved, const std::string& path, const TextOptions& text,
                  const ChatOptions& chat)
        : saved_(saved), encoder_(saved, chat.chat_template, text.parse_special) {
        for_each_record(
            path, text, print_aside,
            [&](const OrderedJson& record) { add(record, chat, text.parse_special); }, chat);
        if (prompts_.empty()) refuse("--answers {} holds no questions. Name another file.", path);
        encoder_.print_notes(path);
        note_texts();
        if (!encoder_.has_template())
            print_aside(R"(note: the model has no chat template, so it continues "Question: ...\nAnswer:".)");
    }

    int64_t size() const { return std::ssize(prompts_); }

    // Each answer is greedy, and has up to `tokens`.
    int64_t count_right(Backend& backend, int tokens, std::optional<int> batch) {
        BatchRun batches(backend, saved_.model(), prompts_, 1, tokens, batch);
        // The newline that stands in for an end token may be part of an answer.
        const bool stops = encoder_.has_template() || encoder_.tokenizer().has_end_token();
        const auto request_at = [&](int64_t i) {
            return SampleRequest{prompts_[i], tokens, 0, {.temperature = 0}, stops, true};
        };
        ProgressBar bar("questions", size());
        bar.show(0);
        int64_t right = 0, cut = 0;
        sample_batches(
            batches.cache(), encoder_.tokenizer(), size(), request_at,
            [&](int64_t i, const Completion& completion) {
                // Without turns, a model may go on to ask the next question itself.
                const size_t end =
                    encoder_.has_template() ? std::string::npos : completion.text.find(kQuestion);
                right +=
                    has_same_answer(std::string_view(completion.text).substr(0, end), solutions_[i]) ? 1 : 0;
                cut += completion.has_stopped || end != std::string::npos ? 0 : 1;
                bar.show(i + 1);
            });
        bar.clear();
        if (cut > 0)
            print_aside(fmt::format(
                "note: {} of the {} answers did not end within -g {}, and are scored as they stand.", cut,
                size(), tokens));
        return right;
    }

private:
    static constexpr std::string_view kQuestion = "Question:";

    // A worked solution without a mark, or a number with its unit, would lower the accuracy without a word.
    void note_texts() const {
        const auto is_list = [](const std::string& text) {
            return text.starts_with("[\"") || text.starts_with("['");
        };
        if (const auto lists = std::ranges::count_if(solutions_, is_list); lists > 0)
            warn(
                "{} of the right answers look like lists of several, and each counts as one text. Give one "
                "answer for each question.",
                lists);
        const auto is_text = [](const std::string& solution) {
            return !final_answer::as_number(final_answer::of_solution(solution));
        };
        const auto first = std::ranges::find_if(solutions_, is_text);
        if (first == solutions_.end()) return;
        print_aside(
            fmt::format("note: {} of the {} right answers are not numbers, and match only the very same text "
                        "(first: {:.60}).",
                        std::ranges::count_if(solutions_, is_text), size(),
                        json_text(std::string(final_answer::of_solution(*first)))));
    }

    static const char* first_field(const OrderedJson& record, std::initializer_list<const char*> names,
                                   const char* usual, const char* flag) {
        for (const char* name : names) {
            if (has_field(record, name)) return name;
        }
        throw BadRecord("no field \"{}\" (it has {}); {} names another", usual, field_names(record), flag);
    }

    void add(const OrderedJson& record, ChatOptions chat, bool parse_special) {
        if (!RecordParser(record, chat).has_form()) {
            if (chat.prompt_field.empty())
                chat.prompt_field =
                    first_field(record, {"prompt", "question", "instruction"}, "question", "--prompt-field");
            if (chat.completion_field.empty())
                chat.completion_field =
                    first_field(record, {"answer", "completion", "output"}, "answer", "--completion-field");
        }
        ChatRecord read = read_chat_record(record, chat);
        if (const Conversation& asked = read.conversation; !chat.names_fields() &&
                                                           has_field(record, "answer") && asked.size() > 0 &&
                                                           asked.has_role(asked.size() - 1, "user")) {
            chat.completion_field = "answer";
            read = read_chat_record(record, chat);
        }
        encoder_.note_reading(read);
        Conversation& turns = read.conversation;
        const std::string solution = take_last_answer(turns).value_or("");
        if (final_answer::of_solution(solution).empty()) throw BadRecord("it does not end with an answer");
        const bool is_plain = !encoder_.has_template() && PromptEncoder::is_one_question(turns);
        prompts_.push_back(
            is_plain
                ? encoder_.encode(fmt::format("{} {}\nAnswer:", kQuestion, turns.text_of(0)), parse_special)
                : encoder_.encode(turns));
        solutions_.push_back(solution);
    }

    SavedModel& saved_;
    PromptEncoder encoder_;
    std::vector<std::vector<int32_t>> prompts_;
    std::vector<std::string> solutions_;
};

}  // namespace llmc
