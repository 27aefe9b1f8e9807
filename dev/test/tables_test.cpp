// Parquet and CSV, as text and as conversations. dev/reference/check_tables.py covers Parquet's codecs.
#include "dev/test/chat_support.h"
#include "dev/test/needs_linux.h"
#include "dev/test/tokenize_support.h"
#include "llmc/infer/load_benchmarks.h"

namespace llmc::tables_test {

// Written by `write_chats` in dev/reference/check_tables.py.
const char* const kChatsParquet = "dev/test/data/chats.parquet";
const char* const kLongParquet = "dev/test/data/long_rows.parquet";  // by `write_long_rows`

template <class Base>
class WithTableLibrary : public Base {
protected:
    void SetUp() override {
        Base::SetUp();
        if (load_table_library().library != nullptr) return;
        ASSERT_EQ(environment("LLMC_REQUIRE_TABLES"), "") << load_table_library().error;
        GTEST_SKIP() << load_table_library().error;
    }
};

using TextTables = WithTableLibrary<Tokenize>;
using ChatTables = WithTableLibrary<ChatDataTest>;
using PublishedTables = WithTableLibrary<ReferenceDataTest>;

Strings records_in(const std::string& path, const std::optional<ChatOptions>& chat) {
    Strings records;
    for_each_record(
        path, {}, ignore_notice, [&](const OrderedJson& record) { records.push_back(record.dump()); }, chat);
    return records;
}

TEST_F(TextTables, CsvAsSpreadsheetsSaveItGivesTheCleanTokens) {
    for (const std::string& bytes : Strings{
             "id,text\n1,\"a, \"\"b\"\";\nc\"\n2,é\n",
             "\xEF\xBB\xBF\"id\",\"text\"\r\n1,\"a, \"\"b\"\";\r\nc\"\r\n2,é",
             "id,text\r1,\"a, \"\"b\"\";\rc\"\r2,é\r",
             "sep=;\nid; Text ;;\n1;\"a, \"\"b\"\";\nc\";;\n;;;\n\n2;é\n3;\n",
             "Sales, 2024\n\nNotes,\ntext,id\n\"a, \"\"b\"\";\nc\",1\n\xEF\xBB\xBFtext,id\né\n",
             ",text,note\n0,\"a, \"\"b\"\";\nc\",\xE9\n1,é,\n",
             "id,text\n1,\"a, \"\"b\"\";\nc\",\n\n2,é,\n",
             "text\n\"a, \"\"b\"\";\nc\"\n\né\n",
             wide_bytes<char16_t>(u"\uFEFFid\ttext\r\n1\t\"a, \"\"b\"\";\nc\"\r\n2\té\r\n", false),
         }) {
        EXPECT_EQ(tokens_of({put("A.CSV", bytes)}), "|a, \"b\";\nc|é") << bytes;
    }
    EXPECT_EQ(tokens_of({put("a.csv", "text\na, b; c\n")}), "|a, b; c");
    EXPECT_EQ(tokens_of({put("a.csv", "\"id\r\n(from 1)\";text\r\n1;a\r\n")}), "|a");
    EXPECT_EQ(tokens_of({put("a.csv", "5\" disks\n\nid,text\n1,\"a\"\n")}), "|a");
    EXPECT_EQ(tokens_of({put("a.csv", "text,id\r\n\"a\r\nb\",1\r\n"), "--keep-cr"}), "|a\r\nb");
    EXPECT_EQ(tokens_of({put("a.tsv", "text\tid\n\"a\" b\t1\n\"c\t2\nd\t3\n")}), "|\"a\" b|\"c|d");
    EXPECT_EQ(tokens_of({put("a.dat", "q;a\ncaf\xE9;b\n"), "--input-format", "csv", "--field", "q",
                         "--encoding", "latin1"}),
              "|café");
}

TEST_F(TextTables, AHeadersNamesMayHoldOtherSeparators) {
    for (const char* bytes :
         {"text;size (w, h, d)\na, b;1\nc;2\n", "text;size (w, h, d)\na, b;1,5\nc;2\n",
          "Title\n\nsize (w, h, d)\ttext\n1\ta, b\n2\tc\n", "text,x|y|z\n\"a, b\"\nc,1\n"}) {
        EXPECT_EQ(tokens_of({put("a.csv", bytes)}), "|a, b|c") << bytes;
    }
    EXPECT_TRUE(mentions(printed({put("a.csv", "text, raw, short;id\na, b;1\n")}),
                         {R"(no column "text" (it has "text, raw, short", "id"))"}));
}

TEST_F(TextTables, RowsMaySpanBlocks) {
    const std::string cell = repeated(std::string(999, 'a') + "\n", 700);
    const std::string rows = "id,text\n1,b\n2,\"" + cell + "\"\n3,c\n";
    EXPECT_TRUE(tokens_of({put("a.csv", rows)}) == "|b|" + cell + "|c");
    EXPECT_TRUE(is_refused([&] { run({put("a.csv", rows + "4,d,e\n")}); }, {"line 705"}));
}

TEST_F(TextTables, AnOpenQuoteCountsAllTheLinesThatItTakes) {
    const std::string path = put("a.csv", "id,text\n1,a\n2,\"b\n3,c\n4,\"d, e\"\n5,f\n");
    EXPECT_TRUE(is_refused([&] { run({path}); }, {"line 3: its quotes reach to line 5"}));
    const DatasetOptions skipping{.text = {.skip_invalid = true}};
    EXPECT_EQ(write_dataset(list_files(path), byte_tokenizer(), at("y"), skipping).totals.skipped_lines.count,
              3);
}

TEST_F(TextTables, FaultyRowsAreNamedOrSkipped) {
    EXPECT_TRUE(is_refused([&] { run({put("a.csv", "text,note\na, b,\nc,\n")}); }, {"line 2", "3 cell(s)"}));
    for (const auto& fault : std::vector<std::pair<std::string, std::string>>{{"2,b,c", "3 cell(s)"},
                                                                              {"2,b,", "3 cell(s)"},
                                                                              {"b", "1 cell(s)"},
                                                                              {"text,id", "another order"},
                                                                              {"2,\"b\" c", "closing quote"},
                                                                              {"2,caf\xE9 ", "--encoding"}}) {
        const std::string path = put("a.csv", "id,text\n1,\"a\n\"\n" + fault.first + "\n3,z\n");
        EXPECT_TRUE(is_refused([&] { run({path}); }, {"a.csv\", line 4", fault.second, "--skip-invalid"}));
        EXPECT_EQ(tokens_of({path, "--skip-invalid"}), "|a\n|z");
    }
    EXPECT_TRUE(
        is_refused([&] { run({put("a.csv", "id,text\n1,\"a\n2,b\n")}); }, {"line 2", "never closed"}));
    EXPECT_TRUE(is_refused([&] { run({put("a.tsv", "text\tid\n\"a\t1\n6 ft 2\"\t2\n")}); },
                           {"line 2", "several rows"}));
    EXPECT_TRUE(is_refused([&] { run({put("a.csv", "text,text\na,b\n")}); }, {"two columns"}));
    EXPECT_TRUE(is_refused(
        [&] {
            run({put("a.csv", "id,body\n1,a\n"), "--field", "bdy"});
        },
        {R"(no column "bdy" (it has "id", "body"))"}));
}

TEST_F(Tokenize, CsvWithoutTheColumnStaysPlainText) {
    for (const std::string bytes : {"name,type\nbody,text\n", ",type\n0,text\n", "word\ntext\n",
                                    "id\tbody\n1\ta, text, b\n", "prompt,completion\na,b\n"}) {
        EXPECT_TRUE(mentions(printed({put("a.csv", bytes)}), {"a.csv\" is read as plain text", "--field"}));
        EXPECT_EQ(output("x_train.bin"), "|" + bytes);
    }
    put("in/a.txt", "a");
    const std::string table = put("in/b.csv", "prompt,completion\na,b\n");
    std::string notices;
    EXPECT_FALSE(holds_conversations(at("in"), {}, {}, [&](const std::string& line) { notices += line; }));
    EXPECT_TRUE(mentions(notices, {"b.csv\" is read as plain text"}));
    EXPECT_FALSE(holds_conversations(table, {.tables = false}, {}));
}

TEST_F(TextTables, TablesCanBeTurnedOffAndHaveTheirOwnCache) {
    const std::string table = put("in/a.csv", "text\na\n");
    put("in/b.jsonl", R"({"text": "b"})");
    put("in/c.parquet", read_file(kChatsParquet));
    EXPECT_TRUE(
        mentions(printed({at("in")}), {"a.csv\" is read as a table", "--tables 0", "skipping", "c.parq"}));
    EXPECT_EQ(tokens_of({table, "--input-format", "text"}), "|text\na\n");
    EXPECT_TRUE(
        mentions(printed({table, "--input-format", "csv", "--tables", "0"}), {"--tables 0 has no effect"}));
    for (const bool tables : {false, true, false}) {
        EXPECT_EQ(
            spelled(open_token_data(at("in"), {.tokenizer = byte_tokenizer, .text = {.tables = tables}})),
            tables ? "|a|b" : "|text\na\n|b");
    }
    EXPECT_TRUE(is_refused([&] { run({at("in/c.parquet"), "--tables", "0"}); }, {"Parquet", "--tables 1"}));
}

TEST_F(TextTables, ParquetGivesAColumnOrNamesTheFault) {
    const std::string bytes = read_file(kChatsParquet), path = put("in/part-0", bytes);
    put("in/README.md", "About");
    EXPECT_EQ(tokens_of({path, "--field", "prompt", "--skip-invalid"}), "|Hi|Say \"é\"\r\n");
    EXPECT_TRUE(is_refused([&] { run({path, "--field", "prompt"}); }, {"row 3", "null", "--skip-invalid"}));
    EXPECT_TRUE(is_refused([&] { run({at("in"), "--field", "body"}); }, {R"((it has "id", "prompt")"}));
    EXPECT_TRUE(is_refused([&] { run({path, "--field", "id"}); }, {"int64", "not text"}));
    EXPECT_TRUE(is_refused([&] { run({path}); }, {"holds conversations"}));
    EXPECT_TRUE(is_refused([&] { run({put("cut", bytes.substr(0, 900))}); }, {"as Parquet", "again"}));

    // Damage shows only in the column that is read.
    std::string damaged = bytes;
    damaged[damaged.find("\x89PNG")] = 'x';
    EXPECT_EQ(records_in(put("a", damaged), ChatOptions()).size(), 3U);
    EXPECT_TRUE(is_refused([&] { records_in(at("a"), ChatOptions{.prompt_field = "image"}); }, {"checksum"}));
}

TEST_F(TextTables, ADataSetsSummaryFilesAreLeftOut) {
    const std::string bytes = read_file(kChatsParquet), path = put("in/part-0.parquet", bytes);
    const auto footer = value_at<uint32_t>(bytes, bytes.size() - 8);
    for (const char* name : {"in/_metadata", "in/_common_metadata"})
        put(name, "PAR1" + bytes.substr(bytes.size() - 8 - footer));
    for (const std::string& pattern : {at("in"), at("in/*")}) {
        std::string notices;
        EXPECT_EQ(list_files(pattern, [&](const std::string& line) { notices += line; }).size(), 1);
        EXPECT_NE(notices.find("leaving out 2 Parquet summary file(s)"), notices.npos) << notices;
        EXPECT_EQ(tokens_of({pattern, "--field", "prompt", "--skip-invalid"}),
                  tokens_of({path, "--field", "prompt", "--skip-invalid"}));
    }
}

TEST_F(TextTables, LongRowsAfterShortOnesAreDecodedOneByOne) {
    LLMC_NEEDS_LINUX("/proc");
    // Plain strings stay in their page, and those of JSON are decoded into arrays.
    for (const size_t column : {0, 3}) {
        const std::unique_ptr<ParquetFile> file = load_table_library().library->open_parquet(kLongParquet);
        file->select(column);
        const int64_t before = resident_bytes();
        for (int row = 0; row < 70; ++row) {
            file->next_row();
            const std::string_view text = file->text(column).value();
            ASSERT_EQ(text.size(), row < 5 || row == 69 ? 1 : 16 * kMiB) << row;
            ASSERT_EQ(text[0], "01234"[std::min(row, 4)]) << row;
            ASSERT_LT(resident_bytes() - before, 700 * kMiB) << row;  // together they have 1 GiB
        }
    }
}

TEST_F(TextTables, ATextPastTheLimitIsNotCopiedOutOfItsDictionary) {
    LLMC_NEEDS_LINUX("/proc");
    const std::unique_ptr<ParquetFile> file = load_table_library().library->open_parquet(kLongParquet);
    file->select(2);
    const int64_t before = resident_bytes();
    file->next_row();
    EXPECT_EQ(file->text(2).value().size(), 257 * kMiB);
    EXPECT_LT(resident_bytes() - before, 3 * 257 * kMiB);  // the page, and Arrow's dictionary
}

// A virtual machine gives its free huge pages back to the host, and getting them again takes seconds.
TEST_F(TextTables, ALargePageAsksForNoHugePages) {
    LLMC_NEEDS_LINUX("/proc");
    const auto advised_mappings = [] {
        std::ifstream mappings("/proc/self/smaps");
        return std::count(std::istream_iterator<std::string>(mappings), {}, "hg");
    };
    const std::unique_ptr<ParquetFile> file = load_table_library().library->open_parquet(kLongParquet);
    file->select(2);
    const auto before = advised_mappings();
    file->next_row();
    EXPECT_LE(advised_mappings(), before);
}

TEST_F(TextTables, ATextColumnAloneIsNotDecodedToTellTheKindOfData) {
    std::string bytes = read_file(kChatsParquet);
    bytes[bytes.find("Say ")] = 'x';
    const auto first_chunk = [&, path = put("a", bytes)](const Strings& names) {
        const WantedColumns wanted{
            .names = names, .as_records = true, .telling_alone = {"prompt", "messages"}};
        return TextReader({{path, true}}, {}, byte_tokenizer(), ignore_notice, wanted).next().value().text;
    };
    EXPECT_TRUE(first_chunk({"prompt", "id"}).starts_with(R"({"id":{},"prompt":{},)"));
    EXPECT_TRUE(is_refused([&] { first_chunk({"prompt", "messages"}); }, {"checksum"}));
}

TEST_F(TextTables, ParquetPastTheLimitsIsRefusedWithItsRow) {
    EXPECT_TRUE(is_refused(
        [&] { records_in(kLongParquet, ChatOptions{.prompt_field = "huge", .completion_field = "huge"}); },
        {"row 1", "longer than 32 MiB"}));
    EXPECT_TRUE(is_refused(
        [&] { records_in(kLongParquet, ChatOptions{.prompt_field = "list", .completion_field = "list"}); },
        {"row 1", "more than 2000000 JSON values"}));
    EXPECT_TRUE(is_refused(
        [&] {
            records_in(kLongParquet, ChatOptions{.prompt_field = "nested", .completion_field = "nested"});
        },
        {"row 1", "longer than 32 MiB"}));
    EXPECT_EQ(tokens_of({kLongParquet, "--field", "huge", "--skip-invalid"}), repeated("|b", 69));
}

TEST_F(TextTables, ANestedRowPastTheLimitIsFoundWithoutBeingBuilt) {
    const std::string path = "dev/test/data/long_chats.parquet";  // by `write_long_chats`
    EXPECT_TRUE(
        is_refused([&] { records_in(path, ChatOptions{.prompt_field = "vast", .completion_field = "vast"}); },
                   {"row 6", "longer than 32 MiB"}));
    std::string contents, notices;
    for_each_record(
        path, {.skip_invalid = true}, [&](const std::string& line) { notices += line; },
        [&](const OrderedJson& record) {
            for (const OrderedJson& message : record["long"]) contents += message["content"].dump();
            contents += '|';
        },
        ChatOptions{.prompt_field = "long", .completion_field = "long"});
    EXPECT_EQ(contents, R"("0"||"2""2"|"3"|"4"|"6"|null|"8"|)");
    EXPECT_EQ(notices,
              "skipped 1 invalid line(s)"
              "one that was skipped is \"" +
                  path + "\", row 6: it is longer than 32 MiB.");
}

TEST_F(TextTables, ACsvRowPastTheLimitIsRefused) {
    const std::string row = std::string(kLongestCsvRow - 2, 'a') + ",b";
    EXPECT_EQ(tokens_of({put("a.csv", "id,text\n" + row + "\n")}), "|b");
    EXPECT_TRUE(is_refused([&] { run({put("b.csv", "id,text\na" + row + "\n")}); }, {"line 2", "64 MiB"}));
}

TEST_F(TextTables, NewParquetBesideOldShardsIsRefused) {
    put("in/a.parquet", read_file(kChatsParquet));
    run({at("in"), "--field", "prompt", "--skip-invalid", "-o", at("in/x")});
    const auto later = fs::file_time_type::clock::now() + std::chrono::hours(1);
    fs::last_write_time(at("in/a.parquet"), later);
    EXPECT_EQ(open_token_data(at("in")).size(), 14);
    put("in/b.parquet", read_file(kChatsParquet));
    EXPECT_TRUE(is_refused([&] { open_token_data(at("in")); }, {"older than its text"}));
}

TEST_F(ChatTables, ParquetHoldsNestedMessages) {
    EXPECT_TRUE(holds_conversations(kChatsParquet, {}, {}));
    EXPECT_EQ(
        records_in(kChatsParquet, ChatOptions()).at(1),
        R"({"id":8,"prompt":"Say \"é\"\r\n","messages":[{"role":"user","content":"Add","tool_calls":null},)"
        R"({"role":"assistant","content":null,"tool_calls":[{"function":{"name":"add","arguments":)"
        R"({"z":1,"a":2.0}}}]}],"image":{}})");
    EXPECT_TRUE(is_refused([&] { read_path(kChatsParquet); }, {"chats.parquet\", row 3", "--skip-invalid"}));
    options_.text.skip_invalid = true;
    EXPECT_EQ(marked(read_path(kChatsParquet).packed(100)).at(0), "user:Hi<|end|>\nassistant:⟦Yes<|end|>⟧");
}

TEST_F(ChatTables, APromptOrAnswerMayBeMessagesAsJsonInAString) {
    const auto line = [](const char* prompt, const char* completion) {
        return Json{{"prompt", prompt}, {"completion", completion}}.dump() + "\n";
    };
    EXPECT_EQ(marked(line(R"([{"role": "user", "content": "Hi"}])",
                          R"([{"role": "assistant", "content": "Yes"}])") +
                     line("[1]", R"([{"role": "cook"}])")),
              marked(chat_line({"Hi", "Yes"}) + chat_line({"[1]", R"([{"role": "cook"}])"})));
    for (const char* data : {R"([{"from": "alice", "value": 3}])", R"([{"role": "user", "name": "Bob"}])",
                             R"([{"role": "subject", "content": "Hi"}])"})
        EXPECT_EQ(marked(line(data, data)), marked(chat_line({data, data})));
    EXPECT_TRUE(is_refused([&] { read(R"({"messages": "[{'role': 'user'}]"})"); }, {"json.dumps"}));

    use_template(
        "{% for m in messages %}{{ m.content or m.tool_calls[0].function.name }}<|end|>{% endfor %}");
    EXPECT_EQ(marked(line("Hi", R"([{"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]}])")),
              Strings{"Hi<|end|>⟦f<|end|>⟧"});
}

