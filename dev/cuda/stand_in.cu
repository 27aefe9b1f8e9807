#include "dev/cuda/stand_in.h"
#include "llmc/cuda/handles.cuh"

namespace llmc {

// A block has NCCL's 640 threads, and enough shared memory to be alone on its multiprocessor. It only sleeps.
static __global__ void stand_in_kernel(uint64_t nanoseconds) {
    const auto now = [] {
        uint64_t time;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
        return time;
    };
    for (const uint64_t start = now(); now() - start < nanoseconds;) __nanosleep(100'000);
}

void hold_multiprocessors(int count, double seconds) {
    static const cuda::Handle<cudaStream_t> stream = cuda::make_stream();
    int most_shared = 0;
    cuda::check_cuda(cudaDeviceGetAttribute(&most_shared, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0),
                     "describe itself");
    cuda::launch({stream.get()}, stand_in_kernel,
                 {dim3(count), 640, static_cast<size_t>(most_shared) * 2 / 3},
                 static_cast<uint64_t>(1e9 * seconds));
}

}  // namespace llmc
