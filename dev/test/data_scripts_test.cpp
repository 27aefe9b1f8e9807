// The script that gets the benchmarks, against a Hub on loopback.
#include "dev/test/loopback_server.h"
#include "dev/test/tool_support.h"

namespace llmc {
namespace data_scripts_test {

class BenchmarksScript : public ToolTest {
protected:
    void SetUp() override {
        ToolTest::SetUp();
        if (shell("command -v curl").status != 0) GTEST_SKIP() << "curl is not installed";
    }

    Outcome get(const LoopbackServer& hub, const std::string& arguments) {
        return shell(fmt::format("no_proxy=127.0.0.1 HF_ENDPOINT={} DATA_DIR=data '{}' {}", hub.url(),
                                 fs::absolute("dev/data/benchmarks.sh").string(), arguments));
    }
};

TEST_F(BenchmarksScript, GetsEachFileOnceUnderANameThatEvalKnows) {
    const LoopbackServer hub([](const std::string& request, size_t) {
        const bool is_jsonl = request.find(".jsonl") != std::string::npos;
        return http_answer(200, is_jsonl ? "{\"text\": \"the last word\"}\n" : "PAR1PAR1");
    });
    EXPECT_EQ(get(hub, "lambada").status, 0);
    train("run");
    EXPECT_TRUE(succeed("eval -e run --choices data/benchmarks").says("lambada"));

    const Outcome all = get(hub, "--shots");
    EXPECT_EQ(all.status, 0) << all;
    EXPECT_EQ(hub.requests().size(), 16);
    EXPECT_EQ(names_in("data/benchmarks"), names_in("data/benchmark_shots"));
    EXPECT_TRUE(exists("data/benchmarks/arc_easy.parquet"));
}

TEST_F(BenchmarksScript, KeepsNoLoginPageAndKnowsItsNames) {
    const LoopbackServer hub({http_answer(200, "<html>Sign in</html>")});
    const Outcome page = get(hub, "piqa"), unknown = get(hub, "piqa pica");
    EXPECT_TRUE(page.status == 2 && page.warns("did not give the expected file")) << page;
    EXPECT_TRUE(names_in("data/benchmarks").empty());
    EXPECT_TRUE(unknown.status == 2 && unknown.warns("unknown benchmark 'pica'")) << unknown;
    EXPECT_EQ(hub.requests().size(), 1);
}

}  // namespace data_scripts_test
}  // namespace llmc
