// Our own model file, for shapes that llm.c's cannot express: the parameter table's rows as safetensors, and
// the shape as metadata. An adapter's has its own tensors alone, and a record of its base.
#pragma once

#include <string>
#include <vector>

#include "llmc/formats/hf_config.h"
#include "llmc/formats/lora_json.h"
#include "llmc/formats/safetensors.h"
#include "llmc/model/families/shape_json.h"

namespace llmc {

constexpr const char* kShapeKey = "llmcpp.shape";
constexpr const char* kAdapterKey = "llmcpp.adapter";

// Its shape, or its config.json if the shape does not say all.
inline Json spec_to_json(const ModelSpec& spec) {
    return is_plain_shape(spec) ? shape_to_json(shape_of(spec)) : Json{{"config", hf_config(spec)}};
}

inline ModelSpec spec_from_json(const JsonView& json) {
    return json.has("config") ? read_hf_config(json["config"]) : spec_of(shape_from_json(json));
}

inline ModelSource open_safetensors_model(const SafetensorsIndex& file) {
    const std::string origin = in_quotes(file.path());
    const Json shape = parse_json(file.metadata().at(kShapeKey), origin);
    ModelSpec spec = spec_from_json(JsonView(shape, origin));
    std::shared_ptr<ModelRecord> base;
    if (file.metadata().contains(kAdapterKey)) {
        const Json json = parse_json(file.metadata().at(kAdapterKey), origin);
        const JsonView adapter(json, origin);
        spec.lora = lora_from_json(adapter, spec);
        base = std::make_shared<ModelRecord>(record_from_json(adapter["base"], file.path().parent_path()));
    }
    const ParameterTable table(spec);
    for (const ParameterRow& row : table.rows())
        check_stored_tensor(file.path(), file.tensors(), row.name, row.name, {row.rows, row.cols});
    return {spec, [file](const ParameterRow& row, std::span<float> values) { file.read(row.name, values); },
            base};
}

inline void write_safetensors_model(const fs::path& path, const ModelSource& model, DType dtype) {
    const ParameterTable table(model.spec);
    Metadata metadata = {{kShapeKey, spec_to_json(model.spec.base()).dump()}};
    if (model.spec.lora) {
        assert(model.base_record);
        Json adapter = lora_to_json(model.spec);
        adapter["base"] = record_to_json(*model.base_record, path.parent_path());
        metadata[kAdapterKey] = adapter.dump();
    }
    SafetensorsHeader header(metadata);
    for (const ParameterRow& row : table.rows()) {
        header.list(row.name, safetensors_type(dtype), {row.rows, row.cols});
    }
    AtomicFile file(path);
    header.begin(file);
    std::vector<float> values;
    for (const ParameterRow& row : table.rows()) {
        values.resize(row.size());
        model.weights(row, values);
        file.write(narrow(values, dtype));
    }
    file.commit();
}

}  // namespace llmc
