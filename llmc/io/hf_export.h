// Writing a folder that Hugging Face's transformers loads as a GPT-2.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "llmc/data/tokenizer.h"
#include "llmc/io/hf_model.h"

namespace llmc {

inline Json hf_config(const ModelConfig& config, const std::optional<Tokenizer>& tokenizer, DType dtype) {
    const Json end = tokenizer && tokenizer->has_end_token() ? Json(tokenizer->end_token()) : Json();
    return {{"architectures", Json::array({"GPT2LMHeadModel"})},
            {"model_type", "gpt2"},
            {"n_positions", config.context},
            {"n_ctx", config.context},
            {"vocab_size", config.vocab},
            {"n_layer", config.layers},
            {"n_head", config.heads},
            {"n_embd", config.channels},
            {"tie_word_embeddings", config.tied},
            {"activation_function", "gelu_new"},
            {"layer_norm_epsilon", 1e-5},
            {"attn_pdrop", 0.0},
            {"embd_pdrop", 0.0},
            {"resid_pdrop", 0.0},
            {"bos_token_id", end},
            {"eos_token_id", end},
            {"torch_dtype", dtype == DType::f32 ? "float32" : "bfloat16"}};
}

// The generic class takes tokenizer.json as it is, where GPT-2's own would assume bytes and an end token.
inline Json hf_tokenizer_config(const Tokenizer& tokenizer, int context) {
    Json config = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                   {"model_max_length", context},
                   {"model_input_names", Json::array({"input_ids", "attention_mask"})},
                   {"clean_up_tokenization_spaces", false}};
    if (tokenizer.has_end_token()) {
        config["bos_token"] = config["eos_token"] = tokenizer.token_bytes(tokenizer.end_token());
    }
    return config;
}

inline void write_hf_weights(const fs::path& path, const ModelSource& model, DType dtype) {
    const ParameterTable table(model.config);
    SafetensorsHeader header(Metadata{{"format", "pt"}});
    for (const ParameterRow& row : table.rows()) {
        header.list((row.param == Param::head ? "" : "transformer.") + row.hf_name, safetensors_type(dtype),
                    hf_shape(row, model.config));
    }
    AtomicFile file(path);
    header.begin(file);
    std::vector<float> values, transposed;
    for (const ParameterRow& row : table.rows()) {
        read_finite(model, row, values);
        if (row.has_vocab_rows()) values.resize(model.config.vocab * row.cols);
        if (row.hf_transposed) {
            transposed.resize(values.size());
            transpose(values, transposed, row.cols, row.rows);
            values.swap(transposed);
        }
        file.write(narrow(values, dtype));
    }
    file.commit();
}

// The config comes last, since it is what makes a folder a model.
inline void write_hf_folder(const fs::path& folder, const ModelSource& model,
                            const std::optional<Tokenizer>& tokenizer, DType dtype) {
    write_hf_weights(folder / "model.safetensors", with_all_biases(model), dtype);
    if (tokenizer) {
        tokenizer->save(folder / "tokenizer.json");
        write_file(folder / "tokenizer_config.json",
                   json_text(hf_tokenizer_config(*tokenizer, model.config.context), 2) + "\n");
    }
    write_file(folder / "config.json", json_text(hf_config(model.config, tokenizer, dtype), 2) + "\n");
}

}  // namespace llmc
