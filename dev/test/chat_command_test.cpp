// Using a chat model: chat, generate --prompts, and eval on conversations, pairs and open questions.
#include <fcntl.h>

#include "dev/test/fine_tuning_support.h"
#include "dev/test/finetune_support.h"
#include "llmc/chat/messages.h"
#include "llmc/formats/model_file.h"
#include "llmc/infer/final_answer.h"
#include "llmc/tokenizer/text_decoder.h"

namespace llmc {
namespace chat_command_test {

// A completion without the control codes that only JSON keeps.
std::string as_printed(const Json& result) {
    std::vector<int32_t> bytes;
    for (const unsigned char byte : result.at("completion").get<std::string>()) bytes.push_back(byte);
    return decode_text(byte_tokenizer(), bytes);
}

TEST(FinalAnswer, NumbersMatchInAnySpelling) {
    for (const char* response :
         {"3 * 6 = 18\n#### 1200", "#### $1,200.00 in all\n#### 5", "So 7 cost $1,200.", "\\boxed{1200} or 3",
          "#### Step\nIt is 1300-100=1200", "from 5-1200"})
        EXPECT_TRUE(has_same_answer(response, "2 + 2 = 4\n#### 1,200")) << response;
    for (const char* response :
         {"", "1200, or 5", "1200\n#### 12", "-1200", "-$1200", "1200.5", "12,00", "11200"})
        EXPECT_FALSE(has_same_answer(response, "#### 1200")) << response;
    EXPECT_TRUE(has_same_answer("It is .50", "0.5"));
    for (const char* response : {"-.5", "x=-.50", "\u2212.5"})
        EXPECT_TRUE(has_same_answer(response, "-0.5")) << response;
    EXPECT_TRUE(has_same_answer("It fell to -3.", "#### -3"));
    EXPECT_TRUE(has_same_answer("1,2,0", "0"));
}

TEST(FinalAnswer, ExponentsAndLatexAreNumbersToo) {
    for (const char* text :
         {"1.2e3", "12E+02", "$1200$", "\\$1200", "+1200", "\\boxed{1{,}200}", "1,\\!200"}) {
        EXPECT_TRUE(has_same_answer(text, "1200")) << text;
        EXPECT_TRUE(has_same_answer("So 1200.", text)) << text;
        EXPECT_FALSE(has_same_answer("So 1", text)) << text;
    }
    EXPECT_TRUE(has_same_answer("0.00001", Json(0.00001).dump()));
    EXPECT_TRUE(has_same_answer("3eggs", "3"));
    for (const char* text : {"\u22123", "-\\$3"}) {
        EXPECT_TRUE(has_same_answer(text, "-3") && has_same_answer("-3", text)) << text;
        EXPECT_FALSE(has_same_answer(text, "3")) << text;
    }
}

TEST(FinalAnswer, AHeadingDoesNotHideABox) {
    EXPECT_TRUE(has_same_answer("#### Step 1\n\\boxed{72} in 2 days", "72"));
    EXPECT_TRUE(has_same_answer("#### 72\nQuestion: \\boxed{3}", "72"));
}

TEST(FinalAnswer, OtherAnswersMatchAsText) {
    EXPECT_TRUE(has_same_answer(" Paris.\n", "Paris"));
    EXPECT_TRUE(has_same_answer("I think\n#### Paris\nmore", "Paris"));
    EXPECT_TRUE(has_same_answer("so \\boxed{\\frac{1}{2}}.", "$\\boxed{\\frac{1}{2}}$"));
    EXPECT_FALSE(has_same_answer("so \\boxed{\\frac{1}{3}}.", "$\\boxed{\\frac{1}{2}}$"));
    EXPECT_FALSE(has_same_answer("not Paris", "Paris"));
    EXPECT_FALSE(has_same_answer("4", "3/4"));
}

class ChatModel : public FineTuningTest {
protected:
    Outcome chat(const std::string& lines, const std::string& flags) {
        put("lines.txt", lines);
        return shell(fmt::format("chat {} < lines.txt", flags)).finish();
    }

