// Tables often hold a conversation as JSON in a string.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "llmc/core/ascii.h"
#include "llmc/core/json.h"
#include "llmc/core/python_json.h"
#include "llmc/text/table_library.h"

namespace llmc {

// Whether a cell is a message or a list of them, in JSON as Python writes it, rather than a text.
inline bool holds_json_messages(const std::string& cell) {
    if (!(trimmed(cell).starts_with('[') || trimmed(cell).starts_with('{')) || cell.size() > kLongestRecord ||
        !json_excess(cell, kMaxJsonValues).empty())
        return false;
    Json list = Json::parse(from_python_json(cell, NonFinite::to_null), nullptr, false);
    if (list.is_object()) list = Json::array({std::move(list)});
    const auto role_of = [](const Json& message) -> const Json* {
        if (message.contains("role") && (message.contains("content") || message.contains("tool_calls")))
            return &message["role"];
        return message.contains("from") && message.contains("value") && message["value"].is_string()
                   ? &message["from"]
                   : nullptr;
    };
    // Other data has these keys too, such as a list of payments.
    const auto has_usual_role = [&](const Json& message) {
        constexpr std::array kRoles = {"user", "assistant", "system", "human", "gpt", "model"};
        const Json& role = *role_of(message);
        return role.is_string() && std::ranges::count(kRoles, lower_case(role.get<std::string>())) > 0;
    };
    return list.is_array() && std::ranges::all_of(list, role_of) && std::ranges::any_of(list, has_usual_role);
}

}  // namespace llmc
