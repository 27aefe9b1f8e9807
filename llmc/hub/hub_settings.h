// huggingface_hub's environment variables and files, read by its rules.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <initializer_list>
#include <sstream>
#include <string>

#include "llmc/core/ascii.h"
#include "llmc/core/environment.h"

namespace llmc {

// The first of these variables that is set and not empty.
inline std::string first_variable(std::initializer_list<const char*> names) {
    for (const char* name : names) {
        if (std::string value = environment(name); !value.empty()) return value;
    }
    return {};
}

inline bool is_true_variable(std::initializer_list<const char*> names) {
    const std::string value = lower_case(first_variable(names));
    return value == "1" || value == "true" || value == "yes" || value == "on";
}

// As Python's expandvars: $NAME and ${NAME} stay as they are if the variable is not set.
inline std::string with_variables_expanded(std::string text) {
    constexpr const char* kWordLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    for (size_t at = 0; (at = text.find('$', at)) != std::string::npos;) {
        const size_t brace = text[at + 1] == '{' ? 1 : 0, first = at + 1 + brace;
        const size_t end = std::min(text.find_first_not_of(kWordLetters, first), text.size());
        const std::string value =
            brace == 0 || text[end] == '}' ? environment(text.substr(first, end - first).c_str()) : "";
        if (!value.empty()) text.replace(at, end + brace - at, value);
        at += std::max<size_t>(value.size(), 1);
    }
    return text;
}

// A leading ~ and variables are expanded, also where no shell has done so, as in a Dockerfile or a .env file.
inline fs::path path_variable(std::initializer_list<const char*> names, const fs::path& otherwise) {
    const std::string value = with_variables_expanded(first_variable(names));
    if (value == "~" || value.starts_with("~/")) return environment("HOME") + value.substr(1);
    return value.empty() ? otherwise : fs::path(value);
}

inline fs::path hugging_face_home() {
    return path_variable({"HF_HOME"}, user_cache_folder() / "huggingface");
}

inline fs::path hugging_face_cache() {
    return path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hugging_face_home() / "hub");
}

inline fs::path hub_token_path() { return path_variable({"HF_TOKEN_PATH"}, hugging_face_home() / "token"); }

inline bool hub_is_offline() { return is_true_variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}); }

inline std::string hub_endpoint() {
    std::string endpoint = environment("HF_ENDPOINT");
    endpoint.erase(endpoint.find_last_not_of('/') + 1);
    return endpoint.empty() ? "https://huggingface.co" : endpoint;
}

// A small file's text without surrounding spaces; empty if it cannot be read.
inline std::string read_trimmed(const fs::path& path) {
    return std::string(trimmed((std::ostringstream() << std::ifstream(path).rdbuf()).str()));
}

// From the environment, or else as `hf auth login` saved it. Empty if there is none.
inline std::string hub_token() {
    if (is_true_variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
    std::string token(trimmed(first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})));
    if (token.empty()) token = read_trimmed(hub_token_path());
    std::erase_if(token, [](char letter) { return letter == '\r' || letter == '\n'; });
    return token;
}

// A login through the browser expires. Only huggingface_hub renews it, since that rewrites its files.
inline bool is_expired_login(const std::string& token) {
    // An INI file.
    const std::string logins = read_trimmed(hub_token_path().parent_path() / "stored_tokens") + "\n";
    const size_t at = logins.find(fmt::format("\nhf_token = {}\n", token));
    if (at == std::string::npos) return false;
    const size_t first = logins.rfind("\n[", at) + 1;
    const std::string section = logins.substr(first, logins.find("\n[", at) - first);
    constexpr std::string_view kKey = "\nexpires_at = ";
    const size_t expiry = section.find(kKey);
    return expiry != std::string::npos &&
           std::strtoll(&section[expiry + kKey.size()], nullptr, 10) <= std::time(nullptr);
}

}  // namespace llmc
