// From text files to a set of shards. A run that fails leaves an earlier set as it was.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/core/new_folders.h"
#include "llmc/core/work_lock.h"
#include "llmc/data/dataset_files.h"
#include "llmc/data/shard_writer.h"
#include "llmc/data/spread_holdout.h"
#include "llmc/data/stale_shards.h"
#include "llmc/data/text_encoder.h"

namespace llmc {

enum class ShardFormat : uint8_t { llmc, megatron };

struct DatasetOptions {
    TextOptions text;
    ShardFormat format = ShardFormat::llmc;
    Holdout holdout;               // from the start
    bool spreads_holdout = false;  // or from the start of each file
    int64_t shard_tokens = 100'000'000;
    int threads = 0;  // 0: one on each core
    Notice notice = ignore_notice;
    bool replace = false;     // also overwrite files that `tokenize` did not write
    fs::path tokenizer_file;  // if it came from one, which is then an input
};

struct Dataset {
    std::vector<WrittenShard> train;
    std::vector<WrittenShard> validation;
    TextTotals totals;
};

// A hidden folder in which files are written before they get their place. Its user holds a WorkLock.
class StagingFolder {
public:
    explicit StagingFolder(const fs::path& result)
        : path_(result.parent_path() / fmt::format(".{}.partial", result.filename().string())),
          leftover_(path_) {
        remove();  // what SIGKILL or a power loss left
        if (!make_writable_folder(path_)) fail("cannot create {}: {}.", path_, last_os_error());
    }
    StagingFolder(const StagingFolder&) = delete;
    StagingFolder& operator=(const StagingFolder&) = delete;
    ~StagingFolder() { remove(); }

    const fs::path& path() const { return path_; }

private:
    void remove() const {
        std::error_code ignored;
        fs::remove_all(path_, ignored);
    }

