// The CUDA backend as host code sees it. nvcc compiles it once, and every GPU program links those
// objects, so that editing a kernel recompiles no host code.
#pragma once

#include <memory>

#include "llmc/comm/communicator.h"
#include "llmc/ops/backend.h"

namespace llmc {

// Refuses, with the cause and the fix, if there is no GPU that this binary can use.
std::unique_ptr<Backend> open_cuda_backend(const BackendOptions& options);

// For the tensors of a backend that open_cuda_backend gave. All ranks call it together.
std::unique_ptr<Communicator> open_nccl_communicator(Backend& backend, const Mesh& mesh,
                                                     const Broadcast& broadcast);

}  // namespace llmc
