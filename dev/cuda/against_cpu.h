// Runs one piece of work on the CPU and on the GPU with the same inputs, and compares what comes out.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "dev/cuda/racecheck.h"
#include "llmc/core/environment.h"
#include "llmc/core/error.h"
#include "llmc/core/format.h"
#include "llmc/core/fp8.h"
#include "llmc/cpu/open.h"
#include "llmc/cuda/open.h"
#include "llmc/model/rope_table.h"
#include "llmc/ops/transfer.h"

namespace llmc::test {

// Makes tensors on one backend. Every workbench gives the same values in the same order, all exact in BF16.
class Workbench {
public:
    struct Result {
        std::string name;
        std::vector<float> values;
    };

    explicit Workbench(Backend& on) : backend(on) {}

    Tensor filled(DType dtype, int64_t rows, int64_t cols, const std::function<float(int64_t)>& value_at) {
        std::vector<float> values(rows * cols);
        for (int64_t i = 0; i < rows * cols; ++i) values[i] = bf16_to_float(float_to_bf16(value_at(i)));
        const Tensor tensor = owned_.emplace_back(backend.allocate(dtype, rows, cols));
        upload_floats(backend, tensor, values);
        return tensor;
    }

    Tensor random(int64_t rows, int64_t cols, float deviation = 1, float mean = 0) {
        return filled(precision(), rows, cols, [&](int64_t) { return mean + deviation * noise(); });
    }
    Tensor random_floats(int64_t rows, int64_t cols, float deviation = 1, float mean = 0) {
        return filled(DType::f32, rows, cols, [&](int64_t) { return mean + deviation * noise(); });
    }

    // Gates, and results in proportion to them, as a gated activation's are.
    std::pair<Tensor, Tensor> gates_and_results(int64_t rows, int64_t cols, float deviation) {
        const Tensor gates = random(rows, cols, deviation);
        const std::vector<float> values = download_floats(backend, gates);
        return {gates, filled(precision(), rows, cols, [&](int64_t i) { return values[i] * noise(); })};
    }

    // Outputs start as NaN, so that an element which no thread writes shows.
    Tensor output(int64_t rows, int64_t cols) { return filled(precision(), rows, cols, poison); }
    Tensor output_floats(int64_t rows, int64_t cols) { return filled(DType::f32, rows, cols, poison); }
    Tensor gradient(int64_t rows, int64_t cols, bool accumulate) {
        return accumulate ? random_floats(rows, cols) : output_floats(rows, cols);
    }

    // Both layouts, full of NaN.
    Fp8Matrix fp8_output(DType dtype, int64_t rows, int64_t cols, float factor) {
        const auto layout = [&](int64_t down, int64_t across) -> Tensor {
            backend.upload(owned_.emplace_back(backend.allocate(dtype, down, across)),
                           std::vector<uint8_t>(rows * cols, 0x7f).data());
            return owned_.back();
        };
        const Tensor scale = output_floats(1, kFp8ScaleFloats);
        const Fp8Scale start{.inverse = 1 / factor, .factor = factor};
        backend.upload(scale, &start);
        return {layout(rows, cols), layout(cols, rows), scale};
    }

    Tensor scalar(float value) {
        return filled(DType::f32, 1, 1, [=](int64_t) { return value; });
    }

    Tensor step(const UpdateStep& values) {
        const Tensor tensor = output_floats(1, kUpdateStepFloats);
        backend.upload(tensor, &values);
        return tensor;
    }

    // With master weights where the precision has them.
    UpdateRange parameters(int64_t size, float weight_decay) {
        UpdateRange range{.weights = random(1, size),
                          .gradients = random_floats(1, size),
                          .m = random_floats(1, size),
                          .v = random_floats(1, size, 0.2F, 1),
                          .weight_decay = weight_decay};
        if (precision() == DType::bf16) {
            range.master = output_floats(1, size);
            backend.run(Copy{range.master, range.weights});
        }
        return range;
    }

    // `shape` is sequences, their length, heads, key-value heads and head size.
    Rope rope(const std::array<int, 5>& shape, bool normed) {
        const auto [sequences, seq_len, heads, kv_heads, size] = shape;
        const auto weight = [&, cols = size] { return normed ? random(1, cols, 0.3F, 1) : Tensor{}; };
        const Tensor table = output_floats(seq_len + 1, size);
        upload_rope_table(backend, {.head_size = size, .rope = RopeSpec{.theta = 30}}, table);
        return {table,
                weight(),
                weight(),
                normed ? output(int64_t{sequences} * seq_len, int64_t{heads + kv_heads} * size) : Tensor{},
                seq_len,
                heads,
                kv_heads,
                0.5F};
    }

