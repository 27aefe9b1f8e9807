"""Speed, memory and start-up time of our trainer and its peers, taking turns on one machine.

python -m dev.bench.compare 124m 124m-b4 --llmc PATH/train_gpt2cu --data tiny_shakespeare_train.bin
python -m dev.bench.compare cpu --llmc-cpu PATH/train_gpt2 --data tiny_shakespeare_train.bin --rounds 3

The cases of open models need a GPU, transformers and, for the peers, the packages liger-kernel and unsloth.
Speed is wall-clock time over whole steps, by the arrival of their lines, so it includes data loading.
Memory is the peak in use on the whole GPU, or on the CPU the peak resident set.
"""

import argparse
import contextlib
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dev.bench.processes import HF_TRAINER, ROOT, TORCH_TRAINER, UNSLOTH_TRAINER, Trainer, TrainerError
from dev.bench.shapes import SHAPES

if TYPE_CHECKING:
    from dev.bench.gpu import Gpu

OURS = {"ours": "", "ours-fp8": "--precision fp8"}
PEERS = ("llm.c", "pytorch", "unsloth")
TRAINERS = (*OURS, *PEERS)
ENDLESS = "1000000"  # steps; a run is ended once it has been measured
WARM_UP_STEPS = 2
WARM_UP_SECONDS = 1.0  # after the first step, for the GPU's clock to settle
LEAST_STEPS = 2


@dataclass(frozen=True)
class Case:
    model: str
    batch: int
    step_tokens: int
    seq_len: int = 1024
    our_flags: str = ""
    lora: int = 0  # the rank
    unsloth_flags: str = ""
    trainers: tuple[str, ...] = ("ours", *PEERS)
    on_gpu: bool = True
    start_only: bool = False


CASES = {
    "124m": Case("d12", 64, 524288, trainers=TRAINERS),
    "124m-b4": Case("d12", 4, 4096, trainers=TRAINERS),
    "350m": Case("d24", 32, 262144, trainers=TRAINERS),
    "1558m": Case("d48", 16, 131072, trainers=TRAINERS),
    "llama": Case("llama:d12", 64, 524288, trainers=tuple(OURS)),
    "1b": Case("Llama-3.2-1B", 16, 32768, seq_len=2048, trainers=(*OURS, "pytorch")),
    "1b-32k": Case("Llama-3.2-1B", 1, 32768, seq_len=32768),
    "3b-8k": Case("Llama-3.2-3B", 1, 32768, seq_len=8192),
    "3b-8k-lean": Case(
        "Llama-3.2-3B", 1, 32768, seq_len=8192, our_flags="--lean -l 1e-5", trainers=("ours",)
    ),
    **{
        f"8b-lean-{gib}": Case(
            "Llama-3.1-8B",
            1,
            32768,
            seq_len=2048,
            our_flags=f"--lean -l 1e-5 -b auto --device-gib {gib}",
            trainers=("ours",),
        )
        for gib in (79, 23)
    },
    "1b-lora": Case("Llama-3.2-1B", 16, 32768, seq_len=2048, lora=16, trainers=TRAINERS),
    "8b-lora": Case("Llama-3.1-8B", 4, 32768, seq_len=2048, lora=16, trainers=TRAINERS),
    "8b-nf4": Case(
        "Llama-3.1-8B",
        1,
        32768,
        seq_len=2048,
        lora=16,
        our_flags="--base-precision nf4 --device-gib 8",
        unsloth_flags="--nf4 -b 2",
        trainers=("ours", "unsloth"),
    ),
    **{name: Case(name, 2, 32768, seq_len=4096) for name in SHAPES if name != "Llama-3.1-8B"},
    "small-card": Case("d12", 4, 4096, our_flags="-r 3", trainers=("ours",)),
    "small-card-fp32": Case("d12", 4, 4096, our_flags="-r 3 --precision fp32", trainers=("ours",)),
    "start-124m": Case("d12", 4, 4096, start_only=True),
    "start-1558m": Case("d48", 4, 4096, start_only=True),
    "cpu": Case("d12", 4, 256, seq_len=64, on_gpu=False),
}


