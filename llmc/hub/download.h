// Downloads a file so that it is either whole and verified, or absent.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "llmc/core/byte_progress.h"
#include "llmc/core/notice.h"
#include "llmc/core/platform.h"
#include "llmc/core/sha256.h"
#include "llmc/core/work_lock.h"
#include "llmc/hub/http.h"

namespace llmc {

// The file cannot be had, as opposed to a fault of this machine such as a full disk.
class Unavailable : public Error {
public:
    // `not_found` is a 404 for the file itself, and `denied` any other refusal.
    enum class Reason : uint8_t { offline, unreachable, not_found, denied, broken };

    Unavailable(Reason reason, const std::string& message)
        : Error(reason == Reason::unreachable || reason == Reason::broken ? kExitFailure : kExitBadInput,
                message),
          reason_(reason) {}
    Reason reason() const { return reason_; }

private:
    Reason reason_;
};

struct DownloadOptions {
    bool offline = false;  // try no connection
    Notice notice = ignore_notice;
    std::function<void(std::chrono::milliseconds)> sleep = [](std::chrono::milliseconds time) {
        std::this_thread::sleep_for(time);
    };
};

struct RemoteFile {
    std::string url;
    std::string sha256;           // if it is known beforehand
    bool etag_is_sha256 = false;  // true of the Hub's large files, but not of every server's 64-digit ETag
    std::string token;            // sent only to the host of `url`
    std::function<void(const HttpResponse&)> on_response;  // sees each answer, redirects included
    // For a file without a hash: false if the bytes are another's answer, such as a proxy's.
    std::function<bool(std::string_view)> is_genuine;
};

// "https://host:port" of an address.
inline std::string origin_of(const std::string& url) {
    const size_t scheme = url.find("://");
    return url.substr(0, url.find_first_of("/?#", scheme == std::string::npos ? 0 : scheme + 3));
}

// Bytes collect in NAME.part. NAME.etag says which version they are of, so that a later run can resume.
class Download {
public:
    Download(RemoteFile remote, fs::path path, DownloadOptions options)
        : remote_(std::move(remote)),
          path_(std::move(path)),
          part_(path_.string() + ".part"),
          version_file_(path_.string() + ".etag"),
          options_(std::move(options)) {}

    void run() {
        constexpr std::chrono::milliseconds kFirstBackoff{500};
        constexpr int kAttempts = 5;
        constexpr int kUnansweredAttempts = 3;  // a firewall or proxy that drops connections will not stop
        if (!is_brief()) options_.notice(fmt::format("downloading {} to {}", shown_url(), path_.string()));
        int64_t furthest = part_size();
        for (int failures = 0;;) {
            const std::optional<TransientFailure> failure = attempt();
            if (!failure) break;
            failures = part_size() > furthest && fs::exists(version_file_) ? 1 : failures + 1;
            furthest = std::max(furthest, part_size());
            if (failures == kUnansweredAttempts && !answered_) {
                give_up(Reason::unreachable, failure->cause + ". Check the network");
            }
            if (failures == kAttempts) give_up(Reason::broken, failure->cause + ". Try again later");
            options_.notice(
                fmt::format("{}; trying again{}", failure->cause,
                            failure->wait.count() > 0 ? fmt::format(" in {} s", failure->wait.count()) : ""));
            options_.sleep(
                std::max<std::chrono::milliseconds>(kFirstBackoff * (1 << (failures - 1)), failure->wait));
        }
        const Descriptor file(::open(part_.c_str(), O_WRONLY | O_CLOEXEC));
        if (!platform::sync_to_disk(file.get()) || ::rename(part_.c_str(), path_.c_str()) != 0)
            report_write_failure();
        discard_part();
        sync_folder(path_.parent_path());
    }

private:
    using Reason = Unavailable::Reason;

    // A failure that another attempt may not meet.
    struct TransientFailure {
        std::string cause;
        std::chrono::seconds wait{0};
    };

    // The body of a response, on its way into NAME.part.
    struct Transfer {
        std::optional<TransientFailure> failure;
        std::ofstream file;
        std::optional<ByteProgress> progress;
        int64_t size = 0;
        int64_t total = 0;  // 0 if unknown
    };

    static bool has_file(const HttpResponse& response) {
        return response.status == 200 || response.status == 206;
    }

    std::optional<TransientFailure> attempt() {
        constexpr int kMaxRedirects = 10;
        std::string url = remote_.url;
        std::string sha256 = remote_.sha256;
        for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
            check_scheme(url);
            Transfer transfer;
            size_t other_bytes = 0;  // of a redirect or an error page
            const HttpResponse response =
                HttpRequest(url, headers_for(url)).get([&](const HttpResponse& head, std::string_view bytes) {
                    return has_file(head) ? receive(transfer, head, bytes)
                                          : (other_bytes += bytes.size()) < kMiB;
                });
            if (response.status == 0) return explain_no_answer(response);
            answered_ = true;
            if (remote_.on_response) remote_.on_response(response);
            // The Hub names the hash as it redirects; the storage behind it has ETags of another kind.
            if (sha256.empty()) sha256 = hash_in(response.header("x-linked-etag"));
            if (has_file(response)) {
                if (transfer.progress && transfer.total == 0) transfer.total = length_by_head(url, response);
                if (std::optional<TransientFailure> failure = check_length(transfer, response))
                    return failure;
                return verify(sha256.empty() ? hash_in(response.header("etag")) : sha256);
            }
            if (response.redirect_url.empty()) return explain_status(response, url);
            if (url.starts_with("https:") && !response.redirect_url.starts_with("https:"))
                give_up(Reason::broken, "the server redirects from HTTPS to plain HTTP. Check the address");
            url = response.redirect_url;
        }
        give_up(Reason::broken, "the server redirects in a circle. Check the address");
    }

