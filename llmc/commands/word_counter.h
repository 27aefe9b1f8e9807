// Counts the words of text files on all cores. The counts are the same for any number of threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "llmc/core/byte_progress.h"
#include "llmc/core/threads.h"
#include "llmc/text/text_reader.h"
#include "llmc/tokenizer/word_counts.h"

namespace llmc {

struct CountedText {
    std::vector<WordCounts> tables;  // no word is in two
    int64_t bytes = 0;               // of the words, with their repeats
    SkippedLines skipped_lines;
};

// Threads read chunks in turn and count them in a small table each, which they empty into the shared ones.
class WordCounter {
public:
    // `tokenizer` has the split rule and the special tokens. Reading stops after the chunk that reaches
    // `max_bytes`.
    WordCounter(const std::vector<ListedFile>& files, const TextOptions& options, const Tokenizer& tokenizer,
                int64_t max_bytes, const Notice& notice)
        : options_(options),
          rule_(tokenizer.vocabulary().rule),
          max_bytes_(max_bytes),
          notice_(notice),
          reader_(files, options, tokenizer, notice) {
        for (const AddedToken& token : tokenizer.vocabulary().added) special_.add(token);
    }

    // `threads` is 0 for one on each core.
    CountedText run(int threads) {
        if (threads == 0) threads = static_cast<int>(std::thread::hardware_concurrency());
        threads = usable_threads(threads, "--threads");
        {
            std::vector<JoiningThread> helpers;
            for (int i = 1; i < threads; ++i) helpers.emplace_back([this] { work(); });
            work();
        }
        if (error_) std::rethrow_exception(error_);
        reader_.report();
        for (const std::string& line : {special_notice_, left_unread_.value_or("")}) {
            if (!line.empty()) notice_(line);
        }
        return std::move(result_);
    }

private:
    static constexpr size_t kTables = 64;

    void work() {
        constexpr size_t kMostLocalWords = 1 << 17, kMostLocalBytes = 4 * kMiB;
        int64_t turn = 0;
        try {
            WordCounts words;
            while (std::optional<TextChunk> chunk = read(turn)) {
                count(*chunk, turn, words);
                if (words.size() > kMostLocalWords || words.bytes() > kMostLocalBytes)
                    add_to_result(std::exchange(words, {}));
            }
            add_to_result(words);
        } catch (...) {
            const std::lock_guard lock(read_mutex_);
            keep_error(turn);
        }
    }

    // The first fault in the input is the one reported. The caller holds `read_mutex_`.
    void keep_error(int64_t turn) {
        if (error_ && error_turn_ < turn) return;
        error_ = std::current_exception();
        error_turn_ = turn;
    }

    std::optional<TextChunk> read(int64_t& turn) {
        const std::lock_guard lock(read_mutex_);
        if (error_ || left_unread_) return std::nullopt;
        turn = turns_++;
        try {
            std::optional<TextChunk> chunk = reader_.next();
            if (!chunk) return std::nullopt;
            if (bytes_read_ >= max_bytes_) {
                left_unread_ = fmt::format("note: --max-bytes leaves out {}{} and any input after it.",
                                           chunk->starts_file ? "" : "the rest of ", input_name(chunk->path));
                return std::nullopt;
            }
            bytes_read_ += std::ssize(chunk->text);
            if (bytes_read_ / 2 > max_bytes_)
                left_unread_ = fmt::format(
                    "note: --max-bytes is rounded up to {}, the end of a block, and leaves out any input "
                    "after that.",
                    bytes_read_);
            progress_.show(bytes_read_);
            return chunk;
        } catch (...) {
            keep_error(turn);  // before another thread goes on with the broken reader
            return std::nullopt;
        }
    }

    void count(TextChunk& chunk, int64_t turn, WordCounts& words) {
        int64_t bytes = 0;
        const AddedToken* left_as_text = nullptr;
        std::vector<int32_t> special_ids;
        for_each_document(chunk, options_, [&](std::string_view document, bool /*ends_document*/) {
            if (size_t at = 0; !options_.parse_special && left_as_text == nullptr)
                left_as_text = special_.find(document, at);
            special_.split(document, options_.parse_special, {}, special_ids, [&](std::string_view text) {
                const WordSplitter splitter(text, rule_);
                for (size_t start = 0, end = 0; start < text.size(); start = end) {
                    end = splitter.word_end(start);
                    words.add(text.substr(start, end - start));
                }
                bytes += std::ssize(text);
            });
        });
        const std::lock_guard lock(totals_mutex_);
        result_.bytes += bytes;
        result_.skipped_lines.add(chunk.skipped_lines);
        if (left_as_text == nullptr || turn > special_turn_) return;
        special_turn_ = turn;
        special_notice_ = fmt::format(
            "note: {} holds the special token {}, which is learned from as text. --parse-special leaves it "
            "out.",
            input_name(chunk.path), left_as_text->text);
    }

    // Each table has a lock of its own, so that threads can do this side by side.
    void add_to_result(const WordCounts& words) {
        std::vector<std::vector<std::pair<std::string_view, int64_t>>> by_table(kTables);
        words.for_each([&](std::string_view word, int64_t count) {
            // The tables use the hash's lower half.
            by_table[(std::hash<std::string_view>()(word) >> 32) % kTables].emplace_back(word, count);
        });
        for (size_t table = 0; table < kTables; ++table) {
            const std::lock_guard lock(table_mutexes_[table]);
            for (const auto& [word, count] : by_table[table]) result_.tables[table].add(word, count);
        }
    }

    TextOptions options_;
    SplitRule rule_;
    int64_t max_bytes_;
    Notice notice_;
    AddedTokenMatcher special_;

    std::mutex read_mutex_;
    TextReader reader_;
    ByteProgress progress_{"counting words", 0};
    int64_t turns_ = 0;
    int64_t bytes_read_ = 0;
    std::optional<std::string> left_unread_;  // the notice, once reading has stopped early
    std::exception_ptr error_;
    int64_t error_turn_ = 0;

    std::mutex totals_mutex_;
    std::vector<std::mutex> table_mutexes_{kTables};
    CountedText result_{std::vector<WordCounts>(kTables)};
    std::string special_notice_;
    int64_t special_turn_ = INT64_MAX;
};

}  // namespace llmc
