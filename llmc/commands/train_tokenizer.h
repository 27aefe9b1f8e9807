// The train-tokenizer command: from text to the tokenizer.json of a byte-level BPE.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <iterator>
#include <new>
#include <optional>
#include <string>
#include <vector>

#include "llmc/chat/data_kind.h"
#include "llmc/commands/word_counter.h"
#include "llmc/core/crc32.h"
#include "llmc/core/new_folders.h"
#include "llmc/core/overwrite.h"
#include "llmc/core/shell.h"
#include "llmc/tokenizer/bpe_trainer.h"

namespace llmc {

struct TrainTokenizerOptions {
    std::vector<std::string> inputs;  // files, folders, globs or "-"
    std::string output;
    int32_t vocab_size = 32768;  // with the special tokens
    SplitRule rule = SplitRule::llama3;
    // The end token comes first. The next two are ChatML's.
    std::vector<std::string> special_tokens{std::string(kEndTokenText), "<|im_start|>", "<|im_end|>"};
    std::optional<int64_t> max_bytes;
    TextOptions text;
    int threads = 0;
    bool replace = false;
};

// The special tokens take the last ids.
inline Vocabulary vocabulary_of(const BpeTrainer& trainer, const TrainTokenizerOptions& options) {
    Vocabulary vocabulary{.tokens = trainer.tokens(), .merges = trainer.merges(), .rule = options.rule};
    vocabulary.end_token = vocabulary.size();
    for (const std::string& text : options.special_tokens) {
        vocabulary.added.push_back({.id = vocabulary.size(), .text = text, .outside_model = true});
        vocabulary.tokens.push_back(text);
    }
    return vocabulary;
}

// The text of the file. Its checksum tells whether the user has edited it since.
inline std::string with_own_checksum(Json document) {
    document["model"][kUsageKey].erase("checksum");
    const uint32_t checksum = crc32_of(json_text(document));
    document["model"][kUsageKey]["checksum"] = checksum;
    return json_text(document);
}

inline bool is_unedited_tokenizer(const fs::path& path) {
    try {
        const MappedFile file(path);
        const Json root = parse_json(file.bytes(), in_quotes(path), kMaxTokenizerValues);
        return root.contains(Json::json_pointer("/model") / kUsageKey / kTrainedOnKey) &&
               with_own_checksum(root) == file.bytes();
    } catch (const Error&) {
        return false;
    }
}

inline std::vector<ListedFile> tokenizer_training_files(const TrainTokenizerOptions& options,
                                                        const Notice& notice) {
    std::vector<ListedFile> files;
    for (const std::string& pattern : options.inputs) {
        if (pattern == kStandardInput) {
            files.push_back({pattern, true});
            continue;
        }
        std::ranges::copy(list_text_files(pattern, notice), std::back_inserter(files));
        if (kind_of_text(pattern, options.text, {}, notice) == DataKind::conversations &&
            !options.text.skip_invalid) {
            refuse(
                "{} holds conversations, and a tokenizer is trained on plain text. Give the text of "
                "pretraining, or name one field of these records with --field.",
                fs::path(pattern));
        }
    }
    note_overlap(files, notice);
    return files;
}

inline BpeTrainer trained_bpe(CountedText text, const TrainTokenizerOptions& options) {
    size_t words = 0, word_bytes = 0;
    for (const WordCounts& table : text.tables) {
        words += table.size();
        word_bytes += table.bytes();
    }
    if (words == 0) refuse("the input holds no text. Check the path, and --field for records.");
    if (word_bytes > BpeTrainer::kMostWordBytes)
        refuse("the text has more than 1 GiB of distinct words. Train on a part of it with --max-bytes.");
    say("{:.1f} MB of text, {} distinct words", static_cast<double>(text.bytes) / 1e6, words);
    BpeTrainer trainer(std::exchange(text.tables, {}));
    const size_t wanted = options.vocab_size - options.special_tokens.size();
    while (trainer.tokens().size() < wanted && trainer.merge_next()) {
    }
    if (trainer.tokens().size() < wanted) {
        warn("the text has no more pairs to merge, so the vocabulary has {} tokens, not {}. Give more text.",
             trainer.tokens().size() + options.special_tokens.size(), options.vocab_size);
    }
    return trainer;
}

inline void run_train_tokenizer(const TrainTokenizerOptions& options) {
    const Notice notice = [](const std::string& line) { say("{}", line); };
    const std::vector<ListedFile> files = tokenizer_training_files(options, notice);
    std::vector<fs::path> inputs;
    std::ranges::transform(files, std::back_inserter(inputs), &ListedFile::path);
    OverwriteRule(inputs, options.replace).check(options.output, is_unedited_tokenizer(options.output));
    const NewFolders created = create_folder_for(options.output);
    AtomicFile output(options.output);  // before the work, since it may be refused
    if (options.text.append_eod) notice("note: --append-eod has no effect on a tokenizer's training.");

    const auto start = std::chrono::steady_clock::now();
    try {
        const Tokenizer untrained(vocabulary_of(BpeTrainer({}), options));
        CountedText text =
            WordCounter(files, options.text, untrained, options.max_bytes.value_or(INT64_MAX), notice)
                .run(options.threads);
        text.skipped_lines.report([](const std::string& line) { warn("{}", line); });
        const int64_t bytes = text.bytes;
        const BpeTrainer trainer = trained_bpe(std::move(text), options);
        const Vocabulary vocabulary = vocabulary_of(trainer, options);
        Json document = Json::parse(to_tokenizer_json(vocabulary));
        document["model"][kUsageKey][kTrainedOnKey] = bytes;
        output.write(with_own_checksum(std::move(document)));
        output.commit();
        say("wrote {}: {} ids, {:.3f} bytes a token on this text, in {:.2f} s", options.output,
            vocabulary.size(), static_cast<double>(bytes) / static_cast<double>(trainer.text_tokens()),
            std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    } catch (const std::bad_alloc&) {
        fail("this machine's memory has run out. Train on a part of the text with --max-bytes.");
    }
    say("to use it: --tokenizer {}", shell_quoted(options.output));
}

}  // namespace llmc
