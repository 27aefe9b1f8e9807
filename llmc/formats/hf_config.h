// transformers' config.json, read and written. Each family maps its own settings.
#pragma once

#include <string>

#include "llmc/core/console.h"
#include "llmc/core/files.h"
#include "llmc/core/hf_names.h"
#include "llmc/core/json.h"
#include "llmc/formats/model_source.h"

namespace llmc {

// As in "gpt2, llama or qwen3".
inline std::string family_names() {
    std::string names;
    for (const Family& family : families())
        names += (names.empty() ? "" : &family == &families().back() ? " or " : ", ") + family.model_type;
    return names;
}

// Its dropout rates are not taken: they are --dropout's to set.
inline ModelSpec read_hf_config(const JsonView& config) {
    const Family* const family = find_family(config["model_type"].text());
    if (family == nullptr) config["model_type"].reject(family_names() + ", the types supported");
    if (config.has("quantization_config")) {
        config["quantization_config"].reject("left out. Name the model that this one was quantized from");
    }
    if (config.has("per_layer_config") && !config["per_layer_config"].value().empty())
        config["per_layer_config"].reject("left out: all layers have one shape here");
    ModelSpec spec = family->read_config(config);
    if (config.has("auto_map")) {
        warn("{} names code of its own in auto_map, which is not run. The model is taken as a plain {}.",
             config.origin(), family->architecture);
    }
    if (config.has("configuration_files")) {
        warn(
            "{} names other files in configuration_files, which are not read. If transformers takes one of "
            "them, copy it over this one.",
            config.origin());
    }
    return spec;
}

inline ModelSpec read_hf_config(const fs::path& path) {
    const Json json = read_json_file(path);
    return read_hf_config(JsonView(json, in_quotes(path)));
}

inline Json hf_config(const ModelSpec& spec) {
    const Family& family = family_of(spec);
    Json json = family.write_config(spec);
    json["model_type"] = family.model_type;
    json["architectures"] = Json::array({family.architecture});
    json["vocab_size"] = spec.vocab;
    json["tie_word_embeddings"] = spec.tied;
    return json;
}

}  // namespace llmc
