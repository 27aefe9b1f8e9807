// One HTTP request through libcurl. Redirects and retries are the caller's.
#pragma once

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/core/ascii.h"
#include "llmc/core/environment.h"

namespace llmc {

struct HttpResponse {
    int status = 0;                              // 0 if no answer came
    std::map<std::string, std::string> headers;  // by lower-case name
    std::string redirect_url;                    // absolute
    std::string error;                           // why the transfer failed; empty if it did not
    bool unreachable = false;  // no such proxy or host, no connection, a timeout or a bad certificate

    std::string header(const std::string& name) const {
        return headers.contains(name) ? headers.at(name) : "";
    }
};

inline std::string authorization_header(const std::string& token) { return "Authorization: Bearer " + token; }

// How long a connected server may send nothing. huggingface_hub has a variable for each kind of request.
inline long seconds_of_silence() {
    const auto seconds = [](const char* name) { return std::strtol(environment(name).c_str(), nullptr, 10); };
    const long download = seconds("HF_HUB_DOWNLOAD_TIMEOUT");
    return std::min(std::max(download > 0 ? download : 30, seconds("HF_HUB_ETAG_TIMEOUT")), 600L);
}

// Proxies come from the usual variables, which libcurl reads by itself.
class HttpRequest {
public:
    // Gets each part of the body, after all headers have come. Returns whether to go on.
    using BodySink = std::function<bool(const HttpResponse&, std::string_view)>;

    HttpRequest(const std::string& url, const std::vector<std::string>& headers) {
        if (!handle_) fail("cannot start libcurl.");
        for (const std::string& header : headers)
            headers_.reset(::curl_slist_append(headers_.release(), header.c_str()));
        headers_.reset(::curl_slist_append(headers_.release(), "Accept-Encoding: identity"));
        set(CURLOPT_URL, url.c_str());
        set(CURLOPT_DEFAULT_PROTOCOL, "http");
        set(CURLOPT_HTTPHEADER, headers_.get());
        set(CURLOPT_USERAGENT, "llmcpp");
        set(CURLOPT_CONNECTTIMEOUT, 8L);
        set(CURLOPT_LOW_SPEED_LIMIT, 1L);                   // bytes a second,
        set(CURLOPT_LOW_SPEED_TIME, seconds_of_silence());  // for this many seconds
        set(CURLOPT_BUFFERSIZE, 512L << 10);
        set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
        set(CURLOPT_ERRORBUFFER, error_.data());
        set(CURLOPT_HEADERFUNCTION, &take_header);
        set(CURLOPT_HEADERDATA, this);
        set(CURLOPT_WRITEFUNCTION, &take_body);
        set(CURLOPT_WRITEDATA, this);
        set_certificate_authorities();
    }
    HttpRequest(const HttpRequest&) = delete;
    HttpRequest& operator=(const HttpRequest&) = delete;

    HttpResponse get(const BodySink& sink) {
        sink_ = &sink;
        const CURLcode code = ::curl_easy_perform(handle_.get());
        if (exception_) std::rethrow_exception(exception_);
        if (!has_all_headers_) response_ = {};
        if (code != CURLE_OK) response_.error = error_[0] != 0 ? error_.data() : ::curl_easy_strerror(code);
        constexpr std::array kUnreachable = {CURLE_UNSUPPORTED_PROTOCOL,     CURLE_URL_MALFORMAT,
                                             CURLE_COULDNT_RESOLVE_PROXY,    CURLE_COULDNT_RESOLVE_HOST,
                                             CURLE_COULDNT_CONNECT,          CURLE_OPERATION_TIMEDOUT,
                                             CURLE_PEER_FAILED_VERIFICATION, CURLE_SSL_CACERT_BADFILE};
        // A server that got the request may be a mirror that is filling its cache.
        const bool is_slow =
            code == CURLE_OPERATION_TIMEDOUT && response_.error.find("too slow") != std::string::npos;
        response_.unreachable = std::ranges::count(kUnreachable, code) > 0 && !is_slow;
        const char* target = nullptr;
        ::curl_easy_getinfo(handle_.get(), CURLINFO_REDIRECT_URL, &target);
        if (target != nullptr) response_.redirect_url = target;
        return response_;
    }

    HttpResponse head() {
        set(CURLOPT_NOBODY, 1L);
        return get([](const HttpResponse&, std::string_view) { return true; });
    }

private:
    static CURL* new_handle() {
        static const CURLcode started = ::curl_global_init(CURL_GLOBAL_DEFAULT);
        return started == CURLE_OK ? ::curl_easy_init() : nullptr;
    }

    template <class Value>
    void set(CURLoption option, Value value) {
        ::curl_easy_setopt(handle_.get(), option, value);
    }

    // The curl program reads these variables, but the library does not.
    void set_certificate_authorities() {
        const std::string bundle = environment("CURL_CA_BUNDLE");
        const std::string file = bundle.empty() ? environment("SSL_CERT_FILE") : bundle;
        const std::string folder = bundle.empty() ? environment("SSL_CERT_DIR") : "";
        for (const CURLoption option : {CURLOPT_CAINFO, CURLOPT_PROXY_CAINFO}) {
            if (!file.empty()) set(option, file.c_str());
        }
        for (const CURLoption option : {CURLOPT_CAPATH, CURLOPT_PROXY_CAPATH}) {
            if (!folder.empty()) set(option, folder.c_str());
        }
    }

    static size_t take_header(char* data, size_t /*size*/, size_t count, void* self) {
        auto& request = *static_cast<HttpRequest*>(self);
        HttpResponse& response = request.response_;
        const std::string_view line = trimmed({data, count});
        if (line.empty()) {
            long status = 0;
            ::curl_easy_getinfo(request.handle_.get(), CURLINFO_RESPONSE_CODE, &status);
            response.status = static_cast<int>(status);
            request.has_all_headers_ = status >= 200;
        } else if (line.starts_with("HTTP/")) {
            response = {};
        } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
            response.headers[lower_case(std::string(line.substr(0, colon)))] =
                trimmed(line.substr(colon + 1));
        }
        return count;
    }

    // Sizes, checksums and ranges are all those of the plain file.
    static void require_plain_body(const HttpResponse& response) {
        const std::string encoding = lower_case(response.header("content-encoding"));
        if (response.status / 100 != 2 || encoding.empty() || encoding == "identity") return;
        fail(
            "the server compresses its answers, though they were asked for plain. Turn that off in the "
            "mirror or proxy, or change HF_ENDPOINT.");
    }

    // An exception must not unwind through libcurl.
    static size_t take_body(char* data, size_t /*size*/, size_t count, void* self) {
        auto& request = *static_cast<HttpRequest*>(self);
        try {
            require_plain_body(request.response_);
            return (*request.sink_)(request.response_, {data, count}) ? count : 0;
        } catch (...) {
            request.exception_ = std::current_exception();
            return 0;
        }
    }

    std::array<char, CURL_ERROR_SIZE> error_{};
    HttpResponse response_;
    bool has_all_headers_ = false;
    const BodySink* sink_ = nullptr;
    std::exception_ptr exception_;
    std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, ::curl_slist_free_all};
    std::unique_ptr<CURL, void (*)(CURL*)> handle_{new_handle(), ::curl_easy_cleanup};
};

}  // namespace llmc