@dataclass(frozen=True)
class Result:
    tokens_per_second: float  # 0 if not measured
    mib: float
    start_seconds: float  # until the first step is done


def lay_out_llmc_cpu_files(case: Case, data: Path, folder: Path) -> None:
    """llm.c's CPU trainer has no flags: it reads these paths, and always takes batches of 4 x 64."""
    from dev.reference import llmc_files, write_state  # noqa: PLC0415 - importing torch takes seconds

    shards = folder / "dev/data/tinyshakespeare"
    if shards.exists():
        return
    shards.mkdir(parents=True)
    for split in ("train", "val"):
        (shards / f"tiny_shakespeare_{split}.bin").symlink_to(data)
    llmc_files.write_model(folder / "gpt2_124M.bin", write_state.open_gpt2(case.model))


def lay_out_open_model(case: Case, data: Path, folder: Path) -> tuple[Path, Path]:
    """A Hugging Face folder with random weights, and the data with its ids folded into that vocabulary."""
    import numpy as np  # noqa: PLC0415 - GPT-2's cases need no package

    model, shard = folder / case.model, folder / f"{case.model}.bin"
    if not shard.exists():
        subprocess.run([*HF_TRAINER, case.model, "--save", model], cwd=ROOT, check=True)
        words = np.fromfile(data, np.uint16)
        words[512:] %= min(SHAPES[case.model]["vocab_size"], 50257)  # after the header
        words.tofile(shard)
    return model, shard


def command_for(trainer: str, case: Case, args: argparse.Namespace, folder: Path) -> list[str] | None:
    model, data = case.model, args.data.resolve()
    flags = f"-b {case.batch} -t {case.seq_len} -d {case.step_tokens}".split()
    if case.lora:
        flags += ["--lora", str(case.lora)]
    if (trainer == "llm.c" and case.model in SHAPES) or (trainer == "unsloth" and not case.lora):
        return None
    if case.model in SHAPES:
        saved, data = lay_out_open_model(case, data, folder)
        if trainer == "pytorch":
            return [*HF_TRAINER, case.model, *flags, "-i", str(data)]
        model = str(saved)
        if trainer == "unsloth":
            return [*UNSLOTH_TRAINER, model, *flags, "-i", str(data), *case.unsloth_flags.split()]
    flags += ["-e", model, "-x", ENDLESS, "-i", str(data), "-j", str(data)]
    if trainer == "pytorch":
        return [*TORCH_TRAINER, *flags, "--device", "cuda" if case.on_gpu else "cpu"]
    flags += ["-m", "1", "-v", ENDLESS, "-s", ENDLESS]
    if trainer in OURS:
        program = args.ours.resolve() / ("train_gpt2cu" if case.on_gpu else "train_gpt2")
        return [
            str(program),
            *flags,
            "--offline",
            *f"{OURS[trainer]} {case.our_flags} {args.our_flags}".split(),
        ]
    if case.on_gpu and args.llmc:
        return [str(args.llmc.resolve()), *flags, "-r", "0", "-ge", "2"]
    if not case.on_gpu and args.llmc_cpu:
        lay_out_llmc_cpu_files(case, data, folder)
        return [str(args.llmc_cpu.resolve())]
    return None


def time_steps(trainer: Trainer, case: Case, seconds: float) -> tuple[float, float]:
    """Tokens a second, and the seconds to the first step."""
    arrivals: list[float] = []
    timed: list[float] = []
    for arrival, line in trainer.lines():
        if line.startswith("val loss"):
            timed = []  # only llm.c's CPU trainer validates on the way, and that time must not count
        if not re.match(r"step +\d+", line):
            continue
        arrivals.append(arrival)
        if case.start_only:
            return 0, arrival
        if len(arrivals) >= WARM_UP_STEPS and arrival - arrivals[0] >= WARM_UP_SECONDS:
            timed.append(arrival)
        if len(timed) > LEAST_STEPS and timed[-1] - timed[0] >= seconds:
            return (len(timed) - 1) * case.step_tokens / (timed[-1] - timed[0]), arrivals[0]
    raise TrainerError(f"{trainer.command} ended before it was measured. Use fewer --seconds.")


