// Drawing text from a model, one token after another.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "llmc/core/random.h"
#include "llmc/infer/evaluation.h"
#include "llmc/infer/kv_cache.h"
#include "llmc/ops/draw_token.h"
#include "llmc/tokenizer/text_decoder.h"

namespace llmc {

// A model as sampling sees it: it draws the token after at most `window` others, as ChooseTokens does.
struct Predictor {
    std::function<TokenChoice(std::span<const int32_t> ids, float uniform, const SamplingRule& rule,
                              int vocab)>
        next_token;
    int64_t window;
    int vocab;
};

inline Predictor cached_predictor(KvCache& cache) {
    return {[&cache](std::span<const int32_t> ids, float uniform, const SamplingRule& rule, int vocab) {
                const Continuation sequence{0, ids, uniform};
                return cache.next_tokens({&sequence, 1}, rule, vocab).front();
            },
            cache.capacity(), cache.spec().vocab};
}

// Runs the whole window for each token, which works on any mesh. `pad_to` is as in `padded_length`.
inline Predictor uncached_predictor(Transformer& model, int pad_to) {
    return {
        [&model, pad_to](std::span<const int32_t> ids, float uniform, const SamplingRule& rule, int vocab) {
            TokenBatch batch(1, padded_length(model, std::ssize(ids), pad_to));
            std::ranges::copy(ids, batch.inputs.begin());
            return choose_token(
                std::span<const float>(model.logits(batch, std::ssize(ids) - 1, 1)).first(vocab), uniform,
                rule);
        },
        model.longest(), model.spec().vocab};
}

// The size of the cache with which training draws a sample of `tokens`. Several ranks use none.
inline int cached_sample_tokens(const ModelSpec& spec, const Mesh& mesh, int tokens) {
    return mesh.ranks() == 1 ? std::min(tokens, spec.context) : 0;
}

// Positions are absolute, so each move of the window makes the model read all of it again. A long one
// therefore moves in strides.
inline int64_t window_stride(int64_t window) { return window <= 256 ? 1 : window / 4; }

// GPT-2's end token is its last.
inline int32_t start_token(const std::optional<Tokenizer>& tokenizer, int vocab) {
    return tokenizer ? tokenizer->start_token() : vocab - 1;
}

// A model may have more embeddings than its tokenizer has tokens.
inline int drawable_tokens(const std::optional<Tokenizer>& tokenizer, int vocab) {
    return tokenizer ? std::min(tokenizer->vocab_size(), vocab) : vocab;
}

struct SampleRequest {
    std::vector<int32_t> prompt;  // not empty
    int tokens;
    uint64_t random_key;
    SamplingRule rule;
    bool stop_at_end = false;     // at any of the tokenizer's end tokens, which is then not shown
    bool must_be_finite = false;  // or else logits that are NaN give tokens that look like the model's
    bool for_json = false;        // see TextDecoder
};

// One sample as it grows. Without a tokenizer, its text is the ids.
class Sample {
public:
    Sample(SampleRequest request, const std::optional<Tokenizer>& tokenizer, int64_t window)
        : request_(std::move(request)), tokenizer_(tokenizer), window_(window) {
        const std::vector<int32_t>& prompt = request_.prompt;
        seen_.assign(prompt.end() - std::min<int64_t>(std::ssize(prompt), window), prompt.end());
        if (tokenizer) decoder_.emplace(*tokenizer, request_.for_json);
    }

    bool is_done() const { return has_stopped_ || drawn_ == request_.tokens; }
    bool has_stopped() const { return has_stopped_; }  // at an end token
    int drawn() const { return drawn_; }

    // What the next token is drawn from, and with.
    std::span<const int32_t> seen() const { return seen_; }
    float uniform() const { return random_unit(request_.random_key, drawn_); }

    // Returns the text that the token adds.
    std::string push(TokenChoice choice) {
        if (request_.must_be_finite && choice.is_finite == 0)
            fail(
                "the model's logits are not finite, so it is damaged or has diverged. Use an earlier "
                "checkpoint.");
        ++drawn_;
        has_stopped_ = request_.stop_at_end && tokenizer_ && tokenizer_->ends_sample(choice.token);
        if (std::ssize(seen_) == window_) seen_.erase(seen_.begin(), seen_.begin() + window_stride(window_));
        seen_.push_back(choice.token);
        if (!decoder_) return fmt::format("{} ", choice.token);
        const std::string text = has_stopped_ ? "" : decoder_->push(choice.token);
        return is_done() ? text + decoder_->finish() : text;
    }

private:
    SampleRequest request_;
    std::optional<Tokenizer> tokenizer_;
    std::optional<TextDecoder> decoder_;
    int64_t window_;
    std::vector<int32_t> seen_;
    int drawn_ = 0;
    bool has_stopped_ = false;
};

// Continues the prompt, and shows the text of each token as it is drawn. Returns how many were drawn.
inline int sample_text(const Predictor& model, const std::optional<Tokenizer>& tokenizer,
                       const SampleRequest& request, const std::function<void(const std::string&)>& show) {
    const int vocab = drawable_tokens(tokenizer, model.vocab);
    Sample sample(request, tokenizer, model.window);
    while (!sample.is_done())
        show(sample.push(model.next_token(sample.seen(), sample.uniform(), request.rule, vocab)));
    return sample.drawn();
}

}  // namespace llmc
