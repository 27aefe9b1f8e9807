// Each CUDA op against the CPU's, on shapes that miss every tile size as well as on ones that fit.
#include <array>

#include "dev/cuda/against_cpu.h"
#include "llmc/model/device_batch.h"
#include "llmc/model/spec.h"

namespace llmc::test {
namespace ops_test {

class Ops : public OpsAgainstCpu {};
INSTANTIATE_TEST_SUITE_P(Cuda, Ops, gpu_modes(), testing::PrintToStringParamName());

TEST_P(Ops, Embed) {
    for (const auto& shape : {std::array{1, 1, 8, 3}, {3, 17, 13, 65}, {5, 100, 64, 2}, {4, 256, 136, 257}}) {
        const int seq_len = shape[1], rows = shape[0] * seq_len, channels = shape[2], vocab = shape[3];
        check(testing::PrintToString(shape), [&](Workbench& b) {
            // Half of all tokens are the same one, as in indented text, so its run crosses many chunks.
            std::vector<int32_t> tokens(rows);
            for (int32_t& token : tokens) token = b.below(2) == 0 ? 1 : b.below(vocab);
            const Embed forward{b.output(rows, channels), b.ids(tokens), b.random(vocab, channels),
                                b.random(seq_len + 3, channels), seq_len};
            const EmbedBackward backward{b.random_floats(vocab, channels),
                                         b.random_floats(seq_len + 3, channels),
                                         b.random(rows, channels),
                                         forward.tokens,
                                         b.ids(rows_by_token(tokens, vocab)),
                                         seq_len};
            b.backend.run(forward);
            b.backend.run(backward);
            b.compare("out", forward.out);
            b.compare("d_token_table", backward.d_token_table);
            b.compare("d_position_table", backward.d_position_table);
        });
    }
}

TEST_P(Ops, EmbedOnAShardOfTheVocabulary) {
    constexpr int kSeqLen = 50, kRows = 4 * kSeqLen, kChannels = 24, kFirst = 8, kSlice = 16, kVocab = 30;
    check("", [&](Workbench& b) {
        std::vector<int32_t> tokens(kRows);
        for (int32_t& token : tokens) token = b.below(2) == 0 ? 1 + kFirst * b.below(2) : b.below(kVocab);
        const Embed forward{
            b.output(kRows, kChannels), b.ids(tokens), b.random(kSlice, kChannels), {}, kSeqLen, kFirst};
        const Tensor d_table = b.random_floats(kVocab, kChannels);
        b.backend.run(forward);
        b.backend.run(EmbedBackward{d_table.row_range(kFirst, kSlice), b.random_floats(kSeqLen, kChannels),
                                    b.random(kRows, kChannels), forward.tokens,
                                    b.ids(rows_by_token(tokens, kVocab)), kSeqLen, kFirst});
        b.compare("out", forward.out);
        b.compare("d_token_table", d_table);
    });
}

// Of three shards, the second ends in padding and the third is nothing else.
TEST_P(Ops, ShardedSoftmax) {
    for (const int slice : {8, 6288}) {
        const int rows = 37, vocab = 2 * slice - 3;
        check(std::to_string(slice), [&](Workbench& b) {
            std::vector<int32_t> ids(rows, kNoTarget);
            for (int row = 1; row < rows; ++row) ids[row] = b.below(vocab);
            const Tensor targets = b.ids(ids), summaries = b.output_floats(3 * rows, 2);
            const std::array logits{b.random(rows, slice, 3), b.random(rows, slice, 3),
                                    b.random(rows, slice)};
            for (int i = 0; i < 3; ++i) {
                b.backend.run(
                    ShardSummary{summaries.row_range(i * rows, rows), logits[i], targets, i * slice, vocab});
            }
            b.compare("summaries", summaries.row_range(0, 2 * rows));
            for (int i = 0; i < 3; ++i) {
                const Tensor losses = b.output_floats(rows, 1);
                b.backend.run(
                    ShardLoss{losses, logits[i], summaries, targets, i * slice, vocab, b.scalar(0.25F)});
                b.compare("losses", losses);
                b.compare("d_logits", logits[i]);
            }
        });
    }
}

TEST_P(Ops, Add) {
    check("", [&](Workbench& b) {
        const Add op{b.random_floats(1, 1001), b.random(1, 1001)};
        b.backend.run(op);
        b.compare("total", op.total);
    });
}

TEST_P(Ops, Norm) {
    for (const auto& shape :
         {std::array{1, 8}, {37, 13}, {67, 768}, {5003, 24}, {19, 1600}, {5, 2568}, {7, 4096}, {9, 4104}}) {
        for (const std::string form : {"final", "in a block", "rms", "frozen", "frozen rms"}) {
            const int rows = shape[0], channels = shape[1];
            const bool in_block = form != "final", is_rms = form.ends_with("rms");
            check(fmt::format("{}{}", testing::PrintToString(shape), form), [&](Workbench& b) {
                const Norm forward{b.output(rows, channels),
                                   b.output_floats(rows, 2),
                                   b.random(rows, channels, 2, 3),
                                   b.random(1, channels),
                                   in_block ? b.random(1, channels) : Tensor{},
                                   is_rms,
                                   is_rms ? 0.5F : 1e-5F,
                                   {},
                                   is_rms ? 1.0F : 0,
                                   is_rms ? b.random(rows, channels) : Tensor{}};
                NormBackward backward{.d_x = b.output(rows, channels),
                                      .d_weight = b.gradient(1, channels, in_block),
                                      .d_out = b.random(rows, channels),
                                      .x = forward.x,
                                      .weight = forward.weight,
                                      .stats = forward.stats,
                                      .accumulate = in_block,
                                      .is_rms = is_rms,
                                      .weight_offset = forward.weight_offset};
                if (in_block) {
                    backward.d_x = backward.d_skip = b.random(rows, channels);
                    backward.d_bias = b.random_floats(1, channels);
                    backward.d_branch_bias = b.random_floats(1, channels);
                }
                if (form.starts_with("frozen"))
                    backward.d_weight = backward.d_bias = backward.d_branch_bias = {};
                b.backend.run(forward);
                b.backend.run(backward);
                b.compare("out", forward.out);
                b.compare("stats", forward.stats);
                b.compare("d_x", backward.d_x);
                b.compare("d_weight", backward.d_weight);
                b.compare("d_bias", backward.d_bias);
                b.compare("d_branch_bias", backward.d_branch_bias);
            });
        }
    }
}

// Rows, inputs and outputs. In the two with 4400 rows, the blocks of a persistent kernel go round more than
// once. The last fills an H100 well enough for our own GEMM to be chosen without a GELU too.
constexpr std::array<std::array<int, 3>, 10> kLinearShapes = {{{1, 8, 8},
                                                               {1, 13, 39},
                                                               {1, 1800, 328},
                                                               {7, 13, 39},
                                                               {100, 12, 48},
                                                               {129, 72, 264},
                                                               {300, 520, 328},
                                                               {4400, 16, 1032},
                                                               {4400, 1032, 16},
                                                               {16801, 248, 248}}};

TEST_P(Ops, Linear) {
    for (const auto& shape : kLinearShapes) {
        for (const std::string form : {"plain", "bias", "residual", "gelu"}) {
            const int rows = shape[0], inputs = shape[1], outputs = shape[2];
            check(fmt::format("{}{}", testing::PrintToString(shape), form), [&](Workbench& b) {
                Linear op{.out = b.output(rows, outputs),
                          .x = b.random(rows, inputs),
                          .weight = b.random(outputs, inputs, 1 / std::sqrt(static_cast<float>(inputs)))};
                if (form != "plain") op.bias = b.random(1, outputs);
                if (form == "residual") {
                    op.epilogue = Epilogue::residual;
                    op.residual = b.random(rows, outputs);
                } else if (form == "gelu") {
                    op.epilogue = Epilogue::activation;
                    op.activation = Activation::gelu;
                    op.pre_activation = b.output(rows, outputs);
                }
                b.backend.run(op);
                b.compare("out", op.out);
                b.compare("pre_activation", op.pre_activation);
                if (!op.pre_activation) return;
                const Activate again{b.output(rows, outputs), op.pre_activation, op.activation};
                b.backend.run(again);
                EXPECT_TRUE(download_floats(b.backend, again.out) == download_floats(b.backend, op.out));
            });
        }
    }
}

TEST_P(Ops, LinearBackward) {
    for (const auto& shape : kLinearShapes) {
        for (const std::string form : {"plain", "gelu", "gelu and bias"}) {
            const int rows = shape[0], inputs = shape[1], outputs = shape[2];
            const bool accumulate = (rows % 2 == 0) == (form == "gelu");
            check(fmt::format("{}{}", testing::PrintToString(shape), form), [&](Workbench& b) {
                const LinearWeightGrad of_weight{b.gradient(outputs, inputs, accumulate),
                                                 b.random(rows, outputs, 0.1F), b.random(rows, inputs),
                                                 accumulate};
                LinearInputGrad op{.d_x = b.output(rows, inputs),
                                   .d_out = of_weight.d_out,
                                   .weight = b.random(outputs, inputs),
                                   .accumulate = accumulate};
                if (form != "plain") {
                    op.activation = Activation::gelu;
                    op.pre_activation = b.random(rows, inputs, 2);
                    op.d_pre_activation = b.output(rows, inputs);
                }
                if (form == "gelu and bias") op.d_pre_activation_bias = b.gradient(1, inputs, accumulate);
                b.backend.run(of_weight);
                b.backend.run(op);
                b.compare("d_x", form == "plain" ? op.d_x : op.d_pre_activation);
                b.compare("d_weight", of_weight.d_weight);
                b.compare("d_pre_activation_bias", op.d_pre_activation_bias);
            });
        }
    }
}

DropoutMask random_mask(Workbench& b, int sequences, float rate) {
    std::vector<int32_t> keys(sequences);
    for (int32_t& key : keys) key = b.below(INT32_MAX);
    return {b.ids(keys), rate, 77};
}

TEST_P(Ops, Dropout) {
    for (const auto& shape : {std::array{1, 1, 8}, {3, 17, 13}, {5, 100, 264}}) {
        const int seq_len = shape[1], rows = shape[0] * seq_len, cols = shape[2];
        check(testing::PrintToString(shape), [&](Workbench& b) {
            const Tensor x = b.random(rows, cols);
            const Dropout in_place{x, {}, x, b.random(rows, cols), random_mask(b, shape[0], 0.3F), seq_len};
            const Dropout summed{b.output(rows, cols),
                                 b.random_floats(1, cols),
                                 b.random(rows, cols),
                                 {},
                                 in_place.mask,
                                 seq_len,
                                 true};
            b.backend.run(in_place);
            b.backend.run(summed);
            b.compare("in place", x);
            b.compare("out", summed.out);
            b.compare("column_sums", summed.column_sums);
        });
    }
}

void attend(Workbench& b, const std::array<int, 4>& shape, float dropout = 0, int sharing = 1,
            const std::vector<int32_t>& first_keys = {}) {
    const int seq_len = shape[1], heads = shape[2], rows = shape[0] * seq_len, channels = heads * shape[3];
    const bool accumulate = heads % 2 == 1;
    const Attention forward{b.output(rows, channels),
                            b.output_floats(rows, heads),
                            b.random(rows, channels + 2 * channels / sharing, 1.3F),
                            seq_len,
                            heads,
                            random_mask(b, shape[0], dropout),
                            {},
                            first_keys.empty() ? Tensor{} : b.ids(first_keys),
                            first_keys.empty() ? 0 : 0.11F};
    const AttentionBackward backward{
        .d_qkv = b.output(rows, 3 * channels),
        .d_qkv_bias = heads == 3 ? Tensor{} : b.gradient(1, 3 * channels, accumulate),
        .d_out = b.random(rows, channels),
        .out = forward.out,
        .log_sum_exp = forward.log_sum_exp,
        .qkv = forward.qkv,
        .seq_len = seq_len,
        .heads = heads,
        .accumulate = accumulate,
        .dropout = forward.dropout,
        .first_keys = forward.first_keys,
        .scale = forward.scale};
    b.backend.run(forward);
    b.compare("out", forward.out);
    b.compare("log_sum_exp", forward.log_sum_exp);
    b.backend.run(backward);
    b.compare("d_qkv", backward.d_qkv);
    b.compare("d_qkv_bias", backward.d_qkv_bias);
}

// Sequences, length, heads and head size.
TEST_P(Ops, AttentionOfAnyShape) {
    for (const auto& shape : {std::array{1, 1, 1, 8},
                              {2, 100, 2, 12},
                              {3, 7, 3, 5},
                              {1, 65, 2, 32},
                              {2, 130, 1, 80},
                              {1, 70, 2, 96},
                              {1, 67, 1, 200},
                              {2, 150, 2, 256},
                              {1, 40, 1, 264},
                              {2, 1, 2, 64}}) {
        check(testing::PrintToString(shape), [&](Workbench& b) { attend(b, shape); });
    }
}

TEST_P(Ops, AttentionOfCommonHeads) {
    for (const int head_size : {64, 128}) {
        for (const int seq_len : {33, 64, 128, 129, 200, 257, 520}) {
            const std::array shape{2, seq_len, 1 + seq_len % 3, head_size};
            check(testing::PrintToString(shape), [&](Workbench& b) { attend(b, shape); });
        }
    }
}

TEST_P(Ops, AttentionWithSharedKeysAndValues) {
    for (const auto& shape : {std::array{2, 70, 6, 5}, {2, 130, 6, 64}, {1, 140, 6, 128}}) {
        for (const int sharing : {2, 6})
            check(fmt::format("{} by {}", testing::PrintToString(shape), sharing),
                  [&](Workbench& b) { attend(b, shape, 0, sharing); });
    }
}

TEST_P(Ops, AttentionWithDropout) {
    for (const auto& shape : {std::array{2, 70, 2, 12}, {2, 130, 2, 64}, {1, 65, 1, 128}, {50, 3, 2, 8}}) {
        check(testing::PrintToString(shape), [&](Workbench& b) { attend(b, shape, 0.25F); });
    }
}

// Sliding windows, and documents of random lengths, which differ from one sequence to the next. The last
// shapes have more batch-heads than there are slots for the sums of dQ.
TEST_P(Ops, AttentionWithFirstKeys) {
    for (const auto& shape : {std::array{2, 70, 2, 12},
                              {2, 700, 2, 64},
                              {2, 650, 2, 128},
                              {1, 400, 2, 80},
                              {2, 300, 2, 256},
                              {30, 400, 4, 64},
                              {26, 390, 4, 96}}) {
        for (const int window : {1, 37, 128, 257, -40, -300}) {
            if (shape[0] > 2 && (is_under_racecheck() || (window > 0 && window != 128))) continue;
            check(fmt::format("{} window {}", testing::PrintToString(shape), window), [&](Workbench& b) {
                std::vector<int32_t> first_keys(shape[0] * shape[1]);
                for (int row = 0; row < std::ssize(first_keys); ++row) {
                    const int position = row % shape[1];
                    if (window > 0) {
                        first_keys[row] = std::max(0, position + 1 - window);
                    } else {
                        first_keys[row] =
                            position == 0 || b.below(-window) == 0 ? position : first_keys[row - 1];
                    }
                }
                attend(b, shape, window == 37 && shape[3] == 64 ? 0.25F : 0, 2, first_keys);
            });
        }
    }
}

// Long enough for errors to gather over many tiles, and for a row of dQ to have dozens of partial sums.
TEST_P(Ops, AttentionOfLongSequences) {
    for (const auto& shape : {std::array{1, 4096, 4, 64}, {1, 4200, 2, 128}, {1, 16384, 2, 64}}) {
        check(testing::PrintToString(shape), [&](Workbench& b) { attend(b, shape, 0, 2); });
    }
}

// More tiles than blocks, and more heads than there are slots for the sums of d_q.
TEST_P(Ops, AttentionOfManyHeads) {
    for (const auto& shape : {std::array{41, 270, 5, 64}, {25, 260, 4, 128}}) {
        check(testing::PrintToString(shape), [&](Workbench& b) { attend(b, shape); });
    }
}

void classify(Workbench& b, const std::array<int, 3>& shape, bool whole_logits) {
    const int rows = shape[0], channels = shape[1], vocab = shape[2], padded = pad_vocab(vocab);
    std::vector<int32_t> targets(rows);
    for (int row = 0; row < rows; ++row)
        targets[row] = row % 5 == 3 ? kNoTarget : row == 0 ? vocab - 1 : b.below(vocab);
    const auto values = [&](int count, float deviation) {
        if (!whole_logits) return b.random(count, channels, deviation);
        return b.filled(b.precision(), count, channels,
                        [&](int64_t) { return static_cast<float>(b.below(7) - 3); });
    };
    Classifier op{.losses = b.output_floats(rows, 1),
                  .logits = b.output(rows, padded),
                  .x = values(rows, 1),
                  .weight = values(padded, 1.5F / std::sqrt(static_cast<float>(channels))),
                  .targets = b.ids(targets),
                  .vocab = vocab,
                  .loss_scale = b.scalar(0.5F),
                  .accumulate = rows % 2 == 0};
    b.backend.run(op);
    b.compare("losses without gradients", op.losses);
    op.d_x = b.output(rows, channels);
    op.d_weight = b.gradient(padded, channels, op.accumulate);
    b.backend.run(op);
    b.compare("losses", op.losses);
    b.compare("d_x", op.d_x);
    b.compare("d_weight", op.d_weight);
    for (int32_t& target : targets) target = target == kNoTarget ? target : b.below(vocab);
    op.second_targets = b.ids(targets);
    op.second_share = b.scalar(0.25F);
    op.accumulate = false;
    b.backend.run(op);
    b.compare("d_x with second targets", op.d_x);
    b.compare("d_weight with second targets", op.d_weight);
}

// Rows, channels and vocabulary.
TEST_P(Ops, Classifier) {
    for (const auto& shape :
         {std::array{1, 8, 2}, {10, 13, 65}, {131, 72, 257}, {300, 64, 384}, {521, 16, 9001}}) {
        check(testing::PrintToString(shape), [&](Workbench& b) { classify(b, shape, false); });
    }
}

// Losses of over 100 lie beyond the range of a float's exponential.
// BF16 holds such logits only if they are whole.
TEST_P(Ops, ClassifierFarFromItsTargets) {
    check("", [&](Workbench& b) { classify(b, {201, 64, 300}, true); });
}

TEST_P(Ops, ClassifierPassesNanOn) {
    Workbench b(*gpu_);
    const Classifier op{
        .losses = b.output_floats(2, 1),
        .logits = b.output(2, 128),
        .x = b.random(2, 16),
        .weight = b.filled(b.precision(), 128, 16, [](int64_t i) { return i == 80 ? NAN : 0.1F; }),
        .targets = b.ids({0, 1}),
        .vocab = 100};
    gpu_->run(op);
    for (const float loss : download_floats(*gpu_, op.losses)) EXPECT_TRUE(std::isnan(loss));
}

TEST_P(Ops, Sum) {
    for (const int count : {1, 1001, 1 << 20}) {
        check(std::to_string(count), [&](Workbench& b) {
            const Sum sum{b.random_floats(1, 1), b.random_floats(1, count, 1, 2), false, true};
            const Sum squares{b.output_floats(1, 1), sum.x, true, false};
            b.backend.run(sum);
            b.backend.run(squares);
            b.compare("sum", sum.total);
            b.compare("squares", squares.total);
        });
    }
}

AdamW adam_step(Workbench& b, const std::vector<UpdateRange>& ranges, float learning_rate) {
    return {ranges, b.step(kSomeStep), learning_rate / kSomeStep.learning_rate, 0.9F, 0.95F, 1e-8F};
}

// More ranges than one launch takes, with sizes that do and do not allow wide loads.
TEST_P(Ops, AdamW) {
    for (const int size_step : {100, 37}) {
        check(std::to_string(size_step), [&](Workbench& b) {
            std::vector<UpdateRange> ranges;
            for (int64_t i = 1; i <= 60; ++i)
                ranges.push_back(b.parameters(i * size_step, i % 2 == 0 ? 0.5F : 0));
            b.backend.run(adam_step(b, ranges, 0.1F));
            for (const UpdateRange& range : ranges) {
                b.compare("weights", range.weights);
                b.compare("master", range.master ? range.master : range.weights);
                b.compare("m", range.m);
                b.compare("v", range.v);
            }
        });
    }
}

TEST_P(Ops, AdamWKeepsTinyUpdatesOnAverageWithoutMasterWeights) {
    constexpr int kSize = 1 << 16;
    Workbench b(*gpu_);
    const auto constant = [&](DType dtype, float value) {
        return b.filled(dtype, 1, kSize, [=](int64_t) { return value; });
    };
    const UpdateRange range{constant(b.precision(), 1.5F),
                            {},
                            constant(DType::f32, 0),
                            constant(DType::f32, 0),
                            constant(DType::f32, 0),
                            0,
                            1};
    gpu_->run(adam_step(b, {range}, 1e-3F));  // decay alone, by a fifth of the gap between two BF16 values
    double sum = 0;
    for (const float weight : download_floats(*gpu_, range.weights)) sum += weight;
    EXPECT_NEAR(sum / kSize, 1.5 * (1 - 1e-3), 5e-5);
}

}  // namespace ops_test
}  // namespace llmc::test
