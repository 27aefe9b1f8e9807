"""The Unsloth peer: LoRA on every block matrix of a saved model. It prints a line for each step.

python -m dev.bench.unsloth_trainer FOLDER -i tokens.bin -b 4 -t 2048 -d 32768 --lora 16 [--nf4]
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any


def open_model(saved: Path, scratch: Path, args: argparse.Namespace) -> Any:
    os.environ.update(HF_HUB_OFFLINE="1", UNSLOTH_DISABLE_STATISTICS="1")
    import unsloth  # noqa: PLC0415 - it reads those variables, and must come before transformers

    # isort: split
    import tokenizers  # noqa: PLC0415
    import transformers  # noqa: PLC0415

    # It opens no model without a tokenizer, though the data is already ids.
    for file in saved.resolve().iterdir():
        (scratch / file.name).symlink_to(file)
    special = {f"{role}_token": f"<{role}>" for role in ("pad", "bos", "eos", "unk")}
    vocabulary = tokenizers.models.WordLevel({text: i for i, text in enumerate(special.values())}, "<unk>")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(vocabulary), **special
    )
    tokenizer.save_pretrained(scratch)

    loader = unsloth.FastLanguageModel
    base, _ = loader.from_pretrained(
        str(scratch), max_seq_length=args.t, load_in_4bit=args.nf4, fix_tokenizer=False
    )
    recomputation = "unsloth" if args.nf4 else False
    return loader.get_peft_model(
        base, r=args.lora, lora_alpha=2 * args.lora, use_gradient_checkpointing=recomputation
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="a Hugging Face model")
    parser.add_argument("-i", type=Path, required=True, help="a shard of 16-bit ids")
    for flag in ("-b", "-t", "-d", "--lora"):
        parser.add_argument(flag, type=int, required=True, help="as for our trainer")
    parser.add_argument("--nf4", action="store_true", help="a 4-bit base, with its blocks recomputed")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = open_model(args.folder, Path(scratch), args)

        import torch  # noqa: PLC0415 - after Unsloth

        from dev.bench.hf_trainer import train  # noqa: PLC0415

        def loss_of(inputs: torch.Tensor, _targets: torch.Tensor) -> Any:
            with torch.autocast("cuda", torch.bfloat16):
                return model(input_ids=inputs, labels=inputs, use_cache=False).loss

        train(model, loss_of, args)


if __name__ == "__main__":
    main()
