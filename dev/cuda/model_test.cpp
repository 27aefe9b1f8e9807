// Whole training steps on the GPU, which also go through the planned memory and the recorded graphs.
#include "dev/cuda/against_cpu.h"
#include "dev/test/layer_variants.h"
#include "llmc/formats/model_source.h"
#include "llmc/model/families/families.h"
#include "llmc/model/initial_weights.h"
#include "llmc/train/learner.h"

namespace llmc::test {
namespace model_test {

class Model : public AgainstCpu {};
INSTANTIATE_TEST_SUITE_P(Cuda, Model, gpu_modes(), testing::PrintToStringParamName());

// Three steps of two micro-batches each. The last two are replays.
void train(Workbench& b, const ModelSpec& spec, Recompute recompute, float learning_rate, int sequences = 3,
           const OptimizerSettings& optimizer = {}) {
    std::vector<TokenBatch> batches(2, TokenBatch(sequences, spec.context));
    Learner learner(b.backend, spec,
                    ActivationPlan(spec, b.precision(), batches[0].rows(), recompute, {}, 1, spec.context,
                                   b.backend.device().fp8),
                    optimizer);
    learner.load_weights(initial_weights(spec, 1));
    for (int step = 0; step < 3; ++step) {
        for (TokenBatch& batch : batches) {
            for (int32_t& token : batch.inputs) token = b.below(spec.vocab);
            batch.targets = batch.inputs;
            std::ranges::reverse(batch.targets);
        }
        // Each step has another number of targets, which a graph must not freeze.
        const int64_t masked = step * batches[1].rows() / 3;
        std::fill_n(batches[1].targets.begin(), masked, kNoTarget);
        const StepResult result =
            learner.step(batches, {step, learning_rate}, 2 * batches[0].rows() - masked);
        b.results.push_back({"loss and norm", {result.loss, result.gradient_norm}});
    }
    for (const ParameterRow& row : learner.table().rows()) b.compare(row.name, learner.gradients()[row]);
}

constexpr ModelShape kCommon{
    .context = 160, .vocab = 257, .padded_vocab = 384, .layers = 3, .heads = 2, .channels = 128};

constexpr ModelShape kLlama{
    .context = 70,
    .vocab = 257,
    .padded_vocab = 384,
    .layers = 2,
    .heads = 4,
    .channels = 96,
    .biases = Biases::none,
    .llama = LlamaShape{.kv_heads = 2, .head_size = 64, .hidden = 136, .qk_norm = true}};

// Enough rows that a cluster's tiles outnumber the slots of its schedule.
TEST_P(Model, TheScheduleOfSeveralRanksChangesNoBit) {
    BackendOptions options = GetParam().options;
    options.beside_collectives = true;
    const std::unique_ptr<Backend> beside = open_cuda_backend(options);
    for (ModelShape shape : {kCommon, kLlama}) {
        shape.vocab = shape.padded_vocab = 16384;
        Workbench fixed(*gpu_), claimed(*beside);
        for (Workbench* b : {&fixed, &claimed}) train(*b, spec_of(shape), Recompute::gelu, 1e-3F, 128);
        for (size_t i = 0; i < fixed.results.size(); ++i)
            EXPECT_TRUE(fixed.results[i].values == claimed.results[i].values) << fixed.results[i].name;
    }
}

TEST_P(Model, GradientsMatchTheCpu) {
    const ModelShape odd{.context = 21,
                         .vocab = 65,
                         .padded_vocab = 128,
                         .layers = 2,
                         .heads = 3,
                         .channels = 15,
                         .biases = Biases::none,
                         .tied = false};
    ModelShape odd_llama = odd;
    odd_llama.llama = {.kv_heads = 1, .head_size = 6, .hidden = 19};
    for (const ModelShape& config : {kCommon, odd, kLlama, odd_llama}) {
        check(
            describe_shape(config), [&](Workbench& b) { train(b, spec_of(config), Recompute::nothing, 0); },
            3);
    }
}

// They take attention in slices and the head in chunks, with no more scratch memory than their plan reserves.
TEST_P(Model, ManyShortSequencesMatchTheCpu) {
    for (const auto& shape : {std::array{2, 8, 1100}, {33, 1, 100}}) {
        const ModelShape config{.context = shape[0],
                                .vocab = 9,
                                .padded_vocab = 128,
                                .layers = 1,
                                .heads = shape[1],
                                .channels = 64};
        check(
            testing::PrintToString(shape),
            [&](Workbench& b) { train(b, spec_of(config), Recompute::blocks, 0, shape[2]); }, 3);
    }
}

// That is, while the head takes the batch in one chunk: -r 3 makes its chunks shorter.
void expect_recomputing_changes_no_bit(Backend& gpu, std::initializer_list<ModelShape> configs) {
    for (const ModelShape& config : configs) {
        const OptimizerSettings optimizer{.muon =
                                              config.llama ? std::optional(MuonSettings{}) : std::nullopt};
        Workbench kept(gpu);
        train(kept, spec_of(config), Recompute::nothing, 1e-3F, 3, optimizer);
        for (const Recompute level : {Recompute::gelu, Recompute::norms, Recompute::blocks}) {
            Workbench recomputed(gpu);
            train(recomputed, spec_of(config), level, 1e-3F, 3, optimizer);
            for (size_t i = 0; i < kept.results.size(); ++i) {
                EXPECT_TRUE(recomputed.results[i].values == kept.results[i].values) << kept.results[i].name;
            }
        }
    }
}

TEST_P(Model, EveryLayerVariantMatchesTheCpu) {
    for (const int head_size : {64, 96}) {
        for (const auto& variant : variants_for_rounding(144, 257, head_size)) {
            check(
                fmt::format("{}, heads of {}", variant.first, head_size),
                [&](Workbench& b) { train(b, variant.second, Recompute::blocks, 0); }, 3);
        }
    }
}

TEST_P(Model, RecomputingChangesNoBit) { expect_recomputing_changes_no_bit(*gpu_, {kCommon, kLlama}); }

// The first step runs as it is queued, and the rest are replays.
TEST_P(Model, ARecordedStepIsClippedAndSkippedAsItsHalvesAre) {
    const auto weights_after = [&](bool whole) {
        Workbench b(*gpu_);
        TokenBatch batch(3, kLlama.context);
        Learner learner(*gpu_, spec_of(kLlama),
                        {spec_of(kLlama), b.precision(), batch.rows(), Recompute::nothing},
                        {.muon = MuonSettings{}});
        learner.load_weights(initial_weights(spec_of(kLlama), 1));
        for (int step = 0; step < 5; ++step) {
            for (int32_t& token : batch.inputs) token = b.below(kLlama.vocab);
            batch.targets = batch.inputs;
            UpdateRule rule{step, 1e-3F * static_cast<float>(step + 1), step % 2 == 0 ? 1e-3F : 0};
            if (step == 2) rule.thresholds.loss = 1;
            const StepResult result =
                whole ? learner.step({&batch, 1}, rule) : learner.compute_gradients({&batch, 1});
            if (!whole && step != 2) learner.update(rule);
            b.results.push_back({"totals", {result.loss, result.gradient_norm}});
        }
        for (const Tensor& state : {learner.weights().all(), learner.optimizer().state().all(StateKind::m),
                                    learner.optimizer().state().all(StateKind::v)})
            b.compare("state", state);
        return b.results;
    };
    const auto whole = weights_after(true), halves = weights_after(false);
    for (size_t i = 0; i < whole.size(); ++i)
        EXPECT_TRUE(whole[i].values == halves[i].values) << whole[i].name;
}

class Fp8Model : public AgainstCpu {
protected:
    static ModelShape llama() {
        ModelShape config = kLlama;
        config.context = 80;
        config.llama = {.kv_heads = 2, .head_size = 64, .hidden = 144, .qk_norm = true};
        return config;
    }
};
INSTANTIATE_TEST_SUITE_P(Cuda, Fp8Model, fp8_modes(), testing::PrintToStringParamName());

// BF16 moves values across FP8's rounding boundaries, so the two differ by as much as each does from FP32.
TEST_P(Fp8Model, GradientsMatchTheCpu) {
    for (const ModelShape& config : {kCommon, llama()})
        check(
            describe_shape(config), [&](Workbench& b) { train(b, spec_of(config), Recompute::nothing, 0); },
            20);
}

TEST_P(Fp8Model, EveryLayerVariantMatchesTheCpu) {
    for (const int head_size : {64, 96}) {
        for (const auto& variant : variants_for_rounding(144, 257, head_size)) {
            check(
                fmt::format("{}, heads of {}", variant.first, head_size),
                [&](Workbench& b) { train(b, variant.second, Recompute::blocks, 0); }, 20);
        }
    }
}

TEST_P(Fp8Model, RecomputingChangesNoBit) { expect_recomputing_changes_no_bit(*gpu_, {kCommon, llama()}); }

}  // namespace model_test
}  // namespace llmc::test
