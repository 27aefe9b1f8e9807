// The eval command: a saved model's loss on text or conversations, and its answers to questions.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "llmc/chat/chat_reader.h"
#include "llmc/chat/chat_summary.h"
#include "llmc/commands/answers.h"
#include "llmc/core/progress_bar.h"
#include "llmc/data/open_data.h"
#include "llmc/infer/frozen_model.h"
#include "llmc/infer/load_benchmarks.h"
#include "llmc/infer/text_score.h"
#include "llmc/setup/plan.h"
#include "llmc/setup/saved_model.h"

namespace llmc {

struct EvalOptions {
    SavedModelOptions model;
    BackendOptions backend;
    std::set<std::string> given;         // the flags of the command line, by their long names
    std::string data, choices, answers;  // any may be empty
    TextOptions text;
    ChatOptions chat;
    BenchmarkOptions benchmarks;
    bool mask_documents = false;
    std::optional<int64_t> limit;  // in tokens
    std::optional<int> seq_len;
    std::optional<int> batch;
    int answer_tokens = 512;
    bool json = false;
    bool per_question = false;
};

class Evaluation {
public:
    explicit Evaluation(const EvalOptions& options)
        : options_(options), saved_(options.model, [this](const OpenedModel& early) {
              require_within_context(options_.seq_len, early.spec);
          }) {}

    void run(const Program& program) {
        require_within_context(options_.seq_len, saved_.model().spec);
        const bool has_conversations =
            !options_.data.empty() &&
            holds_conversations(options_.data, options_.text, options_.chat, print_aside);
        note_unused_flags(has_conversations);
        if (!options_.data.empty() && !has_conversations && !options_.seq_len) note_shorter_training();
        const std::unique_ptr<Backend> backend =
            open_inference_backend(program, options_.backend, options_.given);
        std::optional<ValidationLoader> data;
        if (!options_.data.empty())
            data = has_conversations ? open_conversations() : open_text(padding_multiple(*backend));
        const std::vector<Benchmark> benchmarks = open_benchmarks();
        std::optional<OpenQuestions> unanswered;
        if (!options_.answers.empty())
            unanswered.emplace(saved_, options_.answers, options_for_questions(), options_.chat);

        if (data || !benchmarks.empty()) score_without_generating(*backend, data, benchmarks);
        if (unanswered && is_finite_)
            put_accuracy(unanswered->count_right(*backend, options_.answer_tokens, options_.batch),
                         unanswered->size());
        if (options_.json) say("{}", results_.dump());
        if (!is_finite_)
            fail(
                "the model's loss is not finite, so it is damaged or has diverged. Use an earlier "
                "checkpoint.");
    }

private:
    static constexpr int kUsualBatch = 4;

    // --input-format is for -j, if that is given.
    TextOptions options_for_questions() const {
        TextOptions text = options_.text;
        if (!options_.data.empty()) text.input_format = InputFormat::automatic;
        return text;
    }

    void note_shorter_training() const {
        const fs::path file = saved_.unmerged().origin.name;
        const std::optional<int64_t> step = checkpoint_step(file.filename());
        const std::optional<int64_t> trained =
            step ? recorded_number(file.parent_path(), *step, "--seq-len") : std::nullopt;
        if (!trained || *trained >= row_length()) return;
        print_aside(
            fmt::format("note: rows have {0} tokens here, and the run trained with -t {1}. Give -t {1} to "
                        "compare with its validation.",
                        row_length(), *trained));
    }

    void note_unused_flags(bool has_conversations) const {
        UnusedFlags unused(options_.given, print_aside);
        unused.note_if(options_.answers.empty(), {"-g --sample-tokens"}, "without --answers");
        unused.note_if(options_.data.empty(), {"--val-tokens", "--mask-documents", "--loss-on"},
                       "without -j");
        unused.note_if(options_.data.empty(), {"-t --seq-len"}, "on the scores without -j");
        unused.note_if(has_conversations && options_.text.field == TextOptions().field, {"--field"},
                       "on conversations");
        if (has_conversations && !options_.answers.empty() && options_.chat.names_fields())
            print_aside(
                "note: --prompt-field and --completion-field are for both -j and --answers. If only one has "
                "those fields, run eval once for each.");
        unused.note_if(options_.choices.empty(),
                       {"--shots", "--shots-from", "--hellaswag-scoring", "--per-question"},
                       "without --choices");
        unused.note_if(options_.benchmarks.shots == 0, {"--shots-from"}, "without --shots");
        unused.note_if(!options_.json, {"--per-question"}, "without --json");
        unused.note_if(has_conversations, {"--mask-documents"},
                       "on conversations, which never see each other");
        unused.note_if(!has_conversations, {"--loss-on"}, "on plain text");
        unused.note_if(!has_conversations && options_.answers.empty(),
                       {"--prompt-field", "--completion-field", "--chat-template"},
                       "without conversations or --answers");
        unused.note_if(options_.data.empty(), {"--split", "--field", "--append-eod"}, "without -j");
        unused.note_if(options_.data.empty() && options_.answers.empty(), {"--keep-cr"}, "without -j");
    }

