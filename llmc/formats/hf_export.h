// Writing a folder that Hugging Face's transformers loads, and treats as it did the model's source.
#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "llmc/formats/hf_model.h"
#include "llmc/formats/hf_source_files.h"
#include "llmc/model/families/tokenizer_class.h"
#include "llmc/tokenizer/tokenizer.h"

namespace llmc {

// Null says that there is no such token. Left out, it would get one of transformers' defaults.
inline Json hf_token_ids(const std::optional<Tokenizer>& tokenizer) {
    Json ids = {{"bos_token_id", nullptr}, {"eos_token_id", nullptr}};
    if (!tokenizer) return ids;
    const TokenizerUsage& usage = tokenizer->vocabulary().usage;
    if (tokenizer->has_end_token()) {
        std::vector<int32_t> ends = usage.other_end_tokens;
        ends.insert(ends.begin(), tokenizer->end_token());
        ids["eos_token_id"] = ends.size() == 1 ? Json(ends[0]) : Json(ends);
    }
    for (const auto& [role, id] : tokenizer->named_tokens()) {
        if (role == "bos_token" || role == "pad_token") ids[role + "_id"] = id;
    }
    return ids;
}

// For a model that was trained with `tokenizer`, or given it: generation must stop at its end tokens, and of
// the source's ids only its special tokens count. The others are as a rule transformers' defaults.
inline void adapt_token_ids(Json& settings, const Tokenizer& tokenizer) {
    const auto is_special = [&](const Json& id) {
        return id.is_number_integer() && id >= 0 && id < tokenizer.vocab_size() &&
               tokenizer.vocabulary().find_added(id.get<int32_t>()) != nullptr;
    };
    for (const char* key : {"bos_token_id", "pad_token_id"}) {
        if (settings.contains(key) && !settings[key].is_null() && !is_special(settings[key]))
            settings.erase(key);
    }
    Json ids = hf_token_ids(tokenizer);
    std::vector<Json> ends;
    for (const Json& listed : {settings["eos_token_id"], ids["eos_token_id"]}) {
        for (const Json& id : listed) {  // a single number counts as a list of one
            if (is_special(id) && std::ranges::count(ends, id) == 0) ends.push_back(id);
        }
    }
    ids.update(settings);
    ids["eos_token_id"] = ends.empty() ? Json() : ends.size() == 1 ? ends[0] : Json(ends);
    settings = ids;
}

inline Json hf_tokenizer_config(const Tokenizer& tokenizer, int context) {
    const Vocabulary& vocabulary = tokenizer.vocabulary();
    Json config = generic_tokenizer_settings();
    config["model_max_length"] = context;
    for (const auto& [role, id] : tokenizer.named_tokens()) config[role] = vocabulary.find_added(id)->text;
    const auto& templates = vocabulary.usage.chat_templates;
    for (const auto& [name, text] : templates) {
        if (templates.size() == 1 && name == kDefaultTemplate) {
            config["chat_template"] = text;
        } else {
            config["chat_template"].push_back({{"name", name}, {"template", text}});
        }
    }
    return config;
}

// The source's config.json, with our account of the model in place of its own.
inline Json exported_config(const ModelSpec& spec, const Json& source, DType dtype) {
    if (family_of(spec).heads_must_divide_channels && spec.channels % spec.attention().heads != 0) {
        refuse(
            "transformers' {} needs heads that divide its channels, and this has {} and {}. Use --format "
            "gguf.",
            family_of(spec).architecture, spec.attention().heads, spec.channels);
    }
    Json config = source;
    config.update(hf_config(spec));
    for (const auto& [key, value] : source.items()) {
        if (key.ends_with("pdrop")) config[key] = value;  // dropout rates are no part of a spec
    }
    // These are about the source's files.
    for (const char* key :
         {"_name_or_path", "auto_map", "configuration_files", "dtype", "transformers_weights"})
        config.erase(key);
    config["torch_dtype"] = dtype == DType::f32 ? "float32" : "bfloat16";
    return config;
}

// For a model whose own tokenizer cannot be read.
inline void warn_of_replaced_tokenizer() {
    warn(
        "the export has the named tokenizer alone, without any chat template or settings of the model's "
        "own.");
}

struct HfExport {
    const ModelSource& model;
    const Metadata& source_files;
    std::optional<Tokenizer> tokenizer;  // unset: the source's files of one, if there are any
    bool is_unchanged = false;           // `model` and `tokenizer` are those of the source
    bool is_untrained = false;           // `tokenizer` came with it, and no run has seen it
    DType dtype = DType::f32;
    // transformers loaded it without a config.json, so by its class alone.
    bool is_adapters_tokenizer = false;
    bool has_template_file = false;  // besides the template in tokenizer_config.json, which all versions read

