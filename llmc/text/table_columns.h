// Which columns of a table are read.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/core/ascii.h"
#include "llmc/core/json.h"
#include "llmc/text/table_library.h"

namespace llmc {

// People who type a header add capitals and spaces.
inline bool is_same_column_name(std::string_view a, std::string_view b) {
    a = trimmed(a);
    b = trimmed(b);
    return a.size() == b.size() && lower_case(std::string(a)) == lower_case(std::string(b));
}

// It names a record, and says nothing of the kind of data.
constexpr const char* kIdField = "id";

struct WantedColumns {
    std::vector<std::string> names;
    std::vector<std::string> in_header;  // the header of a CSV file has one of these
    bool as_records = false;             // rows become JSON objects; otherwise the one column is text
    bool others_too = false;             // but for those that hold bytes
    // To tell what kind of data it is: Parquet whose one wanted column, beside "id", is among these is not
    // decoded.
    std::vector<std::string> telling_alone;
};

inline WantedColumns text_column(const std::string& name) { return {{name}, {name}}; }

struct ChosenColumn {
    size_t index;
    std::string name;  // as it was wanted
    bool is_read;
};

// A record has the value {} for a column that is not read, so that messages can name that column.
constexpr std::string_view kUnreadValue = "{}";

// `file` names the table in a refusal.
inline std::vector<ChosenColumn> choose_columns(const std::vector<TableColumn>& columns,
                                                const WantedColumns& wanted, const std::string& file) {
    constexpr int kMostUnread = 50;
    std::vector<ChosenColumn> chosen;
    std::vector<std::string> taken;
    int unread = 0;
    for (size_t i = 0; i < columns.size(); ++i) {
        const std::string& own = columns[i].name;
        auto name = std::ranges::find(wanted.names, own);
        if (name == wanted.names.end()) {
            name = std::ranges::find_if(wanted.names, [&](const std::string& other) {
                return is_same_column_name(own, other) &&
                       std::ranges::count(columns, other, &TableColumn::name) == 0;
            });
        }
        if (name != wanted.names.end()) {
            if (std::ranges::count(taken, *name) > 0)
                refuse("{} has two columns named {}. Rename one.", file, json_text(*name));
            // An id may be a UUID or a hash.
            const bool is_binary_id = wanted.as_records && *name == kIdField && columns[i].has_bytes &&
                                      std::ranges::count(wanted.in_header, kIdField) == 0;
            chosen.push_back({i, taken.emplace_back(*name), !is_binary_id});
        } else if (wanted.as_records && !trimmed(own).empty()) {
            const bool is_read = wanted.others_too && !columns[i].has_bytes;
            if (is_read || ++unread <= kMostUnread) chosen.push_back({i, std::string(trimmed(own)), is_read});
        }
    }
    return chosen;
}

// For a message.
inline std::string column_names(const std::vector<TableColumn>& columns) {
    std::string names;
    for (const TableColumn& column : columns) {
        if (names.size() > 200) return names + ", ...";
        names += (names.empty() ? "" : ", ") + json_text(column.name.substr(0, 40));
    }
    return names.empty() ? "none" : names;
}

}  // namespace llmc
