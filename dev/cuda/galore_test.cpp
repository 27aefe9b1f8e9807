// GaLore on the GPU: its one op against the CPU's, and its update against plain loops.
#include <array>

#include "dev/cuda/against_cpu.h"
#include "dev/test/galore_support.h"

namespace llmc::test {
namespace galore_test {

class GaloreOps : public OpsAgainstCpu {};
INSTANTIATE_TEST_SUITE_P(Cuda, GaloreOps, gpu_modes(), testing::PrintToStringParamName());

// The rows' lengths are 1e-24, 1 and 1e24 in turn, so FP32 cannot hold all their squares.
TEST_P(GaloreOps, Orthonormalize) {
    for (const auto& shape : {std::array{1, 1}, {1, 7}, {5, 13}, {32, 512}, {40, 1301}}) {
        check(testing::PrintToString(shape), [&](Workbench& b) {
            const Tensor basis = b.filled(DType::f32, shape[0], shape[1], [&](int64_t i) {
                return static_cast<float>((b.below(2000) - 999.5) * std::pow(1e24, i / shape[1] % 3 - 1));
            });
            b.backend.run(Orthonormalize{basis, 5});
            b.compare("basis", basis);
        });
    }
}

// Rows 0 and 3 are zero, and row 4 repeats row 1.
TEST_P(GaloreOps, OrthonormalizeReplacesTheSameRows) {
    constexpr int kLength = 600;
    check("", [&](Workbench& b) {
        const Tensor basis = b.random_floats(6, kLength);
        b.backend.zero(basis.row_range(0, 1));
        b.backend.zero(basis.row_range(3, 1));
        b.backend.run(Copy{basis.row_range(4, 1), basis.row_range(1, 1)});
        b.backend.run(Orthonormalize{basis, 5});
        b.compare("basis", basis);
    });
}

// BF16 rounds the direction, and its backend's FP32 GEMMs are TF32.
TEST_P(GaloreOps, TheUpdateIsAdamOnTheProjection) {
    for (const int rank : {1, 5, 8, 100})
        GaloreRig(*gpu_, rank)
            .expect_adam_on_the_projection(gpu_->device().precision == DType::bf16 ? 1e-2 : 1e-4);
}

TEST_P(GaloreOps, TheBasisHasTheSingularVectorsInOrder) {
    for (const int rank : {6, 100}) GaloreRig(*gpu_, rank).expect_singular_vectors_in_order();
}

TEST_P(GaloreOps, SkippedStepsChangeNothing) { GaloreRig(*gpu_, 4).expect_skipped_steps_to_change_nothing(); }

}  // namespace galore_test
}  // namespace llmc::test
