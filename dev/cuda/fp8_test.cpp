// The FP8 ops on the GPU, against the CPU's.
#include <array>

#include "dev/cuda/against_cpu.h"

namespace llmc::test {
namespace {

class Fp8Ops : public OpsAgainstCpu {
protected:
    // A value that the GPU computes a little differently may round to the next FP8 value, up to a fifth away.
    // What is not rounded gets the usual tolerance.
    void check_rounded(const std::string& description, const std::function<Fp8Matrix(Workbench&)>& work) {
        check(description, [&](Workbench& b) {
            b.compare("peak", work(b).scale.elements(offsetof(Fp8Scale, peak) / sizeof(float), 1));
        });
        check(
            description, [&](Workbench& b) { b.compare("codes", work(b)); }, 7);
    }
};
INSTANTIATE_TEST_SUITE_P(Cuda, Fp8Ops, fp8_modes(), testing::PrintToStringParamName());

Fp8Matrix rounded(Workbench& b, DType dtype, const Tensor& x, float factor) {
    const Fp8Matrix out = b.fp8_output(dtype, x.rows, x.cols, factor);
    b.backend.run(Quantize{out, x});
    return out;
}

std::vector<uint8_t> bytes_in(Workbench& b, const Tensor& tensor) {
    std::vector<uint8_t> bytes(tensor.bytes());
    b.backend.download(bytes.data(), tensor);
    return bytes;
}

// The least size, partial tiles on both sides, and a row of more tiles than a block has warps.
constexpr std::array<std::array<int, 2>, 4> kShapes = {{{16, 16}, {80, 48}, {208, 336}, {128, 1600}}};

TEST_P(Fp8Ops, RoundingGivesTheCpusBytes) {
    for (const auto& shape : kShapes) {
        for (const DType dtype : {DType::e4m3, DType::e5m2}) {
            for (const float factor : {0x1p-12F, 4.0F, 0x1p15F}) {
                check(
                    concat(testing::PrintToString(shape), " times ", factor),
                    [&](Workbench& b) {
                        const Tensor x = b.random(shape[0], shape[1], 3);
                        const Fp8Matrix both = b.fp8_output(dtype, x.rows, x.cols, factor);
                        Fp8Matrix straight = b.fp8_output(dtype, x.rows, x.cols, factor);
                        Fp8Matrix turned = b.fp8_output(dtype, x.rows, x.cols, factor);
                        straight.transposed = turned.values = {};
                        for (const Fp8Matrix& out : {both, straight, turned}) {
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
TEST_P(Fp8Ops, ProductsWithAnActivation) {
    for (const auto& shape : {std::array{16, 16, 16}, {80, 48, 144}, {208, 528, 336}, {9232, 32, 528}}) {
        for (const Activation activation : {Activation::gelu, Activation::swiglu}) {
            const bool is_gelu = activation == Activation::gelu;
            const int rows = shape[0], channels = shape[1], width = shape[2],
                      inputs = is_gelu ? width : 2 * width;
            const float deviation = 2 / std::sqrt(static_cast<float>(channels));
            const std::string name = concat(testing::PrintToString(shape), " from ", inputs);
            check_rounded(name, [&](Workbench& b) {
                const QuantizeActivation op{
                    b.fp8_output(DType::e4m3, rows, width, 2),
                    {b.output(rows, inputs), rounded(b, DType::e4m3, b.random(rows, channels), 32),
                     rounded(b, DType::e4m3, b.random(inputs, channels, deviation), 128),
                     is_gelu ? b.random(1, inputs) : Tensor{}},
                    activation};
                const Quantize again{b.fp8_output(DType::e4m3, rows, width, 2), op.product.out, activation};
                b.backend.run(op);
                b.backend.run(again);
                EXPECT_TRUE(bytes_in(b, op.out.values) == bytes_in(b, again.out.values));
                EXPECT_TRUE(bytes_in(b, op.out.transposed) == bytes_in(b, again.out.transposed));
                EXPECT_TRUE(bytes_in(b, op.out.scale) == bytes_in(b, again.out.scale));
                b.compare("x", op.product.out);
                return op.out;
            });
            check_rounded(name + " backward", [&](Workbench& b) {
                const bool accumulate = rows > 100;
                const QuantizeGradient op{
                    .d_x = b.fp8_output(DType::e5m2, rows, inputs, 64),
                    .d_bias = is_gelu ? b.gradient(1, width, accumulate) : Tensor{},
                    .d_out = {b.output(rows, width), rounded(b, DType::e5m2, b.random(rows, channels), 1024),
                              rounded(b, DType::e4m3, b.random(width, channels, deviation), 128)},
                    .x = b.random(rows, inputs, 2),
                    .activation = activation,
                    .accumulate = accumulate};
                b.backend.run(op);
                b.compare("d_bias", op.d_bias);
                return op.d_x;
            });
        }
    }
}

TEST_P(Fp8Ops, Norms) {
    for (const auto& shape : kShapes) {
        for (const bool is_rms : {false, true}) {
            check_rounded(concat(testing::PrintToString(shape), " rms: ", is_rms), [&](Workbench& b) {
                const int rows = shape[0], cols = shape[1];
                const QuantizeNorm op{b.fp8_output(DType::e4m3, rows, cols, 16),
                                      {.out = b.output(rows, cols),
                                       .stats = b.output_floats(rows, 2),
                                       .x = b.random(rows, cols, 2, 0.5F),
                                       .weight = b.random(1, cols, 0.3F, 1),
                                       .bias = is_rms ? Tensor{} : b.random(1, cols),
                                       .is_rms = is_rms}};
                b.backend.run(op);
                b.compare("stats", op.norm.stats);
                return op.out;
            });
        }
    }
}

// Tokens, inputs and outputs. Both sides round alike, so the usual tolerance holds.
TEST_P(Fp8Ops, TheThreeProductsOfALinearLayer) {
    for (const auto& shape : {std::array{16, 16, 16}, {80, 48, 144}, {4112, 768, 272}}) {
        check(testing::PrintToString(shape), [&](Workbench& b) {
            const int tokens = shape[0], inputs = shape[1], outputs = shape[2];
            const Fp8Matrix x = rounded(b, DType::e4m3, b.random(tokens, inputs), 32);
            const Fp8Matrix weight = rounded(b, DType::e4m3, b.random(outputs, inputs, 0.1F), 512);
            const Fp8Matrix d_y = rounded(b, DType::e5m2, b.random(tokens, outputs, 0.1F), 4096);
            const Tensor sum = b.random_floats(outputs, inputs);
            for (const Fp8Product& op :
                 {Fp8Product{b.output(tokens, outputs), x, weight},
                  {b.output(tokens, outputs), x, weight, b.random(1, outputs), b.random(tokens, outputs)},
                  {b.output(tokens, inputs), d_y, weight.flipped()},
                  {b.output_floats(outputs, inputs), d_y.flipped(), x.flipped()},
                  {.out = sum, .a = d_y.flipped(), .b = x.flipped(), .addend = sum}}) {
                b.backend.run(op);
                b.compare("out", op.out);
            }
        });
    }
}

}  // namespace
}  // namespace llmc::test