    // libcurl would also speak file:, ftp: and others.
    void check_scheme(const std::string& url) const {
        const std::string start = lower_case(url.substr(0, url.find('/') + 1));
        if (start.ends_with(":/") && start != "http:/" && start != "https:/")
            give_up(Reason::unreachable, "only http and https are supported. Check the address");
    }

    std::vector<std::string> authorization_for(const std::string& url) const {
        if (remote_.token.empty() || origin_of(url) != origin_of(remote_.url)) return {};
        return {authorization_header(remote_.token)};
    }

    std::vector<std::string> headers_for(const std::string& url) const {
        std::vector<std::string> headers = authorization_for(url);
        if (part_size() > 0 && fs::exists(version_file_))
            headers.push_back(fmt::format("Range: bytes={}-", part_size()));
        return headers;
    }

    std::string hash_in(std::string etag) const {
        std::erase(etag, '"');
        const bool hex = etag.size() == 64 && etag.find_first_not_of("0123456789abcdef") == std::string::npos;
        return remote_.etag_is_sha256 && hex ? etag : "";
    }

    TransientFailure explain_no_answer(const HttpResponse& response) const {
        if (response.unreachable && !answered_)
            give_up(Reason::unreachable, response.error + ". Check the network");
        return {response.error.empty() ? "the server did not answer" : response.error};
    }

    // The Hub's `RateLimit: "resolvers";r=0;t=20` says that no request is left for 20 seconds.
    static int64_t seconds_to_wait(const HttpResponse& response) {
        std::string limit = response.header("ratelimit");
        std::erase(limit, ' ');
        const size_t reset = limit.find(";r=0;t=");
        if (response.status == 429 && reset != std::string::npos)
            return std::min<int64_t>(number_in(limit.substr(reset + 7)), INT32_MAX) + 1;
        return number_in(response.header("retry-after"));
    }

    TransientFailure explain_status(const HttpResponse& response, const std::string& url) const {
        constexpr int64_t kLongestWait = 600;  // the Hub's rate limits last five minutes
        const int status = response.status;
        std::string message = response.header("x-error-message").substr(0, 500);
        std::erase_if(message, [](unsigned char letter) { return letter < ' ' || letter == 0x7F; });
        const std::string cause =
            fmt::format("the server answered {}{}", status, message.empty() ? "" : " (" + message + ")");
        if (status == 416) discard_part();  // the file has become shorter than what we hold
        if (status == 408 || status == 416 || status == 429 || status >= 500) {
            const int64_t wait = std::max<int64_t>(seconds_to_wait(response), 0);
            if (wait > kLongestWait)
                give_up(Reason::broken, fmt::format("{}. Try again in {} s", cause, wait));
            return {cause, std::chrono::seconds(wait)};
        }
        // A mirror may redirect to the Hub itself, whose refusals have a code.
        if (status == 403 && origin_of(url) != origin_of(remote_.url) &&
            !response.headers.contains("x-error-code")) {
            give_up(Reason::denied, fmt::format("it redirects to {}, where {}. Check whether a firewall "
                                                "blocks that host, or try again later",
                                                origin_of(url), cause));
        }
        if (status == 401 || status == 403) {
            give_up(Reason::denied, cause +
                                        ". Check the name; a private or gated model needs access, and `hf "
                                        "auth login` or a valid HF_TOKEN");
        }
        if (status != 404) give_up(Reason::denied, cause + ". Check the name, or try again later");
        const std::string code = response.header("x-error-code");
        if (code == "RevisionNotFound") give_up(Reason::denied, cause + ". Check the revision");
        give_up(code == "RepoNotFound" ? Reason::denied : Reason::not_found, cause + ". Check the name");
    }

    static std::string version_of(const HttpResponse& response) {
        return response.header(response.headers.contains("etag") ? "etag" : "last-modified");
    }

    // False if the response does not continue the bytes that we hold.
    bool begin(Transfer& transfer, const HttpResponse& response) const {
        const std::string version = version_of(response);
        transfer.total = number_in(response.header("content-length"));
        if (response.status == 206) {
            const std::string range = response.header("content-range");  // "bytes FIRST-LAST/TOTAL"
            transfer.size = part_size();
            transfer.total = number_in(range.substr(range.find('/') + 1));
            if (!range.starts_with(fmt::format("bytes {}-", transfer.size)) || !fs::exists(version_file_) ||
                version != read_file(version_file_)) {
                discard_part();
                transfer.failure = {"the file changed on the server"};
                return false;
            }
        } else {
            discard_part();
            if (!version.empty()) write_file(version_file_, version);
        }
        // Not earlier, since many files that a model may have are asked for in vain.
        if (is_brief()) options_.notice("downloading " + path_.filename().string());
        transfer.file.open(part_, std::ios::binary | std::ios::app);
        transfer.progress.emplace(path_.filename().string(), transfer.total, transfer.size);
        return true;
    }

