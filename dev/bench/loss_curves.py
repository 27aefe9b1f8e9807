"""Whether our validation loss stays within seed noise of PyTorch's, over a whole short run.

For each seed, both start from the same weights and see the same batches.

python -m dev.bench.loss_curves -i 'corpus_train*.bin' -j corpus_val.bin
"""

import argparse
import math
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dev.bench.processes import ROOT, TORCH_TRAINER, Trainer, TrainerError

POINTS = 5
STANDARD_ERRORS = 3  # how far apart two means may be and still count as noise


def validation_losses(command: list[str], timeout: float) -> list[float]:
    """Without the one before the first step, which says nothing about training."""
    with Trainer(command, Path.cwd(), timeout) as trainer:
        losses = [float(line.split()[2]) for _, line in trainer.lines() if line.startswith("val loss")]
    if len(losses) != POINTS + 1:
        raise TrainerError(f"{trainer.command} printed {len(losses)} validation losses, not {POINTS + 1}")
    return losses[1:]


def compare(steps: int, ours: list[float], theirs: list[float]) -> bool:
    difference = statistics.mean(ours) - statistics.mean(theirs)
    noise = STANDARD_ERRORS * math.sqrt((statistics.variance(ours) + statistics.variance(theirs)) / len(ours))
    columns = "".join(f"{statistics.mean(x):10.4f} +-{statistics.stdev(x):.4f}" for x in (ours, theirs))
    within = abs(difference) <= noise
    print(f"{steps:5}{columns}{difference:+12.4f}{noise:9.4f}  {'within' if within else 'OUTSIDE'}")
    return within


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-i", dest="train", required=True, help="token files, as a glob")
    parser.add_argument("-j", dest="val", required=True)
    parser.add_argument("-x", dest="steps", type=int, default=500)
    parser.add_argument("--flags", default="-e d12 -b 16 -t 1024 -l 6e-4 -q 0 -c 0.1 -m 8", help="for both")
    parser.add_argument("--our-flags", default="", help="more flags for ours: --our-flags='--recipe fast'")
    parser.add_argument("--pytorch-flags", default="", help="likewise for dev.bench.torch_trainer")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs that share the device at a time")
    parser.add_argument("--ours", type=Path, default=ROOT, help="the folder with our trainers")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--timeout", type=float, default=180, help="the most seconds that a run may take")
    args = parser.parse_args()
    if args.seeds < 2 or args.steps <= 0 or args.steps % POINTS != 0:
        parser.error(f"--seeds must be at least 2, and -x a multiple of {POINTS}")

    interval = args.steps // POINTS
    flags = [
        "-i",
        args.train,
        "-j",
        args.val,
        *f"-x {args.steps} -u {interval} -v {interval} {args.flags}".split(),
    ]
    on_gpu = args.device == "cuda"
    program = args.ours.resolve() / ("train_gpt2cu" if on_gpu else "train_gpt2")
    commands = {
        "ours": [str(program), *flags, "-s", "0", "--offline", *args.our_flags.split()],
        "pytorch": [
            *TORCH_TRAINER,
            *flags,
            "--as-ours",
            "--device",
            args.device,
            "--compile",
            str(int(on_gpu)),
            *args.pytorch_flags.split(),
        ],
    }
    runs = [(name, seed) for seed in range(1, args.seeds + 1) for name in commands]
    curves: dict[str, list[list[float]]] = {name: [] for name in commands}
    with ThreadPoolExecutor(args.jobs) as pool:
        results = [
            pool.submit(validation_losses, [*commands[name], "--seed", str(seed)], args.timeout)
            for name, seed in runs
        ]
        for (name, seed), result in zip(runs, results, strict=True):
            curves[name].append(result.result())
            print(f"seed {seed} {name:8}", *(f"{loss:.4f}" for loss in curves[name][-1]), flush=True)

    print(f"\n{'step':>5}{'ours':>19}{'PyTorch':>19}{'difference':>12}{'noise':>9}")
    within = [
        compare((point + 1) * interval, *([curve[point] for curve in curves[name]] for name in commands))
        for point in range(POINTS)
    ]
    return 0 if all(within) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except TrainerError as error:
        sys.exit(str(error))