    // All but the weights, by name. It refuses a model that transformers could not load.
    Metadata small_files() const {
        Metadata files;
        if (!tokenizer && has_tokenizer_files(source_files)) files = source_files;
        const auto add = [&](const char* name, const Json& value) {
            files[name] = to_python_json(json_text(value, 2)) + "\n";
        };
        Json config =
            with_token_ids(exported_config(model.spec, source(kHfConfigName), dtype), kHfConfigName);
        if (family_of(model.spec).has_default_pad_token) config.emplace("pad_token_id", nullptr);
        add(kHfConfigName, config);
        if (const Json generation = generation_settings(source_files); tokenizer || !generation.empty())
            add(kHfGenerationName, with_token_ids(generation, kHfGenerationName));
        if (!tokenizer && has_tokenizer_files(source_files) &&
            source(kHfTokenizerConfigName).contains("auto_map"))
            warn(
                "the Python files that auto_map in tokenizer_config.json names are not exported. Copy them "
                "too.");
        if (!tokenizer) return files;
        if (has_tokenizer_files(source_files)) warn_of_replaced_tokenizer();
        if (const Vocabulary& own = tokenizer->vocabulary();
            config["model_type"] == "qwen2" && own.rule != SplitRule::qwen2 && !own.merges.empty()) {
            warn(
                "AutoTokenizer splits the text of any qwen2 model as Qwen does, and this tokenizer has "
                "another rule. Load it with PreTrainedTokenizerFast to get the same ids.");
        }
        files["tokenizer.json"] = json_text(tokenizer_document(tokenizer->vocabulary()));
        Json settings = hf_tokenizer_config(*tokenizer, model.spec.context);
        if (!has_tokenizer_files(source_files)) leave_out_what_the_source_lacks(settings);
        add_class_defaults(settings);
        add_batch_defaults(settings);
        add_older_settings(settings);
        const Json own = source(kHfTokenizerConfigName);
        settings.update(select_keys(own, {"model_max_length"}));
        for (const char* key : kPassedTokenizerSettings) settings.update(select_keys(own, {key}));
        add(kHfTokenizerConfigName, settings);
        if (has_template_file && settings["chat_template"].is_string())
            settings["chat_template"].get_to(files[kChatTemplateName]);
        return files;
    }

private:
    // A tokenizer that did not come with the model has brought its own settings.
    Json source(std::string_view name) const {
        const bool is_models = source_files.contains(std::string(name)) && !has_tokenizer_files(source_files);
        if (!tokenizer || is_models || (name != kHfTokenizerConfigName && name != kSpecialTokensName))
            return source_settings(source_files, std::string(name));
        Json settings = Json::object();
        if (name == kSpecialTokensName) return settings;
        for (const auto& [key, text] : tokenizer->vocabulary().usage.hf_settings)
            settings[key] = parse_json(text, "the tokenizer's " + key);
        return settings;
    }

    void leave_out_what_the_source_lacks(Json& settings) const {
        if (source_files.contains(kHfConfigName)) settings.erase("model_max_length");
        const TokenizerUsage& usage = tokenizer->vocabulary().usage;
        // In training, a template had our end token as its eos_token.
        if (usage.named_tokens.contains("eos_token") && (is_unchanged || usage.chat_templates.empty()))
            settings["eos_token"] = nullptr;
    }

    // The source names one, or in training a template had our start token under that name.
    bool needs_bos_token() const {
        const TokenizerUsage& usage = tokenizer->vocabulary().usage;
        const auto reads_it = [](const auto& entry) {
            return entry.second.find("bos_token") != std::string::npos;
        };
        return usage.named_tokens.contains("bos_token") ||
               (!is_unchanged && std::ranges::any_of(usage.chat_templates, reads_it));
    }

