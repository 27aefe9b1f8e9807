// Which activations the forward pass keeps for the backward pass, and where.
#pragma once

#include <cstdint>

namespace llmc {

// What backward computes again instead of keeping. Each level includes those before it; `gelu` stands for
// any activation.
enum class Recompute { nothing, gelu, norms, blocks };

struct ActivationPolicy {
    // A level alone is the usual policy.
    ActivationPolicy(Recompute level) : recompute(level) {}

    Recompute recompute;
    // These three refine `blocks`. The first keeps attention's output, its log-sum-exp and the residual
    // stream after it, so that neither attention nor its output projection runs again.
    bool keeps_attention = false;
    int recomputed_layers = INT32_MAX;  // a rank's first so many; its others are at the level of `norms`
    int mlp_chunk = 0;                  // the MLP takes this many rows at a time; 0 is all
    bool offloads = false;              // the blocks' inputs wait in host memory
    bool samples_softmax = false;       // there is room for the candidates' rows of the head
};

}  // namespace llmc
