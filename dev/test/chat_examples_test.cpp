// Which tokens of a conversation are trained on, and in what context.
#include "dev/test/chat_support.h"

namespace llmc::chat_examples_test {

class ChatExamples : public ChatDataTest {
protected:
    const std::string two_turns_ = chat_line({"a", "b", "c", "d"});

    Document first_document(const std::string& line) const {
        return examples_of(read(line).packed(1024))[0].documents[0];
    }

    static Conversation conversation_of(const std::string& line) {
        return read_prompt_record(OrderedJson::parse(line), {}).conversation;
    }

    // The byte tokenizer, with these special tokens from 257 on.
    static Vocabulary bytes_with(const Strings& tokens) {
        Vocabulary vocabulary = byte_tokenizer().vocabulary();
        for (const std::string& token : tokens) add_special_token(vocabulary, token);
        return vocabulary;
    }
};

TEST_F(ChatExamples, LossOnPicksTheTurns) {
    const std::string line = chat_line({"a", "b", "c", "d", "e"});
    EXPECT_EQ(marked(line),
              Strings{"user:a<|end|>\nassistant:⟦b<|end|>⟧\nuser:c<|end|>\nassistant:⟦d<|end|>⟧"});
    options_.chat.loss_on = LossOn::last;
    EXPECT_EQ(marked(line),
              Strings{"user:a<|end|>\nassistant:b<|end|>\nuser:c<|end|>\nassistant:⟦d<|end|>⟧"});
    options_.chat.loss_on = LossOn::all;
    EXPECT_EQ(
        marked(line),
        Strings{"u⟦ser:a<|end|>\nassistant:b<|end|>\nuser:c<|end|>\nassistant:d<|end|>\nuser:e<|end|>\n⟧"});
    EXPECT_EQ(marked(line, 25), Strings{"u⟦ser:a<|end|>\nassistant:b<|end|>⟧"});
}

TEST_F(ChatExamples, AGreetingAndAnAnswerOfWeightZeroAreContext) {
    EXPECT_EQ(
        marked(R"({"messages": [{"role": "assistant", "content": "a"}, {"role": "assistant", "content": "b",)"
               R"( "weight": 0}, {"role": "assistant", "content": "c", "weight": 1},)"
               R"( {"role": "assistant", "content": "d", "weight": false}]})"),
        Strings{"assistant:a<|end|>\nassistant:b<|end|>\nassistant:⟦c<|end|>⟧"});
}

TEST_F(ChatExamples, TheEndTokenIsATargetThoughItAlsoPads) {
    Vocabulary vocabulary = bytes_with({});
    vocabulary.usage.named_tokens["pad_token"] = 256;
    use_template("{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}", Tokenizer(vocabulary));
    TokenBatch batch(1, 5);
    clear_packed_batch(batch);
    read(chat_line({"a", "b"})).packed(5).examples()->write_row(0, 0, batch, 0);
    EXPECT_EQ(batch.inputs, (Ids{'a', 256, 'b', 0, 0}));
    EXPECT_EQ(batch.targets, (Ids{kNoTarget, 'b', 256, kNoTarget, kNoTarget}));
    EXPECT_EQ(batch.positions, (Ids{0, 1, 2, 0, 0}));
}

TEST_F(ChatExamples, ThereIsOneBeginningToken) {
    Vocabulary vocabulary = bytes_with({"<s>"});
    vocabulary.begin_token = 257;
    for (const std::string& flag :
         {put("bos.jinja", std::string("{{ bos_token }}") + kPlainTemplate), std::string("chatml")}) {
        format_ = open_chat_format(Tokenizer(vocabulary), flag, false);
        for (const Ids& ids :
             {first_document(two_turns_).ids, format_->prompt(conversation_of(chat_line({"a"})))}) {
            EXPECT_EQ(ids[0], 257);
            EXPECT_EQ(std::ranges::count(ids, 257), 1);
        }
    }
    const Ids named = first_document(two_turns_).ids;
    vocabulary.usage.named_tokens["bos_token"] = kNoToken;
    format_ = open_chat_format(Tokenizer(vocabulary), "chatml", false);
    EXPECT_EQ(first_document(two_turns_).ids, named);
}

TEST_F(ChatExamples, AnAnswerFollowsItsOwnPromptWhereEarlierThinkingIsDropped) {
    use_template(
        "{% for m in messages %}{{ m.role }}:{{ m.content if loop.last else m.content.split('!')[-1] "
        "}}<|end|>"
        "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}");
    const Corpus data = read(chat_line({"a", "hm!b", "c", "d", "e", "so!f"})).packed(100);
    EXPECT_EQ(marked(data),
              (Strings{"user:a<|end|>assistant:⟦hm!b<|end|>⟧",
                       "user:a<|end|>assistant:b<|end|>user:c<|end|>assistant:⟦d<|end|>⟧user:e<|end|>"
                       "assistant:⟦so!f<|end|>⟧"}));
    EXPECT_TRUE(mentions(describe_examples(data), {"2 examples", "from 1 conversation"}));
}

TEST_F(ChatExamples, AnAnswerFollowsAPromptThatTheWholeRenderingLacks) {
    use_template(
        "{% for m in messages %}{{ m.role }}:{{ m.content }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}assistant:<think>{% endif %}");
    EXPECT_EQ(marked(chat_line({"a", "<b>"})), Strings{"user:a<|end|>assistant:<think>⟦<b><|end|>⟧"});
    use_template(
        "{% for m in messages %}{% if m.role == 'user' %}[{{ 'Be kind. ' if loop.last }}{{ m.content }}]"
        "{% else %} {{ m.content }}<|end|>{% endif %}{% endfor %}");
    EXPECT_EQ(marked(two_turns_),
              (Strings{"[Be kind. a]⟦ b<|end|>⟧", "[a] b<|end|>[Be kind. c]⟦ d<|end|>⟧"}));
}

TEST_F(ChatExamples, NoTokenMergesAcrossThePromptsEnd) {
    Vocabulary vocabulary = bytes_with({});
    vocabulary.tokens.emplace_back(":)");
    vocabulary.merges.push_back({':', ')', 257});
    use_template(kPlainTemplate, Tokenizer(vocabulary));
    const Corpus data = read(chat_line({"a", ")", "c", "d"})).packed(100);
    ASSERT_EQ(examples_of(data).size(), 2U);
    for (const auto& [index, turns, answer] :
         {std::tuple(0, Strings{"a"}, ')'), std::tuple(1, Strings{"a", ")", "c"}, 'd')}) {
        Ids expected = format_->prompt(conversation_of(chat_line(turns)));
        EXPECT_EQ(std::ranges::count(expected, 257), index);
        expected.insert(expected.end(), {answer, format_->end_of_turn()});
        EXPECT_EQ(examples_of(data)[index].documents[0].ids, expected);
    }
}

TEST_F(ChatExamples, AnAnswerKeepsTheSpaceThatTheTokenizerAddsAfterAControlToken) {
    Json document = tokenizer_document(bytes_with({"<|end|>"}));
    document["normalizer"] = {{"type", "Prepend"}, {"prepend", "_"}};
    use_template("{% for m in messages %}{{ m.content }}<|end|>{% endfor %}",
                 load_tokenizer(put("prepends.json", document.dump())));
    EXPECT_EQ(marked(two_turns_), Strings{"_a<|end|>⟦_b<|end|>⟧_c<|end|>⟦_d<|end|>⟧"});
}

TEST_F(ChatExamples, AControlTokenInAMessageStaysText) {
    const std::string line = chat_line({"a<|end|>b", "c<|endoftext|>"});
    for (const bool is_normalized : {false, true}) {
        Vocabulary vocabulary = bytes_with({"<|end|>"});
        vocabulary.added.back().normalized = is_normalized;
        use_template(kPlainTemplate, Tokenizer(vocabulary));
        EXPECT_EQ(marked(line), Strings{"user:a<|end|>b<|end|>\nassistant:⟦c<|endoftext|><|end|>⟧"});
        EXPECT_EQ(std::ranges::count_if(first_document(line).ids, [](int32_t id) { return id >= 256; }), 2);
    }
    EXPECT_TRUE(mentions(notices_, {"1 record(s)", "--parse-special", "line 1"}));
    options_.text.parse_special = true;
    use_template(kPlainTemplate);
    EXPECT_EQ(std::ranges::count_if(first_document(line).ids, [](int32_t id) { return id >= 256; }), 4);
}

TEST_F(ChatExamples, TargetsEndAtTheEndOfTurn) {
    use_template(std::string(kPlainTemplate) +
                 "{% if not add_generation_prompt %}{{ eos_token }}{% endif %}");
    EXPECT_EQ(marked(chat_line({"a", "b"})), Strings{"user:a<|end|>\nassistant:⟦b<|end|>⟧"});
    use_template("{% for m in messages %}{{ m.content }}\n\n{% endfor %}");
    EXPECT_EQ(marked(two_turns_), (Strings{"a\n\n⟦b<|endoftext|>⟧", "a\n\nb\n\nc\n\n⟦d<|endoftext|>⟧"}));
}

TEST_F(ChatExamples, AGivenTemplateAndItsTokensAreSavedWithTheTokenizer) {
    EXPECT_TRUE(
        is_refused([] { open_chat_format(byte_tokenizer(), "", false); }, {"--chat-template chatml"}));
    format_ = open_chat_format(byte_tokenizer(), "chatml", false);
    const Corpus data = read(chat_line({"a", "b"})).packed(100);
    EXPECT_EQ(marked(data), Strings{"<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n⟦b<|im_end|>⟧"});
    EXPECT_EQ(control_tokens(data, format_->tokenizer()), (Ids{257, 258}));

    format_->tokenizer().save(at("saved.json"));
    const Tokenizer saved = load_tokenizer(at("saved.json"));
    EXPECT_TRUE(saved.ends_sample(258));
    for (const char* flag : {"", "chatml"}) {
        format_ = open_chat_format(saved, flag, false);
        EXPECT_EQ(to_tokenizer_json(format_->tokenizer().vocabulary()), read_file(at("saved.json")));
        EXPECT_EQ(read(chat_line({"a", "b"})).packed(100).checksum(), data.checksum());
    }
    EXPECT_TRUE(is_refused([&] { open_chat_format(saved, "ChatML", false); }, {"no file", "chatml"}));
    EXPECT_TRUE(is_refused([&] { use_template("Some notes"); }, {"not a chat template"}));
}

TEST_F(ChatExamples, SentencePiecesEndTokenInATemplateEndsTheTurn) {
    use_template("{% for m in messages %}{{ m.content }}</s>{% endfor %}");
    EXPECT_EQ(marked(chat_line({"a", "b"})), Strings{"a</s>⟦b</s>⟧"});
    EXPECT_EQ(format_->end_of_turn(), 257);
}

TEST_F(ChatExamples, WhatCannotBeUsedIsCountedOrRefused) {
    use_template(
        std::string(
            "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}") +
        kPlainTemplate);
    const std::string good = chat_line({"a", "b"}), too_long = chat_line({std::string(30, 'a'), "b"});
    const std::string bad = too_long + chat_line({"a"}) +
                            R"({"system": "s", "prompt": "a", "completion": "b"})"
                            "\n";
    const Corpus data = read(good + two_turns_ + bad + good).packed(19);
    EXPECT_EQ(marked(data), Strings(3, "user:a<|end|>\nassistant:⟦b<|end|>⟧"));
    EXPECT_TRUE(
        mentions(describe_examples(data),
                 {"3 examples, 57 tokens, 6 targets, in 3 rows of 19 with 0.0% padding; 1 cut, 3 left out",
                  "1 cut at a turn: longer than -t 19", "line 2", "1 left out: no assistant turn", "line 4",
                  "No system role", "line 5"}));
    EXPECT_TRUE(is_refused([&] { read(good + bad).packed(19); },
                           {"only 1 of the 4", "chats.jsonl\", line 2", "-t to 48"}));
    ChatData rest = read(good + good + good + good);
    rest.hold_out(Holdout::from_number(0.5));
    EXPECT_TRUE(is_refused([&] { rest.packed(2); }, {"that are not held out"}));
}

TEST_F(ChatExamples, AHugeRecordIsLeftOutWithoutBeingRendered) {
    ExampleMaker maker(*format_, LossOn::assistant, 100);
    ChatRecord record;
    record.conversation.add("user", std::string(20 * kMiB, 'a'));
    record.conversation.add("assistant", "b");
    EXPECT_EQ(maker.make(record).fault, "more than 4 MiB of text");
}

TEST_F(ChatExamples, TooManyTurnsAreRefusedBeforeTheyAreParsed) {
    std::string line = R"({"messages": [{})";
    for (int turn = 1; turn < 50'000; ++turn) line += ",{}";
    OrderedJson record;
    EXPECT_EQ(parse_record(line + "]}", record), "");
    EXPECT_TRUE(is_refused([&] { read(line + ",{}]}"); }, {"line 1", "more than 50000 messages"}));
}

TEST_F(ChatExamples, ATurnThatTheTemplateMovesIsNotCalledDropped) {
    RenderingChecks checks(*format_);
    Conversation turns;
    for (const char* text : {"one", "two", "three"}) turns.add("user", text);
    checks.check_prompt(turns, 3, "three two one");
    EXPECT_TRUE(checks.take_notes().empty());
    checks.check_prompt(turns, 3, "three one");
    EXPECT_EQ(checks.take_notes().size(), 1U);
}

TEST_F(ChatExamples, WhatATemplateDropsIsSaid) {
    use_template("{% for m in messages if m.role != 'system' %}{{ m.content[-5:] }}<|end|>{% endfor %}");
    const std::string line =
        R"({"system": "Be kind", "tools": [{}], "prompt": "a", "completion": "some long thinking, b"})";
    const std::string call =
        R"({"conversations": [{"from": "human", "value": "a"}, {"from": "function_call", "value": {"name": "f"}}]})";
    EXPECT_TRUE(
        mentions(describe_examples(read(line + "\n" + call).packed(100)), {"1 left out: a tool call"}));
    EXPECT_TRUE(mentions(notices_, {"the role \"system\"", "\"tools\"", "drops a part"}));
    read(R"({"prompt": [{"role": "asistant", "content": "a"}], "completion": "b"})");
    EXPECT_TRUE(mentions(notices_, {"unusual role \"asistant\""}));
}

TEST_F(ChatExamples, ADroppedToolResultOrSentenceIsSaid) {
    const std::string line =
        R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "Let me see.", )"
        R"("tool_calls": [{"function": {"name": "a_function_with_a_long_name"}}]}, )"
        R"({"role": "tool", "content": "{\"sky\": \"a\nb\"}"}, {"role": "assistant", "content": "Rain"}]})";
    for (const LossOn loss_on : {LossOn::assistant, LossOn::all}) {
        options_.chat.loss_on = loss_on;
        use_template("{% for m in messages %}{{ m | tojson }}<|end|>{% endfor %}{# tool_calls #}");
        notices_.clear();
        read(line);
        EXPECT_EQ(notices_.find("drops"), std::string::npos) << notices_;
        use_template(
            "{% for m in messages if m.role != 'tool' %}{{ m.tool_calls or m.content }}<|end|>{% endfor %}");
        read(line);
        EXPECT_TRUE(mentions(notices_, {"the role \"tool\"", "drops a part"}));
        use_template(kPlainTemplate);
        EXPECT_TRUE(mentions(describe_examples(read(line + "\n" + two_turns_).packed(100)),
                             {"1 left out: a tool call"}));
    }
}

