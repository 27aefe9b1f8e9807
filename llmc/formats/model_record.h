// How to find a model again and know that it is the same: the base of an adapter, or DPO's reference.
#pragma once

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "llmc/core/json.h"
#include "llmc/core/run_files.h"
#include "llmc/core/utf8.h"
#include "llmc/model/families/shape.h"
#include "llmc/model/initial_weights.h"

namespace llmc {

// With its spec, all that a new model's weights follow from.
struct ModelSeed {
    uint32_t seed = 0;
    InitScheme scheme = InitScheme::normal;
    int vocab = 0;  // before any tokens were added
};

struct ModelRecord {
    std::string name;               // an absolute path or hf:OWNER/NAME@COMMIT; empty with a `seed`
    std::string base;               // for an adapter: what it was put on, if its own files may name another
    bool means_its_base = false;    // `name` is an adapter, and the model is the one under it
    std::optional<ModelSeed> seed;  // of a model that was never saved
    fs::path moved_along;           // where it is now if it was moved together with the record's file
    std::map<std::string, uint64_t> checksums;  // by tensor, of those that have been read
    // Of an adapter: the names of all that was opened beneath it. Not saved.
    std::vector<std::string> underlying;

    bool is_path() const { return name.starts_with('/'); }
    // Of every model that is read to make this one.
    std::vector<std::string> all_names() const {
        std::vector<std::string> names = underlying;
        names.insert(names.end(), {name, base});
        std::erase(names, "");
        return names;
    }
    // Those that are on this machine, with links followed.
    std::vector<fs::path> all_paths() const {
        std::vector<fs::path> paths;
        std::error_code ignored;
        for (const std::string& model : all_names()) {
            if (model.starts_with('/')) paths.push_back(fs::weakly_canonical(model, ignored));
        }
        return paths;
    }
    bool needs_run_in(const fs::path& folder) const {
        return std::ranges::any_of(all_paths(), [&](const fs::path& path) {
            std::error_code ignored;
            return is_run_file(path.filename()) && fs::equivalent(path.parent_path(), folder, ignored);
        });
    }
    std::string describe() const {
        return seed ? fmt::format("a new model of seed {}", seed->seed) : is_path() ? in_quotes(name) : name;
    }
};

// Each value's bits, weighted by its place as in Fletcher's checksum. It sees any one value that has changed,
// and is as fast as memory, so that an 8B's can be taken while it loads.
inline uint64_t checksum_of_values(std::span<const float> values) {
    const int64_t count = std::ssize(values);
    uint64_t sum = 0;
#pragma omp parallel for simd reduction(+ : sum) if (parallel : count > 1 << 20)
    for (int64_t i = 0; i < count; ++i)
        sum += uint64_t{std::bit_cast<uint32_t>(values[i])} * static_cast<uint32_t>(2 * i + 1);
    return sum;
}

// Without links, but for a file's own name: in the Hub's cache that is a link to a blob with no neighbours.
inline fs::path lasting_path(const fs::path& path) {
    const fs::path whole = fs::absolute(path.empty() ? "." : path);
    std::error_code ignored;
    if (fs::is_directory(whole, ignored)) return fs::canonical(whole);
    return fs::weakly_canonical(whole.parent_path()) / whole.filename();
}

// For a file in `folder`.
inline Json record_to_json(const ModelRecord& record, const fs::path& folder) {
    Json json = {{"checksums", Json::object()}};
    for (const auto& [tensor, sum] : record.checksums)
        json["checksums"][tensor] = fmt::format("{:016x}", sum);
    if (const std::optional<ModelSeed>& seed = record.seed) {
        json["new"] = {
            {"seed", seed->seed}, {"zero_init", seed->scheme != InitScheme::normal}, {"vocab", seed->vocab}};
        if (seed->scheme == InitScheme::offset) json["new"]["offset_init"] = true;
        return json;
    }
    json["name"] = escape_invalid_utf8(record.name);
    json["base"] = escape_invalid_utf8(record.base);
    json["means_its_base"] = record.means_its_base;
    if (record.is_path()) {
        json["relative"] =
            escape_invalid_utf8(fs::path(record.name).lexically_relative(lasting_path(folder)).native());
    }
    return json;
}

inline ModelRecord record_from_json(const JsonView& json, const fs::path& folder) {
    ModelRecord record;
    for (const auto& [tensor, sum] : json["checksums"].members()) {
        const std::string digits = sum.text();
        const char* const end = digits.data() + digits.size();
        if (digits.size() != 16 ||
            std::from_chars(digits.data(), end, record.checksums[tensor], 16).ptr != end)
            sum.reject("16 hex digits");
    }
    if (json.has("new")) {
        const JsonView seed = json["new"];
        record.seed = {static_cast<uint32_t>(seed["seed"].integer(0, UINT32_MAX)),
                       seed["zero_init"].boolean() ? InitScheme::zero : InitScheme::normal,
                       static_cast<int>(seed["vocab"].integer(1, kMaxVocab))};
        if (seed.has("offset_init") && seed["offset_init"].boolean())
            record.seed->scheme = InitScheme::offset;
        return record;
    }
    record.name = unescape_invalid_utf8(json["name"].text());
    if (!record.is_path() && !record.name.starts_with("hf:"))
        json["name"].reject("an absolute path or hf:OWNER/NAME");
    record.base = unescape_invalid_utf8(json["base"].text());
    record.means_its_base = json["means_its_base"].boolean();
    if (json.has("relative")) {
        record.moved_along =
            (lasting_path(folder) / unescape_invalid_utf8(json["relative"].text())).lexically_normal();
    }
    return record;
}

}  // namespace llmc
