"""Checks a trainer's GaLore against the galore-torch package, which `make venv` leaves out.

pip install galore-torch==1.0
python -m dev.reference.check_galore ./train_gpt2
python -m dev.reference.check_galore ./train_gpt2 --text tinyshakespeare.txt --ranks 32 128

Without --text it compares each tensor's total update over a few steps, and our bases with the SVD's. The
package is given our bases there, since Adam magnifies the difference between two nearly equal ones.

With --text each trains a small Llama on those bytes, from the same weights and on the same batches, and finds
its own bases. PyTorch then scores both models on the last twentieth of the text.
"""

import argparse
import copy
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from dev.reference import llmc_files, write_state
from dev.reference.check_muon import (
    BATCH,
    FP32_LIMIT,
    MODELS,
    SEED,
    SEQ_LEN,
    STEPS,
    Weights,
    judge,
    our_run,
    saved_weights,
    starting_model,
    worst_errors,
)
from dev.reference.data_order import first_epoch
from dev.reference.gpt2 import Config
from dev.reference.llama import Llama, llama_config
from dev.reference.optimizer import add_optimizer_flags, fraction_of_peak
from dev.reference.parameter_table import Model, table_of
from dev.reference.safetensors_model import read_llama

# Every step is clipped, and with so large an epsilon Adam feels it.
SHORT_FLAGS = f"-x {STEPS} -k trapezoid -q 0.1 -c 0.5 --clip 0.25 --eps 1e-3 -l 3e-3"
SHORT_RANK = 12  # below some matrices' shorter side, and above others'
LONG_FLAGS = "-x 1000 -l 5e-3 -u 50 -q 0.1 -c 0.1"
LONG_SHAPE = Config(context=SEQ_LEN, vocab=257, layers=4, heads=4, channels=128)
UPDATE_GAP, SCALE = 200, 0.25  # the trainer's defaults
BASIS_LIMIT = 0.1
LOSS_LIMIT = 0.02


def matrices_of(model: Model) -> Weights:
    return {name: weight for name, weight in table_of(model).items() if "." in name and weight.dim() == 2}


def batches(tokens: Tensor, seed: int) -> Iterator[tuple[Tensor, Tensor]]:
    sequences = tokens.unfold(0, SEQ_LEN + 1, SEQ_LEN)
    order = first_epoch(len(sequences), seed)
    while len(indices := list(itertools.islice(order, BATCH))) == BATCH:
        yield sequences[indices, :-1], sequences[indices, 1:]
    raise SystemExit("the text is too short for so many steps. Name a longer one.")


def train(
    start: Model, tokens: Tensor, flags: str, rank: int, seed: int, bases: Weights | None = None
) -> Model:
    """With `bases`, it skips the SVD, and takes our order of operations, which is torch.optim.AdamW's."""
    # The package imports bitsandbytes, which would look for kernels on the Hub.
    os.environ["HF_HUB_OFFLINE"] = "1"
    from galore_torch import GaLoreAdamW, galore_projector  # noqa: PLC0415

    parser = argparse.ArgumentParser()
    add_optimizer_flags(parser)
    settings = parser.parse_args(flags.split())
    model = copy.deepcopy(start)
    matrices = matrices_of(model)
    others = [weight for name, weight in table_of(model).items() if name not in matrices]
    projection = {"rank": rank, "update_proj_gap": UPDATE_GAP, "scale": SCALE, "proj_type": "std"}
    groups = [
        {"params": list(matrices.values()), "weight_decay": settings.decay, **projection},
        {"params": [weight for weight in others if weight.dim() == 2], "weight_decay": settings.decay},
        {"params": [weight for weight in others if weight.dim() == 1]},
    ]
    optimizer = GaLoreAdamW(
        groups, betas=(settings.beta1, settings.beta2), eps=settings.eps, no_deprecation_warning=True
    )
    for name, basis in (bases or {}).items():
        projector = galore_projector.GaLoreProjector(rank, update_proj_gap=UPDATE_GAP, scale=SCALE)
        projector.get_orthogonal_matrix = lambda _gradient, _rank, type, ours=basis: (
            ours if type == "right" else ours.T
        )
        optimizer.state[matrices[name]]["projector"] = projector
    for step, (inputs, targets) in zip(range(settings.steps), batches(tokens, seed), strict=False):
        optimizer.zero_grad()
        model(inputs, targets).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), settings.clip)
        for group in optimizer.param_groups:
            group["lr"] = settings.rate * fraction_of_peak(step, settings)
            if bases:
                # The package adds epsilon before the bias correction, and decays the weights after the step.
                group["eps"] = settings.eps * (1 - settings.beta2 ** (step + 1)) ** 0.5
                group["weight_decay"] = 0
                for weight in group["params"]:
                    weight.data.mul_(1 - group["lr"] * settings.decay * (weight.dim() == 2))
        optimizer.step()
    return model


