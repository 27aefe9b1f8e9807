// Times the shipped kernels on random data, at the clock that the card sustains.
//   time_ops step [CHANNELS HEADS BATCH LAYERS]   a GPT-2's training steps, and then one of them op by op
//   time_ops attention [CHANNELS HEADS BATCH]     its attention alone
//   time_ops step|attention 1b|3b|8b [BATCH SEQ_LEN LAYERS MICRO_BATCHES WINDOW]   the same for a Llama of
//   that size
// The word "fp8" asks for that precision, and "portable" leaves out the kernels for one GPU generation.
// "ranks" takes the kernels of a run on several ranks, and "held" compares a step with one in which a
// stand-in for NCCL holds 16 multiprocessors.
#include <array>
#include <chrono>
#include <cstdio>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "dev/cuda/stand_in.h"
#include "llmc/core/console.h"
#include "llmc/cuda/open.h"
#include "llmc/model/families/families.h"
#include "llmc/model/initial_weights.h"
#include "llmc/ops/profile_table.h"
#include "llmc/train/learner.h"

namespace llmc {
namespace {

struct Job {
    ModelSpec spec;  // its context is the sequence length
    int sequences;
    int micro_batches = 1;
};

// A burst runs at a clock that the card cannot keep, so the first second does not count.
double sustained_seconds(Backend& backend, const std::function<void()>& work) {
    const auto run_for = [&](double least) {
        const auto start = std::chrono::steady_clock::now();
        const auto elapsed = [&] {
            return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
        };
        int calls = 0;
        while (elapsed() < least) {
            for (const int end = calls + 1 + calls / 4; calls < end; ++calls) work();
            backend.synchronize();
        }
        return elapsed() / calls;
    };
    run_for(1);
    return run_for(1.5);
}

// Drawing billions of values would take longer than the measurement, so a million of them repeat.
void fill_normal(std::span<float> values, float deviation) {
    static const std::vector<float> drawn = [] {
        std::vector<float> normal(1'000'003);
        TorchNormal(1).fill(normal, 1);
        return normal;
    }();
    static size_t calls = 0;
    const size_t first = 7919 * calls++;
#pragma omp parallel for
    for (size_t i = 0; i < values.size(); ++i) values[i] = deviation * drawn[(first + i) % 1'000'003];
}

TokenBatch random_batch(const Job& job) {
    TokenBatch batch(job.sequences, job.spec.context);
    uint64_t drawn = 0;
    for (auto* ids : {&batch.inputs, &batch.targets}) {
        for (int32_t& id : *ids) id = static_cast<int32_t>(random_bits(1, drawn++) % job.spec.vocab);
    }
    return batch;
}

ActivationPlan plan_for(const DeviceInfo& device, const ModelSpec& spec, int64_t rows) {
    return {spec, device.precision, rows, Recompute::nothing, {}, 1, spec.context, device.fp8};
}

void load_random_weights(Learner& learner, const ModelSpec& spec) {
    learner.load_weights([&](const ParameterRow& row, std::span<float> values) {
        if (row.decays()) return fill_normal(values, initial_deviation(spec, row, InitScheme::normal));
        std::ranges::fill(values, row.init == Init::ones ? 1.0F : 0.0F);
    });
}

void time_step(Backend& backend, const Job& job) {
    const std::vector batches(job.micro_batches, random_batch(job));
    const int64_t rows = batches.front().rows();
    Learner learner(backend, job.spec, plan_for(backend.device(), job.spec, rows), {});
    load_random_weights(learner, job.spec);
    int64_t steps = 0;
    const auto step = [&] { learner.step(batches, {steps++, 1e-5F}); };
    const double seconds = sustained_seconds(backend, step);
    print_to(stdout, profile_table(backend.profile(step), backend.device()));
    say("{:.3f} ms for a step, {:.0f} tokens/s", 1e3 * seconds,
        static_cast<double>(job.micro_batches * rows) / seconds);
}

// NCCL has work from the first finished gradients to the end of the backward pass.
struct StandInHooks final : BucketHooks {
    StandInHooks(Backend& backend, int multiprocessors)
        : backend(backend), multiprocessors(multiprocessors) {}

    void gradients_ready(int /*bucket*/) override {
        if (stand_in) return;
        backend.synchronize();
        stand_in.emplace(multiprocessors);
    }
    void finish_pass() {
        backend.synchronize();
        stand_in.reset();
    }
    void begin_pass(bool /*is_training*/) override {}
    void await_weights(int /*bucket*/) override {}
    void prefetch_weights(int /*bucket*/) override {}
    void prepare_gradients(int /*bucket*/) override {}
    void serve_other_replicas() override {}

