// Muon's CUDA ops against the CPU's.
#include <array>

#include "dev/cuda/against_cpu.h"
#include "llmc/parallel/matrix_plan.h"

namespace llmc::test {
namespace {

class MuonOps : public OpsAgainstCpu {};
INSTANTIATE_TEST_SUITE_P(Cuda, MuonOps, gpu_modes(), testing::PrintToStringParamName());

// Sizes and starts that do and do not allow wide loads.
TEST_P(MuonOps, MomentumAndStep) {
    for (const auto& shape : {std::array{4000, 0}, {4000, 1}, {37, 0}}) {
        const int size = shape[0], first = shape[1];
        check(testing::PrintToString(shape), [&](Workbench& b) {
            const Nesterov momentum{b.output(1, first + size).elements(first, size), b.random_floats(1, size),
                                    b.random_floats(1, size), 0.9F, 0.5F};
            Descend step{b.random(1, size), {}, momentum.direction, 0.3F, 0.1F, 0, 1};
            if (b.precision() == DType::bf16) {
                step.master = b.output_floats(1, size);
                b.backend.run(Copy{step.master, step.weights});
            }
            b.backend.run(momentum);
            b.backend.run(step);
            b.compare("momentum", momentum.momentum);
            b.compare("direction", momentum.direction);
            b.compare("weights", step.weights);
            b.compare("master", step.master ? step.master : step.weights);
        });
    }
}

// Count, rows and columns. The first matrix of a batch is zeros, and the others are of very different sizes.
TEST_P(MuonOps, Orthogonalize) {
    for (const auto& shape : {std::array{1, 8, 24}, {3, 13, 5}, {4, 64, 64}, {3, 72, 200}, {3, 384, 128}}) {
        const MatrixBatch batch{0, shape[0], shape[1], shape[2]};
        const auto orthogonalize = [&](Workbench& b) {
            const Tensor matrices =
                b.filled(b.precision(), batch.count * batch.rows, batch.cols, [&](int64_t i) {
                    const int64_t index = i / (batch.rows * batch.cols);
                    return index == 0 && batch.count > 1
                               ? 0
                               : static_cast<float>((b.below(2001) - 1000) * std::pow(1e-2, index));
                });
            b.backend.run(Orthogonalize{matrices, b.output(1, batch.work_size()), batch.count});
            b.compare("matrices", matrices);
        };
        check(testing::PrintToString(shape), orthogonalize, Orthogonalize::kRounds);
    }
}

}  // namespace
}  // namespace llmc::test
