// Sums and maxima over lanes and blocks. Their order is fixed, so they give the same bits in every run.
#pragma once

#include "llmc/cuda/packs.cuh"
#include "llmc/cuda/queue.cuh"

namespace llmc::cuda {

constexpr unsigned kAllLanes = 0xffffffffU;

// Over each aligned run of kLanes lanes; all of them get the result.
template <int kLanes = 32>
__device__ float warp_sum(float value) {
#pragma unroll
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
        value += __shfl_xor_sync(kAllLanes, value, distance);
    }
    return value;
}

template <int kLanes = 32>
__device__ float warp_max(float value) {
#pragma unroll
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
        value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    return value;
}

// Sums each of eight values over the warp, and gives lane l the sum of the (l / 4)-th. It takes few shuffles:
// in each round a lane keeps half of its values, and hands the other half over.
__device__ inline float warp_sum_of_eight(Floats<8> values) {
#pragma unroll
    for (int kept = 4; kept > 0; kept /= 2) {
        const bool upper = lane_id() & (4 * kept);
#pragma unroll
        for (int i = 0; i < kept; ++i) {
            const float mine = upper ? values[i + kept] : values[i],
                        theirs = upper ? values[i] : values[i + kept];
            values[i] = mine + __shfl_xor_sync(kAllLanes, theirs, 4 * kept);
        }
    }
    return warp_sum<4>(values[0]);
}

// Gives lane w of every warp the value of warp w, and `filler` to the lanes left over.
// Synchronises the block.
__device__ inline float gather_warps(float value, float filler) {
    __shared__ float of_warp[32];
    __syncthreads();
    if (lane_id() == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return lane_id() < blockDim.x / 32 ? of_warp[lane_id()] : filler;
}

__device__ inline float block_sum(float value) { return warp_sum(gather_warps(warp_sum(value), 0)); }
__device__ inline float block_max(float value) { return warp_max(gather_warps(warp_max(value), -INFINITY)); }

}  // namespace llmc::cuda
