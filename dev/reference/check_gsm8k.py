"""Fine-tunes SmolLM2-135M-Instruct on GSM8K with our defaults, then with TRL at the same settings.

transformers scores both adapters on the test file, and both answer its first questions, ours in llama.cpp.

python -m dev.reference.check_gsm8k gsm8k_train.jsonl gsm8k_test.jsonl --llama-bin FOLDER
"""

import argparse
import json
import random
import re
import tempfile
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from huggingface_hub import constants, snapshot_download
from peft import LoraConfig, PeftModel
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

from dev.reference.model_checks import expect, expect_near, output_of

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANK = 16
QUESTIONS = 25
ANSWER_TOKENS = 400
LAST_LINE = r"\n#### \S+ *"

Record = dict[str, str]


def read_records(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def load_base(dtype: torch.dtype = torch.float32) -> Any:
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype)


def encode(records: list[Record], model: str = MODEL) -> list[dict[str, list[int]]]:
    """The targets are the answer and its end token."""
    tokenizer, examples = AutoTokenizer.from_pretrained(model), []
    for record in records:
        question = [{"role": "user", "content": record["question"]}]
        start = tokenizer.apply_chat_template(question, add_generation_prompt=True, tokenize=False)
        prompt, answer = tokenizer([start, record["answer"] + tokenizer.eos_token]).input_ids
        examples.append({"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer})
    return examples


@torch.no_grad()
def loss_on(model: Any, records: list[Record]) -> float:
    total, count = 0.0, 0
    for example in encode(records):
        labels = torch.tensor(example["labels"][1:])
        logits = model.eval()(input_ids=torch.tensor([example["input_ids"][:-1]])).logits[0]
        total += functional.cross_entropy(logits, labels, reduction="sum").item()
        count += int((labels >= 0).sum())
    return total / count


def train_with_trl(
    records: list[Record], settings: dict[str, str], steps: int, bf16: bool, folder: Path
) -> Any:
    """A step takes as many whole conversations as ours hold on average, one at a time to save padding."""
    epochs = float(settings["--epochs"])
    config = SFTConfig(
        str(folder),
        num_train_epochs=epochs,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=round(epochs * len(records) / steps),
        learning_rate=float(settings["--learning-rate"]),
        lr_scheduler_type=settings["--schedule"],
        warmup_steps=int(settings["--warmup"]),
        adam_beta1=float(settings["--beta1"]),
        adam_beta2=float(settings["--beta2"]),
        adam_epsilon=float(settings["--eps"]),
        weight_decay=float(settings["--weight-decay"]),
        max_grad_norm=float(settings["--clip"]),
        activation_checkpointing=False,
        bf16=False,
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
        report_to="none",
    )
    adapter = LoraConfig(task_type="CAUSAL_LM", r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
    examples = Dataset.from_list(encode(records))
    base = load_base(torch.bfloat16 if bf16 else torch.float32)
    trainer: Any = SFTTrainer(base, args=config, train_dataset=examples, peft_config=adapter)
    trainer.train()
    trainer.model.save_pretrained(folder)
    return PeftModel.from_pretrained(load_base(), folder)


def llama_answers(llama_bin: Path, gguf: Path, records: list[Record], *sampling: object) -> list[bool]:
    """Whether each answer ends with #### and a number, and stops."""
    chat = [llama_bin / "llama-completion", "-m", gguf, "--jinja", "--single-turn", "--no-display-prompt"]
    answers = (output_of(*chat, *sampling, "-n", ANSWER_TOKENS, "-p", one["question"]) for one in records)
    return [bool(re.search(LAST_LINE + r"\[end of text\]", answer)) for answer in answers]


def greedy_answers(model: Any, records: list[Record]) -> list[bool]:
    """The same, in transformers."""
    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    questions = [[{"role": "user", "content": record["question"]}] for record in records]
    batch = tokenizer.apply_chat_template(
        questions, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    tokens = model.eval().generate(**batch, do_sample=False, max_new_tokens=ANSWER_TOKENS, use_cache=True)
    answers = tokenizer.batch_decode(tokens[:, batch["input_ids"].shape[1] :])
    return [bool(re.search(LAST_LINE + re.escape(tokenizer.eos_token), answer)) for answer in answers]


def check_answers(llama_bin: Path, gguf: Path, rival: Any, records: list[Record]) -> None:
    """So small a model often repeats itself under greedy decoding, so there TRL's sets the standard."""
    sampled = sum(llama_answers(llama_bin, gguf, records, "--seed", 1))
    ours, theirs = llama_answers(llama_bin, gguf, records, "--temp", 0), greedy_answers(rival, records)
    print(f"Of {len(records)} answers, these end with #### and a number, and stop:")
    print(f"{sampled} with llama.cpp's own sampling; {sum(ours)} greedy ones; {sum(theirs)} of TRL's, greedy")
    expect("four in five sampled answers have the new form", sampled >= 0.8 * len(records), True)
    # A sign test, at two standard deviations.
    differing = sum(a != b for a, b in zip(ours, theirs, strict=True))
    expect("greedy answers stop as often as TRL's", sum(theirs) - sum(ours) <= 2 * differing**0.5, True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--trainer", type=Path, default=Path("train_gpt2"))
    parser.add_argument("--llama-bin", type=Path, required=True)
    args = parser.parse_args()
    trainer, test = args.trainer.resolve(), read_records(args.test)
    snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    constants.HF_HUB_OFFLINE = True  # or else bitsandbytes asks for kernels, and TRL reports its use
    with tempfile.TemporaryDirectory() as scratch:
        run, adapter, gguf = (Path(scratch, name) for name in ("run", "adapter", "model.gguf"))
        fields = ["--prompt-field", "question", "--completion-field", "answer"]
        log = output_of(trainer, "-e", f"hf:{MODEL}", "-i", args.train, *fields, "--lora", RANK, "-o", run)
        print(log, flush=True)
        output_of(trainer, "export", "-e", run, "--format", "peft", "-o", adapter)
        output_of(trainer, "export", "-e", run, "--format", "gguf", "-o", gguf)
        ours = loss_on(PeftModel.from_pretrained(load_base(), adapter), test)
        print(f"test loss: {loss_on(load_base(), test):.4f} at the start, {ours:.4f} ours", flush=True)

        # We hold some records out, so TRL gets as few.
        examples = int(re.findall(r"training: (\d+) examples", log)[0])
        steps = int(re.findall(r"(\d+) steps of", log)[0])
        records = random.Random(0).sample(read_records(args.train), examples)
        settings = json.loads((run / "settings.json").read_text())
        bf16 = bool(re.search(r"precision +\| BF16", log))
        rival = train_with_trl(records, settings, steps, bf16, Path(scratch, "trl"))
        theirs = loss_on(rival, test)
        expect_near(f"test loss: {ours:.4f} ours, {theirs:.4f} TRL's", abs(ours / theirs - 1), 0.01)
        check_answers(args.llama_bin, gguf, rival, test[:QUESTIONS])


if __name__ == "__main__":
    main()
