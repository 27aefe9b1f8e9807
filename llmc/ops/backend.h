// What the model needs from a device: memory, and ops that run in the order in which they were given.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "llmc/core/tensor.h"
#include "llmc/ops/checks.h"
#include "llmc/ops/costs.h"
#include "llmc/ops/finetune_ops.h"
#include "llmc/ops/generation_ops.h"
#include "llmc/ops/kernel_plan.h"
#include "llmc/ops/op_trace.h"
#include "llmc/ops/ops.h"
#include "llmc/ops/orthonormalize.h"
#include "llmc/ops/update_ops.h"

namespace llmc {

struct BackendOptions {
    std::optional<DType> precision;   // unset: the fastest that the device has
    bool tf32 = true;                 // let FP32 GEMMs round their inputs to TF32
    bool portable_kernels = false;    // leave out the kernels written for one GPU generation
    int local_rank = 0;               // which of this machine's processes this is; it picks the GPU
    int local_ranks = 1;              // how many there are; they share the processor
    bool beside_collectives = false;  // their kernels take a part of the GPU now and then

    // FP8 is for GEMMs only. Tensors then have the fastest precision that the device has.
    bool wants_fp8() const { return precision && is_fp8(*precision); }
};

struct DeviceInfo {
    std::string name;
    DType precision = DType::f32;
    bool fp8 = false;  // training quantizes the operands of the blocks' GEMMs to FP8
    bool has_fast_fp8 = false;
    // BF16 on a CPU: frozen matrices are held in it and GEMMs may round to it, but activations stay FP32.
    bool mixed_bf16 = false;
    bool has_fast_mixed_bf16 = false;
    bool is_gpu = false;
    GpuTraits gpu;
    bool uses_tf32 = false;
    double peak_flops = 0;      // in a second, at `precision`; 0 if unknown
    double peak_bandwidth = 0;  // bytes in a second; 0 if unknown
    int64_t memory_bytes = 0;   // all of a GPU's own memory
    std::string notice;         // anything that the user should be told, such as a fallback to FP32

    const char* precision_name() const {
        return name_of(fp8 ? DType::e4m3 : mixed_bf16 ? DType::bf16 : precision);
    }
};

// A tensor together with the ownership of its memory.
struct OwnedTensor : Tensor {
    std::shared_ptr<void> memory;
};

// Offload's work runs beside the ops. That of one stream runs in turn.
enum class CopyStream { weights, gradients, activations, update_0, update_1, update_2 };
constexpr size_t kCopyStreams = 6;

struct CopyTicket {
    CopyStream stream{};
    int64_t number = 0;  // counts the stream's work from 1; 0 is none
};

class Backend {
public:
    Backend() = default;
    Backend(const Backend&) = delete;
    Backend& operator=(const Backend&) = delete;
    virtual ~Backend() = default;

    virtual const DeviceInfo& device() const = 0;
    virtual int64_t free_bytes() const = 0;
    // Tells apart the devices of one machine.
    virtual std::string device_id() const { return {}; }

    // Zeroed, and aligned to 256 bytes.
    virtual OwnedTensor allocate(DType dtype, int64_t rows, int64_t cols) = 0;
    // Zeroed host memory into which `download` runs at full speed, and which ops can write. On a GPU it is
    // page-locked, and slow to get.
    virtual std::shared_ptr<std::byte[]> allocate_host(int64_t bytes) {
        return std::shared_ptr<std::byte[]>(new std::byte[bytes]());
    }
    // Sets aside working memory for ops (see scratch.h), so that no op allocates. It only ever grows.
    virtual void reserve_scratch(int64_t bytes) = 0;

    virtual void zero(const Tensor& tensor) = 0;
    // Queued like an op. `source` may be reused as soon as this returns.
    virtual void upload(const Tensor& tensor, const void* source) = 0;
    // These two wait for everything queued so far.
    virtual void download(void* destination, const Tensor& tensor) = 0;
    virtual void synchronize() = 0;
    // The second waits for what was queued before the latest call of the first, which can be recorded.
    virtual void record_event() {}
    virtual void await_event() {}

    // What `work` queues starts after the ops queued so far, and ops queued after `await_copy` follow it. Its
    // ops may not use scratch memory, and neither call can be recorded.
    CopyTicket begin_on(CopyStream stream, std::function<void()> work) {
        if (!is_profiling()) return queue_on(stream, std::move(work));
        work();
        return {};
    }
    CopyTicket begin_copy(CopyStream stream, const Copy& copy) {
        return begin_on(stream, [this, copy] { run(copy); });
    }
    virtual void await_copy(const CopyTicket& ticket) {
        auto& [done, pending] = late_work_[static_cast<size_t>(ticket.stream)];
        for (; done < ticket.number; ++done, pending.pop_front()) pending.front()();
    }

