// For tests that start the trainers on several ranks of this machine.
#pragma once

#include "dev/test/trainer_support.h"
#include "llmc/checkpoint/checkpoint.h"

namespace llmc {

// A step has 24 sequences, shorter than the context. The keys' bias has no gradient but rounding errors,
// which Adam's usual epsilon would turn into whole steps.
inline const std::string kRanksRun =
    "--layers 3 --channels 16 --heads 2 --context 16 --tokenizer byte -i train.bin -j val.bin -t 8 -d 192 "
    "-l 5e-3 -c 0.1 --eps 1e-5 -k constant --val-tokens 203 -v 0 -s 0 --timeout 60 ";
inline const std::string kWithoutMpi = " -pi fs -pf meeting -ps 127.0.0.1 ";

template <class Base>
class OnRanks : public Base {
protected:
    // Shared memory and loopback only. MPI does not free all that it allocates.
    // `wrapper` is a program that starts each rank.
    Process start_mpi(int ranks, const std::string& arguments, const std::vector<std::string>& wrapper = {}) {
        std::vector<std::string> words = split(
            fmt::format(
                "/usr/bin/env ASAN_OPTIONS=detect_leaks=0 mpirun --allow-run-as-root --oversubscribe "
                "--bind-to none --mca pml ob1 --mca btl self,vader --mca btl_vader_single_copy_mechanism "
                "none --mca oob_tcp_if_include lo --mca odls_base_sigkill_timeout {} -np {}",
                kill_seconds, ranks),
            ' ');
        words.insert(words.end(), wrapper.begin(), wrapper.end());
        words.push_back(trainer_path(this->trainer));
        std::ranges::copy(split(arguments, ' '), std::back_inserter(words));
        words.emplace_back("--offline");
        return {words, this->at(""), this->at(fmt::format(".mpi{}", ++launches_)), this->largest_file};
    }

    Outcome succeed_on(int ranks, const std::string& arguments) {
        Outcome outcome = start_mpi(ranks, arguments).finish();
        EXPECT_EQ(outcome.status, 0) << arguments << "\n" << outcome;
        return outcome;
    }

    // Without MPI.
    struct Rank {
        Process process;
    };
    std::vector<std::unique_ptr<Rank>> start_each(int ranks, const std::string& arguments) {
        std::vector<std::unique_ptr<Rank>> started(ranks);
        for (int rank = ranks - 1; rank >= 0; --rank) {
            // NOLINTNEXTLINE(modernize-make-unique): a process cannot be moved
            started[rank].reset(
                new Rank{this->start(fmt::format("{} -pn {} -pr {}", arguments, ranks, rank))});
        }
        return started;
    }

    std::vector<double> metric(const std::string& folder, const std::string& name) const {
        return Outcome{.out = this->contents(folder + "/metrics.jsonl")}.numbers_after(
            fmt::format("{}{}\":", '"', name));
    }

    std::vector<double> weights(const std::string& folder) const {
        const ModelSource model = newest_checkpoint(this->at(folder)).value().model;
        const ParameterTable table(model.spec);
        std::vector<double> all;
        for (const ParameterRow& row : table.rows()) {
            std::vector<float> values(row.size());
            model.weights(row, values);
            all.insert(all.end(), values.begin(), values.end());
        }
        return all;
    }

    void expect_same_run(const std::string& found, const std::string& expected,
                         double tolerance = 1e-4) const {
        for (const char* name : {"loss", "grad_norm"}) {
            SCOPED_TRACE(name);
            expect_near(metric(found, name), metric(expected, name), tolerance);
        }
        EXPECT_NEAR(metric(found, "val_loss").back(), metric(expected, "val_loss").back(), tolerance);
        const std::vector<double> ours = weights(found), theirs = weights(expected);
        ASSERT_EQ(ours.size(), theirs.size());
        for (size_t i = 0; i < ours.size(); ++i) ASSERT_NEAR(ours[i], theirs[i], tolerance) << "weight " << i;
    }

    int kill_seconds = 0;

private:
    int launches_ = 0;
};

#ifdef LLMC_HAVE_MPI
#define LLMC_NEEDS_MPI()
#else
#define LLMC_NEEDS_MPI() GTEST_SKIP() << "built without MPI"
#endif

}  // namespace llmc
