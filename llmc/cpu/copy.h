// Copying, gathering, adding and clearing tensors.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "llmc/cpu/parallel.h"
#include "llmc/ops/finetune_ops.h"

namespace llmc::cpu {

inline void copy(const Copy& op) {
    if (op.out.dtype == op.x.dtype) {
        std::memmove(op.out.data, op.x.data, op.x.bytes());
    } else if (op.out.dtype == DType::bf16) {
        std::transform(op.x.as<float>(), op.x.as<float>() + op.x.size(), op.out.as<uint16_t>(),
                       float_to_bf16);
    } else {
        std::transform(op.x.as<uint16_t>(), op.x.as<uint16_t>() + op.x.size(), op.out.as<float>(),
                       bf16_to_float);
    }
}

inline void gather(const Gather& op) {
    parallel_rows(op.out.rows, op.out.cols, [&](int64_t n) {
        const Tensor out = op.out.row_range(n, 1);
        const int32_t from = op.rows.as<int32_t>()[n];
        if (!op.accumulate) {
            from < 0 ? std::memset(out.data, 0, out.bytes())
                     : std::memcpy(out.data, op.x.row_range(from, 1).data, out.bytes());
        } else if (from >= 0) {
            const float* term = op.x.row_range(from, 1).as<float>();
            for (int64_t i = 0; i < out.cols; ++i) out.as<float>()[i] += term[i];
        }
    });
}

inline void add(const Add& op) {
    float* total = op.total.as<float>();
    const bool is_narrow = op.x.dtype == DType::bf16;
    parallel_pieces(op.x.size(), 16 * kElementsPerTask, [&](int64_t first, int64_t end) {
        for (int64_t i = first; i < end; ++i) {
            total[i] += is_narrow ? bf16_to_float(op.x.as<uint16_t>()[i]) : op.x.as<float>()[i];
        }
    });
}

inline void zero(const Tensor& tensor) {
    parallel_pieces(tensor.bytes(), int64_t{4} << 20, [&](int64_t first, int64_t end) {
        std::memset(static_cast<std::byte*>(tensor.data) + first, 0, end - first);
    });
}

}  // namespace llmc::cpu
