"""The Llama family in PyTorch, with the settings of llmc/model/spec.h."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from dev.reference.gpt2 import Config


@dataclass(frozen=True)
class LlamaConfig(Config):
    kv_heads: int
    head_size: int
    hidden: int
    tied: bool = True
    qk_norm: bool = False
    norm_epsilon: float = 1e-5
    rope_theta: float = 10000.0
    rope_factor: float = 1.0  # 1: no scaling
    rope_low_turns: float = 1.0
    rope_high_turns: float = 4.0
    rope_original_context: int = 8192


def llama_config(shape: Config, kv_heads: int | None = None, hidden: int | None = None) -> LlamaConfig:
    """By default the MLP has about as many weights as GPT-2's, rounded as llmc/formats/descriptors.h does."""
    granule = 256 if shape.channels >= 256 else 16
    return LlamaConfig(
        **vars(shape),
        kv_heads=kv_heads or shape.heads,
        head_size=shape.channels // shape.heads,
        hidden=hidden or math.ceil(8 * shape.channels / (3 * granule)) * granule,
    )


def llama_shape(descriptor: str) -> Config:
    """Of a new model such as "llama:d12"."""
    depth = int(descriptor.removeprefix("llama:d"))
    return Config(context=1024, vocab=50257, layers=depth, heads=depth, channels=64 * depth)


def rotary_angles(config: LlamaConfig) -> Tensor:
    """For each position and pair of channels."""
    speeds = config.rope_theta ** (-torch.arange(0, config.head_size, 2).double() / config.head_size)
    turns = speeds * config.rope_original_context / math.tau
    kept = ((turns - config.rope_low_turns) / (config.rope_high_turns - config.rope_low_turns)).clamp(0, 1)
    return torch.outer(
        torch.arange(config.context).double(), speeds.lerp(speeds / config.rope_factor, 1 - kept)
    )


def rotate(x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    """A pair is a channel in the first half of a head, and its counterpart in the second."""
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cosines - second * sines, second * cosines + first * sines], dim=-1)


def project(x: Tensor, *layers: nn.Linear) -> tuple[Tensor, ...]:
    """One product is faster than several, but Muon needs each matrix to be a parameter of its own."""
    joined = functional.linear(x, torch.cat([layer.weight for layer in layers]))
    return joined.split([layer.out_features for layer in layers], dim=-1)


class RmsNorm(nn.Module):
    """Unlike PyTorch's, it works in FP32 under autocast whatever its input's type."""

    def __init__(self, size: int, epsilon: float) -> None:
        super().__init__()
        self.epsilon = epsilon
        self.weight = nn.Parameter(torch.ones(size))

    def forward(self, x: Tensor) -> Tensor:
        exact = x.float()
        scale = torch.rsqrt(exact.square().mean(-1, keepdim=True) + self.epsilon)
        return (exact * scale * self.weight).to(x.dtype)


class Block(nn.Module):
    """Its modules are in the order of the parameter table."""

    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.config = config
        channels, head, epsilon = config.channels, config.head_size, config.norm_epsilon
        self.query = nn.Linear(channels, config.heads * head, bias=False)
        self.key = nn.Linear(channels, config.kv_heads * head, bias=False)
        self.value = nn.Linear(channels, config.kv_heads * head, bias=False)
        self.attention_out = nn.Linear(config.heads * head, channels, bias=False)
        self.gate = nn.Linear(channels, config.hidden, bias=False)
        self.up = nn.Linear(channels, config.hidden, bias=False)
        self.mlp_out = nn.Linear(config.hidden, channels, bias=False)
        self.norm1 = RmsNorm(channels, epsilon)
        self.query_norm = RmsNorm(head, epsilon) if config.qk_norm else nn.Identity()
        self.key_norm = RmsNorm(head, epsilon) if config.qk_norm else nn.Identity()
        self.norm2 = RmsNorm(channels, epsilon)

    def forward(self, x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
        config = self.config
        parts = project(self.norm1(x), self.query, self.key, self.value)
        q, k, v = (part.unflatten(-1, (-1, config.head_size)) for part in parts)
        q, k = rotate(self.query_norm(q), cosines, sines), rotate(self.key_norm(k), cosines, sines)
        q, k, v = (part.to(v.dtype).transpose(1, 2) for part in (q, k, v))
        attended = functional.scaled_dot_product_attention(
            q, k, v, is_causal=True, enable_gqa=config.kv_heads != config.heads
        )
        x = x + self.attention_out(attended.transpose(1, 2).flatten(2))
        gate, up = project(self.norm2(x), self.gate, self.up)
        return x + self.mlp_out(functional.silu(gate) * up)


class Llama(nn.Module):
    """`mask_padding` is as in Gpt2."""

    def __init__(self, config: LlamaConfig, device: str = "cpu", mask_padding: bool = True) -> None:
        super().__init__()
        self.config = config
        self.mask_padding = mask_padding
        with torch.device(device):
            self.token_embedding = nn.Parameter(torch.zeros(config.padded_vocab, config.channels))
            self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
            self.final_norm = RmsNorm(config.channels, config.norm_epsilon)
            self.head = (
                self.token_embedding if config.tied else nn.Parameter(self.token_embedding.data.clone())
            )
            angles = rotary_angles(config)[:, None]  # all heads share them
        self.cosines = nn.Buffer(angles.cos().float(), persistent=False)
        self.sines = nn.Buffer(angles.sin().float(), persistent=False)

    @torch.no_grad()
    def initialise(self, seed: int = 42, device: str = "cpu") -> None:
        """Drawn on the CPU, these are the weights that our trainers start from."""
        generator = torch.Generator(device).manual_seed(seed)

        def draw(weight: Tensor, deviation: float) -> None:
            values = torch.zeros(weight.shape, device=device)
            weight.copy_(values.normal_(0, deviation, generator=generator))

        draw(self.token_embedding[: self.config.vocab], 0.02)
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Linear) and name.endswith("_out"):
                draw(layer.weight, 0.02 / math.sqrt(2 * self.config.layers))
            elif isinstance(layer, nn.Linear):
                draw(layer.weight, 0.02)
        if not self.config.tied:
            draw(self.head[: self.config.vocab], 0.02)

    def logits(self, inputs: Tensor) -> Tensor:
        x, length = functional.embedding(inputs, self.token_embedding), inputs.shape[1]
        for block in self.blocks:
            x = block(x, self.cosines[:length], self.sines[:length])
        logits = functional.linear(self.final_norm(x), self.head)
        return logits[..., : self.config.vocab] if self.mask_padding else logits

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """The mean loss."""
        return functional.cross_entropy(self.logits(inputs).flatten(0, 1), targets.flatten())
