#include "dev/cuda/stand_in.h"
#include "llmc/cuda/handles.cuh"

namespace llmc {
namespace {

// From Hopper on, NCCL's blocks come in clusters of four.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
#define LLMC_NCCL_CLUSTERS
#else
#define LLMC_NCCL_CLUSTERS __cluster_dims__(4, 1, 1)
#endif

// A block has NCCL's 640 threads, and enough shared memory to be alone on its multiprocessor. It only sleeps.
__global__ void LLMC_NCCL_CLUSTERS stand_in_kernel(const volatile int* holds) {
    for (int naps = 0; threadIdx.x == 0 && *holds != 0 && naps < 200'000; ++naps) __nanosleep(50'000);
    __syncthreads();
}

struct Resources {
    cuda::Handle<cudaStream_t> stream = cuda::make_stream();
    int* holds = nullptr;  // in pinned host memory
    int most_shared = 0;

    Resources() {
        cuda::check_cuda(cudaMallocHost(&holds, sizeof *holds), "allocate host memory");
        cuda::check_cuda(cudaDeviceGetAttribute(&most_shared, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0),
                         "describe itself");
    }
};

Resources& resources() {
    static Resources made;
    return made;
}

}  // namespace

StandIn::StandIn(int count) {
    const auto& [stream, holds, most_shared] = resources();
    *holds = 1;
    if (count == 0) return;
    cuda::launch({stream.get()}, stand_in_kernel,
                 {dim3(count), 640, static_cast<size_t>(most_shared) * 2 / 3}, holds);
}

StandIn::~StandIn() {
    *resources().holds = 0;
    cudaStreamSynchronize(resources().stream.get());
}

}  // namespace llmc
