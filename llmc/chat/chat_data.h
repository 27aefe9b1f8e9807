// Tokenized conversations or pairs, before the length of a row is known.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "llmc/chat/example_maker.h"
#include "llmc/chat/tally.h"
#include "llmc/data/corpus.h"
#include "llmc/data/holdout.h"

namespace llmc {

// The example up to its last answer that fits in a row. A pair is not cut: its halves would compare unfairly.
inline std::optional<Example> cut_to_fit(Example example, int seq_len) {
    if (example.length() <= seq_len) return example;
    if (example.is_pair()) return std::nullopt;
    Document& document = example.documents[0];
    std::erase_if(document.targets, [&](const TokenSpan& span) { return span.end - 1 > seq_len; });
    if (document.targets.empty()) return std::nullopt;
    document.ids.resize(document.targets.back().end);
    return example;
}

class ChatData {
public:
    // `name` is what the user called the data. The records are all pairs or none.
    ChatData(std::string name, std::vector<TokenizedRecord> records)
        : name_(std::move(name)), records_(std::move(records)) {}

    const std::string& name() const { return name_; }
    int64_t size() const { return std::ssize(records_); }
    bool has_pairs() const { return !records_.empty() && records_[0].is_pair; }

    // Long enough for all records but a few outliers, and for several of them in a row, which packs tightly.
    int suggested_seq_len(int context) const {
        constexpr int64_t kMultiple = 256, kLongRow = 4096;
        const std::vector<int64_t> lengths = sorted_lengths();
        if (lengths.empty()) return std::min<int>(context, kMultiple);
        const int64_t most = lengths[lengths.size() * 99 / 100], median = lengths[lengths.size() / 2];
        const int64_t longest = lengths.back() <= std::max(2 * most, kLongRow / 2) ? lengths.back() : most;
        const int64_t length = std::max(longest, std::min(4 * median, kLongRow));
        return static_cast<int>(std::min<int64_t>(round_up(length, kMultiple), context));
    }

    // Removes whole records and returns them. Files are often sorted, so they are picked at random, and alike
    // for any seed. Without `asked`, a very small data set keeps all of them.
    ChatData hold_out(const std::optional<Holdout>& asked) {
        constexpr Holdout kDefault{.fraction = 0.05, .limit = 250'000};
        int64_t total = 0, held = 0;
        for (const TokenizedRecord& record : records_) total += record.tokens();
        const int64_t wanted = asked.value_or(kDefault).tokens_of(total);
        std::vector<bool> is_held(size());
        for (int64_t i = 0; i < size() && held < wanted; ++i) {
            const uint64_t index = permute(i, size(), 0);
            const int64_t tokens = records_[index].tokens();
            if (!asked && held + tokens / 2 > wanted) continue;
            is_held[index] = tokens > 0;
            held += tokens;
        }
        if (held > 0 && held == total) {
            refuse(
                "--holdout leaves nothing to train on: {} has only {} tokens in {} record(s). Hold out "
                "fewer, or give validation data with -j.",
                name_, total, size());
        }
        std::vector<TokenizedRecord> kept, taken;
        for (int64_t index = 0; index < size(); ++index)
            (is_held[index] ? taken : kept).push_back(std::move(records_[index]));
        records_ = std::move(kept);
        is_remainder_ = !taken.empty();
        ChatData held_out(name_, std::move(taken));
        held_out.is_held_out_ = true;
        return held_out;
    }

    Corpus packed(int seq_len) const {
        const std::string too_long = fmt::format("longer than -t {}", seq_len);
        std::vector<Example> examples;
        Tally cut, left_out;
        for (const TokenizedRecord& record : records_) {
            int64_t tokens = 0;
            for (const Example& whole : record.examples) {
                if (std::optional<Example> example = cut_to_fit(whole, seq_len))
                    tokens += examples.emplace_back(std::move(*example)).length();
            }
            if (tokens == 0) {
                left_out.add(record.examples.empty() ? record.fault : too_long, record.place);
            } else if (tokens < record.tokens()) {
                cut.add(too_long, record.place);
            }
        }
        if (2 * left_out.total() > size() && !is_held_out_) refuse_remainder(left_out, seq_len);
        const RecordCounts counts{.used = size() - left_out.total(),
                                  .cut = cut.total(),
                                  .left_out = left_out.total(),
                                  .causes = cut.lines("cut at a turn") + left_out.lines("left out")};
        return Corpus(PackedExamples(name_, std::move(examples), seq_len, counts));
    }

private:
    // The row that each record needs.
    std::vector<int64_t> sorted_lengths() const {
        std::vector<int64_t> lengths;
        for (const TokenizedRecord& record : records_) {
            if (!record.examples.empty())
                lengths.push_back(std::ranges::max_element(record.examples, {}, &Example::length)->length());
        }
        std::ranges::sort(lengths);
        return lengths;
    }

    [[noreturn]] void refuse_remainder(const Tally& left_out, int seq_len) const {
        const std::vector<int64_t> lengths = sorted_lengths();
        const int64_t most = lengths.empty() ? 0 : lengths[lengths.size() * 9 / 10];
        refuse("only {} of the {} record(s) in {}{} can be used:{}\n{}", size() - left_out.total(), size(),
               name_, is_remainder_ ? " that are not held out for validation" : "",
               left_out.lines("left out"),
               most > seq_len
                   ? fmt::format("Raise -t to {} if the model's context allows it, or shorten them.", most)
                   : "Correct them, or choose another --chat-template.");
    }

    std::string name_;
    std::vector<TokenizedRecord> records_;
    bool is_remainder_ = false;  // of a hold-out
    bool is_held_out_ = false;   // a small sample, which may lose many records by chance
};

}  // namespace llmc
