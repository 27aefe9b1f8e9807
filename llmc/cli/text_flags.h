// The flags that say how text and conversations are read, for every command that reads them.
#pragma once

#include <string>

#include "llmc/chat/chat_options.h"
#include "llmc/cli/options.h"
#include "llmc/text/text_options.h"

namespace llmc {

inline void list_input_format_option(OptionTable& table, TextOptions& text) {
    table.choice("--input-format", text.input_format,
                 {{"auto", InputFormat::automatic},
                  {"text", InputFormat::text},
                  {"jsonl", InputFormat::json_lines},
                  {"csv", InputFormat::csv}},
                 "read the files in this format; auto goes by a file's ending, or else its first line");
}

inline void list_text_options(OptionTable& table, TextOptions& text) {
    list_input_format_option(table, text);
    table.toggle("--tables", text.tables,
                 "read CSV and Parquet as tables; 0 reads CSV as plain text, and no Parquet");
    table.choice("--split", text.split,
                 {{"files", DocumentSplit::files},
                  {"paragraphs", DocumentSplit::paragraphs},
                  {"lines", DocumentSplit::lines}},
                 "take each file, paragraph or line of plain text as one document");
    table.text("--field", "NAME", text.field,
               "take the text from this field of JSON Lines, or this column of a table");
    table.text("--encoding", "NAME", text.encoding,
               "read text in this encoding, such as latin1 (default: UTF-8, UTF-16 or UTF-32)");
    table.flag("--append-eod", text.append_eod,
               "put the end-of-document token after each document, not before it");
    table.flag("--parse-special", text.parse_special,
               "read a special token's name in the text, such as <|endoftext|>, as that token");
    table.flag("--keep-cr", text.keep_cr, "keep carriage returns, which otherwise become newlines");
    table.flag("--skip-invalid", text.skip_invalid,
               "skip and count lines and rows that cannot be read, in place of stopping");
}

inline void list_chat_template_option(OptionTable& table, std::string& chat_template) {
    table.text("--chat-template", "FILE|chatml", chat_template,
               "turn conversations into text with this Jinja template (default: the model's)");
}

inline void list_chat_options(OptionTable& table, ChatOptions& chat) {
    table.text("--prompt-field", "NAME", chat.prompt_field,
               "take the user's message from this field of each record");
    table.text("--completion-field", "NAME", chat.completion_field,
               "take the answer from this field of each record");
    table.choice(
        "--loss-on", chat.loss_on,
        {{"assistant", LossOn::assistant}, {"last", LossOn::last}, {"all", LossOn::all}},
        "count the loss on the assistant's turns, only its last one, or all turns (default: assistant)");
    list_chat_template_option(table, chat.chat_template);
}

}  // namespace llmc
