// Which tokenizer goes with a model and its data.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "llmc/checkpoint/run_folder.h"
#include "llmc/core/shadowed_path.h"
#include "llmc/data/token_data.h"
#include "llmc/setup/default_files.h"

namespace llmc {

// The one that made `data`. Shards train without it, so its loss is only a warning.
inline std::optional<Tokenizer> tokenizer_of(const TokenData& data) {
    std::optional<Tokenizer> tokenizer = data.recorded_tokenizer();
    if (const std::string fault = tokenizer ? "" : data.tokenizer_fault(); !fault.empty())
        warn_once(fault + " Without it, a new model gets a vocabulary of GPT-2's size.");
    return tokenizer;
}

// For shards that were copied with the tokenizer's file, but without their records. `used` is the run's.
inline void warn_of_lost_record(const TokenData& data, const std::optional<Tokenizer>& used) {
    if (data.shards().empty()) return;
    const fs::path shard = data.shards().front().path();
    const std::string name = shard.filename().string();
    const size_t after_prefix = std::max(name.rfind("_train") + 1, name.rfind("_val") + 1);
    if (after_prefix == 0) return;
    const fs::path file = shard.parent_path() / (name.substr(0, after_prefix) + "tokenizer.json");
    if (!is_recognized([&] { return load_tokenizer(file).id() != (used ? used->id() : TokenizerId()); }))
        return;
    warn_once(
        fmt::format("{} has no .meta file that names its tokenizer. If that is {}, which lies beside it, "
                    "give that to --tokenizer: it is not the one in use.",
                    shard, file));
}

// Where `--tokenizer name` may not be what it seems to name.
inline void warn_of_shadowed_tokenizer(const std::string& name) {
    if (name == "gpt2" || name == "byte" || name == "char")
        return warn_of_shadowed_path("--tokenizer", name, "the standard tokenizer");
    if (name.empty() || !is_run_folder(name) || RunFolder::wrote_tokenizer(name).value_or(true)) return;
    warn_once(
        fmt::format("--tokenizer {} takes a {} that the run there did not write. For the run's own, name an "
                    "export of it.",
                    name, kTokenizerName));
}

// Whether `vocabulary` is that of `base` and then special tokens, such as a chat template adds. Text has
// the same ids in both.
inline bool appends_special_tokens(Vocabulary vocabulary, const Tokenizer& base) {
    const auto removed = std::erase_if(vocabulary.added, [&](const AddedToken& token) {
        return token.special && token.id >= base.vocab_size();
    });
    if (vocabulary.size() - static_cast<int>(removed) != base.vocab_size()) return false;
    vocabulary.tokens.resize(base.vocab_size());
    return identify(vocabulary) == base.id();
}

// A run's tokenizer is the first of these: --tokenizer, the model's own, the data's, the default for the
// model's vocabulary. Token shards train without any.
class TokenizerChoice {
public:
    // `model` is unset if it is new.
    TokenizerChoice(const std::optional<OpenedModel>& model, HubOptions hub) : hub_(std::move(hub)) {
        if (!model) return;
        tokenizer_ = model->tokenizer;
        vocab_ = model->spec.vocab;
        fault_ = model->tokenizer_fault;
        end_ids_ = generation_settings(model->source_files).value("eos_token_id", Json());
        token_without_embedding_ = family_of(model->spec).token_without_embedding;
    }

    // `loaded` is the tokenizer that `--tokenizer name` stands for.
    void take_flag(const std::string& name, const Tokenizer& loaded) {
        const Tokenizer named = fitted(loaded);
        if (tokenizer_ && named.id() != tokenizer_->id()) {
            refuse(
                "--tokenizer {} has {} tokens, but the model has another: {}, of {}. To use yours, start a "
                "new model with -e d6, say. To use the model's, leave the flag out.",
                name, named.vocab_size(), tokenizer_->id().name, tokenizer_->vocab_size());
        }
        if (tokenizer_ && adds_to(*tokenizer_, named)) {
            warn(
                "the model keeps its own tokenizer, without the chat template and special tokens of "
                "--tokenizer "
                "{}. --chat-template gives it another template.",
                name);
        }
        offer(named, "--tokenizer " + name);
    }

    // Takes the tokenizer that made `data`, or refuses data that another one made.
    void agree_with(const TokenData& data) {
        if (const std::optional<Tokenizer> maker = tokenizer_ ? std::nullopt : tokenizer_of(data)) {
            offer(fitted(*maker), "the tokenizer of " + data.name());
            first_data_ = data.name();
        }
        if (!data.tokenizer_id()) warn_of_lost_record(data, tokenizer_);
        if (is_default_ && data.tokenizer_id() != tokenizer_->id()) {
            if (const std::string fault = data.tokenizer_fault(); !fault.empty()) refuse("{}", fault);
        }
        if (!tokenizer_ || data.tokenizer_id() == tokenizer_->id()) return;
        const std::optional<Tokenizer> its_own = data.recorded_tokenizer();
        if (!its_own || (!appends_special_tokens(tokenizer_->vocabulary(), *its_own) &&
                         !appends_special_tokens(tokenizer_->vocabulary(), fitted(*its_own))))
            data.require_tokenizer(tokenizer_->id(), first_data_);
    }

