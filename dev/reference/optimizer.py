"""What our trainers do with a step's gradients, in PyTorch and from the same flags."""

import argparse
import math

import torch

from dev.reference.muon import Muon
from dev.reference.parameter_table import Model, table_of


def add_optimizer_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-x", dest="steps", type=int, required=True)
    parser.add_argument("-l", dest="rate", type=float, default=3e-4)
    parser.add_argument("-u", dest="warmup", type=int, default=0)
    parser.add_argument("-q", dest="final_fraction", type=float, default=1.0)
    parser.add_argument("-k", dest="schedule", choices=["cosine", "trapezoid"], default="cosine")
    parser.add_argument("-c", dest="decay", type=float, default=0.0)
    parser.add_argument("--beta1", type=float, default=0.9)
    parser.add_argument("--beta2", type=float, default=0.95)
    parser.add_argument("--eps", type=float, default=1e-8)
    parser.add_argument("--clip", type=float, default=1.0, help="0: no limit")
    parser.add_argument("--optimizer", choices=["adamw", "muon"], default="adamw")
    parser.add_argument("--muon-lr", type=float, default=0.02)
    parser.add_argument("--muon-momentum", type=float, default=0.95)
    parser.add_argument("--embedding-lr", type=float, help="default: -l")


def fraction_of_peak(step: int, flags: argparse.Namespace) -> float:
    if step < flags.warmup:
        return (step + 1) / flags.warmup
    if flags.schedule == "trapezoid":
        height = min(1, (flags.steps - step) / (flags.steps - flags.steps // 2))
    else:
        height = (1 + math.cos(math.pi * (step - flags.warmup) / (flags.steps - flags.warmup))) / 2
    return flags.final_fraction + (1 - flags.final_fraction) * height


class Optimizer:
    def __init__(self, model: Model, flags: argparse.Namespace, muon_dtype: torch.dtype) -> None:
        self.flags = flags
        self.parameters = list(model.parameters())
        embeddings, muon_matrices, other_matrices, vectors = [], [], [], []
        for name, parameter in table_of(model).items():
            if name in ("wte", "wpe"):
                embeddings.append(parameter)
            elif parameter.dim() == 1:
                vectors.append(parameter)
            elif flags.optimizer == "muon" and name != "head":
                muon_matrices.append(parameter)
            else:
                other_matrices.append(parameter)
        embedding_rate = flags.rate if flags.embedding_lr is None else flags.embedding_lr
        groups = [
            {"params": embeddings, "peak": embedding_rate, "weight_decay": flags.decay},
            {"params": other_matrices, "peak": flags.rate, "weight_decay": flags.decay},
            {"params": vectors, "peak": flags.rate, "weight_decay": 0.0},
        ]
        self.adam = torch.optim.AdamW(groups, betas=(flags.beta1, flags.beta2), eps=flags.eps, fused=True)
        self.muon = Muon(muon_matrices, flags.muon_momentum, flags.decay, muon_dtype)

    def update(self, step: int) -> None:
        """It uses the gradients up. `step` counts from 0."""
        if self.flags.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.flags.clip)
        fraction = fraction_of_peak(step, self.flags)
        for group in self.adam.param_groups:
            group["lr"] = fraction * group["peak"]
        self.adam.step()
        self.muon.step(fraction * self.flags.muon_lr)
        for parameter in self.parameters:
            parameter.grad = None
