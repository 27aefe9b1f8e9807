// A kernel that stands in for NCCL's on a machine with one GPU.
#pragma once

namespace llmc {

// While it exists, no large block of another stream fits on `count` multiprocessors, a multiple of four.
// It gives up after 10 s.
class StandIn {
public:
    explicit StandIn(int count);
    StandIn(const StandIn&) = delete;
    StandIn& operator=(const StandIn&) = delete;
    ~StandIn();
};

}  // namespace llmc