    const std::optional<Tokenizer>& known() const { return tokenizer_; }

    // No default may stand in for a model's own tokenizer that we cannot read.
    void refuse_unreadable() const {
        if (!tokenizer_ && !fault_.empty()) refuse("{}", fault_);
    }

    Tokenizer required() {
        refuse_unreadable();
        if (tokenizer_) return *tokenizer_;
        tokenizer_ = default_tokenizer(vocab_.value_or(kGpt2Vocab), hub_);
        is_default_ = true;
        // That size is no proof: a model also gets it from shards whose tokenizer is unknown.
        if (vocab_ && suits_vocabulary(kGpt2Vocab, *vocab_)) {
            hub_.notice(
                "note: the model came without a tokenizer, so GPT-2's is assumed from its size. That is "
                "wrong if it was trained on the shards of another --tokenizer.");
        }
        return *tokenizer_;
    }

    std::optional<Tokenizer> for_samples() {
        try {
            return required();
        } catch (const Error& error) {
            say("note: samples are printed as ids, because {}", error.what());
            return std::nullopt;
        }
    }

private:
    static bool adds_to(const Tokenizer& own, const Tokenizer& named) {
        const TokenizerUsage& usage = named.vocabulary().usage;
        const auto is_own_role = [&](const auto& entry) {
            return entry.second == kNoToken || own.named_tokens().contains(entry.first);
        };
        return !std::ranges::all_of(usage.named_tokens, is_own_role) ||
               (!usage.chat_templates.empty() &&
                usage.chat_templates != own.vocabulary().usage.chat_templates) ||
               !std::ranges::all_of(usage.other_end_tokens, [&](int32_t id) { return own.ends_sample(id); });
    }

    // As opening the model would have left it.
    Tokenizer fitted(const Tokenizer& other) const {
        const bool fits =
            tokenizer_ ? other.id() == tokenizer_->id() : !vocab_ || other.vocab_size() <= *vocab_;
        return fits ? other : without_last_token(other, token_without_embedding_);
    }

    void offer(const Tokenizer& tokenizer, const std::string& origin) {
        if (tokenizer_) return;
        const int size = tokenizer.vocab_size();
        if (vocab_ && !suits_vocabulary(size, *vocab_)) {
            if (!leaves_spare_rows(size, *vocab_)) {
                refuse(
                    "{} has {} tokens, but the model has {}. Use the model's tokenizer, or start a new model "
                    "with -e d12 or --layers.",
                    origin, size, *vocab_);
            }
            hub_.notice(
                fmt::format("note: {} has {} tokens and the model {}, so the rest are taken as spare.",
                            origin, size, *vocab_));
        }
        tokenizer_ = with_models_end_tokens(tokenizer);
    }

    // A model that was saved without its tokenizer still says where generation stops.
    Tokenizer with_models_end_tokens(Tokenizer tokenizer) const {
        for (const Json& listed : end_ids_) {  // a single number counts as a list of one
            if (!listed.is_number_integer() || listed < 0 || listed >= tokenizer.vocab_size()) continue;
            const auto id = listed.get<int32_t>();
            if (!tokenizer.is_special(id) || tokenizer.ends_sample(id)) continue;
            if (listed == *end_ids_.begin())
                warn_once(
                    fmt::format("the model's settings end a text with id {}, but its documents get the "
                                "tokenizer's {}. For the model's, put the tokenizer's files in its folder.",
                                id, tokenizer.end_token()));
            Vocabulary vocabulary = tokenizer.vocabulary();
            vocabulary.usage.other_end_tokens.push_back(id);
            tokenizer = Tokenizer(std::move(vocabulary));
        }
        return tokenizer;
    }

    std::optional<Tokenizer> tokenizer_;
    std::string first_data_;  // that brought it along, if any did
    bool is_default_ = false;
    std::optional<int> vocab_;
    Json end_ids_;
    std::string fault_;
    std::string token_without_embedding_;
    HubOptions hub_;
};

// For a model of which only the small files are there. `flag` is --tokenizer.
inline void check_tokenizer_flag(const OpenedModel& model, const std::string& flag, const HubOptions& hub) {
    if (!flag.empty() && flag != "char")
        TokenizerChoice(model, hub).take_flag(flag, named_tokenizer(flag, hub));
}

inline void require_readable_tokenizer(const OpenedModel& model, const std::string& flag) {
    if (flag.empty()) TokenizerChoice(model, {}).refuse_unreadable();
}

}  // namespace llmc
