// The benchmarks' records as the Hugging Face Hub has them, and the prompts that lm-evaluation-harness makes
// of them.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/chat/messages.h"
#include "llmc/jinja/unicode.h"
#include "llmc/text/table_columns.h"

namespace llmc {

// How a question is judged.
enum class Scoring : uint8_t {
    likelihood,  // the ending with the highest log-likelihood is the answer
    mean_loss,   // llm.c's: the one with the lowest mean loss of its tokens
    greedy,      // there is one ending, and each of its tokens must be the likeliest
};

// Each ending follows its context after a space.
struct TextQuestion {
    std::vector<std::string> contexts;  // one for all endings, or one for each
    std::vector<std::string> endings;
    int label = 0;
    std::string heading;  // comes before the few-shot examples

    bool operator==(const TextQuestion&) const = default;
};

struct BenchmarkForm {
    std::string_view name;
    std::array<const char*, 2> fields;           // by which its records are recognised
    std::vector<std::string_view> other_fields;  // that the published data has, whether or not they are read
    std::vector<std::string_view> kept_fields;   // whose texts a question holds, once for each copy
    TextQuestion (*read)(const OrderedJson& record);
    Scoring scoring = Scoring::likelihood;
    // How the harness picks few-shot examples: the first ones, or at random, for some tasks with one to
    // spare.
    enum class Shots : uint8_t { first, random, random_with_spare } shots = Shots::random_with_spare;
    bool prompt_lists_choices = false;

