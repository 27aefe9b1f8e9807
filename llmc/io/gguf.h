// Writing llama.cpp's GGUF, version 3: typed settings, a list of the tensors, then their values.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "llmc/data/tokenizer.h"
#include "llmc/io/model_source.h"
#include "llmc/ops/ops.h"

namespace llmc {

constexpr size_t kGgufAlignment = 32;

// Give every setting and tensor, then write `bytes`, and after it each tensor, padded to the alignment.
class GgufHeader {
public:
    template <class T>
    void set(const std::string& key, const T& value) {
        put(settings_, key);
        put(settings_, type_of(value));
        put(settings_, value);
        ++setting_count_;
    }

    // `extents` begin with the one along which values are neighbours.
    void list(const std::string& name, const std::vector<int64_t>& extents, DType dtype) {
        put(tensors_, name);
        put(tensors_, static_cast<uint32_t>(extents.size()));
        size_t bytes = size_of(dtype);
        for (const int64_t extent : extents) {
            put(tensors_, extent);
            bytes *= extent;
        }
        put(tensors_, uint32_t{dtype == DType::f32 ? 0U : 30U});
        put(tensors_, std::exchange(end_, end_ + round_up(bytes, kGgufAlignment)));
        ++tensor_count_;
    }

    std::string bytes() const {
        std::string all = "GGUF";
        put(all, uint32_t{3});
        put(all, tensor_count_);
        put(all, setting_count_);
        all += settings_ + tensors_;
        all.resize(round_up(all.size(), kGgufAlignment), '\0');
        return all;
    }

private:
    static uint32_t type_of(uint32_t /*value*/) { return 4; }
    static uint32_t type_of(int32_t /*value*/) { return 5; }
    static uint32_t type_of(float /*value*/) { return 6; }
    static uint32_t type_of(bool /*value*/) { return 7; }
    static uint32_t type_of(const std::string& /*value*/) { return 8; }
    template <class T>
    static uint32_t type_of(const std::vector<T>& /*value*/) {
        return 9;
    }

    template <class T>
    static void put(std::string& out, const T& number) {
        static_assert(std::is_arithmetic_v<T>);
        out.append(reinterpret_cast<const char*>(&number), sizeof number);
    }
    static void put(std::string& out, const std::string& text) {
        put(out, uint64_t{text.size()});
        out += text;
    }
    template <class T>
    static void put(std::string& out, const std::vector<T>& items) {
        put(out, type_of(T{}));
        put(out, uint64_t{items.size()});
        for (const T& item : items) put(out, item);
    }