def measure(
    command: list[str], case: Case, args: argparse.Namespace, folder: Path, gpu: "Gpu | None"
) -> Result:
    watching = gpu.watching_memory() if gpu else contextlib.nullcontext()
    with Trainer(command, folder, args.timeout) as trainer, watching:
        speed, start = time_steps(trainer, case, args.seconds)
        peak = max(gpu.peak_bytes, gpu.used_bytes()) if gpu else trainer.peak_resident_bytes()
    return Result(speed, peak / 2**20, start)


def print_medians(name: str, results: dict[str, list[Result]]) -> None:
    medians = {
        trainer: Result(*map(statistics.median, zip(*(vars(run).values() for run in runs), strict=True)))
        for trainer, runs in results.items()
    }
    print(f"\n{name:16}{'tokens/s':>10}{'MiB':>8}{'start s':>9}  speed and memory, over a peer's")
    for trainer, median in medians.items():
        speed = f"{median.tokens_per_second:.0f}" if median.tokens_per_second else "-"
        line = f"  {trainer:14}{speed:>10}{median.mib:8.0f}{median.start_seconds:9.1f}"
        for peer_name, peer in medians.items():
            if trainer in OURS and peer_name in PEERS and peer.tokens_per_second:
                speedup = median.tokens_per_second / peer.tokens_per_second
                line += f"  {peer_name} {speedup:.3f}x {median.mib / peer.mib:.3f}x"
        print(line)
    print(flush=True)


def run_case(name: str, args: argparse.Namespace, folder: Path) -> bool:
    """A trainer that fails is reported and left out of later rounds. Returns whether none did."""
    case, gpu = CASES[name], None
    if case.on_gpu:
        from dev.bench.gpu import Gpu  # noqa: PLC0415 - the CPU case needs no NVML

        gpu = Gpu()
        print(f"{name} on {gpu.name}, with {gpu.used_bytes() / 2**20:.0f} MiB already in use", flush=True)
    results: dict[str, list[Result]] = {}
    failed = set()
    for trainer in [trainer for trainer in args.trainers if trainer in case.trainers] * args.rounds:
        command = command_for(trainer, case, args, folder)
        if command is None or trainer in failed:
            continue
        try:
            result = measure(command, case, args, folder, gpu)
        except TrainerError as error:
            print(error, flush=True)
            failed.add(trainer)
            continue
        results.setdefault(trainer, []).append(result)
        print(f"{name}, {trainer}: {result.tokens_per_second:.0f} tokens/s, {result.mib:.0f} MiB", flush=True)
    print_medians(name, results)
    return not failed


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="+", choices=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--data", type=Path, required=True, help="a file of more than 65,536 GPT-2 tokens")
    parser.add_argument("--ours", type=Path, default=ROOT, help="the folder with our trainers")
    parser.add_argument("--our-flags", default="", help="more flags for ours: --our-flags='-r 1'")
    parser.add_argument("--llmc", type=Path, help="llm.c's train_gpt2cu, at its best if built with cuDNN")
    parser.add_argument("--llmc-cpu", type=Path, help="llm.c's train_gpt2")
    parser.add_argument("--trainers", nargs="+", choices=TRAINERS, default=TRAINERS)
    parser.add_argument("--seconds", type=float, default=5, help="the least time to measure in each run")
    parser.add_argument("--rounds", type=int, default=1, help="turns for each trainer; medians are shown")
    parser.add_argument("--timeout", type=float, default=180, help="the most seconds that a run may take")
    args = parser.parse_args()
    for path in (args.data, args.llmc, args.llmc_cpu):
        if path and not path.is_file():
            parser.error(f"{path} is not a file")
    outcomes = []
    for name in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            outcomes.append(run_case(name, args, Path(folder)))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
