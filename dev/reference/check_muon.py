"""Checks a trainer's Muon against PyTorch: each tensor's total update over a few steps from a saved model.

python -m dev.reference.check_muon ./train_gpt2
python -m dev.reference.check_muon ./train_gpt2cu --precisions fp32 bf16

A tensor's error is the length of the difference over the length of PyTorch's FP32 update. Newton-Schulz
steps magnify rounding errors, so the limit in BF16 is a multiple of PyTorch's own worst error in BF16.
"""

import argparse
import contextlib
import copy
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from dev.reference import llmc_files, muon, write_state
from dev.reference.data_order import first_epoch
from dev.reference.gpt2 import Gpt2
from dev.reference.optimizer import Optimizer, add_optimizer_flags
from dev.reference.parameter_table import Model, table_of
from dev.reference.safetensors_model import read_llama
from dev.reference.small_llamas import SMALL_LLAMAS, lively_llama

STEPS, BATCH, SEQ_LEN, SEED = 5, 8, 64, 7
# No two rates are alike, and every step is clipped. With so large an epsilon Adam feels the clipping, and
# does not blow up the rounding errors of a gradient that should be zero, as that of GPT-2's key bias is.
FLAGS = (
    f"-x {STEPS} -k trapezoid -q 0.1 -c 0.5 --clip 0.25 --eps 1e-3 -l 3e-3 --embedding-lr 1e-2 "
    "--optimizer muon --muon-lr 5e-3 --muon-momentum 0.8"
).split()
MODELS = ("small", "llama-small", "qwen3-small")
FP32_LIMIT = 1e-3
BF16_ALLOWANCE = 2
ORACLE_LIMIT = 2e-2  # between our PyTorch Muon and torch.optim.Muon, both in BF16

Weights = dict[str, Tensor]


@torch.no_grad()
def starting_model(name: str) -> Model:
    """BF16 holds its weights exactly, so that every precision starts from the same ones."""
    model = write_state.small_model() if name == "small" else lively_llama(SMALL_LLAMAS[name])
    for weight in model.parameters():
        weight.copy_(weight.bfloat16())
    return model


def trained_by_pytorch(start: Model, tokens: Tensor, dtype: torch.dtype) -> Weights:
    parser = argparse.ArgumentParser()
    add_optimizer_flags(parser)
    master = copy.deepcopy(start)
    optimizer = Optimizer(master, parser.parse_args(FLAGS), muon_dtype=dtype)
    sequences = tokens.unfold(0, SEQ_LEN + 1, SEQ_LEN)
    order = first_epoch(len(sequences), SEED)
    for step in range(STEPS):
        batch = sequences[list(itertools.islice(order, BATCH))]
        working = copy.deepcopy(master).to(dtype)
        logits = working.logits(batch[:, :-1]).float()
        loss = functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        gradients = torch.autograd.grad(loss, list(working.parameters()))
        for weight, gradient in zip(master.parameters(), gradients, strict=True):
            weight.grad = gradient.float()
        optimizer.update(step)
    return table_of(master)


def saved_weights(run: Path, start: Model) -> Weights:
    """In FP32. A BF16 model file would round much of the update away, so then they are the master weights."""
    (state_file,) = run.glob(f"state_{STEPS:08}*")
    state = load_file(state_file)
    if any(name.startswith("master/") for name in state):
        return {name: state[f"master/{name}@0"].view_as(like) for name, like in table_of(start).items()}
    (model_file,) = run.glob(f"model_{STEPS:08}.*")
    if not isinstance(start, Gpt2):
        return table_of(read_llama(model_file))
    model = Gpt2(start.config)
    llmc_files.read_weights(model_file, model)
    return table_of(model)


@contextlib.contextmanager
def our_run(start: Model, tokens: Tensor, command: list[str]) -> Iterator[Path]:
    """The folder of a finished run."""
    with tempfile.TemporaryDirectory() as scratch:
        data, run = Path(scratch, "tokens.bin"), Path(scratch, "run")
        llmc_files.write_tokens(data, tokens)
        model = write_state.write_model(Path(scratch, "start"), start)
        command = [*command, "-e", str(model), "-i", str(data), "-j", str(data), "-o", str(run)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
        if done.returncode != 0:
            raise SystemExit(f"{' '.join(command)} ended with status {done.returncode}:\n{done.stderr}")
        yield run


@torch.no_grad()
def worst_errors(found: Weights, expected: Weights, start: Weights) -> dict[str, float]:
    """For each kind of tensor, over its layers."""
    errors: dict[str, list[Tensor]] = {}
    for name, wanted in expected.items():
        error = (found[name] - wanted).norm() / (wanted - start[name]).norm()
        errors.setdefault(name.partition(".")[0], []).append(error)
    return {kind: torch.stack(layers).max().item() for kind, layers in errors.items()}


def judge(what: str, error: float, limit: float) -> bool:
    okay = error <= limit  # false for NaN
    print(f"{what:40} error {error:.1e}  limit {limit:.1e}  {'ok' if okay else 'WRONG'}")
    return okay


def check_model(name: str, args: argparse.Namespace) -> list[bool]:
    start = starting_model(name)
    tokens = write_state.synthetic_tokens(STEPS * BATCH * SEQ_LEN + 1, start.config.vocab)
    expected = trained_by_pytorch(start, tokens, torch.float32)
    verdicts = []
    for precision in args.precisions:
        flags = f"--precision {precision} -f 0 -b {BATCH} -t {SEQ_LEN} --seed {SEED} -m 0 -s 0 --offline"
        command = [str(args.trainer.resolve()), *FLAGS, *flags.split(), *args.our_flags.split()]
        with our_run(start, tokens, command) as run:
            errors = worst_errors(saved_weights(run, start), expected, table_of(start))
        limit = FP32_LIMIT
        if precision == "bf16":
            own = worst_errors(trained_by_pytorch(start, tokens, torch.bfloat16), expected, table_of(start))
            limit = BF16_ALLOWANCE * max(own.values())
        verdicts += [judge(f"{name}, {precision}: {kind}", error, limit) for kind, error in errors.items()]
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trainer", type=Path, help="train_gpt2 or train_gpt2cu")
    parser.add_argument("--precisions", nargs="+", choices=["fp32", "bf16"], default=["fp32"])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS, help="small is a GPT-2")
    parser.add_argument("--our-flags", default="", help="for the trainer alone: --our-flags='-r 3'")
    args = parser.parse_args()
    if not args.trainer.is_file():
        parser.error(f"{args.trainer} is not a file. Build the trainer with `make`.")

    verdicts = [judge("our PyTorch Muon and torch.optim.Muon", muon.distance_from_pytorch(), ORACLE_LIMIT)]
    for name in args.models:
        verdicts += check_model(name, args)
    print(f"overall okay: {int(all(verdicts))}")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