    Process shell(const std::string& arguments) {
        const std::string command = fmt::format("exec {} {}", trainer_path(trainer), arguments);
        return {{"/bin/sh", "-c", command}, at(""), at(fmt::format("shell{}", ++shells_)), RLIM_INFINITY};
    }

    std::vector<Json> complete(const std::vector<Json>& records, const std::string& flags) {
        std::string lines;
        for (const Json& record : records) lines += record.dump() + "\n";
        put("prompts.jsonl", lines);
        std::vector<Json> results;
        for (const std::string& line : split(succeed("generate --prompts prompts.jsonl " + flags).out, '\n'))
            results.push_back(Json::parse(line));
        return results;
    }

    static Json message(const char* role, const std::string& content) {
        return {{"role", role}, {"content", content}};
    }

    // A new model repeats its last token. With large weights, its text depends on all the tokens before.
    // Returns the flags that name it.
    std::string wild_model(int context = 128) {
        const ModelSpec spec = spec_of({.context = context,
                                        .vocab = chat_vocabulary().size(),
                                        .padded_vocab = 384,
                                        .layers = 2,
                                        .heads = 2,
                                        .channels = 16});
        write_model_file(at("wild.bin"), {spec, finetune::random_weights(1, 0.7F)}, DType::f32);
        return "-e wild.bin --tokenizer chat.json ";
    }

