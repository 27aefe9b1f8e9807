// The CUDA ops that only a Llama uses, against the CPU's.
#include <array>

#include "dev/cuda/against_cpu.h"
#include "llmc/model/rotations.h"

namespace llmc::test {
namespace {

class LlamaOps : public OpsAgainstCpu {};
INSTANTIATE_TEST_SUITE_P(Cuda, LlamaOps, gpu_modes(), testing::PrintToStringParamName());

// Rows, inputs and the SwiGLU's width. Hopper fuses the last three, and takes its own product for the
// one before.
TEST_P(LlamaOps, LinearWithSwiGlu) {
    for (const auto& shape : {std::array{1, 16, 24},
                              {7, 13, 19},
                              {129, 72, 132},
                              {300, 40, 264},
                              {16801, 64, 128},
                              {8, 8, 8},
                              {296, 264, 136},
                              {9224, 40, 520}}) {
        const int rows = shape[0], inputs = shape[1], width = shape[2];
        check(testing::PrintToString(shape), [&](Workbench& b) {
            const Linear forward{
                .out = b.output(rows, width),
                .x = b.random(rows, inputs),
                .weight = b.random(2 * width, inputs, 2 / std::sqrt(static_cast<float>(inputs))),
                .pre_swiglu = b.output(rows, 2 * width)};
            const SwiGlu again{b.output(rows, width), forward.pre_swiglu};
            b.backend.run(forward);
            b.backend.run(again);
            b.compare("pre_swiglu", forward.pre_swiglu);
            b.compare("out", forward.out);
            EXPECT_TRUE(download_floats(b.backend, again.out) == download_floats(b.backend, forward.out));

            const LinearBackward backward{.d_x = b.output(rows, 2 * width),
                                          .d_weight = b.output_floats(inputs, width),
                                          .d_out = b.random(rows, inputs, 0.1F),
                                          .x = b.random(rows, width),
                                          .weight = b.random(inputs, width),
                                          .pre_swiglu = b.random(rows, 2 * width, rows == 7 ? 100 : 2)};
            b.backend.run(backward);
            b.compare("d_x", backward.d_x);
            b.compare("d_weight", backward.d_weight);
        });
    }
}

// Sequences, their length, heads, key-value heads and head size. In the last, each team takes several heads.
TEST_P(LlamaOps, Rotary) {
    for (const auto& shape : {std::array{1, 1, 1, 1, 2},
                              {3, 7, 6, 2, 10},
                              {2, 33, 9, 3, 64},
                              {1, 70, 2, 2, 128},
                              {2, 5, 4, 1, 80},
                              {1, 9, 2, 1, 1024},
                              {9, 500, 8, 8, 16}}) {
        for (const bool normed : {false, true}) {
            const int seq_len = shape[1], rows = shape[0] * seq_len, heads = shape[2], kv_heads = shape[3],
                      size = shape[4];
            const bool accumulate = shape[0] > 1;
            check(concat(testing::PrintToString(shape), " normed: ", normed), [&](Workbench& b) {
                const OwnedTensor turns =
                    upload_rotations(b.backend, {.head_size = size, .rope_theta = 30}, seq_len + 1);
                const auto weight = [&] { return normed ? b.random(1, size, 0.3F, 1) : Tensor{}; };
                const auto gradient = [&] { return normed ? b.gradient(1, size, accumulate) : Tensor{}; };
                const Rotary forward{b.output(rows, 3 * heads * size),
                                     b.random(rows, (heads + 2 * kv_heads) * size, 2),
                                     weight(),
                                     weight(),
                                     turns,
                                     seq_len,
                                     heads,
                                     kv_heads,
                                     0.5F};
                const RotaryBackward backward{b.output(rows, forward.projected.cols), gradient(), gradient(),
                                              b.random(rows, forward.qkv.cols),       forward,    accumulate};
                b.backend.run(forward);
                b.backend.run(backward);
                b.compare("qkv", forward.qkv);
                b.compare("d_projected", backward.d_projected);
                b.compare("d_query_weight", backward.d_query_weight);
                b.compare("d_key_weight", backward.d_key_weight);
            });
        }
    }
}

}  // namespace
}  // namespace llmc::test
