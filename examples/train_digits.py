"""Train a small residual network on scikit-learn's digits.

Each block mixes its input and its branch with two learned gates, and the optimizer is SGD with
momentum. All three are `ax.axpby`, under `mx.compile`.
"""

import argparse
import math
from functools import partial
from pathlib import Path

import mlx.core as mx
import mlx.nn as nn
from matplotlib.figure import Figure
from mlx.utils import tree_map
from tqdm import trange

import digits
import mlx_axpby as ax

WIDTH = 64
BLOCKS = 3
BATCH = 64
LEARNING_RATE = 0.3
MOMENTUM = 0.9


class GatedBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.linear = nn.Linear(WIDTH, WIDTH)
        self.keep = mx.array(1.0)
        self.add = mx.array(0.5)

    def __call__(self, x: mx.array) -> mx.array:
        return ax.axpby(x, nn.relu(self.linear(self.norm(x))), self.keep, self.add)


def train(model: nn.Module, images: mx.array, labels: mx.array, epochs: int) -> list[float]:
    """The mean loss of each epoch."""
    velocity = [tree_map(mx.zeros_like, model.parameters())]
    state = [model.state, velocity]

    def loss_of(x: mx.array, y: mx.array) -> mx.array:
        return nn.losses.cross_entropy(model(x), y, reduction="mean")

    # The rate is an array, so changing it does not make MLX compile the step again.
    @partial(mx.compile, inputs=state, outputs=state)
    def step(x: mx.array, y: mx.array, rate: mx.array) -> mx.array:
        loss, grads = nn.value_and_grad(model, loss_of)(x, y)
        average = partial(ax.axpby, alpha=MOMENTUM, beta=1 - MOMENTUM)
        descend = partial(ax.axpby, alpha=1, beta=-rate)
        velocity[0] = tree_map(average, velocity[0], grads)
        model.update(tree_map(descend, model.parameters(), velocity[0]))
        return loss

    losses = []
    for epoch in (progress := trange(epochs, unit="epoch")):
        rate = mx.array(LEARNING_RATE * (1 + math.cos(math.pi * epoch / epochs)) / 2)
        total = 0.0
        batches = digits.shuffled_batches(len(images), BATCH)
        for batch in batches:
            loss = step(images[batch], labels[batch], rate)
            mx.eval(loss, state)
            total += loss.item()
        losses.append(total / len(batches))
        progress.set_postfix(loss=f"{losses[-1]:.4f}")
    return losses


def plot(losses: list[float], path: Path) -> None:
    figure = Figure(figsize=(6, 4), layout="tight")
    axes = figure.subplots()
    axes.semilogy(range(1, len(losses) + 1), losses)
    axes.set(xlabel="epoch", ylabel="training loss", title="Digits")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--plot", type=Path, default=Path("digits_loss.png"))
    args = parser.parse_args()

    print(f"training on {mx.default_device()} with {ax.info()}", flush=True)
    mx.random.seed(0)
    train_images, test_images, train_labels, test_labels = digits.load()
    blocks = [GatedBlock() for _ in range(BLOCKS)]
    model = nn.Sequential(
        nn.Linear(digits.PIXELS, WIDTH),
        *blocks,
        nn.LayerNorm(WIDTH),
        nn.Linear(WIDTH, digits.CLASSES),
    )
    plot(train(model, train_images, train_labels, args.epochs), args.plot)

    print("learned gates:", *(f"({b.keep.item():.2f}, {b.add.item():.2f})" for b in blocks))
    print(f"loss plot: {args.plot}")
    print(f"test accuracy: {digits.accuracy(model, test_images, test_labels):.3f}")


if __name__ == "__main__":
    main()
