// The solved examples that come before a question, picked and written as lm-evaluation-harness does.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "llmc/chat/benchmark_records.h"
#include "llmc/infer/python_random.h"

namespace llmc {

class FewShot {
public:
    // `examples` must outlive it. `source` names them in a message.
    FewShot(const BenchmarkForm& form, std::span<const TextQuestion> examples, int shots, std::string source)
        : form_(form), shots_(shots), source_(std::move(source)) {
        for (const TextQuestion& example : examples) by_heading_[example.heading].push_back(&example);
    }

    // All that precedes the question's own context. The draws go on from one call to the next.
    std::string text_before(const TextQuestion& question) {
        std::string text = question.heading;
        draw(question, [&](std::string_view part) { text += part; });
        return text;
    }

    // The size of that text, with the same draws.
    size_t bytes_before(const TextQuestion& question) {
        size_t bytes = question.heading.size();
        draw(question, [&](std::string_view part) { bytes += part.size(); });
        return bytes;
    }

private:
    static constexpr uint32_t kHarnessSeed = 1234;

    template <class Take>
    void draw(const TextQuestion& question, const Take& take) {
        for (const TextQuestion* example : pick(question)) {
            take(example->contexts[example->contexts.size() > 1 ? example->label : 0]);
            // The harness adds its space to LAMBADA's word, which already has one.
            take(form_.scoring == Scoring::greedy ? "  " : " ");
            take(example->endings[example->label]);
            take("\n\n");
        }
    }

    // They have the question's heading, so MMLU's subject, and none is the question itself.
    std::vector<const TextQuestion*> pick(const TextQuestion& question) {
        const std::vector<const TextQuestion*>& pool = by_heading_[question.heading];
        std::vector<const TextQuestion*> picked;
        const auto take = [&](const TextQuestion* example) {
            if (picked.size() < shots_ && *example != question && std::ranges::count(picked, example) == 0)
                picked.push_back(example);
        };
        if (shots_ > 0 && form_.shots != BenchmarkForm::Shots::first) {
            const size_t draws = shots_ + (form_.shots == BenchmarkForm::Shots::random_with_spare ? 1 : 0);
            for (const uint32_t index : random_.sample(pool.size(), std::min(draws, pool.size())))
                take(pool[index]);
        }
        for (size_t i = 0; i < pool.size() && picked.size() < shots_; ++i) take(pool[i]);
        if (picked.size() < shots_) {
            refuse(
                "--shots {} needs more examples than the {} that {} has{}. Lower it, or name others with "
                "--shots-from.",
                shots_, picked.size(), source_, question.heading.empty() ? "" : " of one subject");
        }
        return picked;
    }

    BenchmarkForm form_;
    size_t shots_;
    std::string source_;
    std::map<std::string, std::vector<const TextQuestion*>> by_heading_;
    PythonRandom random_{kHarnessSeed};
};

}  // namespace llmc
