// From the files that a user names to benchmarks that a model can answer.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "llmc/chat/record_notes.h"
#include "llmc/chat/record_reader.h"
#include "llmc/data/choices.h"
#include "llmc/infer/benchmark.h"
#include "llmc/infer/few_shot.h"
#include "llmc/infer/question_size.h"

namespace llmc {

struct BenchmarkOptions {
    static constexpr int kMostShots = 100;

    int shots = 0;
    std::string shots_from;  // empty: the other questions of the same file
    HellaSwagScoring hellaswag = HellaSwagScoring::llmc;
};

// What loading needs to know of the model.
struct BenchmarkModel {
    int vocab;
    int context;
    std::function<Tokenizer()> tokenizer;                 // llm.c's file needs none
    std::function<void(const fs::path&)> check_llmc_ids;  // refuses that file if its ids are not the model's
};

class BenchmarkLoader {
public:
    // Of `text`, only --encoding, --skip-invalid, --tables and --parse-special count.
    BenchmarkLoader(BenchmarkOptions options, const TextOptions& text, BenchmarkModel model, Notice notice)
        : options_(std::move(options)), model_(std::move(model)), notice_(std::move(notice)) {
        text_.encoding = text.encoding;
        text_.tables = text.tables;
        text_.skip_invalid = text.skip_invalid;
        text_.parse_special = text.parse_special;
    }

    // A benchmark for each file of a path, a folder or a glob. There is at least one, and none is empty.
    std::vector<Benchmark> load(const std::string& pattern) {
        const std::vector<ListedFile> files = list_record_files(pattern, text_, notice_);
        if (files.empty()) refuse("{} holds no file of questions. Check the path.", fs::path(pattern));
        if (options_.shots > 0 && !options_.shots_from.empty())
            example_files_ = list_record_files(options_.shots_from, text_, notice_);
        std::set<std::string> stems;
        for (const ListedFile& file : files) stems.insert(stem_of(file.path));
        std::vector<Benchmark> benchmarks;
        for (const ListedFile& file : files) {
            Benchmark& benchmark = benchmarks.emplace_back(
                Benchmark{.name = stems.size() == files.size() ? stem_of(file.path) : file.path.string(),
                          .context = model_.context});
            const int64_t cut_before = cut_;
            holds_llmc_ids(file.path) ? load_ids(file.path, benchmark) : load_text(file.path, benchmark);
            if (cut_ == cut_before) continue;
            notice_(fmt::format(
                "note: {} of the {} questions are longer than the model's context of {}, and lose their "
                "start ({}).",
                cut_ - cut_before, benchmark.questions.size(), model_.context, input_name(file.path)));
        }
        return benchmarks;
    }

private:
    // All questions are held in memory.
    static constexpr size_t kMostQuestionBytes = 16 * kMiB;
    static constexpr size_t kMostTextBytes = 256 * kMiB;  // of one file
    static constexpr size_t kMostIdBytes = 512 * kMiB;    // of all

    struct QuestionFile {
        std::optional<BenchmarkForm> form;  // that of its first record
        std::vector<TextQuestion> questions;
    };

    static size_t bytes_of(const TextQuestion& question) {
        size_t bytes = sizeof question + question.heading.size();
        for (const auto* texts : {&question.contexts, &question.endings}) {
            for (const std::string& text : *texts) bytes += kBytesOfAList + text.size();
        }
        return bytes;
    }

    static std::string stem_of(const fs::path& path) {
        const bool is_compressed = text_extension(path) != lower_extension(path);
        return (is_compressed ? path.stem() : path).stem().string();
    }

    // Refuses our other binary files by what they are.
    static bool holds_llmc_ids(const fs::path& path) {
        std::error_code ignored;
        if (!fs::is_regular_file(path, ignored)) return false;
        const MappedFile file(path);
        if (magic_of(file.bytes()) == kChoicesMagic) return true;
        if (const std::string content = describe_content(file.bytes()); content != kUnknownContent)
            refuse("{} is {}. Name a file of multiple-choice questions.", path, content);
        return false;
    }

