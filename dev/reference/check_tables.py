"""Checks a trainer's reading of Parquet against pyarrow.

python -m dev.reference.check_tables ./train_gpt2 [FILE.parquet...]

Each column of the given files, and of files with each codec and encoding, must give pyarrow's strings or, if
it has none, a refusal. Nested values must give pyarrow's too.
"""

import argparse
import itertools
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CODECS = ("none", "snappy", "gzip", "brotli", "lz4", "zstd")
ENCODINGS = ("RLE_DICTIONARY", "PLAIN", "DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY")
END_TOKEN, HEADER_BYTES, BAD_INPUT = 256, 1024, 2


def write_chats(path: str) -> None:
    """Writes dev/test/data/chats.parquet."""
    call = {"function": {"name": "add", "arguments": {"z": 1, "a": 2.0}}}
    columns = {
        "id": [7, 8, 9],
        "prompt": ["Hi", 'Say "é"\r\n', None],
        "messages": [
            [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}],
            [{"role": "user", "content": "Add"}, {"role": "assistant", "tool_calls": [call]}],
            None,
        ],
        "image": [{"bytes": b"\x89PNG"}] * 3,
    }
    pq.write_table(pa.table(columns), path, row_group_size=2, write_page_checksum=True, compression="none")


def write_long_rows(path: str) -> None:
    """Writes dev/test/data/long_rows.parquet."""
    texts = pa.DictionaryArray.from_arrays([0, 1, 2, 3, 4, *[5] * 64, 4], [*"01234", "4" * (16 << 20)])
    columns = {"body": texts, "list": [[{"a": 1}] * 1_100_000, *[None] * 69]}
    columns["huge"] = ["a" * (257 << 20), *["b"] * 69]
    columns["json"] = texts.dictionary_decode().cast(pa.json_())
    columns["nested"] = [[{"content": text}] for text in columns["huge"]]
    pq.write_table(pa.table(columns), path, compression="zstd", store_schema=False)


def write_long_chats(path: str) -> None:
    """Writes dev/test/data/long_chats.parquet. Its sixth row has 3 GiB and 40 MiB of text."""
    texts = pa.array([*"01234", "a" * (1 << 20), *"678"])
    columns = {}
    for name, turns in (("vast", 3 << 10), ("long", 40)):
        lengths = [1, 0, 2, 1, 1, turns, 1, 1, 1]
        indices = [None if row == 7 else row for row, length in enumerate(lengths) for _ in range(length)]
        contents = pa.StructArray.from_arrays([pa.DictionaryArray.from_arrays(indices, texts)], ["content"])
        columns[name] = pa.ListArray.from_arrays([0, *itertools.accumulate(lengths)], contents)
    pq.write_table(pa.table(columns), path, compression="zstd", store_schema=False, row_group_size=4)


def written_files(folder: Path) -> Iterator[list[Path]]:
    """In groups with the same columns."""
    rng = random.Random(1)
    words = ["a", " the", "é", "😀", '"', "\\", "\r\n", "\0", ","]
    texts = [None if i % 50 == 7 else "".join(rng.choices(words, k=rng.randrange(40))) for i in range(500)]
    strings = pa.array(texts)
    small = {"row_group_size": 200, "data_page_size": 1000, "write_batch_size": 30}
    paths = []
    for codec, encoding, version in itertools.product(CODECS, ENCODINGS, ("1.0", "2.0")):
        paths.append(path := folder / f"{codec}-{encoding}-{version}.parquet")
        how = {} if encoding == ENCODINGS[0] else {"use_dictionary": False, "column_encoding": encoding}
        table = pa.table({"text": strings})
        pq.write_table(table, path, compression=codec, data_page_version=version, **how, **small)
    yield paths
    types = (pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.json_())
    columns = {f"as {i}": strings.cast(kind) for i, kind in enumerate(types)}
    columns |= {"coded": strings.dictionary_encode(), "fixed": pa.array([b"abc"] * 500, pa.binary(3))}
    columns |= {"nulls": pa.nulls(500), "bytes": pa.array([b"a", b"\xff"] * 250)}
    pq.write_table(pa.table(columns), folder / "types.parquet", **small)
    pq.write_table(pa.table({"text": strings[:0]}), folder / "empty.parquet")
    pq.write_table(
        pa.table({"text": columns["fixed"]}),
        folder / "split.parquet",
        use_dictionary=False,
        column_encoding="BYTE_STREAM_SPLIT",
    )
    yield from ([folder / f"{name}.parquet"] for name in ("types", "empty", "split"))


