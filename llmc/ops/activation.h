// The MLP's activation functions.
#pragma once

#include "llmc/core/numbers.h"

namespace llmc {

enum class Activation {
    none,
    gelu,    // the tanh form
    swiglu,  // gate * sigmoid(gate) * up
    geglu,   // gelu(gate) * up
};

// A gated activation takes rows of twice the width that it writes: the gate, then up. Backward needs only the
// gate g and the result h = g s(g) up, which the next layer keeps anyway. So up is never stored:
//   d_up = d_h g s(g)        d_gate = d_h h (1 / g + s'(g) / s(g))
// Floating-point errors are relative, so h / g is as exact as up would be.
LLMC_HOST_DEVICE constexpr bool is_gated(Activation activation) {
    return activation == Activation::swiglu || activation == Activation::geglu;
}

// Both passes add this to a gate, which may be 0. No BF16 value cancels it.
constexpr float kGateOffset = 0x1.000002p-40F;

}  // namespace llmc
