// The kernels of generation, alone and in a model whose decoding step is recorded and replayed.
#include <array>

#include "dev/cuda/against_cpu.h"
#include "llmc/infer/frozen_model.h"
#include "llmc/infer/kv_cache.h"
#include "llmc/model/families/families.h"
#include "llmc/model/initial_weights.h"
#include "llmc/ops/draw_token.h"

namespace llmc::test {
namespace generation_test {

class Generation : public AgainstCpu {};
class GenerationOps : public OpsAgainstCpu {};
INSTANTIATE_TEST_SUITE_P(Cuda, Generation, gpu_modes(), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cuda, GenerationOps, gpu_modes(), testing::PrintToStringParamName());

// Rows, the last position, heads, head size, key-value heads and the window.
constexpr std::array<std::array<int, 6>, 10> kAttentionShapes = {{{1, 0, 1, 8, 1, 0},
                                                                  {4, 9, 3, 5, 3, 4},
                                                                  {1, 1100, 8, 64, 2, 0},
                                                                  {1, 256, 2, 64, 2, 0},
                                                                  {3, 700, 2, 80, 2, 300},
                                                                  {2, 300, 11, 128, 1, 0},
                                                                  {3, 290, 4, 200, 1, 0},
                                                                  {1, 40, 8, 256, 1, 17},
                                                                  {1, 9000, 16, 16, 16, 0},
                                                                  {70, 150, 6, 24, 2, 0}}};

TEST_P(GenerationOps, RowsOfManySequencesAttendToTheirOwnSlots) {
    for (const auto& shape : kAttentionShapes) {
        check(testing::PrintToString(shape), [&](Workbench& b) {
            const auto [rows, last, heads, size, kv_heads, window] = shape;
            std::vector<int32_t> slots, positions;
            for (int row = 0; row < rows; ++row) {
                slots.push_back(row == 2 ? kNoSlot : rows - 1 - row);
                positions.push_back(row == 0 ? last : b.below(last + 1));
            }
            const CachedAttention op{b.output(rows, heads * size),
                                     {b.random(rows * (last + 2), 2 * kv_heads * size, 1.3F), b.ids(slots),
                                      b.ids(positions), last + 2},
                                     b.random(rows, (heads + 2 * kv_heads) * size, 1.3F),
                                     heads,
                                     window,
                                     0,
                                     true};
            b.backend.run(op);
            b.compare("out", op.out);
            b.compare("cache", op.cache.entries);
        });
    }
}

TEST_P(GenerationOps, RowsOfOneSequenceSeeThoseBeforeThem) {
    for (const auto& shape : kAttentionShapes) {
        check(testing::PrintToString(shape), [&](Workbench& b) {
            const auto [rows, last, heads, size, kv_heads, window] = shape;
            std::vector<int32_t> positions(rows);
            std::iota(positions.begin(), positions.end(), last + 1 - rows);
            const CacheRows cache{b.random(last + 1, 2 * kv_heads * size, 1.3F), b.ids(std::vector(rows, 0)),
                                  b.ids(positions), last + 1};
            const CachedAttention op{b.output(rows, heads * size),
                                     cache,
                                     b.random(rows, (heads + 2 * kv_heads) * size, 1.3F),
                                     heads,
                                     window,
                                     0.1F};
            b.backend.run(StoreKeys{cache, op.qkv});
            b.backend.run(op);
            b.compare("out", op.out);
            b.backend.run(LoadKeys{op.qkv, cache.entries.row_range(0, rows)});
            b.compare("loaded", op.qkv);
        });
    }
}

// Runs `op` with an x of one row, as it is or behind each kind of norm.
void run_one_row(Workbench& b, Linear op, int inputs, int outputs, int norm_kind) {
    op.x = b.random(1, inputs, 1.5F, 0.3F);
    op.weight = b.random(outputs, inputs, 1 / std::sqrt(static_cast<float>(inputs)));
    if (norm_kind != 1) op.bias = b.random(1, outputs);
    if (norm_kind == 0) {
        b.backend.run(op);
    } else {
        const Norm norm{.out = b.output(1, inputs),
                        .stats = b.output_floats(1, 2),
                        .x = op.x,
                        .weight = b.random(1, inputs, 0.3F, 0.5F),
                        .bias = norm_kind == 2 ? b.random(1, inputs, 0.3F) : Tensor{},
                        .is_rms = norm_kind == 1,
                        .weight_offset = norm_kind == 1 ? 1.0F : 0.0F};
        op.x = norm.out;
        b.backend.run(NormedLinear{norm, op});
    }
    b.compare("out", op.out);
    b.compare("pre_activation", op.pre_activation);
}

TEST_P(GenerationOps, OneRowWithEachNormAndEpilogue) {
    for (const int inputs : {13, 72, 2048, 2056, 4099, 8192, 17000}) {
        for (const int norm_kind : {0, 1, 2}) {
            check(
                fmt::format("{} inputs, norm {}", inputs, norm_kind),
                [&](Workbench& b) {
                    run_one_row(b, {.out = b.output(1, 67)}, inputs, 67, norm_kind);
                    run_one_row(
                        b,
                        {.out = b.output(1, 64), .epilogue = Epilogue::residual, .residual = b.random(1, 64)},
                        inputs, 64, norm_kind);
                    for (const Activation activation :
                         {Activation::gelu, Activation::swiglu, Activation::geglu}) {
                        const int outputs = is_gated(activation) ? 2 * 51 : 51;
                        run_one_row(b,
                                    {.out = b.output(1, 51),
                                     .epilogue = Epilogue::activation,
                                     .activation = activation,
                                     .pre_activation = b.output(1, 51)},
                                    inputs, outputs, norm_kind);
                    }
                    for (const bool qk_norm : {false, true}) {
                        Rope rope = b.rope({1, 1, 4, 2, 10}, qk_norm);
                        rope.positions = b.ids({1});
                        run_one_row(b, {.out = b.output(1, 80), .epilogue = Epilogue::rope, .rope = rope},
                                    inputs, 80, norm_kind);
                    }
                },
                1.5);
        }
    }
}

// The two backends round their sums differently, so the GPU's token must be the CPU's for a nearby uniform.
TEST_P(GenerationOps, TokensAreDrawnAsOnTheHost) {
    constexpr int kRows = 6;
    constexpr float kSlack = 2e-5F;
    const std::vector<SamplingRule> rules = {{},
                                             {.temperature = 0},
                                             {.temperature = 1e-38F},
                                             {.temperature = 0.6F},
                                             {.temperature = 30, .top_k = 7},
                                             {.top_p = 0},
                                             {.top_p = 0.7F},
                                             {.temperature = 2, .top_k = 50, .top_p = 0.9F}};
    for (const auto& sizes : {std::pair(1, 8), {5, 5}, {257, 384}, {1001, 1003}, {50257, 50304}}) {
        const int vocab = sizes.first, padded = sizes.second;
        Workbench b(*gpu_);
        // Whole numbers, so that many logits are equal.
        const Tensor logits = b.filled(b.precision(), kRows, padded, [&](int64_t i) {
            return i % padded >= vocab ? NAN : static_cast<float>(b.below(9) + b.below(9) + b.below(9) - 20);
        });
        const Tensor uniforms = b.filled(DType::f32, 1, kRows,
                                         [](int64_t i) { return 0.003F + 0.1973F * static_cast<float>(i); });
        const std::vector<float> values = download_floats(*gpu_, logits),
                                 points = download_floats(*gpu_, uniforms);
        const OwnedTensor choices = gpu_->allocate(DType::i32, kRows, 2);
        for (const SamplingRule& rule : rules) {
            SCOPED_TRACE(fmt::format("vocabulary {}, rule {}", vocab, &rule - rules.data()));
            gpu_->run(ChooseTokens{choices, logits, uniforms, vocab, rule});
            std::array<TokenChoice, kRows> found{};
            gpu_->download(found.data(), choices);
            for (int row = 0; row < kRows; ++row) {
                const auto own = std::span(values).subspan(row * padded, vocab);
                EXPECT_EQ(found[row].is_finite, 1);
                EXPECT_GE(found[row].token, choose_token(own, points[row] - kSlack, rule).token);
                EXPECT_LE(found[row].token, choose_token(own, points[row] + kSlack, rule).token);
            }
        }
    }
}

TEST_P(GenerationOps, LogitsThatAreNotFiniteAreReported) {
    Workbench b(*gpu_);
    const Tensor logits = b.filled(b.precision(), 2, 128, [](int64_t i) {
        return i == 7 ? INFINITY : i < 128 ? 0 : NAN;
    });
    const OwnedTensor choices = gpu_->allocate(DType::i32, 2, 2);
    gpu_->run(ChooseTokens{
        choices, logits, b.filled(DType::f32, 1, 2, [](int64_t) { return 0.5F; }), 100, {.top_p = 0.5F}});
    std::array<TokenChoice, 2> found{};
    gpu_->download(found.data(), choices);
    for (const TokenChoice& choice : found) {
        EXPECT_EQ(choice.is_finite, 0);
        EXPECT_TRUE(choice.token >= 0 && choice.token < 100) << choice.token;
    }
}

// Prompts that are packed, read in pieces and continued; then recorded steps of one, two and four rows. Their
// tokens are set, so that both backends see the same, and the last logits show what those steps stored.
void generate(Workbench& b, const ModelSpec& spec) {
    FrozenModel frozen(b.backend, {spec, initial_weights(spec, 1)}, 128);
    KvCache cache(b.backend, frozen.model(), spec.context, 5);
    std::vector<std::vector<int32_t>> texts(5);
    const auto add = [&](const std::vector<int>& counts) {
        std::vector<Continuation> sequences;
        for (int slot = 0; slot < std::ssize(counts); ++slot) {
            for (int i = 0; i < counts[slot]; ++i) texts[slot].push_back(b.below(spec.vocab));
            if (counts[slot] > 0) sequences.push_back({slot, texts[slot]});
        }
        return sequences;
    };
    const auto compare = [&](const char* name, const std::vector<int>& counts) {
        b.results.push_back({name, cache.logits_after(add(counts))});
    };
    compare("prompts", {300, 40, 1, 70, 33});
    compare("continued", {4, 50, 2});
    for (const std::vector<int>& counts :
         {std::vector{1}, {0, 1}, {1}, {1, 1, 1}, {0, 1, 1, 1, 1}, {1, 0, 1}, {0, 1, 1}})
        cache.next_tokens(add(counts), {.temperature = 0}, spec.vocab);
    compare("all", {1, 1, 1, 1, 1});
    const std::vector<Continuation> one = add({1});
    const std::vector<float> logits = cache.logits_after(one);
    EXPECT_EQ(cache.next_tokens(one, {.temperature = 0}, spec.vocab).front().token,
              std::ranges::max_element(logits) - logits.begin());
    b.results.push_back({"one", logits});
}

TEST_P(Generation, LogitsMatchTheCpu) {
    ModelShape config{
        .context = 320, .vocab = 257, .padded_vocab = 384, .layers = 3, .heads = 2, .channels = 128};
    check(
        "GPT-2", [&](Workbench& b) { generate(b, spec_of(config)); }, 3);
    config.biases = Biases::none;
    for (const bool qk_norm : {false, true}) {
        config.llama = {.kv_heads = 1, .head_size = 64, .hidden = 200, .qk_norm = qk_norm};
        ModelSpec spec = spec_of(config);
        spec.layers[1].attention.window = 50;
        check(
            qk_norm ? "a Llama with QK-norm" : "a Llama", [&](Workbench& b) { generate(b, spec); }, 3);
    }
}

}  // namespace generation_test
}  // namespace llmc::test
