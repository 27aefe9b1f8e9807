// What ranks do together between steps: score the model, and answer signals.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <exception>
#include <numeric>
#include <span>
#include <vector>

#include "llmc/comm/job.h"
#include "llmc/core/signals.h"
#include "llmc/infer/benchmark.h"
#include "llmc/train/learner.h"

namespace llmc {

// Means over preference pairs.
struct PreferenceScore {
    double loss = 0;
    double margin = 0;    // the chosen answer's reward less the rejected one's
    double accuracy = 0;  // how often that is above 0
};

// A fault that reading met in the middle of a run. Null on the ranks that did not meet it.
struct BadData {
    std::exception_ptr error;
};

// Every rank makes the same calls, and gets the same answers.
class SharedWork {
public:
    SharedWork(Job& job, const Mesh& mesh) : job_(job), mesh_(mesh) {}

    // A signal to any rank counts for all.
    int stop_signal() const {
        const int own = SignalRequests::stop_signal();
        for (const std::string& signal :
             job_.gather("the check for signals", own == 0 ? "" : std::to_string(own))) {
            if (!signal.empty()) return std::stoi(signal);
        }
        return 0;
    }
    bool take_save_request() const {
        return !job_.all("the check for signals", !SignalRequests::take_save_request());
    }

    // If `read` fails on any rank, all throw BadData, so that they can still save together.
    template <class Read>
    void read_together(const char* meeting, const Read& read) const {
        std::exception_ptr error;
        try {
            read();
        } catch (const Error&) {
            error = std::current_exception();
        }
        if (!job_.all(meeting, !error)) throw BadData{error};
    }

    double validation_loss(Transformer& model, ValidationLoader& data, const BetweenBatches& between) const {
        double sum = 0;
        for_own_batches(model, data, between, [&](const TokenBatch& batch) {
            const std::vector<float> losses = model.token_losses(batch);
            sum = std::accumulate(losses.begin(), losses.end(), sum);
        });
        return sum_over_replicas(sum) / static_cast<double>(data.predictions());
    }

    PreferenceScore preference_score(Learner& learner, ValidationLoader& data,
                                     const BetweenBatches& between) const {
        PreferenceScore sum;
        for_own_batches(learner.model(), data, between, [&](const TokenBatch& batch) {
            const auto [loss, margin, right] = learner.preference_totals(batch);
            sum = {sum.loss + loss, sum.margin + margin, sum.accuracy + right};
        });
        const auto mean = [&](double own) {
            return sum_over_replicas(own) / static_cast<double>(data.loss_terms());
        };
        return {mean(sum.loss), mean(sum.margin), mean(sum.accuracy)};
    }

    int right_choices(Transformer& model, std::span<const ChoiceExample> examples, int pad_to,
                      const BetweenBatches& between) const {
        int right = 0;
        for_own_questions(model, std::ssize(examples), between, [&](Range own, const BetweenBatches& inside) {
            right += count_right_choices(model, examples.subspan(own.first, own.count), pad_to, inside);
        });
        return static_cast<int>(sum_over_replicas(right));
    }

    BenchmarkCounts benchmark_counts(Transformer& model, const Benchmark& benchmark, int pad_to,
                                     const BetweenBatches& between) const {
        BenchmarkCounts counts;
        const int64_t total = std::ssize(benchmark.questions);
        for_own_questions(model, total, between, [&](Range own, const BetweenBatches& inside) {
            counts +=
                count_answers(benchmark, own.first, answer_questions(model, benchmark, own, pad_to, inside));
        });
        const auto sum = [&](int64_t own) {
            return std::llround(sum_over_replicas(static_cast<double>(own)));
        };
        return {total, sum(counts.correct), sum(counts.correct_norm),
                sum_over_replicas(counts.log_likelihood)};
    }

private:
    // Replicas need different numbers of batches for their questions, so they meet only between rounds.
    template <class Score>
    void for_own_questions(Transformer& model, int64_t total, const BetweenBatches& between,
                           const Score& score) const {
        if (mesh_.replicas == 1) return score(Range{0, total}, between);
        const int64_t round = int64_t{256} * mesh_.replicas;
        for (int64_t first = 0; first < total; first += round) {
            between();
            const Range own = even_share(std::min(total - first, round), mesh_.replicas, mesh_.replica());
            score(Range{first + own.first, own.count}, [&] { job_.report("a batch of questions"); });
            model.finish_scoring();
        }
    }

    // Batches go to the replicas round-robin.
    template <class Score>
    void for_own_batches(Transformer& model, ValidationLoader& data, const BetweenBatches& between,
                         const Score& score) const {
        for (int64_t first = 0; first < data.batch_count(); first += mesh_.replicas) {
            between();
            const TokenBatch* batch = nullptr;
            read_together("a batch of validation", [&] {
                if (first + mesh_.replica() < data.batch_count())
                    batch = &data.batch(first + mesh_.replica());
            });
            if (batch != nullptr) score(*batch);
            model.finish_scoring();
        }
    }

    double sum_over_replicas(double own) const {
        if (mesh_.replicas == 1) return own;
        const bool is_first_of_replica = mesh_.tp_rank() == 0 && mesh_.is_first_stage();
        const std::vector<double> terms =
            job_.gather_numbers("the sum of a score", is_first_of_replica ? own : 0);
        return std::accumulate(terms.begin(), terms.end(), 0.0);
    }

    Job& job_;
    Mesh mesh_;
};

}  // namespace llmc