    fs::path path_;
    Leftover leftover_;
};

inline uint32_t text_checksum_below(const fs::path& folder, const std::vector<ListedFile>& files) {
    const std::string start = (fs::weakly_canonical(fs::absolute(folder / ".")) / "").string();
    uint32_t sum = 0;
    for (const ListedFile& file : files) {
        std::error_code ignored;
        const fs::path parent = fs::weakly_canonical(fs::absolute(file.path).parent_path(), ignored) / "";
        if (parent.string().starts_with(start) && is_source_text(file.path))
            sum += text_checksum_of(file.path);
    }
    return sum;
}

inline OverwriteRule overwrite_rule(const std::vector<ListedFile>& files, const DatasetOptions& options) {
    std::vector<fs::path> inputs{options.tokenizer_file};
    for (const ListedFile& file : files) inputs.push_back(file.path);
    return {inputs, options.replace};
}

inline TextTotals encode_and_split(const std::vector<ListedFile>& files, const Tokenizer& tokenizer,
                                   const DatasetOptions& options, TokenSink& validation, TokenSink& train,
                                   const fs::path& spool) {
    std::vector<FileTokens> shares;
    std::unique_ptr<TokenSink> sink;
    if (options.spreads_holdout) {
        sink = std::make_unique<SpreadHoldoutSink>(shares, validation, train, spool);
    } else {
        sink = std::make_unique<HoldoutSink>(options.holdout, validation, train, spool);
    }
    TextTotals totals =
        TextEncoder(files, options.text, tokenizer, *sink, options.notice).run(options.threads);
    if (options.spreads_holdout) {
        for (size_t i = 0; i < files.size(); ++i) shares.push_back({files[i].input, totals.file_tokens[i]});
        spread_holdout(shares, std::min(totals.tokens, options.holdout.tokens_of(totals.tokens)));
    }
    sink->finish();
    return totals;
}

// Writes PREFIX_train.bin and PREFIX_val.bin, or PREFIX_text_document and PREFIX_val_text_document, each
// shard with its record, and PREFIX_tokenizer.json.
inline Dataset write_dataset(const std::vector<ListedFile>& files, const Tokenizer& tokenizer,
                             const fs::path& prefix, const DatasetOptions& options) {
    const bool megatron = options.format == ShardFormat::megatron;
    const std::string name = prefix.filename().string();
    const std::string train_stem = name + (megatron ? "_text_document" : "_train");
    const std::string validation_stem = name + (megatron ? "_val_text_document" : "_val");
    const fs::path folder = prefix.parent_path();

    const NewFolders new_folders(folder);
    const WorkLock lock(prefix, options.notice);
    const OverwriteRule rule = overwrite_rule(files, options);
    std::vector<fs::path> earlier = files_to_replace(folder / train_stem, name, megatron, rule);
    // In Megatron-LM's names, the validation data of X is also the training data of X_val.
    const bool has_namesake = megatron && has_prefix(folder / (validation_stem + ".bin"), name + "_val");
    if (!has_namesake || options.holdout.limit > 0) {
        std::ranges::copy(files_to_replace(folder / validation_stem, name, megatron, rule),
                          std::back_inserter(earlier));
    }
    const fs::path tokenizer_file = folder / (name + "_tokenizer.json");
    const std::string tokenizer_json = to_tokenizer_json(tokenizer.vocabulary());
    const bool has_tokenizer =
        is_recognized([&] { return without_seal(MappedFile(tokenizer_file).bytes()) == tokenizer_json; });
    if (!has_tokenizer) rule.check(tokenizer_file, is_our_tokenizer_file(tokenizer_file, earlier));
    if (!has_tokenizer && !options.replace && fs::exists(tokenizer_file))
        require_unused(tokenizer_file, tokenizer.id(), earlier);

    const StagingFolder staging(prefix);
    const auto open_writer = [&](const std::string& stem) -> std::unique_ptr<ShardWriter> {
        if (megatron) return std::make_unique<MegatronWriter>(staging.path() / stem, tokenizer.vocab_size());
        return std::make_unique<LlmcShardWriter>(staging.path() / stem, tokenizer.vocab_size(),
                                                 options.shard_tokens);
    };
    Dataset dataset;
    {
        const std::unique_ptr<ShardWriter> train = open_writer(train_stem);
        const std::unique_ptr<ShardWriter> validation = open_writer(validation_stem);
        dataset.totals =
            encode_and_split(files, tokenizer, options, *validation, *train, staging.path() / "spool");
        dataset.train = train->shards();
        dataset.validation = validation->shards();
    }
    if (dataset.totals.tokens == 0) {
        refuse("there is no text in {}{}{}. Check the input.", files.at(0).path,
               files.size() > 1 ? " or the files after it" : "",
               dataset.totals.skipped_lines.count > 0 ? ": every line was invalid" : "");
    }
    if (dataset.train.empty()) {
        refuse("--holdout leaves nothing to train on: the text has only {} tokens. Hold out fewer.",
               dataset.totals.tokens);
    }

    if (!has_tokenizer) write_file(staging.path() / tokenizer_file.filename(), with_seal(tokenizer_json));
    const uint32_t text_checksum = text_checksum_below(folder, files);
    for (std::vector<WrittenShard>* shards : {&dataset.train, &dataset.validation}) {
        for (WrittenShard& shard : *shards) {
            write_shard_record(shard.path, {tokenizer.id(), tokenizer_file, shard.tokens, text_checksum, "",
                                            options.text.append_eod});
            shard.path = folder / shard.path.filename();
        }
    }
    const Leftover::Delay delay;
    const std::vector<fs::path> staged(fs::directory_iterator(staging.path()), {});
    for (const fs::path& file : staged) take_permissions(file, folder / file.filename());
    for (const fs::path& file : earlier) fs::remove(file);
    for (const fs::path& file : staged) fs::rename(file, folder / file.filename());
    sync_folder(folder);
    std::erase_if(earlier,
                  [](const fs::path& file) { return file.extension() != ".bin" || fs::exists(file); });
    if (!earlier.empty())
        options.notice(fmt::format("note: deleted {}, which would have mixed with the new shards.",
                                   fmt::join(earlier, ", ")));
    return dataset;
}

}  // namespace llmc
