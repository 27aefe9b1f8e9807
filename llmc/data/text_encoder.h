// Tokenizes a stream of text on all cores. The ids come out in order, and are the same for any thread count.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <new>
#include <optional>
#include <set>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "llmc/core/byte_progress.h"
#include "llmc/core/threads.h"
#include "llmc/data/token_sink.h"
#include "llmc/text/text_reader.h"
#include "llmc/tokenizer/tokenizer.h"

namespace llmc {

struct TextTotals {
    int64_t bytes = 0;  // of text, after decompression
    int64_t documents = 0;
    int64_t tokens = 0;
    SkippedLines skipped_lines;
    std::vector<int64_t> file_tokens;  // for each file of the list
};

// The tokens that stand around each document.
struct DocumentDelimiters {
    std::vector<int32_t> before;
    std::vector<int32_t> after;

    bool operator==(const DocumentDelimiters&) const = default;
};

inline DocumentDelimiters document_delimiters(const Tokenizer& tokenizer, const TextOptions& options) {
    const int32_t end = tokenizer.end_token();
    DocumentDelimiters tokens{tokenizer.vocabulary().prefix(), tokenizer.vocabulary().suffix};
    // With no token of the post-processor's but the end token, that one alone separates documents.
    if (tokens.after.empty() && (tokens.before.empty() || tokens.before == std::vector{end})) {
        if (options.append_eod || !tokenizer.has_end_token()) return {.after = {end}};
        return {.before = {end}};
    }
    if (tokens.after.empty() || tokens.after.back() != end) tokens.after.push_back(end);
    return tokens;
}

// Each thread reads a batch of chunks, encodes it, waits for its turn and writes it. So memory holds one
// batch for each thread at most, and the first error in the input is the one reported.
class TextEncoder {
public:
    TextEncoder(const std::vector<ListedFile>& files, const TextOptions& options, Tokenizer tokenizer,
                TokenSink& sink, const Notice& notice)
        : reader_(files, options, tokenizer, notice),
          options_(options),
          tokenizer_(std::move(tokenizer)),
          sink_(sink),
          notice_(notice),
          delimiters_(document_delimiters(tokenizer_, options)),
          progress_("tokenizing", stored_bytes(files)),
          totals_{.file_tokens = std::vector<int64_t>(files.size())} {}

    // `threads` is 0 for one on each core.
    TextTotals run(int threads) {
        constexpr unsigned kUsefulThreads = 24;  // reading and writing in order cannot feed more
        if (threads == 0)
            threads = static_cast<int>(std::min(std::thread::hardware_concurrency(), kUsefulThreads));
        try {
            work_on(usable_threads(threads, "--threads"));
        } catch (const std::bad_alloc&) {
            fail(
                "this machine's memory has run out while tokenizing. Run `tokenize` with fewer --threads, or "
                "shorten the longest lines.");
        }
        reader_.report();
        if (options_.append_eod && delimiters_ == document_delimiters(tokenizer_, {}))
            notice_(
                "note: --append-eod has no effect, because this tokenizer's end token always follows a "
                "document.");
        for (const std::string& line : {special_notice_, long_word_notice_}) {
            if (!line.empty()) notice_(line);
        }
        return totals_;
    }

private:
    // No batch is read while the others hold this much text, so very long lines are taken one at a time.
    static constexpr size_t kMostBytesInFlight = 32 * kMiB;

    struct DocumentEnd {
        size_t place;  // in the batch's ids
        size_t file;
    };

    struct Batch {
        int64_t turn = 0;
        int64_t bytes_read = 0;
        size_t bytes = 0;  // of its chunks
        std::vector<TextChunk> chunks;
        std::vector<int32_t> ids;
        std::vector<DocumentEnd> document_ends;
        std::string special_notice;  // about the first special token that stayed text
        std::exception_ptr error;
    };

    // 0 if a pipe is among the files.
    static int64_t stored_bytes(const std::vector<ListedFile>& files) {
        uintmax_t total = 0;
        std::error_code error;
        for (size_t i = 0; i < files.size() && !error; ++i) total += fs::file_size(files[i].path, error);
        return error ? 0 : static_cast<int64_t>(total);
    }

