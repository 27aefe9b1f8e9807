// Ranks that have read different files, or were given different flags, would hang or train on nonsense. So
// each describes what it has, a fact to a line, and compares that with rank 0's.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "llmc/comm/job.h"
#include "llmc/core/crc32.h"
#include "llmc/setup/inputs.h"
#include "llmc/setup/question_checksums.h"

namespace llmc {

// Empty if there is none.
inline std::string first_line_missing(const std::string& lines, const std::string& from) {
    std::istringstream stream(lines);
    for (std::string line; std::getline(stream, line);) {
        if (fmt::format("\n{}\n", from).find(fmt::format("\n{}\n", line)) == std::string::npos) return line;
    }
    return {};
}

inline void require_same(Job& job, const std::string& what, const std::string& lines) {
    const std::string leaders = job.from_leader("the comparison of " + what, lines);
    if (lines == leaders) return;
    const std::string theirs = first_line_missing(leaders, lines), own = first_line_missing(lines, leaders);
    refuse("the ranks differ in {}. {}{}Give all the same flags, and the same files.", what,
           theirs.empty() ? "" : fmt::format("Only rank 0 has '{}'. ", theirs),
           own.empty() ? "" : fmt::format("This one has '{}'. ", own));
}

// Of excerpts, which tell another file from this one without the time that reading it all would take.
class Digest {
public:
    static constexpr int64_t kExcerpt = 256;

    template <class T>
    void add(std::span<T> values) {
        const auto excerpt = std::as_bytes(values.first(std::min<size_t>(values.size(), kExcerpt)));
        excerpts_.append(reinterpret_cast<const char*>(excerpt.data()), excerpt.size());
    }
    std::string text() const { return fmt::format("checksum {:08x}", crc32_of(excerpts_)); }

private:
    std::string excerpts_;
};

// `digest` must outlive the result.
inline WeightSource digesting(WeightSource source, Digest& digest) {
    return [source = std::move(source), &digest](const ParameterRow& row, std::span<float> values) {
        source(row, values);
        digest.add(values);
    };
}

inline std::string describe_data(const Corpus& data, const char* purpose) {
    return fmt::format("{} tokens to {} on, with checksum {:08x}\n", data.size(), purpose, data.checksum());
}

// Paths are left out, since machines may keep the same files in different places.
inline std::string describe_run(const TrainInputs& inputs, const DeviceInfo& device,
                                const Settings& settings) {
    std::string lines;
    for (const auto& [flag, value] : settings) {
        if (!value.starts_with('/')) lines += fmt::format("{} {}\n", flag, value);
    }
    for (const Benchmark& benchmark : inputs.benchmarks)
        lines += fmt::format("{} questions of {}\n", benchmark.questions.size(), benchmark.form);
    lines += fmt::format("{}\n{}\n{}{}{} HellaSwag questions\n", describe_shape(inputs.model.spec),
                         device.precision_name(), describe_data(inputs.data.train, "train"),
                         describe_data(inputs.data.validation, "validate"), inputs.choices.size());
    for (const auto& [name, sum] : question_checksums(inputs, {}))
        lines += fmt::format("questions with checksum {:08x}\n", sum);
    return lines;
}

}  // namespace llmc
