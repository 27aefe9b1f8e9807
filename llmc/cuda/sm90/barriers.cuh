// How the roles of a Hopper kernel wait for each other: mbarriers, and producer-consumer pipelines.
#pragma once

#include "llmc/cuda/fragments.cuh"

namespace llmc::cuda::sm90 {

// Kernels of this folder are left empty in the code for every other card.
#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
constexpr bool kCompiled = false;
#else
constexpr bool kCompiled = true;
#endif

// A warpgroup: four warps that issue wgmma together, and that gain or give up registers together.
constexpr int kWarpgroupThreads = 128;

// The shuffle shows the compiler that all lanes agree, so what follows from this stays in uniform registers.
__device__ inline int uniform_warp() { return __shfl_sync(kAllLanes, threadIdx.x / 32, 0); }

// True in one lane of the warp. Unlike a test of the lane's number,
// it tells the compiler that this lane is alone.
__device__ inline bool elect_one() {
    uint32_t elected;
    asm volatile("{ .reg .pred one;\nelect.sync _|one, 0xffffffff;\nselp.u32 %0, 1, 0, one; }"
                 : "=r"(elected));
    return elected != 0;
}

template <int kCount>
__device__ void increase_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__device__ void decrease_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

// wgmma and TMA do not see this thread's ordinary accesses to shared memory until it calls this.
__device__ inline void fence_shared_for_async() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Makes newly set up barriers usable by the whole block and by TMA.
__device__ inline void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    __syncthreads();
}

__device__ inline void sync_cluster() {
    asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

// A phase ends when all arrivals and all announced bytes are in. Phases alternate in parity, starting at 0.
class Barrier {
public:
    __device__ uint32_t address() const { return shared_address(&state_); }

    __device__ void init(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
    }

    __device__ void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
    }

    // One arrival for the whole warp. Racecheck credits it to one lane alone, so it is kept for buffers that
    // only wgmma reads.
    __device__ void arrive_warp() {
        __syncwarp();
        if (lane_id() == 0) arrive();
    }

    // Arrives, and announces bytes that TMA will deliver.
    __device__ void arrive_expecting(uint32_t bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes)
                     : "memory");
    }

    // Arrives at the same barrier in another block of the cluster.
    __device__ void arrive_in_block(int rank) {
        asm volatile(
            "{ .reg .b32 remote;\n"
            "mapa.shared::cluster.u32 remote, %0, %1;\n"
            "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(address()),
            "r"(rank)
            : "memory");
    }

    __device__ void wait(uint32_t parity) {
        asm volatile(
            "{ .reg .pred done;\n"
            "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
            "@!done bra again; }" ::"r"(address()),
            "r"(parity)
            : "memory");
    }

    // It also sees what another block of the cluster wrote before it arrived.
    __device__ void wait_for_cluster(uint32_t parity) {
        asm volatile(
            "{ .reg .pred done;\n"
            "again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;\n"
            "@!done bra again; }" ::"r"(address()),
            "r"(parity)
            : "memory");
    }

private:
    uint64_t state_;
};

// The barriers of kStages buffers that a producer fills and consumers read, both in the same circular order.
template <int kStages>
struct Pipeline {
    // Each role keeps a state of its own.
    struct State {
        uint32_t stage = 0;
        uint32_t phase = 0;  // its parity

        // Returns this state, and moves to the next.
        __device__ State advance() {
            const State here = *this;
            if (++stage == kStages) {
                stage = 0;
                phase ^= 1;
            }
            return here;
        }
    };

    Barrier full[kStages];
    Barrier empty[kStages];

    __device__ void init(int producers, int consumers) {
        for (Barrier& barrier : full) barrier.init(producers);
        for (Barrier& barrier : empty) barrier.init(consumers);
    }

    // The first time round, this waits for the phase before the first, which counts as complete.
    __device__ Barrier& await_empty(State state) {
        empty[state.stage].wait(state.phase ^ 1);
        return full[state.stage];
    }
    __device__ void await_full(State state) { full[state.stage].wait(state.phase); }
    __device__ void release(State state) { empty[state.stage].arrive(); }
    __device__ void release_warp(State state) { empty[state.stage].arrive_warp(); }
};

}  // namespace llmc::cuda::sm90
