// What a run records: llm.c's main.log, and every event in metrics.jsonl and for TensorBoard. It passes each
// event on to the display.
#pragma once

#include <fcntl.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmc/checkpoint/run_folder.h"
#include "llmc/core/console.h"
#include "llmc/core/json.h"
#include "llmc/report/event_file.h"
#include "llmc/train/progress.h"
#include "llmc/train/run_display.h"

namespace llmc {

// Appends whole lines or records, unbuffered and unsynced. A log that cannot be written never stops a run.
class LogFile {
public:
    LogFile() = default;
    explicit LogFile(const fs::path& path) : path_(path), file_(open_for_appending(path)) {
        if (!file_) refuse("cannot write {}: {}. Choose another folder with -o.", path, last_os_error());
    }

    // Returns whether the file had been deleted, moved away or replaced.
    bool reopen_if_lost(const fs::path& folder) {
        path_ = folder / path_.filename();
        if (!file_ || is_open_at(file_, path_)) return false;
        file_ = open_for_appending(path_);
        warn("{} was deleted, moved or replaced, so some steps are missing from it.", path_);
        return true;
    }

    void append(const std::string& line) { append_record(line + '\n'); }

    void append_record(const std::string& record) {
        if (!file_) return;
        const ssize_t written = ::write(file_.get(), record.data(), record.size());
        if (written == std::ssize(record)) return;
        // Half a record would spoil the next one.
        if (written > 0 && ::ftruncate(file_.get(), ::lseek(file_.get(), 0, SEEK_END) - written) != 0) {
            file_ = Descriptor();
        }
        if (!std::exchange(has_warned_, true)) warn("cannot write to {}. Is the disk full?", path_);
    }

private:
    static Descriptor open_for_appending(const fs::path& path) {
        return Descriptor(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    }

    fs::path path_;
    Descriptor file_;
    bool has_warned_ = false;
};

// As after `cp -al` or `cp -rs` of a run folder.
inline bool is_shared_with_other_run(const fs::path& log) {
    return fs::is_symlink(log) ? is_written_by_run(fs::canonical(log)) : fs::hard_link_count(log) > 1;
}

// Cuts both logs back to where they stood when a checkpoint was made, so that no step is in them twice.
inline void rewind_logs(const fs::path& folder, const Progress& progress) {
    const auto rewind = [&](const char* name, std::string_view step_key, const auto& is_later) {
        if (!fs::exists(folder / name)) return;
        const MappedFile file(folder / name);
        size_t kept = 0;
        std::string others;  // what a user has added after the first line that goes
        for (size_t at = 0, end = 0; (end = file.bytes().find('\n', at)) != std::string_view::npos;
             at = end + 1) {
            const std::string_view line = file.bytes().substr(at, end + 1 - at);
            int64_t step = -1;
            if (line.starts_with(step_key))
                std::from_chars(line.data() + step_key.size(), line.data() + line.size(), step);
            if (is_later(step, line)) continue;
            if (kept == at) {
                kept = end + 1;
            } else if (line.find('\0') == std::string_view::npos) {  // a power loss leaves zeros
                others += line;
            }
        }
        if (is_shared_with_other_run(folder / name)) {
            write_file(folder / name, file.bytes().substr(0, kept));
        } else {
            fs::resize_file(folder / name, kept);
        }
        if (!others.empty()) LogFile(folder / name).append_record(others);
    };
    // main.log numbers a training step by the steps done before it, and metrics.jsonl by those done after it.
    rewind(kMainLogName, "s:", [&](int64_t step, std::string_view line) {
        const bool is_training = line.find(" trl:") != std::string_view::npos;
        return step > progress.step || (step == progress.step && (is_training || !progress.evaluated));
    });
    rewind(kMetricsName, R"({"step":)", [&](int64_t step, std::string_view line) {
        const bool is_training = line.find(R"(,"loss":)") != std::string_view::npos;
        return step > progress.step || (step == progress.step && !is_training && !progress.evaluated);
    });
}

// True also if there is no log to complete.
inline bool has_logged_sample(const fs::path& folder, int64_t step) {
    if (!fs::exists(folder / kMetricsName)) return true;
    const MappedFile file(folder / kMetricsName);
    const size_t start = file.bytes().rfind(fmt::format(R"({{"step":{},"sample":)", step));
    return start != std::string_view::npos && file.bytes().find('\n', start) != std::string_view::npos;
}

class RunLog {
public:
    // Without a folder there is only the display.
    RunLog(const RunFolder* folder, const StepWork& work, RunDisplay& display)
        : work_(work), display_(display) {
        if (folder == nullptr) return;
        main_ = LogFile(folder->path() / kMainLogName);
        metrics_ = LogFile(folder->path() / kMetricsName);
        events_ = LogFile(folder->path() / tensorboard::new_file_name());
        events_.append_record(tensorboard::first_record());
    }

