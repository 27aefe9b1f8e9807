// The flags of the export command.
#pragma once

#include <string>
#include <vector>

#include "llmc/cli/help.h"
#include "llmc/cli/model_flags.h"
#include "llmc/commands/export.h"

namespace llmc {

class ExportCommand {
public:
    static constexpr CommandPage kPage = {
        .name = "export",
        .arguments = "-e MODEL --format hf|peft|gguf|llmc -o PATH [flags]",
        .purpose = "write a model for transformers, llama.cpp or llm.c",
        .examples = {"-e runs/mine --format gguf -o mine.gguf", "-e runs/mine --format hf -o mine"}};

    explicit ExportCommand(const Program& /*program*/) {
        list_model_options(table_, options_.model);
        table_.section("Output");
        table_.choice("--format", options_.format,
                      {{"hf", ExportFormat::hf},
                       {"peft", ExportFormat::peft},
                       {"gguf", ExportFormat::gguf},
                       {"llmc", ExportFormat::llmc}},
                      "write for transformers (hf), PEFT, llama.cpp (gguf) or llm.c; all but peft merge an "
                      "adapter into its model");
        table_.text("-o --output", "PATH", options_.output,
                    "write to this folder for hf and peft, and otherwise to this file");
        table_.choice("--precision", options_.precision,
                      {{"fp32", ExportPrecision::fp32},
                       {"bf16", ExportPrecision::bf16},
                       {"q8_0", ExportPrecision::q8_0}},
                      "store the weights in this number format; q8_0, the smallest, is only for gguf");
        table_.flag("--replace", options_.replace, "overwrite a model of this format that is already there");
    }

    std::vector<OptionInfo> flags() const { return table_.listing(); }

    int run(Arguments arguments) {
        parse_model_command(table_, "export", arguments, options_.model);
        if (!options_.format || options_.output.empty())
            refuse("export needs a format and a path: {}", kPage.usage());
        resolve_local_output(options_.output);
        run_export(options_);
        return 0;
    }

private:
    OptionTable table_;
    ExportOptions options_;
};

}  // namespace llmc
