// The CUDA ops of Llama and the families after it, against the CPU's.
#include <array>

#include "dev/cuda/against_cpu.h"

namespace llmc::test {
namespace llama_test {

class LlamaOps : public OpsAgainstCpu {};
INSTANTIATE_TEST_SUITE_P(Cuda, LlamaOps, gpu_modes(), testing::PrintToStringParamName());

// Rows, inputs and the activation's width. Hopper fuses the last three, and takes its own GEMM for the
// one before.
TEST_P(LlamaOps, LinearWithAGatedActivation) {
    for (const auto& shape : {std::array{1, 16, 24},
                              {7, 13, 19},
                              {129, 72, 132},
                              {300, 40, 264},
                              {16801, 64, 128},
                              {8, 8, 8},
                              {296, 264, 136},
                              {9224, 40, 520}}) {
        const int rows = shape[0], inputs = shape[1], width = shape[2];
        for (const std::string form : {"swiglu", "geglu", "swiglu and bias"}) {
            const Activation activation = form == "geglu" ? Activation::geglu : Activation::swiglu;
            const bool has_bias = form.ends_with("bias");
            check(testing::PrintToString(shape) + form, [&](Workbench& b) {
                const Linear forward{
                    .out = b.output(rows, width),
                    .x = b.random(rows, inputs),
                    .weight = b.random(2 * width, inputs, 2 / std::sqrt(static_cast<float>(inputs))),
                    .bias = has_bias ? b.random(1, 2 * width) : Tensor{},
                    .epilogue = Epilogue::activation,
                    .activation = activation,
                    .pre_activation = b.output(rows, width)};
                b.backend.run(forward);
                b.compare("pre_activation", forward.pre_activation);
                b.compare("out", forward.out);

                const auto [gates, results] = b.gates_and_results(rows, width, rows == 7 ? 100 : 2);
                const LinearInputGrad backward{
                    .d_x = b.output(rows, width),
                    .d_out = b.random(rows, inputs, 0.1F),
                    .weight = b.random(inputs, width),
                    .activation = activation,
                    .pre_activation = gates,
                    .x = results,
                    .d_pre_activation = b.output(rows, 2 * width),
                    .d_pre_activation_bias = has_bias ? b.gradient(1, 2 * width, false) : Tensor{}};
                b.backend.run(backward);
                b.compare("d_pre_activation", backward.d_pre_activation);
                b.compare("d_bias", backward.d_pre_activation_bias);
            });
        }
    }
}

// Sequences, their length, heads, key-value heads and head size. Hopper's GEMM takes heads of 64 and 128,
// and gives each block several tiles of the last.
TEST_P(LlamaOps, Rope) {
    for (const auto& shape : {std::array{1, 1, 1, 1, 2},
                              {3, 7, 6, 2, 10},
                              {2, 33, 9, 3, 64},
                              {1, 70, 2, 2, 128},
                              {2, 5, 4, 1, 80},
                              {1, 9, 2, 1, 1024},
                              {9, 500, 8, 8, 16},
                              {1, 1, 2, 1, 64},
                              {3, 90, 3, 1, 128},
                              {35, 131, 5, 5, 64}}) {
        for (const std::string form : {"plain", "bias", "norm", "norm with an offset and a bias"}) {
            const bool normed = form.starts_with("norm"), has_bias = form.ends_with("bias");
            const int rows = shape[0] * shape[1];
            const bool accumulate = shape[0] > 1;
            check(fmt::format("{} {}", testing::PrintToString(shape), form), [&](Workbench& b) {
                Rope rope = b.rope(shape, normed);
                rope.weight_offset = normed && has_bias ? 1 : 0;
                const QkvLayout layout = QkvLayout::of(rope);
                const Linear forward{.out = b.output(rows, layout.width()),
                                     .x = b.random(rows, 24),
                                     .weight = b.random(layout.width(), 24, 0.4F),
                                     .bias = has_bias ? b.random(1, layout.width()) : Tensor{},
                                     .epilogue = Epilogue::rope,
                                     .rope = rope};
                b.backend.run(forward);
                b.compare("qkv", forward.out);
                b.compare("unnormed", rope.unnormed);

                const auto gradient = [&] {
                    return normed ? b.gradient(1, layout.size, accumulate) : Tensor{};
                };
                const Tensor d_qkv = b.random(rows, layout.unshared().width());
                const RopeBackward backward{
                    layout.kv_heads < layout.heads ? b.output(rows, layout.width()) : d_qkv,
                    gradient(),
                    gradient(),
                    d_qkv,
                    rope,
                    accumulate,
                    {},
                    has_bias ? b.gradient(1, layout.width(), accumulate) : Tensor{}};
                b.backend.run(backward);
                b.compare("d_bias", backward.d_bias);
                b.compare("d_projected", backward.d_projected);
                b.compare("d_query_weight", backward.d_query_weight);
                b.compare("d_key_weight", backward.d_key_weight);
            });
        }
    }
}

}  // namespace llama_test
}  // namespace llmc::test
