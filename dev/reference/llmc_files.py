"""llm.c's files, read and written from PyTorch. docs/formats.md describes them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dev.reference.gpt2 import Gpt2
from dev.reference.parameter_table import Model, table_of

HEADER_VALUES = 256
TOKENS = (20240520, 1)  # magic and version
FP32_MODEL = (20240326, 3)
DEBUG_STATE = (20240327, 2)


def read_tokens(path: Path) -> NDArray[np.uint16]:
    header = np.fromfile(path, dtype="<i4", count=3)
    if tuple(header[:2]) != TOKENS:
        raise SystemExit(f"{path} is not a token file. Make one with `train_gpt2 tokenize`.")
    return np.memmap(path, dtype="<u2", mode="r", offset=4 * HEADER_VALUES, shape=(int(header[2]),))


def in_file_order(model: Gpt2) -> Iterator[Tensor]:
    yield model.token_embedding
    yield model.position_embedding
    for module in ("norm1", "qkv", "attention_out", "norm2", "mlp_in", "mlp_out"):
        for kind in ("weight", "bias"):
            yield from (block.get_parameter(f"{module}.{kind}") for block in model.blocks)
    yield model.final_norm.weight
    yield model.final_norm.bias


def write(path: Path, header: list[int], tensors: Iterable[Tensor]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        np.pad(np.array(header, dtype="<i4"), (0, HEADER_VALUES - len(header))).tofile(file)
        for tensor in tensors:
            tensor.detach().cpu().contiguous().numpy().tofile(file)


def write_tokens(path: Path, tokens: Tensor) -> None:
    write(path, [*TOKENS, len(tokens)], [tokens.to(torch.uint16)])


def write_model(path: Path, model: Gpt2) -> None:
    c = model.config
    shape = [c.context, c.vocab, c.layers, c.heads, c.channels, c.padded_vocab]
    write(path, [*FP32_MODEL, *shape], in_file_order(model))


@torch.no_grad()
def read_weights(path: Path, model: Gpt2) -> None:
    weights = list(in_file_order(model))
    sizes = [weight.numel() for weight in weights]
    values = torch.from_numpy(np.fromfile(path, dtype="<f4", offset=4 * HEADER_VALUES))
    if tuple(np.fromfile(path, dtype="<i4", count=2)) != FP32_MODEL or len(values) != sum(sizes):
        raise SystemExit(f"{path} is not an FP32 model of {model.config}. Name one that is.")
    for weight, stored in zip(weights, values.split(sizes), strict=True):
        weight.copy_(stored.view_as(weight))


def write_debug_state(path: Path, model: Model, inputs: Tensor, targets: Tensor) -> None:
    logits = model.logits(inputs)
    # PyTorch's FP32 softmax over 50,257 values would be the largest error in the comparison.
    loss = functional.cross_entropy(logits.flatten(0, 1).double(), targets.flatten()).float()
    weights = in_file_order(model) if isinstance(model, Gpt2) else table_of(model).values()
    gradients = torch.autograd.grad(loss, list(weights))
    write(path, [*DEBUG_STATE, *inputs.shape], [inputs.int(), targets.int(), logits, loss, *gradients])
