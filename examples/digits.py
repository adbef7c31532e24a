"""scikit-learn's digits, for the examples that train on them."""

from collections.abc import Callable

import mlx.core as mx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

PIXELS = 64
CLASSES = 10


def load() -> list[mx.array]:
    """Training images, test images, training labels and test labels."""
    images, labels = load_digits(return_X_y=True)
    parts = train_test_split(images / 16, labels, test_size=0.2, random_state=0, stratify=labels)
    return [mx.array(part) for part in parts]


def shuffled_batches(count: int, size: int) -> mx.array:
    """A row of sample numbers for each whole batch."""
    return mx.random.permutation(count)[: count // size * size].reshape(-1, size)


def accuracy(model: Callable[[mx.array], mx.array], images: mx.array, labels: mx.array) -> float:
    return (model(images).argmax(axis=1) == labels).mean().item()
