// -i and -j as conversations or preference pairs: rendered, split and packed into rows.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "llmc/chat/chat_reader.h"
#include "llmc/chat/data_kind.h"
#include "llmc/chat/open_chat_format.h"
#include "llmc/setup/default_files.h"
#include "llmc/setup/plan.h"
#include "llmc/setup/train_inputs.h"

namespace llmc {

// Refuses inputs of different kinds, whose losses would have nothing in common.
inline bool trains_on_conversations(const TrainOptions& options) {
    std::map<bool, std::string> by_kind;
    std::set<std::string> seen;
    for (const std::string& pattern : options.all_data()) {
        if (seen.insert(pattern).second)
            by_kind.emplace(holds_conversations(pattern, options.text, options.chat, print_notice), pattern);
    }
    if (by_kind.size() == 2) {
        require_readable_start(by_kind[false], options.text);
        refuse("{} holds conversations, and {} plain text. Give {}{} data of one kind.", by_kind[true],
               by_kind[false], options.mix.empty() ? "-i" : "--mix",
               options.val_data.empty() ? "" : " and -j");
    }
    if (by_kind.contains(true) && options.train_sources().empty())
        refuse("-j {} holds conversations to validate on. Name those to train on with -i.", options.val_data);
    return by_kind.contains(true);
}

inline void note_edited_template(const std::string& path, const Tokenizer& tokenizer) {
    if (std::error_code ignored; path.starts_with("/dev/") || !fs::is_regular_file(path, ignored)) return;
    const auto& saved = tokenizer.vocabulary().usage.chat_templates;
    try {
        if (saved.contains(kDefaultTemplate) && saved.at(kDefaultTemplate) == read_template_file(path))
            return;
    } catch (const Error&) {
        return;  // The run no longer needs the file.
    }
    say("note: {} has changed, and the run keeps the template that it had. --chat-template takes the new "
        "one.",
        path);
}

// A resumed run's tokenizer has its template already.
inline ChatFormat chat_format_for(const TrainOptions& options, const Tokenizer& tokenizer) {
    const std::string& name = options.chat.chat_template;
    const bool is_saved = options.inherited.contains("--chat-template") && has_chat_template(tokenizer);
    if (is_saved && name != "chatml") note_edited_template(name, tokenizer);
    return open_chat_format(tokenizer, is_saved ? "" : name, options.text.parse_special);
}

inline void require_same_kind(const ChatData& a, const ChatData& b) {
    if (b.size() == 0 || a.has_pairs() == b.has_pairs()) return;
    refuse("{} holds preference pairs, and {} does not. Give data of one kind.",
           (a.has_pairs() ? a : b).name(), (a.has_pairs() ? b : a).name());
}

// `validation` is what each source holds out, or else the data of -j.
inline CorpusSplit mixed_split(std::vector<Corpus> train, std::vector<Corpus> validation,
                               const TrainOptions& options) {
    return {mixture_of(std::move(train), options.mix),
            options.val_data.empty() ? mixture_of(std::move(validation), options.mix) : validation.front()};
}

// Resolves -t.
inline CorpusSplit open_conversations(TrainOptions& options, const Program& program, const ModelSpec& spec,
                                      const ChatFormat& format) {
    if (options.seq_len) resolve_seq_len(options, spec, program);
    // The limit is not -t, which a resume knows and the first start may not: both must hold out the same.
    const auto read = [&](const std::string& pattern) {
        return read_chat_data(
            pattern, format,
            {.text = options.text, .chat = options.chat, .longest = spec.context, .notice = print_notice});
    };
    std::vector<ChatData> train, validation;
    for (const std::string& source : options.train_sources()) {
        train.push_back(read(source));
        if (!options.val_data.empty()) continue;
        validation.push_back(train.back().hold_out(
            options.holdout ? std::optional(Holdout::from_number(*options.holdout)) : std::nullopt));
    }
    if (!options.val_data.empty()) validation.push_back(read(options.val_data));
    for (const std::vector<ChatData>* all : {&train, &validation}) {
        for (const ChatData& data : *all) require_same_kind(train.front(), data);
    }
    // Memory grows with the length, so longer rows have to be asked for.
    constexpr int kLongestDefault = 8192;
    if (!options.seq_len) {
        int suggested = 0;
        for (const ChatData& data : train)
            suggested = std::max(suggested, data.suggested_seq_len(std::min(spec.context, kLongestDefault)));
        options.seq_len = suggested;
    }
    const auto packed = [&](const std::vector<ChatData>& all) {
        std::vector<Corpus> sources;
        sources.reserve(all.size());
        for (const ChatData& data : all) sources.push_back(data.packed(*options.seq_len));
        return sources;
    };
    return mixed_split(packed(train), packed(validation), options);
}

// Those of `used` that a model with the tokenizer `own` cannot have learned. One that does not stop at the
// end of a turn is a base model, which has seen none of them, whatever its files say.
inline std::vector<int32_t> new_chat_tokens(const Tokenizer& own, const ChatFormat& format,
                                            std::vector<int32_t> used) {
    const bool knows_turns = has_chat_template(own) && own.ends_sample(format.end_of_turn());
    std::erase_if(used, [&](int32_t id) {
        // All text has the tokens around documents, and the runs of spaces that some tokenizers add.
        const bool is_blank = own.token_bytes(id).find_first_not_of(" \t\n") == std::string_view::npos;
        return id < own.vocab_size() &&
               (knows_turns || is_blank || id == own.start_token() || id == own.end_token());
    });
    return used;
}

// `model` has the tokenizer of `format`, which was made from `own`.
inline TrainInputs open_chat_inputs(TrainOptions& options, const Program& program, const OpenedModel& model,
                                    const Tokenizer& own, const ChatFormat& format) {
    constexpr int kSamplePrompts = 2;
    TrainInputs inputs{.model = model, .data = open_conversations(options, program, model.spec, format)};
    const auto& [train, validation] = inputs.data;
    inputs.prompts = sample_prompts(validation.size() > 0 ? validation : train, kSamplePrompts);
    inputs.new_chat_tokens = new_chat_tokens(own, format, control_tokens(train, format.tokenizer()));
    return inputs;
}

}  // namespace llmc
