// Which commit of a model is used, and what our cache and Hugging Face's remember of it.
#include "dev/test/hub_support.h"

namespace llmc::hub_cache_test {

using namespace hub_support;
using HubCache = Hub;

TEST_F(HubCache, AllFilesComeFromTheCommitOfTheFirst) {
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
    hub_file("me/model@lr=3e-4,b=8", "a");
    EXPECT_TRUE(server.requests().back().starts_with("GET /me/model/resolve/lr=3e-4,b=8/a "));
    for (const char* name : {"me/model@", "me/model@../x"})
        EXPECT_TRUE(is_refused([&] { hub_file(name, "a"); }, {"@REVISION"}));
}

TEST_F(HubCache, AnotherCommitInTheirCacheGetsANotice) {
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

TEST_F(HubCache, AMirrorMayNameTheCommitOnlyToHead) {
    LoopbackServer& server = serve({http_answer(200, "data")});
    server.set_head_answer(http_answer(200, "", at_commit(kCommit)));
    for (const char* name : {"a", "b"}) hub_file("me/model", name);
    EXPECT_TRUE(server.requests().at(1).starts_with("GET /me/model/resolve/" + kCommit + "/b "));
}

TEST_F(HubCache, OnlyA404IsRememberedAndOnlyForItsCommit) {
    const LoopbackServer& server = serve({http_answer(400), http_answer(404, "", at_commit(kCommit)),
                                          http_answer(200, "new", at_commit(kLaterCommit))});
    EXPECT_THROW(hub_file_if_any("me/model", "a"), Unavailable);
    for (int i = 0; i < 2; ++i) EXPECT_FALSE(hub_file_if_any("me/model", "a"));
    EXPECT_EQ(server.requests().size(), 2U);
    put("cache/hub/me/model/.commit", kLaterCommit);
    EXPECT_TRUE(hub_file_if_any("me/model", "a"));
}

TEST_F(HubCache, A404WithoutTheHubsHeadersCountsOnlyWhileThereIsNoAnswer) {
    const std::string file = http_answer(200, "data", at_commit(kCommit));
    LoopbackServer& server = serve({file, http_answer(404), file, redirect("/store", at_commit(kCommit)),
                                    http_answer(404), file, http_answer(404)});
    get();
    EXPECT_FALSE(hub_file_if_any("me/model", "behind_a_proxy"));
    EXPECT_TRUE(hub_file_if_any("me/model", "behind_a_proxy"));
    // The Hub has said that this one exists.
    EXPECT_THROW(hub_file_if_any("me/model", "behind_a_redirect"), Unavailable);
    EXPECT_TRUE(hub_file_if_any("me/model", "behind_a_redirect"));
    EXPECT_FALSE(hub_file_if_any("me/model", "absent"));
    server.stop();
    EXPECT_FALSE(hub_file_if_any("me/model", "absent"));
    EXPECT_THROW(hub_file_if_any("me/model", "never_asked_for"), Unavailable);
}

TEST_F(HubCache, AFolderIsAbsentOnceTheHubItselfSaysSo) {
    const LoopbackServer& server = serve({http_answer(200, "data", at_commit(kCommit)), http_answer(404),
                                          http_answer(404, "", "X-Error-Code: EntryNotFound\r\n")});
    get();
    for (int i = 0; i < 3; ++i) EXPECT_FALSE(hub_file_if_any("me/model", "more/"));
    EXPECT_EQ(server.requests().size(), 3U);
}

TEST_F(HubCache, ACacheWithoutACommitStillNeedsNoNetwork) {
    const LoopbackServer& server = serve({http_answer(500)});
    put("cache/hub/me/model/w.bin", "ours");
    put("cache/hub/me/model/.a.absent", "\n");
    EXPECT_EQ(get(), "ours");
    EXPECT_FALSE(hub_file_if_any("me/model", "a"));
    EXPECT_FALSE(hub_file_if_any("me/model", "folder/"));
    EXPECT_EQ(server.requests(), Strings{});
}

TEST_F(HubCache, AGatedModelInTheirCacheNeedsNoToken) {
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

TEST_F(HubCache, AnEmptyJsonFileIsNotCached) {
    const std::string fields = "X-Repo-Commit: " + kCommit + "\r\n" + etag("v1");
    serve({http_answer(200, "", fields), http_answer(200, "{}", fields)});
    EXPECT_EQ(read_file(hub_file("me/model", "a.json")), "{}");
}

TEST_F(HubCache, AStorageHostThatRefusesIsNamed) {
    const LoopbackServer storage([](const std::string&, size_t) { return http_answer(403); });
    serve({http_answer(302, "", "Location: " + storage.url() + "/w\r\n")});
    try {
        hub_file("me/model", "w.bin");
        ADD_FAILURE();
    } catch (const Unavailable& error) {
        EXPECT_TRUE(mentions(error.what(), {storage.url(), "403", "firewall"}));
    }
}

TEST_F(HubCache, ABrokenDownloadPointsToTheirCache) {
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

TEST_F(HubCache, AFolderIsListedUnlessTheirCacheHasTheMainTemplate) {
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

TEST_F(HubCache, AFolderIsListedOnce) {
    LoopbackServer& server = serve({http_answer(200, "{}", at_commit(kCommit)),
                                    http_answer(200, R"([{"type": "file", "path": "more/a.jinja"}])"),
                                    http_answer(200, "A", at_commit(kCommit))});
    hub_file("me/model", "config.json");
    for (int i = 0; i < 2; ++i)
        EXPECT_EQ(read_file(hub_file_if_any("me/model", "more/").value() / "a.jinja"), "A");
    ASSERT_EQ(server.requests().size(), 3U);
    EXPECT_TRUE(server.requests()[1].starts_with("GET /api/models/me/model/tree/" + kCommit + "/more "));
}

TEST_F(HubCache, StrayFilesAmongTheTemplatesAreLeftOut) {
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

TEST_F(HubCache, ACachedFolderIsFoundUnderEveryNameOfItsCommit) {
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

TEST_F(HubCache, ANameWithoutItsPrefixIsCorrected) {
    for (const char* name : {"me/model", "https://huggingface.co/me/model/tree/main", "hf://me/model"})
        EXPECT_TRUE(is_refused([&] { named_tokenizer(name); }, {"write hf:me/model."})) << name;
    for (const char* name : {"./me/model", "me/model@a b"}) EXPECT_EQ(hub_name_hint(name), "");
}

TEST_F(HubCache, NamesStayInsideTheCache) {
    const LoopbackServer& server = serve({http_answer(200, "data")});
    for (const char* name : {"../x", "a/../../x", "/x", "", "a b", "x?y"}) {
        EXPECT_TRUE(is_refused([&] { hub_file("me/model", name); }, {"plain name"}));
        EXPECT_TRUE(is_refused([&] { hub_file(name, "x"); }, {"OWNER/NAME"}));
    }
    EXPECT_EQ(server.requests(), Strings{});
}

}  // namespace llmc::hub_cache_test
