// --mix: weighted sources of text or conversations.
#include "dev/test/fine_tuning_support.h"
#include "llmc/cli/mix_flag.h"
#include "llmc/data/train_loader.h"

namespace llmc {
namespace mix_test {

TEST(MixtureOrder, EachSourceGivesItsSequencesInTurnAndKeepsItsShare) {
    const std::vector<double> weights{0, 7, 0.01, 2.99, 0};
    const MixtureOrder order(weights);
    for (const int64_t first : {int64_t{0}, int64_t{1} << 40}) {
        std::vector<int64_t> next;
        for (size_t source = 0; source < weights.size(); ++source)
            next.push_back(order.count_of(source, first));
        const std::vector<int64_t> start = next;
        for (int64_t done = 1; done <= 3000; ++done) {
            const auto [source, sequence] = order.place_of(first + done - 1);
            ASSERT_EQ(sequence, next.at(source)++);
            ASSERT_NEAR(next[source] - start[source], done * weights[source] / 10, 2);
        }
        EXPECT_EQ(next[0] + next[4], 0);
        EXPECT_EQ(next[2] - start[2], 3);
    }
}

TEST(MixFlag, PathsMayHoldCommasAndEqualsSigns) {
    const std::string text = "lang=en/{a,b}.txt=0.25,year=2024/c=3";
    const std::vector<MixedSource> mix = parse_mix(text);
    ASSERT_EQ(mix.size(), 2U);
    EXPECT_EQ(mix[0].path, "lang=en/{a,b}.txt");
    EXPECT_EQ(mix[1].weight, 3);
    EXPECT_EQ(mix_text(mix), text);
}

class Mix : public FineTuningTest {
protected:
    void SetUp() override {
        FineTuningTest::SetUp();
        put("a.txt", std::string(3200, 'a'));
        put("b.txt", std::string(800, 'b'));
        std::string more;
        for (int i = 0; i < 40; ++i)
            more += Json{{"prompt", std::to_string(i)}, {"completion", "a longer answer"}}.dump() + "\n";
        put("more.jsonl", more);
    }

