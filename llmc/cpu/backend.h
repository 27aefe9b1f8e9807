// The CPU backend: FP32, and the reference against which every GPU kernel is checked. Only --precision bf16
// rounds anything. An op has finished when its call returns. The Makefile compiles this file once; other code
// includes open.h.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>

#include "llmc/cpu/adamw.h"
#include "llmc/cpu/attention.h"
#include "llmc/cpu/cached_attention.h"
#include "llmc/cpu/choose_tokens.h"
#include "llmc/cpu/classifier.h"
#include "llmc/cpu/copy.h"
#include "llmc/cpu/dropout.h"
#include "llmc/cpu/embed.h"
#include "llmc/cpu/fp8.h"
#include "llmc/cpu/gelu.h"
#include "llmc/cpu/linear.h"
#include "llmc/cpu/lora.h"
#include "llmc/cpu/machine.h"
#include "llmc/cpu/muon.h"
#include "llmc/cpu/norm.h"
#include "llmc/cpu/open.h"
#include "llmc/cpu/orthonormalize.h"
#include "llmc/cpu/preference.h"
#include "llmc/cpu/rope.h"
#include "llmc/cpu/sharded_softmax.h"
#include "llmc/cpu/simd.h"
#include "llmc/cpu/sum.h"

namespace llmc {

class CpuBackend final : public Backend {
public:
    explicit CpuBackend(const BackendOptions& options)
        : device_{.name = cpu::processor_name() + " (" + cpu::kInstructions.name + ")",
                  .fp8 = options.wants_fp8(),
                  .mixed_bf16 = options.precision == DType::bf16,
                  .has_fast_mixed_bf16 = cpu::kHasBf16},
          operands_(device_.mixed_bf16 ? cpu::Operands::bf16 : cpu::Operands::fp32) {
        if (device_.fp8)
            device_.notice = "the CPU only imitates FP8's rounding, which is slower than leaving it out.";
        if (device_.mixed_bf16 && !cpu::kHasBf16)
            device_.notice = "without AVX512-BF16, the weights are held in BF16 but multiplied in FP32.";
    }

    const DeviceInfo& device() const override { return device_; }
    int64_t free_bytes() const override { return cpu::available_memory(); }

    OwnedTensor allocate(DType dtype, int64_t rows, int64_t cols) override {
        const std::shared_ptr<void> memory = cpu::allocate_aligned(rows * cols * size_of(dtype));
        const Tensor tensor{memory.get(), dtype, rows, cols};
        cpu::zero(tensor);
        return {tensor, memory};
    }
    // Ops here need only a little working memory for each thread, and get it themselves.
    void reserve_scratch(int64_t /*bytes*/) override {}

    void zero(const Tensor& tensor) override { cpu::zero(tensor); }
    void upload(const Tensor& tensor, const void* source) override {
        if (tensor.size() > 0) std::memcpy(tensor.data, source, tensor.bytes());
    }
    void download(void* destination, const Tensor& tensor) override {
        if (tensor.size() > 0) std::memcpy(destination, tensor.data, tensor.bytes());
    }
    void synchronize() override {}

protected:
    void execute(const Embed& op) override { cpu::embed(op); }
    void execute(const EmbedBackward& op) override { cpu::embed_backward(op); }
    void execute(const Norm& op) override {
        cpu::norm(op);
        cpu::quantize(op.out_fp8, op.out);
    }
    void execute(const NormBackward& op) override {
        cpu::norm_backward(op);
        cpu::quantize(op.d_x_fp8, op.d_x);
    }
    void execute(const Linear& op) override { cpu::linear(op, operands_); }
    void execute(const LinearInputGrad& op) override { cpu::linear_input_grad(op, operands_); }
    void execute(const LinearWeightGrad& op) override { cpu::linear_weight_grad(op, operands_); }
    void execute(const Activate& op) override { cpu::activate(op); }
    void execute(const Quantize& op) override { cpu::quantize(op); }
    void execute(const RopeBackward& op) override {
        cpu::rope_backward(op);
        cpu::quantize(op.d_projected_fp8, op.d_projected);
    }
    void execute(const Dropout& op) override { cpu::dropout(op); }
    void execute(const Attention& op) override {
        cpu::attention(op);
        cpu::quantize(op.out_fp8, op.out);
    }
    void execute(const AttentionBackward& op) override {
        cpu::attention_backward(op);
        cpu::quantize(op.d_qkv_fp8, op.d_qkv);
    }
    void execute(const Classifier& op) override { cpu::classifier(op, operands_); }
    void execute(const ShardSummary& op) override { cpu::shard_summary(op); }
    void execute(const ShardLoss& op) override { cpu::shard_loss(op); }
    void execute(const Add& op) override { cpu::add(op); }
    void execute(const Sum& op) override { cpu::sum(op); }
    void execute(const RoundGradient& op) override { cpu::round_gradient(op); }
    void execute(const ClipOrSkip& op) override { cpu::clip_or_skip(op); }
    void execute(const AdamW& op) override {
        cpu::adamw(op);
        cpu::quantize_weights(op.ranges);
    }
    void execute(const Nesterov& op) override { cpu::nesterov(op); }
    void execute(const Orthogonalize& op) override { cpu::orthogonalize(op); }
    void execute(const Descend& op) override {
        cpu::descend(op);
        cpu::quantize_weights(op.ranges);
    }
    void execute(const Orthonormalize& op) override { cpu::orthonormalize(op); }
    void execute(const Copy& op) override { cpu::copy(op); }
    void execute(const Gather& op) override { cpu::gather(op); }
    void execute(const BlockDiagonal& op) override { cpu::block_diagonal(op); }
    void execute(const LoraBackward& op) override { cpu::lora_backward(op, operands_); }
    void execute(const Dequantize& op) override { cpu::dequantize(op); }
    void execute(const PreferenceLoss& op) override { cpu::preference_loss(op); }
    void execute(const StoreKeys& op) override { cpu::store_keys(op); }
    void execute(const LoadKeys& op) override { cpu::load_keys(op); }
    void execute(const CachedAttention& op) override { cpu::cached_attention(op); }
    void execute(const NormedLinear& op) override {
        cpu::norm(op.norm);
        cpu::linear(op.linear, operands_);
    }
    void execute(const ChooseTokens& op) override { cpu::choose_tokens(op); }

private:
    DeviceInfo device_;
    cpu::Operands operands_;
};

// NOLINTNEXTLINE(misc-definitions-in-headers): this header is one translation unit
std::unique_ptr<Backend> open_cpu_backend(const BackendOptions& options) {
    cpu::share_processor(options.local_ranks);
    return std::make_unique<CpuBackend>(options);
}

}  // namespace llmc
