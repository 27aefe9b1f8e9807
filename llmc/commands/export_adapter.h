// export --format peft: the adapter alone, and what PEFT will make of its base.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "llmc/commands/export_folder.h"
#include "llmc/formats/peft_export.h"
#include "llmc/model/weight_loading.h"

namespace llmc {

// What the config calls the base. We can open any of these again, and PEFT those that transformers can.
inline std::string base_for_peft(const ModelRecord& record) {
    std::string name = record.means_its_base && !record.base.empty() ? record.base : record.name;
    if (name.empty())
        refuse("the adapter lies on {}, which PEFT cannot make. Use --format hf.", record.describe());
    std::error_code ignored;
    if (const fs::path folder = fs::path(name).parent_path();
        fs::path(name).filename() == kHfWeightsName && fs::exists(folder / kHfConfigName, ignored) &&
        !fs::exists(folder / kHfAdapterName, ignored) &&
        !read_json_file(folder / kHfConfigName).contains("transformers_weights"))
        return folder;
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

}  // namespace llmc
