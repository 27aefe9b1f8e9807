// The CUDA backend: one stream, on which each op launches its kernels, and more for offload. See units.cuh
// for how this is compiled.
#pragma once

#include <nvtx3/nvToolsExt.h>

#include <memory>
#include <vector>

#include "llmc/core/format.h"
#include "llmc/cuda/adamw.cuh"
#include "llmc/cuda/add.cuh"
#include "llmc/cuda/copy.cuh"
#include "llmc/cuda/copy_streams.cuh"
#include "llmc/cuda/dequantize.cuh"
#include "llmc/cuda/device.cuh"
#include "llmc/cuda/dropout.cuh"
#include "llmc/cuda/embed.cuh"
#include "llmc/cuda/graph.cuh"
#include "llmc/cuda/lora.cuh"
#include "llmc/cuda/muon.cuh"
#include "llmc/cuda/open.h"
#include "llmc/cuda/orthonormalize.cuh"
#include "llmc/cuda/preference.cuh"
#include "llmc/cuda/sharded_softmax.cuh"
#include "llmc/cuda/sum.cuh"
#include "llmc/cuda/units.cuh"
#include "llmc/cuda/uploader.cuh"

#ifdef LLMC_HAVE_NCCL
#include "llmc/cuda/nccl.cuh"
#endif

namespace llmc::cuda {

class CudaBackend final : public Backend {
public:
    explicit CudaBackend(const BackendOptions& options)
        : card_(open_card(options)),
          beside_collectives_(options.beside_collectives),
          blas_(options.tf32, card_.gpu.hopper) {
        work_counter_ = allocate(DType::i32, 1, kWorkCounters);
        reserve_scratch(kMiB);
    }

    const DeviceInfo& device() const override { return card_; }

    int64_t free_bytes() const override {
        size_t free = 0, total = 0;
        check_cuda(cudaMemGetInfo(&free, &total), "report its memory");
        return static_cast<int64_t>(free);
    }

    std::string device_id() const override {
        int index = 0;
        char bus[32] = {};
        check_cuda(cudaGetDevice(&index), "describe itself");
        check_cuda(cudaDeviceGetPCIBusId(bus, sizeof bus, index), "describe itself");
        return bus;
    }

    // Where ops go: the backend's own stream, or a copy stream during its work.
    std::shared_ptr<const cudaStream_t> current_stream() const { return current_; }

    OwnedTensor allocate(DType dtype, int64_t rows, int64_t cols) override {
        OwnedTensor tensor{{nullptr, dtype, rows, cols}, device_memory(rows * cols * size_of(dtype))};
        tensor.data = tensor.memory.get();
        zero(tensor);
        return tensor;
    }

    std::shared_ptr<std::byte[]> allocate_host(int64_t bytes) override { return page_locked_memory(bytes); }

    void reserve_scratch(int64_t bytes) override {
        if (bytes > scratch_.bytes())
            scratch_ = allocate(DType::f32, 1, ceil_div(bytes, size_of(DType::f32)));
    }

    void zero(const Tensor& tensor) override { clear(queue(), tensor.data, tensor.bytes()); }

    void upload(const Tensor& tensor, const void* source) override {
        uploader_.upload(stream_.get(), tensor.data, source, tensor.bytes());
    }

    void download(void* destination, const Tensor& tensor) override {
        check_cuda(
            cudaMemcpyAsync(destination, tensor.data, tensor.bytes(), cudaMemcpyDeviceToHost, stream_.get()),
            "finish its work");
        synchronize();
    }

    void synchronize() override { check_cuda(cudaStreamSynchronize(stream_.get()), "finish its work"); }

    void record_event() override {
        cudaStreamCaptureStatus capture{};
        check_cuda(cudaStreamIsCapturing(stream_.get(), &capture), "record an event");
        // Unless it is external, an event in a graph only orders that graph's nodes.
        const unsigned flags = capture == cudaStreamCaptureStatusActive ? cudaEventRecordExternal : 0;
        check_cuda(cudaEventRecordWithFlags(event_.get(), stream_.get(), flags), "record an event");
    }

    void await_event() override { check_cuda(cudaEventSynchronize(event_.get()), "finish its work"); }

    void await_copy(const CopyTicket& ticket) override { copy_streams_.await(stream_.get(), ticket); }

    void repeat(std::unique_ptr<Recording>& recording, const std::function<void()>& work) override {
        if (is_profiling()) return work();
        if (recording) return static_cast<Graph&>(*recording).launch(stream_.get());
        // A plain run comes first, since planning GEMMs and loading kernels are best kept out of a graph.
        work();
        recording = std::make_unique<Graph>(stream_.get(), work, scratch_.memory);
        synchronize();  // capturing the event may have replaced that of the plain run
    }

protected:
    CopyTicket queue_on(CopyStream which, std::function<void()> work) override {
        *current_ = copy_streams_.begin(stream_.get(), which);
        work();
        *current_ = stream_.get();
        return copy_streams_.end(which);
    }

    void mark_time() override {
        time_marks_.push_back(make_event(cudaEventDefault));
        check_cuda(cudaEventRecord(time_marks_.back().get(), stream_.get()), "record an event");
    }

