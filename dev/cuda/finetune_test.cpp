// Fine-tuning on the GPU against the CPU: LoRA's term in each GEMM, and whole steps through their graphs.
#include <numbers>

#include "dev/cuda/against_cpu.h"
#include "dev/test/finetune_support.h"

namespace llmc::test {
namespace finetune_test {

using namespace finetune;

// An operand of a GEMM, which in FP8 is quantized from values that it holds exactly.
GemmInput operand(Workbench& b, DType fp8_type, int64_t rows, int64_t cols, float factor) {
    const Tensor values = b.filled(b.precision(), rows, cols,
                                   [&](int64_t) { return static_cast<float>(b.below(15) - 7) / factor; });
    if (!b.backend.device().fp8) return values;
    const Fp8Matrix fp8 = b.fp8_output(fp8_type, rows, cols, factor);
    b.backend.run(Quantize{fp8, values});
    return fp8;
}

// Rows, inputs, outputs and the term's depth: less than a step, several stages, and one that TMA cannot load.
constexpr std::array<std::array<int, 4>, 5> kShapes = {
    {{16, 32, 384, 8}, {272, 144, 384, 48}, {4400, 80, 1536, 16}, {144, 64, 768, 136}, {144, 48, 384, 6}}};

void linear_with_a_term(Workbench& b, const std::array<int, 4>& shape) {
    const auto [rows, inputs, outputs, rank] = shape;
    const Linear plain{.x = operand(b, DType::e4m3, rows, inputs, 4),
                       .weight = operand(b, DType::e4m3, outputs, inputs, 32),
                       .low_rank = {b.random(rows, rank), b.random(outputs, rank, 0.3F)}};
    const auto run = [&](const char* name, Linear op, int64_t cols) {
        op.out = b.output(plain.x.rows, cols);
        b.backend.run(op);
        b.compare(name, op.out);
    };
    run("plain", plain, outputs);
    Linear op = plain;
    op.bias = b.random(1, outputs);
    op.epilogue = Epilogue::residual;
    op.residual = b.random(rows, outputs);
    run("residual", op, outputs);
    op = plain;
    op.epilogue = Epilogue::rope;
    op.rope = b.rope({rows / 16, 16, outputs / 96, outputs / 384, 64}, false);
    std::vector<int32_t> positions(rows);
    for (int32_t& position : positions) position = b.below(16);
    op.rope.positions = b.ids(positions);
    run("rope", op, outputs);
    for (const Activation activation : {Activation::gelu, Activation::swiglu, Activation::geglu}) {
        op = plain;
        op.epilogue = Epilogue::activation;
        op.activation = activation;
        op.pre_activation = b.output(rows, is_gated(activation) ? outputs / 2 : outputs);
        run("activation", op, op.pre_activation.cols);
        b.compare("pre_activation", op.pre_activation);
    }
}

void input_grad_with_a_term(Workbench& b, const std::array<int, 4>& shape) {
    const auto [rows, outputs, inputs, rank] = shape;
    LinearInputGrad op{.d_out = operand(b, DType::e5m2, rows, outputs, 4),
                       .weight = operand(b, DType::e4m3, outputs, inputs, 32),
                       .low_rank = {b.random(rows, rank), b.random(rank, inputs, 0.3F)}};
    for (const Activation activation :
         {Activation::none, Activation::gelu, Activation::swiglu, Activation::geglu}) {
        for (const bool adds : {false, true}) {
            op.d_x = adds ? b.random(rows, inputs) : b.output(rows, inputs);
            op.adds_to_d_x = adds;
            op.activation = activation;
            if (activation != Activation::none) {
                std::tie(op.pre_activation, op.x) = b.gates_and_results(rows, inputs, 1);
                if (!is_gated(activation)) op.x = {};
                op.d_pre_activation = b.output(rows, is_gated(activation) ? 2 * inputs : inputs);
            }
            b.backend.run(op);
            b.compare("gradient", activation == Activation::none ? op.d_x : op.d_pre_activation);
        }
    }
}

class LowRank : public OpsAgainstCpu {};
INSTANTIATE_TEST_SUITE_P(Cuda, LowRank, gpu_modes(), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(CudaFp8, LowRank, fp8_modes(), testing::PrintToStringParamName());

TEST_P(LowRank, Linear) {
    for (const auto& shape : kShapes)
        check(testing::PrintToString(shape), [&](Workbench& b) { linear_with_a_term(b, shape); });
}

TEST_P(LowRank, InputGradient) {
    for (const auto& shape : kShapes)
        check(testing::PrintToString(shape), [&](Workbench& b) { input_grad_with_a_term(b, shape); });
}

// Parts that end inside a block of threads, a part that is left out, and more stages than the pipeline has.
TEST_P(LowRank, BothGradientsOfB) {
    struct Shape {
        int rows;
        int outputs;
        int rank;
        DiagonalBlocks layout;
    };
    const bool fp8 = gpu_->device().fp8;
    for (const Shape& shape : {Shape{16, 32, 8, {1, {0}, {32}}},
                               {fp8 ? 80 : 75, 1296, 16, {3, {0, 1040, 1168}, {1040, 128, 128}}},
                               {16000, 1200, 16, {2, {0, 600}, {600, 600}}},
                               {9008, 2048, 24, {2, {0, 1536}, {1024, 512}}},
                               {144, 96, 32, {1, {0}, {96}}},
                               {144, 96, 5, {2, {0, 60}, {30, 36}}},
                               {144, 96, 40, {2, {0, 48}, {48, 48}}}}) {
        check(fmt::format("{} {} {}", shape.rows, shape.outputs, shape.rank), [&](Workbench& b) {
            const int b_rows = std::accumulate(shape.layout.rows, shape.layout.rows + shape.layout.count, 0);
            const int width = shape.layout.count * shape.rank;
            LoraBackward op{.d_h = b.output(shape.rows, width),
                            .d_blocks = b.gradient(b_rows, shape.rank, shape.rank == 32),
                            .d_out = b.random(shape.rows, shape.outputs),
                            .h = b.random(shape.rows, width),
                            .blocks = b.random(b_rows, shape.rank),
                            .layout = shape.layout,
                            .scale = 1.5F,
                            .accumulate = shape.rank == 32};
            if (fp8) op.d_out_fp8 = b.fp8_output(DType::e5m2, shape.rows, shape.outputs, 64);
            op.d_out_fp8.transposed = {};
            b.backend.run(op);
            b.compare("d_h", op.d_h);
            b.compare("d_blocks", op.d_blocks);
            b.compare("d_out_fp8", op.d_out_fp8);
        });
    }
}

constexpr int kSeqLen = 192;

// The first micro-batch has as many head rows in each step, so its graph is replayed with other documents.
// The second has another number in most steps, and once no target.
std::vector<TokenBatch> batches_of(int step, bool pairs) {
    std::vector<TokenBatch> batches{
        packed(kSeqLen, {{{10 + step, 60}, {20 - step, 130}}, {{5, 140 - step}, {9, 40 + step}}}, pairs),
        packed(kSeqLen, {{{7, 30 + 40 * (step % 3)}, {3, 33}, {1, 9}, {2, 8}}, {}}, pairs)};
    if (step == 1) batches[1] = packed(kSeqLen, {{}, {}});
    return batches;
}

void train(Workbench& b, const ModelSpec& spec, bool pairs, Recompute recompute = Recompute::nothing) {
    Learner learner(b.backend, spec,
                    ActivationPlan(spec, b.precision(), int64_t{2} * kSeqLen, recompute, {}, 1, kSeqLen,
                                   b.backend.device().fp8),
                    {});
    const WeightSource base = random_weights(1, 0.06F);
    if (spec.lora) learner.load_base(base);
    learner.load_weights(random_weights(2, 0.06F));
    if (pairs) learner.set_preference_objective(0.1F, spec.lora ? nullptr : base);
    for (int step = 0; step < 4; ++step) {
        const std::vector<TokenBatch> batches = batches_of(step, pairs);
        int64_t count = 0;
        for (const TokenBatch& batch : batches)
            count += pairs ? std::ssize(batch.pairs) : batch.target_count();
        const StepResult result = learner.step(batches, {step, 0}, count);
        b.results.push_back({"loss and margin", {result.loss, result.reward_margin}});
        b.compare("gradients", learner.gradients().all());
    }
    b.results.push_back({"losses", learner.model().token_losses(batches_of(0, pairs)[0])});
}

class FineTuning : public AgainstCpu {};
INSTANTIATE_TEST_SUITE_P(Cuda, FineTuning, gpu_modes(), testing::PrintToStringParamName());

TEST_P(FineTuning, PackedBatchesMatchTheCpu) {
    for (const auto& kind : every_kind(kSeqLen, 64))
        check(
            kind.first, [&](Workbench& b) { train(b, kind.second, false); }, 3);
}

TEST_P(FineTuning, LoraMatchesTheCpu) {
    const std::vector<LoraSpec> adapters = {
        {.rank = 8, .alpha = 16, .trained_tokens = {1, 7, 64}},
        {.rank = 16, .alpha = 16, .trained_tokens = {3}, .base_precision = BasePrecision::nf4},
        {.rank = 3, .alpha = 3, .dropout = 0.1F, .base_precision = BasePrecision::fp8}};
    for (const auto& kind : every_kind(kSeqLen, 64)) {
        for (const LoraSpec& lora : adapters) {
            check(
                fmt::format("{}, rank {}", kind.first, lora.rank),
                [&](Workbench& b) {
                    train(b, with_adapter(kind.second, lora), false,
                          lora.rank == 16 ? Recompute::blocks : Recompute::nothing);
                },
                3);
        }
    }
}

TEST_P(FineTuning, DpoMatchesTheCpu) {
    const ModelSpec base = every_kind(kSeqLen, 64).at("llama");
    for (const ModelSpec& spec : {base, with_adapter(base, {.rank = 8, .alpha = 16})})
        check(
            spec.lora ? "LoRA" : "all weights", [&](Workbench& b) { train(b, spec, true); }, 3);
}

TEST_P(FineTuning, DpoOfANewAdapterStartsAtLn2) {
    const ModelSpec spec =
        with_adapter(every_kind(kSeqLen, 64).at("llama"), {.rank = 8, .alpha = 16, .dropout = 0.1F});
    Learner learner(*gpu_, spec, {spec, gpu_->device().precision, int64_t{2} * kSeqLen, Recompute::nothing},
                    {});
    learner.load_base(random_weights(1));
    learner.load_weights(initial_adapter(spec, 1, nullptr));
    learner.set_preference_objective(0.1F, nullptr);
    EXPECT_FLOAT_EQ(learner.step(batches_of(0, true), {0, 1e-3F}, 4).loss, std::numbers::ln2_v<float>);
}

class Fp8FineTuning : public AgainstCpu {};
INSTANTIATE_TEST_SUITE_P(Cuda, Fp8FineTuning, fp8_modes(), testing::PrintToStringParamName());

// As in Fp8Model, BF16 moves values across FP8's rounding boundaries.
TEST_P(Fp8FineTuning, LoraMatchesTheCpu) {
    for (const auto& kind : every_kind(kSeqLen, 64)) {
        const ModelSpec spec =
            with_adapter(kind.second, {.rank = 16, .alpha = 16, .base_precision = BasePrecision::fp8});
        check(
            kind.first, [&](Workbench& b) { train(b, spec, false); }, 20);
    }
}

}  // namespace finetune_test
}  // namespace llmc::test
