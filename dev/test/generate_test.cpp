// Drawing tokens, and the generate command.
#include "dev/test/tool_support.h"
#include "llmc/infer/sampling.h"

namespace llmc {
namespace generate_test {

// How often in 1000 each token is drawn, when the four have probabilities 0.1, 0.4, 0.2 and 0.3.
void expect_draws(const SamplingRule& rule, const std::vector<double>& expected) {
    const std::vector<float> logits = {std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};
    std::vector<double> counts(4);
    for (int i = 0; i < 1000; ++i) ++counts.at(draw_token(logits, static_cast<float>(i + 0.5) / 1000, rule));
    expect_near(counts, expected, 1);
}

TEST(Drawing, FollowsTemperatureThenTopKThenTopP) {
    expect_draws({}, {100, 400, 200, 300});
    expect_draws({.temperature = 0}, {0, 1000, 0, 0});
    expect_draws({.temperature = 1e-38F}, {0, 1000, 0, 0});
    expect_draws({.temperature = 0.5F}, {33, 533, 133, 300});
    expect_draws({.top_k = 2}, {0, 571, 0, 429});
    expect_draws({.top_k = 9}, {100, 400, 200, 300});
    expect_draws({.top_p = 0}, {0, 1000, 0, 0});
    expect_draws({.top_p = 0.75F}, {0, 444, 222, 333});
    expect_draws({.top_k = 3, .top_p = 0.75F}, {0, 571, 0, 429});
}

Predictor predictor_of(const std::function<std::vector<float>(std::span<const int32_t>)>& logits_after,
                       int window, int vocab) {
    return {[=](std::span<const int32_t> ids, float uniform, const SamplingRule& rule, int count) {
                return choose_token(std::span<const float>(logits_after(ids)).first(count), uniform, rule);
            },
            window, vocab};
}

TEST(Drawing, TheWindowHoldsTheLatestTokens) {
    for (const int window : {1, 8, 400}) {
        Ids text = letters(window + 3);
        const Predictor model = predictor_of(
            [&](std::span<const int32_t> ids) {
                EXPECT_LE(std::ssize(ids), window);
                EXPECT_GT(std::ssize(ids), window - window_stride(window));
                EXPECT_TRUE(std::ranges::equal(ids, std::span(text).last(ids.size())));
                std::vector<float> logits(1000);
                logits[text.emplace_back(text.size())] = 1;
                return logits;
            },
            window, 1000);
        EXPECT_EQ(sample_text(model, {}, {text, 300, 0, {.temperature = 0}}, [](const std::string&) {}), 300);
    }
}

TEST(Drawing, TakesOnlyTheTokenizersIdsAndStopsAtItsEnd) {
    const Predictor model = predictor_of(
        [](std::span<const int32_t> ids) {
            std::vector<float> logits(384);
            logits[300] = 2;
            logits[ids.size() == 3 ? 256 : 'a'] = 1;
            return logits;
        },
        16, 384);
    for (const bool stop : {false, true}) {
        std::string text;
        sample_text(model, byte_tokenizer(), {{'x'}, 4, 0, {.temperature = 0}, stop},
                    [&](const std::string& piece) { text += piece; });
        EXPECT_EQ(text, stop ? "aa" : "aa<|endoftext|>a");
    }
}

class Generate : public ToolTest {
protected:
    Outcome answer(const std::string& lines, const std::string& flags) {
        put("lines.txt", lines);
        const std::string command =
            fmt::format("{} generate --interactive {} < lines.txt", trainer_path(trainer), flags);
        return Process({"/bin/sh", "-c", command}, at(""), at("shell"), RLIM_INFINITY).finish();
    }
};

TEST_F(Generate, ContinuesAPromptPastTheContext) {
    train("run", "-x 300 -q 0 -t 32");
    const std::string alphabet = "abcdefghijklmnopqrstuvwxyz";
    EXPECT_EQ(succeed("generate -e run --prompt abc -g 49 --temperature 0").out, alphabet + alphabet + "\n");
    const Outcome outcome = succeed("generate -e run -g 2 --top-k 1 --prompt " + alphabet + alphabet);
    EXPECT_EQ(outcome.out, alphabet + alphabet + "ab\n");
    EXPECT_TRUE(outcome.warns("only the last 32"));
}

TEST_F(Generate, AVeryLongContextCostsOnlyWhatIsUsed) {
    // A cache for this whole context would take 256 GiB.
    succeed(
        "-e llama:d1024 --channels 32 --heads 1 --mlp-width 1 --context 1048576 --tokenizer byte "
        "-i train.bin -t 1 -x 0 -m 0 -s 0 -o long");
    const std::string flags = "-e long -g 2 --temperature 0";
    const Outcome outcome = answer("a\n", flags);
    EXPECT_EQ(outcome.status, 0) << outcome;
    EXPECT_EQ(outcome.out, succeed("generate --prompt a " + flags).out);
}

TEST_F(Generate, ASeedGivesTheSameTextAsInTraining) {
    const Outcome training = train("run", "-s 30 -g 40 --dropout 0.2");
    const std::string first = succeed("generate -e run -g 40").out;
    EXPECT_TRUE(training.says("---\n" + first + "---\n")) << first << training;
    EXPECT_NE(succeed("generate -e run -g 40 --seed 1").out, first);
    const std::string both = succeed("generate -e run -g 40 --samples 2").out;
    EXPECT_TRUE(both.starts_with(first + "---\n"));
    EXPECT_FALSE(both.ends_with(first));
}

TEST_F(Generate, AnswersEachLineAndSurvivesABadOne) {
    train("run", "-x 300 -q 0");
    const Outcome outcome = answer("\xEF\xBB\xBFklm\r\n\xFF\nab", "-e run -g 3 --temperature 0");
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.out, "klmnop\nabcde\n");
    EXPECT_TRUE(outcome.warns("line 2 is left out") && outcome.warns("not UTF-8")) << outcome;
}

TEST_F(Generate, RefusesWhatItCannotContinue) {
    train("run");
    put("alone/model.bin", contents("run/model_00000030.bin"));
    EXPECT_EQ(split(succeed("generate -e alone/model.bin -g 5").out, ' ').size(), 5U + 1);
    expect_refusal("generate -e alone/model.bin --prompt abc", {"--tokenizer"});
    expect_refusal("generate -e run --prompt two words", {"words", "quotes"});
    expect_refusal("generate -e run --top-p 90", {"--top-p", "0 to 1"});
    expect_refusal("generate -e run --interactive --prompt a", {"--prompt"});
}

}  // namespace generate_test
}  // namespace llmc
