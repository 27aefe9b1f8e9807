"""What the comparisons with transformers and llama.cpp share, whatever the family of models."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

from dev.reference import llmc_files
from dev.reference.write_state import synthetic_tokens

GPT2 = "openai-community/gpt2"
TEXT = "The café's owner said: naïve owls don't swim.\nThey fly, 12 at a time, to 東京 and back.\n"
PROMPT = "The café's"
NEW_TOKENS = 24


def output_of(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, stdin=subprocess.DEVNULL, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{command} failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout.decode(errors="replace")  # llama.cpp prints pieces of characters


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise SystemExit(f"{what}: {found!r}, but expected {expected!r}")
    print(f"{what}: {found!r}")


def expect_near(what: str, error: float, limit: float) -> None:
    if not error <= limit:
        raise SystemExit(f"{what}: off by {error:.1e}, more than {limit}")
    print(f"{what}: off by {error:.1e}")


@dataclass
class Checks:
    trainer: Path
    llama_bin: Path
    scratch: Path

    def export(self, model: object, form: str, *flags: str) -> Path:
        path = self.scratch / f"{Path(str(model)).name}.{form}"
        output_of(self.trainer, "export", "-e", model, "--format", form, "-o", path, "--replace", *flags)
        return path

    def compare_loss(self, what: str, ours: object, theirs: Any) -> None:
        tokens = synthetic_tokens(33, theirs.config.vocab_size)
        llmc_files.write_tokens(path := self.scratch / "probe.bin", tokens)
        result = json.loads(output_of(self.trainer, "eval", "-e", ours, "-j", path, "-t", 32, "--json"))
        loss = functional.cross_entropy(theirs(tokens[None, :-1]).logits[0].double(), tokens[1:])
        expect_near(f"{what}: loss", abs(result["loss"] - loss.item()), 1e-4)

    def compare_text(self, what: str, model: object, folder: object, *gguf_flags: str) -> None:
        """`folder` is the same model for transformers."""
        tokenizer = AutoTokenizer.from_pretrained(folder)
        theirs = AutoModelForCausalLM.from_pretrained(folder)
        self.compare_loss(what, model, theirs)
        ids = theirs.generate(
            **tokenizer(PROMPT, return_tensors="pt"), max_new_tokens=NEW_TOKENS, do_sample=False
        )
        expected = tokenizer.decode(ids[0])
        shown = expected.removeprefix(tokenizer.bos_token or "")  # we print only what the user wrote
        greedy = ["--prompt", PROMPT, "-g", NEW_TOKENS, "--temperature", 0]
        expect(f"{what}: generate", output_of(self.trainer, "generate", "-e", model, *greedy), shown + "\n")
        gguf = self.export(model, "gguf", *gguf_flags)
        # This one is always greedy. llama-completion can lose its last tokens as it exits.
        text = output_of(self.llama_bin / "llama-simple", "-m", gguf, "-n", NEW_TOKENS, PROMPT)
        expect(f"{what}: llama.cpp", text, expected + "\n")
