// Says once what in a plain text is read, but is hardly what its user meant.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "llmc/core/ascii.h"
#include "llmc/core/notice.h"
#include "llmc/text/line_reader.h"
#include "llmc/text/text_chunk.h"

namespace llmc {

class PlainTextNotes {
public:
    void check(const LineBlock& block, const fs::path& path, DocumentSplit split, const Notice& notice) {
        const auto place = [&](size_t at) {
            return fmt::format("{}, line {}", input_name(path),
                               block.first_line + count_newlines(std::string_view(block.text).substr(0, at)));
        };
        if (const size_t at = has_met_nuls_ ? kNone : find_many_nuls(block.text); at != kNone) {
            has_met_nuls_ = true;
            notice(fmt::format(
                "note: {} has many NUL bytes, which are read as text. Did a download or a write stop early?",
                place(at)));
        }
        if (split != DocumentSplit::paragraphs || has_met_blanks_) return;
        if (const size_t at = find_odd_blank_line(block.text); at != kNone) {
            has_met_blanks_ = true;
            notice(
                fmt::format("note: {}: only an empty line ends a paragraph, and further ones in a row become "
                            "documents of their own. To tidy them, use sed 's/^[[:space:]]*$//' | cat -s.",
                            place(at)));
        }
    }

private:
    static constexpr size_t kNone = std::string_view::npos;

    static size_t find_many_nuls(std::string_view text) {
        constexpr int64_t kMany = 16;
        const size_t first = text.find('\0');
        return first != kNone && std::ranges::count(text.substr(first), '\0') >= kMany ? first : kNone;
    }

    // A line of white space, or the third empty one in a row.
    static size_t find_odd_blank_line(std::string_view text) {
        int empty = 0;
        for (std::string_view rest = text; !rest.empty();) {
            const size_t at = text.size() - rest.size();
            const std::string_view line = take_line(rest);
            empty = line.empty() || line == "\r" ? empty + 1 : 0;
            if (empty == 3 || (empty == 0 && trimmed(line).empty())) return at;
        }
        return kNone;
    }

    bool has_met_nuls_ = false;
    bool has_met_blanks_ = false;
};

}  // namespace llmc