    const std::string text_ = "-e base -t 16 --mix a.txt=1 --mix b.txt=3 ";
    const std::string chats_ = "-e base -t 48 --mix chats.jsonl=2,more.jsonl=1 ";
};

TEST_F(Mix, APathThatSeemsToHoldAWeightIsReadBackWhole) {
    put("least=100,unique/a.txt", "a");
    const std::vector<MixedSource> mix = parse_mix(mix_text({{at("least=100,unique"), 2}, {at("b.txt"), 1}}));
    ASSERT_EQ(mix.size(), 2U);
    EXPECT_EQ(mix[0].path, at("least=100,unique"));
}

TEST_F(Mix, OneSourceTrainsAsDashIDoes) {
    for (const std::string data : {"train.bin", "chats.jsonl"}) {
        const std::string flags = "-e base -t 32 -x 3 -s 0 ";
        const Outcome plain = succeed(fmt::format("{}-i {}", flags, data)),
                      mixed = succeed(fmt::format("{}--mix {}=5", flags, data));
        EXPECT_EQ(mixed.losses(), plain.losses());
        EXPECT_EQ(mixed.val_losses(), plain.val_losses());
    }
}

TEST_F(Mix, LossesAreThoseOfTheSourcesByTheirShares) {
    const std::string flags = "-b 8 -x 25 -l 0 -s 0 --holdout 160 ";
    const Outcome a = succeed("-e base -t 16 -i a.txt " + flags),
                  b = succeed("-e base -t 16 -i b.txt " + flags);
    const Outcome mixed = succeed(text_ + flags + "-o run");
    ASSERT_GT(std::abs(a.losses()[1] - b.losses()[1]), 1e-2);
    // The first sequence of a source starts its document, so the median step stands for the others.
    const auto median = [](std::vector<double> losses) {
        std::ranges::sort(losses);
        return losses[losses.size() / 2];
    };
    EXPECT_NEAR(median(mixed.losses()), (median(a.losses()) + 3 * median(b.losses())) / 4, 1e-5);
    EXPECT_NEAR(mixed.val_losses()[0], (a.val_losses()[0] + 3 * b.val_losses()[0]) / 4, 1e-5);
    EXPECT_NEAR(metric("run", "val_loss/1:a.txt").at(0), a.val_losses()[0], 1e-5);
    EXPECT_NEAR(metric("run", "val_loss/2:b.txt").at(0), b.val_losses()[0], 1e-5);
    // Of 200 sequences, 50 come from a's 190, and 150 from b's 40.
    EXPECT_TRUE(mixed.says("25%    0.263  a.txt\n") && mixed.says("75%     3.75  b.txt\n")) << mixed;
    const Outcome apart = succeed(text_ + "--mix train.bin=0 -j val.bin -x 1 -s 0");
    EXPECT_TRUE(!apart.says("val of") && apart.says("train.bin=0 has no effect")) << apart;
}

TEST_F(Mix, NeitherTheBatchNorTheRanksChangeAStep) {
    for (const std::string& data : {text_ + "--mask-documents -d 96 ", chats_ + "-d 288 "}) {
        const std::string flags = data + "-l 1e-2 --eps 1e-5 -s 0 -m -1 ";
        succeed(flags + "-b 6 -x 4 -q 1 -u 0 -o large");
        succeed(flags + "-b 1 -x 2 -q 1 -u 0 -o ranks");
        succeed_on(3, "-y 1 -o ranks -x 4");
        expect_near(metric("ranks", "loss"), metric("large", "loss"), 2e-5);
        EXPECT_NEAR(metric("ranks", "val_loss").back(), metric("large", "val_loss").back(), 2e-5);
    }
}

TEST_F(Mix, ResumesToTheSameBitsOrWithOtherWeights) {
    expect_exact_resume(chats_ + "--lora 4");
    expect_exact_resume(text_);
    EXPECT_EQ(metric("run", "val_loss/2:b.txt"), metric("whole", "val_loss/2:b.txt"));
    EXPECT_TRUE(succeed("-y 1 -o run -x 5 --mix a.txt=0,b.txt=1").says("--mix is now"));
    EXPECT_TRUE(succeed("-y 1 -o run -x 6 -i a.txt").says("--mix no longer applies"));
}

TEST_F(Mix, AConfigFileListsTheSources) {
    put("config.json", R"({"mix": ["a.txt=1", "b.txt=3"]})");
    const std::vector<double> losses = succeed(text_ + "-x 3 -s 0 -o run").losses();
    EXPECT_EQ(succeed("-e base -t 16 -x 3 -s 0 --config config.json").losses(), losses);
    EXPECT_EQ(succeed("--config run").losses(), losses);
}

TEST_F(Mix, AFileInTwoSourcesIsNamed) {
    EXPECT_FALSE(succeed(text_ + "-x 1 -s 0").says("two sources"));
    EXPECT_TRUE(succeed(text_ + "-x 1 -s 0 --mix [ab].txt=1").says("a.txt\" is in two sources"));
}

TEST_F(Mix, WhatCannotWorkIsRefused) {
    for (const char* value : {"a.txt", "a.txt=", "a.txt=-1", "a.txt=0,5", "a.txt=30%", "=1", "a.txt=0"})
        expect_refusal(fmt::format("-e base --mix {}", value), {"--mix"});
    expect_refusal(text_ + "-i a.txt", {"--mix replaces -i"});
    expect_refusal(text_ + "-a 1", {"-a 1"});
    expect_refusal(text_ + "--mix none.txt=1", {"none.txt"});
    expect_refusal(text_ + "--mix chats.jsonl=1", {"chats.jsonl", "one kind"});
    expect_refusal(chats_ + "--mix pairs.jsonl=1", {"pairs.jsonl", "one kind"});
    put("short.txt", "too short");
    expect_refusal(text_ + "--mix short.txt=1 --holdout 0", {"short.txt", "too few"});
}

}  // namespace mix_test
}  // namespace llmc
