// PEFT's adapter_config.json, and its names for an adapter's tensors.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "llmc/core/hf_names.h"
#include "llmc/formats/hf_config.h"
#include "llmc/formats/hf_tensors.h"
#include "llmc/formats/lora_json.h"
#include "llmc/tokenizer/regex.h"

namespace llmc {

constexpr const char* kPeftPrefix = "base_model.model.";
// These follow a module's name.
constexpr const char* kPeftA = ".lora_A.weight";
constexpr const char* kPeftB = ".lora_B.weight";
constexpr const char* kPeftTokenRows =
    ".token_adapter.trainable_tokens_delta";                            // whole rows, not differences
constexpr const char* kPeftWrappedLayer = ".token_adapter.base_layer";  // a module with such rows
// In the metadata of the weights, since PEFT's config has no place for it.
constexpr const char* kBasePrecisionKey = "llmcpp.base_precision";

constexpr const char* kMergeWithPeft =
    "If PEFT's merge_and_unload can merge it, name the result of that. It cannot merge prompt tuning, prefix "
    "tuning or aLoRA";

// As hf_name, for the module around that tensor.
inline std::string hf_module(Param param, int layer, const ModelSpec& spec) {
    const std::string module = module_of(param, spec);
    return layer == kNoLayer ? module : fmt::format("{}{}.{}", family_of(spec).tensors.layer, layer, module);
}

inline std::string hf_full_module(Param param, int layer, const ModelSpec& spec) {
    return (param == Param::head ? "" : family_of(spec).tensors.base) + hf_module(param, layer, spec);
}

// A row of B goes with a row of the base's matrix, so those of queries and keys are reordered as theirs are.
inline void reorder_lora_b(const LoraModule& module, int layer, const ModelSpec& spec, std::span<float> b,
                           RopeLayout from, RopeLayout to) {
    const AttentionSpec& attention = spec.attention();
    const ParameterRow row{
        .param = module.part.target,
        .rows = std::min(module.part.outputs, attention.query_width() + attention.key_width()),
        .cols = spec.lora->rank,
        .role = Role::matrix,
        .layer = layer};
    reorder_heads(row, spec, b, from, to);
}

// Of a kind that we lack, which says nothing against its files.
class UnsupportedAdapter : public Error {
public:
    explicit UnsupportedAdapter(const std::string& message) : Error(kExitBadInput, message) {}
};

class PeftConfig {
public:
    // It refuses what we lack, before any weights are needed.
    explicit PeftConfig(const fs::path& path) : json_(read_json_file(path)), config_(json_, in_quotes(path)) {
        if (config_["peft_type"].text() != "LORA") refuse_unsupported("peft_type");
        require_setting(config_, "task_type", {"CAUSAL_LM"});
        for (const std::string& key : keys_of(config_)) check_setting(key);
        for (const char* key : {"target_modules", "exclude_modules"}) {
            if (is_on(key) && config_[key].value().is_string()) patterns_.emplace(key, compile(config_[key]));
        }
    }
    PeftConfig(const PeftConfig&) = delete;
    PeftConfig& operator=(const PeftConfig&) = delete;

    const std::string& origin() const { return config_.origin(); }
    std::string base_name() const { return text_of("base_model_name_or_path"); }
    std::string revision() const { return text_of("revision"); }

    // Without its trained tokens. Its targets are those that it has in any layer.
    LoraSpec lora(const ModelSpec& base) const {
        const int rank = config_.has("r") ? static_cast<int>(config_["r"].integer(1, kMaxLoraRank)) : 8;
        double alpha = config_.has("lora_alpha") ? read_lora_alpha(config_["lora_alpha"]) : 8;
        if (boolean_or(config_, "use_rslora", false))
            alpha *= std::sqrt(rank);  // it scales by 1 / sqrt(rank)
        const float dropout = config_.has("lora_dropout") ? read_lora_dropout(config_["lora_dropout"]) : 0;
        LoraSpec lora = lora_for(base, rank, alpha, dropout, kAllLinear);
        std::erase_if(lora.targets, [&](Param target) {
            for (int layer = 0; layer < base.depth(); ++layer) {
                if (adapts(target, layer, base)) return false;
            }
            return true;
        });
        if (lora.targets.empty())
            config_["target_modules"].reject(
                "modules in the blocks of its base. Name the right one with --base");
        return lora;
    }

