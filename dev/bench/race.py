"""The time to a validation loss: `--recipe fast` against nanochat, on one GPU.

PYTHONPATH=PATH/nanochat python -m dev.bench.race build/code --tokens 40e6

The data is from dev.bench.corpus. nanochat runs once for each scale of its learning rates, and its lowest
loss is the goal. A schedule depends on its length, so the recipe runs once for each budget, and its quickest
run that reaches the goal counts.

Seconds are wall-clock time over the training steps, by the arrival of their lines.
The first two steps count at the pace of the rest, which leaves out every trainer's compiling and warming up.
"""

import argparse
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from dev.bench.compare import WARM_UP_STEPS
from dev.bench.corpus import VALIDATION_PREDICTIONS
from dev.bench.processes import NANOCHAT_TRAINER, ROOT, Trainer, TrainerError


@dataclass(frozen=True)
class Finish:
    name: str
    steps: int
    seconds: float
    loss: float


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


def verdict(peer: Finish, ours: list[Finish]) -> str:
    goal = f"{peer.loss:.4f} in {peer.seconds:.1f} s, by {peer.name}"
    reached = [finish for finish in ours if finish.loss <= peer.loss]
    if not reached:
        return f"{goal}: not reached. Give --tokens a larger budget."
    best = min(reached, key=lambda finish: finish.seconds)
    return f"{goal}: reached {peer.seconds / best.seconds:.2f} times as soon, by {best.name}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prefix", help="of PREFIX_train.bin and PREFIX_val.bin")
    parser.add_argument("--ours", type=Path, default=ROOT / "train_gpt2cu")
    parser.add_argument("--tokens", nargs="*", type=float, default=[40e6], help="the recipe's budgets")
    parser.add_argument("--flags", default="", help="more flags for ours: --flags='--layers 20'")
    parser.add_argument("--steps", default="600", help="nanochat's, of 65,536 tokens")
    parser.add_argument("--rate-scales", nargs="*", default=["0.354", "1"], help="its own rule gives 0.354")
    parser.add_argument("--timeout", type=float, default=400, help="the most seconds that a run may take")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    data = ["-i", f"{args.prefix}_train.bin", "-j", f"{args.prefix}_val.bin"]
    nanochat = [*NANOCHAT_TRAINER, *data, "-x", args.steps, "--rate-scale"]
    flags = f"--recipe fast -v 0 -s 0 --offline --val-tokens {VALIDATION_PREDICTIONS} {args.flags} --tokens"
    recipe = [str(args.ours.resolve()), *data, *flags.split()]

    def finish_of(name: str, command: list[str]) -> Finish:
        finish = run(name, command, args.timeout)
        print(f"{finish.steps:6}{finish.seconds:9.2f}{finish.loss:10.4f}  {name}", flush=True)
        return finish

    print(f"{'steps':>6}{'seconds':>9}{'val loss':>10}  run", flush=True)
    try:
        ours = [finish_of(f"the recipe with {n / 1e6:g}M tokens", [*recipe, f"{n:.0f}"]) for n in args.tokens]
        peers = [finish_of(f"nanochat at scale {scale}", [*nanochat, scale]) for scale in args.rate_scales]
    except TrainerError as error:
        print(error)
        return 1
    if ours and peers:
        print(verdict(min(peers, key=lambda finish: finish.loss), ours))
    return 0


if __name__ == "__main__":
    sys.exit(main())
