// A model's chat template together with its tokenizer: the ids of a prompt, and of an answer to it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/chat/answer_text.h"
#include "llmc/chat/chat_template.h"
#include "llmc/chat/conversation.h"
#include "llmc/chat/messages.h"
#include "llmc/tokenizer/tokenizer.h"

namespace llmc {

// Training, evaluation and generation all take their ids from here, so they agree. Copies are cheap, and any
// number of threads may use one. What renders a conversation may throw TemplateRejection.
class ChatFormat {
public:
    // Unless `parse_special` is set, only the template writes special tokens: in a message they stay text.
    ChatFormat(ChatTemplate chat_template, Tokenizer tokenizer, bool parse_special)
        : template_(std::move(chat_template)),
          tokenizer_(std::move(tokenizer)),
          parse_special_(parse_special) {
        template_.set_time(kFixedDate);
        end_of_turn_ = find_end_of_turn();
        if (tokenizer_.ends_sample(end_of_turn_)) return;
        Vocabulary vocabulary = tokenizer_.vocabulary();
        std::vector<int32_t>& ends = vocabulary.usage.other_end_tokens;
        ends.insert(ends.begin(), end_of_turn_);
        tokenizer_ = Tokenizer(std::move(vocabulary));
    }

    const ChatTemplate& chat_template() const { return template_; }
    const Tokenizer& tokenizer() const { return tokenizer_; }  // its end tokens include `end_of_turn`
    int32_t end_of_turn() const { return end_of_turn_; }
    bool parses_special() const { return parse_special_; }

    bool uses_time() const { return template_.uses_time(); }
    void set_time(std::time_t time) { template_.set_time(time); }

    // All that the model sees before it answers. The template writes any beginning token, so none is added.
    std::vector<int32_t> prompt(const Conversation& conversation) const {
        return encode_prompt(render(conversation, conversation.size(), true));
    }

    // A model cannot go on from nothing.
    std::vector<int32_t> encode_prompt(const MarkedText& prompt, WordCache& cache) const {
        std::vector<int32_t> ids = encode(prompt, 0, cache);
        if (ids.empty()) throw BadRecord("the template renders nothing before the answer");
        return ids;
    }

    std::vector<int32_t> encode_prompt(const MarkedText& prompt) const {
        WordCache cache(kSmallCache);
        return encode_prompt(prompt, cache);
    }

    // The first `turns` of the conversation.
    MarkedText render(const Conversation& conversation, size_t turns, bool add_generation_prompt) const {
        return template_.render_marked(conversation.messages, conversation.tools, add_generation_prompt,
                                       turns);
    }

    // The ids of the text from `begin` on.
    std::vector<int32_t> encode(const MarkedText& marked, size_t begin, WordCache& cache) const {
        EncodeOptions options{.parse_special = true, .continued = begin > 0};
        if (!parse_special_) {
            options.stays_text = [&](std::string_view token) {
                const size_t at = token.data() - marked.text.data();
                const auto next = std::ranges::upper_bound(marked.from_data, at, {}, &ByteRange::end);
                return next != marked.from_data.end() && next->begin < at + token.size();
            };
        }
        std::vector<int32_t> ids;
        tokenizer_.encoder().encode(std::string_view(marked.text).substr(begin), ids, cache, options);
        return ids;
    }

    // What the model is to generate after the ids `prompt`: up to and including the token at which it stops.
    std::vector<int32_t> encode_answer(const std::vector<int32_t>& prompt, AnswerText answer,
                                       WordCache& cache) const {
        std::vector<int32_t> ids = encode_after(prompt, answer, cache);
        if (const auto last = std::find(ids.rbegin(), ids.rend(), end_of_turn_); last != ids.rend())
            return {ids.begin(), last.base()};
        // A tool call may have an end token of its own.
        const auto stop = std::ranges::find_if(ids, [&](int32_t id) { return is_end_token(id); });
        if (stop != ids.end()) return {ids.begin(), stop + 1};
        // The template writes none, and without one the model would never learn to stop.
        std::string& text = answer.marked.text;
        text.resize(std::max(answer.begin, text.find_last_not_of(" \n") + 1));
        ids = encode_after(prompt, answer, cache);
        ids.push_back(end_of_turn_);
        return ids;
    }

private:
    // Some templates print the date. Were it today's, a run could not resume tomorrow to the same bits.
    static constexpr std::time_t kFixedDate = 1721995200;  // 26 July 2024, Llama 3's own default
    static constexpr int kSmallCache = 4;

    bool is_end_token(int32_t id) const { return tokenizer_.is_special(id) && tokenizer_.ends_sample(id); }

    // The ids that the answer has in the whole text, which may begin with a space that the tokenizer adds.
    // But a token that would merge the prompt's end with the answer's start could never be generated.
    std::vector<int32_t> encode_after(const std::vector<int32_t>& prompt, const AnswerText& answer,
                                      WordCache& cache) const {
        const std::vector<int32_t> whole = encode(answer.marked, 0, cache);
        const auto [in_prompt, in_whole] = std::ranges::mismatch(prompt, whole);
        if (in_prompt == prompt.end()) return {in_whole, whole.end()};
        return encode(answer.marked, answer.begin, cache);
    }

    // The special tokens that follow an answer in a conversation of so many turns, up to the next one's text.
    std::vector<int32_t> tokens_after_answer(size_t turns) const {
        Conversation probe;
        probe.add("user", "Hello");
        probe.add("assistant", std::string(kPlaceholder));
        probe.add("user", "Goodbye");
        try {
            MarkedText marked = render(probe, turns, false);
            const size_t answer = marked.text.find(kPlaceholder);
            if (answer == std::string::npos) return {};
            marked.text = marked.text.substr(0, marked.text.find("Goodbye", answer));
            WordCache cache(kSmallCache);
            std::vector<int32_t> ids = encode(marked, answer + kPlaceholder.size(), cache);
            std::erase_if(ids, [&](int32_t id) { return !tokenizer_.is_special(id); });
            return ids;
        } catch (const TemplateRejection&) {
            return {};  // it needs more, such as a system turn
        }
    }

    // Of the tokens that follow every answer, one at which the model stops, or else the first. Phi-3 ends
    // the whole conversation with a further token, and Command R has another before its end of turn.
    int32_t find_end_of_turn() const {
        const std::vector<int32_t> at_end = tokens_after_answer(2), inside = tokens_after_answer(3);
        const auto shared = std::ranges::mismatch(at_end, inside).in1;
        const auto stop = std::find_if(at_end.begin(), shared, [&](int32_t id) { return is_end_token(id); });
        if (stop != shared) return *stop;
        return at_end.empty() ? tokenizer_.end_token() : at_end.front();
    }

    ChatTemplate template_;
    Tokenizer tokenizer_;
    bool parse_special_;
    int32_t end_of_turn_ = kNoToken;
};

}  // namespace llmc
