"""A split's tokens in five bytes each, and the order of its rows."""

import hashlib
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from mlx_axpby.lm._data.tokenizing import Row, shared_length

NAMED = 5


@dataclass(frozen=True)
class Dataset:
    tokens: NDArray[np.int32]  # [N], row after row
    counted: NDArray[np.bool_]  # [N]
    starts: NDArray[np.int64]  # [rows + 1]
    #: The most tokens that a row may have.
    longest: int
    truncated: int
    #: Examples with no target, before truncation or after it.
    dropped: int
    #: The rows of an example: one, or the chosen and the rejected side of a pair.
    sides: int = 1
    #: Where the first few pairs stand that were dropped.
    dropped_pairs: tuple[str, ...] = ()

    @classmethod
    def of(cls, rows: Iterable[Row], longest: int, sides: int = 1) -> "Dataset":
        tokens, counted, starts = array("i"), bytearray(), array("q", [0])
        truncated = dropped = 0
        places = []
        for example in zip(*[iter(rows)] * sides, strict=True):
            kept = [row.tokens[:longest] for row in example]
            # Nothing predicts token 0, and what both sides of a pair begin with cancels.
            start = max(shared_length(*kept) if sides > 1 else 0, 1)
            targets = [_targets(row, start, longest) for row in example]
            if not all(1 in each for each in targets):
                dropped += 1
                places += [example[0].place] * (sides > 1 and dropped <= NAMED)
                continue
            truncated += any(len(row.tokens) > longest for row in example)
            for its_tokens, its_targets in zip(kept, targets, strict=True):
                tokens.fromlist(its_tokens)
                counted += its_targets
                starts.append(len(tokens))
        flat = np.frombuffer(tokens, np.int32), np.frombuffer(counted, np.bool_)
        bounds = np.frombuffer(starts, np.int64)
        return cls(*flat, bounds, longest, truncated, dropped, sides, tuple(places))

    def __len__(self) -> int:
        """The number of examples."""
        return (len(self.starts) - 1) // self.sides

    def rows(self, examples: Sequence[int]) -> list[int]:
        return [self.sides * each + side for each in examples for side in range(self.sides)]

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
        lengths = self.lengths(self.rows(rows)).reshape(-1, self.sides).sum(1)
        rows = [rows[i] for i in np.argsort(lengths, kind="stable")]
        return [rows[i : i + size] for i in range(0, len(rows), size)]

    def digest(self) -> str:
        digest = hashlib.sha256()
        for part in (self.starts, self.tokens, self.counted):
            digest.update(part.data)
        return digest.hexdigest()


def _targets(row: Row, start: int, longest: int) -> bytearray:
    targets = bytearray(min(len(row.tokens), longest))
    for first, stop in row.spans:
        first, stop = max(first, start), min(stop, len(targets))
        targets[first : max(first, stop)] = b"\1" * (stop - first)
    return targets


@lru_cache(maxsize=4)
def _shuffled(rows: int, seed: int, epoch: int) -> NDArray[np.int64]:
    """A checkpoint relies on this order. NumPy promises never to change `RandomState`."""
    return np.random.RandomState([*divmod(seed, 1 << 32), epoch]).permutation(rows)
