// Shards joined end to end into one stream of ids, so that no token is lost where a shard ends.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "llmc/data/shard_record.h"
#include "llmc/data/token_shard.h"

namespace llmc {

// A range of that stream. Copies are cheap, and any number of threads may read.
class TokenData {
public:
    // `name` is what the user called the data, for messages.
    TokenData(std::string name, const std::vector<fs::path>& paths) : name_(std::move(name)) {
        auto stream = std::make_shared<Stream>();
        for (const fs::path& path : paths) {
            const TokenShard& shard = stream->shards.emplace_back(path);
            stream->starts.push_back(size_);
            size_ += shard.size();
            const std::optional<ShardRecord> record = find_shard_record(path, shard.size());
            stream->appending += record && record->appends_eod ? 1 : 0;
            if (!record) continue;
            ++stream->recorded;
            if (stream->record && stream->record->tokenizer != record->tokenizer) {
                refuse(
                    "{} was made by the tokenizer {}, but other files of {} by {}. Use one tokenizer for "
                    "all.",
                    path, record->tokenizer.describe(), name_, stream->record->tokenizer.describe());
            }
            stream->record = record;
        }
        stream_ = std::move(stream);
    }

    const std::string& name() const { return name_; }
    int64_t size() const { return size_; }  // in tokens
    const std::vector<TokenShard>& shards() const { return stream_->shards; }

    size_t shards_with_records() const { return stream_->recorded; }
    size_t shards_that_append_eod() const { return stream_->appending; }

    TokenData slice(int64_t first, int64_t count) const {
        assert(first >= 0 && count >= 0 && first + count <= size_);
        TokenData part = *this;
        part.first_ += first;
        part.size_ = count;
        return part;
    }

    // Refuses an id at or above `vocab_size`, naming its file and position.
    void read(int64_t position, std::span<int32_t> ids, int32_t vocab_size) const {
        assert(position >= 0 && position + std::ssize(ids) <= size_);
        position += first_;
        size_t index = std::ranges::upper_bound(stream_->starts, position) - stream_->starts.begin() - 1;
        for (; !ids.empty(); ++index) {
            const int64_t offset = position - stream_->starts[index];
            const int64_t count = std::min<int64_t>(std::ssize(ids), shards()[index].size() - offset);
            shards()[index].read(offset, ids.first(count), vocab_size);
            ids = ids.subspan(count);
            position += count;
        }
    }

    // Finds data of a larger vocabulary before any long work. Later ids are checked as they are read.
    void check_first_ids(int32_t vocab_size) const {
        std::vector<int32_t> ids(std::min<int64_t>(size_, 1 << 20));
        read(0, ids, vocab_size);
    }

    // Tells other data of the same size from this. Of more than 32M tokens, it covers 512 excerpts.
    uint32_t checksum() const {
        constexpr int64_t kWhole = 32 << 20, kExcerpts = 512;
        const int64_t stride = size_ <= kWhole ? kWhole / kExcerpts : size_ / kExcerpts;
        const int64_t length = size_ <= kWhole ? stride : 2048;
        std::string checksums;
        std::vector<int32_t> ids;
        for (int64_t first = 0; first < size_; first += stride) {
            ids.resize(std::min(length, size_ - first));
            read(first, ids, INT32_MAX);
            checksums +=
                fmt::format("{:08x}", crc32_of({reinterpret_cast<const char*>(ids.data()), 4 * ids.size()}));
        }
        return crc32_of(checksums);
    }

    // Which tokenizer made the data, if that is recorded. Files from llm.c or Megatron-LM do not say.
    std::optional<TokenizerId> tokenizer_id() const {
        return stream_->record ? std::optional(stream_->record->tokenizer) : std::nullopt;
    }

    // That tokenizer itself, if its file is still beside the data.
    std::optional<Tokenizer> recorded_tokenizer() const {
        const std::optional<ShardRecord>& record = stream_->record;
        std::error_code ignored;
        if (!record || !fs::is_regular_file(record->tokenizer_file, ignored)) return std::nullopt;
        Tokenizer tokenizer = load_tokenizer(record->tokenizer_file);
        return tokenizer.id() == record->tokenizer ? std::optional(tokenizer) : std::nullopt;
    }

    // Why a recorded tokenizer cannot be had; empty if it can. GPT-2's needs no file, as it is the default.
    std::string tokenizer_fault() const {
        const std::optional<ShardRecord>& record = stream_->record;
        if (!record || record->tokenizer.name == "gpt2" || recorded_tokenizer()) return {};
        std::error_code ignored;
        return fmt::format(
            "{} {} the tokenizer {} that made the shards. Restore it, or name that one with --tokenizer.",
            record->tokenizer_file,
            fs::exists(record->tokenizer_file, ignored) ? "is no longer" : "is missing, which was",
            record->tokenizer.describe());
    }

    // Refuses data that another tokenizer is known to have made. `other_data` brought `expected` along, if
    // set.
    void require_tokenizer(const TokenizerId& expected, const std::string& other_data = "") const {
        const std::optional<TokenizerId> found = tokenizer_id();
        if (!found || *found == expected) return;
        if (!other_data.empty()) {
            refuse("{} was made by the tokenizer {}, but {} by {}. Tokenize both with one --tokenizer.",
                   name_, found->describe(), other_data, expected.describe());
        }
        refuse(
            "{} was made by the tokenizer {}, but this run uses {}. Choose a model that fits the data, such "
            "as a new one with -e d6, or tokenize the text again with the run's --tokenizer, which may be a "
            "model's folder.",
            name_, found->describe(), expected.describe());
    }

private:
    struct Stream {
        std::vector<TokenShard> shards;
        std::vector<int64_t> starts;  // the position of each shard's first token
        std::optional<ShardRecord> record;
        size_t recorded = 0, appending = 0;
    };

    std::string name_;
    std::shared_ptr<const Stream> stream_;
    int64_t first_ = 0;
    int64_t size_ = 0;
};

}  // namespace llmc
