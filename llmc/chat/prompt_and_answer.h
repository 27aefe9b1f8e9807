// How the turns of a record's prompt relate to those of its answers, which data sets often let overlap.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "llmc/chat/messages.h"

namespace llmc {

inline Conversation joined_turns(Conversation start, const Conversation& rest) {
    for (const OrderedJson& message : rest.messages) start.messages.push_back(message);
    return start;
}

// Whether the turns hold more than answers, and so can stand without a prompt.
inline bool has_own_prompt(const Conversation& turns) {
    return turns.size() > 1 && !turns.has_role(0, "assistant");
}

// Whether all of the prompt comes again before the last of `turns`.
inline bool repeats_prompt(const Conversation& turns, const Conversation& prompt) {
    if (turns.size() > 0 && prompt.size() > 0 && turns.has_role(0, "assistant") &&
        !prompt.has_role(0, "assistant"))
        return false;
    size_t found = 0;
    for (size_t turn = 0; turn + 1 < turns.size() && found < prompt.size(); ++turn) {
        if (turns.messages[turn]["role"] == prompt.messages[found]["role"] &&
            trimmed(turns.text_of(turn)) == trimmed(prompt.text_of(found)))
            ++found;
    }
    return found == prompt.size();
}

inline bool ends_with_answer(const Conversation& turns, const Conversation& answer) {
    return turns.size() > 1 && answer.size() == 1 && turns.has_role(turns.size() - 1, "assistant") &&
           trimmed(turns.text_of(turns.size() - 1)) == trimmed(answer.text_of(0));
}

inline bool has_empty_question(const Conversation& turns) {
    for (size_t turn = 0; turn < turns.size(); ++turn) {
        if (turns.has_role(turn, "user") && trimmed(turns.text_of(turn)).empty()) return true;
    }
    return false;
}

// Of two texts with no prompt, the words that they share are the user's turn.
inline void split_off_prompt(Conversation& chosen, Conversation& rejected) {
    if (chosen.size() != 1 || rejected.size() != 1)
        throw BadRecord("the pair has no \"prompt\", nor do both its halves begin with one");
    const std::string a = chosen.text_of(0), b = rejected.text_of(0);
    const std::string_view same(a.begin(), std::ranges::mismatch(a, b).in1);
    size_t shared = 0;
    // Chinese and Japanese have no spaces.
    for (const std::string_view end : {" ", "\n", "。", "？", "！", "："}) {
        if (const size_t at = same.rfind(end); at != same.npos) shared = std::max(shared, at + end.size());
    }
    const auto split = [&](const std::string& text) {
        Conversation turns;
        turns.add("user", std::string(trimmed(same.substr(0, shared))));
        turns.add("assistant", text.substr(shared));
        return turns;
    };
    chosen = split(a);
    rejected = split(b);
}

}  // namespace llmc