    // It then answers "yes", with up to two "!", and stops.
    void tune() { succeed("-e base -i chats.jsonl -t 32 -x 80 -l 2e-2 -s 0 -m 0 -o tuned"); }

private:
    int shells_ = 0;
};

TEST_F(ChatModel, EachAnswerSeesTheWholeConversation) {
    const std::string flags = wild_model() + "-g 8 --temperature 0";
    const Outcome outcome = chat("\xEF\xBB\xBFone\r\n\ntwo <|turn|>\rthree", flags + " --system brief");
    EXPECT_EQ(outcome.status, 0) << outcome;
    Json turns = Json::array({message("system", "brief")});
    std::vector<Json> records;
    std::string expected;
    for (const char* line : {"one", "two <|turn|>", "three"}) {
        turns.push_back(message("user", line));
        records.push_back({{"messages", turns}});
        const std::string answer = as_printed(complete(records, flags).at(records.size() - 1));
        turns.push_back(message("assistant", answer));
        expected += answer + "\n";
    }
    EXPECT_EQ(outcome.out, expected);
    EXPECT_FALSE(expected.ends_with(chat("three", flags + " --system brief").out));
    EXPECT_TRUE(outcome.warns("because -g is 8")) << outcome;
}

TEST_F(ChatModel, AFullContextForgetsOldTurnsAndALongMessageIsLeftOut) {
    tune();
    std::string lines;
    for (int i = 0; i < 12; ++i) lines += "q1?\n";
    const Outcome full = chat(lines, "-e tuned -g 3 --temperature 0");
    EXPECT_EQ(full.status, 0) << full;
    EXPECT_TRUE(full.out.starts_with("yes\n") && full.warns("forgets the oldest")) << full;

    const Outcome mixed = chat(std::string(200, 'x') + "\n\xFF\nq3???\n", "-e tuned --temperature 0");
    EXPECT_EQ(mixed.status, 2);
    EXPECT_TRUE(mixed.out.starts_with("yes") && split(mixed.out, '\n').size() == 1) << mixed;
    EXPECT_TRUE(mixed.warns("context is 128") && mixed.warns("not UTF-8") && mixed.warns("2 line(s)"))
        << mixed;
}

TEST_F(ChatModel, OnATerminalLinesAreEditedAndCtrlCEndsOnlyTheAnswer) {
    const std::string flags = wild_model(100000) + "--stop-at-end=0 ";
    const std::string expected = chat("añc\n", flags + "-g 8").out;
    const Descriptor terminal(::posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC));
    ASSERT_TRUE(::grantpt(terminal.get()) == 0 && ::unlockpt(terminal.get()) == 0);
    set_variable("TERM", "vt100");
    Process process = shell(fmt::format("chat {0} -g 90000 < {1} 2> {1}", flags, ::ptsname(terminal.get())));
    const auto await = [&](const std::string& text) {
        std::string shown;
        return process.wait_until([&] {
            for (char next = 0; ::read(terminal.get(), &next, 1) == 1;) shown += next;
            return shown.find(text) != std::string::npos;
        });
    };
    // libedit shows its prompt once the terminal is raw.
    const auto type = [&](std::string_view keys) {
        return ::write(terminal.get(), keys.data(), keys.size()) > 0;
    };
    ASSERT_TRUE(await("> ") && type("ñc\001a\n"));  // Ctrl-A goes to the line's start
    ASSERT_TRUE(process.wait_until([&] { return contents("shell2.out").size() > expected.size(); }));
    process.send(SIGINT);
    ASSERT_TRUE(await("\n> ") && type("\004"));
    const Outcome outcome = process.finish();
    EXPECT_EQ(outcome.status, 0);
    EXPECT_TRUE(outcome.out.starts_with(expected.substr(0, expected.size() - 1))) << outcome;
}

TEST_F(ChatModel, WhatCannotBeAChatIsRefused) {
    make_model("plain", "--tokenizer byte");
    expect_refusal("chat -e plain", {"no chat template"});
    expect_refusal("chat -e plain --chat-template chatml", {"tokens that the model lacks"});
    expect_refusal("chat -e base --system " + std::string(200, 'x'), {"--system", "128"});
    const Outcome endless = shell("chat -e base < /dev/zero").finish();
    EXPECT_TRUE(endless.status == 2 && endless.warns("16 MiB")) << endless;
    EXPECT_TRUE(succeed("generate -e base -g 1 --prompt --version").out.starts_with("--version"));
}

TEST_F(ChatModel, PromptsGiveTheTextsOfGenerateInOrderForAnyBatch) {
    const std::string flags = wild_model() + "-g 6 --samples 2 ";
    std::vector<Json> records;
    std::string lines;
    for (const int length : {9, 1, 140, 30, 2}) {
        records.push_back(
            {{"text", std::string(length, static_cast<char>('a' + length % 26))}, {"id", length}});
        lines += records.back()["text"].get<std::string>() + "\n";
    }
    const std::vector<Json> results = complete(records, flags + "-b 3");
    EXPECT_EQ(results, complete(records, flags + "-b 1"));
    ASSERT_EQ(results.size(), 10);
    std::string joined;
    for (size_t i = 0; i < results.size(); ++i) {
        EXPECT_EQ(results[i]["index"], i / 2);
        EXPECT_EQ(results[i]["id"], records[i / 2]["id"]);
        joined += (i % 2 == 1 ? "---\n" : "") + records[i / 2]["text"].get<std::string>() +
                  as_printed(results[i]) + "\n";
    }
    put("lines.txt", lines);
    EXPECT_EQ(joined, shell("generate --interactive " + flags + "< lines.txt").finish().out);
}

TEST_F(ChatModel, ABadPromptIsRefusedWithItsLineBeforeAnyWork) {
    for (const char* bad : {R"({"text": 5})", R"({"title": "a"})", R"({"messages": []})", "{"}) {
        put("bad.jsonl", std::string(R"({"prompt": "a"})") + "\n" + bad + "\n");
        expect_refusal("generate -e base --prompts bad.jsonl", {"bad.jsonl", "2"});
    }
    EXPECT_EQ(split(succeed("generate -e base --prompts bad.jsonl -g 1 --skip-invalid").out, '\n').size(), 1);
    expect_refusal("generate -e base --prompts bad.jsonl --prompt a", {"--prompt"});
    const std::string prompts = contents("bad.jsonl");
    EXPECT_EQ(shell("generate -e base --prompts bad.jsonl --skip-invalid >> bad.jsonl").finish().status, 2);
    EXPECT_EQ(contents("bad.jsonl"), prompts);
    EXPECT_TRUE(succeed("generate -e base -g 1 -b 2").warns("no effect without --prompts"));
}

TEST_F(ChatModel, ATemplateThatRendersNothingIsRefused) {
    put("other.jinja", "{% for m in messages %}{{ m['value'] }}{% endfor %}");
    put("a.jsonl", R"({"prompt": "a", "completion": "1"})");
    for (const std::string command :
         {"chat --prompt hi", "generate --prompts a.jsonl", "eval --answers a.jsonl"}) {
        const Outcome outcome = run(command + " -e base --chat-template other.jinja -g 2");
        EXPECT_TRUE(outcome.status == 2 && outcome.warns("renders nothing")) << outcome;
    }
}

TEST_F(ChatModel, APromptThatIsTooLongToRenderIsRefusedWithItsLine) {
    put("long.jsonl", "{\"prompt\": \"a\"}\n" + Json{{"prompt", std::string(4 * kMiB + 1, 'a')}}.dump());
    expect_refusal("generate -e base --prompts long.jsonl -g 1", {"long.jsonl", "line 2", "4 MiB"});
}

TEST_F(ChatModel, ATokenizerConfigIsNeverTakenForATemplateItself) {
    const std::string command = "generate -e base --prompts one.jsonl -g 1 --chat-template config.json";
    const std::string start = R"({"chat_template": "{% for m in messages %}{{ m.content }}{% endfor %}",)";
    put("one.jsonl", R"({"prompt": "a"})");
    put("config.json", start + R"("model_max_length": Infinity})");
    EXPECT_EQ(Json::parse(succeed(command).out)["prompt_tokens"], 1);
    put("config.json", start + "}");
    expect_refusal(command, {"config.json", "not valid JSON"});
    put("config.json", R"({"chat_template": [{"name": "default", "template": "{{ messages }}"}]})");
    expect_refusal(command, {"config.json", "by name"});
}

TEST_F(ChatModel, WhatDoesNotReachTheModelIsNamed) {
    put("a.jsonl", R"({"id": 1, "prompt": "a <|turn|>", "context": "b", "tools": [{}]}
{"text": "a", "output": "b"}
{"messages": [{"role": "user", "content": "a", "train": false, "weight": 1}]})");
    const Outcome outcome = succeed("generate -e base --prompts a.jsonl -g 1");
    for (const char* words : {"not used: \"context\", \"output\"\n", "\"tools\"", "--parse-special",
                              "\"train\" that is not used (first: prompt 3)"})
        EXPECT_TRUE(outcome.warns(words)) << words << outcome;
    EXPECT_FALSE(outcome.warns("\"weight\"")) << outcome;
    const std::string generate = "generate -e base --prompts chats.jsonl -g 1 ";
    expect_refusal(generate + "--field typo", {"no field \"typo\""});
    EXPECT_TRUE(succeed(generate + "--completion-field typo").warns("--completion-field has no effect"));
    put("b.jsonl", R"({"question": "a", "answer": "1", "context": "b"})");
    EXPECT_TRUE(succeed("eval -e base --answers b.jsonl -g 1").warns("not used: \"context\""));
    EXPECT_TRUE(chat("a <|turn|>\n", "-e base -g 1").warns("--parse-special"));
}

TEST_F(ChatModel, AChatNamesADroppedMessageAndTakesNoUtf16) {
    put("deaf.jinja", "{% for m in messages %}{{ m.role }}{% endfor %}");
    EXPECT_TRUE(chat("why\n", "-e base -g 1 --chat-template deaf.jinja").warns("the chat template drops"));
    EXPECT_FALSE(chat("why\nhow\n", "-e base -g 1").warns("drops"));
    const Outcome wide = chat(std::string("h\0i\0\n\0", 6), "-e base -g 1");
    EXPECT_TRUE(wide.status == 2 && wide.out.empty() && wide.warns("UTF-16")) << wide;
}

TEST_F(ChatModel, AnIdIsNeverRoundedAndAnIdleFlagIsNamed) {
    const std::string command = "generate -e base --prompts a.jsonl -g 1";
    put("a.jsonl", R"({"text": "a", "id": 18446744073709551615})");
    const Outcome outcome = succeed(command + " --completion-field answer");
    EXPECT_TRUE(outcome.says("\"id\":18446744073709551615,")) << outcome;
    EXPECT_TRUE(outcome.warns("--completion-field has no effect")) << outcome;
    put("a.jsonl", R"({"text": "a", "id": 18446744073709551617})");
    expect_refusal(command, {"line 1", "\"id\"", "string"});
}

TEST_F(ChatModel, PlainTextIsNotCalledABadRecord) {
    put("lines.txt", "one\ntwo\n");
    put("table.csv", "question,answer\na,1\n");
    for (const std::string command : {"generate --prompts", "eval --answers", "eval --choices"})
        expect_refusal(command + " lines.txt -e base", {"lines.txt", "plain text", "JSON Lines"});
    expect_refusal("eval -e base --answers table.csv --tables 0", {"table.csv", "--tables 1"});
    put("records.txt", R"({"prompt": "a"})");
    succeed("generate -e base -g 1 --prompts records.txt");
}

TEST_F(ChatModel, QuestionsThatAreNotScoredAsTheyLookAreNamed) {
    const std::string command = "eval -e base -g 1 --answers q.jsonl";
    put("q.jsonl", R"({"instruction": "a", "input": "b", "answer": 1e-5}
{"question": "a", "output": "Add them.\nIt is 9."}
{"prompt": "a", "chosen": "1", "rejected": "2"})");
    const Outcome outcome = succeed(command);
    EXPECT_TRUE(outcome.warns("1 of the 3 right answers are not numbers") && outcome.warns("Add them."))
        << outcome;
    EXPECT_TRUE(outcome.warns("not used: \"rejected\"\n")) << outcome;
    put("q.jsonl", R"({"problem": "a", "answer": "1"})");
    expect_refusal(command, {"\"problem\"", "--prompt-field"});
    put("q.jsonl", R"({"question": "a", "answer": "So ####"})");
    expect_refusal(command, {"line 1", "does not end with an answer"});
    put("q.jsonl", R"({"question": "a", "answer": ["1", "one"]})");
    expect_refusal(command, {"line 1", "\"answer\" is a list of strings", "one text"});
    put("q.jsonl", R"({"question": "a", "answer": {"value": "1", "aliases": ["one"]}})");
    expect_refusal(command, {R"("answer" is an object with "value", "aliases")", "one text"});
    put("q.jsonl", R"({"question": "a", "answer": "1"})");
    EXPECT_TRUE(succeed(command + " --input-format text").warns("--input-format text has no effect"));
    EXPECT_FALSE(succeed(command + " --input-format jsonl").warns("no effect"));

    put("q.jsonl",
        R"({"id": 1, "subject": "s", "passage": "p", "question": "a", "choices": ["x"], "answer": 0})");
    EXPECT_TRUE(succeed("eval -e base --choices q.jsonl").warns("not used: \"passage\"\n"));
}

TEST_F(ChatModel, TheTemplateOfATokenizerThatIsNotTakenIsNamed) {
    Tokenizer(chat_vocabulary()).save(at("other.json"));
    EXPECT_TRUE(succeed("generate -e base -g 1 --tokenizer other.json").warns("keeps its own tokenizer"));
    EXPECT_FALSE(succeed("generate -e base -g 1 --tokenizer chat.json").warns("keeps its own tokenizer"));
}

TEST_F(ChatModel, AnswersAreScoredByExactMatch) {
    tune();
    const std::vector<Json> results =
        complete({{{"prompt", "q1?"}, {"completion", "unseen"}}}, "-e tuned --temperature 0");
    EXPECT_EQ(results.at(0)["finish_reason"], "stop");
    const std::string answer = results[0]["completion"];
    put("questions.jsonl",
        Json{{"question", "q1?"}, {"answer", "As a rule.\n#### " + answer}}.dump() + "\n" +
            Json{{"question", "q1?"}, {"answer", "#### no"}}.dump() + "\n" +
            Json{{"messages", {message("user", "q1?"), message("assistant", answer)}}}.dump());
    EXPECT_EQ(evaluate("-e tuned --answers questions.jsonl"),
              (Json{{"correct", 2}, {"total", 3}, {"accuracy", 2.0 / 3}}));
    EXPECT_TRUE(succeed("eval -e tuned --answers questions.jsonl -g 1").warns("3 of the 3 answers"));
    put("open.jsonl", R"({"question": "q"})");
    expect_refusal("eval -e tuned --answers open.jsonl", {"open.jsonl", "\"answer\""});
}

TEST_F(ChatModel, EvalCountsTheTargetsOfConversationsAndPairs) {
    const Outcome training =
        succeed("-e base -i chats.jsonl -j chats.jsonl -t 32 -x 20 -l 2e-2 -s 0 -m -1 -o run");
    const Json chats = evaluate("-e run -j chats.jsonl");
    EXPECT_EQ(chats["tokens"], 20 * (4 + 5 + 6));  // "yes", "yes!" and "yes!!", each with its end of turn
    EXPECT_NEAR(chats["loss"].get<double>(), training.val_losses().back(), 1e-5);
    EXPECT_NEAR(evaluate("-e run -j chats.jsonl -t 24 -b 1")["loss"].get<double>(),
                chats["loss"].get<double>(), 1e-5);
    const Json pairs = evaluate("-e run -j pairs.jsonl");
    EXPECT_EQ(pairs["tokens"], 60 * (4 + 3));
    EXPECT_EQ(pairs["pairs"], 60);
    EXPECT_EQ(pairs["preference_accuracy"], 1);
}

TEST_F(ChatModel, MaskedDocumentsScoreAsEachDoesAlone) {
    train("run");
    put("one.txt", "abcdefg\n");
    put("three.txt", "abcdefg\nabcdefg\nabcdefg\n");
    const auto bits = [&](const std::string& flags) {
        return evaluate("-e run --split lines -j " + flags)["bits_per_byte"].get<double>();
    };
    EXPECT_NEAR(bits("three.txt --mask-documents"), bits("one.txt"), 1e-5);
    EXPECT_GT(std::abs(bits("three.txt") - bits("one.txt")), 1e-4);
}

TEST_F(ChatModel, QuestionsOfSeveralSplitsOrWithSpecialTokensAreNamed) {
    for (const std::string split : {"train", "test"})
        put("set/" + split + ".jsonl", R"({"question": "a <|endoftext|>", "answer": "1"})");
    train("plain", "-x 1");
    const Outcome outcome = succeed("eval -e plain -g 1 --answers set");
    EXPECT_TRUE(outcome.warns("holds both") && outcome.warns("a special token's text")) << outcome;
    put("q.jsonl", R"({"question": "a <|endoftext|>", "choices": ["x", "y"], "answer": 0})");
    EXPECT_TRUE(succeed("eval -e plain --choices q.jsonl").warns("holds the special token"));
    EXPECT_FALSE(succeed("eval -e plain --choices q.jsonl --parse-special").warns("special token"));
    put("q.txt", contents("q.jsonl"));
    EXPECT_FALSE(succeed("eval -e plain --choices q.txt --input-format jsonl").warns("no effect"));
}

TEST_F(ChatModel, AnAnswerOfSeveralLinesCountsWithoutAnEndToken) {
    std::string text;
    for (int i = 0; i < 100; ++i) text += "Question: x\nAnswer: go\n#### 7\n";
    put("qa.txt", text);
    succeed(kTinyModel +
            "--channels 32 --context 64 --tokenizer char -i qa.txt -x 200 -l 1e-2 -s 0 -o chars");
    put("q.jsonl", R"({"question": "x", "answer": "7"})");
    EXPECT_EQ(evaluate("-e chars --answers q.jsonl -g 25")["correct"], 1);
}

TEST_F(ChatModel, APromptsOwnAnswerMayHaveAnyForm) {
    EXPECT_EQ(complete({{{"prompt", "a"}, {"output", {"3", "three"}}}}, "-e base -g 3"),
              complete({{{"prompt", "a"}}}, "-e base -g 3"));
}

TEST_F(ChatModel, ATemplateChangesNothingForPlainText) {
    train("plain", "-x 1");
    const std::string flags = "-e plain -g 3000 --temperature 100 ";
    EXPECT_EQ(complete({{{"text", "a"}}}, flags + "--chat-template chatml"),
              complete({{{"text", "a"}}}, flags));
}

TEST_F(ChatModel, WithoutATemplateAPromptStaysAsItIsWritten) {
    train("plain", "-x 1");
    const std::string text = "\n\nHuman: hi\n\nAssistant:";
    EXPECT_EQ(complete({{{"prompt", text}}}, "-e plain -g 2"), complete({{{"text", text}}}, "-e plain -g 2"));
    put("p.jsonl", "{\"prompt\": \"a\"}\n{\"prompt\": \"a\", \"system\": \"b\"}\n");
    expect_refusal("generate -e plain --prompts p.jsonl", {"line 2", "no chat template"});
    put("p.jsonl", R"({"id": 1, "text": null})");
    expect_refusal("generate -e plain --prompts p.jsonl", {"missing or empty", "--field"});
}

TEST_F(ChatModel, ChoicesAndAnswersThatAreNoPlainTextsAreNamed) {
    put("q.jsonl", R"({"question": "q", "choices": [0.10, 2.50], "answer": 1})");
    EXPECT_TRUE(succeed("eval -e base --choices q.jsonl").warns("2.5 for 2.50"));
    put("q.jsonl", R"({"question": "q", "answer": "['a', 'b']"})");
    EXPECT_TRUE(succeed("eval -e base -g 1 --answers q.jsonl").warns("look like lists"));
}

TEST_F(ChatModel, AnswersMayFollowMessagesAndKeepTheirOwnFormat) {
    put("q.jsonl", R"({"messages": [{"role": "user", "content": "a"}], "answer": "1"})");
    put("held.jsonl.txt", "abc abc abc");
    EXPECT_EQ(evaluate("-e base -g 1 --answers q.jsonl")["total"], 1);
    EXPECT_FALSE(succeed("eval -e base -g 1 --answers q.jsonl -j held.jsonl.txt --input-format text")
                     .warns("no effect"));
}

TEST_F(ChatModel, AResumeLeavesStandardInputAlone) {
    put("t.jinja", "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}");
    const Outcome first =
        shell("-e base -i chats.jsonl -x 1 -s 0 -o run --chat-template /dev/stdin < t.jinja").finish();
    ASSERT_EQ(first.status, 0) << first;
    put("t.jinja", "{{ messages }}");
    EXPECT_FALSE(shell("-y 1 -o run -x 2 < t.jinja").finish().says("has changed"));
}

using PromptFiles = FineTuningTest;

TEST_F(PromptFiles, FieldsMayBeMissingAndIdsAreCopiedOrNamed) {
    const std::string command = "generate -e base -g 1 --prompts p.jsonl ";
    put("p.jsonl", R"({"prompt":"a","id":1.10})"
                   "\n"
                   R"({"prompt":"b","answer":"c"})");
    const Outcome outcome = succeed(command + "--field text --completion-field answer");
    for (const char* note : {"--field has no effect", kRewrittenNumberNote})
        EXPECT_TRUE(outcome.warns(note)) << outcome;
    put("p.jsonl", R"({"prompt":"a","id":[12345678901234567890123]})");
    EXPECT_TRUE(succeed(command).warns(kRewrittenNumberNote));
}

TEST_F(PromptFiles, NoAnswerAtTheEndReachesTheModel) {
    put("p.jsonl",
        R"({"messages":[{"role":"user","content":"q"},{"role":"assistant","content":"so 7"}],"a":"7"})");
    const std::string command = "generate -e base -g 1 --prompts p.jsonl";
    EXPECT_EQ(succeed(command + " --completion-field a").out, succeed(command).out);
}

TEST_F(PromptFiles, APipedTableGetsAdvice) {
    const Outcome outcome = shell(R"(printf 'id,prompt\n1,a\n' | "$0" generate -e base --prompts -)");
    EXPECT_TRUE(outcome.warns("--input-format csv")) << outcome;
    expect_refusal("generate -e base -g3", {"-g 3"});
    succeed("generate -e base -g 1 --prompts chats.jsonl --input-format jsonl");
}

}  // namespace chat_command_test
}  // namespace llmc
