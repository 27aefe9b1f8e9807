// The benchmarks' prompts, and eval --choices through the real program. dev/reference/check_benchmarks.py
// compares both with lm-evaluation-harness.
#include "dev/test/fine_tuning_support.h"
#include "llmc/infer/load_benchmarks.h"

namespace llmc {
namespace benchmark_test {

using Texts = std::vector<std::string>;

class Benchmarks : public ToolTest {
protected:
    Benchmark load(const std::string& records, const BenchmarkOptions& options = {}, int context = 1000) {
        return BenchmarkLoader(options, {}, {257, context, byte_tokenizer}, ignore_notice)
            .load(put("questions.jsonl", records))
            .at(0);
    }

    // Each context with its ending after a "|", and a "*" after the right one.
    static Texts shown(const Benchmark& benchmark, size_t index = 0) {
        const BenchmarkQuestion& question = benchmark.questions.at(index);
        const auto text = [](const std::vector<int32_t>& ids) { return std::string(ids.begin(), ids.end()); };
        Texts texts;
        for (int i = 0; i < std::ssize(question.endings); ++i) {
            texts.push_back(text(question.contexts[i % question.contexts.size()]) + "|" +
                            text(question.endings[i]) + (i == question.label ? "*" : ""));
        }
        return texts;
    }

