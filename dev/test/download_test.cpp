// Downloads and the Hub's cache, against servers on loopback.
#include <gtest/gtest.h>

#include <chrono>
#include <future>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "dev/test/data_support.h"
#include "dev/test/loopback_server.h"
#include "llmc/hub/default_data.h"

namespace llmc {
namespace download_test {

using Reason = Unavailable::Reason;
using Strings = std::vector<std::string>;

const std::string kCommit(40, 'a'), kLaterCommit(40, 'b');

std::string at_commit(const std::string& commit) { return "X-Repo-Commit: " + commit + "\r\n"; }
bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }
std::string etag(const std::string& value) { return "ETag: \"" + value + "\"\r\n"; }
std::string redirect(const std::string& to, const std::string& fields = "") {
    return http_answer(302, "moved", "Location: " + to + "\r\n" + fields);
}

// Promises all of `body`, and sends `sent` bytes of it.
std::string cut_short(const std::string& body, size_t sent, const std::string& fields) {
    const std::string whole = http_answer(200, body, fields);
    return whole.substr(0, whole.size() - body.size() + sent);
}

std::string rest_of(const std::string& body, size_t first, const std::string& fields) {
    return http_answer(
        206, body.substr(first),
        fmt::format("{}Content-Range: bytes {}-{}/{}\r\n", fields, first, body.size() - 1, body.size()));
}

class Hub : public DataTest {
protected:
    void SetUp() override {
        DataTest::SetUp();
        use_hub_at("");
    }

    LoopbackServer& serve(const Strings& answers) {
        set_variable("HF_ENDPOINT", server_.emplace(answers).url() + "/");
        return *server_;
    }

    static std::string get(bool offline = false) {
        return read_file(
            hub_file("me/model", "w.bin", {.offline = offline, .sleep = [](std::chrono::milliseconds) {}}));
    }

