// A Hub on loopback, for the tests of downloads and of their cache.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "dev/test/data_support.h"
#include "dev/test/loopback_server.h"
#include "llmc/hub/default_data.h"

namespace llmc::hub_support {

using Reason = Unavailable::Reason;
using Strings = std::vector<std::string>;

inline const std::string kCommit(40, 'a'), kLaterCommit(40, 'b');

inline std::string at_commit(const std::string& commit) { return "X-Repo-Commit: " + commit + "\r\n"; }
inline bool has(const std::string& text, const std::string& part) {
    return text.find(part) != std::string::npos;
}
inline std::string etag(const std::string& value) { return "ETag: \"" + value + "\"\r\n"; }
inline std::string redirect(const std::string& to, const std::string& fields = "") {
    return http_answer(302, "moved", "Location: " + to + "\r\n" + fields);
}

// Promises all of `body`, and sends `sent` bytes of it.
inline std::string cut_short(const std::string& body, size_t sent, const std::string& fields) {
    const std::string whole = http_answer(200, body, fields);
    return whole.substr(0, whole.size() - body.size() + sent);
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

}  // namespace llmc::hub_support
