// The forms in which data sets write a conversation or a preference pair.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/chat/chat_options.h"
#include "llmc/chat/messages.h"
#include "llmc/chat/prompt_and_answer.h"
#include "llmc/core/utf8.h"
#include "llmc/text/json_messages.h"

namespace llmc {

struct ChatRecord {
    Conversation conversation;             // of a pair, the chosen one
    std::optional<Conversation> rejected;  // of a pair
    size_t first_answer = 0;               // earlier turns are the prompt, whoever speaks in them
    std::vector<std::string> unread_fields;
    std::set<std::string> notes;  // each completes "N records have ..."
};

// The turns of "\n\nHuman: ...\n\nAssistant: ...", as in Anthropic's HH-RLHF. None for any other text.
inline Conversation read_transcript(std::string_view text) {
    constexpr std::string_view kUser = "\n\nHuman:", kAssistant = "\n\nAssistant:";
    Conversation turns;
    if (!text.starts_with(kUser)) return turns;
    for (bool is_user = true; !text.empty(); is_user = !is_user) {
        text.remove_prefix((is_user ? kUser : kAssistant).size());
        const std::string_view turn = text.substr(0, text.find(is_user ? kAssistant : kUser));
        turns.add(is_user ? "user" : "assistant", std::string(trimmed(turn)));
        text.remove_prefix(turn.size());
    }
    return turns;
}

class RecordParser {
public:
    RecordParser(const OrderedJson& record, const ChatOptions& options)
        : record_(record), options_(options) {}

    // Whether it has the fields of some form, whatever they hold.
    bool has_form() const {
        return is_pair() || !turns_field().empty() || (!prompt_field().empty() && !answer_field().empty());
    }

    // Either may be null.
    static bool names_prompt_and_answer(const OrderedJson& record) {
        const auto has = [&](const char* name) { return record.contains(name); };
        return std::ranges::any_of(kPromptFields, has) && std::ranges::any_of(kAnswerFields, has);
    }

    ChatRecord read(bool needs_answer) {
        if (!options_.prompt_field.empty()) require_named_field("--prompt-field", options_.prompt_field);
        if (!options_.completion_field.empty() && needs_answer)
            require_named_field("--completion-field", options_.completion_field);
        // A table's row with an empty cell has half of a form.
        if (!has_form() && needs_answer && (has_field(record_, "chosen") || has_field(record_, "rejected"))) {
            for (const char* half : {"chosen", "rejected"}) require_field(record_, half);
        }
        if (!has_form() && needs_answer && (!prompt_field().empty() || !answer_field().empty())) {
            const bool lacks_prompt = prompt_field().empty();
            throw BadRecord(
                "its {} is missing or empty (it has values for {}); if another field holds it, {} names that",
                lacks_prompt ? "prompt" : "answer", field_names(record_),
                lacks_prompt ? "--prompt-field" : "--completion-field");
        }
        if (!has_form() && !needs_answer && prompt_field().empty()) {
            throw BadRecord(
                "its \"text\", \"prompt\" or \"messages\" is missing or empty (it has {}); --field and "
                "--prompt-field name others",
                field_names(record_));
        }
        if (!has_form() && needs_answer) {
            throw BadRecord(
                "its fields ({}) are not those of a conversation, such as \"messages\"; --prompt-field and "
                "--completion-field name others",
                field_names(record_));
        }
        ChatRecord result = is_pair() ? read_pair() : read_conversation(needs_answer);
        add_system_and_tools(result.conversation);
        if (result.rejected) add_system_and_tools(*result.rejected);
        if (has_empty_question(result.conversation)) notes_.insert("an empty turn of the user");
        if (!is_pair() && !is_named("label") && record_.value("label", OrderedJson()) == false)
            notes_.insert("the label false, which marks a bad answer in KTO's data and is not heeded here");
        result.first_answer += has_added_system_ ? 1 : 0;
        for (const auto& field : record_.items()) {
            if (!read_.contains(field.key()) && !field.value().is_null())
                result.unread_fields.push_back(field.key());
        }
        result.notes = notes_;
        return result;
    }

private:
    static constexpr std::initializer_list<const char*> kPromptFields = {"prompt", "instruction"};
    static constexpr std::initializer_list<const char*> kAnswerFields = {"completion", "output"};

