"""LoRA on real conversations on a GPU: our packing against TRL's, on a random Llama 3.2 1B.

python -m dev.bench.conversations ./train_gpt2cu gsm8k_train.jsonl TOKENIZER_FOLDER

The folder has a chat model's tokenizer and template. A step is 16 rows of 2,048 tokens. The speeds leave out
padding and the first steps.
"""

import argparse
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from dev.bench.processes import HF_TRAINER, ROOT, Trainer

ROWS, SEQ_LEN, STEPS, WARM_UP_STEPS = 16, 2048, 12, 4


def our_speed(trainer: Path, model: Path, records: Path) -> float:
    flags = (
        f"--prompt-field question --completion-field answer --lora 16 -b {ROWS} -t {SEQ_LEN} -x {STEPS} -s 0"
    )
    command = [str(trainer.resolve()), "-e", str(model), "-i", str(records.resolve()), *flags.split()]
    with Trainer([*command, "-v", "0"], model.parent, 120) as run:
        lines = list(run.lines())
    tokens, rows = re.findall(
        r"training: \d+ examples, (\d+) tokens.* in (\d+) rows", "\n".join(line for _, line in lines)
    )[0]
    arrivals = [arrival for arrival, line in lines if re.match(r"step +\d", line)][WARM_UP_STEPS - 1 :]
    return int(tokens) / int(rows) * ROWS * (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])


def their_speed(model: Path, records: Path, flags: str) -> float:
    """The median over the steps, since a new length may make it compile again."""
    command = [sys.executable, "-m", "dev.bench.trl_trainer", str(records.resolve()), "--model", str(model)]
    command += ["--packing", str(SEQ_LEN), "--step", str(ROWS), *shlex.split(flags)]
    with Trainer(command, model.parent, 300) as run:
        steps = [re.search(r"(\d+) tokens \| ([\d.]+) ms", line) for _, line in run.lines()]
    rates = [1000 * int(step[1]) / float(step[2]) for step in steps if step]
    return statistics.median(rates[WARM_UP_STEPS:STEPS])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trainer", type=Path)
    parser.add_argument("records", type=Path, help="with the fields question and answer")
    parser.add_argument("tokenizer", type=Path)
    parser.add_argument("--model", type=Path, help="the random model, if dev.bench.hf_trainer has saved it")
    parser.add_argument("--their-flags", action="append", help="each is a variant of dev.bench.trl_trainer")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        if args.model:
            shutil.copytree(args.model, model)
        else:
            subprocess.run([*HF_TRAINER, "Llama-3.2-1B", "--save", model], cwd=ROOT, check=True)
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copy(args.tokenizer / name, model)
        ours = our_speed(args.trainer, model, args.records)
        print(f"ours: {ours:,.0f} tokens/s", flush=True)
        for flags in args.their_flags or ["--batch 8 --attention flex_attention --liger"]:
            theirs = their_speed(model, args.records, flags)
            print(f"TRL {flags}: {theirs:,.0f} tokens/s, so {ours / theirs:.2f} times", flush=True)


if __name__ == "__main__":
    main()
