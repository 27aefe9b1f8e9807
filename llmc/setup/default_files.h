// The files that a run uses when it names none: llm.c's where they are in place, else fetched.
#pragma once

#include <algorithm>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "llmc/core/console.h"
#include "llmc/data/choices.h"
#include "llmc/hub/default_data.h"
#include "llmc/model/families/presets.h"
#include "llmc/setup/open_model.h"

namespace llmc {

constexpr const char* kDefaultTrainFile = "dev/data/tinyshakespeare/tiny_shakespeare_train.bin";
constexpr const char* kDefaultValFile = "dev/data/tinyshakespeare/tiny_shakespeare_val.bin";
constexpr const char* kDefaultTokenizerFile = "gpt2_tokenizer.bin";
constexpr const char* kHellaSwagFile = "dev/data/hellaswag/hellaswag_val.bin";

// Several steps of a start look at an input, and -i and -j may name the same one. Each note appears once.
inline void print_notice(const std::string& line) {
    static std::mutex mutex;
    static std::set<std::string> notes;
    const std::lock_guard lock(mutex);
    const bool is_note = line.starts_with("note:") || line.starts_with("skipping");
    if (!is_note || notes.insert(line).second) say("{}", line);
}

inline HubOptions hub_options(bool offline) { return {.offline = offline, .notice = print_notice}; }

inline std::string default_model(bool uses_gpu) {
    const char* const fp32 = "gpt2_124M.bin";
    const char* const bf16 = "gpt2_124M_bf16.bin";
    for (const char* name : {uses_gpu ? bf16 : fp32, uses_gpu ? fp32 : bf16}) {
        if (fs::exists(name)) return name;
    }
    return "gpt2";
}

// For a model that came without a tokenizer.
inline Tokenizer default_tokenizer(int vocab, const HubOptions& hub) {
    if (fs::exists(kDefaultTokenizerFile)) {
        Tokenizer local = load_tokenizer(kDefaultTokenizerFile);
        if (suits_vocabulary(local.vocab_size(), vocab)) return local;
    }
    if (suits_vocabulary(kGpt2Vocab, vocab)) return hub_tokenizer(kGpt2Repository, hub);
    refuse("no tokenizer is known for the model's {} tokens. Name one with --tokenizer.", vocab);
}

inline bool has_default_shards() { return fs::exists(kDefaultTrainFile); }

// llm.c's shards do not say which tokenizer made them.
// They are GPT-2's, unless a smaller one has all their ids.
inline bool default_shards_suit(const std::optional<Tokenizer>& tokenizer) {
    if (!has_default_shards()) return false;
    if (!tokenizer || tokenizer->vocab_size() >= kGpt2Vocab)
        return !tokenizer || tokenizer->vocab_size() == kGpt2Vocab;
    const TokenData train(kDefaultTrainFile, {kDefaultTrainFile});
    std::vector<int32_t> ids(std::min<int64_t>(train.size(), 1 << 16));
    train.read(0, ids, INT32_MAX);
    return std::ranges::max(ids) < tokenizer->vocab_size();
}

// Tiny Shakespeare, in GPT-2's tokens unless the run has another tokenizer.
inline DataSplit default_data(const std::optional<Tokenizer>& tokenizer, const HubOptions& hub) {
    if (default_shards_suit(tokenizer)) {
        const TokenData train(kDefaultTrainFile, {kDefaultTrainFile});
        if (!fs::exists(kDefaultValFile)) return split_holdout(train);
        return {train, TokenData(kDefaultValFile, {kDefaultValFile})};
    }
    const fs::path text = tiny_shakespeare_text(hub);
    return tiny_shakespeare(text, tokenizer ? *tokenizer : default_tokenizer(kGpt2Vocab, hub), print_notice);
}

// llm.c's choices file holds GPT-2's ids, and does not say so. A smaller vocabulary under GPT-2's rule may
// have a file of its own: llm.c's is then refused for its ids.
inline bool llmc_choices_suit(const std::optional<Tokenizer>& tokenizer, int vocab) {
    if (!tokenizer) return vocab <= pad_vocab(kGpt2Vocab);
    return tokenizer->id().name == "gpt2" ||
           (tokenizer->vocabulary().rule == SplitRule::gpt2 && vocab < kGpt2Vocab);
}

inline void check_choices_suit(const fs::path& path, const std::optional<Tokenizer>& tokenizer, int vocab) {
    if (llmc_choices_suit(tokenizer, vocab) || magic_of(MappedFile(path).bytes()) != kChoicesMagic) return;
    refuse(
        "{} holds GPT-2's ids, and this model has another tokenizer. Use the questions as JSON Lines, which "
        "dev/data/hellaswag.sh downloads.",
        path);
}

// From llm.c's file, or from the JSON Lines that dev/data/hellaswag.sh puts in its place.
inline std::vector<ChoiceExample> read_hellaswag(const OpenedModel& model, const HubOptions& hub) {
    const int vocab = model.spec.vocab;
    const auto tokenizer = [&] {
        if (!model.tokenizer && !model.tokenizer_fault.empty()) refuse("{}", model.tokenizer_fault);
        return model.tokenizer ? *model.tokenizer : default_tokenizer(vocab, hub);
    };
    const fs::path lines = fs::path(kHellaSwagFile).replace_extension(".jsonl");
    const bool has_binary = fs::exists(kHellaSwagFile) && llmc_choices_suit(model.tokenizer, vocab);
    const fs::path path = !has_binary && fs::exists(lines) ? lines : kHellaSwagFile;
    if (fs::exists(path)) {
        check_choices_suit(path, model.tokenizer, vocab);
        return read_choices(path, vocab, tokenizer);
    }
    warn("HellaSwag eval not found at {}, skipping its evaluation", kHellaSwagFile);
    return {};
}

}  // namespace llmc
