// Temporary files that also go when a signal ends the process, which runs no destructor.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <csignal>
#include <string>
#include <string_view>
#include <utility>

#include "llmc/core/platform.h"

namespace llmc {

// While one exists, a signal that would end the process first removes its file, or its folder of files.
// A path that ends in a slash is removed only if it is empty.
// Signals that are ignored or have a handler stay as they are.
class Leftover {
public:
    explicit Leftover(std::string path) : path_(std::move(path)) {
        // Schedulers send the last four when a job's time runs out.
        for (const int number :
             {SIGTERM, SIGINT, SIGHUP, SIGPIPE, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU, SIGALRM}) {
            struct sigaction action {};
            ::sigaction(number, nullptr, &action);
            if (action.sa_handler != SIG_DFL) continue;
            action.sa_handler = end_process;
            action.sa_flags = SA_RESTART;
            ::sigaction(number, &action, nullptr);
        }
        exchange(nullptr, path_.c_str());
    }
    Leftover(const Leftover&) = delete;
    Leftover& operator=(const Leftover&) = delete;
    ~Leftover() { exchange(path_.c_str(), nullptr); }

    // While one exists such a signal waits, so that a set of files is replaced whole.
    class Delay {
    public:
        Delay() {
            ++state().delays;
            halt_if_ending();
        }
        Delay(const Delay&) = delete;
        Delay& operator=(const Delay&) = delete;
        ~Delay() {
            if (--state().delays == 0 && state().signal != 0) end_process(state().signal);
        }
    };

private:
    struct State {
        std::array<std::atomic<const char*>, 64> paths{};  // a handler can take no lock
        std::atomic<int> signal = 0;
        std::atomic<int> delays = 0;  // negative once the process is ending
    };

    static State& state() {
        static constinit State state;
        return state;
    }

    // The handler may be running on another thread, where it reads the paths and removes their files.
    static void halt_if_ending() {
        while (state().delays < 0) ::pause();
    }

    static void exchange(const char* from, const char* to) {
        for (std::atomic<const char*>& slot : state().paths) {
            if (const char* expected = from; slot.compare_exchange_strong(expected, to)) break;
        }
        halt_if_ending();
    }

    // With system calls alone: the signal may have interrupted malloc.
    static void remove(const char* path) {
        if (::unlink(path) == 0 || ::rmdir(path) == 0 || std::string_view(path).ends_with('/')) return;
        const int folder = ::open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
        // Another thread may add a file before it comes to a halt.
        for (int pass = 0; folder >= 0 && pass < 8 && ::rmdir(path) != 0; ++pass)
            platform::unlink_files_in(folder);
    }

    static void end_process(int number) {
        state().signal = number;
        if (int none = 0; !state().delays.compare_exchange_strong(none, INT_MIN)) return;
        for (size_t i = state().paths.size(); i-- > 0;) {  // a lock after what it guards
            if (const char* path = state().paths[i]) remove(path);
        }
        // Dying of the signal is what tells a shell to stop its script.
        std::signal(number, SIG_DFL);
        sigset_t all;
        sigfillset(&all);  // a macro on macOS
        ::pthread_sigmask(SIG_UNBLOCK, &all, nullptr);
        ::raise(number);
        ::_exit(128 + number);  // a container's first process survives that
    }

    std::string path_;
};

}  // namespace llmc
