"""Compares `tokenize` with Hugging Face's tokenizers for its ids under each splitting rule, and with tiktoken
for its speed under GPT-2's.

python -m dev.reference.check_tokenizer --megabytes 3
python -m dev.reference.check_tokenizer --threads 1 16 --stream-gigabytes 10
"""

import argparse
import contextlib
import gettext
import itertools
import json
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tiktoken
from huggingface_hub import hf_hub_download
from tiktoken_ext.openai_public import r50k_pat_str
from tokenizers import Tokenizer

from dev.reference import llama3_tokenizer

END_TOKEN = 50256
GPT2 = "openai-community/gpt2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def text_files(folder: str, pattern: str) -> Iterator[str]:
    for path in sorted(Path(folder).rglob(pattern)):
        with contextlib.suppress(OSError, UnicodeDecodeError):
            text = path.read_text(encoding="utf-8")
            if 0 < len(text) < 200_000 and "\0" not in text:
                yield text


def translations() -> Iterator[str]:
    """The system's message catalogues, for their many scripts."""
    for path in sorted(Path("/usr/share/locale").rglob("*.mo"), key=lambda path: (path.name, path)):
        with contextlib.suppress(OSError, ValueError, IndexError), path.open("rb") as file:
            messages = vars(gettext.GNUTranslations(file))["_catalog"].values()
            yield "\n".join(messages).replace("\r", "").replace("\0", "")


def mixed_text(megabytes: float) -> list[str]:
    """Source code, English documentation and translations, in equal parts while each lasts."""
    sources = {
        "code": text_files(sysconfig.get_path("purelib"), "*.py"),
        "documentation": text_files("/usr/share/doc", "*"),
        "translations": translations(),
    }
    sizes = dict.fromkeys(sources, 0)
    documents: dict[str, None] = {}
    while sources and sum(sizes.values()) < megabytes * 1e6:
        name = min(sources, key=sizes.__getitem__)
        text = next(sources[name], None)
        if text is None:
            del sources[name]
        elif text and text not in documents:
            documents[text] = None
            sizes[name] += len(text.encode())
    print("mixed text:", ", ".join(f"{size / 1e6:.1f} MB of {name}" for name, size in sizes.items()))
    return list(documents)


def random_unicode(count: int) -> list[str]:
    """Any characters, among those that the splitting rules treat specially."""
    generator = random.Random(1)
    special = [*" \n\t\r'a1.\x85\xa0\x1c\u2028\u3000\ufeff", "'s", "'ll", "'RE", "  ", "<|endoftext|>"]
    special += ["'\u017f", "'Ve", "\r\n", "234", "\u00b2", "<|im_end|>", llama3_tokenizer.END_OF_TURN]
    special += llama3_tokenizer.ORDINARY_TOKENS

    def piece() -> str:
        code = generator.randrange(generator.choice([0x80, 0x800, 0x3400, 0x20000, 0x110000]))
        return generator.choice(special) if generator.random() < 0.5 or 0xD800 <= code < 0xE000 else chr(code)

    return ["".join(piece() for _ in range(generator.randrange(1, 200))) for _ in range(count)]


