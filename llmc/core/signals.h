// Signals as requests that a long computation answers when it suits it.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <string_view>
#include <vector>

namespace llmc {

// While one exists, SIGUSR1 asks for a save, and SIGTERM, SIGINT, SIGHUP, SIGPIPE, SIGUSR2, SIGXCPU and
// SIGALRM for a save and a stop. A later SIGINT ends the process at once.
class SignalRequests {
public:
    // mpirun stops reading its ranks' output while it ends them, and a rank that waited to print would never
    // save. With `output_may_block`, a stop therefore drops whatever cannot be printed at once.
    // With `acknowledges`, the first SIGINT is answered at once, since a step may take long.
    explicit SignalRequests(bool output_may_block = false, bool acknowledges = false) {
        pending().output_may_block = output_may_block;
        pending().acknowledges = acknowledges;
        pending().first_interrupt = 0;
        pending().stop = 0;
        pending().save = false;
        for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGPIPE, SIGUSR1, SIGUSR2, SIGXCPU, SIGALRM}) {
            struct sigaction before {};
            ::sigaction(number, nullptr, &before);
            const bool may_stay_ignored =
                number == SIGHUP || number == SIGUSR2 || number == SIGXCPU || number == SIGALRM;
            if (may_stay_ignored && before.sa_handler == SIG_IGN) continue;  // as under nohup
            struct sigaction action {};
            action.sa_handler = record;
            action.sa_flags = SA_RESTART;
            ::sigaction(number, &action, nullptr);
            replaced_.push_back({number, before});
        }
    }
    SignalRequests(const SignalRequests&) = delete;
    SignalRequests& operator=(const SignalRequests&) = delete;
    ~SignalRequests() {
        for (const Replaced& entry : replaced_) ::sigaction(entry.number, &entry.action, nullptr);
    }

    // The first signal that asked for a stop, or 0.
    static int stop_signal() { return pending().stop; }
    static bool take_save_request() { return pending().save.exchange(false); }

private:
    struct Pending {
        std::atomic<int> stop = 0;
        std::atomic<bool> save = false;
        std::atomic<bool> output_may_block = false;
        std::atomic<bool> acknowledges = false;
        std::atomic<int64_t> first_interrupt = 0;  // its time in nanoseconds; 0 if none came
    };
    struct Replaced {
        int number;
        struct sigaction action;
    };

    // A handler takes no argument of ours, so this state has to belong to the process.
    static Pending& pending() {
        static constinit Pending state;
        return state;
    }

    static void write_now(int descriptor, std::string_view text) {
        [[maybe_unused]] const ssize_t written = ::write(descriptor, text.data(), text.size());
    }

    // `timeout` passes on one Ctrl-C twice, to the process and to its group, and that must not lose the save.
    static void interrupt() {
        constexpr std::chrono::nanoseconds kSameInterrupt = std::chrono::milliseconds(500);
        const int64_t now =
            std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
        if (int64_t first = 0; pending().first_interrupt.compare_exchange_strong(first, now)) {
            if (pending().acknowledges)
                write_now(STDOUT_FILENO, "\nFinishing this step. Ctrl-C again quits unsaved.\n");
        } else if (now - first > kSameInterrupt.count()) {
            if (pending().acknowledges) write_now(STDOUT_FILENO, "\nStopped without saving.\n");
            std::signal(SIGINT, SIG_DFL);
            std::raise(SIGINT);
        }
    }

    static void record(int number) {
        int none = 0;
        if (number == SIGINT) interrupt();
        if (number == SIGUSR1) {
            pending().save = true;
        } else {
            pending().stop.compare_exchange_strong(none, number);
            if (pending().output_may_block)
                ::fcntl(STDOUT_FILENO, F_SETFL, ::fcntl(STDOUT_FILENO, F_GETFL) | O_NONBLOCK);
        }
    }

    std::vector<Replaced> replaced_;
};

}  // namespace llmc
