"""Trees with results of another type, and with a leaf that broadcasts."""

import mlx.core as mx
import numpy as np

import mlx_axpby as ax
from arrays import FLOATS
from families.tree.records import ANY
from mlx_axpby._families.tree import ULPS
from record import Input, Op

OPS = [
    Op(
        "tree_axpby-dtype",
        lambda x, y: ax.tree_axpby({"w": x}, {"w": y}, 0.75, -1.625, dtype=mx.float32)["w"],
        lambda x, y: 0.75 * x - 1.625 * y,
        (ANY, Input(lambda rng, shape: ANY.draw(rng, shape[-1:]))),
        FLOATS,
        ulps=ULPS["tree_axpby"],
        magnitude=lambda x, y: np.abs(0.75 * x) + np.abs(1.625 * y),
        converts=False,
    ),
]
