// The export command: a model as transformers, PEFT, llama.cpp or llm.c loads it.
#pragma once

#include <optional>
#include <string>

#include "llmc/chat/template_damage.h"
#include "llmc/commands/export_adapter.h"
#include "llmc/core/amounts.h"
#include "llmc/core/terminal.h"
#include "llmc/formats/gguf.h"
#include "llmc/formats/merge_rounding.h"

namespace llmc {

inline void export_hf(const ExportOptions& options, const ModelSource& model, SavedModel& saved,
                      const OverwriteRule& rule) {
    const Metadata files = files_for_transformers(options, saved);
    export_folder(options, files, rule,
                  [&] { write_hf_folder(options.output, model, files, options.dtype()); });
}

inline void export_gguf(const ExportOptions& options, const ModelSource& model, SavedModel& saved) {
    const Tokenizer tokenizer = saved.tokenizer().required();
    if (has_tokenizer_files(saved.model().source_files)) warn_of_replaced_tokenizer();
    const NewFolders created = create_folder_for(options.output);
    write_gguf(options.output, model, tokenizer, sampling_settings(saved.model().source_files),
               options.precision == ExportPrecision::q8_0   ? GgufType::q8_0
               : options.precision == ExportPrecision::bf16 ? GgufType::bf16
                                                            : GgufType::f32);
}

inline void export_llmc(const ExportOptions& options, const OpenedModel& model) {
    const ModelSource with_biases = with_all_biases(model);
    const NewFolders created = create_folder_for(options.output);
    write_llmc_model(options.output, {with_biases.spec, finite_weights(with_biases)}, options.dtype());
    if (!options.model.tokenizer.empty())
        warn("--tokenizer has no effect, because llm.c's model file holds no tokenizer.");
    warn_of_lost_settings("llm.c's format", sampling_settings(model.source_files));
}

inline void warn_of_rounding(const NearestRoundingLoss& loss) {
    constexpr double kHarmless = 0.05;
    if (loss.share() <= kHarmless) return;
    warn(
        "a program that loads these FP32 weights as BF16 rounds away {:.0f}% of what the adapter changed. "
        "For that, export with --precision bf16, whose rounding keeps it.",
        100 * loss.share());
}

inline void export_merged(const ExportOptions& options, SavedModel& saved, const OverwriteRule& rule) {
    OpenedModel model = saved.model();
    model.weights = rounded_for(model, options.dtype()).weights;
    std::optional<NearestRoundingLoss> loss;
    if (model.is_merged && options.format == ExportFormat::hf && options.precision == ExportPrecision::fp32)
        model.weights = loss.emplace(saved.unmerged()).measuring(model.weights);
    if (options.format == ExportFormat::hf) export_hf(options, model, saved, rule);
    if (options.format == ExportFormat::gguf) export_gguf(options, model, saved);
    if (options.format == ExportFormat::llmc) export_llmc(options, model);
    if (loss) warn_of_rounding(*loss);
}

// A run keeps what its starting model's folder said in the state file, not in the model's.
inline void warn_of_lone_model_file(const OpenedModel& model) {
    const fs::path path = model.origin.name;
    std::error_code ignored;
    if (model.is_from_run || !fs::is_regular_file(path, ignored) || is_hf_weights_file(path) ||
        !(checkpoint_step(path.filename()) || path.extension() == ".safetensors"))
        return;
    warn(
        "{} is without the rest of its checkpoint. If its run began from a Hugging Face model, the export "
        "lacks that one's settings for sampling and padding. To keep them, export from the whole checkpoint.",
        path);
}

inline void warn_of_damaged_template(const std::optional<Tokenizer>& tokenizer) {
    if (const std::string damage = tokenizer ? template_damage(*tokenizer) : ""; !damage.empty())
        warn("the chat template {}. No program can use that template of the export until you mend it.",
             damage);
}

// It needs no weights.
inline void require_fit_for_format(const ExportOptions& options, const OpenedModel& model) {
    if (options.format == ExportFormat::peft && !model.spec.lora) {
        refuse("--format peft writes an adapter, and -e {} has none. Use --format hf, or train with --lora.",
               options.model.name);
    }
    if (options.format != ExportFormat::llmc) return;
    ModelSpec tied = with_all_biases({model.spec.base()}).spec;
    tied.tied = true;
    if (!llmc_can_express(tied)) {
        refuse(
            "llm.c's format holds only GPT-2's tensors, and this model has {}. Use --format hf or --format "
            "gguf.",
            describe_shape(model.spec.base()));
    }
    if (!model.spec.tied)
        refuse("llm.c's format has no place for an untied head. Use --format hf or --format gguf.");
}

// Scripts get the whole shape, which means little to most people at a terminal.
inline std::string describe_exported(const ModelSpec& spec) {
    if (!is_terminal(stdout)) return describe_shape(spec);
    return "a model of " + counted(ParameterTable(spec).count(), "parameter");
}

inline void run_export(const ExportOptions& options) {
    const bool is_quantized = options.precision == ExportPrecision::q8_0;
    if (is_quantized && options.format != ExportFormat::gguf)
        refuse("--precision q8_0 is llama.cpp's. Use it with --format gguf, or choose fp32 or bf16.");
    check_export_path(options, OverwriteRule(export_inputs(options), options.replace));
    SavedModel saved(options.model, [&](const OpenedModel& early) {
        require_fit_for_format(options, early);
        if (options.format != ExportFormat::gguf) return;
        require_readable_tokenizer(early, options.model.tokenizer);
        GgufHeader header;
        const GgufSettings settings(header, with_all_biases({early.spec.base()}).spec);
        if (early.tokenizer) set_gguf_tokenizer(header, *early.tokenizer);
    });
    // Only now is it known that the path is not the base's either.
    const OpenedModel& opened = saved.unmerged();
    const OverwriteRule rule(export_inputs(options, opened.origin), options.replace);
    check_export_path(options, rule);
    require_fit_for_format(options, opened);

    warn_of_misleading_name(options);
    if (options.format != ExportFormat::llmc) {
        warn_of_lone_model_file(opened);
        warn_of_damaged_template(saved.tokenizer().known());
    }
    const bool is_apart = options.format == ExportFormat::peft;
    is_apart ? export_peft(options, saved, rule) : export_merged(options, saved, rule);
    say("wrote {}: {}{}, {}", options.output,
        is_apart ? describe_adapter(opened.spec) : describe_exported(saved.model().spec),
        opened.spec.lora && !is_apart ? ", with its adapter merged" : "",
        is_quantized ? "Q8_0" : name_of(options.dtype()));
}

}  // namespace llmc
