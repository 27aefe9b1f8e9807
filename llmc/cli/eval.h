// The flags of the eval command.
#pragma once

#include <string>
#include <vector>

#include "llmc/cli/help.h"
#include "llmc/cli/model_flags.h"
#include "llmc/cli/text_flags.h"
#include "llmc/commands/eval.h"

namespace llmc {

class EvalCommand {
public:
    static constexpr CommandPage kPage = {
        .name = "eval",
        .arguments = "-e MODEL [-j DATA] [--choices PATH | --answers FILE] [flags]",
        .purpose = "score a model on text, conversations or questions",
        .examples = {"-e runs/mine -j unseen.txt", "-e gpt2 --choices hellaswag_val.jsonl"}};

    explicit EvalCommand(const Program& program) : program_(program) {
        options_.backend = program.backend_defaults;
        list_model_options(table_, options_.model);
        table_.section("What to score");
        table_.text(
            "-j --val-data", "PATH", options_.data,
            "measure the loss on this text, these conversations or token shards: a file, a folder or a glob");
        table_.count(
            "--val-tokens", options_.limit, {1, 1e15},
            "score only this many tokens, rounded up to whole sequences for conversations (default: all)");
        table_.number("-t --seq-len", options_.seq_len, {1, kMaxContext},
                      "put this many tokens in each sequence (default: the model's context, or what "
                      "conversations need)");
        list_text_options(table_, options_.text);
        table_.flag("--mask-documents", options_.mask_documents,
                    "keep documents that share a sequence from attending to each other");
        list_chat_options(table_, options_.chat);
        table_.text("--choices", "PATH", options_.choices,
                    "score the questions of HellaSwag, ARC, MMLU, PIQA, WinoGrande, BoolQ or LAMBADA: a "
                    "file, a folder or a glob");
        table_.number("--shots", options_.benchmarks.shots, {0, BenchmarkOptions::kMostShots},
                      "show the model this many solved examples before each question of --choices");
        table_.text("--shots-from", "PATH", options_.benchmarks.shots_from,
                    "take those examples from this file or folder (default: the other questions)");
        table_.choice("--hellaswag-scoring", options_.benchmarks.hellaswag,
                      {{"llmc", HellaSwagScoring::llmc}, {"harness", HellaSwagScoring::harness}},
                      "score HellaSwag as llm.c does, or as lm-evaluation-harness does");
        table_.text(
            "--answers", "FILE", options_.answers,
            "have the model answer these questions, and count the final answers that match, as in GSM8K");
        table_.count("-g --sample-tokens", options_.answer_tokens, {1},
                     "allow this many tokens in each of those answers");
        table_.flag("--json", options_.json, "print the results as one JSON object");
        table_.flag("--per-question", options_.per_question,
                    "with --json, add the model's answer to each question of --choices");
        table_.section("Device");
        list_precision_options(table_, options_.backend, false);
        table_.number("-b --batch", options_.batch, {1, 1 << 20},
                      "work on this many sequences (default 4) or answers at a time; it changes no result");
    }

    std::vector<OptionInfo> flags() const { return table_.listing(); }

    int run(Arguments arguments) {
        parse_model_command(table_, "eval", arguments, options_.model);
        if (options_.data.empty() && options_.choices.empty() && options_.answers.empty())
            refuse("eval needs -j DATA, --choices FILE or --answers FILE.");
        if (!options_.choices.empty() && !options_.answers.empty())
            refuse("--choices and --answers each give an accuracy. Run eval once for each.");
        options_.given = table_.given_flags();
        run_eval(program_, options_);
        return 0;
    }

private:
    const Program& program_;
    EvalOptions options_;
    OptionTable table_;
};

}  // namespace llmc
