"""The nanochat peer: its 12-layer model, optimizer and schedules, compiled, on our token files. It needs a
GPU, and a checkout of karpathy/nanochat on PYTHONPATH. It has full attention, and prints our step lines.

python -m dev.bench.nanochat_trainer -i train.bin -j val.bin -x 600 --rate-scale 1
"""

import argparse
import math
from pathlib import Path
from typing import Any

import torch
from nanochat.gpt import GPT, GPTConfig

from dev.bench.corpus import VALIDATION_PREDICTIONS
from dev.reference.llmc_files import read_tokens

SEQUENCES, SEQ_LEN = 64, 1024
RATES = {"unembedding_lr": 0.008, "embedding_lr": 0.3, "scalar_lr": 0.5, "matrix_lr": 0.02}
WEIGHT_DECAY = 0.28 * math.sqrt(SEQUENCES * SEQ_LEN / 2**19)  # its defaults are for steps of 2^19 tokens


def read_rows(path: Path) -> torch.Tensor:
    """Each row is a sequence's inputs, and one token more."""
    return torch.tensor(read_tokens(path).astype("int32"), device="cuda").unfold(0, SEQ_LEN + 1, SEQ_LEN)


def loss_on(model: Any, rows: torch.Tensor) -> Any:
    return model(rows[:, :-1].long().contiguous(), rows[:, 1:].long().contiguous())


def follow_schedules(optimizer: Any, step: int, steps: int) -> None:
    cooled = max(0.0, (step / steps - 0.35) / 0.65)
    for group in optimizer.param_groups:
        group["lr"] = group["initial_lr"] * min((step + 1) / 40, 1 - 0.95 * cooled)
        if group["kind"] == "muon":
            group["momentum"] = 0.85 + 0.12 * step / 400 if step < 400 else 0.97 - 0.07 * cooled
            group["weight_decay"] = WEIGHT_DECAY * (1 + math.cos(math.pi * step / steps)) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-i", dest="train", type=Path, required=True)
    parser.add_argument("-j", dest="val", type=Path, required=True)
    parser.add_argument("-x", dest="steps", type=int, required=True)
    parser.add_argument("--rate-scale", type=float, required=True, help="on its default learning rates")
    args = parser.parse_args()
    train, val = read_rows(args.train), read_rows(args.val)[: VALIDATION_PREDICTIONS // SEQ_LEN]
    if len(train) < args.steps * SEQUENCES:
        parser.error(f"{args.train} has tokens for only {len(train) // SEQUENCES} steps")

    torch.manual_seed(0)
    with torch.device("meta"):
        model = GPT(GPTConfig(sequence_len=SEQ_LEN, vocab_size=50257, n_layer=12, window_pattern="L"))
    model.to_empty(device="cuda").init_weights()
    optimizer = model.setup_optimizer(**{name: rate * args.rate_scale for name, rate in RATES.items()})
    compiled = torch.compile(model, dynamic=False)
    for step, chosen in enumerate(torch.randperm(len(train), device="cuda").split(SEQUENCES)[: args.steps]):
        loss = loss_on(compiled, train[chosen])
        loss.backward()
        follow_schedules(optimizer, step, args.steps)
        optimizer.step()
        model.zero_grad()
        print(f"step {step + 1} | loss {loss.item():.4f}", flush=True)
    # With gradients on, the compiled graph serves here too.
    losses = [loss_on(compiled, rows).item() for rows in val.split(SEQUENCES)]
    print(f"val loss {sum(losses) / len(losses):.6f}")


if __name__ == "__main__":
    main()
