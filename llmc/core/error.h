// The one error type. `main` catches it, prints it and exits with its status; `assert` is for invariants.
#pragma once

#include <stdexcept>
#include <string>

#include "llmc/core/text.h"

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
template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
    throw Error(kExitBadInput, concat(parts...));
}

// Reports a failure that better input would not have avoided.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
    throw Error(kExitFailure, concat(parts...));
}

}  // namespace llmc
