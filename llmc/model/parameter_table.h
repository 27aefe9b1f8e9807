// One row for each parameter tensor. Allocation, initialisation, decay, sharding and files all read this
// table. Given a mesh, it lists the part of the model that one rank holds.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "llmc/core/numbers.h"
#include "llmc/core/text.h"
#include "llmc/model/model_part.h"

namespace llmc {

// In memory order. A block's matrices come before its vectors, so that weight decay covers one range of it.
enum class Param {
    token_embedding,
    position_embedding,
    qkv_weight,
    attention_out_weight,
    mlp_in_weight,
    mlp_out_weight,
    norm1_weight,
    norm1_bias,
    qkv_bias,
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
    std::string hf_name;  // in Hugging Face's GPT-2, without the leading "transformer."
    int llmc_index;       // which of the 16 tensors in llm.c's file holds it; -1 if none
    int layer = kNoLayer;
    int64_t offset = 0;        // of its first element among the table's parameters
    int64_t whole_offset = 0;  // of the whole tensor, in the table of the whole model
    Placement placement;
    int bucket = 0;
    bool is_copy = false;  // an earlier slice or stage holds the same values

    int64_t size() const { return rows * cols; }
    bool decays() const { return role == Role::embedding || role == Role::matrix; }
    bool hf_transposed() const { return role == Role::matrix; }
    bool has_vocab_rows() const { return param == Param::token_embedding || param == Param::head; }
};

class ParameterTable {
public:
    // Each tensor starts at a multiple of this many elements. The gaps hold zeros for ever.
    static constexpr int64_t kAlignment = 128;

    explicit ParameterTable(const ModelConfig& config, const Mesh& mesh = {})
        : config_(config), mesh_(mesh), row_of_(config.layers + 1) {
        for (auto& kinds : row_of_) kinds.fill(kAbsent);
        const int64_t c = config.channels, hidden = config.hidden(), vocab = config.padded_vocab;
        using P = Param;
        using R = Role;
        using I = Init;
        using S = Split;
        // clang-format off
        const std::vector<ParameterRow> before_blocks = {
            {P::token_embedding,      "wte",      vocab,          c,      R::embedding,   I::normal,          S::outputs, "wte.weight",         0},
            {P::position_embedding,   "wpe",      config.context, c,      R::embedding,   I::normal,          S::whole,   "wpe.weight",         1}};
        const std::vector<ParameterRow> block = {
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
            {P::mlp_out_bias,         "fcprojb",  1,              c,      R::bias,        I::zeros,           S::whole,   "mlp.c_proj.bias",    13}};
        const std::vector<ParameterRow> after_blocks = {
            {P::final_norm_weight,    "lnfw",     1,              c,      R::norm_weight, I::ones,            S::whole,   "ln_f.weight",        14},
            {P::final_norm_bias,      "lnfb",     1,              c,      R::norm_bias,   I::zeros,           S::whole,   "ln_f.bias",          15},
            {P::head,                 "head",     vocab,          c,      R::embedding,   I::normal,          S::outputs, "lm_head.weight",     -1}};
        // clang-format on
        append(before_blocks, kNoLayer);
        for (int layer = 0; layer < config.layers; ++layer) append(block, layer);
        append(after_blocks, kNoLayer);
        close_bucket();
    }

    const ModelConfig& config() const { return config_; }
    const Mesh& mesh() const { return mesh_; }
    const std::vector<ParameterRow>& rows() const { return rows_; }

    // What travels between replicas as one piece: an embedding, a layer, or all that follows the layers.
    // Each divides into aligned shares, one for each replica.
    const std::vector<Range>& buckets() const { return buckets_; }
    int first_layer_bucket() const {
        return find(Param::qkv_weight, static_cast<int>(layers_of(config_, mesh_).first))->bucket;
    }
    bool is_layer(int bucket) const {
        return bucket >= first_layer_bucket() &&
               bucket < first_layer_bucket() + layers_of(config_, mesh_).count;
    }

