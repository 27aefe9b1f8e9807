// The forms and files in which conversations and preference pairs come.
#include "dev/test/chat_support.h"
#include "dev/test/tokenize_support.h"

namespace llmc::chat_records_test {

class ChatRecords : public ChatDataTest {
protected:
    const Strings one_turn_{"user:Hi<|end|>\nassistant:⟦Yes<|end|>⟧"};

    bool holds_chat(const std::string& name, const std::string& bytes) {
        return holds_conversations(put(name, bytes), options_.text, options_.chat, options_.notice);
    }
};

TEST_F(ChatRecords, ARecordPastTheLimitIsRefusedAsWhatItIs) {
    const std::string start = R"({"prompt":"Hi","completion":"Yes","unused":")";
    const std::string longest = start + std::string(kLongestRecord - start.size() - 2, 'a') + "\"}";
    const std::string longer = "{ " + longest.substr(1), usual = start + "\"}";
    for (const auto& [open, between, close] : {std::array{"", "\r\n", "\n"}, std::array{"[", ",\n", "]"}}) {
        const auto count = [&, path = put("a.json", open + longer + between + usual + between + longer +
                                                        close)](const TextOptions& text) {
            int records = 0;
            for_each_record(path, text, ignore_notice, [&](const OrderedJson& /*record*/) { ++records; });
            return records;
        };
        EXPECT_TRUE(is_refused([&] { count({}); }, {"line 1", "longer than 32 MiB"}));
        EXPECT_EQ(count({.skip_invalid = true}), 1);
        put("a.json", open + longest + close);
        EXPECT_EQ(count({}), 1);
        EXPECT_TRUE(holds_chat("b.json", open + longer + close));
        EXPECT_FALSE(holds_chat("b.json", open + (R"({"text":"a",)" + longest.substr(1)) + close));
    }
}

TEST_F(ChatRecords, EveryFormGivesTheSameConversation) {
    for (
        const char* line : {
            R"({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}]})",
            R"({"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yes"}]})",
            R"({"messages": [{"role": "User ", "content": [{"type": "text", "text": "Hi"}], "name": null},
                {"role": "model", "content": "Yes", "tool_calls": null}], "text": null, "tools": ""})",
            R"({"messages": "[{\"role\":\"user\",\"content\":\"Hi\"},{\"role\":\"assistant\",\"content\":\"Yes\"}]"})",
            R"({"prompt": "Hi", "completion": "Yes", "score": NaN, "": "0"})",
            R"({"prompt": [{"role": "user", "content": "Hi"}], "completion": [{"role": "assistant", "content": "Yes"}]})",
            R"({"instruction": "Hi", "input": "", "output": "Yes", "system": "", "history": []})",
        }) {
        const std::string array = fmt::format("[{}]", line);
        EXPECT_TRUE(holds_chat("a.json", array)) << line;
        EXPECT_EQ(marked(array), one_turn_) << line;
    }
    EXPECT_EQ(
        marked(
            R"({"system": "Be", "history": [["a", "b"]], "instruction": "Add", "input": "1 2", "output": 3})"),
        Strings{"system:Be<|end|>\nuser:a<|end|>\nassistant:⟦b<|end|>⟧\nuser:Add\n\n1 "
                "2<|end|>\nassistant:⟦3<|end|>⟧"});
}

TEST_F(ChatRecords, FlagsNameTheFields) {
    const std::string line = R"({"question": "Hi", "answer": "Yes", "text": "both", "id": 1})";
    options_.chat = {.prompt_field = "question", .completion_field = "answer"};
    EXPECT_TRUE(holds_chat("a.jsonl", line));
    EXPECT_EQ(marked(line), one_turn_);
    EXPECT_TRUE(mentions(notices_, {R"(not used: "id", "text")"}));
    options_.chat.completion_field = "reply";
    EXPECT_TRUE(
        is_refused([&] { read(line); },
                   {"line 1", R"("reply", which --completion-field names, is missing)", R"("answer")"}));
    options_.chat.completion_field.clear();
    EXPECT_TRUE(is_refused([&] { read(line); }, {"its answer is missing or empty", "--completion-field"}));
    EXPECT_TRUE(holds_chat("a.csv", "question,answer\n"));
    options_.text.tables = false;
    EXPECT_TRUE(is_refused([&] { holds_chat("a.csv", "question,answer\n"); }, {"a.csv", "--tables 1"}));
    options_.text.field = "question";
    EXPECT_TRUE(is_refused([&] { holds_chat("a.jsonl", line); }, {"--field", "--prompt-field"}));
}

