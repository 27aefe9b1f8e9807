// Training batches, read ahead on a thread of their own.
#pragma once

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "llmc/core/numbers.h"
#include "llmc/core/token_batch.h"
#include "llmc/data/candidate_tokens.h"
#include "llmc/data/corpus.h"
#include "llmc/data/objective_schedule.h"
#include "llmc/data/training_order.h"

namespace llmc {

struct TrainLoaderOptions {
    int sequences = 1;  // in a micro-batch
    int seq_len = 1;
    int32_t vocab_size = INT32_MAX;
    uint64_t seed = 0;
    int64_t first_sequence = 0;  // to resume: the sequences that all ranks together have trained on
    int rank = 0;                // among the data-parallel ranks
    int ranks = 1;
    int64_t step_sequences = 0;  // needed only where the ranks' micro-batches reach past the end of a step
    float dropout = 0;
    ObjectiveSchedule objective;
    int64_t first_step = 0;  // to resume
};

// Micro-batches are dealt to the ranks in turn, so a step covers the same sequences for any rank count and
// micro-batch size. Sequences past the end of a step have no targets.
class TrainLoader {
public:
    TrainLoader(Corpus data, const TrainLoaderOptions& options) : data_(std::move(data)), options_(options) {
        if (options_.step_sequences == 0) options_.step_sequences = round_sequences();
        check_size();
        data_.check_ids(options.vocab_size);
        slots_.fill(TokenBatch(options.sequences, options.seq_len));
        reader_ = std::thread([this] { read_ahead(); });
    }
    TrainLoader(const TrainLoader&) = delete;
    TrainLoader& operator=(const TrainLoader&) = delete;
    ~TrainLoader() {
        update([&] { stopping_ = true; });
        reader_.join();
    }

    // Valid until the next call. An error in the data is thrown when its batch is due.
    const TokenBatch& next() {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return filled_ > taken_ || error_; });
        if (filled_ == taken_) std::rethrow_exception(error_);
        changed_.notify_all();
        return slots_[taken_++ % kSlots];
    }

    // The index k of the first sequence in the batch that `next` returned last.
    int64_t current_sequence() const { return first_sequence_of(taken_ - 1); }
    int64_t sequences_per_epoch() const { return data_.sequences_per_epoch(options_.seq_len); }

    // What the loss of that batch's step is a mean over, on all ranks: its pairs, or else its targets.
    int64_t step_loss_terms() const {
        if (!data_.has_examples()) return options_.step_sequences * options_.seq_len;
        int64_t terms = 0;
        for (int64_t i = 0; i < options_.step_sequences; ++i) {
            const auto [source, row] = data_.order().place_of(step_start_of(taken_ - 1) + i);
            terms += data_.sources()[source].examples()->loss_terms_in(row, 1, options_.seed);
        }
        return terms;
    }

