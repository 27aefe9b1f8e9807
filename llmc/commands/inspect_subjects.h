// What gets a line of its own from `inspect`, found in one walk through a folder or a glob's matches.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "llmc/checkpoint/run_folder.h"
#include "llmc/commands/inspect_shards.h"
#include "llmc/core/hf_names.h"
#include "llmc/formats/hf_model.h"
#include "llmc/formats/llmc_model.h"
#include "llmc/formats/peft_config.h"
#include "llmc/formats/safetensors.h"

namespace llmc {

struct Subject {
    enum class Kind : uint8_t {
        by_content,
        shards,
        unrelated,  // it has nothing to check
    };
    std::string path;
    Kind kind = Kind::by_content;
    ShardGroup group;
};

// A link that leads nowhere counts, so that the folder's line reports it.
inline bool has_entry(const fs::path& folder, const char* name) {
    std::error_code ignored;
    return fs::exists(fs::symlink_status(folder / name, ignored));
}

// It is intact, and neither its name nor its metadata says that it is a model.
inline bool is_foreign_safetensors(const fs::path& path) {
    return path.extension() == ".safetensors" && !is_weights_name(path.filename()) && is_recognized([&] {
               const SafetensorsIndex file(path);
               return std::ranges::none_of(file.metadata(), [](const auto& entry) {
                   return entry.first.starts_with("llmcpp.") && entry.first != kBasePrecisionKey;
               });
           });
}

inline bool is_other_programs_weights(const fs::path& name) {
    constexpr std::array kEndings{".onnx", ".gguf", ".h5", ".msgpack", ".tflite", ".xml"};
    return std::ranges::count(kEndings, lower_extension(name)) > 0;
}

// One whose weights are gone counts too.
inline bool looks_like_model(const fs::path& folder) {
    if (has_entry(folder, kHfAdapterName)) return true;
    if (!has_entry(folder, kHfConfigName)) return false;
    const std::vector<std::string> names = names_in(folder);
    if (std::ranges::any_of(names, is_weights_name)) return true;
    return std::ranges::none_of(names, is_other_programs_weights) && is_recognized([&] {
               return MappedFile(folder / kHfConfigName).bytes().find(R"("model_type")") != std::string::npos;
           });
}

// The files of weights that opening the model or adapter in `folder` reads. All of them, if that fails
// anyway.
inline std::set<fs::path> weights_read_with(const fs::path& folder) {
    std::set<fs::path> paths{folder /
                             (has_entry(folder, kPeftWeightsName) ? kPeftWeightsName : kPeftPickleName)};
    try {
        const Muted warnings(stderr);
        const Json settings = read_json_file(folder / kHfConfigName);
        const JsonView config(settings, kHfConfigName);
        const FindModelFile find = files_in(folder);
        const fs::path main = find_hf_weights(find, config, folder);
        paths.insert(main);
        for (const fs::path& shard : hf_shards(main, find, read_hf_config(config))) paths.insert(shard);
    } catch (const Error&) {
        for (const std::string& name : names_in(folder)) {
            if (is_weights_name(name)) paths.insert(folder / name);
        }
    }
    return paths;
}

// Every folder and file is judged by itself, at any depth. Only shards wait for the end, to be grouped.
class SubjectWalk {
public:
    explicit SubjectWalk(const std::string& path) {
        std::error_code ignored;
        const bool is_folder = fs::is_directory(path, ignored);
        std::vector<fs::path> matches = is_folder ? std::vector<fs::path>{path} : expand_glob(path);
        std::ranges::sort(matches);
        for (const fs::path& match : matches) {
            fs::is_directory(match, ignored) ? add_folder(match, {.is_top = is_folder}, true)
                                             : add_file(match, {}, true);
        }
        add_shards(path, is_folder);
        // Whoever names a path expects something there, and is told if there is at most a tokenizer.
        const auto is_too_little = [&](const Subject& one) {
            return is_unrelated(one) || (is_folder && one.path != path && one.path.ends_with(".json"));
        };
        if (!std::ranges::all_of(subjects_, is_too_little)) return;
        std::erase_if(subjects_, is_unrelated);
        subjects_.push_back({path});
    }

    const std::vector<Subject>& subjects() const { return subjects_; }

private:
    using Kind = Subject::Kind;

    struct Place {
        bool is_top = false;     // the folder that was named
        bool is_linked = false;  // no link is followed below another, since that could be a loop
        bool is_data = true;     // -i with the same path would take shards from here
        bool is_in_model = false;
    };

    static bool is_unrelated(const Subject& subject) { return subject.kind == Kind::unrelated; }

    // Other programs have a settings.json or a config.json too.
    static bool looks_like_run(const fs::path& folder) {
        return !checkpoint_files(folder).empty() || is_run_folder(folder) ||
               (holds_our_settings(folder) &&
                (has_entry(folder, kMainLogName) || has_entry(folder, kMetricsName)));
    }

    // The line of the shards checks it.
    static bool belongs_to_shards(const fs::path& path) {
        constexpr std::string_view kEnding = "tokenizer.json";
        const std::string name = path.filename().string();
        if (name.ends_with(".bin.meta")) return has_entry(path.parent_path(), path.stem().c_str());
        if (!name.ends_with("_tokenizer.json")) return false;
        return std::ranges::any_of(names_in(fs::absolute(path).parent_path()), [&](const std::string& other) {
            return other.starts_with(name.substr(0, name.size() - kEnding.size())) && other.ends_with(".bin");
        });
    }

