"""Short runs of an optimizer on a fixed problem."""

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten, tree_map

from arrays import assert_identical, from_numpy

SHAPES = {"layers": [{"weight": (5, 8), "bias": (5,)}, {}, {"weight": (3, 5)}], "scale": ()}
#: Each optimizer, with arguments that bring all its state into use.
ARGUMENTS = {
    "Adam": {},
    "AdamW": {"bias_correction": True},
    "SGD": {"momentum": 0.9},
    "Lion": {"weight_decay": 0.1},
}


def tree(seed, dtype=mx.float32, shapes=SHAPES):
    """Its values are exact in every float type, and depend on no library's random numbers."""
    if isinstance(shapes, dict):
        return {key: tree(seed + len(key), dtype, item) for key, item in shapes.items()}
    if isinstance(shapes, list):
        return [tree(seed + i, dtype, item) for i, item in enumerate(shapes)]
    places = np.arange(np.prod(shapes, dtype=int)).reshape(shapes)
    return from_numpy(((places + seed) ** 3 % 251 - 125) / 64, dtype)


def run(optimizer, parameters, steps):
    for step in steps:
        gradients = tree_map(lambda g, p: g.astype(p.dtype), tree(100 + step), parameters)
        parameters = optimizer.apply_gradients(gradients, parameters)
        mx.eval(parameters, optimizer.state)
    return parameters


def flat(*trees):
    return dict(tree_flatten(list(trees)))


def assert_same_trees(found, expected):
    found, expected = flat(found), flat(expected)
    assert found.keys() == expected.keys()
    for name, a in found.items():
        assert_identical(a, expected[name])