TEST_F(ChatRecords, EveryFormGivesTheSamePair) {
    const std::string user = R"({"role": "user", "content": "Hi"})",
                      yes = R"({"role": "assistant", "content": "Yes"})",
                      no = R"({"role": "assistant", "content": "No"})";
    for (const std::string& fields : Strings{
             R"("prompt": "Hi", "chosen": "Yes", "rejected": "No")",
             R"("chosen": "Hi Yes", "rejected": "Hi No")",
             R"("prompt": "\n\nHuman: Hi\n\nAssistant:", "chosen": " Yes", "rejected": " No")",
             R"("chosen": "\n\nHuman: Hi\n\nAssistant: Yes", "rejected": "\n\nHuman: Hi\n\nAssistant: No")",
             fmt::format(R"("prompt": [{}], "chosen": [{}], "rejected": [{}])", user, yes, no),
             fmt::format(R"("conversations": [{}], "chosen": {}, "rejected": {})", user, yes, no),
             fmt::format(R"("chosen": [{0}, {1}], "rejected": [{0}, {2}])", user, yes, no),
             fmt::format(
                 R"("prompt": "Hi", "messages": [{0}, {1}], "chosen": [{0}, {1}], "rejected": [{0}, {2}])",
                 user, yes, no),
         }) {
        const Corpus data = read("{" + fields + "}").packed(100);
        EXPECT_TRUE(data.has_pairs());
        EXPECT_EQ(marked(data), (Strings{one_turn_[0], "user:Hi<|end|>\nassistant:⟦No<|end|>⟧"})) << fields;
    }
    // An answer that both halves share is part of the prompt.
    EXPECT_EQ(marked(fmt::format(R"({{"chosen": [{0}, {1}, {0}, {1}], "rejected": [{0}, {1}, {0}, {2}]}})",
                                 user, yes, no))[0],
              "user:Hi<|end|>\nassistant:Yes<|end|>\n" + one_turn_[0]);
    const std::string pair = R"({"prompt": "Hi", "chosen": "Yes", "rejected": "No"})";
    EXPECT_TRUE(is_refused(
        [&] {
            read(chat_line({"a", "b"}) + pair);
        },
        {"line 2 is a preference pair", "line 1"}));
    options_.chat.loss_on = LossOn::all;
    EXPECT_TRUE(is_refused([&] { read(pair); }, {"--loss-on all"}));
}

TEST_F(ChatRecords, ToolsReachTheTemplateAsObjectsInTheFilesOrder) {
    use_template(
        "{{ tools | tojson }}{% for m in messages %}{{ m.role }}:{% if m.tool_calls %}"
        "{{ m.tool_calls[0].function | tojson }}{% else %}{{ m.content }}{% endif %}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}");
    const Strings expected{
        R"([{"name": "f", "about": "g"}]user:Hi<|end|>assistant:)"
        R"(⟦{"name": "f", "arguments": {"z": 1, "a": 2}}<|end|>⟧tool:3<|end|>assistant:⟦Yes<|end|>⟧)"};
    EXPECT_EQ(
        marked(R"({"tools": [{"name": "f", "about": "g"}], "messages": [{"role": "user", "content": "Hi"},)"
               R"( {"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f",)"
               R"( "arguments": "{\"z\":1,\"a\":2}"}}]}, {"role": "tool", "content": "3"},)"
               R"( {"role": "assistant", "content": "Yes"}]})"),
        expected);
    EXPECT_EQ(
        marked(
            R"({"tools": "[{\"name\":\"f\",\"about\":\"g\"}]", "conversations": [{"from": "human", "value": "Hi"},)"
            R"( {"from": "function_call", "value": "{\"name\":\"f\",\"arguments\":{\"z\":1,\"a\":2}}"},)"
            R"( {"from": "observation", "value": "3"}, {"from": "gpt", "value": "Yes"}]})"),
        expected);
}

