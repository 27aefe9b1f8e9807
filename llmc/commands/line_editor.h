// Lines of standard input. On a terminal they have a prompt, editing keys and a history, from libedit.
#pragma once

#include <histedit.h>
#include <langinfo.h>
#include <unistd.h>

#include <cerrno>
#include <clocale>
#include <csignal>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "llmc/core/console.h"
#include "llmc/core/files.h"
#include "llmc/core/format.h"
#include "llmc/core/utf8.h"
#include "llmc/text/own_log.h"

namespace llmc {

class LineEditor {
public:
    LineEditor() {
        // Each answer would be read as the next line, without end.
        if (is_redirected_to(STDOUT_FILENO, "/dev/stdin"))
            refuse("standard input is also where this command prints. Redirect that elsewhere.");
        if (::isatty(STDIN_FILENO) == 0) return;
        // libedit drops the characters that the locale lacks.
        std::setlocale(LC_CTYPE, "");
        if (std::string_view(::nl_langinfo(CODESET)) != "UTF-8") std::setlocale(LC_CTYPE, "C.UTF-8");
        editor_.reset(::el_init("llmcpp", stdin, stderr, stderr));
        history_.reset(::history_init());
        if (!editor_ || !history_) fail("cannot set up line editing: {}.", last_os_error());
        HistEvent event;
        ::history(history_.get(), &event, H_SETSIZE, kHistoryLines);
        ::el_set(editor_.get(), EL_HIST, ::history, history_.get());
        ::el_set(editor_.get(), EL_EDITOR, "emacs");
        ::el_set(editor_.get(), EL_BIND, "^I", "ed-insert", nullptr);  // or a pasted Tab is lost
        ::el_set(
            editor_.get(), EL_PROMPT, +[](EditLine* /*editor*/) { return "> "; });
        ::el_set(editor_.get(), EL_SIGNAL, 1);  // so that a signal leaves the terminal as it was
        ::el_source(editor_.get(), nullptr);    // the user's ~/.editrc
    }

    bool is_terminal() const { return editor_ != nullptr; }

    // Without its line end. Unset at the end of the input.
    std::optional<std::string> read() {
        std::optional<std::string> line = is_terminal() ? edit() : read_plain();
        if (!line) return std::nullopt;
        if (line->ends_with('\n')) line->pop_back();
        return std::string(without_prefix(*line, kByteOrderMark));
    }

private:
    static constexpr int kHistoryLines = 1000;

    // A line ends with LF, CR or both. It must not wait for what follows a CR.
    std::optional<std::string> read_plain() {
        constexpr size_t kLongestLine = 16 * kMiB;
        std::string line;
        int next = std::getchar();
        if (next == '\n' && follows_cr_) next = std::getchar();
        for (; next != EOF && next != '\n' && next != '\r'; next = std::getchar()) {
            if (line.size() == kLongestLine)
                refuse("a line of standard input is longer than 16 MiB. Check where it comes from.");
            line += static_cast<char>(next);
        }
        follows_cr_ = next == '\r';
        if (std::ferror(stdin) != 0)
            fail("cannot read standard input: {}. Check where it comes from.", last_os_error());
        return next == EOF && line.empty() ? std::nullopt : std::optional(line);
    }

    // As in a shell, Ctrl-C only drops what was typed. A handler without SA_RESTART makes it end the read.
    std::optional<std::string> edit() {
        struct sigaction interrupt {};
        struct sigaction before {};
        interrupt.sa_handler = [](int /*number*/) {};
        ::sigaction(SIGINT, &interrupt, &before);
        const char* line = nullptr;
        for (bool is_interrupted = true; is_interrupted;) {
            int count = 0;
            line = ::el_gets(editor_.get(), &count);
            is_interrupted = line == nullptr && count < 0 && errno == EINTR;
            if (line == nullptr) print_to(stderr, "\n");
        }
        ::sigaction(SIGINT, &before, nullptr);
        if (line == nullptr) return std::nullopt;
        HistEvent event;
        if (*line != '\n') ::history(history_.get(), &event, H_ENTER, line);
        return line;
    }

    bool follows_cr_ = false;
    std::unique_ptr<History, decltype(&::history_end)> history_{nullptr, ::history_end};
    std::unique_ptr<EditLine, decltype(&::el_end)> editor_{nullptr, ::el_end};
};

}  // namespace llmc
