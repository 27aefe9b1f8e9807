"""The time to a validation loss: `--recipe fast` against llm.c, our AdamW GPT-2 and the recipe in PyTorch.

python -m dev.bench.race build/code --llmc PATH/train_gpt2cu --fast-tokens 2.5e6 16.5e6
python -m dev.bench.race build/prose --trainers fast adamw --fast-tokens 0.8e6 13.7e6

The data is from dev.bench.corpus. A peer runs its steps, or one epoch if that is shorter. A schedule
depends on its length, so the recipe runs once for each budget, and its quickest run that reaches a peer's
loss is set against that peer.

Seconds are wall-clock time over the training steps, by the arrival of their lines.
The first two steps count at the pace of the rest, which leaves out every trainer's compiling and warming up.
"""

import argparse
import itertools
import re
import struct
import sys
from dataclasses import dataclass
from pathlib import Path

from dev.bench.compare import ENDLESS, WARM_UP_STEPS
from dev.bench.corpus import VALIDATION_PREDICTIONS
from dev.bench.processes import ROOT, TORCH_TRAINER, Trainer, TrainerError

TRAINERS = ("fast", "pytorch", "adamw", "llm.c")
GOALS = {"llm.c": 12, "pytorch": 1.5}  # how many times sooner the recipe is meant to reach their loss


@dataclass(frozen=True)
class Finish:
    name: str
    steps: int
    seconds: float
    loss: float


def recipe_flags(layers: int) -> str:
    """The recipe that PyTorch runs. Our trainers take the same flags."""
    return (
        f"-e llama:d{layers} --heads {layers // 2} --qk-norm --untied --init zero -k trapezoid -q 0 "
        "--optimizer muon --muon-lr 0.02 --muon-momentum 0.9 --embedding-lr 0.2 -l 0.004"
    )


def tokens_in(shard: Path) -> int:
    with shard.open("rb") as file:
        return struct.unpack("<3i", file.read(12))[2]


def commands_for(trainer: str, args: argparse.Namespace) -> dict[str, list[str]]:
    """By the names of the runs."""
    step_tokens = args.batch * args.seq_len
    epoch = (tokens_in(args.train) - 1) // step_tokens
    common = ["-i", str(args.train), "-j", str(args.val), "-t", str(args.seq_len), "-v", ENDLESS]
    batches = f"-b {args.batch} -m {args.val_tokens // step_tokens}"
    ours = [str(args.program), *common, "-s", "0", "--offline"]
    if trainer == "fast":
        recipe = [*ours, *f"--recipe fast --layers {args.layers} --val-tokens {args.val_tokens}".split()]
        budgets = itertools.product(args.fast_tokens, args.fast_flags or [""])
        variants = [f"--tokens {tokens:.0f} {flags}".strip() for tokens, flags in budgets]
        return {f"fast {variant}": [*recipe, *variant.split()] for variant in variants}
    if trainer == "pytorch":
        flags = f"{recipe_flags(args.layers)} {batches} -x {min(args.pytorch_steps, epoch)}"
        return {trainer: [*TORCH_TRAINER, *common, *flags.split(), "--device", args.device]}
    steps = min(args.gpt2_steps, epoch)
    flags = f"-e d{args.layers} {batches} -x {steps} -l 6e-4 -u {steps // 10} -q 0 -c 0.1"
    if trainer == "adamw":
        return {trainer: [*ours, *flags.split()]}
    return {trainer: [str(args.llmc.resolve()), *common, *f"{flags} -s 0 -r 0 -ge 2".split()]}


