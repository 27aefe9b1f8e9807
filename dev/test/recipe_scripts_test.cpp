// The fine-tuning recipes under scripts/, each planned for its model's shape. A made-up Hub cache holds that
// shape and a small tokenizer, and no weights.
#include "dev/test/fine_tuning_support.h"

namespace llmc {
namespace recipe_scripts_test {

struct Recipe {
    std::string name;
    std::string repository;  // as the Hub's cache spells it
    std::string config;
    int64_t parameters;
    int64_t adapter_parameters;
    int gib;  // of the card that scripts/README.md names
};

// Each has the number of parameters that its makers publish.
const std::vector<Recipe> kRecipes = {
    {"llama2_7B", "meta-llama--Llama-2-7b-chat-hf",
     R"({"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 11008,
         "num_attention_heads": 32, "vocab_size": 32000, "max_position_embeddings": 4096})",
     6'738'415'616, 39'976'960, 24},
    {"mistral_7B", "mistralai--Mistral-7B-Instruct-v0.3",
     R"({"model_type": "mistral", "num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336,
         "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 32768, "sliding_window": null,
         "max_position_embeddings": 32768})",
     7'248'023'552, 41'943'040, 24},
    {"tinyllama", "TinyLlama--TinyLlama-1.1B-Chat-v1.0",
     R"({"model_type": "llama", "num_hidden_layers": 22, "hidden_size": 2048, "intermediate_size": 5632,
         "num_attention_heads": 32, "num_key_value_heads": 4, "vocab_size": 32000,
         "max_position_embeddings": 2048})",
     1'100'048'384, 12'615'680, 8},
    // The embedding and the head also train a row for each of ChatML's two tokens.
    {"phi2", "microsoft--phi-2",
     R"({"model_type": "phi", "num_hidden_layers": 32, "hidden_size": 2560, "intermediate_size": 10240,
         "num_attention_heads": 32, "vocab_size": 51200, "max_position_embeddings": 2048,
         "partial_rotary_factor": 0.4})",
     2'779'683'840, 23'592'960 + 2 * 2 * 2560, 12},
    {"qwen_7B", "Qwen--Qwen2.5-7B-Instruct",
     R"({"model_type": "qwen2", "num_hidden_layers": 28, "hidden_size": 3584, "intermediate_size": 18944,
         "num_attention_heads": 28, "num_key_value_heads": 4, "vocab_size": 152064,
         "max_position_embeddings": 32768})",
     7'615'616'512, 40'370'176, 24}};

using RecipeScripts = FineTuningTest;

TEST_F(RecipeScripts, EachPlansLoraForItsModel) {
    const std::string commit(40, 'a');
    succeed("export -e base --format hf -o hf");
    for (const char* name : {"model.safetensors", "config.json"}) fs::remove(fs::path(at("hf")) / name);
    for (const Recipe& recipe : kRecipes) {
        const std::string cache = "hub/models--" + recipe.repository;
        const std::string snapshot = fmt::format("{}/snapshots/{}", cache, commit);
        put(cache + "/refs/main", commit);
        put(snapshot + "/config.json", recipe.config);
        fs::copy(at("hf"), at(snapshot));
        const Outcome plan = shell(fmt::format(
            R"(DATA="$PWD/chats.jsonl" TRAINER="$0" '{}/finetune_{}.sh' -o "$PWD/run" --dry-run --device-gib {})",
            fs::absolute("scripts").string(), recipe.name, 2 * recipe.gib));
        EXPECT_EQ(plan.status, 0) << plan;
        EXPECT_TRUE(plan.says(fmt::format("{} parameters, computing in", recipe.parameters))) << plan.out;
        EXPECT_TRUE(plan.says(fmt::format("\n{} parameters train", recipe.adapter_parameters))) << plan.out;
        // The CPU plans for FP32, which takes twice the memory of a GPU's BF16.
        EXPECT_TRUE(plan.says("This fits")) << plan;
    }
}

}  // namespace recipe_scripts_test
}  // namespace llmc
