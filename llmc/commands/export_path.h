// The export command's settings, and where it may write.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "llmc/core/new_folders.h"
#include "llmc/core/overwrite.h"
#include "llmc/setup/model_users.h"
#include "llmc/setup/saved_model.h"

namespace llmc {

enum class ExportFormat { hf, peft, gguf, llmc };
enum class ExportPrecision { fp32, bf16, q8_0 };

struct ExportOptions {
    SavedModelOptions model;
    std::optional<ExportFormat> format;
    std::string output;
    ExportPrecision precision = ExportPrecision::fp32;
    bool replace = false;

    bool writes_folder() const { return format == ExportFormat::hf || format == ExportFormat::peft; }
    // Of a folder's files, the one with the weights.
    const char* weights_name() const {
        return format == ExportFormat::peft ? kPeftWeightsName : kHfWeightsName;
    }
    DType dtype() const { return precision == ExportPrecision::bf16 ? DType::bf16 : DType::f32; }
};

// Where the files of a model from the Hub are, in our cache and in Hugging Face's.
inline void add_cached_folders(const std::string& name, std::vector<fs::path>& folders) {
    const std::optional<std::string> repository = hub_repository(name);
    if (!repository) return;
    for (const char* file : {kHfConfigName, kHfAdapterName, kTokenizerName}) {
        if (const std::optional<fs::path> path = hub_file_if_any(*repository, file, {.offline = true}))
            folders.push_back(path->parent_path());
    }
}

// A folder for transformers has files with the same names as the source's, so those count one by one.
// `origin` is known once the model has been opened.
inline std::vector<fs::path> export_inputs(const ExportOptions& options, const ModelRecord& origin = {}) {
    std::vector<std::string> models = origin.underlying;
    models.push_back(options.model.name);
    std::vector<fs::path> inputs;
    for (const std::string& model : models) {
        if (!model.empty() && is_model_path(model)) inputs.emplace_back(model);
    }
    const std::string& tokenizer = options.model.tokenizer;
    if (tokenizer != "gpt2" && tokenizer != "byte") inputs.emplace_back(tokenizer);
    if (!options.writes_folder()) return inputs;
    for (const std::string& name : models) add_cached_folders(name, inputs);
    add_cached_folders(tokenizer, inputs);
    std::error_code ignored;
    for (fs::path folder : std::vector(inputs)) {
        if (fs::is_regular_file(folder, ignored) &&
            (is_peft_file(folder) || is_hf_weights_file(folder) ||
             std::ranges::count(kHfVocabularyNames, folder.filename().string()) > 0))
            folder = fs::absolute(folder).parent_path();
        for (const std::string& name : names_in(folder)) {
            if (fs::is_regular_file(folder / name, ignored)) inputs.push_back(folder / name);
        }
    }
    return inputs;
}

// Whether what is at `path` has no model's settings, or is a model of the kind that `format` writes.
inline bool is_replaceable_by(ExportFormat format, const fs::path& path) {
    // Beside full weights, an adapter would become part of that model.
    if (format == ExportFormat::peft) return !fs::exists(path / kHfConfigName);
    if (format == ExportFormat::hf)
        return !fs::exists(path / kHfAdapterName) &&
               (fs::exists(path / kHfWeightsName) || !fs::exists(path / kHfConfigName));
    const MappedFile file(path);
    if (file.bytes().empty()) return true;
    return format == ExportFormat::gguf ? file.bytes().starts_with("GGUF")
                                        : magic_of(file.bytes()) == kLlmcModelMagic;
}

// Whether an export to `output` changes `model`, which is a file, a folder or a name on the Hub.
inline bool overwrites_model(const fs::path& output, const std::string& model) {
    std::vector<fs::path> places{model};
    add_cached_folders(model, places);
    std::error_code ignored;
    // A file of weights is read with the config beside it.
    const fs::path folder = fs::path(model).parent_path();
    if (fs::is_regular_file(model, ignored) && fs::exists(folder / kHfConfigName, ignored))
        places.push_back(folder);
    // A model's files may be links into another folder.
    for (const fs::path& place : std::vector(places)) {
        for (const std::string& name : names_in(place)) {
            if (name.ends_with(".safetensors"))
                places.push_back(fs::canonical(place / name, ignored).parent_path());
        }
    }
    return std::ranges::any_of(places,
                               [&](const fs::path& place) { return fs::equivalent(place, output, ignored); });
}

// A run's checkpoints hold neither its base nor its reference, and are of no use without them.
inline void refuse_needed_model(const fs::path& output) {
    for (const ModelUse& use : current_model_uses()) {
        if (!overwrites_model(output, use.model)) continue;
        refuse(
            "-o {} is the {} of the run in {}, which has no copy of it. Name a new path, or first delete "
            "that run or move the model away.",
            output, use.role, use.run);
    }
}

// Beyond the rule of all commands, even --replace spares a run's files, a model that a run needs, and a model
// of another format.
inline void check_export_path(const ExportOptions& options, const OverwriteRule& rule) {
    const fs::path path = options.output;
    const bool is_folder = options.writes_folder();
    std::error_code ignored;
    const auto is_run = [&](const fs::path& folder) { return !checkpoint_files(folder).empty(); };
    if (fs::equivalent(path, options.model.name, ignored) && !is_run_file(path.filename()))
        refuse("-o {} is the model itself. Name a new path.", path);
    if ((is_run_file(path.filename()) && is_run(fs::absolute(path).parent_path())) ||
        (is_folder && (is_run(path) || holds_our_settings(path)))) {
        refuse("-o {} belongs to a training run. Name a new path.", path);
    }
    if (!fs::exists(path, ignored)) {
        const NewFolders trial = create_folder_for(path);  // refuses, or goes again
        return;
    }
    if (fs::is_directory(path) != is_folder)
        refuse("-o {} is a {}", path, is_folder ? "file. Name a folder." : "folder. Name a file.");
    rule.check_not_input(path);
    if (!is_folder) require_regular_or_absent(path);
    if (!is_replaceable_by(*options.format, path))
        refuse("-o {} holds something that is no earlier export of this format. Name a new path.", path);
    if (!fs::is_empty(path, ignored)) refuse_needed_model(path);
    if (!is_folder) return rule.check(path);
    if (fs::is_symlink(path / kMoreTemplatesName, ignored))
        refuse("{} is a link, and the export would change the folder that it leads to. Delete the link.",
               path / kMoreTemplatesName);
    for (const char* name : {options.weights_name(), kTokenizerName}) rule.check(path / name);
    for (const char* name : kHfSettingsNames) rule.check(path / name);
}

// Other programs, and -e, go by the end of a name.
inline void warn_of_misleading_name(const ExportOptions& options) {
    const fs::path ending = fs::path(options.output).extension();
    if (ending == ".safetensors" || (ending == ".gguf" && options.format != ExportFormat::gguf))
        warn("-o {} is named like a {} file, but this --format writes {}.", options.output, ending.string(),
             options.writes_folder() ? "a folder" : "another kind");
}

// The files in `folder` that transformers would read along with an export of `written`.
inline std::vector<fs::path> leftover_files(const fs::path& folder, const Metadata& written) {
    std::vector<std::string> names = hf_tokenizer_file_names(files_in(folder));
    names.insert(names.end(), kHfSettingsNames.begin(), kHfSettingsNames.end());
    if (written.contains(kHfAdapterName)) names.emplace_back(kPeftPickleName);
    std::vector<fs::path> paths;
    for (const std::string& name : names) {
        if (!written.contains(name) && fs::exists(folder / name)) paths.push_back(folder / name);
    }
    return paths;
}

}  // namespace llmc
