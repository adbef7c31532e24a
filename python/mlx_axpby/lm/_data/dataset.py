"""A split's tokens in five bytes each, and the order of its rows."""

import hashlib
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from mlx_axpby.lm._data.tokenizing import Row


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

    @cached_property
    def most_tokens(self) -> int:
        return int(np.diff(self.starts).max())

    @cached_property
    def targets(self) -> NDArray[np.int32]:
        """How many each row has."""
        return np.add.reduceat(self.counted, self.starts[:-1], dtype=np.int32)

    def in_order(self, seed: int, start: int, stop: int) -> list[int]:
        """A stretch of the endless order of training, in which each epoch is shuffled anew."""
        places = (divmod(place, len(self)) for place in range(start, stop))
        return [int(_shuffled(len(self), seed, epoch)[i]) for epoch, i in places]

    def sample(self, count: int, size: int) -> list[list[int]]:
        """The same rows at each call, in groups of like lengths. A count below 0 gives all."""
        rows = self.in_order(0, 0, len(self) if count < 0 else min(len(self), count))
        rows = [rows[i] for i in np.argsort(self.lengths(rows), kind="stable")]
        return [rows[i : i + size] for i in range(0, len(rows), size)]

    def digest(self) -> str:
        digest = hashlib.sha256()
        for part in (self.starts, self.tokens, self.counted):
            digest.update(part.data)
        return digest.hexdigest()


@lru_cache(maxsize=4)
def _shuffled(rows: int, seed: int, epoch: int) -> NDArray[np.int64]:
    """A checkpoint relies on this order. NumPy promises never to change `RandomState`."""
    return np.random.RandomState([*divmod(seed, 1 << 32), epoch]).permutation(rows)
