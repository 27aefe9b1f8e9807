// Files of models on the Hugging Face Hub, through a cache. All files of a model come from one commit.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/core/hf_names.h"
#include "llmc/core/json.h"
#include "llmc/hub/download.h"
#include "llmc/hub/file_signature.h"
#include "llmc/hub/hub_settings.h"

namespace llmc {

constexpr const char* kGpt2Repository = "openai-community/gpt2";

using HubOptions = DownloadOptions;

inline bool is_offline(const HubOptions& options) { return options.offline || hub_is_offline(); }

// Names come from users and from downloaded indexes, and become both paths and addresses.
inline bool is_safe_hub_name(std::string_view name) {
    const auto allowed = [](char c) {
        return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-' ||
               c == '+' || c == '=' || c == ',' || c == '_' || c == '.' || c == '/';
    };
    const std::string parts = fmt::format("/{}/", name);
    return std::ranges::all_of(name, allowed) && parts.find("//") == std::string::npos &&
           parts.find("/.") == std::string::npos;
}

// For a message that says that `name` is no file: a sentence, if it looks like a model's name or page.
inline std::string hub_name_hint(std::string_view name) {
    for (const char* start : {"hf:", "//", "https://", "huggingface.co/", "hf.co/"})
        name = without_prefix(name, start);
    if (name.ends_with('/')) name.remove_suffix(1);
    if (name.ends_with("/tree/main")) name.remove_suffix(10);
    const std::string_view repository = name.substr(0, name.find('@'));
    if (!is_safe_hub_name(repository) || std::ranges::count(repository, '/') != 1) return {};
    if (repository != name && !is_safe_hub_name(name.substr(repository.size() + 1))) return {};
    return fmt::format(" For the model on the Hub, write hf:{}.", name);
}

inline bool is_commit_hash(std::string_view text) {
    return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// One revision of a model. Its files are in hub/OWNER/NAME[@REVISION] of our cache, where `.commit` pins the
// commit of the first download, or in huggingface_hub's cache under that commit.
class HubModel {
public:
    // `name` is OWNER/NAME, or OWNER/NAME@REVISION with a branch, a tag or a commit.
    HubModel(const std::string& name, HubOptions options)
        : repository_(name.substr(0, name.find('@'))),
          revision_(repository_ == name ? "main" : name.substr(repository_.size() + 1)),
          options_(std::move(options)) {
        if (!is_safe_hub_name(repository_) || std::ranges::count(repository_, '/') > 1 ||
            !is_safe_hub_name(revision_)) {
            refuse(
                "\"{}\" is not the name of a model on the Hub. Write it as OWNER/NAME or "
                "OWNER/NAME@REVISION, in letters, digits and -_.+=, alone. For any other revision, give its "
                "commit.{}",
                name, hub_name_hint(name));
        }
        options_.offline = is_offline(options_);
        own_folder_ = folder_ = folder_of(revision_);
        commit_ = is_commit_hash(revision_) ? revision_ : read_trimmed(folder_ / kCommitName);
        if (is_commit_hash(revision_)) own_folder_ = folder_pinned_at(commit_).value_or(folder_);
        // A model that huggingface_hub has cached stays at that commit, and follows its updates.
        if (!is_commit_hash(commit_)) {
            commit_ = their_commit();
            if (!commit_.empty()) folder_ = folder_of(commit_);
        }
    }

    // OWNER/NAME@COMMIT, or as it was named while the commit is unknown.
    std::string pinned_name() const {
        const std::string& revision = commit_.empty() ? revision_ : commit_;
        return revision == "main" ? repository_ : repository_ + "@" + revision;
    }

    // For a message that a file is missing. A later push may have added it, which the pin hides.
    std::string pin_advice() const {
        if (commit_.empty() || is_commit_hash(revision_)) return {};
        return fmt::format(
            " The cache holds {} at commit {}. If it has changed since, {}.", repository_, commit_,
            folder_ == own_folder_ ? fmt::format("delete {}", own_folder_) : "update it with `hf download`");
    }

    // Our pin holds, though transformers would now load other files under this name.
    void note_other_commit() const {
        const std::string theirs = their_commit();
        if (theirs.empty() || theirs == commit_) return;
        options_.notice(fmt::format(
            "note: {0} stays at commit {1}, that of its first download, though Hugging Face's cache has {2}. "
            "For that one, write hf:{0}@{2}, or delete {3}.",
            repository_, commit_, theirs, own_folder_));
    }

    // Offline, a file that was never asked for looks like one that the model lacks.
    void note_unfetched_settings() const {
        if (!options_.offline || repository_ == kGpt2Repository || commit_.empty()) return;
        std::string names;
        for (const std::string name :
             {"tokenizer.json", "tokenizer_config.json", "generation_config.json", "chat_template.jinja"}) {
            if (!find_cached(name) && !is_known_absent(name)) names += (names.empty() ? "" : ", ") + name;
        }
        if (names.empty()) return;
        const std::optional<fs::path> settings = find_cached("tokenizer_config.json");
        const bool has_template =
            settings && MappedFile(*settings).bytes().find("\"chat_template\"") != std::string_view::npos;
        options_.notice(fmt::format(
            "note: offline, so {} is used as the cache has it, which is usually all that it needs. With the "
            "network, a run would also look for these optional files, which were never fetched: {}.{}",
            repository_, names, has_template ? " The model has a chat template without them." : ""));
    }

    bool is_known_absent(const std::string& name) const {
        const auto is_marked = [&](const fs::path& folder) {
            const fs::path marker = folder / marker_name(name);
            const std::string commit = read_trimmed(marker);
            return is_readable(marker) &&
                   (commit.empty() ? !is_readable(folder / kCommitName) : commit == commit_);
        };
        return is_marked(own_folder_) || is_marked(folder_) ||
               (!commit_.empty() && find_in_their_cache(fs::path(".no_exist") / commit_ / name)) ||
               is_missing_from_their_tree(name);
    }

    // Downloads it if need be. Throws Unavailable if it cannot be had.
    fs::path file(const std::string& name) {
        if (const std::optional<fs::path> path = find_cached(name)) return *path;
        const std::string url =
            fmt::format("{}/{}/resolve/{}/{}", hub_endpoint(), repository_, url_revision(), name);
        fetch(url, folder_ / name, !commit_.empty());
        return folder_ / name;
    }

    // For a file that a model may lack. The Hub's 404 is remembered, so that a cached model needs no network.
    // Offline, a file that is not in the cache may or may not exist, and counts as absent.
    std::optional<fs::path> file_if_any(const std::string& name) {
        if (std::optional<fs::path> path = find_cached(name)) return path;
        if (is_known_absent(name)) return std::nullopt;
        try {
            return file(name);
        } catch (const Unavailable& error) {
            if (error.reason() == Reason::not_found) {
                remember_absent(name);
            } else if (error.reason() != Reason::offline) {
                // `hf download` records no absent files. Like transformers, go on with what it fetched.
                // After a broken download, though, the file may well exist.
                if (!seemed_absent(name)) {
                    if (!find_in_snapshot("")) throw;
                    if (error.reason() == Reason::broken) {
                        throw Unavailable(
                            Reason::broken,
                            fmt::format("{} To use only the cached files, give --offline.", error.what()));
                    }
                }
                options_.notice(fmt::format("note: using only the cached files of {}, because {}",
                                            repository_, error.what()));
            }
            return std::nullopt;
        }
    }

    // The same for a folder and the chat templates directly in it.
    std::optional<fs::path> folder_if_any(const std::string& name) {
        // Whoever got the main template with transformers got such folders too.
        if (find_in_snapshot(kChatTemplateName)) return find_cached(name);
        if (commit_.empty() || is_known_absent(name)) return std::nullopt;
        const std::string listing_name = fmt::format(".{}.json", name);
        const fs::path listing = find_in_our_cache(listing_name).value_or(folder_ / listing_name);
        try {
            fetch(fmt::format("{}/api/models/{}/tree/{}/{}", hub_endpoint(), repository_, commit_, name),
                  listing, false);
        } catch (const Unavailable& error) {
            if (error.reason() == Reason::not_found) {
                remember_absent(name);
                return std::nullopt;
            }
            options_.notice(
                fmt::format("note: any {} of {} that are not in the cache are left out, because {}", name,
                            repository_, error.what()));
            return find_cached(name);
        }
        const Json entries = read_json_file(listing);
        std::vector<fs::path> files;
        for (const JsonView& entry : JsonView(entries, in_quotes(listing)).items()) {
            if (entry["type"].text() != "file") continue;
            const std::string path = entry["path"].text();
            if (!path.ends_with(".jinja")) continue;  // as in transformers
            if (is_safe_hub_name(path)) {
                files.push_back(file(path));
            } else {
                options_.notice(
                    fmt::format("note: the template {} of {} is left out, because its name is not a plain "
                                "one. To use it, download it and name it with --chat-template.",
                                fs::path(path), repository_));
            }
        }
        // A download that went on under another name of the commit has left them in two places.
        std::optional<fs::path> folder = find_cached(name);
        for (const fs::path& path : files) {
            if (folder && !is_readable(*folder / path.filename()))
                write_file(*folder / path.filename(), read_file(path));
        }
        return folder;
    }

private:
    using Reason = Unavailable::Reason;
    static constexpr const char* kCommitName = ".commit";
    static constexpr const char* kCommitHeader = "x-repo-commit";
    static constexpr const char* kUnconfirmed = " unconfirmed";

    static std::string with_slashes_as(std::string_view text, std::string_view replacement) {
        std::string result;
        for (const char& letter : text) result += letter == '/' ? replacement : std::string_view(&letter, 1);
        return result;
    }

    std::string url_revision() const { return with_slashes_as(commit_.empty() ? revision_ : commit_, "%2F"); }

    fs::path folder_of(const std::string& revision) const {
        return cache_folder() / "hub" /
               (revision == "main" ? repository_ : repository_ + "@" + with_slashes_as(revision, "%2F"));
    }

    // The folder of a branch or tag that was downloaded at `commit`, so that naming that downloads nothing.
    std::optional<fs::path> folder_pinned_at(const std::string& commit) const {
        const fs::path main = folder_of("main");
        if (read_trimmed(main / kCommitName) == commit) return main;
        std::error_code ignored;
        for (const fs::path& folder : fs::directory_iterator(main.parent_path(), ignored)) {
            if (folder.native().starts_with(main.native() + "@") &&
                read_trimmed(folder / kCommitName) == commit)
                return folder;
        }
        return std::nullopt;
    }

    static bool is_readable(const fs::path& path) { return ::access(path.c_str(), R_OK) == 0; }

    std::optional<fs::path> find_in_their_cache(const fs::path& inner) const {
        const std::string name = with_slashes_as(repository_, "--");
        // GPT-2 is also cached under its older name, which has no owner.
        for (const std::string_view spelling :
             {std::string_view(name), without_prefix(name, "openai-community--")}) {
            const fs::path path = hugging_face_cache() / fmt::format("models--{}", spelling) / inner;
            if (is_readable(path)) return path;
        }
        return std::nullopt;
    }

    // Empty if their cache does not know the branch or tag.
    std::string their_commit() const {
        const std::string commit =
            read_trimmed(find_in_their_cache(fs::path("refs") / revision_).value_or(""));
        return is_commit_hash(commit) ? commit : "";
    }

    std::optional<fs::path> find_in_snapshot(const std::string& name) const {
        return commit_.empty() ? std::nullopt : find_in_their_cache(fs::path("snapshots") / commit_ / name);
    }

    std::optional<fs::path> find_in_our_cache(const std::string& name) const {
        for (const fs::path& folder : {own_folder_, folder_}) {
            if (is_readable(folder / name)) return folder / name;
        }
        return std::nullopt;
    }

    std::optional<fs::path> find_cached(const std::string& name) const {
        if (!is_safe_hub_name(name))
            refuse("{} names the file \"{}\", which is not a plain name.", repository_, name);
        const std::optional<fs::path> ours = find_in_our_cache(name);
        return ours ? ours : find_in_snapshot(name);
    }

    // It holds the commit for which the Hub answered 404, or nothing if a mirror named none.
    static std::string marker_name(const std::string& name) { return fmt::format(".{}.absent", name); }

    // `hf download` keeps the list of a commit's files.
    bool is_missing_from_their_tree(const std::string& name) const {
        const std::optional<fs::path> path = find_in_their_cache(fs::path("trees") / (commit_ + ".json"));
        return path && is_recognized([&] {
                   const Json tree = read_json_file(*path);
                   const JsonView view(tree, in_quotes(*path));
                   return view["format_version"].count() == 1 &&
                          std::ranges::none_of(view["files"].members(), [&](const auto& file) {
                              return file.first == name || file.first.starts_with(name + "/");
                          });
               });
    }

    // A 404 without the Hub's headers may be a proxy's, so it counts only while no answer can be had.
    bool seemed_absent(const std::string& name) const {
        return read_trimmed(find_in_our_cache(marker_name(name)).value_or("")) == commit_ + kUnconfirmed;
    }

    // If this fails, the Hub is only asked again. A mirror that names no commit has no better 404 to give.
    void remember_absent(const std::string& name) const {
        std::ofstream(folder_ / marker_name(name))
            << commit_ << (hub_answered_last_ || commit_.empty() ? "" : kUnconfirmed) << '\n';
    }

    // huggingface_hub takes no file without X-Repo-Commit. Plain mirrors never send it, so `needs_commit` is
    // only for a file that is asked for by its commit.
    void fetch(const std::string& url, const fs::path& path, bool needs_commit) {
        const std::string token = hub_token();
        std::optional<std::string> commit;  // unset until the Hub has answered
        bool is_commit_gone = false;        // as after the repository's history was squashed
        const auto take_commit = [&](const HttpResponse& response) {
            is_commit_gone = response.header("x-error-code") == "RevisionNotFound";
            if (!commit || response.headers.contains(kCommitHeader)) commit = response.header(kCommitHeader);
            // A folder's listing names no commit.
            hub_answered_last_ = response.headers.contains(kCommitHeader) ||
                                 response.header("x-error-code") == "EntryNotFound";
        };
        const auto is_genuine = [&](std::string_view bytes) {
            return commit != "" ||
                   (fits_file_name(path, bytes) && (!needs_commit || !commit_by_head(url, token).empty()));
        };
        try {
            download({.url = url,
                      .etag_is_sha256 = true,
                      .token = token,
                      .on_response = take_commit,
                      .is_genuine = is_genuine},
                     path, options_);
        } catch (const Unavailable& error) {
            if (error.reason() == Reason::denied && !is_commit_gone && is_expired_login(token))
                throw Unavailable(Reason::denied,
                                  fmt::format("your saved login has expired: `hf auth whoami` or `hf auth "
                                              "login` renews it. With it, {}",
                                              error.what()));
            if (error.reason() != Reason::not_found && !is_commit_gone) throw;
            if (!is_commit_gone && !hub_answered_last_ && !commit.value_or("").empty())
                throw Unavailable(
                    Reason::broken,
                    fmt::format(
                        "the Hub has {}, but the storage that it redirects to does not. Try again later.",
                        url));
            const std::string advice = pin_advice();  // of an earlier pin, since a new one hides nothing yet
            if (!is_commit_gone) pin(commit.value_or(""));
            throw Unavailable(error.reason(), error.what() + advice);
        }
        if (commit_.empty() && commit == "") commit = commit_by_head(url, token);
        pin(commit.value_or(""));
    }

    // huggingface_hub asks for the commit with HEAD, so a mirror may name it only there.
    static std::string commit_by_head(const std::string& url, const std::string& token) {
        std::vector<std::string> headers;
        if (!token.empty()) headers.push_back(authorization_header(token));
        return HttpRequest(url, headers).head().header(kCommitHeader);
    }

    void pin(const std::string& commit) {
        if (!commit_.empty() || !is_commit_hash(commit)) return;
        commit_ = commit;
        write_file(folder_ / kCommitName, commit + "\n");
    }

    std::string repository_;
    std::string revision_;
    HubOptions options_;
    std::string commit_;              // empty while it is unknown
    fs::path own_folder_;             // of the revision
    fs::path folder_;                 // where downloads go
    bool hub_answered_last_ = false;  // and not a proxy or the storage behind a redirect
};

// Two files of one model need not lie in one folder.
inline fs::path hub_file(const std::string& model, const std::string& name, const HubOptions& options = {}) {
    return HubModel(model, options).file(name);
}

// A name that ends in a slash is a folder's.
inline std::optional<fs::path> hub_file_if_any(const std::string& model, const std::string& name,
                                               const HubOptions& options = {}) {
    HubModel files(model, options);
    return name.ends_with('/') ? files.folder_if_any(name.substr(0, name.size() - 1))
                               : files.file_if_any(name);
}

}  // namespace llmc
