// Parity with PyTorch: the logits, the loss, every gradient and ten optimizer steps on one batch.
// It builds test_gpt2, and with LLMC_CUDA test_gpt2cu. The checks and their limits are in llmc/cli/parity.h.
#include "llmc/cli/program.h"

#ifdef LLMC_CUDA
#include "llmc/cuda/open.h"
constexpr auto open_backend = llmc::open_cuda_backend;
#else
#include "llmc/cpu/open.h"
constexpr auto open_backend = llmc::open_cpu_backend;
#endif

int main(int argc, char** argv) {
    llmc::Program program{.open_backend = open_backend};
#ifdef LLMC_DEFAULT_FP32
    program.backend_defaults.precision = llmc::DType::f32;
#endif
    return llmc::run_parity_test(program, argc, argv);
}
