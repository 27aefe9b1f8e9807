// Conversations as prompts for a saved model, and many prompts completed at once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "llmc/chat/messages.h"
#include "llmc/chat/open_chat_format.h"
#include "llmc/chat/record_notes.h"
#include "llmc/chat/records.h"
#include "llmc/chat/rendering_checks.h"
#include "llmc/commands/generator.h"
#include "llmc/infer/batch_sampling.h"

namespace llmc {

// `chat_template` is the flag's value. Training adds the tokens that a model lacks, but these commands
// cannot.
inline ChatFormat saved_chat_format(SavedModel& saved, const std::string& chat_template, bool parse_special) {
    const Tokenizer own = saved.tokenizer().required();
    ChatFormat format = open_chat_format(own, chat_template, parse_special);
    if (format.tokenizer().vocab_size() > own.vocab_size()) {
        refuse(
            "the chat template writes tokens that the model lacks. Fine-tune it with --chat-template first, "
            "which adds them.");
    }
    return format;
}

// Takes away the assistant's turns at the end, and returns the text of the last.
inline std::optional<std::string> take_last_answer(Conversation& turns) {
    if (turns.size() == 0 || !turns.has_role(turns.size() - 1, "assistant")) return std::nullopt;
    std::string answer = turns.text_of(turns.size() - 1);
    while (turns.size() > 0 && turns.has_role(turns.size() - 1, "assistant"))
        turns.messages.erase(turns.size() - 1);
    return answer;
}

// SentencePiece puts a space before a text's first word.
inline std::string without_first_space(const Tokenizer& tokenizer, const std::string& answer) {
    const std::optional<CharacterModel>& model = tokenizer.vocabulary().characters;
    return model && model->strips_first_space && answer.starts_with(' ') ? answer.substr(1) : answer;
}

// Turns the records of a file into prompts. A model without a chat template takes only plain text.
class PromptEncoder {
public:
    PromptEncoder(SavedModel& saved, std::string chat_template, bool parse_special)
        : saved_(saved),
          tokenizer_(saved.tokenizer().required()),
          chat_template_(std::move(chat_template)),
          parse_special_(parse_special) {}

    bool has_template() const { return !chat_template_.empty() || has_turns(); }
    bool has_used_template() const { return format_.has_value(); }
    // --chat-template changes nothing for plain text.
    bool has_turns() const { return format_ || has_chat_template(tokenizer_); }
    // Once the template is used, its end of a turn is among the end tokens.
    const Tokenizer& tokenizer() const { return format_ ? format_->tokenizer() : tokenizer_; }

    static bool is_one_question(const Conversation& turns) {
        return turns.size() == 1 && turns.has_role(0, "user") && turns.tools.is_null();
    }

    std::vector<int32_t> encode(const std::string& text, bool parse_special) {
        ++prompts_;
        if (!parse_special && tokenizer_.encoder().find_special(text) != nullptr)
            notes_.of_rendering.add(kSpecialTokenNote, fmt::format("prompt {}", prompts_));
        try {
            const std::vector<int32_t> ids = tokenizer_.encode(text, {.parse_special = parse_special});
            return ids.empty() ? std::vector{tokenizer_.start_token()} : tokenizer_.with_begin_token(ids);
        } catch (const UnknownCharacter& unknown) {
            throw BadRecord("{}", unknown.cause());
        }
    }

    std::vector<int32_t> encode(const Conversation& turns) {
        if (turns.size() == 0) throw BadRecord("it has no turn to answer");
        if (!has_template()) {
            throw BadRecord(
                "it has several turns, a \"system\" or \"tools\", and the model has no chat template (an "
                "instruct model has one, and training adds one with --chat-template)");
        }
        if (!format_)
            checks_.emplace(format_.emplace(saved_chat_format(saved_, chat_template_, parse_special_)));
        try {
            checks_->check_conversation(turns);
            const MarkedText rendered = format_->render(turns, turns.size(), true);
            checks_->check_prompt(turns, turns.size(), rendered.text);
            const std::string place = fmt::format("prompt {}", ++prompts_);
            for (const std::string& note : checks_->take_notes()) notes_.of_rendering.add(note, place);
            return format_->encode_prompt(rendered);
        } catch (const TemplateRejection& rejection) {
            std::string_view cause = rejection.what();
            if (cause.ends_with('.')) cause.remove_suffix(1);  // more follows it
            throw BadRecord("{}", cause);
        }
    }

    void note_unread_field(const std::string& name) { notes_.unread_fields.insert(name); }
    // Before the record is encoded.
    void note_reading(const ChatRecord& record) {
        for (const std::string& name : record.unread_fields) note_unread_field(name);
        if (record.rejected) note_unread_field("rejected");
        for (const std::string& note : record.notes)
            notes_.of_rendering.add(note, fmt::format("prompt {}", prompts_ + 1));
    }
    void print_notes(const std::string& file) const { notes_.report(file, print_aside); }

private:
    SavedModel& saved_;
    Tokenizer tokenizer_;
    std::string chat_template_;
    bool parse_special_;
    std::optional<ChatFormat> format_;
    std::optional<RenderingChecks> checks_;
    RecordNotes notes_;
    int64_t prompts_ = 0;
};

// The model, with a cache that suits these requests.
class BatchRun {
public:
    // Each prompt is continued `samples` times by up to `tokens`. `batch` is -b.
    BatchRun(Backend& backend, const ModelSource& source, const std::vector<std::vector<int32_t>>& prompts,
             int samples, int tokens, std::optional<int> batch) {
        const int context = source.spec.context;
        int64_t longest = 0, cut = 0;
        for (const std::vector<int32_t>& prompt : prompts) {
            longest = std::max<int64_t>(longest, std::ssize(prompt));
            cut += std::ssize(prompt) > context ? 1 : 0;
        }
        if (cut > 0)
            warn("{} of the {} prompts are longer than the model's context of {}, and lose their start.", cut,
                 prompts.size(), context);
        const int wanted = batch.value_or(backend.device().is_gpu ? kUsualOnGpu : kUsualOnCpu);
        int64_t slots = std::min<int64_t>({wanted, std::ssize(prompts) * samples, kMostSlots});
        const int capacity = static_cast<int>(std::min<int64_t>(longest + tokens, context));
        generator_.emplace(backend, source, slots * capacity, static_cast<int>(slots));
        if (!batch) slots = std::clamp<int64_t>(generator_->slots_that_fit(capacity), 1, slots);
        cache_ = &generator_->new_cache(capacity, static_cast<int>(slots),
                                        slots > 1 ? "Lower -b or -g." : "Lower -g, or shorten the prompts.");
    }

    KvCache& cache() { return *cache_; }

private:
    static constexpr int kUsualOnGpu = 64, kUsualOnCpu = 16;

    std::optional<Generator> generator_;
    KvCache* cache_;
};

}  // namespace llmc
