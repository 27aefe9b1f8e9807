// Reading a LoRA adapter's weights as PEFT saves them. They are small, so they are converted at once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "llmc/formats/grown_vocabulary.h"
#include "llmc/formats/hf_model.h"
#include "llmc/formats/peft_config.h"

namespace llmc {

class PeftAdapter {
public:
    // `config` must outlive it. `base` is the model that the config names.
    PeftAdapter(const PeftConfig& config, const fs::path& weights, const ModelSpec& base)
        : config_(config), file_(weights) {
        if (weights.extension() != ".safetensors") {
            take(TorchFile(file_).tensors(), base);
            return;
        }
        const SafetensorsFile file(file_);
        take(file.tensors(), base);
        if (!file.metadata().contains(kBasePrecisionKey)) return;
        const Json name = file.metadata().at(kBasePrecisionKey);
        base_precision_ = read_base_precision(JsonView(name, in_quotes(weights), kBasePrecisionKey));
    }

    // PEFT saves the embedding and the head whole after the vocabulary was resized.
    bool has_embeddings() const { return !embeddings_.empty(); }

    // `base` with those in place of its own.
    ModelSource with_embeddings(const ModelSource& base) const {
        if (!has_embeddings()) return base;
        const std::vector<int64_t>& shape = embeddings_.begin()->second.shape;
        const int vocab = static_cast<int>(std::clamp<int64_t>(shape.empty() ? 0 : shape[0], 1, kMaxVocab));
        const ModelSpec spec = with_vocabulary(base.spec, vocab);
        StoredTensors saved = embeddings_;
        ModelSpec resolved = spec;
        resolve_tied_head(resolved, saved, file_.path());
        if (resolved.tied != spec.tied)
            refuse("{} has a head that differs from its embedding, and its base ties them.", file_.path());
        const ParameterTable table(spec);
        std::set<std::string> unused;
        for (const auto& entry : saved) unused.insert(entry.first);
        unused.erase(kHfHeadName);
        for (const ParameterRow& row : table.rows()) {
            if (!row.has_vocab_rows() || !saved.contains(hf_name(row, spec))) continue;
            check_stored_tensor(file_.path(), saved, hf_name(row, spec), hf_name(row, spec),
                                hf_shape(row, spec));
            unused.erase(hf_name(row, spec));
        }
        if (!unused.empty()) refuse_tensor(*unused.begin());
        return {spec, [spec, saved, file = file_, others = resized_weights(base, spec)](
                          const ParameterRow& row, std::span<float> values) {
                    if (!row.has_vocab_rows() || !saved.contains(hf_name(row, spec)))
                        return others(row, values);
                    std::ranges::fill(values, 0.0F);
                    saved.at(hf_name(row, spec)).read(values.first(spec.vocab * row.cols));
                }};
    }

    // `base` has its final vocabulary.
    ModelSource read(const ModelSource& base) {
        ModelSpec spec = base.spec;
        spec.lora = config_.lora(base.spec);
        spec.lora->base_precision = base_precision_;
        const std::map<Param, std::vector<int32_t>> tokens = config_.trainable_tokens(base.spec);
        std::set<int32_t> all;
        for (const auto& entry : tokens) all.insert(entry.second.begin(), entry.second.end());
        spec.lora->trained_tokens.assign(all.begin(), all.end());

        const ParameterTable table(spec);
        const auto tensors = std::make_shared<std::map<std::string, std::vector<float>>>();
        for (const ParameterRow& row : table.rows()) {
            (*tensors)[row.name] = row.role == Role::embedding ? read_token_rows(row, spec, base, tokens)
                                                               : read_factor(row, spec);
        }
        if (!unread_.empty()) refuse_tensor(unread_.begin()->first);
        return {spec, [tensors](const ParameterRow& row, std::span<float> values) {
                    std::ranges::copy(tensors->at(row.name), values.begin());
                }};
    }

private:
    void take(const StoredTensors& tensors, const ModelSpec& base) {
        const std::set<std::string> embeddings = {family_of(base).tensors.of.at(Param::token_embedding),
                                                  kHfHeadName, "lm_head.bias"};
        for (const auto& [stored, tensor] : tensors) {
            std::string name = canonical_hf_name(std::string(without_prefix(stored, kPeftPrefix)), base);
            // PEFT's own levels: the adapter's name, and what wraps a module with trainable tokens.
            for (const std::string_view level : {".default", kPeftWrappedLayer}) {
                if (const size_t at = name.find(level); at != std::string::npos) name.erase(at, level.size());
            }
            (embeddings.contains(name) ? embeddings_ : unread_)[name] = tensor;
        }
    }