TEST_F(ChatTables, CsvHoldsConversations) {
    const Strings expected{"user:Hi<|end|>\nassistant:⟦Yes<|end|>⟧"};
    put("set/README.md", "About");
    put("set/sizes.csv", "split,rows\ntrain,1\n");
    for (
        const std::string bytes : {
            "prompt,completion\nHi,Yes\n",
            "My data;;\r\nInstruction;Input;Output\r\nHi;;Yes\r\n;;\r\n",
            R"(messages,id)"
            "\n"
            R"("[{""role"": ""user"", ""content"": ""Hi""}, {""role"": ""assistant"", ""content"": ""Yes""}]",1)",
        }) {
        EXPECT_TRUE(holds_conversations(put("set/a.csv", bytes), {}, {}, options_.notice)) << bytes;
        EXPECT_TRUE(holds_conversations(at("set"), {}, {})) << bytes;
        EXPECT_EQ(marked(read_path(at("set")).packed(100)), expected) << bytes;
    }
    EXPECT_TRUE(mentions(notices_, {"table of conversations", "--tables 0", "leaving out 2"}));
    EXPECT_TRUE(is_refused([&] { read_path(put("a.csv", "prompt,completion\nHi,Yes\n,No\n")); },
                           {"line 3", "its prompt is missing or empty"}));
    options_.chat = {.prompt_field = "Q", .completion_field = "A"};
    EXPECT_EQ(marked(read_path(put("a.tsv", "Q\tA\nHi\tYes\n")).packed(100)), expected);
    EXPECT_TRUE(
        is_refused([&] { read_path(put("a.csv", "Q,A\n\"a\nb\",c\n\nd,\n")); },
                   {"line 5 (record 2)", R"("A", which --completion-field names, is missing or empty)"}));
    EXPECT_EQ(records_in(put("a.csv", "Title\nq,a,b\n[1],2,3\n"), options_.chat),
              Strings{R"({"Q":"[1]","A":"2","b":{}})"});
}

