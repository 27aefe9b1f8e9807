// The tokenize command: text to token shards.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "llmc/chat/data_kind.h"
#include "llmc/core/console.h"
#include "llmc/core/shell.h"
#include "llmc/core/terminal.h"
#include "llmc/data/dataset_writer.h"
#include "llmc/hub/default_data.h"
#include "llmc/setup/tokenizer_choice.h"

namespace llmc {

struct TokenizeOptions {
    std::vector<std::string> inputs;  // files, folders, globs or "-"
    std::string prefix;
    std::string tokenizer = "gpt2";
    bool offline = false;
    DatasetOptions dataset;
};

// Returns the argument of -i or -j that names these shards, quoted for a shell.
inline std::string report_written_shards(const std::vector<WrittenShard>& shards) {
    int64_t tokens = 0;
    for (const WrittenShard& shard : shards) tokens += shard.tokens;
    const std::string first = shards[0].path.string();
    if (shards.size() == 1) {
        say("wrote {}: {} tokens", first, tokens);
        return shell_quoted(first);
    }
    const std::string stem = first.substr(0, first.rfind('_'));
    say("wrote {}_*.bin: {} tokens in {} shards", stem, tokens, shards.size());
    // Another set's prefix may begin with this stem.
    const std::string glob = glob_escaped(stem) + "_*.bin";
    return shell_quoted(
        expand_glob(glob).size() == shards.size() ? glob : glob_escaped(stem) + "_[0-9]????[0-9].bin");
}

inline void report_dataset(const Dataset& dataset, const Tokenizer& tokenizer, double seconds) {
    const TextTotals& totals = dataset.totals;
    totals.skipped_lines.report([](const std::string& line) { warn("{}", line); });
    const double megabytes = static_cast<double>(totals.bytes) / 1e6;
    say("{} document(s), {} tokens, tokenizer {} ({} ids), {:.1f} MB in {:.2f} s ({:.0f} MB/s)",
        totals.documents, totals.tokens, tokenizer.id().name, tokenizer.vocab_size(), megabytes, seconds,
        megabytes / seconds);
    std::string flags = " -i " + report_written_shards(dataset.train);
    if (!dataset.validation.empty()) flags += " -j " + report_written_shards(dataset.validation);
    say("to train on it:{}", flags);
    if (is_terminal(stdout) && tokenizer.id().name != "gpt2")
        say("and add -e d6 for a small new model (or -e with one that has this tokenizer), and -o FOLDER");
    if (dataset.validation.size() == 1 && dataset.validation.front().tokens == 1)
        warn(
            "one token is too few to validate on. --holdout is a fraction below 1, or else a count of "
            "tokens.");
}

// Notes how the files are read. Shards hold a stream of tokens, with no place for which of them are targets.
inline void check_input(const std::string& pattern, const std::vector<ListedFile>& files,
                        const DatasetOptions& options) {
    const TextOptions& text = options.text;
    if (pattern == kStandardInput || !are_regular_files(files)) return;
    note_mixed_splits(pattern, files, options.notice);
    if (text.field != TextOptions().field) return;
    const DataKind kind = kind_of_files(pattern, files, text, false, options.notice);
    if (kind != DataKind::conversations || text.skip_invalid) return;
    refuse(
        "{} holds conversations, which need no tokenizing: give it to training as -i, with a chat model as "
        "-e. To take one field of its records as plain text, name it with --field.",
        fs::path(pattern));
}

inline std::vector<ListedFile> list_inputs(const std::vector<std::string>& inputs,
                                           const DatasetOptions& options) {
    std::vector<ListedFile> all;
    for (size_t input = 0; input < inputs.size(); ++input) {
        const std::string& pattern = inputs[input];
        const std::vector<ListedFile> files = pattern == kStandardInput
                                                  ? std::vector<ListedFile>{{pattern, true}}
                                                  : list_text_files(pattern, options.notice);
        check_input(pattern, files, options);
        for (const ListedFile& file : files) all.push_back({file.path, file.named, input});
    }
    note_overlap(all, options.notice);
    note_csv_files(all, options.text, options.notice);
    return all;
}

// A validation loss on one source says little about the others. Of a single input, each file is a source.
inline void report_holdout(const TokenizeOptions& options, const std::vector<ListedFile>& files,
                           const Dataset& dataset) {
    const bool by_file = options.inputs.size() == 1;
    std::map<size_t, int64_t> sources;  // those that have tokens
    for (size_t i = 0; i < files.size(); ++i) {
        if (const int64_t tokens = dataset.totals.file_tokens[i]; tokens > 0)
            sources[by_file ? i : files[i].input] += tokens;
    }
    const auto [first, tokens] = *sources.begin();
    const int64_t held = options.dataset.holdout.tokens_of(dataset.totals.tokens);
    if (options.dataset.spreads_holdout) {
        if (held == 0) say("note: --spread-holdout has no effect without a --holdout.");
        if (held > 0 && sources.size() == 1 && by_file)
            say("note: --spread-holdout has no effect on one file.");
    } else if (held > 0 && held <= tokens && sources.size() > 1) {
        warn("the hold-out comes only from {}, the first of {} {}. --spread-holdout takes a share of each.",
             input_name(by_file ? files[first].path : fs::path(options.inputs[first])), sources.size(),
             by_file ? "files" : "inputs");
    }
}

inline void run_tokenize(TokenizeOptions options) {
    DatasetOptions& dataset_options = options.dataset;
    dataset_options.notice = [](const std::string& line) { say("{}", line); };
    dataset_options.tokenizer_file = options.tokenizer;
    const std::vector<ListedFile> files = list_inputs(options.inputs, dataset_options);
    warn_of_shadowed_tokenizer(options.tokenizer);
    const Tokenizer tokenizer = options.tokenizer == "char"
                                    ? char_tokenizer(files, dataset_options.text)
                                    : named_tokenizer(options.tokenizer, {.offline = options.offline,
                                                                          .notice = dataset_options.notice});
    const auto start = std::chrono::steady_clock::now();
    const Dataset dataset = write_dataset(files, tokenizer, options.prefix, dataset_options);
    report_holdout(options, files, dataset);
    report_dataset(dataset, tokenizer,
                   std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

}  // namespace llmc
