// Saving a learner while it trains on, and putting it back as it was.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "llmc/checkpoint/checkpoint.h"
#include "llmc/checkpoint/needed_models.h"
#include "llmc/checkpoint/rotation.h"
#include "llmc/checkpoint/run_description.h"
#include "llmc/checkpoint/run_identity.h"
#include "llmc/checkpoint/save_trial.h"
#include "llmc/comm/job.h"
#include "llmc/core/platform.h"
#include "llmc/train/progress.h"
#include "llmc/train/rank_state.h"

namespace llmc {

// In the record of a run with a DPO reference of its own.
constexpr const char* kReferenceKey = "reference";

inline void restore(Learner& learner, const Checkpoint& checkpoint) {
    const OptimizerSources& saved = checkpoint.optimizer;
    // BF16 weights are taken as they were saved, because how the last update rounded them matters.
    const bool wants_exact = learner.weights().all().dtype == DType::f32;
    learner.load_weights(wants_exact && saved.master ? saved.master : checkpoint.model.weights);
    learner.load_state(StateKind::m, saved.m);
    learner.load_state(StateKind::v, saved.v);
    if (saved.master) learner.load_state(StateKind::master, saved.master);
    if (saved.basis) learner.load_state(StateKind::basis, saved.basis);
}

// After `reserve`, the training thread only copies the state to the host, and another thread checks, converts
// and writes it. Each rank writes its own part; once all have, rank 0 marks the checkpoint as whole.
// Every rank makes the same calls.
class Checkpointer {
public:
    // Only rank 0 holds the `folder` at `path`.
    Checkpointer(Backend& backend, Learner& learner, Job& job, fs::path path, RunFolder* folder,
                 RunIdentity identity, const Retention& retention, std::optional<Progress> resumed)
        : learner_(learner),
          job_(job),
          path_(std::move(path)),
          folder_(folder),
          identity_(std::move(identity)),
          retention_(retention),
          saved_(std::move(resumed)),
          state_(backend, learner) {}

    // Refuses a run from step `first` to `last` whose last step could not be saved. It changes nothing.
    void check_last_save(int64_t first, int64_t last) {
        // Upper bounds of what is not weights: the headers, and the run's record.
        constexpr int64_t kBytesPerTensor = 128, kRecordBytes = 16 << 10;
        int64_t attached = std::ssize(identity_.tokenizer) + 2 * std::ssize(json_text(identity_.questions));
        for (const auto& file : identity_.source_files) attached += std::ssize(file.second);
        int64_t state_bytes = kRecordBytes + (job_.is_leader() ? attached : 0);
        for (const StatePiece& piece : state_.pieces())
            state_bytes += piece.bytes() + (is_int8(piece.dtype) ? 2 : 1) * kBytesPerTensor;
        const ParameterTable whole(spec());
        const int64_t model_bytes = whole.count() * size_of(learner_.weights().all().dtype) +
                                    kBytesPerTensor * std::ssize(whole.rows());
        const std::optional<int64_t> free_bytes = free_disk_bytes(path_);
        const int64_t bytes =
            try_allocating(job_, state_path(last, job_.rank()), state_bytes, model_path(last), model_bytes);
        // Rank 0 maps all state files to put a sharded model together.
        const bool maps_states = job_.is_leader() && !learner_.shards().has_whole_weights();
        address_space_ = writing_bytes(whole) + (maps_states ? bytes - model_bytes : 0);
        hold_address_space(address_space_);
        const int64_t replaced =
            saved_ ? std::min<int64_t>(retention_.keep_last, std::ssize(marked_steps_in(path_))) : 0;
        if (job_.is_leader() && free_bytes)
            warn_of_too_many(retention_.most_checkpoints(first, last) - replaced, bytes, path_, *free_bytes);
    }

    // Gets memory for the copy, which is slow on a GPU, so do it before the first step.
    // False if there is none.
    bool reserve(int64_t host_bytes) {
        const std::shared_ptr<void> room_to_save = hold_address_space(address_space_);
        return job_.all("the reserving of host memory", state_.reserve(host_bytes));
    }

    // Whether this step is the latest to be saved, or is being saved.
    bool has(int64_t step) const {
        return writer_.valid() ? writing_.step == step : saved_ && saved_->step == step;
    }
    const std::optional<Progress>& saved() const { return saved_; }

    // Before each save, once the one before it has been waited for. Returns whether earlier ones are lost.
    bool follow_folder() {
        const bool is_lost = !job_.all("the start of a save", folder_ == nullptr || !has_lost_folder());
        path_ = job_.from_leader("the start of a save", folder_ != nullptr ? folder_->path() : path_);
        if (is_lost) {
            saved_.reset();
            rotation_.reset();
        }
        return is_lost;
    }
    const fs::path& path() const { return path_; }

