"""Per-channel statistics of a model's bfloat16 activations, as quantisation needs them.

AWQ scales channels by their mean |x|, SmoothQuant by their max |x|, and others by their variance.
Each is a column reduction over all the calibration tokens. This prints the time and the error of
each, beside MLX's, for the inputs of every linear layer of a small model with random weights.
"""

import argparse
import time
from collections.abc import Callable

import mlx.core as mx
from mlx import nn

import mlx_axpby as ax

Statistic = Callable[[mx.array], mx.array]

VOCABULARY = 1000

#: Ours, then MLX's. `dtype=` keeps the float32 result, for which MLX has to copy the input.
STATISTICS: dict[str, tuple[Statistic, Statistic]] = {
    "mean |x|": (
        lambda x: ax.mean(x, axis=(0, 1), map=ax.abs, dtype=mx.float32),
        lambda x: mx.mean(mx.abs(x), axis=(0, 1)),
    ),
    "max |x|": (
        lambda x: ax.max(x, axis=(0, 1), map=ax.abs, dtype=mx.float32),
        lambda x: mx.max(mx.abs(x), axis=(0, 1)),
    ),
    "variance": (
        lambda x: ax.var(x, axis=(0, 1), dtype=mx.float32),
        lambda x: mx.var(x, axis=(0, 1)),
    ),
}


class Model(nn.Module):
    """An embedding and a feed-forward block, with outsized channels as language models have."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.norm = nn.RMSNorm(width)
        self.norm.weight = mx.where(mx.arange(width) % 29 == 0, 20.0, 1.0)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def linear_inputs(self, tokens: mx.array) -> dict[str, mx.array]:
        normed = self.norm(self.embedding(tokens))
        return {"up": normed, "down": nn.silu(self.up(normed))}


def measure(statistic: Statistic, x: mx.array, exact: mx.array) -> str:
    """The best of three times, and the largest relative error of a channel."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        mx.eval(result := statistic(x))
        seconds.append(time.perf_counter() - start)
    with mx.stream(mx.cpu):
        error = float(mx.abs(result.astype(mx.float64) / exact - 1).max())
    return f"{1e3 * min(seconds):9.2f}{error:9.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sequences", type=int, default=64)
    parser.add_argument("--length", type=int, default=512, help="tokens in a sequence")
    parser.add_argument("--width", type=int, default=64)
    args = parser.parse_args()
    if min(args.sequences * args.length - 1, args.length, args.width) < 1:
        parser.error("sizes must be positive, with at least two tokens in all")

    mx.random.seed(0)
    model = Model(args.width)
    model.set_dtype(mx.bfloat16)
    activations = model.linear_inputs(
        mx.random.randint(0, VOCABULARY, (args.sequences, args.length))
    )
    mx.eval(activations)

    print(f"{'':16}{'mlx_axpby':>18}{'MLX':>18}{'MLX in float32':>18}")
    print(f"{'layer':6}{'statistic':10}" + f"{'ms':>9}{'error':>9}" * 3)
    for layer, x in activations.items():
        for name, (ours, plain) in STATISTICS.items():
            with mx.stream(mx.cpu):
                exact = plain(x.astype(mx.float64))
            widened = mx.compile(lambda a, plain=plain: plain(a.astype(mx.float32)))
            versions = [ours, mx.compile(plain), widened]
            print(f"{layer:6}{name:10}" + "".join(measure(f, x, exact) for f in versions))


if __name__ == "__main__":
    main()