    [[noreturn]] void refuse_tensor(const std::string& name) const {
        refuse(
            "{} has the tensor {}, and only LoRA on the blocks' matrices that its config names is supported. "
            "{}.",
            file_.path(), name, kMergeWithPeft);
    }

    void read_tensor(const std::string& name, const std::vector<int64_t>& shape, std::span<float> values) {
        const auto found = unread_.find(name);
        if (found == unread_.end() || found->second.shape != shape) {
            refuse(
                "{} has no tensor {} of shape {}, which its config and its base call for. Get it again, or "
                "name the model that it was trained on with --base.",
                file_.path(), name, Json(shape).dump());
        }
        check_stored_tensor(file_.path(), unread_, name, name, shape);
        found->second.read(values);
        unread_.erase(found);
    }

    // A linear layer's A or B. Where a layer lacks a target both are zeros, which training leaves as they
    // are.
    std::vector<float> read_factor(const ParameterRow& row, const ModelSpec& spec) {
        std::vector<float> values(row.size());
        for (const LoraModule& module : lora_modules(spec)) {
            const bool is_b = row.param == lora_b_of(module.matrix);
            if (!is_b && row.param != lora_a_of(module.matrix)) continue;
            if (!config_.adapts(module.part.target, row.layer, spec)) continue;
            const Range rows = is_b ? module.b_rows : module.a_rows;
            const std::span<float> part =
                std::span(values).subspan(rows.first * row.cols, rows.count * row.cols);
            read_tensor(hf_module(module.part.target, row.layer, spec) + (is_b ? kPeftB : kPeftA),
                        {rows.count, row.cols}, part);
            if (is_b) reorder_lora_b(module, row.layer, spec, part, RopeLayout::halves, RopeLayout::kernels);
        }
        return values;
    }

    // Our embedding and head train the same tokens. Those that PEFT trained in only one keep the base's rows.
    std::vector<float> read_token_rows(const ParameterRow& row, const ModelSpec& spec,
                                       const ModelSource& base,
                                       const std::map<Param, std::vector<int32_t>>& tokens) {
        const Param table = row.param == Param::trained_head_rows ? Param::head : Param::token_embedding;
        const std::vector<int32_t>& all = spec.lora->trained_tokens;
        const std::vector<int32_t> own = tokens.contains(table) ? tokens.at(table) : std::vector<int32_t>();
        std::vector<float> values(row.size()), stored(own.size() * row.cols);
        if (std::set(own.begin(), own.end()).size() < all.size())
            initial_adapter(spec, 0, base.weights)(row, values);
        if (!own.empty())
            read_tensor(module_of(table, spec) + kPeftTokenRows, {std::ssize(own), row.cols}, stored);
        for (size_t i = 0; i < own.size(); ++i) {
            const int64_t place = std::ranges::lower_bound(all, own[i]) - all.begin();
            std::copy_n(&stored[i * row.cols], row.cols, &values[place * row.cols]);
        }
        // Some versions of PEFT save a tied head's copy.
        if (spec.tied) unread_.erase(module_of(Param::head, spec) + kPeftTokenRows);
        return values;
    }

    const PeftConfig& config_;
    MappedFile file_;
    StoredTensors embeddings_;
    StoredTensors unread_;
    BasePrecision base_precision_ = BasePrecision::unquantized;
};

}  // namespace llmc
