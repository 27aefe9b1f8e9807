// The records in the files that a user names, whatever they hold.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/chat/records.h"
#include "llmc/text/input_notes.h"
#include "llmc/text/table_library.h"
#include "llmc/text/text_reader.h"

namespace llmc {

// Returns what is wrong with the line; empty if nothing is.
inline std::string parse_record(std::string_view line, OrderedJson& record) {
    if (line.size() > kLongestRecord) return fmt::format("it is longer than {}", format_mib(kLongestRecord));
    if (const std::string excess = record_excess(line); !excess.empty()) return "it " + excess;
    return parse_object_line(line, [&](std::string_view text) -> std::string {
        try {
            record = OrderedJson::parse(text);
            return {};
        } catch (const Json::exception& error) {
            return plain_message(error);
        }
    });
}

inline int64_t count_keys(const OrderedJson& value) {
    if (!value.is_structured()) return 0;
    int64_t count = value.is_object() ? std::ssize(value) : 0;
    for (const OrderedJson& member : value) count += count_keys(member);
    return count;
}

// The library keeps only the last value of such a key. `value` was parsed from `text`.
inline bool repeats_a_key(std::string_view text, const OrderedJson& value) {
    int64_t colons = 0;
    for_each_outside_strings(text, [&](char letter) {
        colons += letter == ':' ? 1 : 0;
        return true;
    });
    return colons > count_keys(value);
}

// Calls `take(record, number)`, which may throw BadRecord. `chunk.place(number)` says where the record is.
template <class Take>
void for_each_record(TextChunk& chunk, const TextOptions& options, const Take& take) {
    for_each_json_line(chunk.text, chunk.first_line, [&](int64_t number, std::string_view line) {
        OrderedJson record;
        if (std::string fault = parse_record(line, record); !fault.empty()) {
            if (number == 1 && !line.starts_with('{') && !fs::is_regular_file(chunk.path))
                fault +=
                    " (save a table as a .csv file, or give --input-format csv if all inputs are tables)";
            return reject_json_line(chunk, number, line, fault, options);
        }
        if (repeats_a_key(line, record)) chunk.note_repeated_key(number);
        try {
            take(record, number);
        } catch (const BadRecord& fault) {
            reject_line(chunk, number, fault.what(), options);
        }
    });
}

// The columns of a table that RecordParser and the commands look at. Without `chat`, any may be needed.
inline WantedColumns record_columns(const TextOptions& text, const std::optional<ChatOptions>& chat) {
    WantedColumns wanted{.as_records = true, .others_too = !chat};
    if (chat && !chat->prompt_field.empty()) wanted.in_header.push_back(chat->prompt_field);
    if (chat && !chat->completion_field.empty()) wanted.in_header.push_back(chat->completion_field);
    std::vector<std::string> named = wanted.in_header;
    if (text.field != TextOptions().field) named.push_back(text.field);
    wanted.names = named;
    if (text.field == TextOptions().field) wanted.names.push_back(text.field);
    wanted.names.insert(wanted.names.end(), {"messages", "conversations", "conversation", "prompt",
                                             "instruction", "chosen", "question"});
    if (!chat) wanted.names.insert(wanted.names.end(), {"goal", "sentence", "ctx"});  // of benchmarks
    if (wanted.in_header.empty()) wanted.in_header = wanted.names;
    wanted.names.insert(wanted.names.end(), {"completion", "output", "rejected", "answer", "input", "history",
                                             "system", "system_prompt", "tools", kIdField});
    if (!chat) {
        wanted.names.insert(wanted.names.end(),
                            {"choices", "answerKey", "subject", "passage", "label", "sol1", "sol2", "option1",
                             "option2", "endings", "activity_label", "ctx_a", "ctx_b"});
    }
    // The records get a flag's spelling of a name.
    std::erase_if(wanted.names, [&](const std::string& name) {
        const auto respells = [&](const std::string& flag) { return is_same_column_name(flag, name); };
        return std::ranges::count(named, name) == 0 && std::ranges::any_of(named, respells);
    });
    return wanted;
}

inline bool holds_records(const fs::path& path, const TextOptions& options) {
    if (reads_as_csv(path, options) || reads_as_parquet(path, options)) return true;
    if (options.input_format != InputFormat::automatic)
        return options.input_format == InputFormat::json_lines;
    if (has_json_lines_extension(path)) return true;
    if (!text_extension(path).empty() && !name_suggests_json_lines(path)) return false;
    int64_t bytes_read = 0;
    return holds_json_lines(path, open_text_stream(path, bytes_read, options.encoding).start());
}

// Whether it may hold records in a form that cannot be read.
inline bool note_unreadable_file(const fs::path& path, const Notice& notice) {
    int64_t bytes_read = 0;
    if (!is_named_as_binary(path)) return false;
    const TextStream text = open_text_stream(path, bytes_read);
    if (!text.binary.name.empty()) {
        notice(fmt::format("note: leaving out {}, which is {}. {}.", path, text.binary.name,
                           text.binary.remedy));
    } else if (!text.is_compressed) {
        notice(fmt::format("note: leaving out {}, which is no {} file. Did its download fail?", path,
                           lower_extension(path)));
    }
    return !text.binary.name.empty() || !text.is_compressed;
}

// A data set's folder also has a README and the like.
inline std::vector<ListedFile> list_record_files(const std::string& pattern, const TextOptions& options,
                                                 const Notice& notice,
                                                 const std::optional<ChatOptions>& chat = std::nullopt) {
    if (pattern == kStandardInput) return {{pattern, true}};
    std::vector<ListedFile> files = list_text_files(pattern, notice);
    const std::vector<std::string> names = record_columns(options, chat).in_header;
    SkippedFiles skipped;
    std::erase_if(files, [&](const ListedFile& file) {
        if (file.named) return false;
        if (holds_records(file.path, options) && !describes_data_set(file.path) &&
            (!reads_as_csv(file.path, options) || csv_header_of(file.path, options, names).has_any(names)))
            return false;
        if (!note_unreadable_file(file.path, notice)) skipped.add("file(s) without records", file.path);
        return true;
    });
    skipped.report(notice);
    note_overlap(files, notice);
    return files;
}

// Its chunks are JSON Lines, whatever form their file has. `chat` says which columns of a table are needed.
inline TextReader open_records(const std::vector<ListedFile>& files, const TextOptions& options,
                               const Notice& notice, const std::optional<ChatOptions>& chat = std::nullopt) {
    return {files, options, byte_tokenizer(), notice, record_columns(options, chat)};
}

// Its first line would be refused as a bad record, as if the others were good.
inline void refuse_plain_text(const fs::path& path, const TextOptions& options) {
    std::error_code ignored;
    if (options.skip_invalid || !fs::is_regular_file(path, ignored) || holds_records(path, options)) return;
    int64_t bytes_read = 0;
    const TextStream text = open_text_stream(path, bytes_read, options.encoding);
    const std::string_view start = trimmed(text.start());
    if (!text.binary.name.empty() || start.empty() || start.starts_with('{') || start.starts_with('['))
        return;
    if (has_csv_extension(path))
        refuse("{} is read as plain text, and records are needed. Give {}.", path, flags_for_tables(options));
    if (name_suggests_csv(path))
        refuse("{} is read as plain text, by the end of its name, and records are needed. End it in .csv.",
               path);
    refuse(
        "{} is plain text, and records with named fields are needed. Convert it to JSON Lines, or to a .csv "
        "file with a header.",
        path);
}

// Calls `take(record)` for each, in order. It may throw BadRecord.
template <class Take>
void for_each_record(const std::vector<ListedFile>& files, const TextOptions& options, const Notice& notice,
                     const Take& take, const std::optional<ChatOptions>& chat = std::nullopt) {
    for (const ListedFile& file : files) refuse_plain_text(file.path, options);
    TextReader reader = open_records(files, options, notice, chat);
    SkippedLines skipped;
    while (std::optional<TextChunk> chunk = reader.next()) {
        for_each_record(*chunk, options,
                        [&](const OrderedJson& record, int64_t /*number*/) { take(record); });
        skipped.add(chunk->skipped_lines);
    }
    reader.report();
    skipped.report(notice);
}

template <class Take>
void for_each_record(const std::string& pattern, const TextOptions& options, const Notice& notice,
                     const Take& take, const std::optional<ChatOptions>& chat = std::nullopt) {
    const std::vector<ListedFile> files = list_record_files(pattern, options, notice, chat);
    note_mixed_splits(pattern, files, notice);
    for_each_record(files, options, notice, take, chat);
}

}  // namespace llmc
