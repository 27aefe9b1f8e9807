"""A small tokenizer built like Llama 3's, whose own is behind a licence agreement."""

import json

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BEGIN, END, END_OF_TURN = "<|begin_of_text|>", "<|end_of_text|>", "<|eot_id|>"
ORDINARY_TOKENS = ["<think>", "self.", "of the"]  # found in any text, and across the ends of words


def train_llama3_tokenizer(texts: list[str], size: int, first_id: int = 0) -> Tokenizer:
    """Ids below `first_id` go to tokens that no text gives."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)

    document = json.loads(tokenizer.to_str())
    model = document["model"]
    del model["merges"][4::5]  # so that some tokens are reached only as whole words
    model["vocab"] = {token: first_id + index for token, index in model["vocab"].items()}
    model["vocab"] |= {f"<unused{index}>": index for index in range(first_id)}
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.add_special_tokens([BEGIN, END, END_OF_TURN])
    tokenizer.add_tokens(ORDINARY_TOKENS)
    begin = processors.TemplateProcessing(
        single=f"{BEGIN} $A", special_tokens=[(BEGIN, tokenizer.token_to_id(BEGIN))]
    )
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), begin])
    return tokenizer
