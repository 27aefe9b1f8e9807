// The generate command: a saved model continues a prompt.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "llmc/commands/generator.h"
#include "llmc/commands/line_editor.h"

namespace llmc {

class Generation {
public:
    explicit Generation(const SamplingOptions& options) : options_(options) {}

    void run(const Program& program) {
        SavedModel saved(options_.model, [&](const OpenedModel& early) {
            if (options_.interactive || !options_.prompt.empty())
                require_readable_tokenizer(early, options_.model.tokenizer);
        });
        const OpenedModel& source = saved.model();
        const ModelSpec& spec = source.spec;
        tokenizer_ = options_.interactive || !options_.prompt.empty()
                         ? saved.tokenizer().required()
                         : saved.tokenizer_if_any("samples are printed as ids");
        start_ = start_token(tokenizer_, spec.vocab);
        has_template_ = tokenizer_ && !tokenizer_->vocabulary().usage.chat_templates.empty();
        set_prompt(options_.prompt);
        note_unused_flags(spec.vocab);

        const std::unique_ptr<Backend> backend =
            open_inference_backend(program, options_.backend, options_.given);
        Generator generator(*backend, source, options_.interactive ? spec.context : window(spec));
        options_.interactive ? converse(generator, spec) : continue_prompt(generator, spec);
    }

private:
    void note_unused_flags(int vocab) const {
        UnusedFlags unused(options_.given, print_aside);
        note_unused_sampling_flags(unused, options_, vocab);
        unused.note_if(!tokenizer_ && options_.stop_at_end == true, {"--stop-at-end"},
                       "without a tokenizer, which names the end tokens");
    }

    void set_prompt(const std::string& text) {
        require_utf8(text, "the prompt");
        const std::vector<int32_t> ids =
            text.empty() ? std::vector<int32_t>() : tokenizer_->encode_prompt(text);
        shown_prompt_ = ids.empty() ? "" : decode_text(*tokenizer_, ids);
        prompt_ = ids.empty() ? std::vector{start_} : tokenizer_->with_begin_token(ids);
    }

    int window(const ModelSpec& spec) const {
        return static_cast<int>(std::min<int64_t>(std::ssize(prompt_) + options_.tokens, spec.context));
    }

    // Each prompt gets a cache of its own size. One for a whole long context can outweigh the model many
    // times.
    void continue_prompt(Generator& generator, const ModelSpec& spec) {
        print_samples(
            cached_predictor(generator.new_cache(window(spec), 1, "Lower -g, or shorten the prompt.")));
    }

    void print_samples(const Predictor& model) {
        if (std::ssize(prompt_) > model.window) {
            warn("the prompt has {} tokens, and the model sees only the last {}.", prompt_.size(),
                 model.window);
        }
        const SpeedLine speed;
        int64_t drawn = 0;
        for (int sample = 0; sample < options_.samples; ++sample) {
            if (sample > 0) say("---");
            print_to(stdout, shown_prompt_);
            SampleRequest request = options_.request(samples_done_++, has_template_);
            request.prompt = prompt_;
            drawn += sample_text(model, tokenizer_, request, [](const std::string& text) {
                print_to(stdout, text);
                check_standard_output();
            });
            say("");
        }
        check_standard_output();
        if (!options_.interactive) speed.print(drawn);
    }

    void converse(Generator& generator, const ModelSpec& spec) {
        LineEditor lines;
        if (lines.is_terminal()) print_aside("Type the start of a text and press Enter. Ctrl-D ends.");
        for (int64_t number = 1; const std::optional<std::string> line = lines.read(); ++number) {
            try {
                set_prompt(*line);
            } catch (const Error& error) {
                warn("line {} is left out: {}", number, error.what());
                continue;
            }
            continue_prompt(generator, spec);
        }
    }

    const SamplingOptions& options_;
    bool has_template_ = false;
    std::vector<int32_t> prompt_;
    std::string shown_prompt_;
    std::optional<Tokenizer> tokenizer_;
    int32_t start_ = 0;
    uint64_t samples_done_ = 0;
};

inline void run_generate(const Program& program, const SamplingOptions& options) {
    Generation(options).run(program);
}

}  // namespace llmc
