"""Builds a corpus for dev.bench.race: PREFIX_train.bin, and PREFIX_val.bin with the first 2^20 predictions.

python -m dev.bench.corpus code -o build/code
python -m dev.bench.corpus prose -o build/prose --folder unpacked

`code` is the .py files of the running Python's environment that have 200 to 200,000 bytes of UTF-8.
`prose` is the English paragraphs of some Debian packages, which these commands put in `unpacked`:

apt-get download {packages}
for package in *.deb; do dpkg -x "$package" unpacked; done

Each distinct document appears once, in the order of its SHA-256 and after an end token. With no network,
give --tokenizer a copy of GPT-2's tokenizer.json, such as the PREFIX_tokenizer.json of an earlier corpus.
"""

import argparse
import contextlib
import hashlib
import json
import subprocess
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dev.bench.debian_prose import PACKAGES, prose_documents
from dev.bench.processes import ROOT

VALIDATION_PREDICTIONS = 2**20
LEAST_BYTES, MOST_BYTES = 200, 200_000


def source_text(path: Path) -> str | None:
    with contextlib.suppress(OSError, UnicodeDecodeError):
        if LEAST_BYTES <= path.stat().st_size <= MOST_BYTES:
            return path.read_bytes().decode()
    return None


def code_documents(folder: Path) -> Iterator[str]:
    with ThreadPoolExecutor(32) as pool:  # on a cold disk, most of the time is spent waiting
        yield from filter(None, pool.map(source_text, folder.rglob("*.py")))


def in_hash_order(documents: Iterable[str]) -> list[str]:
    return sorted(set(documents), key=lambda text: hashlib.sha256(text.encode()).digest())


def tokenize(documents: list[str], args: argparse.Namespace) -> int:
    """Returns the status of our `tokenize`, which reports for itself."""
    command = [str(args.trainer.resolve()), "tokenize", "-", "--input-format", "jsonl", "--keep-cr"]
    command += ["-o", args.prefix, "--tokenizer", args.tokenizer, "--holdout", str(args.val_tokens + 1)]
    # One shard, which is all that the peers read.
    command += ["--shard-tokens", "1000000000"]
    with contextlib.suppress(BrokenPipeError), subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        assert process.stdin
        process.stdin.writelines(f"{json.dumps({'text': text})}\n".encode() for text in documents)
    return process.wait()


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__.format(packages=" ".join(PACKAGES)),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("kind", choices=["code", "prose"])
    parser.add_argument("-o", dest="prefix", required=True)
    parser.add_argument("--folder", type=Path, help="where the text is; for code, by default the environment")
    parser.add_argument("--trainer", type=Path, default=ROOT / "train_gpt2", help="either one tokenizes")
    parser.add_argument("--tokenizer", default="gpt2")
    parser.add_argument("--val-tokens", type=int, default=VALIDATION_PREDICTIONS)
    args = parser.parse_args()
    if not args.trainer.is_file():
        parser.error(f"{args.trainer} is not a file. Build it with `make`, or name another with --trainer.")
    if args.kind == "prose" and not args.folder:
        parser.error("prose needs --folder with the unpacked packages. --help says how to get them.")

    folder = args.folder or Path(sys.prefix)
    documents = in_hash_order(code_documents(folder) if args.kind == "code" else prose_documents(folder))
    if not documents:
        parser.error(
            f"{folder} has no .py file of {LEAST_BYTES} to {MOST_BYTES} bytes. Name another --folder."
        )
    return tokenize(documents, args)


if __name__ == "__main__":
    sys.exit(main())