    std::vector<double> take_time_marks() override {
        synchronize();
        std::vector<double> seconds;
        for (const auto& mark : time_marks_) {
            float milliseconds = 0;
            check_cuda(cudaEventElapsedTime(&milliseconds, time_marks_.front().get(), mark.get()),
                       "read its clock");
            seconds.push_back(milliseconds / 1e3);
        }
        time_marks_.clear();
        return seconds;
    }

    void execute(const Embed& op) override { dispatch(embed, op); }
    void execute(const EmbedBackward& op) override { dispatch(embed_backward, op); }
    void execute(const Norm& op) override { dispatch(norm, op); }
    void execute(const NormBackward& op) override { dispatch(norm_backward, op); }
    void execute(const Linear& op) override { dispatch(linear, op, blas_); }
    void execute(const LinearInputGrad& op) override { dispatch(linear_input_grad, op, blas_); }
    void execute(const LinearWeightGrad& op) override { dispatch(linear_weight_grad, op, blas_); }
    void execute(const Activate& op) override { dispatch(activate, op); }
    void execute(const Quantize& op) override { dispatch(quantize, op); }
    void execute(const RopeBackward& op) override { dispatch(rope_backward, op); }
    void execute(const Dropout& op) override { dispatch(dropout, op); }
    void execute(const Attention& op) override { dispatch(attention, op); }
    void execute(const AttentionBackward& op) override { dispatch(attention_backward, op); }
    void execute(const Classifier& op) override { dispatch(classifier, op, blas_); }
    void execute(const ShardSummary& op) override { dispatch(shard_summary, op); }
    void execute(const ShardLoss& op) override { dispatch(shard_loss, op); }
    void execute(const Add& op) override { dispatch(add_tensor, op); }
    void execute(const Sum& op) override { dispatch(sum, op); }
    void execute(const RoundGradient& op) override { dispatch(round_gradient, op); }
    void execute(const ClipOrSkip& op) override { dispatch(clip_or_skip, op); }
    void execute(const AdamW& op) override { dispatch(adamw, op); }
    void execute(const Nesterov& op) override { dispatch(nesterov, op); }
    void execute(const Orthogonalize& op) override { dispatch(orthogonalize, op, blas_); }
    void execute(const Descend& op) override { dispatch(descend, op); }
    void execute(const Orthonormalize& op) override { dispatch(orthonormalize, op); }
    void execute(const Copy& op) override { dispatch(copy, op); }
    void execute(const Gather& op) override { dispatch(gather, op); }
    void execute(const BlockDiagonal& op) override { dispatch(block_diagonal, op); }
    void execute(const LoraBackward& op) override { dispatch(lora_backward, op, blas_); }
    void execute(const Dequantize& op) override { dispatch(dequantize, op); }
    void execute(const PreferenceLoss& op) override { dispatch(preference_loss, op); }
    void execute(const StoreKeys& op) override { dispatch(store_keys, op); }
    void execute(const LoadKeys& op) override { dispatch(load_keys, op); }
    void execute(const CachedAttention& op) override { dispatch(cached_attention, op); }
    void execute(const NormedLinear& op) override {
        if (plan_fused_norm(card_.gpu, op)) return dispatch(normed_linear_row, op);
        execute(op.norm);
        execute(op.linear);
    }
    void execute(const ChooseTokens& op) override { dispatch(choose_tokens, op); }

private:
    Queue queue() const {
        return {*current_,
                card_.gpu.multiprocessors,
                card_.gpu.hopper,
                work_counter_.as<unsigned>(),
                static_cast<std::byte*>(scratch_.data),
                scratch_.bytes(),
                beside_collectives_};
    }

    // The range gives the op's kernels its name in NVIDIA's profilers.
    template <class Launcher, class Op, class... Tools>
    void dispatch(const Launcher& launcher, const Op& op, Tools&... tools) {
        nvtxRangePushA(cost_of(op).name);
        launcher(queue(), tools..., op);
        nvtxRangePop();
    }

    DeviceInfo card_;
    bool beside_collectives_;
    Handle<cudaStream_t> stream_ = make_stream();
    std::shared_ptr<cudaStream_t> current_ = std::make_shared<cudaStream_t>(stream_.get());
    Handle<cudaEvent_t> event_ = make_event();
    Uploader uploader_;
    CopyStreams copy_streams_;
    Blas blas_;
    OwnedTensor work_counter_;
    OwnedTensor scratch_;
    std::vector<Handle<cudaEvent_t>> time_marks_;
};

}  // namespace llmc::cuda

std::unique_ptr<llmc::Backend> llmc::open_cuda_backend(const BackendOptions& options) {
    return std::make_unique<cuda::CudaBackend>(options);
}

#ifdef LLMC_HAVE_NCCL
std::unique_ptr<llmc::Communicator> llmc::open_nccl_communicator(Backend& backend, const Mesh& mesh,
                                                                 const Broadcast& broadcast) {
    return std::make_unique<cuda::NcclCommunicator>(
        mesh, dynamic_cast<cuda::CudaBackend&>(backend).current_stream(), broadcast);
}
#else
std::unique_ptr<llmc::Communicator> llmc::open_nccl_communicator(Backend&, const Mesh&, const Broadcast&) {
    refuse(
        "this program was built without NCCL, so it trains on one GPU. Install libnccl-dev and run make "
        "again.");
}
#endif
