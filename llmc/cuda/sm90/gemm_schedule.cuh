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
    bool keeps_band;    // its rows of a stay in the L2 cache while b streams past

    // A small b stays in the L2 cache, so its bands are one pair high. A large one is read once for each
    // band, so bands are as high as the cache allows. Where that is little, square waves of tiles read the
    // least.
    void choose_bands() {
        const int64_t row_bytes = depth * int64_t{sizeof(bf16)};
        const int fitting = static_cast<int>(std::min<int64_t>(16 * kMiB / (2 * kGemmRows * row_bytes), 16));
        const bool is_small = cols * row_bytes <= 12 * kMiB;
        keeps_band = !is_small && fitting >= 6;
        band_height = is_small ? 1 : keeps_band ? ceil_div(pair_rows(), ceil_div(pair_rows(), fitting)) : 8;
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
