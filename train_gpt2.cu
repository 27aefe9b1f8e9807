// The GPU trainer: BF16 on tensor cores, with FP32 gradients and master weights.
//
// It is the program that train_gpt2.cpp outlines, with each op running as a kernel from llmc/cuda/.
// This file is host code, so that editing a kernel does not compile it again.
#include "embedded_text.h"
#include "llmc/cli/program.h"
#include "llmc/cuda/open.h"
#include "llmc/train/gpu_monitor.h"

int main(int argc, char** argv) {
    const llmc::Program program{.name = "train_gpt2cu",
                                .uses_gpu = true,
                                .open_backend = llmc::open_cuda_backend,
                                .open_communicator = llmc::open_nccl_communicator,
#ifdef LLMC_DEFAULT_FP32
                                .backend_defaults = {.precision = llmc::DType::f32},
#endif
                                .find_driver_function = llmc::find_driver_function,
                                .version = llmc::build_version(),
                                .embedded_text = llmc::embedded_text()};
    return llmc::run_program(program, argc, argv);
}