    void score_without_generating(Backend& backend, std::optional<ValidationLoader>& data,
                                  std::span<const Benchmark> benchmarks) {
        // Short questions have no use for a context that may be very long.
        constexpr int kUsualLength = 1024;
        const int64_t longest = longest_question(benchmarks);
        const int length =
            static_cast<int>(std::min<int64_t>(row_length(), round_up(longest + 1, kUsualLength)));
        const int64_t rows =
            std::max(data ? data->batch(0).rows() : int64_t{batch_for(length)} * length, longest);
        require_memory(
            backend, FrozenModel::bytes(backend, saved_.model(), rows),
            rows > longest
                ? "Lower -b or -t."
                : fmt::format("The longest question has {} tokens: leave it out, or lower --shots.",
                              longest));
        FrozenModel frozen(backend, saved_.model(), rows);
        if (data) score(frozen.model(), *data);
        if (!data) is_finite_ = gives_finite_logits(frozen.model());
        for (const Benchmark& benchmark : benchmarks)
            answer(frozen.model(), benchmark, padding_multiple(backend));
    }

    int row_length() const { return options_.seq_len.value_or(saved_.model().spec.context); }
    int batch_for(int seq_len) const {
        return static_cast<int>(
            std::min<int64_t>(options_.batch.value_or(kUsualBatch), kMaxBatchTokens / seq_len));
    }

    // For data that fills `rows` rows.
    ValidationLoader loader(const Corpus& data, int seq_len, int64_t rows) const {
        return {data,
                {static_cast<int>(std::min<int64_t>(batch_for(row_length()), rows)), seq_len,
                 saved_.model().spec.vocab, options_.limit.value_or(-1)}};
    }

    // Without -t, rows are only as long as the longest conversation needs.
    ValidationLoader open_conversations() {
        constexpr int kRowMultiple = 256;
        const ChatFormat format =
            saved_chat_format(saved_, options_.chat.chat_template, options_.text.parse_special);
        const ChatData records =
            read_chat_data(options_.data, format, {options_.text, options_.chat, row_length(), print_aside});
        Corpus data = records.packed(row_length());
        if (!options_.seq_len) {
            const int64_t longest =
                std::ranges::max_element(examples_of(data), {}, &Example::length)->length();
            data = records.packed(
                static_cast<int>(std::min<int64_t>(round_up(longest, kRowMultiple), row_length())));
        }
        print_aside(describe_examples(data));
        return loader(data, data.examples()->seq_len(), data.examples()->rows());
    }

    static bool gives_finite_logits(Transformer& model) {
        return all_finite(model.logits(TokenBatch(1, 1), 0, 1));
    }

    auto tokenizer_on_demand() {
        return [this] { return saved_.tokenizer().required(); };
    }

    // Shrinks the batch to a short text, which would otherwise be padded to a context that may be very long.
    ValidationLoader open_text(int pad_to) {
        const TokenData data = open_token_data(options_.data, {.tokenizer = tokenizer_on_demand(),
                                                               .role = DataRole::validation,
                                                               .text = options_.text,
                                                               .masks_documents = options_.mask_documents,
                                                               .notice = print_aside});
        saved_.tokenizer().agree_with(data);
        if (data.size() < 2)
            refuse("-j {} has too few tokens to predict one. Name a longer text.", options_.data);
        const int64_t tokens = std::min(data.size(), options_.limit.value_or(data.size()));
        const int seq_len = static_cast<int>(std::min<int64_t>(row_length(), round_up(tokens, pad_to)));
        std::optional<DocumentBoundary> boundary;
        if (options_.mask_documents)
            boundary = document_boundary(saved_.tokenizer().required(), options_.text, {data});
        return loader({data, boundary}, seq_len, ceil_div(tokens, seq_len));
    }

