// The limits on questions, which are all held in memory. Parsing and tokenizing up to a limit take seconds,
// so files are measured first.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

#include "llmc/chat/record_reader.h"
#include "llmc/data/choices.h"
#include "llmc/infer/question_size.h"

namespace llmc {

constexpr size_t kMostQuestionBytes = 16 * kMiB;
// Of the questions of all files with their examples, and of each file of examples.
constexpr size_t kMostQuestionText = 256 * kMiB;

[[noreturn]] inline void refuse_large_file(const fs::path& path) {
    refuse("{} has over {} of questions. Use a part of it.", input_name(path), format_mib(kMostQuestionText));
}

[[noreturn]] inline void refuse_large_total(const fs::path& path) {
    refuse(
        "the questions up to those of {} have over {} in all, with any examples. Use fewer files or --shots.",
        input_name(path), format_mib(kMostQuestionText));
}

[[noreturn]] inline void refuse_long_question(const fs::path& path, size_t number) {
    refuse("{}, question {}: it has over {}, with any examples. Remove it, or lower --shots.",
           input_name(path), number, format_mib(kMostQuestionBytes));
}

struct MeasuredQuestions {
    size_t count = 0;
    size_t bytes = 0;
    size_t contexts = 0;  // of all questions, and each gets the examples
    size_t mean_example = 0;

    // A token has at least one byte, and no more tokens are kept than the model's `context`.
    size_t bytes_with(size_t shots, const MeasuredQuestions& examples, size_t context) const {
        return bytes + contexts * std::min(shots * examples.mean_example, context);
    }
};

inline std::optional<BenchmarkForm> form_of_line(std::string_view line, HellaSwagScoring hellaswag) {
    OrderedJson record;
    if (!parse_record(line, record).empty()) return std::nullopt;
    try {
        return benchmark_form_of(record, hellaswag);
    } catch (const BadRecord&) {
        return std::nullopt;
    }
}

// A pipe is measured too, so it is kept in memory until it has been parsed.
inline PipeContents contents_if_piped(const fs::path& path) {
    if (std::error_code ignored; path != kStandardInput && fs::is_regular_file(path, ignored)) return nullptr;
    PipeContents contents = read_pipe(path, kMostQuestionText);
    if (!contents) refuse_large_file(path);
    return contents;
}

// Of a file whose questions are asked after `earlier` bytes of others; unset if they only serve as examples.
// Faults other than size are left to the parser.
inline MeasuredQuestions measure_questions(const ListedFile& file, const TextOptions& text,
                                           HellaSwagScoring hellaswag, std::optional<size_t> earlier) {
    const fs::path& path = file.path;
    if (!file.piped && fs::file_size(path) > kMostQuestionText) refuse_large_file(path);
    refuse_plain_text(path, text);
    std::optional<BenchmarkForm> form;
    MeasuredQuestions measured;
    size_t as_examples = 0;
    bool is_readable = true;
    TextReader reader = open_records({file}, text, ignore_notice);
    for (std::optional<TextChunk> chunk; is_readable && (chunk = reader.next());) {
        for_each_json_line(chunk->text, 1, [&](int64_t /*number*/, std::string_view line) {
            if (!form) form = form_of_line(line, hellaswag);
            is_readable &= form || text.skip_invalid;
            if (!is_readable || !form || !line.starts_with('{')) return;
            const QuestionSize size = question_size(line, *form);
            // With --skip-invalid it may be left out.
            if (earlier && !text.skip_invalid && size.held > kMostQuestionBytes)
                refuse_long_question(path, measured.count + 1);
            ++measured.count;
            measured.bytes += size.held;
            as_examples += size.as_example;
            if (measured.bytes > kMostQuestionText) refuse_large_file(path);
            if (earlier.value_or(0) + measured.bytes > kMostQuestionText) refuse_large_total(path);
        });
    }
    if (measured.count == 0) return measured;
    measured.contexts = measured.count * std::ranges::count(form->kept_fields, form->kept_fields[0]);
    measured.mean_example = as_examples / measured.count;
    return measured;
}

// Of llm.c's file, where an id counts as a byte of text. Damage is left to its reader.
inline size_t measure_llmc_choices(const fs::path& path) {
    constexpr size_t kSizeAt = 2, kEndingsAt = 8, kStartBytes = 10;
    const MappedFile file(path);
    size_t bytes = 0;
    for (size_t at = sizeof(DataHeader); at + kStartBytes <= file.bytes().size();) {
        const size_t size = value_at<uint16_t>(file.bytes(), at + kSizeAt);
        const size_t endings = value_at<uint16_t>(file.bytes(), at + kEndingsAt);
        if (size < kStartBytes + 4 * endings) break;
        bytes += sizeof(TextQuestion) + (1 + endings) * kBytesOfAList + size / 2;
        if (bytes > kMostQuestionText) refuse_large_file(path);
        at += size;
    }
    return bytes;
}

// Counts again what is parsed, for what measuring misses: lists that are written as strings, and
// examples far from the mean. It has room for the limit's text as ids, and for one file of it as text.
class QuestionMemory {
public:
    void take(size_t bytes, const fs::path& path) {
        bytes_ += bytes;
        if (bytes_ > (sizeof(int32_t) + 1) * kMostQuestionText) refuse_large_total(path);
    }
    void give_back(size_t bytes) { bytes_ -= bytes; }

private:
    size_t bytes_ = 0;
};

}  // namespace llmc
