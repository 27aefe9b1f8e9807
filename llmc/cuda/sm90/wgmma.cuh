// wgmma, Hopper's asynchronous tensor-core instruction, and the shared-memory tiles that it reads.
//
// A warpgroup computes out (64, N) += a (64, 16) b (16, N). Warp w holds rows 16 w to 16 w + 15 of
// `out` as a fragment (see fragments.cuh). `b` is in shared memory;
// `a` is there too, or in a packed fragment.
#pragma once

#include "llmc/cuda/sm90/tma.cuh"

namespace llmc::cuda::sm90 {

// A slice of a tile, 16 deep. The depth, over which the GEMM sums, runs along the tile's rows (K-major) or
// down its columns (MN-major), so no operand ever needs transposing.
template <bool kMnMajor>
struct SmemDescriptor {
    uint64_t descriptor;
};

// BF16 values, as panels of 64 columns that lie one after another. A panel's rows are 128 bytes, swizzled.
template <int kRows, int kCols>
struct alignas(1024) Tile {
    static constexpr int kPanelBytes = kRows * 128;
    bf16 values[kRows * kCols];

    // `row` and `col` are multiples of 8.
    __device__ uint32_t address(int row, int col) const {
        return shared_address(values) + col / kBox * kPanelBytes + row * 128 + col % kBox * 2;
    }

    template <class Corner>
    __device__ void load(const CUtensorMap& map, Corner corner, Barrier& landed) {
#pragma unroll
        for (int col = 0; col < kCols; col += kBox) {
#pragma unroll
            for (int row = 0; row < kRows; row += kBox) {
                Corner box = corner;
                box.row += row;
                box.col += col;
                load_box(address(row, col), map, box, landed);
            }
        }
    }

    // Into the L2 cache.
    __device__ static void prefetch(const CUtensorMap& map, HeadCoord corner) {
#pragma unroll
        for (int i = 0; i < kRows / kBox * kCols / kBox; ++i)
            prefetch_box(map, {corner.row + i % (kRows / kBox) * kBox, corner.head, corner.sequence,
                               i / (kRows / kBox) * kBox});
    }

    // The rows from `first_row` on, at the `step`-th 16 columns.
    __device__ SmemDescriptor<false> k_major(int step, int first_row = 0) const {
        return {describe(address(first_row, 0), step / 4 * kPanelBytes + step % 4 * 32)};
    }
    // The columns from `first_col` on, at the `step`-th 16 rows.
    __device__ SmemDescriptor<true> mn_major(int step, int first_col = 0) const {
        return {describe(address(0, first_col), step * 16 * 128)};
    }

private:
    // In units of 16 bytes: the start, the distance between panels, and that between groups of 8 rows. The
    // last step is opaque, or the compiler would keep every step's descriptor in registers of its own.
    __device__ static uint64_t describe(uint32_t start, uint32_t offset) {
        constexpr uint32_t kSwizzle128 = 1 << 30;
        uint64_t descriptor;
        asm volatile("{ .reg .b32 low;\nadd.u32 low, %1, %2;\nmov.b64 %0, {low, %3}; }"
                     : "=l"(descriptor)
                     : "r"((start & 0x3ffff) / 16 | kPanelBytes / 16 << 16), "r"(offset / 16),
                       "n"(1024 / 16 | kSwizzle128));
        return descriptor;
    }
};

// The lane's number, read anew. Addresses that follow from it are then worked out where they are used, and do
// not take up registers throughout a main loop that has none to spare.
__device__ inline uint32_t fresh_lane_id() {
    uint32_t lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane % 32;
}

// Writes a packed fragment into 16 swizzled rows that start at `address`.
template <int kWords>
__device__ void store_matrices(uint32_t address, int row_bytes, const uint32_t* packed,
                               uint32_t lane = fresh_lane_id()) {
#pragma unroll
    for (int i = 0; i < kWords; i += 4) {
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         address + swizzled(lane % 16, i / 2 + lane / 16, row_bytes)),
                     "r"(packed[i]), "r"(packed[i + 1]), "r"(packed[i + 2]), "r"(packed[i + 3])
                     : "memory");
    }
}

__device__ inline Pack<bf16, kWide> load_shared_pack(uint32_t address) {
    Pack<bf16, kWide> pack;
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pack.words[0]), "=r"(pack.words[1]), "=r"(pack.words[2]), "=r"(pack.words[3])
                 : "r"(address)
                 : "memory");
    return pack;
}

// A predicate where the compiler would branch, which would keep it from interleaving neighbouring work.
__device__ inline void store_pack_if(bool wanted, bf16* address, const Pack<bf16, kWide>& pack) {
    asm volatile(
        "{ .reg .pred wanted;\nsetp.ne.b32 wanted, %0, 0;\n@wanted st.global.v4.b32 [%1], {%2, %3, %4, %5}; "
        "}" ::"r"(int{wanted}),
        "l"(address), "r"(pack.words[0]), "r"(pack.words[1]), "r"(pack.words[2]), "r"(pack.words[3]));
}

// The same for values that will not be read soon. The L2 cache evicts them first, and keeps the operands.
__device__ inline void stream_pack_if(bool wanted, bf16* address, const Pack<bf16, kWide>& pack) {
    asm volatile(
        "{ .reg .pred wanted;\nsetp.ne.b32 wanted, %0, 0;\n@wanted st.global.cs.v4.b32 [%1], {%2, %3, %4, "
        "%5}; "
        "}" ::"r"(int{wanted}),
        "l"(address), "r"(pack.words[0]), "r"(pack.words[1]), "r"(pack.words[2]), "r"(pack.words[3]));
}

