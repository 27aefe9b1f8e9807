// A chat template drops what it does not know, without a word. These checks tell the user.
#pragma once

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "llmc/chat/chat_format.h"
#include "llmc/chat/messages.h"
#include "llmc/chat/record_notes.h"

namespace llmc {

// Each note completes "N records have ...".
class RenderingChecks {
public:
    explicit RenderingChecks(ChatFormat format)
        : format_(std::move(format)), renders_tools_(format_.chat_template().uses("tools")) {}

    void note(const std::string& text) { notes_.insert(text); }
    std::set<std::string> take_notes() { return std::exchange(notes_, {}); }

    // Throws BadRecord for one that is too long to render.
    void check_conversation(const Conversation& conversation) {
        check_size(conversation);
        if (!conversation.tools.is_null() && !renders_tools_)
            note("\"tools\", which the chat template does not render");
        constexpr std::array kUsualRoles = {"system", "developer", "user", "assistant", "tool", "ipython"};
        for (size_t turn = 0; turn < conversation.size(); ++turn) {
            const OrderedJson& role = conversation.messages[turn]["role"];
            if (std::ranges::none_of(kUsualRoles, [&](const char* usual) { return role == usual; }))
                note(
                    fmt::format("a turn with the unusual role {}, which is taken as no answer", role.dump()));
            check_fields(conversation.messages[turn]);
            if (!format_.parses_special() &&
                format_.tokenizer().encoder().find_special(conversation.text_of(turn)) != nullptr)
                note(kSpecialTokenNote);
        }
    }

    // `prompt` is the rendering of the first `turns`. Those of the assistant and of tools may be rewritten.
    void check_prompt(const Conversation& conversation, size_t turns, std::string_view prompt) {
        constexpr size_t kSample = 16, kMostDropped = 16;
        // Each search goes on from the last, and few may fail, so the time is linear in the turns.
        size_t at = 0;
        std::set<std::string> dropped;
        for (size_t turn = 0; turn < turns && dropped.size() < kMostDropped; ++turn) {
            const std::string role = conversation.messages[turn]["role"].dump();
            if (conversation.has_role(turn, "assistant") || conversation.has_role(turn, "tool") ||
                dropped.contains(role))
                continue;
            const std::string content = conversation.text_of(turn);
            const std::string_view line = trimmed(content).substr(0, kSample);
            const bool is_switch = line.starts_with('/');  // such as SmolLM3's "/no_think"
            if (is_switch) continue;
            const std::string_view start = trimmed(line.substr(0, line.find('\n')));
            size_t found = prompt.find(start, at);
            if (found == prompt.npos) found = prompt.find(start);  // a template may move a turn
            if (found != prompt.npos) {
                at = found;
                continue;
            }
            dropped.insert(role);
            note(fmt::format("a turn with the role {}, which the chat template drops", role));
        }
    }

    // Throws BadRecord for an answer that would teach the model to say nothing instead of calling a tool.
    void check_answer(const Conversation& conversation, size_t turn, const AnswerText& answer) {
        const std::string_view rendered = std::string_view(answer.marked.text).substr(answer.begin);
        const OrderedJson calls = conversation.messages[turn].value("tool_calls", OrderedJson::array());
        for (const OrderedJson& call : calls) {
            const OrderedJson& function = call.contains("function") ? call["function"] : call;
            if (!function.contains("name") || !function["name"].is_string()) continue;
            if (rendered.find(function["name"].get<std::string>()) == rendered.npos)
                throw BadRecord("a tool call, which the chat template does not render");
        }
        check_answer_text(conversation, turn, answer);
    }

    void check_answer_text(const Conversation& conversation, size_t turn, const AnswerText& answer) {
        size_t bytes = 0;
        for (const char* field : {"content", "reasoning_content"})
            bytes += trimmed(conversation.text_of(turn, field)).size();
        const std::vector<ByteRange>& from_data = answer.marked.from_data;
        if (bytes == 0) {
            if (conversation.messages[turn].value("tool_calls", OrderedJson::array()).empty())
                note("an empty answer");
        } else if (from_data.empty() || from_data.back().end <= answer.begin) {
            note("an answer that the chat template drops, which teaches the model to say nothing");
        } else if (answer.marked.text.size() - answer.begin < bytes) {
            note("an answer of which the chat template drops a part, such as its thinking");
        }
    }

private:
    // It is past any context, and the template's own limit would refuse the whole file.
    static void check_size(const Conversation& conversation) {
        constexpr int64_t kMostText = 4 * kMiB;
        int64_t bytes = 0;
        for (size_t turn = 0; turn < conversation.size(); ++turn)
            bytes += std::ssize(conversation.text_of(turn));
        if (bytes > kMostText) throw BadRecord("more than {} of text", format_mib(kMostText));
    }

    // Data sets mark the answers to leave out in many ways, of which only OpenAI's weight of 0 is read.
    void check_fields(const OrderedJson& message) {
        for (const auto& [name, value] : message.items()) {
            const double weight = name == "weight" && value.is_number() ? value.get<double>() : -1;
            if (name == "role" || name == "content" || weight == 0 || weight == 1) continue;
            if (!format_.chat_template().may_read(name))
                note(fmt::format("a message with a field {:.40} that is not used", json_text(name)));
        }
    }

    ChatFormat format_;
    bool renders_tools_;
    std::set<std::string> notes_;
};

}  // namespace llmc
