"""Train a small top-2 mixture of experts on scikit-learn's digits.

Each expert has a fixed number of seats. `ax.scatter_add_along_axis` seats the samples and
`ax.take_along_axis` fetches the results. A sample that finds its expert full gets an index out of
range, so the first drops it and the second gives it zeros, with no masks.
"""

import argparse
import math

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
from tqdm import trange

import digits
import mlx_axpby as ax

WIDTH = 32
EXPERTS = 6
CHOICES = 2
#: Seats, as a multiple of what an even spread would need.
CAPACITY = 1.25
#: The weight of the loss that spreads the samples evenly.
BALANCE = 0.05
BATCH = 64
LEARNING_RATE = 0.01


class Mixture(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(digits.PIXELS, WIDTH), nn.LayerNorm(WIDTH))
        self.router = nn.Linear(WIDTH, EXPERTS)
        self.up = mx.random.normal((EXPERTS, WIDTH, WIDTH), scale=WIDTH**-0.5)
        self.down = mx.random.normal((EXPERTS, WIDTH, digits.CLASSES), scale=WIDTH**-0.5)

    def __call__(self, images: mx.array) -> mx.array:
        return self.classify(images, capacity=EXPERTS / CHOICES)[0]  # a seat for everyone

    def classify(self, images: mx.array, capacity: float) -> tuple[mx.array, mx.array, mx.array]:
        """The logits, the router's mean probability of each expert, and its share of choices."""
        x = self.embed(images)
        scores = self.router(x)
        chosen = mx.argsort(-scores)[:, :CHOICES]
        gates = mx.softmax(ax.take_along_axis(scores, chosen), axis=1)

        # One row for each choice. Its turn is the number of earlier rows with the same expert.
        expert = chosen.reshape(-1, 1)
        choices = ax.scatter_add_along_axis(mx.zeros((len(expert), EXPERTS), mx.int32), expert, 1)
        turn = ax.take_along_axis(mx.cumsum(choices, axis=0, inclusive=False), expert)
        seats = math.ceil(capacity * len(expert) / EXPERTS)
        seat = mx.where(turn < seats, expert * seats + turn, EXPERTS * seats)

        empty = mx.zeros((EXPERTS * seats, WIDTH))
        seated = ax.scatter_add_along_axis(empty, seat, mx.repeat(x, CHOICES, axis=0), axis=0)
        answers = ax.elu(seated.reshape(EXPERTS, seats, WIDTH) @ self.up) @ self.down
        fetched = ax.take_along_axis(answers.flatten(0, 1), seat, axis=0, fill_value=0)
        logits = (gates[..., None] * fetched.reshape(len(x), CHOICES, -1)).sum(axis=1)
        return logits, mx.softmax(scores, axis=1).mean(axis=0), choices.mean(axis=0)


def train(model: Mixture, images: mx.array, labels: mx.array, epochs: int) -> None:
    schedule = optim.cosine_decay(LEARNING_RATE, epochs * (len(images) // BATCH))
    optimizer = optim.Adam(schedule, bias_correction=True)

    def loss_of(x: mx.array, y: mx.array) -> mx.array:
        logits, probabilities, shares = model.classify(x, CAPACITY)
        right = ax.take_along_axis(logits, y[:, None])
        cross_entropy = mx.logsumexp(logits, axis=1).mean() - right.mean()
        return cross_entropy + BALANCE * EXPERTS * (probabilities * shares).sum()

    for _ in (progress := trange(epochs, unit="epoch")):
        for batch in digits.shuffled_batches(len(images), BATCH):
            loss, grads = nn.value_and_grad(model, loss_of)(images[batch], labels[batch])
            optimizer.update(model, grads)
            mx.eval(loss, model.state, optimizer.state)
        progress.set_postfix(loss=f"{loss.item():.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()

    print(f"training on {mx.default_device()} with {ax.info()}", flush=True)
    mx.random.seed(0)
    train_images, test_images, train_labels, test_labels = digits.load()
    model = Mixture()
    train(model, train_images, train_labels, args.epochs)

    shares = model.classify(test_images, CAPACITY)[2]
    print("share of each expert:", *(f"{share:.2f}" for share in shares.tolist()))
    print(f"test accuracy: {digits.accuracy(model, test_images, test_labels):.3f}")


if __name__ == "__main__":
    main()