    bool receive(Transfer& transfer, const HttpResponse& response, std::string_view bytes) const {
        if (!transfer.progress && !begin(transfer, response)) return false;
        if (!transfer.file.write(bytes.data(), std::ssize(bytes)).flush()) report_write_failure();
        transfer.progress->show(transfer.size += std::ssize(bytes));
        return true;
    }

    // A body with neither a length nor chunks ends when the connection does, whole or not. 0 if unknown.
    int64_t length_by_head(const std::string& url, const HttpResponse& response) const {
        if (response.headers.contains("transfer-encoding")) return 0;
        const HttpResponse head = HttpRequest(url, authorization_for(url)).head();
        return head.status == 200 ? number_in(head.header("content-length")) : 0;
    }

    std::optional<TransientFailure> check_length(Transfer& transfer, const HttpResponse& response) const {
        if (transfer.failure || (!transfer.progress && !begin(transfer, response))) return transfer.failure;
        const int64_t size = transfer.size, total = transfer.total;
        // A proxy's empty answer has no ETag, and no JSON is empty.
        const bool may_be_empty = response.header("content-length") == "0" && !version_of(response).empty() &&
                                  path_.extension() != ".json";
        if (response.error.empty() && (size > 0 || may_be_empty) && (total == 0 || size == total))
            return std::nullopt;
        if (version_of(response).empty() || size == 0) discard_part();
        return TransientFailure{fmt::format("the download was cut short at {}{} bytes", size,
                                            total > 0 ? fmt::format(" of {}", total) : "")};
    }

    std::optional<TransientFailure> verify(const std::string& sha256) {
        const MappedFile file(part_);
        const std::string start =
            lower_case(std::string(trimmed(without_prefix(file.bytes().substr(0, 1024), kByteOrderMark))));
        if (start.starts_with('<') &&
            (start.starts_with("<!doctype html") || start.find("<html") != std::string::npos)) {
            discard_part();
            give_up(Reason::broken, "the server sent a web page. Log in to the network, or check its proxy");
        }
        if (sha256.empty() && remote_.is_genuine && !remote_.is_genuine(file.bytes())) {
            discard_part();
            give_up(Reason::broken,
                    "the answer is not the Hub's file. Log in to the network, or check its proxy and "
                    "HF_ENDPOINT");
        }
        if (sha256.empty() || sha256_hex(file.bytes()) == sha256) return std::nullopt;
        discard_part();
        if (std::exchange(was_damaged_, true)) {
            give_up(Reason::broken, "twice its SHA-256 was not " + sha256 + ". Try again later");
        }
        return TransientFailure{"the download has the wrong SHA-256"};
    }

    static int64_t number_in(const std::string& text) { return std::strtoll(text.c_str(), nullptr, 10); }

    int64_t part_size() const {
        std::error_code error;
        const uintmax_t size = fs::file_size(part_, error);
        return error ? 0 : static_cast<int64_t>(size);
    }

    void discard_part() const {
        ::unlink(part_.c_str());
        ::unlink(version_file_.c_str());
    }

    // Without a password or a signed query.
    std::string shown_url() const {
        std::string url = remote_.url.substr(0, remote_.url.find('?'));
        const size_t at = origin_of(url).rfind('@');
        const size_t host = url.find("://") == std::string::npos ? 0 : url.find("://") + 3;
        return at == std::string::npos ? url : url.erase(host, at + 1 - host);
    }

    [[noreturn]] void give_up(Reason reason, const std::string& cause) const {
        throw Unavailable(reason, fmt::format("cannot download {}: {}.", shown_url(), cause));
    }

    [[noreturn]] void report_write_failure() const {
        fail("cannot write {}: {}. Free some space, or set LLMC_CACHE to another folder.", part_,
             last_os_error());
    }

    RemoteFile remote_;
    fs::path path_;
    fs::path part_;
    fs::path version_file_;
    DownloadOptions options_;
    bool answered_ = false;  // so the network is there, and waiting can help
    bool was_damaged_ = false;
};

// Does nothing if `path` exists. Of several processes, one downloads and the others wait for it.
inline void download(const RemoteFile& remote, const fs::path& path, const DownloadOptions& options = {}) {
    std::error_code ignored;
    if (fs::exists(path, ignored)) return;
    if (options.offline) {
        throw Unavailable(Unavailable::Reason::offline,
                          fmt::format("{} has not been downloaded, and --offline, HF_HUB_OFFLINE or "
                                      "TRANSFORMERS_OFFLINE is set. Run once without it.",
                                      path));
    }
    const WorkLock lock(path, options.notice);
    if (!fs::exists(path, ignored)) Download(remote, path, options).run();
}

}  // namespace llmc