    bool adapts(Param target, int layer, const ModelSpec& base) const {
        const std::string module = hf_full_module(target, layer, base);
        if (is_on("exclude_modules") && matches("exclude_modules", module)) return false;
        if (!matches("target_modules", module)) return false;
        if (!config_.has("layers_to_transform") || patterns_.contains("target_modules")) return true;
        const Json& targets = config_["target_modules"].value();
        if (std::count(targets.begin(), targets.end(), module) > 0) return true;  // named in full
        const Json& layers = config_["layers_to_transform"].value();  // a number counts as a list of one
        return layers.empty() || std::count(layers.begin(), layers.end(), layer) > 0;
    }

    // For the token embedding and the head, in the order of the file's rows. A plain list is the embedding's.
    std::map<Param, std::vector<int32_t>> trainable_tokens(const ModelSpec& base) const {
        std::map<Param, std::vector<int32_t>> tokens;
        if (!is_on("trainable_token_indices")) return tokens;
        const JsonView setting = config_["trainable_token_indices"];
        const auto take = [&](Param table, const JsonView& ids) {
            for (const JsonView& id : ids.items())
                tokens[table].push_back(static_cast<int32_t>(id.integer(0, base.vocab - 1)));
        };
        if (!setting.value().is_object()) {
            take(Param::token_embedding, setting);
            return tokens;
        }
        for (const auto& [name, ids] : setting.members()) {
            const bool is_embedding =
                names_module(name, hf_full_module(Param::token_embedding, kNoLayer, base));
            if (!is_embedding && name != module_of(Param::head, base))
                setting.reject("for the token embedding and lm_head alone");
            take(is_embedding ? Param::token_embedding : Param::head, ids);
        }
        if (base.tied && tokens.contains(Param::head)) {
            if (tokens[Param::head] != tokens[Param::token_embedding])
                setting.reject("the same for the embedding and the head, which are tied");
            tokens.erase(Param::head);
        }
        return tokens;
    }

private:
    // As Python takes a value for true.
    bool is_on(const std::string& key) const {
        if (!config_.has(key)) return false;
        const Json& value = json_[key];
        if (value.is_string()) return !config_[key].text().empty();
        return !value.empty() && value != false && value != 0;
    }

    std::string text_of(const char* key) const { return config_.has(key) ? config_[key].text() : ""; }

    [[noreturn]] void refuse_unsupported(const std::string& key) const {
        throw UnsupportedAdapter(fmt::format("{} sets {} to {:.80}, which is not supported. {}.", origin(),
                                             key, json_text(json_[key]), kMergeWithPeft));
    }

    void check_setting(const std::string& key) const {
        // clang-format off
        static const std::set<std::string> lacking = {
            "use_dora", "rank_pattern", "alpha_pattern", "modules_to_save", "bias", "lora_bias", "use_qalora",
            "layer_replication", "target_parameters", "alora_invocation_tokens", "megatron_config", "use_bdlora",
            "arrow_config", "kasa_config", "velora_config", "monteclora_config", "enable_lora", "init_lora_weights"};
        // We read these, or they do not bear on a trained adapter. PEFT itself corrects fan_in_fan_out.
        static const std::set<std::string> known = {
            "peft_type", "task_type", "base_model_name_or_path", "revision", "r", "lora_alpha", "lora_dropout",
            "use_rslora", "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern",
            "trainable_token_indices", "ensure_weight_tying", "fan_in_fan_out", "inference_mode", "auto_mapping",
            "peft_version", "megatron_core", "qalora_group_size", "eva_config", "corda_config", "astra_config",
            "loftq_config", "lora_ga_config", "runtime_config", "merge_weights"};
        // clang-format on
        if (!is_on(key) || known.contains(key)) return;
        const Json& value = json_[key];
        if (key == "bias" && value == "none") return;
        // The other initializations, such as PiSSA's, also change the base.
        if (key == "init_lora_weights" &&
            (value == true || value == "gaussian" || value == "eva" || value == "orthogonal"))
            return;
        if (lacking.contains(key)) refuse_unsupported(key);
        warn("{} has the unknown setting {:.80}, which is left out.", origin(), key);
    }

    static Regex compile(const JsonView& pattern) {
        try {
            return Regex(lower_case(pattern.text()) == kAllLinear ? "" : "\\A(?:" + pattern.text() + ")\\z");
        } catch (const Error&) {
            pattern.reject("a list of names, or a regular expression that PCRE2 reads as Python does");
        }
    }

    // A setting is a list of names, or a regular expression for a module's whole name.
    bool matches(const std::string& key, const std::string& module) const {
        if (patterns_.contains(key)) return patterns_.at(key).find(module, 0).has_value();
        return std::ranges::any_of(config_[key].items(),
                                   [&](const JsonView& name) { return names_module(name.text(), module); });
    }

    Json json_;
    JsonView config_;
    std::map<std::string, Regex> patterns_;
};

}  // namespace llmc
