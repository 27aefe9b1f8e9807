// libFuzzer's way into each of our parsers. FUZZ_TARGET names one, and run.sh gives it a folder to work in.
// Input may be refused. Anything else that is thrown, and any crash, is a finding.
#include <algorithm>
#include <cassert>
#include <cstdint>
#include <fstream>
#include <functional>
#include <iterator>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "llmc/chat/chat_reader.h"
#include "llmc/chat/chat_summary.h"
#include "llmc/chat/chat_template.h"
#include "llmc/chat/open_chat_format.h"
#include "llmc/cli/train_flags.h"
#include "llmc/commands/inspect.h"
#include "llmc/formats/gguf.h"
#include "llmc/formats/hf_export.h"
#include "llmc/setup/plan.h"
#include "llmc/setup/recipe.h"
#include "llmc/setup/resume.h"

namespace llmc {
namespace {

using Target = std::function<void(std::string_view)>;

std::string put(const std::string& name, std::string_view bytes) {
    std::ofstream(name, std::ios::binary) << bytes;
    return name;
}

Target inspected_as(const std::string& name) {
    return [name](std::string_view bytes) { describe_file(put(name, bytes)); };
}

void use_tokenizer(const Tokenizer& tokenizer) {
    const std::string text = "the fox's 1234 <|end|><t>\n";
    decode_text(tokenizer, tokenizer.encode(text));
    decode_text(tokenizer, tokenizer.with_begin_token(tokenizer.encode_prompt(text)));
    to_tokenizer_json(tokenizer.vocabulary());
    hf_tokenizer_config(tokenizer, 1);
    GgufHeader header;
    set_gguf_tokenizer(header, tokenizer);
}

// `name` takes the place of one file in the Hugging Face folder "hf".
Target in_hf_folder(const std::string& name) {
    return [name](std::string_view bytes) {
        put("hf/" + name, bytes);
        const OpenedModel model = open_model_folder("hf");
        describe_model(model);
        if (model.tokenizer) use_tokenizer(*model.tokenizer);
    };
}

// `name` takes the place of one file in the folder "peft", whose adapter lies on "hf".
Target in_peft_folder(const std::string& name) {
    return [name](std::string_view bytes) {
        put("peft/" + name, bytes);
        describe_model(merged(open_model("peft", {.offline = true}, "hf")));
    };
}

void fuzz_torch(std::string_view bytes) {
    const TorchFile file{MappedFile(put("pytorch_model.bin", bytes))};
    check_stored_tensor("pytorch_model.bin", file.tensors(), "a", "a", {2, 2});
    std::vector<float> values(4);
    file.tensors().at("a").read(values);
}

void fuzz_hf_config(std::string_view bytes) {
    const ModelSpec config = read_hf_config(put("config.json", bytes));
    const Json stored = spec_to_json(config);
    assert(spec_from_json(JsonView(stored, "a checkpoint")) == config);
    describe_shape(config);
    GgufHeader header;
    const GgufSettings settings(header, config);
}

// A place that is called safe for cutting must be the end of a word.
void fuzz_words(std::string_view text) {
    for (const SplitRule rule : {SplitRule::gpt2, SplitRule::smollm, SplitRule::llama3, SplitRule::qwen2}) {
        const WordSplitter splitter(text, rule);
        const size_t cut = splitter.last_safe_cut();
        bool is_boundary = cut == 0;
        for (size_t at = 0; at < text.size(); is_boundary |= at == cut) at = splitter.word_end(at);
        assert(is_boundary);
    }
}

// The mark is made to match, so that the checksum does not hide what lies behind it.
void fuzz_state(std::string_view bytes) {
    const std::string state = put("run/" + state_name(2, 0, ".safetensors"), bytes);
    const MarkedFile weights = MarkedFile::of("run/" + model_name(2, ".bin"));
    put("run/" + mark_name(2), mark_text({.step = 2, .files = {weights, MarkedFile::of(state)}}));
    TrainOptions options{.output = "run", .resume = true};
    Job alone;
    const Checkpoint checkpoint = find_resumed_run(options, {}, kTrainFlags, alone).value().checkpoint;
    const OpenedModel model = model_of(checkpoint);
    if (model.tokenizer) use_tokenizer(*model.tokenizer);
    describe_model({model.spec, checkpoint.optimizer.v});
}

void fuzz_mark(std::string_view line) {
    put("run/" + mark_name(2), with_checksum(line));
    open_checkpoint("run", 2);
}

void fuzz_llmc_state(std::string_view bytes) {
    for (const int rank : {0, 1}) put(state_name(2, rank, ".bin"), bytes);
    const ModelSpec config = open_llmc_model("run/" + model_name(2, ".bin")).spec;
    const OptimizerSources state = open_llmc_state(".", 2, config);
    describe_model({config, state.master ? state.master : state.v});
}

void fuzz_flags(std::string_view text) {
    std::istringstream stream{std::string(text)};
    const std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
    TrainOptions options;
    OptionTable table;
    list_train_options(table, options);
    table.parse(words);
    options.given = table.given_flags();
    if (options.recipe) set_fast_recipe(options, {});
    check_train_options(options);
    const ModelShape shape = options.shape.applied_to(
        descriptor_shape(options.model)
            .value_or(ModelShape{
                .context = 64, .vocab = 257, .padded_vocab = 384, .layers = 1, .heads = 1, .channels = 8}));
    check_shape(shape, "flags");
    const ModelSpec config = spec_of(shape);
    resolve_mesh(options.parallel, false);
    options.optimizer.check(options.loop.schedule.peak, options.parallel.mesh());
    check_split(config, options.parallel.mesh());
    resolve_seq_len(options, config, {});
    resolve_step_tokens(options);
    resolve_memory(options, memory_needs(options, config, {}, {}), {INT64_MAX});
    inherit_settings(options, table.values(), {}, kTrainFlags);
}

// The limits are small, so that a template that loops costs little time.
void fuzz_template(std::string_view source) {
    static const OrderedJson messages =
        OrderedJson::parse(R"([{"role": "user", "content": " caf\u00e9, <b>\n"},
        {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"a": [1, 0.5, null, true]}}]}])");
    ChatTemplate chat(std::string(source), "the template", {{"bos_token", "<s>"}});
    chat.set_limits({.steps = 20'000, .text_bytes = kMiB, .memory_bytes = 8 * kMiB});
    const MarkedText marked = chat.render_marked(messages, messages[1]["tool_calls"], true);
    assert(marked.from_data.empty() || marked.from_data.back().end <= marked.text.size());
}

void fuzz_conversations(std::string_view bytes) {
    static const ChatFormat format = open_chat_format(load_tokenizer("hf"), "chatml", false);
    const Corpus examples = read_chat_data(put("chats.jsonl", bytes), format).packed(64);
    describe_examples(examples);
    marked_example(examples, format.tokenizer());
    sample_prompts(examples, 2);
}

void fuzz_csv(std::string_view bytes) {
    const std::string path = put("table.csv", bytes);
    const TextOptions options{.skip_invalid = true};
    TextReader reader(list_files(path), options, byte_tokenizer(), ignore_notice);
    while (std::optional<TextChunk> chunk = reader.next())
        for_each_document(*chunk, options, [](std::string_view /*text*/, bool /*ends_document*/) {});
    for_each_record(path, options, ignore_notice, [](const OrderedJson& /*record*/) {});
}

Target find_target(const std::string& name) {
    const std::map<std::string, Target> targets = {
        {"model", inspected_as("model.bin")},
        {"safetensors", inspected_as("model.safetensors")},
        {"hf_config", fuzz_hf_config},
        {"hf_weights", in_hf_folder("model.safetensors")},
        {"torch", fuzz_torch},
        {"hf_index", in_hf_folder("model.safetensors.index.json")},
        {"tokenizer_config", in_hf_folder("tokenizer_config.json")},
        {"generation_config", in_hf_folder("generation_config.json")},
        {"special_tokens_map", in_hf_folder(kSpecialTokensName)},
        {"added_tokens", in_hf_folder(kAddedTokensName)},
        {"words", fuzz_words},
        {"state", fuzz_state},
        {"int8_state", fuzz_state},
        {"mark", fuzz_mark},
        {"llmc_state", fuzz_llmc_state},
        {"tokens", inspected_as("tokens.bin")},
        {"index", [](std::string_view bytes) { describe_file(put("megatron_text_document.idx", bytes)); }},
        {"tokenizer", [](std::string_view bytes) { use_tokenizer(load_tokenizer(put("tokenizer", bytes))); }},
        {"choices", [](std::string_view bytes) { read_choices(put("choices.bin", bytes), 257); }},
        {"template", fuzz_template},
        {"conversations", fuzz_conversations},
        {"csv", fuzz_csv},
        {"adapter_config", in_peft_folder("adapter_config.json")},
        {"adapter_weights", in_peft_folder("adapter_model.safetensors")},
        {"flags", fuzz_flags}};
    return targets.at(name);
}

}  // namespace
}  // namespace llmc

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    static const llmc::Target target = llmc::find_target(llmc::environment("FUZZ_TARGET"));
    try {
        target({reinterpret_cast<const char*>(data), size});
    } catch (const llmc::Error&) {
        return 0;
    }
    return 0;
}
