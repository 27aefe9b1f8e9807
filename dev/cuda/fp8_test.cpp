// The FP8 ops on the GPU, against the CPU's.
#include <array>
#include <utility>

#include "dev/cuda/against_cpu.h"

namespace llmc::test {
namespace fp8_test {

class Fp8Ops : public OpsAgainstCpu {
protected:
    // A value that the GPU computes a little differently may round to the next FP8 value, up to a fifth away.
    // What is not quantized gets the usual tolerance.
    void check_quantized(const std::string& description, const std::function<Fp8Matrix(Workbench&)>& work) {
        check(description, [&](Workbench& b) {
            b.compare("amax", work(b).scale.elements(offsetof(Fp8Scale, amax) / sizeof(float), 1));
        });
        check(
            description, [&](Workbench& b) { b.compare("codes", work(b)); }, 7);
    }
};
INSTANTIATE_TEST_SUITE_P(Cuda, Fp8Ops, fp8_modes(), testing::PrintToStringParamName());

Fp8Matrix quantized(Workbench& b, DType dtype, const Tensor& x, float factor) {
    const Fp8Matrix out = b.fp8_output(dtype, x.rows, x.cols, factor);
    b.backend.run(Quantize{out, x});
    return out;
}

std::vector<uint8_t> bytes_in(Workbench& b, const Tensor& tensor) {
    std::vector<uint8_t> bytes(tensor.bytes());
    b.backend.download(bytes.data(), tensor);
    return bytes;
}

void expect_same_bytes(Workbench& b, const Fp8Matrix& actual, const Fp8Matrix& expected) {
    EXPECT_TRUE(bytes_in(b, actual.values) == bytes_in(b, expected.values));
    EXPECT_TRUE(bytes_in(b, actual.transposed) == bytes_in(b, expected.transposed));
    EXPECT_TRUE(bytes_in(b, actual.scale) == bytes_in(b, expected.scale));
}

// The least size, partial tiles on both sides, and a row of more tiles than a block has warps.
constexpr std::array<std::array<int, 2>, 4> kShapes = {{{16, 16}, {80, 48}, {208, 336}, {128, 1600}}};

TEST_P(Fp8Ops, QuantizingGivesTheCpusBytes) {
    for (const auto& shape : kShapes) {
        for (const DType dtype : {DType::e4m3, DType::e5m2}) {
            for (const float factor : {0x1p-12F, 4.0F, 0x1p15F}) {
                check(
                    fmt::format("{} times {}", testing::PrintToString(shape), factor),
                    [&](Workbench& b) {
                        const Tensor x = b.random(shape[0], shape[1], 3);
                        const Fp8Matrix both = b.fp8_output(dtype, x.rows, x.cols, factor);
                        Fp8Matrix straight = b.fp8_output(dtype, x.rows, x.cols, factor);
                        Fp8Matrix rotated = b.fp8_output(dtype, x.rows, x.cols, factor);
                        straight.transposed = rotated.values = {};
                        for (const Fp8Matrix& out : {both, straight, rotated}) {
                            b.backend.run(Quantize{out, x});
                            b.compare("codes", out);
                            b.compare("scale", out.scale);
                        }
                    },
                    0);
            }
        }
    }
}

// Tokens, channels and the activation's width. In the last, each of Hopper's blocks makes several tiles.
TEST_P(Fp8Ops, GemmsWithAnActivation) {
    for (const auto& shape : {std::array{16, 16, 16}, {80, 48, 144}, {208, 528, 336}, {9232, 32, 528}}) {
        for (const Activation activation : {Activation::gelu, Activation::swiglu, Activation::geglu}) {
            const bool is_gelu = activation == Activation::gelu;
            const int rows = shape[0], channels = shape[1], width = shape[2],
                      inputs = is_gelu ? width : 2 * width;
            const float deviation = 2 / std::sqrt(static_cast<float>(channels));
            const std::string name = fmt::format("{} from {}", testing::PrintToString(shape), inputs);
            check_quantized(name, [&](Workbench& b) {
                const Linear op{
                    .out = b.output(rows, width),
                    .x = quantized(b, DType::e4m3, b.random(rows, channels), 32),
                    .weight = quantized(b, DType::e4m3, b.random(inputs, channels, deviation), 128),
                    .bias = is_gelu ? b.random(1, inputs) : Tensor{},
                    .epilogue = Epilogue::activation,
                    .activation = activation,
                    .pre_activation = b.output(rows, width),
                    .out_fp8 = b.fp8_output(DType::e4m3, rows, width, 2)};
                const Fp8Matrix again = b.fp8_output(DType::e4m3, rows, width, 2);
                b.backend.run(op);
                is_gelu ? b.backend.run(Activate{op.out, op.pre_activation, activation, again})
                        : b.backend.run(Quantize{again, op.out});
                expect_same_bytes(b, op.out_fp8, again);
                b.compare("x", op.pre_activation);
                return op.out_fp8;
            });
            check_quantized(name + " backward", [&](Workbench& b) {
                const bool accumulate = rows > 100;
                const auto [gates, results] = b.gates_and_results(rows, width, 2);
                const LinearInputGrad op{
                    .d_x = b.output(rows, width),
                    .d_out = quantized(b, DType::e5m2, b.random(rows, channels), 1024),
                    .weight = quantized(b, DType::e4m3, b.random(channels, width, deviation), 128),
                    .activation = activation,
                    .pre_activation = gates,
                    .x = is_gelu ? Tensor{} : results,
                    .d_pre_activation = b.output(rows, inputs),
                    .d_pre_activation_bias = is_gelu ? b.gradient(1, width, accumulate) : Tensor{},
                    .accumulate = accumulate,
                    .d_pre_activation_fp8 = b.fp8_output(DType::e5m2, rows, inputs, 64)};
                b.backend.run(op);
                b.compare("d_bias", op.d_pre_activation_bias);
                return op.d_pre_activation_fp8;
            });
        }
    }
}

TEST_P(Fp8Ops, Norms) {
    for (const auto& shape : kShapes) {
        for (const bool is_rms : {false, true}) {
            check_quantized(fmt::format("{} rms: {}", testing::PrintToString(shape), is_rms),
                            [&](Workbench& b) {
                                const int rows = shape[0], cols = shape[1];
                                const Norm op{.out = b.output(rows, cols),
                                              .stats = b.output_floats(rows, 2),
                                              .x = b.random(rows, cols, 2, 0.5F),
                                              .weight = b.random(1, cols, 0.3F, 1),
                                              .bias = is_rms ? Tensor{} : b.random(1, cols),
                                              .is_rms = is_rms,
                                              .out_fp8 = b.fp8_output(DType::e4m3, rows, cols, 16)};
                                b.backend.run(op);
                                b.compare("stats", op.stats);
                                return op.out_fp8;
                            });
        }
    }
}

// In the last two, groups take several runs of rows, and the rows are too wide for one pass.
TEST_P(Fp8Ops, NormBackwardQuantizesAsASeparatePassWould) {
    for (const auto& shape :
         {kShapes[0], kShapes[1], kShapes[2], kShapes[3], {17008, 48}, {34000, 48}, {16, 4112}}) {
        for (const bool is_rms : {false, true}) {
            check(fmt::format("{} rms: {}", testing::PrintToString(shape), is_rms), [&](Workbench& b) {
                const int rows = shape[0], cols = shape[1];
                const Tensor d_x = b.random(rows, cols);
                const NormBackward op{.d_x = d_x,
                                      .d_weight = b.gradient(1, cols, true),
                                      .d_bias = is_rms ? Tensor{} : b.gradient(1, cols, true),
                                      .d_branch_bias = is_rms ? Tensor{} : b.gradient(1, cols, true),
                                      .d_out = b.random(rows, cols),
                                      .d_skip = d_x,
                                      .x = b.random(rows, cols),
                                      .weight = b.random(1, cols, 0.3F, 1),
                                      .stats = b.random_floats(rows, 2, 0.1F, 0.7F),
                                      .accumulate = true,
                                      .is_rms = is_rms,
                                      .d_x_fp8 = b.fp8_output(DType::e5m2, rows, cols, 256)};
                b.backend.run(op);
                for (const Tensor& result : {d_x, op.d_weight, op.d_bias, op.d_branch_bias})
                    b.compare("a gradient", result);
                expect_same_bytes(b, op.d_x_fp8, quantized(b, DType::e5m2, d_x, 256));
            });
        }
    }
}

// Sequences, length, heads, key-value heads and head size. The last takes passes of its own.
TEST_P(Fp8Ops, RopeInTheGemmAndBackward) {
    for (const auto& shape : {std::array{1, 16, 1, 1, 64},
                              {3, 48, 3, 1, 128},
                              {2, 80, 9, 3, 64},
                              {1, 48, 2, 2, 16},
                              {1, 32, 2, 1, 24}}) {
        for (const bool normed : {false, true}) {
            check_quantized(
                fmt::format("{} normed: {}", testing::PrintToString(shape), normed), [&](Workbench& b) {
                    const Rope rope = b.rope(shape, normed);
                    const QkvLayout layout = QkvLayout::of(rope);
                    const int rows = shape[0] * shape[1], cols = layout.width();
                    const Linear projection{
                        .out = b.output(rows, cols),
                        .x = quantized(b, DType::e4m3, b.random(rows, 48), 32),
                        .weight = quantized(b, DType::e4m3, b.random(cols, 48, 0.3F), 128),
                        .epilogue = Epilogue::rope,
                        .rope = rope};
                    const auto gradient = [&] {
                        return normed ? b.gradient(1, layout.size, false) : Tensor{};
                    };
                    const RopeBackward op{b.output(rows, cols),
                                          gradient(),
                                          gradient(),
                                          b.random(rows, layout.unshared().width()),
                                          rope,
                                          false,
                                          b.fp8_output(DType::e5m2, rows, cols, 256)};
                    b.backend.run(projection);
                    b.backend.run(op);
                    for (const Tensor& result : {projection.out, op.d_query_weight, op.d_key_weight})
                        b.compare("what is not quantized", result);
                    return op.d_projected_fp8;
                });
        }
    }
}

// A matrix in three parts, and a vector that has no FP8 copy.
TEST_P(Fp8Ops, OptimizersQuantizeAsASeparatePassWould) {
    constexpr int64_t kRows = 208, kCols = 336;
    for (const bool is_muon : {false, true}) {
        for (const bool is_skipped : {false, true}) {
            check(fmt::format("Muon: {}, skipped: {}", is_muon, is_skipped), [&](Workbench& b) {
                const Fp8Matrix codes = b.fp8_output(DType::e4m3, kRows, kCols, 32);
                const Tensor matrix = b.output(kRows, kCols);
                std::vector<UpdateRange> ranges{b.parameters(kCols, 0)};
                for (const Range& part : {Range{0, 160}, {160, 24}, {184, 24}}) {
                    UpdateRange& range = ranges.emplace_back(b.parameters(part.count * kCols, 0.5F));
                    const Tensor place = matrix.elements(part.first * kCols, part.count * kCols);
                    b.backend.run(Copy{place, std::exchange(range.weights, place)});
                    range.quantized = {codes, part.first};
                }
                UpdateStep step = kSomeStep;
                step.is_skipped = is_skipped;
                for (UpdateRange& range : ranges) {
                    range.direction = is_muon ? b.random(1, range.weights.size()) : Tensor{};
                    range.shape_factor = 2;
                }
                is_muon ? b.backend.run(Descend{ranges, b.step(step), 1})
                        : b.backend.run(AdamW{ranges, b.step(step), 1, 0.9F, 0.95F, 1e-8F});
                for (const UpdateRange& range : ranges) {
                    for (const Tensor& result : {range.weights, range.m, range.v})
                        b.compare("a part", result);
                }
                expect_same_bytes(b, codes, quantized(b, DType::e4m3, matrix, 32));
            });
        }
    }
}

// Sequences, length, heads and head size: a lone warp at a sequence's end, several tiles for each block, a
// backward pass in slices, and a head that Hopper's kernels do not take.
TEST_P(Fp8Ops, AttentionQuantizesAsASeparatePassWould) {
    for (const auto& shape :
         {std::array{2, 48, 3, 64}, {3, 272, 2, 128}, {10, 272, 5, 64}, {70, 32, 1, 64}, {2, 80, 2, 24}}) {
        check(testing::PrintToString(shape), [&](Workbench& b) {
            const int seq_len = shape[1], rows = shape[0] * seq_len, heads = shape[2],
                      channels = heads * shape[3];
            const Attention forward{b.output(rows, channels),
                                    b.output_floats(rows, heads),
                                    b.random(rows, 3 * channels, 1.3F),
                                    seq_len,
                                    heads,
                                    {},
                                    b.fp8_output(DType::e4m3, rows, channels, 16)};
            b.backend.run(forward);
            b.compare("out", forward.out);
            expect_same_bytes(b, forward.out_fp8, quantized(b, DType::e4m3, forward.out, 16));

            AttentionBackward op{.d_qkv = b.output(rows, 3 * channels),
                                 .d_qkv_bias = b.gradient(1, 3 * channels, false),
                                 .d_out = b.random(rows, channels),
                                 .out = forward.out,
                                 .log_sum_exp = forward.log_sum_exp,
                                 .qkv = forward.qkv,
                                 .seq_len = seq_len,
                                 .heads = heads,
                                 .d_qkv_fp8 = b.fp8_output(DType::e5m2, rows, 3 * channels, 256)};
            b.backend.run(op);
            b.compare("d_qkv_bias", op.d_qkv_bias);
            const Fp8Matrix fused = std::exchange(op.d_qkv_fp8, {});
            b.backend.run(op);
            expect_same_bytes(b, fused, quantized(b, DType::e5m2, op.d_qkv, 256));
        });
    }
}

// Tokens, inputs and outputs. Both sides quantize alike, so the usual tolerance holds. The last two sum over
// the width of an 8B model's MLP, forward and backward, in Hopper's own GEMM, whose accumulator keeps fewer
// bits than FP32.
// The GPU quantizes from BF16, so some values round to the next level. Most rows of d_weight are one row of
// x, whose levels are up to an eighth apart. The second vocabulary is too long for the tensor cores' own
// sums.
TEST_P(Fp8Ops, TheHeadsGradients) {
    for (const auto& shape : {std::array{144, 80, 300}, {272, 32, 30001}}) {
        const auto work = [&](Workbench& b) {
            const auto [rows, channels, vocab] = shape;
            const int padded = round_up(vocab, 128);
            std::vector<int32_t> targets(rows);
            for (int row = 0; row < rows; ++row) targets[row] = row % 5 == 3 ? kNoTarget : b.below(vocab);
            Classifier op{.losses = b.output_floats(rows, 1),
                          .d_x = b.output(rows, channels),
                          .d_weight = b.gradient(padded, channels, false),
                          .logits = b.output(rows, padded),
                          .x = b.random(rows, channels),
                          .weight = b.random(padded, channels, 0.3F),
                          .targets = b.ids(targets),
                          .vocab = vocab,
                          .loss_scale = b.random_floats(1, rows, 1e-4F),
                          .weight_fp8 = b.fp8_output(DType::e4m3, padded, channels, 1),
                          .fp8_work = b.fp8_output(DType::e5m2, 2 * rows, padded, 1).values};
            op.weight_fp8.values = {};
            b.backend.run(Quantize{op.weight_fp8, op.weight, true});
            b.backend.run(op);
            op.accumulate = true;
            b.backend.run(op);
            b.compare("losses", op.losses);
            b.compare("d_x", op.d_x);
            b.compare("d_weight", op.d_weight);
            for (int32_t& target : targets) target = target == kNoTarget ? target : b.below(vocab);
            op.second_targets = b.ids(targets);
            op.second_share = b.scalar(0.25F);
            b.backend.run(op);
            b.compare("d_x with second targets", op.d_x);
        };
        check(testing::PrintToString(shape), work, 5);
    }
}

TEST_P(Fp8Ops, TheThreeGemmsOfALinearLayer) {
    for (const auto& shape : {std::array{16, 16, 16},
                              {80, 48, 144},
                              {4112, 768, 272},
                              {2048, 14336, 2048},
                              {2048, 2048, 14336}}) {
        if (shape[0] == 2048 && (is_under_racecheck() || GetParam().options.portable_kernels)) continue;
        check(testing::PrintToString(shape), [&](Workbench& b) {
            const int tokens = shape[0], inputs = shape[1], outputs = shape[2];
            const Fp8Matrix x = quantized(b, DType::e4m3, b.random(tokens, inputs), 32);
            const Fp8Matrix weight = quantized(b, DType::e4m3, b.random(outputs, inputs, 0.1F), 512);
            const Fp8Matrix d_y = quantized(b, DType::e5m2, b.random(tokens, outputs, 0.1F), 4096);
            for (const Linear& op : {Linear{b.output(tokens, outputs), x, weight},
                                     {b.output(tokens, outputs), x, weight, b.random(1, outputs),
                                      Epilogue::residual, b.random(tokens, outputs)}}) {
                b.backend.run(op);
                b.compare("out", op.out);
            }
            const LinearInputGrad of_input{b.output(tokens, inputs), d_y, weight};
            b.backend.run(of_input);
            b.compare("d_x", of_input.d_x);
            for (const bool accumulate : {false, true}) {
                const LinearWeightGrad op{b.gradient(outputs, inputs, accumulate), d_y, x, accumulate};
                b.backend.run(op);
                b.compare("d_weight", op.d_weight);
            }
        });
    }
}

}  // namespace fp8_test
}  // namespace llmc::test
