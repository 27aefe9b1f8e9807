// The inspect command: what a file or a run folder holds, and whether it is whole.
#pragma once

#include <algorithm>
#include <array>
#include <iterator>
#include <span>
#include <string>
#include <vector>

#include "llmc/chat/template_damage.h"
#include "llmc/commands/inspect_uncheckable.h"
#include "llmc/data/choices.h"
#include "llmc/data/open_data.h"
#include "llmc/model/families/tokenizer_class.h"
#include "llmc/model/weight_loading.h"
#include "llmc/setup/open_model.h"
#include "llmc/train/progress.h"

namespace llmc {

constexpr const char* kNothingToInspect = "it holds no run, model or token shards";

class NotChecked : public Error {
public:
    explicit NotChecked(const std::string& why) : Error(kExitBadInput, why) {}
};

inline void refuse_damaged_templates(const Tokenizer& tokenizer) {
    if (const std::string damage = template_damage(tokenizer); !damage.empty())
        refuse("its chat template {}. Get the model again.", damage);
}

// A model opens without these, but damaged ones leave its folder less than whole. Returns the end of its
// line.
inline const char* check_companion_files(const fs::path& folder) {
    const FindModelFile find = files_in(folder);
    if (const std::optional<fs::path> path = find(kHfGenerationName)) read_json_file(*path);
    try {
        if (const std::optional<Tokenizer> tokenizer = find_model_tokenizer(find, tokenizer_class_of))
            refuse_damaged_templates(*tokenizer);
        return "";
    } catch (const UnsupportedTokenizer&) {
        return "; its tokenizer is not checked";
    }
}

// Each of these describes in one line, or refuses with what is wrong.

inline std::string describe_model(const ModelSource& model) {
    stream_weights(model.spec, finite_weights(model), DType::f32, true,
                   [](const ParameterRow&, std::span<float>) {});
    const int64_t count = ParameterTable(model.spec).count();
    if (!model.spec.lora)
        return fmt::format("a model of {} parameters: {}", count, describe_shape(model.spec));
    return fmt::format("{}, of {} parameters, for {}", describe_adapter(model.spec), count,
                       model.base_record->describe());
}

// Reading it compares it with the adapter's record.
inline std::string describe_base(const ModelSource& adapter) {
    const OpenedModel model = ModelOpener({.offline = true}).with_base({adapter});
    return fmt::format("{}, as in training, {}", model.base_record->describe(),
                       describe_model(base_of(model)));
}

// One of ours that `path` is, or the newest of its run. Any fault has been reported.
inline std::optional<ModelSource> adapter_in(const fs::path& path) {
    try {
        const std::vector<int64_t> steps = marked_steps_in(path);
        const SafetensorsIndex file(steps.empty() ? path : path / model_name(steps.back(), ".safetensors"));
        if (file.metadata().contains(kAdapterKey)) return open_safetensors_model(file);
        return std::nullopt;
    } catch (const Error&) {
        return std::nullopt;
    }
}

inline std::string describe_peft_folder(const fs::path& folder) {
    // Damage to its own files is found even if its base is not here, or we lack its kind.
    const MappedFile weights(find_peft_weights({files_in(folder), in_quotes(folder)}));
    if (weights.path().extension() == ".safetensors") SafetensorsFile{weights};
    const char* note = check_companion_files(folder);
    const OpenedModel model = open_model_folder(folder);
    return fmt::format("PEFT's files of {}, {}{}", describe_model(model), describe_model(base_of(model)),
                       note);
}

inline std::string describe_checkpoint(const fs::path& folder, int64_t step) {
    const Checkpoint checkpoint = open_checkpoint(folder, step);
    const std::optional<Progress> progress = recorded_progress(folder, step, checkpoint.model.spec.vocab);
    return fmt::format(
        "{}{}{}",
        checkpoint.is_from_llmc() ? "llm.c's checkpoint, without checksums, of " : "a checkpoint of ",
        describe_model(checkpoint.model),
        progress && progress->health.has_diverged ? "; its run had diverged" : "");
}

// A save writes the mark last, and a deletion removes it first.
inline std::string describe_checkpoint_of_any_run(const fs::path& folder, int64_t step) {
    const bool was_marked = fs::exists(folder / mark_name(step));
    try {
        return describe_checkpoint(folder, step);
    } catch (const Error&) {
        if ((was_marked && fs::exists(folder / mark_name(step))) || !is_run_going(folder)) throw;
        throw NotChecked("the run is going, and saves or deletes this step");
    }
}

inline std::string describe_tokens(const std::string& pattern, const std::vector<fs::path>& shards) {
    const TokenData data(pattern, shards);
    if (const std::optional<fs::path> missing = missing_shard(pattern, shards))
        refuse("the shard {} is missing. Restore it, or tokenize the text again.", *missing);
    std::vector<int32_t> ids;
    int32_t largest = 0;
    for (int64_t first = 0; first < data.size(); first += std::ssize(ids)) {
        ids.resize(std::min<int64_t>(data.size() - first, 1 << 20));
        data.read(first, ids, INT32_MAX);
        largest = std::max(largest, std::ranges::max(ids));
    }
    const std::optional<Tokenizer> maker = data.recorded_tokenizer();
    if (const std::string fault = maker ? "" : data.tokenizer_fault(); !fault.empty()) warn_once(fault);
    if (maker && largest >= maker->vocab_size()) {
        refuse("it has the id {}, but its tokenizer has only {} tokens. Tokenize the text again.", largest,
               maker->vocab_size());
    }
    const std::optional<TokenizerId> tokenizer = data.tokenizer_id();
    return fmt::format("{} tokens in {} file(s), with ids up to {}{}", data.size(), data.shards().size(),
                       largest, tokenizer ? ", from the tokenizer " + tokenizer->describe() : "");
}

inline std::string describe_tokenizer(const Tokenizer& tokenizer) {
    return fmt::format("the tokenizer {}, of {} tokens{}", tokenizer.id().describe(), tokenizer.vocab_size(),
                       tokenizer.vocabulary().usage.chat_templates.empty() ? "" : ", with a chat template");
}

inline void require_intact_weights(const MappedFile& file) {
    if (file.path().extension() == ".safetensors") {
        SafetensorsFile{file};
    } else {
        TorchFile{file};
    }
}

inline std::string describe_weights_shard(const MappedFile& file, const fs::path& folder) {
    if (fs::exists(folder / kHfConfigName) &&
        weights_read_with(folder).contains(folder / file.path().filename()))
        return "part of " + describe_model(open_model_folder(folder));
    require_intact_weights(file);
    throw NotChecked("it is intact, but not among the weights that its folder is loaded from");
}

inline std::string describe_weights(const MappedFile& file) {
    const fs::path& path = file.path();
    ModelSource model;
    try {
        model = open_model_file(path);
    } catch (const Error& error) {
        const bool is_foreign =
            is_foreign_safetensors(path) ||
            (!is_weights_name(path.filename()) &&
             (is_zip(file.bytes()) || is_recognized([&] { return !TorchFile(file).tensors().empty(); })));
        if (!is_foreign) throw;
        throw NotChecked(
            fmt::format("it is intact, but holds no model that can be read here: {}", error.what()));
    }
    return describe_model(model);
}

inline std::string describe_file(const fs::path& path) {
    const fs::path folder = fs::absolute(path).parent_path();
    const std::string name = path.filename().string();
    const MappedFile file(path);
    if (const std::optional<int64_t> step = checkpoint_step(name)) {
        // A model that has been copied out of its run folder stands alone.
        if (!name.starts_with("model_") || fs::exists(folder / mark_name(*step))) {
            return "part of " + describe_checkpoint(folder, *step);
        }
    }
    if (is_peft_file(path)) return "part of " + describe_peft_folder(folder);
    // As in model-00001-of-00002.safetensors.
    if (name.find("-of-") != std::string::npos &&
        (is_weights_name(name) || fs::exists(folder / kHfConfigName)))
        return describe_weights_shard(file, folder);
    const int32_t magic = magic_of(file.bytes());
    if (magic == kLlmcModelMagic) {
        return fmt::format("{}, {}", describe_model(open_llmc_model(path)),
                           name_of(read_llmc_model_header(FileParts(file)).dtype()));
    }
    if (path.extension() == ".safetensors" || is_hf_weights_file(path)) return describe_weights(file);
    if (is_weights_name(name)) require_intact_weights(file);
    if (magic == kChoicesMagic)
        return fmt::format("{} multiple-choice questions", read_choices(path, INT32_MAX).size());
    if (name == kHfConfigName) return "the settings of a model: " + describe_shape(read_hf_config(path));
    if (magic == kTokenizerMagic || path.extension() == ".json" || name == "merges.txt") {
        return describe_tokenizer(load_tokenizer(path, tokenizer_class_of));
    }
    const std::vector<fs::path> shards = find_shards(path.string());
    if (shards.empty()) refuse("it is {}.", describe_content(file.bytes()));
    return describe_tokens(path.string(), shards);
}

inline std::string describe_hf_folder(const fs::path& folder) {
    const char* note = check_companion_files(folder);
    // Settings that parse and name a type are another kind of model's rather than damaged.
    if (read_json_file(folder / kHfConfigName).contains("model_type")) {
        try {
            const Muted warnings(stderr);
            read_hf_config(folder / kHfConfigName);
        } catch (const Error& error) {
            throw NotChecked(error.what());
        }
    }
    return describe_model(open_model_folder(folder)) + note;
}

inline std::string describe_shards(const std::string& path, const ShardGroup& group) {
    if (group.shards.empty()) refuse("{}.", kNothingToInspect);
    std::string description = describe_tokens(path, group.shards);
    if (group.validation.empty()) return description;
    return description + "; for validation, " + describe_tokens(path, group.validation);
}

// A model would open without most of these, and then be another.
inline void refuse_dangling_model_files(const fs::path& folder) {
    const auto check = [&](const auto& names) {
        for (const char* name : names) {
            if (const std::string fault = link_fault(folder / name); !fault.empty()) refuse("{}", fault);
        }
    };
    check(kHfSettingsNames);
    check(kHfWeightsNames);
    check(kHfVocabularyNames);
    check(kHfBesideVocabularyNames);
    check(std::array{kMoreTemplatesName, kHfAdapterName, kPeftWeightsName, kPeftPickleName});
}

// torch.save writes a zip archive, whose checksums loading does not wait for.
inline void verify_torch_files(const fs::path& path) {
    const auto verify = [](const fs::path& name) {
        if (!fs::is_regular_file(name)) return;
        if (const MappedFile file(name); is_zip(file.bytes())) zip_entries(file, true);
    };
    if (fs::is_regular_file(path) && is_hf_weights_file(path)) verify(path);
    const fs::path folder = is_hf_index(path) ? fs::absolute(path).parent_path() : path;
    for (const std::string& name : names_in(folder)) {
        if (is_weights_name(name)) verify(folder / name);
    }
}

inline std::string describe_path(const std::string& path) {
    refuse_dangling_model_files(path);
    verify_torch_files(path);
    if (fs::exists(fs::path(path) / kHfAdapterName)) return describe_peft_folder(path);
    if (fs::exists(fs::path(path) / kHfConfigName)) return describe_hf_folder(path);
    if (fs::exists(path) && !fs::is_directory(path)) return describe_file(path);
    if (holds_our_settings(path)) refuse("it is a run folder with no checkpoint.");
    return describe_shards(path, {find_shards(path)});
}

// No checkpoint depends on this copy, so the run is whole without it.
inline void warn_of_damaged_tokenizer_copy(const fs::path& run) {
    const fs::path copy = run / kTokenizerName;
    if (std::error_code ignored; !fs::is_regular_file(copy, ignored)) return;
    try {
        load_tokenizer(copy, tokenizer_class_of);
    } catch (const Error& error) {
        warn("{} The checkpoints hold the run's tokenizer, and do not need that file.", error.what());
    }
}

// Goes on after a fault, and exits with status 2 if there was any.
inline int run_inspect(std::span<const std::string> paths) {
    if (paths.empty()) refuse("inspect needs a file or a folder: inspect PATH...");
    int faults = 0;
    const auto report = [&](const std::string& subject, const auto& describe) {
        try {
            say("{}: whole: {}", subject, describe());
        } catch (const UnsupportedTokenizer& error) {
            say("{}: not checked: {}", subject, error.what());
        } catch (const UnsupportedAdapter& error) {
            say("{}: not checked: {}", subject, error.what());
        } catch (const NotChecked& error) {
            say("{}: not checked: {}", subject, error.what());
        } catch (const MissingModel& error) {
            say("{}: not checked: {}", subject, error.what());
        } catch (const Error& error) {
            print_to(stderr, fmt::format("{}: NOT WHOLE: {}\n", subject, error.what()));
            ++faults;
        }
    };
    std::vector<Subject> subjects;
    for (const std::string& path : paths) {
        note_gaps_of_glob(path, [](const std::string& line) { print_to(stderr, line + "\n"); });
        std::ranges::copy(subjects_in(path), std::back_inserter(subjects));
    }
    for (const Subject& subject : subjects) {
        const std::string& path = subject.path;
        if (subject.kind == Subject::Kind::unrelated) {
            say("{}: not checked: {}", path, kNothingToInspect);
            continue;
        }
        if (subject.kind == Subject::Kind::shards) {
            report(path, [&] { return describe_shards(path, subject.group); });
            continue;
        }
        if (std::error_code ignored; fs::is_other(path, ignored)) {
            print_to(
                stderr,
                fmt::format("{}: cannot be checked: it is not a regular file. Name a file or a folder.\n",
                            path));
            ++faults;
            continue;
        }
        if (is_run_folder(path)) warn_of_damaged_tokenizer_copy(path);
        if (is_uncheckable(path)) {
            say("{}: not checked: inspect reads runs, models, token shards, tokenizers and llm.c's choices "
                "files",
                path);
            continue;
        }
        std::error_code error;
        if (!fs::exists(path, error) &&
            (error || (!has_megatron_index(path + ".bin") && expand_glob(path).empty()))) {
            print_to(stderr, fmt::format("{}: not found: {}. Check the path.\n", path,
                                         error ? error.message() : "inspect reads this machine's files"));
            ++faults;
            continue;
        }
        const auto checkpoints = checkpoint_files(path);
        if (checkpoints.empty()) report(path, [&] { return describe_path(path); });
        for (const auto& entry : checkpoints) {
            report(fmt::format("{}, step {}", path, entry.first),
                   [&] { return describe_checkpoint_of_any_run(path, entry.first); });
        }
        if (const std::optional<ModelSource> adapter = adapter_in(path))
            report(path + ", its base", [&] { return describe_base(*adapter); });
    }
    return faults == 0 ? 0 : kExitBadInput;
}

}  // namespace llmc
