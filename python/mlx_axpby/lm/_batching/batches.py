"""The arrays of a micro-batch."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from mlx_axpby._joined import PLAIN, Frames, mixing_by
from mlx_axpby._padding import round_up
from mlx_axpby.lm._batching.ladder import UNIT
from mlx_axpby.lm._batching.shapes import Device, Row, Shape, Way
from mlx_axpby.lm._data.dataset import Dataset


class Batch(NamedTuple):
    shape: Shape
    tokens: mx.array  # [B, T + 1], where B is 1 for joined rows
    counted: mx.array  # whether each token is a target
    #: Those of `Frames`, for joined rows.
    indices: tuple[mx.array, ...]
    #: For `dropping_by_token`.
    keys: mx.array
    #: Tokens that are no padding, and that count.
    real: int = 0
    targets: int = 0
    #: The number of each row in the data, and its length.
    rows: tuple[int, ...] = (0,)
    lengths: tuple[int, ...] = (1,)
    #: What the objective takes beyond the tokens and `counted`.
    inputs: tuple[mx.array, ...] = ()


def rows_of(data: Dataset, examples: Sequence[int], way: Way) -> list[Row]:
    """The longest first. A row's last token is no input, but `Frames` needs a position for it."""
    numbers = data.rows(examples)
    lengths = data.lengths(numbers) - (way is not Way.JOINED)
    rows = map(Row, lengths.tolist(), data.targets[np.asarray(numbers, np.int64)].tolist(), numbers)
    return sorted(rows, key=lambda row: -row.length)


def by_length(
    rows: Sequence[Row], most: int, way: Way, device: Device
) -> Iterator[tuple[Shape, list[Row]]]:
    """Padded batches for evaluation, which is not compiled, so any shape will do."""
    first = 0
    while first < len(rows):
        length = round_up(rows[first].length, 1 if way is Way.ALONE else UNIT)
        room = 1 if way is Way.ALONE else max(most // length, 1)
        padding = accumulate(length - row.length for row in rows[first + 1 : first + room])
        part = list(rows[first : first + 1 + sum(n <= device.launch for n in padding)])
        yield Shape(len(part) * length, sum(r.counted for r in part), ((len(part), length),)), part
        first += len(part)


def starts_of(shape: Shape, lengths: Sequence[int]) -> list[int]:
    """Where each row begins in the flattened tokens."""
    steps = lengths if shape.is_joined else [shape.frames[0][1] + 1] * len(lengths)
    return [0, *accumulate(steps)][:-1]


def batch_of(data: Dataset, shape: Shape, rows: Sequence[Row], seed: object = 0) -> Batch:
    size, lengths, real = _size_of(shape), [row.length for row in rows], 0
    tokens, counted = np.zeros(size, np.int32), np.zeros(size, np.uint8)
    keys = np.zeros((tokens.size, 2), np.uint32)
    for row, start in zip(rows, starts_of(shape, lengths), strict=True):
        first, stop = data.starts[row.number : row.number + 2].tolist()
        place = slice(start, start + stop - first)
        tokens.ravel()[place] = data.tokens[first:stop]
        counted.ravel()[place] = data.counted[first:stop]
        keys[place, 0], keys[place, 1] = hashed(seed, row.number) % 2**32, np.arange(stop - first)
        real += stop - first
    of_inputs = mx.array(keys.reshape(*size, 2)[:, :-1].reshape(-1, 2))
    return Batch(
        shape,
        mx.array(tokens),
        mx.array(counted, mx.bool_),
        indices_of(shape, lengths),
        of_inputs,
        real,
        sum(row.counted for row in rows),
        tuple(row.number for row in rows),
        tuple(lengths),
    )


def blank_batch(shape: Shape) -> Batch:
    """It takes the time and the memory of any other of this shape."""
    tokens, keys = mx.zeros(_size_of(shape), mx.int32), mx.zeros((shape.positions, 2), mx.uint32)
    return Batch(shape, tokens, tokens == 0, indices_of(shape, [1]), keys)


def slots_of(batch: Batch) -> mx.array:
    """[positions]: the place among the batch's rows of the one whose token is predicted there."""
    size = _size_of(batch.shape)
    slots = np.searchsorted(
        starts_of(batch.shape, batch.lengths), np.arange(size[0] * size[1]), "right"
    )
    return mx.array((slots - 1).reshape(size)[:, 1:].ravel(), mx.int32)


def hashed(*parts: object) -> int:
    """Of 64 bits. A checkpoint relies on it."""
    return int.from_bytes(hashlib.sha256(" ".join(map(str, parts)).encode()).digest()[:8], "little")


def indices_of(shape: Shape, lengths: Sequence[int]) -> tuple[mx.array, ...]:
    if not shape.is_joined:
        return ()
    *slots, places = 0, *accumulate(n for count, n in shape.frames for _ in range(count))
    last = lengths[0] - 1  # of the first row, which begins both
    position_of_place = np.full(places, last, np.int32)
    place_of_position = np.full(shape.positions, last, np.int32)
    in_row = np.zeros(shape.positions, np.int32)
    for length, start, slot in zip(lengths, starts_of(shape, lengths), slots, strict=False):
        position_of_place[slot : slot + length] = np.arange(start, start + length)
        place_of_position[start : start + length] = np.arange(slot, slot + length)
        in_row[start : start + length] = np.arange(length)
    return mx.array(position_of_place), mx.array(place_of_position), mx.array(in_row)


def rows_apart(shape: Shape, *indices: mx.array) -> AbstractContextManager[None]:
    """The model must be called in this, and so must its backward pass be built."""
    return mixing_by(Frames(shape.frames, *indices) if shape.is_joined else PLAIN)


def _size_of(shape: Shape) -> tuple[int, int]:
    rows, length = (1, shape.positions) if shape.is_joined else shape.frames[0]
    return rows, length + 1
