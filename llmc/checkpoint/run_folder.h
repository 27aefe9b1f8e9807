// The files of a run folder: who may write them, and when they are moved or deleted.
#pragma once

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/file.h>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "llmc/checkpoint/keep_file.h"
#include "llmc/core/ascii.h"
#include "llmc/core/console.h"
#include "llmc/core/crc32.h"
#include "llmc/core/files.h"
#include "llmc/core/hf_names.h"
#include "llmc/core/links.h"
#include "llmc/core/new_folders.h"
#include "llmc/core/platform.h"
#include "llmc/core/run_files.h"
#include "llmc/core/shell.h"

namespace llmc {

inline std::vector<std::string> names_in(const fs::path& folder) {
    std::vector<std::string> names;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
        names.push_back(entry->path().filename().string());
    }
    std::ranges::sort(names);
    return names;
}

// The names of each step's files, whether or not they make a whole checkpoint. The newest step comes first,
// and so does a step's mark.
using CheckpointFiles = std::map<int64_t, std::vector<std::string>, std::greater<>>;

inline CheckpointFiles checkpoint_files(const fs::path& folder) {
    CheckpointFiles files;
    for (const std::string& name : names_in(folder)) {
        if (const std::optional<int64_t> step = checkpoint_step(name)) files[*step].push_back(name);
    }
    return files;
}

// Only those that a run whose models have this ending writes. Any other is llm.c's or the user's.
inline CheckpointFiles own_checkpoint_files(const fs::path& folder, const char* model_ending) {
    CheckpointFiles files = checkpoint_files(folder);
    for (auto& entry : files) {
        std::erase_if(entry.second, [&](const std::string& name) {
            return !name.starts_with("DONE") &&
                   !name.ends_with(name.starts_with("model_") ? model_ending : ".safetensors");
        });
    }
    return files;
}

// The steps that have a mark, in rising order.
inline std::vector<int64_t> marked_steps_in(const fs::path& folder) {
    std::vector<int64_t> steps;
    for (const std::string& name : names_in(folder)) {
        if (const std::optional<int64_t> step = checkpoint_step(name); step && name == mark_name(*step))
            steps.push_back(*step);
    }
    return steps;
}

// For a command line in a message. It has quotes only where a shell needs them, and never looks like a flag.
inline std::string folder_argument(fs::path folder) {
    if (folder.native().starts_with('-')) folder = "." / folder;
    const auto is_plain = [](char letter) {
        return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
               std::strchr("/._-+:@", letter) != nullptr;
    };
    return std::ranges::all_of(folder.native(), is_plain) ? folder.string() : shell_quoted(folder.string());
}

// Other programs name their files settings.json too.
inline bool holds_our_settings(const fs::path& folder) {
    try {
        return MappedFile(folder / kSettingsName).bytes().substr(0, 1 << 20).find("\"--schedule\"") !=
               std::string_view::npos;
    } catch (const Error&) {
        return false;
    }
}

// The one that this process has locked, if any.
inline fs::path& own_run_folder() {
    static fs::path folder;
    return folder;
}

