"""The PyTorch peer for open models: transformers in pure BF16, with each layer compiled, Liger's fused
cross-entropy and fused AdamW. The weights are random. It prints a line for each step.

python -m dev.bench.hf_trainer Llama-3.2-1B -i tokens.bin -b 16 -t 2048 -d 32768
python -m dev.bench.hf_trainer Llama-3.2-1B -i tokens.bin -b 16 -t 2048 -d 32768 --lora 16
python -m dev.bench.hf_trainer Llama-3.2-1B --save FOLDER
"""

import argparse
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from dev.bench.shapes import SHAPES

SHARD_HEADER_BYTES = 1024

Loss = Callable[[torch.Tensor, torch.Tensor], Any]  # of inputs and targets


def random_model(config: dict[str, Any]) -> Any:
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(**config), dtype=torch.bfloat16)


def add_adapter(model: Any, rank: int) -> None:
    """PEFT's LoRA on every block matrix, in BF16. The rest of the model is frozen."""
    from peft import LoraConfig, get_peft_model  # noqa: PLC0415 - only this case needs it

    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    get_peft_model(model, config, autocast_adapter_dtype=False)


def compiled_loss(model: Any) -> Loss:
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss  # noqa: PLC0415 - needs a GPU

    for layer in model.model.layers:
        layer.compile()
    head, cross_entropy = model.lm_head, LigerFusedLinearCrossEntropyLoss()

    def loss_of(inputs: torch.Tensor, targets: torch.Tensor) -> Any:
        hidden = model.model(input_ids=inputs, use_cache=False).last_hidden_state
        return cross_entropy(head.weight, hidden.flatten(0, 1), targets, head.bias)

    return loss_of


def train(model: Any, loss_of: Loss, args: argparse.Namespace) -> None:
    """Without end. `args` has the values of our trainer's -i, -b, -t and -d."""
    ids = torch.from_numpy(np.fromfile(args.i, np.uint16, offset=SHARD_HEADER_BYTES).astype(np.int64)).cuda()
    rows = args.b * args.t
    starts = itertools.cycle(range(0, len(ids) - rows, rows))
    micro_batches = args.d // rows
    model.train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=3e-4, fused=True)
    for step in itertools.count(1):
        for start in itertools.islice(starts, micro_batches):
            loss = loss_of(ids[start : start + rows].view(args.b, args.t), ids[start + 1 : start + rows + 1])
            (loss / micro_batches).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step} | loss {loss.item():.4f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--save", type=Path, help="write the model there, and do not train")
    parser.add_argument("-i", type=Path, help="a shard of 16-bit ids within the model's vocabulary")
    for flag in ("-b", "-t", "-d", "--lora"):
        parser.add_argument(flag, type=int, help="as for our trainer")
    args = parser.parse_args()
    model = random_model(SHAPES[args.shape])
    if args.save:
        model.save_pretrained(args.save)
        return
    if args.lora:
        add_adapter(model, args.lora)
    train(model, compiled_loss(model), args)


if __name__ == "__main__":
    main()
