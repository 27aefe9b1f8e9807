// Recognises what this program printed. As data, a log would be trained on, and would change at each resume.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <fstream>
#include <string>
#include <string_view>
#include <utility>

#include "llmc/core/ascii.h"
#include "llmc/core/environment.h"
#include "llmc/core/files.h"
#include "llmc/core/platform.h"

namespace llmc {

inline bool is_redirected_to(int stream, const fs::path& path) {
    struct stat output {
    }, file{};
    return ::fstat(stream, &output) == 0 && S_ISREG(output.st_mode) && ::stat(path.c_str(), &file) == 0 &&
           file.st_dev == output.st_dev && file.st_ino == output.st_ino;
}

// Whether `text` has one of the lines with which our output opens.
inline bool has_own_line(std::string_view text) {
    constexpr size_t kLongestLabel = 24;  // a launcher may put the rank before each line
    constexpr std::array<std::array<std::string_view, 2>, 5> kLines = {
        {{"| Parameter             | Value ", "|"},
         {"tokenizing ", " tokenizer into "},
         {"note: leaving out ", "(s)"},
         {"using the checkpoint of step ", " in "},
         {" document(s), ", " tokens, tokenizer "}}};
    while (!text.empty()) {
        const std::string_view line = take_line(text);
        for (const auto& [start, later] : kLines) {
            const size_t at = line.substr(0, kLongestLabel + start.size()).find(start);
            if (at != line.npos && line.find(later, at) != line.npos && line.find('"') > at) return true;
        }
    }
    return false;
}

// Such as "train.log", "log2.txt", "nohup.out", or the "job.o123" of PBS.
inline bool is_named_like_log(const fs::path& path) {
    std::string words = " " + lower_case(path.filename().string()) + " ";
    std::ranges::replace_if(
        words, [](char letter) { return letter < 'a' || letter > 'z'; }, ' ');
    constexpr std::array kWords{" log ", " out ", " output ", " stdout ", " o ", " err ", " stderr ", " e "};
    return path.extension() != ".bin" &&
           std::ranges::any_of(kWords, [&](const char* word) { return words.find(word) != words.npos; });
}

inline std::pair<time_t, long> file_time_now() {
    timespec now{};
    ::clock_gettime(platform::file_clock(), &now);
    return {now.tv_sec, now.tv_nsec};
}

inline const auto kProgramStart = file_time_now();

// What `tee` or a launcher is writing for this command may hold any line, or none yet.
inline bool is_live_log(const fs::path& path) {
    const fs::path ending = path.extension();
    if (ending != ".log" && ending != ".out" && ending != ".err") return false;
    const std::string job = environment("SLURM_JOB_ID");
    if (!job.empty() && path.stem().native().ends_with("-" + job)) return true;
    struct stat file {};
    if (::stat(path.c_str(), &file) != 0) return false;
    const timespec written = platform::modification_time(file);
    // A time in the future is another machine's clock.
    return std::pair(written.tv_sec, written.tv_nsec) >= kProgramStart &&
           written.tv_sec <= file_time_now().first + 1;
}

// Only files with a log's name are opened, since a folder may have millions.
inline bool is_own_log(const fs::path& path) {
    std::error_code ignored;
    if (!is_named_like_log(path) || !fs::is_regular_file(path, ignored)) return false;
    if (is_live_log(path)) return true;
    std::string start(1 << 16, '\0');  // a job's script may print first
    std::ifstream file(path, std::ios::binary);
    start.resize(file.read(start.data(), std::ssize(start)).gcount());
    if (has_own_line(start)) return true;
    for (std::string_view rest = start; !rest.empty();) {
        const std::string_view line = take_line(rest);
        if (!line.starts_with("note: ") && !line.starts_with("warning: ") && !line.starts_with("error: "))
            return false;
    }
    return file.eof();
}

}  // namespace llmc
