// The progress bar, TensorBoard's files and the report.
// dev/reference/check_models.py has TensorBoard read them.
#include "dev/test/tool_support.h"
#include "llmc/core/progress_bar.h"
#include "llmc/report/event_file.h"
#include "llmc/report/find_runs.h"
#include "llmc/report/report_page.h"

namespace llmc {
namespace watching_test {

class Watching : public ToolTest {};

TEST(ProgressBarText, GivesTheTimeLeftOnceThePaceIsKnown) {
    EXPECT_EQ(bar_text(0, 8, 0, "x"), "[                    ]   0% x");
    EXPECT_EQ(bar_text(30, 120, 1, "x"), "[#####               ]  25% x, 1:30 left");
    EXPECT_EQ(bar_text(3725, 7450, 1, "x"), "[##########          ]  50% x, 1:02:05 left");
}

TEST_F(Watching, OnlyATerminalGetsTheBar) {
    set_variable("TERM", "xterm");
    EXPECT_EQ(train("run").err, "");
    const Descriptor terminal(::posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK));
    ASSERT_TRUE(terminal && ::grantpt(terminal.get()) == 0 && ::unlockpt(terminal.get()) == 0);
    const std::string command =
        fmt::format("{} {}-x 4 2> {}", trainer_path(trainer), kTinyRun, ::ptsname(terminal.get()));
    const Outcome outcome = Process({"/bin/sh", "-c", command}, at(""), at("shell"), RLIM_INFINITY).finish();
    EXPECT_EQ(outcome.losses().size(), 4U);
    EXPECT_FALSE(outcome.says("\r"));
    std::string shown;
    for (char letter = 0; ::read(terminal.get(), &letter, 1) == 1;) shown += letter;
    EXPECT_NE(shown.find(" 75% 3/4 steps, 0:"), shown.npos) << shown;
    EXPECT_TRUE(shown.ends_with(" left\033[K\r\033[K"));
}

TEST_F(Watching, EventFilesAreChecksummedAndGoAsideWithTheirRun) {
    EXPECT_EQ(tensorboard::masked_crc("123456789"), std::rotr(0xe3069283U, 15) + 0xa282ead8U);
    EXPECT_EQ(tensorboard::scalar("a", 1), std::string("\n\x08\n\x01"
                                                       "a\x15\0\0\x80\x3f",
                                                       10));
    train("run");
    train("run");
    for (const char* folder : {"run", "run/previous_1"}) {
        const auto is_events = [](const std::string& name) { return name.starts_with(kEventsPrefix); };
        EXPECT_EQ(std::ranges::count_if(names_in(folder), is_events), 1) << folder;
    }
}

TEST_F(Watching, BothLogsOfARunTellTheSameHistory) {
    train("run", "-s 20");
    const RunHistory metrics = read_run_history(at("run")), main = read_run_history(at("run/main.log"));
    EXPECT_EQ(metrics.curves.at("loss").size(), 30U);
    EXPECT_EQ(metrics.samples.size(), 2U);
    for (const char* key : {"loss", "val_loss", "lr", "grad_norm"}) {
        ASSERT_EQ(main.curves.at(key).size(), metrics.curves.at(key).size());
        for (const auto& [step, value] : metrics.curves.at(key))
            EXPECT_NEAR(main.curves.at(key).at(step), value, 0.006);
    }
}

TEST_F(Watching, ReadsLlmcsLogAfterAResumeAndAKill) {
    put("log/main.log",
        "\xEF\xBB\xBFs:0 trl:9\r\ns:1 trl:8\ns:2 trl:7\n\ns:1 trl:6 lr:0.1\ns:2 eval:0.25\ns:2 tel:-nan\ns:2 "
        "tr");
    const RunHistory run = read_run_history(at("log"));
    EXPECT_EQ(run.curves.at("loss"), (Curve{{1, 9}, {2, 6}}));
    EXPECT_EQ(run.curves.at("hellaswag"), (Curve{{2, 0.25}}));
    EXPECT_EQ(chart_svg({&run, 1}, "val_loss"), "");
    EXPECT_EQ(chart_svg({&run, 1}, "lr").find("nan"), std::string::npos);
}

TEST(Chart, ThinsALongCurveToMeansAndLeavesGaps) {
    ChartPoints curve;
    for (int step = 1; step <= 2000; ++step) curve.push_back({1.0 * step, step == 6 ? NAN : 2.0 * step});
    const std::vector<ChartPoint> points = thinned(curve, 500);
    ASSERT_EQ(points.size(), 500U);
    EXPECT_EQ(points[0].x, 2.5);
    EXPECT_EQ(points[0].value, 5);
    const std::string svg = curve_svg(std::span(points).first(4), Axis(0, 20, 0, 20), Axis(0, 30, 0, 30));
    EXPECT_NE(svg.find(R"(d="M2.5 5.0M10.5 21.0L14.5 29.0")"), svg.npos) << svg;
}

TEST(Chart, TheAxisLeavesOutTheFirstFallAndARunThatBlewUp) {
    const ChartPoints falls = {{0, 11}, {1, 4}, {2, 3}, {3, 5}},
                      blows_up = {{0, 11}, {1, 9}, {2, 1e9}, {3, NAN}};
    EXPECT_EQ(top_of_interest(std::vector{falls, blows_up, {}}), 5);
    EXPECT_EQ(top_of_interest({&blows_up, 1}), INFINITY);
}

TEST(Chart, NamesTheRunsAboveItsAxisAndWritesSmallTicksAlike) {
    const std::vector<RunHistory> runs = {{.name = "good", .curves = {{"loss", {{1, 5}, {2, 4}}}}},
                                          {.name = "bad", .curves = {{"loss", {{1, 5}, {2, 1e30}}}}}};
    EXPECT_TRUE(chart_svg(runs, "loss").ends_with("<small>Above the axis: bad</small>"));
    EXPECT_TRUE(chart_svg({&runs[1], 1}, "loss").ends_with("</svg>"));
    EXPECT_EQ(Axis(0, 0.003F, 0, 1).ticks().back(), 0.003);
    EXPECT_EQ(tick_text(1e-4, 1e-4) + " " + tick_text(8e-5, 1e-4), "1e-4 8e-5");
}

TEST_F(Watching, AFolderStandsForItsRunsWithTheSettingsThatDiffer) {
    train("study/run10", "-x 2");
    train("study/run10", "-x 4 -l 0.02");
    const Outcome trained = train("study/run9", "-x 4 -v 2");
    put("study/z/llmc/main.log", "s:0 trl:9\ns:1 tel:nan\n");
    put("study/failed/metrics.jsonl", "");
    fs::create_directory_symlink("..", at("study/z/loop"));
    const Outcome outcome = succeed("report study --json");
    EXPECT_TRUE(outcome.warns("left out \"study/failed\"")) << outcome;
    EXPECT_FALSE(exists("report.html"));
    const Json result = Json::parse(outcome.out);
    const Json& runs = result["runs"];
    ASSERT_EQ(runs.size(), 3U);
    EXPECT_EQ(result["differing_settings"], Json::array({"--learning-rate", "--val-every"}));
    EXPECT_EQ(result["shared_settings"]["--steps"], "4");
    EXPECT_EQ(runs[0]["name"], "run9");
    EXPECT_EQ(runs[0]["tokens"], 256);
    EXPECT_EQ(runs[0]["validations"][1]["tokens"], 128);
    EXPECT_NEAR(runs[0]["last"]["val_loss"].get<double>(), trained.val_losses().back(), 1e-6);
    EXPECT_EQ(runs[1]["settings"], Json({{"--learning-rate", "0.02"}, {"--val-every", "20"}}));
    EXPECT_EQ(runs[2]["path"], "study/z/llmc");
    for (const char* unknown : {"tokens", "seconds", "best_validation"})
        EXPECT_TRUE(runs[2][unknown].is_null());

    EXPECT_EQ(succeed("report study --json -o page.html").out, outcome.out);
    EXPECT_EQ(succeed("report study").out, "wrote report.html\n");
    const std::string page = contents("page.html");
    for (const char* part :
         {"<th class=\"setting\">--learning-rate", "loss against tokens", "loss against time"})
        EXPECT_NE(page.find(part), page.npos) << part;
    EXPECT_EQ(page.find("<th class=\"setting\">--steps"), page.npos);
    const double lowest =
        std::min(runs[0]["last"]["val_loss"].get<double>(), runs[1]["last"]["val_loss"].get<double>());
    EXPECT_NE(page.find(fmt::format("<td><b>{:.4f}</b>", lowest)), page.npos);

    succeed("report study/run9 -o one.html");
    EXPECT_NE(contents("one.html").find("<dt>Steps<dd>4<"), page.npos);
    EXPECT_EQ(contents("one.html").find("loss against"), page.npos);
}

TEST_F(Watching, TokensAndTimeAddUpOverAChangedStepAndALostLine) {
    put("log/metrics.jsonl", R"({"step":1,"loss":3,"ms":500,"tokens_per_s":128}
{"step":3,"loss":2,"ms":2000,"tokens_per_s":64.0000001}
{"step":3,"new_score":0.5})");
    const RunHistory run = read_run_history(at("log"));
    EXPECT_EQ(run.tokens, (Curve{{0, 0}, {1, 64}, {3, 320}}));
    EXPECT_EQ(run.seconds, (Curve{{0, 0}, {1, 0.5}, {3, 4.5}}));
    EXPECT_EQ(points_of(run, "loss", Against::time).back().x, 4.5);
    EXPECT_NE(report_page({&run, 1}).find("<h2>new_score</h2>"), std::string::npos);
}

TEST(RunNames, LoseTheFolderThatTheyShare) {
    using Names = std::vector<std::string>;
    EXPECT_EQ(without_shared_folder({"/r/lr1/", "/r/lr2", "", "gpt2"}), (Names{"lr1", "lr2", "", "gpt2"}));
    EXPECT_EQ(without_shared_folder({"r/a", "a"}), (Names{"r/a", "a"}));
}

TEST_F(Watching, NamesAndSamplesStayTextInTheReport) {
    LLMC_NEEDS_LINUX("file names that are not UTF-8");
    put("<b>\xFF/metrics.jsonl", R"({"step":1,"loss":2.5}
{"step":1,"sample":"</pre><script>a&&\"é\u001b"})");
    put("<b>\xFF/settings.json", R"({"--schedule": "<script>", "<script>": "1"})");
    put("other/settings.json", R"({"--schedule": "<script>"})");
    put("other/metrics.jsonl", R"({"step":1,"loss":2,"<script>":1})");
    succeed("report <b>\xFF other -o page.html");
    const std::string page = contents("page.html");
    EXPECT_EQ(page.find("<script"), page.npos);
    EXPECT_EQ(page.find("<b>\uFFFD"), page.npos);
    EXPECT_EQ(valid_utf8_length(page), page.size());
    EXPECT_NE(page.find("&#60;/pre&#62;&#60;script&#62;a&#38;&#38;&#34;é\uFFFD</pre>"), page.npos);
}

TEST_F(Watching, AHugeSampleIsCutBetweenCharacters) {
    const std::string start((64 << 10) - 1, 'a');
    put("log/metrics.jsonl", R"({"step":1,"loss":2,"sample":")" + start + "éé\"}");
    EXPECT_EQ(read_run_history(at("log")).samples.at(1), start + " [cut]");
}

