// The one error type. `main` catches it, prints it and exits with its status; `assert` is for invariants.
#pragma once

#include <stdexcept>
#include <string>

#include "llmc/core/format.h"

namespace llmc {

constexpr int kExitFailure = 1;   // something broke while running
constexpr int kExitBadInput = 2;  // flags or files that the user can correct

class Error : public std::runtime_error {
public:
    Error(int exit_status, const std::string& message)
        : std::runtime_error(message), exit_status_(exit_status) {}
    int exit_status() const { return exit_status_; }

private:
    int exit_status_;
};

// Refuses bad input. The message names the flag or file, what was found, and what to do.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
    throw Error(kExitBadInput, fmt::vformat(message, fmt::make_format_args(args...)));
}

// Reports a failure that better input would not have avoided.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
    throw Error(kExitFailure, fmt::vformat(message, fmt::make_format_args(args...)));
}

// Whether `recognize` says so. A file that it cannot read is someone else's.
template <class Recognize>
bool is_recognized(const Recognize& recognize) {
    try {
        return recognize();
    } catch (const Error&) {
        return false;
    }
}

}  // namespace llmc