    void require_named_field(const char* flag, const std::string& name) const {
        if (!has_field(record_, name))
            throw BadRecord("\"{}\", which {} names, is missing or empty (it has values for {})", name, flag,
                            field_names(record_));
    }

    // Empty if the record has none of them.
    std::string first_of(std::initializer_list<const char*> names) const {
        const auto* found = std::ranges::find_if(names, [&](auto name) { return has_field(record_, name); });
        return found == names.end() ? "" : *found;
    }

    std::string turns_field() const {
        return options_.names_fields() ? "" : first_of({"messages", "conversations", "conversation"});
    }
    std::string prompt_field() const {
        if (!options_.prompt_field.empty()) return options_.prompt_field;
        if (!options_.completion_field.empty())
            return first_of({"prompt", "instruction", "messages", "conversations", "conversation"});
        return is_pair() ? first_of({"prompt", "instruction", "question", "input"}) : first_of(kPromptFields);
    }
    std::string answer_field() const {
        return options_.completion_field.empty() ? first_of(kAnswerFields) : options_.completion_field;
    }
    // Such a field loses the meaning that its name would give it.
    bool is_named(const std::string& name) const {
        return name == options_.prompt_field || name == options_.completion_field;
    }
    bool is_pair() const {
        return options_.completion_field.empty() && has_field(record_, "chosen") &&
               has_field(record_, "rejected");
    }

    const OrderedJson& take(const std::string& name) {
        const OrderedJson& value = record_.at(*read_.insert(name).first);
        if (value == OrderedJson::object())
            throw BadRecord("\"{}\" is an empty object, or in Parquet has bytes that are not UTF-8", name);
        return value;
    }
    std::string take_text(const std::string& name) {
        return has_field(record_, name) ? read_content(take(name), name, notes_) : "";
    }

    // Whether a field with a list's name is meant as one. Prose under that name is left unread.
    bool holds_json(const std::string& name) {
        if (!has_field(record_, name) || is_named(name)) return false;
        if (!record_[name].is_string()) return record_[name] != OrderedJson::object();
        const std::string_view text = trimmed(record_[name].get_ref<const std::string&>());
        if (text.empty()) take(name);
        return text.starts_with('[') || text.starts_with('{');
    }

    static void refuse_python_messages(const std::string& text, const std::string& name) {
        const auto starts = [&](const char* start) { return text.starts_with(start); };
        const auto has = [&](const char* key) { return text.find(key) != text.npos; };
        const bool is_list = starts("[{'role':") || starts("[{'content':") || starts("[{'from':") ||
                             (starts("[{'") && (has("'role': 'user'") || has("'role': 'assistant'") ||
                                                has("'from': 'gpt'") || has("'from': 'human'")));
        const bool is_one = starts("{'") && ((has("'role': '") && has("'content': ")) ||
                                             (starts("{'from': 'gpt'") && has("'value': ")));
        if (is_list || is_one)
            throw BadRecord("\"{}\" holds messages as Python prints them; write them with json.dumps", name);
    }

    Conversation read_messages(const OrderedJson& list, const std::string& name) {
        if (list.is_string()) refuse_python_messages(list.get<std::string>(), name);
        if (!list.is_array())
            throw BadRecord("\"{}\" is a JSON {}, not a list of messages", name, list.type_name());
        Conversation turns;
        for (const OrderedJson& message : list) turns.messages.push_back(read_message(message, notes_));
        return turns;
    }