    void load_ids(const fs::path& path, Benchmark& benchmark) {
        model_.check_llmc_ids(path);
        if (options_.shots > 0 || options_.hellaswag != HellaSwagScoring::llmc) {
            refuse("{} needs the questions as text, and {} holds ids. dev/data/benchmarks.sh gets the text.",
                   options_.shots > 0 ? "--shots" : "--hellaswag-scoring harness", path);
        }
        benchmark.form = "llm.c";
        benchmark.scoring = Scoring::mean_loss;
        for (ChoiceExample& example : read_choices(path, model_.vocab))
            add({{std::move(example.context)}, std::move(example.endings), {}, example.label}, path,
                benchmark);
    }

    [[noreturn]] static void refuse_large_file(const fs::path& path) {
        refuse("{} has over {} of questions. Use a part of it.", input_name(path),
               format_mib(kMostTextBytes));
    }

    [[noreturn]] static void refuse_long_question(const fs::path& path, size_t number) {
        refuse("{}, question {}: it has over {}, with any examples. Remove it, or lower --shots.",
               input_name(path), number, format_mib(kMostQuestionBytes));
    }

    std::optional<BenchmarkForm> form_of(std::string_view line) const {
        OrderedJson record;
        if (!parse_record(line, record).empty()) return std::nullopt;
        try {
            return benchmark_form_of(record, options_.hellaswag);
        } catch (const BadRecord&) {
            return std::nullopt;
        }
    }

    // Parsing up to a limit takes seconds, so a file is measured first. Its other faults are left to the
    // parser.
    void require_fit(const fs::path& path, bool is_asked) const {
        if (fs::file_size(path) > kMostTextBytes) refuse_large_file(path);
        refuse_plain_text(path, text_);
        std::optional<BenchmarkForm> form;
        size_t bytes = 0, questions = 0;
        bool is_readable = true;
        TextReader reader = open_records({{path, true}}, text_, ignore_notice);
        for (std::optional<TextChunk> chunk; is_readable && (chunk = reader.next());) {
            for_each_json_line(chunk->text, 1, [&](int64_t /*number*/, std::string_view line) {
                if (!form) form = form_of(line);
                is_readable &= form || text_.skip_invalid;
                if (!is_readable || !form || !line.starts_with('{')) return;
                const size_t size = question_size(line, *form);
                // With --skip-invalid it may be left out.
                if (is_asked && !text_.skip_invalid && size > kMostQuestionBytes)
                    refuse_long_question(path, questions + 1);
                ++questions;
                bytes += size;
                if (bytes > kMostTextBytes) refuse_large_file(path);
            });
        }
    }

    // The questions are either asked, or only serve as examples.
    QuestionFile read_text(const fs::path& path, bool is_asked) const {
        QuestionFile file;
        RecordNotes notes;
        std::error_code ignored;
        const bool is_file = path != kStandardInput && fs::is_regular_file(path, ignored);
        if (is_file) require_fit(path, is_asked);
        // That misses the words of prompts, and lists that are written as strings.
        const size_t most_bytes = is_file ? 2 * kMostTextBytes : kMostTextBytes;
        size_t bytes = 0;
        for_each_record(path.string(), text_, notice_, [&](const OrderedJson& record) {
            const BenchmarkForm form = file.form ? *file.form : benchmark_form_of(record, options_.hellaswag);
            const TextQuestion& question = file.questions.emplace_back(form.read(record));
            file.form = form;
            for (const auto& [name, value] : record.items()) {
                if (!value.is_null() && !form.knows(name)) notes.unread_fields.insert(name);
            }
            bytes += bytes_of(question);
            if (bytes > most_bytes) refuse_large_file(path);
        });
        if (!file.form) refuse("{} holds no questions. Name another file.", input_name(path));
        notes.report(path.string(), notice_);
        return file;
    }

    // --shots-from names one file, or a folder or glob with a namesake of each benchmark's.
    fs::path examples_for(const fs::path& path) const {
        std::vector<ListedFile> found = example_files_;
        std::erase_if(found, [&](const ListedFile& file) {
            return !file.named && stem_of(file.path) != stem_of(path);
        });
        if (found.size() != 1) {
            refuse("--shots-from {} has {} files named {}, and needs one, with the examples for {}.",
                   options_.shots_from, found.size(), stem_of(path), path);
        }
        return found[0].path;
    }

