// The real trainers on several ranks of this machine, under mpirun and without it.
#include "dev/test/ranks_support.h"
#include "llmc/comm/job.h"
#include "llmc/comm/tcp_transport.h"

namespace llmc {
namespace ranks_test {

const std::string& kRun = kRanksRun;

class Ranks : public OnRanks<TrainerTest> {};

std::vector<std::string> before_each_rank(const std::string& command) {
    return {"/bin/sh", "-c", "RANK=$OMPI_COMM_WORLD_RANK; " + command + R"(; exec "$0" "$@")"};
}

class RanksOnDevice : public OnRanks<EveryDeviceTest> {
protected:
    static double limit() { return is_bf16() ? tolerance() : 1e-4; }

    // Returns the samples of one rank and of the layout.
    std::pair<std::string, std::string> expect_like_one_rank(int ranks, const std::string& layout) {
        const std::string flags = kRun + device_flags + "-x 20 -s 20 -g 4 ";
        const Outcome alone = succeed(flags + "-b 24 -o alone");
        const Outcome many = succeed_on(ranks, flags + layout + " -o many");
        EXPECT_EQ(many.losses().size(), 20) << "only rank 0 speaks";
        expect_same_run("many", "alone", limit());
        const auto sample = [](const Outcome& outcome) {
            const size_t start = std::min(outcome.out.find("generating:"), outcome.out.size());
            return outcome.out.substr(start, outcome.out.rfind("\n---") - start);
        };
        return {sample(alone), sample(many)};
    }

