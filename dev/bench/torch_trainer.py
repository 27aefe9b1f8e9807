"""The PyTorch peer, with our trainers' flags and output lines.

On a GPU it is PyTorch at its best: torch.compile, BF16 autocast, cuDNN attention, fused AdamW, Muon on
batches of matrices and a padded vocabulary. On the CPU it is FP32.
"""

import argparse
import glob
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from dev.reference.data_order import first_epoch
from dev.reference.gpt2 import Gpt2, config_of
from dev.reference.llama import Llama, llama_config, llama_shape
from dev.reference.llmc_files import read_tokens
from dev.reference.optimizer import Optimizer, add_optimizer_flags
from dev.reference.parameter_table import Model

SIZES = ("layers", "channels", "heads", "context", "vocab")
VALIDATION_BATCH = 8  # uncompiled, a large batch holds several copies of its logits in FP32
ATTENTION_ORDER = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-e", dest="model", default="d12", help="a new model, such as d12 or llama:d12")
    for size in SIZES:
        parser.add_argument(f"--{size}", type=int)
    llama = parser.add_argument_group("only for a Llama")
    llama.add_argument("--kv-heads", type=int)
    llama.add_argument("--mlp-width", type=int)
    llama.add_argument("--qk-norm", action="store_true")
    llama.add_argument("--untied", action="store_true")
    parser.add_argument("-i", dest="train", required=True, help="token files, as a glob")
    parser.add_argument("-j", dest="val", required=True)
    parser.add_argument("-b", dest="batch", type=int, default=4)
    parser.add_argument("-t", dest="seq_len", type=int, default=1024)
    parser.add_argument("-d", dest="step_tokens", type=int, default=0)
    add_optimizer_flags(parser)
    parser.add_argument("-v", dest="val_every", type=int, default=0, help="0: never")
    parser.add_argument("-m", dest="val_batches", type=int, default=20)
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--as-ours", action="store_true", help="our initial weights, order of data and loss")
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
        self.device: str = args.device

    def batches(self, order: Iterable[int], size: int) -> Iterator[tuple[Tensor, Tensor]]:
        indices = iter(order)
        while chosen := list(itertools.islice(indices, size)):
            rows = torch.from_numpy(self.rows[chosen].astype(np.int64))
            if self.device == "cuda":
                rows = rows.pin_memory().to("cuda", non_blocking=True)
            yield rows[:, :-1].contiguous(), rows[:, 1:].contiguous()

    def shuffled(self, seed: int) -> Iterator[int]:
        generator = np.random.default_rng(seed)
        while True:
            yield from generator.permutation(len(self.rows)).tolist()


def new_model(args: argparse.Namespace) -> Model:
    is_llama = args.model.startswith("llama:")
    sizes = {size: getattr(args, size) for size in SIZES if getattr(args, size)}
    if args.channels and args.channels % 64 == 0:
        sizes.setdefault("heads", args.channels // 64)
    shape = replace(llama_shape(args.model) if is_llama else config_of(args.model), **sizes)
    drawn_on = "cpu" if args.as_ours else args.device
    if is_llama:
        config = llama_config(shape, args.kv_heads, args.mlp_width)
        llama = Llama(replace(config, qk_norm=args.qk_norm, tied=not args.untied), args.device, args.as_ours)
        llama.initialise(args.seed, drawn_on)
        return llama
    if args.kv_heads or args.mlp_width or args.qk_norm or args.untied:
        raise SystemExit(f"-e {args.model} is a GPT-2. Leave out the flags that --help lists for a Llama.")
    gpt2 = Gpt2(shape, args.device, mask_padding=args.as_ours)
    gpt2.initialise(args.seed, drawn_on)
    return gpt2


@torch.no_grad()
def validate(model: Model, data: Sequences, sequences: int) -> None:
    """It runs the model uncompiled, which saves compiling a second graph."""
    rows = min(len(data.rows), sequences)
    with torch.autocast(data.device, torch.bfloat16, enabled=data.device == "cuda"):
        total = sum(
            model(inputs, targets).item() * len(inputs)
            for inputs, targets in data.batches(range(rows), VALIDATION_BATCH)
        )
    print(f"val loss {total / rows:.6f}", flush=True)


def train(args: argparse.Namespace) -> None:
    model = new_model(args)
    loss_of: Callable[[Tensor, Tensor], Tensor] = torch.compile(model) if args.compile else model
    optimizer = Optimizer(model, args, muon_dtype=torch.bfloat16 if args.device == "cuda" else torch.float32)
    train_data, val_data = Sequences(args.train, args), Sequences(args.val, args)
    order = (
        first_epoch(train_data.tokens // args.seq_len, args.seed)
        if args.as_ours
        else train_data.shuffled(args.seed)
    )
    batches = train_data.batches(order, args.batch)
    micro_batches = max(1, args.step_tokens // (args.batch * args.seq_len))

    if args.as_ours and args.steps * micro_batches * args.batch * args.seq_len > train_data.tokens:
        raise SystemExit("--as-ours covers one epoch. Give more data, or fewer steps.")

    for step in range(args.steps):
        if args.val_every and step % args.val_every == 0:
            validate(model, val_data, args.val_batches * args.batch)
        mean_loss = torch.zeros((), device=args.device)
        for inputs, targets in itertools.islice(batches, micro_batches):
            with torch.autocast(args.device, torch.bfloat16, enabled=args.device == "cuda"):
                loss = loss_of(inputs, targets) / micro_batches
            loss.backward()
            mean_loss += loss.detach()
        optimizer.update(step)
        print(f"step {step + 1:4}/{args.steps} | loss {mean_loss.item():.6f}", flush=True)
    if args.val_every:
        validate(model, val_data, args.val_batches * args.batch)


if __name__ == "__main__":
    with sdpa_kernel(ATTENTION_ORDER, set_priority=True):
        train(parse_arguments())