TEST_F(ChatRecords, AnswersInAPromptAreContextInEveryForm) {
    const Json turns = Json::parse(chat_line({"a", "b", "c"})).at("messages");
    for (const Json& prompt :
         {turns, Json(turns.dump()), Json("\n\nHuman: a\n\nAssistant: b\n\nHuman: c\n\nAssistant:")}) {
        EXPECT_EQ(marked(Json{{"prompt", prompt}, {"completion", "d"}}.dump()),
                  Strings{"user:a<|end|>\nassistant:b<|end|>\nuser:c<|end|>\nassistant:⟦d<|end|>⟧"})
            << prompt;
    }
    EXPECT_TRUE(is_refused([&] { read(R"({"prompt": "a", "chosen": "b"})"); }, {"\"rejected\" is missing"}));
}

TEST_F(ChatRecords, AToolCallKeepsItsWeight) {
    const std::string line =
        R"({"conversations": [{"from": "human", "value": "a"}, {"from": "function_call", "value": {"name": "f"},)"
        R"( "weight": 0}, {"from": "observation", "value": "3"}, {"from": "gpt", "value": "b"}]})";
    EXPECT_EQ(marked(line), Strings{"user:a<|end|>\nassistant:<|end|>\ntool:3<|end|>\nassistant:⟦b<|end|>⟧"});
    options_.chat.loss_on = LossOn::all;
    read(line);
    EXPECT_TRUE(mentions(notices_, {"weight 0, which --loss-on all trains on"}));
}

TEST_F(ChatRecords, PlainTextStaysPlainText) {
    const std::string chat = chat_line({"Hi", "Yes"});
    EXPECT_FALSE(holds_chat("a.txt", chat));
    EXPECT_FALSE(holds_chat("a.jsonl", R"({"question": "Hi", "answer": "Yes"})"));
    EXPECT_FALSE(holds_chat("a.jsonl", chat + R"({"text": "a"})"));
    EXPECT_FALSE(holds_chat("a.bin", token_file({1, 2})));
    EXPECT_EQ(notices_, "");
    EXPECT_FALSE(holds_chat("a.jsonl", R"({"instruction": "Hi", "output": "Yes", "text": "Hi Yes"})"));
    EXPECT_TRUE(mentions(notices_, {"read as plain text", "--prompt-field instruction"}));
    notices_.clear();
    EXPECT_FALSE(holds_chat("a.jsonl", R"({"text": "Hi Yes", "prompt": "Hi", )" + chat.substr(1)));
    EXPECT_TRUE(mentions(notices_, {"read as plain text", "remove that field.\n"}));
    options_.text.field = "prompt";
    EXPECT_FALSE(holds_chat("a.jsonl", R"({"prompt": "Hi", "completion": "Yes"})"));
}

