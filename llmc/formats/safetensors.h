// Safetensors files: the length of a JSON header, that header, then the tensors' bytes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/core/file_parts.h"
#include "llmc/core/json.h"
#include "llmc/core/llmc_header.h"
#include "llmc/formats/stored_tensor.h"

namespace llmc {

// The format's own limit.
constexpr uint64_t kMaxSafetensorsHeader = 100'000'000;

constexpr const char* kMetadataKey = "__metadata__";

using Metadata = std::map<std::string, std::string>;

// A file's header, and its tensors on demand. Copies share both.
class SafetensorsIndex {
public:
    explicit SafetensorsIndex(const fs::path& path) : SafetensorsIndex(FileParts(path)) {}
    explicit SafetensorsIndex(FileParts file) : file_(std::move(file)) {
        const fs::path& path = file_.path();
        const MappedFile start = file_.start();
        uint64_t length = std::numeric_limits<uint64_t>::max();
        if (start.bytes().size() >= sizeof length) std::memcpy(&length, start.bytes().data(), sizeof length);
        if (length == 0 || length > kMaxSafetensorsHeader || length > file_.size() - sizeof length) {
            refuse("{} ({} bytes) is cut short or is not a safetensors file{}. Get it again.", path,
                   file_.size(), but_known_content(start.bytes()));
        }
        const std::string origin = in_quotes(path);
        const Json header =
            parse_json(file_.map(sizeof length, static_cast<int64_t>(length)).bytes(), origin);
        const auto body = static_cast<int64_t>(sizeof length + length);
        const JsonView entries(header, origin);
        for (const std::string& name : keys_of(entries)) {
            check_tensor_limits(path, name, 0);
            if (name != kMetadataKey) add(name, entries[name], body);
        }
        if (!entries.has(kMetadataKey)) return;
        const JsonView metadata = entries[kMetadataKey];
        for (const std::string& key : keys_of(metadata)) (*metadata_)[key] = metadata[key].text();
    }

    const fs::path& path() const { return file_.path(); }
    const Metadata& metadata() const { return *metadata_; }
    // Without their bytes.
    const StoredTensors& tensors() const { return *tensors_; }

    void read(const std::string& name, std::span<float> values) const {
        const Place place = places_->at(name);
        const MappedFile part = file_.map(place.first, place.end - place.first);
        StoredTensor tensor = tensors_->at(name);
        tensor.bytes = part.bytes();
        tensor.read(values);
    }

private:
    friend class SafetensorsFile;

    struct Place {
        int64_t first = 0;  // in the file
        int64_t end = 0;
    };

    // `body` is where the tensors' bytes start.
    void add(const std::string& name, const JsonView& entry, int64_t body) {
        constexpr int64_t kLargest = int64_t{1} << 50;
        check_tensor_limits(path(), name, entry["shape"].value().size());
        const JsonView range = entry["data_offsets"];
        const std::vector<JsonView> offsets =
            range.value().size() == 2 ? range.items() : std::vector<JsonView>();
        const int64_t first = offsets.size() == 2 ? offsets[0].integer(0, kLargest) : 1;
        const int64_t end = offsets.size() == 2 ? offsets[1].integer(0, kLargest) : 0;
        if (first > end || end > file_.size() - body) {
            refuse("{}: the tensor {} lies outside the file, which is cut short or damaged. Get it again.",
                   path(), name);
        }
        StoredTensor tensor{.type = entry["dtype"].text().substr(0, 32), .is_mapped = true};
        auto expected = static_cast<double>(safetensors_width(tensor.type));  // a double cannot wrap around
        for (const JsonView& extent : entry["shape"].items()) {
            tensor.shape.push_back(extent.integer(0, kLargest));
            expected *= static_cast<double>(tensor.shape.back());
        }
        if (safetensors_width(tensor.type) != 0 && expected != static_cast<double>(end - first)) {
            refuse(
                "{}: the shape of the tensor {} does not match its {} bytes. The file is damaged: get it "
                "again.",
                path(), name, end - first);
        }
        (*tensors_)[name] = std::move(tensor);
        (*places_)[name] = {body + first, body + end};
    }

    FileParts file_;
    std::shared_ptr<Metadata> metadata_ = std::make_shared<Metadata>();
    std::shared_ptr<StoredTensors> tensors_ = std::make_shared<StoredTensors>();
    std::shared_ptr<std::map<std::string, Place>> places_ = std::make_shared<std::map<std::string, Place>>();
};

// A file's tensors with their bytes. Copies share the mapping and the header.
class SafetensorsFile {
public:
    explicit SafetensorsFile(const fs::path& path) : SafetensorsFile(MappedFile(path)) {}
    explicit SafetensorsFile(const MappedFile& file)
        : SafetensorsFile(SafetensorsIndex(FileParts(file)), "") {}
    // Only the tensors whose names start with `prefix`.
    SafetensorsFile(const SafetensorsIndex& index, const std::string& prefix)
        : part_(index.file_.map(0, 0)), metadata_(index.metadata_) {
        int64_t first = index.file_.size(), end = 0;
        for (auto next = index.tensors().lower_bound(prefix);
             next != index.tensors().end() && next->first.starts_with(prefix); ++next) {
            tensors_->insert(*next);
            first = std::min(first, index.places_->at(next->first).first);
            end = std::max(end, index.places_->at(next->first).end);
        }
        if (tensors_->empty()) return;
        part_ = index.file_.map(first, end - first);
        for (auto& [name, tensor] : *tensors_) {
            const SafetensorsIndex::Place place = index.places_->at(name);
            tensor.bytes = part_.bytes().substr(place.first - first, place.end - place.first);
        }
    }

    const fs::path& path() const { return part_.path(); }
    const Metadata& metadata() const { return *metadata_; }
    // Their bytes stay valid as long as this object or a copy of it does.
    const StoredTensors& tensors() const { return *tensors_; }

private:
    MappedFile part_;
    std::shared_ptr<Metadata> metadata_;
    std::shared_ptr<StoredTensors> tensors_ = std::make_shared<StoredTensors>();
};

// List every tensor, then `begin`, then append their bytes to the file in the same order.
class SafetensorsHeader {
public:
    explicit SafetensorsHeader(const Metadata& metadata) { header_[kMetadataKey] = metadata; }

    void list(const std::string& name, const std::string& type, const std::vector<int64_t>& shape) {
        int64_t bytes = safetensors_width(type);
        for (const int64_t extent : shape) bytes *= extent;
        header_[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {end_, end_ + bytes}}};
        end_ += bytes;
    }

    void begin(AtomicFile& file) const {
        std::string text = header_.dump();
        text.resize(round_up(text.size(), size_t{8}), ' ');
        const uint64_t length = text.size();
        file.write(&length, sizeof length);
        file.write(text);
    }

private:
    Json header_;
    int64_t end_ = 0;
};

}  // namespace llmc
