// Tells a resume, or another rank, whether the questions that the run is scored on are the same.
#pragma once

#include <cstdint>

#include "llmc/checkpoint/run_identity.h"
#include "llmc/core/crc32.h"
#include "llmc/setup/train_inputs.h"

namespace llmc {

// Sets that this start goes without keep their `earlier` checksums, since they may come back.
inline QuestionChecksums question_checksums(const TrainInputs& inputs, QuestionChecksums earlier) {
    QuestionChecksums sums;
    const auto add = [&](const std::string& name, const Json& question) {
        uint32_t& sum = sums[escape_invalid_utf8(name)];
        sum = crc32_of(question.dump(), sum);
    };
    for (const ChoiceExample& one : inputs.choices) add("-h 1", {one.context, one.endings, one.label});
    for (const Benchmark& benchmark : inputs.benchmarks) {
        for (const BenchmarkQuestion& one : benchmark.questions)
            add("--choices " + benchmark.name, {one.contexts, one.endings, one.label});
    }
    sums.merge(earlier);
    return sums;
}

}  // namespace llmc
