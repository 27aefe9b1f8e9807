// BF16 tiles in shared memory, and the tensor-core GEMMs that attention needs of them.
// A block has four warps. Each makes kBands bands of 16 rows of a result, as fragments (see fragments.cuh).
// With two bands, each load from shared memory feeds twice as many instructions.
#pragma once

#include "llmc/cuda/attention_common.cuh"
#include "llmc/cuda/fragments.cuh"
#include "llmc/cuda/sm80/mma.cuh"

namespace llmc::cuda::sm80 {

constexpr int kThreads = 128;

template <int kBands>
__device__ int warp_first_row() {
    return threadIdx.x / 32 * 16 * kBands;
}

// With `is_inside` false it writes zeros.
__device__ inline void copy_async(uint32_t destination, const void* source, bool is_inside = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(destination), "l"(source),
                 "r"(is_inside ? 16 : 0)
                 : "memory");
}

// Waits for the whole block's copies. Past it, no warp still reads the tiles of the step before.
__device__ inline void await_fetches() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
}

template <int kRows, int kCols>
struct alignas(128) Tile {
    bf16 values[kRows * kCols];

    // Of a row's `chunk`-th 16 bytes.
    __device__ uint32_t address(int row, int chunk) const {
        return shared_address(values) + offset(row, chunk);
    }

    // Starts the copy. What lies beyond the sequence or the head becomes zero, and is not read.
    __device__ void fetch(const HeadRows<bf16>& rows, int first_row, const AttentionShape& shape) {
        constexpr int kChunks = kCols / kWide, kStride = kThreads / kChunks;
        const int row = threadIdx.x / kChunks, chunk = threadIdx.x % kChunks;
        const int inside = chunk * kWide < shape.head_size ? shape.seq_len - first_row - row : 0;
        const bf16* own = rows[row] + chunk * kWide;
#pragma unroll
        for (int done = 0; done < kRows; done += kStride) {
            copy_async(address(row + done % 8, chunk) + done / 8 * 8 * kRowBytes,
                       own + int64_t{first_row + done} * rows.stride, done < inside);
        }
    }

    // The 16 x 16 values from `row` and `col` on, as a left operand, or as the transpose of a right one.
    __device__ void load_left(uint32_t (&words)[4], int row, int col) const {
        load_matrices(words, in_square(row, col, lane_id() % 16, lane_id() / 16));
    }
    __device__ void load_right_transposed(uint32_t (&words)[4], int row, int col) const {
        load_matrices(words, in_square(row, col, lane_id() / 16 * 8 + lane_id() % 8, lane_id() / 8 % 2));
    }
    // The same as a right operand, or as the transpose of a left one.
    __device__ void load_right(uint32_t (&words)[4], int row, int col) const {
        load_matrices_transposed(words, in_square(row, col, lane_id() % 16, lane_id() / 16));
    }
    __device__ void load_left_transposed(uint32_t (&words)[4], int row, int col) const {
        load_matrices_transposed(words,
                                 in_square(row, col, lane_id() / 16 * 8 + lane_id() % 8, lane_id() / 8 % 2));
    }

private:
    static constexpr int kRowBytes = kCols * sizeof(bf16);

    // Two rows of 32 columns share the banks, and so their swizzle.
    __device__ static uint32_t offset(uint32_t row, uint32_t chunk) {
        return kCols == 32 ? row * 64 + (chunk ^ (row / 2 % 4)) * 16 : swizzled(row, chunk, kRowBytes);
    }

    // `address` within a square whose corner is at multiples of 16. The lane's part stands apart from the
    // corner's, so that the latter becomes the instruction's constant, and most loads need no arithmetic.
    __device__ uint32_t in_square(uint32_t row, uint32_t col, int own_row, int own_chunk) const {
        uint32_t own = offset(own_row, own_chunk);
        asm("" : "+r"(own));
        return shared_address(values) + (own ^ col % 64 * 2) + (row * kRowBytes + col / 64 * 128);
    }
};

// out (16, 16) += a (16, 16) b (16, 16)
__device__ inline void multiply_square(float* out, const uint32_t* a, const uint32_t (&b)[4]) {
    multiply_add(out, a, b[0], b[1]);
    multiply_add(out + 4, a, b[2], b[3]);
}

// out (64 kBands, kRows) += a b^T
template <int kBands, int kRows, int kCols>
__device__ void add_dots(float (&out)[kBands][kRows / 2], const Tile<64 * kBands, kCols>& a,
                         const Tile<kRows, kCols>& b) {
#pragma unroll
    for (int k = 0; k < kCols; k += 16) {
        uint32_t left[kBands][4], right[4];
#pragma unroll
        for (int band = 0; band < kBands; ++band)
            a.load_left(left[band], warp_first_row<kBands>() + 16 * band, k);
#pragma unroll
        for (int n = 0; n < kRows; n += 16) {
            b.load_right_transposed(right, n, k);
#pragma unroll
            for (int band = 0; band < kBands; ++band) multiply_square(out[band] + n / 2, left[band], right);
        }
    }
}

// out (64 kBands, kCols) += weights (64 kBands, kRows) b, where the weights are packed fragments.
template <int kBands, int kRows, int kCols>
__device__ void add_weighted(float (&out)[kBands][kCols / 2], const uint32_t (&weights)[kBands][kRows / 4],
                             const Tile<kRows, kCols>& b) {
#pragma unroll
    for (int k = 0; k < kRows; k += 16) {
#pragma unroll
        for (int n = 0; n < kCols; n += 16) {
            uint32_t right[4];
            b.load_right(right, k, n);
#pragma unroll
            for (int band = 0; band < kBands; ++band)
                multiply_square(out[band] + n / 2, weights[band] + k / 4, right);
        }
    }
}

template <int kCount>
__device__ void store_fragment(const HeadRows<bf16>& rows, Coord corner, const float (&fragment)[kCount],
                               const AttentionShape& shape) {
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
        const int row = corner.row + fragment_row(i), col = corner.col + fragment_col(i);
        if (row < shape.seq_len && col < shape.head_size)
            store(rows[row] + col, Floats<2>{fragment[i], fragment[i + 1]});
    }
}

}  // namespace llmc::cuda::sm80