    std::string settings_, tensors_;
    uint64_t setting_count_ = 0, tensor_count_ = 0, end_ = 0;
};

// Hugging Face's name for a tensor, with llama.cpp's word for its module.
inline std::string gguf_name(const ParameterRow& row) {
    constexpr std::array<std::pair<std::string_view, std::string_view>, 10> kModules = {
        {{"wte.", "token_embd"},
         {"wpe.", "position_embd"},
         {"ln_1.", "attn_norm"},
         {"attn.c_attn.", "attn_qkv"},
         {"attn.c_proj.", "attn_output"},
         {"ln_2.", "ffn_norm"},
         {"mlp.c_fc.", "ffn_up"},
         {"mlp.c_proj.", "ffn_down"},
         {"ln_f.", "output_norm"},
         {"lm_head.", "output"}}};
    const auto* const entry = std::ranges::find_if(
        kModules, [&](const auto& names) { return row.hf_name.find(names.first) != std::string::npos; });
    assert(entry != kModules.end());
    return concat(row.layer == kNoLayer ? "" : concat("blk.", row.layer, "."), entry->second,
                  row.hf_name.substr(row.hf_name.rfind('.')));
}

// llama.cpp's BPE needs an end token, which a vocabulary of characters lacks. Its "rwkv" tokenizer needs
// none, and takes the longest token that matches, which here is the next character.
inline void set_gguf_tokenizer(GgufHeader& header, const Tokenizer& tokenizer) {
    constexpr int32_t kNormal = 1, kControl = 3;
    const Vocabulary& vocabulary = tokenizer.vocabulary();
    const ByteSpelling spelling;
    const auto escaped = [](const std::string& token) {
        std::string text;
        for (const char byte : token) text += format("\\x%02x", static_cast<uint8_t>(byte));
        return text;
    };
    std::vector<std::string> tokens, merges;
    for (const std::string& token : vocabulary.tokens) {
        tokens.push_back(vocabulary.by_character ? escaped(token) : spelling.spell(token));
    }
    std::vector<int32_t> types(tokens.size(), kNormal);
    header.set("tokenizer.ggml.model", std::string(vocabulary.by_character ? "rwkv" : "gpt2"));
    if (!vocabulary.by_character) {
        if (!tokenizer.has_end_token()) {
            refuse("llama.cpp needs an end token in a BPE tokenizer, and this has none. Use --format hf.");
        }
        for (const Merge& merge : vocabulary.merges)
            merges.push_back(tokens[merge.left] + " " + tokens[merge.right]);
        types[vocabulary.end_token] = kControl;
        header.set("tokenizer.ggml.pre", std::string("gpt-2"));
        header.set("tokenizer.ggml.merges", merges);
        header.set("tokenizer.ggml.bos_token_id", static_cast<uint32_t>(vocabulary.end_token));
        header.set("tokenizer.ggml.eos_token_id", static_cast<uint32_t>(vocabulary.end_token));
    }
    header.set("tokenizer.ggml.tokens", tokens);
    header.set("tokenizer.ggml.token_type", types);
    header.set("tokenizer.ggml.add_bos_token", false);
}

// `dtype` is that of the matrices. llama.cpp adds the other tensors to FP32 values, and wants them so.
inline void write_gguf(const fs::path& path, const ModelSource& source, const Tokenizer& tokenizer,
                       DType dtype) {
    const ModelSource model = with_all_biases(source);
    const ModelConfig& config = model.config;
    GgufHeader header;
    header.set("general.architecture", std::string("gpt2"));
    header.set("general.file_type", uint32_t{dtype == DType::f32 ? 0U : 32U});
    header.set("gpt2.context_length", static_cast<uint32_t>(config.context));
    header.set("gpt2.embedding_length", static_cast<uint32_t>(config.channels));
    header.set("gpt2.feed_forward_length", static_cast<uint32_t>(config.hidden()));
    header.set("gpt2.block_count", static_cast<uint32_t>(config.layers));
    header.set("gpt2.attention.head_count", static_cast<uint32_t>(config.heads));
    header.set("gpt2.attention.layer_norm_epsilon", static_cast<float>(config.norm_epsilon()));
    set_gguf_tokenizer(header, tokenizer);

    const auto rows_of = [&](const ParameterRow& row) {
        return row.has_vocab_rows() ? tokenizer.vocab_size() : row.rows;
    };
    const auto dtype_of = [&](const ParameterRow& row) {
        return row.decays() && row.param != Param::position_embedding ? dtype : DType::f32;
    };
    const ParameterTable table(config);
    for (const ParameterRow& row : table.rows()) {
        std::vector<int64_t> extents = {row.cols};
        if (row.decays()) extents.push_back(rows_of(row));
        header.list(gguf_name(row), extents, dtype_of(row));
    }
    AtomicFile file(path);
    file.write(header.bytes());
    std::vector<float> values;
    for (const ParameterRow& row : table.rows()) {
        read_finite(model, row, values);
        const std::string_view bytes =
            narrow(std::span(values).first(rows_of(row) * row.cols), dtype_of(row));
        file.write(bytes);
        file.write(std::string(round_up(bytes.size(), kGgufAlignment) - bytes.size(), '\0'));
    }
    file.commit();
}

}  // namespace llmc
