// What the exports for transformers and PEFT share: a folder of small files beside the weights.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "llmc/commands/export_path.h"
#include "llmc/formats/hf_export.h"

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
                      .is_adapters_tokenizer = model.has_adapters_tokenizer,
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

}  // namespace llmc
