"""`nn.Embedding` with a table that is trained.

MLX's gradient adds the rows of repeated tokens in the table's dtype, and on a GPU they contend.
"""

from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.embedding import Embedding
from mlx.nn.layers.quantized import QuantizedEmbedding

from mlx_axpby._ext import embedding
from mlx_axpby._patch.swap import Sample, Swap, dtype_of, noise, specimen


def call(self: Module, x: Any) -> mx.array:
    table: mx.array = self.weight  # [V, D]
    if not (isinstance(x, mx.array) and mx.issubdtype(x.dtype, mx.integer)):
        return table[x]  # a number, a slice or whatever else MLX takes as an index
    return embedding(table, x)


def objection(layer: Module) -> str | None:
    return None if "weight" in layer.trainable_parameters() else "the table is frozen"


def sample(layer: Module) -> Sample:
    tokens = mx.array([[3, 0, 3, 10], [-1, 7, 3, 5]])
    return lambda f, w: f(specimen(weight=w), tokens), [noise(1, 11, 32, dtype=dtype_of(layer))]


# On a GPU, a half gradient may be summed in a float32 array of the table's size: no sure saving.
SWAP = Swap(
    kind="embedding",
    replaces=("mlx.nn.layers.embedding.Embedding.__call__",),
    note="our gather, whose gradient adds repeated rows in float32",
    make=lambda _: call,
    sample=sample,
    objection=objection,
    resembles=lambda layer: isinstance(layer, Embedding | QuantizedEmbedding),
)