    // A field that holds messages, one message, or the text of one with this role.
    Conversation take_turns(const std::string& name, const char* role) {
        const OrderedJson& value = take(name);
        // Data sets of questions list several right answers, or give one as an object with its aliases.
        const bool is_list = value.is_array() && !value.empty();
        if (is_list ? !value[0].is_object()
                    : value.is_object() && !has_field(value, "role") && !has_field(value, "from")) {
            throw BadRecord("\"{}\" is {}, and one text or messages with a \"role\" are needed", name,
                            is_list ? fmt::format("a list of {}s", value[0].type_name())
                                    : "an object with " + field_names(value));
        }
        const auto as_turns = [&](const OrderedJson& messages) {
            return read_messages(messages.is_array() ? messages : OrderedJson::array({messages}), name);
        };
        if (value.is_structured()) return as_turns(value);
        const std::string text = read_content(value, name, notes_);
        if (holds_json_messages(text))
            return as_turns(OrderedJson::parse(from_python_json(text, NonFinite::to_null)));
        if (Conversation turns = read_transcript(text); turns.size() > 1) {
            transcripts_.insert(name);
            return turns;
        }
        refuse_python_messages(text, name);
        texts_.insert(name);
        Conversation turn;
        turn.add(role, text);
        return turn;
    }

    Conversation take_prompt() {
        const std::string name = prompt_field();
        Conversation prompt = take_turns(name, "user");
        // The "Assistant:" at its end is the place of the answer.
        if (const size_t last = prompt.size() - 1;
            transcripts_.contains(name) && prompt.has_role(last, "assistant") && prompt.text_of(last).empty())
            prompt.messages.erase(last);
        // Alpaca's input is what the instruction is about.
        if (lower_case(name) == "instruction" && lower_case(answer_field()) != "input" &&
            prompt.size() == 1 && prompt.has_role(0, "user")) {
            const std::string instruction = prompt.text_of(0), input = take_text("input");
            prompt.messages[0]["content"] =
                instruction + (instruction.empty() || input.empty() ? "" : "\n\n") + input;
        }
        return holds_json("history") ? joined_turns(take_history(), prompt) : prompt;
    }

    // Earlier turns, as pairs of a question and its answer.
    Conversation take_history() {
        Conversation turns;
        for (const OrderedJson& pair : unquoted_json(take("history"))) {
            if (!pair.is_array() || pair.size() != 2)
                throw BadRecord("\"history\" is not a list of [question, answer]");
            turns.add("user", read_content(pair[0], "history", notes_));
            turns.add("assistant", read_content(pair[1], "history", notes_));
        }
        return turns;
    }

    Conversation take_messages() { return read_messages(unquoted_json(take(turns_field())), turns_field()); }

    ChatRecord read_conversation(bool needs_answer) {
        if (!turns_field().empty()) return {take_messages()};
        Conversation prompt = take_prompt();
        if (!has_field(record_, answer_field())) return {prompt};
        Conversation answer;
        try {
            answer = take_turns(answer_field(), "assistant");
        } catch (const BadRecord&) {
            if (needs_answer) throw;
            read_.erase(answer_field());  // such as a list of right answers
            return {prompt};
        }
        if (ends_with_answer(prompt, answer)) prompt.messages.erase(prompt.size() - 1);
        return {.conversation = with_prompt(prompt, answer),
                .first_answer = texts_.contains(prompt_field()) ? 0 : prompt.size()};
    }

    Conversation without_repeated_question(const Conversation& prompt, Conversation answer) {
        if (prompt.size() == 0 || answer.size() < 2 || !prompt.has_role(prompt.size() - 1, "user") ||
            !answer.has_role(0, "user"))
            return answer;
        if (trimmed(prompt.text_of(prompt.size() - 1)) == trimmed(answer.text_of(0))) {
            answer.messages.erase(0);
        } else {
            notes_.insert("an answer that begins with a second turn of the user");
        }
        return answer;
    }

