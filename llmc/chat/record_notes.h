// What the user is told about records that were read, but not all of which reaches the model.
#pragma once

#include <set>
#include <string>

#include "llmc/chat/tally.h"
#include "llmc/core/json.h"
#include "llmc/core/notice.h"

namespace llmc {

constexpr const char* kSpecialTokenNote =
    "a special token's text, which stays text unless --parse-special is given";

struct RecordNotes {
    std::set<std::string> unread_fields;
    Tally of_rendering;  // by RecordParser and RenderingChecks

    void report(const std::string& file, const Notice& notice) const {
        std::string names;
        for (const std::string& name : unread_fields) names += (names.empty() ? "" : ", ") + json_text(name);
        if (!names.empty())
            notice(fmt::format("note: these fields of {} are not used: {:.200}", file, names));
        for (const Tally::Entry& entry : of_rendering.entries())
            notice(fmt::format("note: {} record(s) have {} (first: {}).", entry.count, entry.cause,
                               entry.first_place));
    }
};

}  // namespace llmc
