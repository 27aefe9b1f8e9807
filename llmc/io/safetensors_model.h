// Our own model file, for shapes that llm.c's cannot express: the parameter table's rows as safetensors, and
// the shape as metadata.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "llmc/io/safetensors.h"

namespace llmc {

constexpr const char* kShapeKey = "llmcpp.shape";
constexpr std::array<const char*, 3> kBiasNames = {"all", "norms", "none"};

inline Json shape_to_json(const ModelConfig& config) {
    return {{"context", config.context},
            {"vocab", config.vocab},
            {"padded_vocab", config.padded_vocab},
            {"layers", config.layers},
            {"heads", config.heads},
            {"channels", config.channels},
            {"biases", kBiasNames.at(static_cast<size_t>(config.biases))},
            {"tied", config.tied}};
}

inline ModelConfig shape_from_json(const JsonView& shape) {
    const auto* const biases = std::ranges::find(kBiasNames, shape["biases"].text());
    if (biases == kBiasNames.end()) shape["biases"].reject("all, norms or none");
    const ModelConfig config{.context = shape["context"].count(),
                             .vocab = shape["vocab"].count(),
                             .padded_vocab = shape["padded_vocab"].count(),
                             .layers = shape["layers"].count(),
                             .heads = shape["heads"].count(),
                             .channels = shape["channels"].count(),
                             .biases = static_cast<Biases>(biases - kBiasNames.begin()),
                             .tied = shape["tied"].boolean()};
    check_shape(config, shape.origin());
    return config;
}

inline void check_stored_tensor(const fs::path& path, const std::string& name, const StoredTensor* tensor,
                                const std::vector<int64_t>& shape) {
    if (tensor == nullptr) refuse(path, " lacks the tensor ", name, ". Name a whole GPT-2 model.");
    if (!tensor->is_float()) {
        refuse(path, ": the tensor ", name, " has type ", tensor->type, ". Save it as F32, F16 or BF16.");
    }
    if (tensor->shape != shape) {
        refuse(path, ": the tensor ", name, " has shape ", Json(tensor->shape).dump(),
               ", but the model's settings need ", Json(shape).dump(), ". Get the model again.");
    }
}

inline ModelSource open_safetensors_model(const SafetensorsFile& file) {
    const std::string origin = concat(file.path());
    const Json shape = parse_json(file.metadata().at(kShapeKey), origin);
    const ModelConfig config = shape_from_json(JsonView(shape, origin));
    const ParameterTable table(config);
    for (const ParameterRow& row : table.rows()) {
        const auto found = file.tensors().find(row.name);
        check_stored_tensor(file.path(), row.name, found != file.tensors().end() ? &found->second : nullptr,
                            {row.rows, row.cols});
    }
    return {config, [file](const ParameterRow& row, std::span<float> values) {
                file.tensors().at(row.name).read(values);
            }};
}

inline void write_safetensors_model(const fs::path& path, const ModelSource& model, DType dtype) {
    const ParameterTable table(model.config);
    SafetensorsHeader header({{kShapeKey, shape_to_json(model.config).dump()}});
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