TEST_F(Watching, TheReportRefusesWhatIsNoRun) {
    put("notes/main.log", "hello\n");
    put("data/a.txt", "hello\n");
    expect_refusal("report", {"RUN"});
    expect_refusal("report notes", {"main.log", "no steps"});
    expect_refusal("report data", {"data", "metrics.jsonl"});
    expect_refusal("report missing", {"missing"});
    expect_refusal("report val.bin", {"val.bin"});
    expect_refusal("report data -o notes/main.log", {".html"});
}

TEST_F(Watching, TheReportWaitsOnlyForAShellsPipe) {
    train("runs/a", "-x 2");
    fs::create_directory(at("runs/b"));
    ASSERT_EQ(::mkfifo(at("runs/b/main.log").c_str(), 0600), 0);
    expect_refusal("report runs/b/main.log", {"main.log", "named pipe"});
    expect_refusal("report /dev/zero", {"/dev/zero", "device"});
    expect_refusal("report runs/b", {"main.log", "named pipe"});
    const Outcome all = succeed("report runs --json");
    EXPECT_TRUE(all.warns("left out \"runs/b\"")) << all;
    EXPECT_EQ(Json::parse(all.out)["runs"].size(), 1U);
    for (const std::string pipe : {"-", "/dev/stdin"}) {
        const Outcome piped = shell("cat runs/a/main.log | \"$0\" report --json " + pipe);
        EXPECT_EQ(Json::parse(piped.out)["runs"][0]["steps"], 2) << piped;
    }
}

