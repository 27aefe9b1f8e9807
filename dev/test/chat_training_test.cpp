// Training on conversations and on preference pairs, from the command line.
#include <numbers>

#include "dev/test/fine_tuning_support.h"

namespace llmc {
namespace chat_training_test {

using ChatTraining = FineTuningTest;

const std::string kChats = "-e base -i chats.jsonl ";
const std::string kPairs = "-e base -i pairs.jsonl ";

TEST_F(ChatTraining, ModelDataAndFolderAreEnough) {
    const Outcome plan = succeed(kChats + "--lora 4 --dry-run -o run");
    EXPECT_FALSE(exists("run"));
    const Outcome outcome = succeed(kChats + "--lora 4 -o run");
    for (const Outcome& start : {plan, outcome}) {
        EXPECT_TRUE(start.says("\n<|begin|>u:q0<|turn|>a:⟦yes<|turn|>⟧\n") && start.says("% padding"))
            << start;
        EXPECT_FALSE(start.says("has no effect")) << start;
    }
    EXPECT_TRUE(plan.says(fmt::format("\n{} steps of", outcome.losses().size()))) << plan;
    EXPECT_LT(outcome.val_losses().back(), outcome.val_losses().front());
    EXPECT_TRUE(succeed(kChats + "--lora 4 -y 1 -o run").says("has finished"));
}

TEST_F(ChatTraining, TheEmbeddingsRateIsSaidToDoNothingUnlessTokensTrain) {
    const std::string note = "--embedding-lr has no effect";
    for (const char* mode : {"-x 1 -s 0", "--dry-run"}) {
        const std::string command = kChats + "--lora 4 --embedding-lr 0.1 " + mode;
        EXPECT_TRUE(succeed(command).says(note)) << mode;
        EXPECT_FALSE(succeed(command + " --chat-template chatml").says(note)) << mode;
    }
}

TEST_F(ChatTraining, SamplesAnswerHeldOutPromptsAndStop) {
    put("held.jsonl", R"({"prompt": "q99", "completion": "yes"})");
    const Outcome outcome = succeed(kChats + "-j held.jsonl -t 32 -x 80 -l 2e-2 -s 80 -o run");
    const std::string sample = Json::parse(split(contents("run/metrics.jsonl"), '\n').back()).at("sample");
    EXPECT_TRUE(sample.starts_with("> q99\nyes") && sample.size() <= 11) << outcome;
}

// A step has 4 rows, so of 3 ranks with 2 rows each the last has no targets.
TEST_F(ChatTraining, TheLossIsThatOfOneLargeBatch) {
    for (const std::string& data : {kChats, kPairs}) {
        const std::string flags = data + "--lora 4 -t 48 -l 1e-2 --eps 1e-5 -s 0 -d 192 -x 3 ";
        succeed(flags + "-b 4 -o large");
        succeed(flags + "-b 1 -o small");
        succeed(flags + "-b 2 -x 0 -u 0 -o ranks");
        succeed_on(3, "-y 1 -o ranks -x 3 -z 2");
        for (const char* name : {"loss", "grad_norm", "val_loss"}) {
            expect_near(metric("small", name), metric("large", name), 2e-5);
            expect_near(metric("ranks", name), metric("large", name), 2e-5);
        }
        if (data == kPairs)
            expect_near(metric("ranks", "reward_margin"), metric("large", "reward_margin"), 2e-5);
    }
}

TEST_F(ChatTraining, ConversationsInOneRowTrainAsEachAlone) {
    put("three.jsonl", R"({"prompt": "one", "completion": "a"}
{"prompt": "b", "completion": "two"}
{"prompt": "c", "completion": "three"})");
    const std::string flags = "-e base -i three.jsonl -j three.jsonl -x 2 -s 0 -l 1e-2 --eps 1e-5 ";
    EXPECT_TRUE(succeed(flags + "-t 16 -b 3 -o alone").says("in 3 rows"));
    EXPECT_TRUE(succeed(flags + "-t 48 -b 1 -o packed").says("in 1 rows"));
    for (const char* name : {"loss", "grad_norm", "val_loss"})
        expect_near(metric("packed", name), metric("alone", name), 2e-5);
}

TEST_F(ChatTraining, ResumesToTheSameBits) {
    expect_exact_resume(kChats + "--dropout 0.1 --loss-on all");
    expect_exact_resume(kChats + "--lora 4 -z 1", 2);
    expect_exact_resume(kPairs + "--lora 4");
    expect_exact_resume(kPairs + "-z 2", 2);
    expect_exact_resume(kPairs + "-z 3", 3);
}

TEST_F(ChatTraining, AModelStillTakesItsShardsAfterATemplateAddedTokens) {
    make_model("plain", "--tokenizer byte");
    succeed("-e plain -i chats.jsonl --chat-template chatml -x 1 -s 0 -o run");
    put("a.txt", std::string(300, 'a'));
    succeed("tokenize a.txt --tokenizer byte --holdout 0 -o before");
    succeed("tokenize a.txt --tokenizer run --holdout 0 -o after");
    EXPECT_EQ(evaluate("-e run -j before_train.bin")["loss"], evaluate("-e run -j after_train.bin")["loss"]);
    expect_refusal("eval -e plain -j after_train.bin", {"was made by the tokenizer"});
}

TEST_F(ChatTraining, AddedTokensTrainUnderLoraAndTheTemplateStaysWithTheModel) {
    make_model("plain", "--tokenizer byte --untied");
    expect_refusal("-e plain -i chats.jsonl", {"--chat-template chatml"});
    put("own.jinja",
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|stop|>{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>{% endif %}");
    const std::string flags = "-e plain -i chats.jsonl --lora 4 --chat-template own.jinja ";
    train_and_lose_steps("run", flags);
    const Outcome outcome = succeed(flags + "-y 1 -o run");
    EXPECT_TRUE(outcome.says("and 3 token(s)") && outcome.says("has not learned them: <|stop|> ")) << outcome;
    expect_same_bits("run");
    const std::string source = contents("own.jinja");
    put("own.jinja", source + " ");
    EXPECT_TRUE(succeed("-y 1 -o run --dry-run").says("keeps the template that it had"));
    fs::copy(at("run"), at("edited"));
    EXPECT_TRUE(succeed(flags + "-y 1 -o edited -x 5").says("the run takes the new one"));
    EXPECT_EQ(load_tokenizer(at("edited")).vocabulary().usage.chat_templates.at(kDefaultTemplate),
              source + " ");
    fs::remove(at("own.jinja"));
    EXPECT_FALSE(succeed("-y 1 -o run -x 5").says("template has changed"));
    succeed("export -e run --format hf -o hf");
    const Tokenizer exported = load_tokenizer(at("hf"));
    EXPECT_EQ(exported.vocabulary().usage.chat_templates.at(kDefaultTemplate), source);
    EXPECT_TRUE(exported.ends_sample(exported.encode_prompt("<|stop|>").at(0)));
    EXPECT_FALSE(succeed(kChats + "--lora 4 --dry-run").says("train too"));
}

TEST_F(ChatTraining, ABaseModelsOwnChatTokensTrainUnderLora) {
    Vocabulary vocabulary = load_tokenizer(at("chat.json")).vocabulary();
    put("own.jinja", vocabulary.usage.chat_templates.at(kDefaultTemplate));
    vocabulary.usage.chat_templates.clear();
    Tokenizer(vocabulary).save(at("bare.json"));
    make_model("bare", "--tokenizer bare.json");
    const Outcome outcome = succeed("-e bare -i chats.jsonl --lora 4 --chat-template own.jinja -x 1 -s 0");
    EXPECT_TRUE(outcome.says("and 1 token(s)") && outcome.says("has not learned them: <|turn|>")) << outcome;
}

TEST_F(ChatTraining, TensorAndPipelineParallelismGiveOneRanksLoss) {
    make_model("deep", "--tokenizer chat.json --layers 2");
    const std::string flags = "-e deep -i chats.jsonl -t 48 -b 1 -d 96 -x 3 -l 1e-2 --eps 1e-5 -s 0 -o ";
    succeed(flags + "one");
    for (const std::string mesh : {"tp", "pp"}) {
        succeed_on(2, fmt::format("{0}{1} --{1} 2", flags, mesh));
        for (const char* name : {"loss", "grad_norm", "val_loss"})
            expect_near(metric(mesh, name), metric("one", name), 2e-5);
    }
}

TEST_F(ChatTraining, ADryRunWarnsOfFieldsThatARunWouldRefuse) {
    put("sums.jsonl", R"({"question": "1+1", "answer": "2"})");
    EXPECT_TRUE(succeed("-e base -i sums.jsonl --dry-run").warns("--prompt-field"));
    expect_refusal("-e base -i sums.jsonl", {"--prompt-field"});
    EXPECT_EQ(succeed("-e base -i sums.jsonl --dry-run --field answer").err, "");
}

TEST_F(ChatTraining, DpoStartsAtLn2AndLogsItsRewards) {
    succeed(kChats + "--lora 4 --lora-dropout 0.3 -x 5 -l 3e-2 -s 0 -o tuned");
    for (const char* model :
         {"base --dropout 0.2", "tuned", "tuned --lora 2", "tuned --lora 0", "base --lora 4"}) {
        const Outcome outcome = succeed(fmt::format("-i pairs.jsonl -x 6 -l 1e-2 -s 0 -o run -e {}", model));
        EXPECT_NEAR(outcome.losses().at(0), std::numbers::ln2, 1e-6) << model;
        EXPECT_NEAR(outcome.val_losses().at(0), std::numbers::ln2, 1e-6) << model;
        EXPECT_TRUE(outcome.says("tok/s | margin 0.0000 | accuracy") && outcome.says("\nval margin"))
            << outcome;
        EXPECT_GT(metric("run", "reward_margin").back(), 0) << model;
        EXPECT_EQ(metric("run", "val_reward_accuracy").back(), 1) << model;
    }
    succeed("report run -o run.html");
    EXPECT_NE(contents("run.html").find("Validation reward margin"), std::string::npos);
}

TEST_F(ChatTraining, DpoNeedsItsReferenceToResume) {
    succeed(kChats + "--lora 4 -x 2 -l 3e-2 -s 0 -o tuned");
    expect_exact_resume("-e tuned -i pairs.jsonl");
    train_and_lose_steps("run", kPairs);
    expect_refusal("-y 1 -o run -i chats.jsonl", {"preference pairs", "-e run"});
    fs::rename(at("base"), at("moved"));
    expect_refusal("-y 1 -o run", {"--base"});
    make_model("base", "--tokenizer chat.json --seed 7");
    expect_refusal("-y 1 -o run", {"--base"});
    succeed("-y 1 -o run --base moved");
    expect_same_bits("run");
}

TEST_F(ChatTraining, ARecordThatMayBeMisreadGetsANote) {
    const std::map<std::string, std::string> records = {
        {"several parts", R"({"messages": [{"role": "user", "content": [{"text": "a"}, {"text": "b"}]},)"
                          R"( {"role": "assistant", "content": "c"}]})"},
        {"a number in place", R"({"prompt": 2.50, "completion": "c"})"},
        {"another question",
         R"({"chosen": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "c"}],)"
         R"( "rejected": [{"role": "user", "content": "b"}, {"role": "assistant", "content": "d"}]})"}};
    for (const auto& [note, record] : records) {
        put("odd.jsonl", record);
        EXPECT_TRUE(succeed("-e base -i odd.jsonl -j odd.jsonl --dry-run").says(note)) << note;
        EXPECT_TRUE(succeed("generate -e base --prompts odd.jsonl -g 1").warns(note)) << note;
    }
    for (const std::string& data : {kChats, kPairs})
        EXPECT_FALSE(succeed(data + "--dry-run").says("record(s) have"));
}

TEST_F(ChatTraining, ARuinedModelFailsTheRun) {
    for (const std::string& data : {kChats, kPairs}) {
        const Outcome outcome = run(data + "-x 6 -l 100 -s 0");
        EXPECT_EQ(outcome.status, 1) << outcome;
        EXPECT_TRUE(outcome.warns("has diverged")) << outcome;
    }
    EXPECT_TRUE(run(kPairs + "-x 6 -v 2 -l 100 -s 0").warns("its loss on the chosen answers is"));
}

TEST_F(ChatTraining, ARuinedDpoModelIsNeitherTheBestStepNorTheBestRun) {
    const std::string flags = kPairs + "-x 2 -v 1 -n 1 -s 0 -l 1e-3 --keep-best -o ";
    for (const char* folder : {"good", "bad"}) succeed(flags + folder);
    EXPECT_EQ(run("-y 1 -o bad -x 8 -l 3 -q 1 -nk 1").status, 1);
    EXPECT_TRUE(succeed("generate -g 1 -e bad --step best").warns("checkpoint of step 2 in"));
    const Outcome report = succeed("report bad good --json -o page.html");
    const Json runs = Json::parse(report.out).at("runs");
    ASSERT_LT(runs[0]["last"]["val_loss"], runs[1]["last"]["val_loss"]);
    EXPECT_TRUE(report.warns("has diverged") && runs[0]["diverged"] == true && runs[1]["diverged"] == false)
        << report;
    EXPECT_TRUE(mentions(
        contents("page.html"),
        {"<small>diverged", fmt::format("<b>{:.4f}</b>", runs[1]["last"]["val_loss"].get<double>())}));
}

TEST_F(ChatTraining, AModelThatEndsWorseThanItBeganGetsAWarning) {
    EXPECT_EQ(succeed(kChats + "-x 80 -l 2e-2 -s 0 -o tuned").err, "");
    const Outcome outcome = succeed("-e tuned -i chats.jsonl --lora 4 -x 10 -l 1 -s 0");
    EXPECT_TRUE(outcome.warns("of its start")) << outcome;
    const auto start_of = [](const Outcome& ruined) {
        return ruined.err.substr(ruined.err.find("well above the"));
    };
    EXPECT_EQ(start_of(succeed("-e tuned -i chats.jsonl --lora 4 -x 10 -l 1 -s 0 --dropout 0.5")),
              start_of(outcome));
    put("swapped.jsonl", R"({"prompt": "q1", "chosen": "yes", "rejected": "yes!"})");
    const std::string dpo = "-e tuned -i swapped.jsonl -j swapped.jsonl -t 32 -b 1 -d 32 -x 20 -s 0 ";
    EXPECT_EQ(succeed(dpo + "-l 1e-5").err, "");
    const Outcome harmed = succeed(dpo + "-l 2e-2");
    EXPECT_TRUE(harmed.warns("ends with a loss on the chosen answers")) << harmed;
}

TEST_F(ChatTraining, AnotherBetaIsAnotherValidation) {
    succeed(kPairs + "-x 2 -s 0 --keep-best -o run");
    EXPECT_FALSE(succeed("-y 1 -o run -x 3").says("validation has changed"));
    EXPECT_TRUE(succeed("-y 1 -o run -x 4 --dpo-beta 0.5").says("validation has changed"));
}

TEST_F(ChatTraining, DataThatCannotBeReadIsNotCalledPlainText) {
    put("qa.jsonl", R"({"question": "a", "answer": "b"})");
    put("packed.jsonl.xz", std::string("\xFD\x37zXZ\0\0\4", 8));
    put("empty.jsonl", "");
    expect_refusal(kChats + "-j qa.jsonl", {"--prompt-field question"});
    expect_refusal(kChats + "-j packed.jsonl.xz", {"Unpack it with `xz -dc"});
    expect_refusal(kChats + "-j empty.jsonl", {"no text in", "empty.jsonl"});
    EXPECT_TRUE(succeed("-e base -i packed.jsonl.xz -j val.bin --dry-run").warns("compressed with xz"));
}

TEST_F(ChatTraining, WhatCannotWorkIsRefused) {
    expect_refusal(kChats + "-j val.bin", {"chats.jsonl", "one kind"});
    expect_refusal(kChats + "-j pairs.jsonl", {"pairs.jsonl", "one kind"});
    expect_refusal("-e base -j chats.jsonl", {"-i"});
    expect_refusal(kChats + "-t 256", {"context"});
    expect_refusal(kPairs + "--precision fp8", {"--lora"});
    expect_refusal(kPairs + "--dry-run -pn 2 --tp 2", {"DPO", "--tp"});
    expect_refusal(kPairs + "-o base", {"reference", "another folder"});
    EXPECT_TRUE(succeed(kChats + "--dry-run --mask-documents").says("--mask-documents has no effect"));
}

TEST_F(ChatTraining, FlagsThatDoNotSuitConversationsAreNamed) {
    EXPECT_TRUE(succeed(kChats + "--field text --dry-run").says("--field has no effect"));
    expect_refusal("-e d6 --tokenizer char -i chats.jsonl", {"--tokenizer byte"});
}

TEST_F(ChatTraining, ADryRunOnTextRefusesWhatTheRunWould) {
    succeed(kPairs + "-x 1 -s 0 -o dpo");
    put("a.txt", "some text");
    expect_refusal("-y 1 -o dpo -x 2 -i a.txt --dry-run", {"preference pairs"});
    expect_refusal("-e base -i a.txt --tokenizer char --dry-run", {"--tokenizer char"});
    expect_refusal("-e base -i a.txt --keep-best --holdout 0 -o run --dry-run", {"--keep-best"});
}

TEST_F(ChatTraining, AnInheritedLossOnIsCalledTheRuns) {
    succeed("-e base -i chats.jsonl --loss-on all -x 1 -s 0 -o chat");
    expect_refusal("-y 1 -o chat -i pairs.jsonl -x 2", {"reads its data with --loss-on all"});
}

TEST_F(ChatTraining, TheAdviceOnAConstantRateHolds) {
    const std::string train = kChats + "-x 6 -l 1e-3 -s 0 ";
    EXPECT_FALSE(succeed(train + "-k constant").says("no effect"));
    EXPECT_TRUE(succeed(train + "-k constant -u 2").says("give -k cosine -q 1"));
    const Outcome advised = succeed(train + "-k cosine -q 1 -u 2");
    EXPECT_FALSE(advised.says("no effect")) << advised;
    EXPECT_EQ(advised.numbers_after("| lr "), (std::vector{5e-4, 1e-3, 1e-3, 1e-3, 1e-3, 1e-3}));
}

TEST_F(ChatTraining, KeepBestSaysWhatItLacks) {
    put("one.jsonl", R"({"prompt": "a", "completion": "b"})");
    expect_refusal("-e base -i one.jsonl --keep-best -o run", {"too little data"});
    expect_refusal(kChats + "--keep-best", {"run folder"});
    expect_refusal(kChats + "--keep-best -o run -m 0", {"-m or --val-tokens is 0"});
    expect_refusal(kChats + "--keep-best -o run --holdout 0", {"--holdout is 0"});
}

TEST_F(ChatTraining, ARefusalOfNewDataNamesTheFieldsThatTheRunStillReads) {
    put("qa.jsonl", R"({"q": "q1", "a": "yes"})");
    succeed("-e base -i qa.jsonl --prompt-field q --completion-field a --holdout 0 -x 1 -s 0 -o run");
    for (const std::string start : {"-y 1 -o run", "--branch run -o other"})
        expect_refusal(start + " -x 2 -i chats.jsonl",
                       {"--prompt-field q --completion-field a", "-e run -o"});
    expect_refusal("--config run -i chats.jsonl -o other", {"which --prompt-field names"});
}

}  // namespace chat_training_test
}  // namespace llmc
