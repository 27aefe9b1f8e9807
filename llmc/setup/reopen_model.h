// Finds the model of a ModelRecord again, and refuses one that has changed.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "llmc/core/shell.h"
#include "llmc/formats/hf_config.h"
#include "llmc/setup/adapter.h"
#include "llmc/setup/open_hf_model.h"

namespace llmc {

// A base or a reference cannot be had, though what names it may be whole.
class MissingModel : public Error {
public:
    using Error::Error;
};

// A ModelCheck's refusal, which is no fault of the base that was being opened.
class UnfitModel : public Error {
public:
    explicit UnfitModel(const Error& cause) : Error(cause) {}
};

// A failure says whose it is, since the user did not name this model.
// --base names only the model right beneath the one that the user named, which `is_nearest` says.
inline OpenedModel opening(const char* role, bool is_nearest, const std::function<OpenedModel()>& open) {
    try {
        return open();
    } catch (const MissingModel&) {
        throw;
    } catch (const UnfitModel&) {
        throw;
    } catch (const Error& error) {
        throw MissingModel(error.exit_status(), fmt::format("{} cannot be opened{}: {}", role,
                                                            is_nearest ? ", and --base can name another"
                                                                       : ", and lies too deep for --base",
                                                            error.what()));
    }
}

// Where it was, or else where it would be if it had moved with the run.
inline std::string place_of(const ModelRecord& record, const char* role, const std::string& remedy) {
    std::error_code ignored;
    if (!record.is_path() || fs::exists(record.name, ignored)) return record.name;
    if (fs::exists(record.moved_along, ignored)) return record.moved_along;
    throw MissingModel(kExitBadInput,
                       fmt::format("{}, {}, is no longer there. {}", role, record.describe(), remedy));
}

// After a move, another model may have taken the old place.
inline std::string remedy_for(const ModelRecord& record, bool can_be_named) {
    if (!can_be_named) return "Put it back as it was.";
    std::error_code ignored;
    if (!fs::exists(record.moved_along, ignored) || !fs::exists(record.name, ignored) ||
        fs::equivalent(record.moved_along, record.name, ignored))
        return "Put it back, or name it with --base.";
    return fmt::format("If it was moved or copied together with the run, give --base {}.",
                       shell_quoted(record.moved_along.native()));
}

// The shape does not show everything, such as the norms' epsilon.
inline std::string describe_difference(const ModelSpec& now, const ModelSpec& then) {
    if (describe_shape(now) != describe_shape(then))
        return fmt::format("now {}, and then {}", describe_shape(now), describe_shape(then));
    const Json changes = Json::diff(hf_config(then), hf_config(now));
    if (changes.empty()) return "its adapter's differ";
    return fmt::format("{} is now {}", changes[0]["path"].get<std::string>().substr(1),
                       json_text(changes[0].value("value", Json())));
}

// The part of `model` that a record for `spec` means, with the vocabulary of `spec`.
inline OpenedModel recorded_part(OpenedModel model, bool means_its_base, const ModelSpec& spec) {
    if (model.spec.lora && means_its_base) {
        model.origin = *model.base_record;
        static_cast<ModelSource&>(model) = base_of(model);
    }
    if (spec.lora) return model;
    model = merged(std::move(model));
    ModelSpec grown = model.spec;
    grown.vocab = std::max(grown.vocab, spec.vocab);
    grown.padded_vocab = spec.padded_vocab;
    if (grown != spec) return model;
    if (spec.vocab > model.spec.vocab) model.exact_in_bf16.vocab_tables = false;
    model.weights = resized_weights(model, spec);
    model.spec = spec;
    return model;
}

// Two adapters may differ in how they are trained.
inline bool has_same_tensors(ModelSpec found, const ModelSpec& wanted) {
    if (found.lora && wanted.lora) {
        found.lora->dropout = wanted.lora->dropout;
        found.lora->base_precision = wanted.lora->base_precision;
    }
    return found == wanted;
}

struct ReopenedModel {
    OpenedModel model;
    RecordedWeights recorded;  // of the place where it is now
};

// `open` takes a model's name and its --base.
using OpenNamedModel = std::function<OpenedModel(const std::string&, const std::string&)>;

// The user may have `chosen` another model, whose weights may then differ. Messages call it by its `role`.
inline ReopenedModel reopen_model(const ModelRecord& record, const ModelSpec& spec, const char* role,
                                  bool is_nearest, const std::string& chosen, const OpenNamedModel& open) {
    const std::string remedy = remedy_for(record, !spec.lora && is_nearest && chosen.empty());
    OpenedModel model;
    if (const std::optional<ModelSeed>& seed = record.seed; seed && chosen.empty()) {
        model = new_model(with_vocabulary(spec.base(), seed->vocab), seed->seed, seed->scheme);
    } else {
        const std::string name = chosen.empty() ? place_of(record, role, remedy) : chosen;
        model = opening(role, is_nearest, [&] { return open(name, chosen.empty() ? record.base : ""); });
        if (model.origin.name.empty() && !model.origin.seed) model.origin.name = name;
    }
    model = recorded_part(std::move(model), record.means_its_base, spec);
    const std::string subject = fmt::format("{}, {},", role, model.origin.describe());
    if (!has_same_tensors(model.spec, spec)) {
        refuse("{} has other settings than in training: {}. {}", subject,
               describe_difference(model.spec.base(), spec.base()), remedy);
    }
    ModelRecord now = model.origin;
    now.checksums = record.checksums;
    const auto has_warned = std::make_shared<bool>(false);
    const auto on_change = [=](const std::string& tensor) {
        if (chosen.empty())
            refuse("{} has changed since training: its tensor {} differs. {}", subject, tensor, remedy);
        if (!std::exchange(*has_warned, true))
            warn("--base {} is not {} in training: its tensor {} differs.", chosen, role, tensor);
    };
    return {model, with_record(model, now, on_change)};
}

// For an adapter's file that has been copied out of its run folder.
inline void borrow_companions(OpenedModel& model, OpenedModel base) {
    if (const FindModelFile find = base.unread_files) read_companion_files(base, find, base.origin.name);
    model.source_files = base.source_files;
    model.is_from_run = true;
    if (model.tokenizer) return;
    model.tokenizer = base.tokenizer;
    model.tokenizer_fault = base.tokenizer_fault;
    if (!model.tokenizer) return;
    warn(
        "the adapter is outside its run folder, so it has its base's tokenizer, without any tokens or chat "
        "template that the run added. Put the run's tokenizer.json beside it.");
}

}  // namespace llmc
