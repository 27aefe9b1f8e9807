"""Checks the CPU trainer's FP8 gradients against PyTorch's, made with its own 8-bit types.

python -m dev.reference.check_fp8 ./train_gpt2

A sum in another order can move one value across a rounding boundary, and others follow it. So the limit for
each kind of tensor is a share of what FP8 itself changes.
"""

import argparse
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from dev.reference import write_state
from dev.reference.check_muon import Weights, judge, our_run, worst_errors
from dev.reference.gpt2 import Config, Gpt2
from dev.reference.parameter_table import Model, table_of
from dev.reference.small_llamas import SMALL_LLAMAS, lively_llama

SEQ_LEN = 32
# The weights stay, so the second step's scales come from its own peaks, and Adam's mean is its gradient.
FLAGS = f"--precision fp8 -x 2 -a 1 -l 0 --beta1 0 --clip 0 -b 1 -t {SEQ_LEN} -m 0 -s 0 --offline".split()
HEADROOM = {torch.float8_e4m3fn: 2, torch.float8_e5m2: 32}
SHARE = 0.25


def rounded(x: Tensor, dtype: torch.dtype) -> Tensor:
    factor = 2.0 ** math.floor(math.log2(torch.finfo(dtype).max / (HEADROOM[dtype] * float(x.abs().max()))))
    return (x * factor).to(dtype).float() / factor


def with_rounded_value(x: Tensor) -> Tensor:
    return rounded(x.detach(), torch.float8_e4m3fn) + (x - x.detach())


class Fp8Products(TorchFunctionMode):
    """Rounds the operands of every linear layer but the head."""

    def __init__(self, head: Tensor) -> None:
        super().__init__()
        self.head = head

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is not functional.linear or args[1] is self.head:
            return func(*args, **kwargs or {})
        x, weight, *bias = args
        product = functional.linear(with_rounded_value(x), with_rounded_value(weight))
        product.register_hook(lambda gradient: rounded(gradient, torch.float8_e5m2))
        return product + bias[0] if bias and bias[0] is not None else product


def gradients_by_pytorch(model: Model, tokens: Tensor) -> Weights:
    table = table_of(model)
    loss = model(tokens[None, :-1], tokens[None, 1:])
    return dict(zip(table, torch.autograd.grad(loss, list(table.values())), strict=True))


def gradients_by_us(model: Model, tokens: Tensor, trainer: Path) -> Weights:
    with our_run(model, tokens, [str(trainer), *FLAGS]) as run:
        (state_file,) = run.glob("state_00000002*")
        state = load_file(state_file)
        return {name: state[f"m/{name}@0"].view_as(like) for name, like in table_of(model).items()}


def check_model(model: Model, trainer: Path) -> list[bool]:
    tokens = write_state.synthetic_tokens(SEQ_LEN + 1, model.config.vocab)
    exact = gradients_by_pytorch(model, tokens)
    table = table_of(model)
    with Fp8Products(table.get("head", table["wte"])):
        expected = gradients_by_pytorch(model, tokens)
    zeros = {name: torch.zeros(()) for name in table}
    of_rounding = worst_errors(exact, expected, zeros)
    errors = worst_errors(gradients_by_us(model, tokens, trainer), expected, zeros)
    family = type(model).__name__
    return [
        judge(f"{family}, fp8: {kind}", error, SHARE * of_rounding[kind]) for kind, error in errors.items()
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trainer", type=Path, help="train_gpt2")
    trainer = parser.parse_args().trainer.resolve()
    if not trainer.is_file():
        parser.error(f"{trainer} is not a file. Build the trainer with `make`.")

    gpt2 = Gpt2(Config(context=SEQ_LEN, vocab=61, layers=2, heads=2, channels=32))
    gpt2.initialise()
    llama = lively_llama(replace(SMALL_LLAMAS["llama-small"], channels=32, hidden=48))
    verdicts = check_model(gpt2, trainer) + check_model(llama, trainer)
    print(f"overall okay: {int(all(verdicts))}")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
