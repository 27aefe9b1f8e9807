"""GPT-2 in PyTorch: the oracle for our results, and the peer for our speed."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Config:
    context: int
    vocab: int
    layers: int
    heads: int
    channels: int

    @property
    def padded_vocab(self) -> int:
        return math.ceil(self.vocab / 128) * 128


def config_of(descriptor: str) -> Config:
    """The shape of a new GPT-2 such as "d12"."""
    channels = {"d6": 384, "d12": 768, "d24": 1024, "d36": 1280, "d48": 1600}[descriptor]
    return Config(
        context=1024, vocab=50257, layers=int(descriptor[1:]), heads=channels // 64, channels=channels
    )


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        channels = config.channels
        self.heads = config.heads
        self.norm1 = nn.LayerNorm(channels)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.attention_out = nn.Linear(channels, channels)
        self.norm2 = nn.LayerNorm(channels)
        self.mlp_in = nn.Linear(channels, 4 * channels)
        self.mlp_out = nn.Linear(4 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        thirds = self.qkv(self.norm1(x)).chunk(3, dim=-1)
        q, k, v = (third.unflatten(-1, (self.heads, -1)).transpose(1, 2) for third in thirds)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.attention_out(attended.transpose(1, 2).flatten(2))
        hidden = functional.gelu(self.mlp_in(self.norm2(x)), approximate="tanh")
        return x + self.mlp_out(hidden)


class Gpt2(nn.Module):
    """With `mask_padding` off the padding's logits count as real ones, which is PyTorch's fastest way."""

    def __init__(self, config: Config, device: str = "cpu", mask_padding: bool = True) -> None:
        super().__init__()
        self.config = config
        self.mask_padding = mask_padding
        with torch.device(device):
            self.token_embedding = nn.Parameter(torch.zeros(config.padded_vocab, config.channels))
            self.position_embedding = nn.Parameter(torch.zeros(config.context, config.channels))
            self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
            self.final_norm = nn.LayerNorm(config.channels)

    @torch.no_grad()
    def initialise(self, seed: int = 42, device: str = "cpu") -> None:
        """Drawn on the CPU, these are the weights that our trainers and llm.c start from."""
        generator = torch.Generator(device).manual_seed(seed)

        def draw(weight: Tensor, deviation: float) -> None:
            weight.copy_(torch.empty(weight.shape, device=device).normal_(0, deviation, generator=generator))

        draw(self.token_embedding[: self.config.vocab], 0.02)
        draw(self.position_embedding, 0.02)
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Linear):
                draw(
                    layer.weight, 0.02 / math.sqrt(2 * self.config.layers) if name.endswith("_out") else 0.02
                )
                layer.bias.zero_()

    def logits(self, inputs: Tensor) -> Tensor:
        x = functional.embedding(inputs, self.token_embedding) + self.position_embedding[: inputs.shape[1]]
        for block in self.blocks:
            x = block(x)
        logits = functional.linear(self.final_norm(x), self.token_embedding)
        return logits[..., : self.config.vocab] if self.mask_padding else logits

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """The mean loss."""
        return functional.cross_entropy(self.logits(inputs).flatten(0, 1), targets.flatten())
