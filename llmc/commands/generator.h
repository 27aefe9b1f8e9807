// A saved model on its device with a KV cache, sized for what `generate`, `chat` or `eval` asks of it.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "llmc/infer/frozen_model.h"
#include "llmc/infer/sampling.h"
#include "llmc/setup/saved_model.h"

namespace llmc {

// The most sequences that are generated at a time.
constexpr int kMostSlots = 1024;

// What `generate` and `chat` share.
struct SamplingOptions {
    SavedModelOptions model;
    BackendOptions backend;
    std::set<std::string> given;  // the flags of the command line, by their long names
    std::string prompt;
    bool interactive = false;  // prompts come from standard input
    int tokens = 128;
    std::optional<bool> stop_at_end;  // unset: if the model has a chat template
    int samples = 1;
    SamplingRule rule;
    uint64_t seed = 42;

    // Without its prompt. `index` counts all that the command draws.
    SampleRequest request(uint64_t index, bool has_template) const {
        return {.tokens = tokens,
                .random_key = random_key(seed, RandomSite::sampling, index),
                .rule = rule,
                .stop_at_end = stop_at_end.value_or(has_template),
                .must_be_finite = true};
    }
};

inline void note_unused_sampling_flags(UnusedFlags& unused, const SamplingOptions& options, int vocab) {
    const SamplingRule& rule = options.rule;
    unused.note_if(rule.temperature == 0, {"--top-k", "--top-p", "--seed"},
                   "with --temperature 0, which always takes the likeliest token");
    unused.note_if(rule.temperature != 0 && (rule.top_k == 1 || rule.top_p == 0), {"--temperature", "--seed"},
                   "with --top-k 1 or --top-p 0, which leave only the likeliest token");
    unused.note_if(options.samples > 1 && (rule.temperature == 0 || rule.top_k == 1 || rule.top_p == 0),
                   {"--samples"}, "but to repeat one text, since the likeliest token is always taken");
    unused.note_if(rule.top_k == 1, {"--top-p"}, "with --top-k 1");
    unused.note_if(rule.top_k >= vocab, {"--top-k"}, fmt::format("on a model of only {} tokens", vocab));
}

inline void require_utf8(const std::string& text, const char* what) {
    if (const size_t valid = valid_utf8_length(text); valid < text.size())
        refuse("{} is not UTF-8 at byte {}. Convert it, or set the terminal to UTF-8.", what, valid + 1);
    // ASCII in UTF-16 is valid UTF-8 too.
    if (const size_t zero = text.find('\0'); zero != std::string::npos)
        refuse("{} has a NUL at byte {}, as UTF-16 has. Convert it to UTF-8.", what, zero + 1);
}

// The closing line, for the time since it was made.
class SpeedLine {
public:
    void print(int64_t tokens) const {
        const double seconds =
            std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
        print_aside(fmt::format("{} tokens in {:.2f} s ({:.1f} tok/s)", tokens, seconds,
                                static_cast<double>(tokens) / seconds));
    }

private:
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

class Generator {
public:
    // `prompt_tokens` are the most that it gets at a time, of all `slots` sequences together.
    Generator(Backend& backend, const ModelSource& source, int64_t prompt_tokens, int slots = 1)
        : backend_(backend), frozen_(backend, source, prefill_rows(backend, source, prompt_tokens, slots)) {}

    // How many sequences of `capacity` tokens there is memory for.
    int64_t slots_that_fit(int capacity) {
        const int64_t one = cache_bytes(capacity, 1);
        return 1 + (backend_.free_bytes() / 10 * 9 - one) / (cache_bytes(capacity, 2) - one);
    }

    // In place of the one before.
    KvCache& new_cache(int capacity, int slots, const char* remedy) {
        cache_.reset();
        require_memory(backend_, cache_bytes(capacity, slots), remedy);
        return cache_.emplace(backend_, frozen_.model(), capacity, slots);
    }

    // The same cache of one slot, if need be larger. One for a whole long context can outweigh the model.
    KvCache& lasting_cache(int least_capacity, const char* remedy) {
        if (cache_ && cache_->capacity() >= least_capacity) return *cache_;
        constexpr int kRoom = 1024;
        const int capacity =
            std::min(least_capacity + std::max(least_capacity / 2, kRoom), frozen_.model().spec().context);
        if (!cache_) return new_cache(capacity, 1, remedy);
        require_memory(backend_, cache_bytes(capacity, 1), remedy);
        cache_->grow(capacity);
        return *cache_;
    }

private:
    // Prompts are read in batches of this many tokens. A GPU needs long ones, but leaves most of its memory
    // to the cache.
    static int64_t prefill_rows(const Backend& backend, const ModelSource& source, int64_t prompt_tokens,
                                int slots) {
        constexpr int64_t kFewest = 256, kMostOnCpu = 512, kMostOnGpu = 16384;
        const auto bytes = [&](int64_t rows) { return FrozenModel::bytes(backend, source, rows); };
        const int64_t spare = backend.free_bytes() - bytes(1);
        int64_t rows = std::min(round_up(prompt_tokens, padding_multiple(backend)),
                                backend.device().is_gpu ? kMostOnGpu : kMostOnCpu);
        while (rows > kFewest && bytes(rows) - bytes(1) > spare / 4)
            rows = std::max(kFewest, round_up(rows / 2, kFewest));
        require_memory(backend, bytes(rows), "Choose a smaller model.");
        rows = std::max<int64_t>(rows, slots);
        require_memory(backend, bytes(rows), "Lower -b.");
        return rows;
    }

    int64_t cache_bytes(int capacity, int slots) {
        return KvCache::bytes(frozen_.model().spec(), backend_.device().precision, capacity, slots);
    }

    Backend& backend_;
    FrozenModel frozen_;
    std::optional<KvCache> cache_;
};

}  // namespace llmc