    std::optional<Reason> failure(bool offline = false) const {
        try {
            get(offline);
            return std::nullopt;
        } catch (const Unavailable& error) {
            EXPECT_FALSE(fs::exists(at("cache/hub/me/model/w.bin")));
            EXPECT_FALSE(has(error.what(), "secret"));
            return error.reason();
        }
    }

private:
    std::optional<LoopbackServer> server_;
};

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

TEST_F(Hub, AllFilesComeFromTheCommitOfTheFirst) {
    const LoopbackServer server([](const std::string& request, size_t index) {
        const std::string commit = index == 0 || has(request, kCommit) ? kCommit : kLaterCommit;
        return http_answer(200, commit, at_commit(commit));
    });
    set_variable("HF_ENDPOINT", server.url());
    EXPECT_EQ(read_file(hub_file("me/model", "a")), kCommit);
    put("hf/hub/models--me--model/refs/main", kLaterCommit);
    put("hf/hub/models--me--model/snapshots/" + kLaterCommit + "/b", kLaterCommit);
    EXPECT_EQ(read_file(hub_file("me/model", "b")), kCommit);
    EXPECT_EQ(read_file(hub_file("me/model@refs/pr/1", "a")), kLaterCommit);
    EXPECT_TRUE(server.requests().back().starts_with("GET /me/model/resolve/refs%2Fpr%2F1/a "));
    EXPECT_EQ(read_file(hub_file("me/model@" + kLaterCommit, "b", {.offline = true})), kLaterCommit);
    EXPECT_EQ(read_file(hub_file("me/model@main", "a", {.offline = true})), kCommit);
    for (const char* name : {"me/model@", "me/model@../x"})
        EXPECT_TRUE(is_refused([&] { hub_file(name, "a"); }, {"@REVISION"}));
}

TEST_F(Hub, AnotherCommitInTheirCacheGetsANotice) {
    const auto notices = [](const std::string& name) {
        std::string lines;
        find_hub_tokenizer(name,
                           {.offline = true, .notice = [&](const std::string& line) { lines += line; }});
        return lines;
    };
    put("cache/hub/me/model/.commit", kCommit);
    for (const std::string name :
         {kTokenizerName, kHfTokenizerConfigName, kHfGenerationName, kChatTemplateName})
        put("cache/hub/me/model/." + name + ".absent", kCommit);
    put("hf/hub/models--me--model/refs/main", kCommit);
    EXPECT_EQ(notices("me/model"), "");
    put("hf/hub/models--me--model/refs/main", kLaterCommit);
    EXPECT_TRUE(mentions(notices("me/model"), {kCommit, "hf:me/model@" + kLaterCommit}));
    EXPECT_EQ(notices("me/model@" + kCommit), "");  // as a resumed run names its base
}

TEST_F(Hub, AMirrorMayNameTheCommitOnlyToHead) {
    LoopbackServer& server = serve({http_answer(200, "data")});
    server.set_head_answer(http_answer(200, "", at_commit(kCommit)));
    for (const char* name : {"a", "b"}) hub_file("me/model", name);
    EXPECT_TRUE(server.requests().at(1).starts_with("GET /me/model/resolve/" + kCommit + "/b "));
}

TEST_F(Hub, OnlyA404IsRememberedAndOnlyForItsCommit) {
    const LoopbackServer& server = serve({http_answer(400), http_answer(404, "", at_commit(kCommit)),
                                          http_answer(200, "new", at_commit(kLaterCommit))});
    EXPECT_THROW(hub_file_if_any("me/model", "a"), Unavailable);
    for (int i = 0; i < 2; ++i) EXPECT_FALSE(hub_file_if_any("me/model", "a"));
    EXPECT_EQ(server.requests().size(), 2U);
    put("cache/hub/me/model/.commit", kLaterCommit);
    EXPECT_TRUE(hub_file_if_any("me/model", "a"));
}

TEST_F(Hub, A404WithoutTheHubsHeadersCountsOnlyWhileThereIsNoAnswer) {
    const std::string file = http_answer(200, "data", at_commit(kCommit));
    LoopbackServer& server = serve({file, http_answer(404), file, redirect("/store", at_commit(kCommit)),
                                    http_answer(404), file, http_answer(404)});
    get();
    for (const char* name : {"behind_a_proxy", "behind_a_redirect"}) {
        EXPECT_FALSE(hub_file_if_any("me/model", name));
        EXPECT_TRUE(hub_file_if_any("me/model", name));
    }
    EXPECT_FALSE(hub_file_if_any("me/model", "absent"));
    server.stop();
    EXPECT_FALSE(hub_file_if_any("me/model", "absent"));
    EXPECT_THROW(hub_file_if_any("me/model", "never_asked_for"), Unavailable);
}

TEST_F(Hub, AFolderIsAbsentOnceTheHubItselfSaysSo) {
    const LoopbackServer& server = serve({http_answer(200, "data", at_commit(kCommit)), http_answer(404),
                                          http_answer(404, "", "X-Error-Code: EntryNotFound\r\n")});
    get();
    for (int i = 0; i < 3; ++i) EXPECT_FALSE(hub_file_if_any("me/model", "more/"));
    EXPECT_EQ(server.requests().size(), 3U);
}

TEST_F(Hub, ACacheWithoutACommitStillNeedsNoNetwork) {
    const LoopbackServer& server = serve({http_answer(500)});
    put("cache/hub/me/model/w.bin", "ours");
    put("cache/hub/me/model/.a.absent", "\n");
    EXPECT_EQ(get(), "ours");
    EXPECT_FALSE(hub_file_if_any("me/model", "a"));
    EXPECT_FALSE(hub_file_if_any("me/model", "folder/"));
    EXPECT_EQ(server.requests(), Strings{});
}

TEST_F(Hub, AGatedModelInTheirCacheNeedsNoToken) {
    const LoopbackServer& server = serve({http_answer(401)});
    put("hf/hub/models--me--model/refs/main", kCommit);
    put("hf/hub/models--me--model/snapshots/" + kCommit + "/config.json", "{}");
    put("hf/hub/models--me--model/.no_exist/" + kCommit + "/a", "");
    EXPECT_FALSE(hub_file_if_any("me/model", "a"));
    EXPECT_EQ(server.requests(), Strings{});
    std::string notice;
    EXPECT_FALSE(
        hub_file_if_any("me/model", "b", {.notice = [&](const std::string& line) { notice = line; }}));
    EXPECT_TRUE(mentions(notice, {"only the cached files", "401", kCommit}));
}

TEST_F(Hub, ABrokenDownloadPointsToTheirCache) {
    serve({http_answer(200, "<!DOCTYPE html><p>Log in")});
    put("hf/hub/models--me--model/refs/main", kCommit);
    put("hf/hub/models--me--model/snapshots/" + kCommit + "/config.json", "{}");
    try {
        hub_file_if_any("me/model", "b.json");
        ADD_FAILURE();
    } catch (const Unavailable& error) {
        EXPECT_TRUE(mentions(error.what(), {"a web page", "give --offline"}));
    }
    EXPECT_FALSE(hub_file_if_any("me/model", "b.json", {.offline = true}));
}

TEST_F(Hub, AFolderIsListedUnlessTheirCacheHasTheMainTemplate) {
    const LoopbackServer& server = serve({http_answer(200, R"([{"type": "file", "path": "more/a.jinja"}])"),
                                          http_answer(200, "A", at_commit(kCommit))});
    for (const auto& [model, file] :
         {std::pair("whole", "chat_template.jinja"), {"part", "tokenizer_config.json"}}) {
        put(fmt::format("hf/hub/models--me--{}/refs/main", model), kCommit);
        put(fmt::format("hf/hub/models--me--{}/snapshots/{}/{}", model, kCommit, file), "{}");
    }
    EXPECT_FALSE(hub_file_if_any("me/whole", "more/"));
    EXPECT_EQ(server.requests(), Strings{});
    EXPECT_EQ(read_file(hub_file_if_any("me/part", "more/").value() / "a.jinja"), "A");
}

TEST_F(Hub, AFolderIsListedOnce) {
    LoopbackServer& server = serve({http_answer(200, "{}", at_commit(kCommit)),
                                    http_answer(200, R"([{"type": "file", "path": "more/a.jinja"}])"),
                                    http_answer(200, "A", at_commit(kCommit))});
    hub_file("me/model", "config.json");
    for (int i = 0; i < 2; ++i)
        EXPECT_EQ(read_file(hub_file_if_any("me/model", "more/").value() / "a.jinja"), "A");
    ASSERT_EQ(server.requests().size(), 3U);
    EXPECT_TRUE(server.requests()[1].starts_with("GET /api/models/me/model/tree/" + kCommit + "/more "));
}

TEST_F(Hub, StrayFilesAmongTheTemplatesAreLeftOut) {
    Json listing;
    for (const std::string name : {".gitkeep", "README.md", "tool use.jinja", "../../up.jinja", "a.jinja"})
        listing.push_back({{"type", "file"}, {"path", "more/" + name}});
    LoopbackServer& server =
        serve({http_answer(200, "{}", at_commit(kCommit)), http_answer(200, listing.dump()),
               http_answer(200, "A", at_commit(kCommit))});
    hub_file("me/model", "config.json");
    std::string notices;
    const HubOptions options{.notice = [&](const std::string& line) { notices += line; }};
    EXPECT_EQ(read_file(hub_file_if_any("me/model", "more/", options).value() / "a.jinja"), "A");
    EXPECT_EQ(server.requests().size(), 3U);
    EXPECT_TRUE(mentions(notices, {"tool use.jinja", "up.jinja", "left out"}));
    EXPECT_EQ(notices.find(".gitkeep"), std::string::npos);
}

TEST_F(Hub, ACachedFolderIsFoundUnderEveryNameOfItsCommit) {
    const std::string pinned = "me/model@" + kCommit;
    put("cache/hub/me/model/.commit", kCommit);
    put("cache/hub/me/model/.more.json",
        R"([{"type": "file", "path": "more/a.jinja"}, {"type": "file", "path": "more/b.jinja"}])");
    put("cache/hub/me/model/more/a.jinja", "A");
    put("cache/hub/" + pinned + "/more/b.jinja", "B");
    std::string notice;
    const HubOptions options{.offline = true, .notice = [&](const std::string& line) { notice = line; }};
    const auto texts = [&] {
        const fs::path folder = hub_file_if_any(pinned, "more/", options).value();
        return read_file(folder / "a.jinja") + read_file(folder / "b.jinja");
    };
    EXPECT_EQ(texts(), "AB");
    EXPECT_EQ(notice, "");
    fs::remove(at("cache/hub/me/model/.more.json"));
    EXPECT_EQ(texts(), "AB");
    EXPECT_TRUE(mentions(notice, {"more of me/model", "left out"}));
}

TEST_F(Hub, ANameWithoutItsPrefixIsCorrected) {
    for (const char* name : {"me/model", "https://huggingface.co/me/model/tree/main", "hf://me/model"})
        EXPECT_TRUE(is_refused([&] { named_tokenizer(name); }, {"write hf:me/model."})) << name;
    for (const char* name : {"./me/model", "me/model@a b"}) EXPECT_EQ(hub_name_hint(name), "");
}

TEST_F(Hub, NamesStayInsideTheCache) {
    const LoopbackServer& server = serve({http_answer(200, "data")});
    for (const char* name : {"../x", "a/../../x", "/x", "", "a b", "x?y"}) {
        EXPECT_TRUE(is_refused([&] { hub_file("me/model", name); }, {"plain name"}));
        EXPECT_TRUE(is_refused([&] { hub_file(name, "x"); }, {"OWNER/NAME"}));
    }
    EXPECT_EQ(server.requests(), Strings{});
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
