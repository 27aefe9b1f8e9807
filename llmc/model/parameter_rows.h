// The parameter tensors of each family of models: what they are called, and how they start and are divided.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "llmc/model/model_part.h"

namespace llmc {

// In memory order. A block's matrices come before its vectors, so that weight decay covers one range of it.
enum class Param {
    token_embedding,
    position_embedding,
    qkv_weight,  // in a Llama's table only the queries' rows, which the next two continue
    key_weight,
    value_weight,
    attention_out_weight,
    mlp_in_weight,  // likewise only the gate's
    mlp_up_weight,
    mlp_out_weight,
    norm1_weight,
    norm1_bias,
    qkv_bias,
    query_norm_weight,
    key_norm_weight,
    attention_out_bias,
    norm2_weight,
    norm2_bias,
    mlp_in_bias,
    mlp_out_bias,
    final_norm_weight,
    final_norm_bias,
    head,  // only in an untied model
};
constexpr size_t kParamKinds = static_cast<size_t>(Param::head) + 1;

constexpr int kNoLayer = -1;

enum class Role { embedding, matrix, norm_weight, norm_bias, bias };
enum class Init { normal, residual_normal, ones, zeros };

// How tensor parallelism divides a tensor. `qkv` divides each third of the outputs on its own.
enum class Split { whole, outputs, qkv, inputs };

struct ParameterRow {
    Param param;
    std::string name;
    int64_t rows;  // a matrix is (outputs, inputs), a vector (1, size)
    int64_t cols;
    Role role;
    Init init;
    Split split;
    std::string hf_name;  // in Hugging Face's files; for GPT-2, without the leading "transformer."
    int llmc_index = -1;  // which of the 16 tensors in llm.c's file holds it; -1 if none
    bool hf_transposed = false;
    int layer = kNoLayer;
    int64_t offset = 0;        // of its first element among the table's parameters
    int64_t whole_offset = 0;  // of the whole tensor, in the table of the whole model
    Placement placement;
    int bucket = 0;
    bool is_copy = false;  // an earlier slice or stage holds the same values