    template <class Op>
    void run(const Op& op) {
        check(op);
        if (trace_ != nullptr) trace_->see(op);
        if (profile_ == nullptr) return execute(op);
        profile_->push_back(cost_of(op));
        mark_time();
        execute(op);
        mark_time();
    }

    // Runs `work`, and returns each op that it ran with the time that the device took for it.
    std::vector<OpCost> profile(const std::function<void()>& work) {
        std::vector<OpCost> costs;
        const auto stop = [](Backend* backend) { backend->profile_ = nullptr; };
        const std::unique_ptr<Backend, decltype(stop)> stopper(this, stop);
        profile_ = &costs;
        work();
        const std::vector<double> marks = take_time_marks();
        for (size_t i = 0; i < costs.size(); ++i) costs[i].seconds = marks[2 * i + 1] - marks[2 * i];
        return costs;
    }

    // Work that is queued again and again, such as a training pass. A GPU replays it as a CUDA graph.
    class Recording {
    public:
        virtual ~Recording() = default;
    };
    // `work` must queue the same ops on the same tensors whenever it is given the same `recording`, which
    // starts as null. It may not upload, download or wait, and it may not be called at all.
    // A backend without graphs runs it each time, and fails if the ops differ.
    virtual void repeat(std::unique_ptr<Recording>& recording, const std::function<void()>& work) {
        struct Trace : Recording, OpTrace {};
        if (!recording) recording = std::make_unique<Trace>();
        const auto stop = [](Backend* backend) { backend->trace_ = nullptr; };
        const std::unique_ptr<Backend, decltype(stop)> stopper(this, stop);
        trace_ = static_cast<Trace*>(recording.get());
        work();
        trace_->end_run();
    }

protected:
    bool is_profiling() const { return profile_ != nullptr; }
    // A backend without streams does the work as late as it may, so that a missing wait shows.
    virtual CopyTicket queue_on(CopyStream stream, std::function<void()> work) {
        auto& [done, pending] = late_work_[static_cast<size_t>(stream)];
        pending.push_back(std::move(work));
        return {stream, done + std::ssize(pending)};
    }
    // Notes when the device gets to this point of its queue. These defaults suit one that has no queue.
    virtual void mark_time() {
        time_marks_.push_back(
            std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count());
    }
    virtual std::vector<double> take_time_marks() { return std::exchange(time_marks_, {}); }

    virtual void execute(const Embed& op) = 0;
    virtual void execute(const EmbedBackward& op) = 0;
    virtual void execute(const Norm& op) = 0;
    virtual void execute(const NormBackward& op) = 0;
    virtual void execute(const Linear& op) = 0;
    virtual void execute(const LinearInputGrad& op) = 0;
    virtual void execute(const LinearWeightGrad& op) = 0;
    virtual void execute(const Activate& op) = 0;
    virtual void execute(const Quantize& op) = 0;
    virtual void execute(const RopeBackward& op) = 0;
    virtual void execute(const Dropout& op) = 0;
    virtual void execute(const Attention& op) = 0;
    virtual void execute(const AttentionBackward& op) = 0;
    virtual void execute(const Classifier& op) = 0;
    virtual void execute(const ShardSummary& op) = 0;
    virtual void execute(const ShardLoss& op) = 0;
    virtual void execute(const Add& op) = 0;
    virtual void execute(const Sum& op) = 0;
    virtual void execute(const RoundGradient& op) = 0;
    virtual void execute(const ClipOrSkip& op) = 0;
    virtual void execute(const AdamW& op) = 0;
    virtual void execute(const Nesterov& op) = 0;
    virtual void execute(const Orthogonalize& op) = 0;
    virtual void execute(const Descend& op) = 0;
    virtual void execute(const Orthonormalize& op) = 0;
    virtual void execute(const Copy& op) = 0;
    virtual void execute(const Gather& op) = 0;
    virtual void execute(const BlockDiagonal& op) = 0;
    virtual void execute(const LoraBackward& op) = 0;
    virtual void execute(const Dequantize& op) = 0;
    virtual void execute(const PreferenceLoss& op) = 0;
    virtual void execute(const StoreKeys& op) = 0;
    virtual void execute(const LoadKeys& op) = 0;
    virtual void execute(const CachedAttention& op) = 0;
    virtual void execute(const NormedLinear& op) = 0;
    virtual void execute(const ChooseTokens& op) = 0;

private:
    struct LateWork {
        int64_t done = 0;
        std::deque<std::function<void()>> pending;
    };

    std::array<LateWork, kCopyStreams> late_work_;
    OpTrace* trace_ = nullptr;
    std::vector<OpCost>* profile_ = nullptr;
    std::vector<double> time_marks_;
};

}  // namespace llmc