    static std::string piqa(const std::string& goal, const std::string& first, const std::string& second) {
        return Json{{"goal", goal}, {"sol1", first}, {"sol2", second}, {"label", 0}}.dump() + "\n";
    }
    static std::string mmlu(const std::string& subject, const std::string& question) {
        return Json{{"subject", subject}, {"question", question}, {"choices", {"x"}}, {"answer", 0}}.dump() +
               "\n";
    }
};

TEST_F(Benchmarks, HaveThePromptsOfTheHarness) {
    const Texts boolq{"P.\nQuestion: is it?\nAnswer:| no", "P.\nQuestion: is it?\nAnswer:| yes*"};
    const Texts arc{"Question: Why?\nAnswer:| so", "Question: Why?\nAnswer:| 7*"};
    const std::string law =
        "The following are multiple choice questions (with answers) about old law.\n\nWho?\nA. I\nB. "
        "you\nAnswer:";
    for (const auto& [record, expected] : std::vector<std::pair<std::string, Texts>>{
             {R"({"question":"Why?","choices":{"text":["so","7"],"label":["A","B"]},"answerKey":"B"})", arc},
             {R"({"question":"Why?","choices":"{\"text\":[\"so\",7],\"label\":[1,2]}","answerKey":2.0})",
              arc},
             {R"({"question":" Who?\u00a0","subject":"old_law","choices":["I","you"],"answer":1})",
              {law + "| A", law + "| B*"}},
             {R"({"question":"Who?","choices":"[\"I\"]","answer":"a"})", {"Who?\nA. I\nAnswer:| A*"}},
             {piqa("Cut", "saw", "sew"), {"Question: Cut\nAnswer:| saw*", "Question: Cut\nAnswer:| sew"}},
             {R"({"sentence":"So _ won.","option1":"Al","option2":"Bo ","answer":"2"})",
              {"So Al| won.", "So Bo|  won.*"}},
             {R"({"passage":"P.","question":"is it","answer":true})", boolq},
             {R"({"passage":"P.","question":"is it","answer":"TRUE"})", boolq},
             {R"({"passage":"P.","question":"is it","label":1})", boolq},
             {R"({"text":"a b\n c"})", {"a b|\n c*"}},
             {R"({"ctx":"a [x] ","endings":["b","c"],"label":"1.0"})", {"a [x] | b", "a [x] | c*"}}}) {
        EXPECT_EQ(shown(load(record)), expected) << record;
    }
    const std::string hellaswag = R"({"activity_label":"Tea","ctx":"","ctx_a":"[header] Brew [title] Boil",)"
                                  R"("ctx_b":"then AL","endings":[" pours [step] it ["],"label":"0"})";
    EXPECT_EQ(shown(load(hellaswag, {.hellaswag = HellaSwagScoring::harness})),
              Texts{"Tea: Brew. Boil Then al| pours it [*"});
    const Benchmark cut = load(piqa("Cut", "é", "ab"), {}, 5);
    EXPECT_EQ(shown(cut)[1], "swer:| ab");
    EXPECT_EQ(cut.questions[0].characters, (std::vector<int64_t>{1, 2}));
    EXPECT_EQ(longest_question({&cut, 1}), 5);
}

TEST_F(Benchmarks, DrawAsPythonDoes) {
    PythonRandom random(1234);
    EXPECT_EQ(random.sample(2251, 3), (std::vector<uint32_t>{1805, 478, 30}));
    EXPECT_EQ(random.sample(5, 5), (std::vector<uint32_t>{0, 4, 2, 3, 1}));
    EXPECT_EQ(random.sample(80, 6), (std::vector<uint32_t>{45, 30, 2, 3, 77, 44}));
    EXPECT_EQ(random.sample(86, 6), (std::vector<uint32_t>{82, 79, 61, 78, 59, 19}));
}

TEST_F(Benchmarks, TakeExamplesFromOtherQuestionsOrAnotherFile) {
    const std::string two = piqa("1", "a", "b") + piqa("2", "c", "d");
    const Benchmark own = load(two, {.shots = 1});
    EXPECT_EQ(shown(own, 0)[0], "Question: 2\nAnswer: c\n\nQuestion: 1\nAnswer:| a*");
    EXPECT_EQ(shown(own, 1)[0], "Question: 1\nAnswer: a\n\nQuestion: 2\nAnswer:| c*");
    EXPECT_TRUE(is_refused([&] { load(two, {.shots = 2}); }, {"--shots 2", "the 1 that"}));

    put("dev/other.jsonl", two);
    EXPECT_TRUE(is_refused([&] { load(two, {1, at("dev")}); }, {"0 files named questions"}));
    put("dev/questions.jsonl", mmlu("art", "1") + mmlu("law", "2") + mmlu("law", "3") + mmlu("law", "4"));
    EXPECT_TRUE(is_refused([&] { load(two, {1, at("dev")}); }, {"MMLU's", "PIQA's"}));
    EXPECT_TRUE(shown(load(mmlu("law", "5"), {2, at("dev")}))[0].ends_with(
        "law.\n\n2\nA. x\nAnswer: A\n\n3\nA. x\nAnswer: A\n\n5\nA. x\nAnswer:| A*"));
}

TEST_F(Benchmarks, RefuseWhatCannotBeScored) {
    for (const auto& [record, words] : std::vector<std::pair<std::string, std::string>>{
             {R"({"prompt":"a"})", "not those of HellaSwag"},
             {R"({"goal":"a","sol1":"b","sol2":"c","label":-1})", "test split"},
             {R"({"goal":"a","sol1":"b","label":0})", R"("sol2" is missing)"},
             {R"({"sentence":"_","option1":"a","option2":"b","answer":"0"})", "from 1 to 2"},
             {R"({"sentence":"a","option1":"a","option2":"b","answer":"1"})", "has no _"},
             {R"({"question":"a","choices":{"text":["a"],"label":["A"]},"answerKey":"B"})",
              "none of the labels"},
             {R"({"question":"a","choices":"['a' 'b']","answer":0})", "not a JSON list"},
             {R"({"passage":"a","question":"b","answer":"maybe"})", "true or false"},
             {R"({"text":"word"})", "a space and a word"}}) {
        const std::string line = "\n" + record;
        EXPECT_TRUE(is_refused([&] { load(line); }, {"line 2", words.c_str()})) << record;
    }
    EXPECT_TRUE(is_refused([&] { load(piqa("a", "b", "c") + mmlu("a", "b")); }, {"line 2", "goal"}));
    EXPECT_TRUE(is_refused([&] { load(R"({"text":"  word"})"); }, {"question 1", "empty"}));
    EXPECT_TRUE(is_refused([&] { load("\n"); }, {"no questions"}));
}

TEST_F(Benchmarks, AreMeasuredByTheTextsThatTheyKeep) {
    const std::string record = R"({"ctx_a":"unused","ctx":"a\"\\\u00e9\u20ac\ud83d\ude00","x":{"ctx":"no"},)"
                               R"("endings":["b,","]"],"label":"1"})";
    const BenchmarkForm form = benchmark_form_of(OrderedJson::parse(record), HellaSwagScoring::llmc);
    EXPECT_EQ(question_size(record, form).held, sizeof(TextQuestion) + 3 * kBytesOfAList + 12 + 2 + 1);
    EXPECT_EQ(question_size(record, form).as_example, 12U + 2);
    EXPECT_EQ(question_size(R"({"ctx":"ab\)", form).held, sizeof(TextQuestion) + kBytesOfAList + 3);
}

// The parser would stop at the second line.
TEST_F(Benchmarks, PastALimitAreRefusedBeforeTheyAreParsed) {
    const std::string start = piqa("a", "b", "c") + "{broken\n";
    EXPECT_TRUE(is_refused([&] { load(start + piqa(std::string(16 * kMiB, 'a'), "b", "c")); },
                           {"question 3", "16 MiB"}));
    std::string many = start;
    const std::string one = piqa("a", "b", "c");
    for (int i = 0; i < 1'200'000; ++i) many += one;
    EXPECT_TRUE(is_refused([&] { load(many); }, {"over 256 MiB of questions"}));
}

TEST_F(Benchmarks, AllFilesAndTheirExamplesCountTogether) {
    const auto is_past = [&](const BenchmarkOptions& options, int context) {
        try {
            BenchmarkLoader(options, {}, {257, context, byte_tokenizer}, ignore_notice).load(at("all"));
        } catch (const Error& error) {
            if (std::string_view(error.what()).find("line 2") != std::string_view::npos) return false;
            EXPECT_TRUE(mentions(error.what(), {"b.jsonl", "over 256 MiB in all", "--shots"}));
        }
        return true;
    };
    // Within the limit, the parser stops at the second line.
    std::string lines = piqa("a", "b", "c") + "{broken\n";
    for (int i = 0; i < 1000; ++i) lines += piqa(std::string(2000, 'a'), "b", "c");
    put("all/a.jsonl", lines);
    put("all/b.jsonl", lines);
    EXPECT_FALSE(is_past({.shots = 60}, 1 << 20));
    EXPECT_TRUE(is_past({.shots = 70}, 1 << 20));
    EXPECT_FALSE(is_past({.shots = 70}, 100'000));
    EXPECT_TRUE(is_past(
        {.shots = 1, .shots_from = put("long.jsonl", piqa(std::string(140'000, 'a'), "b", "c"))}, 1 << 20));
}

TEST_F(Benchmarks, ExamplesFarFromTheMeanAreCountedBeforeTokenizing) {
    std::string lines = mmlu("a", std::string(kMiB, 'a'));
    for (int i = 0; i < 1000; ++i) lines += mmlu("a", "b");
    const auto no_tokenizer = []() -> Tokenizer { refuse("it was tokenized"); };
    BenchmarkLoader loader({.shots = 1}, {}, {257, 1 << 20, no_tokenizer}, ignore_notice);
    EXPECT_TRUE(is_refused([&] { loader.load(put("a.jsonl", lines)); }, {"over 256 MiB in all"}));
}

TEST_F(Benchmarks, ExamplesFromAPipeServeEveryFile) {
    train("run", "-x 1");
    put("all/a.jsonl", piqa("a", "b", "c"));
    put("all/b.jsonl", piqa("d", "e", "f"));
    put("shots.jsonl", piqa("g", "h", "i") + piqa("j", "k", "l"));
    const auto scored = [&](const std::string& flags) {
        const Outcome outcome =
            shell("cat shots.jsonl | \"$0\" eval -e run --json --per-question --shots 1 " + flags);
        EXPECT_EQ(outcome.status, 0) << outcome;
        return Json::parse(outcome.out);
    };
    const Json from_file = scored("--choices all --shots-from shots.jsonl").at("benchmarks");
    for (const std::string pipe : {"-", "/dev/stdin"})
        EXPECT_EQ(scored("--choices all --shots-from " + pipe).at("benchmarks"), from_file);
    EXPECT_EQ(scored("--choices - --shots-from -").at("total"), 2);
}

// The model has learned that letters follow the alphabet.
TEST_F(Benchmarks, GiveEachFilesFigures) {
    train("run", "-x 300 -q 0");
    put("all/piqa.jsonl", piqa("a", "abcdefghijklmnopqrstuvwxy", "z") + piqa("b", "b", "bqbq") +
                              piqa("c", "cdefghijklmnopqrstuvwxyza", "c"));
    const Json alone = evaluate("-e run --choices all/piqa.jsonl --per-question");
    EXPECT_EQ(alone["correct"], 1);
    EXPECT_NEAR(alone["acc_stderr"], 1.0 / 3, 1e-12);
    EXPECT_NEAR(alone["acc_norm"], 2.0 / 3, 1e-12);
    EXPECT_EQ(alone["questions"][0]["answer"], 1);
    EXPECT_EQ(alone["questions"][0]["correct_norm"], true);

    // Short endings share a pass, and give what a pass of their own does, also beyond the context.
    const std::string goal(40, 'g');
    put("shared.jsonl", piqa(goal, "a", "b") + piqa(goal, "a", "long") + piqa(goal, "long", "b"));
    const Json passes = evaluate("-e run --choices shared.jsonl --per-question")["questions"];
    for (const int i : {0, 1})
        EXPECT_NEAR(passes[0]["log_likelihoods"][i], passes[1 + i]["log_likelihoods"][i], 1e-4);

    put("all/hellaswag.jsonl", R"({"ctx": "abc", "endings": ["z", "efghijkl"], "label": 1})");
    EXPECT_EQ(succeed("eval -e run --choices all/hellaswag.jsonl").out,
              "correct 1\ntotal 1\naccuracy 1.000000\n");
    put("all/README.md", "Two benchmarks.");
    const Json both = evaluate("-e run --choices all --per-question -b 1 -j val.bin");
    EXPECT_EQ(both["benchmarks"].size(), 2U);
    EXPECT_EQ(both["benchmarks"]["piqa"], alone);
    EXPECT_EQ(both["tokens"], 499);
    const Outcome lines = succeed("eval -e run --choices all/{piqa,hellaswag}.jsonl --shots-from all");
    EXPECT_TRUE(lines.says("hellaswag/accuracy 1.000000\npiqa/correct 1\n")) << lines;
    EXPECT_TRUE(lines.warns("--shots-from has no effect without --shots")) << lines;
}

TEST_F(Benchmarks, CountALastWordOnlyIfAllItsTokensAreTheLikeliest) {
    std::string text;
    while (text.size() < 2000) text += "ab cd ef ";
    put("text.txt", text);
    succeed(kTinyModel + "-i text.txt -j text.txt -b 4 -t 16 -l 1e-2 -s 0 -x 100 -m -1 -o run");
    put("lambada.jsonl", R"({"text": "ab cd ef"}
{"text": "ab cd eb"}
{"text": "ab cd ab"})");
    const Json result = evaluate("-e run --choices lambada.jsonl --per-question");
    EXPECT_EQ(result["correct"], 1);
    EXPECT_EQ(result["questions"][0]["correct"], true);
    fs::copy_file(at("lambada.jsonl"), at("book.jsonl"));
    EXPECT_TRUE(succeed("eval -e run --choices book.jsonl").warns("scored as LAMBADA"));
    double sum = 0;
    for (const Json& question : result["questions"]) sum += question["log_likelihoods"][0].get<double>();
    EXPECT_NEAR(std::log(result["answer_perplexity"].get<double>()), -sum / 3, 1e-9);
}

using BenchmarksInTraining = FineTuningTest;

TEST_F(BenchmarksInTraining, ScoreAsEvalDoesOnAnyMesh) {
    std::string piqa, mmlu, lambada;
    for (int i = 0; i < 21; ++i) {
        const std::string word(1 + i % 5, static_cast<char>('a' + i));
        piqa += Json{{"goal", word}, {"sol1", word}, {"sol2", "bcd"}, {"label", i % 2}}.dump() + "\n";
        mmlu += Json{{"question", word}, {"choices", {"x", "y", "z"}}, {"answer", i % 3}}.dump() + "\n";
        lambada += Json{{"text", word + " " + word}}.dump() + "\n";
    }
    put("questions/piqa.jsonl", piqa);
    put("questions/mmlu.jsonl", mmlu);
    put("questions/lambada.jsonl", lambada);
    make_model("deep", "--tokenizer chat.json --layers 2");
    const std::string flags =
        "-e deep -i train.bin -t 16 -b 1 -d 32 -x 2 -v 1 -s 0 --choices questions --shots 1 -o run ";
    for (const auto& [ranks, mesh] : {std::pair(1, ""), {2, ""}, {2, "--tp 2"}, {2, "--pp 2"}}) {
        EXPECT_TRUE(succeed_on(ranks, flags + mesh).says("\npiqa: ")) << mesh;
        const Json results = evaluate("-e run --choices questions --shots 1").at("benchmarks");
        for (const std::string name : {"piqa", "mmlu", "lambada"})
            EXPECT_NEAR(metric("run", "accuracy/" + name).at(1), results[name]["accuracy"], 1e-6)
                << name << mesh;
        EXPECT_NEAR(metric("run", "acc_norm/piqa").at(1), results["piqa"]["acc_norm"], 1e-6) << mesh;
    }
}

TEST_F(BenchmarksInTraining, AResumeSaysWhenTheirQuestionsHaveChanged) {
    const std::string question = R"({"goal": "a", "sol1": "b", "sol2": "c", "label": )";
    put("piqa.jsonl", question + "0}");
    succeed("-e base -i train.bin -t 16 -x 1 -s 0 --choices piqa.jsonl -o run");
    put("piqa.jsonl", question + " 0}\n");
    EXPECT_FALSE(succeed("-y 1 -o run -x 2").says("have changed"));
    fs::remove(at("piqa.jsonl"));
    succeed("-y 1 -o run -x 3");
    put("piqa.jsonl", question + "1}");
    EXPECT_TRUE(succeed("-y 1 -o run -x 4").says("the questions of --choices piqa have changed"));
    EXPECT_FALSE(succeed("-y 1 -o run -x 5").says("have changed"));
}

TEST_F(BenchmarksInTraining, ARecordThatTheTokenizerCannotTakeIsNamedOrSkipped) {
    put("letters.txt", std::string(200, 'a') + " b c");
    succeed(
        "--layers 1 --channels 16 --heads 2 --context 16 --tokenizer char -i letters.txt -t 8 -x 0 -s 0 -o "
        "chars");
    put("lambada.jsonl", "{\"text\": \"a b\"}\n{\"text\": \"a z\"}\n{\"text\": \"a c\"}\n");
    const std::string scoring = "eval -e chars --json --choices lambada.jsonl ",
                      generating = "generate -e chars -g 1 --prompts lambada.jsonl ";
    expect_refusal(scoring, {"lambada.jsonl", "question 2", "U+007A"});
    expect_refusal(generating, {"lambada.jsonl", "line 2", "U+007A"});
    const Outcome scored = succeed(scoring + "--skip-invalid"),
                  generated = succeed(generating + "--skip-invalid");
    EXPECT_TRUE(scored.warns("leaving out 1 question")) << scored;
    EXPECT_EQ(std::ranges::count(generated.out, '\n'), 2);
    put("lambada.jsonl", "{\"text\": \"a b\"}\n{\"text\": \"a c\"}\n");
    EXPECT_EQ(succeed(scoring).out, scored.out);
    put("lambada.jsonl", "{\"text\": \"a z\"}\n");
    expect_refusal(scoring + "--skip-invalid", {"question 1"});
}

TEST_F(BenchmarksInTraining, DoNotStandInTheWayOfAResume) {
    put("piqa.jsonl", R"({"goal": "a", "sol1": "b", "sol2": "c", "label": 0})"
                      "\nbroken\n");
    const std::string flags = "-e base -i train.bin -t 16 -x 1 -s 0 --choices piqa.jsonl -o run ";
    expect_refusal(flags, {"piqa.jsonl", "--skip-invalid"});
    EXPECT_TRUE(succeed(flags + "--skip-invalid").says("\npiqa: "));
    fs::remove(at("piqa.jsonl"));
    expect_refusal(flags + "--dry-run", {"piqa.jsonl"});
    EXPECT_TRUE(succeed("-y 1 -o run -x 2").warns("without its --choices"));
}

TEST_F(Benchmarks, APipeIsMeasuredBeforeItIsParsed) {
    train("run", "-x 1");
    put("first.jsonl", piqa("a", "b", "c") + "not a question\n");
    const Outcome outcome = shell("yes '' | cat first.jsonl - | \"$0\" eval -e run --choices -");
    EXPECT_TRUE(outcome.status == 2 && outcome.warns("standard input has over 256 MiB")) << outcome;
}

}  // namespace benchmark_test
}  // namespace llmc