private:
    static constexpr int64_t kSlots = 8;

    void check_size() const {
        for (const Corpus& source : data_.sources()) {
            if (source.size() >= 2 && source.sequences_per_epoch(options_.seq_len) > 0) continue;
            refuse(
                "{} has {} tokens to train on, too few for one sequence of {}. Give more data, or lower -t.",
                source.name(), source.size(), options_.seq_len);
        }
    }

    // A round is one micro-batch on each rank.
    int64_t round_sequences() const { return int64_t{options_.ranks} * options_.sequences; }
    int64_t rounds_per_step() const { return ceil_div(options_.step_sequences, round_sequences()); }

    int64_t step_start_of(int64_t batch) const {
        return options_.first_sequence + batch / rounds_per_step() * options_.step_sequences;
    }

    int64_t first_sequence_of(int64_t batch) const {
        return step_start_of(batch) + batch % rounds_per_step() * round_sequences() +
               options_.rank * options_.sequences;
    }

    template <class Change>
    void update(const Change& change) {
        const std::lock_guard lock(mutex_);
        change();
        changed_.notify_all();
    }

    void read_ahead() {
        try {
            std::vector<int32_t> candidates;
            for (int64_t batch = 0; wait_for_slot(); ++batch) {
                TokenBatch& slot = slots_[batch % kSlots];
                const int64_t first = first_sequence_of(batch);
                const int64_t left = step_start_of(batch) + options_.step_sequences - first;
                const auto count = static_cast<int>(std::clamp<int64_t>(left, 0, slot.sequences));
                data_.has_examples() ? read_examples(first, count, slot) : read_text(first, count, slot);
                set_dropout(slot, first);
                const int64_t step = options_.first_step + batch / rounds_per_step();
                if (batch % rounds_per_step() == 0) candidates = candidates_of(step, step_start_of(batch));
                slot.candidates = candidates;
                slot.second_share = options_.objective.second_share(step);
                update([&] { ++filled_; });
            }
        } catch (...) {
            update([&] { error_ = std::current_exception(); });
        }
    }

    // A sequence's inputs, and one token more.
    void read_window(int64_t index, std::span<int32_t> window) const {
        const auto [source, sequence] = data_.order().place_of(index);
        const TokenData& text = *data_.sources()[source].text();
        read_around_ring(text, TrainingOrder(text.size(), options_.seq_len, options_.seed).start_of(sequence),
                         window);
    }

    // Every rank reads the whole step for them, so that they depend neither on -b nor on the rank count.
    std::vector<int32_t> candidates_of(int64_t step, int64_t first_sequence) const {
        if (!options_.objective.samples(step)) return {};
        std::vector<bool> is_target(options_.vocab_size);
        std::vector<int32_t> window(options_.seq_len + size_t{1});
        for (int64_t i = 0; i < options_.step_sequences; ++i) {
            read_window(first_sequence + i, window);
            for (const int32_t token : std::span(window).subspan(1)) is_target[token] = true;
        }
        return candidate_tokens(std::move(is_target),
                                random_key(options_.seed, RandomSite::candidates, step));
    }

    // These two give targets to the first `count` sequences of the batch.
    void read_text(int64_t first_sequence, int count, TokenBatch& batch) const {
        std::vector<int32_t> window(batch.seq_len + size_t{1});
        for (int64_t row = 0; row < batch.sequences; ++row) {
            read_window(first_sequence + row, window);
            std::copy(window.begin(), window.end() - 1, batch.inputs.begin() + row * batch.seq_len);
            std::copy(window.begin() + 1, window.end(), batch.targets.begin() + row * batch.seq_len);
        }
        std::fill(batch.targets.begin() + int64_t{count} * batch.seq_len, batch.targets.end(), kNoTarget);
        if (data_.boundary()) data_.boundary()->set_positions(batch);
    }

    void read_examples(int64_t first_sequence, int count, TokenBatch& batch) const {
        clear_packed_batch(batch);
        for (int row = 0; row < count; ++row) {
            const auto [source, sequence] = data_.order().place_of(first_sequence + row);
            data_.sources()[source].examples()->write_row(sequence, options_.seed, batch, row);
        }
    }

    // Like its tokens, a sequence's masks follow from the seed and its number.
    void set_dropout(TokenBatch& batch, int64_t first_sequence) const {
        batch.dropout = options_.dropout;
        batch.dropout_keys.resize(batch.sequences);
        for (int row = 0; row < batch.sequences; ++row) {
            batch.dropout_keys[row] =
                static_cast<int32_t>(random_key(options_.seed, RandomSite::dropout, first_sequence + row));
        }
    }

    bool wait_for_slot() {
        std::unique_lock lock(mutex_);
        changed_.wait(lock,
                      [&] { return stopping_ || filled_ - taken_ < kSlots - 1; });  // the caller holds one
        return !stopping_;
    }

    void read_around_ring(const TokenData& text, int64_t start, std::span<int32_t> ids) const {
        const int64_t before_end = std::min<int64_t>(std::ssize(ids), text.size() - start);
        text.read(start, ids.first(before_end), options_.vocab_size);
        text.read(0, ids.subspan(before_end), options_.vocab_size);
    }

    Corpus data_;
    TrainLoaderOptions options_;
    std::array<TokenBatch, kSlots> slots_;

    std::mutex mutex_;
    std::condition_variable changed_;
    int64_t filled_ = 0;
    int64_t taken_ = 0;
    bool stopping_ = false;
    std::exception_ptr error_;
    std::thread reader_;
};

}  // namespace llmc