TEST_F(ChatExamples, LossOnAllSaysWhatLaterTurnsTakeFromAnAnswer) {
    use_template(
        "{% for m in messages %}{{ m.content.replace('think>', 'why>') if loop.last else "
        "m.content.split('</think>')[-1] }}<|end|>"
        "{% endfor %}");
    const std::string line = chat_line({"a", "<think>so</think>b", "c", "<think>thus</think>d"});
    read(line);
    EXPECT_EQ(notices_.find("drops"), std::string::npos) << notices_;
    options_.chat.loss_on = LossOn::all;
    read(line + chat_line({"a", "b", "c", ""}));
    EXPECT_TRUE(mentions(notices_, {"1 record(s) have an earlier answer", "an empty answer"}));
}

TEST_F(ChatExamples, ADroppedAnswerIsSaidHoweverShort) {
    for (const LossOn loss_on : {LossOn::assistant, LossOn::all}) {
        options_.chat.loss_on = loss_on;
        for (const std::string field : {"content", "contents"}) {
            use_template("{% for m in messages %}{{ m.content if m.role == 'user' else m." + field +
                         " }}<|end|>{% endfor %}");
            notices_.clear();
            read(R"({"prompt": "Is it?", "completion": "no"})");
            EXPECT_EQ(notices_.find("an answer that the chat template drops") != std::string::npos,
                      field == "contents")
                << notices_;
        }
    }
}

