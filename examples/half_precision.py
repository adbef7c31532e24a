"""Fine-tunes a small byte-level language model at a rate of 1e-5, in float32 and in half types.

Most updates are then smaller than half the spacing of a half weight, so rounding to the nearest
loses them. The text is the language reference that comes with Python.
"""

import argparse
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
from matplotlib.figure import Figure
from mlx.utils import tree_map
from tqdm import trange

import mlx_axpby as ax

CONTEXT, EMBEDDED, HIDDEN, BYTES = 8, 16, 128, 128
BATCH = 128
RATE = 1e-5
REPORTS = 10
TEXT = mx.array(list("".join(topics.values()).encode("ascii", "ignore")))

#: The first is the judge of the others.
RUNS = {
    "float32": (mx.float32, optim.AdamW),
    "bfloat16, MLX": (mx.bfloat16, optim.AdamW),
    "bfloat16, mlx-axpby": (mx.bfloat16, ax.optimizers.AdamW),
    "float16, MLX": (mx.float16, optim.AdamW),
    "float16, mlx-axpby": (mx.float16, ax.optimizers.AdamW),
}


class Model(nn.Module):
    """Predicts a byte from those before it."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(BYTES, EMBEDDED)
        self.hidden = nn.Linear(CONTEXT * EMBEDDED, HIDDEN)
        self.head = nn.Linear(HIDDEN, BYTES)

    def __call__(self, windows: mx.array) -> mx.array:
        x = self.embedding(windows[:, :-1]).flatten(1)
        logits = self.head(ax.tanh(self.hidden(x)))
        return ax.cross_entropy(logits, windows[:, -1], reduction="mean")


def windows(count: int, seed: int) -> mx.array:
    starts = mx.random.randint(0, len(TEXT) - CONTEXT, (count, 1), key=mx.random.key(seed))
    return TEXT[starts + mx.arange(CONTEXT + 1)]


def train(model: Model, optimizer: optim.Optimizer, steps: int, name: str) -> list[float]:
    """The loss of a fixed sample, in float32, at even intervals."""
    state, judge, sample = [model.state, optimizer.state], Model(), windows(1024, 0)

    @partial(mx.compile, inputs=state, outputs=state)
    def step(batch: mx.array) -> None:
        optimizer.update(model, nn.value_and_grad(model, model)(batch)[1])

    def loss() -> float:
        return judge.update(tree_map(lambda a: a.astype(mx.float32), model.parameters()))(
            sample
        ).item()

    losses = [loss()]
    for done in trange(1, steps + 1, desc=name, leave=False, disable=None):
        step(windows(BATCH, done))
        mx.eval(state)
        if done % (steps // REPORTS) == 0:
            losses.append(loss())
    return losses


def plot(curves: dict[str, list[float]], steps: int, path: Path) -> None:
    figure = Figure(figsize=(6, 4), layout="tight")
    axes = figure.subplots(subplot_kw={"xlabel": "step", "ylabel": "loss"})
    for (name, losses), style in zip(curves.items(), ["-", "-", "o", "-", "+"], strict=True):
        label = name if losses[-1] == losses[-1] else f"{name}: NaN"
        axes.plot([i * (steps // REPORTS) for i in range(len(losses))], losses, style, label=label)
    axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000, help=f"at least {REPORTS}")
    parser.add_argument("--output", type=Path, default=Path("half_precision.png"))
    args = parser.parse_args()
    if args.steps < REPORTS:
        parser.error(f"--steps must be at least {REPORTS}")

    mx.random.seed(0)
    pretrained = Model()
    train(pretrained, optim.AdamW(1e-3), 2 * REPORTS, "pretraining")
    pretrained.set_dtype(mx.bfloat16)  # so that all runs start from the same weights
    curves = {}
    for name, (dtype, optimizer) in RUNS.items():
        model = Model().update(pretrained.parameters())
        model.set_dtype(dtype)
        losses = curves[name] = train(
            model, optimizer(RATE, bias_correction=True), args.steps, name
        )
        share = (losses[0] - losses[-1]) / (losses[0] - curves["float32"][-1])
        print(f"{name}: from {losses[0]:.3f} to {losses[-1]:.3f}, {share:.1%} of float32's fall")
    plot(curves, args.steps, args.output)
    print(f"The curves are in {args.output}")


if __name__ == "__main__":
    main()