def run(name: str, command: list[str], timeout: float) -> Finish:
    arrivals: list[float] = []
    loss = None
    with Trainer(command, Path.cwd(), timeout) as trainer:
        for arrival, line in trainer.lines():
            if re.match(r"step +\d+", line):
                arrivals.append(arrival)
                loss = None
            elif line.startswith("val loss"):
                loss = float(line.split()[2])
    if loss is None or len(arrivals) <= WARM_UP_STEPS:
        raise TrainerError(f"{trainer.command} must take over {WARM_UP_STEPS} steps and then validate.")
    timed = arrivals[WARM_UP_STEPS - 1 :]
    return Finish(name, len(arrivals), len(arrivals) * (timed[-1] - timed[0]) / (len(timed) - 1), loss)


def verdict(peer: Finish, fast: list[Finish]) -> str:
    target = f"{peer.name}'s {peer.loss:.4f} in {peer.seconds:.1f} s"
    reached = [finish for finish in fast if finish.loss <= peer.loss]
    if not reached:
        return f"{target}: not reached. Give --fast-tokens a larger budget."
    best = min(reached, key=lambda finish: finish.seconds)
    goal = f" (the goal is {GOALS[peer.name]})" if peer.name in GOALS else ""
    return f"{target}: reached {peer.seconds / best.seconds:.2f} times as soon{goal}, by {best.name}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("prefix", help="of PREFIX_train.bin and PREFIX_val.bin")
    parser.add_argument("--trainers", nargs="+", choices=TRAINERS, default=TRAINERS, help="in this order")
    parser.add_argument("--llmc", type=Path, help="llm.c's train_gpt2cu, at its best if built with cuDNN")
    parser.add_argument("--ours", type=Path, default=ROOT, help="the folder with our trainers")
    parser.add_argument("--fast-tokens", nargs="+", type=float, default=[80 * 65536, 300 * 65536])
    parser.add_argument("--fast-flags", action="append", help="each is a variant: --fast-flags='-b 32'")
    parser.add_argument("--gpt2-steps", type=int, default=1000, help="a tenth of them are warm-up")
    parser.add_argument("--pytorch-steps", type=int, default=300)
    parser.add_argument("--layers", type=int, choices=[6, 12], default=12)
    parser.add_argument("-b", dest="batch", type=int, default=64, help="the peers' sequences in a step")
    parser.add_argument("-t", dest="seq_len", type=int, default=1024)
    parser.add_argument("--val-tokens", type=int, default=VALIDATION_PREDICTIONS)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--timeout", type=float, default=300, help="the most seconds that a run may take")
    args = parser.parse_args()

    args.train, args.val = (Path(f"{args.prefix}_{part}.bin") for part in ("train", "val"))
    args.program = args.ours.resolve() / ("train_gpt2cu" if args.device == "cuda" else "train_gpt2")
    if "llm.c" in args.trainers and not args.llmc:
        parser.error("name llm.c's trainer with --llmc, or leave it out of --trainers")
    programs = {"fast": args.program, "adamw": args.program, "llm.c": args.llmc}
    for path in (args.train, args.val, *(programs[name] for name in args.trainers if name in programs)):
        if not path.is_file():
            parser.error(f"{path} is not a file")
    if args.val_tokens % (args.batch * args.seq_len) != 0 or not 0 < args.val_tokens < tokens_in(args.val):
        parser.error(f"--val-tokens must be a multiple of -b times -t, and below {tokens_in(args.val)}")
    return args


def main() -> int:
    """A run that fails is reported, and the others go on."""
    args = parse_arguments()
    peers: list[Finish] = []
    fast: list[Finish] = []
    status = 0
    print(f"{'steps':>6}{'seconds':>9}{'val loss':>10}  run", flush=True)
    for trainer in args.trainers:
        for name, command in commands_for(trainer, args).items():
            try:
                finish = run(name, command, args.timeout)
            except TrainerError as error:
                print(error, flush=True)
                status = 1
                continue
            print(f"{finish.steps:6}{finish.seconds:9.2f}{finish.loss:10.4f}  {name}", flush=True)
            (fast if trainer == "fast" else peers).append(finish)
    if fast:
        print("", *(verdict(peer, fast) for peer in peers), sep="\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