TEST_F(Watching, RunsInsideARunAreReportedOrNamed) {
    for (const std::string name : {"a", "a/cooldown", "a/more/previous_best", "a/previous_1", "b"})
        put("runs/" + name + "/main.log", "s:0 trl:9\n");
    fs::create_directory_symlink("../b", at("runs/a/base"));
    std::vector<std::string> names;
    for (const RunHistory& run : read_runs({at("runs")})) names.push_back(run.name);
    EXPECT_EQ(names, (std::vector<std::string>{"a", "a/cooldown", "a/more/previous_best", "b"}));
    const Outcome one = succeed("report --json runs/a");
    EXPECT_EQ(Json::parse(one.out)["runs"].size(), 1U);
    EXPECT_TRUE(one.warns(R"(left out: "runs/a/cooldown", "runs/a/more/previous_best".)")) << one;
    EXPECT_FALSE(succeed("report --json runs/a runs/a/cooldown runs/a/more").warns("note:"));
}

TEST_F(Watching, StepsThatOnlyOneLogHasAreKept) {
    train("run");
    const std::string metrics = contents("run/metrics.jsonl");
    put("run/metrics.jsonl", metrics.substr(0, metrics.find('\n', metrics.size() / 3) + 1));
    EXPECT_EQ(read_run_history(at("run")).curves.at("loss").size(), 30U);
}

TEST_F(Watching, AnotherProgramsLogHidesNoRuns) {
    train("project/a", "-x 2");
    put("project/main.log", "This is pdfTeX\n");
    EXPECT_TRUE(succeed("report project --json").says("project/a"));
}

TEST_F(Watching, TheNullsThatPandasAddsAreNoValues) {
    put("m.jsonl", R"({"step":1,"loss":null,"val_loss":2.5}
{"step":2,"loss":3,"val_loss":null})");
    EXPECT_EQ(read_run_history(at("m.jsonl")).curves,
              (std::map<std::string, Curve>{{"loss", {{2, 3}}}, {"val_loss", {{1, 2.5}}}}));
}

TEST_F(Watching, ADanglingLinkToARunIsNamed) {
    train("sweep/a", "-x 2");
    fs::create_symlink("gone", at("sweep/b"));
    for (const char* command : {"report sweep --json", "inspect sweep"})
        EXPECT_TRUE(succeed(command).warns("sweep/b\" is a link to")) << command;
}

}  // namespace watching_test
}  // namespace llmc