    // A save that is `only_as_best` goes once it is neither the best nor the one to fall back on. The
    // checkpoint of `last_good` is not deleted.
    void begin_save(const Progress& progress, bool only_as_best, std::optional<int64_t> last_good) {
        assert(!writer_.valid());
        writing_ = progress;
        if (folder_ != nullptr) {
            needed_models_.warn_if_changed();
            if (!rotation_) rotation_.emplace(*folder_, retention_, model_ending(spec()));
            // The start cleared the way, but an export, say, may have taken the name since.
            if (const fs::path model = model_path(writing_.step); fs::is_regular_file(model))
                folder_->move_aside({model.filename()});
            folder_->note_save(writing_.step);
        }
        job_.barrier("the start of a save");
        learner_.await_weights();
        if (state_.has_copy()) state_.copy_to_host();
        // A deferred task runs on the first thread that waits for it.
        own_report_ = std::async(state_.has_copy() ? std::launch::async : std::launch::deferred,
                                 [this] { return write_part(); });
        if (!state_.has_copy()) own_report_.wait();
        std::future<Reports> reports =
            job_.ranks() > 1
                ? reports_.emplace().get_future()
                : std::async(std::launch::deferred, [this] { return Reports{own_report_.get()}; });
        writer_ = std::async(std::launch::async,
                             [this, reports = std::move(reports), only_as_best, last_good]() mutable {
                                 if (!job_.is_leader()) return;
                                 rotation_->add(writing_.step, commit(reports.get()), only_as_best);
                                 delete_older(last_good);
                             });
    }

    // With several ranks, this is also what moves a save on.
    bool has_finished() {
        if (!writer_.valid()) return false;
        if (reports_) {
            if (!job_.all("a save", is_ready(own_report_))) return false;
            share_reports();
        }
        return job_.all("a save", is_ready(writer_));
    }

    // Waits for the save in progress, if there is one. If that fails, it warns and returns false.
    bool wait() {
        if (!writer_.valid()) return true;
        if (reports_) share_reports();
        bool is_saved = true;
        try {
            writer_.get();
        } catch (const std::exception&) {
            warn("step {} is not saved: {}", writing_.step, current_error().what());
            is_saved = false;
        }
        if (!job_.all("the end of a save", is_saved)) return false;
        saved_ = writing_;
        return true;
    }

private:
    static constexpr int64_t kThreadBytes = 16 * kMiB;

    bool has_lost_folder() {
        const bool is_new = folder_->follow(settings_text(identity_));
        const fs::path& path = folder_->path();
        if (!fs::exists(path / kSettingsName)) {
            try {
                write_run_description(*folder_, identity_);
            } catch (const Error& error) {
                warn("{}", error.what());
            }
        }
        return is_new ||
               (saved_ && !fs::exists(path / mark_name(saved_->step)) && marked_steps_in(path).empty());
    }

    // Each rank's, as JSON: the files that it wrote, or why it could not.
    using Reports = std::vector<std::string>;

    template <class Result>
    static bool is_ready(const std::future<Result>& future) {
        return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    }

    void share_reports() {
        reports_->set_value(job_.gather("the writing of a checkpoint", own_report_.get()));
        reports_.reset();
    }

    const ModelSpec& spec() const { return learner_.table().spec(); }
    fs::path state_path(int64_t step, int rank) const {
        return path_ / state_name(step, rank, ".safetensors");
    }
    fs::path model_path(int64_t step) const { return path_ / model_name(step, model_ending(spec())); }

    // A tensor is held as FP32 and as it is stored, by a thread with a stack of its own.
    int64_t writing_bytes(const ParameterTable& whole) const {
        int64_t largest = 0;
        for (const StatePiece& piece : state_.pieces()) largest = std::max(largest, piece.size);
        for (const ParameterRow& row : whole.rows()) {
            if (job_.is_leader()) largest = std::max(largest, row.size());
        }
        return 2 * largest * size_of(DType::f32) + kThreadBytes;
    }

    MarkedFile write_model(const WeightSource& weights) const {
        const fs::path model = model_path(writing_.step);
        write_model_file(model, {spec(), weights, identity_.base}, learner_.weights().all().dtype);
        return MarkedFile::of(model);
    }

