// Tokenizers whose size is not that of the model's vocabulary.
#include "dev/test/fine_tuning_support.h"
#include "llmc/setup/tokenizer_choice.h"

namespace llmc::vocabulary_fit_test {

class VocabularyFit : public FineTuningTest {
protected:
    void SetUp() override {
        FineTuningTest::SetUp();
        put("text.txt", std::string(400, 'a'));
    }

    // The byte tokenizer, and then special tokens.
    static Tokenizer of_size(int size, const std::string& last = "<|last|>") {
        Vocabulary vocabulary = byte_tokenizer().vocabulary();
        for (int32_t id = vocabulary.size(); id < size; ++id) {
            vocabulary.tokens.push_back(id + 1 == size ? last : fmt::format("<|{}|>", id));
            vocabulary.added.push_back({.id = id, .text = vocabulary.tokens.back(), .outside_model = true});
        }
        return Tokenizer(std::move(vocabulary));
    }
};

TEST_F(VocabularyFit, AModelMayHaveSpareRows) {
    of_size(8192).save(at("whole.json"));
    of_size(8040).save(at("fewer.json"));
    of_size(8000).save(at("too_few.json"));
    make_model("wide", "--tokenizer whole.json");
    succeed("export -e wide --format hf -o hf");
    fs::create_directory(at("bare"));
    for (const char* name : {"config.json", "model.safetensors"})
        fs::copy(fs::path(at("hf")) / name, at("bare"));
    EXPECT_TRUE(succeed("generate -e bare -g 1 --tokenizer fewer.json").warns("taken as spare"));
    expect_refusal("generate -e bare -g 1 --tokenizer too_few.json", {"8000 tokens", "8192"});

    succeed("-e bare --tokenizer fewer.json -i text.txt -t 16 -x 1 -s 0 -o run");
    fs::create_directory(at("copy"));
    for (const char* name : {"model_00000001.safetensors", "tokenizer.json"})
        fs::copy(fs::path(at("run")) / name, at("copy"));
    EXPECT_EQ(succeed("generate -e copy/model_00000001.safetensors --prompt a -g 4").out,
              succeed("generate -e run --prompt a -g 4").out);
}

TEST_F(VocabularyFit, GemmaTakesItsOwnTokenizerAndItsShards) {
    of_size(258, "<image_soft_token>").save(at("gemma.json"));
    succeed("tokenize text.txt --tokenizer gemma.json --holdout 0 -o shards");
    make_model("bytes", "--tokenizer byte");
    OpenedModel model = open_model(at("bytes"), {.offline = true});
    const auto choose = [&] {
        TokenizerChoice choice(model, {.offline = true});
        choice.take_flag("gemma.json", load_tokenizer(at("gemma.json")));
        choice.agree_with(open_token_data(at("shards_train.bin")));
        return choice.required().id();
    };
    EXPECT_TRUE(is_refused(choose, {"but the model has"}));
    model.spec.family = "gemma3_text";
    EXPECT_EQ(choose(), byte_tokenizer().id());
    model.tokenizer.reset();
    EXPECT_EQ(choose(), byte_tokenizer().id());
}

}  // namespace llmc::vocabulary_fit_test
