// llm.c's model files: a header of 256 integers, then 16 tensors that each hold all their layers.
#pragma once

#include <array>
#include <cassert>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <vector>

#include "llmc/core/file_parts.h"
#include "llmc/core/llmc_header.h"
#include "llmc/formats/stored_tensor.h"

namespace llmc {

constexpr int32_t kLlmcModelFp32 = 3;  // the version says the precision
constexpr int32_t kLlmcModelBf16 = 5;

constexpr std::array<Param, 16> kLlmcTensors = {
    Param::token_embedding, Param::position_embedding, Param::norm1_weight,         Param::norm1_bias,
    Param::qkv_weight,      Param::qkv_bias,           Param::attention_out_weight, Param::attention_out_bias,
    Param::norm2_weight,    Param::norm2_bias,         Param::mlp_in_weight,        Param::mlp_in_bias,
    Param::mlp_out_weight,  Param::mlp_out_bias,       Param::final_norm_weight,    Param::final_norm_bias};

inline size_t llmc_index(const ParameterRow& row) {
    return std::ranges::find(kLlmcTensors, row.param) - kLlmcTensors.begin();
}

// Whether the six sizes in the header say all about the model.
inline bool llmc_can_express(const ModelSpec& spec) {
    return spec == spec_of({spec.context, spec.vocab, spec.padded_vocab, spec.depth(), spec.attention().heads,
                            spec.channels});
}

// Where each row of the parameter table lies among the 16 tensors, in elements.
class LlmcLayout {
public:
    explicit LlmcLayout(const ModelSpec& spec) {
        assert(llmc_can_express(spec));
        const ParameterTable table(spec);
        for (const ParameterRow& row : table.rows()) starts_[llmc_index(row) + 1] += row.size();
        std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    }

    int64_t offset(const ParameterRow& row) const {
        return starts_[llmc_index(row)] + (row.layer == kNoLayer ? 0 : row.layer * row.size());
    }
    int64_t size() const { return starts_.back(); }

private:
    std::array<int64_t, kLlmcTensors.size() + 1> starts_{};
};

// The 16 tensors that start `first_byte` into a file: weights, or gradients or moments of the same shapes.
// Rows may be asked for in any order.
inline WeightSource llmc_tensors(const FileParts& file, int64_t first_byte, const ModelSpec& spec,
                                 DType dtype) {
    const LlmcLayout layout(spec);
    const int64_t needed = first_byte + layout.size() * size_of(dtype);
    if (file.size() < needed) {
        refuse("{} has {} bytes, but a model of {} needs {}. The file is cut short: get it again.",
               file.path(), file.size(), describe_shape(spec), needed);
    }
    return [=](const ParameterRow& row, std::span<float> values) {
        const MappedFile part =
            file.map(first_byte + layout.offset(row) * size_of(dtype), std::ssize(values) * size_of(dtype));
        StoredTensor{.type = safetensors_type(dtype), .bytes = part.bytes(), .is_mapped = true}.read(values);
    };
}

struct LlmcModelHeader {
    int32_t magic = kLlmcModelMagic;
    int32_t version = 0;
    int32_t context = 0, vocab = 0, layers = 0, heads = 0, channels = 0, padded_vocab = 0;
    std::array<int32_t, 248> unused{};

    DType dtype() const { return version == kLlmcModelFp32 ? DType::f32 : DType::bf16; }
};

inline LlmcModelHeader read_llmc_model_header(const FileParts& file) {
    const MappedFile start = file.start();
    LlmcModelHeader header{.magic = 0};
    if (start.bytes().size() >= sizeof header) std::memcpy(&header, start.bytes().data(), sizeof header);
    if (header.magic != kLlmcModelMagic) {
        refuse(
            "{} ({} bytes) is not a model in llm.c's format{}. Name a file such as gpt2_124M.bin, a run "
            "folder or a Hugging Face model.",
            file.path(), file.size(), but_known_content(start.bytes()));
    }
    if (header.version != kLlmcModelFp32 && header.version != kLlmcModelBf16) {
        refuse("{} is a model of version {}. Only 3 (FP32) and 5 (BF16) can be read: export it again.",
               file.path(), header.version);
    }
    return header;
}

inline ModelSource open_llmc_model(const fs::path& path) {
    const FileParts file(path);
    const LlmcModelHeader header = read_llmc_model_header(file);
    const ModelShape shape{.context = header.context,
                           .vocab = header.vocab,
                           .padded_vocab = header.padded_vocab,
                           .layers = header.layers,
                           .heads = header.heads,
                           .channels = header.channels};
    check_shape(shape, in_quotes(path));
    const ModelSpec spec = spec_of(shape);
    const int64_t expected = int64_t{sizeof header} + LlmcLayout(spec).size() * size_of(header.dtype());
    if (file.size() > expected) {
        refuse("{} has {} bytes, but its header describes {}. The file is damaged: get it again.", path,
               file.size(), expected);
    }
    const bool is_bf16 = header.dtype() == DType::bf16;
    return {.spec = spec,
            .weights = llmc_tensors(file, sizeof header, spec, header.dtype()),
            .exact_in_bf16 = {is_bf16, is_bf16}};
}

inline void write_llmc_model(const fs::path& path, const ModelSource& model, DType dtype) {
    const ModelSpec& spec = model.spec;
    const LlmcModelHeader header{.version = dtype == DType::f32 ? kLlmcModelFp32 : kLlmcModelBf16,
                                 .context = spec.context,
                                 .vocab = spec.vocab,
                                 .layers = spec.depth(),
                                 .heads = spec.attention().heads,
                                 .channels = spec.channels,
                                 .padded_vocab = spec.padded_vocab};
    AtomicFile file(path);
    file.write(&header, sizeof header);
    const ParameterTable table(spec);
    const LlmcLayout layout(spec);
    std::vector<float> values;
    for (const ParameterRow& row : table.rows()) {
        values.resize(row.size());
        model.weights(row, values);
        const std::string_view bytes = narrow(values, dtype);
        file.write_at(int64_t{sizeof header} + layout.offset(row) * size_of(dtype), bytes.data(),
                      bytes.size());
    }
    file.commit();
}

}  // namespace llmc
