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
#include "llmc/core/json_escapes.h"

namespace llmc {

// Whether `rendered` has all of `text` from `at` on, and then `at` is its end. A template may trim the text,
// write it as JSON, or replace tags such as <think>, so those parts do not count.
inline bool find_rendered(std::string_view text, std::string_view rendered, size_t& at) {
    constexpr size_t kPiece = 32;  // short, so that the time is linear
    size_t next = at;
    while (!text.empty()) {
        std::string_view piece = text.substr(0, kPiece);
        if (const size_t end = piece.find('>'); piece.starts_with('<') && end != piece.npos) {
            text.remove_prefix(end + 1);
            continue;
        }
        piece = piece.substr(0, std::min(find_escaped_byte(piece, 0), piece.find('<', 1)));
        text.remove_prefix(std::max<size_t>(piece.size(), 1));
        piece = trimmed(piece);
        next = rendered.find(piece, next);
        if (next == rendered.npos) return false;
        next += piece.size();
    }
    at = next;
    return true;
}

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

    // `prompt` is the rendering of the first `turns`. Those of the assistant may be rewritten.
    void check_prompt(const Conversation& conversation, size_t turns, std::string_view prompt) {
        constexpr size_t kSample = 16, kMostDropped = 16;
        // Each search goes on from the last, and few may fail, so the time is linear in the turns.
        size_t at = 0;
        std::set<std::string> dropped;
        for (size_t turn = 0; turn < turns && dropped.size() < kMostDropped; ++turn) {
            const std::string role = conversation.messages[turn]["role"].dump();
            if (conversation.has_role(turn, "assistant") || dropped.contains(role)) continue;
            const std::string content = conversation.text_of(turn);
            const std::string_view start = trimmed(content).substr(0, kSample);
            const bool is_switch = start.starts_with('/');  // such as SmolLM3's "/no_think"
            if (is_switch || find_rendered(start, prompt, at)) continue;
            at = 0;  // a template may move a turn
            if (find_rendered(start, prompt, at)) continue;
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

    // For --loss-on all. `whole` has an answer from `at` on, though perhaps not as it was generated.
    void check_earlier_answer(const Conversation& conversation, size_t turn, std::string_view whole,
                              size_t& at) {
        if (!renders_answer(conversation, turn, whole, at))
            note(
                "an earlier answer of which the chat template drops a part, such as its thinking, which "
                "--loss-on all then does not train");
    }

private:
    static bool renders_answer(const Conversation& conversation, size_t turn, std::string_view rendered,
                               size_t& at) {
        size_t thinking_at = at;
        return find_rendered(conversation.text_of(turn, "reasoning_content"), rendered, thinking_at) &&
               find_rendered(conversation.text_of(turn), rendered, at);
    }

    void check_answer_text(const Conversation& conversation, size_t turn, const AnswerText& answer) {
        const std::vector<ByteRange>& from_data = answer.marked.from_data;
        size_t at = answer.begin;
        if (trimmed(conversation.text_of(turn) + conversation.text_of(turn, "reasoning_content")).empty()) {
            if (conversation.messages[turn].value("tool_calls", OrderedJson::array()).empty())
                note("an empty answer");
        } else if (from_data.empty() || from_data.back().end <= answer.begin) {
            note("an answer that the chat template drops, which teaches the model to say nothing");
        } else if (!renders_answer(conversation, turn, answer.marked.text, at)) {
            note("an answer of which the chat template drops a part, such as its thinking");
        }
    }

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