TEST_F(ChatExamples, ATemplateThatNeverEndsIsRefusedWithTheRecord) {
    use_template(std::string("{% if messages[0].content == 'loop' %}{% macro f() %}{{ f() }}{% endmacro %}{{ "
                             "f() }}{% endif %}") +
                 kPlainTemplate);
    EXPECT_TRUE(is_refused(
        [&] {
            read(two_turns_ + chat_line({"loop", "b"}));
        },
        {"chats.jsonl\", line 2", "template.jinja"}));
}

TEST_F(ChatExamples, WholeConversationsAreHeldOut) {
    std::string lines;
    for (int i = 100; i < 200; ++i) lines += chat_line({std::to_string(i), "b"});
    ChatData train = read(lines);
    const Corpus held = train.hold_out(std::nullopt).packed(64);
    EXPECT_EQ(train.size(), 95);
    Strings all = marked(train.packed(64));
    std::ranges::copy(marked(held), std::back_inserter(all));
    std::ranges::sort(all);
    EXPECT_EQ(all, marked(lines));

    const std::vector<SamplePrompt> prompts = sample_prompts(held, 2);
    ASSERT_EQ(prompts.size(), 2U);
    EXPECT_EQ(prompts[1].ids, format_->prompt(conversation_of(chat_line({prompts[1].question}))));
    EXPECT_EQ(read(lines).hold_out(Holdout::from_number(0.2)).size(), 20);
    EXPECT_EQ(read(lines).hold_out(Holdout::from_number(0)).packed(64).size(), 0);
    EXPECT_EQ(read(two_turns_).hold_out(std::nullopt).size(), 0);
    EXPECT_TRUE(
        is_refused([&] { read(two_turns_).hold_out(Holdout::from_number(0.1)); }, {"nothing to train on"}));
}

