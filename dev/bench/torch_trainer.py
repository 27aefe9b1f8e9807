"""The PyTorch peer, with llm.c's flags and output lines.

On a GPU it is PyTorch at its best: torch.compile, BF16 autocast, cuDNN attention, fused AdamW and a padded
vocabulary. On the CPU it is FP32.
"""

import argparse
import glob
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from dev.reference.data_order import first_epoch
from dev.reference.gpt2 import Gpt2, config_of
from dev.reference.llmc_files import read_tokens

ATTENTION_ORDER = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-e", dest="model", default="d12")
    parser.add_argument("-i", dest="train", required=True, help="token files, as a glob")
    parser.add_argument("-j", dest="val", required=True)
    parser.add_argument("-b", dest="batch", type=int, default=4)
    parser.add_argument("-t", dest="seq_len", type=int, default=1024)
    parser.add_argument("-d", dest="step_tokens", type=int, default=0)
    parser.add_argument("-x", dest="steps", type=int, required=True)
    parser.add_argument("-l", dest="rate", type=float, default=3e-4)
    parser.add_argument("-u", dest="warmup", type=int, default=0)
    parser.add_argument("-q", dest="final_fraction", type=float, default=1.0)
    parser.add_argument("-c", dest="decay", type=float, default=0.0)
    parser.add_argument("-v", dest="val_every", type=int, default=0, help="0: never")
    parser.add_argument("-m", dest="val_batches", type=int, default=20)
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--as-ours", action="store_true", help="our initial weights and order of data")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--compile", type=int, choices=[0, 1], default=1)
    return parser.parse_args()


class Sequences:
    """Token files as rows of seq_len + 1 ids. A row's last id is the next one's first."""

    def __init__(self, pattern: str, args: argparse.Namespace) -> None:
        paths = sorted(glob.glob(pattern))
        if not paths:
            raise SystemExit(f"no file matches {pattern}")
        tokens = np.concatenate([read_tokens(Path(path)) for path in paths])
        self.tokens = len(tokens)
        if args.as_ours:
            tokens = np.append(tokens, tokens[0])  # our trainers read a ring
        self.rows = np.lib.stride_tricks.sliding_window_view(tokens, args.seq_len + 1)[:: args.seq_len]
        self.batch: int = args.batch
        self.device: str = args.device

    def batches(self, order: Iterable[int]) -> Iterator[tuple[Tensor, Tensor]]:
        indices = iter(order)
        while chosen := list(itertools.islice(indices, self.batch)):
            rows = torch.from_numpy(self.rows[chosen].astype(np.int64))
            if self.device == "cuda":
                rows = rows.pin_memory().to("cuda", non_blocking=True)
            yield rows[:, :-1].contiguous(), rows[:, 1:].contiguous()

    def shuffled(self, seed: int) -> Iterator[int]:
        generator = np.random.default_rng(seed)
        while True:
            yield from generator.permutation(len(self.rows)).tolist()


def learning_rate(step: int, args: argparse.Namespace) -> float:
    if step < args.warmup:
        return float(args.rate * (step + 1) / args.warmup)
    cosine = (1 + math.cos(math.pi * (step - args.warmup) / (args.steps - args.warmup))) / 2
    return float(args.rate * (args.final_fraction + (1 - args.final_fraction) * cosine))


@torch.no_grad()
def validate(model: Gpt2, data: Sequences, batches: int) -> None:
    """It runs the model uncompiled, which saves compiling a second graph."""
    rows = min(len(data.rows), batches * data.batch)
    with torch.autocast(data.device, torch.bfloat16, enabled=data.device == "cuda"):
        total = sum(
            model(inputs, targets).item() * len(inputs) for inputs, targets in data.batches(range(rows))
        )
    print(f"val loss {total / rows:.6f}", flush=True)


def train(args: argparse.Namespace) -> None:
    model = Gpt2(config_of(args.model), args.device, mask_padding=False)
    model.initialise(args.seed, "cpu" if args.as_ours else args.device)
    loss_of: Callable[[Tensor, Tensor], Tensor] = torch.compile(model) if args.compile else model
    groups = [
        {"params": [p for p in model.parameters() if p.dim() == 2], "weight_decay": args.decay},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)
    train_data, val_data = Sequences(args.train, args), Sequences(args.val, args)
    order = (
        first_epoch(train_data.tokens // args.seq_len, args.seed)
        if args.as_ours
        else train_data.shuffled(args.seed)
    )
    batches = train_data.batches(order)
    micro_batches = max(1, args.step_tokens // (args.batch * args.seq_len))

    if args.as_ours and args.steps * micro_batches * args.batch * args.seq_len > train_data.tokens:
        raise SystemExit("--as-ours covers one epoch. Give more data, or fewer steps.")

    for step in range(args.steps):
        if args.val_every and step % args.val_every == 0:
            validate(model, val_data, args.val_batches)
        mean_loss = torch.zeros((), device=args.device)
        for inputs, targets in itertools.islice(batches, micro_batches):
            with torch.autocast(args.device, torch.bfloat16, enabled=args.device == "cuda"):
                loss = loss_of(inputs, targets) / micro_batches
            loss.backward()
            mean_loss += loss.detach()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(step, args)
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step + 1:4}/{args.steps} | loss {mean_loss.item():.6f}", flush=True)
    if args.val_every:
        validate(model, val_data, args.val_batches)


if __name__ == "__main__":
    with sdpa_kernel(ATTENTION_ORDER, set_priority=True):
        train(parse_arguments())
