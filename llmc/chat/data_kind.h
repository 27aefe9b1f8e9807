// Whether data is plain text or conversations, and notes on how its files are read.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "llmc/chat/record_reader.h"
#include "llmc/core/shell.h"
#include "llmc/data/open_data.h"
#include "llmc/text/input_notes.h"

namespace llmc {

// How many of the first records are of each kind.
struct RecordKinds {
    int texts = 0;
    int conversations = 0;  // or pairs
    int neither = 0;
    int both = 0;              // texts that also have the fields of a conversation
    std::string prompt_field;  // with which those are read as conversations, if there is one

    void count(const OrderedJson& record, const std::string& text_field) {
        const bool is_text = has_field(record, text_field),
                   has_form = RecordParser(record, {}).has_form() ||
                              (!is_text && RecordParser::names_prompt_and_answer(record));
        texts += is_text ? 1 : 0;
        neither += is_text || has_form ? 0 : 1;
        (is_text ? both : conversations) += has_form ? 1 : 0;
        for (const char* name : {"instruction", "prompt"}) {
            if (is_text && has_field(record, name) && RecordParser(record, {.prompt_field = name}).has_form())
                prompt_field = name;
        }
    }

    // A record that would take long to parse is judged by its first keys. `names` are those of records.
    // Returns whether they tell.
    bool count_start(std::string_view line, const std::string& text_field,
                     const std::vector<std::string>& names) {
        bool is_text = false, has_form = false;
        const auto see = [&](int depth, Json::parse_event_t event, const Json& key) {
            if (depth != 1 || event != Json::parse_event_t::key) return true;
            is_text |= key == text_field;
            has_form |= key != kIdField && std::ranges::count(names, key.get<std::string>()) > 0;
            return true;
        };
        std::ignore = Json::parse(line.substr(0, kSniffBytes), see, false);
        (is_text ? texts : conversations) += is_text || has_form ? 1 : 0;
        return is_text || has_form;
    }
};

inline void sample_record_kinds(const std::vector<ListedFile>& files, TextOptions options,
                                RecordKinds& kinds) {
    constexpr int kRecords = 100;
    options.skip_invalid = true;  // faults are reported when the data is read
    WantedColumns wanted = record_columns(options, ChatOptions());
    wanted.telling_alone = {options.field, "messages", "conversations"};
    TextReader reader(files, options, byte_tokenizer(), ignore_notice, wanted);
    for (int seen = 0; seen < kRecords && reader.bytes_read() < kMiB;) {
        std::optional<TextChunk> chunk = reader.next();
        if (!chunk) break;
        if (!chunk->long_line.empty()) kinds.count_start(chunk->long_line, options.field, wanted.names);
        for_each_json_line(chunk->text, 1, [&](int64_t /*number*/, std::string_view line) {
            OrderedJson record;
            if (seen++ >= kRecords) return;
            if (line.size() > kLongJson && line.find(json_text(options.field)) == line.npos &&
                kinds.count_start(line, options.field, wanted.names))
                return;
            if (parse_record(line, record).empty()) return kinds.count(record, options.field);
            // It is past the limits of a conversation and is no text either, so its refusal should name
            // those.
            if (TextFieldReader(options.field).read(line).starts_with("no field")) ++kinds.conversations;
        });
        // The next rows have the same columns, and reaching them means decoding the long one.
        if (chunk->is_parquet && !chunk->long_line.empty() && kinds.texts == 0 && kinds.conversations > 0)
            break;
    }
}

// A CSV file counts as one record with the fields of its header. That takes no library.
inline OrderedJson header_as_record(const fs::path& path, const TextOptions& text) {
    const WantedColumns wanted = record_columns(text, ChatOptions());
    const CsvHeader header = csv_header_of(path, text, wanted.in_header);
    OrderedJson record = OrderedJson::object();
    for (const std::string& name : wanted.names) {
        if (header.has(name)) record[name] = "";
    }
    return record;
}

// Conversations include preference pairs. Records with unknown fields are refused when they are read as text.
enum class DataKind { text, conversations, unknown_fields };

// For files that are read as text although their records are also conversations.
inline void note_unread_conversations(const std::string& pattern, const RecordKinds& kinds,
                                      const Notice& notice) {
    if (kinds.both == 0) return;
    notice(fmt::format(
        "note: {} is read as plain text, because its records have the field \"text\". To train on their "
        "conversations, remove that field{}.",
        fs::path(pattern),
        kinds.prompt_field.empty() ? "" : ", or give it to -i with --prompt-field " + kinds.prompt_field));
}

// One file of conversations outweighs any amount of plain text beside it, such as `plain`.
inline void note_unread_text(const std::string& pattern, const std::vector<ListedFile>& files,
                             const fs::path& plain, const TextOptions& text, const Notice& notice) {
    const auto chat = std::ranges::find_if(files, [&](const ListedFile& file) {
        RecordKinds kinds;
        sample_record_kinds({file}, text, kinds);
        return kinds.conversations > 0;
    });
    if (chat == files.end()) return;
    const bool has_own_ending = plain.has_extension() && plain.extension() != chat->path.extension();
    const fs::path example =
        has_own_ending ? plain.parent_path() / ("*" + plain.extension().string()) : plain;
    notice(
        fmt::format("note: {} counts as conversations, because of {}. To read its plain text instead, name "
                    "only that, as in {}.",
                    fs::path(pattern), chat->path, shell_quoted(example.string())));
}

// `all` are the regular files of `pattern`. A CSV file is conversations only if `csv_may_be_chat`.
inline DataKind kind_of_files(const std::string& pattern, const std::vector<ListedFile>& all,
                              const TextOptions& text, bool csv_may_be_chat, const Notice& notice) {
    std::vector<ListedFile> files;
    RecordKinds kinds;
    fs::path chat_csv, plain_text;
    for (const ListedFile& file : all) {
        const bool is_csv = reads_as_csv(file.path, text);
        if (!is_csv && holds_records(file.path, text) && (file.named || !describes_data_set(file.path))) {
            files.push_back(file);
        } else if (!is_csv && plain_text.empty() && !describes_data_set(file.path) &&
                   is_source_text(file.path) && !fs::is_empty(file.path)) {
            plain_text = file.path;
        }
    }
    for (const ListedFile& file : all) {
        if (!reads_as_csv(file.path, text)) continue;
        const OrderedJson record = header_as_record(file.path, text);
        const bool is_chat = csv_may_be_chat && plain_text.empty() && RecordParser(record, {}).has_form();
        if (is_chat && chat_csv.empty()) chat_csv = file.path;
        if (is_chat || record.contains(text.field) || text.input_format == InputFormat::csv)
            kinds.count(record, text.field);
    }
    sample_record_kinds(files, text, kinds);
    if (kinds.conversations <= kinds.texts || (files.empty() && chat_csv.empty())) {
        note_unread_conversations(pattern, kinds, notice);
        return kinds.texts == 0 && kinds.neither > 0 ? DataKind::unknown_fields : DataKind::text;
    }
    if (!plain_text.empty()) note_unread_text(pattern, files, plain_text, text, notice);
    if (!chat_csv.empty() && text.input_format == InputFormat::automatic) {
        notice(fmt::format(
            "note: {} is read as a table of conversations, by its header. With --tables 0 it is plain text.",
            chat_csv));
    }
    return DataKind::conversations;
}

// A pipe can be read only once.
inline bool are_regular_files(const std::vector<ListedFile>& files) {
    return std::ranges::all_of(files, [](const ListedFile& file) { return fs::is_regular_file(file.path); });
}

// It reads only the start of the data, and passes over any shards.
inline DataKind kind_of_text(const std::string& pattern, const TextOptions& text, const ChatOptions& chat,
                             const Notice& notice) {
    const bool names_text_field = text.field != TextOptions().field;
    const std::vector<ListedFile> all = list_text_files(pattern);
    if (!are_regular_files(all)) return DataKind::text;
    note_mixed_splits(pattern, all, notice);
    if (!chat.names_fields()) {
        const DataKind kind =
            names_text_field ? DataKind::text : kind_of_files(pattern, all, text, true, notice);
        if (kind != DataKind::conversations) note_csv_files(all, text, notice);
        return kind;
    }
    if (std::ranges::any_of(all, [&](const ListedFile& file) {
            return holds_records(file.path, text) && (file.named || !describes_data_set(file.path));
        }))
        return DataKind::conversations;
    if (const auto csv = std::ranges::find_if(all, has_csv_extension, &ListedFile::path); csv != all.end()) {
        refuse("--prompt-field and --completion-field name columns, but {} is read as plain text. Give {}.",
               csv->path, flags_for_tables(text));
    }
    return DataKind::text;
}

inline DataKind data_kind(const std::string& pattern, const TextOptions& text, const ChatOptions& chat,
                          const Notice& notice = ignore_notice) {
    if (text.field != TextOptions().field && chat.names_fields()) {
        refuse(
            "--field reads plain text, and --prompt-field and --completion-field read conversations. Give "
            "one or the other.");
    }
    return find_shards(pattern).empty() ? kind_of_text(pattern, text, chat, notice) : DataKind::text;
}

// Refuses, as reading it would, data that counts as text only because it is no conversations.
inline void require_readable_start(const std::string& pattern, const TextOptions& text,
                                   const Notice& notice = ignore_notice) {
    if (!find_shards(pattern).empty()) return void(open_token_data(pattern));
    const std::vector<ListedFile> files = list_text_files(pattern, notice);
    if (!are_regular_files(files)) refuse("{} is not a regular file. {}", fs::path(pattern), kPipeRemedy);
    note_overlap(files, notice);
    TextReader reader(files, text, byte_tokenizer(), notice);
    for (bool has_text = false; !has_text;) {
        std::optional<TextChunk> chunk = reader.next();
        if (!chunk) refuse("there is no text in {}. Check the input.", fs::path(pattern));
        for_each_document(*chunk, text,
                          [&](std::string_view piece, bool /*ends*/) { has_text |= !piece.empty(); });
    }
}

inline bool holds_conversations(const std::string& pattern, const TextOptions& text, const ChatOptions& chat,
                                const Notice& notice = ignore_notice) {
    return data_kind(pattern, text, chat, notice) == DataKind::conversations;
}

}  // namespace llmc
