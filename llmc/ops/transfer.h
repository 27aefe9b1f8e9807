// Moving values between the host and a tensor, and tensors that lie in host memory.
#pragma once

#include <algorithm>
#include <cassert>
#include <span>
#include <vector>

#include "llmc/ops/backend.h"

namespace llmc {

// A zeroed vector, in the backend's memory or in host memory that its ops can reach.
inline OwnedTensor allocate_on(Backend& backend, bool on_host, DType dtype, int64_t size) {
    if (!on_host) return backend.allocate(dtype, 1, size);
    const std::shared_ptr<std::byte[]> memory = backend.allocate_host(size * size_of(dtype));
    return {{memory.get(), dtype, 1, size}, memory};
}

// Unlike `upload` and `download`, these two also take a tensor in host memory. Both wait for the device.
inline void copy_from_host(Backend& backend, const Tensor& tensor, const void* source) {
    backend.run(Copy{tensor, {const_cast<void*>(source), tensor.dtype, tensor.rows, tensor.cols}});
    backend.synchronize();
}

inline void copy_to_host(Backend& backend, void* destination, const Tensor& tensor) {
    backend.run(Copy{{destination, tensor.dtype, tensor.rows, tensor.cols}, tensor});
    backend.synchronize();
}

inline void upload_floats(Backend& backend, const Tensor& tensor, std::span<const float> values) {
    assert(std::ssize(values) == tensor.size());
    if (tensor.dtype == DType::f32) return backend.upload(tensor, values.data());
    // In pieces, so that a large tensor needs no second copy on the host.
    constexpr int64_t kPiece = int64_t{1} << 22;
    std::vector<uint16_t> narrow(std::min(kPiece, tensor.size()));
    for (int64_t first = 0; first < tensor.size(); first += kPiece) {
        const int64_t count = std::min(kPiece, tensor.size() - first);
#pragma omp parallel for simd if (parallel : count == kPiece)
        for (int64_t i = 0; i < count; ++i) narrow[i] = float_to_bf16(values[first + i]);
        backend.upload(tensor.elements(first, count), narrow.data());
    }
}

inline std::vector<float> download_floats(Backend& backend, const Tensor& tensor) {
    std::vector<float> values(tensor.size());
    if (tensor.dtype == DType::f32) {
        backend.download(values.data(), tensor);
        return values;
    }
    std::vector<uint16_t> narrow(values.size());
    backend.download(narrow.data(), tensor);
#pragma omp simd
    for (size_t i = 0; i < values.size(); ++i) values[i] = bf16_to_float(narrow[i]);
    return values;
}

}  // namespace llmc