// The compiler takes a wgmma for finished once it is issued. This keeps it from moving work on a fragment
// across the fence or the wait next to which it stands.
template <class Word, int kCount>
__device__ void fence_registers(Word (&fragment)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
        if constexpr (std::is_same_v<Word, float>) {
            asm volatile("" : "+f"(fragment[i])::"memory");
        } else {
            asm volatile("" : "+r"(fragment[i])::"memory");
        }
    }
}

// Issues `issue(step)` for kSteps steps as one batch, which runs on while the warps go ahead.
template <int kSteps, class Issue>
__device__ void wgmma_batch(const Issue& issue) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int step = 0; step < kSteps; ++step) issue(step);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until only the newest kRunning batches are unfinished.
// `finished` are the fragments then ready for use.
template <int kRunning, class... Fragments>
__device__ void wgmma_wait(Fragments&... finished) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kRunning) : "memory");
    (fence_registers(finished), ...);
}

// Inline assembly must name every register of a fragment.
// clang-format off
#define LLMC_NAMES_32 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define LLMC_NAMES_64 LLMC_NAMES_32 ", " \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define LLMC_NAMES_128 LLMC_NAMES_64 ", " \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
    "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, " \
    "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
    "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define LLMC_BIND_4(i) "+f"(out[i]), "+f"(out[i + 1]), "+f"(out[i + 2]), "+f"(out[i + 3])
#define LLMC_BIND_16(i) LLMC_BIND_4(i), LLMC_BIND_4(i + 4), LLMC_BIND_4(i + 8), LLMC_BIND_4(i + 12)
#define LLMC_BIND_32(i) LLMC_BIND_16(i), LLMC_BIND_16(i + 16)
#define LLMC_BIND_64(i) LLMC_BIND_32(i), LLMC_BIND_32(i + 32)
#define LLMC_BIND_128(i) LLMC_BIND_64(i), LLMC_BIND_64(i + 64)
#define LLMC_WGMMA_OF(form, count, add, operands, ...)                                      \
    asm volatile("{ .reg .pred add;\nsetp.ne.b32 add, " add ", 0;\n"                      \
                 "wgmma.mma_async.sync.aligned." form " "                                 \
                 "{" LLMC_NAMES_##count "}, " operands "; }"                              \
                 : LLMC_BIND_##count(0) : __VA_ARGS__)
#define LLMC_WGMMA(n, ...) LLMC_WGMMA_OF("m64n" #n "k16.f32.bf16.bf16", __VA_ARGS__)

// out = a b, or with `add`, out += a b.
template <int kCount, bool kMnMajorA, bool kMnMajorB>
__device__ void wgmma(float (&out)[kCount], SmemDescriptor<kMnMajorA> a, SmemDescriptor<kMnMajorB> b, bool add) {
#define LLMC_INPUTS "r"(int{add}), "l"(a.descriptor), "l"(b.descriptor), "n"(int{kMnMajorA}), "n"(int{kMnMajorB})
    static_assert(kCount == 32 || kCount == 64 || kCount == 128);
    if constexpr (kCount == 32) LLMC_WGMMA(64, 32, "%32", "%33, %34, add, 1, 1, %35, %36", LLMC_INPUTS);
    if constexpr (kCount == 64) LLMC_WGMMA(128, 64, "%64", "%65, %66, add, 1, 1, %67, %68", LLMC_INPUTS);
    if constexpr (kCount == 128) LLMC_WGMMA(256, 128, "%128", "%129, %130, add, 1, 1, %131, %132", LLMC_INPUTS);
#undef LLMC_INPUTS
}

// The same with `a` in four words of a packed fragment, which must not change until the wgmma is done.
template <int kCount>
__device__ void wgmma(float (&out)[kCount], const uint32_t* a, SmemDescriptor<true> b, bool add) {
#define LLMC_INPUTS "r"(int{add}), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.descriptor)
    static_assert(kCount == 32 || kCount == 64);
    if constexpr (kCount == 32) LLMC_WGMMA(64, 32, "%32", "{%33, %34, %35, %36}, %37, add, 1, 1, 1", LLMC_INPUTS);
    if constexpr (kCount == 64) LLMC_WGMMA(128, 64, "%64", "{%65, %66, %67, %68}, %69, add, 1, 1, 1", LLMC_INPUTS);
#undef LLMC_INPUTS
}

// The same for slices that are 32 FP8 values deep. `a` has the type kTypeOfA, and `b` is E4M3.
template <DType kTypeOfA>
__device__ void wgmma_fp8(float (&out)[128], SmemDescriptor<false> a, SmemDescriptor<false> b, bool add) {
#define LLMC_REST 128, "%128", "%129, %130, add, 1, 1", "r"(int{add}), "l"(a.descriptor), "l"(b.descriptor)
#define LLMC_FP8(type, ...) LLMC_WGMMA_OF("m64n256k32.f32." type ".e4m3", __VA_ARGS__)
    if constexpr (kTypeOfA == DType::e4m3) LLMC_FP8("e4m3", LLMC_REST);
    if constexpr (kTypeOfA == DType::e5m2) LLMC_FP8("e5m2", LLMC_REST);
#undef LLMC_FP8
#undef LLMC_REST
}
// clang-format on

}  // namespace llmc::cuda::sm90
