// Opens whatever a user gives as a model. An adapter comes with its base, apart: see adapter.h for merging.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "llmc/checkpoint/run_folder.h"
#include "llmc/hub/default_data.h"
#include "llmc/model/families/presets.h"
#include "llmc/model/families/tokenizer_class.h"
#include "llmc/setup/open_peft.h"
#include "llmc/setup/reopen_model.h"

namespace llmc {

// A model file that is still part of its checkpoint has that one's tokenizer and source files.
inline std::optional<OpenedModel> model_of_checkpoint_file(const fs::path& name) {
    const bool is_in_run =
        checkpoint_step(name.filename()) && !marked_steps_in(fs::absolute(name).parent_path()).empty();
    const fs::path path = is_in_run ? name : fs::weakly_canonical(name);
    const std::optional<int64_t> step = checkpoint_step(path.filename());
    if (!step) return std::nullopt;
    try {
        return contents_of(open_checkpoint(fs::absolute(path).parent_path(), *step, true));
    } catch (const Error&) {
        return std::nullopt;  // The model is of use without the rest.
    }
}

// Only the model's own file has to be whole, so that it can be saved from a checkpoint that is not.
inline void verify_checkpoint_file(const fs::path& name, const Notice& notice) {
    const fs::path path = fs::weakly_canonical(name), folder = path.parent_path();
    const std::optional<int64_t> step = checkpoint_step(path.filename());
    std::error_code error;
    // llm.c's marks are empty.
    if (!step || fs::file_size(folder / mark_name(*step), error) == 0 || error) return;
    CheckpointMark mark;
    try {
        mark = read_mark(folder, *step);
    } catch (const Error& fault) {
        return notice(fmt::format("note: {} cannot be checked for damage, because {}", name, fault.what()));
    }
    try {
        for (const MarkedFile& file : mark.files) {
            if (file.name == path.filename()) file.verify(folder);
        }
    } catch (const Error& fault) {
        refuse(
            "the checkpoint of step {} in {} cannot be used: {} Name another, or copy the file out of that "
            "folder to use it as it is.",
            *step, folder, fault.what());
    }
}

inline bool knows_its_tokenizer(const OpenedModel& model) {
    return model.tokenizer || !model.tokenizer_fault.empty();
}

// Of a file that is no part of a PEFT folder. An adapter is still without its base.
inline OpenedModel contents_of_file(const std::string& name) {
    OpenedModel model{open_model_file(name)};
    if (is_hf_weights_file(name)) {
        read_companion_files(model, files_in(fs::absolute(name).parent_path()), name);
        require_embeddings(model, name);
        if (knows_its_tokenizer(model)) return model;
    }
    if (std::optional<OpenedModel> saved = model_of_checkpoint_file(name)) {
        static_cast<ModelSource&>(*saved) = static_cast<const ModelSource&>(model);
        model = *saved;
        if (knows_its_tokenizer(model)) return model;
    }
    // A tokenizer beside the file may belong to something else, so its size has to match.
    const fs::path beside = find_tokenizer_file(fs::absolute(name).parent_path());
    if (!beside.empty())
        fault_of_reading([&] { model.tokenizer = load_tokenizer(beside, tokenizer_class_of); });
    if (const int size = model.tokenizer ? model.tokenizer->vocab_size() : 0;
        size != model.spec.vocab && !leaves_spare_rows(size, model.spec.vocab))
        model.tokenizer.reset();
    if (model.tokenizer && !RunFolder::wrote_tokenizer(beside.parent_path()).value_or(true)) {
        warn_once(
            fmt::format("{} gets the tokenizer {}, which the run in that folder did not write. If it is not "
                        "the model's, copy the model elsewhere and name its --tokenizer.",
                        fs::path(name), beside));
    }
    return model;
}

// transformers' Trainer saves into checkpoint-STEP, PEFT saves a named adapter under its name, and the Hub's
// cache has a snapshot for each commit.
inline void refuse_folder_of_models(const fs::path& folder) {
    const auto is_model = [](const fs::path& path) {
        std::error_code ignored;
        return fs::exists(path / kHfConfigName, ignored) || fs::exists(path / kHfAdapterName, ignored);
    };
    if (is_model(folder)) return;
    std::vector<std::string> names = names_in(folder);
    for (const std::string& commit : names_in(folder / "snapshots")) names.push_back("snapshots/" + commit);
    const auto inner = std::ranges::find_if(names, [&](const auto& name) { return is_model(folder / name); });
    if (inner == names.end()) return;
    refuse("{} has neither a checkpoint nor a config.json. Name a model inside it, such as {}.", folder,
           folder / *inner);
}

// A base is a model like any other, so opening an adapter opens a second model, with an opener of its own.
class ModelOpener {
public:
    // `base` is --base.
    explicit ModelOpener(HubOptions hub, std::string base = "", int depth = 0)
        : hub_(std::move(hub)), base_(std::move(base)), depth_(depth) {}

