// Chat templates: their text, which bytes of it are the user's, and how they fail.
// dev/reference/check_templates.py compares the language itself with transformers.
#include "llmc/chat/chat_template.h"

#include <future>

#include "dev/test/tokenizer_support.h"

namespace llmc {
namespace chat_template_test {

using Cases = std::vector<std::pair<std::string, std::string>>;

OrderedJson said(const std::string& content) { return {{{"role", "user"}, {"content", content}}}; }

std::string render(const std::string& source, const OrderedJson& messages = said("hi")) {
    return ChatTemplate(source, "T").render(messages, nullptr, false);
}

// The user's bytes are in brackets.
std::string bracketed(const MarkedText& marked) {
    std::string text = marked.text;
    size_t inserted = 0;
    for (const ByteRange& range : marked.from_data) {
        text.insert(range.begin + inserted++, "[");
        text.insert(range.end + inserted++, "]");
    }
    return text;
}

std::string failure_of(const std::function<void()>& action) {
    try {
        action();
    } catch (const TemplateRejection& error) {
        return std::string("rejected: ") + error.what();
    } catch (const Error& error) {
        EXPECT_EQ(error.exit_status(), kExitBadInput);
        return std::string("refused: ") + error.what();
    }
    return "no failure";
}

void expect_failures(const Cases& cases, const jinja::Limits& limits = {}) {
    for (const auto& one : cases) {
        const std::string found = failure_of([&] {
            ChatTemplate chat(one.first, "T");
            chat.set_limits(limits);
            chat.render(said("hi"), nullptr, false);
        });
        EXPECT_EQ(found.substr(0, one.second.size()), one.second) << one.first.substr(0, 200);
    }
}

std::string repeated(const std::string& part, int times) {
    std::string text;
    for (int i = 0; i < times; ++i) text += part;
    return text;
}

TEST(ChatTemplates, ChatMlRendersAnyFirstMessages) {
    const OrderedJson messages = {said("hi")[0], {{"role", "assistant"}, {"content", "ho"}}};
    EXPECT_EQ(chatml_template().render(messages, nullptr, false),
              "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\nho<|im_end|>\n");
    EXPECT_EQ(chatml_template().render(messages, nullptr, true, 1),
              "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n");
}

TEST(ChatTemplates, TextIsThatOfJinjaAndPython) {
    const Cases cases = {
        {"  {% if 1 %}\r\n  a\n  {%- endif %}\n  {{ 1 }}\n", "  a  1"},
        {"{% set a = 1 %}{% for i in 'xy' %}{% set a = a + 1 %}{{ a }}{% endfor %}{{ a }}", "221"},
        {"{% for i in 'abc' if i != 'b' %}{{ i }}{{ '.' if loop.last else loop.length }}{% endfor %}",
         "a2c."},
        {"{% macro m(n, by=1) %}{{ n }}{{ m(n - by) if n }}{% endmacro %}{{ m(4, by=2) }}", "4210"},
        {"{{ [-7 // 2, 4 / 2, 1e-5, none, true, \"it's\"] }}", "[-4, 2.0, 1e-05, None, True, \"it's\"]"},
        {"{{ {'b': [1], 'a': '<é>'} | tojson(indent=1) }}", "{\n \"b\": [\n  1\n ],\n \"a\": \"<é>\"\n}"},
        {"{{ 'é潮ß'[1:] | upper }}{{ '<' + '<' | safe }}{{ nothing }}", "潮SS&lt;<"},
        {"{{ messages | selectattr('role', 'eq', 'user') | map(attribute='content') | join }}", "hi"},
        {"{% set a = 'x' + 'y' %}{% set b = a + '1' %}{{ a + '2' }}{{ b }}{{ a }}", "xy2xy1xy"}};
    for (const auto& [source, text] : cases) EXPECT_EQ(render(source), text) << source;
}

TEST(ChatTemplates, MessagesLoseNullsAndGainBothNamesOfReasoning) {
    const OrderedJson messages = {{{"role", "a"}, {"content", nullptr}, {"reasoning", "r"}}};
    EXPECT_EQ(render("{{ messages[0] }}", messages),
              "{'thinking': 'r', 'role': 'a', 'reasoning': 'r', 'reasoning_content': 'r'}");
}

TEST(ChatTemplates, TheUsersBytesAreKnownThroughEveryOperation) {
    const Cases cases = {{"'<' + x + '>' ~ x", "<[ a<b ]>[ a<b ]"},
                         {"('1' + x + '2')[::-1]", "2[ b<a ]1"},
                         {"('1' + x).rstrip()[:-1]", "1[ a<]"},
                         {"(x + '<c').split('<') | join('<')", "[ a]<[b ]<c"},
                         {"'1-2'.replace('-', x) | replace('a', 'a')", "1[ ]a[<b ]2"},
                         {"('c' ~ x) | upper", "C[ A<B ]"},
                         {"{'k': x} | tojson", "{\"k\": \"[ a<b ]\"}"},
                         {"(x, 1)", "('[ a<b ]', 1)"},
                         {"'%s.' % x ~ '{}.'.format(x)", "[ a<b ].[ a<b ]."},
                         {"'<' | safe + x", "<[ a&lt;b ]"},
                         {"wrap(x) | indent(1, true)", " ([ a<b ])"},
                         {"tools | tojson", "{\"[k]\": \"[\\n]\"}"},
                         {"bos_token + messages[0].role", "<s>user"},
                         {"messages[1].role", "[a|><|b]"},
                         {"''", ""}};
    const OrderedJson messages = {said(" a<b ")[0], {{"role", "a|><|b"}}};
    for (const auto& [expression, text] : cases) {
        const ChatTemplate chat(
            "{% macro wrap(s) %}({{ s }}){% endmacro %}{% set x = messages[0].content %}{{ " + expression +
                " }}",
            "T", {{"bos_token", "<s>"}});
        EXPECT_EQ(bracketed(chat.render_marked(messages, {{"k", "\n"}}, false)), text) << expression;
    }
}

TEST(ChatTemplates, BytesThatAreNotUtf8PassThrough) {
    EXPECT_EQ(render("{{ messages[0].content | trim }}", said(" \x80 a\xE6\xBD \xC2\xA0\xA0 ")),
              "\x80 a\xE6\xBD \xC2\xA0\xA0");
}

TEST(ChatTemplates, TheTimeIsTheCallers) {
    ChatTemplate chat("{{ strftime_now('%d %b %Y %H:%M') }}", "T");
    chat.set_time(86400 + 60);
    EXPECT_EQ(chat.render(said("hi"), nullptr, false), "02 Jan 1970 00:01");
    EXPECT_TRUE(chat.uses_time());
    EXPECT_FALSE(chatml_template().uses_time());
}

TEST(ChatTemplates, AModelGivesItsTemplatesAndSpecialTokens) {
    Vocabulary vocabulary = chat_vocabulary();
    auto& sources = vocabulary.usage.chat_templates;
    sources = {{kDefaultTemplate, "{{ bos_token }}{{ eos_token }}{{ unk_token }}"},
               {"tool_use", "{{ tools }}"}};
    const ChatTemplate chat = chat_template_of(Tokenizer(vocabulary), "T").value();
    EXPECT_EQ(chat.render(said("hi"), nullptr, false), "<|begin|><|end|>");
    EXPECT_EQ(chat.render(said("hi"), OrderedJson::array(), false), "[]");
    EXPECT_TRUE(chat.uses("tools"));
    sources.erase(kDefaultTemplate);
    EXPECT_NE(failure_of([&] { chat_template_of(Tokenizer(vocabulary), "T"); }).find("none is the default"),
              std::string::npos);
    sources.clear();
    EXPECT_FALSE(chat_template_of(Tokenizer(vocabulary), "T"));
}

TEST(ChatTemplates, ATokenizersClassGivesItsDefaultTokens) {
    Vocabulary vocabulary = byte_tokenizer().vocabulary();
    vocabulary.usage.chat_templates = {{kDefaultTemplate, "{{ unk_token }},{{ pad_token }}"}};
    const auto rendered = [&] {
        return chat_template_of(Tokenizer(vocabulary), "T").value().render(said("hi"), nullptr, false);
    };
    EXPECT_EQ(rendered(), ",");
    vocabulary.usage.hf_settings = {{"tokenizer_class", R"("Qwen2Tokenizer")"}};
    EXPECT_EQ(rendered(), "<|endoftext|>,<|endoftext|>");
    vocabulary.usage.hf_settings["unk_token"] = "null";
    EXPECT_EQ(rendered(), ",<|endoftext|>");
}

TEST(ChatTemplates, ThreadsShareOne) {
    const ChatTemplate chat("{% set start = 'a' + 'b' %}{{ start + messages[0].content + 'c' }}", "T");
    const auto renders_its_own = [&](const std::string& word) {
        bool right = true;
        for (int i = 0; i < 200; ++i) right &= chat.render(said(word), nullptr, false) == "ab" + word + "c";
        return right;
    };
    std::future<bool> other = std::async(std::launch::async, renders_its_own, "one");
    EXPECT_TRUE(renders_its_own("another"));
    EXPECT_TRUE(other.get());
}

TEST(ChatTemplates, WhatPythonWouldRaiseRejectsOnlyTheConversation) {
    expect_failures(
        {{"{{ raise_exception('Roles must alternate') }}",
          "rejected: T rejects the conversation: Roles must alternate"},
         {"\n{{ 'a' + messages[0].name }}",
          "rejected: T cannot render the conversation at its line 2: a string and the undefined 'name' "
          "cannot be added."},
         {"{{ messages.append(1) }}",
          "rejected: T cannot render the conversation at its line 1: the undefined 'append' cannot be "
          "called."},
         {"{{ 1 | from_json }}",
          "rejected: T cannot render the conversation at its line 1: Jinja has no filter from_json."}});
    for (const OrderedJson& messages : {OrderedJson::array(), OrderedJson("hi"), OrderedJson::array({"hi"})})
        EXPECT_TRUE(failure_of([&] { render("", messages); }).starts_with("rejected")) << messages;
    const OrderedJson with_id = OrderedJson::array({{{"role", "user"}, {"id", UINT64_MAX}}});
    EXPECT_TRUE(mentions(failure_of([&] { render("", with_id); }), {"2^63", "in quotes"}));
}

TEST(ChatTemplates, MistakesAreRefusedWithTheirLine) {
    const std::string start = "refused: T has a mistake at its line 2: ";
    expect_failures({{"\n{% if 1 %}\n\na", start + "a block has no `endif`."},
                     {"{% if 1 %}\n{% endfor %}", start + "`endfor` does not fit"},
                     {"\n{{ 'a }}\n\n", start + "a string has no end."},
                     {"\n{{ a\n\n", start + "a tag has no }}."},
                     {"\n{# a", start + "a comment has no end."},
                     {"\n{{ 1 + }}", start + "`}}` stands where a value belongs."},
                     {"\n{{ 1 ? 2 }}", start + "`?` stands where the end of the tag belongs."},
                     {"\n{% break %}", start + "`break` stands outside a loop."}});
}

TEST(ChatTemplates, WhatWeLackIsRefusedByName) {
    expect_failures(
        {{"{% include 'a' %}", "refused: T uses the tag include at its line 1, which is not supported."},
         {"{{ 'a' | wordwrap }}", "refused: T uses the filter wordwrap"},
         {"{{ 'a' is upper }}", "refused: T uses the test upper"},
         {"{{ 'a'.zfill(2) }}", "refused: T uses the method zfill"},
         {"{{ lipsum is defined }}", "refused: T uses `lipsum`"},
         {"{{ '%5d' % 1 }}", "refused: T uses the format %5"},
         {"{{ 0xff }}", "refused: T uses a number with underscores, or in another base than 10"},
         {"{{ 1_000 }}", "refused: T uses a number with underscores, or in another base than 10"},
         {"{{ 2 ** 64 }}", "refused: T uses an integer of more than 64 bits"},
         {"{{ [1] | select }}", "refused: T uses printing a generator"},
         {"{% set g = [1] | select %}{{ g | list }}{{ g | list }}",
          "refused: T uses a generator for a second time"}});
    EXPECT_EQ(render("{{ 'a' | wordwrap if false }}"), "");
}

TEST(ChatTemplates, EndlessWorkIsRefused) {
    const std::string start = "refused: T passes the limit of ";
    const auto again = [](const std::string& first, const std::string& next) {
        return "{% set n = namespace(v=" + first + ") %}{% for i in range(500) %}{% set n.v = " + next +
               " %}{% endfor %}";
    };
    expect_failures(
        {{"{% set r = range(999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
          start + "50000 steps"},
         {"{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(40) }}", start + "50000 steps"},
         {"{% set n = namespace(v=1) %}{% for i in range(99) %}{% set n.v = [n.v, n.v] %}{% endfor %}{{ n.v "
          "== n.v }}",
          start + "50000 steps"}},
        {.steps = 50'000});
    expect_failures({{"{{ 'a' * 10 ** 12 }}", start + "10000000 steps"},
                     {"{{ range(10 ** 12) }}", start + "100000 numbers"},
                     {again("'ab'", "n.v ~ n.v"), start + "16 MiB of text"},
                     {"{% set s = 'a' * 10000 %}{% for i in range(99999) %}{{ s }}{% endfor %}",
                      start + "16 MiB of text"},
                     {repeated("a", kMiB + 1), start + "1 MiB"}});
    expect_failures({{again("[1]", "n.v + n.v"), start + "1 MiB of memory"}}, {.memory_bytes = kMiB});
    for (const char* use : {"n.v", "n.v | tojson", "n.v == n.v", "{n.v: 1}"})
        expect_failures({{again("1", "(n.v,)") + "{{ " + use + " }}", start + "400 levels"}});
}

TEST(ChatTemplates, NestingNeverOverflowsTheStack) {
    const std::string start = "refused: T passes the limit of ";
    for (const char* opening : {"(", "[", "-", "not ", "a(", "a[", "1 if 0 else ", "a is eq [", "a | d("})
        expect_failures({{"{{ " + repeated(opening, 2000) + "1 }}", start + "100 levels"}});
    for (const char* link : {" | d", " or 0", "[0]", " if 1"})
        expect_failures({{"{{ 'a'" + repeated(link, 2000) + " }}", start + "400 levels"}});
    expect_failures({{repeated("{% if 1 %}", 2000), start + "100 levels"},
                     {"{% set " + repeated("(", 2000) + " %}", start + "100 levels"},
                     {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", start + "400 levels"},
                     {"{{ 'a' | map(*['map'] * 500) }}", start + "400 levels"}});
    EXPECT_EQ(render("{{ 0" + repeated(" + 1", 2000) + " }}"), "2000");
}

TEST(ChatTemplates, BuildingATextPieceByPieceTakesLinearMemory) {
    ChatTemplate chat(
        "{% set n = namespace(s='') %}{% for i in range(2000) %}{% set n.s = n.s + messages[0].content %}{% "
        "endfor %}{{ n.s }}",
        "T");
    chat.set_limits({.memory_bytes = 4 * kMiB});
    EXPECT_EQ(chat.render(said(std::string(100, 'a')), nullptr, false).size(), 200'000U);
}

}  // namespace chat_template_test
}  // namespace llmc