    Backend& backend;
    int multiprocessors;
    std::optional<StandIn> stand_in;
};

// The step without the stand-in has the same two waits on the host.
void time_held_step(Backend& backend, const Job& job) {
    const TokenBatch batch = random_batch(job);
    Learner learner(backend, job.spec, plan_for(backend.device(), job.spec, job.spec.context), {});
    load_random_weights(learner, job.spec);
    // The update needs some loss and norm.
    learner.compute_gradients(std::vector{random_batch({job.spec, 1})});
    const OwnedTensor loss_scale = backend.allocate(DType::f32, 1, 1);
    backend.upload(loss_scale, std::array{1 / static_cast<float>(batch.rows())}.data());
    StandInHooks hooks(backend, 0);
    Transformer model(backend, learner.weights(), plan_for(backend.device(), job.spec, batch.rows()), nullptr,
                      &hooks);
    const auto step = [&] {
        model.load(batch);
        model.forward();
        model.backward({learner.gradients(), loss_scale, false});
        hooks.finish_pass();
        learner.update({0, 1e-5F});
    };
    const double free = sustained_seconds(backend, step);
    hooks.multiprocessors = 16;
    const double held = sustained_seconds(backend, step);
    say("{:.3f} ms for a step, and {:.3f} while {} of the {} multiprocessors are held: {:.1f}% longer",
        1e3 * free, 1e3 * held, hooks.multiprocessors, backend.device().gpu.multiprocessors,
        100 * (held / free - 1));
}

void time_attention(Backend& backend, const Job& job) {
    const AttentionSpec& spec = job.spec.attention();
    const int seq_len = job.spec.context;
    const int64_t rows = int64_t{job.sequences} * seq_len, channels = spec.query_width();
    const DType precision = backend.device().precision;
    backend.reserve_scratch(ActivationPlan(job.spec, precision, rows, Recompute::nothing).scratch_bytes());
    std::vector<OwnedTensor> owned;
    const auto random = [&](DType dtype, int64_t height, int64_t width) -> Tensor {
        const Tensor tensor = owned.emplace_back(backend.allocate(dtype, height, width));
        std::vector<float> values(std::min<int64_t>(tensor.size(), 4'000'040));
        fill_normal(values, 1);
        upload_floats(backend, tensor.elements(0, std::ssize(values)), values);
        for (int64_t done = std::ssize(values); done < tensor.size(); done *= 2) {
            const int64_t count = std::min(done, tensor.size() - done);
            backend.run(Copy{tensor.elements(done, count), tensor.elements(0, count)});
        }
        return tensor;
    };
    DeviceBatch batch(backend, rows, job.spec);
    batch.load({job.sequences, seq_len});
    const Attention forward{.out = random(precision, rows, channels),
                            .log_sum_exp = random(DType::f32, rows, spec.heads),
                            .qkv = random(precision, rows, spec.qkv_width()),
                            .seq_len = seq_len,
                            .heads = spec.heads,
                            .first_keys = batch.first_keys(spec.window)};
    const AttentionBackward backward{
        .d_qkv = random(precision, rows, 3 * channels),
        .d_qkv_bias = spec.qkv_bias ? random(DType::f32, 1, 3 * channels) : Tensor{},
        .d_out = random(precision, rows, channels),
        .out = forward.out,
        .log_sum_exp = forward.log_sum_exp,
        .qkv = forward.qkv,
        .seq_len = seq_len,
        .heads = spec.heads,
        .first_keys = batch.first_keys(spec.window)};
    say("forward: {:.3f} ms", 1e3 * sustained_seconds(backend, [&] { backend.run(forward); }));
    say("forward and backward: {:.3f} ms", 1e3 * sustained_seconds(backend, [&] {
                                               backend.run(forward);
                                               backend.run(backward);
                                           }));
}

Job job_of(const std::vector<std::string>& words) {
    const auto number = [&](size_t place, int fallback) {
        return place < words.size() ? std::stoi(words[place]) : fallback;
    };
    // Layers, channels, heads and the MLP's width of Llama 3.2 and 3.1.
    const std::map<std::string, std::array<int, 4>> llamas = {
        {"1b", {16, 2048, 32, 8192}}, {"3b", {28, 3072, 24, 8192}}, {"8b", {32, 4096, 32, 14336}}};
    if (words.size() < 2 || !llamas.contains(words[1])) {
        return {spec_of(padded_and_checked({.context = 1024,
                                            .vocab = 50257,
                                            .layers = number(4, 12),
                                            .heads = number(2, 12),
                                            .channels = number(1, 768)},
                                           "time_ops")),
                number(3, 64)};
    }
    const auto [layers, channels, heads, hidden] = llamas.at(words[1]);
    const ModelShape shape{
        .context = number(3, 2048),
        .vocab = 128256,
        .layers = number(4, layers),
        .heads = heads,
        .channels = channels,
        .biases = Biases::none,
        .tied = words[1] != "8b",
        .llama = LlamaShape{.kv_heads = 8, .head_size = channels / heads, .hidden = hidden}};
    ModelSpec spec = spec_of(padded_and_checked(shape, "time_ops"));
    for (LayerSpec& layer : spec.layers) layer.attention.window = number(6, 0);
    return {spec, number(2, 16), number(5, 1)};
}

void time_ops(std::vector<std::string> words) {
    if (words.empty() || (words[0] != "step" && words[0] != "attention")) {
        refuse(
            "usage: time_ops step|attention [CHANNELS HEADS BATCH LAYERS | 1b|3b|8b BATCH SEQ_LEN LAYERS "
            "MICRO_BATCHES WINDOW] [fp8] [portable] [ranks] [held]");
    }
    BackendOptions options{.portable_kernels = std::erase(words, "portable") > 0,
                           .beside_collectives = std::erase(words, "ranks") > 0};
    if (std::erase(words, "fp8") > 0) options.precision = DType::e4m3;
    const bool is_held = std::erase(words, "held") > 0;
    if (is_held && (words[0] != "step" || options.precision)) refuse("held is for steps in BF16");
    (is_held              ? time_held_step
     : words[0] == "step" ? time_step
                          : time_attention)(*open_cuda_backend(options), job_of(words));
}

}  // namespace
}  // namespace llmc

int main(int argc, char** argv) {
    try {
        llmc::time_ops({argv + 1, argv + argc});
        return 0;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "time_ops: %s\n", error.what());
        return 1;
    }
}