TEST_F(ChatRecords, FilesAreReadAsTheyAreSaved) {
    const std::string record = R"({"prompt": "Hi", "completion": "Yes"})";
    for (const std::string& bytes : Strings{
             "\xEF\xBB\xBF" + record + "\r\n\r\n",
             "[" + record + "]",
             "\r\n[\r\n  {\r\n    \"prompt\": \"Hi\", \"x\": [\"],\\\"\\\\\"],\r\n    \"completion\": "
             "\"Yes\"\r\n  },\r\n]\r\n",
             wide_bytes<char16_t>(u"\uFEFF[{\"prompt\": \"Hi\",\n\"completion\": \"Yes\"}]", false),
         }) {
        EXPECT_TRUE(holds_chat("a.json", bytes)) << bytes;
        EXPECT_EQ(marked(read_path(at("a.json")).packed(100)), one_turn_) << bytes;
    }
    put("set/README.md", "About");
    put("set/dataset_info.json", "{\n}");
    put("set/data/train.jsonl", record);
    EXPECT_TRUE(holds_conversations(at("set"), {}, {}));
    EXPECT_EQ(marked(read_path(at("set")).packed(100)), one_turn_);
    EXPECT_TRUE(mentions(notices_, {"leaving out", "README.md", "dataset_info.json"}));
}

TEST_F(ChatRecords, LongFilesKeepTheirOrderAndTheirLineNumbers) {
    const std::string padding(20'000, 'x');
    std::string array = "[\n";
    for (int i = 0; i < 80; ++i)
        array += fmt::format("{{\"prompt\": \"{}\",\n\"completion\": \"a\", \"x\": \"{}\"}},\n", i, padding);
    const Corpus data = read(array + "]").packed(100);
    ASSERT_EQ(examples_of(data).size(), 80U);
    for (int i = 0; i < 80; ++i) EXPECT_EQ(examples_of(data)[i].question, std::to_string(i));
    EXPECT_TRUE(is_refused([&] { read(array + "{\"prompt\": 1}]"); }, {"line 162 (record 81)"}));
}

TEST_F(ChatRecords, FaultsNameFileAndLine) {
    const std::string good = chat_line({"Hi", "Yes"});
    for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
             {R"({"messages": [)", "broken JSON"},
             {R"({"messages": 3})", "not a list of messages"},
             {R"({"messages": ["Hi"]})", "not an object"},
             {R"({"messages": [{"role": "user", "text": "Hi"}]})", R"((it has values for "role", "text"))"},
             {R"({"messages": [{"role": "end|><|user", "content": "Hi"}]})", "the role"},
             {R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})", "image"},
             {R"({"messages": [{"role": "assistant", "content": [{"type": "reasoning", "text": "So"}]}]})",
              "reasoning_content"},
             {R"({"prompt": "Hi", "completion": "[{'role': 'assistant'}]"})", "json.dumps"},
             {R"({"prompt": "Hi", "completion": null})", "--completion-field"},
             {"{\"prompt\": \"caf\xE9\", \"completion\": \"a\"}", "--encoding"},
         }) {
        const std::string lines = good + "\n" + line + "\n" + good;
        options_.text.skip_invalid = false;
        EXPECT_TRUE(is_refused([&] { read(lines); }, {"chats.jsonl\", line 3", cause, "--skip-invalid"}));
        options_.text.skip_invalid = true;
        EXPECT_EQ(read(lines).size(), 2);
    }
    EXPECT_TRUE(mentions(notices_, {"skipped 1 invalid line", "was skipped is", "chats.jsonl\", line 3"}));
    EXPECT_TRUE(is_refused([&] { read("[\n" + good + "," + good); }, {"line 3", "not closed"}));
    EXPECT_TRUE(is_refused([&] { read("[\n" + good + "]\n" + good); }, {"line 4", "more follows", "jq -c"}));
    EXPECT_TRUE(is_refused([&] { read("[\n{\"prompt\": \"a,\n\"completion\": \"b\"}]"); },
                           {"line 2", "closing quote"}));
    EXPECT_TRUE(is_refused([&] { read("[" + good + "]\n[" + good + "]\n"); }, {"jq -c '.[]'"}));
    EXPECT_TRUE(is_refused([&] { read("[]"); }, {"no conversations"}));
}

