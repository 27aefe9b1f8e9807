"""Muon in PyTorch. Unlike torch.optim.Muon it works in any precision, and on batches of matrices."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

NEWTON_SCHULZ_STEPS = 5
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315
LEAST_NORM = 1e-7


def orthogonalised(matrices: Tensor) -> Tensor:
    """Brings the singular values of each matrix in a batch near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=LEAST_NORM)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC), x, beta=LINEAR)
    return x.mT if tall else x


class Muon:
    """`dtype` is that of the Newton-Schulz steps. The momentum is FP32."""

    def __init__(self, matrices: Iterable[Tensor], momentum: float, decay: float, dtype: torch.dtype) -> None:
        self.momentum, self.decay, self.dtype = momentum, decay, dtype
        self.batches: dict[torch.Size, list[Tensor]] = {}
        for matrix in matrices:
            self.batches.setdefault(matrix.shape, []).append(matrix)
        self.averages = {
            shape: batch[0].new_zeros(len(batch), *shape) for shape, batch in self.batches.items()
        }

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for (rows, cols), batch in self.batches.items():
            gradients = torch.stack([torch.as_tensor(matrix.grad) for matrix in batch])
            average = self.averages[batch[0].shape].lerp_(gradients, 1 - self.momentum)
            directions = orthogonalised(gradients.lerp_(average, self.momentum).to(self.dtype))
            if self.decay:
                torch._foreach_mul_(batch, 1 - rate * self.decay)
            # With the weights' type and layout, the whole batch is added by one kernel.
            steps = directions.to(torch.float32, memory_format=torch.contiguous_format).unbind()
            torch._foreach_add_(batch, steps, alpha=-rate * math.sqrt(max(1, rows / cols)))


def distance_from_pytorch() -> float:
    """The largest relative difference from torch.optim.Muon, which works in BF16, in a few steps' update."""
    generator = torch.Generator().manual_seed(0)
    starts = [torch.randn(shape, generator=generator) for shape in [(48, 48), (96, 32), (96, 32), (24, 80)]]
    ours, theirs = ([start.clone() for start in starts] for _ in range(2))
    our_muon = Muon(ours, momentum=0.9, decay=0.1, dtype=torch.bfloat16)
    their_muon = torch.optim.Muon(theirs, lr=0.02, momentum=0.9, weight_decay=0.1)
    for _ in range(4):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn(a.shape, generator=generator)
            b.grad = a.grad.clone()
        our_muon.step(0.02)
        their_muon.step()
    return max(
        ((a - b).norm() / (b - start).norm()).item() for a, b, start in zip(ours, theirs, starts, strict=True)
    )
