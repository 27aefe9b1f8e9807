"""Times cuDNN's causal attention through PyTorch, sustained. Its backward pass is not deterministic.

python -m dev.bench.cudnn_attention
"""

import argparse
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


def milliseconds(work: Callable[[], object], seconds: float, device: str) -> float:
    """A burst runs at a clock that training does not keep, so as long a time goes by first."""

    def run_for_a_while() -> float:
        start, calls = time.monotonic(), 0
        while time.monotonic() - start < seconds:
            for _ in range(100):
                work()
            calls += 100
            if device == "cuda":
                torch.cuda.synchronize()
        return 1000 * (time.monotonic() - start) / calls

    work()
    run_for_a_while()
    return run_for_a_while()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-b", "--batch", type=int, default=64)
    parser.add_argument("-t", "--seq-len", type=int, default=1024)
    parser.add_argument("--heads", type=int, default=12)
    parser.add_argument("--head-size", type=int, default=64)
    parser.add_argument(
        "--seconds", type=float, default=2, help="of warm-up and again of timing, for each figure"
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only tries the script")
    args = parser.parse_args()

    # Views into one packed tensor, as in training. The gradients stay apart, which spares PyTorch a copy.
    packed = (args.batch, args.seq_len, 3, args.heads, args.head_size)
    qkv = torch.randn(packed, device=args.device, dtype=torch.bfloat16)
    q, k, v = (third.transpose(1, 2).detach().requires_grad_() for third in qkv.unbind(2))

    def forward() -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if args.device == "cuda" else SDPBackend.MATH):
        d_out = torch.randn_like(forward())
        alone = milliseconds(forward, args.seconds, args.device)
        both = milliseconds(
            lambda: torch.autograd.grad(forward(), (q, k, v), d_out), args.seconds, args.device
        )
    operations = 2 * args.batch * args.heads * args.seq_len**2 * args.head_size  # two products, half masked
    print(f"forward               {alone:8.4f} ms {operations / alone / 1e9:6.0f} TFLOP/s")
    print(f"forward and backward  {both:8.4f} ms {3.5 * operations / both / 1e9:6.0f} TFLOP/s")


if __name__ == "__main__":
    main()
