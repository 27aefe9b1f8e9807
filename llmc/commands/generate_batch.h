// generate --prompts: a file of prompts or conversations becomes JSON Lines of completions, in the same
// order.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "llmc/chat/record_reader.h"
#include "llmc/commands/prompts.h"
#include "llmc/core/progress_bar.h"

namespace llmc {

struct PromptFileOptions {
    std::string path;
    std::optional<int> batch;
    TextOptions text;
    ChatOptions chat;
};

class BatchGeneration {
public:
    BatchGeneration(const SamplingOptions& options, const PromptFileOptions& file)
        : options_(options),
          file_(file),
          saved_(
              options.model,
              [&](const OpenedModel& early) { require_readable_tokenizer(early, options.model.tokenizer); }),
          encoder_(saved_, file.chat.chat_template, file.text.parse_special) {}

    void run(const Program& program) {
        for_each_record(
            file_.path, file_.text, print_aside, [&](const OrderedJson& record) { add(record); }, file_.chat);
        if (prompts_.empty()) refuse("--prompts {} holds no prompts. Name another file.", file_.path);
        print_notes();
        const std::unique_ptr<Backend> backend =
            open_inference_backend(program, options_.backend, options_.given);
        BatchRun batches(*backend, saved_.model(), prompts_, options_.samples, options_.tokens, file_.batch);

        const int64_t count = std::ssize(prompts_) * options_.samples;
        const bool has_turns = encoder_.has_turns();
        const auto request_at = [&](int64_t i) {
            SampleRequest request = options_.request(i, has_turns);
            request.prompt = prompts_[i / options_.samples];
            request.for_json = true;
            return request;
        };
        const SpeedLine speed;
        ProgressBar bar("completions", count);
        int64_t drawn = 0;
        bar.show(0);
        sample_batches(batches.cache(), encoder_.tokenizer(), count, request_at,
                       [&](int64_t i, const Completion& completion) {
                           bar.clear();
                           print(i, completion);
                           drawn += completion.tokens;
                           bar.show(i + 1);
                       });
        bar.clear();
        speed.print(drawn);
    }

private:
    struct Source {
        OrderedJson id;  // null if the record has none
        bool is_conversation = false;
    };

    static bool has_float(const OrderedJson& value) {
        return value.is_structured() ? std::ranges::any_of(value, has_float) : value.is_number_float();
    }

    void add(const OrderedJson& record) {
        Source source{record.value(kIdField, OrderedJson())};
        if (source.id == OrderedJson::object()) {  // a table's column of bytes
            source.id = {};
            encoder_.note_unread_field(kIdField);
        }
        // The parser has rounded it already.
        if (source.id.is_number_float() && std::abs(source.id.get<double>()) >= 0x1p63)
            throw BadRecord("\"id\" is a number of over 64 bits, which can be copied only as a string");
        if (has_float(source.id)) encoder_.note_reading({.notes = {kRewrittenNumberNote}});
        const bool is_text = file_.chat.prompt_field.empty() && has_field(record, file_.text.field);
        const std::string prompt = file_.chat.prompt_field.empty() ? "prompt" : file_.chat.prompt_field;
        // Without a template, "Human:" and "Assistant:" are what makes a model answer.
        const bool is_transcript = !is_text && !encoder_.has_template() && has_field(record, prompt) &&
                                   record[prompt].is_string() &&
                                   read_transcript(record[prompt].get_ref<const std::string&>()).size() > 1;
        const std::string& field = is_transcript ? prompt : file_.text.field;
        has_text_field_ |= is_text;
        if (is_text || is_transcript) {
            if (!record[field].is_string())
                throw BadRecord("\"{}\" is a JSON {}, not a string", field, record[field].type_name());
            prompts_.push_back(encoder_.encode(record[field].get<std::string>(), true));
            for (const auto& [name, value] : record.items()) {
                if (name != field && name != kIdField && !value.is_null()) encoder_.note_unread_field(name);
            }
        } else {
            if (file_.chat.prompt_field.empty() && field != TextOptions().field)
                throw BadRecord("no field \"{}\" (it has {}); --field names another", field,
                                field_names(record));
            ChatRecord read = read_prompt_record(record, file_.chat);
            has_only_text_ = false;
            has_answer_field_ |= has_field(record, file_.chat.completion_field);
            std::erase(read.unread_fields, kIdField);
            encoder_.note_reading(read);
            Conversation& turns = read.conversation;
            answered_ += take_last_answer(turns) ? 1 : 0;
            source.is_conversation = encoder_.has_template() || !PromptEncoder::is_one_question(turns);
            prompts_.push_back(source.is_conversation ? encoder_.encode(turns)
                                                      : encoder_.encode(turns.text_of(0), true));
        }
        sources_.push_back(source);
    }

    void print_notes() const {
        encoder_.print_notes(file_.path);
        UnusedFlags unused(options_.given, print_aside);
        note_unused_sampling_flags(unused, options_, saved_.model().spec.vocab);
        unused.note_if(!encoder_.has_used_template(), {"--chat-template", "--parse-special"},
                       "on plain text, which is read as --prompt is");
        unused.note_if(!file_.chat.prompt_field.empty(), {"--field"}, "with --prompt-field");
        unused.note_if(!has_text_field_, {"--field"}, "because no record has that field");
        unused.note_if(has_only_text_, {"--completion-field"}, "on plain text, which has no answer");

        unused.note_if(!has_answer_field_, {"--completion-field"}, "because no record has a value there");
        if (answered_ > 0)
            print_aside(fmt::format(
                "note: {} of the records end with an answer, which the model does not see.", answered_));
    }

    void print(int64_t i, const Completion& completion) const {
        const int64_t index = i / options_.samples;
        const Source& source = sources_[index];
        OrderedJson line{{"index", index}};
        if (options_.samples > 1) line["sample"] = i % options_.samples;
        if (!source.id.is_null()) line[kIdField] = source.id;
        line["completion"] = source.is_conversation
                                 ? without_first_space(encoder_.tokenizer(), completion.text)
                                 : completion.text;
        line["finish_reason"] = completion.has_stopped ? "stop" : "length";
        line["prompt_tokens"] = prompts_[index].size();
        line["completion_tokens"] = completion.tokens;
        say("{}", line.dump());
        check_standard_output();
    }

    const SamplingOptions& options_;
    const PromptFileOptions& file_;
    SavedModel saved_;
    PromptEncoder encoder_;
    std::vector<std::vector<int32_t>> prompts_;
    std::vector<Source> sources_;
    int64_t answered_ = 0;
    bool has_only_text_ = true;
    bool has_text_field_ = false;
    bool has_answer_field_ = false;
};

}  // namespace llmc
