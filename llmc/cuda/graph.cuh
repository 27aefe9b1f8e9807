// Recorded work as a CUDA graph: hundreds of kernels for the price of one launch.
#pragma once

#include <functional>
#include <memory>

#include "llmc/cuda/handles.cuh"
#include "llmc/ops/backend.h"

namespace llmc::cuda {

class Graph final : public Backend::Recording {
public:
    // Records what `work` puts on the stream, without running it. The kernels keep the address of `scratch`.
    Graph(cudaStream_t stream, const std::function<void()>& work, std::shared_ptr<void> scratch)
        : scratch_(std::move(scratch)) {
        check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "record a graph");
        work();
        cudaGraph_t recorded = nullptr;
        check_cuda(cudaStreamEndCapture(stream, &recorded), "record a graph");
        const Handle<cudaGraph_t> graph(recorded, cudaGraphDestroy);
        cudaGraphExec_t executable = nullptr;
        check_cuda(cudaGraphInstantiate(&executable, graph.get(), 0), "prepare a graph");
        executable_ = {executable, cudaGraphExecDestroy};
    }

    void launch(cudaStream_t stream) const {
        check_cuda(cudaGraphLaunch(executable_.get(), stream), "start a graph");
    }

private:
    std::shared_ptr<void> scratch_;
    Handle<cudaGraphExec_t> executable_;
};

}  // namespace llmc::cuda
