// The flags of the tokenize command.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "llmc/cli/help.h"
#include "llmc/cli/options.h"
#include "llmc/cli/program.h"
#include "llmc/cli/repeated_flags.h"
#include "llmc/cli/text_flags.h"
#include "llmc/commands/tokenize.h"

namespace llmc {

class TokenizeCommand {
public:
    static constexpr CommandPage kPage = {
        .name = "tokenize",
        .arguments = "INPUT... -o PREFIX [flags]",
        .purpose = "turn text into token shards, which training reads",
        .details =
            "An input is a file, a folder, a glob, or - for standard input. It holds plain text, JSON Lines "
            "or CSV, which may be compressed with gzip or zstd, or Parquet.",
        .examples = {"texts/ -o data/mine", "'web/*.jsonl.zst' --tokenizer tokenizer.json -o data/web"}};

    explicit TokenizeCommand(const Program& /*program*/) {
        table_.section("Input");
        list_text_options(table_, options_.dataset.text);
        table_.section("Output");
        table_.text("-o --output", "PREFIX", options_.prefix, "write PREFIX_train.bin and PREFIX_val.bin");
        table_.text("--tokenizer", "NAME|PATH", options_.tokenizer,
                    "split text into tokens with gpt2, byte, char, hf:OWNER/NAME or a tokenizer file");
        table_.choice("--format", options_.dataset.format,
                      {{"llmc", ShardFormat::llmc}, {"megatron", ShardFormat::megatron}},
                      "write llm.c's shards, or Megatron-LM's PREFIX_text_document.bin and .idx");
        table_.count("--holdout", holdout_, {0, 1e15},
                     "keep this fraction or number of the first tokens for validation (default 10%, at most "
                     "10M; megatron: 0)");
        table_.flag("--spread-holdout", options_.dataset.spreads_holdout,
                    "take the validation tokens from the start of every file, in proportion to its size");
        table_.count("--shard-tokens", options_.dataset.shard_tokens, {1, INT32_MAX},
                     "start a new shard after this many tokens");
        table_.flag("--replace", options_.dataset.replace,
                    "also overwrite or delete files that tokenize did not write");
        table_.section("Other");
        table_.number("--threads", options_.dataset.threads, {0, 1024},
                      "use this many threads; 0 is one for each core");
        table_.flag("--offline", options_.offline,
                    "use only files that are already here, and open no network connection");
    }

    std::vector<OptionInfo> flags() const { return table_.listing(); }

    int run(Arguments arguments) {
        options_.inputs = table_.parse(arguments);
        warn_of_dropped_inputs(table_);
        if (options_.inputs.empty())
            refuse("tokenize needs a file, a folder, a glob or -: tokenize INPUT... -o PREFIX");
        resolve_local_output(options_.prefix);
        const fs::path name = fs::path(options_.prefix).filename();
        if (name.empty() || name == "." || name == "..") {
            refuse("tokenize needs -o PREFIX. For example, -o data/books writes data/books_train.bin.");
        }
        const bool megatron = options_.dataset.format == ShardFormat::megatron;
        if (megatron && table_.given("--shard-tokens")) {
            refuse("--format megatron writes one file of any size. Leave --shard-tokens out.");
        }
        // Megatron-LM splits its data by itself.
        if (holdout_ || megatron) options_.dataset.holdout = Holdout::from_number(holdout_.value_or(0));
        run_tokenize(options_);
        return 0;
    }

private:
    TokenizeOptions options_;
    std::optional<double> holdout_;
    OptionTable table_;
};

}  // namespace llmc