    void load_text(const fs::path& path, Benchmark& benchmark) {
        const QuestionFile file = read_text(path, true);
        benchmark.form = file.form->name;
        benchmark.scoring = file.form->scoring;
        // Training text has the same field.
        if (benchmark.form == "LAMBADA" && lower_case(path.string()).find("lambada") == std::string::npos)
            notice_(fmt::format("note: the records of {} have \"text\", so it is scored as LAMBADA.",
                                input_name(path)));
        const bool has_other_examples = options_.shots > 0 && !options_.shots_from.empty();
        const fs::path source = has_other_examples ? examples_for(path) : path;
        const QuestionFile other = has_other_examples ? read_text(source, false) : QuestionFile{};
        if (other.form && other.form->name != benchmark.form) {
            refuse(
                "--shots-from {} holds {}'s questions, but {} holds {}'s. Name examples of the same "
                "benchmark.",
                source, other.form->name, path, benchmark.form);
        }
        FewShot few_shot(*file.form, (has_other_examples ? other : file).questions, options_.shots,
                         input_name(source));
        if (!tokenizer_) tokenizer_ = model_.tokenizer();
        for (const TextQuestion& question : file.questions) {
            const std::string before = few_shot.text_before(question);
            if (before.size() + bytes_of(question) > kMostQuestionBytes)
                refuse_long_question(path, benchmark.questions.size() + 1);
            add(encode(before, question, benchmark.scoring), path, benchmark);
        }
    }

    std::vector<int32_t> encode(std::string_view text, bool continued) {
        std::vector<int32_t> ids;
        tokenizer_->encoder().encode(text, ids, words_,
                                     {.parse_special = text_.parse_special, .continued = continued});
        return continued ? ids : tokenizer_->with_begin_token(std::move(ids));
    }

    // llm.c encodes an ending by itself. The harness encodes the whole text, and takes as the ending what
    // lies past the count of the context's own tokens.
    BenchmarkQuestion encode(const std::string& before, const TextQuestion& text, Scoring scoring) {
        const bool is_apart = scoring == Scoring::mean_loss;
        BenchmarkQuestion question{.label = text.label};
        std::string context;
        for (size_t i = 0; i < text.endings.size(); ++i) {
            if (i < text.contexts.size()) {
                context = before + text.contexts[i];
                question.contexts.push_back(
                    encode(is_apart ? context : without_trailing_space(context), false));
            }
            const std::string ending = " " + text.endings[i];
            const std::vector<int32_t> whole = encode(is_apart ? "" : context + ending, false);
            const auto start = std::ssize(question.contexts.back());
            question.endings.push_back(std::ssize(whole) > start
                                           ? std::vector(whole.begin() + start, whole.end())
                                           : encode(ending, true));
            question.characters.push_back(std::ssize(text.endings[i]) -
                                          std::ranges::count_if(ending, is_utf8_continuation));
        }
        return question;
    }

    void add(BenchmarkQuestion question, const fs::path& path, Benchmark& benchmark) {
        bool is_cut = false;
        for (size_t i = 0; i < question.endings.size(); ++i) {
            const std::vector<int32_t>& context = question.contexts[question.contexts.size() > 1 ? i : 0];
            if (const std::string fault = fault_of({context, {question.endings[i]}}, model_.vocab);
                !fault.empty()) {
                refuse("{}, question {}: {}. Correct or remove it.", input_name(path),
                       benchmark.questions.size() + 1, fault);
            }
            is_cut |= std::ssize(context) + std::ssize(question.endings[i]) - 1 > model_.context;
            id_bytes_ += kBytesOfAList + question.endings[i].size() * sizeof(int32_t);
        }
        for (std::vector<int32_t>& context : question.contexts) {
            context = {context.end() - std::min<int64_t>(std::ssize(context), model_.context), context.end()};
            id_bytes_ += kBytesOfAList + context.size() * sizeof(int32_t);
        }
        if (id_bytes_ > kMostIdBytes) {
            refuse("the questions' tokens take over {} by the time {} is read. Use fewer files or --shots.",
                   format_mib(kMostIdBytes), path);
        }
        cut_ += is_cut ? 1 : 0;
        benchmark.questions.push_back(std::move(question));
    }

    BenchmarkOptions options_;
    TextOptions text_;
    BenchmarkModel model_;
    Notice notice_;
    std::vector<ListedFile> example_files_;
    std::optional<Tokenizer> tokenizer_;
    WordCache words_{14};
    int64_t cut_ = 0;  // questions that are longer than the context
    size_t id_bytes_ = 0;
};

}  // namespace llmc