TEST_F(ChatExamples, TheSuggestedRowHoldsAllButOutliers) {
    std::string lines;
    for (int i = 0; i < 120; ++i) lines += chat_line({std::string(50, 'a'), "b"});
    EXPECT_EQ(read(lines).suggested_seq_len(8192), 512);
    EXPECT_EQ(read(lines).suggested_seq_len(100), 100);
    EXPECT_EQ(read(lines + chat_line({std::string(700, 'a'), "b"})).suggested_seq_len(8192), 768);
    EXPECT_EQ(read(lines + chat_line({std::string(5000, 'a'), "b"})).suggested_seq_len(8192), 512);
}

using RealConversations = ReferenceDataTest;

TEST_F(RealConversations, LeaveUnderTwoPercentOfPadding) {
    const ChatData data = read_chat_data(
        reference("data/gsm8k_train.jsonl"), open_chat_format(byte_tokenizer(), "chatml", false),
        {.chat = {.prompt_field = "question", .completion_field = "answer"}});
    for (const int seq_len : {2048, data.suggested_seq_len(8192)}) {
        const Corpus rows = data.packed(seq_len);
        EXPECT_EQ(examples_of(rows).size(), 2000U);
        EXPECT_GT(100 * rows.size(), 98 * rows.sequences_per_epoch(seq_len) * seq_len) << seq_len;
    }
}