def every_character(stride: int) -> list[str]:
    codes = itertools.chain(range(0, 0xD800, stride), range(0xE000, 0x110000, stride))
    return [f"a{c}'s\n\n{c}1 {c}'{c}a" for c in map(chr, codes)]


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Comparison:
    def __init__(self, program: str, folder: Path, name: str, path: str) -> None:
        """`name` is our --tokenizer, and `path` its tokenizer.json."""
        self.folder = folder
        self.command = [program, "tokenize", "--tokenizer", name, "--holdout", "0", "-o", str(folder / "ids")]
        self.reference = Tokenizer.from_file(path)
        self.reference.encode_special_tokens = True  # "<|endoftext|>" in the text stays text

    def write(self, name: str, documents: list[str]) -> Path:
        if name.endswith(".jsonl"):
            documents = [json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in documents]
        (self.folder / name).write_bytes("".join(documents).encode())
        return self.folder / name

    def tokenize(self, path: Path, threads: int = 0, *flags: str) -> None:
        """The input is repeated for each thread, so that start-up weighs the same at any count."""
        command = [*self.command, *[str(path)] * max(threads, 1), "--threads", str(threads), *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def check_ids(self, what: str, name: str, documents: list[str], end_token: str) -> None:
        """The end token follows each document here, so that a beginning token is the reference's to add."""
        self.tokenize(self.write(name, documents), 0, "--append-eod", "--keep-cr")
        shards = sorted(self.folder.glob("ids_train*.bin"))
        width = np.uint32 if self.reference.get_vocab_size() > 65536 else np.uint16
        ours = np.concatenate([np.fromfile(shard, width, offset=1024) for shard in shards])
        at = 0
        for first in range(0, len(documents), 256):
            batch = documents[first : first + 256]
            for text, encoding in zip(batch, self.reference.encode_batch_fast(batch), strict=True):
                expected = [*encoding.ids, self.reference.token_to_id(end_token)] if encoding.ids else []
                if ours[at : at + len(expected)].tolist() != expected:
                    sys.exit(f"{what}: the ids differ in the document {text[:200]!r}")
                at += len(expected)
        if at != len(ours):
            sys.exit(f"{what}: we have {len(ours)} ids, and Hugging Face {at}")
        print(f"{what}: all {at} ids equal Hugging Face's")

    def tiktoken_encoding(self) -> tiktoken.Encoding:
        """Made from the Hub's file, since tiktoken would get its own from another host."""
        printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
        byte_of = {chr(byte): byte for byte in printable}
        byte_of |= {chr(256 + i): byte for i, byte in enumerate(sorted(set(range(256)) - set(printable)))}
        vocab = self.reference.get_vocab().items()
        ranks = {bytes(byte_of[c] for c in token): rank for token, rank in vocab if rank != END_TOKEN}
        return tiktoken.Encoding("gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={})

    def time(self, documents: list[str], threads: int) -> None:
        """Our time is the whole command's, from start-up to synced shards. tiktoken's is encoding alone."""
        text = self.write("timed.txt", documents)
        encoding = self.tiktoken_encoding()
        cases: dict[str, Callable[[], object]] = {
            "tiktoken": partial(encoding.encode_ordinary_batch, documents, num_threads=threads),
            "ours, plain text": partial(self.tokenize, text, threads),
            "ours, JSON Lines": partial(self.tokenize, self.write("timed.jsonl", documents), threads),
        }
        rounds = [{name: seconds_of(work) for name, work in cases.items()} for _ in range(3)]
        copies = {name: 1 if name == "tiktoken" else threads for name in cases}
        best = {name: min(times[name] for times in rounds) / copies[name] for name in cases}
        for name, seconds in best.items():
            speed = text.stat().st_size / 1e6 / seconds
            print(f"{threads} thread(s), {name}: {speed:.1f} MB/s, {best['tiktoken'] / seconds:.1f} x")

    def time_long_word(self) -> None:
        path = self.write("word.txt", random.Random(1).choices("etaoinshrdlu", k=10_000_000))
        print(f"a word of 10 MB: {seconds_of(partial(self.tokenize, path)):.1f} s")

    def stream(self, documents: list[str], gigabytes: float, threads: int) -> None:
        """The peak is read from /proc, because rusage would count this process's memory before the exec."""
        text = "".join(documents).encode()
        with subprocess.Popen(
            [*self.command, "-", "--threads", str(threads)], stdin=subprocess.PIPE
        ) as process:
            assert process.stdin is not None
            for _ in range(round(gigabytes * 1e9 / len(text))):
                process.stdin.write(text)
            status = Path(f"/proc/{process.pid}/status").read_text()
        if process.returncode != 0:
            sys.exit("tokenize failed")
        peak = int(status.split("VmHWM:")[1].split()[0]) * 1024
        print(f"{gigabytes} GB through a pipe on {threads} thread(s): at most {peak / 1e6:.0f} MB resident")


def check_rules(program: str, folder: Path, documents: list[str], megabytes: float) -> None:
    unicode = random_unicode(int(200 * megabytes))
    llama3 = str(folder / "llama3.json")
    sample = [text[:2000] for text in documents[:300]] + unicode[:300]
    llama3_tokenizer.train_llama3_tokenizer(sample, 8000, first_id=62_000).save(llama3)
    # Plain text is cut into chunks for the threads, so a long document shows whether the cuts are safe.
    inputs = [
        ("mixed text", "text.jsonl", documents),
        ("one long document", "text.txt", ["".join(documents)[:2_000_000]]),
        ("random Unicode", "text.jsonl", unicode),
        ("code points", "text.jsonl", every_character(max(1, int(100 / megabytes)))),
    ]
    for rule, name, path, end_token in [
        ("GPT-2", "gpt2", hf_hub_download(GPT2, "tokenizer.json"), "<|endoftext|>"),
        ("SmolLM2", f"hf:{SMOLLM}", hf_hub_download(SMOLLM, "tokenizer.json"), "<|im_end|>"),
        ("Llama 3's rule", llama3, llama3, llama3_tokenizer.END),
    ]:
        comparison = Comparison(program, folder, name, path)
        for what, file, texts in inputs:
            comparison.check_ids(f"{rule}, {what}", file, texts, end_token)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--program", default="./train_gpt2")
    parser.add_argument(
        "--megabytes", type=float, default=100, help="of mixed text; the other checks scale with it"
    )
    parser.add_argument(
        "--threads", type=int, nargs="+", help="measure speed on these, instead of comparing ids"
    )
    parser.add_argument(
        "--stream-gigabytes", type=float, help="with --threads: measure memory on this much input"
    )
    arguments = parser.parse_args()
    documents = mixed_text(arguments.megabytes)
    with tempfile.TemporaryDirectory() as folder:
        if not arguments.threads:
            check_rules(arguments.program, Path(folder), documents, arguments.megabytes)
            return
        path = hf_hub_download(GPT2, "tokenizer.json")
        comparison = Comparison(arguments.program, Path(folder), path, path)
        for threads in arguments.threads:
            comparison.time(documents, threads)
        comparison.time_long_word()
        if arguments.stream_gigabytes:
            comparison.stream(documents, arguments.stream_gigabytes, max(arguments.threads))


if __name__ == "__main__":
    main()