    std::vector<Benchmark> open_benchmarks() {
        if (options_.choices.empty()) return {};
        const ModelSpec& spec = saved_.model().spec;
        const auto check_ids = [&](const fs::path& path) {
            check_choices_suit(path, saved_.tokenizer().known(), spec.vocab);
        };
        std::vector<Benchmark> benchmarks =
            BenchmarkLoader(options_.benchmarks, options_for_questions(),
                            {spec.vocab, spec.context, tokenizer_on_demand(), check_ids}, print_aside)
                .load(options_.choices);
        const auto has = [&](std::string_view form) {
            return std::ranges::count(benchmarks, form, &Benchmark::form) > 0;
        };
        UnusedFlags unused(options_.given, print_aside);
        unused.note_if(!has("HellaSwag"), {"--hellaswag-scoring"}, "without HellaSwag's questions as text");
        unused.note_if(has("llm.c") && options_.data.empty(),
                       {"--input-format", "--encoding", "--skip-invalid", "--parse-special"},
                       "on llm.c's file");
        if (has("HellaSwag") && !names_one_file() && !options_.given.contains("--hellaswag-scoring")) {
            print_aside(
                "note: HellaSwag is scored as in llm.c. --hellaswag-scoring harness gives "
                "lm-evaluation-harness's figures.");
        }
        return benchmarks;
    }

    // The form of the results follows from the command, not from how many files a glob matches.
    bool names_one_file() const {
        std::error_code ignored;
        return options_.choices == kStandardInput ||
               (fs::exists(options_.choices, ignored) && !fs::is_directory(options_.choices, ignored));
    }

    void score(Transformer& model, ValidationLoader& text) {
        const std::optional<Tokenizer> tokenizer = saved_.tokenizer_if_any("bits per byte are left out");
        ProgressBar bar("batches", text.batch_count());
        const TextScore score = score_text(model, text, tokenizer, [&](int64_t done) { bar.show(done); });
        bar.clear();
        is_finite_ = std::isfinite(score.loss);
        put("loss", score.loss);
        put("perplexity", std::exp(score.loss));
        if (score.bits_per_byte) put("bits_per_byte", *score.bits_per_byte);
        put("tokens", score.tokens);
        if (score.pairs == 0) return;
        put("pairs", score.pairs);
        put("preference_accuracy", static_cast<double>(score.preferred) / static_cast<double>(score.pairs));
    }

    void answer(Transformer& model, const Benchmark& benchmark, int pad_to) {
        constexpr int64_t kPiece = 256;
        const int64_t total = std::ssize(benchmark.questions);
        ProgressBar bar("questions", total);
        std::vector<BenchmarkAnswer> answers;
        for (int64_t done = 0; done < total; done += kPiece) {
            bar.show(done);
            std::ranges::move(
                answer_questions(model, benchmark, {done, std::min(kPiece, total - done)}, pad_to),
                std::back_inserter(answers));
        }
        bar.clear();
        const bool is_alone = names_one_file();
        Json& results = is_alone ? results_ : results_["benchmarks"][escape_invalid_utf8(benchmark.name)];
        const OrderedJson figures = benchmark_results(benchmark, count_answers(benchmark, 0, answers));
        for (const auto& figure : figures.items()) {
            results[figure.key()] = figure.value();
            print((is_alone ? "" : benchmark.name + "/") + figure.key(), results[figure.key()]);
        }
        if (options_.per_question) results["questions"] = list_answers(benchmark, answers);
    }

    static Json list_answers(const Benchmark& benchmark, std::span<const BenchmarkAnswer> answers) {
        Json list = Json::array();
        for (const BenchmarkAnswer& answer : answers) {
            Json entry = {{"log_likelihoods", answer.log_likelihoods}, {"correct", answer.correct}};
            if (benchmark.scoring != Scoring::greedy) entry["answer"] = answer.choice;
            if (benchmark.scoring == Scoring::likelihood) entry["correct_norm"] = answer.correct_norm;
            list.push_back(std::move(entry));
        }
        return list;
    }

    void put_accuracy(int64_t correct, int64_t total) {
        put("correct", correct);
        put("total", total);
        put("accuracy", static_cast<double>(correct) / static_cast<double>(total));
    }

    void put(const char* name, const Json& value) {
        results_[name] = value;
        print(name, value);
    }

    void print(const std::string& name, const Json& value) const {
        if (!options_.json)
            say("{} {}", name,
                value.is_number_float() ? fmt::format("{:f}", value.get<double>()) : value.dump());
    }

    const EvalOptions& options_;
    SavedModel saved_;
    Json results_;
    bool is_finite_ = true;
};

inline void run_eval(const Program& program, const EvalOptions& options) {
    if (hub_repository(options.model.name) && !options.data.empty()) refuse_missing_data(options.data);
    Evaluation(options).run(program);
}

}  // namespace llmc
