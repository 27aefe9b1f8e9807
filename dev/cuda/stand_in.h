// A kernel that stands in for NCCL's on a machine with one GPU.
#pragma once

namespace llmc {

// Returns at once. For that long, no large block of another stream fits on `count` multiprocessors.
void hold_multiprocessors(int count, double seconds);

}  // namespace llmc
