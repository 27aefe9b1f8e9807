// -i and -j as plain text or shards, and the tokenizer that goes with them.
#pragma once

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "llmc/data/open_data.h"
#include "llmc/setup/chat_inputs.h"
#include "llmc/setup/tokenizer_choice.h"

namespace llmc {

// The characters of the run's text. Token shards have to bring theirs along.
inline Tokenizer characters_of_data(const TrainOptions& options) {
    std::vector<std::string> sources = options.train_sources();
    if (sources.empty()) sources.push_back(tiny_shakespeare_text(hub_options(options.offline)));
    const std::string train = sources.front();
    if (const std::vector<fs::path> shards = find_shards(train); !shards.empty()) {
        const std::optional<Tokenizer> recorded = tokenizer_of(TokenData(train, shards));
        if (recorded && recorded->vocabulary().by_character) return *recorded;
        refuse(
            "the char tokenizer is made from text, but {} holds tokens of another. Give -i the text, or name "
            "that --tokenizer.",
            train);
    }
    if (holds_conversations(train, options.text, options.chat, ignore_notice))
        refuse(
            "{} holds conversations, and the char tokenizer has no token to end a turn with. Use --tokenizer "
            "byte.",
            train);
    if (!options.val_data.empty()) sources.push_back(options.val_data);
    std::vector<ListedFile> files;
    for (const std::string& pattern : sources) {
        if (find_shards(pattern).empty())
            std::ranges::copy(list_text_files(pattern), std::back_inserter(files));
    }
    return char_tokenizer(files, options.text);
}

inline std::optional<Tokenizer> tokenizer_flag(const TrainOptions& options) {
    if (options.tokenizer.empty()) return std::nullopt;
    warn_of_shadowed_tokenizer(options.tokenizer);
    if (options.tokenizer == "char") return characters_of_data(options);
    return named_tokenizer(options.tokenizer, hub_options(options.offline));
}

inline TokenizerChoice tokenizer_choice(const TrainOptions& options,
                                        const std::optional<OpenedModel>& model) {
    TokenizerChoice choice(model, hub_options(options.offline));
    if (const std::optional<Tokenizer> named = tokenizer_flag(options))
        choice.take_flag(options.tokenizer, *named);
    return choice;
}

inline Holdout holdout_of(const TrainOptions& options) {
    return options.holdout ? Holdout::from_number(*options.holdout) : Holdout{};
}

inline CorpusSplit open_data_split(const TrainOptions& options, TokenizerChoice& tokenizer) {
    const auto open = [&](const std::string& pattern, DataRole role) {
        TokenData data = open_token_data(pattern, {.tokenizer = [&] { return tokenizer.required(); },
                                                   .role = role,
                                                   .text = options.text,
                                                   .masks_documents = options.mask_documents.value_or(false),
                                                   .notice = print_notice});
        tokenizer.agree_with(data);
        return data;
    };
    std::optional<TokenData> validation;
    if (!options.val_data.empty()) validation = open(options.val_data, DataRole::validation);
    if (validation && options.overfit) return {*validation, *validation};
    std::vector<Corpus> train, held_out;
    for (const std::string& source : options.train_sources()) {
        const TokenData data = open(source, DataRole::training);
        const DataSplit split =
            validation ? DataSplit{data, *validation} : split_holdout(data, holdout_of(options));
        train.emplace_back(split.train);
        held_out.emplace_back(split.validation);
    }
    if (!train.empty()) return mixed_split(train, held_out, options);
    tokenizer.refuse_unreadable();
    DataSplit standard = default_data(tokenizer.known(), hub_options(options.offline));
    if (options.holdout) standard = split_holdout(standard.train, holdout_of(options));
    return {standard.train, validation.value_or(standard.validation)};
}

// The validation loss would then say nothing of unseen data.
inline void note_shared_files(const TrainOptions& options) {
    if ((options.val_data.empty() && options.mix.size() < 2) || options.overfit) return;
    const auto files_of = [](const std::string& pattern, DataRole role) {
        std::vector<fs::path> paths = find_shards(pattern, role);
        if (paths.empty()) {
            for (const ListedFile& file : list_text_files(pattern)) paths.push_back(file.path);
        }
        return paths;
    };
    std::error_code ignored;
    std::set<fs::path> trained;
    for (const std::string& source : options.train_sources()) {
        const auto is_idle = [&](const MixedSource& mixed) {
            return mixed.path == source && mixed.weight == 0;
        };
        if (!options.val_data.empty() && std::ranges::any_of(options.mix, is_idle)) continue;
        std::set<fs::path> own;
        for (const fs::path& path : files_of(source, DataRole::training)) {
            const fs::path& file = *own.insert(fs::weakly_canonical(path, ignored)).first;
            if (options.val_data.empty() && trained.contains(file))
                return say(
                    "note: {} is in two sources of --mix, so one may train on what the other holds out.",
                    path);
        }
        trained.merge(own);
    }
    if (options.val_data.empty()) return;
    for (const fs::path& path : files_of(options.val_data, DataRole::validation)) {
        if (!trained.contains(fs::weakly_canonical(path, ignored))) continue;
        return say("note: {} is in both {} and -j, so the run trains on what it validates on.", path,
                   options.mix.empty() ? "-i" : "--mix");
    }
}

// --mask-documents
inline void mask_documents(const TrainOptions& options, TrainInputs& inputs) {
    if (!options.mask_documents.value_or(false) || inputs.has_conversations()) return;
    const std::optional<Tokenizer>& known = inputs.model.tokenizer;
    const Tokenizer tokenizer = known ? *known : tokenizer_choice(options, inputs.model).required();
    for (Corpus* corpus : {&inputs.data.train, &inputs.data.validation}) {
        std::vector<TokenData> data;
        for (const Corpus& source : corpus->sources()) data.push_back(*source.text());
        *corpus = corpus->with_boundary(document_boundary(tokenizer, options.text, data));
    }
}

}  // namespace llmc
