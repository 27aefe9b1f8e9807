// Reads and tokenizes conversations on all cores. The result is the same for any thread count.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <exception>
#include <future>
#include <iterator>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "llmc/chat/chat_data.h"
#include "llmc/chat/data_kind.h"
#include "llmc/chat/record_notes.h"
#include "llmc/core/byte_progress.h"
#include "llmc/core/threads.h"

namespace llmc {

struct ChatDataOptions {
    TextOptions text;
    ChatOptions chat;
    int64_t longest = INT32_MAX;  // no row will be longer
    Notice notice = ignore_notice;
};

// Each thread takes the next chunk, and leaves its records in that chunk's place in the queue.
class ChatReader {
public:
    ChatReader(std::string pattern, ChatFormat format, ChatDataOptions options)
        : pattern_(std::move(pattern)),
          format_(std::move(format)),
          options_(std::move(options)),
          reader_(open_records(list_record_files(pattern_, options_.text, options_.notice, options_.chat),
                               options_.text, options_.notice, options_.chat)) {}

    ChatData run() {
        constexpr unsigned kUsefulThreads = 24;
        const auto cores = static_cast<int>(std::min(std::thread::hardware_concurrency(), kUsefulThreads));
        const int64_t threads = std::min<int64_t>(cores, threads_within_address_space());
        // Where no further thread can start, `async` leaves the work to this one.
        std::vector<std::future<void>> helpers;
        for (int i = 1; i < threads; ++i) helpers.push_back(std::async([this] { work(); }));
        work();
        for (std::future<void>& helper : helpers) helper.get();
        progress_.reset();

        std::vector<TokenizedRecord> records;
        for (Part& part : parts_) {
            if (part.error) std::rethrow_exception(part.error);
            std::ranges::move(part.records, std::back_inserter(records));
        }
        report(records);
        check(records);
        return {pattern_, std::move(records)};
    }

private:
    struct Part {
        std::vector<TokenizedRecord> records;
        std::set<std::string> unread_fields;
        SkippedLines skipped_lines;
        std::exception_ptr error;
    };

    void work() {
        std::optional<ExampleMaker> maker;
        for (std::unique_lock lock(mutex_); !done_;) {
            Part& part = parts_.emplace_back();
            try {
                std::optional<TextChunk> chunk = reader_.next();
                done_ = !chunk;
                if (done_) return;
                progress_->show(reader_.bytes_read());
                lock.unlock();
                if (!maker)
                    maker.emplace(format_, options_.chat.loss_on.value_or(LossOn::assistant),
                                  options_.longest);
                tokenize(*chunk, *maker, part);
            } catch (...) {
                part.error = std::current_exception();
            }
            if (!lock) lock.lock();
            if (part.error) done_ = true;
        }
    }

    void tokenize(TextChunk& chunk, ExampleMaker& maker, Part& part) const {
        for_each_record(chunk, options_.text, [&](const OrderedJson& fields, int64_t number) {
            const ChatRecord record = read_chat_record(fields, options_.chat);
            part.unread_fields.insert(record.unread_fields.begin(), record.unread_fields.end());
            try {
                part.records.emplace_back(maker.make(record)).place = chunk.place(number);
            } catch (const Error& error) {
                refuse("{}: {}", chunk.place(number), error.what());
            }
        });
        part.skipped_lines = chunk.skipped_lines;
    }

    void check(const std::vector<TokenizedRecord>& records) const {
        if (records.empty()) refuse("{} holds no conversations. Name another file.", fs::path(pattern_));
        const auto pair = std::ranges::find(records, true, &TokenizedRecord::is_pair);
        if (pair == records.end()) return;
        if (const auto other = std::ranges::find(records, false, &TokenizedRecord::is_pair);
            other != records.end()) {
            refuse("{} is a preference pair, but {} is a conversation. Train on one kind at a time.",
                   pair->place, other->place);
        }
        if (options_.chat.loss_on == LossOn::all)
            refuse("--loss-on all does not suit the pairs in {}: DPO compares answers. Leave it out.",
                   pattern_);
    }

    void report(const std::vector<TokenizedRecord>& records) const {
        const Notice& notice = options_.notice;
        reader_.report();
        if (options_.text.append_eod) notice("note: --append-eod has no effect on conversations.");
        RecordNotes notes;
        SkippedLines skipped;
        for (const Part& part : parts_) {
            notes.unread_fields.insert(part.unread_fields.begin(), part.unread_fields.end());
            skipped.add(part.skipped_lines);
        }
        skipped.report(notice);
        for (const TokenizedRecord& record : records) {
            for (const std::string& note : record.notes) notes.of_rendering.add(note, record.place);
        }
        notes.report(pattern_, notice);
    }

    std::string pattern_;
    ChatFormat format_;
    ChatDataOptions options_;

    std::mutex mutex_;
    TextReader reader_;
    std::deque<Part> parts_;  // they keep their addresses
    std::optional<ByteProgress> progress_{std::in_place, "tokenizing", 0};
    bool done_ = false;
};

inline ChatData read_chat_data(const std::string& pattern, const ChatFormat& format,
                               const ChatDataOptions& options = {}) {
    return ChatReader(pattern, format, options).run();
}

}  // namespace llmc