    void follow_folder(const fs::path& folder) {
        main_.reopen_if_lost(folder);
        metrics_.reopen_if_lost(folder);
        if (events_.reopen_if_lost(folder)) events_.append_record(tensorboard::first_record());
    }

    void training(const StepReport& report) {
        display_.end_step(report);
        if (!std::exchange(has_trained_, true))
            events_.append_record(tensorboard::restart_record(report.step + 1));
        const StepResult& result = report.result;
        const float loss = result.loss, norm = result.gradient_norm;
        const double utilisation = work_.utilisation(report);
        main_.append(fmt::format("s:{} trl:{:.4f} lr:{:.6f} norm:{:.2f}", report.step, loss,
                                 report.learning_rate, norm));
        Numbers numbers = {{"loss", loss},
                           {"lr", report.learning_rate},
                           {"grad_norm", norm},
                           {"ms", 1000 * report.seconds},
                           {"tokens_per_s", report.speed()}};
        if (utilisation > 0) numbers.emplace_back("mfu", utilisation);
        if (result.repeats > 0) numbers.emplace_back("fp8_repeats", result.repeats);
        if (work_.has_pairs) {
            numbers.emplace_back("reward_margin", result.reward_margin);
            numbers.emplace_back("reward_accuracy", result.reward_accuracy);
        }
        event(report.step + 1, numbers, report.verdict.skip != Skip::no ? R"(,"skipped":true)" : "");
    }

    // The next validation loss does not compare with those that the logs hold.
    void mark_new_validation() { has_new_validation_ = true; }

    void validation(int64_t step, const PreferenceScore& score) {
        display_.validation(step, score);
        main_.append(fmt::format("s:{} tel:{:.4f}", step, score.loss));
        event(step, {{"val_loss", score.loss}},
              std::exchange(has_new_validation_, false) ? R"(,"val_changed":true)" : "");
        if (!work_.has_pairs) return;
        event(step, {{"val_reward_margin", score.margin}, {"val_reward_accuracy", score.accuracy}});
    }

    void source_validation(int64_t step, const std::string& label, double loss) {
        display_.source_validation(step, label, loss);
        event(step, {{"val_loss/" + label, loss}});
    }

    void hellaswag(int64_t step, int correct, int total) {
        const double accuracy = static_cast<double>(correct) / total;
        display_.hellaswag(step, correct, total);
        main_.append(fmt::format("s:{} eval:{:.4f}", step, accuracy));
        event(step, {{"hellaswag", accuracy}});
    }

    void benchmark(int64_t step, const Benchmark& benchmark, const BenchmarkCounts& counts) {
        const OrderedJson results = benchmark_results(benchmark, counts);
        Numbers numbers;
        for (const char* name : {"accuracy", "acc_norm"}) {
            if (!results.contains(name)) continue;
            numbers.emplace_back(fmt::format("{}/{}", name, benchmark.name), results[name]);
        }
        display_.benchmark(step, benchmark, counts);
        event(step, numbers);
    }

    void sample(int64_t step, const std::string& text) {
        event(step, {}, R"(,"sample":)" + json_text(text), tensorboard::text("sample", text));
    }

private:
    using Numbers = std::vector<std::pair<std::string, double>>;

    void event(int64_t step, const Numbers& numbers, const std::string& more_json = "",
               std::string summary = "") {
        std::string line = fmt::format("{}{}", R"({"step":)", step);
        for (const auto& [name, value] : numbers) {
            // Nine digits give a float back exactly. JSON has no NaN.
            line += fmt::format(",{}:{}", json_text(name),
                                std::isfinite(value) ? fmt::format("{:.9g}", value) : "null");
            summary += tensorboard::scalar(name, value);
        }
        metrics_.append(line + more_json + "}");
        events_.append_record(tensorboard::summary_record(step, summary));
    }

    StepWork work_;
    RunDisplay& display_;
    LogFile main_;
    LogFile metrics_;
    LogFile events_;
    bool has_trained_ = false;
    bool has_new_validation_ = false;
};

}  // namespace llmc
