// Shards, the order of training, validation batches and multiple-choice files.
#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "dev/test/data_support.h"
#include "llmc/core/format.h"
#include "llmc/data/choices.h"
#include "llmc/data/open_data.h"
#include "llmc/data/train_loader.h"
#include "llmc/data/validation_loader.h"

namespace llmc {
namespace token_data_test {

using Narrow = std::vector<uint16_t>;

Ids counting(int first, int count) {
    Ids ids(count);
    std::iota(ids.begin(), ids.end(), first);
    return ids;
}

std::string index_bytes(char id_type, int32_t length) {
    return std::string("MMIDIDX\0\0", 9) + raw_bytes<int64_t>({1}) + id_type + raw_bytes<int64_t>({1, 2}) +
           raw_bytes(Ids{length}) + raw_bytes<int64_t>({0, 0, 1});
}

class Shards : public DataTest {
protected:
    // Each token's id is its position.
    TokenData counting_data(const std::vector<int>& sizes) {
        int first = 0;
        for (const int size : sizes) {
            put(fmt::format("s/{:06}.bin", first), token_file(counting(first, size)));
            first += size;
        }
        return open_token_data(at("s"));
    }
};

TEST_F(Shards, EachFormatIsRead) {
    put("a.bin", token_file({1, 65535}));
    put("b.bin", header_bytes({kWideTokensMagic, 7, 2}) + raw_bytes(Ids{128000, 2}));
    put("c.bin", raw_bytes(Narrow{3, 4}));
    put("c.idx", index_bytes(8, 2));
    put("d.bin", raw_bytes(Ids{70000}));
    put("d.idx", index_bytes(4, 1));
    for (const char* pattern : {"*.bin", "*", ""}) {
        EXPECT_EQ(all_ids(open_token_data(at(pattern))), (Ids{1, 65535, 128000, 2, 3, 4, 70000}));
    }
    for (const char* name : {"c", "c.bin", "c.idx"})
        EXPECT_EQ(all_ids(open_token_data(at(name))), (Ids{3, 4}));
    EXPECT_EQ(all_ids(open_token_data(put("é [1].BIN", token_file({9})))), Ids{9});
}

TEST_F(Shards, AFolderKeepsValidationApart) {
    put("d/web_train_1.bin", token_file({1}));
    put("d/interval.bin", token_file({2}));
    put("d/web_val_0.bin", token_file({3}));
    put("d/web.txt", "the source");
    EXPECT_EQ(all_ids(open_token_data(at("d"))), (Ids{2, 1}));
    EXPECT_EQ(all_ids(open_token_data(at("d"), {.role = DataRole::validation})), Ids{3});
}

TEST_F(Shards, BadFilesAreRefused) {
    const std::string good = token_file({1, 2, 3});
    for (const auto& bad :
         std::vector<std::pair<std::string, std::string>>{{"", "empty"},
                                                          {good.substr(0, 500), "cut short"},
                                                          {good.substr(0, good.size() - 1), "cut short"},
                                                          {good + "xx", "too long"},
                                                          {token_file({}), "no tokens"},
                                                          {header_bytes({kTokensMagic, 1, -1}), "cut short"},
                                                          {header_bytes({kTokensMagic, 2, 0}), "version 2"},
                                                          {header_bytes({20240326, 3}), "a model"},
                                                          {"<!DOCTYPE html>", "web page"}}) {
        EXPECT_TRUE(is_refused([&] { open_token_data(put("bad.bin", bad.first)); }, {"bad.bin", bad.second}));
    }
    put("m.bin", raw_bytes(Narrow{3, 4}));
    for (const std::string& index : {index_bytes(8, 3), index_bytes(8, -2), index_bytes(7, 2),
                                     index_bytes(8, 2).substr(0, 40), std::string("x")}) {
        EXPECT_TRUE(is_refused([&] { open_token_data(put("m.idx", index)); }, {"/m."}));
    }
    EXPECT_TRUE(is_refused([&] { open_token_data(at("none*.bin")); }, {"no file matches", "none*.bin"}));
}

TEST_F(Shards, AnotherTokenizersDataIsRefused) {
    const TokenizerId other{"gpt2", "0123456789abcdef"};
    write_shard_record(put("a.bin", token_file({1, 2})), {other, "gone.json", 2});
    const TokenData data = open_token_data(at("a.bin"));
    EXPECT_FALSE(data.recorded_tokenizer());
    EXPECT_TRUE(is_refused([&] { data.require_tokenizer(byte_tokenizer().id()); }, {"gpt2", "byte"}));
    write_shard_record(put("b.bin", token_file({1})), {byte_tokenizer().id(), "gone.json", 1});
    EXPECT_TRUE(is_refused([&] { open_token_data(at("*.bin")); }, {"b.bin", "one tokenizer"}));
    EXPECT_FALSE(open_token_data(put("a.bin", token_file({1, 2, 3}))).tokenizer_id());  // the record is stale
}

TEST_F(Shards, AHugeShardIsReadToItsEndInFlatMemory) {
    LLMC_NEEDS_LINUX("/proc");
    constexpr int32_t kTokens = 1'200'000'000;
    fs::resize_file(put("huge.bin", header_bytes({kTokensMagic, 1, kTokens})),
                    1024 + 2 * (kTokens - int64_t{1}));
    std::ofstream(at("huge.bin"), std::ios::app) << raw_bytes(Narrow{77});
    const TokenData data = open_token_data(at("huge.bin"));
    EXPECT_EQ(all_ids(data.slice(kTokens - 2, 2)), (Ids{0, 77}));
    TrainLoader loader(data, {.sequences = 8, .seq_len = 1024});
    const int64_t before = resident_bytes();
    for (int i = 0; i < 500; ++i) loader.next();  // touches 24 MiB of pages
    EXPECT_LT(resident_bytes() - before, 8 * kMiB);
}

TEST_F(Shards, AThousandHoldNoDescriptors) {
    const auto descriptors = [] { return std::distance(fs::directory_iterator("/dev/fd"), {}); };
    const auto before = descriptors();
    const TokenData data = counting_data(std::vector<int>(1000, 3));
    EXPECT_EQ(descriptors(), before);
    EXPECT_EQ(all_ids(data), counting(0, 3000));
}

TEST_F(Shards, TheEndIsHeldOut) {
    const TokenData data = counting_data({95, 5});
    EXPECT_EQ(all_ids(split_holdout(data).train), counting(0, 90));
    EXPECT_EQ(all_ids(split_holdout(data).validation), counting(90, 10));
    EXPECT_EQ(split_holdout(data, Holdout::from_number(0.07)).validation.size(), 7);
    EXPECT_EQ(split_holdout(data, Holdout::from_number(33)).validation.size(), 33);
    EXPECT_EQ(split_holdout(data, Holdout::from_number(0)).train.size(), 100);
    EXPECT_EQ(Holdout().tokens_of(5'000'000'000), 10'000'000);
    EXPECT_TRUE(is_refused([&] { split_holdout(data, Holdout::from_number(100)); }, {"--holdout", "100"}));
    EXPECT_TRUE(is_refused([&] { Holdout::from_number(1.5); }, {"--holdout"}));
}

TEST_F(Shards, AnEpochHasEachSequenceOnce) {
    constexpr int kLength = 8;
    const TokenData data = counting_data({63, 64, 65, 3, 1, 60});
    TrainLoader loader(data, {.sequences = 4, .seq_len = kLength});
    std::set<int32_t> cuts;
    for (int epoch = 0; epoch < 6; ++epoch) {
        Ids inputs;
        for (int i = 0; i < loader.sequences_per_epoch() / 4; ++i) {
            const TokenBatch& batch = loader.next();
            for (int row = 0; row < batch.rows(); ++row)
                ASSERT_EQ(batch.targets[row], (batch.inputs[row] + 1) % 256);
            inputs.insert(inputs.end(), batch.inputs.begin(), batch.inputs.end());
        }
        cuts.insert(inputs[0] % kLength);
        EXPECT_FALSE(std::ranges::is_sorted(inputs));
        std::ranges::sort(inputs);
        EXPECT_EQ(inputs, counting(0, 256));
    }
    EXPECT_GT(cuts.size(), 2U);
}

TEST(Permutation, IsOneForAnyCountAndIsUniform) {
    for (int count = 1; count < 300; ++count) {
        Ids places;
        for (int i = 0; i < count; ++i) places.push_back(static_cast<int32_t>(permute(i, count, count)));
        std::ranges::sort(places);
        ASSERT_EQ(places, counting(0, count));
    }
    Ids hits(10);
    for (int key = 0; key < 10000; ++key) ++hits[permute(3, 10, random_bits(0, key))];
    for (const int32_t count : hits) EXPECT_NEAR(count, 1000, 120);  // four deviations
}

TEST_F(Shards, SequencesDependOnlyOnSeedAndIndex) {
    const TokenData data = counting_data({101});
    const auto first_batch = [&](uint64_t seed) {
        return TrainLoader(data, {.sequences = 100, .seq_len = 5, .seed = seed}).next().inputs;
    };
    const Ids expected = first_batch(7);
    EXPECT_NE(first_batch(8), expected);
    for (int rank = 0; rank < 3; ++rank) {
        TrainLoader loader(
            data, {.sequences = 2, .seq_len = 5, .seed = 7, .first_sequence = 19, .rank = rank, .ranks = 3});
        for (int64_t k = 19 + 2 * rank; k < 98; k += 6) {
            EXPECT_EQ(loader.next().inputs, Ids(expected.begin() + 5 * k, expected.begin() + 5 * (k + 2)));
            EXPECT_EQ(loader.current_sequence(), k);
        }
    }
    EXPECT_TRUE(is_refused([&] { TrainLoader(data, {.seq_len = 102}).next(); }, {"101 tokens", "-t"}));
}

TEST_F(Shards, ALengthRampCutsTheSameTokensIntoMoreRows) {
    const TokenData data = counting_data({500});
    for (const auto& [seq_len, lengths] : {std::pair(64, Ids{16, 16, 32, 32, 64}),
                                           {96, {48, 48, 48, 48, 96}},
                                           {48, Ids(5, 48)},
                                           {40, Ids(5, 40)}}) {
        TrainLoaderOptions options{.sequences = 2, .seq_len = seq_len, .step_sequences = 3};
        TrainLoader plain(data, options);
        options.length_ramp = {0.8F, 5};
        TrainLoader ramped(data, options);
        for (int index = 0; index < 10; ++index) {
            const TokenBatch &whole = plain.next(), &cut = ramped.next();
            EXPECT_EQ(cut.seq_len, lengths[index / 2]);
            EXPECT_EQ(cut.inputs, whole.inputs);
            EXPECT_EQ(cut.targets, whole.targets);
            EXPECT_EQ(std::ssize(cut.dropout_keys), cut.sequences);
        }
    }
}

TEST_F(Shards, FaultsInTheDataReachTheCaller) {
    EXPECT_TRUE(is_refused(
        [&] {
            TrainLoader(counting_data({50, 50}), {.vocab_size = 65}).next();
        },
        {"000050.bin", "id 65", "token 15"}));
    Ids ids(1'500'000);
    ids[1'400'000] = 257;  // past what is checked at the start
    const TokenData data = open_token_data(put("late.bin", token_file(ids)));
    TrainLoader loader(data, {.seq_len = 100'000, .vocab_size = 257});
    EXPECT_TRUE(is_refused(
        [&] {
            for (int i = 0; i < 15; ++i) loader.next();
        },
        {"late.bin", "token 1400000"}));
    const TokenData shrinking = open_token_data(put("cut.bin", token_file(counting(0, 9000))));
    fs::resize_file(at("cut.bin"), 2000);
    EXPECT_THROW(all_ids(shrinking), Error);
}

TEST_F(Shards, ValidationCountsEachPredictionOnce) {
    const TokenData data = counting_data({40, 24});
    for (const int sequences : {1, 3, 8, 20}) {
        for (const int limit : {-1, 0, 17, 1000}) {
            ValidationLoader loader(data, {.sequences = sequences, .seq_len = 8, .max_predictions = limit});
            Ids targets;
            for (int64_t index = 0; index < loader.batch_count() + 2; ++index) {
                const TokenBatch& batch = loader.batch(index);
                EXPECT_EQ(batch.rows() - std::ranges::count(batch.targets, kNoTarget),
                          loader.predictions_in(index));
                for (int row = 0; row < loader.predictions_in(index); ++row) {
                    EXPECT_EQ(batch.inputs[row] + 1, targets.emplace_back(batch.targets[row]));
                }
            }
            EXPECT_EQ(targets, counting(1, limit < 0 ? 63 : std::min(limit, 63)));
        }
    }
}

using Choices = DataTest;

TEST_F(Choices, BothFormatsGiveTheSameQuestions) {
    const std::string binary = header_bytes({kChoicesMagic, 1, 1, 28}) +
                               raw_bytes(Narrow{65535, 28, 0, 1, 2, 1, 'q', 2, ' ', 'a', 3, ' ', 'b', 'c'});
    for (const std::string& bytes :
         {binary, std::string(R"({"ctx": "q", "endings": ["a", "bc"], "label": 1})"),
          std::string(R"({"ctx": "q", "endings": ["a", "bc"], "label": 1.0, "score": NaN})"),
          std::string("\xEF\xBB\xBF\r\n"
                      R"({"ctx": "q", "endings": ["a", "bc"], "label": "1"})"
                      "\r\n\r\n")}) {
        const std::vector<ChoiceExample> examples = read_choices(put("q", bytes), 257, byte_tokenizer);
        ASSERT_EQ(examples.size(), 1U);
        EXPECT_EQ(examples[0].context, Ids{'q'});
        EXPECT_EQ(examples[0].endings, (std::vector<Ids>{{' ', 'a'}, {' ', 'b', 'c'}}));
        EXPECT_EQ(examples[0].label, 1);
    }
    EXPECT_TRUE(is_refused([&] { read_choices(put("q", binary), 100); }, {"example 0", "id 113"}));
    for (size_t size = 1020; size < binary.size(); ++size) {
        EXPECT_TRUE(is_refused([&] { read_choices(put("q", binary.substr(0, size)), 257); }, {"cut short"}));
    }
    for (const char* line :
         {R"({"ctx": "q", "endings": ["a"]})", R"({"ctx": "q", "endings": ["a"], "label": 1})",
          R"({"ctx": "", "endings": ["a"], "label": 0})", R"({"ctx": "q", "endings": [1], "label": 0})",
          "{"}) {
        EXPECT_TRUE(is_refused(
            [&] { read_choices(put("q", fmt::format("\n{}", line)), 257, byte_tokenizer); }, {"line 2"}));
    }
}

using LlmcFixtures = ReferenceDataTest;

TEST_F(LlmcFixtures, AreRead) {
    EXPECT_EQ(open_token_data(reference("fixtures/llmc/val.bin")).size(), 4097);
    EXPECT_EQ(read_choices(reference("fixtures/llmc/choices.bin"), 257).size(), 50U);
    EXPECT_EQ(all_ids(open_token_data(reference("fixtures/megatron/corpus_text_document"))).back(), 50256);
}

}  // namespace token_data_test
}  // namespace llmc