    // Nothing in its name or content says that it is ours, and it is intact or lies among a model's files.
    static bool is_another_programs(const fs::path& path, const Place& place) {
        if (is_weights_name(path.filename())) return false;
        if (path.extension() == ".safetensors") return is_foreign_safetensors(path);
        return is_recognized([&] {
            const MappedFile file(path);
            const int32_t magic = magic_of(file.bytes());
            return place.is_in_model && file.bytes().size() >= sizeof magic && !is_our_record(path) &&
                   magic != kLlmcModelMagic && magic != kChoicesMagic && magic != kTokenizerMagic;
        });
    }

    void add_file(const fs::path& path, const Place& place, bool is_matched) {
        const std::string ending = lower_extension(path);
        if (ending.empty() && !place.is_in_model) exists_or_warn_of_link(path);
        const bool is_index = is_megatron_index(path);
        if (is_index || has_megatron_index(path) ||
            (ending == ".bin" && is_recognized([&] { return has_tokens_magic(MappedFile(path).bytes()); }))) {
            (place.is_data ? data_ : other_shards_)
                .push_back(is_index ? fs::path(path).replace_extension(".bin") : path);
        } else if (ending == ".bin" || ending == ".safetensors") {
            has_other_bin_ |= place.is_data && ending == ".bin";
            subjects_.push_back(
                {path, !is_matched && is_another_programs(path, place) ? Kind::unrelated : Kind::by_content});
        } else if ((is_matched || (ending == ".json" && starts_with(path, kOurTokenizerStart))) &&
                   !belongs_to_shards(path)) {
            subjects_.push_back({path});
        }
    }

    static bool starts_with(const fs::path& path, std::string_view start) {
        return is_recognized([&] { return MappedFile(path).bytes().starts_with(start); });
    }

    void add_folder(const fs::path& folder, Place place, bool is_matched) {
        std::error_code ignored;
        const bool is_top = std::exchange(place.is_top, false);
        const bool is_link = !is_top && fs::is_symlink(folder, ignored);
        // A run's line covers only its checkpoints, so weights beside those get their own.
        const bool is_model = checkpoint_files(folder).empty() && looks_like_model(folder);
        // The line of a folder that cannot be read says so.
        const bool has_line =
            is_model || looks_like_run(folder) || ::access(folder.c_str(), R_OK | X_OK) != 0;
        const size_t first = subjects_.size(), shards_before = data_.size() + other_shards_.size();
        if (has_line) subjects_.push_back({folder});
        if (is_link && place.is_linked) return;
        place.is_linked |= is_link;
        place.is_data &= is_top ? !has_line : is_matched || !(is_link || is_run_folder(folder));
        place.is_in_model |= has_line;
        if (is_model) models_weights_.merge(weights_read_with(folder));
        for (const std::string& name : names_in(folder)) {
            const fs::path member = folder / name;
            const bool is_covered = checkpoint_step(name) || models_weights_.contains(member) ||
                                    (has_line && name == kTokenizerName);
            if (name.starts_with('.') || is_covered) continue;
            if (!fs::is_directory(member, ignored)) {
                add_file(member, place, false);
            } else if (!name.starts_with(kEarlierRunPrefix) || !has_entry(folder, kSettingsName)) {
                add_folder(member, place, false);
            }
        }
        const bool has_shards = data_.size() + other_shards_.size() > shards_before;
        const auto below = subjects_.begin() + static_cast<ptrdiff_t>(first);
        const bool is_empty = !has_shards && std::all_of(below, subjects_.end(), is_unrelated);
        // What is unrelated is named only where no line stands for the folder.
        if (has_line || has_shards || is_empty)
            subjects_.erase(std::remove_if(below, subjects_.end(), is_unrelated), subjects_.end());
        if (is_empty) subjects_.push_back({folder, Kind::unrelated});
    }

    // Those that a run can take together share the line of `path`. Any others get one for each data set.
    void add_shards(const std::string& path, bool is_folder) {
        for (std::vector<fs::path>* shards : {&data_, &other_shards_}) {
            std::ranges::sort(*shards);
            shards->erase(std::unique(shards->begin(), shards->end()), shards->end());
        }
        ShardGroup all = is_folder ? split_by_role(data_) : ShardGroup{data_};
        if (data_.empty() || has_other_bin_ || !have_one_tokenizer(all.shards)) {
            other_shards_.insert(other_shards_.end(), data_.begin(), data_.end());
        } else {
            if (!have_one_tokenizer(all.validation)) {
                other_shards_.insert(other_shards_.end(), all.validation.begin(), all.validation.end());
                all.validation.clear();
            }
            subjects_.insert(subjects_.begin(), {path, Kind::shards, all});
        }
        for (const auto& [name, group] : by_data_set(other_shards_))
            subjects_.push_back({name, Kind::shards, group});
    }

    std::vector<Subject> subjects_;
    std::set<fs::path> models_weights_;  // the lines of their folders cover them
    std::vector<fs::path> data_;
    std::vector<fs::path> other_shards_;
    bool has_other_bin_ = false;  // which a run would take for a damaged shard
};

inline std::vector<Subject> subjects_in(const std::string& path) {
    std::error_code ignored;
    if (!fs::is_directory(path, ignored) && (fs::exists(path, ignored) || has_megatron_index(path + ".bin")))
        return {{path}};
    return SubjectWalk(path).subjects();
}

}  // namespace llmc
