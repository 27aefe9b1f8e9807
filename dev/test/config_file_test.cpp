// --config: the flags of training from a file.
#include "dev/test/tool_support.h"

namespace llmc {
namespace config_file_test {

class ConfigFlag : public ToolTest {
protected:
    Json settings_of(const std::string& run) const { return Json::parse(contents(run + "/settings.json")); }

    void expect_refused(const std::string& json, std::vector<std::string> words) {
        put("bad.json", json);
        words.emplace_back("bad.json");
        expect_refusal(kTinyRun + "--config bad.json", words);
    }
};

TEST_F(ConfigFlag, ARunsSettingsRepeatItWithoutANote) {
    for (const std::string& flags : {kTinyRun + "--tokens 200 --val-tokens 64",
                                     std::string("--recipe fast --layers 1 --channels 16 --heads 1 "
                                                 "--tokenizer byte -i train.bin --tokens 600")}) {
        const Outcome first = succeed(flags + " -o first");
        const Outcome again = succeed("--config first/settings.json -o again");
        expect_near(again.losses(), first.losses(), 0);
        EXPECT_EQ(settings_of("again"), settings_of("first"));
        EXPECT_EQ(again.err, first.err);
        EXPECT_FALSE(again.says("no effect")) << again;
    }
}

TEST_F(ConfigFlag, TheCommandLineWinsAlsoWithAFlagThatReplacesOne) {
    succeed(kTinyRun + "--tokens 200 --val-tokens 64 -o first");
    succeed("-l 0.02 --config first -x 2 -m 1 --holdout 0.2 -o second");
    Json expected = settings_of("first");
    for (const char* flag : {"--tokens", "--val-tokens", "--val-data"}) expected.erase(flag);
    expected.update(
        {{"--learning-rate", "0.02"}, {"--steps", "2"}, {"--val-batches", "1"}, {"--holdout", "0.2"}});
    EXPECT_EQ(settings_of("second"), expected);

    Json edited = settings_of("first");
    edited["--tokens"] = "128";
    put("edited.json", edited.dump());
    const Outcome outcome = succeed("--config edited.json");
    EXPECT_EQ(outcome.losses().size(), 2U);
    EXPECT_TRUE(outcome.warns("--steps 4 in \"edited.json\" is left out")) << outcome;
}

TEST_F(ConfigFlag, ATildeIsTheHomeFolder) {
    set_variable("HOME", at("home"));
    put("c.json", R"({"output": "~/run"})");
    succeed(kTinyRun + "-x 1 --config c.json");
    EXPECT_EQ(marked_steps("home/run"), std::vector{1});
    EXPECT_FALSE(exists("~"));
}

TEST_F(ConfigFlag, AMemoryFlagReplacesThoseOfTheFileThatDisagreeWithIt) {
    const auto expect_plan = [&](const char* json, const std::string& flags, const std::string& plan) {
        put("c.json", json);
        const Outcome outcome = succeed(kTinyRun + "--dry-run --config c.json " + flags);
        EXPECT_TRUE(outcome.says("memory plan for -b 4 " + plan + ":")) << json << flags << outcome;
    };
    expect_plan(R"({"keep-attention": true, "mlp-chunk": 128})", "-r 1", "-r 1");
    expect_plan(R"({"keep-attention": true})", "-r 3", "-r 3 --keep-attention");
    expect_plan(R"({"recompute": 0})", "--keep-attention", "-r 3 --keep-attention");
    expect_plan(R"({"mlp-chunk": 128})", "--recompute-layers 1", "-r 3 --recompute-layers 1");
    expect_plan(R"({"recompute-layers": 1})", "--mlp-chunk 128", "-r 3 --mlp-chunk 128");

    put("c.json", R"({"gradients": "fp32", "optimizer-state": "fp32"})");
    succeed(kTinyRun + "-x 2 --config c.json --lean -o file");
    succeed(kTinyRun + "-x 2 --lean -o typed");
    EXPECT_TRUE(same_file("file/model_00000002.bin", "typed/model_00000002.bin"));
}

TEST_F(ConfigFlag, AnotherOptimizerReplacesTheFlagsOfTheFiles) {
    succeed(kTinyRun + "-x 2 -o typed");
    for (const char* json :
         {R"({"optimizer": "galore", "galore-rank": 4})", R"({"optimizer": "muon", "muon-lr": 0.1})"}) {
        put("c.json", json);
        succeed(kTinyRun + "-x 2 --config c.json --optimizer adamw -o file");
        EXPECT_EQ(settings_of("file"), settings_of("typed")) << json;
    }
    succeed(kTinyRun + "-x 2 --config c.json --optimizer muon -o same");
    EXPECT_EQ(settings_of("same")["--muon-lr"], "0.1");
    put("c.json", R"({"muon-lr": 0.1})");
    expect_refusal(kTinyRun + "--config c.json", {"--optimizer muon"});
}

TEST_F(ConfigFlag, ANumberIsAPathOnlyIfItKeepsItsSpelling) {
    expect_refused(R"({"o": 1.50})", {"--output", "quotes"});
    expect_refused(R"({"train-data": 1e3})", {"--train-data", "quotes"});
    expect_refused(R"({"field": 2.0})", {"--field", "quotes"});
    put("c.json", R"({"o": 150})");
    succeed(kTinyRun + "-x 1 --config c.json");
    EXPECT_EQ(marked_steps("150"), std::vector{1});
}

TEST_F(ConfigFlag, TakesValuesAsPeopleWriteThemAndTheLastFileWins) {
    put("base.json",
        "\xEF\xBB\xBF"
        R"({"--steps": 50, "warmup": 1e1, "weight_decay": 0.25, "-k": "cosine", "untied": true,
        "--master-weights": "False", "keep-best": "no", "seed": 4294967295, "--dropout": null, "o": "run"})");
    put("short.json", R"({"tokens": "0.1k", "--warmup": 1.0})");
    const Outcome outcome = succeed(kTinyRun + "--config base.json --config short.json");
    EXPECT_TRUE(outcome.says("-k (--schedule) has no effect")) << outcome;
    succeed(kTinyRun + "--tokens 100 -u 1 -c 0.25 --untied -w 0 --seed 4294967295 -o typed");
    EXPECT_EQ(settings_of("run"), settings_of("typed"));