    int64_t size() const { return rows * cols; }
    bool decays() const { return role == Role::embedding || role == Role::matrix; }
    // Its rows follow those of the tensor before it with no gap, and one product takes them together.
    bool continues_matrix() const {
        return param == Param::key_weight || param == Param::value_weight || param == Param::mlp_up_weight;
    }
    // All heads share it, so each tensor-parallel slice finds only one term of its gradient.
    bool is_head_norm() const { return param == Param::query_norm_weight || param == Param::key_norm_weight; }
    bool has_vocab_rows() const { return param == Param::token_embedding || param == Param::head; }
};

// The table leaves out those that a model's settings do not call for.
struct RowPatterns {
    std::vector<ParameterRow> before_blocks;
    std::vector<ParameterRow> block;
    std::vector<ParameterRow> after_blocks;
};

// clang-format off
inline RowPatterns gpt2_rows(const ModelConfig& config) {
    const int64_t c = config.channels, hidden = config.hidden(), vocab = config.padded_vocab;
    using P = Param; using R = Role; using I = Init; using S = Split;
    return {
        .before_blocks = {
            {P::token_embedding,      "wte",      vocab,          c,      R::embedding,   I::normal,          S::outputs, "wte.weight",         0},
            {P::position_embedding,   "wpe",      config.context, c,      R::embedding,   I::normal,          S::whole,   "wpe.weight",         1}},
        .block = {
            {P::qkv_weight,           "qkvw",     3 * c,          c,      R::matrix,      I::normal,          S::qkv,     "attn.c_attn.weight", 4},
            {P::attention_out_weight, "attprojw", c,              c,      R::matrix,      I::residual_normal, S::inputs,  "attn.c_proj.weight", 6},
            {P::mlp_in_weight,        "fcw",      hidden,         c,      R::matrix,      I::normal,          S::outputs, "mlp.c_fc.weight",    10},
            {P::mlp_out_weight,       "fcprojw",  c,              hidden, R::matrix,      I::residual_normal, S::inputs,  "mlp.c_proj.weight",  12},
            {P::norm1_weight,         "ln1w",     1,              c,      R::norm_weight, I::ones,            S::whole,   "ln_1.weight",        2},
            {P::norm1_bias,           "ln1b",     1,              c,      R::norm_bias,   I::zeros,           S::whole,   "ln_1.bias",          3},
            {P::qkv_bias,             "qkvb",     1,              3 * c,  R::bias,        I::zeros,           S::qkv,     "attn.c_attn.bias",   5},
            {P::attention_out_bias,   "attprojb", 1,              c,      R::bias,        I::zeros,           S::whole,   "attn.c_proj.bias",   7},
            {P::norm2_weight,         "ln2w",     1,              c,      R::norm_weight, I::ones,            S::whole,   "ln_2.weight",        8},
            {P::norm2_bias,           "ln2b",     1,              c,      R::norm_bias,   I::zeros,           S::whole,   "ln_2.bias",          9},
            {P::mlp_in_bias,          "fcb",      1,              hidden, R::bias,        I::zeros,           S::outputs, "mlp.c_fc.bias",      11},
            {P::mlp_out_bias,         "fcprojb",  1,              c,      R::bias,        I::zeros,           S::whole,   "mlp.c_proj.bias",    13}},
        .after_blocks = {
            {P::final_norm_weight,    "lnfw",     1,              c,      R::norm_weight, I::ones,            S::whole,   "ln_f.weight",        14},
            {P::final_norm_bias,      "lnfb",     1,              c,      R::norm_bias,   I::zeros,           S::whole,   "ln_f.bias",          15},
            {P::head,                 "head",     vocab,          c,      R::embedding,   I::normal,          S::outputs, "lm_head.weight"}}};
}

inline RowPatterns llama_rows(const ModelConfig& config) {
    const int64_t c = config.channels, hidden = config.hidden(), vocab = config.padded_vocab;
    const int64_t queries = config.query_width(), keys = config.key_width(), head = config.head_size();
    using P = Param; using R = Role; using I = Init; using S = Split;
    return {
        .before_blocks = {
            {P::token_embedding,      "wte",      vocab,   c,       R::embedding,   I::normal,          S::outputs, "model.embed_tokens.weight"}},
        .block = {
            {P::qkv_weight,           "qw",       queries, c,       R::matrix,      I::normal,          S::outputs, "self_attn.q_proj.weight"},
            {P::key_weight,           "kw",       keys,    c,       R::matrix,      I::normal,          S::outputs, "self_attn.k_proj.weight"},
            {P::value_weight,         "vw",       keys,    c,       R::matrix,      I::normal,          S::outputs, "self_attn.v_proj.weight"},
            {P::attention_out_weight, "attprojw", c,       queries, R::matrix,      I::residual_normal, S::inputs,  "self_attn.o_proj.weight"},
            {P::mlp_in_weight,        "gatew",    hidden,  c,       R::matrix,      I::normal,          S::outputs, "mlp.gate_proj.weight"},
            {P::mlp_up_weight,        "upw",      hidden,  c,       R::matrix,      I::normal,          S::outputs, "mlp.up_proj.weight"},
            {P::mlp_out_weight,       "fcprojw",  c,       hidden,  R::matrix,      I::residual_normal, S::inputs,  "mlp.down_proj.weight"},
            {P::norm1_weight,         "ln1w",     1,       c,       R::norm_weight, I::ones,            S::whole,   "input_layernorm.weight"},
            {P::query_norm_weight,    "qnormw",   1,       head,    R::norm_weight, I::ones,            S::whole,   "self_attn.q_norm.weight"},
            {P::key_norm_weight,      "knormw",   1,       head,    R::norm_weight, I::ones,            S::whole,   "self_attn.k_norm.weight"},
            {P::norm2_weight,         "ln2w",     1,       c,       R::norm_weight, I::ones,            S::whole,   "post_attention_layernorm.weight"}},
        .after_blocks = {
            {P::final_norm_weight,    "lnfw",     1,       c,       R::norm_weight, I::ones,            S::whole,   "model.norm.weight"},
            {P::head,                 "head",     vocab,   c,       R::embedding,   I::normal,          S::outputs, "lm_head.weight"}}};
}
// clang-format on

}  // namespace llmc