TEST_F(ChatRecords, AnArrayNeedsNoEndingAndAHugeRecordIsNoText) {
    for (const char* name : {"data", "data.json.1", "data.jl"})
        EXPECT_TRUE(holds_chat(name, "[\n {\n  \"prompt\": \"a\", \"completion\": \"b\"}]")) << name;
    EXPECT_FALSE(holds_chat("notes", "[{see below}]"));
    std::string values(2 * kMaxJsonValues, ',');
    for (size_t at = 0; at < values.size(); at += 2) values[at] = '0';
    EXPECT_TRUE(holds_chat("a.jsonl", R"({"messages": [)" + values + "0]}"));
}

TEST_F(ChatRecords, APromptNeedsNoAnswer) {
    std::vector<size_t> turns;
    for_each_record(put("prompts", R"([{"prompt": "a"}, {"instruction": "a", "output": "b"}])"), {},
                    ignore_notice, [&](const OrderedJson& record) {
                        turns.push_back(read_prompt_record(record, {}).conversation.size());
                    });
    EXPECT_EQ(turns, (std::vector<size_t>{1, 2}));
}

TEST_F(Tokenize, ReadsAJsonArrayOfTexts) {
    EXPECT_EQ(tokens_of({put("a.json", "[\n {\"text\": \"a\"},\n {\"text\": \"b\"}\n]")}), "|a|b");
    EXPECT_EQ(tokens_of({put("a.jsonl", "[1]\n{\"text\": \"a\"}"), "--skip-invalid"}), "|a");
}

TEST_F(Tokenize, NotesConversationsThatAreReadAsText) {
    const std::string path = put("a.jsonl", R"({"instruction": "Hi", "output": "Yes", "text": "Hi Yes"})");
    EXPECT_TRUE(mentions(printed({path}), {"read as plain text", "-i with --prompt-field instruction"}));
}

TEST_F(ChatRecords, AFolderWithSeveralSplitsGetsANote) {
    for (const auto& [train, other, is_noted] : std::vector<std::tuple<std::string, std::string, bool>>{
             {"a/train.jsonl", "a/test.jsonl", true},
             {"b/train/0.txt", "b/Validation/0.txt", true},
             {"c/train.py", "c/test.py", false},
             {"test/train-0.jsonl", "test/train-1.jsonl", false}}) {
        notices_.clear();
        put(train, chat_line({"Hi", "Yes"}));
        put(other, chat_line({"Hi", "Yes"}));
        data_kind(at(*fs::path(train).begin()), {}, {}, options_.notice);
        EXPECT_EQ(static_cast<bool>(mentions(notices_, {train, other, "one set"})), is_noted) << train;
    }
}

TEST_F(Tokenize, SendsConversationsToTheTrainer) {
    EXPECT_TRUE(is_refused(
        [&] {
            run({put("a.jsonl", chat_line({"Hi", "Yes"}))});
        },
        {"holds conversations", "-i"}));
    EXPECT_TRUE(is_refused([&] { run({put("b.jsonl", R"({"question": "Hi", "answer": "Yes"})")}); },
                           {"--field", "--prompt-field"}));
}

TEST_F(ChatRecords, JsonInAStringIsReadAsPythonWritesIt) {
    const std::string asked = R"({"role": "user", "content": "tide \ud83d", "score": NaN})",
                      answer = R"({"from": "gpt", "value": "Yes"})";
    for (const Json& record : {Json{{"prompt", "[" + asked + "]"}, {"completion", answer}},
                               Json{{"messages", "[" + asked + "," + answer + "]"}}})
        EXPECT_EQ(marked(record.dump()), marked(chat_line({"tide \uFFFD", "Yes"}))) << record;
}

TEST_F(ChatRecords, APairsPromptHoldsNeitherAnswer) {
    const Strings expected = marked(R"({"prompt": "Hi", "chosen": "Yes", "rejected": "No"})");
    const auto after = [](const char* answer) {
        Json record = Json::parse(chat_line({"Hi", answer}));
        record.update({{"chosen", "Yes"}, {"rejected", "No"}});
        return record.dump();
    };
    EXPECT_EQ(marked(after("Yes")), expected);
    EXPECT_EQ(marked(after("No")), expected);
    EXPECT_EQ(notices_, "");
    read(after("Perhaps"));
    EXPECT_TRUE(mentions(notices_, {"a prompt that already ends with an answer"}));
}

