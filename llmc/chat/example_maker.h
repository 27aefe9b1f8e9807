// Turns a conversation or a preference pair into training examples.
#pragma once

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/chat/chat_format.h"
#include "llmc/chat/records.h"
#include "llmc/chat/rendering_checks.h"
#include "llmc/data/example.h"

namespace llmc {

// What became of one record.
struct TokenizedRecord {
    std::string place;  // its file and line
    bool is_pair = false;
    std::vector<Example> examples;
    std::string fault;            // why it has none
    std::set<std::string> notes;  // what the user should know, though it is trained on

    int64_t tokens() const {
        int64_t count = 0;
        for (const Example& example : examples) count += example.length();
        return count;
    }
};

// For one thread. An answer is trained in the context in which it would be generated: after the ids of its
// own prompt. While each prompt goes on from the answer before, as with most templates, a conversation is one
// document. Where it does not, as when Qwen3's template drops earlier thinking, another document begins.
class ExampleMaker {
public:
    // Answers are ignored once their prompt is past `longest` tokens.
    ExampleMaker(ChatFormat format, LossOn loss_on, int64_t longest)
        : format_(std::move(format)), loss_on_(loss_on), longest_(longest), checks_(format_) {}

    TokenizedRecord make(const ChatRecord& record) {
        TokenizedRecord result{.is_pair = record.rejected.has_value()};
        try {
            std::vector<Document> documents = documents_of(record.conversation, record.first_answer);
            const std::string question = first_question(record.conversation);
            if (record.rejected) {
                result.examples = {
                    {pair_of(documents, documents_of(*record.rejected, record.first_answer)), question}};
            } else {
                for (Document& document : documents)
                    result.examples.push_back({{std::move(document)}, question});
            }
        } catch (const TemplateRejection& rejection) {
            result.fault = rejection.what();
        } catch (const BadRecord& fault) {
            result.fault = fault.what();
        }
        result.notes = checks_.take_notes();
        result.notes.insert(record.notes.begin(), record.notes.end());
        return result;
    }

private:
    // OpenAI's files exclude an answer by its weight.
    static bool has_no_weight(const OrderedJson& message) {
        return message["role"] == "assistant" && message.value("weight", OrderedJson()) == 0;
    }

    // A greeting that opens the conversation has no prompt.
    std::vector<size_t> answer_turns(const Conversation& conversation, size_t first) const {
        std::vector<size_t> turns;
        for (size_t turn = std::max<size_t>(first, 1); turn < conversation.size(); ++turn) {
            if (conversation.has_role(turn, "assistant") && !has_no_weight(conversation.messages[turn]))
                turns.push_back(turn);
        }
        if (turns.empty()) throw BadRecord("no assistant turn to learn from");
        if (loss_on_ == LossOn::last) return {turns.back()};
        return turns;
    }

    AnswerText checked_answer(const Conversation& conversation, size_t turn, const MarkedText& prompt) {
        AnswerText answer = find_answer(format_.chat_template(), conversation, turn, prompt);
        checks_.check_answer(conversation, turn, answer);
        return answer;
    }

    std::vector<Document> documents_of(const Conversation& conversation, size_t first_answer) {
        const std::vector<size_t> turns = answer_turns(conversation, first_answer);
        checks_.check_conversation(conversation);
        if (loss_on_ == LossOn::all) return {whole_document(conversation, turns)};
        std::vector<Document> documents;
        for (const size_t turn : turns) {
            const MarkedText prompt = format_.render(conversation, turn, true);
            AnswerText answer = checked_answer(conversation, turn, prompt);
            if (turn == turns.back()) checks_.check_prompt(conversation, turn, prompt.text);

            std::vector<int32_t> ids = encode_prompt(prompt);
            const auto first = static_cast<int32_t>(ids.size());
            if (documents.empty() || !goes_on_from(documents.back().ids, ids))
                documents.push_back({.prompt_size = first});
            const std::vector<int32_t> answer_ids = format_.encode_answer(ids, std::move(answer), cache_);
            ids.insert(ids.end(), answer_ids.begin(), answer_ids.end());
            documents.back().targets.push_back({first, static_cast<int32_t>(ids.size())});
            documents.back().ids.assign(ids.begin(), ids.end());
            if (first > longest_) break;
        }
        return documents;
    }

    // Each answer as it would be generated, and as `whole` has it.
    void check_answers(const Conversation& conversation, const std::vector<size_t>& turns,
                       std::string_view whole) {
        size_t at = 0;
        for (const size_t turn : turns) {
            const MarkedText prompt = format_.render(conversation, turn, true);
            checked_answer(conversation, turn, prompt);
            if (turn + 1 < conversation.size()) checks_.check_earlier_answer(conversation, turn, whole, at);
            if (std::ssize(encode_prompt(prompt)) > longest_) break;
        }
    }

    // The conversation as the template renders it, with every token but the first a target.
    Document whole_document(const Conversation& conversation, const std::vector<size_t>& turns) {
        const MarkedText whole = format_.render(conversation, conversation.size(), false);
        checks_.check_prompt(conversation, conversation.size(), whole.text);
        check_answers(conversation, turns, whole.text);
        if (std::ranges::any_of(conversation.messages, has_no_weight))
            checks_.note("an answer of weight 0, which --loss-on all trains on too");
        Document document{.ids = encode_prompt(whole)};
        std::vector<int32_t>& ids = document.ids;
        const std::vector<int32_t> prompt = encode_prompt(format_.render(conversation, turns.front(), true));
        document.prompt_size = std::max<int32_t>(std::ranges::mismatch(prompt, ids).in2 - ids.begin(), 1);
        int32_t first = 1;
        for (int32_t at = document.prompt_size; at < std::ssize(ids); ++at) {
            if (ids[at] == format_.end_of_turn())
                document.targets.push_back({std::exchange(first, at + 1), at + 1});
        }
        if (document.targets.empty()) ids.push_back(format_.end_of_turn());
        if (first < std::ssize(ids)) document.targets.push_back({first, static_cast<int32_t>(ids.size())});
        return document;
    }

    std::vector<int32_t> encode_prompt(const MarkedText& prompt) {
        return format_.encode_prompt(prompt, cache_);
    }

    static bool goes_on_from(const std::vector<int32_t>& start, const std::vector<int32_t>& ids) {
        return std::ranges::mismatch(start, ids).in1 == start.end();
    }

    std::vector<Document> pair_of(const std::vector<Document>& chosen,
                                  const std::vector<Document>& rejected) {
        if (chosen.size() > 1 || rejected.size() > 1)
            throw BadRecord("several answers that this template cannot join; --loss-on last takes the last");
        if (chosen[0].ids == rejected[0].ids) checks_.note("the same answer as chosen and as rejected");
        return {chosen[0], rejected[0]};
    }

    static std::string first_question(const Conversation& conversation) {
        constexpr size_t kLongestQuestion = 400;
        size_t turn = 0;
        while (turn + 1 < conversation.size() && !conversation.has_role(turn, "user")) ++turn;
        const std::string text = conversation.text_of(turn), start = text.substr(0, kLongestQuestion);
        return start.substr(0, valid_utf8_length(start)) + (text.size() > start.size() ? "..." : "");
    }

    ChatFormat format_;
    LossOn loss_on_;
    int64_t longest_;
    RenderingChecks checks_;
    WordCache cache_;
};

}  // namespace llmc
