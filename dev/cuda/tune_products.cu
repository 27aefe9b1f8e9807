// Times cuBLASLt's suggestions for each product of some models, and prints rows for
// llmc/cuda/tuned_products.h. Usage: tune_products CHANNELS TOKENS_IN_A_MICRO_BATCH [CHANNELS TOKENS]...
#include <cstdio>
#include <set>
#include <string>
#include <vector>

#include "llmc/core/random.h"
#include "llmc/cuda/blas.cuh"
#include "llmc/cuda/packs.cuh"
#include "llmc/model/activation_plan.h"

namespace llmc::cuda {
namespace {

constexpr double kLeastGain = 0.02;  // smaller differences do not repeat
constexpr int kRounds = 3;

// Zeros would draw less power than real values, and so run faster.
template <class T>
__global__ void fill_kernel(Tensor tensor) {
    const int64_t at = flat_thread();
    if (at < tensor.rows * tensor.cols) elements<T>(tensor)[at] = random_unit(1, at) + random_unit(2, at) - 1;
}

std::vector<ProductShape> shapes_of(int channels, int64_t rows) {
    const ModelConfig config{
        .vocab = 50257, .padded_vocab = pad_vocab(50257), .layers = 1, .heads = 1, .channels = channels};
    const int64_t c = channels,
                  chunk = ActivationPlan(config, DType::bf16, rows, Recompute::nothing).classifier_rows();
    std::vector<ProductShape> shapes;
    const auto add_backward = [&](int64_t count, int64_t inputs, int64_t outputs) {
        shapes.push_back({count, inputs, outputs});
        for (const bool accumulate : {false, true})
            shapes.push_back({outputs, inputs, count, true, false, false, accumulate});
    };
    for (const auto& [inputs, outputs] : {std::pair{c, 3 * c}, {c, c}, {c, 4 * c}, {4 * c, c}}) {
        shapes.push_back({rows, outputs, inputs, false, true, true, outputs == c});
        add_backward(rows, inputs, outputs);
    }
    add_backward(chunk, c, config.padded_vocab);
    return shapes;
}

class Tuner {
public:
    void tune(const ProductShape& shape) {
        memory_.clear();
        const Tensor out = random(shape.transpose_a ? DType::f32 : DType::bf16, shape.rows, shape.cols);
        const Product product{.out = out,
                              .a = shape.transpose_a ? random(DType::bf16, shape.depth, shape.rows)
                                                     : random(DType::bf16, shape.rows, shape.depth),
                              .b = shape.transpose_b ? random(DType::bf16, shape.cols, shape.depth)
                                                     : random(DType::bf16, shape.depth, shape.cols),
                              .transpose_a = shape.transpose_a,
                              .transpose_b = shape.transpose_b,
                              .bias = shape.has_bias ? random(DType::bf16, 1, shape.cols) : Tensor{},
                              .addend = !shape.has_addend   ? Tensor{}
                                        : shape.transpose_a ? out
                                                            : random(DType::bf16, shape.rows, shape.cols)};
        const double flops = 2.0 * shape.rows * shape.cols * shape.depth;
        const int repeats = std::clamp(static_cast<int>(1e12 / flops), 2, 30);

        // The candidates take turns, so that all meet the same clocks.
        const std::vector<Algorithm> candidates = blas_.candidates(product);
        std::vector<double> seconds(candidates.size());
        for (int round = 0; round < kRounds; ++round) {
            for (size_t rank = 0; rank < candidates.size(); ++rank)
                seconds[rank] += time(product, candidates[rank], repeats) / kRounds;
        }
        const size_t best = std::ranges::min_element(seconds) - seconds.begin();
        const auto word = [](bool value) { return value ? "true" : "false"; };
        std::printf("%s{{%ld, %ld, %ld, %s, %s, %s, %s}, %zu},  // %.0f to %.0f TFLOP/s\n",
                    seconds[best] < (1 - kLeastGain) * seconds[0] ? "" : "// ", shape.rows, shape.cols,
                    shape.depth, word(shape.transpose_a), word(shape.transpose_b), word(shape.has_bias),
                    word(shape.has_addend), best, flops / seconds[0] / 1e12, flops / seconds[best] / 1e12);
    }

private:
    Tensor random(DType dtype, int64_t rows, int64_t cols) {
        const Tensor tensor{memory_.emplace_back(device_memory(rows * cols * size_of(dtype))).get(), dtype,
                            rows, cols};
        launch({stream_.get()}, dtype == DType::bf16 ? fill_kernel<bf16> : fill_kernel<float>,
               flat_grid(tensor.size()), tensor);
        return tensor;
    }

    double time(const Product& product, const Algorithm& algorithm, int repeats) {
        blas_.multiply(stream_.get(), product, algorithm);
        check_cuda(cudaEventRecord(start_.get(), stream_.get()), "record an event");
        for (int i = 0; i < repeats; ++i) blas_.multiply(stream_.get(), product, algorithm);
        check_cuda(cudaEventRecord(end_.get(), stream_.get()), "record an event");
        check_cuda(cudaEventSynchronize(end_.get()), "finish its work");
        float milliseconds = 0;
        check_cuda(cudaEventElapsedTime(&milliseconds, start_.get(), end_.get()), "read its clock");
        return milliseconds / 1e3 / repeats;
    }

    Blas blas_{false, false};
    Handle<cudaStream_t> stream_ = make_stream();
    Handle<cudaEvent_t> start_ = make_event(cudaEventDefault);
    Handle<cudaEvent_t> end_ = make_event(cudaEventDefault);
    std::vector<std::shared_ptr<void>> memory_;
};

}  // namespace
}  // namespace llmc::cuda

int main(int argc, char** argv) {
    using namespace llmc::cuda;
    try {
        if (argc < 3 || argc % 2 == 0) llmc::refuse("give pairs of channels and tokens, such as 768 65536");
        std::set<ProductShape> shapes;
        for (int i = 1; i < argc; i += 2) {
            for (const ProductShape& shape : shapes_of(std::stoi(argv[i]), std::stoi(argv[i + 1])))
                shapes.insert(shape);
        }
        std::printf("// kTunedVersion = %zu\n", cublasLtGetVersion());
        Tuner tuner;
        for (const ProductShape& shape : shapes) tuner.tune(shape);
        return 0;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "tune_products: %s\n", error.what());
        return 1;
    }
}
