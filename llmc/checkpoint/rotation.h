// Which checkpoints a run keeps, and the deleting of the others.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "llmc/checkpoint/checkpoint_mark.h"
#include "llmc/checkpoint/keep_file.h"
#include "llmc/checkpoint/run_folder.h"

namespace llmc {

// A period of 0 means never.
inline bool is_multiple(int64_t step, int64_t period) { return period > 0 && step % period == 0; }

struct Retention {
    int64_t save_every = 0;   // 0: only the last step
    int keep_last = 0;        // 0: all
    int64_t major_every = 0;  // multiples of this are never deleted

    // The most that a run from step `first` to `last` has on disk at once, of those that it saves by -n.
    int64_t most_checkpoints(int64_t first, int64_t last) const {
        const auto count = [&](int64_t period) {
            return period > 0 ? std::max<int64_t>((last - 1) / period - first / period, 0) : 0;
        };
        const int64_t saves = count(save_every) + 1;
        if (keep_last == 0) return saves;
        return std::min(saves, int64_t{keep_last} + 1 + count(std::lcm(save_every, major_every)));
    }
};

// Lists the folder once, so that a save takes no longer for the checkpoints before it.
class CheckpointRotation {
public:
    CheckpointRotation(const RunFolder& folder, const Retention& retention, const char* model_ending)
        : folder_(folder), retention_(retention), files_(own_checkpoint_files(folder.path(), model_ending)) {}

    // `names` start with the mark. A checkpoint that is `only_as_best` is not kept by -nk 0.
    void add(int64_t step, std::vector<std::string> names, bool only_as_best) {
        files_[step] = std::move(names);
        if (only_as_best) only_as_best_.insert(step);
    }

    // Call it once the checkpoint of `newest` is whole. Nothing that llm.c wrote is deleted, nor a step of
    // `spared` or with a KEEP file. `previous` is the checkpoint to fall back on.
    void delete_older(int64_t newest, int64_t previous, const std::set<int64_t>& spared) {
        const auto is_major = [&](int64_t step) { return is_multiple(step, retention_.major_every); };
        if (retention_.keep_last == 0) {
            for (const int64_t step : std::set(only_as_best_)) {
                if (step == newest || step == previous || spared.contains(step)) continue;
                only_as_best_.erase(step);
                if (!is_major(step)) remove_unless_kept(step);
            }
            return;
        }
        int kept = 0;
        for (auto next = files_.lower_bound(newest); next != files_.end();) {
            const auto entry = next++;
            const int64_t step = entry->first;
            const bool is_ours = has_our_state(entry->second);
            if (is_ours && exists(mark_name(step)) && ++kept <= retention_.keep_last) continue;
            if (!is_ours || is_major(step)) {
                files_.erase(entry);  // It stays for good.
            } else if (!spared.contains(step)) {
                remove_unless_kept(step);
            }
        }
    }

private:
    void remove_unless_kept(int64_t step) {
        const Descriptor lock = lock_model_file(folder_.path() / model_name(step, ".bin"));
        const Descriptor other = lock_model_file(folder_.path() / model_name(step, ".safetensors"));
        if (is_kept(folder_.path(), step)) return;
        const auto entry = files_.extract(step);
        if (!entry) return;
        std::erase_if(entry.mapped(), [&](const std::string& name) {
            if (!name.starts_with("model_") || !has_changed(step, name)) return false;
            warn("{} has changed since the run saved it, so it is not deleted with its checkpoint.",
                 folder_.path() / name);
            return true;
        });
        folder_.delete_checkpoint(entry.mapped());
    }

    // Reading a model takes long, so only one that was touched after its mark is compared.
    bool has_changed(int64_t step, const std::string& name) const {
        const auto time_of = [&](const std::string& file) {
            struct stat status {};
            ::stat((folder_.path() / file).c_str(), &status);
            const timespec time = platform::change_time(status);
            return std::pair(time.tv_sec, time.tv_nsec);
        };
        if (time_of(name) <= time_of(mark_name(step))) return false;
        try {
            const std::vector<MarkedFile> marked = read_mark(folder_.path(), step).files;
            const auto saved = std::ranges::find(marked, name, &MarkedFile::name);
            return saved == marked.end() || MarkedFile::of(folder_.path() / name).crc32 != saved->crc32;
        } catch (const Error&) {
            return false;  // Without a mark, it is what an interrupted save or deletion left.
        }
    }

    bool exists(const std::string& name) const { return fs::exists(folder_.path() / name); }

    // A model with no state of ours beside it is llm.c's, or one that the user chose to keep.
    bool has_our_state(const std::vector<std::string>& names) const {
        return std::ranges::any_of(names, [&](const std::string& name) {
            return name.starts_with("state_") && name.ends_with(".safetensors") && exists(name);
        });
    }

    const RunFolder& folder_;
    Retention retention_;
    CheckpointFiles files_;
    std::set<int64_t> only_as_best_;
};

}  // namespace llmc