    Json run_record() const {
        Json record = {{"settings", settings_to_json(identity_.settings)},
                       {"data_tokens", identity_.data.tokens},
                       {"data_checksum", identity_.data.checksum},
                       {"progress", progress_to_json(writing_)}};
        if (!identity_.questions.empty()) record["question_checksums"] = identity_.questions;
        if (identity_.reference) record[kReferenceKey] = record_to_json(*identity_.reference, path_);
        return record;
    }

    std::string write_part() const {
        Json files = Json::array();
        const auto list = [&](const MarkedFile& file) {
            files.push_back({file.name, file.bytes, file.crc32});
        };
        try {
            Metadata metadata, attachments;
            if (job_.is_leader()) {
                metadata[kRunKey] = json_text(run_record());
                attachments[kTokenizerAttachment] = identity_.tokenizer;
                for (const auto& [name, bytes] : identity_.source_files)
                    attachments[kSourcePrefix + name] = bytes;
            }
            write_state_file(state_path(writing_.step, job_.rank()), metadata, attachments, state_.pieces());
            list(MarkedFile::of(state_path(writing_.step, job_.rank())));
            if (job_.is_leader() && learner_.shards().has_whole_weights())
                list(write_model(state_.whole_weights()));
        } catch (const std::exception&) {
            return json_text(current_error().what());
        }
        return json_text(files);
    }

    WeightSource weights_in_state_files() const {
        std::vector<SafetensorsFile> files;
        files.reserve(job_.ranks());
        for (int rank = 0; rank < job_.ranks(); ++rank) files.emplace_back(state_path(writing_.step, rank));
        return [pieces = StatePieces(std::move(files))](const ParameterRow& row, std::span<float> values) {
            pieces.read(state_tensor_name(kWeightsKind, row), 0, values);
        };
    }

    // Returns the names of its files, the mark first.
    std::vector<std::string> commit(const Reports& reports) const {
        try {
            const bool has_whole_fp32_moments =
                learner_.shards().storage().moments == DType::f32 && !learner_.optimizer().settings().muon;
            CheckpointMark mark{
                .version = checkpoint_version(spec(), has_whole_fp32_moments,
                                              learner_.optimizer().settings().galore.has_value()),
                .step = writing_.step};
            for (const std::string& text : reports) {
                const Json report = Json::parse(text);
                if (report.is_string()) fail("{}", report.get<std::string>());
                for (const Json& file : report) mark.files.push_back({file[0], file[1], file[2]});
            }
            if (!learner_.shards().has_whole_weights())
                mark.files.push_back(write_model(weights_in_state_files()));
            for (const char* log : {kMainLogName, kMetricsName}) {
                const Descriptor file(::open((path_ / log).c_str(), O_RDONLY | O_CLOEXEC));
                if (file) platform::sync_to_disk(file.get());
            }
            write_mark(path_, mark);
            folder_->forget_save();
            std::vector<std::string> names{mark_name(mark.step)};
            for (const MarkedFile& file : mark.files) names.push_back(file.name);
            return names;
        } catch (const Error&) {
            // On a full disk, half a checkpoint would only take the room that the next one needs.
            try_deleting([&] {
                folder_->delete_checkpoint(own_checkpoint_files(path_, model_ending(spec()))[writing_.step]);
                folder_->forget_save();
            });
            throw;
        }
    }

    // Deleting is no part of a save, so its failure is only a warning.
    template <class Work>
    static void try_deleting(const Work& work) {
        try {
            work();
        } catch (const fs::filesystem_error& error) {
            warn("cannot delete the old checkpoint file {}: {}", error.path1(), error.code().message());
        }
    }

    void delete_older(std::optional<int64_t> last_good) {
        std::set<int64_t> spared;
        if (writing_.best) spared.insert(writing_.best->step);
        if (last_good) spared.insert(*last_good);
        const int64_t previous = saved_ ? saved_->step : writing_.step;
        try_deleting([&] { rotation_->delete_older(writing_.step, previous, spared); });
    }

    Learner& learner_;
    Job& job_;
    fs::path path_;
    RunFolder* folder_;
    RunIdentity identity_;
    NeededModels needed_models_{identity_};
    Retention retention_;
    std::optional<Progress> saved_;  // of the latest whole checkpoint
    Progress writing_;
    std::optional<CheckpointRotation> rotation_;  // on rank 0, from the first save on
    int64_t address_space_ = kThreadBytes;        // that a save takes
    RankState state_;
    // These go first at destruction: the broken promise frees the writer,
    // and the futures wait for their threads.
    std::future<std::string> own_report_;
    std::future<void> writer_;
    std::optional<std::promise<Reports>> reports_;
};

}  // namespace llmc