TEST_F(ChatRecords, APromptIsSplitOffWithoutSpacesOrSaidToBeEmpty) {
    EXPECT_EQ(marked(R"({"chosen": "什么颜色？是蓝色。", "rejected": "什么颜色？是绿色。"})"),
              marked(R"({"prompt": "什么颜色？", "chosen": "是蓝色。", "rejected": "是绿色。"})"));
    EXPECT_EQ(notices_, "");
    read(R"({"chosen": "Yes", "rejected": "No"})");
    EXPECT_TRUE(mentions(notices_, {"an empty turn of the user"}));
}

TEST_F(ChatRecords, AnAnswerThatIsLabelledBadIsNamed) {
    read(R"({"prompt": "a", "completion": "b", "label": true})");
    EXPECT_FALSE(mentions(notices_, {"bad answer"}));
    read(R"({"prompt": "a", "completion": "b", "label": false})");
    EXPECT_TRUE(mentions(notices_, {"1 record(s) have the label false"}));
}

TEST_F(ChatRecords, ProseUnderTheNameOfAListIsLeftUnread) {
    EXPECT_EQ(marked(R"({"instruction": "Hi", "output": "Yes", "history": ""})"), one_turn_);
    EXPECT_EQ(notices_, "");
    EXPECT_EQ(marked(R"({"prompt": "Hi", "completion": "Yes", "history": "Born 1900", "tools": "a saw"})"),
              one_turn_);
    EXPECT_TRUE(mentions(notices_, {R"(not used: "history", "tools")"}));
    EXPECT_TRUE(is_refused([&] { read(R"({"prompt": "a", "completion": "b", "history": "[['a', 'b']]"})"); },
                           {"history"}));
}

TEST_F(ChatRecords, NoTurnIsDoubledWhereThePromptMeetsTheAnswer) {
    const Json system{{"role", "system"}, {"content", "Be"}},
        turns = Json::parse(chat_line({"Hi", "Yes"}))["messages"];
    EXPECT_EQ(marked(Json{{"prompt", turns}, {"completion", "Yes"}}.dump()), one_turn_);
    EXPECT_EQ(marked(Json{{"prompt", {system, turns[0]}}, {"completion", turns}}.dump()),
              Strings{"system:Be<|end|>\n" + one_turn_[0]});
}

TEST_F(ChatRecords, OneMessageInAStringIsToldFromOtherData) {
    const auto line = [](const char* answer) {
        return Json{{"prompt", "Hi"}, {"completion", answer}}.dump();
    };
    for (const char* printed : {"{'from': 'gpt', 'value': 'Yes'}", "{'role': 'assistant', 'content': 'Yes'}"})
        EXPECT_TRUE(is_refused([&] { read(line(printed)); }, {"json.dumps"}));
    for (const char* data : {R"({"from": "model", "value": 30})", "{'from': 'Oslo', 'value': 30}"})
        EXPECT_EQ(marked(line(data)), marked(chat_line({"Hi", data})));
}

TEST_F(ChatRecords, AToolsTextMayComeInParts) {
    const auto line = [](const Json& result) {
        Json record = Json::parse(chat_line({"Hi", "Wait", "", "Yes"}));
        record["messages"][2] = {{"role", "tool"}, {"content", result}};
        return record.dump();
    };
    EXPECT_EQ(marked(line(Json::array({{{"type", "text"}, {"text", "22 C"}}}))), marked(line("22 C")));
}

TEST_F(ChatRecords, AFileThatCannotBeReadIsNotSaidToLackRecords) {
    put("set/train.jl", chat_line({"Hi", "Yes"}));
    put("set/test.jl", chat_line({"Hi", "Yes"}));
    put("set/more.jsonl.xz", std::string("\xFD"
                                         "7zXZ\0",
                                         6));
    put("set/other.parquet", "<html>");
    for_each_record(at("set"), {}, options_.notice, [](const OrderedJson&) {});
    EXPECT_TRUE(mentions(notices_, {"xz -dc", "Did its download fail", "holds both"}));
    EXPECT_EQ(notices_.find("without records"), std::string::npos);
}