TEST_F(PublishedTables, NestedValuesArePyarrows) {
    EXPECT_EQ(records_in(reference("fixtures/parquet/list_columns.parquet"), std::nullopt),
              (Strings{R"({"int64_list":[1,2,3],"utf8_list":["abc","efg","hij"]})",
                       R"({"int64_list":[null,1],"utf8_list":null})",
                       R"({"int64_list":[4],"utf8_list":["efg",null,"hij","xyz"]})"}));
    EXPECT_EQ(records_in(reference("fixtures/parquet/nested_lists.snappy.parquet"), std::nullopt).at(0),
              R"({"a":[[["a","b"],["c"]],[null,["d"]]],"b":1})");
}

TEST_F(TextTables, BenchmarksAreReadInAnyLetterCase) {
    const auto load = [&](const std::string& rows, bool tables = true) {
        return BenchmarkLoader({}, {.tables = tables}, {257, 200, byte_tokenizer}, ignore_notice)
            .load(put("questions.csv", rows))
            .at(0)
            .questions.at(0)
            .contexts;
    };
    const std::string mmlu = "\nWho?,\"[\"\"I\"\"]\",0,law\n";
    EXPECT_EQ(load("Question,Choices,Answer,Subject" + mmlu), load("question,choices,answer,subject" + mmlu));
    EXPECT_TRUE(is_refused([&] { load("Goal,Sol1,Sol2,Label\ng,,b,1\n"); },
                           {"line 2", "\"sol1\" is missing or empty"}));
    EXPECT_TRUE(is_refused([&] { load("goal,sol1,sol2,label\ng,a,b,1\n", false); }, {"--tables 1"}));
}

