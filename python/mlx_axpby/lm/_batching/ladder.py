"""The few shapes that a run compiles, fitted to its own steps.

What a micro-batch needs is a vector: its positions, its targets, and for each group of rows (the
longest, the second, the next two, ...) the longest of them. A shape is the maximum of a cluster of
such vectors. A step that no shape holds is split.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlx_axpby.lm._batching.shapes import HEAD_COST, Device, Row, Shape, Way

Needs = NDArray[np.int64]  # [..., 2 + groups]
#: Rows with the longest first.
Step = Sequence[Row]

MOST_SHAPES = 12
#: Another shape must save this share of the cost, unless there is still more padding than this.
LEAST_GAIN = 0.01
MOST_PADDING = 0.12
#: Matmuls want their sizes aligned.
UNIT = 8
#: The share of steps that are split for being rare and large, so as not to set the peak memory.
OUTLIERS = 0.02


def _up(n: Any, unit: int = UNIT) -> Any:
    return n + -n % unit


class Sample:
    """Steps like those of the run, and the most that any row of the data has."""

    def __init__(self, steps: Sequence[Step], most: Row, way: Way, device: Device) -> None:
        self.steps, self.most, self.way, self.device = steps, most, way, device
        size = max(map(len, steps))
        powers = [1 << i for i in range((size - 1).bit_length())]
        #: The ranks at which groups of rows begin, and their end.
        self.edges = [0, *powers, size]
        if way is not Way.JOINED:
            self.edges = [
                0,
                min([*powers, size], key=self._padded_cost) if way is Way.PADDED else 1,
            ]

    def _padded_cost(self, rows: int) -> float:
        longest = (row.length for step in self.steps for row in step[::rows])
        # Several rows fit a short ladder worse than one does.
        share = 1 + MOST_PADDING * (rows > 1)
        return sum(self.device.launch + share * rows * length for length in longest)

    def wanted_positions(self) -> int:
        """Of a micro-batch, if there is memory for all."""
        if self.way is Way.JOINED:
            sizes = [sum(row.length for row in step) for step in self.steps]
        else:
            sizes = [self.edges[-1] * step[0].length for step in self.steps]
        usual = int(np.quantile(sizes, 1 - OUTLIERS, method="higher"))
        longest = _up(self.most.length)
        unit = UNIT if self.way is Way.JOINED else longest
        return int(_up(max(min(usual, self.device.enough), longest), unit))


class Ladder:
    """No shape has more than `most` positions. If a row has more, only `top` has a meaning."""

    def __init__(self, sample: Sample, most: int) -> None:
        self.sample, self.way, self.device = sample, sample.way, sample.device
        self.edges, self.most = sample.edges, max(most // UNIT, 1) * UNIT
        self.longest = min(_up(sample.most.length), self.most)
        if self.way is not Way.JOINED:
            self.most = self.longest * min(self.edges[-1], self.most // self.longest)

    def split(self, rows: Step) -> Iterator[tuple[Shape, Step]]:
        """Into micro-batches of like lengths, each with the cheapest shape that holds it."""
        while rows:
            count = 1 if self.way is Way.ALONE else min(len(rows), self.edges[-1])
            while not (shape := self._cheapest(rows[:count])):
                count -= 1
            yield shape, rows[:count]
            rows = rows[count:]

    def _cheapest(self, rows: Step) -> Shape | None:
        if self.way is Way.ALONE:
            return Shape(rows[0].length, rows[0].counted, ((1, rows[0].length),))
        return next((shape for shape in self.shapes if shape.holds(rows)), None)

    @cached_property
    def top(self) -> Shape:
        """It holds any row, and needs the most memory. That grows no faster than `most` does."""
        steps, most = self.sample.steps, self.sample.most
        share = max(row.counted / row.length for step in steps for row in step)
        counted = min(max(sum(row.counted for row in step) for step in steps), share * self.most)
        # The same groups at every size, since one that appeared would bend the line of memory.
        together = self.sample.wanted_positions() // min(step[-1].length for step in steps)
        lengths = [self.longest]
        for rank in self.edges[1:-1]:
            longest = max(step[rank].length for step in steps if rank < len(step))
            lengths.append(min(longest, self.most // (rank + 1)) if rank < together else 0)
        return self._shape(np.array([self.most, max(int(counted), most.counted), *lengths]))

    @cached_property
    def shapes(self) -> list[Shape]:
        """The cheapest first."""
        needs = np.array(
            [self._need(part) for step in self.sample.steps for part in self._parts(step)]
        )
        found = {self._shape(needs[cluster].max(0)) for cluster in self._clusters(needs)}
        return sorted({*found, self.top}, key=lambda shape: (self.device.cost(shape), shape))

    def _parts(self, rows: Step) -> Iterator[Step]:
        """What `split` would give if there were every shape."""
        while rows:
            if self.way is Way.JOINED:
                count = sum(n <= self.most for n in accumulate(row.length for row in rows))
            else:
                count = self._padded_rows(rows[0].length)
            yield rows[:count]
            rows = rows[count:]

    def _need(self, rows: Step) -> list[int]:
        lengths = (rows[rank].length if rank < len(rows) else 0 for rank in self.edges[:-1])
        return [sum(row.length for row in rows), sum(row.counted for row in rows), *lengths]

    def _padded_rows(self, length: Any) -> Any:
        return np.minimum(self.edges[-1], self.most // _up(length))

    def _positions(self, needs: Needs) -> Any:
        if self.way is Way.JOINED:
            return _up(needs[..., 0])
        return self._padded_rows(needs[..., 2]) * _up(needs[..., 2])

    def _costs(self, needs: Needs) -> Any:
        frames = self.device.frame_cost(np.diff(self.edges), needs[..., 2:]).sum(-1)
        return self.device.launch + self._positions(needs) + HEAD_COST * needs[..., 1] + frames

    def _shape(self, need: Needs) -> Shape:
        positions = int(self._positions(need))
        counted = min(_up(int(need[1])), positions)
        if self.way is not Way.JOINED:
            length = _up(int(need[2]))
            return Shape(positions, counted, ((positions // length, length),))
        frames: list[tuple[int, int]] = []
        for (first, stop), longest in zip(pairwise(self.edges), need[2:].tolist(), strict=True):
            rows, length = stop - first, _up(longest, self.device.frame_unit)
            if frames and length and self._joins_frame(rows, length, frames[-1][1]):
                frames[-1] = frames[-1][0] + rows, frames[-1][1]
            elif length:
                frames.append((rows, length))
        return Shape(positions, counted, tuple(frames), is_joined=True)

    def _joins_frame(self, rows: int, length: int, longer: int) -> bool:
        cost = self.device.frame_cost
        return bool(cost(rows, longer) <= cost(rows, length) + self.device.frame)

    def _clusters(self, needs: Needs) -> list[NDArray[np.intp]]:
        """Splits the cluster that gains most, as a decision tree does, and moves the borders."""
        clusters = [np.arange(len(needs))]
        while len(clusters) < MOST_SHAPES - 1:  # and the top
            tops = np.array([needs[cluster].max(0) for cluster in clusters])
            sizes = np.array([len(cluster) for cluster in clusters])
            costs = sizes * self._costs(tops)
            halves = [self._halves(needs, cluster) for cluster in clusters]
            gains = costs - [cost for cost, _ in halves]
            padding = sizes @ self._positions(tops) / needs[:, 0].sum() - 1
            if gains.max() <= (LEAST_GAIN * costs.sum() if padding <= MOST_PADDING else 0):
                break
            best = int(gains.argmax())
            clusters[best : best + 1] = halves[best][1]
            for i in [*range(best + 1, len(clusters) - 1), *reversed(range(len(clusters) - 1))]:
                _, pair = self._halves(
                    needs, np.concatenate(clusters[i : i + 2]), clusters[i : i + 2]
                )
                clusters[i : i + 2] = pair
        return clusters

    def _halves(
        self, needs: Needs, cluster: NDArray[np.intp], now: Sequence[NDArray[np.intp]] = ()
    ) -> tuple[float, list[NDArray[np.intp]]]:
        """The cheapest cut of a cluster along one coordinate and its cost, unless `now` is less."""
        best = list(now) or [cluster]
        least = float(sum(len(part) * self._costs(needs[part].max(0)) for part in best))
        below = np.arange(1, len(cluster))
        for coordinate in needs[cluster].T if len(below) else ():
            order = cluster[np.argsort(coordinate, kind="stable")]
            low = self._costs(np.maximum.accumulate(needs[order]))[:-1]
            high = self._costs(np.maximum.accumulate(needs[order[::-1]]))[-2::-1]
            costs = below * low + below[::-1] * high
            if costs.min() < least - 1:
                least, best = float(costs.min()), np.split(order, [costs.argmin() + 1])
        return least, best
