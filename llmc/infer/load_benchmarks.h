// From the files that a user names to benchmarks that a model can answer.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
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
#include "llmc/infer/question_limits.h"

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
    // Of `text`, only --input-format, --encoding, --skip-invalid, --tables and --parse-special count.
    BenchmarkLoader(BenchmarkOptions options, const TextOptions& text, BenchmarkModel model, Notice notice)
        : options_(std::move(options)), model_(std::move(model)), notice_(std::move(notice)) {
        text_.input_format = text.input_format;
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
        require_fit(files);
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
    struct QuestionFile {
        fs::path path;
        std::optional<BenchmarkForm> form;  // that of its first record
        std::vector<TextQuestion> questions;
        size_t bytes = 0;
    };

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
        memory_.take(measure_llmc_choices(path) * sizeof(int32_t), path);
        for (ChoiceExample& example : read_choices(path, model_.vocab)) {
            const std::string fault =
                add({{std::move(example.context)}, std::move(example.endings), {}, example.label}, benchmark);
            if (!fault.empty()) refuse_question(path, benchmark.questions.size() + 1, fault);
        }
    }

    ListedFile opened(const fs::path& path) {
        if (!pipes_.contains(path)) pipes_[path] = contents_if_piped(path);
        return {.path = path, .named = true, .piped = pipes_[path]};
    }

    void require_fit(const std::vector<ListedFile>& files) {
        std::map<fs::path, MeasuredQuestions> examples;
        size_t total = 0;
        for (const ListedFile& file : files) {
            if (holds_llmc_ids(file.path)) {
                total += measure_llmc_choices(file.path);
            } else {
                const MeasuredQuestions own =
                    measure_questions(opened(file.path), text_, options_.hellaswag, total);
                const fs::path source = examples_for(file.path);
                if (!examples.contains(source)) {
                    examples[source] = source == file.path
                                           ? own
                                           : measure_questions(opened(source), text_, options_.hellaswag, {});
                }
                total += own.bytes_with(options_.shots, examples[source], model_.context);
            }
            if (total > kMostQuestionText) refuse_large_total(file.path);
        }
    }

    QuestionFile read_text(const fs::path& path) {
        QuestionFile file{path};
        RecordNotes notes;
        const std::vector<ListedFile> listed{opened(path)};
        pipes_.erase(path);
        bool answers_are_texts = true, texts_agree = true;
        for_each_record(listed, text_, notice_, [&](const OrderedJson& record) {
            const BenchmarkForm form = file.form ? *file.form : benchmark_form_of(record, options_.hellaswag);
            const TextQuestion& question = file.questions.emplace_back(form.read(record));
            file.form = form;
            if (form.prompt_lists_choices && answers_are_texts) {
                const std::optional<bool> agrees =
                    benchmark_records::answer_text_agrees(record, question.label);
                answers_are_texts = agrees.has_value();
                texts_agree &= agrees.value_or(true);
            }
            for (const auto& [name, value] : record.items()) {
                if (!value.is_null() && !form.knows(name)) notes.unread_fields.insert(name);
                if (std::ranges::count(form.kept_fields, name) > 0 &&
                    std::ranges::any_of(value, &OrderedJson::is_number_float))
                    notes.of_rendering.add(kRewrittenNumberNote,
                                           fmt::format("question {}", file.questions.size()));
            }
            file.bytes += held_bytes(question);
            // Measuring misses the words of prompts, and lists that are written as strings.
            if (file.bytes > 2 * kMostQuestionText) refuse_large_file(path);
            memory_.take(held_bytes(question), path);
        });
        if (!file.form) refuse("{} holds no questions. Name another file.", input_name(path));
        notes.report(path.string(), notice_);
        if (answers_are_texts && !texts_agree)
            notice_(
                fmt::format("note: each \"answer\" of {} is also the text of a choice, but is read as a "
                            "choice's letter, or its number from 0.",
                            input_name(path)));
        return file;
    }

    // --shots-from names one file, or a folder or glob with a namesake of each benchmark's.
    fs::path examples_for(const fs::path& path) const {
        if (options_.shots == 0 || options_.shots_from.empty()) return path;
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
        const fs::path source = examples_for(path);
        // The examples stay from one benchmark to the next, since a pipe can be read only once.
        if (examples_.path != source) memory_.give_back(std::exchange(examples_, {}).bytes);
        const bool is_own_source = options_.shots > 0 && source == path;
        if (is_own_source && !examples_.form) examples_ = read_text(path);
        QuestionFile own = is_own_source ? QuestionFile{} : read_text(path);
        QuestionFile& file = is_own_source ? examples_ : own;
        benchmark.form = file.form->name;
        benchmark.scoring = file.form->scoring;
        // Training text has the same field.
        if (benchmark.form == "LAMBADA" && lower_case(path.string()).find("lambada") == std::string::npos)
            notice_(fmt::format("note: the records of {} have \"text\", so it is scored as LAMBADA.",
                                input_name(path)));
        if (options_.shots > 0 && !examples_.form) examples_ = read_text(source);
        if (examples_.form && examples_.form->name != benchmark.form) {
            refuse(
                "--shots-from {} holds {}'s questions, but {} holds {}'s. Name examples of the same "
                "benchmark.",
                source, examples_.form->name, path, benchmark.form);
        }
        FewShot few_shot(*file.form, examples_.questions, options_.shots, input_name(source));
        memory_.give_back(own.bytes);  // each question's ids take the place of its text
        reserve_ids(file, few_shot);
        if (!tokenizer_) tokenizer_ = model_.tokenizer();
        benchmark.questions.reserve(file.questions.size());
        size_t skipped = 0;
        for (TextQuestion& question : file.questions) {
            std::string fault;
            try {
                fault = add(encode(few_shot.text_before(question), question, benchmark.scoring), benchmark);
            } catch (const UnknownCharacter& unknown) {
                fault = unknown.cause();
            }
            // With no question left, there would be nothing to score.
            if (!fault.empty() && (!text_.skip_invalid || ++skipped == file.questions.size()))
                refuse_question(path, text_.skip_invalid ? skipped : benchmark.questions.size() + 1, fault);
            if (!is_own_source) question = {};
        }
        if (const AddedToken* token = std::exchange(special_, nullptr))
            notice_(
                fmt::format("note: {} holds the special token {}, which stays text. With --parse-special, "
                            "eval reads it as that token.",
                            input_name(path), token->text));
        if (skipped > 0)
            notice_(fmt::format("note: leaving out {} question(s) of {} whose tokens cannot be scored.",
                                skipped, input_name(path)));
    }

    [[noreturn]] static void refuse_question(const fs::path& path, size_t number, const std::string& fault) {
        refuse("{}, question {}: {}. Correct or remove it.", input_name(path), number, fault);
    }

    // `few_shot` is a copy, which draws the examples that the original will.
    void reserve_ids(const QuestionFile& file, FewShot few_shot) {
        for (size_t i = 0; i < file.questions.size(); ++i) {
            const TextQuestion& question = file.questions[i];
            const size_t before = few_shot.bytes_before(question);
            if (before + held_bytes(question) > kMostQuestionBytes) refuse_long_question(file.path, i + 1);
            memory_.take(most_id_bytes(question, before, model_.context), file.path);
        }
    }

    std::vector<int32_t> encode(std::string_view text, bool continued) {
        if (!text_.parse_special && special_ == nullptr) special_ = tokenizer_->encoder().find_special(text);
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

    // Returns why it cannot be added; empty if it was.
    std::string add(BenchmarkQuestion question, Benchmark& benchmark) {
        bool is_cut = false;
        for (size_t i = 0; i < question.endings.size(); ++i) {
            const std::vector<int32_t>& context = question.contexts[question.contexts.size() > 1 ? i : 0];
            if (std::string fault = fault_of({context, {question.endings[i]}}, model_.vocab); !fault.empty())
                return fault;
            is_cut |= std::ssize(context) + std::ssize(question.endings[i]) - 1 > model_.context;
            question.endings[i].shrink_to_fit();
        }
        for (std::vector<int32_t>& context : question.contexts) {
            const int64_t kept = std::min<int64_t>(std::ssize(context), model_.context);
            context = std::vector(context.end() - kept, context.end());
        }
        cut_ += is_cut ? 1 : 0;
        benchmark.questions.push_back(std::move(question));
        return {};
    }

    BenchmarkOptions options_;
    TextOptions text_;
    BenchmarkModel model_;
    Notice notice_;
    std::vector<ListedFile> example_files_;
    std::map<fs::path, PipeContents> pipes_;  // from measuring to parsing; null for a file on disk
    std::optional<Tokenizer> tokenizer_;
    WordCache words_{14};
    const AddedToken* special_ = nullptr;  // the first that the present file spells
    int64_t cut_ = 0;                      // questions that are longer than the context
    QuestionFile examples_;
    QuestionMemory memory_;
};

}  // namespace llmc