TEST_F(ChatExamples, APromptIsLeftOutOnlyWhereTheAnswerRepeatsIt) {
    const auto read_record = [](std::string line) {
        for (const auto& [letter, role] :
             {std::pair("S", "system"), {"U", "user"}, {"A", "assistant"}, {"T", "tool"}}) {
            for (size_t at = 0; (at = line.find(letter)) != std::string::npos;)
                line.replace(at, 1, fmt::format(R"({{"role": "{0}", "content": "{0}"}})", role));
        }
        return read_chat_record(OrderedJson::parse(line), {});
    };
    const auto roles = [](const Conversation& turns) {
        std::string letters;
        for (const OrderedJson& message : turns.messages) letters += message["role"].get<std::string>()[0];
        return letters;
    };
    for (const auto& [line, expected] :
         {std::pair(R"({"prompt": [U, A], "completion": [T, A]})", "uata"),
          {R"({"prompt": [S], "completion": [U, A]})", "sua"},
          {R"({"prompt": [U], "completion": [S, U, A]})", "sua"},
          {R"({"prompt": [S], "chosen": [U, A], "rejected": [U, A]})", "sua"},
          {R"({"prompt": " user", "chosen": [U, A], "rejected": "no"})", "ua"}}) {
        const ChatRecord record = read_record(line);
        EXPECT_EQ(roles(record.conversation), expected) << line;
        EXPECT_EQ(roles(record.rejected.value_or(record.conversation)), expected) << line;
        EXPECT_EQ(record.unread_fields, Strings{}) << line;
    }
    EXPECT_EQ(read_record(R"({"prompt": "other", "completion": [U, A]})").unread_fields, Strings{"prompt"});
}

}  // namespace llmc::chat_examples_test
