"""A split's tokens in five bytes each, the order of its rows, and their batches."""

import hashlib
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from mlx_axpby.lm._data.tokenizing import Row

#: The model's input has a multiple of so many positions, so that few shapes are compiled.
PAD_TO = 32


class Batch(NamedTuple):
    tokens: mx.array  # [B, T], int32, padded on the right
    counted: mx.array  # [B, T], whether a token is a target
    real: int  # tokens that are no padding

    @property
    def positions(self) -> int:
        """What the model is run on."""
        return self.tokens.shape[0] * (self.tokens.shape[1] - 1)


@dataclass(frozen=True)
class Dataset:
    tokens: NDArray[np.int32]  # [N], row after row
    counted: NDArray[np.bool_]  # [N]
    starts: NDArray[np.int64]  # [rows + 1]
    #: The most tokens that a row may have.
    longest: int
    truncated: int
    #: Rows with no target, before truncation or after it.
    dropped: int

    @classmethod
    def of(cls, rows: Iterable[Row], longest: int) -> "Dataset":
        tokens, counted, starts = array("i"), bytearray(), array("q", [0])
        truncated = dropped = 0
        for row in rows:
            kept = row.tokens[:longest]
            targets = bytearray(len(kept))
            for first, stop in row.spans:
                first, stop = max(first, 1), min(stop, len(kept))  # nothing predicts token 0
                targets[first:stop] = b"\1" * (stop - first)
            if 1 not in targets:
                dropped += 1
                continue
            truncated += len(row.tokens) > longest
            tokens.fromlist(kept)
            counted += targets
            starts.append(len(tokens))
        flat = np.frombuffer(tokens, np.int32), np.frombuffer(counted, np.bool_)
        return cls(*flat, np.frombuffer(starts, np.int64), longest, truncated, dropped)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def lengths(self, rows: Sequence[int]) -> NDArray[np.int64]:
        places = np.asarray(rows, np.int64)
        return self.starts[places + 1] - self.starts[places]

    def padded_length(self, rows: Sequence[int]) -> int:
        inputs = int(self.lengths(rows).max()) - 1
        return min(1 + inputs + -inputs % PAD_TO, self.longest)

    def batch(self, rows: Sequence[int]) -> Batch:
        shape = len(rows), self.padded_length(rows)
        tokens, counted = np.zeros(shape, np.int32), np.zeros(shape, np.uint8)
        for i, row in enumerate(rows):
            start, stop = self.starts[row : row + 2]
            tokens[i, : stop - start] = self.tokens[start:stop]
            counted[i, : stop - start] = self.counted[start:stop]
        return Batch(mx.array(tokens), mx.array(counted, mx.bool_), int(self.lengths(rows).sum()))

    def in_order(self, seed: int, start: int, stop: int) -> list[int]:
        """A stretch of the endless order of training, in which each epoch is shuffled anew."""
        places = (divmod(place, len(self)) for place in range(start, stop))
        return [int(_shuffled(len(self), seed, epoch)[i]) for epoch, i in places]

    def sample(self, size: int, batches: int) -> list[list[int]]:
        """The same rows at each call, in batches of like lengths. -1 batches are all the rows."""
        count = len(self) if batches < 0 else min(len(self), size * batches)
        rows = self.in_order(0, 0, count)
        rows = [rows[i] for i in np.argsort(self.lengths(rows), kind="stable")]
        return [rows[i : i + size] for i in range(0, count, size)]

    def digest(self) -> str:
        digest = hashlib.sha256()
        for part in (self.starts, self.tokens, self.counted):
            digest.update(part.data)
        return digest.hexdigest()


@lru_cache(maxsize=4)
def _shuffled(rows: int, seed: int, epoch: int) -> NDArray[np.int64]:
    """A checkpoint relies on this order. NumPy promises never to change `RandomState`."""
    return np.random.RandomState([*divmod(seed, 1 << 32), epoch]).permutation(rows)