    Conversation with_prompt(const Conversation& prompt, Conversation answer) {
        if (repeats_prompt(answer, prompt)) return answer;
        if (prompt.size() > 1 && prompt.has_role(0, "system")) {
            Conversation system, rest = prompt;
            system.messages.push_back(prompt.messages[0]);
            rest.messages.erase(0);
            if (repeats_prompt(answer, rest)) {
                if (!answer.has_role(0, "system")) return joined_turns(system, answer);
                notes_.insert("another system turn in the answer than in the prompt, whose own is left out");
                return answer;
            }
        }
        if (answer.size() > 0 && prompt.has_role(prompt.size() - 1, "assistant") &&
            answer.has_role(0, "assistant"))
            notes_.insert("a prompt that already ends with an answer");
        // The space after "Assistant:" is the transcript's.
        if (transcripts_.contains(prompt_field()) && answer.size() == 1)
            answer.messages[0]["content"] = std::string(trimmed(answer.text_of(0)));
        // Beside turns that open with a question, a text is that question in another form.
        const bool is_text = texts_.contains(prompt_field());
        if (!is_text || !has_own_prompt(answer) || answer.has_role(0, "tool"))
            return joined_turns(prompt, without_repeated_question(prompt, answer));
        for (const std::string& name : {prompt_field(), std::string("input"), std::string("history")}) {
            if (!is_named(name) || name == prompt_field()) read_.erase(name);
        }
        return answer;
    }

    ChatRecord read_pair() {
        Conversation chosen = take_turns("chosen", "assistant"),
                     rejected = take_turns("rejected", "assistant");
        const bool are_whole = has_own_prompt(chosen) && has_own_prompt(rejected);
        if (!prompt_field().empty() || (!are_whole && !turns_field().empty())) {
            Conversation prompt = prompt_field().empty() ? take_messages() : take_prompt();
            // The messages of a data set for fine-tuning go on to one of the answers.
            if (ends_with_answer(prompt, chosen) || ends_with_answer(prompt, rejected))
                prompt.messages.erase(prompt.size() - 1);
            chosen = with_prompt(prompt, chosen);
            rejected = with_prompt(prompt, rejected);
        } else if (!are_whole) {
            split_off_prompt(chosen, rejected);
        }
        size_t shared = 0;
        while (shared + 1 < std::min(chosen.size(), rejected.size()) &&
               chosen.messages[shared] == rejected.messages[shared])
            ++shared;
        if (shared < chosen.size() && chosen.has_role(shared, "user"))
            notes_.insert("another question before the chosen answer than before the rejected one");
        return {chosen, rejected, shared};
    }

    void add_system_and_tools(Conversation& turns) {
        if (turns.size() > 0 && !turns.has_role(0, "system")) {
            const std::string name = first_of({"system", "system_prompt"}),
                              system = is_named(name) ? "" : take_text(name);
            has_added_system_ = !system.empty();
            if (has_added_system_)
                turns.messages.insert(turns.messages.begin(),
                                      OrderedJson{{"role", "system"}, {"content", system}});
        }
        if (!holds_json("tools")) return;
        const OrderedJson tools = unquoted_json(take("tools"));
        if (!tools.is_array()) throw BadRecord("\"tools\" is a JSON {}, not a list", tools.type_name());
        if (!tools.empty()) turns.tools = tools;
        if (has_null_property(tools))
            notes_.insert("tools with null parameters, such as Parquet adds for those of other tools");
    }

    const OrderedJson& record_;
    const ChatOptions& options_;
    std::set<std::string> read_;   // the names of fields
    std::set<std::string> texts_;  // of those, each that held the plain text of one turn
    std::set<std::string> transcripts_;
    std::set<std::string> notes_;
    bool has_added_system_ = false;
};

inline ChatRecord read_chat_record(const OrderedJson& record, const ChatOptions& options) {
    return RecordParser(record, options).read(true);
}

// For generation: the answer may be missing.
inline ChatRecord read_prompt_record(const OrderedJson& record, const ChatOptions& options) {
    return RecordParser(record, options).read(false);
}

}  // namespace llmc
