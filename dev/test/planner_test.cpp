// The choice of micro-batch, recomputation and offload, and the sizes behind it.
#include "llmc/train/planner.h"

#include "dev/test/data_support.h"
#include "llmc/cpu/open.h"
#include "llmc/model/families/families.h"
#include "llmc/model/families/presets.h"
#include "llmc/train/learner.h"

namespace llmc {
namespace planner_test {

MemoryNeeds on_gpu(const std::string& model, int seq_len, int64_t sequences) {
    ModelShape shape = descriptor_shape(model).value();
    shape.context = seq_len;
    return {.spec = spec_of(shape),
            .precision = DType::bf16,
            .on_gpu = true,
            .seq_len = seq_len,
            .replica_sequences = sequences};
}

int64_t bytes(const MemoryNeeds& needs, int batch, const ActivationPolicy& policy) {
    return MemoryPlan(needs, batch, policy).to_allocate();
}

std::string flags(const MemoryNeeds& needs, int64_t free, const PlanRequest& request = {}) {
    return Planner(needs, {free}).plan(request).flags();
}

TEST(Planner, RecomputesOnlyWhereTheBatchWouldBeSmall) {
    const MemoryNeeds needs = on_gpu("d12", 1024, 512);
    EXPECT_EQ(flags(needs, INT64_MAX), "-b 64 -r 0");
    EXPECT_EQ(flags(on_gpu("d12", 1024, 480), INT64_MAX), "-b 60 -r 0");
    EXPECT_EQ(flags(needs, bytes(needs, 64, Recompute::nothing) - 1), "-b 32 -r 0");
    EXPECT_EQ(flags(needs, bytes(needs, 64, Recompute::nothing) - 1, {64}), "-b 64 -r 1");
    EXPECT_EQ(flags(needs, bytes(needs, 64, Recompute::blocks), {64}), "-b 64 -r 3");
    // One sequence at a time would fit with no recomputation, but is slower.
    const int64_t small_card = bytes(needs, 8, Recompute::blocks);
    ASSERT_LE(bytes(needs, 1, Recompute::nothing), small_card);
    EXPECT_EQ(flags(needs, small_card), "-b 8 -r 3");
    EXPECT_TRUE(is_refused(
        [&] {
            flags(needs, bytes(needs, 8, Recompute::nothing), {64, Recompute::nothing});
        },
        {"-b 64 -r 0 needs", "-b 8 -r 0 -d 524288"}));
}

TEST(Planner, SpendsSpareMemoryOnAttentionForLongSequencesAndElseOnLayers) {
    ActivationPolicy policy = Recompute::blocks;
    policy.keeps_attention = true;
    const MemoryNeeds one_long = on_gpu("llama:d12", 65536, 1), many_short = on_gpu("llama:d12", 256, 256);
    EXPECT_EQ(flags(one_long, bytes(one_long, 1, policy) * 104 / 100), "-b 1 -r 3 --keep-attention");
    policy.keeps_attention = false;
    policy.recomputed_layers = 7;
    EXPECT_EQ(flags(many_short, bytes(many_short, 256, policy) * 104 / 100, {256}),
              "-b 256 -r 3 --recompute-layers 7");
}

TEST(Planner, ChunksTheMlpBeforeItOffloads) {
    const MemoryNeeds needs = on_gpu("llama:d12", 65536, 1);
    EXPECT_EQ(flags(needs, bytes(needs, 1, Recompute::blocks) - 1), "-b 1 -r 3 --mlp-chunk 4096");
}

TEST(Planner, OffloadsOnlyWhatDoesNotFitOtherwise) {
    const MemoryNeeds needs = on_gpu("d48", 1024, 64);
    const int64_t least = bytes(needs, 1, Recompute::blocks);
    EXPECT_EQ(flags(needs, least), "-b 1 -r 3");
    // Copies that overlap the passes cost less than the optimizer's state across the link.
    const Offload overlapped = Planner(needs, {least - 1}).plan({}).needs.storage.offload;
    EXPECT_TRUE(overlapped.any() && !overlapped.optimizer);
    const MemoryPlan small = Planner(needs, {4000 * kMiB}).plan({});
    EXPECT_TRUE(small.needs.storage.offload.gradients && small.needs.storage.offload.weights);
    EXPECT_LE(small.to_allocate(), 4000 * kMiB);
    EXPECT_TRUE(is_refused([&] { flags(needs, least - 1, {.offload = Offload{}}); },
                           {"do not fit", "These flags fit", "--offload gradients,activations"}));
    EXPECT_TRUE(is_refused(
        [&] {
            Planner(needs, {80000 * kMiB, 1000 * kMiB}).plan({.offload = Offload{.optimizer = true}});
        },
        {"of host memory, and 900 MiB are free"}));
    EXPECT_TRUE(is_refused(
        [&] {
            Planner(needs, {least / 2, 1000 * kMiB}).plan({});
        },
        {"--offload optimizer,gradients,weights,activations needs more host memory"}));
}

TEST(Planner, NeverLowersAPrecisionButNamesTheFlag) {
    MemoryNeeds needs = on_gpu("d12", 64, 1);
    needs.on_gpu = false;
    needs.precision = DType::f32;
    EXPECT_TRUE(is_refused([&] { flags(needs, bytes(needs, 1, Recompute::blocks) - 1); },
                           {"are free. Choose a smaller", "With --lean"}));
}

TEST(Planner, AdvisesDroppingMasterWeightsOnlyWhereTheyAreInTheWay) {
    const MemoryNeeds needs = on_gpu("d48", 1024, 64);
    EXPECT_TRUE(is_refused([&] { Planner(needs, {4000 * kMiB, 1000 * kMiB}).plan({}); }, {"or -w 0."}));
    EXPECT_TRUE(is_refused([&] { Planner(needs, {300 * kMiB}).plan({}); }, {"or a shorter -t."}));
}

TEST(Planner, Zero2ReducesOnceAStepWhereWholeGradientsFit) {
    MemoryNeeds needs = on_gpu("d24", 1024, 8);
    needs.mesh.replicas = 4;
    needs.sharding.zero_stage = 2;
    const int64_t least = bytes(needs, 4, Recompute::nothing);
    const auto stage = [&](int64_t free) {
        return Planner(needs, {free}).plan({4, Recompute::nothing}).needs.sharding.zero_stage;
    };
    EXPECT_EQ(stage(least), 2);
    EXPECT_EQ(stage(2 * least), 1);
    const PlanRequest offloaded{4, Recompute::nothing, Offload{.gradients = true}};
    EXPECT_EQ(Planner(needs, {2 * least}).plan(offloaded).needs.sharding.zero_stage, 2);
}

TEST(Planner, RefusesAnOffloadThatCannotWork) {
    MemoryNeeds needs = on_gpu("d12", 1024, 8);
    needs.mesh.stages = 2;
    EXPECT_TRUE(
        is_refused([&] { flags(needs, INT64_MAX, {.offload = Offload{.activations = true}}); }, {"--pp"}));
    EXPECT_TRUE(
        is_refused([&] { flags(needs, INT64_MAX, {.offload = Offload{.gradients = true}}); }, {"-z 2"}));
}

TEST(MemoryPlan, CountsTheBytesOfEachParameter) {
    MemoryNeeds needs = on_gpu("d48", 1024, 8);
    const auto count = static_cast<double>(ParameterTable(needs.spec).count());
    const auto each = [&](int64_t MemoryPlan::*part) {
        return static_cast<double>(MemoryPlan(needs, 1, Recompute::blocks).*part) / count;
    };
    EXPECT_NEAR(each(&MemoryPlan::moments), 8, 0.01);
    // The embeddings are 5% of this model, and two of its 48 layers 4%.
    needs.muon = true;
    EXPECT_NEAR(each(&MemoryPlan::moments), 4 + 4 * 0.053, 0.01);
    needs.muon = false;
    needs.storage = {.gradients = DType::bf16, .moments = DType::i8};
    EXPECT_NEAR(each(&MemoryPlan::moments), 2 + 8.0 / 128, 0.01);
    EXPECT_NEAR(each(&MemoryPlan::gradients), 2 * 0.947 + 4 * (0.053 + 0.02), 0.01);
    needs.mesh.replicas = 8;
    needs.sharding.zero_stage = 3;
    EXPECT_NEAR(each(&MemoryPlan::weights), 2.0 / 8 + 2 * 0.092, 0.01);
}

TEST(Planner, BlamesQuestionsThatAreLongerThanASequence) {
    MemoryNeeds needs = on_gpu("d12", 64, 1);
    EXPECT_TRUE(is_refused([&] { flags(needs, kMiB); }, {"a shorter -t"}));
    needs.other_rows = 1000;
    EXPECT_TRUE(is_refused([&] { flags(needs, kMiB); }, {"--choices", "1000 tokens"}));
}

}  // namespace planner_test
}  // namespace llmc
