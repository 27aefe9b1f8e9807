// What a run trains: its model, its tokenizer and its data, from the flags or by default.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "llmc/setup/starting_model.h"

namespace llmc {

// `model` is that of the checkpoint, if the run resumes.
inline TrainInputs open_named_inputs(TrainOptions& options, const Program& program,
                                     std::optional<OpenedModel> model) {
    const std::string name = model_to_open(options, program);
    const std::optional<ModelShape> base = model ? std::nullopt : descriptor_shape(name);
    if (base) {
        // These refuse before any text is tokenized.
        new_shape(*base, options.shape, std::nullopt);
        names_run_folder(name, options.step);
        if (!options.base.empty())
            refuse("--base is for an adapter, and -e {} is a new model. Leave it out.", name);
    }
    if (!model && !base) {
        if (hub_repository(name)) std::ranges::for_each(options.all_data(), refuse_missing_data);
        model = open_saved_model(name, options);
        // That run may go on, so the settings say which of its steps this one began from.
        if (!options.step && names_run_folder(name, std::nullopt))
            options.step = checkpoint_step(fs::path(model->origin.name).filename());
    }
    if (model) take_lora_defaults(options.lora, model->spec);
    if (model) chosen_lora(options, model->spec);  // likewise
    TokenizerChoice choice = tokenizer_choice(options, model);
    if (trains_on_conversations(options)) {
        const Tokenizer own = choice.required();
        const ChatFormat format = chat_format_for(options, own);
        if (base) model = new_model(*base, options, format.tokenizer());
        if (model.value().spec.lora && format.tokenizer().vocab_size() > model->spec.vocab)
            say("note: the adapter is merged into its base, since the template needs more tokens.");
        adopt_tokenizer(*model, format.tokenizer());
        TrainInputs inputs = open_chat_inputs(options, program, *model, own, format);
        inputs.model_name = name;
        return inputs;
    }
    const CorpusSplit data = open_data_split(options, choice);
    const std::optional<Tokenizer> tokenizer =
        options.loop.sample_every > 0 ? choice.for_samples() : choice.known();
    for (const Corpus& source : data.train.sources()) choice.agree_with(*source.text());
    if (base) model = new_model(*base, options, tokenizer);
    model.value().tokenizer = tokenizer;
    return {.model = *model, .model_name = name, .data = data};
}

}  // namespace llmc