    put("lora.json", R"({"lora": 2, "lora_targets": ["c_attn", "c_fc"], "steps": 1})");
    succeed("-e typed -i train.bin -s 0 --config lora.json -o adapter");
    EXPECT_EQ(settings_of("adapter")["--lora-targets"], "c_attn,c_fc");
}

TEST_F(ConfigFlag, WinsOverTheSettingsOfAResumedRun) {
    put("c.json", R"({"steps": 2, "resume": true, "output": "run"})");
    succeed(kTinyRun + "--config c.json");
    put("c.json", R"({"steps": 5, "resume": true, "output": "run"})");
    EXPECT_EQ(succeed("--config c.json").losses().size(), 3U);
}

TEST_F(ConfigFlag, RefusesByName) {
    expect_refused(R"({"--learning-rat": 1})", {"--learning-rat.", "--learning-rate?"});
    expect_refused(R"({"learning_rate": "fast"})", {"--learning-rate", "'fast'"});  // though overridden
    expect_refused(R"({"steps": 1.5})", {"--steps", "whole number"});
    expect_refused(R"({"steps": true})", {"--steps", "true"});
    expect_refused(R"({"clip": NaN})", {"--clip"});
    expect_refused(R"({"untied": "maybe"})", {"--untied", "maybe"});
    expect_refused(R"({"train-data": ["a", "b"]})", {"--train-data", "one"});
    expect_refused(R"({"optimizer": {"kind": "muon"}})", {"--optimizer"});
    expect_refused(R"({"steps": 1, "steps": 2})", {"steps", "twice"});
    expect_refused(R"({"steps": 1, "-x": 2})", {"--steps", "two names"});
    expect_refused(R"({"config": "bad.json"})", {"another"});
    expect_refused("[1]", {"object"});
    expect_refused("{\n\"steps\": 1,\n}", {"line 3"});
    expect_refused("", {"JSON"});
    expect_refusal("--config missing.json", {"missing.json"});
    put("both.json", R"({"steps": 1, "tokens": 100})");
    expect_refusal(kTinyRun + "--config both.json", {"--tokens replaces"});
}

TEST_F(ConfigFlag, AStepGoesWithTheFilesOwnModelOrElseWithTheTypedOne) {
    train("run", "-x 4 -n 2");
    put("step.json", R"({"step": 2})");
    EXPECT_TRUE(succeed("--config step.json --branch run -o a").says("from step 2"));
    put("both.json", R"({"model": "d6", "step": 2, "steps": 5})");
    EXPECT_TRUE(succeed("--config both.json --branch run -o b").says("from step 4"));
}

TEST_F(ConfigFlag, KeysThatLookLikeSettingsAreRefused) {
    expect_refused(R"({"verbose": true})", {"command line"});
    expect_refused(R"({"L": 2})", {"-L"});
    expect_refused(R"({"-C": 2})", {"-C"});
    expect_refusal(kTinyModel + "-i train.bin --lora 2 -d -1", {"-d -1", "Give -b"});
}

TEST_F(ConfigFlag, ARunThatBeganInPlaceOrHasEpochsIsRepeated) {
    train("run", "-x 4");
    const Outcome first = succeed("-e run -i val.bin -b 4 -t 16 -s 0 --epochs 1 -o run");
    const Outcome again = succeed("--config run -o again");
    EXPECT_EQ(again.losses(), first.losses());
    EXPECT_FALSE(again.warns("is left out")) << again;
}

TEST_F(ConfigFlag, ACopyOfARunsSettingsMeansWhatItSays) {
    train("run", "-x 1");
    succeed("-e run -i val.bin -t 16 -s 0 --lora 2 --base-precision nf4 --epochs 1 -o lora");
    Json settings = settings_of("lora");
    succeed("-y 1 -o lora -x 99");
    EXPECT_FALSE(settings_of("lora").contains("--lora-alpha"));
    put("copy.json", settings.dump());
    EXPECT_FALSE(succeed("--config copy.json --lora 0").warns("is left out"));
    settings["--steps"] = "77";
    put("copy.json", settings.dump());
    EXPECT_TRUE(succeed("--config copy.json").warns("--steps 77 of --config is left out"));
}

}  // namespace config_file_test
}  // namespace llmc
