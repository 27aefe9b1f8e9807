// Downloads, against servers on loopback.
#include <future>
#include <thread>

#include "dev/test/hub_support.h"

namespace llmc {
namespace download_test {

using namespace hub_support;

std::string rest_of(const std::string& body, size_t first, const std::string& fields) {
    return http_answer(
        206, body.substr(first),
        fmt::format("{}Content-Range: bytes {}-{}/{}\r\n", fields, first, body.size() - 1, body.size()));
}

TEST_F(Hub, DownloadsOnceAndLeavesOnlyTheFile) {
    const std::string body = std::string(300'000, '\0') + "\r\n\r\nend";
    const LoopbackServer& server = serve({http_answer(200, body, etag(sha256_hex(body)))});
    EXPECT_EQ(get(), body);
    EXPECT_EQ(get(true), body);
    ASSERT_EQ(server.requests().size(), 1U);
    EXPECT_TRUE(server.requests()[0].starts_with("GET /me/model/resolve/main/w.bin "));
    EXPECT_EQ(names_in("cache/hub/me/model"), Strings{"w.bin"});
}

TEST_F(Hub, ATerminalHearsOnlyOfFilesThatExist) {
    std::string notices;
    const HubOptions options{.notice = [&](const std::string& line) { notices += line; }};
    is_brief() = true;
    serve({http_answer(404), http_answer(200, "a", etag("v1"))});
    EXPECT_THROW(hub_file("me/model", "absent.bin", options), Unavailable);
    hub_file("me/model", "w.bin", options);
    is_brief() = false;
    EXPECT_EQ(notices, "downloading w.bin");
}

TEST_F(Hub, ACompressedAnswerIsNotCached) {
    const LoopbackServer& server =
        serve({http_answer(200, "packed", etag("v1") + "Content-Encoding: gzip\r\n"),
               http_answer(200, "plain", etag("v1"))});
    EXPECT_THROW(get(), Error);
    EXPECT_TRUE(mentions(server.requests().at(0), {"Accept-Encoding: identity"}));
    EXPECT_EQ(get(), "plain");
}

TEST_F(Hub, AFileMayBeEmpty) {
    serve({http_answer(200, "", etag("v1"))});
    EXPECT_EQ(get(), "");
}

TEST_F(Hub, RetriesAndResumes) {
    const LoopbackServer& server =
        serve({http_answer(500), "", http_answer(429, "", "Retry-After: 0\r\n"),
               cut_short("0123456789", 4, etag("v1")), rest_of("0123456789", 4, etag("v1"))});
    EXPECT_EQ(get(), "0123456789");
    EXPECT_TRUE(has(server.requests().back(), "Range: bytes=4-"));
}

TEST_F(Hub, ALaterRunResumes) {
    serve({cut_short("0123456789", 4, etag("v1")), http_answer(503)});
    EXPECT_EQ(failure(), Reason::broken);
    serve({rest_of("0123456789", 4, etag("v1"))});
    EXPECT_EQ(get(), "0123456789");
}

TEST_F(Hub, ABodyWithoutALengthIsCheckedByHead) {
    const std::string head = "HTTP/1.1 200 X\r\n\r\n";
    serve({head + "0123", head + "0123456789"})
        .set_head_answer("HTTP/1.1 200 X\r\nContent-Length: 10\r\n\r\n");
    EXPECT_EQ(get(), "0123456789");
    serve({head + "all"});  // It refuses HEAD.
    EXPECT_EQ(read_file(hub_file("me/model", "other")), "all");
}

TEST_F(Hub, NeverJoinsTwoVersions) {
    serve({cut_short("0123456789", 4, etag("v1")), rest_of("abcdefghij", 4, etag("v2")),
           cut_short("abcdefghij", 2, etag("v2")),
           http_answer(200, "abcdefghij", etag("v2"))});  // the last ignores the range
    EXPECT_EQ(get(), "abcdefghij");
}

TEST_F(Hub, AnExpiredLoginIsNamed) {
    put("hf/stored_tokens",
        "[old]\nexpires_at = 1000\nhf_token = one\n\n[key]\nhf_token = two\n\n"
        "[new]\nhf_token = three\nexpires_at = 99999999999\n\n[last]\nhf_token = four\nexpires_at = 1\n");
    for (const char* token : {"", "two", "three", "other"}) EXPECT_FALSE(is_expired_login(token)) << token;
    EXPECT_TRUE(is_expired_login("four"));
    put("hf/token", "one");
    serve({http_answer(401)});
    EXPECT_TRUE(is_refused([] { get(); }, {"login has expired", "401"}));
}

TEST_F(Hub, BadAnswersLeaveNothing) {
    struct Case {
        std::string answer;
        Reason reason;
        size_t requests;
    };
    set_variable("HF_TOKEN", "secret");
    for (const Case& bad :
         {Case{http_answer(404, "no"), Reason::not_found, 1}, Case{http_answer(401), Reason::denied, 1},
          Case{http_answer(429), Reason::broken, 5}, Case{"", Reason::unreachable, 3},
          Case{http_answer(200, "\n<!DOCTYPE html><p>Log in"), Reason::broken, 1},
          Case{http_answer(200, ""), Reason::broken, 5},
          Case{cut_short("0123456789", 4, ""), Reason::broken, 5},
          Case{http_answer(200, "wrong", etag(sha256_hex("right"))), Reason::broken, 2},
          Case{redirect("again"), Reason::broken, 11}}) {
        const LoopbackServer& server = serve({bad.answer});
        EXPECT_EQ(failure(), bad.reason) << bad.answer;
        EXPECT_EQ(server.requests().size(), bad.requests) << bad.answer;
        EXPECT_EQ(names_in("cache/hub/me/model"), Strings{});
    }
}

TEST_F(Hub, AProxysPlainRefusalIsNotKept) {
    serve({http_answer(200, "Access blocked by proxy")});
    for (const char* name :
         {"config.json", "model.safetensors", "chat_template.jinja", "merges.txt", "pytorch_model.bin"}) {
        EXPECT_THROW(hub_file_if_any("me/model", name), Unavailable) << name;
    }
    EXPECT_EQ(names_in("cache/hub/me/model"), Strings{});
}

TEST_F(Hub, AProxysRefusalInJsonIsNotKeptAsTheFirstFile) {
    serve({http_answer(200, R"({"error":{"code":"blocked"}})")});
    for (const char* name : {"config.json", "adapter_config.json", "tokenizer.json"})
        EXPECT_THROW(hub_file_if_any("me/model", name), Unavailable) << name;
    EXPECT_EQ(names_in("cache/hub/me/model"), Strings{});
}

TEST_F(Hub, AFileOfAKnownCommitHasToNameIt) {
    serve({http_answer(200, "{}", at_commit(kCommit)),
           http_answer(200, R"({"error":{"code":"blocked"}})", etag("v1"))});
    hub_file("me/model", "config.json");
    for (const char* name : {"chat_template.jinja", "tokenizer_config.json", "w.bin"})
        EXPECT_THROW(hub_file_if_any("me/model", name), Unavailable) << name;
    EXPECT_EQ(names_in("cache/hub/me/model"), (Strings{".commit", "config.json"}));

    // A mirror may redirect to the Hub, whose word holds whatever the file has in it.
    const LoopbackServer hub({http_answer(200, "no tags", at_commit(kCommit))});
    serve({redirect(hub.url() + "/file")});
    EXPECT_EQ(read_file(hub_file("me/model", "chat_template.jinja")), "no tags");
}

TEST_F(Hub, APlainMirrorNeedsNoHeaders) {
    for (const auto& [name, bytes] :
         std::vector<std::pair<std::string, std::string>>{{"config.json", "\n{\"model_type\": \"gpt2\"}"},
                                                          {"adapter_config.json", R"({"peft_type": "LORA"})"},
                                                          {"tokenizer.json", R"({"model": {"vocab": {}}})"},
                                                          {"generation_config.json", "{}"},
                                                          {"chat_template.jinja", "Chat:\n{{ messages }}"},
                                                          {"merges.txt", "a b\nab c\n"},
                                                          {"pytorch_model.bin", "PK\3\4"}}) {
        serve({http_answer(200, bytes)});
        EXPECT_EQ(read_file(hub_file("me/model", name)), bytes);
    }
}

TEST_F(Hub, TheTokenGoesOnlyToTheHub) {
    set_variable("HF_TOKEN", "secret\n");
    const LoopbackServer storage([&](const std::string&, size_t) {
        return http_answer(200, "data", etag(sha256_hex("a hash of another kind")));
    });
    const LoopbackServer& hub = serve({redirect("/moved"), redirect(storage.url() + "/blob?sign=1",
                                                                    "X-Linked-" + etag(sha256_hex("data")))});
    EXPECT_EQ(get(), "data");
    for (const std::string& request : hub.requests())
        EXPECT_TRUE(has(request, "Authorization: Bearer secret\r\n"));
    EXPECT_FALSE(has(storage.requests().at(0), "secret"));
}

TEST_F(Hub, OfflineTriesNoConnection) {
    const LoopbackServer& server = serve({http_answer(200, "data")});
    EXPECT_EQ(failure(true), Reason::offline);
    set_variable("TRANSFORMERS_OFFLINE", "1");
    EXPECT_EQ(failure(), Reason::offline);
    set_variable("TRANSFORMERS_OFFLINE", "0");
    set_variable("HF_HUB_OFFLINE", "1");
    EXPECT_EQ(failure(), Reason::offline);
    put("hf/hub/models--me--model/refs/main", kCommit);
    put("hf/hub/models--me--model/snapshots/" + kCommit + "/w.bin", "theirs");
    EXPECT_EQ(get(), "theirs");
    EXPECT_EQ(server.requests(), Strings{});
}

TEST_F(Hub, NoNetworkIsUnreachable) {
    serve({http_answer(200, "data")}).stop();
    EXPECT_EQ(failure(), Reason::unreachable);
    set_variable("HF_ENDPOINT", "file://" + at("local"));
    put("local/me/model/resolve/main/w.bin", "data");
    EXPECT_EQ(failure(), Reason::unreachable);
}

TEST_F(Hub, GoesThroughAProxy) {
    const LoopbackServer proxy({http_answer(200, "data")});
    const LoopbackServer& hub = serve({http_answer(500)});
    for (const char* name : {"no_proxy", "NO_PROXY"}) set_variable(name, "");
    set_variable("http_proxy", proxy.url());
    EXPECT_EQ(get(), "data");
    EXPECT_TRUE(proxy.requests().at(0).starts_with("GET " + hub.url() + "/me/model/"));
    EXPECT_EQ(hub.requests(), Strings{});
}

TEST_F(Hub, TwoAtOnceDownloadOnce) {
    const LoopbackServer server([](const std::string&, size_t) {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        return http_answer(200, "data");
    });
    set_variable("HF_ENDPOINT", server.url());
    std::future<std::string> other = std::async(std::launch::async, [] { return get(); });
    EXPECT_EQ(get(), "data");
    EXPECT_EQ(other.get(), "data");
    EXPECT_EQ(server.requests().size(), 1U);
}

TEST_F(Hub, TheTokenIsFoundAsHuggingFaceHubFindsIt) {
    const auto sent = [&](const std::string& name) {
        const LoopbackServer& server = serve({http_answer(200, "data")});
        hub_file("me/model", name);
        const std::string request = server.requests().at(0);
        const size_t at = request.find("Bearer ");
        return at == std::string::npos ? "" : request.substr(at + 7, request.find('\r', at) - at - 7);
    };
    EXPECT_EQ(sent("a"), "");
    put("hf/token", " saved\r\n");
    EXPECT_EQ(sent("b"), "saved");
    set_variable("HOME", at("home"));
    put("home/t", "moved");
    set_variable("HF_TOKEN_PATH", "~/t");
    EXPECT_EQ(sent("c"), "moved");
    put("home/$1x/t", "expanded");
    set_variable("HF_TOKEN_PATH", "${HOME}/$1x/t");
    EXPECT_EQ(sent("c2"), "expanded");
    set_variable("HF_TOKEN_PATH", "$HOME/t");
    EXPECT_EQ(sent("c3"), "moved");
    set_variable("HUGGING_FACE_HUB_TOKEN", "older");
    EXPECT_EQ(sent("d"), "older");
    set_variable("HF_TOKEN", "new\r\ner");
    EXPECT_EQ(sent("e"), "newer");
    set_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", "Yes");
    EXPECT_EQ(sent("f"), "");
}

TEST_F(Hub, ARefusalShowsTheHubsMessage) {
    serve({http_answer(403, "", "X-Error-Message: Your request is awaiting a review\r\n")});
    EXPECT_TRUE(is_refused([] { get(); }, {"403", "awaiting a review", "hf auth login"}));
    serve({http_answer(404, "", "X-Error-Code: RevisionNotFound\r\n")});
    EXPECT_TRUE(is_refused([] { hub_file_if_any("me/model@v9", "a"); }, {"v9", "revision"}));
}

TEST_F(Hub, WaitsAsLongAsARateLimitSays) {
    serve({http_answer(429, "", "RateLimit: \"resolvers\";r=0;t=20\r\n"),
           http_answer(503, "", "Retry-After: 90\r\n"),
           http_answer(429, "", "RateLimit: \"resolvers\";r=5;t=200\r\n"), http_answer(200, "data")});
    std::vector<int64_t> waits;
    hub_file("me/model", "a",
             {.sleep = [&](std::chrono::milliseconds time) { waits.push_back(time.count()); }});
    EXPECT_EQ(waits, (std::vector<int64_t>{21'000, 90'000, 2000}));
    const LoopbackServer& server = serve({http_answer(429, "", "Retry-After: 86400\r\n")});
    EXPECT_EQ(failure(), Reason::broken);
    EXPECT_EQ(server.requests().size(), 1U);
}

TEST_F(Hub, TinyShakespeareComesFromDiskOrFromItsAddress) {
    set_variable("LLMC_TINY_SHAKESPEARE_URL",
                 serve({http_answer(200, "To be", etag(sha256_hex("no hash")))}).url());
    const fs::path start = fs::current_path();
    fs::current_path(at(""));
    EXPECT_THROW(tiny_shakespeare_text({.offline = true}), Unavailable);
    EXPECT_EQ(read_file(tiny_shakespeare_text()), "To be");
    put("dev/data/tinyshakespeare/tiny_shakespeare.txt", "or not");
    EXPECT_EQ(read_file(tiny_shakespeare_text()), "or not");
    fs::current_path(start);
}

TEST_F(Hub, ASilentServerIsWorthAnotherTry) {
    for (const char* name : {"HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT"}) set_variable(name, "1");
    std::promise<void> given_up;
    const LoopbackServer hub([&](const std::string&, size_t) {
        given_up.get_future().wait();
        return http_answer(500);
    });
    const HttpResponse response = HttpRequest(hub.url(), {}).get([](auto&, auto) { return true; });
    given_up.set_value();
    EXPECT_TRUE(has(response.error, "the last 1 seconds") && !response.unreachable) << response.error;
}

}  // namespace download_test
}  // namespace llmc
