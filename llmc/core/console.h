// Lines for the user. Each appears at once, also in a pipe or a batch job's file.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <system_error>

#include "llmc/core/error.h"
#include "llmc/core/terminal.h"

namespace llmc {

// The next file to be opened would get the descriptor of a closed stream, and with it the lines for the
// user. /dev/null takes its place, opened the wrong way so that using the stream still fails.
inline void reserve_standard_streams() {
    for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        if (::fcntl(number, F_GETFD) < 0) ::open("/dev/null", number == STDIN_FILENO ? O_WRONLY : O_RDONLY);
    }
}

// The errno of the last write to standard output that failed; 0 if none has.
inline std::atomic<int>& standard_output_errno() {
    static constinit std::atomic<int> number = 0;
    return number;
}

// While it is set, `print_to` writes nothing to that stream. What libraries print still appears.
inline std::atomic<bool>& is_muted(std::FILE* stream) {
    static constinit std::atomic<bool> output = false, errors = false;
    return stream == stdout ? output : errors;
}

// While one exists, our own lines to a stream are dropped. Those of libraries, such as NCCL_DEBUG's, are not.
class Muted {
public:
    explicit Muted(std::FILE* stream) : stream_(stream), was_muted_(is_muted(stream).exchange(true)) {}
    Muted(const Muted&) = delete;
    Muted& operator=(const Muted&) = delete;
    ~Muted() { is_muted(stream_) = was_muted_; }

private:
    std::FILE* stream_;
    bool was_muted_;
};

// While one exists, each line that is printed will be dropped the next time. It is for checks that are made
// early, and again in their place.
class EarlyLines {
public:
    EarlyLines() { ++state().depth; }
    EarlyLines(const EarlyLines&) = delete;
    EarlyLines& operator=(const EarlyLines&) = delete;
    ~EarlyLines() { --state().depth; }

    static bool is_repeat(const std::string& line) {
        const std::lock_guard lock(state().mutex);
        return state().depth > 0 ? !state().lines.insert(line).second : state().lines.erase(line) > 0;
    }

private:
    struct State {
        std::atomic<int> depth = 0;
        std::mutex mutex;
        std::set<std::string> lines;
    };
    static State& state() {
        static State shared;
        return shared;
    }
};

// Set while a person watches a run on a terminal. Routine notices then leave out their details.
inline std::atomic<bool>& is_brief() {
    static constinit std::atomic<bool> brief = false;
    return brief;
}

// A progress bar, which stays below whatever else is printed. Threads that save or download print too.
class BottomLine {
public:
    static BottomLine& instance() {
        static BottomLine line;
        return line;
    }

    // An empty text removes it.
    void set(std::FILE* stream, const std::string& text) {
        const std::lock_guard lock(mutex_);
        stream_ = stream;
        text_ = text;
        if (is_drawn_ || !text_.empty()) draw(text_);
    }

    void hide() {
        const std::lock_guard lock(mutex_);
        if (is_drawn_) draw("");
    }

    void restore() {
        const std::lock_guard lock(mutex_);
        if (!text_.empty()) draw(text_);
    }

private:
    void draw(const std::string& text) {
        std::fprintf(stream_, "\r%s\033[K", text.c_str());
        std::fflush(stream_);
        is_drawn_ = !text.empty();
    }

    std::mutex mutex_;
    std::FILE* stream_ = nullptr;
    std::string text_;
    bool is_drawn_ = false;
};

// A terminal would break a note inside words. One that suggests a command, all of which have -o, stays whole
// for copying.
inline std::string laid_out(std::FILE* stream, const std::string& text) {
    constexpr std::string_view kLead = "note: ";
    if (!is_brief() || !text.starts_with(kLead) || text.find('\n') != text.size() - 1 ||
        text.find(" -o ") != text.npos || !is_terminal(stream))
        return text;
    return paragraph(text.substr(kLead.size(), text.size() - kLead.size() - 1), text_columns(stream),
                     std::string(kLead));
}

// Never throws, so that a full log does not end a run before it has saved. See `check_standard_output`.
inline void print_to(std::FILE* stream, const std::string& text) {
    if (is_muted(stream) || EarlyLines::is_repeat(text)) return;
    BottomLine::instance().hide();
    const std::string shown = laid_out(stream, text);
    const bool written =
        std::fwrite(shown.data(), 1, shown.size(), stream) == shown.size() && std::fflush(stream) == 0;
    if (!written && stream == stdout) standard_output_errno() = errno;
    if (text.ends_with('\n')) BottomLine::instance().restore();
}

// A command whose output was lost has failed. Called before any command ends with status 0.
inline void check_standard_output() {
    print_to(stdout, "");
    if (std::ferror(stdout) == 0) return;
    const int number = standard_output_errno();
    fail("cannot write to standard output: {}. Check where it is redirected to.",
         std::generic_category().message(number != 0 ? number : EIO));
}

template <class... Args>
void say(fmt::format_string<Args...> line, Args&&... args) {
    print_to(stdout, fmt::vformat(line, fmt::make_format_args(args...)) + "\n");
}

template <class... Args>
void warn(fmt::format_string<Args...> line, Args&&... args) {
    print_to(stderr, "warning: " + fmt::vformat(line, fmt::make_format_args(args...)) + "\n");
}

// For a fault that several steps of a command come upon.
inline void warn_once(const std::string& line) {
    static std::mutex mutex;
    static std::set<std::string> said;
    const std::lock_guard lock(mutex);
    if (said.insert(line).second) warn("{}", line);
}

}  // namespace llmc