def expected_tokens(values: list[Any]) -> list[int]:
    tokens: list[int] = []
    for value in values:
        data = value.encode() if isinstance(value, str) else value
        if isinstance(data, bytes) and data and data.decode(errors="replace").encode() == data:
            tokens += [END_TOKEN, *data]
    return tokens


def check_column(trainer: str, paths: list[Path], name: str, folder: Path) -> bool:
    """Whether it has text. Exits if the trainer disagrees."""
    path = paths[0]
    values = [value for file in paths for value in pq.ParquetFile(file).read().column(name).to_pylist()]
    flags = ["--field", name, "--tokenizer", "byte", "--holdout", "0", "--skip-invalid", "--threads", "1"]
    command = [trainer, "tokenize", *map(str, paths), *flags, "-o", str(folder / "out")]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    expected = expected_tokens(values)
    if not expected:
        if run.returncode != BAD_INPUT or path.name not in run.stderr:
            sys.exit(f"{path.name}, {name}: no refusal, but status {run.returncode}. {run.stderr}")
    elif run.returncode != 0:
        sys.exit(f"{path.name}, {name}: {run.stderr}")
    elif np.fromfile(folder / "out_train.bin", np.uint16, offset=HEADER_BYTES).tolist() != expected:
        sys.exit(f"{path.name}, {name}: the text differs from pyarrow's")
    return bool(expected)


def check_nested(trainer: str, folder: Path) -> None:
    """`generate` repeats each record's id, whatever it holds."""
    numbers = [[1, None], None, [], [-3]]
    fields = {
        "list": pa.array([[row] for row in numbers]),
        "large": pa.array(numbers, pa.large_list(pa.int8())),
        "view": pa.array(numbers, pa.list_view(pa.int64())),
        "fixed": pa.array([[0.1, 3.0]] * 4, pa.list_(pa.float32(), 2)),
        "struct": pa.array([{"a": True}, None, {"b": '"\\\n\x1f😀'}, {"c": 1e300}]),
        "coded": pa.array(["x", None, "y", "x"]).dictionary_encode(),
        "map": pa.array([{"k": 2**64 - 1}, {}, None, {"l": None}], pa.map_(pa.string(), pa.uint64())),
    }
    ids = pa.StructArray.from_arrays(list(fields.values()), list(fields))
    pq.write_table(pa.table({"id": ids, "text": ["a"] * 4}), folder / "nested.parquet", row_group_size=3)
    model = Path(__file__).parents[1] / "test/data/run_format_1"
    command = [trainer, "generate", "-e", str(model), "--prompts", str(folder / "nested.parquet"), "-g", "1"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    found = json.dumps([json.loads(line)["id"] for line in lines])
    if found != json.dumps(ids.to_pylist(maps_as_pydicts="strict")):
        sys.exit(f"the nested values differ from pyarrow's: {found}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trainer")
    parser.add_argument("files", nargs="*", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        groups = [*([path] for path in args.files), *written_files(folder)]
        results = [
            check_column(args.trainer, paths, column, folder)
            for paths in groups
            for column in pq.read_schema(paths[0]).names
        ]
        check_nested(args.trainer, folder)
    print(
        f"{sum(map(len, groups))} files give pyarrow's values. "
        f"{results.count(False)} columns without text are refused."
    )


if __name__ == "__main__":
    main()
