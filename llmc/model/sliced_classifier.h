// The Classifier op for tensor-parallel ranks, each of which has a slice of the vocabulary. Logits never
// travel: two numbers for each row are enough for every rank to finish the softmax.
#pragma once

#include "llmc/comm/communicator.h"
#include "llmc/ops/backend.h"

namespace llmc {

// `op.weight` starts at `first_token`, and `summaries` is (slices * N, 2). What this leaves in `op.d_x` is
// one term of a sum over the slices.
inline void classify_slice(Backend& backend, Communicator& ranks, const Classifier& op, int first_token,
                           const Tensor& summaries) {
    backend.run(Linear{.out = op.logits, .x = op.x, .weight = op.weight});
    backend.run(SliceSummary{.summary = summaries.row_range(ranks.mesh().slice() * op.x.rows, op.x.rows),
                             .logits = op.logits,
                             .targets = op.targets,
                             .first_token = first_token,
                             .vocab = op.vocab});
    ranks.run(Collective::all_gather, Group::tensor, summaries);
    backend.run(SliceLoss{.losses = op.losses,
                          .logits = op.logits,
                          .summaries = summaries,
                          .targets = op.targets,
                          .first_token = first_token,
                          .vocab = op.vocab,
                          .loss_scale = op.loss_scale,
                          .differentiate = static_cast<bool>(op.d_x)});
    if (!op.d_x) return;
    backend.run(LinearBackward{.d_x = op.d_x,
                               .d_weight = op.d_weight,
                               .d_out = op.logits,
                               .x = op.x,
                               .weight = op.weight,
                               .accumulate = op.accumulate});
}

}  // namespace llmc
