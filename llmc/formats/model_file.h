// A model in one file, in whichever of our formats suits it.
#pragma once

#include "llmc/formats/hf_model.h"
#include "llmc/formats/llmc_model.h"
#include "llmc/formats/safetensors_model.h"

namespace llmc {

// llm.c's format wherever it can express the model.
inline const char* model_ending(const ModelSpec& spec) {
    return llmc_can_express(spec) ? ".bin" : ".safetensors";
}

inline void write_model_file(const fs::path& path, const ModelSource& model, DType dtype) {
    if (llmc_can_express(model.spec)) return write_llmc_model(path, model, dtype);
    write_safetensors_model(path, model, dtype);
}

// Weights, or an index of weights, that need the config.json beside them.
inline bool is_hf_weights_file(const fs::path& path) {
    if (path.extension() == ".safetensors") return !SafetensorsIndex(path).metadata().contains(kShapeKey);
    return is_hf_index(path) || is_torch_file(FileParts(path).start().bytes());
}

inline ModelSource open_model_file(const fs::path& path) {
    if (!is_hf_weights_file(path))
        return path.extension() == ".safetensors" ? open_safetensors_model(SafetensorsIndex(path))
                                                  : open_llmc_model(path);
    const fs::path config = path.parent_path() / kHfConfigName;
    if (!fs::exists(config)) {
        refuse(
            "{} does not say its model's shape, and there is no config.json beside it. Name a run's "
            "model_*.safetensors, or a Hugging Face folder of safetensors or pickled weights.",
            path);
    }
    const ModelSpec spec = read_hf_config(config);
    return open_hf_weights(spec, hf_shards(path, files_in(path.parent_path()), spec));
}

}  // namespace llmc