TEST_F(ChatTables, AFlagMaySpellAUsualColumnInAnotherCase) {
    options_.chat = {.prompt_field = "Question", .completion_field = "Answer"};
    const Strings expected = marked(R"({"Question": "Hi\n\nyou", "Answer": "Yes"})");
    EXPECT_EQ(marked(read_path(put("a.csv", "question,answer\n\"Hi\n\nyou\",Yes\n")).packed(100)), expected);
    options_.chat = {.prompt_field = "Instruction"};
    EXPECT_EQ(marked(read_path(put("a.csv", "Instruction,Input,Output\nHi,you,Yes\n")).packed(100)),
              expected);
}

TEST_F(TextTables, AnIdOfBytesIsNotDecoded) {
    for (const bool has_bytes : {false, true}) {
        const std::vector<TableColumn> columns{{.name = "id", .has_bytes = has_bytes}};
        EXPECT_EQ(choose_columns(columns, record_columns({}, ChatOptions()), "a").at(0).is_read, !has_bytes);
    }
}

TEST_F(TextTables, ALoneColumnOfATsvMayBeginWithAQuote) {
    EXPECT_EQ(tokens_of({put("a.tsv", "text\n\"Hi,\" she said.\nb\n")}), "|\"Hi,\" she said.|b");
}

