"""`nn.Embedding` with a table that is trained.

MLX's gradient adds the rows of repeated tokens in the table's dtype, and on a GPU they contend.
"""

import copy
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.embedding import Embedding
from mlx.nn.layers.quantized import QuantizedEmbedding

from mlx_axpby._ext import embedding
from mlx_axpby._patch.swap import Specimen, Swap, foreign_call, noise


def call(layer: Module, x: Any) -> mx.array:
    table: mx.array = layer.weight
    if not (isinstance(x, mx.array) and mx.issubdtype(x.dtype, mx.integer)):
        return table[x]  # a number, a slice or whatever else MLX takes as an index
    return embedding(table, x)


def concerns(layer: Module) -> bool:
    return isinstance(layer, Embedding | QuantizedEmbedding)


def objection(layer: Module) -> str | None:
    if "weight" not in layer.trainable_parameters():
        return "the table is frozen"
    return foreign_call(layer, "mlx.nn.layers.embedding.Embedding")


def describe(layer: Module) -> str:
    dtype = str(layer.weight.dtype).rpartition(".")[2]
    return f"our gather for a {dtype} table, whose gradient adds repeated rows in float32"


def specimen(layer: Module) -> Specimen:
    small = copy.copy(layer)
    small.weight = noise(1, 11, 32, dtype=layer.weight.dtype)
    return Specimen(small, mx.array([[3, 0, 3, 10], [-1, 7, 3, 5]]))


EMBEDDING = Swap(
    kind="embedding",
    concerns=concerns,
    objection=objection,
    call=call,
    specimen=specimen,
    describe=describe,
    # On a GPU, a half gradient may be summed in a float32 array of the table's size.
    leaner=False,
)
