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
#include "llmc/core/range.h"
#include "llmc/core/token_batch.h"
#include "llmc/data/batch_ramp.h"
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
    int64_t step_sequences = 0;  // of a full step; 0 for one micro-batch on each rank
    float dropout = 0;
    ObjectiveSchedule objective;
    BatchRamp ramp;
    LengthRamp length_ramp;  // for text
    int64_t first_step = 0;  // to resume
};

// A step's sequences, and the micro-batches that they make. A round is one micro-batch on each rank.
struct StepShape {
    int64_t sequences;
    int64_t rounds;
    int micro_batch;

    StepShape(const TrainLoaderOptions& options, int64_t step)
        : sequences(options.ramp.sequences(step, options.step_sequences)),
          rounds(ceil_div(sequences, int64_t{options.ranks} * options.sequences)),
          micro_batch(sequences == options.step_sequences
                          ? options.sequences
                          : static_cast<int>(ceil_div(sequences, rounds * options.ranks))) {}
};

// Micro-batches are dealt to the ranks in turn, so a step covers the same sequences for any rank count and
// micro-batch size. Sequences past the end of a step have no targets.
class TrainLoader {
public:
    TrainLoader(Corpus data, const TrainLoaderOptions& options) : data_(std::move(data)), options_(options) {
        if (options_.step_sequences == 0)
            options_.step_sequences = int64_t{options.ranks} * options.sequences;
        check_size();
        data_.check_ids(options.vocab_size);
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
        return slots_[taken_++ % kSlots].batch;
    }

    // The index k of the first sequence in the batch that `next` returned last.
    int64_t current_sequence() const { return current().first_sequence; }
    int64_t sequences_per_epoch() const { return data_.sequences_per_epoch(options_.seq_len); }

    // What the loss of that batch's step is a mean over, on all ranks: its pairs, or else its targets.
    int64_t step_loss_terms() const {
        const Range step = current().step;
        if (!data_.has_examples()) return step.count * options_.seq_len;
        int64_t terms = 0;
        for (int64_t i = 0; i < step.count; ++i) {
            const auto [source, row] = data_.order().place_of(step.first + i);
            terms += data_.sources()[source].examples()->loss_terms_in(row, 1, options_.seed);
        }
        return terms;
    }

private:
    static constexpr int64_t kSlots = 8;

    struct Slot {
        TokenBatch batch;
        int64_t first_sequence = 0;
        Range step;  // its sequences
    };

    const Slot& current() const { return slots_[(taken_ - 1) % kSlots]; }

    void check_size() const {
        for (const Corpus& source : data_.sources()) {
            if (source.size() >= 2 && source.sequences_per_epoch(options_.seq_len) > 0) continue;
            refuse(
                "{} has {} tokens to train on, too few for one sequence of {}. Give more data, or lower -t.",
                source.name(), source.size(), options_.seq_len);
        }
    }

    template <class Change>
    void update(const Change& change) {
        const std::lock_guard lock(mutex_);
        change();
        changed_.notify_all();
    }

    void read_ahead() {
        try {
            Range sequences{options_.first_sequence, 0};
            for (int64_t step = options_.first_step;; ++step) {
                const StepShape shape(options_, step);
                sequences = {sequences.first + sequences.count, shape.sequences};
                const std::vector<int32_t> candidates = candidates_of(step, sequences);
                const int pieces = options_.length_ramp.pieces(step, options_.seq_len),
                          length = options_.seq_len / pieces;
                for (int64_t round = 0; round < shape.rounds; ++round) {
                    if (!wait_for_slot()) return;
                    const int64_t before = (round * options_.ranks + options_.rank) * shape.micro_batch,
                                  first = sequences.first + before;
                    const auto count =
                        static_cast<int>(std::clamp<int64_t>(shape.sequences - before, 0, shape.micro_batch));
                    Slot& slot = slots_[filled_ % kSlots];
                    if (slot.batch.sequences != shape.micro_batch * pieces || slot.batch.seq_len != length)
                        slot.batch = {shape.micro_batch * pieces, length};
                    slot.first_sequence = first;
                    slot.step = sequences;
                    data_.has_examples() ? read_examples(first, count, slot.batch)
                                         : read_text(first, count, slot.batch);
                    set_dropout(slot.batch, first * pieces);
                    slot.batch.candidates = candidates;
                    slot.batch.second_share = options_.objective.second_share(step);
                    update([&] { ++filled_; });
                }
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
    std::vector<int32_t> candidates_of(int64_t step, const Range& sequences) const {
        if (!options_.objective.samples(step)) return {};
        std::vector<bool> is_target(options_.vocab_size);
        std::vector<int32_t> window(options_.seq_len + size_t{1});
        for (int64_t i = 0; i < sequences.count; ++i) {
            read_window(sequences.first + i, window);
            for (const int32_t token : std::span(window).subspan(1)) is_target[token] = true;
        }
        return candidate_tokens(std::move(is_target),
                                random_key(options_.seed, RandomSite::candidates, step));
    }

    // These two give targets to the first `count` sequences. One of text fills several rows of a shorter
    // batch.
    void read_text(int64_t first_sequence, int count, TokenBatch& batch) const {
        const int64_t length = options_.seq_len;
        std::vector<int32_t> window(length + 1);
        for (int64_t i = 0; i < batch.rows() / length; ++i) {
            read_window(first_sequence + i, window);
            std::copy(window.begin(), window.end() - 1, batch.inputs.begin() + i * length);
            std::copy(window.begin() + 1, window.end(), batch.targets.begin() + i * length);
        }
        std::fill(batch.targets.begin() + count * length, batch.targets.end(), kNoTarget);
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
    std::array<Slot, kSlots> slots_;

    std::mutex mutex_;
    std::condition_variable changed_;
    int64_t filled_ = 0;
    int64_t taken_ = 0;
    bool stopping_ = false;
    std::exception_ptr error_;
    std::thread reader_;
};

}  // namespace llmc