TEST_F(TextTables, JoinedFilesMaySpellTheirHeadersDifferently) {
    EXPECT_EQ(tokens_of({put("a.csv", "sep=;\ntext;id\na;1\nsep=;\nText;ID\nb;2\n")}), "|a|b");
}

TEST_F(ChatTables, MessagesInAnInputStayText) {
    EXPECT_EQ(marked(read_path(put("a.csv", R"(instruction,input,output
Sum,"[{""role"":""user"",""content"":""a""}]",b)"))
                         .packed(100)),
              marked(chat_line({"Sum\n\n"
                                R"([{"role":"user","content":"a"}])",
                                "b"})));
}

TEST_F(ChatTables, AnEmptyFileIsNoPlainText) {
    put("set/part-0.csv", "prompt,completion\nHi,Yes\n");
    put("set/_SUCCESS", "");
    EXPECT_TRUE(holds_conversations(at("set"), {}, {}));
    options_.chat = {.prompt_field = "Text", .completion_field = "Summary"};
    EXPECT_EQ(read_path(put("a.csv", "text,summary\nHi,Yes\n")).size(), 1);
    options_.text.encoding = "SJIS";
    EXPECT_TRUE(is_refused([&] { read_path(at("a.csv")); }, {"CP932"}));
}

TEST_F(TextTables, AColumnsNameMayHoldAQuote) {
    EXPECT_EQ(tokens_of({put("a.tsv", "id\tsize (\")\ttext\n1\t2\ta\n")}), "|a");
    EXPECT_EQ(tokens_of({put("a.csv", "id,\"Text \"\"raw\"\"\"\n1,a\n"), "--field", "Text \"raw\""}), "|a");
}

TEST_F(ChatTables, AShortRowIsNamed) {
    read_path(put("a.csv", "prompt,completion,source,\nHi,Yes,web\nHi,Not\nso,web\n"));
    EXPECT_NE(notices_.find("line 3 is the first with fewer cells"), std::string::npos) << notices_;
    read_path(put("c.csv", "Survey\nprompt,completion\nHi,Yes\n"));
    EXPECT_NE(notices_.find("the lines above are left out"), std::string::npos) << notices_;
    read_path(put("b.csv", "prompt,completion,\nHi,Yes, of course\n"));
    EXPECT_NE(notices_.find("line 2 is the first with more cells"), std::string::npos) << notices_;
}

TEST_F(TextTables, AnEmptyRowAfterEachDoesNotMakeTheHeaderATitle) {
    for (const auto& [bytes, line] : {std::pair("from,type,body\r\r\nal,text,Hi\r\r\n", 1),
                                      {"Survey,wave 3,\n,,\ntext,2023,2024\n", 3},
                                      {",type,body\n,,\n0,text,Hi\n", 1},
                                      {"Survey,2024\n\nid,text\n\n1,Hi\n", 3}}) {
        MemoryStream file(std::make_shared<const std::string>(bytes));
        EXPECT_EQ(find_csv_header(file, {"text"}).line, line) << bytes;
    }
}

}  // namespace llmc::tables_test