    void check_layout(int ranks, const std::string& layout) {
        LLMC_NEEDS_MPI();
        const auto [alone, many] = expect_like_one_rank(ranks, layout);
        EXPECT_FALSE(many.empty());
        EXPECT_TRUE(is_bf16() || many == alone) << many << " for " << alone;
    }
};
LLMC_ON_EVERY_DEVICE(RanksOnDevice);

TEST_P(RanksOnDevice, Data2Zero0) { check_layout(2, "-b 4"); }
TEST_P(RanksOnDevice, Data3Zero2) { check_layout(3, "-b 4 -z 2"); }
TEST_P(RanksOnDevice, Data8Zero1) { check_layout(8, "-b 1 -z 1"); }
TEST_P(RanksOnDevice, Data2Zero3) { check_layout(2, "-b 4 -z 3"); }
TEST_P(RanksOnDevice, Data3Zero3) { check_layout(3, "-b 4 -z 3"); }
TEST_P(RanksOnDevice, Data8Zero3) { check_layout(8, "-b 1 -z 3"); }
TEST_P(RanksOnDevice, Tensor2) { check_layout(2, "-b 24 --tp 2"); }
TEST_P(RanksOnDevice, Pipeline2) { check_layout(2, "-b 8 --pp 2"); }
TEST_P(RanksOnDevice, Mesh2x2x2Zero1) { check_layout(8, "-b 6 --tp 2 --pp 2 -z 1"); }

TEST_P(RanksOnDevice, OffloadChangesNoBit) {
    LLMC_NEEDS_MPI();
    for (const char* layout : {"-z 0 --lean", "-z 3"}) {
        const std::string flags = fmt::format("{}{}-b 4 -x 4 -r 3 {}", kRun, device_flags, layout);
        EXPECT_EQ(succeed_on(2, flags + " --offload optimizer,gradients,weights,activations").losses(),
                  succeed_on(2, flags).losses());
    }
}

TEST_P(RanksOnDevice, DropoutIsTheSameOnAnyMeshAndAfterAResume) {
    LLMC_NEEDS_MPI();
    const std::string flags = kRun + device_flags + "--dropout 0.2 ";
    succeed(flags + "-b 24 -x 8 -o alone");
    succeed_on(4, flags + "-b 6 -x 4 --tp 2 --pp 2 -o run");
    succeed("-y 1 -o run -x 8");
    expect_same_run("run", "alone", limit());
}

TEST_P(RanksOnDevice, ALlamaAndMuonGoOnWithAnotherLayout) {
    LLMC_NEEDS_MPI();
    // --tp rounds BF16 activations differently. Adam would turn that into whole steps of either sign wherever
    // a gradient is near 0, unless its epsilon is above those errors.
    const std::string llama = kRun + device_flags + (is_bf16() ? "--eps 1e-3 " : "") + "-e llama:d3 ";
    for (const auto& [optimizer, layout] : {std::pair("adamw", "--tp 2"), {"muon", "--pp 2"}}) {
        const std::string flags = llama + "--heads 4 --kv-heads 2 --qk-norm --optimizer " + optimizer;
        succeed(flags + " -b 24 -x 8 -o alone");
        succeed_on(4, fmt::format("{} -b 6 -x 4 -z 1 -o run {}", flags, layout));
        succeed("-y 1 -o run -x 8");
        expect_same_run("run", "alone", limit());
    }
}

class Fp8Ranks : public OnRanks<Fp8DeviceTest> {};
LLMC_ON_EVERY_FP8_DEVICE(Fp8Ranks);

// Sums in another order move a few values across a rounding boundary, so these runs agree less than in FP32.
TEST_P(Fp8Ranks, AMeshFollowsOneRankAndGoesOnWithAnotherLayout) {
    LLMC_NEEDS_MPI();
    const std::string flags = kRun + device_flags + "--channels 32 -t 16 -l 1e-3 ";
    succeed(flags + "-b 12 -x 6 -o alone");
    succeed_on(8, flags + "-b 3 --tp 2 --pp 2 -z 2 -x 3 -o run");
    succeed_on(3, "-y 1 -o run -x 6 --tp 1 --pp 1 -b 2 -z 1");
    expect_same_run("run", "alone", GetParam() == "cpu" ? 5e-3 : 0.01);
}

TEST_P(RanksOnDevice, ARunSavedOnTwoRanksGoesOnWithOne) {
    LLMC_NEEDS_MPI();
    succeed(kRun + device_flags + "-b 24 -x 8 -o alone");
    succeed_on(2, kRun + device_flags + "-b 4 -x 4 -z 1 -o run");
    succeed("-y 1 -o run -x 8");
    expect_same_run("run", "alone", limit());
}

TEST_P(RanksOnDevice, RanksMeetThroughAFolderThatHoldsAStaleFile) {
    const std::string flags = kRun + device_flags + "-b 4 -x 4 ";
    succeed(flags + "-o alone");
    fs::create_directory(at("meeting"));
    {
        Process killed = start(flags + kWithoutMpi + "-pn 2 -pr 0");
        ASSERT_TRUE(killed.wait_until([&] {
            return std::ranges::any_of(names_in("meeting"),
                                       [](const std::string& name) { return !name.ends_with(".tmp"); });
        }));
    }
    for (const auto& rank : start_each(2, flags + kWithoutMpi + "-z 1 --reduce-precision bf16 -o run")) {
        const Outcome outcome = rank->process.finish();
        EXPECT_EQ(outcome.status, 0) << outcome;
    }
    expect_same_run("run", "alone", std::max(limit(), 1e-2));
}

TEST_F(Ranks, TheyMeetAtAnAddressDespiteStrayCallers) {
    succeed(kRun + "-b 4 -x 4 -o alone");
    const Endpoint server = own_end_of(listen_at({"127.0.0.1", 0}));
    const std::string flags = kRun + "-b 4 -x 4 --pp 3 -o run -pi tcp -ps " + server.text();
    set_variable("SLURM_STEP_NUM_TASKS", "3");
    set_variable("SLURM_JOB_ID", "7");
    set_variable("SLURM_PROCID", "0");
    Process leader = start(flags);
    Descriptor silent;
    ASSERT_TRUE(leader.wait_until(
        [&] { return static_cast<bool>(silent = connect_to(server, seconds_from_now(5))); }));
    const Descriptor talkative = connect_to(server, seconds_from_now(5));
    std::string request = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    EXPECT_EQ(move_bytes(talkative.get(), true, request.data(), std::ssize(request)), std::ssize(request));
    set_variable("SLURM_PROCID", "1");
    set_variable("SLURM_JOB_ID", "8");
    const Outcome stranger = run(flags + " --timeout 1");
    EXPECT_TRUE(stranger.status == 1 && stranger.warns("could not join rank 0")) << stranger;
    set_variable("SLURM_JOB_ID", "7");
    Process second = start(flags), third = start(flags + " -pr 2");
    for (Process* rank : {&leader, &second, &third}) EXPECT_EQ(rank->finish().status, 0);
    expect_same_run("run", "alone");
}

// Five replicas do not divide the step, and one rank cannot keep the --tp that it inherits.
TEST_F(Ranks, ARunMovesFromLayoutToLayout) {
    LLMC_NEEDS_MPI();
    succeed(kRun + "-b 24 -x 12 -o alone");
    succeed(kRun + "-b 4 -x 2 -o run");
    succeed_on(6, "-y 1 -o run -x 4 --tp 2 -z 2");
    succeed_on(5, "-y 1 -o run -x 6");
    succeed_on(3, "-y 1 -o run -x 8 --pp 3");
    succeed_on(4, "-y 1 -o run -x 10 --tp 2 -z 3");
    succeed("-y 1 -o run -x 12");
    expect_same_run("run", "alone");
    succeed("inspect run");
}

std::string questions_file() {
    std::vector<uint16_t> body;
    for (uint16_t index = 0; index < 11; ++index) {
        const uint16_t letter = 'a' + index;
        body.insert(body.end(), {65535, 30, index, static_cast<uint16_t>(index % 2), 4, 1, letter, 1,
                                 static_cast<uint16_t>(letter + 1), 1, 'A', 1, 'B', 1, 'C'});
    }
    return header_bytes({20240522, 1, 11, 30}) + raw_bytes(body);
}

TEST_F(Ranks, QuestionsAreSharedAndCountOnce) {
    LLMC_NEEDS_MPI();
    put("dev/data/hellaswag/hellaswag_val.bin", questions_file());
    const std::string flags = kRun + "-b 6 -x 20 -h 1 ";
    const std::vector<double> right = succeed(flags).numbers_after("HellaSwag: ");
    ASSERT_GT(right.at(0), 0);
    EXPECT_EQ(succeed_on(4, flags + "--pp 2").numbers_after("HellaSwag: "), right);
    EXPECT_EQ(succeed_on(4, flags + "-z 3").numbers_after("HellaSwag: "), right);
}

TEST_F(Ranks, BadInputGivesOneMessage) {
    LLMC_NEEDS_MPI();
    Ids ids = letters(1 << 20);
    ids.resize(ids.size() + 2000, 300);  // beyond those that are checked at the start
    put("bad.bin", token_file(ids));
    for (const auto& [flags, words] :
         std::vector<std::pair<std::string, std::string>>{{"-b 4x", "'4x'"},
                                                          {"-i missing.bin", "missing.bin"},
                                                          {kWithoutMpi + "-d 0", "-d is 0"},
                                                          {kWithoutMpi + "-b 4x", "'4x'"},
                                                          {"-pi fs", "-pf"},
                                                          {"--tp 3", "These counts do: 1 2."},
                                                          {"-b 5", "3 x 5 x 8"},
                                                          {"-b 8 -i bad.bin -o run", "id 300"}}) {
        const Outcome outcome = start_mpi(3, kRun + flags).finish();
        EXPECT_EQ(outcome.status, 2) << outcome;
        EXPECT_EQ(Outcome{.out = outcome.err}.numbers_after("error: ").size(), 1) << outcome;
        EXPECT_TRUE(outcome.warns(words)) << outcome;
    }
    EXPECT_EQ(marked_steps("run"), std::vector{static_cast<int>(metric("run", "loss").size())});
}

TEST_F(Ranks, OtherCommandsRunOnce) {
    LLMC_NEEDS_MPI();
    put("a.txt", "some text");
    succeed(kRun + "-x 1 -o run");
    for (const char* command :
         {"tokenize a.txt --tokenizer byte --holdout 0 -o x", "export -e run --format hf -o hf"}) {
        const Outcome outcome = succeed_on(3, command);
        EXPECT_EQ(outcome.numbers_after("wrote ").size(), 1) << outcome;
        EXPECT_EQ(Outcome{.out = outcome.err}.numbers_after("needs no mpirun").size(), 1) << outcome;
    }
    EXPECT_EQ(TokenShard(at("x_train.bin")).size(), 10);
    succeed("inspect hf");
}

TEST_F(Ranks, AScriptMayGiveEachRankACommandOfItsOwn) {
    LLMC_NEEDS_MPI();
    put("0.txt", "a");
    put("1.txt", "bc");
    const Outcome outcome = start_mpi(2, "tokenize --tokenizer byte --holdout 0",
                                      before_each_rank(R"(set -- "$@" $RANK.txt -o $RANK)"))
                                .finish();
    ASSERT_EQ(outcome.status, 0) << outcome;
    EXPECT_EQ(TokenShard(at("0_train.bin")).size(), 2);
    EXPECT_EQ(TokenShard(at("1_train.bin")).size(), 3);
}

// Rank 0 cannot print here until its standard error, a full pipe, is read.
TEST_F(Ranks, NoRankExitsBeforeRank0HasPrintedTheError) {
    ASSERT_EQ(::mkfifo(at("errors").c_str(), 0600), 0);
    const Descriptor pipe(::open(at("errors").c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
    while (::write(pipe.get(), "x", 1) == 1) {
    }
    const std::string flags = kRun + kWithoutMpi + "-pn 2 -b 5";
    Process leader({"/bin/sh", "-c", fmt::format("exec \"$0\" {} 2>errors", flags), trainer_path(trainer)},
                   at(""), at(".leader"), RLIM_INFINITY);
    Process other = start(flags + " -pr 1");
    const Deadline deadline = seconds_from_now(2);
    EXPECT_TRUE(other.wait_until([&] { return has_passed(deadline); })) << "rank 1 has exited";
    std::string text(1 << 20, ' ');
    EXPECT_GT(::read(pipe.get(), text.data(), text.size()), 0);
    EXPECT_EQ(other.finish().status, 2);
    EXPECT_GT(::read(pipe.get(), text.data(), text.size()), 0);
    EXPECT_TRUE(text.starts_with("error: -d 192"));
}

TEST(PeerAddresses, RanksOnRank0sMachineListenWhereOtherMachinesReachThem) {
    // Rank 0's name is 127.0.1.1 on its own machine, which rank 1 shares, and 192.0.2.1 on that of rank 2.
    const std::vector<std::string> ends = {"", "127.0.0.1", "192.0.2.2"};
    const PeerAddresses near{ends, "127.0.1.1"}, far{ends, "192.0.2.1"};
    for (const int rank : {0, 1}) {
        EXPECT_EQ(near.to_listen_at(rank), kAnyAddress);
        EXPECT_EQ(far.to_reach(rank), "192.0.2.1");
    }
    EXPECT_EQ(far.to_listen_at(2), "192.0.2.2");
    EXPECT_EQ(near.to_reach(2), "192.0.2.2");
    EXPECT_EQ((PeerAddresses{{"", "127.0.0.1"}, "127.0.0.1"}.to_listen_at(1)), "127.0.0.1");
    for (const char* host : {"127.0.1.1", "node0"}) EXPECT_EQ(address_to_bind(host), kAnyAddress);
    for (const char* host : {"127.0.0.1", "localhost"}) EXPECT_EQ(address_to_bind(host), "127.0.0.1");
}

// This is how NCCL's asynchronous errors end a rank that waits inside the driver.
TEST(WatchdogDeathTest, AnErrorThatItPollsEndsTheProcess) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto wait_for_ever = [] {
        const Watchdog watchdog(
            [polls = 0]() mutable -> std::string { return ++polls < 3 ? "" : "the link is down"; });
        std::this_thread::sleep_for(std::chrono::minutes(1));
    };
    EXPECT_EXIT(wait_for_ever(), testing::ExitedWithCode(1), "error: the link is down");
}

TEST_F(Ranks, ImpossibleLayoutsAreRefused) {
    expect_refusal(kRun + "--tp 2", {"--tp 2", "2 ranks"});
    expect_refusal(kRun + "--dry-run -pn 4 --pp 4", {"--pp 3 or less"});
    expect_refusal(kRun + "--dry-run -pr 5", {"-pr 5"});
    expect_refusal(kRun + "-pn 2", {"mpirun", "-pi tcp"});
    expect_refusal(kRun + "-pi tcp -pn 2 -pr 2", {"-pr 2"});
    expect_refusal(kRun + "-pi tcp -pn 2 -ps 127.0.0.1:x", {"-ps", "HOST:PORT"});
    expect_refusal(kRun + "-pi fs -pn 2", {"-pf"});
}

TEST_F(Ranks, ThoseThatDifferAreRefused) {
    const auto expect_differing = [&](const std::string& first, const std::string& second,
                                      const std::string& words) {
        const std::string flags = kRun + kWithoutMpi + "-pn 2 -x 2 ";
        Process other = start(flags + "-pr 1 " + second);
        expect_refusal(flags + first, {"rank 1: the ranks differ", words});
        EXPECT_EQ(other.finish().status, 2);
    };
    expect_differing("-x 4", "-x 3", "Only rank 0 has '--steps 4'. This one has '--steps 3'.");
    expect_differing("", "-r 3", "inputs. This one has '--recompute 3'.");

    Ids ids = letters(5000);
    put("one.bin", token_file(ids));
    ++ids.back();
    put("other.bin", token_file(ids));
    expect_differing("-i one.bin", "-i other.bin", "5000 tokens to train on");
    expect_differing("-j one.bin", "-j other.bin", "5000 tokens to validate on");

    for (const int answer : {0, 1})
        put(fmt::format("{}/q.jsonl", answer),
            Json{{"question", "q"}, {"choices", {"a", "b"}}, {"answer", answer}}.dump());
    expect_differing("--choices 0/q.jsonl", "--choices 1/q.jsonl", "questions with checksum");

    succeed(kRun + "-x 1 -o early");
    succeed(kRun + "-x 2 -o late");
    succeed(kRun + "-x 2 --seed 7 -o other");
    expect_differing("-e early", "-e late", "--step 2");
    expect_differing("-e other", "-e late", "their models");
}

TEST_F(Ranks, AFolderOrADryRunOfOneRankIsNamed) {
    LLMC_NEEDS_MPI();
    const Outcome apart =
        start_mpi(2, kRun + "-x 1", before_each_rank(R"(set -- "$@" -o run$RANK)")).finish();
    EXPECT_TRUE(apart.status == 0 && apart.warns("run1 of rank 1 has no effect")) << apart;
    const Outcome dry =
        start_mpi(2, kRun + "-x 1", before_each_rank(R"(set -- "$@" --dry-run=$RANK)")).finish();
    EXPECT_TRUE(dry.status == 2 && dry.warns("This one has '--dry-run'")) << dry;
}

TEST_F(Ranks, TorchrunIsNamed) {
    set_variable("TORCHELASTIC_RUN_ID", "none");
    set_variable("WORLD_SIZE", "2");
    EXPECT_TRUE(succeed(kRun + "-x 1").warns("each process trains alone"));
}

TEST_F(Ranks, QuestionsThatOnlySomeRanksSeeAreRefused) {
    LLMC_NEEDS_MPI();
    put("0/dev/data/hellaswag/hellaswag_val.bin", questions_file());
    const std::string flags = fmt::format("{}-b 4 -h 1 -i {} -j {}", kRun, at("train.bin"), at("val.bin"));
    const Outcome outcome = start_mpi(2, flags, before_each_rank("mkdir -p $RANK && cd $RANK")).finish();
    EXPECT_TRUE(outcome.status == 2 && outcome.warns("Only rank 0 has '11 HellaSwag questions'")) << outcome;
}

TEST_F(Ranks, ADryRunPlansForRanksThatAreNotThere) {
    const Outcome plan =
        succeed("--dry-run -e gpt3:c12288 -pn 1024 --tp 8 --pp 16 -z 1 -b 1 -t 2048 -d 3145728");
    EXPECT_TRUE(plan.says("8 data x 8 tensor x 16 pipeline") &&
                plan.says("ranks 960 to 1023, with layers 90 to 95"))
        << plan;
    EXPECT_EQ(plan.numbers_after("to slices").size(), 16);
}

TEST_F(Ranks, ADryRunFitsItsPlanToTheDevicesThatItIsToldOf) {
    const auto planned_mib = [&](int gib) {
        const Outcome plan = succeed(
            fmt::format("--dry-run -e d48 -pn 8 -z 1 -t 1024 -b auto -d 1048576 --device-gib {}", gib));
        EXPECT_TRUE(plan.says("This fits")) << plan;
        return plan.numbers_after("total").at(0);
    };
    EXPECT_LE(planned_mib(24), 24 * 1024);
    EXPECT_GT(planned_mib(79), 24 * 1024);
    EXPECT_TRUE(succeed("--dry-run -e d48 --device-gib 4")
                    .says("On a device of 4 GiB, the model and batch do not fit"));
}

// NCCL_DEBUG prints to each rank's standard output.
TEST_F(Ranks, OnlyRank0PrintsButEveryRanksLibrariesAreHeard) {
    LLMC_NEEDS_LINUX("/proc");
    const auto ranks = start_each(2, kRun + kWithoutMpi + "-b 4 -x 1000000");
    ASSERT_TRUE(ranks[0]->process.wait_for("step    2/"));
    std::ofstream(fmt::format("/proc/{}/fd/1", ranks[1]->process.id())) << "from a library";
    ranks[0]->process.send(SIGTERM);
    EXPECT_EQ(ranks[1]->process.finish().out, "from a library");
}

TEST_F(Ranks, ASignalToOneRankSavesAndStopsAll) {
    const std::string flags = kRun + kWithoutMpi + "-b 4 -z 1 ";
    const auto ranks = start_each(3, flags + "-x 1000000 -o run");
    Process& leader = ranks[0]->process;
    ASSERT_TRUE(leader.wait_for("step    2/"));
    ranks[1]->process.send(SIGUSR1);
    ASSERT_TRUE(leader.wait_until([&] { return !marked_steps("run").empty(); }));
    ranks[2]->process.send(SIGTERM);
    for (const auto& rank : ranks) EXPECT_EQ(rank->process.finish().status, 128 + SIGTERM);
    EXPECT_EQ(marked_steps("run").back(), leader.finish().losses().size());
    succeed("inspect run");
}

// In the seconds before mpirun passes the signal on, it reads no output, and this run prints a great deal.
TEST_F(Ranks, ASignalToMpirunSaves) {
    LLMC_NEEDS_MPI();
    kill_seconds = 2;
    Process mpirun = start_mpi(2, kRun + "-b 4 -z 1 -x 1000000 -o run");
    ASSERT_TRUE(mpirun.wait_for("step    2/"));
    mpirun.send(SIGTERM);
    mpirun.finish();
    EXPECT_EQ(marked_steps("run"), std::vector{static_cast<int>(metric("run", "loss").size())});
}

TEST_F(Ranks, AllExitWhenOneDiesOrStalls) {
    for (const int signal : {SIGKILL, SIGSTOP}) {
        const auto ranks = start_each(3, kRun + kWithoutMpi + "-b 4 -x 1000000 --timeout 3");
        ASSERT_TRUE(ranks[0]->process.wait_for("step    2/"));
        ranks[2]->process.send(signal);
        const Outcome first = ranks[0]->process.finish(), second = ranks[1]->process.finish();
        EXPECT_TRUE(first.status == 1 && second.status == 1) << first << second;
        const Outcome both{.err = first.err + second.err};
        EXPECT_TRUE(both.warns(signal == SIGKILL ? "rank 2 has ended" : "has waited 3 s for rank 2 at "))
            << both;
    }
    const Outcome lonely = run(kRun + kWithoutMpi + "-pn 2 --timeout 1");
    EXPECT_TRUE(lonely.status == 1 && lonely.warns("rank 1 of 2 did not join")) << lonely;
}

TEST_F(Ranks, UnderMpirunAStallIsNamedBeforeAllAreKilled) {
    LLMC_NEEDS_MPI();
    const std::string flags = kRun + "-b 4 -x 1000000 --timeout 3 ";
    const Outcome early = start_mpi(2, flags, before_each_rank("[ $RANK = 0 ] || exec sleep 60")).finish();
    EXPECT_TRUE(early.status == 1 && early.warns("MPI has not started within 3 s")) << early;

    Process mpirun = start_mpi(3, flags + "--pp 3", before_each_rank("echo $$ > pid$RANK"));
    ASSERT_TRUE(mpirun.wait_for("step    2/"));
    ::kill(std::stoi(contents("pid2")), SIGSTOP);
    const Outcome late = mpirun.finish();
    EXPECT_TRUE(late.status == 1 && late.warns("for rank 2 at ")) << late;
}

TEST_F(Ranks, OneRankThatCannotWriteLeavesOlderCheckpointsWhole) {
    LLMC_NEEDS_LINUX("prlimit");
    const std::string flags = kRun + kWithoutMpi + "-b 4 -z 1 -n 2 -nk 1 -y 1 -o run ";
    for (const auto& rank : start_each(2, flags + "-x 2")) EXPECT_EQ(rank->process.finish().status, 0);
    const std::vector<std::string> names = run_files("run");
    {
        Process leader = start(flags + "-x 6 -pn 2");
        largest_file = 2000;
        EXPECT_EQ(run(flags + "-x 6 -pn 2 -pr 1").status, 2);
        largest_file = RLIM_INFINITY;
        const Outcome outcome = leader.finish();
        EXPECT_TRUE(outcome.losses().empty() && outcome.warns("rank 1: ") &&
                    outcome.warns("state_00000006_00001"))
            << outcome;
    }
    const auto ranks = start_each(2, flags + "-x 1000000 -n 0");
    ASSERT_TRUE(ranks[0]->process.wait_for("step    3/"));
    ranks[1]->process.limit_file_size(2000);
    ranks[1]->process.send(SIGTERM);
    const Outcome outcome = ranks[0]->process.finish();
    EXPECT_TRUE(outcome.status == 1 && outcome.warns("_00001.safetensors")) << outcome;
    EXPECT_EQ(ranks[1]->process.finish().status, 1);
    EXPECT_EQ(run_files("run"), names);
}

TEST_F(Ranks, ThoseWithARunFolderOfTheirOwnAreRefusedAtTheStart) {
    LLMC_NEEDS_MPI();
    const std::string flags = fmt::format("{}-b 4 -i {} -j {} -o run", kRun, at("train.bin"), at("val.bin"));
    const Outcome outcome = start_mpi(2, flags, before_each_rank("mkdir -p $RANK/run && cd $RANK")).finish();
    EXPECT_TRUE(outcome.status == 2 && outcome.warns("another folder on rank 1") && outcome.losses().empty())
        << outcome;
}

TEST_F(Ranks, ADivergedRunWarnsOnceAndABranchGoesOnWithAnotherLayout) {
    LLMC_NEEDS_MPI();
    succeed(kRun + "-b 4 -x 8 -o alone");
    succeed(kRun + "-b 4 -x 4 -nk 1 -n 2 -o run");
    const Outcome ruined = start_mpi(4, "-y 1 -o run -x 12 -l 100 --pp 2").finish();
    EXPECT_TRUE(ruined.status == 1 && ruined.warns("last good checkpoint is that of step 4")) << ruined;
    EXPECT_EQ(Outcome{.out = ruined.err}.numbers_after("is diverging").size(), 1) << ruined;
    succeed_on(2, "--branch run --step 4 -x 8 --tp 2 -o branch");
    EXPECT_NEAR(metric("branch", "val_loss").back(), metric("alone", "val_loss").back(), 1e-4);
}

// With -n 1 a save is nearly always in progress. LLMC_KILLS sets how many kills there are.
TEST_F(Ranks, KillsAtRandomMomentsLoseNothing) {
    const std::string flags = kRun + kWithoutMpi + "-b 6 --pp 2 -z 1 -x 20 -v 5 -n 1 -nk 2 -y 1 ";
    for (const auto& rank : start_each(4, flags + "-n 0 -o whole"))
        ASSERT_EQ(rank->process.finish().status, 0);
    const int wanted = environment("LLMC_KILLS").empty() ? 6 : std::stoi(environment("LLMC_KILLS"));
    int kills = 0;
    for (uint64_t attempt = 0; kills < wanted; fs::remove_all(at("run"))) {
        for (Outcome outcome; outcome.status != 0; ++attempt) {
            const auto ranks = start_each(4, flags + "-o run");
            // Now and then the kill comes during the start.
            // One rank goes first, and the others a moment later.
            if (kills < wanted && attempt % 4 != 0) ranks[0]->process.wait_for("Writing checkpoint");
            for (uint64_t i = 0; kills < wanted && i < 4; ++i) {
                std::this_thread::sleep_for(
                    std::chrono::microseconds(random_bits(i, attempt) % (i == 0 ? 100000 : 1000)));
                ranks[(random_bits(9, attempt) + i) % 4]->process.send(SIGKILL);
            }
            outcome = ranks[0]->process.finish();
            const bool was_killed = outcome.status == -SIGKILL || outcome.warns("has ended");
            ASSERT_TRUE(outcome.status == 0 || (was_killed && kills < wanted)) << outcome;
            kills += was_killed ? 1 : 0;
        }
        EXPECT_TRUE(same_file("run/model_00000020.bin", "whole/model_00000020.bin"));
        EXPECT_TRUE(same_file("run/main.log", "whole/main.log"));
    }
}

}  // namespace ranks_test
}  // namespace llmc