    bool knows(std::string_view field) const {
        return field == fields[0] || field == fields[1] || field == kIdField || field == "idx" ||
               std::ranges::count(other_fields, field) > 0;
    }
};

// These two follow Python's rstrip and strip.
inline std::string_view without_trailing_space(std::string_view text) {
    return text.substr(0, text.size() - jinja::trailing_bytes(text, jinja::is_space));
}
inline std::string without_outer_space(std::string_view text) {
    return std::string(without_trailing_space(text.substr(jinja::leading_bytes(text, jinja::is_space))));
}

namespace benchmark_records {

inline const OrderedJson& field(const OrderedJson& record, const char* name) {
    require_field(record, name);
    return record[name];
}

inline std::string text(const OrderedJson& record, const char* name) {
    return read_content(field(record, name), name);
}

inline std::vector<std::string> texts(const OrderedJson& record, const char* name) {
    const OrderedJson list = unquoted_json(field(record, name));
    if (!list.is_array() || list.empty()) throw BadRecord("\"{}\" is not a JSON list of strings", name);
    std::vector<std::string> result;
    for (const OrderedJson& value : list) {
        if (!value.is_string() && !value.is_number())
            throw BadRecord("\"{}\" has a JSON {}, not a string", name, value.type_name());
        result.push_back(read_content(value, name));
    }
    return result;
}

// A label in lower case, whatever its type. pandas may write 1 as 1.0.
inline std::string label_text(const OrderedJson& record, const char* name) {
    std::string label;
    if (has_field(record, name)) {
        const OrderedJson& value = record[name];
        label = lower_case(without_outer_space(value.is_string() ? value.get<std::string>() : value.dump()));
    }
    if (label.ends_with(".0")) label.resize(label.size() - 2);
    if (label.empty() || label == "-1")
        throw BadRecord("\"{}\" names no answer (a test split may have none; use the validation split)",
                        name);
    return label;
}

// The index of the right one of `count` endings, which the record counts from `first`.
inline int label_index(const OrderedJson& record, const char* name, size_t count, int first = 0) {
    const std::string digits = label_text(record, name);
    int number = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    const int64_t last = first + static_cast<int64_t>(count) - 1;
    if (error != std::errc() || end != digits.data() + digits.size() || number < first || number > last) {
        throw BadRecord("\"{}\" is {}, not a whole number from {} to {}", name,
                        json_text(digits.substr(0, 40)), first, last);
    }
    return number - first;
}

inline std::string replaced(std::string_view text, std::string_view old, std::string_view with) {
    std::string result;
    for (size_t at = 0; (at = text.find(old)) != text.npos; text.remove_prefix(at + old.size()))
        result.append(text.substr(0, at)).append(with);
    return result.append(text);
}

inline std::string asked(const std::string& question) { return "Question: " + question + "\nAnswer:"; }

inline TextQuestion read_arc(const OrderedJson& record) {
    const OrderedJson choices = unquoted_json(field(record, "choices"));
    if (!choices.is_object()) throw BadRecord(R"("choices" is not a JSON object with "text" and "label")");
    TextQuestion question{{asked(text(record, "question"))}, texts(choices, "text")};
    const std::vector<std::string> labels = texts(choices, "label");
    if (labels.size() != question.endings.size())
        throw BadRecord("\"choices\" has {} texts, but {} labels", question.endings.size(), labels.size());
    const auto right = std::ranges::find(labels, label_text(record, "answerKey"), lower_case);
    if (right == labels.end()) throw BadRecord(R"("answerKey" is none of the labels in "choices")");
    question.label = static_cast<int>(right - labels.begin());
    return question;
}

// The prompt lists the choices, and the endings are their letters.
inline TextQuestion read_mmlu(const OrderedJson& record) {
    const std::vector<std::string> choices = texts(record, "choices");
    if (choices.size() > 26) throw BadRecord("its {} choices are more than A to Z", choices.size());
    TextQuestion question{{without_outer_space(text(record, "question"))}};
    for (const std::string& choice : choices) {
        question.endings.emplace_back(1, static_cast<char>('A' + question.endings.size()));
        question.contexts[0] += fmt::format("\n{}. {}", question.endings.back(), choice);
    }
    question.contexts[0] += "\nAnswer:";
    const auto letter = std::ranges::find(question.endings, label_text(record, "answer"), lower_case);
    question.label = letter != question.endings.end() ? static_cast<int>(letter - question.endings.begin())
                                                      : label_index(record, "answer", choices.size());
    if (has_field(record, "subject") && !text(record, "subject").empty()) {
        question.heading =
            fmt::format("The following are multiple choice questions (with answers) about {}.\n\n",
                        replaced(text(record, "subject"), "_", " "));
    }
    return question;
}

// Whether the "answer" of an MMLU record, which was read as `label`, is also the text of some choice, and if
// so whether that is the same one.
inline std::optional<bool> answer_text_agrees(const OrderedJson& record, int label) {
    const std::vector<std::string> choices = texts(record, "choices");
    const auto named = std::ranges::find(choices, label_text(record, "answer"), lower_case);
    return named == choices.end() ? std::nullopt : std::optional(named - choices.begin() == label);
}

inline TextQuestion read_piqa(const OrderedJson& record) {
    return {{asked(text(record, "goal"))},
            {text(record, "sol1"), text(record, "sol2")},
            label_index(record, "label", 2)};
}

// Each option fills the blank, and what follows the blank is scored.
inline TextQuestion read_winogrande(const OrderedJson& record) {
    const std::string sentence = text(record, "sentence");
    const size_t blank = sentence.find('_');
    if (blank == sentence.npos) throw BadRecord("\"sentence\" has no _ for an option to fill");
    const std::string before = sentence.substr(0, blank),
                      after = without_outer_space(sentence.substr(blank + 1));
    return {{before + text(record, "option1"), before + text(record, "option2")},
            {after, after},
            label_index(record, "answer", 2, 1)};
}

// Google's copy has "answer", and SuperGLUE's "label".
inline TextQuestion read_boolq(const OrderedJson& record) {
    const char* const name = has_field(record, "label") ? "label" : "answer";
    const std::string label = label_text(record, name);
    const bool is_yes = label == "true" || label == "1" || label == "yes";
    if (!is_yes && label != "false" && label != "0" && label != "no")
        throw BadRecord("\"{}\" is {}, not true or false", name, json_text(label.substr(0, 40)));
    return {{text(record, "passage") + "\n" + asked(text(record, "question") + "?")},
            {"no", "yes"},
            is_yes ? 1 : 0};
}

inline TextQuestion read_lambada(const OrderedJson& record) {
    constexpr size_t kLongestWord = 200;  // bounds the rows of logits that the host holds
    const std::string passage = text(record, "text");
    const size_t space = passage.rfind(' ');
    if (space == passage.npos || space + 1 == passage.size() || passage.size() - space > kLongestWord)
        throw BadRecord("\"text\" does not end with a space and a word, as LAMBADA's passages do");
    return {{passage.substr(0, space)}, {passage.substr(space + 1)}};
}

inline TextQuestion read_plain_hellaswag(const OrderedJson& record) {
    TextQuestion question{{text(record, "ctx")}, texts(record, "endings")};
    if (question.contexts[0].empty()) throw BadRecord("\"ctx\" is empty");
    question.label = label_index(record, "label", question.endings.size());
    return question;
}

// The texts from wikiHow have tags such as "[title]" and "[step]".
inline std::string without_tags(const std::string& tagged) {
    const std::string lines = replaced(without_outer_space(tagged), " [title]", ". ");
    std::string plain;
    size_t tag = plain.npos;  // where the open one begins in `plain`
    for (const char letter : lines) {
        if (letter == '[' && tag == plain.npos) tag = plain.size();
        plain += letter;
        if (letter == ']' && tag != plain.npos) plain.resize(tag);
        if (letter == ']' || letter == '\n') tag = plain.npos;
    }
    return replaced(plain, "  ", " ");
}

inline std::string capitalized(std::string_view words) {
    std::string result;
    for_each_character(words, [&](char32_t code) {
        append_utf8(result,
                    (result.empty() ? utf8proc_totitle : utf8proc_tolower)(static_cast<int32_t>(code)));
    });
    return result;
}

inline TextQuestion read_hellaswag_with_activity(const OrderedJson& record) {
    // A table may have nothing in the place of an empty string.
    const std::string last_words = has_field(record, "ctx_b") ? text(record, "ctx_b") : "";
    TextQuestion question{{without_tags(fmt::format("{}: {} {}", text(record, "activity_label"),
                                                    text(record, "ctx_a"), capitalized(last_words)))},
                          texts(record, "endings")};
    for (std::string& ending : question.endings) ending = without_tags(ending);
    question.label = label_index(record, "label", question.endings.size());
    return question;
}

}  // namespace benchmark_records

enum class HellaSwagScoring : uint8_t { llmc, harness };

// The first form whose fields the record has.
inline BenchmarkForm benchmark_form_of(const OrderedJson& record, HellaSwagScoring hellaswag) {
    using namespace benchmark_records;
    using Shots = BenchmarkForm::Shots;
    using Names = std::vector<std::string_view>;
    const bool as_llmc = hellaswag == HellaSwagScoring::llmc;
    const std::vector<BenchmarkForm> forms{
        {"HellaSwag",
         {"ctx", "endings"},
         {"label", "activity_label", "ctx_a", "ctx_b", "ind", "source_id", "split", "split_type"},
         as_llmc ? Names{"ctx", "endings"} : Names{"activity_label", "ctx_a", "ctx_b", "endings"},
         as_llmc ? read_plain_hellaswag : read_hellaswag_with_activity,
         as_llmc ? Scoring::mean_loss : Scoring::likelihood},
        {"ARC",
         {"choices", "answerKey"},
         {"question"},
         {"question", "choices"},
         read_arc,
         Scoring::likelihood,
         Shots::random},
        {"MMLU",
         {"question", "choices"},
         {"answer", "subject"},
         {"question", "choices", "subject"},
         read_mmlu,
         Scoring::likelihood,
         Shots::first,
         true},
        {"PIQA", {"goal", "sol1"}, {"sol2", "label"}, {"goal", "sol1", "sol2"}, read_piqa},
        {"WinoGrande",
         {"sentence", "option1"},
         {"option2", "answer", "qID"},
         {"sentence", "sentence", "option1", "option2"},
         read_winogrande},
        {"BoolQ", {"passage", "question"}, {"answer", "label", "title"}, {"passage", "question"}, read_boolq},
        {"LAMBADA", {"text", "text"}, {}, {"text"}, read_lambada, Scoring::greedy, Shots::random}};
    for (const BenchmarkForm& form : forms) {
        if (record.contains(form.fields[0]) && record.contains(form.fields[1])) return form;
    }
    // A table's empty cell is a missing field, which reading then names.
    for (const BenchmarkForm& form : forms) {
        const auto is_its_own = [&](std::string_view name) {
            return name != "question" && record.contains(name);
        };
        if (std::ranges::any_of(form.fields, is_its_own)) return form;
    }
    throw BadRecord(
        "its fields ({}) are not those of HellaSwag, ARC, MMLU, PIQA, WinoGrande, BoolQ or LAMBADA, which "
        "docs/evaluation.md lists",
        field_names(record));
}

}  // namespace llmc
