"""One epoch of LoRA with TRL, for dev.bench.laptop and conversations. Prints each step's tokens and time."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from huggingface_hub import constants, snapshot_download
from peft import LoraConfig
from transformers import AutoModelForCausalLM, TrainerCallback
from trl import SFTConfig, SFTTrainer

from dev.reference.check_gsm8k import MODEL, RANK, encode, read_records


class StepLines(TrainerCallback):  # type: ignore[misc]  # transformers is not type-checked
    def __init__(self) -> None:
        self.tokens, self.ended = 0, time.perf_counter()

    def on_log(self, *_: Any, **passed: Any) -> None:
        logs, now = passed["logs"], time.perf_counter()
        if "loss" not in logs:
            return
        tokens, milliseconds = int(logs["num_tokens"]), 1000 * (now - self.ended)
        print(
            f"step | loss {logs['loss']} | {tokens - self.tokens} tokens | {milliseconds:.2f} ms", flush=True
        )
        self.tokens, self.ended = tokens, now


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path)
    parser.add_argument("--weights", choices=["float32", "bfloat16"], default="bfloat16")
    parser.add_argument("--autocast", action="store_true", help="TRL's bf16=True")
    parser.add_argument("--checkpointing", action="store_true", help="recompute activations")
    parser.add_argument("--batch", type=int, default=1, help="conversations in a micro-batch, padded")
    parser.add_argument("--step", type=int, default=4, help="conversations in a step")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument(
        "--packing", type=int, help="on a GPU, pack rows this long, which --batch and --step count"
    )
    parser.add_argument("--attention", default="sdpa", help="transformers' attn_implementation")
    parser.add_argument("--liger", action="store_true")
    args = parser.parse_args()
    if args.model == MODEL:
        snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    constants.HF_HUB_OFFLINE = True  # or else TRL reports its use
    with tempfile.TemporaryDirectory() as scratch:
        config = SFTConfig(
            scratch,
            num_train_epochs=1,
            per_device_train_batch_size=args.batch,
            gradient_accumulation_steps=args.step // args.batch,
            learning_rate=2e-4,
            gradient_checkpointing=args.checkpointing,
            bf16=args.autocast,
            use_cpu=not args.packing,
            packing=bool(args.packing),
            max_length=args.packing or 1024,
            use_liger_kernel=args.liger,
            logging_steps=1,
            disable_tqdm=True,
            save_strategy="no",
            report_to="none",
        )
        trainer: Any = SFTTrainer(
            AutoModelForCausalLM.from_pretrained(
                args.model, dtype=getattr(torch, args.weights), attn_implementation=args.attention
            ),
            args=config,
            train_dataset=Dataset.from_list(encode(read_records(args.records), args.model)),
            peft_config=LoraConfig(
                task_type="CAUSAL_LM", r=RANK, lora_alpha=2 * RANK, target_modules="all-linear"
            ),
            callbacks=[StepLines()],
        )
        trainer.train()


if __name__ == "__main__":
    main()
