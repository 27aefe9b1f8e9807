// The flags of the train-tokenizer command.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "llmc/cli/help.h"
#include "llmc/cli/options.h"
#include "llmc/cli/program.h"
#include "llmc/cli/repeated_flags.h"
#include "llmc/cli/text_flags.h"
#include "llmc/commands/train_tokenizer.h"

namespace llmc {

class TrainTokenizerCommand {
public:
    static constexpr CommandPage kPage = {.name = "train-tokenizer",
                                          .arguments = "INPUT... --vocab-size N -o FILE.json [flags]",
                                          .purpose = "learn a tokenizer (a byte-level BPE) from text",
                                          .details = "The inputs are those of tokenize.",
                                          .examples = {"texts/ --vocab-size 8192 -o tokenizer.json"}};

    explicit TrainTokenizerCommand(const Program& /*program*/) {
        table_.section("Input");
        list_text_options(table_, options_.text);
        table_.custom(
            "--max-bytes", "N",
            "stop reading after about this many bytes, such as 500M or 2B (default: read all)",
            [this](std::string_view flag, const std::string& value) {
                options_.max_bytes = parse_amount(flag, value);
            },
            [] { return std::nullopt; });
        table_.section("Tokenizer");
        table_.number("--vocab-size", options_.vocab_size, {1, kMostTokens},
                      "make this many tokens in all, counting the 256 bytes and the special tokens");
        table_.choice("--pattern", options_.rule,
                      {{"llama3", SplitRule::llama3},
                       {"qwen2", SplitRule::qwen2},
                       {"gpt2", SplitRule::gpt2},
                       {"smollm", SplitRule::smollm}},
                      "split text into words as this model's tokenizer does");
        table_.custom(
            "--special-token", "TEXT",
            "add this special token to <|endoftext|>, <|im_start|> and <|im_end|>; repeat it for more",
            [this](std::string_view flag, const std::string& value) { add_special_token(flag, value); },
            [] { return std::nullopt; });
        table_.section("Output");
        table_.text("-o --output", "FILE", options_.output,
                    "write the tokenizer to this file, in the form of a tokenizer.json");
        table_.flag("--replace", options_.replace, "overwrite a file that train-tokenizer did not write");
        table_.section("Other");
        table_.number("--threads", options_.threads, {0, kMaxThreads},
                      "use this many threads; 0 is one for each core");
    }

    std::vector<OptionInfo> flags() const { return table_.listing(); }

    int run(Arguments arguments) {
        options_.inputs = table_.parse(arguments);
        warn_of_dropped_inputs(table_);
        if (options_.inputs.empty())
            refuse("train-tokenizer needs a file, a folder, a glob or -: {}", kPage.usage());
        resolve_local_output(options_.output);
        if (lower_extension(options_.output) != ".json")
            refuse("train-tokenizer needs -o with a name that ends in .json, such as -o tokenizer.json.");
        if (const size_t special = options_.special_tokens.size();
            static_cast<size_t>(options_.vocab_size) < 256 + special) {
            refuse("--vocab-size {} has no room for the 256 bytes and {} special tokens. Give {} or more.",
                   options_.vocab_size, special, 256 + special);
        }
        run_train_tokenizer(options_);
        return 0;
    }

private:
    static constexpr int kMostTokens = 1 << 19;

    // No pattern keeps a letter or digit in one word with the bracket after it, so no merge can spell these.
    void add_special_token(std::string_view flag, const std::string& text) {
        static const Regex form(R"(\A[<\[]\S*[A-Za-z0-9]\S*[>\]]\z)");
        if (text.size() > BpeTrainer::kLongestToken || valid_utf8_length(text) < text.size() ||
            !form.find(text, 0)) {
            refuse(
                "{} needs a name in brackets, with no spaces and at least one ASCII letter or digit, such as "
                "'<|tool|>' or '[PAD]', not '{}'.",
                flag, text);
        }
        std::vector<std::string>& tokens = options_.special_tokens;
        if (std::ranges::count(tokens, text) == 0) return tokens.push_back(text);
        say("note: {} {} has no effect, because the tokenizer has that token already.", flag, text);
    }

    TrainTokenizerOptions options_;
    OptionTable table_;
};

}  // namespace llmc