    Tensor ids(const std::vector<int32_t>& values) {
        const Tensor tensor = owned_.emplace_back(backend.allocate(DType::i32, 1, std::ssize(values)));
        backend.upload(tensor, values.data());
        return tensor;
    }
    int below(int bound) { return static_cast<int>(generator_() % bound); }

    void compare(const std::string& name, const Tensor& tensor) {
        if (tensor) results.push_back({name, download_floats(backend, tensor)});
    }

    void compare(const std::string& name, const Fp8Matrix& matrix) {
        for (const Tensor& layout : {matrix.values, matrix.transposed}) {
            if (!layout) continue;
            std::vector<uint8_t> codes(layout.size());
            backend.download(codes.data(), layout);
            results.push_back({name});
            for (const uint8_t code : codes)
                results.back().values.push_back(fp8_format(layout.dtype).decode(code));
        }
    }

    DType precision() const { return backend.device().precision; }

    Backend& backend;
    std::vector<Result> results;

private:
    static float poison(int64_t /*index*/) { return NAN; }
    float noise() { return std::uniform_real_distribution<float>(-1, 1)(generator_) * std::sqrt(3.0F); }

    std::minstd_rand generator_{7};
    std::vector<OwnedTensor> owned_;
};

constexpr UpdateStep kSomeStep{.learning_rate = 0.2F,
                               .m_correction = 0.19F,
                               .v_correction = 0.0975F,
                               .rounding_key = 123,
                               .gradient_scale = 0.5F};

struct GpuMode {
    const char* name;
    BackendOptions options;
    double tolerance;  // of the error's norm over the result's; BF16 rounds to 2^-9 at each stage
};

inline void PrintTo(const GpuMode& mode, std::ostream* out) { *out << mode.name; }

inline auto gpu_modes() {
    return testing::Values(
        GpuMode{"bf16", {.precision = DType::bf16}, 1e-2},
        GpuMode{"bf16_portable", {.precision = DType::bf16, .portable_kernels = true}, 1e-2},
        GpuMode{"fp32", {.precision = DType::f32, .tf32 = false}, 2e-5});
}

inline auto fp8_modes() {
    return testing::Values(
        GpuMode{"fp8", {.precision = DType::e4m3}, 1e-2},
        GpuMode{"fp8_portable", {.precision = DType::e4m3, .portable_kernels = true}, 1e-2});
}

class AgainstCpu : public testing::TestWithParam<GpuMode> {
protected:
    void SetUp() override {
        try {
            gpu_ = open_cuda_backend(GetParam().options);
        } catch (const Error& error) {
            if (error.exit_status() != kExitBadInput || environment("LLMC_REQUIRE_GPU") == "1") throw;
            GTEST_SKIP() << error.what();
        }
    }

    // The GPU runs `work` twice, and must give the same bits both times. Work that chains many ops, each of
    // which rounds, says how many times one op's error it may gather.
    void check(const std::string& description, const std::function<void(Workbench&)>& work,
               double stages = 1) {
        SCOPED_TRACE(description);
        Workbench reference(*cpu_), first(*gpu_), second(*gpu_);
        const bool runs_twice = !is_under_racecheck();
        work(reference);
        work(first);
        if (runs_twice) work(second);
        ASSERT_FALSE(reference.results.empty());
        for (size_t i = 0; i < reference.results.size(); ++i) {
            SCOPED_TRACE(reference.results[i].name);
            const std::vector<float>& actual = first.results[i].values;
            expect_close(actual, reference.results[i].values, stages * GetParam().tolerance);
            if (!runs_twice) continue;
            EXPECT_EQ(
                std::memcmp(actual.data(), second.results[i].values.data(), actual.size() * sizeof(float)), 0)
                << "two runs differ";
        }
    }

    std::unique_ptr<Backend> cpu_ =
        open_cpu_backend(GetParam().options.wants_fp8() ? GetParam().options : BackendOptions{});
    std::unique_ptr<Backend> gpu_;

private:
    // The norm catches a small error everywhere, and the maximum a large error in one place.
    static void expect_close(const std::vector<float>& actual, const std::vector<float>& expected,
                             double tolerance) {
        double error_squares = 0, squares = 0, worst_error = 0, greatest = 0;
        for (size_t i = 0; i < expected.size(); ++i) {
            const double value = expected[i], error = actual[i] - value;
            error_squares += error * error;
            squares += value * value;
            worst_error = std::max(worst_error, std::abs(error));
            greatest = std::max(greatest, std::abs(value));
        }
        EXPECT_LE(std::sqrt(error_squares), tolerance * std::sqrt(squares));
        EXPECT_LE(worst_error, 3 * tolerance * greatest);
    }
};

// For ops on their own, with no model to reserve their working memory.
class OpsAgainstCpu : public AgainstCpu {
protected:
    void SetUp() override {
        AgainstCpu::SetUp();
        if (gpu_) gpu_->reserve_scratch(128 * kMiB);
    }
};

}  // namespace llmc::test
