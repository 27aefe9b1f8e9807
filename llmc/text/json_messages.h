// Tables often hold a conversation as JSON in a string.
#pragma once

#include <algorithm>
#include <string>

#include "llmc/core/json.h"
#include "llmc/text/table_library.h"

namespace llmc {

// Whether a cell is a list of messages in JSON, rather than a text.
inline bool holds_json_messages(const std::string& cell) {
    if (!cell.starts_with('[') || cell.size() > kLongestRecord || !json_excess(cell, kMaxJsonValues).empty())
        return false;
    const Json list = Json::parse(cell, nullptr, false);
    return list.is_array() && !list.empty() && std::ranges::all_of(list, [](const Json& message) {
               return (message.contains("role") && message.contains("content")) ||
                      (message.contains("from") && message.contains("value"));
           });
}

}  // namespace llmc
