"""Gives a trainer inputs just inside and just past each limit that the docs state, under `ulimit -v 2000000`.

python -m dev.bench.limits ./train_gpt2 [WORD...]

It prints each input's exit status, wall and CPU seconds, peak memory and last line of errors. Inputs that are
no whole model, or that end with a bad question, have status 2 inside a limit too, for that other cause. Words
choose the cases whose name has one of them. It needs GNU time.
"""

import argparse
import gzip
import io
import json
import os
import pickle
import struct
import subprocess
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

MIB = 1 << 20
SHAPE = "--offline --tokenizer byte --layers 1 --channels 8 --heads 1 --context 64"
TOKENIZE = "tokenize --tokenizer byte --holdout 0 -o out/x"
CHAT = f"{SHAPE} --chat-template chatml -x 1 -s 0 --holdout 0 -i"
CHOICES = "eval -e wide --choices"
TURNS = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
CONVERSATION = json.dumps({"messages": TURNS}) + "\n"
QUESTION = '{"ctx":"%s","endings":["b","c"],"label":0}\n'
QUESTION_BYTES = 234  # what the loader counts beside its "ctx"
# It stops the command once all questions are loaded, since scoring them takes hours.
UNSCORABLE = "not a question\n"

Case = Callable[[int], str]  # writes an input that is 0 or 1 past the limit, and returns the arguments


def put(name: str, content: str | bytes) -> str:
    Path(name).parent.mkdir(exist_ok=True)
    data = content.encode() if isinstance(content, str) else content
    Path(name).write_bytes(gzip.compress(data, 1) if name.endswith(".gz") else data)
    return name