    template <class Action>
    static void keep_error(std::exception_ptr& error, const Action& action) {
        try {
            action();
        } catch (...) {
            error = std::current_exception();
        }
    }

    void work_on(int threads) {
        std::exception_ptr not_started;
        {
            std::vector<JoiningThread> helpers;
            keep_error(not_started, [&] {
                for (int i = 1; i < threads; ++i) helpers.emplace_back([this] { work(); });
            });
            if (not_started) done_ = true;
            work();
        }
        if (not_started || error_) std::rethrow_exception(not_started ? not_started : error_);
    }

    void work() {
        std::optional<WordCache> cache;
        for (Batch batch; read(batch); release(batch)) {
            keep_error(batch.error, [&] { encode(batch, cache ? *cache : cache.emplace()); });
            const std::unique_lock lock = wait_for_turn(batch);
            if (!error_) error_ = batch.error;
            if (!error_) keep_error(error_, [&] { write(batch); });
            if (error_) done_ = true;
            ++written_;
            turn_changed_.notify_all();
        }
    }

    void release(Batch& batch) {
        const size_t bytes = std::exchange(batch.bytes, 0);
        batch.chunks.clear();
        if (bytes > 4 * LineReader::kBlockBytes) batch = Batch();  // frees the ids too
        bytes_in_flight_ -= bytes;
        bytes_in_flight_.notify_all();
    }

    bool read(Batch& batch) {
        const std::lock_guard lock(read_mutex_);
        for (size_t held = bytes_in_flight_; held >= kMostBytesInFlight; held = bytes_in_flight_)
            bytes_in_flight_.wait(held);
        if (done_) return false;
        batch.turn = started_++;
        keep_error(batch.error, [&] {
            // Small files are taken together, so that all batches take about as long.
            while (batch.bytes < LineReader::kBlockBytes * 3 / 4) {
                std::optional<TextChunk> chunk = reader_.next();
                if (!chunk) {
                    done_ = true;
                    break;
                }
                batch.bytes += sizeof(TextChunk) + chunk->cells.size() * sizeof(TextCell);
                batch.bytes += batch.chunks.emplace_back(std::move(*chunk)).text.size();
            }
        });
        bytes_in_flight_ += batch.bytes;
        if (batch.error) done_ = true;
        batch.bytes_read = reader_.bytes_read();
        return true;
    }

    void encode(Batch& batch, WordCache& cache) {
        for (TextChunk& chunk : batch.chunks) {
            bool continued = !chunk.json_lines && !chunk.starts_file;
            for_each_document(chunk, options_, [&](std::string_view text, bool ends_document) {
                encode_text(text, std::exchange(continued, false), chunk, batch, cache);
                if (ends_document) batch.document_ends.push_back({batch.ids.size(), chunk.file});
                if (options_.parse_special || !batch.special_notice.empty()) return;
                if (const AddedToken* token = tokenizer_.encoder().find_special(text)) {
                    batch.special_notice = fmt::format(
                        "note: {} holds the special token {}, which stays text. That is right if the text "
                        "only mentions it; if it is meant as that token, add --parse-special.",
                        input_name(chunk.path), token->text);
                }
            });
        }
    }

    // A very long document of JSON Lines is encoded and written in parts, which bounds its ids' memory.
    void encode_text(std::string_view text, bool continued, TextChunk& chunk, Batch& batch,
                     WordCache& cache) {
        while (text.size() > TextReader::kLongestWord) {
            const std::string_view start = text.substr(0, TextReader::kLongestWord);
            const size_t cut = tokenizer_.encoder().last_safe_cut(start, options_.parse_special);
            chunk.cut_in_word |= cut == 0;
            const std::string_view part = start.substr(0, cut > 0 ? cut : valid_utf8_length(start));
            encode_text(part, std::exchange(continued, true), chunk, batch, cache);
            text.remove_prefix(part.size());
            const std::unique_lock lock = wait_for_turn(batch);
            if (error_) return;
            write_ids(batch);
        }
        try {
            tokenizer_.encoder().encode(text, batch.ids, cache, {options_.parse_special, continued});
        } catch (const Error& error) {
            refuse("{}: {}", input_name(chunk.path), error.what());
        }
    }