    OpenedModel open(const std::string& name, const ModelCheck& check = {}) const {
        if (const std::optional<ModelShape> shape = descriptor_shape(name))
            return new_model(spec_of(*shape), 42);
        if (const std::optional<std::string> repository = hub_repository(name))
            return open_hub(*repository, check);
        std::error_code ignored;
        if (fs::is_directory(name, ignored)) return open_folder(name, check);
        if (!fs::exists(name, ignored)) {
            refuse(
                "{} {} is no file, folder or known shape.{} Name a saved model, gpt2, hf:OWNER/NAME, or a "
                "new one: {}. --layers and --channels give other shapes.",
                depth_ == 0 ? "-e" : "--base", name, hub_name_advice(name), descriptor_names());
        }
        if (is_peft_file(name)) {
            const fs::path folder = fs::absolute(name).parent_path();
            if (fs::path(name).filename() == kPeftPickleName &&
                fs::exists(folder / kPeftWeightsName, ignored))
                refuse("{} lies beside {}, which PEFT prefers. Move that away, or name the folder.",
                       fs::path(name), kPeftWeightsName);
            return open_hf_folder(folder);
        }
        OpenedModel model = contents_of_file(name);
        verify_checkpoint_file(name, hub_.notice);
        model.origin.name = lasting_path(name);
        return with_base(model, !model.is_from_run);
    }

    OpenedModel open_folder(const fs::path& folder, const ModelCheck& check = {}) const {
        if (const std::optional<Checkpoint> checkpoint = newest_checkpoint(folder)) {
            if (depth_ > 0)
                hub_.notice(fmt::format("using the checkpoint of step {} in {}, the newest.",
                                        checkpoint->step, folder));
            return with_base(contents_of(*checkpoint));
        }
        refuse_folder_of_models(folder);
        return open_hf_folder(folder, check);
    }

    // Its Hugging Face or PEFT files, even if a run has been saved beside them.
    OpenedModel open_hf_folder(const fs::path& folder, const ModelCheck& check = {}) const {
        const FindModelFile find = files_in(folder);
        const auto open_full = [&](bool with_companions) {
            OpenedModel model = open_hf_files(find, in_quotes(folder), with_companions);
            model.origin.name = lasting_path(folder);
            return model;
        };
        if (!find(kHfAdapterName)) return open_full(depth_ == 0);
        return open_peft(
            {find, in_quotes(folder), lasting_path(folder)}, [&] { return open_full(false); }, check);
    }

    // For a name in a model's files. A checkpoint is named by its file, so a folder means Hugging Face's
    // files, even if a run has since been saved beside them.
    OpenedModel open_recorded(const std::string& name, const ModelCheck& check = {}) const {
        std::error_code ignored;
        const bool is_hf_folder = fs::is_directory(name, ignored) && !hub_repository(name) &&
                                  (has_full_weights(files_in(name)) || files_in(name)(kHfAdapterName));
        return is_hf_folder ? open_hf_folder(name) : open(name, check);
    }

    // For one of our own adapters. Any other model stays as it is.
    OpenedModel with_base(OpenedModel model, bool is_lone_file = false) const {
        if (!model.spec.lora) return model;
        ReopenedModel base = reopen(*model.base_record, model.spec.base(), "the adapter's base");
        model.base_weights = base.recorded.weights;
        model.base_record = base.recorded.record;
        model.is_merged = base.model.is_merged;
        model.exact_in_bf16 = base.model.exact_in_bf16;
        model.origin.underlying = model.base_record->all_names();
        if (!base_.empty()) model.origin.base = model.base_record->name;
        if (is_lone_file) borrow_companions(model, base.model);
        return model;
    }

    ReopenedModel reopen(const ModelRecord& record, const ModelSpec& spec, const char* role) const {
        // Of a run folder, the step that was trained on counts. A file names any other.
        std::string chosen = base_;
        const fs::path own = fs::path(record.name).filename(), there = fs::path(base_) / own;
        if (std::error_code ignored; !base_.empty() && checkpoint_step(own) && fs::exists(there, ignored)) {
            hub_.notice(fmt::format("using {} as {}.", there, role));
            chosen = there;
        }
        return reopen_model(
            record, spec, role, depth_ == 0, chosen, [&](const std::string& name, const std::string& base) {
                return base_.empty() ? deeper(base).open_recorded(name) : deeper(base).open(name);
            });
    }

private:
    ModelOpener deeper(const std::string& base = "") const {
        constexpr int kMostAdapters = 8;
        if (depth_ == kMostAdapters)
            refuse("more than {} adapters lie on one another, so one may be its own base.", kMostAdapters);
        return ModelOpener(hub_, base, depth_ + 1);
    }

    OpenedModel open_hub(const std::string& repository, const ModelCheck& check) const {
        HubModel(repository, hub_).note_other_commit();
        const bool is_adapter = hub_has_adapter(repository, hub_);
        const bool downloads = !is_adapter && !has_cached_weights(repository);
        const auto open_full = [&](bool with_companions) {
            OpenedModel model =
                open_hub_model(repository, hub_, with_companions, downloads ? check : nullptr);
            model.origin.name = pinned_hub_name(repository);
            return model;
        };
        if (!is_adapter) return open_full(depth_ == 0);
        OpenedModel model = open_peft(
            {files_on_hub(repository, hub_), repository, pinned_hub_name(repository)},
            [&] { return open_full(false); }, check);
        if (depth_ == 0) HubModel(repository, hub_).note_unfetched_settings();
        return model;
    }