    // Null if the table has no such tensor. The head of a tied model is its token embedding.
    const ParameterRow* find(Param param, int layer = kNoLayer) const {
        if (param == Param::head && config_.tied) param = Param::token_embedding;
        const int index = row_of_[layer + 1][static_cast<size_t>(param)];
        return index == kAbsent ? nullptr : &rows_[index];
    }

    // The number of parameters, counting the vocabulary's padding as llm.c does.
    int64_t count() const { return count_; }
    // The elements of memory that they take, gaps included.
    int64_t extent() const { return extent_; }

private:
    static constexpr int kAbsent = -1;

    bool is_present(const ParameterRow& row) const {
        if (row.role == Role::bias) return config_.biases == Biases::all;
        if (row.role == Role::norm_bias) return config_.biases != Biases::none;
        return row.param != Param::head || !config_.tied;
    }

    bool is_in_stage(const ParameterRow& row) const {
        if (row.layer != kNoLayer) return layers_of(config_, mesh_).overlap({row.layer, 1}).count > 0;
        if (row.param == Param::position_embedding) return mesh_.is_first_stage();
        if (row.param != Param::token_embedding) return mesh_.is_last_stage();
        return mesh_.is_first_stage() || (config_.tied && mesh_.is_last_stage());
    }

    void cut_to_slice(ParameterRow& row) const {
        const int64_t whole = row.size(), slice = mesh_.slice();
        row.is_copy = (row.split == Split::whole && slice > 0) ||
                      (row.param == Param::token_embedding && !mesh_.is_first_stage());
        if (row.split == Split::whole || mesh_.slices == 1) {
            row.placement = {0, whole, whole};
        } else if (row.has_vocab_rows()) {
            const Range tokens = tokens_of(config_, mesh_);
            row.rows = tokens.count;
            row.placement = {tokens.first * row.cols, row.size(), whole};
        } else {
            const int64_t stride =
                row.split == Split::inputs ? row.cols : whole / (row.split == Split::qkv ? 3 : 1);
            row.placement = {slice * stride / mesh_.slices, stride / mesh_.slices, stride};
            (row.split == Split::inputs || row.role == Role::bias ? row.cols : row.rows) /= mesh_.slices;
        }
    }

    void close_bucket() {
        const int64_t first = buckets_.empty() ? 0 : buckets_.back().end();
        extent_ = round_up(extent_, kAlignment * mesh_.replicas);
        if (extent_ > first) buckets_.push_back({first, extent_ - first});
    }

    void append(const std::vector<ParameterRow>& patterns, int layer) {
        for (ParameterRow row : patterns) {
            if (!is_present(row)) continue;
            row.layer = layer;
            row.whole_offset = whole_extent_;
            whole_extent_ += round_up(row.size(), kAlignment);
            if (!is_in_stage(row)) continue;
            if (layer != kNoLayer) {
                row.name = concat(row.name, ".", layer);
                row.hf_name = concat("h.", layer, ".", row.hf_name);
            }
            cut_to_slice(row);
            if (row.param == patterns.front().param || row.param == Param::position_embedding) close_bucket();
            row.bucket = static_cast<int>(buckets_.size());
            row.offset = extent_;
            count_ += row.size();
            extent_ += round_up(row.size(), kAlignment);
            row_of_[layer + 1][static_cast<size_t>(row.param)] = static_cast<int>(rows_.size());
            rows_.push_back(std::move(row));
        }
    }

    ModelConfig config_;
    Mesh mesh_;
    std::vector<ParameterRow> rows_;
    std::vector<Range> buckets_;
    std::vector<std::array<int, kParamKinds>> row_of_;  // [layer + 1][param]
    int64_t count_ = 0;
    int64_t extent_ = 0;
    int64_t whole_extent_ = 0;
};

}  // namespace llmc