def words(size: int) -> str:
    return ("some words " * (size // 11 + 1))[:size]


def filled(pattern: str, size: int) -> str:
    return pattern % words(size - len(pattern) + 2)


def parquet(name: str, values: list[Any]) -> str:
    pq.write_table(pa.table({name: values}), "a.parquet", compression="zstd")
    return "a.parquet"


def record(extra: str) -> str:
    return f"{CHAT} " + put("a.jsonl", f'{CONVERSATION[:-2]},"x":{extra}}}\n' + CONVERSATION * 9)


def messages(turns: list[dict[str, Any]]) -> str:
    return f"{CHAT} " + parquet("messages", [turns, *[TURNS] * 9])


def long_turns(count: int, size: int) -> list[dict[str, Any]]:
    return [TURNS[i % 2] | {"content": f"{i} {words(size // count)}"} for i in range(count)]


def zeros(count: int) -> str:
    return "[" + "0," * (count - 1) + "0]"


def text_cases() -> Iterator[tuple[str, Case]]:
    line = '{"text":"%s"}'
    yield "JSON line", lambda p: f"{TOKENIZE} " + put("a.jsonl", filled(line, 256 * MIB + p) + "\n")
    yield "array record", lambda p: f"{TOKENIZE} " + put("a.json", f"[\n{filled(line, 256 * MIB + p)}]")
    yield "Parquet text", lambda p: f"{TOKENIZE} " + parquet("text", [words(256 * MIB + p)])
    yield "Parquet text, 1 GiB", lambda p: f"{TOKENIZE} " + parquet("text", [words(1024 * MIB)]) if p else ""
    yield "CSV row", lambda p: f"{TOKENIZE} " + put("a.csv", f"text\n{words(64 * MIB + p)}\n")
    yield "word", lambda p: f"{TOKENIZE} " + put("a.txt", "a" * (16 * MIB + p))


def record_cases() -> Iterator[tuple[str, Case]]:
    yield "record bytes", lambda p: record(filled('"%s"', 32 * MIB - len(CONVERSATION) - 4 + p))
    yield "record depth", lambda p: record("[" * (63 + p) + "]" * (63 + p))
    yield "record values", lambda p: record(zeros(1_999_992 + p))
    yield "record keys", lambda p: record(json.dumps(dict.fromkeys(map(str, range(10_000 + p)), 0)))
    many = [TURNS * 25_000, TURNS * 25_001]
    yield "record messages", lambda p: f"{CHAT} " + put("a.jsonl", json.dumps({"messages": many[p]}))
    yield "nested bytes", lambda p: messages(long_turns(2, (31 + 2 * p) * MIB))
    yield "nested messages", lambda p: messages(many[p])
    yield "nested, 256 MiB in 2", lambda p: messages(long_turns(2, 256 * MIB)) if p else ""
    yield "nested, 256 MiB in 256", lambda p: messages(long_turns(256, 256 * MIB)) if p else ""
    same = [TURNS[0] | {"content": words(MIB)}] * 1000
    yield "nested, 1 MiB 1,000 times", lambda p: messages(same) if p else ""
    yield "nested, 900,000 messages", lambda p: messages(TURNS * 450_000) if p else ""
    yield "nested, 10M messages", lambda p: messages(TURNS * 5_000_000) if p else ""


def questions(text: str, name: str = "q/a.jsonl") -> str:
    put("q/z.jsonl", UNSCORABLE)
    return f"{CHOICES} " + os.path.dirname(put(name, text))


def question_cases() -> Iterator[tuple[str, Case]]:
    short, usual = QUESTION % "a", QUESTION % words(980)

    def file_of(line: str, past: int) -> str:
        return line * (256 * MIB // (len(json.loads(line)["ctx"]) + QUESTION_BYTES) + past)

    def table(past: int, name: str) -> str:
        rows = [json.loads(line) for line in file_of(usual, past).splitlines()]
        arguments = questions("", name)
        if name.endswith(".parquet"):
            pq.write_table(pa.Table.from_pylist(rows), name)
        else:
            put(
                name,
                "ctx,endings,label\n" + f'{rows[0]["ctx"]},"[""b"",""c""]",0\n' * int(len(rows) * 1.1**past),
            )
        return arguments

    def with_examples(past: int) -> str:
        count = 256 * MIB // (980 + QUESTION_BYTES + 5 * 981) + past
        lines = "".join(QUESTION % f"{i:06} {words(973)}" for i in range(count))
        return questions(lines) + " --shots 5"

    def in_files(past: int) -> str:
        half = usual * (128 * MIB // (980 + QUESTION_BYTES) + past)
        put("q/b.jsonl", half)
        return questions(half)

    def with_file_of_examples(past: int) -> str:
        example = QUESTION % words(979)
        count = 256 * MIB // (980 + QUESTION_BYTES + 980) + past
        return questions(usual * count) + " --shots 1 --shots-from " + put("e.jsonl", file_of(example, 0))

    def long_endings(past: int) -> str:
        """No context cuts an ending, and long texts have the most ids for what is counted."""
        line = json.dumps({"ctx": "a", "endings": [words(8 * MIB - 300)] * 2, "label": 0}) + "\n"
        put("q/b.jsonl", line * past + usual)
        examples = put("e.jsonl", file_of(QUESTION % "b", 0))
        return questions(line * 16) + f" --shots 1 --shots-from {examples}"

    yield "question", lambda p: questions(QUESTION % words(16 * MIB - QUESTION_BYTES + p))
    yield "question, the last", lambda p: questions(usual * 200_000 + QUESTION % words(17 * MIB)) if p else ""
    yield "question file", lambda p: questions(file_of(usual, p))
    yield "question pipe", lambda p: f"{CHOICES} - < " + put("a.jsonl", file_of(usual, p) + UNSCORABLE)
    yield "question file, gzip", lambda p: questions(file_of(usual, p), "q/a.jsonl.gz")
    yield "question file, short ones", lambda p: questions(file_of(short, p))
    yield "question file, Parquet", lambda p: table(p, "q/a.parquet")
    yield "question file, CSV", lambda p: table(p, "q/a.csv")
    yield "question file, long ones", lambda p: questions(file_of(QUESTION % words(8000), p))
    yield "questions in two files", in_files
    yield "questions with examples", with_examples
    yield "questions with a file of examples", with_file_of_examples
    yield "questions with long endings", long_endings


def tokenizer(change: Callable[[dict[str, Any]], object]) -> str:
    document = json.loads(Path("run/tokenizer.json").read_text())
    change(document)
    return f"{TOKENIZE} run.txt --tokenizer " + put(
        "a_tokenizer.json", json.dumps(document, separators=(",", ":"))
    )


def with_tokens(count: int) -> str:
    return tokenizer(lambda t: t["model"]["vocab"].update({f"t{i}": i for i in range(257, count)}))


def with_added(count: int, size: int) -> str:
    added = [{"id": 257 + i, "content": f"<{i}>".ljust(size, "x"), "special": True} for i in range(count)]
    return tokenizer(lambda t: t["added_tokens"].extend(added))


def config(extra: str = "0", **sizes: int) -> str:
    shape = {"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 64, "num_attention_heads": 1}
    shape |= {"intermediate_size": 8, "vocab_size": 8, "max_position_embeddings": 8, "head_dim": 8} | sizes
    return "inspect " + put("m/config.json", f'{json.dumps(shape)[:-1]},"x":{extra}}}')


def safetensors(header: str) -> str:
    return "inspect " + put("a.safetensors", struct.pack("<Q", len(header)) + header.encode())


def torch_file(opcodes: int, entries: int = 1) -> str:
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        files.writestr("a/data.pkl", b"\x80\x02(" + pickle.EMPTY_DICT * (opcodes - 4) + b"t.")
        for entry in range(1, entries):
            files.writestr(f"a/data/{entry}", b"")
    config()
    put("m/pytorch_model.bin", archive.getvalue())
    return "inspect m"


def file_cases() -> Iterator[tuple[str, Case]]:
    yield "JSON file bytes", lambda p: config(filled('"%s"', 128 * MIB - 300 + 300 * p))
    yield "JSON file values", lambda p: config(zeros(1_999_991 + p))
    yield "JSON file depth", lambda p: config("[" * (63 + p) + "]" * (63 + p))
    yield "tokenizer values", lambda p: tokenizer(lambda t: t.update(x=[{}] * (2_999_000 + 2000 * p)))
    yield "tokenizer tokens", lambda p: with_tokens(4_194_304 + p)
    yield "added tokens", lambda p: with_added(131_071 + p, 10)
    yield "added token bytes", lambda p: with_added(1, 65_536 + p)
    yield "added tokens in all", lambda p: with_added(63 + 2 * p, 65_536)
    for key, most in {
        "num_hidden_layers": 1024,
        "hidden_size": 65_536,
        "head_dim": 1024,
        "intermediate_size": 262_144,
        "max_position_embeddings": 1 << 20,
        "vocab_size": 1 << 24,
    }.items():
        yield key, lambda p, key=key, most=most: config(**{key: most + 2 * p})  # type: ignore[misc]
    yield "safetensors header", lambda p: safetensors(filled('{"__metadata__":{"a":"%s"}}', 10**8 + p))
    yield "safetensors values", lambda p: safetensors(f'{{"a":{zeros(1_999_999 + p)}}}')
    tensor = '{"%s":{"dtype":"F32","shape":[0],"data_offsets":[0,0]}}'
    yield "tensor name", lambda p: safetensors(tensor % ("a" * (1024 + p)))
    yield "pickle opcodes", lambda p: torch_file(2_000_000 + p)
    yield "zip entries", lambda p: torch_file(5, 1_000_000 + p)
    yield "DONE file", lambda p: "inspect " + put("m/DONE_00000001", filled('{"a":"%s"}', 16 * MIB + p))


def template(text: str) -> str:
    put("t.jinja", text + "{% for m in messages %}{{ m.content }}<|endoftext|>{% endfor %}")
    return f"{CHAT} {put('a.jsonl', CONVERSATION)} --chat-template t.jinja"


def template_cases() -> Iterator[tuple[str, Case]]:
    loops = (
        "{%% set a = range(1000) %%}{%% for i in range(%d) %%}{%% for j in a %%}{%% endfor %%}{%% endfor %%}"
    )
    kept = (
        "{%% set n = namespace(a=[]) %%}{%% for i in range(%d) %%}{%% set n.a = n.a + ['a' * 2000 * 4000] %%}"
    )
    calls = "{%% macro f(n) %%}{%% if n %%}{{ f(n - 1) }}{%% endif %%}{%% endmacro %%}{{ f(%d) }}"
    yield "template bytes", lambda p: template(filled("{#%s#}", MIB - 100 + 100 * p))
    yield "template depth", lambda p: template("{% if 1 %}" * (95 + 6 * p) + "{% endif %}" * (95 + 6 * p))
    yield "template loops", lambda p: template(loops % (2000 + 9000 * p))
    yield "template steps", lambda p: template(f"{{% set a = 'a' * {9_999_000 + 1000 * p} %}}")
    yield "template calls", lambda p: template(calls % (50 + 351 * p))
    yield "template string", lambda p: template(f"{{% set a = 'a' * 4096 * {4096 + p} %}}")
    yield "template memory", lambda p: template(kept % (3 + 37 * p) + "{% endfor %}")
    yield "template range", lambda p: template(f"{{% set a = range({100_000 + p}) %}}")


def measure(trainer: Path, arguments: str) -> str:
    script = f'ulimit -v 2000000; exec /usr/bin/time -q -f "%e %U %S %M" "$0" {arguments}'
    result = subprocess.run(["sh", "-c", script, trainer], capture_output=True, text=True, check=False)
    *errors, figures = result.stderr.splitlines()
    wall, user, system, kib = map(float, figures.split())
    message = errors[-1][:110] if errors else ""
    return f"{result.returncode} | {wall:.2f} s | {user + system:.2f} s | {kib / 1024:.0f} MiB | {message}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trainer", type=lambda path: Path(path).resolve())
    parser.add_argument("words", nargs="*", default=[""])
    args = parser.parse_args()
    for group in (text_cases, record_cases, question_cases, file_cases, template_cases):
        for name, write in group():
            for past in (0, 1) if any(word in name for word in args.words) else ():
                with tempfile.TemporaryDirectory() as folder:
                    os.chdir(folder)
                    os.environ["LLMC_CACHE"] = folder + "/cache"
                    train = f"{SHAPE} -i {put('run.txt', words(9999))} -x 1 -s 0 -t 16"
                    for model in ("-o run", "-o wide --context 8192"):
                        measure(args.trainer, f"{train} {model}")
                    if arguments := write(past):
                        side = "past" if past else "inside"
                        print(f"{name} | {side} | {measure(args.trainer, arguments)}", flush=True)


if __name__ == "__main__":
    main()