    OpenedModel open_peft(const PeftFolder& folder, const std::function<OpenedModel()>& open_beside,
                          const ModelCheck& check) const {
        const PeftConfig config(folder.find(kHfAdapterName).value());
        if (base_.empty() && has_full_weights(folder.find)) {
            hub_.notice(
                fmt::format("note: the PEFT adapter in {} is applied to the full weights beside it, as "
                            "transformers does.",
                            folder.name));
            return with_peft_adapter(open_beside(), config, folder);
        }
        find_peft_weights(folder);
        const auto check_with_adapter = [&](OpenedModel early) {
            const EarlyLines lines;
            read_peft_companions(early, folder);
            early.spec.lora = config.lora(early.spec);
            try {
                if (check) check(early);
            } catch (const Error& error) {
                throw UnfitModel(error);
            }
        };
        const OpenedModel base = opening("the adapter's base", depth_ == 0, [&] {
            return merged(base_.empty()
                              ? deeper().open_recorded(peft_base_name(config, folder.origin, depth_ == 0),
                                                       check_with_adapter)
                              : deeper().open(base_, check_with_adapter));
        });
        hub_.notice(fmt::format("using the PEFT adapter in {} on {}.", folder.name, base.origin.describe()));
        OpenedModel model = with_peft_adapter(base, config, folder);
        if (const std::optional<std::string> repository = hub_repository(base.origin.name);
            repository && !model.has_adapters_tokenizer)
            HubModel(*repository, hub_).note_unfetched_settings();
        if (!base_.empty()) model.origin.base = base.origin.name;
        return model;
    }

    HubOptions hub_;
    std::string base_;
    int depth_;  // how many adapters lie on the model
};

inline void require_use_of_base(const ModelSpec& spec, const std::string& name, const std::string& base) {
    if (base.empty() || spec.lora) return;
    refuse("--base names the model under an adapter, and -e {} is no adapter. Leave --base out.", name);
}

// `name` is a file, a run folder, a Hugging Face or PEFT folder, "gpt2", "hf:OWNER/NAME", or a descriptor
// such as "d12", which gives a new model with llm.c's initial weights. A folder of that name is "./d12".
inline OpenedModel open_model(const std::string& name, const HubOptions& hub = {},
                              const std::string& base = "", const ModelCheck& check = {}) {
    OpenedModel model = ModelOpener(hub, base).open(name, [&](const OpenedModel& early) {
        require_use_of_base(early.spec, name, base);
        const EarlyLines lines;
        if (check) check(early);
    });
    require_use_of_base(model.spec, name, base);
    return model;
}

// A Hugging Face or PEFT folder. It downloads no base.
inline OpenedModel open_model_folder(const fs::path& folder) {
    return ModelOpener({.offline = true}).open_hf_folder(folder);
}

inline OpenedModel model_of(const Checkpoint& checkpoint, const HubOptions& hub = {},
                            const std::string& base = "") {
    return ModelOpener(hub, base).with_base(contents_of(checkpoint));
}

// DPO's reference, for a run of `spec` that resumes. `base` is --base, which names it if there is no adapter.
inline RecordedWeights open_reference(const ModelRecord& record, const ModelSpec& spec, const HubOptions& hub,
                                      const std::string& base = "") {
    if (!spec.lora) return ModelOpener(hub, base).reopen(record, spec, "DPO's reference").recorded;
    const auto open = [&](const std::string& name, const std::string& earlier_base) {
        // Our own file can be read without its base.
        std::error_code ignored;
        if (fs::is_regular_file(name, ignored)) return OpenedModel{open_model_file(name)};
        return ModelOpener(hub, base.empty() ? earlier_base : base).open_recorded(name);
    };
    return reopen_model(record, spec, "DPO's reference", false, "", open).recorded;
}

// It downloads no weights. An adapter's lacks any tokens that it adds.
inline ModelSpec hub_model_spec(const std::string& repository, const HubOptions& hub,
                                const std::string& base = "") {
    const auto spec_of_full = [&](const std::string& name) {
        return read_hf_config(hub_file(name, kHfConfigName, hub));
    };
    HubModel(repository, hub).note_other_commit();
    if (!hub_has_adapter(repository, hub)) {
        ModelSpec spec = spec_of_full(repository);
        require_use_of_base(spec, "hf:" + repository, base);
        return spec;
    }
    const PeftConfig config(hub_file(repository, kHfAdapterName, hub));
    const std::string name = !base.empty()                                     ? base
                             : hub_file_if_any(repository, kHfConfigName, hub) ? "hf:" + repository
                                                                               : peft_base_name(config, "");
    const std::optional<std::string> on_hub = hub_repository(name);
    ModelSpec spec = on_hub ? spec_of_full(*on_hub) : open_model(name, hub).spec.base();
    spec.lora = config.lora(spec);
    return spec;
}

}  // namespace llmc