    std::unique_lock<std::mutex> wait_for_turn(const Batch& batch) {
        std::unique_lock lock(write_mutex_);
        turn_changed_.wait(lock, [&] { return written_ == batch.turn; });
        return lock;
    }

    // Takes them out of the batch.
    void write_ids(Batch& batch) {
        const std::span ids(batch.ids);
        size_t start = 0;
        for (const auto& [end, file] : batch.document_ends) {
            continue_document(ids.subspan(start, end - start));
            end_document();
            totals_.file_tokens[file] += totals_.tokens - std::exchange(counted_tokens_, totals_.tokens);
            start = end;
        }
        continue_document(ids.subspan(start));
        batch.ids.clear();
        batch.document_ends.clear();
    }

    void write(Batch& batch) {
        write_ids(batch);
        for (const TextChunk& chunk : batch.chunks) {
            totals_.bytes += std::ssize(chunk.text);
            totals_.skipped_lines.add(chunk.skipped_lines);
            if (chunk.cut_in_word && long_word_notice_.empty()) {
                long_word_notice_ =
                    fmt::format("note: {} has {} with no boundary between words, and was cut there.",
                                input_name(chunk.path), format_mib(TextReader::kLongestWord));
            }
        }
        if (special_notice_.empty()) special_notice_ = batch.special_notice;
        progress_.show(batch.bytes_read);
    }

    void continue_document(std::span<const int32_t> ids) {
        if (ids.empty()) return;
        // A text that spells its own beginning token gets no second one.
        const bool has_begun =
            ids[0] == tokenizer_.vocabulary().begin_token && ids[0] != tokenizer_.end_token();
        if (last_id_ == kNoToken && !has_begun) emit(delimiters_.before);
        emit(ids);
    }

    // An empty document leaves no trace. Where the newline stands in for the end token, one is enough.
    void end_document() {
        if (last_id_ == kNoToken) return;
        if (tokenizer_.has_end_token() || delimiters_.after != std::vector{last_id_}) emit(delimiters_.after);
        sink_.end_document();
        ++totals_.documents;
        last_id_ = kNoToken;
    }

    void emit(std::span<const int32_t> ids) {
        if (ids.empty()) return;
        sink_.write(ids);
        totals_.tokens += std::ssize(ids);
        last_id_ = ids.back();
    }

    std::mutex read_mutex_;
    TextReader reader_;
    int64_t started_ = 0;
    std::atomic<bool> done_ = false;
    std::atomic<size_t> bytes_in_flight_ = 0;

    TextOptions options_;
    Tokenizer tokenizer_;

    std::mutex write_mutex_;
    std::condition_variable turn_changed_;
    TokenSink& sink_;
    Notice notice_;
    DocumentDelimiters delimiters_;
    ByteProgress progress_;
    int64_t written_ = 0;
    int32_t last_id_ = kNoToken;  // of the open document
    TextTotals totals_;
    int64_t counted_tokens_ = 0;  // in its `file_tokens`
    std::string special_notice_;
    std::string long_word_notice_;
    std::exception_ptr error_;
};

// The char tokenizer of all the characters in `files`.
inline Tokenizer char_tokenizer(const std::vector<ListedFile>& files, const TextOptions& options = {}) {
    std::vector<bool> seen(0x110000);
    std::set<char32_t> characters;
    for (const ListedFile& file : files) {
        if (std::error_code ignored; fs::is_regular_file(file.path, ignored)) continue;
        refuse(
            "--tokenizer char reads the text twice, which a pipe does not allow. Save it to a file first.");
    }
    TextReader reader(files, options, byte_tokenizer(), ignore_notice);
    while (std::optional<TextChunk> chunk = reader.next()) {
        for_each_document(*chunk, options, [&](std::string_view text, bool /*ends_document*/) {
            for_each_character(text, [&](char32_t code) {
                if (!seen[code]) characters.insert(code);
                seen[code] = true;
            });
        });
    }
    return char_tokenizer(std::move(characters));
}

}  // namespace llmc
