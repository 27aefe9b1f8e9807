// The export command: a model as transformers, PEFT, llama.cpp or llm.c loads it.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "llmc/commands/export_path.h"
#include "llmc/formats/gguf.h"
#include "llmc/formats/hf_export.h"
#include "llmc/formats/merge_rounding.h"
#include "llmc/formats/peft_export.h"
#include "llmc/model/weight_loading.h"

namespace llmc {

// All but the weights.
inline Metadata files_for_transformers(const ExportOptions& options, SavedModel& saved) {
    const OpenedModel& model = saved.model();
    const bool is_untrained = model.tokenizer && !model.is_from_run;
    HfExport contents{.model = model,
                      .source_files = model.source_files,
                      .is_unchanged = is_untrained && !model.has_adapters_tokenizer,
                      .is_untrained = is_untrained,
                      .dtype = options.dtype(),
                      .has_template_file = saved.unmerged().spec.lora.has_value()};
    if (saved.tokenizer().known() || !has_tokenizer_files(model.source_files))
        contents.tokenizer = saved.tokenizer_if_any("no tokenizer is written");
    return contents.small_files();
}

// `write` writes `files` and the weights.
inline void export_folder(const ExportOptions& options, const Metadata& files, const OverwriteRule& rule,
                          const std::function<void()>& write) {
    const fs::path folder = options.output;
    if (!has_tokenizer_files(files) && fs::exists(folder / kTokenizerName))
        refuse("-o {} holds another model's tokenizer. Name a new folder.", folder);

    // Those of a model that is replaced go with it. Any others are the user's.
    const bool replaces_model = fs::exists(folder / options.weights_name());
    const std::vector<fs::path> leftovers = leftover_files(folder, files);
    for (const auto& file : files) rule.check(folder / file.first);
    for (const fs::path& path : leftovers) {
        if (replaces_model) rule.check(path);
    }
    const NewFolders created = create_output_folder(folder);
    write();
    for (const fs::path& path : leftovers) {
        if (replaces_model) {
            fs::remove(path);
            print_aside(fmt::format(
                "note: deleted {}, which transformers would have read with the new model.", path));
        } else {
            warn("{} is no part of the export, but transformers may read it too. If so, move it away.", path);
        }
    }
    for (const char* name : kHfWeightsNames) {
        if (options.format == ExportFormat::hf && std::string_view(name) != kHfWeightsName &&
            fs::exists(folder / name))
            warn(
                "{} is of an earlier model. transformers prefers the export, but other programs may not. "
                "Move it away.",
                folder / name);
    }
    ::rmdir((folder / kMoreTemplatesName).c_str());  // if it is empty
}

inline void export_hf(const ExportOptions& options, const ModelSource& model, SavedModel& saved,
                      const OverwriteRule& rule) {
    const Metadata files = files_for_transformers(options, saved);
    export_folder(options, files, rule,
                  [&] { write_hf_folder(options.output, model, files, options.dtype()); });
}

// What the config calls the base. We can open any of these again, and PEFT those that transformers can.
inline std::string base_for_peft(const ModelRecord& record) {
    std::string name = record.means_its_base && !record.base.empty() ? record.base : record.name;
    if (name.empty())
        refuse("the adapter lies on {}, which PEFT cannot make. Use --format hf.", record.describe());
    std::error_code ignored;
    if (fs::path(name).filename() == kHfWeightsName) return fs::path(name).parent_path();
    const std::optional<std::string> repository = hub_repository(name);
    const bool is_adapter = repository
                                ? hub_file_if_any(*repository, kHfAdapterName, {.offline = true}).has_value()
                                : fs::exists(fs::path(name) / kHfAdapterName, ignored);
    const bool is_plain = repository || fs::exists(fs::path(name) / kHfConfigName, ignored);
    // PEFT would put the new adapter in place of one that lies beneath it.
    if (is_plain && (!is_adapter || (record.means_its_base && record.base.empty()))) return name;
    // The config has no place for the model that training put beneath that adapter.
    const bool has_own_base = !record.means_its_base && !record.base.empty();
    warn(
        "PEFT cannot load the adapter's base by its name, or gets it wrong. Write that with export -e {}{} "
        "--format hf, and hand it to PeftModel.from_pretrained{}.",
        folder_argument(name), has_own_base ? " --base " + folder_argument(record.base) : "",
        has_own_base ? ", and to this program with --base" : "");
    return name;
}

// AutoPeftModel resizes a base only to a larger tokenizer.
inline void warn_of_resized_base(const OpenedModel& adapter, const std::string& base) {
    const std::optional<std::string> repository = hub_repository(base);
    const std::optional<fs::path> config =
        (repository ? files_on_hub(*repository, {.offline = true}) : files_in(base))(kHfConfigName);
    if (!config || !adapter.base_record->means_its_base) return;
    const int tokens = adapter.tokenizer ? adapter.tokenizer->vocab_size() : 0;
    if (adapter.spec.vocab == std::max(read_hf_config(*config).vocab, tokens)) return;
    warn(
        "AutoPeftModel cannot load this adapter. Call resize_token_embeddings({}) on its base, and hand that "
        "to PeftModel.from_pretrained.",
        adapter.spec.vocab);
}

inline void export_peft(const ExportOptions& options, SavedModel& saved, const OverwriteRule& rule) {
    const OpenedModel& adapter = saved.unmerged();
    Metadata files = files_for_transformers(options, saved);
    files.erase(kHfConfigName);
    const std::string base = base_for_peft(*adapter.base_record);
    files[kHfAdapterName] = json_text(peft_config(adapter.spec, base), 2) + "\n";
    const BasePrecision precision = adapter.spec.lora->base_precision;
    export_folder(options, files, rule, [&] {
        // Reading the base compares it with the record of training, which PEFT's files do not keep.
        if (!adapter.base_record->checksums.empty())
            stream_weights(adapter.spec.base(), adapter.base_weights, DType::f32, true,
                           [](const ParameterRow&, std::span<float>) {});
        std::vector<PeftTensor> tensors = peft_tensors(adapter);
        if (adapter.base_record->means_its_base)
            add_peft_embeddings(tensors, adapter.spec, adapter.base_weights);
        write_folder(options.output, files, kPeftWeightsName, [&](AtomicFile& file) {
            write_peft_weights(file, std::move(tensors), precision, options.dtype());
        });
    });
    warn_of_resized_base(adapter, base);
    if (valid_utf8_length(base) < base.size())
        warn(
            "{} cannot hold the base's path, which is not UTF-8. Name the base when you load the adapter, "
            "here with --base.",
            kHfAdapterName);
    if (!is_quantized(precision)) return;
    warn(
        "the adapter was trained on --base-precision {}, and scores differently on other weights. --format "
        "hf merges it into those that it saw.",
        stored_name(precision));
}

inline void export_gguf(const ExportOptions& options, const ModelSource& model, SavedModel& saved) {
    const Tokenizer tokenizer = saved.tokenizer().required();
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

    if (options.format != ExportFormat::llmc) warn_of_lone_model_file(opened);
    const bool is_apart = options.format == ExportFormat::peft;
    is_apart ? export_peft(options, saved, rule) : export_merged(options, saved, rule);
    say("wrote {}: {}{}, {}", options.output,
        is_apart ? describe_adapter(opened.spec) : describe_shape(saved.model().spec),
        opened.spec.lora && !is_apart ? ", with its adapter merged" : "",
        is_quantized ? "Q8_0" : name_of(options.dtype()));
}

}  // namespace llmc