    // The generic class has no defaults, so those of the source's class are spelled out.
    void add_class_defaults(Json& settings) const {
        const Json own = source(kHfTokenizerConfigName), config = source(kHfConfigName);
        const auto text_of = [](const Json& object, const char* key) {
            return object.contains(key) && object[key].is_string() ? object[key].get<std::string>() : "";
        };
        const Vocabulary& vocabulary = tokenizer->vocabulary();
        const std::string name = text_of(own.contains("tokenizer_class") ? own : config, "tokenizer_class");
        const TokenizerClassDefaults defaults = tokenizer_class_defaults(
            name, is_adapters_tokenizer && !name.empty() ? "" : text_of(config, "model_type"),
            !vocabulary.characters);
        if (!defaults.is_complete) {
            warn(
                "the export has transformers' generic tokenizer class, and may lack what {:.60} adds to its "
                "files. To keep that, name it as tokenizer_class in the export's tokenizer_config.json.",
                name);
        }
        // A model that was trained here keeps the ids of training instead.
        if (defaults.builds_pipeline && is_untrained && source_files.contains(kHfTokenizerConfigName)) {
            settings["tokenizer_class"] = name;
            settings.update(
                select_keys(own, {"legacy", "add_prefix_space", "add_bos_token", "add_eos_token"}));
        }
        if (defaults.lacks_bos_token && !needs_bos_token()) settings.erase("bos_token");
        if (defaults.pads_left) settings["padding_side"] = "left";
        for (const auto& [role, text] : defaults.tokens) {
            if (own.contains(role) && !is_set(own, role.c_str())) {
                settings.emplace(role, nullptr);  // transformers may pick the class by the model's type
            } else if (std::ranges::count(vocabulary.added, text, &AddedToken::text) > 0 &&
                       settings[role].is_null()) {
                settings[role] = text;
            }
        }
    }

    void add_older_settings(Json& settings) const {
        if (const Json own = source(kHfTokenizerConfigName); own.contains("max_len"))
            settings["model_max_length"] = own["max_len"];
        for (const char* list : {"additional_special_tokens", "extra_special_tokens"}) {
            const Json tokens = source(kSpecialTokensName).value(list, Json());
            if (!tokens.is_array()) continue;
            for (const Json& token : tokens)
                settings[list].push_back(token.is_object() ? token["content"] : token);
        }
    }

    // Their sides count before those of the class, and their pad token after any other.
    void add_batch_defaults(Json& settings) const {
        const Vocabulary& vocabulary = tokenizer->vocabulary();
        for (const auto& [key, text] : vocabulary.usage.batch_defaults) {
            if (key == "pad_token") {
                if (settings.contains(key) || source(kHfTokenizerConfigName).contains(key)) continue;
                if (std::ranges::count(vocabulary.added, text, &AddedToken::text) == 0) {
                    warn(
                        "tokenizer.json pads with {:.40}, which is no added token and is left out. Name a "
                        "pad_token in tokenizer_config.json.",
                        json_text(text));
                    continue;
                }
            }
            settings[key] = text;
        }
    }

    Json with_token_ids(Json settings, const char* file) const {
        if (tokenizer && !is_unchanged) {
            adapt_token_ids(settings, *tokenizer);
        } else if (!source_files.contains(file)) {
            Json ids = hf_token_ids(tokenizer);
            ids.update(settings);
            return ids;
        }
        return settings;
    }
};

inline void write_hf_weights(AtomicFile& file, const ModelSource& model, DType dtype) {
    const ParameterTable table(model.spec);
    SafetensorsHeader header(Metadata{{"format", "pt"}});
    for (const ParameterRow& row : table.rows()) {
        if (fused_rows(row, model.spec).first > 0) continue;  // its values follow those of the row before
        header.list(hf_full_name(row, model.spec), safetensors_type(dtype), hf_shape(row, model.spec));
    }
    header.begin(file);
    std::vector<float> values, transposed;
    for (const ParameterRow& row : table.rows()) {
        read_finite(model, row, values);
        reorder_heads(row, model.spec, values, RopeLayout::kernels, RopeLayout::halves);
        if (row.has_vocab_rows()) values.resize(model.spec.vocab * row.cols);
        if (is_hf_transposed(row, model.spec)) {
            transposed.resize(values.size());
            transpose(values, transposed, row.cols, row.rows);
            values.swap(transposed);
        }
        file.write(narrow(values, dtype));
    }
}

// No file takes its name until all are written, so a full disk leaves an earlier export as it was. The config
// comes last, since it is what makes a folder a model.
inline void write_folder(const fs::path& folder, const Metadata& small_files, const char* weights_name,
                         const std::function<void(AtomicFile&)>& write_weights) {
    std::list<AtomicFile> staged;
    for (const auto& [name, bytes] : small_files) {
        fs::create_directories((folder / name).parent_path());
        const bool is_config = name == kHfConfigName || name == kHfAdapterName;
        staged.emplace(is_config ? staged.end() : staged.begin(), folder / name)->write(bytes);
    }
    AtomicFile weights(folder / weights_name);
    write_weights(weights);
    const Leftover::Delay delay;
    weights.commit();
    for (AtomicFile& file : staged) file.commit();
}

inline void write_hf_folder(const fs::path& folder, const ModelSource& model, const Metadata& small_files,
                            DType dtype) {
    write_folder(folder, small_files, kHfWeightsName,
                 [&](AtomicFile& file) { write_hf_weights(file, with_all_biases(model), dtype); });
}

}  // namespace llmc