def our_command(args: argparse.Namespace, flags: str, rank: int, seed: int) -> list[str]:
    flags += (
        f" --optimizer galore --galore-rank {rank} -b {BATCH} -t {SEQ_LEN} --seed {seed} -m 0 -s 0 --offline"
    )
    return [str(args.trainer.resolve()), *flags.split(), *args.our_flags.split()]


def basis_shortfall(basis: Tensor, gradient: Tensor) -> float:
    """How much less of the gradient's squares its first k vectors hold than the SVD's, for the worst k."""
    wide = gradient.T if gradient.shape[0] >= gradient.shape[1] else gradient
    held = (basis @ wide).square().sum(1).cumsum(0)
    return (1 - held / torch.linalg.svdvals(wide).square().cumsum(0)[: len(basis)]).max().item()


def check_updates(name: str, args: argparse.Namespace) -> list[bool]:
    start = starting_model(name)
    tokens = write_state.synthetic_tokens(STEPS * BATCH * SEQ_LEN + 1, start.config.vocab)
    matrices = matrices_of(start)
    command = our_command(args, f"{SHORT_FLAGS} --precision fp32 -f 0", SHORT_RANK, SEED)
    with our_run(start, tokens, command) as run:
        found = saved_weights(run, start)
        (state_file,) = run.glob(f"state_{STEPS:08}*")
        state = load_file(state_file)
        bases = {row: state[f"basis/{row}@0"].view(-1, min(like.shape)) for row, like in matrices.items()}
    expected = table_of(train(start, tokens, SHORT_FLAGS, SHORT_RANK, SEED, bases))
    errors = worst_errors(found, expected, table_of(start))
    gradients = torch.autograd.grad(start(*next(batches(tokens, SEED))), list(matrices.values()))
    shortfall = max(map(basis_shortfall, bases.values(), gradients))
    return [judge(f"{name}: the bases", shortfall, BASIS_LIMIT)] + [
        judge(f"{name}: {kind}", error, FP32_LIMIT) for kind, error in errors.items()
    ]


@torch.no_grad()
def loss_on(model: Model, tokens: Tensor) -> float:
    sequences = tokens.unfold(0, SEQ_LEN + 1, SEQ_LEN)
    return sum(model(part[:, :-1], part[:, 1:]).item() * len(part) for part in sequences.split(32)) / len(
        sequences
    )


def check_loss(rank: int, seed: int, args: argparse.Namespace) -> bool:
    text = torch.tensor(list(args.text.read_bytes()))
    tokens, held_out = text.tensor_split([len(text) * 19 // 20])
    start = Llama(llama_config(LONG_SHAPE))
    start.initialise(seed)
    with tempfile.TemporaryDirectory() as scratch:
        data, run = Path(scratch, "tokens.bin"), Path(scratch, "run")
        llmc_files.write_tokens(data, tokens)
        model = write_state.write_model(Path(scratch, "start"), start)
        paths = ["-e", str(model), "-i", str(data), "-j", str(data), "-o", str(run)]
        subprocess.run(
            [*our_command(args, LONG_FLAGS, rank, seed), *paths], stdout=subprocess.DEVNULL, check=True
        )
        ours = loss_on(read_llama(max(run.glob("model_*"))), held_out)
    theirs = loss_on(train(start, tokens, LONG_FLAGS, rank, seed), held_out)
    return judge(f"rank {rank}, seed {seed}: {ours:.4f} and {theirs:.4f}", abs(ours / theirs - 1), LOSS_LIMIT)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trainer", type=Path, help="train_gpt2 or train_gpt2cu")
    parser.add_argument("--text", type=Path, help="of at least 540,000 bytes")
    parser.add_argument("--ranks", nargs="+", type=int, default=[32], help="with --text")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3], help="with --text")
    parser.add_argument("--our-flags", default="", help="for the trainer alone: --our-flags='-r 3'")
    args = parser.parse_args()
    if not args.trainer.is_file():
        parser.error(f"{args.trainer} is not a file. Build the trainer with `make`.")

    if args.text:
        print("validation losses, ours and galore-torch's:")
        verdicts = [check_loss(rank, seed, args) for rank in args.ranks for seed in args.seeds]
    else:
        verdicts = [verdict for name in MODELS for verdict in check_updates(name, args)]
    print(f"overall okay: {int(all(verdicts))}")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