TEST_F(ChatRecords, ANamedFieldHasNoOtherMeaning) {
    for (const char* name : {"history", "system", "tools"}) {
        options_.chat = {.prompt_field = name, .completion_field = "reply"};
        EXPECT_EQ(marked(Json{{name, Json::parse(chat_line({"Hi"}))["messages"]}, {"reply", "Yes"}}.dump()),
                  one_turn_)
            << name;
    }
    options_.chat.prompt_field.clear();
    EXPECT_EQ(marked(R"({"messages": [{"role": "user", "content": "Hi"}], "reply": "Yes"})"), one_turn_);
}

TEST_F(ChatRecords, WhatAWholeAnswerReplacesIsNamed) {
    const auto turns = [](const Strings& texts) { return Json::parse(chat_line(texts))["messages"]; };
    EXPECT_EQ(marked(Json{{"prompt", turns({"a", "b", "Hi"})}, {"completion", turns({"Hi", "Yes"})}}.dump()),
              marked(Json{{"prompt", turns({"a", "b", "Hi"})}, {"completion", "Yes"}}.dump()));
    read(Json{{"prompt", turns({"Hello"})}, {"completion", turns({"Hi", "Yes"})}}.dump());
    read(Json{{"instruction", "Hi"}, {"input", "there"}, {"output", turns({"Hi", "Yes"})}}.dump());
    EXPECT_TRUE(mentions(notices_, {"a second turn of the user", R"(not used: "input", "instruction")"}));
}

TEST_F(ChatRecords, NullArgumentsOfACallAreNamed) {
    Json record = Json::parse(chat_line({"Hi", "Yes"}));
    record["messages"][1]["tool_calls"] =
        Json::parse(R"([{"function": {"name": "f", "arguments": {"a": null}}}])");
    read(record.dump());
    EXPECT_TRUE(mentions(notices_, {"null arguments"}));
}

TEST_F(ChatRecords, APromptThatALaterTurnRepeatsStays) {
    const Json turns = Json::parse(chat_line({"Go", "A", "Go", "B"}))["messages"];
    const Json record = {{"prompt", "Go"}, {"completion", Json(turns.begin() + 1, turns.end())}};
    EXPECT_EQ(marked(record.dump()), marked(chat_line({"Go", "A", "Go", "B"})));
}

TEST_F(ChatRecords, NoLayoutOrNameOfAFileHidesItsRecords) {
    const std::string line = chat_line({"Hi", "Yes"});
    EXPECT_EQ(marked("[" + line.substr(0, line.size() - 2) + "\n}]"), one_turn_);
    put("set/license.jsonl", line);
    EXPECT_EQ(marked(read_path(at("set")).packed(64)), one_turn_);
}

TEST_F(ChatRecords, MessagesInAStringHaveTheLimitsOfARecord) {
    const std::string list = Json::parse(chat_line(Strings(8000, "a")))["messages"].dump();
    EXPECT_EQ(read_chat_record({{"messages", list}}, {}).conversation.size(), 8000);
}

TEST_F(ChatRecords, NullParametersOfToolsAreNamed) {
    read(R"({"prompt":"Hi","completion":"Yes","tools":[{"parameters":{"properties":{"to":null}}}]})");
    EXPECT_NE(notices_.find("tools with null parameters"), std::string::npos) << notices_;
}

TEST_F(ChatRecords, RoleAndContentCountBeforeShareGptsNames) {
    EXPECT_EQ(marked(R"({"messages":[{"from":"al","role":"user","content":"Hi"},)"
                     R"({"value":1,"role":"assistant","content":"Yes"}]})"),
              one_turn_);
}

}  // namespace llmc::chat_records_test
