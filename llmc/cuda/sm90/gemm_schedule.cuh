// Which tiles each cluster of gemm.cuh makes.
//
// Alone on the card, the clusters take them round-robin. Beside NCCL's kernels some clusters cannot start,
// and their whole shares would wait for the others' end. So there the first block's producer claims each tile
// from an atomic counter, and tells all roles of both blocks through their shared memory. No sum changes its
// order.
#pragma once

#include "llmc/core/format.h"
#include "llmc/cuda/sm90/tma.cuh"

namespace llmc::cuda::sm90 {

struct GemmShape {
    int rows;
    int cols;
    int depth;          // in pairs of bytes
    int low_rank;       // the depth of the LowRankTerm
    unsigned* counter;  // null for the static schedule
    int band_height;    // in pairs of tiles

    // A small b stays in the L2 cache, so its bands are one pair high. A large one is read once for each
    // band, so bands are as high as leaves their rows of a in the cache. Where that is little, square waves
    // of tiles read the least. If such a wave spans all columns, higher bands would only have it read two at
    // a time.
    void choose_bands() {
        constexpr int kSquare = 8;
        const int64_t row_bytes = depth * int64_t{sizeof(bf16)},
                      fitting = 11 * kMiB / (2 * kGemmRows * row_bytes);
        const bool is_flat = cols * row_bytes <= 12 * kMiB || (fitting < kSquare && col_tiles() <= 12);
        const int most = static_cast<int>(std::clamp<int64_t>(fitting, kSquare, 2 * kSquare));
        band_height = is_flat ? 1 : ceil_div(pair_rows(), ceil_div(pair_rows(), most));
    }

    // The fewest that need no more waves, which then more often hold whole rows of tiles. Claimed tiles come
    // in no waves.
    int clusters(int multiprocessors) const {
        const int most = std::min(pairs(), multiprocessors / 2);
        return counter != nullptr ? most : ceil_div(pairs(), ceil_div(pairs(), most));
    }

    __host__ __device__ int pair_rows() const { return ceil_div(rows, 2 * kGemmRows); }
    __host__ __device__ int col_tiles() const { return ceil_div(cols, kGemmCols); }
    __host__ __device__ int pairs() const { return pair_rows() * col_tiles(); }

    // The corner of this block's tile in the `index`-th pair. Pairs go down a band of rows, then across.
    __device__ TileCoord corner(int index) const {
        const int band = index / (band_height * col_tiles()), within = index % (band_height * col_tiles());
        const int height = min(band_height, pair_rows() - band * band_height);
        const int pair_row = band * band_height + within % height;
        return {(2 * pair_row + static_cast<int>(blockIdx.x % 2)) * kGemmRows, within / height * kGemmCols};
    }
};

// In shared memory. `turn` counts a cluster's tiles, and an index of shape.pairs() or more ends them.
class TileSchedule {
public:
    __device__ void init() {
        for (Barrier& barrier : known_) barrier.init(1);
    }

    __device__ int index(const GemmShape& shape, unsigned turn) {
        if (shape.counter == nullptr) return blockIdx.x / 2 + turn * (gridDim.x / 2);
        known_[turn % kTurns].wait_for_cluster(turn / kTurns % 2);
        return indices_[turn % kTurns];
    }

    // For all lanes of a warp. The shuffle keeps the loop in uniform registers.
    template <class Body>
    __device__ void for_each_tile(const GemmShape& shape, const Body& body) {
        for (unsigned turn = 0;; ++turn) {
            const int next = __shfl_sync(kAllLanes, index(shape, turn), 0);
            if (next >= shape.pairs()) return;
            body(shape.corner(next));
        }
    }

    // For the producers. A claim is made a tile early, so that nothing waits for the atomic.
    template <class Body>
    __device__ void claim_each_tile(const GemmShape& shape, const Body& body) {
        const bool claims = shape.counter != nullptr && blockIdx.x % 2 == 0;
        // Each cluster's last claim finds nothing, and the very last wraps the counter back to 0.
        const auto claim = [&] {
            return claims ? atomicInc(shape.counter, shape.pairs() + gridDim.x / 2 - 1) : 0;
        };
        for (unsigned turn = 0, claimed = claim();; ++turn) {
            if (claims) announce(turn, claimed);
            const int next = index(shape, turn);
            if (next >= shape.pairs()) return;
            claimed = claim();
            body(shape.corner(next));
        }
    }

private:
    // The pipelines keep the producer fewer tiles ahead of the epilogue than this, so a slot needs no
    // release.
    static constexpr unsigned kTurns = 16;

    __device__ void announce(unsigned turn, unsigned claimed) {
        for (int block = 0; block < 2; ++block) {
            asm volatile(
                "{ .reg .b32 index, known;\n"
                "mapa.shared::cluster.u32 index, %0, %2;\n"
                "mapa.shared::cluster.u32 known, %1, %2;\n"
                "st.shared::cluster.u32 [index], %3;\n"
                "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [known]; }" ::"r"(
                    shared_address(&indices_[turn % kTurns])),
                "r"(known_[turn % kTurns].address()), "r"(block), "r"(claimed)
                : "memory");
        }
    }

    Barrier known_[kTurns];
    int indices_[kTurns];
};

}  // namespace llmc::cuda::sm90