// In another process.
inline bool is_run_going(const fs::path& folder) {
    if (std::error_code ignored; fs::equivalent(folder, own_run_folder(), ignored)) return false;
    const Descriptor lock(::open((folder / kRunLockName).c_str(), O_RDONLY | O_CLOEXEC));
    return lock && ::flock(lock.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

// The right to write a run folder. The lock goes with the process, so a killed run leaves none behind.
// Files that are no part of a run are never touched.
class RunFolder {
public:
    explicit RunFolder(fs::path path)
        : path_(std::move(path)), absolute_(fs::absolute(path_)), created_(path_) {
        refuse_dangling_folder(path_);
        std::error_code error;
        // A holder may remove the file as it leaves, and a lock on a file without a name keeps nobody out.
        for (struct stat status{}; status.st_nlink == 0; ::fstat(lock_.get(), &status)) {
            fs::create_directories(path_, error);
            if (!error) open_lock();
            if (error || !lock_ || ::access(path_.c_str(), W_OK) != 0) {
                refuse("-o {} cannot be written: {}. Choose a writable folder.", path_,
                       error ? error.message() : last_os_error());
            }
            if (::flock(lock_.get(), LOCK_EX | LOCK_NB) == 0) continue;
            // Any other error is a file system without locks, which is no reason not to train.
            if (errno != EWOULDBLOCK) break;
            refuse("another run is writing to {}. Wait for it, or choose another folder with -o.", path_);
        }
        hold_folder();
        own_run_folder() = path_;
        if (has_made_lock_ && !holds_our_settings(path_))
            new_lock_ = std::make_unique<Leftover>(path_ / kRunLockName);
        if (fs::exists(path_ / kMoving)) move_run_aside();
        delete_temporaries();
    }
    RunFolder(RunFolder&&) = default;
    RunFolder& operator=(RunFolder&&) = default;

    // A run that never started leaves nothing behind. Beside its settings the lock file stays, and marks the
    // folder as a run's.
    ~RunFolder() {
        std::error_code ignored;
        if (!lock_ || !has_made_lock_ || holds_our_settings(path_)) return;
        new_lock_.reset();
        fs::remove(path_ / kRunLockName, ignored);
    }

    // From now on a signal leaves the lock file too.
    void mark_as_started() { new_lock_.reset(); }

    const fs::path& path() const { return path_; }

    // Before the first step, when nothing is lost yet.
    void require_held() const {
        if (!is_open_at(folder_, path_) || !is_open_at(lock_, path_ / kRunLockName))
            refuse("{} was moved or deleted while the run was starting. Start it again.", path_);
    }

    // The folder may be renamed or deleted while the run trains, and another run may take its old name.
    // `settings` are this run's settings.json. Returns whether what the folder held is lost.
    bool follow(const std::string& settings) {
        if (is_open_at(folder_, path_)) {
            // Whoever empties the folder may take the lock file too.
            if (is_open_at(lock_, path_ / kRunLockName)) return false;
            const bool is_taken = holds_our_settings(path_) && read_file(path_ / kSettingsName) != settings;
            if (!is_taken && lock_anew()) return false;
        } else if (const fs::path place = platform::path_of(folder_.get()); is_open_at(folder_, place)) {
            warn("{} has moved to {}, so the run saves there.", path_, place);
            path_ = absolute_ = place;
            return false;
        }
        const fs::path old = path_;
        if (std::error_code ignored; fs::current_path(ignored).empty()) path_ = absolute_.lexically_normal();
        const fs::path stem = (path_ / "").parent_path();
        for (int number = 1; holds_run() || !lock_anew(); ++number)
            path_ = fmt::format("{}_{}", stem.string(), number);
        warn("{} was deleted, or holds another run's settings. From now on logs and checkpoints go to {}.",
             old, path_);
        return true;
    }

    // A tokenizer alone is no run: the folder may hold the user's data too.
    bool holds_run() const {
        return std::ranges::any_of(names_in(path_), [&](const std::string& name) {
            return name != kTokenizerName && belongs_to_run(name);
        });
    }

    // The user's own tokenizer.json may have the very bytes of the run's, so a note says what the run wrote.
    void write_tokenizer(std::string_view bytes) const {
        note_tokenizer(bytes);
        write_file(path_ / kTokenizerName, bytes);
    }

    // Whether the run in `folder` wrote its tokenizer.json. Nothing without that file, or without a note.
    static std::optional<bool> wrote_tokenizer(const fs::path& folder) {
        if (!fs::is_regular_file(folder / kTokenizerName) ||
            ::access((folder / kTokenizerNote).c_str(), R_OK) != 0)
            return std::nullopt;
        return read_file(folder / kTokenizerNote) ==
               checksum_text(MappedFile(folder / kTokenizerName).bytes());
    }

    bool has_own_tokenizer() const { return wrote_tokenizer(path_).value_or(false); }

    // Gives a folder its note. A run of an earlier version left none, and counts as the writer of a file
    // in our format, unless that `is_input`.
    void settle_tokenizer(bool is_input) const {
        if (fs::exists(path_ / kTokenizerNote) || !fs::is_regular_file(path_ / kTokenizerName)) return;
        const MappedFile file(path_ / kTokenizerName);
        const bool is_own =
            !is_input && holds_our_settings(path_) && file.bytes().starts_with(kOurTokenizerStart);
        note_tokenizer(is_own ? file.bytes() : "");
    }

    fs::path next_aside() const {
        int number = 1;
        while (fs::exists(path_ / earlier_run_name(number))) ++number;
        return path_ / earlier_run_name(number);
    }

    // Moves a run's files into a new subfolder, and returns it.
    // A move that is killed goes on at the next start.
    fs::path move_run_aside() const {
        fs::create_directory(path_ / kMoving);
        for (const std::string& name : names_in(path_)) {
            if (belongs_to_run(name)) fs::rename(path_ / name, path_ / kMoving / name);
        }
        if (fs::exists(path_ / kMoving / kTokenizerName)) fs::remove(path_ / kTokenizerNote);
        fs::path aside = next_aside();
        fs::rename(path_ / kMoving, aside);
        sync_folder(path_);
        return aside;
    }

    // Moves files that a save could overwrite into a new subfolder, and says so.
    void move_aside(const std::vector<std::string>& names) const {
        if (names.empty()) return;
        const fs::path aside = next_aside();
        fs::create_directory(aside);
        for (const std::string& name : names) fs::rename(path_ / name, aside / name);
        sync_folder(path_);
        warn("moved {} to {}, out of the way of this run's saves.", fmt::join(names, ", "), aside);
    }

    // The note shows a later start that the step's files are only a save's leftovers. Without it they are
    // moved aside, so it need not reach the disk.
    void note_save(int64_t step) const { std::ofstream(path_ / kSaving) << step; }
    void forget_save() const { ::unlink((path_ / kSaving).c_str()); }

    void delete_unfinished_save() const {
        int64_t step = 0;
        if (!(std::ifstream(path_ / kSaving) >> step)) return;
        if (!fs::exists(path_ / mark_name(step)) && !is_kept(path_, step))
            delete_checkpoint(checkpoint_files(path_)[step]);
    }

    // `names` are a checkpoint's files. The mark comes first, so that it never lists files that are
    // gone.
    void delete_checkpoint(const std::vector<std::string>& names) const {
        for (const std::string& name : names) {
            fs::remove(path_ / name);
            if (name.starts_with("DONE")) sync_folder(path_);
        }
    }

private:
    static constexpr const char* kMoving = "previous.moving";
    static constexpr const char* kSaving = ".llmcpp_saving";
    static constexpr const char* kTokenizerNote = ".llmcpp_tokenizer";

    static std::string checksum_text(std::string_view bytes) {
        return fmt::format("{} {:08x}\n", bytes.size(), crc32_of(bytes));
    }
    void note_tokenizer(std::string_view bytes) const {
        write_file(path_ / kTokenizerNote, bytes.empty() ? "none\n" : checksum_text(bytes));
    }

    void hold_folder() { folder_ = Descriptor(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)); }

    // False if another run has the folder. Any other fault is left to the save.
    bool lock_anew() {
        std::error_code ignored;
        fs::create_directories(path_, ignored);
        hold_folder();
        open_lock();
        return ::flock(lock_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
    }

    void open_lock() {
        const fs::path file = path_ / kRunLockName;
        lock_ = Descriptor(::open(file.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
        has_made_lock_ = static_cast<bool>(lock_);
        if (!lock_) lock_ = Descriptor(::open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    }

    bool belongs_to_run(const std::string& name) const {
        if (name == kSettingsName) return holds_our_settings(path_);
        // A model that was exported here needs it too.
        if (name == kTokenizerName) return has_own_tokenizer() && !fs::exists(path_ / kHfConfigName);
        // Other writers put their host's name after the time.
        if (name.starts_with(kEventsPrefix))
            return name.find_first_not_of("0123456789.", std::strlen(kEventsPrefix)) == std::string::npos;
        return is_run_file(name);
    }

    // What AtomicFile leaves when its process is killed: NAME.PID.tmp.
    void delete_temporaries() const {
        for (const std::string& name : names_in(path_)) {
            const fs::path stem = fs::path(name).stem();
            const bool has_pid = is_numeric_ending(stem.extension().native());
            const bool is_own = is_run_file(stem.stem()) || stem.stem() == kTokenizerNote;
            if (name.ends_with(".tmp") && has_pid && is_own) fs::remove(path_ / name);
        }
    }

    fs::path path_;
    fs::path absolute_;  // for when the working folder is deleted too
    NewFolders created_;
    Descriptor folder_;
    Descriptor lock_;
    bool has_made_lock_ = false;  // otherwise the file may be the user's
    std::unique_ptr<Leftover> new_lock_;
};

}  // namespace llmc
