// From the settings to a job of ranks, their devices, and the communicator between them.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "llmc/comm/host_communicator.h"
#include "llmc/comm/job.h"
#include "llmc/comm/mpi_transport.h"
#include "llmc/comm/tcp_transport.h"
#include "llmc/core/environment.h"
#include "llmc/core/platform.h"
#include "llmc/setup/plan.h"

namespace llmc {

constexpr int kDefaultPort = 12345;  // llm.c's

inline std::unique_ptr<Transport> meet_without_mpi(const RankOptions& parallel) {
    check_rank(parallel);
    if (parallel.ranks == 1) return nullptr;
    const Rendezvous meeting{parallel.rank, parallel.ranks,
                             fmt::format("{}/{}/{}", environment("LLMC_JOB"), environment("SLURM_JOB_ID"),
                                         environment("SLURM_STEP_ID")),
                             parallel.timeout};
    const bool by_file = parallel.rendezvous == "fs";
    const std::optional<Endpoint> server = Endpoint::parse(
        by_file && parallel.server.empty() ? host_name() : parallel.server, by_file ? 0 : kDefaultPort);
    if (!server) refuse("-ps '{}' is not the address of rank 0. Give HOST or HOST:PORT.", parallel.server);
    if (!by_file) return TcpTransport::meet_at(*server, meeting);
    if (parallel.shared_folder.empty()) refuse("-pi fs needs a folder that all ranks see. Name it with -pf.");
    return TcpTransport::meet_through(parallel.shared_folder, *server, meeting);
}

// Resolves -pn and -pr. A dry run plans for -pn ranks without meeting any.
inline std::unique_ptr<Job> open_job(TrainOptions& options) {
    RankOptions& parallel = options.parallel;
    std::unique_ptr<Transport> transport;
    if (parallel.meets_through_mpi()) {
        Watchdog watchdog;
        watchdog.arm(parallel.timeout, kExitFailure, [&] {
            return fmt::format("MPI has not started within {:g} s. {}", parallel.timeout, kStallAdvice);
        });
        transport = open_mpi_transport();
        if (transport->ranks() != parallel.launched) {
            refuse(
                "this process is one of {}, but MPI counts {}. Start it with this MPI's mpirun or with srun "
                "--mpi=pmix, or use -pi tcp or -pi fs.",
                parallel.launched, transport->ranks());
        }
    } else if (options.dry_run) {
        return std::make_unique<Job>();
    } else if (parallel.rendezvous != "mpi") {
        transport = meet_without_mpi(parallel);
    } else if (parallel.ranks > 1 || parallel.rank > 0) {
        refuse(
            "-pn {} -pr {} asks for several ranks, but mpirun did not start this one. Use mpirun -np N, or "
            "let the ranks meet with -pi tcp or -pi fs.",
            parallel.ranks, parallel.rank);
    }
    if (!transport) return std::make_unique<Job>();
    parallel.ranks = transport->ranks();
    parallel.rank = transport->rank();
    return std::make_unique<Job>(std::move(transport), parallel.timeout);
}

// Which ranks run on which machine and device.
class Topology {
public:
    explicit Topology(Job& job) : job_(job), hosts_(job.gather("the start", host_name())) {}

    bool is_with_leader() const { return hosts_[job_.rank()] == hosts_.front(); }

    std::unique_ptr<Backend> open_backend(const Program& program, BackendOptions options,
                                          std::optional<int> gpus_per_node) {
        const std::string& host = hosts_[job_.rank()];
        options.local_ranks = static_cast<int>(std::ranges::count(hosts_, host));
        options.beside_collectives = hosts_.size() > 1;
        options.local_rank =
            gpus_per_node ? job_.rank() % *gpus_per_node
                          : static_cast<int>(std::count(hosts_.begin(), hosts_.begin() + job_.rank(), host));
        std::unique_ptr<Backend> backend = program.open_backend(options);
        devices_ = job_.gather("the opening of devices", fmt::format("{} {}", host, backend->device_id()));
        return backend;
    }

    // Null for a rank that is alone.
    std::unique_ptr<Communicator> open_communicator(const Program& program, Backend& backend,
                                                    const Mesh& mesh) const {
        if (job_.ranks() == 1) return nullptr;
        std::unique_ptr<Communicator> ranks;
        if (program.open_communicator) {
            allow_shared_gpus();
            ranks = program.open_communicator(backend, mesh, [&](const std::string& text) {
                return job_.from_leader("the start of NCCL", text);
            });
        } else {
            ranks = std::make_unique<HostCommunicator>(mesh, job_.tensor_transport());
        }
        ranks->on_activity = [&job = job_](const std::string& activity) { job.report(activity); };
        return ranks;
    }

    // What every rank can count on, so that all choose the same plan.
    FreeMemory free_memory(const Backend& backend, int64_t allowed_on_device) const {
        const auto least_share = [&](int64_t bytes, const std::vector<std::string>& places) {
            const int64_t own = bytes / std::ranges::count(places, places[job_.rank()]);
            return static_cast<int64_t>(
                std::ranges::min(job_.gather_numbers("the memory plan", static_cast<double>(own))));
        };
        return {std::min(least_share(backend.free_bytes(), devices_), allowed_on_device),
                least_share(platform::available_memory(), hosts_)};
    }

private:
    // NCCL accepts two ranks on one GPU only if it takes them for two machines.
    void allow_shared_gpus() const {
        const size_t gpus = std::set(devices_.begin(), devices_.end()).size();
        if (gpus == devices_.size()) return;
        warn("{} ranks share {}{}. The results are right, but one rank for each GPU is much faster.",
             job_.ranks(), gpus, gpus == 1 ? " GPU" : " GPUs");
        ::setenv("NCCL_HOSTID", fmt::format("llmcpp-rank-{}", job_.rank()).c_str(), 1);
        if (std::ranges::count(hosts_, hosts_.front()) < job_.ranks()) return;
        ::setenv("NCCL_SOCKET_IFNAME", "lo", 0);
        ::setenv("NCCL_IB_DISABLE", "1", 0);
    }

    Job& job_;
    std::vector<std::string> hosts_;    // by rank
    std::vector<std::string> devices_;  // by rank
};

}  // namespace llmc
